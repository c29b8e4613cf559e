"""§3.12, with ml_dtypes as the judge of where amax rounds."""

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from tests.helpers import assert_same_bits

# Each type has the element's mantissa, and room above 2.
PRECISIONS = {
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "mxfp6_e2m3": ml_dtypes.float8_e4m3fn,
    "mxfp6_e3m2": ml_dtypes.float8_e5m2,
    "mxfp8_e4m3": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
}


@pytest.mark.parametrize("name", PRECISIONS)
def test_the_scale_steps_up_where_amax_rounds_past_the_largest_element(name):
    element = rq.get_recipe(name).element
    ties = np.linspace(1, 2, 32, endpoint=False, dtype=np.float32)
    significands = np.concatenate([ties, np.nextafter(ties, 2), np.nextafter(ties[1:], 0)])[:, None]
    steps = significands.astype(PRECISIONS[name]).astype(float) > element.max / 2.0**element.emax
    for power in (-120, -3, 0, 127):
        x = np.ldexp(significands, power)
        due = np.clip(power - element.emax + steps, -127, 127) + 127
        q = rq.quantize(x, f"{name}@ocp-1.1")
        assert_same_bits(q.scales, due.astype(np.uint8))
        assert_same_bits(q.codes, rq.quantize(x, name, scales=q.scales).codes)
    assert steps.any()


def test_the_example():
    q = rq.quantize([[464.0], [465.0]], "mxfp8_e4m3@ocp-1.1")
    assert (q.scales.tolist(), q.codes.tolist()) == ([[0x7F], [0x80]], [[0x7E], [0x77]])


def test_e8m0_has_its_new_name_too():
    """§1.4."""
    assert rq.get_format("UE8M0") is rq.get_format("e8m0")

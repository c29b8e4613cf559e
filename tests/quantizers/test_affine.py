"""§5.21."""

import numpy as np
import pytest

import refquant as rq
from refquant.quantizers.affine import fake_affine_tensor_quant
from tests.helpers import BF16, assert_same_bits
from tests.observers.support import floats, normal


def test_the_example_of_the_spec():
    x = floats(-9, -0.75, -0.25, 0.3, 9, np.inf, -np.nan)
    assert_same_bits(fake_affine_tensor_quant(x, -1.25, 0.25, 2), floats(-1, -1, 0, 0.5, 0.5, 0.5, np.nan))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16, np.float64])
@pytest.mark.parametrize(
    ("low", "high", "bits"), [(-1.3, 2.1, 8), (0.4, 0.9, 3), (-2.0, -0.1, 1), (0, 3, 16)]
)
def test_it_is_signed_codes_around_a_zero_point(dtype, low, high, bits):
    """The usual way to write it, which agrees while every integer is exact."""
    x, wide = normal(0, 500).astype(dtype), np.float64 if dtype == np.float64 else np.float32
    low, high, half = wide(low), wide(high), 2 ** (bits - 1)
    step = (high - low) / wide(2 * half - 1)
    zero_point = -half - np.rint(low / step)
    codes = np.clip(np.rint(x.astype(wide) / step) + zero_point, -half, half - 1)
    wanted = ((codes - zero_point) * step + 0).astype(dtype)
    assert_same_bits(fake_affine_tensor_quant(x, low, high, bits), wanted)


def test_a_range_of_one_point_a_scalar_and_an_empty_array():
    assert_same_bits(fake_affine_tensor_quant(floats(-3, 7, np.nan), 2, 2), floats(2, 2, np.nan))
    assert_same_bits(fake_affine_tensor_quant(np.array(2.6, BF16), 0, 255), np.array(3, BF16))
    assert_same_bits(fake_affine_tensor_quant(floats(), 0, 1), floats())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 0), "min_range 1.0 is above max_range 0.0"),
        ((np.nan, 1), "min_range must be one finite number"),
        ((0, [1, 2]), "max_range must be one finite number"),
        ((-3e38, 3e38), "too wide for float32"),
        ((0, 1, 0), "num_bits"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(rq.RefquantError, match=message):
        fake_affine_tensor_quant(floats(1), *arguments)

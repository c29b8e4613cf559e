"""§5.13."""

import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16, assert_same_bits
from tests.observers.support import floats, normal


def test_the_example_of_the_spec():
    x = floats(0.25, 0.75, -0.125, 100, -100, np.nan)
    codes, scale = rq.tensor_quant(x, 63.5, narrow_range=False)
    assert_same_bits(codes, floats(0, 2, -0.0, 127, -128, np.nan))
    assert_same_bits(scale, np.float32(2))
    assert_same_bits(rq.fake_tensor_quant(x, 63.5), floats(0, 1, -0.0, 63.5, -63.5, np.nan))


def test_b1_float16_with_a_scale_above_65504(backend):
    """Row 0 keeps the float16 division; upstream gives zeros in row 1."""
    x = (normal(0, 2, 500) * floats([1], [3e-4])).astype(np.float16)
    amax = floats([3.3], [1e-3])
    scale = np.float32(127) / amax
    codes = np.clip(np.rint(x.astype(np.float32) * scale), -127, 127)
    wanted = [
        codes[0].astype(np.float16) / scale[0].astype(np.float16),
        (codes[1] / scale[1]).astype(np.float16),
    ]
    assert_same_bits(rq.fake_tensor_quant(x, amax, backend=backend), wanted)
    assert (wanted[0] != (codes[0] / scale[0]).astype(np.float16)).any() and wanted[1].any()
    with pytest.raises(rq.RefquantError, match="too large for float16"):
        rq.tensor_quant(x, amax)


def test_float16_gives_no_nan_or_infinity_from_finite_data():
    x = np.array([2, -0.0], np.float16)
    assert_same_bits(rq.fake_tensor_quant(x, 2.0, 16, unsigned=True), x)
    assert_same_bits(rq.fake_tensor_quant(x, 1e12), np.array([0, -0.0], np.float16))


def test_b2_bfloat16_is_widened(backend):
    x, scale = normal(1, 999).astype(BF16), np.float32(127) / np.float32(3.3)
    codes = np.clip(np.rint(x.astype(np.float32) * scale), -127, 127)
    assert_same_bits(rq.tensor_quant(x, 3.3, backend=backend)[0], codes.astype(BF16))
    assert_same_bits(rq.fake_tensor_quant(x, 3.3, backend=backend), (codes / scale).astype(BF16))


def test_float64_stays_float64(backend):
    x = np.array([0.5 + 2**-40, 0.5, 200])
    codes, scale = rq.tensor_quant(x, 127.0, backend=backend)
    assert_same_bits(codes, np.array([1.0, 0, 127]))
    assert_same_bits(scale, np.float64(1))
    assert_same_bits(rq.tensor_quant(x, np.float64(0.1))[1], np.float64(127 / 0.1))
    assert_same_bits(rq.tensor_quant(x, np.float32(3))[1], np.float64(np.float32(127) / np.float32(3)))


def test_tiny_infinite_and_nan_amax():
    x = floats(1, -1, np.inf)
    assert_same_bits(rq.fake_tensor_quant(x, 2.0**-24), floats(0, -0.0, np.nan))
    assert rq.tensor_quant(x, 0)[1] == 1
    for amax in (np.inf, np.nan):
        assert np.isnan(rq.fake_tensor_quant(x, amax)).all()
    assert np.isnan(rq.fake_tensor_quant(x.astype(np.float16), np.inf)).all()


def test_scalars_empty_arrays_and_other_byte_orders():
    assert_same_bits(rq.fake_tensor_quant(np.float32(2.6), [127]), np.float32(3))
    assert_same_bits(rq.fake_tensor_quant(np.zeros((0, 2), np.float16), [1, 2]), np.zeros((0, 2), np.float16))
    assert_same_bits(rq.fake_tensor_quant(np.array([2.6], ">f4"), np.array(127, ">f8")), floats(3))


def test_unsigned_takes_minus_zero_and_nothing_lower():
    assert_same_bits(rq.tensor_quant(floats(-0.0, 9, np.nan), 1, unsigned=True)[0], floats(-0.0, 255, np.nan))
    for x in (floats(1, -2), floats(np.nan, -2), floats(-1e-45)):
        with pytest.raises(TypeError, match="negative value -"):
            rq.fake_tensor_quant(x, 1, unsigned=True)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((-1.0,), "must not be negative"),
        (([1.0, 2.0],), r"shape \(2,\)"),
        ((np.ones((3, 1)),), "does not broadcast"),
        ((None,), "must be a number"),
        ((1.0, 0), "at least 1"),
        ((1.0, 1), "no code above 0"),
        ((1.0, 33), "at most 32"),
        ((1.0, 8, "no"), "unsigned"),
    ],
)
@pytest.mark.parametrize("function", [rq.tensor_quant, rq.fake_tensor_quant])
def test_bad_arguments(function, arguments, message):
    with pytest.raises(rq.RefquantError, match=message):
        function(floats(1, 2, 3), *arguments)

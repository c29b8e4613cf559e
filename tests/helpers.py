"""Small tools for comparing bits."""

from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
BF16 = np.dtype(ml_dtypes.bfloat16)
INPUT_DTYPES = [np.dtype(np.float32), BF16, np.dtype(np.float16)]


def f32(*words):
    """float32 values from their bits."""
    return np.array(words, np.uint32).view(np.float32)


def bits(x):
    """The bits of an array or scalar, as unsigned integers."""
    x = np.asarray(x)
    return x.view(f"u{x.itemsize}")


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(bits(actual), bits(expected))


def assert_same_tensor(actual, expected):
    """Two QuantizedTensors agree in every bit."""
    assert (actual.shape, actual.block) == (expected.shape, expected.block)
    assert_same_bits(actual.scales, expected.scales)
    assert_same_bits(actual.data, expected.data)
    for name in ("global_scale", "amax"):
        got, wanted = getattr(actual, name), getattr(expected, name)
        assert (got is None) == (wanted is None)
        if wanted is not None:
            assert_same_bits(got, wanted)

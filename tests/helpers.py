"""Small tools for comparing bits."""

from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
BF16 = np.dtype(ml_dtypes.bfloat16)
INPUT_DTYPES = [np.dtype(np.float32), BF16, np.dtype(np.float16)]


def few_kernels(backend="numpy", recipe="nvfp4", dtype=np.float32):
    """The short cases of a matrix of recipes: all on the reference, and elsewhere those that share kernels.

    A compiled backend takes about half a second for each new recipe or type, but not for a new block shape.
    """
    shared = recipe in ("mxfp4", "nvfp4", "nvfp4_2d", "fp8_row", "fp8_tensor", "fp8_1x128", "fp8_128x128")
    return backend == "numpy" or (shared and dtype in INPUT_DTYPES[:2])


def rewrite(path, content):
    """Write a file anew. ext4 flushes one that is overwritten, which is slow in a loop."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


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
    for name in ("global_scale", "amax", "zero_points"):
        got, wanted = getattr(actual, name), getattr(expected, name)
        assert (got is None) == (wanted is None)
        if wanted is not None:
            assert_same_bits(got, wanted)

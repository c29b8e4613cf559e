"""§5.16, at every pair of special values."""

import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16, assert_same_bits
from tests.quantizers.test_placement import Remote, use_remote

SIZES = [0, 1e-45, 2.0**-133, 2.0**-24, 1, 1 + 2.0**-23, 1.5, 3e38, np.inf]
LIMITS = np.array([sign * size for size in SIZES for sign in (1, -1)], np.float32)
DTYPES = [np.float32, np.float16, BF16, np.float64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["host", "gpu"])
def backward(request, monkeypatch):
    """A quantizer's `backward`, on the host or on the stand-in for a GPU: the gradients of x, lo and hi."""
    if request.param == "gpu":
        use_remote(monkeypatch)

    def run(quantizer, *arrays):
        found = quantizer.backward(*(map(Remote, arrays) if request.param == "gpu" else arrays))
        return found.x.hidden if request.param == "gpu" else found.x, found.clip_min, found.clip_max

    return run


def cases(dtype):
    """Each special x beside each special gradient: as given, and as the values that are compared."""
    values = np.array([*LIMITS, np.nan, -np.nan]).astype(dtype)
    x, grad = np.meshgrid(values, values)
    return x, grad, x.astype(np.float64), grad.astype(np.float64)


def compared(limit, dtype):
    return np.float16(limit) if dtype == np.float16 else limit


def rounded(values, dtype):
    return np.where(np.isnan(values), np.nan, values).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_through_a_quantizer(dtype, backward):
    x, grad, wide_x, wide_grad = cases(dtype)
    for amax in [*SIZES, np.nan]:
        quantizer = rq.TensorQuantizer()
        quantizer.amax = np.float32(amax)
        wanted = np.where(abs(wide_x) <= compared(np.float32(amax), dtype), wide_grad, 0)
        assert_same_bits(backward(quantizer, x, grad)[0], rounded(wanted, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_through_a_clip(dtype, backward):
    x, grad, wide_x, wide_grad = cases(dtype)
    quantizer = rq.TensorQuantizer(rq.QuantDescriptor(learn_amax=True))
    for low, high in [*((each, np.inf) for each in LIMITS), *((-np.inf, each) for each in LIMITS)]:
        quantizer.clip.clip_value_min, quantizer.clip.clip_value_max = low, high
        above, below = wide_x > compared(low, dtype), wide_x < compared(high, dtype)
        assert_same_bits(backward(quantizer, x, grad)[0], rounded(wide_grad * above * below, dtype))
        assert backward(quantizer, x, np.ones_like(x))[1:] == ((~above).sum(), (~below).sum())

"""A tensor on a GPU stays there. This stand-in for CuPy can do no arithmetic on floats, as CuPy's flushes."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

import refquant as rq
from refquant import arrays, registry
from refquant.backend import NumpyBackend
from refquant.quantizers.affine import fake_affine_tensor_quant
from tests.helpers import BF16, assert_same_bits
from tests.observers.support import assert_same_state, normal


class Remote(NDArrayOperatorsMixin):
    device = SimpleNamespace(id=0)

    def __init__(self, array, copies=None):
        array = np.asarray(array)
        self.hidden, self.copies = array, [] if copies is None else copies
        for name in ("shape", "ndim", "size", "dtype", "itemsize", "flags"):
            setattr(self, name, getattr(array, name))

    def get(self):
        self.copies.append(self.shape)
        return self.hidden.copy()

    def view(self, dtype):
        return Remote(self.hidden.view(dtype), self.copies)

    def astype(self, dtype, copy=True):
        return Remote(self.hidden.astype(dtype), self.copies)

    def sum(self, dtype):
        return Remote(self.hidden.sum(dtype=dtype), self.copies)

    def __getitem__(self, index):
        return Remote(self.hidden[index], self.copies)

    def _call(self, function, operands):
        assert not any(isinstance(each, np.ndarray) for each in operands), "a host array among a GPU's"
        return Remote(function(*(getattr(each, "hidden", each) for each in operands)), self.copies)

    def __array_ufunc__(self, ufunc, method, *operands):
        assert self.dtype.kind in "iub" or ufunc is np.isnan
        return self._call(ufunc, operands)

    def __array_function__(self, function, types, operands, keywords):
        assert function is np.where
        return self._call(function, operands)

    def __array__(self, *_, **__):
        raise TypeError("an implicit copy to the host")


def upload(array):
    return array if isinstance(array, Remote) else Remote(array)


class RemoteBackend(NumpyBackend):
    takes_device_arrays = True

    def min_max(self, x, keep):
        return super().min_max(x.hidden, keep)

    def histogram(self, x, bins):
        return super().histogram(x.hidden, bins)

    def scale_round_clamp(self, x, scaling, dtype):
        return Remote(super().scale_round_clamp(x.hidden, scaling, dtype), x.copies)


def use_remote(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Remote, asarray=upload, where=np.where))
    monkeypatch.setattr(arrays, "using_device", lambda device: nullcontext())
    monkeypatch.setattr(registry, "get_backend", {"cupy": RemoteBackend(), "numpy": NumpyBackend()}.get)


@pytest.fixture
def x(monkeypatch):
    use_remote(monkeypatch)
    return Remote(np.abs(normal(0, 4, 8)))


@pytest.mark.parametrize(
    "kind",
    [
        rq.MinMaxObserver,
        rq.MovingAverageMinMaxObserver,
        rq.AmaxHistory,
        rq.MaxCalibrator,
        rq.HistogramCalibrator,
    ],
)
def test_observing_copies_nothing(kind, x):
    there, here = kind(), kind()
    getattr(there, "collect", there)(x), getattr(here, "collect", here)(x.hidden)
    assert x.copies == []
    assert_same_state(there.state_dict(), here.state_dict())


@pytest.mark.parametrize(
    "settings",
    [{"axis": 0}, {"unsigned": True, "fake_quant": False}, {"num_bits": (4, 3)}, {"learn_amax": True}],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16, np.float64])
def test_quantizing_copies_nothing(settings, dtype, x):
    """Only the two sums for the clip bounds come to the host."""
    x = x.astype(dtype)
    quantizer = rq.TensorQuantizer(rq.QuantDescriptor(**settings), if_calib=True)
    quantizer.pre_quant_scale = np.arange(8) / 3
    y = quantizer(x)
    assert (x.copies, y.copies) == ([], [])
    assert_same_bits(y.hidden, quantizer(x.hidden))
    there, here = quantizer.backward(x, x), quantizer.backward(x.hidden, x.hidden)
    assert x.copies == ([(), ()] if "learn_amax" in settings else [])
    assert_same_bits(there.x.hidden, here.x)
    assert (there.clip_min, there.clip_max) == (here.clip_min, here.clip_max)
    assert_same_bits(quantizer.backward(x, x.hidden).x.hidden, here.x)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_the_affine_quantizer_copies_nothing(dtype, x):
    x = x.astype(dtype)
    y = fake_affine_tensor_quant(x, -0.3, 1.1)
    assert x.copies == []
    assert_same_bits(y.hidden, fake_affine_tensor_quant(x.hidden, -0.3, 1.1))

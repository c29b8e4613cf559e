"""A tensor on a GPU is touched by its backend only. This stand-in for CuPy can do no arithmetic."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import refquant as rq
from refquant import arrays, registry
from refquant.backend import NumpyBackend
from tests.helpers import assert_same_bits
from tests.observers.support import assert_same_state, normal


class Remote:
    device = SimpleNamespace(id=0)

    def __init__(self, array, copies=None):
        self.hidden, self.copies = array, [] if copies is None else copies
        for name in ("shape", "ndim", "size", "dtype", "itemsize", "flags"):
            setattr(self, name, getattr(array, name))

    def get(self):
        self.copies.append(self.shape)
        return self.hidden.copy()

    def view(self, dtype):
        return Remote(self.hidden.view(dtype), self.copies)


class RemoteBackend(NumpyBackend):
    takes_device_arrays = True

    def min_max(self, x, keep):
        return super().min_max(x.hidden, keep)

    def histogram(self, x, bins):
        return super().histogram(x.hidden, bins)

    def scale_round_clamp(self, x, scaling, dtype):
        return Remote(super().scale_round_clamp(x.hidden, scaling, dtype))


@pytest.fixture
def x(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Remote, asarray=Remote))
    monkeypatch.setattr(arrays, "using_device", lambda device: nullcontext())
    monkeypatch.setattr(registry, "get_backend", {"cupy": RemoteBackend(), "numpy": NumpyBackend()}.get)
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
def test_quantizing_copies_nothing(settings, x):
    quantizer = rq.TensorQuantizer(rq.QuantDescriptor(**settings), if_calib=True)
    quantizer.pre_quant_scale = np.arange(8) / 3
    y = quantizer(x)
    assert (x.copies, y.copies) == ([], [])
    assert_same_bits(y.hidden, quantizer(x.hidden))
    assert_same_bits(quantizer.backward(x, x).x.hidden, quantizer.backward(x.hidden, x.hidden).x)

"""The comparisons that `make gpu-check` makes for refquant.torch run, with the CPU in the GPU's place."""

import itertools

import torch

import refquant.torch as rqt
from tools import gpu_torch


def test_they_run_and_can_fail(monkeypatch):
    real, shifts = rqt.dequantize, itertools.count()
    monkeypatch.setattr(rqt, "dequantize", lambda q: real(q) + next(shifts))
    found = dict(gpu_torch.compare_layer(torch, "cpu"))
    assert len(found) == 20
    assert [label for label, right in found.items() if not right] == [
        "refquant.torch: quantize and dequantize"
    ]

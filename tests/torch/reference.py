"""The numpy reference for tensors, which the tests of ops and models take their expected values from."""

import numpy as np
import pytest
import torch

import refquant as rq
from refquant import registry
from refquant.arrays import as_array
from refquant.torch.tensors import to_tensor
from tests.helpers import assert_same_bits


@pytest.fixture
def no_compiler(monkeypatch):
    """`native` takes a second to compile each recipe, so most tests go without it."""
    monkeypatch.setattr(registry, "why_unavailable", lambda name: None if name == "numpy" else "it is off")


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32)).to(dtype)


def fake(x, recipe, **options):
    if recipe is None:
        return x.detach()
    return to_tensor(rq.fake_quantize(x, recipe, **{"dtype": x.dtype, "backend": "numpy"} | options))


def same(actual, expected):
    assert isinstance(actual, torch.Tensor)
    assert_same_bits(as_array(actual), as_array(expected))

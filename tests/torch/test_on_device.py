"""The layer's way through the `cupy` backend. This torch has no CUDA, so its tensors pose as device ones."""

import sys
from contextlib import contextmanager

import pytest
import torch

import refquant.torch as rqt
from refquant import arrays
from refquant.torch import calls, fake, operands, ops, tensors
from refquant_backends.cuda.device import upload
from tests.cuda import standin
from tools.gpu_torch import layer_uses

# TensorQuantizer's gradient needs CuPy's own operators, for which test_placement.py has a stand-in.
USES = {label: use for label, use in layer_uses(rqt).items() if "TensorQuantizer" not in label}
ROWS, BINS = 64, 2048


def as_on_a_gpu(function, device, *args, **options):
    return calls.call_core(function, torch.device("cuda"), *args, **options)


@contextmanager
def posing(cupy):
    """Every tensor reaches the core as an array of the stand-in. Yields the sizes of what is read back."""
    read, get, from_torch = [], cupy.ndarray.get, arrays._from_torch
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setattr(arrays, "_from_torch", lambda *tensor: upload(from_torch(*tensor)))
        patch.setattr(tensors, "from_dlpack", lambda array: torch.from_numpy(array.host.copy()))
        for module in (fake, operands, ops):
            patch.setattr(module, "call_core", as_on_a_gpu)
        patch.setattr(cupy.ndarray, "get", lambda array: (read.append(array.size), get(array))[1])
        yield read


def facts(results):
    return [(t.dtype, t.shape, t.detach().reshape(-1).view(torch.uint8).tolist()) for t in results]


@pytest.fixture(scope="module")
def cupy():
    return standin.create()


@pytest.mark.parametrize("label", USES)
def test_only_statistics_come_back_to_the_host(label, cupy):
    batches = list(2 * torch.randn(3, ROWS, 256, generator=torch.Generator().manual_seed(1)).bfloat16())
    with posing(cupy) as read:
        USES[label](batches)  # each kernel is checked before its first use
        read.clear(), cupy.machine.launches.clear()
        found = USES[label](batches)
    assert facts(found) == facts(USES[label](batches))
    assert cupy.machine.launches
    assert max(read, default=0) <= (BINS if "istogram" in label else 2 * ROWS)

"""The stand-in offers nothing that the real CuPy does not, and takes the same arguments."""

import inspect
import re
from types import SimpleNamespace

import numpy as np
import pytest

from refquant.arrays import common_device, on_device
from refquant_backends.cuda import geometry
from refquant_backends.kernels import axes
from tests.cuda import standin
from tests.cuda.machine import Misuse
from tests.helpers import BF16

# What the stand-in has for the tests' sake.
OUR_OWN = {"machine", "host", "memory", "holding", "touch"}
# refquant never makes a pointer. It makes arrays, but CuPy does not give the signature for that.
NOT_COMPARED = {"cupy.ndarray", "cupy.cuda.MemoryPointer"}


def parameters(function):
    """The names of a callable's parameters. Cython puts some signatures in the docstring only."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.search(r"\((.*)\)", function.__doc__)[1].replace("=()", "")
        names = [part.split("=")[0].split()[-1].lstrip("*") for part in listed.split(",") if part.strip(" *")]
    return [name for name in names if name not in ("self", "cls")]


def members(ours, theirs, path):
    for name in dir(ours):
        if not name.startswith("_") and name not in OUR_OWN:
            assert hasattr(theirs, name), f"CuPy has no {path}.{name}"
            member = getattr(ours, name)
            if not (isinstance(member, type) and issubclass(member, Exception)):
                yield f"{path}.{name}", member, getattr(theirs, name)
                if isinstance(member, SimpleNamespace | type):
                    yield from members(member, getattr(theirs, name), f"{path}.{name}")


def test_every_name_and_parameter_is_cupys(real_cupy):
    compared = 0
    for path, ours, theirs in members(standin.create(), real_cupy, "cupy"):
        if callable(ours) and path not in NOT_COMPARED and "others" not in parameters(ours):
            mine = parameters(ours)
            assert mine == parameters(theirs)[: len(mine)] or path == "cupy.RawModule", path
            compared += 1
    assert compared >= 25
    assert {"code", "path", "options"} <= set(parameters(real_cupy.RawModule))
    assert "__call__(self, grid, block, args" in real_cupy.RawKernel.__call__.__doc__
    assert real_cupy.cuda.runtime.CUDARuntimeError(100).args[0].startswith("cudaErrorNoDevice")


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.view(BF16),
        lambda a: a.transpose([2, 0, 1]).view(BF16),
        lambda a: a[::-1, 1:, ::-2],
        lambda a: a[:, ::2][..., None].view(np.uint8),
        lambda a: a.reshape(-1).view(np.uint8)[1:33].view(np.float32),
        lambda a: a[0, :1, :2].view(np.float32).reshape(()),
        lambda a: axes.in_memory_order(a.transpose(1, 2, 0)),
    ],
)
def test_views_are_like_cupys(real_cupy, view):
    """CuPy makes views of an address without a driver, so the geometry can run on its real arrays."""
    ours = standin.create().empty((4, 6, 16), np.uint16)
    memory = real_cupy.cuda.UnownedMemory(ours.data.ptr, ours.nbytes, ours, 0)
    theirs = real_cupy.ndarray(ours.shape, ours.dtype, real_cupy.cuda.MemoryPointer(memory, 0))
    assert on_device(theirs) and common_device(theirs) == 0

    def facts(a):
        return a.shape, a.dtype, a.size, a.nbytes, a.data.ptr, a.flags.c_contiguous, geometry.merge(a)

    assert facts(view(ours)) == facts(view(theirs))


def test_it_refuses_what_cupy_would_let_through(cupy):
    floats = cupy.zeros((2, 8), np.float32)
    with pytest.raises(Misuse, match="may flush"):
        floats.max()
    text = 'extern "C" __global__ void __launch_bounds__(32) k(const unsigned *x) {}'
    kernel = cupy.RawModule(text).get_function("k")
    for grid, argument, message in (
        (1, np.zeros(8, np.uint32), "must be a CuPy array"),
        (1, floats.view(np.uint8), "points to 4-byte values"),
        (1, floats[:, ::2], "has strides"),
        (1, floats.reshape(-1).view(np.uint8)[1:5].view(np.uint32), "misaligned"),
        (2**31, floats, "a grid of"),
    ):
        with pytest.raises(Misuse, match=message):
            kernel((grid,), (32,), (argument,))

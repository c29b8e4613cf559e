"""The Python half of matmul.cu."""

from functools import partial

import numpy as np

from refquant.arrays import on_device, to_host
from refquant.floats import Array
from refquant.product import Matrices, Product

from ..kernels.productcheck import check_matmul
from ..kernels.products import Form
from . import device, sources
from .device import DeviceArray
from .factors import factors
from .module import Check, Module, checked

# A launch is kept short, since a GPU that drives a display ends a long one, and Ctrl-C has to wait for it.
PRODUCTS_A_LAUNCH = 2**30
# Fewer threads would leave even a small GPU idle, and end no sooner. More would only take memory.
FEWEST_RESULTS, MOST_RESULTS = 2**13, 2**24


def _operand(x: Matrices, run: int | None) -> list[object]:
    """The arguments RQ_OPERAND of matmul.cu."""
    count, rows, _ = x.elements.shape
    arrays = (x.elements, x.scales, x.factors)
    moved = [None if v is None else device.dense(v.transpose(2, 0, 1), v.itemsize) for v in arrays]
    if x.tensor is not None and run is not None:
        moved[2] = factors(x.tensor, run)
    return [*moved, np.int64(count * rows)]


def _addend(c: Array) -> list[object]:
    """The addend and its strides. What is broadcast is not copied out."""
    c = c[tuple(slice(None if stride else 1) for stride in c.strides)]
    count, m, n = c.shape
    return [device.dense(c, c.itemsize), *map(np.int64, ((count > 1) * m * n, (m > 1) * n, int(n > 1)))]


def arguments(job: Product) -> list[object]:
    """Those of rq_matmul that are the same for every launch, on the current device."""
    extents = *job.addend.shape[1:], job.a.elements.shape[-1], job.run or 0
    operands = *_operand(job.a, job.run), *_operand(job.b, job.run), device.upload(job.pairs.astype(np.int64))
    return [*operands, *_addend(job.addend), *map(np.int64, extents)]


def some_results(module: Module, given: list[object], first: int, results: DeviceArray) -> DeviceArray:
    """One launch, which fills `results` with those from number `first` on."""
    module.launch("rq_matmul", results.size, *given, np.int64(first), np.int64(results.size), results)
    return results


def matmul(module: Module, job: Product) -> Array:
    """The results stay on the device if an operand lies there. Otherwise it holds one launch's at a time."""
    given, dtype = arguments(job), job.addend.dtype
    stays = on_device(job.a.elements) or on_device(job.b.elements)
    results: Array = (device.empty if stays else np.empty)((job.addend.size,), dtype)
    size = min(max(PRODUCTS_A_LAUNCH // job.a.elements.shape[-1], FEWEST_RESULTS), MOST_RESULTS)
    for first in range(0, results.size, size):
        piece = results[first : first + size]
        if stays:
            some_results(module, given, first, piece)
        else:
            piece[:] = to_host(some_results(module, given, first, device.empty(piece.shape, dtype)))
    return results.reshape(job.addend.shape)


@checked
def multiplier(form: Form) -> tuple[str, Check]:
    return sources.multiplier(form), partial(check_matmul, matmul, form)

"""The Python half of matmul.cu."""

from functools import partial

import numpy as np

from refquant.arrays import to_host
from refquant.floats import Array, DType
from refquant.product import Matrices, Product

from ..kernels.productcheck import check_matmul
from ..kernels.products import Form
from . import device, sources
from .module import Check, Module, checked

# A launch is kept short, since a GPU that drives a display ends a long one, and Ctrl-C has to wait for it.
PRODUCTS_A_LAUNCH = 2**30
# Fewer threads would leave even a small GPU idle, and end no sooner. More would only take memory.
FEWEST_RESULTS, MOST_RESULTS = 2**13, 2**24


def _operand(x: Matrices) -> list[object]:
    """The arguments RQ_OPERAND of matmul.cu."""
    count, rows, _ = x.elements.shape
    arrays = (x.elements, x.scales, x.factors)
    moved = [None if array is None else device.upload(np.moveaxis(array, -1, 0)) for array in arrays]
    return [*moved, np.int64(count * rows)]


def _addend(c: Array) -> list[object]:
    """The addend and its strides. What is broadcast is not copied out."""
    c = c[tuple(slice(None if stride else 1) for stride in c.strides)]
    count, m, n = c.shape
    return [device.upload(c), *map(np.int64, ((count > 1) * m * n, (m > 1) * n, int(n > 1)))]


def arguments(job: Product) -> list[object]:
    """Those of rq_matmul that are the same for every launch, on the current device."""
    extents = *job.addend.shape[1:], job.a.elements.shape[-1], job.run or 0
    operands = *_operand(job.a), *_operand(job.b), device.upload(job.pairs.astype(np.int64))
    return [*operands, *_addend(job.addend), *map(np.int64, extents)]


def some_results(module: Module, given: list[object], first: int, count: int, dtype: DType) -> Array:
    """One launch, and its results on the host."""
    results = device.empty((count,), dtype)
    module.launch("rq_matmul", count, *given, np.int64(first), np.int64(count), results)
    found: Array = to_host(results)
    return found


def matmul(module: Module, job: Product) -> Array:
    given, results = arguments(job), np.empty(job.addend.size, job.addend.dtype)
    size = min(max(PRODUCTS_A_LAUNCH // job.a.elements.shape[-1], FEWEST_RESULTS), MOST_RESULTS)
    for first in range(0, results.size, size):
        piece = results[first : first + size]
        piece[:] = some_results(module, given, first, piece.size, piece.dtype)
    return results.reshape(job.addend.shape)


@checked
def multiplier(form: Form) -> tuple[str, Check]:
    return sources.multiplier(form), partial(check_matmul, matmul, form)

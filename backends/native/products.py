"""Matrix products on the CPU: the Python half of matmul.c."""

from functools import lru_cache, partial

import numpy as np

from refquant.floats import Array
from refquant.product import Product

from ..kernels.productcheck import check_matmul
from ..kernels.products import Form, render_product
from .library import Library, load, local_source
from .threads import share_out


def _stack(array: Array | None) -> list[int]:
    """An rq_stack."""
    return [0] * 4 if array is None else [array.ctypes.data, *(s // array.itemsize for s in array.strides)]


def multiply(library: Library, job: Product) -> Array:
    given = [x for side in (job.a, job.b) for x in (side.elements, side.scales, side.factors)] + [job.addend]
    arrays = [x if x is None or x.flags.aligned else x.copy() for x in given]
    results, length = np.empty(job.addend.shape, job.addend.dtype), job.a.elements.shape[-1]
    record = np.array(
        [*results.shape, length, job.run or 0, *(n for x in arrays for n in _stack(x))], np.int64
    )
    pairs = np.require(job.pairs, np.int64, ("C", "A"))
    share_out(
        lambda first, end: library.call("rq_dot_items", record, first, end, pairs, results),
        results.size,
        results.size * length * 8,
    )
    return results


@lru_cache(maxsize=512)
def multiplier(form: Form) -> Library:
    return load(render_product(form) + local_source("matmul.c"), partial(check_matmul, multiply, form))


def matmul(job: Product) -> Array:
    return multiply(multiplier(Form.of(job)), job)

"""Matrix products on the CPU: the Python half of matmul.c and tiles.c."""

from functools import lru_cache, partial

import numpy as np

from refquant.floats import Array
from refquant.product import Product

from ..kernels.productcheck import check_matmul
from ..kernels.products import Form, render_product
from .fastpaths import FastPath, fast_path
from .library import Library, load, local_source
from .threads import share_out, thread_count

_VECTOR_FILES = ("vectors.h", "simd.h", "rounding.h", "panels.h", "steps.h", "tiles.c")
# RQ_CHUNK of panels.h, and RQ_SIDE of tiles.c.
_CHUNK, _SIDE = 128, 256
# A block has fewer rows if it would hold more decoded elements than this.
_BLOCK_ELEMENTS = 2**18
# Decoding an element takes about as long as this many products.
_DECODING = 5
# Scalar code is quicker than vectors with fewer lanes than this in use.
_FEWEST_RESULTS = 4


def _stack(array: Array | None) -> list[int]:
    """An rq_stack."""
    return [0] * 4 if array is None else [array.ctypes.data, *(s // array.itemsize for s in array.strides)]


def _blocks(shape: tuple[int, ...], side: int) -> int:
    return shape[0] * -(-shape[1] // side) * -(-shape[2] // side)


def _block_side(shape: tuple[int, ...], slots: int, width: int) -> int | None:
    """The rows and columns of a work item, or None if the matrices are too small to fill the lanes."""
    rows, columns = (-(-n // width) * width for n in shape[1:])
    if (rows + columns) * _DECODING + max(shape[1], 4) * columns > shape[1] * shape[2] * (2 * _DECODING + 1):
        return None
    side, threads = _SIDE, thread_count()
    while side > width and (side * slots > _BLOCK_ELEMENTS or side >= 2 * max(rows, columns)):
        side //= 2
    while side > 64 and threads > 1 and _blocks(shape, side) < 2 * threads:
        side //= 2
    return side


def multiply(path: FastPath | None, library: Library, job: Product) -> Array:
    given = [x for side in (job.a, job.b) for x in (side.elements, side.scales, side.factors)] + [job.addend]
    arrays = [x if x is None or x.flags.aligned else x.copy() for x in given]
    results, length = np.empty(job.addend.shape, job.addend.dtype), job.a.elements.shape[-1]
    stacks = [n for x in arrays for n in _stack(x)]
    record = np.array([*results.shape, length, job.run or 0, *stacks], np.int64)
    pairs, products = np.require(job.pairs, np.int64, ("C", "A")), results.size * length
    step = min(filter(None, (length, job.run, job.unit.promote, job.unit.step)))

    def in_scalars(first: int, end: int) -> None:
        library.call("rq_dot_items", record, first, end, pairs, results)

    if path is None or step > path.longest or results.size < _FEWEST_RESULTS:
        share_out(in_scalars, results.size, 16 * products)
        return results

    slots, width = min(max(step, _CHUNK), length), library.call("rq_panel_width")
    if side := _block_side(results.shape, slots, width):
        name, items, cost = "rq_block_items", _blocks(results.shape, side), products // 4
    else:
        name, items, cost, side = "rq_stack_items", -(-results.size // width), 2 * products, width
    size = library.call("rq_scratch_bytes", slots, side)

    def in_vectors(first: int, end: int) -> None:
        library.call(name, record, first, end, pairs, results, np.empty(size, np.uint8), slots, side)

    share_out(in_vectors, items, cost)
    return results


@lru_cache(maxsize=512)
def multiplier(form: Form) -> tuple[FastPath | None, Library]:
    text, path = render_product(form) + local_source("matmul.c"), fast_path(form)
    if path:
        text += path.macros + "".join(map(local_source, _VECTOR_FILES))
    return path, load(text, partial(check_matmul, partial(multiply, path), form))


def matmul(job: Product) -> Array:
    return multiply(*multiplier(Form.of(job)), job)

"""Cutting a tensor into the work items that walk.h describes."""

import ctypes
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from refquant.floats import Array
from refquant.tiling import Shape

from ..kernels.axes import Strided, merge_axes

MAX_RANK = 64  # as RQ_MAX_RANK, and numpy's own limit
MAX_TILE = 4096  # as RQ_MAX_TILE

# Columns in a tile. A single row's buffers then stay in the first-level cache.
TILE = 1024
# A block with more elements than this is measured first, so that several threads can share it.
_LARGE_BLOCK = 2**18


@dataclass(frozen=True)
class Geometry:
    """`record` is an rq_geometry. Unless `whole_blocks`, a block may be spread over several items."""

    record: Array
    address: ctypes.c_void_p
    items: int
    elements: int
    whole_blocks: bool


def plan(
    x: Array,
    block: Shape | None = None,
    bits: int = 8,
    *,
    width: int = TILE,
    run: int = 1,
    keep_rows: bool = False,
    uncut: bool = False,
) -> Geometry:
    """The items of a non-empty `x`, whose codes have `bits` bits. Without a block, each band is one row.

    width: of a tile, where blocks allow. run: divides `width`, and every tile.
    keep_rows: the rows are those of `x`.
    uncut: items hold whole blocks however wide that makes them, and need not end on a byte.
    """
    native = x.dtype.isnative
    form = x.shape, x.strides, x.itemsize
    return _plan(form, native, native and x.flags.aligned, block, bits, width, run, keep_rows, uncut)


@lru_cache(maxsize=256)
def _plan(
    form: tuple[Shape, Shape, int],
    native: bool,
    readable: bool,
    block: Shape | None,
    bits: int,
    width: int,
    run: int,
    keep_rows: bool,
    uncut: bool,
) -> Geometry:
    x = Strided(*form)
    axes = merge_axes(x, block or (1,) * len(x.shape), bits, keep_rows)[::-1]
    shape, strides, blocks = zip(*axes, strict=True)
    columns, size, rows = shape[-1], blocks[-1], math.prod(blocks[:-1])

    # A tile of whole blocks must also end on a byte, unless it ends the row.
    unit = min(math.lcm(size, run, 1 if uncut else 8), columns)
    whole_blocks = uncut or (unit <= MAX_TILE and (size < 64 or rows * size <= _LARGE_BLOCK))
    if whole_blocks and rows > 1:  # the second-level cache then has to hold this band and the next
        width = min(width, MAX_TILE // 2)
    tile = max(width // unit, 1) * unit if whole_blocks else width
    band = blocks if whole_blocks else (1,) * len(axes)

    record = np.zeros(4 + 4 * MAX_RANK, np.int64)
    record[:4] = len(axes), tile, readable and strides[-1] == x.itemsize, not native
    record[4:].reshape(4, MAX_RANK)[:, : len(axes)] = shape, strides, blocks, band
    items = math.prod(-(-n // step) for n, step in zip(shape, (*band[:-1], tile), strict=True))
    return Geometry(record, ctypes.c_void_p(record.ctypes.data), items, math.prod(shape), whole_blocks)

"""Cutting a tensor into the work items that walk.h describes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refquant.floats import Array
from refquant.tiling import Shape

MAX_RANK = 64  # as RQ_MAX_RANK, and numpy's own limit
MAX_TILE = 4096  # as RQ_MAX_TILE

# Columns in a tile. A single row's buffers then stay in the first-level cache.
TILE = 1024
# A block with more elements than this is measured first, so that several threads can share it.
_LARGE_BLOCK = 2**18


class _Axis(NamedTuple):
    extent: int
    stride: int
    block: int


@dataclass(frozen=True)
class Geometry:
    """`record` is an rq_geometry. Unless `whole_blocks`, a block may be spread over several items."""

    record: Array
    items: int
    elements: int
    whole_blocks: bool


def _merged(x: Array, block: Shape, bits: int) -> list[_Axis]:
    """As few axes as give the same order of elements, packed bytes and scales. Long rows make full tiles."""
    axes: list[_Axis] = []  # from the last axis outward
    for extent, stride, size in reversed(list(zip(x.shape, x.strides, block, strict=True))):
        outer = _Axis(extent, stride, min(size, extent))
        if not axes:
            axes.append(outer if extent > 1 else outer._replace(stride=x.itemsize))
            continue
        inner = axes[-1]
        joins = stride == inner.extent * inner.stride and (len(axes) > 1 or inner.extent * bits % 8 == 0)
        if extent == 1:
            continue
        if joins and inner.block == inner.extent:
            axes[-1] = _Axis(extent * inner.extent, inner.stride, outer.block * inner.extent)
        elif joins and outer.block == 1 and inner.extent % inner.block == 0:
            axes[-1] = inner._replace(extent=extent * inner.extent)
        else:
            axes.append(outer)
    return axes[::-1] or [_Axis(1, x.itemsize, 1)]


def plan(x: Array, block: Shape | None = None, bits: int = 8) -> Geometry:
    """The items of a non-empty `x`, whose codes have `bits` bits. Without a block, each band is one row."""
    axes = _merged(x, block or (1,) * x.ndim, bits)
    shape, strides, blocks = zip(*axes, strict=True)
    columns, size, rows = shape[-1], blocks[-1], math.prod(blocks[:-1])

    # A tile of whole blocks must also end on a byte, unless it ends the row.
    unit = min(math.lcm(size, 8), columns)
    whole_blocks = unit <= MAX_TILE and (size < 64 or rows * size <= _LARGE_BLOCK)
    tile = max(TILE // unit, 1) * unit if whole_blocks else TILE
    band = blocks if whole_blocks else (1,) * len(axes)

    record = np.zeros(4 + 4 * MAX_RANK, np.int64)
    direct = strides[-1] == x.itemsize and x.flags.aligned and x.dtype.isnative
    record[:4] = len(axes), tile, direct, not x.dtype.isnative
    record[4:].reshape(4, MAX_RANK)[:, : len(axes)] = shape, strides, blocks, band
    items = math.prod(-(-n // step) for n, step in zip(shape, (*band[:-1], tile), strict=True))
    return Geometry(record, items, x.size, whole_blocks)

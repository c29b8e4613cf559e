"""A tensor's axes, as the kernels walk them. Only shapes and strides are read, so `x` may lie on a GPU."""

from typing import NamedTuple

from refquant.floats import Array
from refquant.tiling import Shape


class Axis(NamedTuple):
    extent: int
    stride: int
    block: int


class Strided(NamedTuple):
    """What `merge_axes` reads of an array, for a plan that is cached."""

    shape: Shape
    strides: Shape
    itemsize: int


def merge_axes(x: Array | Strided, block: Shape, bits: int, keep_rows: bool = False) -> list[Axis]:
    """As few axes as give the same order of elements, scales and packed `bits`-bit codes, the last first."""
    axes: list[Axis] = []
    for extent, stride, size in zip(x.shape[::-1], x.strides[::-1], block[::-1], strict=True):
        if not axes:
            axes.append(Axis(extent, stride if extent > 1 else x.itemsize, min(size, extent)))
        elif extent > 1:
            inner, size = axes[-1], min(size, extent)
            # Rows of codes that end inside a byte do not join up (§4.1).
            apart = len(axes) == 1 and (keep_rows or inner.extent * bits % 8)
            blocks_join = inner.block == inner.extent or (size == 1 and inner.extent % inner.block == 0)
            if stride == inner.extent * inner.stride and blocks_join and not apart:
                axes[-1] = Axis(extent * inner.extent, inner.stride, size * inner.block)
            else:
                axes.append(Axis(extent, stride, size))
    return axes or [Axis(1, x.itemsize, 1)]


def memory_order(x: Array | Strided) -> list[int]:
    """The axes from the longest stride to the shortest. A reduction may walk them in any order."""
    return sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis]))


def in_memory_order(x: Array) -> Array:
    """The same elements, for work that does not depend on their order."""
    return x.transpose(memory_order(x)) if x.ndim > 1 else x


def channel_block(shape: Shape, channels: Shape) -> Shape:
    """The block that is one channel, given the shape of an array with one entry for each."""
    return tuple(n if count == 1 else 1 for n, count in zip(shape, channels, strict=True))

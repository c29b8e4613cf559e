"""What a recipe measures across chunks: A, and the statistics of blocks that no chunk holds whole."""

from collections.abc import Collection, Iterable

import numpy as np

from ..floats import Array, bits_of, widen
from ..reference.blocks import block_amax, block_extreme, block_maximum, block_minimum
from ..reference.tensors import tensor_amax
from ..reference.transform import transform
from ..tiling import Region, Shape, blocks_of, regions, scale_shape

# Each statistic (§3.2, §3.13) and its value for no elements. That of a block is that of its parts' own.
_STATISTICS = {
    "a": (block_amax, 0.0),
    "lo": (block_minimum, np.inf),
    "hi": (block_maximum, -np.inf),
    "m": (block_extreme, 0.0),
}


def along_rows(extent: int, rank: int) -> Shape:
    """The shape of `extent` elements of one row."""
    return (*(1,) * (rank - 1), extent)


def transformed(x: Array, signs: str | None) -> Array:
    """What a recipe with this transform, or with none, quantizes in place of `x` (§3.18)."""
    if signs is None:
        return x
    result = np.empty(x.shape, np.float32)
    for part in regions(x.shape, along_rows(len(signs), x.ndim)):
        result[part] = transform(widen(x[part]), signs, x.dtype)
    return result


def chunk_amax(x: Array) -> np.float32:
    """A (§3.3). Two integer maxima find it without a temporary, unless some element is not finite."""
    bits = bits_of(x)
    positive = int(bits.view(f"i{x.itemsize}").max(initial=0))
    negative = int(bits.max(initial=0)) & (2 ** (8 * x.itemsize - 1) - 1)
    largest = np.float32(widen(np.array([max(positive, negative)], bits.dtype).view(x.dtype))[0])
    return largest if np.isfinite(largest) else tensor_amax(x)


def _in_region(name: str, x: Array, region: Region, block: Shape) -> Array:
    """A statistic of what a region holds of each block. The last axis goes first, which keeps m's order."""
    statistic = _STATISTICS[name][0]
    for axis in reversed(range(x.ndim)):
        if block[axis] > 1 and x.shape[axis] > 1:
            along = tuple(block[axis] if i == axis else 1 for i in range(x.ndim))
            parts = np.split(x, [-region[axis].start % block[axis]], axis)
            x = np.concatenate([statistic(part, along) for part in parts if part.size], axis)
    return x


def block_statistics(
    names: Collection[str], chunks: Iterable[tuple[Region, Array]], shape: Shape, block: Shape
) -> dict[str, Array]:
    """Statistics of every block of a tensor, from its float32 chunks in row-major order."""
    tables = {name: np.full(scale_shape(shape, block), _STATISTICS[name][1], np.float32) for name in names}
    for region, x in chunks:
        here = blocks_of(region, block)
        for name, table in tables.items():
            both = np.stack([table[here], _in_region(name, x, region, block)], axis=-1)
            table[here] = _STATISTICS[name][0](both, None)[..., 0]
    return tables

"""How blocks tile a tensor (§3.2), and how to walk a tensor in pieces of bounded size."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from .errors import InvalidTypeError, InvalidValueError, check_integer, show

Shape: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[slice, ...]

# Elements in a piece. numpy's temporaries then stay in the cache, and memory does not follow the tensor.
PIECE = 2**16

WHOLE_TENSOR = "tensor"


def check_block(block: object) -> Shape:
    """A block shape as a tuple of extents. The whole tensor, at any rank, is "tensor" or ()."""
    if isinstance(block, str) and block == WHOLE_TENSOR:
        return ()
    extents = block if isinstance(block, Sequence) and not isinstance(block, str | bytes) else [block]
    try:
        shape = tuple(check_integer("block", extent) for extent in extents)
    except InvalidTypeError:
        raise InvalidTypeError(f"block must be a size, a shape or 'tensor', not {show(block)}") from None
    if any(extent != -1 and not 0 < extent < 2**62 for extent in shape):
        raise InvalidValueError(f"block extents must be positive, or -1 for a whole axis, not {show(block)}")
    return shape


def place_block(block: Shape, shape: Shape, axis: object = -1) -> Shape:
    """The positive extent of a block along every axis of a tensor."""
    rank = len(shape)
    if rank == 0:
        raise InvalidValueError("a tensor of shape () has no blocks; give it at least one axis")
    position = check_integer("axis", axis)
    if not -rank <= position < rank:
        raise InvalidValueError(f"axis {position} is out of range for shape {shape}")
    if len(block) > rank:
        raise InvalidValueError(f"block {block} has more axes than a tensor of shape {shape}")
    after = rank - 1 - position % rank
    if after and len(block) != 1:
        raise InvalidValueError(
            f"axis={position} places a 1-D block, but the block is {block or WHOLE_TENSOR}"
        )
    extents = (1,) * (rank - len(block) - after) + block + (1,) * after if block else (-1,) * rank
    return tuple(max(n, 1) if extent == -1 else extent for extent, n in zip(extents, shape, strict=True))


def scale_shape(shape: Shape, block: Shape) -> Shape:
    """The number of blocks along each axis."""
    return tuple([-(-n // extent) for n, extent in zip(shape, block, strict=True)])


def without_ones(shape: Shape) -> Shape:
    """Reductions keep or drop the axes of length 1 as their authors please, so scales may have either."""
    return tuple(length for length in shape if length != 1)


def blocks_of(region: Region, block: Shape) -> Region:
    """The index, into the scales, of the blocks that a region touches."""
    return tuple(slice(s.start // b, -(-s.stop // b)) for s, b in zip(region, block, strict=True))


def keep_heap() -> None:
    """Stop glibc from returning each piece's temporaries to the system, only to fault them in again.

    That takes longer than the arithmetic. glibc keeps up to twice the largest block that it has seen freed.
    """
    np.empty(2**24, np.uint8)


def _cut(region: Region, unit: Shape, limit: int) -> Iterator[Region]:
    sizes = [s.stop - s.start for s in region]
    if 0 in sizes:
        return iter(())
    if math.prod(sizes) <= limit:
        return iter((region,))
    keep_heap()
    steps = list(map(min, unit, sizes))
    for axis in reversed(range(len(steps))):
        steps[axis] = min(steps[axis] * max(limit // math.prod(steps), 1), sizes[axis])
    cuts = (
        [slice(start, min(start + step, s.stop)) for start in range(s.start, s.stop, step)]
        for s, step in zip(region, steps, strict=True)
    )
    return itertools.product(*cuts)


def regions(shape: Shape, block: Shape | None = None, limit: int = PIECE) -> Iterator[Region]:
    """Cover a tensor with regions of whole blocks: each has at most `limit` elements, or is one block."""
    whole = tuple([slice(0, n) for n in shape])
    return iter((whole,)) if 0 < math.prod(shape) <= limit else _cut(whole, block or (1,) * len(shape), limit)


def pieces(region: Region, limit: int = PIECE, *, unit: Shape | None = None) -> list[Region]:
    """A region cut into parts of at most `limit` elements, and of whole `unit`s."""
    return list(_cut(region, unit or (1,) * len(region), limit))

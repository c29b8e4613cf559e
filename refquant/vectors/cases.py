"""What the makers of stimulus share: the size of a level, and operands that have no results yet."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..floats import Array, Arrays
from .draws import Draws
from .patterns import thin
from .signature import Signature
from .tags import tag_where

LEVELS = ("smoke", "standard", "exhaustive")

BATCH_ELEMENTS = 2**18
MAX_PROBED_LANES = 256
MAXIMUM_DIAGONAL = 128  # so that every row and column of a 128 x 128 block holds the maximum once


@dataclass(frozen=True)
class Cases:
    """Operands as integers, shaped vectors x lanes, and the tags that they were built for.

    amax: the pattern of the A that they were aimed at. Unless `holds_amax`, they may lie beyond it.
    """

    operands: Arrays
    tags: tuple[str, ...]
    amax: int | None = None
    holds_amax: bool = True


@dataclass(frozen=True)
class PartPlan:
    """What one part is made from."""

    signature: Signature
    smoke: bool
    draws: Draws

    @property
    def lanes(self) -> int:
        return self.signature.lanes

    def limit(self, smoke: int, standard: int) -> int:
        """How many vectors to make, given the numbers for 32 lanes. Wider vectors come in smaller numbers."""
        return max((smoke if self.smoke else standard) * 32 // max(self.lanes, 32), 2)

    def some(self, items: Array, smoke: int, standard: int) -> Array:
        """`items`, thinned out to `limit`."""
        return items.take(thin(len(items), self.limit(smoke, standard)), axis=0)

    def rows(self, items: Array) -> Array:
        """A flat array as vectors. The last is filled by starting again."""
        return np.resize(items, (-(-len(items) // self.lanes), self.lanes))


Maker: TypeAlias = Callable[[PartPlan], Iterable[Cases]]


def probed_lanes(signature: Signature, diagonal: int = 32) -> Array:
    """The lanes that get a vector of their own: all, or `diagonal` of them across a large block."""
    if signature.lanes <= MAX_PROBED_LANES:
        return np.arange(signature.lanes)
    columns = signature.shape[-1]
    steps, last = np.arange(diagonal), diagonal - 1
    return np.unique(
        steps * (signature.lanes // columns - 1) // last * columns + steps * (columns - 1) // last
    )


def measured_tags(signature: Signature, operands: Arrays, amax: np.float32 | None) -> Array:
    """The mask of the tags that follow from each vector's operands. `amax` is the A of their tensor."""
    numbers = {name: array for name, array in operands.items() if name != "random"}
    with np.errstate(all="ignore"):
        return tag_where(signature.op.tags(signature.nearest, numbers, amax))

"""How the vectors of a batch lie in the tensors of one call."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..floats import Array
from ..tiling import Shape
from ..vectors.batch import Batch
from ..vectors.signature import Field, Signature


@dataclass(frozen=True)
class Grid:
    """`down` x `across` blocks, in the order of the vectors.

    short: the elements cut from the last block of the first axis and of the last. They hold zeros.
    repeats: how often the rows follow each other, in a tensor too large to have vectors of its own.
    view: how the first argument lies in memory, if not as a dense array.
    """

    signature: Signature
    down: int
    across: int = 1
    short: tuple[int, int] = (0, 0)
    repeats: int = 1
    view: str | None = None

    @classmethod
    def square(cls, signature: Signature, count: int) -> "Grid":
        """As nearly square as `count` allows, since several blocks in a row show faults of indexing."""
        across = 1
        if signature.has_row_global and signature.shares_amax:  # they share one g
            across = count
        elif (
            not signature.is_cast
            and signature.stacks
            and (signature.shape == signature.recipe.block or signature.blocks > 1)
        ):
            across = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
        return cls(signature, count // across, across)

    @classmethod
    def of(cls, batch: Batch) -> "Grid":
        """`square`, unless each row has a g (§3.17). Then a row is a run of vectors that share one."""
        signature, count = batch.signature, len(batch)
        if not (signature.has_row_global and signature.shares_amax):
            return cls.square(signature, count)
        shared = np.concatenate([batch.data[f.name] for f in signature.operands if f.per == "tensor"], axis=1)
        across = math.gcd(count, *(np.flatnonzero((shared[1:] != shared[:-1]).any(axis=1)) + 1).tolist())
        return cls(signature, count // across, across)

    def _whole(self, field: Field) -> Shape:
        if self.signature.is_flat or field.per == "vector":
            return (self.down * field.lanes,)
        ones = (1,) * (len(self.signature.shape) - 1)
        block = self.signature.shape if field.per == "element" else (*ones, field.lanes)
        return (self.down * (block[0] if len(block) > 1 else 1), *block[1:-1], self.across * block[-1])

    def _kept(self, field: Field) -> tuple[slice, ...]:
        ends = list(self._whole(field))
        if field.per == "element":
            ends[0] -= self.short[0]
            ends[-1] -= self.short[1]
        return tuple(map(slice, ends))

    def _repeats(self, field: Field) -> int:
        return self.repeats if field.per == "element" or self.signature.stacks else 1

    def shape(self, field: Field) -> Shape:
        """The shape of a field in the call."""
        rows, *others = (part.stop for part in self._kept(field))
        return (rows * self._repeats(field), *others)

    def _spread(self, field: Field, lanes: Array) -> Array:
        if not self.signature.is_flat and field.per == "element":
            lanes = lanes.reshape(self.down, self.across, -1, self.signature.shape[-1]).swapaxes(1, 2)
        return lanes.reshape(self._whole(field))

    def tensor(self, field: Field, lanes: Array) -> Any:
        """A field of the batch as a new array in the shape of the call."""
        if field.per == "tensor" and self.signature.has_row_global:
            return np.concatenate([lanes[:: self.across]] * self.repeats)
        if field.per == "tensor":
            return lanes[0, 0]
        return np.concatenate([self._spread(field, lanes)[self._kept(field)]] * self._repeats(field))

    def periods(self, field: Field, tensor: Array) -> Iterator[Array]:
        """The last repeat of a result, and then each that is unlike it."""
        *others, last = np.split(tensor, self._repeats(field))
        yield last
        yield from (part for part in others if part.tobytes() != last.tobytes())

    def lanes(self, field: Field, tensor: Array, expected: Array) -> Array:
        """The inverse of `tensor`, for one repeat. What was cut is taken as `expected`."""
        whole = self._spread(field, expected).copy()
        whole[self._kept(field)] = tensor
        if not self.signature.is_flat and field.per == "element":
            whole = whole.reshape(self.down, -1, self.across, self.signature.shape[-1]).swapaxes(1, 2)
        return whole.reshape(expected.shape)

    def place(self, field: Field, marked: Array) -> tuple[Array, ...]:
        """The indices in the call of the lanes that are marked."""
        return np.nonzero(self._spread(field, marked))

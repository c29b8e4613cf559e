"""Building blocks of floats around a recipe's boundaries."""

from dataclasses import dataclass

import numpy as np

from ..floats import Array
from .boundaries import Boundaries
from .cases import Cases, PartPlan
from .patterns import Patterns, thin


@dataclass(frozen=True)
class Blocks:
    """Builds blocks for one tensor. A tensor other than the `main` one gets fewer."""

    plan: PartPlan
    bounds: Boundaries
    tags: tuple[str, ...]
    main: bool

    @property
    def grid(self) -> Patterns:
        return self.bounds.grid

    @property
    def lanes(self) -> int:
        return self.plan.lanes

    def limit(self, smoke: int, standard: int) -> int:
        if self.main:
            return self.plan.limit(smoke, standard)
        return self.plan.limit(smoke // 8, standard // 16)

    def some(self, items: Array, smoke: int, standard: int) -> Array:
        return items.take(thin(len(items), self.limit(smoke, standard)), axis=0)

    def cases(self, rows: Array, *tags: str) -> Cases:
        if self.bounds.amax is not None:
            return Cases({"input": rows}, tags + self.tags, self.bounds.amax, holds_amax=False)
        ceiling = self.bounds.ceiling if self.plan.signature.has_global else None
        return Cases({"input": rows}, tags + self.tags, ceiling)

    def signs(self, *shape: int) -> Array:
        return self.plan.draws.below(2, *shape) * self.grid.sign

    def under(self, amax: Array) -> Array:
        """For each amax, a block of random elements that are no larger."""
        fraction = self.plan.draws.below(2**24, len(amax), self.lanes) / 2**24
        rows = self.grid.nearest(fraction * self.grid.values(amax & ~self.grid.sign)[:, None])
        return rows | self.signs(*rows.shape)

    def place(self, rows: Array, values: Array | int, lanes: Array | None = None) -> Array:
        """`rows` with one value written to each, in a random lane unless `lanes` says which."""
        where = self.plan.draws.below(self.lanes, len(rows)) if lanes is None else lanes
        rows[np.arange(len(rows)), where] = values
        return rows

    def led_by(self, amax: Array) -> Array:
        """A random block for each signed amax that the tensor has room for."""
        amax = amax[amax & ~self.grid.sign <= self.bounds.ceiling]
        return self.place(self.under(amax), amax)

    def holding(self, amax: Array, elements: Array) -> Array:
        """Blocks that hold each row of signed `elements` beside that row's amax, if they are no larger."""
        room, blocks = max(self.lanes - 1, 1), [np.empty((0, self.lanes), np.int64)]
        for top, row in zip(amax, elements, strict=True):
            row = np.unique(row[row & ~self.grid.sign <= top])
            filled = np.resize(row, (-(-len(row) // room), room))
            lead = top | self.signs(len(filled), 1)
            blocks.append(np.concatenate([filled, lead], axis=1)[:, : self.lanes])
        rows = np.concatenate(blocks)
        turns = self.plan.draws.below(self.lanes, len(rows), 1)
        return np.take_along_axis(rows, (np.arange(self.lanes) + turns) % self.lanes, axis=1)

    def near_ties(self, amax: Array) -> Array:
        """For each amax, the signed elements at and beside each point where the code steps."""
        if self.plan.signature.is_extended:
            return self.bounds.frames(np.stack([amax | self.grid.sign, amax], axis=1)).near_steps()
        sides = [
            self.grid.beside(self.bounds.element_steps(amax, sign), -2, -1, 0, 1) | sign
            for sign in (0, self.grid.sign)
        ]
        return np.concatenate(sides, axis=1).reshape(len(amax), -1)

"""Where the terms of a directed dot product go: the sizes and the lanes at which a unit's choices show."""

import dataclasses

import numpy as np

from ...floats import FLOAT_TYPES, Array
from ..cases import PartPlan
from .drafts import ROUGH, Draft, dot_of, product_range

_WIDEST = 72  # the distances tried for a unit with no window


@dataclasses.dataclass(frozen=True)
class Aim:
    """One part in the making, with the ranges that it aims by."""

    plan: PartPlan
    globals: dict[str, int]

    def draft(self, smoke: int, standard: int) -> Draft:
        """Long vectors come in smaller numbers, but not so small that a distance or a lane is left out."""
        count = (smoke if self.plan.smoke else standard) * 256 // max(self.plan.lanes, 256)
        return Draft(self.plan, max(count, 2), self.globals)

    @property
    def precision(self) -> int:
        return FLOAT_TYPES[dot_of(self.plan).unit_output][0]

    @property
    def emax(self) -> int:
        return FLOAT_TYPES[dot_of(self.plan).unit_output][1]

    @property
    def unit_sees_c(self) -> bool:
        signature = dot_of(self.plan)
        in_epilogue = signature.has_epilogue and signature.accumulator is not None
        return signature.has_addend and not in_epilogue and not signature.unit.promote

    def tops(self, draft: Draft, room: Array | int = 0) -> Array:
        """Exponents of products that the result holds, with `room` for products below where there is any."""
        low, high = product_range(draft.signature)
        high = max(min(high, self.emax - 3), low)
        least = np.minimum(np.maximum(max(low, 1 - self.emax - self.precision) + room, -40), high)
        return least + draft.below(np.minimum(high, np.maximum(least, 40)) - least + 1)

    def distances(self, draft: Draft) -> Array:
        """How far below the largest term another lies: every distance, but most near the window's edge."""
        unit = draft.signature.unit
        edge = unit.bits or self.precision
        swept = draft.rows // 2 % (edge + 12 if unit.bits else _WIDEST)
        return np.where(draft.rows % 2, np.maximum(edge - 2 + draft.below(6), 0), swept)

    def near(self, draft: Draft) -> tuple[Array, Array, Array]:
        """Three lanes, all different if there are three, and mostly of one step.

        Narrow elements reach far apart only through their scales. So where there are several blocks, the
        first two lanes are mostly in one, and the third in another.
        """
        step = min(draft.signature.unit.step or draft.lanes, draft.lanes)
        width = np.minimum(np.where(draft.below(2), max(step, 3), 3), draft.lanes)
        start = np.minimum(draft.below(-(-draft.lanes // step)) * step * draft.below(2), draft.lanes - width)
        order = np.argsort(draft.draws.below(2**30, draft.count, 3), axis=1, kind="stable")
        first, gap = draft.below(width), 1 + draft.below(np.maximum(width - 2, 1))
        lanes = start[:, None] + np.stack([first, first + 1, first + 1 + gap], axis=1) % width[:, None]
        lanes = np.take_along_axis(lanes, order, axis=1)
        block = max(side.block if side.scale_format else 0 for side in draft.signature.sides)
        if 1 < block < draft.lanes:
            pair = draft.below(block - 1)[:, None] + np.array([0, 1, 0])
            apart = np.where(draft.below(2)[:, None], [0, 0, block], [block, block, 0])
            spanning = np.minimum(pair + apart, draft.lanes - np.array([2, 1, 1]))
            lanes = np.where(draft.below(4)[:, None] < 2 + (step > block), spanning, lanes)
        return lanes[:, 0], lanes[:, 1], lanes[:, 2]

    def at_boundaries(self, draft: Draft) -> Array:
        """The first lane of a step or of a promoted chain, or now and then the last of the one before."""
        unit = draft.signature.unit
        lengths = np.where(draft.below(2), unit.step or 4, unit.promote or unit.step or 16)
        starts = lengths * (1 + draft.below(np.maximum((draft.lanes - 1) // lengths, 1)))
        lanes: Array = np.minimum(starts - (draft.below(3) == 0), draft.lanes - 1)
        return lanes

    def sizes(self, draft: Draft, spread: int) -> Array:
        """How far below the largest each product lies. Blocks differ too, or their scales would be alike."""
        block = max(side.block if side.scale_format else 0 for side in draft.signature.sides) or draft.lanes
        of_blocks = draft.draws.below(spread, draft.count, -(-draft.lanes // block)) * (block < draft.lanes)
        own = draft.draws.below(spread if block >= draft.lanes else min(spread, 8), draft.count, draft.lanes)
        below: Array = own + of_blocks[:, np.arange(draft.lanes) // block]
        return below

    def below_large(self, draft: Draft, distances: Array, in_c: Array | bool) -> Array:
        """Exponents of products that lie `distances` below another term, which may be c."""
        under_c = np.minimum(self.tops(draft), self.emax - 2 - distances)
        return np.where(in_c, under_c, self.tops(draft, distances + 1) - distances)

    def ordinary(self, smoke: int, standard: int, spread: int = 4) -> Draft:
        draft = self.draft(smoke, standard)
        tops = self.tops(draft, spread) - 2
        draft.fill(tops[:, None] - self.sizes(draft, spread))
        draft.put(draft.lanes, tops + 2 - draft.below(spread), ROUGH)
        return draft

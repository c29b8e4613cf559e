"""How a dot product is cut into runs, steps and blocks, and how many bits its numbers need."""

import math
from dataclasses import dataclass
from functools import cached_property

from refquant.accumulators import Accumulator

from ...kernels.model.dot import DotModel
from ...kernels.products import Extent, extent, headroom
from .operands import SvOperand, fraction_of

STATUS_BITS = 11
_FLOAT32 = extent("float32")
# `add` needs this many bits beyond the digits of its addends.
_GUARD_BITS = 4


@dataclass(frozen=True)
class Datapath:
    """is_exact: it is the exact dot product of §6.4 or the integer sum of §7.11, and no unit."""

    model: DotModel
    is_exact: bool

    @property
    def unit(self) -> Accumulator:
        return self.model.form.unit

    @cached_property
    def sides(self) -> list[SvOperand]:
        model = self.model
        each = zip("ab", (model.form.a, model.form.b), model.recipes, model.blocks, strict=True)
        return [SvOperand(*parts, model.lanes, self.unit) for parts in each]

    @property
    def scaled(self) -> list[SvOperand]:
        """The operands whose scales are factors of each product. An epilogue applies the others."""
        return [side for side in self.sides if side.scale and (self.is_exact or not side.has_float_scales)]

    @property
    def has_ratio(self) -> bool:
        return any(side.has_ratio for side in self.sides)

    @property
    def has_scales(self) -> bool:
        return bool(self.scaled)

    @property
    def divides(self) -> bool:
        return any(side.digits(True) for side in self.sides)

    # Counts of products

    @property
    def run(self) -> int:
        return min(block or self.model.lanes for block in (*self.model.float_blocks, self.model.lanes))

    @property
    def chain(self) -> int:
        return min(self.unit.promote or self.run, self.run)

    @property
    def step(self) -> int:
        return min(self.unit.step or self.chain, self.chain)

    @property
    def terms(self) -> int:
        return -(-self.step // self.unit.group)

    @property
    def shared(self) -> int:
        """The scales of both operands stay the same for so many lanes at a time."""
        return math.gcd(*(side.block for side in self.scaled if side.blocks > 1)) or self.model.lanes

    @property
    def block(self) -> int:
        """The lanes that block_sum.sv takes."""
        return self.shared if self.is_exact else self.unit.group

    @property
    def has_one_scale(self) -> bool:
        return self.shared == self.model.lanes

    @property
    def has_blocks(self) -> bool:
        return self.is_exact or self.unit.group > 1

    @property
    def addends(self) -> int:
        """Those of the sum of sum.sv, or 0 if there is none."""
        if self.is_exact:
            return 0 if self.has_one_scale else -(-self.model.lanes // self.block)
        if self.unit.kind != "fused":
            return 0
        return self.terms + 1 if self.unit.bits else self.terms * (self.terms > 1)

    @property
    def number_bits(self) -> int:
        return STATUS_BITS + 1 + self.place_bits + self.size_bits

    # Ranges of values

    @property
    def elements(self) -> Extent:
        """That of a product of two elements."""
        return self.sides[0].elements.times(self.sides[1].elements)

    @property
    def scales(self) -> Extent:
        found = Extent(0, 0, 0)
        for side in self.scaled:
            found = found.times(extent(side.scale or "float32"))
        return found

    @property
    def products(self) -> Extent:
        return self.elements.times(self.scales)

    @property
    def term_fraction(self) -> int:
        """The exponent of a term (§7.3, §7.5) less its place."""
        elements = -self.elements.least if self.unit.group > 1 else sum(side.fraction for side in self.sides)
        return elements + sum(fraction_of(side.scale or "float32") for side in self.scaled)

    @property
    def elements_bits(self) -> int:
        """The width of the sum of a block's products of elements, with its sign."""
        return self.elements.top - self.elements.least + (self.block - 1).bit_length() + 1

    def _sum_digits(self, count: int) -> int:
        """Those of an exact sum of `count` products."""
        scales = self.scales.digits if self.has_one_scale else self.scales.top - self.scales.least
        return self.elements.top - self.elements.least + scales + (count - 1).bit_length()

    @cached_property
    def size_bits(self) -> int:
        unit, float32 = self.unit, _FLOAT32.digits
        digits = [float32 + 1, self.products.digits]  # a quotient has 28
        above, below = ([side.digits(divides) for side in self.sides] for divides in (False, True))
        if self.model.form.epilogue or any(
            side.recipe and side.recipe.amax_from_global for side in self.sides
        ):
            digits += [2 * float32, *above, *below]
        if self.is_exact:
            # A dividend keeps the digits of the divisor times those of a tie, and two more.
            digits += [self._sum_digits(self.model.lanes) + sum(above), float32 + 4 + sum(below)]
        elif unit.bits:
            late = 8 * (unit.kind == "late")
            digits += [unit.bits + headroom(self.model.form) + self.terms.bit_length() + late - 2]
            digits += [self.elements_bits + self.scales.digits] * (unit.group > 1)
        elif unit.kind == "fused" and self.step > 1:
            digits += [self._sum_digits(self.step)]
        return max(digits) + _GUARD_BITS

    @cached_property
    def reach(self) -> int:
        """No place and no exponent of a number other than zero is as far as this from 0."""
        unit, step = self.unit, -_FLOAT32.least
        factors = sum(len(side.factors) for side in self.sides)
        products = max(-self.products.least, self.products.top) + step * factors * self.is_exact
        floats = step * max(2 if self.model.has_ratios else 1, factors + 1)
        farthest = max(products, floats, abs(unit.floor or 0))
        return farthest + 2 * self.size_bits + self.model.lanes.bit_length()

    @property
    def place_bits(self) -> int:
        """A difference of two places fits, even with one below `-reach`, which stands for minus infinity."""
        return (2 * self.reach + self.size_bits).bit_length() + 1

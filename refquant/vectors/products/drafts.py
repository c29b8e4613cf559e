"""Dot products built from their terms: say how large each product and c is, and get codes and scales."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...floats import FLOAT_TYPES, Array, Arrays, float_dtype
from ...formats import Format
from ...reference.casts import code_values
from ..cases import PartPlan
from ..code_cases import global_scales, random_global
from ..draws import Draws
from ..patterns import Patterns
from .sides import Side, exponent_range, truncated
from .signature import DotSignature

ABSENT = -(2**20)
# A term's significand: 1, all ones, 1.5 or just above 1 in one factor; or in both, random or all ones.
POWER, ONES, HALF, ABOVE, ROUGH, FULL = STYLES = range(6)


def dot_of(plan: PartPlan) -> DotSignature:
    assert isinstance(plan.signature, DotSignature)
    return plan.signature


def _scale_range(side: Side) -> tuple[int, int]:
    return exponent_range(side.scale_format) if side.scale_format else (0, 0)


def product_range(signature: DotSignature) -> tuple[int, int]:
    """The exponents of the least and the largest product that a unit can see."""
    ends = np.sum([(exponent_range(s.element), _scale_range(s)) for s in signature.sides], axis=(0, 1))
    return int(ends[0]), int(ends[1])


def part_globals(plan: PartPlan, rough: bool) -> dict[str, int]:
    """The bits of each g, by field. All the vectors of a part share them."""
    found = {}
    for side in dot_of(plan).sides:
        if side.recipe and (g := random_global(side.recipe, plan.draws)) is not None:
            found[side.g] = g if rough else global_scales(side.recipe, True).get("unit", g)
    return found


def telling_codes(side: Side) -> tuple[Array, Array]:
    """An element's finite patterns, or of a wide type each bit alone and the ends; then the others."""
    if isinstance(side.element, Format):
        finite = np.isfinite(code_values(side.element))
        return np.flatnonzero(finite), np.flatnonzero(~finite)
    grid = Patterns(float_dtype(side.element))
    bits = 1 << np.arange(grid.precision)
    sizes = np.concatenate([[0, grid.normal - 1, grid.top], grid.binades(), grid.nearest(1.0) | bits])
    return grid.signed(sizes), grid.specials()


def set_scales(side: Side, operands: Arrays, value: float) -> None:
    if side.recipe:
        operands[side.scales][:] = truncated(np.array([value]), side.scale_format or "float32")


def _fraction(words: Array, shift: int) -> Array:
    """A number from 0 to below 1, from 24 bits of each word."""
    part: Array = (words >> np.uint64(shift) & np.uint64(2**24 - 1)) / 2**24
    return part


def _significands(styles: Array, words: Array, shift: int, bits: int) -> Array:
    choices: list[Any] = [1.0, 2 - 2.0**-40, 1.5, 1 + 2.0**-bits, 1 + _fraction(words, shift), 2 - 2.0**-40]
    chosen: Array = np.select([styles == style for style in STYLES], choices)
    return chosen


def _split(total: Array, ranges: list[tuple[int, int]], share: Array) -> tuple[Array, Array]:
    """Two exponents within their ranges, whose sum is as near to `total` as can be."""
    (low, high), (least, most) = ranges
    total = total.clip(low + least, high + most)
    lower, upper = np.maximum(low, total - most), np.minimum(high, total - least)
    first = lower + (share * (upper - lower + 1)).astype(np.int64)
    return first, total - first


@dataclass
class Draft:
    """`count` vectors, with a column for each product and then one for c. A term that is not put is zero.

    Terms that are out of the formats' reach come out as near as they can. Two terms with the same exponent,
    style and word have the same size.
    """

    plan: PartPlan
    count: int
    globals: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.signature, self.lanes, self.rows = dot_of(self.plan), self.plan.lanes, np.arange(self.count)
        shape = (self.count, self.lanes + 1)
        self.exponents, self.styles = np.full(shape, ABSENT), np.zeros(shape, np.int64)
        self.negative, self.words = self.draws.below(2, *shape) == 1, self.draws.words(*shape)

    @property
    def draws(self) -> Draws:
        return self.plan.draws

    def below(self, limit: int | Array) -> Array:
        """A random number for each vector."""
        return self.draws.below(limit, self.count)

    def put(
        self, lanes: Array | int, exponents: Array, style: Array | int | None = None, negative: object = None
    ) -> None:
        """One term in each vector. Lane K is c. What is not given is random."""
        at = self.rows, lanes
        self.exponents[at], self.styles[at] = exponents, self.below(len(STYLES)) if style is None else style
        if negative is not None:
            self.negative[at] = negative

    def fill(self, exponents: Array, style: int | None = ROUGH, negative: object = None) -> None:
        """Every product."""
        self.exponents[:, :-1] = exponents
        self.styles[:, :-1] = self.below(len(STYLES))[:, None] if style is None else style
        if negative is not None:
            self.negative[:, :-1] = negative

    def cancel(self, lanes: Array | int, original: Array | int) -> None:
        """The negative of another term."""
        for array in (self.exponents, self.styles, self.words):
            array[self.rows, lanes] = array[self.rows, original]
        self.negative[self.rows, lanes] = ~self.negative[self.rows, original]

    def _scales(self, elements_top: int, elements_span: int) -> tuple[Arrays, Array]:
        """The scales, and the sum of their exponents in each lane. A block's largest term mostly fills it."""
        sides, lanes = self.signature.sides, np.arange(self.lanes)
        longest = max([side.block for side in sides if side.scale_format], default=self.lanes)
        tops = np.maximum.reduceat(self.exponents[:, :-1], lanes[::longest], axis=1)
        ranges = [_scale_range(side) for side in sides]
        least, most = np.sum(ranges, axis=0)
        slack = np.where(self.below(8), self.below(4).clip(1) - 1, self.below(elements_span))
        wanted = tops - elements_top + slack[:, None]
        wanted = np.where(tops == ABSENT, least + self.draws.below(most - least + 1, *tops.shape), wanted)
        exponents = _split(wanted, ranges, _fraction(self.draws.words(self.count, 1), 0))
        rough_ones, full = (
            (self.styles[:, :-1] == style).any(axis=1, keepdims=True) for style in (ROUGH, FULL)
        )
        found = {}
        for side, exponent in zip(sides, exponents, strict=True):
            rough = np.where(
                full, 2 - 2.0**-40, 1 + _fraction(self.draws.words(self.count, 1), 0) * rough_ones
            )
            if side.scale_format:
                sizes = np.ldexp(rough, exponent[:, lanes[:: side.block] // longest])
                found[side.scales] = truncated(sizes, side.scale_format)
            elif side.recipe:  # no unit sees these
                spread = self.draws.below(7, self.count, side.blocks) - 3
                found[side.scales] = truncated(np.ldexp(rough, spread * self.below(2)[:, None]), "float32")
        return found, (exponents[0] + exponents[1])[:, lanes // longest]

    def operands(self) -> Arrays:
        signature, words, styles = self.signature, self.words[:, :-1], self.styles[:, :-1]
        sides, absent = signature.sides, self.exponents[:, :-1] == ABSENT
        whole = [exponent_range(side.element) for side in sides]
        normal = [
            (min(side.normal_exponent, high), high) for side, (_, high) in zip(sides, whole, strict=True)
        ]
        found, of_scales = self._scales(whole[0][1] + whole[1][1], sum(b - a for a, b in whole) + 1)
        total, share = self.exponents[:, :-1] - of_scales, _fraction(words, 40)
        # Beside a zero stands any factor, which must not move the window.
        total = np.where(absent, whole[0][1] + whole[1][1] - self.draws.below(8, *total.shape), total)
        # Now and then, by its word's low bits, a product has a subnormal factor that it could do without.
        subnormal = (total < normal[0][0] + normal[1][0]) | (words % np.uint64(8) == 0)
        exponents = np.where(subnormal, _split(total, whole, share), _split(total, normal, share))

        which = self.draws.below(4, *total.shape)
        flipped, shaped = which % 2 == 1, (words >> np.uint64(3) & np.uint64(1)).astype(np.int64)
        signed = [not isinstance(side.element, Format) or side.element.signed for side in sides]
        flipped = flipped if all(signed) else self.negative[:, :-1] & signed[0]
        for number, side in enumerate(sides):
            own = np.where((styles >= ROUGH) | (shaped == number), styles, POWER)
            bits = side.normal_exponent - whole[number][0]
            sizes = np.ldexp(_significands(own, words, 4 + 18 * number, bits), exponents[number])
            sizes[absent & ((which // 2 == number) | (shaped == 0))] = 0
            negative = flipped ^ (self.negative[:, :-1] & bool(number))
            found[side.codes] = truncated(np.where(negative, -sizes, sizes), side.element)
        found |= {name: np.full((self.count, 1), g, np.uint32) for name, g in self.globals.items()}
        return found | ({"addend": self._addends()} if signature.has_addend else {})

    def _addends(self) -> Array:
        dtype, exponents = self.signature.dtype, self.exponents[:, -1:]
        bits = FLOAT_TYPES[dtype][0]
        sizes = np.ldexp(
            _significands(self.styles[:, -1:], self.words[:, -1:], 4, bits), exponents.clip(-999, 999)
        )
        return truncated(np.where(self.negative[:, -1:], -1, 1) * sizes * (exponents != ABSENT), dtype)

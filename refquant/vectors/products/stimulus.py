"""Dot products aimed at what a unit can get wrong. Random inputs reach no floor, zero sign or overflow."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..cases import Cases, Maker, PartPlan
from ..code_cases import finite_scales, nan_scale
from ..patterns import Patterns, thin
from . import extremes, results
from .aims import Aim
from .drafts import (
    ABSENT,
    FULL,
    HALF,
    ONES,
    POWER,
    ROUGH,
    Draft,
    dot_of,
    part_globals,
    product_range,
    set_scales,
    telling_codes,
)
from .sides import exponent_range, truncated


def _window(aim: Aim) -> Iterator[Cases]:
    """A small term beside a large one that is then cancelled, so that what is left of it shows in full."""
    for small_is_c in (False, True):
        draft = aim.draft(128, 1536)
        one, two, three = aim.near(draft)
        distances = aim.distances(draft)
        tops = aim.tops(draft, 0 if small_is_c else distances + 2)
        draft.put(one, tops)
        draft.cancel(two, one)
        draft.put(draft.lanes if small_is_c else three, tops - distances)
        yield Cases(draft.operands(), ("window",))
    # c is the large term. A product cancels it, or many small ones add up to something that it can hold.
    draft = aim.draft(64, 768)
    one, _, three = aim.near(draft)
    distances = aim.distances(draft)
    tops = aim.tops(draft, distances + 2)
    draft.put(one, tops, POWER)
    draft.cancel(draft.lanes, one)
    draft.put(three, tops - distances)
    yield Cases(draft.operands(), ("window",))
    draft = aim.draft(64, 768)
    distances = aim.distances(draft)
    small = aim.below_large(draft, distances, True)
    draft.fill(small[:, None] - draft.draws.below(2, draft.count, draft.lanes), None, draft.below(2)[:, None])
    draft.put(draft.lanes, small + distances)
    yield Cases(draft.operands(), ("window",))


def _floor(aim: Aim) -> Iterator[Cases]:
    """Products so small that the window cannot follow them down, beside no c or one of the least."""
    least, unit = 1 - aim.emax - aim.precision, dot_of(aim.plan).unit
    lowest = least - 8 if unit.floor is None else unit.floor - (unit.bits or 0)
    for around in (True, False):
        draft = aim.draft(96, 1024)
        one, two, three = aim.near(draft)
        tiny = lowest - 3 + draft.below(7) if around else least + 2 - draft.below(48)
        # The least result, or half of it, is tipped by the tiny product.
        draft.put(one, least - 1 + draft.below(3), draft.below(2) * HALF)
        draft.put(three, tiny, POWER, draft.negative[draft.rows, one] ^ (draft.below(4) > 0))
        draft.put(two, np.where(draft.below(8) == 0, least + draft.below(aim.precision + 4), ABSENT))
        draft.put(draft.lanes, np.where(draft.below(8) == 0, least + draft.below(aim.precision + 2), ABSENT))
        yield Cases(draft.operands(), ("floor",))
    draft = aim.draft(32, 512)
    draft.fill(
        least + draft.below(aim.precision + 8)[:, None] - draft.draws.below(12, draft.count, draft.lanes)
    )
    draft.put(draft.lanes, np.where(draft.below(2), least + draft.below(aim.precision + 2), ABSENT))
    yield Cases(draft.operands(), ("floor",))


def _steps(aim: Aim) -> Iterator[Cases]:
    """Terms whose sum depends on whether they are in one step, with the later one in each lane in turn.

    After that it is mostly at the end of a step or at the start of the next.
    """
    lanes = aim.plan.lanes
    for kind in range(4):
        draft = aim.draft(24 + min(lanes, 256), 256 + 4 * min(lanes, 256))
        turns = min(lanes * (1 if aim.plan.smoke else 4), draft.count * 15 // 16)
        later = np.where(
            draft.rows < turns, np.resize(thin(lanes, turns), draft.count), aim.at_boundaries(draft)
        )
        turn = np.where(draft.rows < turns, draft.rows // lanes % 2, draft.below(2))
        earlier = np.where(turn, np.maximum(later - 1 - draft.below(2), 0), draft.below(2).clip(0, lanes - 1))
        if kind == 0:  # a small term is lost beside large ones of its own step only
            distances = np.minimum(aim.distances(draft) + 2, 40)
            tops = aim.tops(draft, distances + 2)
            draft.put(earlier & ~1, tops, POWER)
            draft.cancel(np.minimum(earlier | 1, lanes - 1), earlier & ~1)
            draft.put(later, tops - distances, ROUGH)
        elif kind == 1:  # c is rounded away unless the large ones cancel first
            tops = aim.tops(draft)
            draft.put(earlier, tops, POWER, False)
            draft.cancel(later, earlier)
            draft.put(lanes, tops - 1 - draft.below(aim.precision + 2), ROUGH)
        else:  # two parts of c's last place, which count together and not apart; or c steps up a binade
            distances = (draft.signature.unit.keep or aim.precision) + draft.below(3)
            distances = np.where(
                draft.below(4) == 0, 2 + draft.below(26), np.minimum(distances, aim.precision + 2)
            )
            small, negative = aim.below_large(draft, distances, aim.unit_sees_c), draft.below(2)
            earlier = earlier if aim.unit_sees_c else np.maximum(earlier, later // 2 + 1).clip(0, lanes - 1)
            draft.put(earlier, small, None, negative)
            draft.put(later, small, None, negative)
            draft.put(
                lanes if aim.unit_sees_c else 0, small + distances, ONES if kind == 3 else ROUGH, negative
            )
        yield Cases(draft.operands(), ("step",))
    for spread in (12, 24):  # in a sum that is rounded often, any change of order shows
        yield Cases(aim.ordinary(16, 128, spread).operands(), ("step",))


def _rounding(aim: Aim) -> Iterator[Cases]:
    """Half of the result's last place, alone and with something further down."""
    draft = aim.draft(128, 1536)
    one, two, three = aim.near(draft)
    kept = min(draft.signature.unit.keep or 23, aim.precision)
    distances = np.where(draft.below(2), kept + 1, 1 + draft.below(aim.precision + 3))
    in_c = (draft.below(4) > 2 * (not aim.unit_sees_c)) & draft.signature.has_addend
    half = aim.below_large(draft, distances, in_c)
    draft.put(one, half, draft.below(3) // 2 * HALF)
    draft.put(two, np.where(draft.below(2), half - 1 - draft.below(1 << draft.below(7)), ABSENT), POWER)
    draft.put(np.where(in_c, draft.lanes, three), half + distances)
    yield Cases(draft.operands(), ("tie", "sticky"))


def _cancelling(aim: Aim) -> Iterator[Cases]:
    """Products that cancel in pairs but for one, and a c that cancels the sum but for its last bits."""
    draft = aim.draft(32, 512)
    half, distances = draft.lanes // 2, aim.distances(draft)
    tops = aim.tops(draft, distances)
    draft.fill(tops[:, None] - draft.draws.below(6, draft.count, draft.lanes))
    for lane in range(half):
        draft.cancel(np.where(draft.rows % 2, draft.lanes - 1 - lane, half + lane), lane)
    draft.put(np.where(draft.rows % 2, draft.lanes - 1, half), ABSENT + 0 * tops)
    draft.put(0, tops - distances)
    yield Cases(draft.operands(), ("cancellation",))
    if draft.signature.has_addend:
        draft = aim.draft(32, 512)
        draft.fill(aim.tops(draft)[:, None] - 3 - draft.draws.below(8, draft.count, draft.lanes))
        operands, grid = draft.operands(), Patterns(draft.signature.float_dtype)
        sums = results.values(dataclasses.replace(draft.signature, output=None), operands).astype(np.int64)
        near = ((sums & grid.mask) + draft.below(3) - 1).clip(0, grid.top) | ~sums & grid.sign
        yield Cases(operands | {"addend": near[:, None]}, ("cancellation",))


def _zeros(aim: Aim) -> Iterator[Cases]:
    """Zeros of one sign and of both, sums that cancel to zero, and sums that round to it."""
    draft = aim.draft(48, 96)
    one, two, _ = aim.near(draft)
    kind = draft.rows // 4 % 4
    draft.negative[kind < 3, :-1] = (draft.rows % 2 == 1)[kind < 3, None]
    draft.negative[:, -1] = draft.rows // 2 % 2 == 1
    least = 1 - aim.emax - aim.precision
    draft.put(
        one, np.select([kind == 1, kind == 2], [aim.tops(draft), least - 2 - draft.below(4)], ABSENT), POWER
    )
    signs = draft.negative.copy()
    draft.cancel(np.where(kind == 1, two, one), one)
    draft.negative[kind != 1] = signs[kind != 1]
    yield Cases(draft.operands(), ("zero",))
    # However large its other factor and its scales, a product of zero must not move the window.
    draft = aim.draft(48, 512)
    low, high = product_range(draft.signature)
    lowest = max(low - 30, 1 - aim.emax)
    draft.put(draft.lanes, lowest + draft.below(max(min(high, aim.emax) - lowest, 1)), ROUGH)
    draft.put(draft.below(draft.lanes), np.where(draft.below(2), low + draft.below(12), ABSENT), ROUGH)
    yield Cases(draft.operands(), ("zero",))


def _overflow(aim: Aim) -> Iterator[Cases]:
    """Sums at the largest result and just past it, and products past it that cancel."""
    draft = aim.draft(64, 512)
    one, two, three = aim.near(draft)
    negative, kind = draft.below(2), draft.rows % 4
    draft.put(draft.lanes, np.where(kind < 2, aim.emax, ABSENT), ONES, negative)
    beside = aim.emax - aim.precision - 2 + draft.below(4) + draft.below(2) * draft.below(aim.precision)
    draft.put(one, np.where(kind < 2, beside, aim.emax - 1 + draft.below(4)), None, negative)
    draft.cancel(two, one)
    draft.negative[kind == 2, two[kind == 2]] ^= True
    draft.exponents[kind < 2, two[kind < 2]] = ABSENT
    draft.put(three, np.where(draft.below(2), aim.emax - draft.below(30), ABSENT))
    yield Cases(draft.operands(), ("binade",))


def _headroom(aim: Aim) -> Iterator[Cases]:
    """Sums that need every bit of the adder: full significands of one sign and exponent, in many lanes."""
    draft = aim.draft(48, 512)
    tops, negative = aim.tops(draft, 8) - 8 * draft.below(2), draft.below(2)
    used = (
        np.arange(draft.lanes) < np.where(draft.rows % 2, 1 + draft.below(draft.lanes), draft.lanes)[:, None]
    )
    draft.fill(np.where(used, tops[:, None], ABSENT), FULL, negative[:, None])
    draft.put(draft.lanes, np.where(draft.below(4), tops + draft.below(3) // 2, ABSENT), ONES, negative)
    yield Cases(draft.operands(), ("binade",))
    # The ends of each format, which for two's complement differ in size, and the codes a binade or two below.
    draft = Draft(aim.plan, 16 * 3, aim.globals)
    operands = draft.operands()
    for number, side in enumerate(draft.signature.sides):
        high, choice = exponent_range(side.element)[1], draft.rows >> 2 * number
        sizes = np.where(choice & 2, 2.0**1000, np.ldexp(2 - 2.0**-40, high - draft.rows // 16))
        operands[side.codes][:] = truncated(np.where(choice & 1, -sizes, sizes), side.element)[:, None]
        set_scales(side, operands, 1.0)
    yield Cases(operands, ("binade",))


def _lanes(aim: Aim) -> Iterator[Cases]:
    """One product alone: in each lane, then of each code, then under each scale. Then all lanes at once."""
    plan, sides = aim.plan, dot_of(aim.plan).sides
    lanes = thin(plan.lanes, 1024 if plan.lanes <= 1024 else 32)
    for negative in (False, True) * (2 if plan.lanes <= 128 or not plan.smoke else 1):
        draft = Draft(plan, len(lanes), aim.globals)
        draft.put(lanes, aim.tops(draft, 4), ROUGH, negative)
        yield Cases(draft.operands(), ("lane",))
    for side, other in (sides, sides[::-1]):
        codes = plan.some(telling_codes(side)[0], 48, 2**12)
        draft = Draft(plan, len(codes), aim.globals)
        operands, at = draft.operands(), (draft.rows, draft.below(plan.lanes))
        sizes = np.abs(side.elements({side.codes: codes.astype(operands[side.codes].dtype)}))
        low, high = exponent_range(other.element)
        balance = np.ldexp(1.0 + draft.below(4) / 4, (-np.frexp(sizes)[1]).clip(min(low + 2, high), high))
        operands[side.codes][at], operands[other.codes][at] = codes, truncated(balance, other.element)
        for each in sides:
            set_scales(each, operands, 1.0)
        yield Cases(operands, ("code",))
        if side.recipe:
            scales = plan.some(finite_scales(side.recipe), 24, 2**12)
            draft = Draft(plan, len(scales), aim.globals)
            draft.fill(
                np.zeros((draft.count, plan.lanes), np.int64) - draft.draws.below(3, draft.count, plan.lanes)
            )
            operands = draft.operands()
            operands[side.scales][draft.rows, draft.below(side.blocks)] = scales
            yield Cases(operands, ("code",))
    yield Cases(aim.ordinary(32, 256).operands(), ("lane",))


def _specials(aim: Aim) -> Iterator[Cases]:
    """Elements, scales and addends that are not finite: alone, against zero, and against each other."""
    signature = dot_of(aim.plan)
    addends = Patterns(signature.float_dtype).specials()
    if signature.has_addend:
        operands = aim.ordinary(len(addends), len(addends)).operands()
        yield Cases(operands | {"addend": np.resize(addends, (len(operands["addend"]), 1))}, ())
    for side, other in (signature.sides, signature.sides[::-1]):
        if len(odd := telling_codes(side)[1]):
            draft = aim.ordinary(32, 256)
            operands, rows, lanes = draft.operands(), draft.rows, draft.below(draft.lanes)
            operands[side.codes][rows, lanes] = np.resize(odd, draft.count)
            operands[side.codes][rows[::3], draft.below(draft.lanes)[::3]] = odd[0]
            operands[other.codes][rows[::5], lanes[::5]] = 0
            if signature.has_addend:
                operands["addend"][::7, 0] = addends[rows[::7] // 7 % 2]
            yield Cases(operands, ())
        if side.recipe:
            draft = aim.ordinary(4, 32)
            operands = draft.operands()
            operands[side.scales][draft.rows, draft.rows % side.blocks] = nan_scale(side.recipe)
            operands[side.codes][1::4] = 0
            yield Cases(operands, ())


def random_terms(aim: Aim) -> Iterator[Cases]:
    """Dense vectors of a narrow and a wide spread, sparse ones, and random bits."""
    for spread in (3, 12, 40):
        yield Cases(aim.ordinary(16, 384, spread).operands(), ("random",))
    draft = aim.draft(32, 768)
    tops = aim.tops(draft) + draft.below(2) * (draft.below(60) - 50)
    for _ in range(4):
        draft.put(draft.below(1 + draft.below(draft.lanes)), tops - draft.below(1 << draft.below(6)))
    draft.put(draft.lanes, tops + 30 - draft.below(60))
    yield Cases(draft.operands(), ("random",))
    draft = aim.ordinary(8, 128)
    operands = draft.operands()
    for side in draft.signature.sides:
        codes = draft.draws.below(2 ** side.fields[0].bits, draft.count, draft.lanes).astype(
            side.fields[0].storage
        )
        operands[side.codes] = np.where(np.isfinite(side.elements({side.codes: codes})), codes, 0)
    yield Cases(operands, ("random",))


def make(build: Callable[[Aim], Iterator[Cases]], rough: bool, plan: PartPlan) -> Iterator[Cases]:
    aim = Aim(plan, part_globals(plan, rough))
    more = ("global",) * (rough and bool(aim.globals))
    return (dataclasses.replace(cases, tags=cases.tags + more) for cases in build(aim))


def directed() -> dict[str, Maker]:
    builders = {"lanes": _lanes, "window": _window, "floor": _floor, "steps": _steps, "rounding": _rounding}
    builders |= {
        "cancelling": _cancelling,
        "zeros": _zeros,
        "overflow": _overflow,
        "not-finite": _specials,
        "headroom": _headroom,
        "addends": extremes.addends,
        "far": extremes.far_apart,
        "odd-lanes": extremes.odd_lanes,
        "odd-pairs": extremes.odd_pairs,
    }
    return {
        f"unit-{name}": partial(make, build, name in ("lanes", "cancelling"))
        for name, build in builders.items()
    }

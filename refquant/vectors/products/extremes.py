"""Dot products for logic that ordinary terms leave idle: c's own range, the shifters' top bits, and each
lane's tests for zero, subnormals, infinity and NaN."""

from collections.abc import Iterator

import numpy as np

from ...floats import Array, Arrays, float_dtype
from ...formats import Format
from ..cases import Cases
from ..code_cases import nan_scale
from ..patterns import Patterns, thin
from .aims import Aim
from .drafts import ABSENT, ROUGH, Draft, dot_of, product_range, set_scales, telling_codes
from .sides import Side, exponent_range, truncated


def _not_finite(grid: Patterns) -> Array:
    """Infinity, the NaNs of one mantissa bit each, and the last NaN, in both signs."""
    return grid.signed(grid.infinity + np.array([0, *1 << np.arange(grid.precision), grid.normal - 1]))


def _odd_codes(side: Side) -> Array:
    wide = not isinstance(side.element, Format)
    return _not_finite(Patterns(float_dtype(side.element))) if wide else telling_codes(side)[1]


def _some_lanes(aim: Aim) -> Array:
    lanes = aim.plan.lanes
    return thin(lanes, 32 if lanes > 1024 else 64 if aim.plan.smoke else 1024)


def addends(aim: Aim) -> Iterator[Cases]:
    """c alone over its whole range, which is often far wider than the products'."""
    plan = aim.plan
    if not dot_of(plan).has_addend:
        return
    grid = Patterns(dot_of(plan).float_dtype)
    powers = grid.binades()
    rough = powers + plan.draws.below(np.minimum(powers, grid.normal), len(powers))
    ends = np.array([1, grid.normal // 2, grid.normal - 1, grid.normal, grid.top])
    sizes = np.concatenate([plan.some(x, 16 * 4, 2**14) for x in (powers, rough)])
    sizes |= plan.draws.below(2, len(sizes)) * grid.sign
    patterns = np.concatenate([grid.signed(ends), sizes, plan.some(_not_finite(grid), 2**7, 2**12)])
    yield Cases(Draft(plan, len(patterns), aim.globals).operands() | {"addend": patterns[:, None]}, ("code",))


def _far(draft: Draft, room: int, farthest: int) -> Array:
    """Distances up to `room` that a shift count of too few bits takes for small ones.

    The first `farthest` vectors have the highest bit. A subnormal factor would shorten a distance.
    """
    draft.words |= np.uint64(1)
    top = max(room - 4, 1).bit_length() - 1
    powers = 1 << np.where(draft.rows < farthest, top, np.minimum(4 + draft.below(6), top))
    distances: Array = np.minimum(powers + draft.below(8), room)
    return distances


def far_apart(aim: Aim) -> Iterator[Cases]:
    """A term very far below the largest: in each lane under c or two products that cancel, and then c."""
    signature, (low, high) = dot_of(aim.plan), product_range(dot_of(aim.plan))
    every = _some_lanes(aim)
    lanes = np.tile(every, 1 if aim.plan.smoke else 4)
    low += sum(side.normal_exponent - exponent_range(side.element)[0] for side in signature.sides)
    if signature.has_addend:
        draft = Draft(aim.plan, len(lanes), aim.globals)
        distances = _far(draft, max(aim.emax - low, 1), len(every))
        small = low + draft.below(np.maximum(np.minimum(aim.emax - distances, high) - low, 0) + 1)
        draft.put(lanes, small, ROUGH)
        draft.put(draft.lanes, small + distances)
        yield Cases(draft.operands(), ("window",))
    step = signature.unit.step or signature.lanes
    for small_is_c in (False, True)[: 1 + signature.has_addend]:
        draft = aim.draft(24, 256) if small_is_c else Draft(aim.plan, len(lanes), aim.globals)
        least = 1 - aim.emax if small_is_c else low
        distances = _far(draft, max(high - least, 1), len(every))
        tops = high - draft.below(np.maximum(high - least - distances, 0) // 8 + 1)
        # The pair is in the small one's step, and half a step away, to have other scales if it can.
        at = np.zeros(draft.count, np.int64) if small_is_c else lanes
        pair = np.minimum(at // step * step + (at + step // 2) % step, draft.lanes - 1)
        draft.put(pair, tops)
        draft.cancel(np.minimum(pair ^ 1, draft.lanes - 1), pair)
        draft.put(draft.lanes if small_is_c else lanes, tops - distances, ROUGH)
        yield Cases(draft.operands(), ("window",))


def _alone(aim: Aim, lanes: Array, codes: Arrays) -> Arrays:
    """One pair of codes in each vector, by field, among zeros."""
    draft = Draft(aim.plan, len(lanes), aim.globals)
    operands = draft.operands()
    for side in draft.signature.sides:
        operands[side.codes][draft.rows, lanes] = codes[side.codes]
        set_scales(side, operands, 1.0)
    return operands


def _kinds_of_pair(side: Side, other: Side) -> list[tuple[Array, float]]:
    """Codes of `side` that a lane treats apart, each kind with a size for the other factor."""
    odd, (low, _) = _odd_codes(side), exponent_range(side.element)
    infinite = np.isinf(side.elements({side.codes: odd.astype(side.fields[0].storage)}))
    subnormal = truncated(np.ldexp(1.5, np.arange(low, side.normal_exponent)), side.element)
    least, most = exponent_range(other.element)
    # An infinity that is taken for a number must not overflow.
    small, large = 2.0 ** max(least, -1), 2.0 ** min(most, -low)
    kinds = [(odd[~infinite], 1.0), (odd[infinite], small), (odd[infinite], 0.0), (subnormal, large)]
    return [kind for kind in kinds if len(kind[0])]


def odd_lanes(aim: Aim) -> Iterator[Cases]:
    """In each lane a NaN, an infinity, one times zero, a subnormal, and the only zero of its sign.

    In each block, a NaN scale.
    """
    plan, signature, every = aim.plan, dot_of(aim.plan), _some_lanes(aim)
    for number, (side, other) in enumerate((signature.sides, signature.sides[::-1])):
        lanes = every[number::2] if plan.smoke and len(every) > 1 else every
        for codes, size in _kinds_of_pair(side, other):
            beside = truncated(np.array([size]), other.element)
            pairs = {side.codes: np.resize(codes, len(lanes)), other.codes: beside}
            yield Cases(_alone(aim, lanes, pairs), ("lane",))
        if side.recipe:
            blocks = thin(side.blocks, len(every))
            draft = Draft(plan, len(blocks), aim.globals)
            draft.fill(np.zeros((draft.count, plan.lanes), np.int64))
            operands = draft.operands()
            operands[side.scales][draft.rows, blocks] = nan_scale(side.recipe)
            yield Cases(operands, ())
    if signature.unit.zero == "ieee":
        draft = Draft(plan, len(every), aim.globals)
        downward = signature.unit.rounding == "toward_negative"
        draft.negative[:] = not downward
        draft.put(every, np.full(draft.count, ABSENT), None, downward)
        yield Cases(draft.operands(), ("zero",))


def odd_pairs(aim: Aim) -> Iterator[Cases]:
    """Each code that is not finite times 1; an infinity and a NaN times each end of the other format."""
    sides = dot_of(aim.plan).sides
    for side, other in (sides, sides[::-1]):
        if not len(odd := _odd_codes(side)):
            continue
        sizes = np.array([0, 2.0 ** exponent_range(other.element)[0], 2.0**1000])
        ends = truncated(np.concatenate([sizes, -sizes]), other.element)
        ends, first = np.concatenate([ends, _odd_codes(other)[:3]]), odd[:3]
        ones = truncated(np.ones(len(odd)), other.element)
        codes = {
            side.codes: np.concatenate([odd, np.repeat(first, len(ends))]),
            other.codes: np.concatenate([ones, np.tile(ends, len(first))]),
        }
        some = aim.plan.some(np.arange(len(codes[side.codes])), 2**8, 2**14)
        lanes = aim.plan.draws.below(aim.plan.lanes, len(some))
        yield Cases(_alone(aim, lanes, {name: array[some] for name, array in codes.items()}), ())

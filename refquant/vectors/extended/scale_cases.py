"""Blocks whose statistics, scale or zero point lie on a boundary (§3.13 to §3.15, §3.17)."""

from collections.abc import Iterator

import numpy as np

from ...floats import Array, DType, bits_of, narrow
from ...reference.trace import Trace
from ..block_cases import Blocks
from ..cases import MAXIMUM_DIAGONAL, Cases, probed_lanes
from ..frames import values_and_ties
from ..patterns import Patterns
from .framing import (
    blocks_near_steps,
    ends_of,
    led_to,
    moved_to,
    random_ends,
    rough_sizes,
    some_candidates,
    split_ends,
    uses_range,
)


def _ties_above(dtype: DType, patterns: Array) -> Array:
    """The tie above each finite magnitude of a type of float. The last is where it overflows."""
    grid = Patterns(dtype)
    values = grid.values(patterns).astype(np.float64)
    binades = np.maximum(patterns >> grid.precision, 1) - 1
    ties: Array = values + np.ldexp(np.float64(grid.values(1)[0]), binades - 1)
    return ties


def _scale_ties(b: Blocks) -> Array:
    """Where t rounds to the next scale. Of floats: both ends of the range first, each binade, and others."""
    recipe = b.bounds.recipe
    if recipe.narrow_scale:
        targets = np.concatenate(values_and_ties(recipe.narrow_scale))
        return b.some(np.unique(targets[targets > 0]), 4, 1024)
    stored = Patterns(recipe.scale_dtype(b.grid.dtype))
    ends = np.array(
        [0, stored.top, stored.normal - 1, 1, 2, 3, stored.normal - 2, stored.normal, stored.top - 1]
    )
    count = b.limit(2, 256)
    usual = stored.nearest(2.0**-10) + b.plan.draws.below(12 * stored.normal, count)
    others = [b.some(stored.binades() - 1, 2, 256), usual, b.plan.draws.below(stored.normal, count // 4)]
    return _ties_above(stored.dtype, np.concatenate([ends[: 3 if b.plan.smoke else None], *others]))


def edges(b: Blocks) -> Iterator[Cases]:
    """t at and beside the ties of the scale, with elements on ties, which tell t from S."""
    grid, targets = b.grid, _scale_ties(b)
    for candidate in some_candidates(b.bounds.recipe):
        leads, ratios = led_to(b, targets, candidate)
        sizes = np.minimum(grid.beside(leads & grid.mask, -1, 0), b.bounds.ceiling)
        ends = ends_of(grid, sizes.reshape(len(leads), -1) | leads[:, :1] & grid.sign, ratios).reshape(-1, 2)
        yield b.cases(blocks_near_steps(b, np.unique(ends, axis=0), candidate), "scale-step")
    if uses_range(b.bounds.recipe):  # the smaller end moves t in finer steps
        ends = moved_to(b, led_to(b, targets, 0)[0][:, 0], lambda run: np.abs(run["t"]), targets)
        yield b.cases(blocks_near_steps(b, np.unique(ends, axis=0)), "scale-step")


def unrounded_zero_point(run: Trace) -> Array:
    """u (§3.15)."""
    text = run.scheme.zero_point
    return np.broadcast_to(run.steps.value(text, S=run["S"], **run.known(text)), run["S"].shape)


def point_ends(b: Blocks) -> Array:
    """Ends that take u to each code and tie of an element's format, from both sides, at an ordinary scale."""
    grid, element = b.grid, b.bounds.recipe.element
    targets = np.concatenate(values_and_ties(element))
    leads = grid.signed(b.bounds.ordinary_amax.repeat(len(targets)))
    halves = np.arange(min(2 * (element.max - element.min), 1024) + 1) / 2
    exact = split_ends(b.bounds, np.ones(len(halves)), halves)
    return np.unique(
        np.concatenate([moved_to(b, leads, unrounded_zero_point, targets.repeat(2)), exact]), axis=0
    )


def _ends_beyond_the_limits(b: Blocks) -> Array:
    """Ends whose scale is so small that it rounds far down, which takes u past the element's range."""
    recipe, scale = b.bounds.recipe, b.bounds.recipe.narrow_scale
    least = (
        scale.magnitude(scale.has_zero) if scale else Patterns(recipe.scale_dtype(b.grid.dtype)).values(1)[0]
    )
    spans = (
        (recipe.element.max - recipe.element.min)
        * float(least)
        * np.array([1.1, 1.25, 1.45, 2.2, 2.45, 4.45])
    )
    leads = b.grid.signed(np.minimum(b.grid.nearest(spans), b.bounds.ceiling))
    return np.unique(np.concatenate([ends_of(b.grid, leads, ratio) for ratio in (0, -1 / 16)]), axis=0)


def points(b: Blocks) -> Iterator[Cases]:
    """u at and beside the ties of the zero point, and at its limits."""
    grid, recipe, count = b.grid, b.bounds.recipe, b.limit(4, 512)
    ends = random_ends(b, np.append(rough_sizes(b, count), b.some(b.bounds.tops, 2, 128)))
    if recipe.zero_point_format:
        stored = Patterns(recipe.zero_point_dtype(grid.dtype))
        u = unrounded_zero_point(b.bounds.frames(ends).run)[:, 0]
        below = np.minimum(bits_of(narrow(np.abs(u), stored.dtype)).astype(np.int64), stored.top)
        targets = np.copysign(_ties_above(stored.dtype, below), u)
        limits = _ties_above(stored.dtype, np.array([0, 1, stored.normal - 1, stored.top]).repeat(2))
        leads = np.append(ends[:, 0], np.minimum(grid.nearest(3 * limits), b.bounds.ceiling))
        targets = np.append(targets, limits * np.resize([1, -1], len(limits)))
    else:
        aimed = point_ends(b)  # few enough to take them all, however wide the block
        aimed = aimed if b.main and not b.plan.smoke and b.lanes <= 1024 else b.some(aimed, 16, 4096)
        yield b.cases(blocks_near_steps(b, aimed), "zero-point")
        leads, targets = ends[:, 0], b.plan.draws.choose(values_and_ties(recipe.element)[1], len(ends))
    moved = np.unique(moved_to(b, leads, unrounded_zero_point, targets), axis=0)
    yield b.cases(blocks_near_steps(b, moved), "zero-point")
    if b.main and not b.plan.smoke and not recipe.zero_point_format:
        yield b.cases(blocks_near_steps(b, _ends_beyond_the_limits(b)), "zero-point")


def _between(b: Blocks, low: float, high: float, count: int) -> Array:
    """Blocks of random elements between these multiples of the ordinary amax."""
    fractions = low + (high - low) * b.plan.draws.below(2**24, count, b.lanes) / 2**24
    return b.grid.nearest_signed(fractions * b.grid.values(b.bounds.ordinary_amax))


def ranges(b: Blocks) -> Iterator[Cases]:
    """The minimum and the maximum in each lane, in blocks of both signs and of one; then flat blocks."""
    grid, draws, top = b.grid, b.plan.draws, b.bounds.ordinary_amax
    lanes = probed_lanes(b.plan.signature, MAXIMUM_DIAGONAL)
    lanes = b.some(lanes, 4, 2**20) if b.plan.smoke else lanes
    for low, high in ((-1, 0.6), (-0.3, 1), (0.2, 1), (-1, -0.2)):
        rows = _between(b, (2 * low + high) / 3, (low + 2 * high) / 3, len(lanes))
        least, most = grid.nearest_signed(np.array([low, high]) * grid.values(top))
        others = np.roll(lanes, 1 + draws.below(max(len(lanes) - 1, 1), 1)[0])
        yield b.cases(b.place(b.place(rows, least, lanes), most, others), "min-max", "lane")
    for zero in grid.signed(np.array([0])):  # a zero of either sign as an end
        rows = np.concatenate(
            [_between(b, 0.1, side, b.limit(1, 8)) | sign for side, sign in ((1, 0), (1, grid.sign))]
        )
        yield b.cases(b.place(rows, zero), "min-max", "zero")
    same = b.some(grid.signed(np.append(b.bounds.tops, rough_sizes(b, 64))), 4, 256)
    rows = same[:, None].repeat(b.lanes, 1)
    yield b.cases(rows, "min-max")
    for spread in (2, 64):  # the range is a few units in the last place, far from zero
        sizes = np.maximum((rows & grid.mask) - draws.below(spread, *rows.shape), 0)
        yield b.cases(sizes | rows & grid.sign, "min-max")


def opposites(b: Blocks) -> Iterator[Cases]:
    """The largest magnitude in both signs, first in each lane, and then once or more in later ones."""
    grid, draws = b.grid, b.plan.draws
    first = b.some(probed_lanes(b.plan.signature)[:-1].repeat(4), 8, 1024)
    lead = b.bounds.ordinary_amax[0] | np.arange(len(first)) % 2 * grid.sign
    rows = b.place(_between(b, -0.9, 0.9, len(first)), lead, first)
    for again in (True, np.arange(len(first)) % 4 > 1):
        later = first + 1 + draws.below(b.lanes - 1 - first, len(first))
        rows = np.where(np.asarray(again)[..., None], b.place(rows.copy(), lead ^ grid.sign, later), rows)
    yield b.cases(rows, "min-max", "lane")


def rows(b: Blocks) -> Iterator[Cases]:
    """Blocks that are each a whole row, with an A far from their neighbours' (§3.17)."""
    grid, draws = b.grid, b.plan.draws
    usual = grid.nearest(2.0**-12) + draws.below(26 * grid.normal, b.limit(24, 1024))
    sizes = np.concatenate([usual, b.some(grid.binades(), 6, 256), [0, grid.top]])
    blocks = b.led_by(sizes[np.argsort(draws.words(len(sizes)), kind="stable")] | b.signs(len(sizes)))
    yield Cases({"input": blocks}, ("row",))

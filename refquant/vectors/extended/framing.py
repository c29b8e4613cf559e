"""Choosing the two ends of blocks, and filling the blocks between them."""

from collections.abc import Callable

import numpy as np

from ...floats import Array
from ...recipes import Recipe
from ...reference.trace import Trace
from ..block_cases import Blocks
from ..boundaries import Boundaries
from ..frames import Frames, crossings
from ..patterns import Patterns, thin

_CANDIDATES = 4  # of a search, that get ties and scale steps of their own


def uses_range(recipe: Recipe) -> bool:
    """Whether a block's second end matters, and not only its element of the largest magnitude."""
    return bool(recipe.quantizing_names & {"lo", "hi"})


def some_candidates(recipe: Recipe) -> list[int]:
    return [int(number) for number in thin(len(recipe.candidates), _CANDIDATES)]


def ends_of(grid: Patterns, leads: Array, ratios: Array | float) -> Array:
    """Each signed lead, beside a smaller element of about that ratio to it."""
    other = grid.nearest_signed(grid.values(leads) * np.asarray(ratios, np.float64))
    size = np.minimum(other & grid.mask, np.maximum((leads & grid.mask) - 1, 0))
    return np.stack([leads, size | other & grid.sign], axis=-1)


def random_ratios(b: Blocks, count: int) -> Array:
    """Mostly below zero. Where only the lead matters they are -1, which leaves the elements most room."""
    if not uses_range(b.bounds.recipe):
        return np.full(count, -1.0)
    draws = b.plan.draws
    ratios: Array = draws.choose(np.array([-1, -1, -1, -1, -1, -1 / 16, 0, 1]), count)
    return np.asarray(ratios * (1 + draws.below(2**24, count)) / 2**24)


def random_ends(b: Blocks, sizes: Array) -> Array:
    """Ends whose leads have these magnitudes, as far as the tensor has room."""
    leads = np.minimum(sizes, b.bounds.ceiling) | b.signs(len(sizes))
    return ends_of(b.grid, leads, random_ratios(b, len(sizes)))


def rough_sizes(b: Blocks, count: int) -> Array:
    """Random magnitudes, within a few binades of the one that gives a scale of about 1."""
    high = min(int(b.bounds.ordinary_amax[0]) + 2 * b.grid.normal, b.bounds.ceiling)
    return high - b.plan.draws.below(min(7 * b.grid.normal, high + 1), count)


def split_ends(bounds: Boundaries, scales: Array, below: Array) -> Array:
    """Ranges of as many steps of each scale as the element has, of which `below` lie under zero."""
    grid, element = bounds.grid, bounds.recipe.element
    ends = np.stack([(element.max - element.min - below) * scales, -below * scales], axis=-1)
    patterns = grid.nearest_signed(ends)
    kept: Array = patterns[(patterns & grid.mask).max(axis=1) <= bounds.ceiling]
    return kept


def ordinary_ends(bounds: Boundaries) -> Array:
    """Blocks with a scale of about 1. With a range, their zero points are even, odd, and at both limits."""
    grid, element = bounds.grid, bounds.recipe.element
    ends = ends_of(grid, grid.signed(bounds.ordinary_amax), -1)
    if not uses_range(bounds.recipe):
        return ends
    span = element.max - element.min
    below = np.array([span // 2, span // 2 + 1, 0, span])
    return np.concatenate([split_ends(bounds, np.ones(4), below), ends])


def led_to(b: Blocks, targets: Array, candidate: int) -> tuple[Array, Array]:
    """For each target, the two leads at which |t| reaches and passes it, and the ratio of the other end."""
    signs, ratios = b.signs(len(targets), 1), random_ratios(b, len(targets))[:, None]

    def size_of_t(sizes: Array) -> Array:
        ends = ends_of(b.grid, sizes | signs, ratios)
        t: Array = b.bounds.frames(ends.reshape(-1, 2), candidate).run["t"]
        return np.abs(t).reshape(sizes.shape)

    low = np.zeros((len(targets), 1), np.int64)
    return crossings(size_of_t, targets[:, None], low, low + b.bounds.ceiling) | signs, ratios


def moved_to(b: Blocks, leads: Array, stage: Callable[[Trace], Array], targets: Array) -> Array:
    """Ends with these leads, whose other element is at and beside where a stage meets each target."""
    grid = b.grid

    def paired(ordinals: Array) -> Array:
        return np.stack(np.broadcast_arrays(leads[:, None], grid.of_ordinals(ordinals)), axis=-1)

    def value(ordinals: Array) -> Array:
        return stage(b.bounds.frames(paired(ordinals).reshape(-1, 2)).run).reshape(ordinals.shape)

    high = np.maximum((leads[:, None] & grid.mask) - 1, 0)
    found = crossings(value, targets[:, None], ~high, high)
    return paired(np.clip(np.concatenate([found - 1, found], axis=1), ~high, high)).reshape(-1, 2)


def anchors(b: Blocks, ends: Array) -> Array:
    """The ends that a block must hold, as far as it has lanes for them."""
    return ends[:, : min(1 + uses_range(b.bounds.recipe), b.lanes)]


def room(b: Blocks) -> int:
    """The lanes for elements that are aimed. Under a search, most lanes go to making the candidate win."""
    free = max(b.lanes - 1 - uses_range(b.bounds.recipe), 1)
    return max(free // 4, 1) if b.bounds.recipe.error else free


def picked(b: Blocks, options: Array, count: int) -> Array:
    """`count` random entries of each row."""
    return np.take_along_axis(options, b.plan.draws.below(options.shape[1], len(options), count), axis=1)


def shuffled(b: Blocks, rows: Array) -> Array:
    order = np.argsort(b.plan.draws.words(*rows.shape), axis=1, kind="stable")
    return np.take_along_axis(rows, order, axis=1)


def blocks_with(b: Blocks, frames: Frames, elements: Array, which: Array | None = None) -> Array:
    """A block for each row of `elements`, between its frame's ends. Other lanes hold the format's values."""
    which = np.arange(len(frames)) if which is None else which
    rows = np.concatenate([anchors(b, frames.ends)[which], elements], axis=1)[:, : b.lanes]
    if rows.shape[1] < b.lanes:
        rows = np.concatenate([rows, picked(b, frames.on_values[which], b.lanes - rows.shape[1])], axis=1)
    return shuffled(b, rows)


def blocks_with_all(b: Blocks, frames: Frames, elements: Array) -> Array:
    """As many blocks of each frame as it takes to hold all its row of `elements`."""
    width, different = room(b), [np.unique(row) for row in elements]
    groups = [np.resize(row, (-(-len(row) // width), width)) for row in different]
    which = np.arange(len(groups)).repeat([len(group) for group in groups])
    return blocks_with(b, frames, np.concatenate(groups), which)


def blocks_near_steps(b: Blocks, ends: Array, candidate: int = 0) -> Array:
    """A block for each pair of ends, whose elements lie at and beside some steps of the code."""
    if not len(ends):
        return np.empty((0, b.lanes), np.int64)
    frames, width = b.bounds.frames(ends, candidate), room(b)
    targets = b.plan.draws.choose(frames.step_targets, len(ends), min(-(-width // 3), 128))
    return blocks_with(b, frames, picked(b, frames.beside(targets, -1, 0), width))

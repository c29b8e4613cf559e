"""Elements at and beside ties, under the t, S and z that their blocks really have."""

from collections.abc import Iterator

import numpy as np

from ...floats import Array
from ..block_cases import Blocks
from ..cases import Cases
from ..frames import cast_input, values_and_ties
from .framing import (
    blocks_near_steps,
    blocks_with,
    blocks_with_all,
    ends_of,
    led_to,
    ordinary_ends,
    random_ends,
    room,
    rough_sizes,
    some_candidates,
    split_ends,
    uses_range,
)

_BISECTED = 2**15  # pairs of a block and a tie, in one search for the closest


def _point_tags(b: Blocks) -> tuple[str, ...]:
    return ("zero-point",) if b.bounds.recipe.zero_point else ()


def ties(b: Blocks) -> Iterator[Cases]:
    """Every code and every tie with its neighbours at an ordinary scale, and some at each other scale."""
    values, middles = values_and_ties(b.bounds.recipe.element)
    for candidate in some_candidates(b.bounds.recipe):
        frames = b.bounds.frames(ordinary_ends(b.bounds), candidate)
        near = frames.beside(np.append(middles, values), 0, -1, -2, 1).reshape(len(frames), -1, 4)
        # The ties come once alone, since a transform blurs them less than their neighbours.
        for elements, smoke in ((near[:, : len(middles), 0], 8), (near.reshape(len(frames), -1), 24)):
            blocks = b.some(blocks_with_all(b, frames, elements), smoke, 8192)
            yield b.cases(blocks, "tie", "code", *_point_tags(b))
        tops = b.some(b.bounds.tops.repeat(8), 16, 2048)
        yield b.cases(blocks_near_steps(b, random_ends(b, tops), candidate), "tie")


def sticky(b: Blocks) -> Iterator[Cases]:
    """Elements one bit away from a tie."""
    grid, frames = b.grid, b.bounds.frames(ordinary_ends(b.bounds)[:2])
    steps = frames.beside(frames.step_targets, 0)
    near = grid.sticky(steps & grid.mask) | (steps & grid.sign)[..., None]
    elements = grid.of_ordinals(np.clip(grid.ordinals(near.reshape(len(frames), -1)), *frames.span))
    yield b.cases(b.some(blocks_with_all(b, frames, elements), 8, 1024), "sticky")


def _closest(b: Blocks, ends: Array, count: int) -> Array:
    """The blocks whose y can come closest to ties. In a 16-bit type, few come close enough to matter."""
    frames, recipe = b.bounds.frames(ends), b.bounds.recipe
    targets = frames.step_targets
    elements = frames.beside(targets, -1, 0)[:, : 2 * len(targets)]
    aims = targets.repeat(2) - (
        frames.run["z"] if recipe.adds_zero_point and recipe.element.is_integer else 0
    )
    with np.errstate(all="ignore"):
        misses = np.abs(cast_input(frames.holding(elements)) / aims - 1)
    order = np.argsort(np.nan_to_num(misses, nan=np.inf), axis=1, kind="stable")
    best = np.argsort(-(misses < 2.0**-21).sum(axis=1), kind="stable")[:count]
    nearest = np.take_along_axis(elements, order, axis=1)[best]
    return blocks_with(b, frames, nearest[:, np.arange(room(b)) % nearest.shape[1]], best)


def orders(b: Blocks) -> Iterator[Cases]:
    """Ties under scales with short odd significands, which are exact, and then under any."""
    recipe, odd = b.bounds.recipe, b.some(np.arange(3, 67, 2) / 16, 3, 2048)
    leads, ratios = led_to(b, odd, 0)
    short = ends_of(b.grid, leads[:, 0], ratios[:, 0])
    if uses_range(recipe):
        below = b.plan.draws.below(int(recipe.element.max - recipe.element.min) + 1, len(odd))
        short = np.concatenate([short, split_ends(b.bounds, odd, below)])
    for ends in (short, random_ends(b, rough_sizes(b, b.limit(3, 32)))):
        frames = b.bounds.frames(ends)
        yield b.cases(b.some(blocks_with_all(b, frames, frames.near_steps()), 8, 2048), "tie", "order")
    rough = random_ends(b, rough_sizes(b, b.limit(8, 1024)))
    yield b.cases(blocks_near_steps(b, rough), "tie", "order")
    if b.grid.precision < 23:
        tried = _BISECTED // 2**recipe.element.bits // (16 if b.plan.smoke or not b.main else 1)
        yield b.cases(_closest(b, random_ends(b, rough_sizes(b, tried)), b.limit(8, 512)), "tie", "order")


def uniform(b: Blocks) -> Iterator[Cases]:
    """Each tie in every lane, since lanes are separate hardware."""
    frames = b.bounds.frames(ordinary_ends(b.bounds)[:1])
    near = b.some(np.unique(frames.beside(frames.step_targets, -1, 0)).repeat(2), 4, 2048)
    rows = blocks_with(b, frames, near[:, None].repeat(b.lanes, 1), np.zeros(len(near), int))
    yield b.cases(rows, "lane", "tie")

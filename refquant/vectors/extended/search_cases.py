"""Blocks for a scale that is chosen by least error (§3.16)."""

from collections.abc import Iterator

import numpy as np

from ...floats import Array
from ...reference.blocks import block_sum, first_least
from ...reference.casts import decode
from ...reference.trace import Trace
from ..block_cases import Blocks
from ..cases import Cases
from .framing import anchors, blocks_with, picked, random_ends, rough_sizes


def _terms(run: Trace) -> Array:
    """Each element's error under each candidate, shaped candidates x blocks x lanes."""
    recipe, terms = run.scheme, []
    for number in range(len(recipe.candidates)):
        one = run.candidate(number)
        known = one.known(recipe.error, "x") | {"q": decode(one["codes"], recipe.element)}
        terms.append(one.steps.value(recipe.error, x=one["x"], S=one.scale_for("x"), **known))
    return np.stack(terms).reshape(len(terms), run["a"].size, -1)


def _tree_sum(terms: Array) -> Array:
    while terms.shape[-1] > 1:
        terms = np.pad(terms, [(0, 0), (0, 0), (0, terms.shape[-1] % 2)])
        terms = terms[..., ::2] + terms[..., 1::2]
    return terms


def close_calls(run: Trace) -> tuple[Array, Array]:
    """The blocks where another scale has the winner's error, and where the order of the sum decides."""
    terms, choice = _terms(run), run["choice"].reshape(1, -1)
    errors = run["errors"].reshape(len(terms), -1)
    scales = np.stack([run.candidate(number)["S"].ravel() for number in range(len(terms))])
    equal = errors == np.take_along_axis(errors, choice, 0)
    other = scales != np.take_along_axis(scales, choice, 0)
    with np.errstate(all="ignore"):
        sums = (
            block_sum(terms[..., ::-1]),
            _tree_sum(terms),
            terms.astype(np.float64).cumsum(axis=-1)[..., -1:],
        )
    winners = np.stack([first_least(errors[..., 0]) for errors in sums])
    finite = np.isfinite(run["a"]).ravel()
    return (equal & other).any(axis=0) & finite, np.take_along_axis(other, winners, 0).any(axis=0) & finite


def _trace(b: Blocks, rows: Array) -> Trace:
    return b.bounds.trace(x=b.grid.values(rows))


def _share(b: Blocks, smoke: int, standard: int) -> int:
    """A number of blocks for two candidates. Each further one adds to the work."""
    return max(b.limit(smoke, standard) * 2 // len(b.bounds.recipe.candidates), 2)


def winners(b: Blocks) -> Iterator[Cases]:
    """For each candidate, blocks that lie on its own values, so that it wins if it can."""
    count, blocks = _share(b, 8, 512), []
    for number in range(len(b.bounds.recipe.candidates)):
        sizes = np.append(b.bounds.ordinary_amax, rough_sizes(b, count))
        frames = b.bounds.frames(random_ends(b, sizes), number)
        blocks.append(blocks_with(b, frames, np.empty((len(sizes), 0), np.int64)))
    yield b.cases(np.concatenate(blocks), "search")


def _balanced(b: Blocks, count: int) -> Array:
    """Random blocks with one element moved to where the winner changes, and just before."""
    grid, draws = b.grid, b.plan.draws
    frames = b.bounds.frames(random_ends(b, rough_sizes(b, count)))
    fixed, (low, high) = anchors(b, frames.ends), (grid.values(grid.of_ordinals(end)) for end in frames.span)

    def inside(columns: int) -> Array:
        part = draws.below(2**24, count, columns) / 2**24
        return grid.nearest_signed(low * part + high * (1 - part))

    # Zeros make exact ties likelier. Tiny elements make the sums round.
    free = inside(b.lanes - fixed.shape[1])
    tiny = grid.nearest_signed(np.ldexp(grid.values(free), -draws.below(16, *free.shape) - 5))
    kind = draws.below(8, *free.shape) + draws.below(6, count, 1)
    free = grid.ordinals(np.where(kind < 7, free, np.where(kind < 10, tiny, 0)))
    order = np.argsort(draws.words(count, b.lanes), axis=1, kind="stable")
    rows = np.take_along_axis(
        np.concatenate([fixed, grid.of_ordinals(np.clip(free, *frames.span))], axis=1), order, 1
    )
    moving, near = order == b.lanes - 1, grid.ordinals(inside(1))

    def holding(ordinals: Array) -> Array:
        return np.where(moving, grid.of_ordinals(ordinals), rows)

    first, far = _trace(b, holding(near))["choice"], near
    for tried in grid.ordinals(inside(4)).T[..., None]:
        far = np.where(_trace(b, holding(tried))["choice"] != first, tried, far)
    flips = (far != near)[:, 0]
    rows, moving, near, far, first = (array[flips] for array in (rows, moving, near, far, first))
    while (np.abs(far - near) > 1).any():
        middle = (near + far) // 2
        same = _trace(b, holding(middle))["choice"] == first
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    return np.concatenate([holding(near), holding(far)])


def _shared_values(b: Blocks, count: int) -> Array:
    """Blocks that hold little but zeros, under every scale: their errors are often equal."""
    sizes = np.append(b.some(b.bounds.tops, 4, count), rough_sizes(b, count))
    frames = b.bounds.frames(random_ends(b, sizes))
    elements = picked(b, frames.on_values, b.lanes)
    return blocks_with(b, frames, elements * (b.plan.draws.below(b.lanes, *elements.shape) == 0))


def contests(b: Blocks) -> Iterator[Cases]:
    """Equal errors, errors so close that the order of the sum decides, and others that are close."""
    rows = _shared_values(b, _share(b, 16, 512))
    if b.lanes > 2:
        rows = np.concatenate([rows, _balanced(b, _share(b, 256, 4096 if b.main else 32768))])
    equal, by_order = close_calls(_trace(b, rows))
    yield b.cases(b.some(rows[equal], 8, 1024), "search", "tie")
    yield b.cases(b.some(rows[by_order & ~equal], 8, 1024), "search", "order")
    yield b.cases(b.some(rows[~by_order & ~equal], 8, 1024), "search")

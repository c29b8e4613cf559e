"""What the tensors of a shape are filled with, so that between the calls a fault shows in any position."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..floats import Array, Arrays, bits_of, narrow
from ..reference.blocks import row_amax
from ..reference.trace import Trace
from ..vectors.batch import Batch, solve
from ..vectors.coverage import input_sizes
from ..vectors.draws import Draws
from ..vectors.extended.framing import uses_range
from ..vectors.patterns import Patterns
from ..vectors.signature import Signature
from ..vectors.stream import with_random
from .grid import Grid

# By level, the elements that one shape may spend on moving the maximum from lane to lane.
SWEPT_ELEMENTS = {"smoke": 2**19, "standard": 2**23, "exhaustive": 2**28}
_SWEPT_LANES = 256
_ROW_SHIFTS = np.array(
    [0, 5, 2, 7, 1, 4, 3]
)  # under §3.17, the binades by which rows in turn are made smaller


@dataclass(frozen=True)
class Filling:
    """The contents of one call, drawn from the vectors of `pool`.

    order: 0 or 1, in which neighbours have other scales, or a higher number for a random order.
    amax_at: where the one block that holds A lies, from 0 for the first to 1 for the last.
    lane: where each block's maximum goes, or None to leave the vectors as they are.
    spread: that lane changes from block to block. alone: no other element is over half the maximum.
    negated: the inputs' signs are turned. above: `random` is at its threshold, and not just below.
    """

    pool: Batch
    order: int
    amax_at: float
    lane: int | None = None
    spread: bool = False
    alone: bool = True
    negated: bool = False
    above: bool = False


def _has_maximum(signature: Signature) -> bool:
    return not signature.is_cast and "input" in signature.fields


def _vector_amax(signature: Signature, patterns: Array) -> Array:
    """The A of each vector alone, as a column."""
    return row_amax(Trace(signature.recipe, patterns.view(signature.float_dtype))["x"])


def block_sizes(batch: Batch) -> Array:
    """Numbers that order the vectors as their largest magnitudes do, after any transform."""
    signature = batch.signature
    sizes = _vector_amax(signature, batch.data["input"]) if signature.run_length > 1 else input_sizes(batch)
    return np.asarray(sizes.max(axis=1))


def is_traced(grid: Grid) -> bool:
    """Whether zeros can stand for what is cut from a block. They would widen a range, or add to an error."""
    signature = grid.signature
    whole = not any(grid.short) or not _has_maximum(signature)
    return whole or not (uses_range(signature.recipe) or signature.recipe.error)


def by_scale(pool: Batch) -> Batch:
    """The blocks in rising order of scale. Only the last then holds A."""
    if pool.signature.is_cast or not len(pool):
        return pool
    sizes = block_sizes(pool) if _has_maximum(pool.signature) else pool.data["scales"].max(axis=1)
    rows = np.argsort(sizes, kind="stable")
    if _has_maximum(pool.signature) and pool.signature.has_global and pool.signature.has_closed_block:
        rows = np.append(rows[sizes[rows] < sizes.max()], rows[-1])
    return pool.take(rows)


def _stride(length: int, share: float = 0.382) -> int:
    """A step of about that share of `length` which visits every index."""
    return next(n for n in itertools.count(round(length * share)) if math.gcd(n, length) == 1)


def fillings(grid: Grid, telling: list[Batch], directed: list[Batch], swept: int) -> Iterator[Filling]:
    """Both kinds of tie and both signs in each position, the directed vectors, and maxima in other lanes."""
    signature = grid.signature
    if telling:
        even, odd = telling[0], telling[1 % len(telling)]
        if signature.is_extended and _has_maximum(signature):  # moving a maximum may move their ties
            yield Filling(even, 0, 0.43)
            yield Filling(odd, 0, 0.71)
        yield Filling(even, 0, 0.43, lane=-1)
        yield Filling(odd, 0, 0.43, lane=0, above=True)
        yield Filling(even, 1, 0.71, lane=0, alone=False, negated=True)
        yield Filling(odd, 1, 0.71, lane=-1, alone=False, negated=True, above=True)
        if any(grid.short):  # what is left of a block may be a tie that is its own maximum
            yield Filling(even, 2, 0)
    for number, pool in enumerate(directed):
        yield Filling(pool, 2, number % 2)
    if telling and _has_maximum(signature):
        yield Filling(even, 3, 1, lane=-1, spread=True)
        if signature.has_global:  # the block that holds A has had no ties in two of the calls
            yield Filling(odd, 3, 0, lane=0, spread=True, above=True)
        affordable = swept // (grid.down * grid.across * signature.lanes)
        for turn in range(1, min(signature.lanes, affordable, _SWEPT_LANES)):
            yield Filling(telling[turn % len(telling)], 4, turn * 0.618 % 1, turn * _stride(signature.lanes))


def _order(filling: Filling, down: int, across: int, choices: int) -> Array:
    """The vector for each place."""
    if filling.order > 1:  # every vector comes once before any comes again
        draws, count = Draws(f"order {filling.order}"), down * across
        first = np.argsort(draws.words(choices), kind="stable")[:count]
        return np.append(first, draws.below(choices, count - len(first)))
    step = _stride(choices)
    row_step = _stride(choices, 0.27) if filling.order else across * step
    places: Array = (np.arange(down)[:, None] * row_step + np.arange(across) * step).ravel() % choices
    return places


def _led(x: Array, grid: Patterns, alone: bool) -> tuple[Array, Array]:
    """The blocks without their maxima, and those. What is taken out becomes the block's smallest element."""
    sizes = x & grid.mask
    top = sizes.max(axis=1, keepdims=True)
    large = grid.values(sizes) > grid.values(top) / 2 if alone else sizes == top
    return np.where(large, sizes.min(axis=1, keepdims=True) | x & grid.sign, x), top[:, 0]


def _extents(grid: Grid, edges: Array) -> tuple[Array, Array]:
    """How many rows and columns of each block are left in the tensor."""
    shape, lanes = grid.signature.shape, grid.signature.lanes
    row_length = lanes // shape[0] if len(shape) > 1 else lanes
    return (lanes - edges // 2 * grid.short[0] * row_length) // shape[-1], shape[-1] - edges % 2 * grid.short[
        1
    ]


def _kept(grid: Grid, edges: Array) -> Array:
    """Which lanes of each block are left in the tensor."""
    down, across = _extents(grid, edges)
    row, column = np.divmod(np.arange(grid.signature.lanes), grid.signature.shape[-1])
    return np.asarray((row < down[:, None]) & (column < across[:, None]))


def _operands(grid: Grid, filling: Filling, rows: Array, edges: Array) -> Arrays:
    """A block from each row of `rows`. `edges` adds 2 for one in the last row, and 1 in the last column."""
    signature, pool, count = grid.signature, filling.pool, len(rows)
    lanes, width, (down, across) = signature.lanes, signature.shape[-1], _extents(grid, edges)
    fields, given = signature.op.arguments(signature), dict(pool.data)
    moved = filling.lane is not None and _has_maximum(signature)
    patterns = Patterns(signature.float_dtype)
    if moved:
        given["input"], tops = _led(given["input"], patterns, filling.alone or not signature.has_closed_block)
    operands: Arrays = {f.name: given[f.name][rows].reshape(count, -1)[:, : f.lanes].copy() for f in fields}
    if moved:
        x, index = operands["input"], rows[:, 0] if signature.has_closed_block else np.arange(count)
        lane = (filling.lane + filling.spread * (index - index.max()) * _stride(lanes)) % lanes
        row, column = np.minimum(lane // width, down - 1), np.minimum(lane % width, across - 1)
        at = np.arange(count), row * width + column
        x[at] = tops[rows].max(axis=1) | x[at] & patterns.sign
        if not signature.has_closed_block:  # the pool has one scale
            factors = np.ldexp(np.float32(1), -((index + filling.order) % 5))[:, None]
            operands["input"] = bits_of(narrow(patterns.values(x) * factors, patterns.dtype))
    if filling.negated and "input" in operands and (signature.cast.format.signed or signature.is_extended):
        operands["input"] ^= patterns.stored(np.array(patterns.sign))
    for field in fields:
        if field.per == "element" and any(grid.short):
            operands[field.name] *= _kept(grid, edges)
    return operands


def _batch(
    grid: Grid, filling: Filling, operands: Arrays, rows: Array, edges: Array, amax: Any = None
) -> Batch:
    """The blocks with their results. Under §3.17, `amax` has the A of each one's row."""
    signature, pool = grid.signature, filling.pool
    if _has_maximum(signature) and signature.has_global and amax is None:
        amax = signature.amax_of(operands["input"])
    if filling.lane is not None and operands.pop("random", None) is not None:
        operands = list(with_random(signature, operands, amax, Draws("filling")))[filling.above]
    batch = (
        pool.in_rows(operands, amax, signature)
        if np.ndim(amax)
        else pool.with_operands(operands, signature, amax)
    )
    for edge in np.unique(edges[edges > 0]) if not is_traced(grid) else ():
        _shorten(batch, np.flatnonzero(edges == edge), _kept(grid, edge[None])[0], amax)
    return dataclasses.replace(batch, name="shape", tags=batch.tags | pool.tags[rows[:, 0]])


def _shorten(batch: Batch, rows: Array, kept: Array, amax: Any) -> None:
    """Give these vectors the results of the short blocks that they stand for."""
    signature = batch.signature
    short = dataclasses.replace(signature, lanes=int(kept.sum()), matrix=(int(kept.sum()),))
    given = {field.name: batch.data[field.name][rows][:, kept] for field in signature.op.arguments(signature)}
    found = solve(short, given, amax[rows] if np.ndim(amax) else amax)
    for field in signature.results:
        lanes = np.flatnonzero(kept) if field.per == "element" else np.arange(field.lanes)
        batch.data[field.name][rows[:, None], lanes] = found[field.name]


def _in_rows(grid: Grid, filling: Filling, rows: Array, edges: Array, places: Array) -> Batch:
    """Under §3.17: the blocks that `places` names, with rows of unlike size, and each row's own A or g."""
    signature, operands = grid.signature, _operands(grid, filling, rows, edges)
    shifts = np.resize(_ROW_SHIFTS, grid.down).repeat(grid.across)
    used, places = np.unique(places * 8 + shifts, return_inverse=True)
    which, shifts = np.divmod(used, 8)
    name = "input" if _has_maximum(signature) else "global"
    operands, patterns = (
        {k: v[which] for k, v in operands.items()},
        Patterns(signature.fields[name].typed(operands[name]).dtype),
    )
    operands[name] = bits_of(
        narrow(np.ldexp(patterns.values(operands[name]), -shifts[:, None]), patterns.dtype)
    )
    amax = None
    if _has_maximum(signature):
        largest = _vector_amax(signature, operands["input"])[places].reshape(grid.down, -1).max(axis=1)
        amaxes, numbers = np.unique(largest, return_inverse=True)
        used, places = np.unique(places * len(amaxes) + numbers.repeat(grid.across), return_inverse=True)
        again, numbers = np.divmod(used, len(amaxes))
        operands, which, amax = (
            {k: v[again] for k, v in operands.items()},
            which[again],
            amaxes[numbers, None],
        )
    return _batch(grid, filling, operands, rows[which], edges[which], amax).take(places)


def _blocks(grid: Grid, filling: Filling, rows: Array, edges: Array, places: Array) -> Batch:
    """The call's vectors. `places` has, for each, which of `rows` and `edges` it is made from."""
    if grid.signature.has_row_global:
        return _in_rows(grid, filling, rows, edges, places)
    return _batch(grid, filling, _operands(grid, filling, rows, edges), rows, edges).take(places)


def filled(grid: Grid, filling: Filling) -> Batch:
    """The vectors of one call, with their results."""
    signature, choices, count = grid.signature, len(filling.pool), grid.down * grid.across
    if not signature.has_closed_block:
        # A long block is several of the pool's: different ones if they share a scale, and else the same.
        pieces = -(-signature.lanes // filling.pool.signature.lanes)
        rows = _order(filling, count, 1 if filling.lane is None else pieces, choices).reshape(count, -1)
        return _blocks(
            grid, filling, np.broadcast_to(rows, (count, pieces)), np.zeros(count, int), np.arange(count)
        )
    holds_amax = _has_maximum(signature) and signature.has_global
    rows = _order(filling, grid.down, grid.across, choices - holds_amax)
    if holds_amax and signature.has_row_global and grid.across > 1:  # each row holds it, in another column
        down = np.arange(grid.down)
        rows[down * grid.across + (round(filling.amax_at * (grid.across - 1)) + down) % grid.across] = (
            choices - 1
        )
    elif holds_amax:
        rows[round(filling.amax_at * (count - 1))] = choices - 1
    # A block that comes many times is worked out once.
    kinds = 4 * rows.reshape(grid.down, grid.across)
    kinds[-1] += 2
    kinds[:, -1] += 1
    used = np.bincount(kinds.ravel()) > 0
    rows, edges = np.divmod(np.flatnonzero(used), 4)
    return _blocks(grid, filling, rows[:, None], edges, np.cumsum(used)[kinds.ravel()] - 1)

"""Asking a live target about the neighbours of the vectors that it failed."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..compare.tally import Evidence, Tally
from ..compare.verdicts import Answer, TargetFailure, in_step_order
from ..floats import Array
from ..formats import Cast, Format
from ..recipes import Recipe
from ..vectors.batch import Batch
from ..vectors.draws import Draws
from ..vectors.patterns import Patterns, thin
from ..vectors.signature import Field

_BATCHES, _ELEMENTS = 8, 2**12  # of failing vectors to start from, and of each batch of neighbours
_TENSORS = 126


@dataclass(frozen=True)
class LiveTarget:
    """A target that can be asked again. `follows` tells whether it passes a run against another scheme."""

    answer: Callable[[Batch], Answer]
    can_run: Callable[[Batch], bool]
    prepared: Callable[[Batch], Batch]
    follows: Callable[[Cast | Recipe], bool]

    def ask(self, batch: Batch, like: Tally) -> Evidence | None:
        """Its answer, judged as in the tally `like`; or None if it gives none."""
        if not self.can_run(batch):
            return None
        answer, tally = self.answer(batch := self.prepared(batch)), Tally(batch.signature, like.rules)
        if isinstance(answer, TargetFailure):
            if answer.fatal:
                raise answer
            return None
        tally.add(batch, *answer)
        return tally.evidence[0]


def _nudged(field: Field, patterns: Array, draws: Draws) -> Array:
    """Each vector with some lanes a few patterns away, or of the other sign, and turned by some lanes."""
    if field.per != "element" or field.kind is None:
        return patterns
    count, moved = len(patterns), patterns
    if not isinstance(field.kind, Format):
        grid = Patterns(field.kind)
        sizes = (patterns & grid.mask).astype(np.int64)
        steps = (draws.below(3, *patterns.shape) - 1) << draws.below(grid.precision, *patterns.shape)
        near = np.clip(
            sizes + steps * draws.below(2, count, 1) * draws.below(2, *patterns.shape), 0, sizes.max()
        )
        signs = (patterns.astype(np.int64) ^ draws.below(2, count, 1) * grid.sign) & grid.sign
        moved = grid.stored(np.where(sizes < grid.infinity, near.clip(0, grid.top), sizes) | signs)
    turns = draws.below(field.lanes, count, 1) * draws.below(2, count, 1)
    return np.take_along_axis(moved, (np.arange(field.lanes) + turns) % field.lanes, axis=1)


def _neighbours(found: Evidence, draws: Draws) -> Batch:
    """Failing vectors, then their neighbours, in a tensor with the same A."""
    batch, signature, rows = found.batch, found.batch.signature, np.flatnonzero(found.failing)
    count = max(_ELEMENTS // signature.lanes, 6)
    rows = rows[thin(len(rows), count // 3)]
    if batch.amax is not None and not batch.needs_global:
        sizes = batch.trace()["x"]
        rows = np.append(rows, (np.abs(sizes) == batch.amax).any(axis=1).argmax())
    operands = {}
    for field in signature.op.arguments(signature):
        own = batch.data[field.name]
        operands[field.name] = np.concatenate([own[rows], _nudged(field, own[np.resize(rows, count)], draws)])
    return batch.with_operands(operands, amax=batch.amax if batch.needs_global else None)


def _tensors(like: Batch, special: bool, draws: Draws) -> Iterator[Batch]:
    """Small tensors of large and small numbers, with A anywhere, and if `special` a NaN or an infinity."""
    grid, lanes = Patterns(like.signature.float_dtype), like.signature.lanes
    binades = grid.binades()
    for number in range(_TENSORS):
        count = (1, 2, 4, 6, 9, 12, 20)[number % 7]
        top = binades[
            (-1 - number // 3 % 16, number // 3 % 40, number * len(binades) // _TENSORS)[number % 3]
            % len(binades)
        ]
        sizes = (
            draws.below(2 * top, count, lanes)
            if top < 4 * grid.normal
            else top + grid.normal - 1 - draws.below(4 * grid.normal, count, lanes)
        )
        # The largest often comes first or last, in the tensor or in a row or a block.
        block, lane = (draws.choose(np.array([0, n - 1, *draws.below(n, 2)]), 1)[0] for n in (count, lanes))
        sizes[block, lane] = min(
            sizes.max() + 1 + draws.below(min(top, grid.normal // 4) + 1, 1)[0], grid.top
        )
        if special:
            sizes[-1, lane - 1] = grid.infinity + number % 2 * grid.normal // 2
        yield like.with_operands({"input": grid.stored(sizes | draws.below(2, count, lanes) * grid.sign)})


def _edges_of_a(answers: list[Evidence], ask: Callable[[Batch], Evidence | None]) -> Iterator[Evidence]:
    """Close in on the A from which g is wrong, if there are no more than two such places."""

    def is_wrong(found: Evidence) -> bool:
        return bool("global" in found.actual and found.actual["global"][0] != found.batch.data["global"][0])

    like, grid = answers[0].batch, Patterns(answers[0].batch.signature.float_dtype)
    points = sorted((int(grid.nearest(found.batch.amax)[0]), is_wrong(found)) for found in answers)
    flips = [
        (low, high, wrong) for (low, wrong), (high, other) in itertools.pairwise(points) if wrong != other
    ]
    for low, high, wrong in flips if len(flips) <= 2 else ():
        while high - low > 1:
            x = np.full((1, like.signature.lanes), middle := (low + high) // 2)
            if (found := ask(like.with_operands({"input": grid.stored(x)}))) is None:
                return
            yield found
            low, high = (middle, high) if is_wrong(found) == wrong else (low, middle)


def _edges(found: Evidence, ask: Callable[[Batch], Evidence | None]) -> Iterator[Evidence]:
    """Move one element of some failing vectors up and down, and close in on where they start to pass."""
    batch, grid = found.batch, Patterns(found.batch.signature.float_dtype)
    rows = np.flatnonzero(found.failing & ~batch.tagged("nan", "infinity"))
    rows = rows[thin(len(rows), max(min(_ELEMENTS // batch.signature.lanes // 32, 8), 1))].repeat(2)
    seeds, sizes = batch.data["input"][rows], (batch.data["input"][rows] & grid.mask).astype(np.int64)
    tops, first = sizes.argmax(axis=1), found.batch.signature.fields[in_step_order(found.actual)[-1]]
    differs = found.actual[first.name][rows] != batch.data[first.name][rows]
    scaled = "scales" not in found.actual or (found.actual["scales"] == batch.data["scales"])[rows, 0]
    lanes, each = np.where(scaled, differs.argmax(axis=1), tops), np.arange(len(rows))
    seeds = seeds * (
        (np.arange(seeds.shape[1]) == lanes[:, None]) | (np.arange(seeds.shape[1]) == tops[:, None])
    )
    ceiling = grid.top if batch.amax is None else grid.nearest(batch.amax)
    inner, outer = sizes[each, lanes], each % 2 * np.where(lanes == tops, ceiling, sizes.max(axis=1))
    for turn in range(8):
        # The first turn takes steps that double, so that it finds a near edge before a far one.
        shares = 4.0 ** np.arange(-15, 1) if turn == 0 else np.arange(1, 17) / 16
        points = inner[:, None] + np.rint((outer - inner)[:, None] * shares).astype(np.int64)
        x = seeds.repeat(16, axis=0)
        at = np.arange(len(x)), lanes.repeat(16)
        x[at] = grid.stored(points.ravel() | (x[at].astype(np.int64) & grid.sign))
        holder = np.full((int(batch.amax is not None), x.shape[1]), ceiling)
        asked = batch.with_operands({"input": np.concatenate([x, grid.stored(holder)])}, amax=batch.amax)
        if (again := ask(asked)) is None:
            return
        yield again
        passes = ~again.failing[: len(x)].reshape(-1, 16)
        step = np.where(passes.any(axis=1), passes.argmax(axis=1), 16)
        ends = np.concatenate([inner[:, None], points, outer[:, None]], axis=1)
        inner, outer = ends[each, step], ends[each, step + 1]
        if np.abs(outer - inner).max() <= 1:
            return


def ask_again(tally: Tally, live: LiveTarget, derives_g: bool) -> Iterator[Evidence]:
    """Answers to vectors that are not in the stream: near those that failed, and at a failure's edges."""
    draws, signature, ask = Draws("neighbours"), tally.signature, partial(live.ask, like=tally)
    if any(waiver.id != "*" for waiver in tally.rules.waivers):
        return  # the neighbours of waived vectors have no id that a waiver could name
    everything = [found for found in tally.evidence if found.failing.any()]
    failing = [f for f in everything if (f.failing & ~f.batch.tagged(*signature.op.open_tags)).any()]
    yield from filter(None, (ask(_neighbours(failing[n], draws)) for n in thin(len(failing), _BATCHES)))
    if [field.name for field in signature.op.arguments(signature)] != ["input"] or not signature.stacks:
        return
    if derives_g and (
        answers := list(filter(None, map(ask, _tensors(everything[0].batch, not failing, draws))))
    ):
        yield from answers
        yield from _edges_of_a(answers, ask) if failing else ()
    for number in thin(len(failing), 3) if signature.dtype != "float64" else ():
        if (failing[number].failing & ~failing[number].batch.tagged("nan", "infinity")).any():
            yield from _edges(failing[number], ask)

"""Asking a live target about the neighbours of the vectors that it failed."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..compare.tally import Evidence, Tally
from ..compare.verdicts import Answer, TargetFailure
from ..floats import Array
from ..formats import Cast, Format
from ..recipes import Recipe
from ..vectors.batch import Batch
from ..vectors.draws import Draws
from ..vectors.patterns import Patterns, thin
from ..vectors.signature import Field

_BATCHES, _ELEMENTS = 8, 2**12  # of failing vectors to start from, and of each batch of neighbours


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


def ask_again(tally: Tally, live: LiveTarget) -> Iterator[Evidence]:
    """Answers to vectors that are not in the stream, near those that failed."""
    draws, open_tags = Draws("neighbours"), tally.signature.op.open_tags
    failing = [found for found in tally.evidence if (found.failing & ~found.batch.tagged(*open_tags)).any()]
    for number in thin(len(failing), _BATCHES):
        batch = _neighbours(failing[number], draws)
        # The neighbours of waived vectors have no id that a waiver could name.
        if not any(waiver.id != "*" for waiver in tally.rules.waivers) and (found := live.ask(batch, tally)):
            yield dataclasses.replace(found, vector=-2)

"""Repeat passing inputs in short arrays, in large tensors and beside a NaN, where kernels take other paths."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ..compare.report import lane_difference
from ..compare.tally import Tally
from ..compare.verdicts import Answer, Rules, TargetFailure, Verdict
from ..diagnosis.causes import diagnose
from ..vectors.batch import Batch
from ..vectors.cases import PartPlan
from ..vectors.draws import Draws
from ..vectors.patterns import thin
from ..vectors.signature import Signature
from ..vectors.stream import parts, with_random
from . import shapes
from .bias import bias_batch, find_bias
from .grid import Grid

_SHORT_CALLS = (1, 2, 3, 7, 7, 7, 15, 31, 63)
_BLOCKS = 4
_FEWEST = 8  # vectors to fill a tensor with

Ask: TypeAlias = Callable[[Batch, Grid | None], Answer]


@dataclass
class Contexts:
    """The further calls for one signature whose vectors have all passed. They end at the first failure.

    tried: the kinds of shape that were tried in full. fed_global, packed, prepared: the target's own.
    """

    signature: Signature
    rules: Rules
    fed_global: bool
    packed: bool
    prepared: Callable[[Batch], Batch]
    problems: list[str] = field(default_factory=list)
    diagnosis: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)

    def run(self, ask: Ask, level: str, kinds: Sequence[str], *, small: bool = True) -> "Contexts":
        """Make the calls: `small` ones around each directed part, then those of each kind of shape."""
        signature, smoke = self.signature, level == "smoke"
        main = [
            p
            for p in parts(signature, "smoke" if smoke else "standard", stream=1)
            if p.name.partition("-")[2] in ("", "unit")
        ]
        if signature.draws_its_own and not self._is_unbiased(ask, next(main[0].batches())):
            return self
        passing = [[self._passing(ask, batch) for batch in part.batches()] for part in main if small or kinds]
        for context, batch in (
            pair for part in passing if small and part and len(part[0]) for pair in self._small(part[0])
        ):
            # If it refuses a NaN, the vectors that hold one say so, and can be waived.
            if not self._holds(ask, context, batch, None, may_refuse=bool(batch.tagged("nan").any())):
                return self
        pools = self._pools(ask, [batch for part in passing for batch in part]) if kinds else []
        for kind in kinds if pools else ():
            for grid in shapes.grids(signature, kind, smoke, self.packed):
                for turn, pool in enumerate(pools[:1] if kind == "huge" else pools):
                    if not self._holds(
                        ask, f"in {shapes.describe(grid)}", shapes.filled(grid, pool, turn), grid
                    ):
                        self.tried.append(kind)
                        return self
            self.tried.append(kind)
        return self

    def _tally(self, signature: Signature) -> Tally:
        """Waivers by id cannot name these vectors, but those by tag hold."""
        return Tally(signature, dataclasses.replace(self.rules, limit=1))

    def _passing(self, ask: Ask, batch: Batch) -> Batch:
        """The finite vectors of a batch that the target gives the right values for."""
        batch = self.prepared(batch)
        if batch.tagged(*self.signature.op.open_tags).all() or isinstance(
            answer := ask(batch, None), TargetFailure
        ):
            return batch.take(slice(0))
        return batch.take(
            self._tally(batch.signature).add(batch, *answer)
            <= (Verdict.SAME_VALUE if "same-value" in self.rules.accept else Verdict.PASSED)
        )

    def _small(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        if self.signature.is_flat:
            rows = np.resize(thin(len(batch), sum(_SHORT_CALLS)), sum(_SHORT_CALLS))
            for some in np.split(rows, np.cumsum(_SHORT_CALLS[:-1])):
                yield f"in an array of length {len(some)}", batch.take(some)
        else:
            yield from self.signature.op.contexts(batch.take(thin(len(batch), _BLOCKS)))

    def _pools(self, ask: Ask, passing: list[Batch]) -> list[Batch]:
        """The sets of vectors to fill tensors with: the op's own, and all the directed ones under their g."""
        signature, draws, like = self.signature, Draws("telling"), passing[0]
        telling = [
            dataclasses.replace(like, name="telling").with_operands(
                next(with_random(signature, operands, None, draws))
            )
            for operands in signature.op.telling(PartPlan(signature.nearest, False, draws))
        ]
        pools = []
        for batch in telling:
            if (
                len(kept := self._passing(ask, batch)) < len(batch)
                and not self.rules.waivers
                and not self._holds(ask, "on further vectors", batch, None)
            ):
                return []
            pools += [kept] if len(kept) >= _FEWEST else []
        shared = [field.name for field in signature.operands if field.per == "tensor"]
        alike = [
            b
            for b in passing
            if len(b) and all(b.data[n][0] == (telling or [like])[0].data[n][0] for n in shared)
        ]
        if sum(map(len, alike)) >= _FEWEST and signature.has_closed_block:
            return [*pools[:2], Batch.join(alike)]
        return pools

    def _holds(
        self, ask: Ask, context: str, batch: Batch, grid: Grid | None, may_refuse: bool = False
    ) -> bool:
        batch = self.prepared(batch)
        answer, tally = ask(batch, grid), self._tally(batch.signature)
        if isinstance(answer, TargetFailure):
            if answer.fatal or not may_refuse:
                self.problems.append(f"the target is right at first, but {context} it {answer.message}")
            return not self.problems
        tally.add(batch, *answer)
        if not tally.failures():
            return True
        where = f"; {_where(tally, grid)}" if grid else ""
        self.problems.append(
            f"the target is right at first, but wrong {context}: {lane_difference(batch.signature, tally.mismatches[0])}{where}"
        )
        if grid is not None and grid.repeats == 1 and not grid.view:
            diagnose(tally, fed_global=self.fed_global, across=lambda _: grid.across, context=context)
            self.diagnosis += tally.diagnosis
        return False

    def _is_unbiased(self, ask: Ask, like: Batch) -> bool:
        batch = self.prepared(bias_batch(like))
        answer, tally = ask(batch, None), self._tally(self.signature)
        if isinstance(answer, TargetFailure):
            self.problems.append(f"in the test for bias, the target {answer.message}")
        elif tally.add(batch, *answer) is not None and tally.failures():
            self.problems.append(
                f"in the test for bias, {lane_difference(self.signature, tally.mismatches[0])}"
            )
        elif bias := find_bias(batch, answer[0]):
            self.problems.append(bias)
        return not self.problems


def _where(tally: Tally, grid: Grid) -> str:
    """The rows and columns of a call that hold wrong results."""
    found, field = tally.evidence[0], tally.signature.fields[tally.mismatches[0].field]
    marked = (found.actual[field.name] != found.batch.data[field.name]) & found.failing[:, None]
    if grid.repeats > 1:
        return f"the tensor repeats one pattern {grid.repeats} times, and its results do not"
    index = grid.place(field, marked)
    spans = (f"{axis.min()} to {axis.max()}" for axis in (index[0], index[-1])[: len(index)])
    names = ("at indices",) if len(index) == 1 else ("in rows", "columns")
    return (
        f"{marked.sum()} {field.name} differ, {' and '.join(map(' '.join, zip(names, spans, strict=True)))}"
    )

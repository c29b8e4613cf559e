"""Repeat passing inputs in short arrays, large tensors and beside a NaN, where kernels take other paths."""

import dataclasses
import itertools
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
from .filling import SWEPT_ELEMENTS, Filling, block_sizes, by_scale, filled, fillings, is_traced
from .grid import Grid

_SHORT_CALLS = (1, 2, 3, 7, 7, 7, 15, 31, 63)
_BLOCKS = 4
_APART = ("beyond", "rows")  # parts that are not one tensor with its own g
_FEWEST = 8  # vectors to fill a tensor with
_TELLING_ELEMENTS = 2**19  # the most in one set of an op's telling vectors, unless it has few

Ask: TypeAlias = Callable[[Batch, Grid | None], Answer]


@dataclass
class Contexts:
    """The further calls for one signature whose vectors have all passed. They end at the first failure.

    tried: the kinds of shape that it came to. fed_global, code_run, prepared: the target's own.
    """

    signature: Signature
    rules: Rules
    fed_global: bool
    code_run: int | None
    prepared: Callable[[Batch], Batch]
    problems: list[str] = field(default_factory=list)
    diagnosis: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    _can_ask: bool = True

    def run(self, ask: Ask, level: str, kinds: Sequence[str], *, small: bool = True) -> "Contexts":
        """Make the calls: `small` ones around each directed part, then those of each kind of shape."""
        signature = self.signature
        listed = parts(signature, "smoke" if level == "smoke" else "standard", stream=signature.first_stream)
        listed = [part for part in listed if not part.name.startswith(_APART)]
        if signature.draws_its_own and not self._is_unbiased(ask, next(listed[0].batches())):
            return self

        def passing(*tensors: str) -> list[list[Batch]]:
            chosen = (part for part in listed if part.name.partition("-")[2] in tensors)
            needed = (itertools.islice(part.batches(), None if kinds else 1) for part in chosen)
            return [[self._passing(ask, batch) for batch in part] for part in needed]

        main = passing("", "unit") if small or kinds else []
        firsts = [part[0] for part in main if small and part and len(part[0])]
        for context, batch in itertools.chain.from_iterable(map(self._small, firsts)):
            # If it refuses a NaN, the vectors that hold one say so, and can be waived.
            if not self._holds(ask, context, batch, may_refuse=bool(batch.tagged("nan").any())):
                return self
        if kinds:
            telling = self._telling(ask, main[0][0])
            directed = [*self._directed(main), *self._directed(passing("awkward1"))]
            for kind in kinds if telling or directed else ():
                if not self.problems:
                    self._try_shapes(ask, kind, level, telling, directed)
        return self

    def _try_shapes(
        self, ask: Ask, kind: str, level: str, telling: list[Batch], directed: list[Batch]
    ) -> None:
        grids = shapes.grids(self.signature, kind, level, self.code_run)
        allowed = list(filter(shapes.is_allowed, grids))
        self.tried += [kind] * (allowed == grids)
        for grid in allowed:
            calls = fillings(grid, telling, directed, SWEPT_ELEMENTS[level] if kind == "large" else 0)
            context = f"in {shapes.describe(grid)}"
            for filling in itertools.islice(calls, 1 if kind == "huge" else None):
                if not self._holds(ask, context, filled(grid, filling), grid):
                    if directed and grid.repeats == 1 and not grid.view and is_traced(grid):
                        self._diagnose(ask, context, filled(grid, Filling(directed[0], 2, 0)), grid)
                    self.diagnosis = self.diagnosis or [f"{context}: cause not found"]
                    return

    def _diagnose(self, ask: Ask, context: str, batch: Batch, grid: Grid) -> None:
        """From a call with directed vectors, since the telling ones are too alike to tell causes apart."""
        batch = self.prepared(batch)
        tally = self._tally(batch.signature)
        if self._can_ask and not isinstance(answer := ask(batch, grid), TargetFailure):
            tally.add(batch, *answer)
        if tally.failures() > 1:  # one vector cannot confirm a cause
            diagnose(tally, fed_global=self.fed_global, across=lambda _: grid.across, context=context)
            self.diagnosis += tally.diagnosis

    def _tally(self, signature: Signature) -> Tally:
        """Waivers by id cannot name these vectors, but those by tag hold."""
        return Tally(signature, dataclasses.replace(self.rules, limit=1))

    def _passing(self, ask: Ask, batch: Batch) -> Batch:
        """The vectors of a batch that need no waiver. With a global scale, a NaN may spoil a whole tensor."""
        signature = self.signature
        if signature.has_global or not signature.stacks:
            batch = batch.take(~batch.tagged(*signature.op.open_tags))
        if not self.rules.waivers or not len(batch):
            return batch
        asked = self.prepared(batch)
        if isinstance(answer := ask(asked, None), TargetFailure):
            return batch.take(slice(0))
        return batch.take(~self.rules.failing[self._tally(signature).add(asked, *answer)])

    def _small(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        if self.signature.is_flat:
            rows = np.resize(thin(len(batch), sum(_SHORT_CALLS)), sum(_SHORT_CALLS))
            for some in np.split(rows, np.cumsum(_SHORT_CALLS[:-1])):
                yield f"in an array of length {len(some)}", batch.take(some)
        elif not batch.tagged(*self.signature.op.open_tags).any():
            rows = thin(len(batch), _BLOCKS)
            if batch.amax is not None:  # the block that holds A keeps g as it was
                rows = np.append(rows, block_sizes(batch).argmax())
            yield from self.signature.op.contexts(batch.take(rows))

    def _telling(self, ask: Ask, like: Batch) -> list[Batch]:
        """The op's own vectors to fill tensors with. They are new, so they are first put in a plain call."""
        signature, draws, pools = self.signature, Draws("telling"), []
        count = max(_TELLING_ELEMENTS // signature.lanes, 2 * _FEWEST)
        for operands in signature.op.telling(PartPlan(signature.nearest, False, draws)):
            few = next(with_random(signature, {k: v[:count] for k, v in operands.items()}, None, draws))
            pool = by_scale(self._passing(ask, dataclasses.replace(like, name="telling").with_operands(few)))
            grid = Grid.square(signature, len(pool) if signature.stacks else 1)
            context = f"on further vectors, in {shapes.describe(grid)}"
            if not self.rules.waivers and not self._holds(ask, context, pool):
                return []
            pools += [pool] if len(pool) >= _FEWEST else []
        return pools

    def _directed(self, passing: list[list[Batch]]) -> Iterator[Batch]:
        """The directed vectors of one tensor, which share their g. For a cast, then those that overflow."""
        batches = [batch for part in passing for batch in part if len(batch)]
        if not batches:
            return
        pool = Batch.join(batches)
        if "input" not in pool.data and self.signature.has_global and self.signature.is_extended:
            pool = pool.take(pool.data["global"][:, 0] == pool.data["global"][0, 0])
        if not self.signature.stacks and pool.tagged("order").any():  # a call has room for one
            pool = pool.take(pool.tagged("order"))
        overflowing = pool.take(pool.tagged("overflow") & self.signature.is_flat)
        yield from (chosen for chosen in (by_scale(pool), overflowing) if len(chosen) > 1)

    def _holds(
        self, ask: Ask, context: str, batch: Batch, grid: Grid | None = None, may_refuse: bool = False
    ) -> bool:
        batch = self.prepared(batch)
        answer, tally = ask(batch, grid), self._tally(batch.signature)
        if isinstance(answer, TargetFailure):
            if answer.fatal or not may_refuse:
                self.problems.append(f"the target is right at first, but {context} it {answer.message}")
                self._can_ask = False
            return not self.problems
        special = batch.tagged(*self.signature.op.open_tags)
        derives_g = self.signature.has_global and not self.fed_global
        if (
            special.any()
            and derives_g
            and (self.rules.waivers or not self.rules.fails(Verdict.OPEN_CHOICE))
            and not np.array_equal(answer[0].get("global", []), batch.data["global"])
        ):
            return True  # no standard says what A is then, so the other blocks count only under the right g
        if special.any() and any(waiver.id != "*" for waiver in self.rules.waivers):
            # Such a waiver may be for blocks like these, whose ids it cannot name.
            batch, answer = batch.take(~special), ({k: v[~special] for k, v in answer[0].items()}, {})
            grid = None
        tally.add(batch, *answer)
        if not tally.failures():
            return True
        difference = lane_difference(batch.signature, tally.mismatches[0])
        where = f"; {_where(tally, grid)}" if grid else ""
        self.problems.append(f"the target is right at first, but wrong {context}: {difference}{where}")
        return False

    def _is_unbiased(self, ask: Ask, like: Batch) -> bool:
        batch = self.prepared(bias_batch(like))
        answer, tally = ask(batch, None), self._tally(self.signature)
        if isinstance(answer, TargetFailure):
            self.problems.append(f"in the test for bias, the target {answer.message}")
            return False
        tally.add(batch, *answer)
        if tally.failures():
            difference = lane_difference(self.signature, tally.mismatches[0])
            self.problems.append(f"in the test for bias, {difference}")
        elif bias := find_bias(batch, answer[0]):
            self.problems.append(bias)
        return not self.problems


def _where(tally: Tally, grid: Grid) -> str:
    """The rows and columns of a call that hold wrong results."""
    if grid.repeats > 1:
        return f"the tensor repeats one pattern {grid.repeats} times"
    found, field = tally.evidence[0], tally.signature.fields[tally.mismatches[0].field]
    if field.per == "tensor":
        return f"that is {'a row' if tally.signature.has_row_global else 'the tensor'}'s global scale"
    marked = (found.actual[field.name] != found.batch.data[field.name]) & found.failing[:, None]
    spans = [f"{axis.min()} to {axis.max()}" for axis in grid.place(field, marked)]
    where = f"at indices {spans[0]}" if len(spans) == 1 else f"in rows {spans[0]} and columns {spans[-1]}"
    return f"{marked.sum()} {field.name} differ, {where}"

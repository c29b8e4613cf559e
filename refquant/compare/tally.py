"""The running tally of a comparison, which `verify` and `conform` share. Its size is bounded."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..accumulators import Accumulator
from ..floats import Array, Arrays
from ..formats import Cast
from ..recipes import Recipe
from ..vectors.batch import Batch
from ..vectors.signature import Signature
from ..vectors.tags import TAGS, tag_mask, tag_names
from .verdicts import Judgement, Rules, Verdict, checked_outputs, in_step_order, judge
from .waivers import covered

WAIVED = "waived"
OUTCOMES = (*(verdict.key for verdict in Verdict), WAIVED)

# A mismatch is listed under the first of its tags in this order: the rarer causes come first.
_FIRST = ("nan", "infinity", "zero-block", "scale-floor", "scale-ceiling", "range-end", "lane", "scale-step")
_STAGES = ("row", "transform", "search", "zero-point", "min-max")
_GROUPS = tuple(dict.fromkeys([*_FIRST, *_STAGES, "cancellation", "order", "tie", "sticky", *TAGS]))

# Every batch is kept as evidence up to this many elements, and after that as many again of those that fail.
_EVIDENCE_ELEMENTS = 2**21
_FAILING_ALIKE = 6


@dataclass(frozen=True)
class Mismatch:
    """One lane of a vector that differs. Bit patterns are ints; `actual` is None for an x or z digit.

    vector: its place in the run, from 0. lane: None for a field of one lane, such as a scale.
    operands: what went into that lane. For a scale, the input is the block's largest element.
    differing: how many of this field's lanes differ in the vector.
    """

    vector: int
    id: str
    tags: tuple[str, ...]
    verdict: Verdict
    field: str
    lane: int | None
    operands: dict[str, int]
    expected: int
    actual: int | None
    differing: int

    @property
    def group(self) -> str:
        """The tag that it is listed under."""
        return next((tag for tag in _GROUPS if tag in self.tags), "untagged")


@dataclass(frozen=True, eq=False)
class Evidence:
    """A batch, with the outputs that came back and a Verdict for each vector.

    failing: the vectors that count against the run, so not `waived` ones. vector: the place of the first.
    """

    batch: Batch
    actual: Arrays
    unknown: Arrays
    verdicts: Array
    failing: Array
    waived: Array
    vector: int

    @cached_property
    def kind(self) -> tuple[str, bool, bool]:
        special = self.batch.tagged("range-end", "nan", "infinity").any()
        return self.batch.name.split("-")[0], bool(special), bool(self.failing.any())


def _lane_operands(batch: Batch, row: int, lane: int | None) -> dict[str, int]:
    signature, found = batch.signature, {}
    lane = signature.op.leading_lane(batch, row) if lane is None else lane
    for operand in signature.operands:
        if operand.lanes == 1 or (lane is not None and signature.results[0].per != "vector"):
            at = lane * operand.lanes // signature.lanes if lane and operand.per == "block" else lane
            found[operand.name] = int(batch.data[operand.name][row, at if operand.lanes > 1 else 0])
    return found


@dataclass
class Tally:
    """What a run has found so far. It can be pickled, and merged with the tally of another shard.

    counts, by_tag: vectors by outcome, which is one of OUTCOMES.
    problems: failures of the run as a whole, such as a short dump.
    diagnosis: causes and measurements, one a line.
    follows: another scheme that the diagnosis found to give all of the target's answers.
    """

    signature: Signature
    rules: Rules = field(default_factory=Rules)
    counts: Counter[str] = field(default_factory=Counter)
    by_tag: dict[str, Counter[str]] = field(default_factory=dict)
    evidence: list[Evidence] = field(default_factory=list, repr=False)
    problems: list[str] = field(default_factory=list)
    diagnosis: list[str] = field(default_factory=list)
    follows: Cast | Recipe | Accumulator | None = None
    _kept: dict[tuple[Verdict, str], list[Mismatch]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.waiver_counts = np.zeros((len(self.rules.waivers), 2), int)  # the vectors covered, and differing
        self.needs: set[Verdict] = set()  # the kinds of difference that would have to be accepted
        self._evidence_size = 0

    @property
    def checked(self) -> int:
        return self.counts.total()

    def failures(self, counts: Counter[str] | None = None) -> int:
        """The vectors that fail the run, among all or among one tag's `counts`."""
        among = self.counts if counts is None else counts
        return sum(among[verdict.key] for verdict in Verdict if self.rules.fails(verdict))

    @property
    def passed(self) -> bool:
        """A run that checked nothing never passes."""
        return self.checked > 0 and not self.failures() and not self.problems

    @property
    def mismatches(self) -> list[Mismatch]:
        """At most `limit`, the worst verdict first, and within it the earliest of each tag in turn."""
        listed: list[Mismatch] = []
        worst = sorted(Verdict, key=lambda verdict: (self.rules.fails(verdict), verdict), reverse=True)
        for verdict in worst:
            groups = [group for (kind, _), group in self._kept.items() if kind == verdict]
            groups.sort(key=lambda group: group[0].vector)
            listed += [m for turn in itertools.zip_longest(*groups) for m in turn if m is not None]
        return sorted(listed[: self.rules.limit], key=lambda m: (worst.index(m.verdict), m.vector))

    def add(
        self, batch: Batch, actual: Mapping[str, Array], unknown: Mapping[str, Array] | None = None
    ) -> Array:
        """Compare the next batch, and return each vector's Verdict, before any waiver.

        actual: the signature's results by name, and any other of the batch's fields, such as `global`. Each
        holds integers or floats of the field's own type, in any shape that has the vectors in order.
        unknown: for a field with x or z digits, a mask shaped vectors x lanes.
        """
        outputs, masks, start = checked_outputs(batch, actual), dict(unknown or {}), self.checked
        for name, lanes in batch.signature.op.unjudged(batch.signature).items():
            outputs[name] = np.where(lanes, batch.data[name], outputs[name])
            masks |= {name: masks[name] & ~lanes} if name in masks else {}
        batch = batch.settled(outputs)
        judged = judge(batch, outputs, masks, self.rules)
        waived = self.waive(batch, judged.verdicts > 0)
        outcomes = np.where(waived, OUTCOMES.index(WAIVED), judged.verdicts)
        self._count(batch.tags, outcomes)
        failing = self.rules.failing[judged.verdicts] & ~waived
        found = Evidence(batch, outputs, masks, judged.verdicts, failing, waived, start)
        self._list(found, judged, outcomes)
        self.needs.update(kind for kind, rows in judged.needs.items() if (rows & ~waived[judged.rows]).any())
        self._keep(found)
        return judged.verdicts

    def waive(self, batch: Batch, differs: Array) -> Array:
        """Which of the vectors that differ are waived. Each waiver's use is counted."""
        masks = covered(self.rules.waivers, batch)
        self.waiver_counts += np.stack([masks.sum(axis=1), (masks & differs).sum(axis=1)], axis=1)
        waived: Array = masks.any(axis=0) & differs
        return waived

    def conclude(self) -> None:
        """Add the problems that show only once every vector is in."""
        if self.checked and self.counts[WAIVED] == self.checked:
            self.problems.append("every vector was waived, so nothing was checked")

    def merge(self, other: "Tally") -> None:
        """Add the tally of the vectors that come next."""
        start = self.checked
        self.counts += other.counts
        self.needs |= other.needs
        self.waiver_counts += other.waiver_counts
        for tag, counts in other.by_tag.items():
            self.by_tag.setdefault(tag, Counter()).update(counts)
        for key, group in other._kept.items():
            moved = [dataclasses.replace(m, vector=m.vector + start) for m in group]
            self._kept[key] = (self._kept.get(key, []) + moved)[: self.rules.limit]
        for found in other.evidence:
            self._keep(dataclasses.replace(found, vector=found.vector + start))
        self.problems += [line for line in other.problems if line not in self.problems]
        self.diagnosis += [line for line in other.diagnosis if line not in self.diagnosis]

    def _count(self, tags: Array, outcomes: Array) -> None:
        for number, outcome in enumerate(OUTCOMES):
            masks = tags[outcomes == number]
            if len(masks):
                self.counts[outcome] += len(masks)
            for tag in tag_names(int(np.bitwise_or.reduce(masks))):
                tagged = int(np.count_nonzero(masks & tag_mask(tag)))
                self.by_tag.setdefault(tag, Counter())[outcome] += tagged

    def _list(self, found: Evidence, judged: Judgement, outcomes: Array) -> None:
        tags, kinds = found.batch.tags[judged.rows], outcomes[judged.rows]
        left = (kinds > 0) & (kinds <= Verdict.WRONG)
        for group in (*_GROUPS, "untagged") if left.any() else ():
            here = left & (tags & tag_mask(group) != 0) if group in TAGS else left
            left = left & ~here
            for verdict in map(Verdict, np.unique(kinds[here]).tolist()):
                room = self.rules.limit - len(self._kept.get((verdict, group), ()))
                for index in np.flatnonzero(here & (kinds == verdict))[:room]:
                    self._kept.setdefault((verdict, group), []).append(_mismatch(found, judged, int(index)))

    def _keep(self, found: Evidence) -> None:
        if self._evidence_size >= _EVIDENCE_ELEMENTS:
            # Only batches unlike those kept already, so that one fault does not crowd out the rest.
            if not found.failing.any() or self._evidence_size >= 2 * _EVIDENCE_ELEMENTS:
                return
            if sum(other.kind == found.kind for other in self.evidence) >= _FAILING_ALIKE:
                return
        if len(found.batch):
            self._evidence_size += len(found.batch) * self.signature.lanes
            # A target may reuse its output buffers.
            copies = {name: array.copy() for name, array in found.actual.items()}
            self.evidence.append(dataclasses.replace(found, actual=copies))


def _mismatch(found: Evidence, judged: Judgement, index: int) -> Mismatch:
    batch, row = found.batch, int(judged.rows[index])
    verdict = Verdict(int(judged.verdicts[row]))
    name = next(n for n in in_step_order(judged.lanes) if verdict in judged.lanes[n][index])
    lanes = judged.lanes[name][index]
    at = int((lanes == verdict).argmax())
    lane = at if len(lanes) > 1 or batch.signature.lanes == 1 else None
    of_blocks = batch.signature.blocks > 1 and batch.signature.fields[name].per == "block"
    hidden = name in found.unknown and found.unknown[name][row, at]
    return Mismatch(
        vector=found.vector + row,
        id=batch.id(row),
        tags=batch.tag_names(row),
        verdict=verdict,
        field=name,
        lane=lane,
        operands=_lane_operands(batch, row, None if of_blocks else lane),
        expected=int(batch.data[name][row, at]),
        actual=None if hidden else int(found.actual[name][row, at]),
        differing=int(np.count_nonzero(lanes)),
    )

"""The running tally of a comparison, which `verify` and `conform` share. Its size is bounded."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..errors import check_integer
from ..floats import Array, Arrays
from ..vectors.batch import Batch
from ..vectors.patterns import thin
from ..vectors.signature import Signature
from ..vectors.tags import TAGS, tag_mask, tag_names
from .verdicts import Judgement, Verdict, checked_outputs, in_step_order, judge

WAIVED = "waived"
OUTCOMES = (*(verdict.key for verdict in Verdict), WAIVED)

# A mismatch is listed under the first of its tags in this order: the rarer causes come first.
_FIRST = ("nan", "infinity", "zero-block", "scale-floor", "scale-ceiling", "range-end", "lane", "scale-step")
_GROUPS = tuple(dict.fromkeys([*_FIRST, "cancellation", "order", "tie", "sticky", *TAGS]))

# How much evidence is kept.
_FAILING_BATCHES, _FAILING_ALIKE, _FAILING_ELEMENTS = 48, 6, 2**21
_PASSING_BATCHES, _PASSING_ELEMENTS = 128, 2**11  # the elements of each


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
    """A batch, with the outputs that came back and a Verdict for each vector. One that fails is whole.

    failing: the vectors that count against the run, so not waived ones. vector: the place of the first.
    """

    batch: Batch
    actual: Arrays
    unknown: Arrays
    verdicts: Array
    failing: Array
    vector: int

    @cached_property
    def kind(self) -> tuple[str, bool]:
        return self.batch.name.split("-")[0], bool(self.batch.tagged("range-end", "nan", "infinity").any())

    def thinned(self, count: int) -> "Evidence":
        """At most `count` of its vectors, evenly spread."""
        rows = thin(len(self.batch), count)
        actual, unknown = ({k: v[rows] for k, v in arrays.items()} for arrays in (self.actual, self.unknown))
        return Evidence(
            self.batch.take(rows), actual, unknown, self.verdicts[rows], self.failing[rows], self.vector
        )


def _lane_operands(batch: Batch, row: int, lane: int | None) -> dict[str, int]:
    signature, found = batch.signature, {}
    lane = signature.op.leading_lane(batch, row) if lane is None else lane
    for operand in signature.operands:
        if operand.lanes == 1 or lane is not None:
            found[operand.name] = int(batch.data[operand.name][row, lane if operand.lanes > 1 else 0])
    return found


@dataclass
class Tally:
    """What a run has found so far. It can be pickled, and merged with the tally of another shard.

    strict: whether every difference fails, or only a wrong result. limit: how many mismatches to list.
    counts, by_tag: vectors by outcome, which is one of OUTCOMES.
    problems: failures of the run as a whole, such as a short dump. diagnosis: likely causes, one a line.
    """

    signature: Signature
    strict: bool = True
    limit: int = 20
    ulps: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    by_tag: dict[str, Counter[str]] = field(default_factory=dict)
    evidence: list[Evidence] = field(default_factory=list, repr=False)
    problems: list[str] = field(default_factory=list)
    diagnosis: list[str] = field(default_factory=list)
    _kept: dict[tuple[Verdict, str], list[Mismatch]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        check_integer("limit", self.limit, 0)
        check_integer("ulps", self.ulps, 0, 2**32)

    @property
    def checked(self) -> int:
        return self.counts.total()

    def fails(self, verdict: Verdict) -> bool:
        return verdict >= (Verdict.SAME_VALUE if self.strict else Verdict.WRONG)

    def failures(self, counts: Counter[str] | None = None) -> int:
        """The vectors that fail the run, among all or among one tag's `counts`."""
        among = self.counts if counts is None else counts
        return sum(among[verdict.key] for verdict in Verdict if self.fails(verdict))

    @property
    def passed(self) -> bool:
        """A run that checked nothing never passes."""
        return self.checked > 0 and not self.failures() and not self.problems

    @property
    def mismatches(self) -> list[Mismatch]:
        """At most `limit`, the worst verdict first, and within it the earliest of each tag in turn."""
        listed: list[Mismatch] = []
        for verdict in sorted(Verdict, reverse=True):
            groups = [group for (kind, _), group in self._kept.items() if kind == verdict]
            groups.sort(key=lambda group: group[0].vector)
            listed += [m for turn in itertools.zip_longest(*groups) for m in turn if m is not None]
        return sorted(listed[: self.limit], key=lambda m: (-m.verdict, m.vector))

    def add(
        self,
        batch: Batch,
        actual: Mapping[str, Array],
        unknown: Mapping[str, Array] | None = None,
        waived: Callable[[Batch], Array] | None = None,
    ) -> Array:
        """Compare the next batch, and return each vector's Verdict, before any waiver.

        actual: the signature's results by name, and any other of the batch's fields, such as `global`. Each
        holds integers or floats of the field's own type, in any shape that has the vectors in order.
        unknown: for a field with x or z digits, a mask shaped vectors x lanes.
        waived: gives the mask of vectors whose differences are only counted.
        """
        outputs, masks, start = checked_outputs(batch, actual), dict(unknown or {}), self.checked
        judged = judge(batch, outputs, masks, self.ulps)
        outcomes = judged.verdicts.copy()
        if waived is not None:
            outcomes[waived(batch) & (outcomes > 0)] = OUTCOMES.index(WAIVED)
        self._count(batch.tags, outcomes)
        failing = np.isin(outcomes, [verdict for verdict in Verdict if self.fails(verdict)])
        # A target may reuse its output buffers.
        found = Evidence(
            batch, {k: v.copy() for k, v in outputs.items()}, masks, judged.verdicts, failing, start
        )
        self._list(found, judged, outcomes)
        self._keep(found)
        return judged.verdicts

    def merge(self, other: "Tally") -> None:
        """Add the tally of the vectors that come next."""
        start = self.checked
        self.counts += other.counts
        for tag, counts in other.by_tag.items():
            self.by_tag.setdefault(tag, Counter()).update(counts)
        for key, group in other._kept.items():
            moved = [dataclasses.replace(m, vector=m.vector + start) for m in group]
            self._kept[key] = (self._kept.get(key, []) + moved)[: self.limit]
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
                room = self.limit - len(self._kept.get((verdict, group), ()))
                for index in np.flatnonzero(here & (kinds == verdict))[:room]:
                    self._kept.setdefault((verdict, group), []).append(_mismatch(found, judged, int(index)))

    def _keep(self, found: Evidence) -> None:
        failed = bool(found.failing.any())
        peers = [other for other in self.evidence if other.failing.any() == failed]
        if not len(found.batch) or len(peers) >= (_FAILING_BATCHES if failed else _PASSING_BATCHES):
            return
        if not failed:  # a few vectors of every part that passes, to hold a diagnosis against
            if all(other.batch.name != found.batch.name for other in peers):
                self.evidence.append(found.thinned(max(_PASSING_ELEMENTS // self.signature.lanes, 1)))
            return
        # Batches unlike those kept already, so that one fault does not crowd out the rest.
        size = sum(len(other.batch) for other in peers) * self.signature.lanes
        if sum(other.kind == found.kind for other in peers) < _FAILING_ALIKE and size < _FAILING_ELEMENTS:
            self.evidence.append(found)


def _mismatch(found: Evidence, judged: Judgement, index: int) -> Mismatch:
    batch, row = found.batch, int(judged.rows[index])
    verdict = Verdict(int(judged.verdicts[row]))
    name = next(n for n in in_step_order(judged.lanes) if judged.lanes[n][index].max() == verdict)
    lanes = judged.lanes[name][index]
    at = int(lanes.argmax())
    lane = at if len(lanes) > 1 or batch.signature.lanes == 1 else None
    hidden = name in found.unknown and found.unknown[name][row, at]
    return Mismatch(
        vector=found.vector + row,
        id=batch.id(row),
        tags=batch.tag_names(row),
        verdict=verdict,
        field=name,
        lane=lane,
        operands=_lane_operands(batch, row, lane),
        expected=int(batch.data[name][row, at]),
        actual=None if hidden else int(found.actual[name][row, at]),
        differing=int(np.count_nonzero(lanes)),
    )

"""One independent piece of a run, which may be done on another thread or another machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..compare.answers import Answer, TargetFailure
from ..compare.tally import WAIVED, Tally
from ..compare.waivers import Waiver, covered
from ..floats import Array
from ..vectors.batch import Batch
from ..vectors.signature import Signature
from ..vectors.stream import Part
from .checks import Check, layout_checks, observer_checks
from .targets import Target
from .workers import WorkerPool

# A program is started once for this many elements.
_GROUP_ELEMENTS = 2**22


@dataclass(frozen=True)
class RunOptions:
    """What all the tasks of a run share."""

    workers: WorkerPool
    target: Target
    strict: bool
    limit: int
    waivers: tuple[Waiver, ...]


@dataclass
class RunResult:
    """unanswered: for each thing that the target did instead of answering, the first such id and how many
    vectors it concerned. waiver_counts: for each waiver, the vectors that it covers and those that differ."""

    tally: Tally
    waiver_counts: Array
    unanswered: dict[str, tuple[str, int]] = field(default_factory=dict)
    fatal: bool = False

    @classmethod
    def empty(cls, options: RunOptions, signature: Signature) -> "RunResult":
        return cls(Tally(signature, options.strict, options.limit), np.zeros((len(options.waivers), 2), int))

    def note(self, message: str, first: str, count: int) -> None:
        earlier, before = self.unanswered.get(message, (first, 0))
        self.unanswered[message] = earlier, before + count

    def add(self, batch: Batch, answer: Answer, waivers: Sequence[Waiver]) -> None:
        masks = covered(waivers, batch)
        waived = np.logical_or.reduce(masks)
        if not isinstance(answer, TargetFailure):
            differs = self.tally.add(batch, *answer, waived=lambda _: waived) > 0
        else:
            differs = np.ones(len(batch), bool)
            self.fatal |= answer.fatal
            if waived.all() and not answer.fatal:  # as for a library that refuses NaN
                self.tally.counts[WAIVED] += len(batch)
            else:
                self.note(answer.message, batch.id(0), len(batch))
        self.waiver_counts += np.stack([masks.sum(axis=1), (masks & differs).sum(axis=1)], axis=1)

    def merge(self, other: "RunResult") -> None:
        self.tally.merge(other.tally)
        self.waiver_counts += other.waiver_counts
        self.fatal |= other.fatal
        for message, (first, count) in other.unanswered.items():
            self.note(message, first, count)


def _groups(parts: Sequence[Part]) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    size = 0
    for batch in (batch for part in parts for batch in part.batches()):
        group.append(batch)
        size += len(batch) * batch.signature.lanes
        if size >= _GROUP_ELEMENTS:
            yield group
            group, size = [], 0
    if group:
        yield group


def run_parts(options: RunOptions, parts: Sequence[Part]) -> RunResult:
    """Put some parts of one signature to the target."""
    findings = RunResult.empty(options, parts[0].signature)
    with options.workers.borrow() as worker:
        for group in _groups(parts):
            for batch, answer in zip(group, options.target.answers(group, worker), strict=True):
                findings.add(batch, answer, options.waivers)
                if findings.fatal:
                    return findings
    return findings


def run_checks(options: RunOptions, what: Signature | str) -> list[Check]:
    """A backend's checks of one signature, or of the observers' operations on the input type named."""
    target = options.target
    with options.workers.borrow() as worker:
        checks = observer_checks if isinstance(what, str) else layout_checks
        try:
            return target.call(worker, checks, target.label, what)
        except TargetFailure as failure:
            return [Check("all", failure.message)]

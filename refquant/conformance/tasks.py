"""One independent piece of a run, which may be done on another thread or another machine."""

import contextlib
import threading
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
from .workers import Worker

# A program is started once for this many elements.
_GROUP_ELEMENTS = 2**22


@dataclass(frozen=True)
class Settings:
    """What all the tasks of a run share. `run` tells its workers from those of an earlier run."""

    run: str
    target: Target
    strict: bool
    limit: int
    waivers: tuple[Waiver, ...]


@dataclass
class Findings:
    """unanswered: for each thing that the target did instead of answering, the first such id and how many
    vectors it concerned. waiver_counts: for each waiver, the vectors that it covers and those that differ."""

    tally: Tally
    waiver_counts: Array
    unanswered: dict[str, tuple[str, int]] = field(default_factory=dict)
    fatal: bool = False

    @classmethod
    def empty(cls, settings: Settings, signature: Signature) -> "Findings":
        return cls(
            Tally(signature, settings.strict, settings.limit), np.zeros((len(settings.waivers), 2), int)
        )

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

    def merge(self, other: "Findings") -> None:
        self.tally.merge(other.tally)
        self.waiver_counts += other.waiver_counts
        self.fatal |= other.fatal
        for message, (first, count) in other.unanswered.items():
            self.note(message, first, count)


# Starting Python and importing a target can take seconds, so a run's workers are kept between its tasks.
_workers: list[tuple[str, Worker]] = []
_idle: list[tuple[str, Worker]] = []
_lock = threading.Lock()


def close_workers(run: str) -> None:
    """End a run's workers in this process, busy or not."""
    with _lock:
        ended = [entry for entry in _workers if entry[0] == run]
        _workers[:] = [entry for entry in _workers if entry[0] != run]
        _idle[:] = [entry for entry in _idle if entry[0] != run]
    for _, worker in ended:
        worker.close()


@contextlib.contextmanager
def borrow_worker(run: str) -> Iterator[Worker]:
    """A worker for this run. Idle ones of other runs, as on a cluster, hold stale code and are ended."""
    with _lock:
        stale = [entry for entry in _idle if entry[0] != run]
        _idle[:] = [entry for entry in _idle if entry[0] == run]
        entry = _idle.pop() if _idle else (run, Worker())
        _workers[:] = [*(other for other in _workers if other not in (*stale, entry)), entry]
    for _, worker in stale:
        worker.close()
    try:
        yield entry[1]
    finally:
        with _lock:
            _idle.append(entry)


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


def run_parts(settings: Settings, parts: Sequence[Part]) -> Findings:
    """Put some parts of one signature to the target."""
    findings = Findings.empty(settings, parts[0].signature)
    with borrow_worker(settings.run) as worker:
        for group in _groups(parts):
            for batch, answer in zip(group, settings.target.answers(group, worker), strict=True):
                findings.add(batch, answer, settings.waivers)
                if findings.fatal:
                    return findings
    return findings


def run_checks(settings: Settings, what: Signature | str) -> list[Check]:
    """A backend's checks of one signature, or of the observers' operations on the input type named."""
    target = settings.target
    with borrow_worker(settings.run) as worker:
        checks = observer_checks if isinstance(what, str) else layout_checks
        try:
            return target.call(worker, checks, target.label, what)
        except TargetFailure as failure:
            return [Check("all", failure.message)]

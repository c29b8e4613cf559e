"""A whole run: share out the tasks, gather what they find in order, and diagnose the failures."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from ..compare.tally import WAIVED, Tally
from ..compare.verdicts import Answer, TargetFailure
from ..compare.waivers import Waiver, covered
from ..diagnosis.causes import diagnose
from ..executors import run_tasks
from ..floats import Array
from ..vectors.batch import Batch
from ..vectors.signature import Signature
from ..vectors.stream import Part, parts
from .checks import Check, layout_checks, observer_checks
from .report import Report, WaiverUse
from .targets import BackendTarget, Target
from .workers import WorkerPool

_PARTS_PER_TASK = 16  # of a sweep: about a second's work
_MAX_PROBLEMS = 5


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
    results = RunResult.empty(options, parts[0].signature)
    with options.workers.borrow() as worker:
        for group in _groups(parts):
            for batch, answer in zip(group, options.target.answers(group, worker), strict=True):
                results.add(batch, answer, options.waivers)
                if results.fatal:
                    return results
    return results


def run_checks(options: RunOptions, what: Signature | str) -> list[Check]:
    """A backend's checks of one signature, or of the observers' operations on the input type named."""
    target = options.target
    with options.workers.borrow() as worker:
        checks = observer_checks if isinstance(what, str) else layout_checks
        try:
            return target.call(worker, checks, target.label, what)
        except TargetFailure as failure:
            return [Check("all", failure.message)]


# A signature, or the input type of the observers' checks.
_Topic: TypeAlias = Signature | str
_Task: TypeAlias = tuple[_Topic, Callable[[], RunResult | list[Check]]]


def _tasks(
    options: RunOptions, topics: Sequence[_Topic], level: str, seed: int, shard: tuple[int, int]
) -> Iterator[_Task]:
    """A shard takes every Nth part, counting on from one signature to the next, so that shards are even."""
    first, every = shard[0] - 1, shard[1]
    for topic in topics:
        if isinstance(topic, Signature):
            listed = parts(topic, level, seed)
            mine, first = listed[first::every], (first - len(listed)) % every
            size = _PARTS_PER_TASK if level == "exhaustive" else len(listed)
            for start in range(0, len(mine), size):
                yield topic, partial(run_parts, options, mine[start : start + size])
        if isinstance(options.target, BackendTarget):
            if first == 0:
                yield topic, partial(run_checks, options, topic)
            first = (first - 1) % every


def _problems(results: RunResult) -> list[str]:
    """What the target did instead of answering. Messages that differ only in numbers are given once."""
    alike: dict[str, list[tuple[str, str, int]]] = {}
    for message, (first, count) in results.unanswered.items():
        kind = re.sub(r"\S*\d\S*", "", message)
        alike.setdefault(kind, []).append((message, first, count))
    problems = []
    for group in list(alike.values())[:_MAX_PROBLEMS]:
        message, first, _ = group[0]
        total = sum(count for _, _, count in group)
        outcome = "nothing more was tried" if results.fatal else f"{total} vectors were not compared"
        problems.append(f"the target {message} (in the call that starts at {first}; {outcome})")
    if len(alike) > _MAX_PROBLEMS:
        problems.append(f"and {len(alike) - _MAX_PROBLEMS} more such failures")
    return problems


def _conclude(options: RunOptions, results: RunResult) -> None:
    tally, target = results.tally, options.target
    tally.problems += _problems(results)
    if tally.checked and tally.counts[WAIVED] == tally.checked:
        tally.problems.append("every vector was waived, so nothing was checked")
    if tally.failures():
        with options.workers.borrow() as worker:
            ask = None if results.fatal else lambda batch: next(target.answers([batch], worker))
            diagnose(tally, fed_global=target.is_fed_global, ask=ask)
    tally.evidence.clear()


def conform(
    target: Target,
    signatures: Sequence[Signature],
    *,
    level: str = "standard",
    seed: int = 0,
    shard: tuple[int, int] = (1, 1),
    strict: bool = False,
    limit: int = 10,
    waivers: Sequence[Waiver] = (),
    observed: Sequence[str] = (),
    executor: Executor | None = None,
    window: int = 8,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Test `target` on `signatures`, and a backend's observer operations on the input types `observed`."""
    # A backend promises the reference's very bits, so no choice is open to it.
    strict = strict or isinstance(target, BackendTarget)
    options = RunOptions(WorkerPool(), target, strict, limit, tuple(waivers))
    results = {signature: RunResult.empty(options, signature) for signature in signatures}
    tasks = list(_tasks(options, [*signatures, *observed], level, seed, shard))
    report, done = Report(target.label, level, shard), 0

    # After a crash or a hang, the rest of that signature is not tried.
    wanted = (task for task in tasks if isinstance(task[0], str) or not results[task[0]].fatal)
    try:
        for topic, group in itertools.groupby(run_tasks(executor, wanted, window), lambda pair: pair[0]):
            found = None
            for _, result in group:
                if isinstance(result, RunResult):
                    found = results[result.tally.signature]
                    found.merge(result)
                else:
                    title = f"observers on {topic}" if isinstance(topic, str) else topic.describe()
                    report.checks[title] = result
                done += 1
                progress(done, len(tasks))
            if found is not None:
                _conclude(options, found)
                report.tallies.append(found.tally)
    finally:
        options.workers.close()

    counts = sum((each.waiver_counts for each in results.values()), np.zeros((len(waivers), 2), int))
    report.waivers += [WaiverUse(waiver, *row) for waiver, row in zip(waivers, counts.tolist(), strict=True)]
    return report

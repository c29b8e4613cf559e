"""A whole run: share out the tasks, gather what they find in order, and diagnose the failures."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TypeAlias

import numpy as np

from ..compare.tally import WAIVED
from ..compare.waivers import Waiver
from ..diagnosis.causes import diagnose
from ..executors import run_tasks
from ..vectors.signature import Signature
from ..vectors.stream import parts
from .checks import Check
from .report import Report, WaiverUse
from .targets import BackendTarget, Target
from .tasks import RunOptions, RunResult, run_checks, run_parts
from .workers import WorkerPool

_PARTS_PER_TASK = 16  # of a sweep: about a second's work
_MAX_PROBLEMS = 5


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


def _problems(findings: RunResult) -> list[str]:
    """What the target did instead of answering. Messages that differ only in numbers are given once."""
    alike: dict[str, list[tuple[str, str, int]]] = {}
    for message, (first, count) in findings.unanswered.items():
        kind = re.sub(r"\S*\d\S*", "", message)
        alike.setdefault(kind, []).append((message, first, count))
    problems = []
    for group in list(alike.values())[:_MAX_PROBLEMS]:
        message, first, _ = group[0]
        total = sum(count for _, _, count in group)
        outcome = "nothing more was tried" if findings.fatal else f"{total} vectors were not compared"
        problems.append(f"the target {message} (in the call that starts at {first}; {outcome})")
    if len(alike) > _MAX_PROBLEMS:
        problems.append(f"and {len(alike) - _MAX_PROBLEMS} more such failures")
    return problems


def _conclude(options: RunOptions, findings: RunResult) -> None:
    tally, target = findings.tally, options.target
    tally.problems += _problems(findings)
    if tally.checked and tally.counts[WAIVED] == tally.checked:
        tally.problems.append("every vector was waived, so nothing was checked")
    if tally.failures():
        with options.workers.borrow() as worker:
            ask = None if findings.fatal else lambda batch: next(target.answers([batch], worker))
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
    findings = {signature: RunResult.empty(options, signature) for signature in signatures}
    tasks = list(_tasks(options, [*signatures, *observed], level, seed, shard))
    report, done = Report(target.label, level, shard), 0

    # After a crash or a hang, the rest of that signature is not tried.
    wanted = (task for task in tasks if isinstance(task[0], str) or not findings[task[0]].fatal)
    try:
        for topic, results in itertools.groupby(run_tasks(executor, wanted, window), lambda pair: pair[0]):
            found = None
            for _, result in results:
                if isinstance(result, RunResult):
                    found = findings[result.tally.signature]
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

    counts = sum((each.waiver_counts for each in findings.values()), np.zeros((len(waivers), 2), int))
    report.waivers += [WaiverUse(waiver, *row) for waiver, row in zip(waivers, counts.tolist(), strict=True)]
    return report

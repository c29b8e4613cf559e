"""A whole run: share out the tasks, gather what they find in order, and diagnose the failures."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from ..compare.tally import WAIVED, Tally
from ..compare.verdicts import Answer, Rules, TargetFailure
from ..compare.waivers import waiver_uses
from ..diagnosis.causes import diagnose
from ..diagnosis.probes import LiveTarget
from ..executors import run_tasks
from ..formats import Cast
from ..recipes import Recipe
from ..vectors.batch import Batch
from ..vectors.products.signature import DotSignature
from ..vectors.signature import Signature
from ..vectors.stream import STREAM, Part, parts
from .calling import Convention
from .checks import Check, layout_checks, observer_checks
from .contexts import Contexts
from .grid import Grid
from .matrices import WholeProducts
from .report import Report, Tried
from .selection import choose_rules, choose_shapes
from .targets import BackendTarget, ProgramTarget, Target
from .workers import Worker, WorkerPool

_PARTS_PER_TASK = 16  # of a sweep: about a second's work
_MAX_PROBLEMS = 5
_GROUP_ELEMENTS = 2**22  # a program is started once for this many


@dataclass(frozen=True)
class RunOptions:
    """What all the tasks of one signature share. `shapes` are the kinds to try, if its vectors pass."""

    workers: WorkerPool
    target: Target
    rules: Rules
    level: str = "standard"
    shapes: tuple[str, ...] = ()


@dataclass
class RunResult:
    """unanswered: for each thing that the target did instead of answering, the first such id and how many
    vectors it concerned. skipped: the vectors that need a g which the target cannot be handed."""

    tally: Tally
    unanswered: dict[str, tuple[str, int]] = field(default_factory=dict)
    fatal: bool = False
    skipped: int = 0

    def note(self, message: str, first: str, count: int) -> None:
        earlier, before = self.unanswered.get(message, (first, 0))
        self.unanswered[message] = earlier, before + count

    def add(self, batch: Batch, answer: Answer) -> None:
        if not isinstance(answer, TargetFailure):
            self.tally.add(batch, *answer)
            return
        self.fatal |= answer.fatal
        if self.tally.waive(batch, np.ones(len(batch), bool)).all() and not answer.fatal:
            self.tally.counts[WAIVED] += len(batch)  # as for a library that refuses NaN
        else:
            self.note(answer.message, batch.id(0), len(batch))

    def merge(self, other: "RunResult") -> None:
        self.tally.merge(other.tally)
        self.fatal |= other.fatal
        self.skipped += other.skipped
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
    target, results = options.target, RunResult(Tally(parts[0].signature, options.rules))
    with options.workers.borrow() as worker:
        for whole in _groups(parts):
            group = [target.prepared(batch) for batch in whole if target.can_run(batch)]
            results.skipped += sum(map(len, whole)) - sum(map(len, group))
            for batch, answer in zip(group, target.answers(group, worker) if group else (), strict=True):
                results.add(batch, answer)
                if results.fatal:
                    return results
    return results


def _find_convention(
    options: RunOptions, signature: Signature
) -> tuple[Signature, Convention] | TargetFailure:
    with options.workers.borrow() as worker:
        try:
            return options.target.call(worker, options.target.find_convention, signature)
        except TargetFailure as failure:
            return failure


def _run_contexts(options: RunOptions, signature: Signature) -> Contexts | WholeProducts:
    target, rules = options.target, options.rules
    if isinstance(signature, DotSignature):
        with options.workers.borrow() as worker:
            ask = partial(target.call, worker, target.multiply)
            return WholeProducts(signature, rules).run(ask, options.level, options.shapes)
    contexts = Contexts(signature, rules, target.is_fed_global, target.convention.code_run, target.prepared)
    small = not isinstance(target, ProgramTarget)
    with options.workers.borrow() as worker:
        return contexts.run(partial(target.answer, worker), options.level, options.shapes, small=small)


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
    topics: Mapping[_Topic, RunOptions], seed: int, shard: tuple[int, int], stream: int
) -> Iterator[_Task]:
    """A shard takes every Nth part, counting on from one signature to the next, so that shards are even."""
    first, every = shard[0] - 1, shard[1]
    for topic, options in topics.items():
        if isinstance(topic, Signature):
            listed = parts(topic, options.level, seed, stream=stream)
            mine, first = listed[first::every], (first - len(listed)) % every
            size = _PARTS_PER_TASK if options.level == "exhaustive" else len(listed)
            for start in range(0, len(mine), size):
                yield topic, partial(run_parts, options, mine[start : start + size])
        if isinstance(options.target, BackendTarget) and not isinstance(topic, DotSignature):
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


def _follows(options: RunOptions, signature: Signature, scheme: Cast | Recipe) -> bool:
    """Whether the target passes a run of its own against another scheme."""
    rules = dataclasses.replace(options.rules, waivers=(), limit=0)
    level = "smoke" if options.level == "smoke" else "standard"
    listed = parts(dataclasses.replace(signature, scheme=scheme), level)
    results = run_parts(dataclasses.replace(options, rules=rules), listed)
    return results.tally.passed and not results.unanswered


def live_target(options: RunOptions, signature: Signature, worker: Worker) -> LiveTarget:
    target, follows = options.target, partial(_follows, options, signature)
    return LiveTarget(partial(target.answer, worker), target.can_run, target.prepared, follows)


def explain_failures(options: RunOptions, tally: Tally, live: LiveTarget | None) -> None:
    is_program = isinstance(options.target, ProgramTarget)
    across = None if is_program else lambda count: Grid.square(tally.signature, count).across
    diagnose(tally, fed_global=options.target.is_fed_global, live=live, across=across)


def _conclude(options: RunOptions, results: RunResult, executor: Executor | None, first_shard: bool) -> Tried:
    """Diagnose a failure or, after none, go on to the other contexts. Gives what was and was not tried."""
    tally, target, signature = results.tally, options.target, results.tally.signature
    tally.problems += _problems(results)
    tally.conclude()
    tried: list[str] = []
    if tally.failures():
        with options.workers.borrow() as worker:
            explain_failures(
                options, tally, None if results.fatal else live_target(options, signature, worker)
            )
    elif tally.passed and first_shard and not signature.op.matrices:
        ((_, contexts),) = run_tasks(executor, [(None, partial(_run_contexts, options, signature))])
        tally.problems += contexts.problems
        tally.diagnosis += contexts.diagnosis
        tried = contexts.tried
    tally.evidence.clear()
    return Tried(tuple(tried), results.skipped, target.is_fed_global)


def conform(
    target: Target,
    signatures: Sequence[Signature],
    rules: Rules | None = None,
    *,
    level: str = "standard",
    seed: int = 0,
    shard: tuple[int, int] = (1, 1),
    stream: int = STREAM,
    shapes: Sequence[str] = (),
    observed: Sequence[str] = (),
    executor: Executor | None = None,
    window: int = 8,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Test `target` on `signatures`, and a backend's observer operations on the input types `observed`."""
    rules = rules or choose_rules(target)
    options = RunOptions(WorkerPool(), target, rules, level, choose_shapes(target, signatures, shapes))
    topics: dict[_Topic, RunOptions] = {}
    report, done = Report(target.label, level, shard, stream), 0
    try:
        for signature in signatures:
            target.convention.check(signature)
            rules.check(signature)
            found: tuple[Signature, Convention] | TargetFailure = signature, target.convention
            if not isinstance(target, BackendTarget | ProgramTarget):
                ((_, found),) = run_tasks(executor, [(None, partial(_find_convention, options, signature))])
            if isinstance(found, TargetFailure):
                problem = f"the target {found.message} (in its first call; nothing more was tried)"
                report.add(Tally(signature, options.rules, problems=[problem]), Tried())
            else:
                called = dataclasses.replace(target, convention=found[1])
                topics[found[0]] = dataclasses.replace(options, target=called)
        results = {s: RunResult(Tally(s, options.rules)) for s in topics if isinstance(s, Signature)}
        tasks = list(_tasks(topics | dict.fromkeys(observed, options), seed, shard, stream))

        # After a crash or a hang, the rest of that signature is not tried.
        wanted = (task for task in tasks if isinstance(task[0], str) or not results[task[0]].fatal)
        for topic, group in itertools.groupby(run_tasks(executor, wanted, window), lambda pair: pair[0]):
            merged = None
            for _, result in group:
                if isinstance(result, RunResult):
                    (merged := results[result.tally.signature]).merge(result)
                else:
                    title = f"observers on {topic}" if isinstance(topic, str) else topic.describe()
                    report.checks[title] = result
                progress(done := done + 1, len(tasks))
            if merged is not None:
                report.add(merged.tally, _conclude(topics[topic], merged, executor, shard[0] == 1))
    finally:
        options.workers.close()

    counts = sum((tally.waiver_counts for tally in report.tallies), np.zeros((len(rules.waivers), 2), int))
    report.waivers += waiver_uses(rules.waivers, counts)
    return report

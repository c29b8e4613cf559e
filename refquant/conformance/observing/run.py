"""A whole run: the sequences of a level, their verdicts, and what is said of those that differ."""

import contextlib
import fnmatch
from collections import Counter
from collections.abc import Callable, Sequence

from ...compare.verdicts import Rules, TargetFailure, Verdict
from ...compare.waivers import Waiver, WaiverUse
from ...errors import InvalidValueError, check_choice, check_integer
from ...vectors.cases import LEVELS
from ...vectors.operations import OBSERVE
from ...vectors.signature import DTYPES
from ..targets import BackendTarget, ProgramTarget, Target
from ..workers import Worker
from .causes import ObserverCause, explains, find_causes
from .driving import ObserverInterface, find_interface
from .judging import Deviation
from .report import WAIVED, ObserverFinding, ObserverReport
from .schemes import ObserverScheme
from .sequences import FAMILIES, SEARCHED_GROWTH, make_scenario
from .shrinking import shrink
from .steps import Scenario
from .trials import Subject, Trial


def _why_left_out(name: str, interface: ObserverInterface, level: str) -> str:
    """Why a family that suits the scheme is not run, or ""."""
    counts = FAMILIES[name].counts
    if not counts[LEVELS.index(level)]:
        return f"it takes --level {next(each for each, n in zip(LEVELS, counts, strict=True) if n)}"
    if not {"reset": interface.resets, "tie": "zero_point" in interface.queries}.get(name, True):
        return "the target has no method for it"
    return ""


def _notes(subject: Subject, trials: Sequence[Trial], left_out: dict[str, str]) -> list[str]:
    """What was and was not tried, which a pass must say."""
    done = dict.fromkeys(trial.scenario.family for trial in trials)
    missing = [query.name for query in subject.scheme.queries if query not in subject.queries]
    notes = [
        f"Compared: {', '.join(query.name for query in subject.queries)}."
        + f" Not compared, as the target has none: {', '.join(missing)}." * bool(missing)
    ]
    if done:
        notes.append(f"Tried: {'; '.join(FAMILIES[name].words for name in done)}.")
    untried = [f"{FAMILIES[name].words} ({why})" for name, why in left_out.items() if name not in done]
    if slow := [query.name for query in subject.queries if query.slow and subject.scheme.has_grid]:
        untried.append(
            f"{' and '.join(slow)} past 2^24 or where the range grows over {SEARCHED_GROWTH} times"
        )
    untried += ["one batch of 2^31 elements", "strided batches", "threads", "saving and loading state"]
    return [*notes, f"Not tried: {'; '.join(untried)}."]


def _covers(waiver: Waiver, scheme: ObserverScheme, scenario: Scenario) -> bool:
    """Sequences have no tags, so a waiver names them by id."""
    family, _, number = waiver.id.partition("/")
    texts = (scheme.name, OBSERVE, scenario.family, str(scenario.number))
    patterns = (waiver.scheme, waiver.op, family, number or "*")
    return waiver.tag == "*" and all(map(fnmatch.fnmatchcase, texts, patterns))


def _count(report: ObserverReport, scheme: ObserverScheme, trials: Sequence[Trial]) -> list[Trial]:
    """Count each under its worst verdict that fails, or else its worst. Returns those not waived."""
    rules, kept = report.rules, []
    failing = {trial for trial in trials if any(rules.fails(each.verdict) for each in trial.found)}
    waived: set[Trial] = set()
    for waiver in rules.waivers:
        covered = {trial for trial in trials if _covers(waiver, scheme, trial.scenario)}
        report.waivers.append(WaiverUse(waiver, len(covered), len(covered & failing), "sequences"))
        waived |= covered & failing
    for trial in trials:
        verdicts = [Verdict.PASSED, *(each.verdict for each in trial.found)]
        worst = max(verdicts, key=lambda verdict: (rules.fails(verdict), verdict))
        counts = report.counts.setdefault(trial.scenario.family, Counter())
        counts[WAIVED if trial in waived else worst.key] += 1
        report.seen.update(() if trial in waived else verdicts)
        kept += [trial] * (trial not in waived)
    return kept


_Group = list[tuple[Trial, Deviation]]


def _groups(
    trials: Sequence[Trial], causes: Sequence[ObserverCause]
) -> list[tuple[ObserverCause | None, _Group]]:
    """Deviations by cause. Without one, wrong ones go by where they first show, and others by their kind."""
    groups: dict[tuple[ObserverCause | None, object], _Group] = {}
    for trial in trials:
        for each in trial.found:
            cause = next((c for c in causes if c.kind == each.kind and trial in c.trials), None)
            was_reset = any(step.then == "reset" for step in trial.scenario.steps[: each.index + 1])
            is_wrong = each.verdict == Verdict.WRONG
            place = (each.query, trial.scenario.is_large, was_reset) if is_wrong else None
            groups.setdefault((cause, None if cause else (each.kind, place)), []).append((trial, each))
    return [(cause, group) for (cause, _), group in groups.items()]


def _finding(
    subject: Subject | None, cause: ObserverCause | None, group: _Group, rules: Rules
) -> ObserverFinding:
    """With no subject, which is then not to be asked again, the sequence stays as it is."""
    trial, deviation = min(group, key=lambda pair: (pair[0].scenario.is_large, pair[1].index))
    accepted, repeatable = not rules.fails(deviation.verdict), True
    if subject and not accepted:
        asked = subject
        shortest = shrink(
            asked,
            trial,
            deviation,
            lambda tried: not cause or explains(asked, cause.fault, tried, cause.kind),
        )
        repeatable = shortest is not None
        trial, deviation = shortest or (trial, deviation)
    scenarios = tuple(each.scenario for each, _ in group)
    steps = trial.scenario.steps[: deviation.index + 1]
    return ObserverFinding(scenarios, steps, deviation, cause, accepted, repeatable)


def _list_findings(
    report: ObserverReport, subject: Subject | None, trials: Sequence[Trial], causes: Sequence[ObserverCause]
) -> None:
    rules, groups = report.rules, _groups(trials, causes)
    groups.sort(key=lambda pair: (not rules.fails(pair[1][0][1].verdict), -pair[1][0][1].verdict))
    report.findings = [_finding(subject, cause, group, rules) for cause, group in groups[: rules.limit]]
    report.unlisted = len(groups) - len(report.findings)


def _run(
    report: ObserverReport,
    subject: Subject,
    interface: ObserverInterface,
    progress: Callable[[int, int], None],
) -> None:
    scheme, level = subject.scheme, report.level
    why = {n: _why_left_out(n, interface, level) for n, family in FAMILIES.items() if family.suits(scheme)}
    plan = [(n, k) for n in why if not why[n] for k in range(FAMILIES[n].counts[LEVELS.index(level)])]
    trials = []
    for done, (name, number) in enumerate(plan, 1):
        scenario = make_scenario(scheme, subject.dtype, name, number, report.seed)
        try:
            trials.append(subject.run(scenario))
        except TargetFailure as failure:
            report.failures.append(f"the target {failure.message} (in {scenario.id}; nothing more was tried)")
            break
        progress(done, len(plan))
    trials = [trial for trial in trials if trial.compared]
    otherwise = "the run ended early" if report.failures else "no query of the target's is put to it"
    report.notes = _notes(subject, trials, {name: words or otherwise for name, words in why.items()})
    kept = _count(report, scheme, trials)
    try:
        if not report.failures:
            return _list_findings(report, subject, kept, find_causes(subject, kept, report.seed))
    except TargetFailure as failure:
        report.failures.append(f"the target {failure.message} (in the search for causes and short sequences)")
    return _list_findings(report, None, kept, ())


def conform_observer(
    target: Target,
    scheme: ObserverScheme,
    rules: Rules,
    *,
    dtype: str = "float32",
    level: str = "standard",
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> ObserverReport:
    """Test the observers that `target` builds against the one that `scheme` names."""
    if isinstance(target, BackendTarget | ProgramTarget):
        raise InvalidValueError(
            f"op {OBSERVE} tests a class, or a function that builds an observer, as in file.py:MyObserver; "
            f"{target.label} is a {'backend' if isinstance(target, BackendTarget) else 'program'}"
        )
    check_choice("input type", dtype, DTYPES)
    check_choice("level", level, LEVELS)
    report = ObserverReport(
        target.label, scheme.describe(), dtype, level, check_integer("seed", seed, 0), rules
    )
    with contextlib.closing(Worker()) as worker:
        try:
            first = make_scenario(scheme, dtype, "plain", 0, seed).steps[0]
            interface = target.call(worker, find_interface, target, scheme, first)
        except TargetFailure as failure:
            report.failures.append(
                f"the target {failure.message} (in its first call; nothing more was tried)"
            )
            return report
        queries = tuple(query for query in scheme.queries if query.name in interface.queries)
        _run(report, Subject(target, worker, scheme, dtype, interface.arrays, queries), interface, progress)
    return report

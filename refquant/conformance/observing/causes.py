"""Naming a cause: a model of a fault that gives the target's own answers, on fresh sequences too."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ...compare.verdicts import Verdict
from .faults import ObserverFault, faults
from .judging import EDGE, NOT_FINITE, STEP, Deviation, deviations
from .sequences import make_scenario
from .steps import Moment
from .trials import Subject, Trial

_Kind = tuple[Verdict, str]
_WRONG: _Kind = (Verdict.WRONG, "")
_EXPLAINED = (_WRONG, (Verdict.OPEN_CHOICE, NOT_FINITE))  # the words of any other choice say all there is

# Fresh sequences on which a fault must show. A large one takes seconds, and has a count of 8 digits to match.
_FRESH, _FRESH_LARGE, _FRESH_TRIES = 8, 2, 40
_MOST_SAMPLES = 2**26  # for a model that must be given every one


@dataclass(frozen=True, eq=False)
class ObserverCause:
    """A fault, the trials whose deviation of this kind it explains, and how many fresh ones confirm it."""

    fault: ObserverFault
    kind: _Kind
    trials: tuple[Trial, ...]
    fresh: int


def _deviation(trial: Trial, kind: _Kind) -> Deviation | None:
    return next((each for each in trial.found if each.kind == kind), None)


def _answers(subject: Subject, fault: ObserverFault, trial: Trial) -> list[Moment]:
    return fault.build().run(trial.scenario, subject.queries)


def _agrees(subject: Subject, model: list[Moment], trial: Trial, kind: _Kind) -> bool:
    """Whether the target passes against the model. Where it left our observer, no choice excuses it."""
    own = _deviation(trial, kind)
    for each in deviations(subject.scheme, trial.scenario, model, trial.actual):
        if each.kind in (kind, _WRONG):
            return False
        if own is None or each.choice in ("", EDGE) or each.index > own.index:
            continue
        if each.query == STEP or (each.index, each.query) == (own.index, own.query):
            return False
    return True


def explains(subject: Subject, fault: ObserverFault, trial: Trial, kind: _Kind) -> bool:
    """Whether the trial has a deviation of this kind, which the model has too."""
    own = _deviation(trial, kind)
    if own is None:
        return False
    subject = subject.enough_for(own)
    return _agrees(subject, _answers(subject, fault, trial), trial, kind)


def _shows(subject: Subject, model: list[Moment], trial: Trial, kind: _Kind) -> bool:
    """Whether the model leaves our observer on this sequence."""
    return any(
        each.kind == kind for each in deviations(subject.scheme, trial.scenario, trial.expected, model)
    )


def _is_likely(subject: Subject, fault: ObserverFault, failing: Sequence[Trial], kind: _Kind) -> bool:
    """A quick test that rules out nearly all: it must explain the first of these on which it shows."""
    for trial in failing:
        own = _deviation(trial, kind)
        if own and trial.scenario.is_large == fault.of_counts:
            model = _answers(subject.enough_for(own), fault, trial)
            if _shows(subject, model, trial, kind):
                return _agrees(subject, model, trial, kind)
    return False


def _explained(subject: Subject, fault: ObserverFault, trials: Sequence[Trial], kind: _Kind) -> list[Trial]:
    """The trials that it explains. In each family where the fault would show, it must give every answer."""
    found = []
    for _, group in itertools.groupby(trials, lambda trial: trial.scenario.family):
        family = [t for t in group if not fault.needs_samples or t.scenario.samples <= _MOST_SAMPLES]
        pairs = [(trial, _answers(subject, fault, trial)) for trial in family]
        shows = any(_shows(subject, model, trial, kind) for trial, model in pairs)
        if shows and not all(_agrees(subject, model, trial, kind) for trial, model in pairs):
            return []
        found += [trial for trial in family if shows and _deviation(trial, kind)]
    return found


def _confirmations(subject: Subject, fault: ObserverFault, like: list[Trial], kind: _Kind, seed: int) -> int:
    """How many fresh sequences of the same families show the fault: 0 if too few, or if one refutes it."""
    small = [trial for trial in like if not trial.scenario.is_large]
    needed, shown = _FRESH if small else _FRESH_LARGE, 0
    chosen = (small or like)[:: max(len(small) // _FRESH, 1)]
    for attempt, old in zip(range(_FRESH_TRIES if small else needed), itertools.cycle(chosen)):
        family, number = old.scenario.family, old.scenario.number
        trial = subject.run(make_scenario(subject.scheme, subject.dtype, family, number, (seed, attempt)))
        if not _agrees(subject, _answers(subject, fault, trial), trial, kind):
            return 0
        shown += _deviation(trial, kind) is not None
        if shown == needed:
            return shown
    return 0


def find_causes(subject: Subject, trials: Sequence[Trial], seed: int) -> list[ObserverCause]:
    """No two explain the same deviation."""
    causes: list[ObserverCause] = []
    for kind in _EXPLAINED:
        failing = [trial for trial in trials if _deviation(trial, kind)]
        witnesses = list({trial.scenario.family: trial for trial in failing}.values())
        candidates = [
            (fault, _explained(subject, fault, trials, kind))
            for fault in (faults(subject.scheme) if failing else ())
            if _is_likely(subject, fault, witnesses, kind)
        ]
        taken: set[Trial] = set()
        for fault, explained in sorted(candidates, key=lambda pair: -len(pair[1])):
            is_new = explained and taken.isdisjoint(explained)
            if is_new and (fresh := _confirmations(subject, fault, explained, kind, seed)):
                causes.append(ObserverCause(fault, kind, tuple(explained), fresh))
                taken.update(explained)
    return causes

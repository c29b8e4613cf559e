"""From a failing sequence to a short one that fails in the same way."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from ...floats import Array, narrow, widen
from .judging import Deviation
from .sequences import SEARCHED_GROWTH, growth
from .steps import Step
from .trials import Subject, Trial

# The work allowed, in steps and not in seconds, so that a run finds the same sequence on any machine.
_BUDGET = 4000
_TRIAL_COST, _SEARCH_COST = 10, 100


def _gaps(length: int) -> Iterator[slice]:
    """Stretches to leave out: halves, then quarters, and so on down to an eighth, or to one."""
    size = length
    while size > max(length // 8, 1):
        size = (size + 1) // 2
        yield from (slice(start, start + size) for start in range(0, length, size))


def _coarser(values: Array, bits: int) -> Array:
    fraction, exponent = np.frexp(widen(values))
    with np.errstate(all="ignore"):
        rounded = np.ldexp(np.trunc(fraction * 2**bits) / 2**bits, exponent)
    return narrow(rounded, values.dtype)


def _simpler_values(step: Step, per_tensor: bool) -> Iterator[Array]:
    values = step.values
    if values is None or not values.size:
        return
    if per_tensor and values.ndim > 1:
        yield values.ravel()
    yield from (np.delete(values, gap, step.axis) for gap in _gaps(values.shape[step.axis]))
    for bits in (1, 2, 4, 8) if values.size <= 64 else ():
        if (rounded := _coarser(values, bits)).tobytes() != values.tobytes():
            yield rounded


def _simpler(steps: tuple[Step, ...], per_tensor: bool) -> Iterator[tuple[Step, ...]]:
    """Fewer steps first, then smaller ones."""
    yield from (steps[: gap.start] + steps[gap.stop :] for gap in _gaps(len(steps)))
    for index, step in sorted(enumerate(steps), key=lambda pair: -pair[1].samples):
        fewer = dict.fromkeys(n for n in (1, step.times // 2) if 0 < n < step.times)
        others = [dataclasses.replace(step, times=times) for times in fewer]
        others += [dataclasses.replace(step, then="")] * bool(step.then and step.samples)
        others += [dataclasses.replace(step, values=values) for values in _simpler_values(step, per_tensor)]
        yield from ((*steps[:index], other, *steps[index + 1 :]) for other in others)


def shrink(
    subject: Subject, trial: Trial, deviation: Deviation, keeps_cause: Callable[[Trial], bool]
) -> tuple[Trial, Deviation] | None:
    """The shortest found, and its deviation. None if the sequence does not fail again."""
    steps = trial.scenario.steps
    # Reading a result can change an observer, so the other queries may be needed after all.
    quick = _shrink(
        subject.enough_for(deviation), trial, deviation, steps[: deviation.index + 1], keeps_cause
    )
    return quick or _shrink(subject, trial, deviation, steps, keeps_cause)


def _shrink(
    subject: Subject,
    trial: Trial,
    deviation: Deviation,
    start: tuple[Step, ...],
    keeps_cause: Callable[[Trial], bool],
) -> tuple[Trial, Deviation] | None:
    budget, cost = _BUDGET, _TRIAL_COST + _SEARCH_COST * any(query.slow for query in subject.queries)
    # A histogram that appends bins would take any amount of memory after a tiny first batch.
    most_growth = max(growth(trial.scenario.steps), SEARCHED_GROWTH) if subject.scheme.has_grid else np.inf

    def attempt(steps: tuple[Step, ...]) -> tuple[Trial, Deviation] | None:
        if growth(steps) > most_growth:
            return None
        tried = subject.run(dataclasses.replace(trial.scenario, steps=steps))
        found = tried.like(deviation)
        is_alike = found and found.query == deviation.query and type(found.actual) is type(deviation.actual)
        return (tried, found) if found and is_alike and keeps_cause(tried) else None

    best = attempt(start)
    improved = best is not None and not trial.scenario.is_large  # those are short, and slow to run
    while best and improved:
        improved = False
        for steps in _simpler(best[0].scenario.steps[: best[1].index + 1], not subject.scheme.kept_axes):
            budget -= cost + sum(step.times for step in steps) // 4
            if budget < 0:
                break
            if better := attempt(steps):
                best, improved = better, True
                break
    return best

"""Where an observer's answers leave the expected ones, and whether that is wrong or only another choice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...compare.verdicts import Verdict
from ...floats import Array, bits_of
from ...observers.grid import GROWTH_LIMIT
from .driving import CHANGED_INPUT
from .schemes import ObserverScheme
from .steps import Moment, Reply, Scenario, Step

# Where libraries differ and chapter 5 only chooses. docs/observer-conformance.md has the exact conditions.
NOT_FINITE = "what a NaN or an infinity does"
EMPTY = "whether an empty batch is refused"
NO_DATA = "the results before any data"
OVERFLOW = "what follows when float32 overflows"
EXTREME = "a histogram at the ends of float32's range"
ONLY_ZEROS = "the bins while every sample has been zero"
GROWTH = "the bound on a histogram's bins"
EDGE = "the rounding of a bin's edge"

STEP = "the step"  # in place of a query's name, if the step itself raised or should have
_EDGE_ULPS = 2


@dataclass(frozen=True, eq=False)
class Deviation:
    """A reply after step `index` that is not the expected one. `choice` is set if the verdict is open."""

    index: int
    query: str
    expected: Reply
    actual: Reply
    verdict: Verdict
    choice: str = ""

    @property
    def kind(self) -> tuple[Verdict, str]:
        return self.verdict, self.choice


@dataclass
class Situation:
    """What the batches since the last reset held."""

    has_data: bool = False
    not_finite: bool = False
    first_amax: float = 0.0  # the first that is not zero
    amax: float = 0.0

    def add(self, step: Step) -> None:
        self.has_data |= step.samples > 0
        self.not_finite |= not np.isfinite(step.numbers).all()
        self.amax = max(self.amax, step.finite_amax)
        self.first_amax = self.first_amax or self.amax


def _within(expected: Array, actual: Array, distance: Array | float) -> bool:
    return expected.shape == actual.shape and bool((np.abs(expected - actual) <= distance).all())


def _grid_choice(scheme: ObserverScheme, seen: Situation, query: str, expected: Array, actual: Array) -> str:
    """The number of samples is never a choice, nor is a grid that holds them in the wrong bins."""
    if query == "samples":
        return ""
    if not seen.amax:
        return ONLY_ZEROS if query in ("hist", "edges") and not seen.not_finite else ""
    limit = GROWTH_LIMIT * scheme.settings["num_bins"]
    if scheme.settings["grid"] == "first_batch" and seen.amax > GROWTH_LIMIT * seen.first_amax:
        # Ours has merged its bins. One that has not has more of them, and an edge within one of ours.
        is_finer = (
            len(actual) > limit if len(expected) > 1 else _within(expected, actual, 2 * seen.amax / limit)
        )
        if is_finer:
            return GROWTH
    ulp = np.spacing(expected.astype(np.float32))
    return EDGE if query != "hist" and _within(expected, actual, _EDGE_ULPS * ulp) else ""


def _choice(scheme: ObserverScheme, seen: Situation, query: str, ours: Moment, actual: Reply) -> str:
    """The choice of ours that a difference comes from, or "" if it is wrong."""
    expected = ours.replies.get(query)
    if scheme.has_grid and isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        choice = _grid_choice(scheme, seen, query, expected, actual)
        if choice:
            return choice
    if seen.not_finite:
        return NOT_FINITE
    if not seen.has_data and not scheme.has_updates and query != STEP:
        return NO_DATA
    if scheme.counts and seen.amax and not 2.0**-100 < seen.amax < 2.0**100:
        return EXTREME
    basis = ours.replies.get("scale") if query == "zero_point" else expected
    return OVERFLOW if isinstance(basis, np.ndarray) and not np.isfinite(basis).all() else ""


def _verdict(expected: Reply, actual: Reply) -> Verdict:
    """Two exceptions are alike, whatever their words."""
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return Verdict.PASSED if type(expected) is type(actual) else Verdict.WRONG
    if np.array_equal(bits_of(expected), bits_of(actual)):
        return Verdict.PASSED
    return Verdict.SAME_VALUE if np.array_equal(expected, actual, equal_nan=True) else Verdict.WRONG


def deviations(
    scheme: ObserverScheme, scenario: Scenario, expected: Sequence[Moment], actual: Sequence[Moment]
) -> Iterator[Deviation]:
    """In order. They end at a step that only one side refused, since the two have then seen other data."""
    seen = Situation()
    for index, (step, ours, theirs) in enumerate(zip(scenario.steps, expected, actual, strict=True)):
        seen.add(step)
        if (ours.raised is None) != (theirs.raised is None) or theirs.raised == CHANGED_INPUT:
            is_empty = step.values is not None and not step.samples
            choice = EMPTY if is_empty else _choice(scheme, seen, STEP, ours, theirs.raised)
            choice = "" if theirs.raised == CHANGED_INPUT else choice
            verdict = Verdict.OPEN_CHOICE if choice else Verdict.WRONG
            yield Deviation(index, STEP, ours.raised, theirs.raised, verdict, choice)
            return
        if step.then == "reset":
            seen = Situation()
        for query in (name for name in theirs.replies if name in ours.replies):
            wanted, reply = ours.replies[query], theirs.replies[query]
            verdict = _verdict(wanted, reply)
            with np.errstate(all="ignore"):
                choice = _choice(scheme, seen, query, ours, reply) if verdict == Verdict.WRONG else ""
            if verdict != Verdict.PASSED:
                yield Deviation(
                    index, query, wanted, reply, Verdict.OPEN_CHOICE if choice else verdict, choice
                )


def first_of_each_kind(found: Iterable[Deviation]) -> list[Deviation]:
    """Up to the first that is wrong, since any later one may only follow from that."""
    firsts: dict[tuple[Verdict, str], Deviation] = {}
    for deviation in found:
        firsts.setdefault(deviation.kind, deviation)
        if deviation.verdict == Verdict.WRONG:
            break
    return list(firsts.values())

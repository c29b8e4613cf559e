"""The sequences of each level, in families. Every value comes from the seed, so another gives fresh ones."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...floats import FLOAT_TYPES, Array, float_dtype, narrow, widen
from ...vectors.draws import Draws
from .schemes import ObserverScheme
from .steps import Scenario, Step

SEARCHED_GROWTH = 3  # upstream's searches take time with the square of the number of bins

_CHANNELS = 3
_GAINS = np.array([0.5, -0.75, 0.3, -1, 0.04, 0])  # of the channels after the first


class Stimulus:
    """The batches of one sequence. Sizes are in a unit that is drawn for it."""

    def __init__(self, scheme: ObserverScheme, dtype: str, draws: Draws, number: int) -> None:
        self.scheme, self.dtype, self.draws, self.number = scheme, dtype, draws, number
        self.unit = self.between(1, 2) * 2.0 ** (self.below(9) - 6)
        self._kept, self._rank = self._axes(2 + self.below(2))

    def _axes(self, least: int) -> tuple[set[int], int]:
        """The channels' axes, in the lowest rank that holds them apart and has one more."""
        axes = set(self.scheme.kept_axes)
        for rank in itertools.count(max(least, len(axes) + 1)):
            kept = {axis % rank for axis in axes if -rank <= axis < rank}
            if len(kept) == len(axes):
                break
        return kept, rank

    def below(self, limit: int) -> int:
        return int(self.draws.below(limit, 1)[0])

    def uniform(self, count: int, low: float, high: float) -> Array:
        return low + (high - low) * (self.draws.below(2**40, count) / 2**40)

    def between(self, low: float, high: float) -> float:
        return float(self.uniform(1, low, high)[0])

    def bell(self, top: float = 1, count: int = 0) -> Array:
        """Values of both signs that thin out toward the largest, whose size is `top`."""
        count = count or 4 + self.below(60)
        values = self.uniform(count, -1, 1) * self.uniform(count, 0, 1) * self.uniform(count, 0, 1)
        found: Array = values * (top / np.abs(values).max())
        return found

    def among(self, special: float, values: Array) -> Array:
        """`values` with one more: last, first or anywhere, in turn."""
        place = (len(values), 0, self.below(len(values)))[self.number % 3]
        return np.insert(values, place, special)

    def step(self, values: Array | Sequence[float], *, unit: float = 0, repeats: Sequence[int] = ()) -> Step:
        """A batch of these values. Further channels have them in another order and size."""
        with np.errstate(all="ignore"):
            row = np.asarray(values, np.float64) * (unit or self.unit)
            if self._kept:
                batch, axis = self._in_channels(row)
            else:
                rows = math.gcd(len(row), 6) if len(row) and not repeats else 1
                batch, axis = row if rows == 1 else row.reshape(rows, -1), 0
        typed = narrow(widen(batch), float_dtype(self.dtype)).copy()
        return Step(typed, repeats=tuple(repeats) or None, axis=axis)

    def _in_channels(self, row: Array) -> tuple[Array, int]:
        axis = max(set(range(self._rank)) - self._kept)
        shape = [_CHANNELS if i in self._kept else 1 for i in range(self._rank) if i != axis]
        gains = [1, *self.draws.choose(_GAINS, math.prod(shape) - 1)]
        rows = np.stack([np.roll(row, shift) * gain for shift, gain in enumerate(gains)])
        return np.moveaxis(rows.reshape(*shape, len(row)), -1, axis), axis

    def bells(self, *tops: float) -> list[Step]:
        return [self.step(self.bell(top)) for top in tops]

    def ended(self, *tops: float) -> list[Step]:
        """Batches that each end a step."""
        return [dataclasses.replace(step, then="update") for step in self.bells(*tops)]

    def zeros(self) -> Step:
        return self.step(np.zeros(1 + self.below(8)))

    def around(self, step: Step) -> list[Step]:
        """`step` after a batch, before one, or between two, in turn."""
        first, last = self.bells(1, self.between(0.5, 2))
        return ([first, step, last], [step, last], [first, step, step, last])[self.number % 3]


def _plain(s: Stimulus) -> list[Step]:
    return s.bells(1, *s.uniform(1 + s.number % 4, 0.4, 1.2))


def _one_sign(s: Stimulus) -> list[Step]:
    sign = (1, -1)[s.number % 2]
    return [s.step(sign * s.uniform(2 + s.below(30), 0.3, 1)) for _ in range(1 + s.below(3))]


def _constant(s: Stimulus) -> list[Step]:
    value = (1, -1)[s.number % 2]
    return [s.step([value]), s.step([value] * 6), *s.bells(s.between(0.5, 2))]


def _growing(s: Stimulus) -> list[Step]:
    factors = ([1.5, 2], s.uniform(3, 1.01, 1.3), [2, 2, 2], s.uniform(4, 1.1, 1.9))[s.number % 4]
    return s.bells(1, *np.cumprod(factors))


def _shrinking(s: Stimulus) -> list[Step]:
    return [s.step(s.uniform(12, 0.5, 1)), *s.bells(s.between(0.1, 0.4), s.between(0.001, 0.01))]


def _outlier(s: Stimulus) -> list[Step]:
    size = s.between(20, 40) * (1, -8, -0.25, 8)[s.number % 4]
    return s.around(s.step(s.among(size, s.bell())))


def _long_tail(s: Stimulus) -> list[Step]:
    """Enough samples for percentile 99.99, and the searches, to cut some off."""
    first, second = s.step(s.bell(1, 12000)), s.step(s.bell(s.between(0.8, 1.5), 9001))
    return [dataclasses.replace(first, then="search"), second]


def _signed_zeros(s: Stimulus) -> list[Step]:
    zeros = ([0.0, -0.0], [-0.0, 0.0])[s.number % 2]
    return [*s.bells(1)[: s.scheme.counts], s.step(zeros[:1]), s.step(zeros[1:]), s.step(zeros)]


def _extreme(s: Stimulus) -> list[Step]:
    """Subnormals, or values up to the largest. One sequence never has both, which no histogram could hold."""
    mantissa, emax = FLOAT_TYPES[s.dtype]
    unit = (2.0 ** (1 - emax), (2 - 2.0**-mantissa) * 2.0**emax)[s.number % 2]
    return [s.step(s.bell(top), unit=unit) for top in (0.75, 1)]


def _tie(s: Stimulus) -> list[Step]:
    """A range whose zero point is a tie, above an even code and an odd one in turn, if the type holds one."""
    ours, tries = s.scheme.build(), 4096
    span = ours.quant_max - ours.quant_min
    halves = 2 * s.draws.below(min(span, 2**20), tries).astype(np.int64) + 1
    parts = np.stack([halves, 2 * span - halves]) // np.gcd(halves, 2 * span)
    ends = parts * (1 + s.draws.below(15, tries)) / 2.0 ** span.bit_length()
    below, above = widen(narrow(widen(ends), float_dtype(s.dtype)))
    with np.errstate(all="ignore"):
        best = np.argmax(below / ((above + below) / np.float32(span)) % 2 == 0.5 + s.number % 2)
    return [s.step([-below[best], above[best]], unit=1)]


def _reset(s: Stimulus) -> list[Step]:
    before, after = s.bells(1, s.between(1.5, 2.5)), s.bells(s.between(0.25, 0.5), s.between(0.2, 0.6))
    return [*before, Step(then="reset"), *after]


def _idle(s: Stimulus) -> list[Step]:
    """Steps with no batch, until a peak would have left the window."""
    wait = s.scheme.settings["amax_history_len"] if s.number % 2 == 0 else 1
    return [*s.ended(1), Step(then="update", times=wait), *s.ended(0.25, 0.125)]


def _shared_step(s: Stimulus) -> list[Step]:
    """The largest batch of each step is not its last."""
    return [*s.bells(1), *s.ended(0.5), *s.bells(0.75, 2), *s.ended(1.5)]


def _window(s: Stimulus) -> list[Step]:
    """A peak, and then each step around the one at which it leaves the window."""
    wait = max(s.scheme.settings["amax_history_len"] - 3, 1)
    quiet = dataclasses.replace(s.step(s.bell(0.01, 2)), then="update", times=wait)
    return [*s.ended(1), quiet, *s.ended(*s.uniform(5, 0.02, 0.5))]


def _many(s: Stimulus) -> list[Step]:
    """Three batches, each many times over, so that roundings add up."""
    return [dataclasses.replace(step, times=20 + s.below(20)) for step in s.bells(1, 0.6, 1.1)]


def _mixed(s: Stimulus) -> list[Step]:
    """Batches of several kinds. The first is never of zeros, so that a fault there hides nothing here."""
    steps = s.bells(1)
    for _ in range(1 + s.below(5)):
        top = s.between(0.05, 2.5)
        kinds = (s.bell(top), s.bell(top, 300), s.uniform(7, top / 2, top), np.rint(s.bell(8)) / 8, [-top])
        steps.append(s.step(kinds[s.below(len(kinds))]))
    return steps


def _past_2_24(s: Stimulus) -> list[Step]:
    """One value over 2^24 times, in one batch or in three. If that count stalls, the percentile moves."""
    low, count = s.between(0.2, 0.6), 2**24 + 2**22 + 2 * s.below(1000) + 1
    share = 1 - (s.scheme.settings.get("percentile") or 99.99) / 100
    tail = max(round(min(share / max(1 - share, 0.5), 1) * 1.12 * 2**24), 1)
    if s.scheme.kept_axes:
        count, tail = count // _CHANNELS ** len(set(s.scheme.kept_axes)), 1
    if s.number % 2 == 0:
        return [s.step([low, 1], repeats=(count, tail))]
    return [s.step([low, 1], repeats=(2**24, 1)), *[s.step([low] * 3)] * 2]


def _past_2_31(s: Stimulus) -> list[Step]:
    """The same batch until one value has come over 2^31 times."""
    rows = (2**24 - 2 * s.below(1000)) // _CHANNELS ** len(set(s.scheme.kept_axes))
    step = s.step([s.between(0.2, 0.6), 1], repeats=(rows, 1024))
    return [dataclasses.replace(step, times=130), *s.bells(1.5)]


@dataclass(frozen=True)
class Family:
    """`counts`: the number of its sequences at each of the three levels."""

    words: str
    make: Callable[[Stimulus], list[Step]]
    counts: tuple[int, int, int] = (1, 4, 24)
    suits: Callable[[ObserverScheme], bool] = lambda scheme: True


FAMILIES = {
    "plain": Family("a few batches of like size", _plain),
    "one-sign": Family("data on one side of zero", _one_sign, (2, 4, 24)),
    "constant": Family("batches of one value", _constant, (1, 2, 12)),
    "growing": Family("a range that grows", _growing, (2, 4, 24)),
    "shrinking": Family("a range that shrinks", _shrinking, (1, 2, 12)),
    "outlier": Family("outliers of 5 to 320 times the range", _outlier, (2, 6, 24)),
    "long-tail": Family("batches of thousands of samples", _long_tail, (1, 2, 12)),
    "zeros": Family("batches of zeros", lambda s: s.around(s.zeros()), (2, 3, 12)),
    "signed-zeros": Family("zeros of both signs", _signed_zeros, (1, 2, 2)),
    "empty": Family("empty batches", lambda s: s.around(s.step([])), (2, 3, 12)),
    "no-data": Family("results before any batch", lambda s: [Step(then="search"), *s.bells(1)], (1, 1, 1)),
    "nan": Family("NaN", lambda s: s.around(s.step(s.among(math.nan, s.bell(1.5)))), (2, 3, 12)),
    "infinity": Family(
        "infinities",
        lambda s: s.around(s.step(s.among(math.inf * (-1) ** s.number, s.bell(1.5)))),
        (2, 3, 12),
    ),
    "extreme": Family("subnormals and the largest values", _extreme, (2, 2, 12)),
    "tie": Family("ties in the zero point", _tie, (2, 4, 12), lambda scheme: scheme.rounds_zero_point),
    "reset": Family("a reset", _reset, (1, 2, 12)),
    "idle": Family("steps with no batch", _idle, (2, 2, 4), lambda scheme: scheme.has_updates),
    "shared-step": Family("steps of several batches", _shared_step, suits=lambda scheme: scheme.has_updates),
    "window": Family("a peak that leaves the window", _window, (1, 2, 4), lambda scheme: scheme.has_updates),
    "many": Family("60 batches or more", _many, (0, 1, 6)),
    "mixed": Family("batches of random kinds", _mixed, (3, 24, 400)),
    "past-2^24": Family("counts past 2^24", _past_2_24, (0, 2, 4)),
    "past-2^31": Family("counts past 2^31, over 130 batches", _past_2_31, (0, 0, 1)),
}


def _with_updates(steps: list[Step], s: Stimulus) -> Iterator[Step]:
    """Most batches end their step, and the last one does."""
    for step in steps:
        ends = step.values is not None and (step is steps[-1] or step is steps[0] or s.below(3) > 0)
        yield dataclasses.replace(step, then="update") if ends else step


def growth(steps: Sequence[Step]) -> float:
    """The most by which an amax exceeds the first one since a reset that is not zero."""
    most, first = 1.0, 0.0
    for step in steps:
        amax = step.finite_amax
        first = 0 if step.then == "reset" else first or amax
        most = max(most, amax / first) if first else most
    return most


def make_scenario(scheme: ObserverScheme, dtype: str, family: str, number: int, seed: object) -> Scenario:
    stimulus = Stimulus(scheme, dtype, Draws(f"observe {seed} {family} {number}"), number)
    steps = FAMILIES[family].make(stimulus)
    if scheme.has_updates and not any(step.then == "update" for step in steps):
        steps = list(_with_updates(steps, stimulus))
    is_large = any(step.repeats for step in steps)
    searched = not scheme.has_grid or (growth(steps) <= SEARCHED_GROWTH and not is_large)
    return Scenario(family, number, tuple(steps), searched)

"""torch.ao's histogram: a fixed number of bins from the least sample to the greatest (§5.18, §5.19)."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from ..backend import Backend
from ..errors import InvalidValueError
from ..floats import FLT_MAX, Array, widen
from ..ops import run_on
from ..reference import units
from ..reference.statistics import Bins, lower, upper
from . import extremes
from .checks import StateError

MAX_BINS = 2**20

_PARTS = 16  # of an old bin, when the range grows
_LANES, _VECTORS, _RUN = 8, 4, 16  # of a sum


def _in_order(terms: Array) -> Array:
    """The sum along the first axis, one term after another."""
    return np.add.accumulate(terms)[-1] if len(terms) else np.zeros(terms.shape[1:], np.float32)


def total(terms: Array) -> np.float32:
    """The sum of a row of float32, in the order of §5.18."""
    lanes = _LANES if len(terms) >= _LANES else 1
    vectors = terms[: len(terms) // lanes * lanes].reshape(-1, lanes)
    rows = vectors[: len(vectors) // _VECTORS * _VECTORS].reshape(-1, _VECTORS, lanes)
    sums = np.zeros((_VECTORS, lanes), np.float32)
    while len(rows):
        whole = len(rows) // _RUN * _RUN
        sums += _in_order(rows[whole:])
        rows = _in_order(rows[:whole].reshape(-1, _RUN, _VECTORS, lanes).swapaxes(0, 1))
    left_over = vectors[len(vectors) // _VECTORS * _VECTORS :]
    vector = _in_order(np.concatenate([sums[:1], left_over, sums[1:]]))
    return np.float32(_in_order(np.concatenate([terms[vectors.size :], vector])))


def _points(low: np.float32, high: np.float32, steps: int) -> Array:
    """`steps` + 1 evenly spaced points, each one fused multiply-add from the nearer end."""
    step, j = np.float64((high - low) / np.float32(steps)), np.arange(steps + 1)
    forward = j < (steps + 1) // 2
    terms = np.where(forward, low, high), step * np.where(forward, j, j - steps)
    return widen(units.total(np.stack(terms)))


def _counted_range(low: np.float32, high: np.float32) -> tuple[np.float32, np.float32]:
    """Where the bins begin and end. A range of one value is widened, as its bins would have no width."""
    if low != high:
        return low, high
    limit = np.float32(FLT_MAX)
    return min(low - 1, np.nextafter(low, -limit)), max(high + 1, np.nextafter(high, limit))


def _count(x: Array, count: int, low: np.float32, high: np.float32, backend: str) -> Array:
    begin, end = _counted_range(low, high)
    bins = Bins(count, np.float32(count), end - begin)

    def work(on: Backend, array: Array) -> Array:
        if hasattr(on, "shifted_histogram"):
            return on.shifted_histogram(array, bins, begin)
        return Backend.shifted_histogram(on, array, bins, begin)  # a backend need not subclass `Backend`

    return run_on(backend, x, work).astype(np.float32)


def _fits(count: int, low: np.float32, high: np.float32) -> bool:
    begin, end = _counted_range(low, high)
    return math.isfinite((end - begin) * np.float32(count))


@dataclass(frozen=True, eq=False)
class Spread:
    """float32 counts in equal bins from `low` to `high`, which are +inf and -inf before any sample."""

    counts: Array
    low: np.float32
    high: np.float32

    @classmethod
    def checked(cls, counts: Array, low: Array, high: Array, bins: int, whose: str) -> "Spread":
        """From float32 arrays that a caller may have set or stored."""
        if counts.shape != (bins,):
            raise StateError(f"{whose} histogram has shape {counts.shape}, but the observer has {bins} bins")
        if low.ndim or high.ndim:
            raise StateError(f"{whose} min_val and max_val must be numbers, not {low.shape} and {high.shape}")
        if not (counts.min() >= 0 and counts.max() < 2.0**100):
            raise StateError(f"{whose} histogram has a count that is negative, NaN or too large")
        found = cls(counts, np.float32(low), np.float32(high))
        with np.errstate(all="ignore"):
            if not (found.is_empty or (low <= high and _fits(bins, found.low, found.high))):
                raise StateError(f"{whose} histogram cannot reach from min_val {low} to max_val {high}")
        return found

    @property
    def is_empty(self) -> bool:
        return bool(self.low == np.inf and self.high == -np.inf)

    def _moved(self, low: np.float32, high: np.float32) -> Array:
        """The same samples in bins from `low` to `high`, a range that holds the present one."""
        count = len(self.counts)
        if self.is_empty:
            return np.zeros(count, np.float32)
        if (low, high) == (self.low, self.high):
            return self.counts
        if self.low == self.high:
            return _count(np.array([self.low]), count, low, high, "numpy") * total(self.counts)
        width = (self.high - self.low) / np.float32(count * _PARTS)
        middles = _points(self.low, self.high, count * _PARTS)[:-1] + np.float32(0.5) * width
        edges = np.sort(_points(low, high, count))  # a subnormal step can put them out of order
        places = (np.searchsorted(edges, middles, "right") - 1).clip(0, count - 1)
        moved = np.zeros(count, np.float32)
        np.add.at(moved, places, np.repeat(self.counts, _PARTS) / np.float32(_PARTS))
        return moved

    def plus(self, x: Array, backend: str) -> "Spread":
        """With the finite elements of a non-empty batch too."""
        least, greatest = (end.item() for end in extremes.min_max(x, (), backend))
        if math.isnan(least):
            raise InvalidValueError("the batch holds a NaN, which a histogram cannot count")
        if math.isinf(least) or math.isinf(greatest):
            warnings.warn("the batch holds an infinity, which the histogram leaves out", stacklevel=3)
            least, greatest = extremes.finite_min_max(x, backend)
            if least > greatest:
                return self
        count = len(self.counts)
        with np.errstate(all="ignore"):
            least, greatest = lower(float(self.low), least), upper(float(self.high), greatest)
            low, high = np.float32(least), np.float32(greatest)
            if not _fits(count, low, high):
                raise InvalidValueError(
                    f"the batch takes the range to {least:g} and {greatest:g}, "
                    f"which is too wide for {count} bins in float32"
                )
            return Spread(self._moved(low, high) + _count(x, count, low, high, backend), low, high)

"""A histogram of |x| whose range grows with the data (§5.8, §5.9)."""

import math
from dataclasses import dataclass

import numpy as np

from ..floats import FLT_MAX, Array, widen
from ..reference.statistics import Bins

GRIDS = ("first_batch", "binary")

# The first-batch grid has at most this many times `num_bins` bins.
GROWTH_LIMIT = 16


def _round(value: float) -> float:
    """`value` rounded to float32's 24 bits, with no limit on the exponent."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(float(np.float32(fraction)), exponent)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts in bins of `width` that reach from 0 to `top`. Both are 0 while every sample has been."""

    counts: Array
    width: float = 0.0
    top: float = 0.0

    @property
    def edges(self) -> Array:
        """Edge j is j * width, as a float32 and never infinite."""
        return widen(np.minimum(np.arange(len(self.counts) + 1) * self.width, FLT_MAX))

    def plus(self, counts: Array) -> "Histogram":
        return Histogram(self.counts + counts, self.width, self.top)

    def regrid(self, count: int, width: float, top: float) -> "Histogram":
        """The same samples in `count` bins, whose width is a power of two times the present one."""
        doublings = math.frexp(width / self.width)[1] - 1 if self.width else 63
        counts = np.zeros(count, np.int64)
        np.add.at(counts, np.arange(len(self.counts), dtype=np.int64) >> min(doublings, 63), self.counts)
        return Histogram(counts, width, top)

    def covering(self, amax: float, grid: str, num_bins: int) -> "Histogram":
        """The same samples, in a grid that has room for `amax`."""
        if amax == 0:
            return self
        if grid == "binary":
            # Strictly above: a sample on the top edge would belong to another bin once the grid has grown.
            width = max(math.ldexp(1, math.frexp(amax / num_bins)[1]), self.width)
            return self if width == self.width else self.regrid(num_bins, width, num_bins * width)
        if not self.width:
            return self.regrid(num_bins, _round(amax / num_bins), amax)
        if amax <= self.top:
            return self
        width = self.width
        while _round(amax / width) > GROWTH_LIMIT * num_bins:
            width *= 2
        count = math.ceil(_round(amax / width))
        return self.regrid(count, width, _round(count * width))

    def bins(self, grid: str, skip_zeros: bool) -> Bins:
        """How a backend counts into this grid."""
        count = len(self.counts)
        factor, divisor = (1, self.width) if grid == "binary" else (count, self.top)
        # Scaling both by a power of two changes no rounding, and keeps every step within float32's range.
        shift = 2.0**-64 if divisor > 2.0**64 else 2.0**64 if divisor < 2.0**-64 else 1
        return Bins(count, np.float32(factor * shift), np.float32(divisor * shift or 1), skip_zeros)

    def problem(self, grid: str, num_bins: int) -> str | None:
        """Why a calibrator with these settings cannot have made this histogram, or None."""
        count = len(self.counts)
        if (self.counts < 0).any() or self.counts.sum(dtype=np.float64) >= 2.0**62:
            return "its counts are negative or too large"
        if not num_bins <= count <= (num_bins if grid == "binary" else GROWTH_LIMIT * num_bins):
            return f"it has {count} bins"
        if self.width == self.top == 0:
            return "it has counts but no bin width" if self.counts[1:].any() or count != num_bins else None
        if not (2.0**-180 < self.width < 2.0**130 and self.width == _round(self.width)):
            return f"its bin width is {self.width}"
        if grid == "binary" and math.frexp(self.width)[0] != 0.5:
            return f"its bin width {self.width} is not a power of two"
        if not (math.isclose(self.top, count * self.width, rel_tol=2**-23) and self.top < 2.0**130):
            return f"{count} bins of width {self.width} do not reach to {self.top}"
        return None

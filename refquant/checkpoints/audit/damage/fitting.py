"""What a tool may have done to the weights before it rounded them, fitted to a tile.

It may rescale rows and columns, clip the largest weights, prune any, and add noise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....floats import Array
from ..candidates import TOLERANCE
from .tiles import Tile, energy, median, quantile

# A clipped weight is stored as more than this part of the largest value near it, however that rounds.
CLIPPED = 0.7
# No tool rescales a whole matrix by more than this.
MOST_RESCALED = 64
# The standard deviation of normal noise, over the median of its magnitude.
SIGMA = 1.48
# Weights are clipped alike in a block, or in this many columns of a wider one.
_CLIP_GROUP = 128
_ONE, _NAN = np.float32(1), np.float32("nan")


@dataclass
class Signs:
    """How well the stored signs agree with the original's: 1 if all do, and about 0 by chance.

    No scale, rescaling, clipping or pruning changes a sign, so this needs no fit.
    """

    rows: Array
    columns: Array
    overall: float
    telling: bool  # whether the original has enough of both signs

    @classmethod
    def of(cls, tile: Tile) -> "Signs":
        weights = np.abs(tile.x)
        weights /= np.maximum(weights.mean(axis=1, keepdims=True), np.float32(1e-30))
        np.minimum(weights, _ONE, out=weights)
        weights *= ~tile.zero
        signed, total = np.copysign(weights, tile.x), float(weights.sum())
        votes = np.copysign(weights, tile.x * tile.y)
        rows, columns = (votes.sum(axis) / weights.sum(axis) for axis in (1, 0))
        telling = total >= 32 and abs(float(signed.sum())) < 0.8 * total
        return cls(rows, columns, float(votes.sum()) / (total or 1), telling)

    @property
    def related(self) -> bool:
        """Whether a good part of the tile follows from the original."""
        lines = [
            line for line, other in ((self.rows, self.columns), (self.columns, self.rows)) if len(other) > 31
        ]
        return not self.telling or max([self.overall, *(quantile(line, 0.95) - 0.25 for line in lines)]) > 0.5

    def following(self, lines: Array, part: float) -> Array:
        """The rows or columns that agree at least `part` as well as the best ones."""
        return lines > part * quantile(lines, 0.95) if self.telling else ~np.isnan(lines)


@dataclass
class Factors:
    """A factor for each row or each column, and how far rounding and noise may have moved it."""

    values: Array
    tolerance: Array  # relative; infinite where nothing is known


def _near_the_largest(tile: Tile, y: Array) -> Array:
    starts = np.union1d(tile.column_starts, np.arange(0, y.shape[1], _CLIP_GROUP))
    widths = np.diff(starts, append=y.shape[1])
    if (widths == widths[0]).all() and widths[0] <= 32:  # numpy is slow to reduce along a short last axis
        groups = np.ascontiguousarray(y.reshape(-1, widths[0]).T)
        extremes = [f.reduce(groups).reshape(len(y), -1) for f in (np.maximum, np.minimum)]
    else:
        extremes = [f.reduceat(y, starts, 1) for f in (np.maximum, np.minimum)]
    high, low = (np.repeat(extreme * np.float32(CLIPPED), widths, 1) for extreme in extremes)
    found: Array = ((y >= high) & (y > 0)) | ((y <= low) & (y < 0))
    return found


def _some(count: int, wanted: int) -> slice:
    """About `wanted` of `count`, with an odd step so as to keep none with blocks."""
    return slice(None, None, count // wanted | 1)


def _factors_may_help(tile: Tile) -> bool:
    """Whether factors for the rows and columns would remove a good part of the error. It is a quick test."""
    x, error = tile.x, tile.y - tile.x
    sums = ((np.einsum(axes, x, error), np.einsum(axes, x, x)) for axes in ("ij,ij->i", "ij,ij->j"))
    return not 8 * sum(float(np.nansum(xe * xe / xx)) for xe, xx in sums) < energy(error)


def left_by_rescaling(x: Array, y: Array, axes: tuple[int, ...]) -> float:
    """The energy of y - x, after least squares has scaled each line of y along each of these axes in turn."""
    for axis in axes:
        factors = (x * y).sum(axis, keepdims=True) / (y * y).sum(axis, keepdims=True)
        y = y * np.nan_to_num(factors, posinf=0, neginf=0)
    return energy(y - x)


class Fit:
    """The stored values as `expected` plus `residual`. `expected` is the original, rescaled."""

    def __init__(self, tile: Tile, signs: Signs) -> None:
        self.tile = tile
        # Of a rounding error, in steps. Weights of one sign may all be alike, and then all round one way.
        self.variance = 1 / 12 if signs.telling else 1 / 2
        height, width = tile.x.shape
        self.good_rows, self.good_columns = (
            signs.following(signs.rows, 0.5),
            signs.following(signs.columns, 0.25),
        )
        self.rows, self.columns = (
            Factors(np.ones(n, np.float32), np.full(n, np.inf)) for n in (height, width)
        )
        self._large = _near_the_largest(tile, tile.y)
        if signs.related and _factors_may_help(tile):
            self._start()
            if np.ptp(self.columns.values) > 0.5:  # clipping may have come before the rescaling
                self._large |= _near_the_largest(tile, tile.y / self.columns.values)
            self._refine()
            self._refine()
        elif signs.related:
            self.rows.tolerance[self.good_rows] = 0
        self._update()

    def _set(self, factors: Factors, values: Array, good: Array) -> None:
        """A line that does not follow from the original has no factor of its own."""
        good = good & np.isfinite(values) & (values != 0)
        factors.values = np.where(good, values, np.float32(quantile(values[good]) or 1))
        factors.tolerance = np.where(good, factors.tolerance, np.inf)

    def _start(self) -> None:
        """By medians, which no few wrong values can move."""
        tile = self.tile
        ratios = np.where(tile.zero | (tile.x == 0), _NAN, tile.y / tile.x)
        ratios[~self.good_rows] = _NAN
        rows, columns = _some(len(ratios), 96), _some(ratios.shape[1], 192)
        self._set(self.columns, median(ratios[rows], 0), self.good_columns)
        self._set(self.rows, median(ratios[:, columns] / self.columns.values[columns], 1), self.good_rows)
        self._set(self.columns, median(ratios[rows] / self.rows.values[rows, None], 0), self.good_columns)

    def _update(self) -> None:
        tile = self.tile
        self.expected = tile.x * self.columns.values
        self.expected *= self.rows.values[:, None]
        self.residual = tile.y - self.expected
        pruned = tile.zero & (np.abs(self.expected) > tile.step)
        self.used = ~(
            pruned | (self._large & (self.residual * tile.y < 0) & (np.abs(self.residual) > tile.step / 2))
        )
        self.residual *= self.used

    def row_noise(self) -> Array:
        """The standard deviation of each row's residual, were it normal."""
        some = _some(self.residual.shape[1], 192)
        counted = self.used[:, some] & self.good_columns[some] & ~self.tile.zero[:, some]
        return np.nan_to_num(SIGMA * median(np.where(counted, np.abs(self.residual[:, some]), _NAN), 1))

    def _refine(self) -> None:
        """A round of least squares, in which a value counts the less the further off it is."""
        self._update()
        variance = (
            np.square(self.tile.step) + np.square(self.residual) + np.square(2 * self.row_noise())[:, None]
        )
        weights = self.expected * self.used / variance
        weights[~self.good_rows] = 0
        information, moments = weights * self.expected, weights * self.residual
        self.columns.tolerance = 1.2 / np.sqrt(information.sum(0))
        change = np.nan_to_num(moments.sum(0) / information.sum(0), posinf=0, neginf=0)
        self.rows.tolerance = 1.2 / np.sqrt(information.sum(1))
        rows = self.rows.values * (
            1 + (moments.sum(1) - np.einsum("ij,j->i", information, change)) / information.sum(1)
        )
        self._set(self.columns, self.columns.values * (1 + change), self.good_columns)
        middle = np.float32(quantile(np.abs(self.columns.values)) or 1)
        self.columns.values /= middle
        self._set(self.rows, rows * middle, self.good_rows)

    def relative_noise(self, residual: Array) -> float:
        """Of the larger weights. Tuning may move a weight in proportion to its size."""
        some = _some(residual.size, 2**13)
        good = self.used & self.good_rows[:, None] & self.good_columns
        sizes, errors = (
            np.abs(values.reshape(-1)[some][good.reshape(-1)[some]]) for values in (self.expected, residual)
        )
        large = sizes > quantile(sizes, 0.7)
        return SIGMA * quantile(errors[large] / sizes[large])

    @cached_property
    def rounding(self) -> float:
        """The energy that rounding alone leaves in the residual, with room for the largest step's."""
        steps = self.tile.step * self.used
        return energy(steps) * self.variance + float(steps.max()) ** 2

    def _rows_explain_it(self) -> bool:
        """Whether several values agree on a factor for each row, as nearly as tuning leaves them."""
        tile = self.tile
        least = energy(tile.rounded - tile.x) + tile.x.size * TOLERANCE**2
        return left_by_rescaling(tile.x, tile.y, (1,)) <= 4 * least and int((~tile.zero).sum()) >= 4

    @property
    def has_rescaled_columns(self) -> bool:
        """Whether too few columns are left, or rounded too coarsely, to show a factor of the whole."""
        if not self.has_evidence and not self._rows_explain_it():
            return True
        known = np.isfinite(self.columns.tolerance)
        logs, tolerance = np.abs(np.log(np.abs(self.columns.values[known]))), self.columns.tolerance[known]
        coarse = quantile(tolerance) * len(self.rows.values) ** 0.5 > 3 and logs.max() > 1
        return quantile(logs / np.maximum(tolerance, 0.01), 0.75) > 1 or bool(coarse)

    @cached_property
    def has_evidence(self) -> bool:
        """Whether there are many more values than the fit has factors. A zero that stays one fits any."""
        count = int(np.count_nonzero(self.used & ((self.tile.x != 0) | ~self.tile.zero)))
        return min(self.residual.shape) >= 8 and count >= 128 + 3 * sum(self.residual.shape)

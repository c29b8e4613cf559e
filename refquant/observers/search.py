"""Choosing an amax from a histogram: percentile, entropy and mse (§5.10 to §5.12).

`counts` always ends with the last occupied bin.
"""

import math
from collections.abc import Callable

import numpy as np

from ..floats import Array
from ..formats import FORMATS, Cast, Format
from ..reference import casts
from ..reference.statistics import TINY
from ..tiling import PIECE

# Divergences this close are a tie. It is far above their rounding error, so the choice is the same with any
# order of summation and any logarithm.
ENTROPY_TIE = 2.0**-36


def _prefix(values: Array) -> Array:
    """Entry i is the sum of the first i values."""
    return np.concatenate([np.zeros(1, values.dtype), np.cumsum(values)])


def _in_batches(function: Callable[[Array], Array], candidates: Array, cost: int) -> Array:
    """`function` of a column of candidates, in batches that keep its `cost`-wide temporaries small."""
    step = max(PIECE // cost, 1)
    parts = [function(candidates[start : start + step, None]) for start in range(0, len(candidates), step)]
    return np.concatenate(parts) if parts else np.zeros(0)


def _log(counts: Array) -> Array:
    """ln of a count or of a mean of occupied bins, and 0 for 0: such a term always has the weight 0."""
    logs: Array = np.log(np.maximum(counts, 1))
    return logs


def percentile_edge(counts: Array, percentile: float) -> int:
    """The index of the edge that §5.10 chooses."""
    return int(np.searchsorted(np.cumsum(counts / counts.sum()), percentile / 100))


def _divergences(h: Array, cuts: Array, groups: int) -> Array:
    """D for cuts whose last bin is occupied.

    Q is constant within a group, so running sums give D in one step for each group, not for each bin.
    """
    mass, occupied, own = _prefix(h), _prefix((h > 0).astype(np.int64)), _prefix(h * _log(h))
    total, last = mass[-1], h[cuts - 1]
    tail = total - mass[cuts]

    def grouped(cut: Array) -> Array:
        starts = -(-np.arange(groups + 1) * cut // groups)
        sums = np.diff(mass[starts])
        log_mean = _log(sums / np.maximum(np.diff(occupied[starts]), 1))
        found: Array = (sums * log_mean).sum(1) + (total - mass[cut[:, 0]]) * log_mean[:, -1]
        return found

    p_log_q = own[cuts] + tail * _log(last)  # right where each bin is a group of its own
    p_log_q[cuts > groups] = _in_batches(grouped, cuts[cuts > groups], groups)
    p_log_p = own[cuts - 1] + (last + tail) * _log(last + tail)
    divergences: Array = (p_log_p - p_log_q) / total + np.log(mass[cuts] / total)
    return divergences


def entropy_edge(counts: Array, groups: int, start_bin: int, stride: int) -> int:
    """The index of the edge that §5.11 chooses."""
    if len(counts) == 1:
        return 1
    h = counts.copy()
    h[0] = h[1]
    cuts = np.arange(start_bin, len(h) + 1, stride)
    for samples in (counts, h):
        cuts = cuts[2 * _prefix(samples)[cuts] >= samples.sum()]
    finite = cuts[h[cuts - 1] > 0]
    if len(finite) == 0:
        return int(cuts[-1]) if len(cuts) else len(h)
    divergences = _divergences(h, finite, groups)
    return int(finite[divergences <= divergences.min() + ENTROPY_TIE][-1])


def _fake_quantize(centres: Array, amax: Array, target: int | Format) -> Array:
    """F of §5.12. An integer `target` is M."""
    if isinstance(target, Format):
        scale = (1 / amax) * np.float32(target.max)
        rounded = casts.decode(casts.encode(centres * scale, Cast(target)), target)
    else:
        scale = np.float32(target) / amax
        rounded = np.minimum(np.rint(centres * scale), np.float32(target))
    values: Array = rounded / scale
    return values


def _shortlist(centres: Array, weights: Array, amaxes: Array, levels: Array) -> Array:
    """Which of `amaxes` could have the least error, given the quantizer's `levels` from 0 to 1.

    Running sums give each error in one step for each level, but without float32's roundings. Those move a
    value by less than 2**-21 of its size, so they move the root of an error by less than that share of the
    data's norm.
    """
    c = centres.astype(np.float64)
    moments = [_prefix(weights * c**power) for power in range(3)]
    borders = np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [np.inf]])

    def error(amax: Array) -> Array:
        starts, level = np.searchsorted(c, borders * amax), levels * amax
        count, first, second = (np.diff(moment[starts]) for moment in moments)
        found: Array = (second - 2 * level * first + level**2 * count).sum(1)
        return found

    roots = np.sqrt(np.maximum(_in_batches(error, amaxes, len(levels)), 0))
    near: Array = roots <= roots.min() + 2.0**-17 * np.sqrt(moments[2][-1])
    return near


def _levels(target: int | Format) -> Array:
    if isinstance(target, Format):
        return casts.code_values(target)[: target.max_code + 1].astype(np.float64) / target.max
    return np.arange(target + 1) / target


def _least_error(centres: Array, counts: Array, amaxes: Array, target: int | Format) -> int:
    """The index of the first of `amaxes` with the least error."""
    c, weights = centres[counts > 0], counts[counts > 0].astype(np.float32)
    tried = np.arange(len(amaxes))
    if isinstance(target, Format) or target < len(c) // 4:
        tried = tried[_shortlist(c, weights, amaxes, _levels(target))]

    def error(amax: Array) -> Array:
        difference = _fake_quantize(c, amax, target) - c
        found: Array = (difference * difference * weights).sum(1, dtype=np.float64)
        return found

    with np.errstate(all="ignore"):
        return int(tried[np.argmin(_in_batches(error, amaxes[tried], len(c)))])


def mse_centre(counts: Array, width: float, target: int | Format, start_bin: int, stride: int) -> float:
    """The centre that §5.12 chooses among bins of this width."""
    # Scaled by a power of two, so that no square overflows or vanishes however large or small the data is.
    unit = math.ldexp(1, math.frexp(width * len(counts))[1])
    edges = (np.arange(len(counts) + 1) * (width / unit)).astype(np.float32)
    centres = (edges[1:] + edges[:-1]) / 2
    true_centres = centres.astype(np.float64) * unit
    bins = np.arange(start_bin, len(counts), stride)
    if len(bins) == 0:
        return float(true_centres[-1])

    # Upstream's quantizers give zeros for a tiny amax, or in FP8 for a tiny value, whatever else holds.
    first = bins[0]
    if not isinstance(target, Format):
        bins = bins[true_centres[bins] > TINY]
    elif target == FORMATS["e4m3"]:
        counts = np.where(true_centres < TINY, 0, counts)
    if len(bins) == 0 or not counts.any():
        return float(true_centres[first])
    return float(true_centres[bins[_least_error(centres, counts, centres[bins], target)]])

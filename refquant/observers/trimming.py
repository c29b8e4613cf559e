"""torch.ao's search for the part of a histogram that is worth the codes (§5.20)."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ..floats import Array, widen
from ..formats import Cast, Format
from ..reference import casts
from .spread import Spread, total

_STEP = 1e-5  # the share of the samples by which a bound moves


def _ends(spread: Spread, first: int, last: int) -> tuple[np.float32, np.float32]:
    width = (spread.high - spread.low) / np.float32(len(spread.counts))
    return spread.low + width * np.float32(first), spread.low + width * np.float32(last + 1)


def _uniform_error(spread: Spread, levels: int, first: int, last: int) -> float:
    """The squared error of `levels` equal cells over bins `first` to `last`, if each bin is filled evenly."""
    count = len(spread.counts)
    exact_width = (float(spread.high) - float(spread.low)) / count
    exact_cell = exact_width * (last - first + 1) / levels
    width, cell, half = np.float32(exact_width), np.float32(exact_cell), np.float32(exact_cell / 2)
    density = spread.counts / width

    def integral(a: Array | np.float32, b: Array | np.float32) -> Array:
        found: Array = density * ((b * b * b - a * a * a) / np.float32(3))
        return found

    begin = np.arange(-first, count - first, dtype=np.float32) * width
    end = begin + width
    begin_cell, end_cell = (np.clip(x // cell, 0, np.float32(levels - 1)) for x in (begin, end))
    errors = integral(begin - (begin_cell + np.float32(0.5)) * cell, half)
    errors += (end_cell - begin_cell - 1) * integral(-half, half)
    errors += integral(-half, end - (end_cell * cell + half))
    return float(total(errors))


def _format_error(spread: Spread, fmt: Format, first: int, last: int) -> float:
    """The squared error of casting the bins' centres, with the scale that bins `first` to `last` ask for."""
    count, low = len(spread.counts), float(spread.low)
    centres = low + (np.arange(count) + 0.5) * ((float(spread.high) - low) / count)
    begin, end = _ends(spread, first, last)
    scale = max(-float(begin), float(end), 0) / fmt.max
    cast = casts.decode(casts.encode(widen(centres / scale), Cast(fmt)), fmt) if scale else np.zeros(count)
    errors = cast.astype(np.float64) * scale - centres
    return math.fsum((errors * errors * spread.counts).tolist())


@cache
def _bounds() -> tuple[Array, Array]:
    """The two bounds after each number of steps, with the roundings of one step after another."""
    steps = np.full(round(1 / _STEP) + 2, _STEP)
    return np.add.accumulate(np.r_[0, steps]), np.subtract.accumulate(np.r_[1, steps])


def _search(counts: Array, error: Callable[[int, int], float], least: float) -> tuple[int, int]:
    samples, running = float(total(counts)), widen(np.cumsum(counts, dtype=np.float64)).tolist()
    below, above = _bounds()
    first, last, rises, falls = 0, len(counts) - 1, 0, 0

    def next_first(steps: int) -> int:
        return bisect_left(running, float(np.float32(below[steps + 1] * samples)), first, last)

    def next_last(steps: int) -> int:
        return bisect_right(running, float(np.float32(above[steps + 1] * samples)), first + 1, last + 1) - 1

    while below[rises] < above[falls]:
        left, right = next_first(rises), next_last(falls)
        if (left, right) == (first, last):  # pass over all the steps that move nothing
            falls = bisect_left(range(len(above) - 1), True, falls, key=lambda steps: next_last(steps) < last)
            continue
        if left - first > last - right:
            tried, rises = (left, last), rises + 1
        else:
            tried, falls = (first, right), falls + 1
        found = error(*tried)
        if found > least:
            break
        least, (first, last) = found, tried
    return first, last


def trimmed(spread: Spread, levels: int | Format) -> tuple[Array, Array]:
    """The minimum and maximum, each of shape (1,), for a quantizer of so many levels or for a format."""
    first, last = 0, len(spread.counts) - 1
    with np.errstate(all="ignore"):
        if spread.low != spread.high and isinstance(levels, Format):
            error = partial(_format_error, spread, levels)
            first, last = _search(spread.counts, error, error(first, last))
        elif spread.low != spread.high and isinstance(levels, int):
            first, last = _search(spread.counts, partial(_uniform_error, spread, levels), math.inf)
        low, high = _ends(spread, first, last)
    return np.array([low]), np.array([high])

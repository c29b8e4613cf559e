"""Faults in a cast to a table (§2.8): another rule for its thresholds, or some that are moved."""

import contextlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from ...errors import RefquantError
from ...floats import FLOAT32, Array
from ...formats import Format
from ...reference.trace import Trace
from ..sample import Fault, Stage, Trait
from .measuring import LISTED, Measurements, number


def _looked_up(rule: Callable[[Array], Array], codes: Array, run: Trace) -> Array:
    cleared = np.isnan(run["y"]) | ("S" in run.stages and np.isnan(run["S"]) | ~np.isfinite(run["a"]))
    return np.where(cleared, codes, rule(run["y"])).astype(np.uint8)


def _count_below(thresholds: Array, y: Array, side: Literal["left", "right"] = "left") -> Array:
    return np.asarray(np.searchsorted(thresholds, y, side))


def _with_ties(thresholds: Array, goes_up: Callable[[Array, Array], Array], y: Array) -> Array:
    lower, upper = (np.searchsorted(thresholds, y, side) for side in ("left", "right"))
    return np.where(goes_up(lower, y), upper, lower)


def _nearest(table: Array, last: bool, y: Array) -> Array:
    codes, least = np.zeros(y.shape, np.uint8), np.abs(y - table[0])
    for code, entry in enumerate(table):
        distance = np.abs(y - entry)
        codes[distance <= least if last else distance < least] = code
        least = np.minimum(least, distance)
    return codes


def _rules(fmt: Format) -> Iterator[tuple[str, float, Callable[[Array], Array]]]:
    table, thresholds = np.array(fmt.table), np.array(fmt.thresholds)
    yield (
        "a tie goes up: a number on a threshold gets the upper code",
        1,
        partial(_count_below, thresholds, side="right"),
    )
    ties = {
        "to the even code": lambda lower, _: lower % 2 == 1,
        "away from zero": lambda _, y: y > 0,
        "toward zero": lambda _, y: y < 0,
    }
    yield from ((f"ties go {words}", 1.1, partial(_with_ties, thresholds, up)) for words, up in ties.items())
    exact, words = (
        (table[:-1] + table[1:]) / 2,
        "the thresholds are the exact midpoints, not rounded to float32",
    )
    yield words, 1.2, partial(_count_below, exact)
    yield f"{words}, and a tie goes up", 1.25, partial(_count_below, exact, side="right")
    for last in (False, True):
        words = f"it takes the {'last' if last else 'first'} entry at the least float32 distance"
        yield words, 1.3, partial(_nearest, table.astype(FLOAT32), last)
    for side in ("left", "right"):
        yield "it takes the entry below, not the nearest", 1.3, partial(_count_below, table[1:], side=side)
        yield (
            "it takes the entry above, not the nearest",
            1.3,
            partial(_count_below, table[:-1], side=side),
        )


@lru_cache(maxsize=1)
def _gaps(stage: Stage, size: int) -> tuple[Array, Array] | None:
    """For each threshold, the largest number seen below it and the least above it, if the codes rise."""
    y = stage.reference[0]["y"].astype(np.float64)
    seen = stage.sample.facts["usable"][:, None] & np.isfinite(y)
    most, least = np.full(size, -np.inf), np.full(size, np.inf)
    np.maximum.at(most, stage.actual[seen], y[seen])
    np.minimum.at(least, stage.actual[seen], y[seen])
    low, high = np.maximum.accumulate(most)[:-1], np.minimum.accumulate(least[::-1])[::-1][1:]
    return (low, high) if (low < high).all() else None


def _shortest(low: float, high: float, fits: Callable[[float], bool]) -> float | None:
    """The float32 with the fewest decimal digits, near the middle of a range, that fits."""
    middle = (low + high) / 2
    tried = [float(np.float32(f"{middle:.{digits}g}")) for digits in range(1, 10)]
    return next(filter(fits, [0.0, *tried, float(np.float32(low))]), None)


def _entry(fmt: Format, code: int, low: Array, high: Array) -> Format | None:
    """The table with another value at this code, if one puts every threshold where it was seen."""

    def with_value(value: float) -> Format | None:
        with contextlib.suppress(RefquantError):
            table = [*fmt.table[:code], value, *fmt.table[code + 1 :]]
            other = Format.from_table(f"{fmt.name} with another entry {code}", table)
            if ((low <= other.thresholds) & (high > other.thresholds)).all():
                return other
        return None

    sides = [
        (at, fmt.table[other]) for at, other in ((code - 1, code - 1), (code, code + 1)) if 0 <= at < len(low)
    ]
    least, most = max(2 * low[at] - v for at, v in sides), min(2 * high[at] - v for at, v in sides)
    value = _shortest(least, most, lambda value: with_value(value) is not None)
    return None if value is None else with_value(value)


def _moved(seen: Measurements, fmt: Format) -> Iterator[Fault]:
    if (gaps := _gaps(seen.stage.source or seen.stage, len(fmt.table))) is None:
        return
    (low, high), right = gaps, np.array(fmt.thresholds)
    moved = np.flatnonzero((right < low) | (right >= high)).tolist()
    if not moved or not np.isfinite([low[moved], high[moved]]).all():
        return
    field = "format" if seen.stage.sample.batch.signature.is_cast else "element"
    code = moved[0] + 1 if len(moved) == 2 else {0: 0, len(right) - 1: len(right)}.get(moved[0])
    if len(moved) <= 2 and code is not None and (other := _entry(fmt, code, low, high)):
        words = f"the cast takes entry {code} of the table as about {number(other.table[code])}"
        hook = partial(_looked_up, partial(_count_below, np.array(other.thresholds)))
        yield Fault(
            f"{words}, not {number(fmt.table[code])}",
            2.3,
            "codes",
            hook,
            family="entry",
            as_changes={field: other},
        )
    found = right.copy()
    for at in moved:
        inside = _shortest(low[at], high[at], partial(lambda u, v, value: u <= value < v, low[at], high[at]))
        found[at] = low[at] if inside is None else inside
    listed = "; ".join(
        f"after code {at}, about {number(found[at])}, not {number(right[at])}" for at in moved[:LISTED]
    )
    more = f"; and {len(moved) - LISTED} more" * (len(moved) > LISTED)
    hook = partial(_looked_up, partial(_count_below, np.sort(found)))
    cost = 6 if more else 2.4 + 0.3 * len(moved)
    words = f"the cast's thresholds are moved: {listed}{more}"
    yield Fault(words, cost, "codes", hook, family="thresholds", traits=Trait.LITERAL)


def table_casts(seen: Measurements) -> Iterator[Fault]:
    signature = seen.stage.sample.batch.signature
    if (
        "y" not in seen.stage.hooked
        or seen.field.name == "scaled"
        or not (fmt := signature.cast.format).table
    ):
        return
    if signature.is_cast or not signature.recipe.adds_zero_point:
        for words, cost, rule in _rules(fmt):
            yield Fault(words, cost, "codes", partial(_looked_up, rule), family=words)
        yield from _moved(seen, fmt) if seen.field.name == "codes" else ()


MEASURED = (table_casts,)

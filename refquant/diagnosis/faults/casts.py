"""Faults of a narrow cast, measured from where its boundaries really lie."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from ...compare.report import shown
from ...floats import INFINITY, Array, bits_of, widen
from ...formats import Format
from ...reference.casts import code_values, round_magnitude
from ...reference.trace import Trace
from ..conditions import cast_of
from ..sample import RESULT, Fault
from .measuring import LISTED, Measurements, commonest, lookup, number, simplest

# Where a number lies in its step, by its guard, round and sticky bits.
_PLACES = (
    "on a value",
    *(
        f"{w} of a step up"
        for w in ("under 1/4", "1/4", "from 1/4 to 1/2", "1/2", "from 1/2 to 3/4", "3/4", "over 3/4")
    ),
)


@lru_cache(maxsize=16)
def levels_of(fmt: Format) -> Array:
    """The value of each magnitude code, and of a few beyond the last."""
    return np.array([fmt.magnitude(code) for code in range(fmt.max_code + 9)])


def in_step(y: Array, fmt: Format) -> tuple[Array, Array]:
    """The magnitude code below each number, and how far the number lies toward the next, from 0 to 1."""
    levels = levels_of(fmt)
    lower = round_magnitude(y, fmt, "toward_zero").clip(0, fmt.max_code + 2)
    return lower, ((np.abs(y) - levels[lower]) / np.diff(levels)[lower]).clip(0, 1)


def rounding_hook(fmt: Format, rule: Callable[[Array, Array], Array], y: Array, _: Trace) -> Array:
    """y moved onto the value that is `rule(lower, fraction)` codes above the one below it."""
    lower, fraction = in_step(y, fmt)
    rounded = np.copysign(
        levels_of(fmt)[(lower + rule(lower, np.nan_to_num(fraction))).clip(0, fmt.max_code + 8)], y
    )
    return np.where(np.isfinite(y) & (fmt.has_zero | (y > 0)), rounded, y)


def _rule(
    seen: Measurements, words: str, cost: float, family: str, rule: Callable[[Array, Array], Array]
) -> Fault:
    cast = cast_of(seen.stage)
    assert cast
    stage, fmt = cast
    return Fault(
        "in the scale, " * (stage == "t") + words,
        cost,
        stage,
        partial(rounding_hook, fmt, rule),
        family=family,
    )


def _magnitudes(codes: Array, fmt: Format) -> Array:
    return np.searchsorted(levels_of(fmt), np.abs(code_values(fmt)))[codes]


def _decisions(seen: Measurements, codes: Array) -> tuple[Array, Array, Array]:
    """For the numbers within range: the code below, the fraction, and how far up these codes lie."""
    assert seen.cast
    y, fmt = seen.run[seen.cast[0]], seen.cast[1]
    inside = seen.usable & (np.abs(y) < fmt.max) & (np.abs(y) >= fmt.magnitude(0)) & (y != 0)
    # Subnormals often take a path of their own, so they count if they alone are wrong, or are a large part.
    normal = np.abs(y) >= 2.0**fmt.emin
    inside &= (
        normal
        if (inside & normal & seen.wrong).any() and fmt.exponent_bits > 2
        else ~normal | (inside & normal & seen.wrong).any()
    )
    lower, fraction = in_step(y[inside], fmt)
    return lower, fraction, _magnitudes(codes[inside], fmt) - lower


def _nearest_even(lower: Array, fraction: Array) -> Array:
    up: Array = (fraction > 0.5) | ((fraction == 0.5) & (lower % 2 == 1))
    return up


def rounding(seen: Measurements) -> Iterator[Fault]:
    """Another point from which numbers round up, or bits below the last place that do not count."""
    if not cast_of(seen.stage) or seen.field.kind is None:
        return
    yield _rule(seen, "ties go to the odd code", 1.2, "odd", lambda c, f: _nearest_even(c + 1, f))
    yield _rule(seen, "values are rounded away from zero", 1.2, "away", lambda _, f: f > 0)
    yield _rule(seen, "values are rounded to odd", 1.3, "jam", lambda c, f: (f > 0) & (c % 2 == 0))
    yield _rule(
        seen,
        "the rounding increment is subtracted",
        1.6,
        "minus",
        lambda c, f: -_nearest_even(c, f).astype(int),
    )
    yield _rule(
        seen,
        "ties go by bit 1 of the code below, not bit 0",
        1.9,
        "bit 1",
        lambda c, f: _nearest_even(c >> 1, f),
    )
    for kept in range(1, 24):
        words = f"sticky bits are lost: only the first {kept} below the last place count"
        yield _rule(
            seen,
            words,
            1.9,
            f"first {kept}",
            partial(lambda k, c, f: _nearest_even(c, np.floor(f * 2**k) / 2**k), kept),
        )
        words = f"bit {kept} below the last place is lost in rounding"
        yield _rule(
            seen,
            words,
            2.2,
            f"without {kept}",
            partial(lambda k, c, f: _nearest_even(c, f - np.floor(f * 2**k) % 2 / 2**k), kept),
        )
    if not seen.cast:
        return
    _, fraction, steps = _decisions(seen, seen.stage.actual)
    ups, downs = fraction[steps == 1], fraction[steps == 0]
    if len(ups) and len(downs) and 0 < (low := float(downs.max())) <= (high := float(ups.min())):
        point = simplest(low, high)
        words = f"numbers round up from {point:.9g} of a step"
        yield _rule(seen, words, 2.3, "from", lambda _, f: f >= point)
        yield _rule(seen, words.replace("from", "above"), 2.3, "above", lambda _, f: f > point)
        yield _rule(
            seen,
            f"{words}, and ties there go to even",
            2.4,
            "even",
            lambda c, f: (f > point) | ((f == point) & (c % 2 == 1)),
        )


def _with_noise(fmt: Format, rule: Callable[[Array, Array, float], Array], y: Array, run: Trace) -> Array:
    assert run.noise
    unit = 2.0**-run.noise.width
    r = run.noise.bits * unit
    return rounding_hook(fmt, lambda _, f: rule(f, r, unit), y, run)


def thresholds(seen: Measurements) -> Iterator[Fault]:
    """Stochastic rounding that holds the fraction f against the random bits in another way."""
    signature = seen.stage.sample.batch.signature
    rules: dict[str, Callable[[Array, Array, float], Array]] = {
        "f + r / 2^n > 1": lambda f, r, _: f + r > 1,
        "f + (r + 1) / 2^n >= 1": lambda f, r, unit: (f + r + unit >= 1) & (f > 0),
        "f + (r + 1) / 2^n > 1": lambda f, r, unit: f + r + unit > 1,
        "r / 2^n < f": lambda f, r, _: r < f,
        "r / 2^n <= f": lambda f, r, _: (r <= f) & (f > 0),
        "(r + 1) / 2^n <= f": lambda f, r, unit: r + unit <= f,
    }
    for text, rule in rules.items() if signature.random_width else ():
        words = f"a number rounds up where {text}, and not where f + r / 2^n >= 1 (§2.7)"
        yield Fault(words, 1.1, "y", partial(_with_noise, signature.cast.format, rule), family=text)


def _place(lower: Array, fraction: Array) -> Array:
    quarters = (4 * fraction).clip(0, 3.5)
    place: Array = (2 * np.floor(quarters) + (quarters % 1 > 0)).astype(int) + 8 * (lower % 2)
    return place


def decisions(seen: Measurements) -> Iterator[Fault]:
    """What the target does for each value of the last bit and of the guard, round and sticky bits."""
    if not seen.cast:
        return
    lower, fraction, steps = _decisions(seen, seen.stage.actual)
    places, nearest = _place(lower, fraction), np.array([0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1])

    def by_place(steps: Array) -> Array:
        return np.array(
            [commonest(steps[places == p])[0] if (places == p).any() else nearest[p] for p in range(16)]
        )

    table, usual = by_place(steps), by_place(_decisions(seen, seen.predicted)[2])
    said = {-1: "goes below the lower code", 0: "rounds down", 1: "rounds up", 2: "goes past the upper code"}
    if (table == usual).all() or not set(table.tolist()) <= said.keys():
        return
    parts = []
    for step, verb in said.items():
        odd = (table == step) & (table != usual)
        for parity, chosen in (
            ("", odd[:8] & odd[8:]),
            ("above an even code, ", odd[:8] & ~odd[8:]),
            ("above an odd code, ", odd[8:] & ~odd[:8]),
        ):
            if chosen.any():
                parts.append(
                    f"{parity}what lies {' or '.join(np.array(_PLACES)[chosen])} {verb}".replace(
                        " of a step up or", " or"
                    )
                )
    yield _rule(
        seen, f"the rounding decision is wrong: {'; '.join(parts)}", 3, "", lambda c, f: table[_place(c, f)]
    )


def factor_range(seen: Measurements) -> tuple[float, float] | None:
    """The least and the greatest factor under which most of the numbers get the target's codes."""
    assert seen.cast
    stage, fmt = seen.cast
    cast = seen.run.scheme.scale_cast if stage == "t" else seen.stage.sample.batch.signature.cast
    y, levels = np.abs(seen.run[stage]).astype(np.float64), levels_of(fmt)
    codes = _magnitudes(seen.stage.actual, fmt)
    inside = (
        seen.usable
        & seen.wrong.any(axis=1, keepdims=True)
        & (codes > 0)
        & (codes < fmt.max_code)
        & (y > 0)
        & (y < np.inf)
    )
    if stage == "t":
        inside = seen.usable & (codes > 0) & (codes < fmt.max_code) & (y > 0) & (y < np.inf)
    if not inside.any():
        return None
    part = {"toward_zero": 1.0, "toward_negative": 1.0, "toward_positive": 0.0}.get(cast.rounding, 0.5)
    edges, codes = levels[:-1] + part * np.diff(levels), codes[inside]
    lows, highs = np.sort(edges[codes - 1] / y[inside]), np.sort(edges[codes] / y[inside])
    best = int((np.arange(1, len(lows) + 1) - np.searchsorted(highs, lows)).argmax())
    return float(lows[best]), float(highs[np.searchsorted(highs, lows[best])])


def prescaling(seen: Measurements) -> Iterator[Fault]:
    """A constant factor on the way into the cast, as from a wrong bias or a wrong constant."""
    if not seen.cast or seen.cast[0] == "t" or not (found := factor_range(seen)):
        return
    what = "the input" if seen.stage.sample.batch.signature.is_cast else "each scaled element"
    simple = simplest(found[0] * (1 - 2**-22), found[1] * (1 + 2**-22))
    inverse = simplest((1 - 2**-22) / found[1], (1 + 2**-22) / found[0])
    factors = {2.0**k: True for k in (-8, -4, -2, -1, 1, 2, 4, 8)} | {1 / inverse: False, simple: True}
    for factor, multiplies in factors.items():
        how = f"multiplied by {number(factor)}" if multiplies else f"divided by {number(inverse)}"
        words = f"{what} is {how} before the cast"
        power = np.frexp(factor)[0] == 0.5
        hook = partial(lambda k, y, _: y.astype(np.float64) * k, factor)
        if factor != 1:
            yield Fault(
                words + ", as by a wrong bias" * bool(power),
                1.8 if power else 2.8,
                "y",
                hook,
                family=f"{factor}" if power else f"{multiplies}",
            )


def ranges(seen: Measurements) -> Iterator[Fault]:
    """A few ranges of the number that each give one other code."""
    if not seen.cast:
        return
    stage, fmt = seen.cast
    sign = np.uint8(0 if fmt.is_integer else fmt.sign_bit)
    sizes = bits_of(widen(np.abs(seen.run[stage])))
    numbers = seen.usable & (sizes <= INFINITY)
    # A magnitude may run over into the sign bit, which only positive numbers show.
    if sign and (seen.stage.actual[numbers & (seen.run[stage] > 0)] > sign).any():
        numbers, shown_bits = numbers & ~np.signbit(seen.run[stage]), np.uint8(255)
    else:
        shown_bits = ~sign
    table, wrong = (
        lookup(sizes[numbers], seen.stage.actual[numbers] & shown_bits),
        sizes[seen.wrong & numbers],
    )
    if table is None or not len(wrong):
        return
    points, codes = table
    starts = np.flatnonzero(np.append(True, codes[1:] != codes[:-1]))
    runs = np.searchsorted(starts, np.searchsorted(points, wrong), "right") - 1
    if len(chosen := np.unique(runs)) > LISTED * (1 + 2 * (fmt.bits <= 4)):
        return
    found = [
        (
            int(wrong[runs == run].min()),
            int(wrong[runs == run].max()),
            int(codes[starts[run]]),
        )
        for run in chosen
    ]

    def altered(patterns: Array, run: Trace) -> Array:
        size = bits_of(widen(np.abs(run[stage])))
        for low, high, code in found:
            patterns = np.where((size >= low) & (size <= high), patterns & sign | code, patterns)
        return patterns

    def size(pattern: int) -> str:
        return number(float(np.uint32(pattern).view(np.float32)))

    listed = "; ".join(
        f"{size(low)}{f' to {size(high)}' * (low != high)} gives {shown(seen.field, code)}"
        for low, high, code in found
    )
    what = "an unrounded scale" if stage == "t" else "a number"
    yield Fault(
        f"the cast's boundaries are moved: {what} of size {listed}",
        2.9 + (0.5 if fmt.bits <= 4 else 0.8) * (len(found) - 1),
        RESULT,
        altered,
    )


MEASURED = (rounding, thresholds, decisions, prescaling, ranges)

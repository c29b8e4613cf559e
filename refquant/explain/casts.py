"""One cast in words: the neighbours, the decision and its clause (spec chapter 2)."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..floats import Array, bits_of, widen
from ..formats import NEAREST_ROUNDINGS, Cast, Format
from ..reference.casts import code_value, encode, round_magnitude
from ..reference.flags import FLAG_NAMES
from .values import Value

_TIES = {
    "ties_even": "the even code",
    "ties_away": "the larger magnitude",
    "ties_zero": "the smaller magnitude",
}


class Line(NamedTuple):
    """One line of an explanation."""

    clause: str
    name: str
    text: str


def _wide(x: Any) -> Array:
    """One value, exactly, as an array of float32 or float64."""
    array = np.atleast_1d(x)
    return array if array.itemsize == 8 else widen(array)


def number(x: Any) -> str:
    """A value in full if that is short, and else with enough digits to identify it."""
    scalar = _wide(x)[0]
    if np.isnan(scalar):
        return "-nan" if np.signbit(scalar) else "nan"
    full = repr(float(scalar))
    return (full if len(full) <= 14 else str(scalar)).removesuffix(".0")


def with_bits(x: Any) -> str:
    array = np.atleast_1d(x)
    return f"{number(array)} ({bits_of(array)[0]:0{2 * array.itemsize}X})"


def code_text(code: Any, fmt: Format) -> str:
    return f"{code:0{-(-fmt.bits // 4)}X}"


def input_step(value: Value) -> Line:
    how = "given as bits" if value.is_bits else f"the number {value.text} as {value.x.dtype.name}"
    return Line("", "x", f"{with_bits(value.x)}, {how}")


def flag_steps(flags: Array, clause: str) -> list[Line]:
    names = [name for bit, name in FLAG_NAMES.items() if flags[0] & bit]
    return [Line(clause, "flags", ", ".join(names))] if names else []


def _fraction(f: Fraction) -> str:
    """f, which is never shown as 0, 1/2 or 1 unless it is that."""
    if f.denominator <= 1024:
        return f"f = {f}"
    for text in (f"{float(f):.6g}", repr(float(f))):
        if float(text) not in (0, 0.5, 1):
            return f"f is about {text}"
    return "f is just above 0"


def _decision(f: Fraction, rounding: str, negative: bool) -> str:
    if f == 0:
        return "exact"
    if rounding in NEAREST_ROUNDINGS:
        if f == Fraction(1, 2):
            return f"a tie, and {rounding} takes {_TIES[rounding]}"
        return f"{'above' if 2 * f > 1 else 'below'} the midpoint, so the nearer one"
    if rounding == "to_odd":
        return "inexact, so to_odd takes the odd code"
    return f"{rounding}, for a {'negative' if negative else 'positive'} value"


def _neighbour(code: int, limit: int, fmt: Format) -> str:
    place = "beyond the limit" if code > limit else f"magnitude code {code_text(code, fmt)}"
    return f"{number(fmt.magnitude(code))} ({place})"


def _overflow(what: str, result: float, cast: Cast) -> Line:
    """What overflow gives (§2.3). Whether the cast stopped at the limit is read from its result."""
    if cast.saturate:
        outcome = f"saturates to the limit, {number(result)}"
    elif math.isinf(result):
        outcome = "gives infinity, as the cast does not saturate"
    elif math.isnan(result):
        outcome = "gives NaN, as the cast does not saturate and the format has no infinity"
    elif cast.format.nan_code is None:
        outcome = f"gives the limit, {number(result)}, as the format has neither infinity nor NaN"
    elif cast.rounding == "to_odd":
        outcome = f"gives the limit, {number(result)}, as its code is odd and to_odd keeps to that"
    else:
        outcome = f"gives the limit, {number(result)}, as {cast.rounding} rounds this sign toward zero"
    return Line("§2.3", "decision", f"{what} {outcome}")


def _special(value: float, result: float, cast: Cast) -> Line | None:
    """The decision for a value that is not rounded between two neighbours."""
    fmt = cast.format
    if math.isnan(value):
        if fmt.nan_code is None:
            return Line(
                "§2.5", "decision", f"the format has no NaN, and --nan {cast.nan} gives {number(result)}"
            )
        if fmt.specials == "p3109":
            return Line("§2.5", "decision", "any NaN gives P3109's one NaN, which has no sign")
        kept = "keeps its sign and " if fmt.has_negative_zero else ""
        return Line("§2.5", "decision", f"a NaN {kept}loses its payload")
    if fmt.table:
        return None
    if not fmt.signed and value < 0:
        return Line(
            "§2.6", "decision", f"the format has no sign, and a negative value gives {number(result)}"
        )
    if not fmt.has_zero and value == 0:
        outcome = "its smallest value when saturating" if cast.saturate else "NaN when not saturating"
        return Line("§2.6", "decision", f"the format has no zero, so zero gives {outcome}")
    if not fmt.has_zero and value < fmt.magnitude(0):
        return Line(
            "§2.6", "decision", f"anything below the smallest value, {number(result)}, gives that value"
        )
    return _overflow("infinity", result, cast) if math.isinf(value) else None


def _rounding(x: Array, result: float, cast: Cast, name: str) -> Iterator[Line]:
    """A finite value's neighbours, the choice between them (§2.2), and any overflow (§2.3)."""
    fmt, negative = cast.format, bool(x[0] < 0)
    limit = fmt.max_negative_magnitude if negative else fmt.max_code
    lower, rounded = (int(round_magnitude(x, fmt, mode)[0]) for mode in ("toward_zero", cast.rounding))
    if lower > limit:
        yield Line("§2.2", "neighbours", f"both are above {_neighbour(limit, limit, fmt)}, the limit")
    else:
        lo, hi = Fraction(fmt.magnitude(lower)), Fraction(fmt.magnitude(lower + 1))
        f = (Fraction(abs(float(x[0]))) - lo) / (hi - lo)
        pair = f"{_neighbour(lower, limit, fmt)} <= |{name}| < {_neighbour(lower + 1, limit, fmt)}"
        yield Line("§2.2", "neighbours", f"{pair}; {_fraction(f)}")
        yield Line(
            "§2.2", "decision", f"{_decision(f, cast.rounding, negative)}: {number(fmt.magnitude(rounded))}"
        )
    if rounded > limit:
        yield _overflow("overflow", result, cast)


def _look_up(x: Array, cast: Cast, name: str) -> Iterator[Line]:
    """The thresholds on either side of a value, and the entry between them (§2.8)."""
    fmt, code = cast.format, int(encode(x, cast)[0])

    def threshold(lower: int) -> str:
        pair = " and ".join(number(np.float32(value)) for value in fmt.table[lower : lower + 2])
        return f"{with_bits(np.float32(fmt.thresholds[lower]))}, between {pair}"

    last = code == len(fmt.thresholds)
    if code:
        yield Line("§2.8", "threshold", f"{name} is above {threshold(code - 1)}")
    is_tie = not last and x[0] == fmt.thresholds[code]
    if not last:
        yield Line("§2.8", "threshold", f"{name} is {'on' if is_tie else 'below'} {threshold(code)}")
    below = f"{code} of the {len(fmt.thresholds)} thresholds {'lies' if code == 1 else 'lie'} below it"
    entry = number(np.float32(fmt.table[code]))
    yield Line("§2.8", "decision", f"{'a tie goes down, so ' * bool(is_tie)}{below}: {entry}")


def whole_steps(y: Array, rounded: Array, cast: Cast) -> Line:
    """Why y, which is no NaN, is `rounded` to that whole number of an integer format's steps (§3.15)."""
    fmt = cast.format
    steps = abs(float(y[0])) * 2.0**fmt.bias
    if steps >= 2**fmt.bits:
        return Line(
            "§3.15", "rounded", f"y is beyond the limit whatever z is, so {number(rounded)} stands for it"
        )
    f = Fraction(steps) % 1
    decision = _decision(f, cast.rounding, bool(y[0] < 0)).replace(" code", " number of steps")
    return Line("§3.15", "rounded", f"y alone, with no limit; {_fraction(f)}; {decision}: {number(rounded)}")


def _sign(result: float, fmt: Format) -> Iterator[Line]:
    """What becomes of a negative value's sign."""
    if result == 0:
        yield Line(
            "§2.4", "sign", "a zero keeps its sign" if fmt.has_negative_zero else "the format has no -0"
        )
    elif fmt.is_integer:
        yield Line("§1.5", "sign", "negative, so the code is the two's complement")
    elif math.isfinite(result):
        yield Line("§1.1", "sign", "negative, so the sign bit is set")


def cast_steps(x: Array, cast: Cast, name: str, *, with_sign: bool = True) -> Iterator[Line]:
    """Why the one element of `x`, called `name`, gets its code."""
    x = _wide(x)
    result = code_value(int(encode(x, cast)[0]), cast.format)
    if special := _special(float(x[0]), result, cast):
        yield special
    elif cast.format.table:
        yield from _look_up(x, cast, name)
    else:
        yield from _rounding(x, result, cast, name)
    if with_sign and cast.format.signed and np.signbit(x[0]) and not np.isnan(x[0]):
        yield from _sign(result, cast.format)

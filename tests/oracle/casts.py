"""From a number to a code and back (§1.6, spec chapter 2), by search in a list of all values."""

from bisect import bisect_left, bisect_right
from fractions import Fraction

from .formats import Table, get_format
from .ieee import Number, from_bits, power_of_two, remembered, to_bits

MODES = ("ties_even", "ties_away", "ties_zero", "toward_zero", "toward_positive", "toward_negative")
ALL_MODES = (*MODES, "to_odd")
HALF = Fraction(1, 2)


@remembered
def decode(code, fmt):
    """The float32 bits of a code. `fmt` is a name, a Format or a Table."""
    return to_bits(get_format(fmt).value(code))


def encode(
    word,
    fmt,
    *,
    dtype="float32",
    rounding="ties_even",
    saturate=True,
    nan="error",
    random_bits=None,
    random_width=None,
):
    """The code of the `dtype` whose bits are `word`. `rounding` is one of ALL_MODES, or "stochastic"."""
    noise = Fraction(random_bits, 2**random_width) if rounding == "stochastic" else None
    return cast(from_bits(word, dtype), get_format(fmt), rounding, saturate, nan, noise)


def cast(x, fmt, rounding="ties_even", saturate=True, nan="error", noise=None):
    """The code of any Number. `noise` is r / 2^n of §2.7."""
    if isinstance(fmt, Table):
        return _cast_to_table(x, fmt, rounding, nan)
    if rounding not in (*ALL_MODES, "stochastic"):
        raise ValueError(f"unknown rounding mode {rounding!r}")
    if x.kind == "nan":
        return _nan(fmt, x.negative, nan)
    if not fmt.has_zero:  # §2.6
        if x.is_zero:
            return 0 if saturate else _nan(fmt, False)
        if x.negative:
            return _nan(fmt, False)
        if x.kind == "finite" and x.magnitude < fmt.ladder[0]:
            return 0
    if x.negative and not fmt.signed:
        return 0

    limit = fmt.limit(x.negative)
    if x.kind == "finite":
        code, discarded = _neighbour(fmt, x.magnitude)
        code += _steps_up(rounding, code, discarded, x.negative, noise)
        if code <= limit:
            return _with_sign(fmt, x.negative, code)

    toward_zero = rounding in ("toward_zero", "toward_positive" if x.negative else "toward_negative")  # §2.3
    toward_zero |= rounding == "to_odd" and fmt.largest_code % 2 == 1
    if saturate or (x.kind == "finite" and toward_zero) or fmt.specials == "none":
        return _with_sign(fmt, x.negative, limit)
    if fmt.specials in ("ieee", "p3109"):
        return _with_sign(fmt, x.negative, _infinity(fmt))
    return _nan(fmt, x.negative)


def whole_steps(x, fmt, rounding, noise=None):
    """A finite x, rounded to a multiple of an integer format's step with no limit (§3.15)."""
    step = power_of_two(-fmt.bias)
    count, discarded = divmod(x.magnitude / step, 1)
    return Number(x.negative, (count + _steps_up(rounding, count, discarded, x.negative, noise)) * step)


def _cast_to_table(x, table, rounding, nan):
    """§2.8."""
    if rounding not in ("ties_down", "ties_even"):
        raise ValueError(f"a table has no mode {rounding!r}")
    if x.kind != "nan":
        return bisect_left(table.thresholds, x.signed)
    if nan == "error":
        raise ValueError("a table has no NaN")
    return bisect_left(table.thresholds, 0) if nan == "zero" else len(table.words) - 1


@remembered
def _neighbour(fmt, magnitude):
    """c and f of §2.2."""
    code = bisect_right(fmt.ladder, magnitude) - 1
    if code == len(fmt.ladder) - 1:
        return code, Fraction(0)  # It overflows whatever f is.
    lo, hi = fmt.ladder[code], fmt.ladder[code + 1]
    return code, (magnitude - lo) / (hi - lo)


def _steps_up(rounding, code, f, negative, noise):
    match rounding:
        case "ties_even":
            return f > HALF or (f == HALF and code % 2 == 1)
        case "ties_away":
            return f >= HALF
        case "ties_zero":
            return f > HALF
        case "toward_zero":
            return False
        case "toward_positive":
            return f > 0 and not negative
        case "toward_negative":
            return f > 0 and negative
        case "to_odd":
            return f > 0 and code % 2 == 0
        case "stochastic":  # §2.7
            return f + noise >= 1


def _with_sign(fmt, negative, code):
    if not negative or not fmt.signed or (code == 0 and not fmt.has_negative_zero):  # §2.4
        return code
    if fmt.is_integer:
        return 2**fmt.bits - code
    return fmt.magnitude_codes + code


def _infinity(fmt):
    if fmt.specials == "p3109":
        return fmt.p3109_nan - 1
    return (2**fmt.exponent_bits - 1) * 2**fmt.mantissa_bits


def _nan(fmt, negative, policy="error"):
    """§2.5."""
    if fmt.specials == "fnuz":
        return fmt.magnitude_codes
    if fmt.specials == "p3109":
        return fmt.p3109_nan
    if fmt.specials == "fn":
        return _with_sign(fmt, negative, fmt.magnitude_codes - 1)
    if fmt.specials == "ieee":
        return _with_sign(fmt, negative, _infinity(fmt) + 2 ** (fmt.mantissa_bits - 1))
    if policy == "zero":
        return 0
    if policy == "max":
        return fmt.largest_code
    raise ValueError(f"{fmt} has no NaN")

"""From a number to a code and back (§1.6, spec chapter 2), by search in a list of all values."""

from bisect import bisect_right
from fractions import Fraction

from .formats import FORMATS
from .ieee import from_bits, remembered, to_bits

MODES = ("ties_even", "ties_away", "ties_zero", "toward_zero", "toward_positive", "toward_negative")
HALF = Fraction(1, 2)


@remembered
def decode(code, fmt):
    """The float32 bits of a code. `fmt` is a name or a Format."""
    return to_bits(FORMATS.get(fmt, fmt).value(code))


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
    """The code of the `dtype` whose bits are `word`. `rounding` is one of MODES, or "stochastic"."""
    if rounding not in (*MODES, "stochastic"):
        raise ValueError(f"unknown rounding mode {rounding!r}")
    fmt = FORMATS.get(fmt, fmt)
    x = from_bits(word, dtype)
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
        noise = Fraction(random_bits, 2**random_width) if rounding == "stochastic" else None
        code, discarded = _neighbour(fmt, word, dtype)
        code += _steps_up(rounding, code, discarded, x.negative, noise)
        if code <= limit:
            return _with_sign(fmt, x.negative, code)

    toward_zero = rounding in ("toward_zero", "toward_positive" if x.negative else "toward_negative")  # §2.3
    if saturate or (x.kind == "finite" and toward_zero) or fmt.specials == "none":
        return _with_sign(fmt, x.negative, limit)
    if fmt.specials == "ieee":
        return _with_sign(fmt, x.negative, _infinity(fmt))
    return _nan(fmt, x.negative)


@remembered
def _neighbour(fmt, word, dtype):
    """c and f of §2.2."""
    magnitude = from_bits(word, dtype).magnitude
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
        case "stochastic":  # §2.7
            return f + noise >= 1


def _with_sign(fmt, negative, code):
    if not negative or not fmt.signed or (code == 0 and not fmt.has_negative_zero):  # §2.4
        return code
    if fmt.is_integer:
        return 2**fmt.bits - code
    return fmt.magnitude_codes + code


def _infinity(fmt):
    return (2**fmt.exponent_bits - 1) * 2**fmt.mantissa_bits


def _nan(fmt, negative, policy="error"):
    """§2.5."""
    if fmt.specials == "fnuz":
        return fmt.magnitude_codes
    if fmt.specials == "fn":
        return _with_sign(fmt, negative, fmt.magnitude_codes - 1)
    if fmt.specials == "ieee":
        return _with_sign(fmt, negative, _infinity(fmt) + 2 ** (fmt.mantissa_bits - 1))
    if policy == "zero":
        return 0
    if policy == "max":
        return fmt.largest_code
    raise ValueError(f"{fmt} has no NaN")

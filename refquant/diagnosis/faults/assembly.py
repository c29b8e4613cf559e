"""Faults in putting a code together from a number's exponent and significand."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...floats import Array, bits_of, widen
from ...formats import Format
from ...reference.trace import Trace
from ..sample import RESULT, Fault
from .measuring import Measurements, commonest, lookup

# Takes magnitudes as float64, and gives their codes as integers of any size.
Formula = Callable[[Array], Array]


def _from_fields(fmt: Format, precision: int, place: int, y: Array, leading_one: bool = True) -> Array:
    """With `precision` mantissa bits, and the exponent from bit `place` up."""
    exponent, binade = np.frexp(y)[1], _binades(fmt, y)
    rest = y if leading_one else y - np.ldexp(0.5, exponent) * (y > 0)
    return np.asarray((binade << place) + np.rint(np.ldexp(rest, precision - fmt.emin - binade)))


def _as_normal(fmt: Format, y: Array, rounding: Formula = np.rint) -> Array:
    """The float32's own bits, shifted and with the bias changed."""
    m = fmt.mantissa_bits
    return np.asarray(rounding(bits_of(widen(y)) / 2 ** (23 - m)) - (127 - fmt.bias) * 2**m)


def _as_subnormal(fmt: Format, y: Array) -> Array:
    return np.asarray(np.rint(np.ldexp(y, fmt.mantissa_bits - fmt.emin)))


def _formulas(fmt: Format) -> Iterator[tuple[str, float, Formula]]:
    m, smallest = fmt.mantissa_bits, 2.0**fmt.emin
    normal, subnormal, right = (partial(f, fmt) for f in (_as_normal, _as_subnormal, _from_fields))
    for n in (n for n in (m - 2, m - 1, m + 1, m + 2) if n >= 0):
        yield f"the significand is rounded to {n} bits after the point, not {m}", 2.1, partial(right, n, m)
        if abs(n - m) == 1:
            yield f"the exponent lies from bit {n} up, not from bit {m}", 2.1, partial(right, m, n)
            yield f"the code is put together with {n} mantissa bits, not {m}", 2.1, partial(right, n, n)
    yield "the significand's leading 1 is lost", 2.1, partial(right, m, m, leading_one=False)
    yield "the significand is lost, so only the exponent's part is left", 2.1, lambda y: _binades(fmt, y) << m
    yield (
        "the exponent's part is lost, so only the significand is left",
        2.1,
        lambda y: right(m, m, y) - (_binades(fmt, y) << m),
    )
    yield "numbers are encoded by the formula for subnormals", 1.9, subnormal
    yield "subnormals are encoded by the formula for normal numbers", 1.9, normal
    words = "normal numbers are encoded as subnormals, and subnormals as normal"
    yield words, 1.9, lambda y: np.where(y < smallest, normal(y), subnormal(y))


def _codes(
    fmt: Format, stage: str, formula: Formula, offset: int, ending: str, codes: Array, run: Trace
) -> Array:
    """`ending` is what becomes of a magnitude that does not fit. If it is not clamped, the number is."""
    largest = 2.0**127 if ending in ("clamp", "clamp above") else fmt.max
    y, signs = np.nan_to_num(np.abs(run[stage]).astype(np.float64)).clip(0, largest), codes & fmt.sign_bit
    size = (formula(y).clip(-(2**40), 2**40) + offset).astype(np.int64)
    if ending.startswith("clamp"):
        size = size.clip(0 if ending == "clamp" else None, fmt.max_code)
    found = {"add": signs + size, "mask": signs | size % 2 ** (fmt.bits - fmt.signed)}.get(
        ending, signs | size
    )
    return np.where(np.isnan(run[stage]), codes, found)


def _wrapped(fmt: Format, stage: str, rounding: Formula, above: bool, codes: Array, run: Trace) -> Array:
    y = np.abs(run[stage])
    outside = (y > fmt.max) & (y < np.inf) if above else (y < 2.0**fmt.emin) & (y > 0)
    size = _as_normal(fmt, y, rounding=rounding).astype(np.int64) % 2 ** (fmt.bits - fmt.signed)
    return np.where(outside, codes & fmt.sign_bit | size, codes)


def _binades(fmt: Format, y: Array) -> Array:
    return np.asarray(np.maximum(np.frexp(y)[1] - 1 - fmt.emin, 0) * (y > 0))


def _by_binade(seen: Measurements, stage: str, fmt: Format) -> Iterator[Fault]:
    """The rounded significand is right, and what is added to it for each binade is measured."""
    m, span = fmt.mantissa_bits, 2 ** (fmt.bits - fmt.signed)
    y = np.abs(seen.run[stage]).astype(np.float64)
    inside = seen.usable & (y < fmt.max) & ~np.signbit(seen.run[stage])
    binades, right = _binades(fmt, y[inside]), _from_fields(fmt, m, m, y[inside]).astype(np.int64)
    table = lookup(binades, (seen.stage.actual[inside] - right) % 2**fmt.bits)
    if table is None or fmt.exponent_bits < 3 or len(moved := table[0][table[1] > 0]) < 2:
        return
    gaps = np.zeros(2**9, np.int64)
    gaps[table[0]] = table[1]
    shown = moved[np.argsort(np.abs(moved + fmt.emin), kind="stable")[:3]]
    listed = "; ".join(
        f"{(b << m) + gaps[b] & 2 * span - 1:02X} for 2^{b + fmt.emin}, not {b << m:02X}"
        for b in np.sort(shown)
    )
    words = f"only the exponent's part of the code is wrong, in {len(moved)} binades: {listed}"
    for extra, ending in enumerate(("or", "add", "mask")):
        hook = partial(
            _codes, fmt, stage, lambda y: _from_fields(fmt, m, m, y) + gaps[_binades(fmt, y)], 0, ending
        )
        yield Fault("in the scale, " * (stage == "t") + words, 4 + extra / 50, RESULT, hook, family="binades")


def formulas(seen: Measurements) -> Iterator[Fault]:
    """A field of another width or in another place, or a formula that is used outside its range."""
    if not seen.cast or seen.cast[1].is_integer or not seen.cast[1].has_zero:
        return
    stage, fmt = seen.cast
    where, span = "in the scale, " * (stage == "t"), 2 ** (fmt.bits - fmt.signed)
    y, given = np.abs(seen.run[stage][seen.wrong]).astype(np.float64), seen.given.astype(np.int64) % span
    inside = (y < fmt.max) & (given > 0) & (given < fmt.max_code)
    for words, cost, formula in _formulas(fmt):
        gaps = (given[inside] - formula(y[inside]) + span // 2) % span - span // 2
        for offset in dict.fromkeys([0, *map(int, commonest(gaps))]):
            said = where + words + f", and the code is then {offset:+d} off" * bool(offset)
            for extra, ending in enumerate(("clamp", "clamp above", "or", "add", "mask")):
                hook = partial(_codes, fmt, stage, formula, offset, ending)
                wraps = ", and a code that does not fit wraps around" * bool(extra and cost < 2)
                yield Fault(
                    said + wraps,
                    cost + bool(offset) + extra / 50,
                    RESULT,
                    hook,
                    family=words + "+" * bool(offset),
                )
    yield from _by_binade(seen, stage, fmt)
    for above in (True, False):
        words = f"{where}an exponent that is too {'large' if above else 'small'} wraps around"
        for cost, rounding in ((1.7, np.rint), (1.8, np.floor)):
            yield Fault(words, cost, RESULT, partial(_wrapped, fmt, stage, rounding, above), family=words)


MEASURED = (formulas,)

"""Faults in working out a zero point (§3.15), and in applying it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import Array, narrow
from ...formats import DETERMINISTIC_ROUNDINGS, Cast, Format
from ...recipes import Recipe
from ...reference.casts import decode, encode
from ...reference.trace import Trace
from ..sample import Fault
from ..variations import describe
from .precision import narrowings, wrapped


def unrounded(run: Trace) -> Array:
    """u, which the zero point is the cast of."""
    text = run.scheme.zero_point
    u = run.steps.value(text, S=run["S"], **run.known(text))
    return np.where(np.isnan(u) | np.isnan(run["S"]) | ~np.isfinite(run["a"]), np.float32(0), u)


def _rounded(mode: str, _: Array, run: Trace) -> Array:
    return encode(unrounded(run), Cast(run.scheme.element, mode))


def _ties_upward(_: Array, run: Trace) -> Array:
    return encode(np.nextafter(unrounded(run).astype(np.float64), np.inf), Cast(run.scheme.element))


def _moved(offset: float, _: Array, run: Trace) -> Array:
    u = np.where(np.isfinite(run["a"]), unrounded(run) + np.float32(offset), np.float32(0))
    return encode(u, Cast(run.scheme.element))


def _whole(run: Trace) -> Array:
    """u as a whole number of steps, with no limit."""
    step = np.float32(2.0**-run.scheme.element.bias)
    return np.asarray(np.rint(unrounded(run) / step) * step)


def _stored_faults(recipe: Recipe) -> Iterator[Fault]:
    fmt = recipe.element
    if recipe.zero_point_format:
        for fault in narrowings("zero_point", "the zero point", 1.2):
            hook = partial(lambda f, own, run: narrow(f(unrounded(run), run), own.dtype), fault.hook)
            yield Fault(fault.words, fault.cost, "zero_point", hook)
        return
    for mode in DETERMINISTIC_ROUNDINGS[1:] if not fmt.table else ():
        yield Fault(
            f"in the zero point, {describe('rounding', mode)}", 1, "zero_point", partial(_rounded, mode)
        )
    yield Fault(
        "in the zero point, ties go up, as by adding a half and flooring", 1.1, "zero_point", _ties_upward
    )
    if fmt.is_integer:
        for offset in (-1, 1, -0.5, 0.5):
            words = f"the zero point is {offset:+g} off before it is rounded"
            yield Fault(words, 1.9, "zero_point", partial(_moved, offset))
        words = "the zero point is not clamped, so its code wraps around"
        yield Fault(words, 1, "zero_point", lambda own, run: wrapped(_whole(run), own, fmt))


def _with_other_sign(fmt: Format, _: Array, run: Trace) -> Array:
    codes = run["zero_point"].astype(np.int32)
    read = codes if fmt.signed else codes - (codes >> fmt.bits - 1 << fmt.bits)
    return np.asarray(read * 2.0**-fmt.bias, np.float32)


def _wrapped_difference(bits: int, signed: bool, _: Array, run: Trace) -> Array:
    """The values if q - z is kept in an integer of so many bits."""
    fmt, text, low = run.scheme.element, run.scheme.decode, -signed * 2 ** (bits - 1)
    z, unit = run.for_elements(run["z"], "codes"), np.float32(2.0**-fmt.bias)
    q = z + (((decode(run["codes"], fmt) - z) / unit - low) % 2**bits + low) * unit
    return narrow(
        run.steps.value(text, q=q, S=run.scale_for("codes"), **run.known(text, "codes")), run.output
    )


def _clamped_first(low: float, high: float, y: Array, _: Trace) -> Array:
    return y.clip(low, high)


def _applied_faults(recipe: Recipe, quantizes: bool) -> Iterator[Fault]:
    fmt, is_whole = recipe.element, recipe.element.is_integer and not recipe.zero_point_format
    yield Fault("the zero point is left out", 1.05, "z", lambda z, _: np.zeros_like(z))
    yield Fault("the zero point is applied with the wrong sign", 1.1, "z", lambda z, _: -z)
    if not is_whole:
        return
    for offset in (-1, 1):
        words = f"the zero point that is applied is 1 too {'large' if offset > 0 else 'small'}"
        yield Fault(words, 1.2, "z", partial(lambda k, z, _: z + np.float32(k * 2.0**-fmt.bias), offset))
    words = f"the zero point is read as {'an unsigned' if fmt.signed else 'a signed'} number"
    yield Fault(words, 1.2, "z", partial(_with_other_sign, fmt))
    if not quantizes:
        for bits in dict.fromkeys([8, fmt.bits]):
            for signed in (False, True) if bits == fmt.bits else (False,):
                kind = "a signed" if signed else "an unsigned"
                words = f"q - z wraps around, as {kind} integer of {bits} bits"
                yield Fault(words, 1.1, "values", partial(_wrapped_difference, bits, signed))
        return
    yield Fault("the zero point is applied before it is clamped", 1.2, "z", lambda _, run: _whole(run))
    yield Fault("the zero point is applied before it is rounded", 1.2, "z", lambda _, run: unrounded(run))
    if recipe.adds_zero_point:
        yield Fault(
            "the zero point is applied before it is rounded", 1.21, "codes", partial(_added_first, False)
        )
        words = "the zero point is added before rounding, not after it, in a sum that is exact"
        yield Fault(words, 1.2, "codes", partial(_added_first, True))
        half = (fmt.max - fmt.min + 2.0**-fmt.bias) / 2
        for low, high in dict.fromkeys([(fmt.min, fmt.max), (-half, half - 2.0**-fmt.bias)]):
            words = f"each scaled element is clamped to {low:g} to {high:g} before the zero point is added"
            yield Fault(words, 1.2, "y", partial(_clamped_first, low, high))


def _added_first(exactly: bool, codes: Array, run: Trace) -> Array:
    """The cast of y + z without rounding that sum to float32, or else of y + u."""
    total = run["y"].astype(np.float64) + run["z"] if exactly else run["y"] + unrounded(run)
    return np.where(np.isnan(total), codes, encode(total, run.scheme.element_cast, run.noise))


def zero_point_faults(recipe: Recipe, quantizes: bool) -> Iterator[Fault]:
    if recipe.zero_point:
        yield from _stored_faults(recipe) if quantizes else ()
        yield from _applied_faults(recipe, quantizes)

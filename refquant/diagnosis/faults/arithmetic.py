"""Well-known faults of arithmetic that no recipe can express, as hooks on the stages of a trace."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import FLOAT32, Array, bits_of, widen
from ...formats import Format
from ...recipes import Recipe
from ...reference.casts import decode, round_magnitude
from ...reference.trace import Trace
from ...vectors.signature import Signature
from ..sample import Fault, Stage
from .choices import search_faults
from .flags import flag_faults
from .precision import (
    SMALLEST_NORMAL,
    divides_by_its_scale,
    flushed,
    flushed_codes,
    has_sums,
    has_zero_scale,
    lost_carries,
    narrowings,
    rounded,
    stuck_inputs,
)
from .scaling import scaling_faults
from .zero_points import zero_point_faults


def _shortened(bits: int, x: Array, _: Trace) -> Array:
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits))


def _by_the_multiplier(y: Array, run: Trace) -> Array:
    multiplier = np.float32(run.scheme.element.max) / run["a"]
    return np.where(np.isfinite(multiplier), run["x"] * multiplier, y)


def _wrapped_codes(fmt: Format, codes: Array, run: Trace) -> Array:
    y = run["y"]
    if getattr(run.scheme, "adds_zero_point", False):
        y = run.steps.add_zero_point(y, run["z"], run.noise)
    if fmt.is_integer:
        steps = round_magnitude(y, fmt, run.scheme.rounding, run.noise)
        return np.where(np.isfinite(y), np.where(y < 0, -steps, steps) % 2**fmt.bits, codes).astype(np.uint8)
    size = round_magnitude(y, fmt, "ties_even")
    signed = size | (codes & fmt.sign_bit)
    return np.where(np.isfinite(y) & (size > fmt.max_code), signed % 2**fmt.bits, codes).astype(np.uint8)


def _sign_from(bit: int, fmt: Format, codes: Array, run: Trace) -> Array:
    negative = bits_of(widen(run["y"])) >> bit & 1
    return np.where(negative, codes | fmt.sign_bit, codes & ~np.uint8(fmt.sign_bit))


def _zero_if_infinite(codes: Array, run: Trace) -> Array:
    return np.where(np.isinf(run["y"]), np.uint8(0), codes)


def _ties_upward(y: Array, _: Trace) -> Array:
    """Just above each number, by less than a float32 can tell."""
    return np.where((y == 0) | ~np.isfinite(y), y, np.nextafter(y.astype(np.float64), np.inf))


def _plus_a_half(fmt: Format, signed: bool, y: Array, _: Trace) -> Array:
    steps = y * 2.0**fmt.bias
    whole = np.trunc(steps + np.copysign(0.5, steps)) if signed else np.floor(steps + 0.5)
    return np.asarray(whole * 2.0**-fmt.bias)


def _under_a_zero_scale(factor: float, y: Array, run: Trace) -> Array:
    return np.where(has_zero_scale(run) & (run["x"] != 0), run["x"] * np.float32(factor), y)


def _element_faults(stage: Stage) -> Iterator[Fault]:
    """Faults on the way from a number to its code."""
    signature, fmt = stage.sample.batch.signature, stage.sample.batch.signature.cast.format
    what = "the input" if signature.is_cast else "each scaled element"
    if not fmt.table:
        yield Fault("no saturation: codes wrap around", 1.1, "codes", partial(_wrapped_codes, fmt))
        yield Fault("ties go up, as by adding a half and flooring", 1.1, "y", _ties_upward)
    if fmt.is_integer and signature.cast.rounding.startswith("ties"):
        words = "it adds a half in float32 and then"
        yield Fault(f"{words} truncates", 1.3, "y", partial(_plus_a_half, fmt, True))
        yield Fault(f"{words} floors", 1.3, "y", partial(_plus_a_half, fmt, False))
    yield Fault("the sign of the input is ignored", 1.1, "y", lambda y, _: np.abs(y))
    if (
        not signature.is_cast
    ):  # as when a reciprocal overflows, and the product is cast to an integer unchecked
        yield Fault(
            "a scaled element that overflows to infinity gets the code 0", 1.2, "codes", _zero_if_infinite
        )
    yield from lost_carries(fmt, "codes", "y")
    yield from narrowings("y", what, 1.1 if signature.is_cast else 1.2)
    for bits in range(fmt.mantissa_bits + 1, fmt.mantissa_bits + 5) if fmt.has_zero else ():
        yield Fault(
            f"{what} is first rounded to {bits} significant bits", 1.5, "y", partial(_shortened, bits)
        )
    yield from stuck_inputs("y", f"{what}, as a float32,")
    for bit in range(23, 31) if fmt.has_negative_zero else ():
        yield Fault(
            f"the sign is taken from bit {bit} of {what}, as a float32",
            2,
            "codes",
            partial(_sign_from, bit, fmt),
        )
    if signature.is_cast:
        yield Fault("the input is first rounded to float32", 1, "x", partial(rounded, FLOAT32))
        if fmt.has_negative_zero:
            yield Fault(
                "there is no negative zero", 1, "codes", lambda codes, _: codes * (codes != fmt.sign_bit)
            )
    else:
        divides = divides_by_its_scale(signature.recipe)
        for how, factor in (("is divided by", np.inf), ("counts as 1", 1)) if divides else ():
            words = f"a zero scale {how}, where §3.4 gives signed zeros"
            yield Fault(words, 1.1, "y", partial(_under_a_zero_scale, factor))
        if not signature.recipe.narrow_scale and divides:
            words, said = (
                "elements are scaled as x * (Q / a), not by the stored scale",
                "x * (Q / nonzero(a, 1))",
            )
            yield Fault(words, 1.2, "y", _by_the_multiplier, as_changes={"element_input": said})
        if "w" not in signature.recipe.element_input:
            yield Fault(
                "elements are scaled in higher precision than float32",
                1.1,
                "S",
                lambda s, _: s.astype(np.float64),
            )


def _output_faults(signature: Signature) -> Iterator[Fault]:
    words = "subnormals flushed: subnormal results become 0"
    yield Fault(words, 1.1, "values", partial(flushed, SMALLEST_NORMAL))
    for fault in narrowings("values", "each value"):
        yield dataclasses.replace(fault, words=fault.words.replace(" first", ""))
    if not signature.is_cast and not has_sums(signature.recipe.decode):
        yield Fault("the product is truncated, not rounded", 1.2, "values", _truncated)


def _misread_bits(fmt: Format) -> Iterator[Fault]:
    for bit in range(fmt.bits):
        mask = np.uint8(1 << bit)
        for how, cost, change in (
            ("inverted", 2.1, partial(np.bitwise_xor, mask)),
            ("as 0", 2, partial(np.bitwise_and, ~mask)),
            ("as 1", 2.1, partial(np.bitwise_or, mask)),
        ):
            hook = partial(lambda f, codes, _: f(codes), change)
            yield Fault(f"bit {bit} of each code is read {how}", cost, "codes", hook)


def known_faults(stage: Stage) -> Iterator[Fault]:
    """Those for every stage of the op's trace. The caller keeps the ones that can act on this stage."""
    signature, quantizes = stage.sample.batch.signature, stage.reference[0].input is not None
    if not signature.op.traced:
        return
    if stage.field.kind is None:
        yield from flag_faults(stage)
        return
    fmt, smallest = signature.cast.format, 2.0**-14 if signature.dtype == "float16" else SMALLEST_NORMAL
    if fmt.has_zero and fmt.exponent_bits:
        words = f"subnormals flushed: {fmt.name} subnormals become 0"
        yield Fault(words, 1, "codes", partial(flushed_codes, fmt))
    if signature.output_dtype == FLOAT32:
        yield from _output_faults(signature)
    if quantizes:
        yield Fault("subnormals flushed: subnormal inputs count as 0", 1.05, "x", partial(flushed, smallest))
        yield from _element_faults(stage) if "y" in stage.hooked else ()
    else:
        yield from _misread_bits(fmt)
    if isinstance(signature.scheme, Recipe):
        yield from scaling_faults(stage, smallest)
        yield from zero_point_faults(signature.recipe, quantizes)
        if quantizes and signature.recipe.error:
            yield from search_faults(signature.lanes, int(stage.wrong.any(axis=1).sum()))


def _truncated(values: Array, run: Trace) -> Array:
    exact = (
        decode(run["codes"], run.scheme.element) * np.float64(1 if run["g"] is None else run["g"]) * run["S"]
    )
    return np.where(
        np.isfinite(values) & (np.abs(values) > np.abs(exact)), np.nextafter(values, np.float32(0)), values
    )

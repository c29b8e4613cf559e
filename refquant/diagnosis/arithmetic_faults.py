"""Faults of arithmetic that no recipe can express, as hooks on a trace's stages."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from ..floats import FLOAT16, FLOAT32, FLT_MAX, Array, Arrays, DType, bits_of, float_dtype, narrow, widen
from ..formats import Format
from ..recipes import Recipe
from ..recipes.expressions import exact_divisor, parse
from ..reference.blocks import evaluate, magnitudes
from ..reference.casts import decode, round_magnitude
from ..reference.trace import Hook, Trace
from .models import Fault, Sample, on_result
from .wiring_faults import stored_reciprocal

_SMALLEST_NORMAL = 2.0**-126


def _commonest(values: Array) -> int:
    found, counts = np.unique(values, return_counts=True)
    return int(found[counts.argmax()]) if len(found) else 0


def _flushed(smallest: float, x: Array, _: Trace) -> Array:
    return np.where(np.abs(x) < smallest, np.copysign(np.float32(0), x), x)


def _flushed_codes(fmt: Format, codes: Array, _: Trace) -> Array:
    zero = codes & (fmt.sign_bit * fmt.has_negative_zero)
    return np.where(np.abs(decode(codes, fmt)) < 2.0**fmt.emin, zero, codes)


def _rounded(dtype: DType, x: Array, _: Trace) -> Array:
    rounded = widen(narrow(widen(x), dtype))
    return np.where(np.isfinite(x), rounded.clip(-FLT_MAX, FLT_MAX), rounded)


def _truncated(x: Array, _: Trace) -> Array:
    return (bits_of(widen(x)) & 0xFFFF0000).view(FLOAT32)


def _narrowings(stage: str, what: str) -> Iterator[Fault]:
    for dtype in (float_dtype("bfloat16"), FLOAT16):
        yield f"{what} is first rounded to {dtype}", stage, partial(_rounded, dtype)
    yield f"{what} is first truncated to bfloat16", stage, _truncated


def _scaled_after(change: Hook, _: Array, run: Trace) -> Array:
    """y of elements that were altered after amax was taken."""
    return run.steps.element_input(change(run["x"], run), run["S"])


def _wrapped_codes(fmt: Format, codes: Array, run: Trace) -> Array:
    y = run["y"]
    size = round_magnitude(y, fmt, "ties_even")
    signed = np.where(y < 0, -size, size) if fmt.is_integer else size | (codes & fmt.sign_bit)
    return np.where(np.isfinite(y) & (size > fmt.max_code), signed % 2**fmt.bits, codes).astype(np.uint8)


def _ties_upward(x: Array, _: Trace) -> Array:
    """Just above each number, by less than a float32 can tell."""
    return np.where(x == 0, x, np.nextafter(x.astype(np.float64), np.inf))


def _divided_by_zero(y: Array, run: Trace) -> Array:
    x, zero = run["x"], run["S"] * (np.float32(1) if run["g"] is None else run["g"]) == 0
    return np.where(zero & (x != 0), x * np.float32(np.inf), y)


def element_faults(sample: Sample, stages: Collection[str]) -> Iterator[Fault]:
    """Faults on the way from an element to its code, or back."""
    signature, fmt = sample.signature, sample.signature.cast.format
    if fmt.has_zero and not fmt.is_integer:
        yield f"subnormals flushed: {fmt.name} subnormals become 0", "codes", partial(_flushed_codes, fmt)
    if signature.dtype == "float32":
        yield "subnormals flushed: subnormal results become 0", "values", partial(_flushed, _SMALLEST_NORMAL)
    if "x" not in stages:
        return
    smallest = 2.0**-14 if signature.dtype == "float16" else _SMALLEST_NORMAL
    yield "subnormals flushed: subnormal inputs count as 0", "x", partial(_flushed, smallest)
    yield "no saturation: codes wrap around", "codes", partial(_wrapped_codes, fmt)
    yield from _narrowings("x", "the input")
    if "S" in stages:
        yield from (
            (words, "y", partial(_scaled_after, hook)) for words, _, hook in _narrowings("x", "each element")
        )
        yield from _narrowings("y", "each scaled element")
        yield "ties go up, as by adding a half and flooring", "y", _ties_upward
        yield "a zero scale is divided by, where §3.4 gives signed zeros", "y", _divided_by_zero
        yield "elements are scaled in higher precision than float32", "S", lambda s, _: s.astype(np.float64)
        return
    yield "the input is first rounded to float32", "x", partial(_rounded, FLOAT32)
    yield "ties go up, as by adding a half and flooring", "x", _ties_upward
    yield "the sign of the input is ignored", "x", lambda x, _: np.abs(x)
    if fmt.has_negative_zero:
        yield "there is no negative zero", "codes", lambda codes, _: codes * (codes != fmt.sign_bit)


def _logarithm_faults(recipe: Recipe, fmt: Format) -> Iterator[Fault]:
    divisor = exact_divisor(parse(recipe.scale_input))
    if divisor is None:
        return
    direction = np.ceil if recipe.scale_rounding == "toward_positive" else np.floor

    def unclamped(run: Trace) -> Array:
        a, d = run["a"], float(evaluate(divisor, run.steps.symbols))
        # Libraries subtract a power of two's exponent after the logarithm, and divide by others before it.
        inside, outside = (a, np.log2(d)) if np.frexp(d)[0] == 0.5 else (a / np.float32(d), 0)
        log = np.log2(inside.astype(np.float64)).astype(np.float32)
        return np.where(inside > 0, direction(log) - outside - fmt.emin, 0).astype(np.int64)

    def inexact(_: Array, run: Trace) -> Array:
        return unclamped(run).clip(0, fmt.max_code).astype(np.uint8)

    def wrapped(scales: Array, run: Trace) -> Array:
        codes = unclamped(run)
        return np.where(codes < 0, codes % 2**fmt.bits, scales).astype(np.uint8)

    def stored_wrapped(results: Arrays, run: Trace) -> Arrays:
        return results | {"scales": wrapped(results["scales"], run)}

    def divided_in_full(scale: Array, run: Trace) -> Array:
        codes = unclamped(run)
        return np.where(codes < 0, np.ldexp(1.0, codes + fmt.emin), scale)

    words = "the scale is not clamped, so its code wraps around"
    yield "the scale's exponent comes from an inexact float32 log2", "scale", inexact
    yield words, "scale", wrapped
    yield words, "results", stored_wrapped
    yield "elements are divided by the scale before it is clamped", "S", divided_in_full


def _in_integers(change: Callable[[Array], Array], scales: Array, _: Trace | None = None) -> Array:
    return change(scales.astype(int)).astype(np.uint8)


def _scale_code_faults(fmt: Format, predicted: Array, actual: Array) -> Iterator[Fault]:
    """A constant offset or a narrower range, each in the stored scale alone or in the elements too."""
    offset = _commonest((actual.astype(int) - predicted)[actual != predicted])
    low, high, last = int(actual.min()), int(actual.max()), fmt.max_code
    changes: list[tuple[str, Callable[[Array], Array]]] = [
        (f"the scale is never below code {low:02X}", lambda s: s.clip(low, None)),
        (f"the scale is never above code {high:02X}", lambda s: s.clip(None, high)),
    ]
    moved = f"scale is {abs(offset)} too {'large' if offset > 0 else 'small'} everywhere"
    changes += [
        (moved, lambda s: (s + offset).clip(0, last)),
        (moved, lambda s: (s + offset) % 2**fmt.bits),
        (moved, lambda s: np.where(s > 0, s + offset, 0).clip(0, last)),  # the offset comes before the clamp
    ]
    for words, change in changes:
        on_codes = partial(_in_integers, change)
        yield words, "scale", on_codes
        yield words, "results", on_result("scales", on_codes)
    if fmt.has_zero:
        yield "subnormals flushed: a subnormal scale becomes 0", "scale", partial(_flushed_codes, fmt)


def _float_scale_faults(sample: Sample, predicted: Array) -> Iterator[Fault]:
    """An epsilon, another largest value, or the convention in which the scale multiplies."""
    actual = sample.actual["scales"].view(FLOAT32)
    usual = (actual > 0) & np.isfinite(actual)
    if not usual.any():
        return
    floor, largest = actual[usual].min(), sample.signature.cast.format.max
    words = f"the scale is never below {floor!s}, as if amax were at least {floor * largest:.3g}"
    yield words, "scale", lambda s, run: np.where(run["a"] < floor * largest, floor, s)

    amax = np.abs(widen(sample.values("input"))).max(axis=1, keepdims=True)
    divisor = np.float32(f"{np.median(amax[usual] / actual[usual]):.5g}")
    yield (
        f"the scale is amax / {divisor:g}",
        "scale",
        lambda s, run: np.where(run["a"] > 0, run["a"] / divisor, s),
    )

    stored = stored_reciprocal(predicted, sample.actual["scales"])
    yield "the scale is stored as its reciprocal", "results", on_result("scales", lambda _: stored)


def _amax_without(lanes: Array, _: Array, run: Trace) -> Array:
    largest: Array = np.abs(np.delete(run["x"], lanes, 1)).max(axis=1, keepdims=True, initial=0)
    return largest


def _signed_amax(_: Array, run: Trace) -> Array:
    largest: Array = np.abs(run["x"].max(axis=1, keepdims=True).clip(0))
    return largest


def _amax_faults(sample: Sample, predicted: Array) -> Iterator[Fault]:
    yield from _narrowings("a", "amax")
    yield "amax ignores negative elements", "a", _signed_amax
    wrong = (predicted != sample.actual["scales"])[:, 0]
    lane = _commonest(magnitudes(sample.values("input"))[wrong].argmax(axis=1))
    lanes, width = np.arange(sample.signature.lanes), sample.signature.shape[-1]
    ignored = {f"lane {lane}": lanes == lane, "the second half of the block": 2 * lanes >= len(lanes)}
    if width < len(lanes):
        ignored[f"row {lane // width}"] = lanes // width == lane // width
        ignored[f"column {lane % width}"] = lanes % width == lane % width
    for words, mask in ignored.items():
        yield f"amax ignores {words}", "a", partial(_amax_without, lanes[mask])


def scale_faults(
    recipe: Recipe, sample: Sample, stages: Collection[str], predicted: Arrays
) -> Iterator[Fault]:
    """Faults in g, amax and the scale. A fault's size or place is read from where `predicted` is off."""
    fmt = recipe.scale_format
    smallest = 2.0**fmt.emin if fmt and fmt.has_zero else _SMALLEST_NORMAL
    yield "subnormals flushed: a subnormal scale counts as 0", "S", partial(_flushed, smallest)
    if sample.signature.has_global:
        yield "the global scale is used as its reciprocal", "g", lambda g, _: 1 / g
        yield "the global scale is ignored", "g", lambda g, _: np.ones_like(g)
    if "a" not in stages:
        return
    yield from _amax_faults(sample, predicted["scales"])
    if fmt is None:
        yield from _float_scale_faults(sample, predicted["scales"])
    else:
        yield from _logarithm_faults(recipe, fmt)
        yield from _scale_code_faults(fmt, predicted["scales"], sample.actual["scales"])
    if fmt is not None and sample.signature.has_global:
        yield "it computes in higher precision than float32", "g", lambda g, _: g.astype(np.float64)

"""Well-known faults in working out a scale and in applying it, as hooks on the stages of a trace."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...floats import FLOAT16, FLOAT32, FLOAT_TYPES, Array, DType, bits_of, narrow, widen
from ...formats import Cast, Format
from ...recipes import Recipe
from ...recipes.expressions import Call, Constant, Symbol, Tree, exact_divisor, parse, symbols, unparse, walk
from ...reference.blocks import evaluate
from ...reference.casts import decode, encode
from ...reference.trace import Hook, Trace
from ..rewrites import guarded, replaced, unguarded
from ..sample import Fault, Stage
from ..variations import DIVISORS, EXPRESSION_WORDS
from .precision import (
    SMALLEST_NORMAL,
    divides_by_its_scale,
    flushed,
    flushed_codes,
    has_zero_scale,
    lost_carries,
    narrowings,
    stuck_inputs,
)

# Each expression's stage.
_EXPRESSIONS = {
    "global_scale": "g",
    "scale_input": "t",
    "zero_point": "zero_point",
    "element_input": "y",
    "decode": "values",
}


def _on_scale_code(change: Hook, _: Array, run: Trace) -> Array:
    return run.steps.scale_values((change(run["scale"].astype(int), run) % 256).astype(np.uint8))


def _least_normal(dtype: DType) -> float:
    return 2.0**-14 if dtype == FLOAT16 else SMALLEST_NORMAL


def _scale_reading_faults(recipe: Recipe, stored: DType) -> Iterator[Fault]:
    """Faults in the value that a stored scale is given, which leave that scale right."""
    fmt = recipe.narrow_scale
    smallest = 2.0**fmt.emin if fmt and fmt.has_zero and not fmt.is_integer else _least_normal(stored)
    yield Fault("subnormals flushed: a subnormal scale counts as 0", 1.1, "S", partial(flushed, smallest))
    yield from narrowings("S", "the scale that is applied", 1.2)
    if recipe.has_signed_scales:
        yield Fault("the scale that is applied loses its sign", 1.1, "S", lambda s, _: np.abs(s))
    if fmt is None or fmt.bits != 8:
        return
    for offset in (-2, -1, 1, 2) if fmt.has_zero else ():
        words = f"the scale is read as the code {abs(offset)} {'above' if offset > 0 else 'below'} it"
        yield Fault(
            words,
            2.1,
            "S",
            partial(_on_scale_code, partial(lambda k, s, _: (s + k).clip(0, fmt.max_code), offset)),
        )
    for bit in range(8):
        yield Fault(
            f"bit {bit} of the scale is read as 0",
            2.2,
            "S",
            partial(_on_scale_code, partial(lambda b, s, _: s & ~(1 << b), bit)),
        )


def _logarithm_faults(recipe: Recipe, fmt: Format) -> Iterator[Fault]:
    divisor = exact_divisor(parse(recipe.candidates[0]))
    if divisor is None or recipe.error:
        return
    direction = np.ceil if recipe.scale_rounding == "toward_positive" else np.floor

    def unclamped(run: Trace, precision: DType) -> Array:
        a, d = run["a"], float(evaluate(divisor, run.steps.symbols))
        # Libraries subtract a power of two's exponent after the logarithm, and divide by others before it.
        inside, outside = (a, np.log2(d)) if np.frexp(d)[0] == 0.5 else (a / precision.type(d), 0)
        log = np.log2(inside.astype(np.float64)).astype(precision)
        return np.where(inside > 0, direction(log) - outside - fmt.emin, 0).astype(np.int64)

    def inexact(_: Array, run: Trace) -> Array:
        return unclamped(run, FLOAT32).clip(0, fmt.max_code).astype(np.uint8)

    def wrapped(precision: DType, scales: Array, run: Trace) -> Array:
        codes = unclamped(run, precision)
        return np.where(codes < 0, codes % 2**fmt.bits, scales).astype(np.uint8)

    def divided_in_full(precision: DType, scale: Array, run: Trace) -> Array:
        codes = unclamped(run, precision)
        return np.where(codes < 0, np.ldexp(1.0, codes + fmt.emin), scale)

    yield Fault("the scale's exponent comes from an inexact float32 log2", 1, "scale", inexact)
    for precision in (np.dtype(np.float64), FLOAT32):
        yield Fault(
            "the scale is not clamped, so its code wraps around", 1.1, "scale", partial(wrapped, precision)
        )
        if "w" not in recipe.element_input:
            yield Fault(
                "elements are divided by the scale before it is clamped",
                1.1,
                "S",
                partial(divided_in_full, precision),
            )


def _misordered(tree: Tree) -> Iterator[Tree]:
    """The trees with one step wrong: another operator, its operands exchanged, or one of them left out."""
    if not isinstance(tree, Call):
        return
    if tree.function in "*/":
        u, v = tree.arguments
        other = "*" if tree.function == "/" else "/"
        yield from (
            Call("/", (v, u)),
            Call(other, (u, v)),
            u,
            v,
            Call(other, (u, Call("/", (Constant(1), v)))),
        )
    elif tree.function in "+-":
        u, v = tree.arguments
        yield from (Call("-", (v, u)), Call("+" if tree.function == "-" else "-", (u, v)), u, v)
    elif len(tree.arguments) > 1:
        yield from tree.arguments
    for index, argument in enumerate(tree.arguments):
        for changed in _misordered(argument):
            yield Call(tree.function, (*tree.arguments[:index], changed, *tree.arguments[index + 1 :]))


def _symbols(tree: Tree, run: Trace) -> dict[str, Any]:
    names = symbols(tree) - run.scheme.constants.keys()
    read = {name: decode(run["codes"], run.scheme.element) if name == "q" else run[name] for name in names}
    return dict(run.scheme.constants) | read


def _stored_as(stage: str, found: Array, value: Array, run: Trace) -> Array:
    found = np.broadcast_to(found, np.shape(value))
    if stage == "zero_point":
        u = np.where(np.isnan(found) | ~np.isfinite(run["a"]), np.float32(0), found)
        return narrow(u, value.dtype) if run.scheme.zero_point_format else encode(u, Cast(run.scheme.element))
    return narrow(found, value.dtype) if stage == "values" else found


def _evaluated(tree: Tree, stage: str, value: Array, run: Trace) -> Array:
    """Another expression for a stage. Where the recipe's own guards give a zero or a NaN, that stays."""
    divides = stage == "y" and divides_by_its_scale(run.scheme)
    tree = guarded(tree, DIVISORS) if stage == "y" and not divides else tree
    found = _stored_as(stage, evaluate(tree, _symbols(tree, run), run.dtype), value, run)
    return np.where(has_zero_scale(run), value, found) if divides else found


def _fused(tree: Tree, total: Call, stage: str, value: Array, run: Trace) -> Array:
    """The expression, in which the sum `total` takes its product unrounded."""
    known, terms = _symbols(tree, run), []
    for term in total.arguments:
        factors = term.arguments if isinstance(term, Call) and term.function == "*" else (term,)
        terms.append(math.prod(np.asarray(evaluate(f, known, run.dtype), np.float64) for f in factors))
    known["fused"] = widen(np.asarray(terms[0] + terms[1] * (1 if total.function == "+" else -1)))
    return _stored_as(stage, evaluate(replaced(tree, total, Symbol("fused")), known, run.dtype), value, run)


def _expression_faults(recipe: Recipe, derives_g: bool) -> Iterator[Fault]:
    for field, stage in _EXPRESSIONS.items():
        text = getattr(recipe, field)
        if not isinstance(text, str) or (stage == "g" and not derives_g) or exact_divisor(parse(text)):
            continue
        for tree in dict.fromkeys(_misordered(unguarded(parse(text)))):
            yield Fault(
                f"{EXPRESSION_WORDS[field]} {unparse(tree)}",
                1.5 + len(unparse(tree)) / 200,
                stage,
                partial(_evaluated, tree, stage),
                as_changes={field: unparse(guarded(tree, DIVISORS if stage == "y" else ("S",)))},
            )
        for node in walk(parse(text)):
            if not isinstance(node, Call) or node.function not in ("+", "-"):
                continue
            if any(getattr(term, "function", "") == "*" for term in node.arguments):
                words = f"the product and the sum in {unparse(node)} are fused, so they are rounded once"
                yield Fault(words, 1.05, stage, partial(_fused, parse(text), node, stage))


def _power_above(t: Array, _: Trace) -> Array:
    fraction, exponent = np.frexp(t)
    return np.where(np.isfinite(t) & (fraction > 0.5), np.ldexp(np.float32(1), exponent), t)


def _unmarked(_: Array, run: Trace) -> Array:
    return run.steps.round_scales(np.where(np.isfinite(run["a"]), run["t"], np.inf).astype(run["t"].dtype))


def _from_any_amax(scales: Array, run: Trace) -> Array:
    """A float32 scale keeps the infinity or the NaN. For a code, amax's exponent field counts as 128."""
    a = run["a"]
    if run.scheme.narrow_scale is None:
        text = run.scheme.candidates[0]
        return np.where(np.isfinite(a), scales, run.steps.value(text, **run.known(text)).astype(scales.dtype))
    others = {name: value for name, value in run.known(run.scheme.candidates[0]).items() if name != "a"}
    beyond = np.ldexp(1 + (bits_of(a) & 0x7FFFFF) / 2**23, 128)
    return np.where(
        np.isfinite(a), scales, run.steps.round_scales(run.steps.scale_input(beyond, 0, **others))
    )


def _unrounded(scales: Array, run: Trace) -> Array:
    return np.where(np.isnan(scales), scales, widen(run["t"]))


def _unsaturated(recipe: Recipe, scales: Array, run: Trace) -> Array:
    assert recipe.scale_cast
    unsaturated = encode(run["t"], dataclasses.replace(recipe.scale_cast, saturate=False))
    return np.where(run["t"] > 0, unsaturated, scales)


def _moved_to(side: str, scales: Array, run: Trace) -> Array:
    """16-bit scales that are rounded another way. Their patterns count up with their sizes."""
    size, near = np.abs(run["t"]).astype(np.float64), bits_of(narrow(run["t"], scales.dtype))
    beyond = 2.0 ** (FLOAT_TYPES[scales.dtype.name][1] + 1)  # what infinity's pattern would stand for

    def value(patterns: Array) -> Array:
        return np.minimum(np.abs(widen(patterns.view(scales.dtype))).astype(np.float64), beyond)

    lower = near - ((value(near) > size) | (value(near) == beyond)).astype(np.uint16)
    low, high = value(lower), value(lower + np.uint16(1))
    up = {"down": False, "cut": size >= beyond, "up": size > low, "away": 2 * size >= low + high}[side]
    found = (lower + np.uint16(1) * up).astype(np.uint16).view(scales.dtype)
    kept = ~np.isfinite(run["a"]) | np.isinf(size) | ((widen(found) == 0) & bool(run.scheme.zero_scale))
    return np.where(kept, scales, found)


def _without_bit(bit: int, scales: Array, run: Trace) -> Array:
    t = (bits_of(widen(run["t"])) & ~np.uint32(1 << bit)).view(FLOAT32)
    return np.where(np.isfinite(run["a"]), run.steps.round_scales(t), scales)


def _half_faults(stored: DType) -> Iterator[Fault]:
    """Faults in the cast to a 16-bit scale, which leave t as it is."""
    truncated = f"the scale is truncated to {stored.name}, not rounded"
    yield Fault(truncated, 1, "scale", partial(_moved_to, "down"))
    yield Fault(truncated, 1.01, "scale", partial(_moved_to, "cut"))
    yield Fault(
        f"the scale is rounded away from zero to {stored.name}", 1.1, "scale", partial(_moved_to, "up")
    )
    yield Fault("in the scale, ties go away from zero", 1.1, "scale", partial(_moved_to, "away"))
    for bit in range(22 - FLOAT_TYPES[stored.name][0]):
        words = f"bit {bit} of the unrounded scale, as a float32, is lost in its cast to {stored.name}"
        yield Fault(words, 2.1, "scale", partial(_without_bit, bit))


def _flushed_scales(smallest: float, scales: Array, run: Trace) -> Array:
    return np.where(
        np.isnan(widen(scales)), scales, narrow(flushed(smallest, widen(scales), run), scales.dtype)
    )


def _scale_faults(recipe: Recipe, stored: DType) -> Iterator[Fault]:
    """Faults on the way from the unrounded scale to the stored one."""
    fmt, flushes = recipe.narrow_scale, "subnormals flushed: a subnormal scale becomes 0"
    if fmt is None:
        yield Fault("the scale is rounded up to a power of two", 1.1, "t", _power_above)
        yield from narrowings("t", "the scale", 1.2)
        yield Fault(flushes, 1.1, "scale", partial(_flushed_scales, _least_normal(stored)))
        yield from _half_faults(stored) if stored.itemsize == 2 else ()
        return
    words = "elements are divided by the scale before it is rounded"
    said = {"element_input": unparse(replaced(parse(recipe.element_input), Symbol("S"), Symbol("t")))}
    yield Fault(words, 1.15, "S", _unrounded, as_changes=said)
    yield from _logarithm_faults(recipe, fmt)
    yield from lost_carries(fmt, "scale", "t")
    yield from stuck_inputs("t", "the unrounded scale, as a float32,") if fmt.has_zero else ()
    yield from [Fault(flushes, 1.1, "scale", partial(flushed_codes, fmt))] * (not fmt.is_integer)
    yield Fault("the scale's cast does not saturate", 1, "scale", partial(_unsaturated, recipe))


def _amax_faults(smallest: float) -> Iterator[Fault]:
    yield from narrowings("x", "the input")
    yield from narrowings("a", "amax", 1.15)
    yield Fault("subnormals flushed: a subnormal amax counts as 0", 1.1, "a", partial(flushed, smallest))
    yield Fault("a block that is not finite does not get the NaN scale", 1.1, "scale", _unmarked)
    words = "the scale is worked out from an amax that is not finite as from any other"
    yield Fault(words, 1.2, "scale", _from_any_amax)


def scaling_faults(stage: Stage, smallest: float) -> Iterator[Fault]:
    """Those of a recipe. `smallest` is the least normal input."""
    signature, recipe = stage.sample.batch.signature, stage.sample.batch.signature.recipe
    stored = recipe.scale_dtype(signature.float_dtype)
    if "scales" in signature.fields:
        stored = np.dtype(signature.fields["scales"].typed(stage.sample.batch.data["scales"]).dtype)
    yield from _scale_reading_faults(recipe, stored)
    yield from _expression_faults(recipe, "A" in stage.sample.given)
    if stage.reference[0].input is not None:
        yield from _amax_faults(smallest)
        for k in (-2, -1, 1, 2) if stage.field.name == "values" else ():  # no scale is given that shows it
            words = f"the scale is {2.0**k:g} times the right one"
            yield Fault(words, 1.3, "t", partial(lambda k, t, _: t * 2.0**k, k))
        yield from _scale_faults(recipe, stored)
    if signature.has_global and "w" not in recipe.candidates[0] + recipe.element_input:
        words = "it computes in higher precision than float32"
        yield Fault(words, 1.2, "g", lambda g, _: g.astype(np.float64))

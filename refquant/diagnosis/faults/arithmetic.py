"""Well-known faults of arithmetic that no recipe can express, as hooks on the stages of a trace."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import FLOAT16, FLOAT32, FLT_MAX, Array, DType, bits_of, float_dtype, narrow, widen
from ...formats import Format
from ...recipes import Recipe
from ...recipes.expressions import Call, Constant, Tree, exact_divisor, parse, unparse
from ...reference.blocks import evaluate
from ...reference.casts import decode, encode, round_magnitude
from ...reference.trace import Hook, Trace
from ..sample import Fault, Stage
from ..variations import EXPRESSION_WORDS, unguarded
from .flags import flag_faults

_SMALLEST_NORMAL = 2.0**-126
# Each expression's stage, and the stages that its variables are.
_EXPRESSIONS = {"global_scale": "g", "scale_input": "t", "element_input": "y", "decode": "values"}


def _flushed(smallest: float, x: Array, _: Trace) -> Array:
    return np.where(np.abs(x) < smallest, np.copysign(x.dtype.type(0), x), x)


def _flushed_codes(fmt: Format, codes: Array, _: Trace) -> Array:
    zero = codes & (fmt.sign_bit * fmt.has_negative_zero)
    return np.where(np.abs(decode(codes, fmt)) < 2.0**fmt.emin, zero, codes)


def _overflowing(dtype: DType, x: Array, _: Trace) -> Array:
    return widen(narrow(widen(x), dtype))


def _rounded(dtype: DType, x: Array, run: Trace) -> Array:
    return np.where(np.isfinite(x), _overflowing(dtype, x, run).clip(-FLT_MAX, FLT_MAX), widen(x))


def _shortened(bits: int, x: Array, _: Trace) -> Array:
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits))


def _by_the_multiplier(y: Array, run: Trace) -> Array:
    multiplier = np.float32(run.scheme.element.max) / run["a"]
    return np.where(np.isfinite(multiplier), run["x"] * multiplier, y)


def _masked(keep: int, force: int, x: Array, _: Trace) -> Array:
    return np.where(np.isnan(x), widen(x), (bits_of(widen(x)) & keep | force).view(FLOAT32))


def _narrowings(stage: str, what: str, cost: float = 1.1) -> Iterator[Fault]:
    for dtype in (float_dtype("bfloat16"), FLOAT16):
        yield Fault(f"{what} is first rounded to {dtype}", cost, stage, partial(_rounded, dtype))
        yield Fault(f"{what} is first rounded to {dtype}", cost + 0.01, stage, partial(_overflowing, dtype))
    yield Fault(f"{what} is first truncated to bfloat16", cost, stage, partial(_masked, 0xFFFF0000, 0))
    yield Fault(f"{what} is first truncated to float16", cost + 0.1, stage, _truncated_to_half)


def _truncated_to_half(x: Array, _: Trace) -> Array:
    near = narrow(widen(x), FLOAT16)
    return widen(np.where(np.abs(near) > np.abs(x), np.nextafter(near, FLOAT16.type(0)), near))


def _stuck_inputs(stage: str, what: str) -> Iterator[Fault]:
    for bit in range(31):
        yield Fault(
            f"bit {bit} of {what} is read as 0", 2.3, stage, partial(_masked, 2**32 - 1 - (1 << bit), 0)
        )
        yield Fault(f"bit {bit} of {what} is read as 1", 2.4, stage, partial(_masked, 2**32 - 1, 1 << bit))


def _wrapped_codes(fmt: Format, codes: Array, run: Trace) -> Array:
    y = run["y"]
    size = round_magnitude(y, fmt, "ties_even")
    signed = np.where(y < 0, -size, size) if fmt.is_integer else size | (codes & fmt.sign_bit)
    return np.where(np.isfinite(y) & (size > fmt.max_code), signed % 2**fmt.bits, codes).astype(np.uint8)


def _lost_carry(fmt: Format, stage: str, least: int, codes: Array, run: Trace) -> Array:
    size, step = codes & ~np.uint8(fmt.sign_bit), 1 << fmt.mantissa_bits
    carried = (
        (size % step == 0) & (size >= least * step) & (size > round_magnitude(run[stage], fmt, "toward_zero"))
    )
    return np.where(carried, codes - np.uint8(step), codes)


def _lost_carries(fmt: Format, stage: str, rounded: str) -> Iterator[Fault]:
    words = "in the scale, " * (rounded == "t") + "the carry into the exponent is lost when rounding up"
    if fmt.has_zero and not fmt.is_integer:
        yield Fault(words, 1, stage, partial(_lost_carry, fmt, rounded, 1))
        yield Fault(f"{words} from a normal value", 1.1, stage, partial(_lost_carry, fmt, rounded, 2))


def _sign_from(bit: int, fmt: Format, codes: Array, run: Trace) -> Array:
    negative = bits_of(widen(run["y"])) >> bit & 1
    return np.where(negative, codes | fmt.sign_bit, codes & ~np.uint8(fmt.sign_bit))


def _ties_upward(y: Array, _: Trace) -> Array:
    """Just above each number, by less than a float32 can tell."""
    return np.where((y == 0) | ~np.isfinite(y), y, np.nextafter(y.astype(np.float64), np.inf))


def _has_zero_scale(run: Trace) -> Array:
    return np.asarray(run["S"] * (np.float32(1) if run["g"] is None else run["g"]) == 0)


def _under_a_zero_scale(factor: float, y: Array, run: Trace) -> Array:
    return np.where(_has_zero_scale(run) & (run["x"] != 0), run["x"] * np.float32(factor), y)


def _element_faults(stage: Stage) -> Iterator[Fault]:
    """Faults on the way from a number to its code."""
    signature, fmt = stage.sample.batch.signature, stage.sample.batch.signature.cast.format
    what = "the input" if signature.is_cast else "each scaled element"
    yield Fault("no saturation: codes wrap around", 1.1, "codes", partial(_wrapped_codes, fmt))
    yield Fault("ties go up, as by adding a half and flooring", 1.1, "y", _ties_upward)
    yield Fault("the sign of the input is ignored", 1.1, "y", lambda y, _: np.abs(y))
    yield from _lost_carries(fmt, "codes", "y")
    yield from _narrowings("y", what, 1.1 if signature.is_cast else 1.2)
    for bits in range(fmt.mantissa_bits + 1, fmt.mantissa_bits + 5) if fmt.has_zero else ():
        yield Fault(
            f"{what} is first rounded to {bits} significant bits", 1.5, "y", partial(_shortened, bits)
        )
    yield from _stuck_inputs("y", f"{what}, as a float32,")
    for bit in range(23, 31) if fmt.has_negative_zero else ():
        yield Fault(
            f"the sign is taken from bit {bit} of {what}, as a float32",
            2,
            "codes",
            partial(_sign_from, bit, fmt),
        )
    if signature.is_cast:
        yield Fault("the input is first rounded to float32", 1, "x", partial(_rounded, FLOAT32))
        if fmt.has_negative_zero:
            yield Fault(
                "there is no negative zero", 1, "codes", lambda codes, _: codes * (codes != fmt.sign_bit)
            )
    else:
        for how, factor in (("is divided by", np.inf), ("counts as 1", 1)):
            words = f"a zero scale {how}, where §3.4 gives signed zeros"
            yield Fault(words, 1.1, "y", partial(_under_a_zero_scale, factor))
        if not signature.recipe.scale_format:
            yield Fault(
                "elements are scaled as x * (Q / a), not by the stored scale", 1.2, "y", _by_the_multiplier
            )
        if "w" not in signature.recipe.element_input:
            yield Fault(
                "elements are scaled in higher precision than float32",
                1.1,
                "S",
                lambda s, _: s.astype(np.float64),
            )


def _on_scale_code(change: Hook, _: Array, run: Trace) -> Array:
    return run.steps.scale_values((change(run["scale"].astype(int), run) % 256).astype(np.uint8))


def _scale_reading_faults(recipe: Recipe) -> Iterator[Fault]:
    """Faults in the value that a stored scale is given, which leave that scale right."""
    fmt = recipe.scale_format
    smallest = 2.0**fmt.emin if fmt and fmt.has_zero else _SMALLEST_NORMAL
    yield Fault("subnormals flushed: a subnormal scale counts as 0", 1.1, "S", partial(_flushed, smallest))
    yield from _narrowings("S", "the scale that is applied", 1.2)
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
    divisor = exact_divisor(parse(recipe.scale_input))
    if divisor is None:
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
    """The trees with one step wrong: * and / mixed up, its operands exchanged, or one of them left out."""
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
    elif len(tree.arguments) > 1:
        yield from tree.arguments
    for index, argument in enumerate(tree.arguments):
        for changed in _misordered(argument):
            yield Call(tree.function, (*tree.arguments[:index], changed, *tree.arguments[index + 1 :]))


def _evaluated(tree: Tree, stage: str, value: Array, run: Trace) -> Array:
    """Another expression for a stage. Where the recipe's own guards give a zero or a NaN, that stays."""
    known = run.scheme.constants | {"A": run["A"]} | ({} if stage == "g" else {"g": run["g"]})
    known |= {"a": run["a"]} if stage == "t" else {} if stage == "g" else {"S": run["S"]}
    known |= (
        {"x": run["x"]}
        if stage == "y"
        else {"q": decode(run["codes"], run.scheme.element)}
        if stage == "values"
        else {}
    )
    found = np.broadcast_to(evaluate(tree, known, run.dtype), np.shape(value))
    if stage == "y":
        return np.where(_has_zero_scale(run), value, found)
    return narrow(found, value.dtype) if stage == "values" else found


def _expression_faults(recipe: Recipe, derives_g: bool) -> Iterator[Fault]:
    for field, stage in _EXPRESSIONS.items():
        if (
            (text := getattr(recipe, field))
            and (stage != "g" or derives_g)
            and not exact_divisor(parse(text))
        ):
            for tree in dict.fromkeys(_misordered(unguarded(parse(text)))):
                yield Fault(
                    f"{EXPRESSION_WORDS[field]} {unparse(tree)}",
                    1.5 + len(unparse(tree)) / 200,
                    stage,
                    partial(_evaluated, tree, stage),
                )


def known_faults(stage: Stage) -> Iterator[Fault]:
    """Those for every stage of the op's trace. The caller keeps the ones that can act on this stage."""
    signature, run = stage.sample.batch.signature, stage.reference[0]
    if not signature.op.traced:
        return
    if stage.field.kind is None:
        yield from flag_faults(stage)
        return
    fmt, smallest = signature.cast.format, 2.0**-14 if signature.dtype == "float16" else _SMALLEST_NORMAL
    if fmt.has_zero and not fmt.is_integer:
        yield Fault(
            f"subnormals flushed: {fmt.name} subnormals become 0", 1, "codes", partial(_flushed_codes, fmt)
        )
    if signature.output_dtype == FLOAT32:
        yield Fault(
            "subnormals flushed: subnormal results become 0",
            1.1,
            "values",
            partial(_flushed, _SMALLEST_NORMAL),
        )
        yield from (
            dataclasses.replace(f, words=f.words.replace(" first", ""))
            for f in _narrowings("values", "each value")
        )
        if not signature.is_cast:
            yield Fault("the product is truncated, not rounded", 1.2, "values", _truncated)
    if run.input is None:
        for bit in range(fmt.bits):
            flipped = partial(lambda b, c, _: c ^ np.uint8(1 << b), bit)
            yield Fault(f"bit {bit} of each code is read inverted", 2.1, "codes", flipped)
            yield Fault(
                f"bit {bit} of each code is read as 0",
                2,
                "codes",
                partial(lambda b, c, _: c & ~np.uint8(1 << b), bit),
            )
            yield Fault(
                f"bit {bit} of each code is read as 1",
                2.1,
                "codes",
                partial(lambda b, c, _: c | np.uint8(1 << b), bit),
            )
    else:
        yield Fault("subnormals flushed: subnormal inputs count as 0", 1.05, "x", partial(_flushed, smallest))
        yield from _element_faults(stage) if "y" in stage.hooked else ()
    if isinstance(recipe := signature.scheme, Recipe):
        yield from _scale_reading_faults(recipe)
        yield from _expression_faults(recipe, "A" in stage.sample.given)
        if run.input is not None:
            yield from _narrowings("x", "the input")
            yield from _narrowings("a", "amax", 1.15)
            yield Fault(
                "subnormals flushed: a subnormal amax counts as 0", 1.1, "a", partial(_flushed, smallest)
            )
            yield Fault("a block that is not finite does not get the NaN scale", 1.1, "scale", _unmarked)
            words = "the scale is worked out from an amax that is not finite as from any other"
            yield Fault(words, 1.2, "scale", _from_any_amax)
        if run.input is not None and stage.field.name == "values":  # no scale is given that would show it
            for k in (-2, -1, 1, 2):
                words = f"the scale is {2.0**k:g} times the right one"
                yield Fault(words, 1.3, "t", partial(lambda k, t, _: t * 2.0**k, k))
        if run.input is not None and recipe.scale_format:
            words = "elements are divided by the scale before it is rounded"
            yield Fault(words, 1.15, "S", lambda s, run: np.where(np.isnan(s), s, widen(run["t"])))
        if run.input is not None and not recipe.scale_format:
            yield Fault("the scale is rounded up to a power of two", 1.1, "t", _power_above)
            yield from _narrowings("t", "the scale", 1.2)
            yield Fault(
                "subnormals flushed: a subnormal scale becomes 0",
                1.1,
                "scale",
                partial(_flushed, _SMALLEST_NORMAL),
            )
        if run.input is not None and (scale := recipe.scale_format):
            yield from _logarithm_faults(recipe, scale)
            yield from _lost_carries(scale, "scale", "t")
            yield from _stuck_inputs("t", "the unrounded scale, as a float32,") if scale.has_zero else ()
            yield Fault(
                "subnormals flushed: a subnormal scale becomes 0",
                1.1,
                "scale",
                partial(_flushed_codes, scale),
            )
            yield Fault("the scale's cast does not saturate", 1, "scale", partial(_unsaturated, recipe))
        if signature.has_global and "w" not in recipe.scale_input + recipe.element_input:
            yield Fault(
                "it computes in higher precision than float32", 1.2, "g", lambda g, _: g.astype(np.float64)
            )


def _power_above(t: Array, _: Trace) -> Array:
    fraction, exponent = np.frexp(t)
    return np.where(np.isfinite(t) & (fraction > 0.5), np.ldexp(np.float32(1), exponent), t)


def _unmarked(_: Array, run: Trace) -> Array:
    return run.steps.round_scales(np.where(np.isfinite(run["a"]), run["t"], np.inf).astype(run["t"].dtype))


def _from_any_amax(scales: Array, run: Trace) -> Array:
    """A float32 scale keeps the infinity or the NaN. For a code, amax's exponent field counts as 128."""
    a = run["a"]
    if run.scheme.scale_format is None:
        return np.where(np.isfinite(a), scales, run.steps.value(run.scheme.scale_input, a=a))
    beyond = np.ldexp(1 + (bits_of(a) & 0x7FFFFF) / 2**23, 128)
    return np.where(np.isfinite(a), scales, run.steps.round_scales(run.steps.scale_input(beyond)))


def _truncated(values: Array, run: Trace) -> Array:
    exact = (
        decode(run["codes"], run.scheme.element) * np.float64(1 if run["g"] is None else run["g"]) * run["S"]
    )
    return np.where(
        np.isfinite(values) & (np.abs(values) > np.abs(exact)), np.nextafter(values, np.float32(0)), values
    )


def _unsaturated(recipe: Recipe, _: Array, run: Trace) -> Array:
    assert recipe.scale_cast
    return encode(run["t"], dataclasses.replace(recipe.scale_cast, saturate=False))

"""Ways to lose precision that any stage may have: flushing, narrowing, a stuck bit and a lost carry."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import FLOAT16, FLOAT32, FLT_MAX, Array, DType, bits_of, float_dtype, narrow, widen
from ...formats import Format
from ...recipes import Recipe
from ...recipes.expressions import functions, names_in, parse
from ...reference.casts import decode, round_magnitude
from ...reference.trace import Trace
from ..sample import Fault

SMALLEST_NORMAL = 2.0**-126


def flushed(smallest: float, x: Array, _: Trace) -> Array:
    return np.where(np.abs(x) < smallest, np.copysign(x.dtype.type(0), x), x)


def flushed_codes(fmt: Format, codes: Array, _: Trace) -> Array:
    zero = codes & (fmt.sign_bit * fmt.has_negative_zero)
    return np.where(np.abs(decode(codes, fmt)) < 2.0**fmt.emin, zero, codes)


def _overflowing(dtype: DType, x: Array, _: Trace) -> Array:
    return np.where(np.isnan(x), widen(x), widen(narrow(widen(x), dtype)))


def rounded(dtype: DType, x: Array, run: Trace) -> Array:
    return np.where(np.isfinite(x), _overflowing(dtype, x, run).clip(-FLT_MAX, FLT_MAX), widen(x))


def _masked(keep: int, force: int, x: Array, _: Trace) -> Array:
    return np.where(np.isnan(x), widen(x), (bits_of(widen(x)) & keep | force).view(FLOAT32))


def narrowings(stage: str, what: str, cost: float = 1.1) -> Iterator[Fault]:
    for dtype in (float_dtype("bfloat16"), FLOAT16):
        yield Fault(f"{what} is first rounded to {dtype}", cost, stage, partial(rounded, dtype))
        yield Fault(f"{what} is first rounded to {dtype}", cost + 0.01, stage, partial(_overflowing, dtype))
    yield Fault(f"{what} is first truncated to bfloat16", cost, stage, partial(_masked, 0xFFFF0000, 0))
    yield Fault(f"{what} is first truncated to float16", cost + 0.1, stage, _truncated_to_half)


def _truncated_to_half(x: Array, _: Trace) -> Array:
    near = narrow(widen(x), FLOAT16)
    cut = widen(np.where(np.abs(near) > np.abs(x), np.nextafter(near, FLOAT16.type(0)), near))
    return np.where(np.isnan(x), widen(x), cut)


def stuck_inputs(stage: str, what: str) -> Iterator[Fault]:
    for bit in range(31):
        yield Fault(
            f"bit {bit} of {what} is read as 0", 2.3, stage, partial(_masked, 2**32 - 1 - (1 << bit), 0)
        )
        yield Fault(f"bit {bit} of {what} is read as 1", 2.4, stage, partial(_masked, 2**32 - 1, 1 << bit))


def _lost_carry(fmt: Format, stage: str, least: int, codes: Array, run: Trace) -> Array:
    size, step = codes & ~np.uint8(fmt.sign_bit), 1 << fmt.mantissa_bits
    carried = (
        (size % step == 0) & (size >= least * step) & (size > round_magnitude(run[stage], fmt, "toward_zero"))
    )
    return np.where(carried, codes - np.uint8(step), codes)


def lost_carries(fmt: Format, stage: str, rounded: str) -> Iterator[Fault]:
    words = "in the scale, " * (rounded == "t") + "the carry into the exponent is lost when rounding up"
    if fmt.has_zero and fmt.exponent_bits:
        yield Fault(words, 1, stage, partial(_lost_carry, fmt, rounded, 1))
        yield Fault(f"{words} from a normal value", 1.1, stage, partial(_lost_carry, fmt, rounded, 2))


def wrapped(whole: Array, codes: Array, fmt: Format) -> Array:
    """The low bits of numbers that are whole steps of an integer format. Where one is huge, `codes` stay."""
    steps = whole.astype(np.float64) * 2.0**fmt.bias
    return np.where(np.abs(steps) < 2**31, steps % 2**fmt.bits, codes).astype(np.uint8)


def has_sums(expression: str) -> bool:
    return bool(functions(parse(expression)) & {"+", "-"})


def divides_by_its_scale(recipe: Recipe) -> bool:
    """Whether its codes are the cast of x / (S * g), but for the order of the steps."""
    text = recipe.element_input
    return names_in(text) - {*"gAQP"} == {"x", "S"} and not has_sums(text) and not recipe.zero_point


def has_zero_scale(run: Trace) -> Array:
    return np.asarray(run["S"] * (np.float32(1) if run["g"] is None else run["g"]) == 0)

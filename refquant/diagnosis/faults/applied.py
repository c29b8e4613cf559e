"""The divisor that the elements really meet, measured from their codes."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from ...floats import FLOAT32, FLT_MAX, Array
from ...formats import Format
from ...reference.casts import code_values
from ...reference.trace import Hook, Trace
from ..sample import RESULT, Fault, Stage, Trait
from .casts import levels_of
from .measuring import Measurements, commonest, number, simplest
from .precision import divides_by_its_scale, has_zero_scale

_SLACK = 2.0**-22  # for the roundings of a product and a quotient
_TIGHT = 1.001
_LEAST, _FAR = 2.0**-149, 2.0**300


def quotients(scales: Array, run: Trace, guard: str = "none") -> Array:
    """The elements over float64 scales. `guard` is what a divisor must be, or else it gives signed zeros."""
    if run["g"] is not None:
        scales = (scales.astype(FLOAT32) * run["g"]).astype(np.float64)
    if guard != "none":
        scales = np.where(scales > 0 if guard == "positive" else scales != 0, scales, np.inf)
    y: Array = (run["x"] / scales).astype(FLOAT32)
    return y


def _divided(table: Array, guard: str, no_number: int, codes: Array, run: Trace) -> Array:
    scales = table[run["scale"]]
    y = quotients(scales, run, guard)
    found = np.where(np.isnan(y), np.uint8(no_number), run.steps.round_elements(y, run["S"]))
    return np.where(np.isnan(run["S"]), codes, found)


def applied_as(seen: Measurements, table: Array) -> Iterator[Hook]:
    """The codes if each scale has its value in `table`, for each way to treat a divisor of zero."""
    undefined = np.isnan(quotients(table[seen.run["scale"]], seen.run)) & seen.usable
    no_number = commonest(seen.stage.actual[undefined])[0] if undefined.any() else 0
    return (partial(_divided, table, guard, no_number) for guard in ("nonzero", "none", "positive"))


def _bounds(stage: Stage, fmt: Format) -> tuple[Array, Array, Array]:
    """For each scale code: the least and the greatest size that gives the target's codes, and the sign."""
    run, levels = stage.reference[0], levels_of(fmt)[: fmt.max_code + 1]
    values, sizes = code_values(fmt)[stage.actual], np.abs(run["x"]).astype(np.float64)
    counted = stage.sample.facts["usable"][:, None] & (sizes > 0) & (sizes < np.inf)
    counted &= np.isfinite(values) & np.isfinite(run["S"])
    edges = np.concatenate([[0], (levels[:-1] + levels[1:]) / 2, [np.inf]])
    steps = np.searchsorted(levels, np.abs(code_values(fmt))).clip(max=fmt.max_code)[stage.actual]
    least = np.where(counted, sizes / edges[steps + 1], 0).max(axis=1) * (1 - _SLACK)
    most = np.where(counted, sizes / edges[steps], np.inf).min(axis=1) * (1 + _SLACK)
    if run["g"] is not None:  # S * g is a whole number of float32's least steps, and if 0 it may give zeros
        g = np.ravel(run["g"]).astype(np.float64)
        least = (np.ceil(least / _LEAST) - 0.5).clip(0) * _LEAST / g * ((most < np.inf) | (g > 2.0**-100))
        most = (np.floor(most / _LEAST) + 0.5) * _LEAST / g
    agree = (counted * (values != 0) * np.where(np.signbit(values) == np.signbit(run["x"]), 1, -1)).sum(
        axis=1
    )
    low, high, codes = np.zeros(256), np.full(256, np.inf), run["scale"][:, 0]
    np.maximum.at(low, codes, least)
    np.minimum.at(high, codes, most)
    return low, high, np.where(np.bincount(codes, agree, 256) < 0, -1, 1)


@lru_cache(maxsize=1)
def _measured(stage: Stage) -> tuple[Array, Array] | None:
    """The value of each scale code, if one fits all its elements, and the codes that were pinned down."""
    recipe = stage.sample.batch.signature.recipe
    assert recipe.narrow_scale
    table = code_values(recipe.narrow_scale).astype(np.float64)
    low, high, signs = (each[: len(table)] for each in _bounds(stage, recipe.element))
    if (low > high).any():
        return None
    # A tie may go either way at the very ends, so stay off them where there is room.
    room = np.where(high > low * (1 + 8 * _SLACK), 1 + 2 * _SLACK, 1)
    low, high = low * room, high / room
    moved = np.flatnonzero((table < low / room) | (table > high * room) | (signs < 0))
    far = _FAR if not recipe.global_scale else float(FLT_MAX)
    for code in moved:
        inside = simplest(low[code] or min(high[code], 1) / far, high[code]) if high[code] < np.inf else far
        table[code] = signs[code] * inside
    return table, moved[high[moved] <= _TIGHT * low[moved]]


def applied_scales(seen: Measurements) -> Iterator[Fault]:
    """The cast is right, and each stored scale stands for one other divisor."""
    signature = seen.stage.sample.batch.signature
    if seen.field.name != "codes" or signature.is_cast or "S" not in seen.stage.hooked or seen.run.noise:
        return
    recipe = signature.recipe
    if not recipe.narrow_scale or recipe.element.is_integer or recipe.rounding != "ties_even":
        return
    if not divides_by_its_scale(recipe) or recipe.has_signed_scales or not recipe.element.signed:
        return
    if (found := _measured(seen.stage.source or seen.stage)) is None or not len(found[1]):
        return
    (table, pinned), right = found, code_values(recipe.narrow_scale)
    shown = np.sort(pinned[np.argsort(np.abs(np.log2(right[pinned])), kind="stable")[:3]])
    listed = ", ".join(
        f"{code:02X} as {number(float(table[code]))}, not {number(float(right[code]))}" for code in shown
    )
    words = f"the cast is right, but the scale is misread where the elements are divided by it: {listed}"
    more = ", and others" * bool((np.isfinite(right) & (table != right)).sum() > len(shown))
    yield from (
        Fault(words + more, 6, RESULT, hook, traits=Trait.MECHANISM | Trait.PLIANT)
        for hook in applied_as(seen, table)
    )


def _with_epsilon(epsilon: float, floor: bool, y: Array, run: Trace) -> Array:
    pad = partial(np.maximum if floor else np.add, np.float32(epsilon))
    if not divides_by_its_scale(run.scheme):
        known = run.known(run.scheme.element_input)
        return run.steps.element_input(run["x"], pad(run["S"]), **known | {"t": pad(run["t"])})
    divisor = pad(run["S"] if run["g"] is None else run["S"] * run["g"])
    return np.where(np.isnan(divisor), y, run["x"] / divisor)


def _padded(epsilon: float, value: Array, _: Trace) -> Array:
    return value + np.float32(epsilon)


def epsilons(seen: Measurements) -> Iterator[Fault]:
    """A small number that is added to amax, A, g, the scale or the divisor, or that is their floor."""
    if seen.stage.sample.batch.signature.is_cast or seen.run.input is None or seen.field.kind is None:
        return
    usual = {f"1e-{k}": 10.0**-k for k in (*range(3, 13), 15, 16, 20, 24, 30, 35, 38)}
    usual |= {f"2^-{k}": 2.0**-k for k in (10, 14, 23, 24, 52, 126)}
    places = {"global": {"A": "A", "g": "g"}, "scales": {"a": "amax", "t": "the unrounded scale"}}
    for text, epsilon in usual.items():
        for stage, what in places.get(seen.field.name, {}).items():
            words = f"{text} is added to {what}"
            yield Fault(words, 1.9, stage, partial(_padded, epsilon), family=words, traits=Trait.MECHANISM)
        for floor in (False, True) if seen.field.per == "element" else ():
            words = f"the divisor is at least {text}" if floor else f"{text} is added to the divisor"
            yield Fault(
                words, 1.9, "y", partial(_with_epsilon, epsilon, floor), family=words, traits=Trait.MECHANISM
            )


def _cast_anyway(
    quotient: Hook, where: Callable[[Trace], Array], no_number: int, codes: Array, run: Trace
) -> Array:
    """`no_number` is the magnitude that a NaN gets, beside its sign."""
    y, sign_bit = quotient(run["y"], run), np.uint8(run.scheme.element.sign_bit)
    found = run.steps.round_elements(y, np.ones(1, FLOAT32))
    return np.where(where(run), np.where(np.isnan(y), np.signbit(y) * sign_bit | no_number, found), codes)


def _over(scale: float, _: Array, run: Trace) -> Array:
    return quotients(np.full(run["S"].shape, scale), run)


def _unusual_divisors(fmt: Format | None) -> Iterator[tuple[str, Hook, Callable[[Trace], Array]]]:
    def is_nan(run: Trace) -> Array:
        return np.asarray(np.isnan(run["S"]))

    def inverted(_: Array, run: Trace) -> Array:
        y: Array = np.where(has_zero_scale(run), run["x"] / np.float32(0), np.copysign(0, run["x"]))
        return y

    cast = "under a NaN scale the codes are not cleared: the elements are"
    yield f"{cast} divided by that NaN", lambda y, _: y, is_nan
    values = {"infinity": np.inf, "1": 1.0, "0": 0.0, "-0": -0.0}
    if fmt and fmt.nan_code:
        values[f"{fmt.magnitude(fmt.nan_code):g}"] = fmt.magnitude(fmt.nan_code)
    for text, value in values.items():
        yield f"{cast} divided by {text}", partial(_over, value), is_nan
    words = "a scaled element that is NaN is cast as any NaN, and not cleared"
    yield words, lambda y, _: y, lambda run: np.isnan(run["y"]) & ~is_nan(run)
    yield "the test for a zero scale is inverted", inverted, lambda run: ~is_nan(run)
    yield "a zero scale is divided by, where §3.4 gives signed zeros", inverted, has_zero_scale


def unusual_divisors(seen: Measurements) -> Iterator[Fault]:
    """What the elements meet under a scale that is NaN or zero."""
    signature = seen.stage.sample.batch.signature
    if seen.field.name != "codes" or signature.is_cast or not seen.stage.hooked or seen.run.noise:
        return
    if not divides_by_its_scale(signature.recipe) or signature.recipe.element.table:
        return
    for words, quotient, where in _unusual_divisors(signature.recipe.narrow_scale):
        undefined = np.isnan(quotient(seen.run["y"], seen.run)) & where(seen.run) & seen.usable
        sizes = seen.stage.actual[undefined] & ~np.uint8(seen.sign_bit)
        hook = partial(_cast_anyway, quotient, where, commonest(sizes)[0] if len(sizes) else 0)
        yield Fault(words, 1.45, RESULT, hook, family=words, traits=Trait.MECHANISM)


MEASURED = (applied_scales, epsilons, unusual_divisors)

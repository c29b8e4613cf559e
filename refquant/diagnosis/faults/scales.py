"""Faults in A, g, amax and the scale, measured from the target's answers."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...errors import RefquantError
from ...floats import Array, bits_of
from ...recipes.expressions import Call, Constant, Symbol, exact_divisor, parse, symbols, unparse, walk
from ...reference.blocks import evaluate
from ...reference.trace import Trace
from ..rewrites import replaced
from ..sample import RESULT, Fault
from ..variations import describe
from .casts import factor_range
from .measuring import LISTED, Measurements, commonest, number, simplest

# What may become of a code that does not fit.
_ENDINGS: tuple[Callable[[Array, int], Array], ...] = (
    lambda code, last: code.clip(0, last),
    lambda code, _: code.clip(0),
    lambda code, _: code,
)


def _changed(seen: Measurements, words: str, cost: float, family: str, **changes: Any) -> Iterator[Fault]:
    with contextlib.suppress(RefquantError):
        seen.run.scheme.replace(**changes)
        yield Fault(words, cost, changes=changes, family=family)


def _constant(value: float) -> Constant:
    return Constant(float(np.float32(value)))


def exponents(seen: Measurements) -> Iterator[Fault]:
    """A scale of powers of two that steps at another amax."""
    if (
        not seen.cast
        or seen.cast[0] != "t"
        or seen.run.scheme.error
        or (divisor := exact_divisor(parse(seen.run.scheme.scale_input))) is None
    ):
        return
    fmt, mode = seen.cast[1], seen.run.scheme.scale_rounding
    own, up = float(evaluate(divisor, seen.run.steps.symbols)), mode == "toward_positive"
    difference = (seen.given.astype(int) - seen.due)[
        (seen.given > 0) & (seen.due > 0) & (seen.given < fmt.max_code)
    ]
    for offset in filter(None, commonest(difference)):
        words = f"scale is {abs(offset)} too {'large' if offset > 0 else 'small'} everywhere"
        yield from (
            _changed(
                seen,
                words,
                1.3,
                f"{offset}",
                scale_input=f"exact(a / {unparse(_constant(own * 2.0**-offset))})",
            )
            if abs(offset) < 100
            else ()
        )
    words = "the scale's exponent is rounded to nearest, as by round(log2 t)"
    yield Fault(words, 1.2, "t", lambda t, _: t * 2 ** (-0.5 if up else 0.5), family="nearest")
    if found := factor_range(seen):
        step = simplest(own / found[1], own / found[0]) / (2 if up else 1)
        for rounding, text in (
            ("toward_zero", unparse(_constant(step))),
            ("toward_positive", unparse(_constant(2 * step))),
        ):
            fraction, relation = 2 * np.frexp(step)[0], "reaches" if rounding == "toward_zero" else "passes"
            rule = f"it is exact(a / {text}), rounded {'down' if rounding == 'toward_zero' else 'up'}"
            words = f"the scale steps up where amax's significand {relation} {number(fraction)}: {rule}"
            yield from _changed(
                seen, words, 2.4, rounding, scale_input=f"exact(a / {text})", scale_rounding=rounding
            )


def _from_field(shift: int, mask: int, direction: int, up: bool, run: Trace) -> Array:
    """The scale's code but for a constant, from some bits of amax, and one more where t is rounded up."""
    field, (fraction, exponent) = bits_of(run["a"]).astype(np.int64), np.frexp(run["t"])
    carry = exponent + (up & (fraction > 0.5)) - np.frexp(run["a"])[1]
    carry = np.where(field >> 23 > 0, carry, carry.min())
    return np.asarray(direction * (field >> shift & mask) + carry - carry.min())


def exponent_fields(seen: Measurements) -> Iterator[Fault]:
    """A scale of powers of two whose exponent is taken from other bits of amax, or with the other sign."""
    if not seen.cast or seen.cast[0] != "t" or seen.cast[1].mantissa_bits:
        return
    last, up = seen.cast[1].max_code, seen.run.scheme.scale_rounding == "toward_positive"
    options = {f"is read from bit {s} up, not from bit 23": (s, 1) for s in (20, 21, 22, 24, 25, 26)}
    options["is subtracted, where it should be added"] = (23, -1)
    inside = (seen.given > 0) & (seen.given < last)
    for (words, (shift, direction)), mask in itertools.product(options.items(), (-1, 0xFF)):
        model = partial(_from_field, shift, mask, direction, up)
        for offset in commonest(seen.given[inside] - model(seen.run)[seen.wrong][inside]):
            for extra, end in enumerate(_ENDINGS):
                hook = partial(lambda f, k, end, _, run: end(f(run) + k, last), model, offset, end)
                yield Fault(f"amax's exponent {words}", 2.3 + extra / 100, RESULT, hook, family=words)


def _candidates_constants(seen: Measurements) -> Iterator[Fault]:
    """A number in a search's expressions that is halved, doubled or one off, throughout a field."""
    for field in ("scale_input", "error"):
        texts = seen.run.scheme.candidates if field == "scale_input" else [seen.run.scheme.error]
        trees = list(map(parse, texts))
        numbers = dict.fromkeys(node for tree in trees for node in walk(tree) if isinstance(node, Constant))
        for old in numbers if len(numbers) <= LISTED else ():
            for value in dict.fromkeys([old.value / 2, old.value * 2, old.value - 1, old.value + 1]):
                new = tuple(unparse(replaced(tree, old, _constant(value))) for tree in trees)
                text = new if field == "scale_input" else new[0]
                yield from _changed(seen, describe(field, text), 2, f"{old} {value}", **{field: text})


def _half_factors(seen: Measurements) -> tuple[float, float] | None:
    """The least and the greatest factor under which most of the t round to the target's 16-bit scales."""
    sizes, t = seen.stage.actual & 0x7FFF, np.abs(seen.run["t"]).astype(np.float64)
    below, own, above = (
        seen.field.values(sizes + np.uint16(step)).astype(np.float64) for step in (65535, 0, 1)
    )
    inside = seen.usable & (own > 0) & (above < np.inf) & (t > 2.0**-100) & (t < np.inf)
    if not (inside & seen.wrong).any():
        return None
    lows, highs = (np.sort(((own + side) / 2 / t)[inside]) for side in (below, above))
    best = int((np.arange(1, len(lows) + 1) - np.searchsorted(highs, lows)).argmax())
    return float(lows[best]), float(highs[np.searchsorted(highs, lows[best])])


def other_constants(seen: Measurements) -> Iterator[Fault]:
    """Another constant in the expression for g or t: the one that gives the target's own results."""
    field = {"global": "global_scale", "scales": "scale_input"}.get(seen.field.name)
    if not field or not {"g", "t"} & set(seen.stage.hooked):
        return
    if field == "scale_input" and seen.run.scheme.error:
        yield from _candidates_constants(seen)
        return
    if seen.cast:
        found = factor_range(seen)
    elif seen.field.bits == 16:
        found = _half_factors(seen)
    else:
        ratios = seen.field.values(seen.given).astype(np.float64) / seen.field.values(seen.due)
        ratios = ratios[np.isfinite(ratios) & (ratios > 0) & (seen.field.values(seen.given) > 2.0**-100)]
        found = (float(np.median(ratios)),) * 2 if len(ratios) else None
    tree = parse(getattr(seen.run.scheme, field))
    if found is None or exact_divisor(tree):
        return
    # The parts that hold no variable, such as Q * 448.
    fixed = [
        node
        for node in walk(tree)
        if all(not isinstance(n, Symbol) or n.name in ("Q", "P", "L") for n in walk(node))
    ]
    for number_, node in enumerate(fixed):
        value = float(evaluate(node, seen.run.scheme.constants))
        for inverse, (low, high) in enumerate(
            (found, (1 / found[1], 1 / found[0])) if 0 < abs(value) < np.inf else ()
        ):
            new = simplest(abs(value) * low * (1 - 2**-22), abs(value) * high * (1 + 2**-22))
            if 2.0**-126 < new < 2.0**127:
                changed = replaced(tree, node, _constant(math.copysign(new, value)))
                if isinstance(changed, Call) and changed.function == "nonzero" and field == "scale_input":
                    bare = unparse(changed.arguments[0])
                    family = f"bare {number_} {inverse}"
                    yield from _changed(
                        seen, describe(field, bare), 2.2 + number_ / 50, family, scale_input=bare
                    )
                text = unparse(changed)
                yield from _changed(
                    seen,
                    describe(field, text),
                    2 + number_ / 50,
                    f"{field} {number_} {inverse}",
                    **{field: text},
                )
    if not seen.cast and field == "scale_input" and "a" in symbols(tree):
        floor = float(seen.field.values(seen.given).min())
        if 0 < floor < np.inf:
            least = f"{floor * seen.run.scheme.element.max:.3g}"
            text = unparse(replaced(tree, Symbol("a"), Call("max", (Symbol("a"), parse(least)))))
            yield from _changed(
                seen,
                f"the scale is never below {number(floor)}, as if amax were at least {least}",
                1.3,
                "floor",
                scale_input=text,
            )


MEASURED = (exponents, exponent_fields, other_constants)

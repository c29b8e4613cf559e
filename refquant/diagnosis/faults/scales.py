"""Faults in A, g, amax and the scale, measured from the target's answers."""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...errors import RefquantError
from ...floats import Array, bits_of
from ...recipes.expressions import Call, Constant, Symbol, exact_divisor, parse, unparse, walk
from ...reference.blocks import evaluate
from ...reference.trace import Trace
from ..sample import RESULT, Fault
from ..variations import describe, replaced
from .casts import factor_range
from .measuring import Measurements, commonest, number, simplest


def _changed(seen: Measurements, words: str, cost: float, family: str, **changes: str) -> Iterator[Fault]:
    with contextlib.suppress(RefquantError):
        seen.run.scheme.replace(**changes)
        yield Fault(words, cost, changes=changes, family=family)


def _constant(value: float) -> Constant:
    return Constant(float(np.float32(value)))


def exponents(seen: Measurements) -> Iterator[Fault]:
    """A scale of powers of two that steps at another amax, or whose exponent is read from other bits."""
    if (
        not seen.cast
        or seen.cast[0] != "t"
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

    def misread(shift: int, direction: int, offset: int, _: Array, run: Trace) -> Array:
        fraction, exponent = np.frexp(run["t"])
        field = bits_of(run["a"]).astype(np.int64)
        above = exponent - 1 + (up & (fraction > 0.5)) - (np.frexp(run["a"])[1] - 1) - fmt.emin - 127
        found: Array = direction * (field >> shift) + np.where(run["a"] > 0, above, above.min()) + offset
        return found

    for shift, direction in ((21, 1), (22, 1), (24, 1), (25, 1), (23, -1)):
        inside = (seen.given > 0) & (seen.given < fmt.max_code)
        gap = seen.given[inside] - misread(shift, direction, 0, seen.predicted, seen.run)[seen.wrong][inside]
        words = (
            f"amax's exponent is read from bit {shift} up, not from bit 23"
            if direction > 0
            else "amax's exponent is subtracted, where it should be added"
        )
        for offset in commonest(gap):
            model = partial(misread, shift, direction, offset)
            yield Fault(
                words,
                2.3,
                RESULT,
                partial(lambda m, p, run: m(p, run).clip(0, fmt.max_code), model),
                family=words,
            )


def other_constants(seen: Measurements) -> Iterator[Fault]:
    """Another constant in the expression for g or t: the one that gives the target's own results."""
    field = {"global": "global_scale", "scales": "scale_input"}.get(seen.field.name)
    if not field or not {"g", "t"} & set(seen.stage.hooked):
        return
    if seen.cast:
        found = factor_range(seen)
    else:
        ratios = seen.field.values(seen.given).astype(np.float64) / seen.field.values(seen.due)
        ratios = ratios[np.isfinite(ratios) & (ratios > 0) & (seen.field.values(seen.given) > 2.0**-100)]
        found = (float(np.median(ratios)),) * 2 if len(ratios) else None
    tree = parse(getattr(seen.run.scheme, field))
    if found is None or exact_divisor(tree):
        return
    # The parts that hold no variable, such as Q * 448.
    fixed = [
        node for node in walk(tree) if all(not isinstance(n, Symbol) or n.name in "QP" for n in walk(node))
    ]
    for number_, node in enumerate(fixed):
        value = float(evaluate(node, seen.run.scheme.constants))
        for inverse, (low, high) in enumerate(
            (found, (1 / found[1], 1 / found[0])) if 0 < value < np.inf else ()
        ):
            new = simplest(value * low * (1 - 2**-22), value * high * (1 + 2**-22))
            if 2.0**-126 < new < 2.0**127:
                text = unparse(replaced(tree, node, _constant(new)))
                yield from _changed(
                    seen,
                    describe(field, text),
                    2 + number_ / 50,
                    f"{field} {number_} {inverse}",
                    **{field: text},
                )
    if not seen.cast and field == "scale_input":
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


MEASURED = (exponents, other_constants)

"""The exact dot product (§6.3 to §6.5).

Each q * S is exact in float64. Cut into slices of a few bits, they multiply and add in float64 without any
rounding, in whatever order a matrix product takes them. Only the final result is rounded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import FLOAT32, Array, narrow, round_exact, widen
from ..quantized import QuantizedTensor
from ..recipes import Recipe
from ..recipes.expressions import Call, Constant, Symbol, Tree, chain, parse
from .blocks import Steps, spread
from .casts import code_values, decode

# With scales far apart, a result has hundreds of partial sums.
_RESULTS_AT_ONCE = 2**16


def factors_of(tree: Tree, power: int = 1) -> Iterator[tuple[Tree, int]]:
    """The factors of a product, each with 1 if it multiplies and -1 if it divides."""
    if isinstance(tree, Call) and tree.function in ("*", "/"):
        yield from factors_of(tree.arguments[0], power)
        yield from factors_of(tree.arguments[1], -power if tree.function == "/" else power)
    else:
        yield tree, power


def zero_of(recipe: Recipe) -> Tree | None:
    """Z, if the recipe decodes an integer code as (q - Z) times the rest (§6.3)."""
    match chain(parse(recipe.decode), "q"):
        case [("-", Symbol("z") as zero), *_] if recipe.element.is_integer and not recipe.zero_point_format:
            return zero
        case [("-", Constant(value) as zero), *_] if recipe.element.is_integer:
            return zero if value in code_values(recipe.element) else None
    return None


def tensor_factor(q: QuantizedTensor, row: tuple[int, ...] | None = None) -> Fraction:
    """G: the recipe's `decode` at q - Z = S = 1, in real arithmetic (§6.3). A `row` may have its own."""
    recipe, factor, numbers = q.recipe, Fraction(1), (q.global_scale, q.amax)
    if recipe.has_row_global and row is None:
        raise InvalidValueError(
            f"this dot product needs one g, and recipe {show(recipe.name)} has one for each row"
        )
    steps = Steps(recipe, FLOAT32, *(n if row is None or n is None else n[*row, 0] for n in numbers))
    element = Call("-", (Symbol("q"), zero)) if (zero := zero_of(recipe)) else None
    leaves = [
        (Symbol("q") if leaf == element else leaf, power) for leaf, power in factors_of(parse(recipe.decode))
    ]
    plain = not any(isinstance(leaf, Call) or leaf == Symbol("z") for leaf, _ in leaves)
    if not plain or [power for leaf, power in leaves if leaf == Symbol("S")] != [1]:
        raise InvalidValueError(
            f"a dot product needs {'S to multiply once' if plain else 'no sum but q - z of integer codes'}, "
            f"and recipe {show(recipe.name)} decodes as {show(recipe.decode)}"
        )
    known = steps.symbols | {"q": 1, "S": 1}
    for leaf, power in leaves:
        assert isinstance(leaf, Constant | Symbol)
        value = float(leaf.value if isinstance(leaf, Constant) else known[leaf.name])
        if not 0 <= value < np.inf or (value == 0 and power < 0):
            raise InvalidValueError(
                f"{show(recipe.decode)} has no real value, as one of its factors is {value}"
            )
        factor *= Fraction(value) ** power
    return factor


@dataclass(frozen=True)
class Operand:
    """A tensor's real values: `terms`, which are each (q - Z) * S in float64, times `factor`."""

    terms: Array
    factor: Fraction

    @classmethod
    def of(cls, q: QuantizedTensor) -> "Operand":
        steps = Steps(q.recipe, FLOAT32, q.global_scale, q.amax)
        factor, values = tensor_factor(q), decode(q.codes, q.recipe.element)
        if isinstance(zero := zero_of(q.recipe), Constant):
            values = values - np.float64(zero.value)
        elif q.zero_points is not None:
            values = values - spread(
                steps.zero_point_values(q.zero_points).astype(np.float64), q.block, q.shape
            )
        with np.errstate(invalid="ignore"):
            scales = spread(steps.scale_values(q.scales).astype(np.float64), q.block, q.shape)
            return cls(values * scales, factor)


def _slices(terms: Array, width: int) -> list[Array]:
    """Arrays that add up to `terms`. In each, a row is integers below 2**width times one power of two."""
    slices = []
    while terms.any():
        unit = np.ldexp(1.0, np.frexp(np.abs(terms).max(axis=-1, keepdims=True))[1] - width)
        slices.append(np.trunc(terms / unit) * unit)
        terms = terms - slices[-1]
    return slices


def row_sums(a: Array, b: Array) -> list[Fraction]:
    """The exact dot product of each row of finite `a` with the same row of `b`."""
    width = (53 - a.shape[-1].bit_length()) // 2
    right = _slices(b, width)
    partials = [np.zeros(len(a)), *((u * v).sum(axis=-1) for u in _slices(a, width) for v in right)]
    return [sum(map(Fraction, filter(None, row)), Fraction(0)) for row in np.transpose(partials).tolist()]


def _times(a: Array, b: Array) -> Array:
    product: Array = a @ b.swapaxes(-1, -2)
    return product


def _not_finite(a: Array, b: Array) -> Array:
    """The sum of the products that are infinite or NaN, or 0 where there are none (§6.5)."""

    def meet(left: Array, right: Array) -> Array:
        return _times(left.astype(np.float32), right.astype(np.float32)) > 0

    def infinite(sign: int) -> Array:
        pairs = ((a, sign * b), (-a, -sign * b))
        found: Array = np.any([meet(u == np.inf, v > 0) | meet(u > 0, v == np.inf) for u, v in pairs], axis=0)
        return found

    nan = meet(np.isnan(a), np.ones_like(b)) | meet(np.ones_like(a), np.isnan(b))
    nan |= meet(np.isinf(a), b == 0) | meet(a == 0, np.isinf(b))
    return np.where(nan, np.nan, np.where(infinite(1), np.inf, 0) - np.where(infinite(-1), np.inf, 0))


def _round_sum(partials: list[Array], factor: Fraction, addend: Array) -> Array:
    """factor * sum(partials) + addend, rounded once to float32."""
    # float64 is within `doubt` of the exact result, which settles nearly every case.
    scale = float(factor) if 2**-300 < factor < 2**300 else np.nan
    estimate = scale * sum(partials) + addend
    doubt = (scale * sum(map(np.abs, partials)) + np.abs(addend)) * (len(partials) + 4) * 2.0**-51
    low, result = widen(estimate - doubt), widen(estimate + doubt + 0.0)
    unsettled = (low.view(np.uint32) != result.view(np.uint32)) | np.isnan(estimate)
    columns = [partial[unsettled].tolist() for partial in partials]
    result[unsettled] = [
        round_exact(factor * sum(map(Fraction, parts)) + Fraction(extra))
        for extra, *parts in zip(addend[unsettled].tolist(), *columns, strict=True)
    ]
    return result


def dot(a: Operand, b: Operand, addend: Array) -> Array:
    """float32 [..., M, N] from operands [..., M, K] and [..., N, K] and a float32 addend of that shape."""
    width = (53 - a.terms.shape[-1].bit_length()) // 2  # K products of two slices then stay below 2**53
    factor = a.factor * b.factor
    with np.errstate(all="ignore"):
        special = np.where(np.isfinite(addend), 0.0, addend.astype(np.float64))
        if not (np.isfinite(a.terms).all() and np.isfinite(b.terms).all()):
            special = special + _not_finite(a.terms * bool(factor), b.terms * bool(factor))
        left, right, extra = (np.where(np.isfinite(x), x, 0.0) for x in (a.terms, b.terms, addend))
        right_slices, result = _slices(right, width), np.empty(addend.shape, np.float32)
        step = max(_RESULTS_AT_ONCE * addend.shape[-2] // max(addend.size, 1), 1)
        for start in range(0, addend.shape[-2], step):
            rows = np.s_[..., start : start + step, :]
            partials = [_times(u, v) for u in _slices(left[rows], width) for v in right_slices]
            result[rows] = _round_sum(partials, factor, extra[rows].astype(np.float64))
        return narrow(np.where(special == 0, result, widen(special)), FLOAT32)

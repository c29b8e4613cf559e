"""The steps of block scaling (§3.10). reference/trace.py puts them in order."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..floats import FLOAT32, FLOAT_TYPES, FLT_MAX, INFINITY, MAGNITUDE, NAN, Array, DType, narrow, widen
from ..formats import Cast
from ..recipes import Recipe
from ..recipes.expressions import Constant, Symbol, Tree, parse
from ..tiling import Shape
from .casts import Noise, decode, encode, round_magnitude


def evaluate(tree: Tree, symbols: dict[str, Any], dtype: DType = FLOAT32) -> Any:
    """An expression's value, each operation rounded to float32 (§3.1). `dtype` is the input's, for w."""
    if isinstance(tree, Symbol):
        return symbols[tree.name]
    if isinstance(tree, Constant):
        return np.float32(tree.value)
    if tree.function == "exact":
        # A quotient of two float32 is a power of two or at least 2**-25 of its size away from one, so in
        # float64 it still lies between the same two scales.
        return evaluate(tree.arguments[0], symbols | {"a": symbols["a"].astype(np.float64)})
    u, *rest = [evaluate(argument, symbols, dtype) for argument in tree.arguments]
    match tree.function:
        case "*":
            return u * rest[0]
        case "/":
            return u / rest[0]
        case "+":
            return u + rest[0]
        case "-":
            return u - rest[0]
        case "min":  # numpy does not say which of two zeros it returns
            return np.where(u == rest[0], np.where(np.signbit(u), u, rest[0]), np.minimum(u, rest[0]))[()]
        case "max":
            return np.where(u == rest[0], np.where(np.signbit(u), rest[0], u), np.maximum(u, rest[0]))[()]
        case "abs":
            return np.abs(u)
        case "square":
            return u * u
        case "flush":
            return np.where(np.abs(u) < rest[0], np.float32(0), u)
        case "nonzero":
            return np.where(u == 0, rest[0], u)
        case _:  # w
            return widen(narrow(np.atleast_1d(u), dtype)).reshape(np.shape(u))


def magnitudes(x: Array) -> Array:
    """The bits of |x|. As integers they order like the values, with infinity and then NaN on top."""
    return x.view(np.uint32) & MAGNITUDE


def finite_amax(x: Array) -> np.float32:
    """A: the largest finite magnitude of float32 `x`, or 0."""
    bits = magnitudes(x)
    largest = bits.max(initial=0)
    return np.uint32(largest if largest < INFINITY else bits[bits < INFINITY].max(initial=0)).view(np.float32)


def row_amax(x: Array) -> Array:
    """A for each row of float32 `x` (§3.17)."""
    bits = magnitudes(x)
    largest: Array = bits.max(axis=-1, keepdims=True, initial=0, where=bits < INFINITY)
    return largest.view(np.float32)


def block_amax(x: Array, block: Shape | None = None) -> Array:
    """a for each block of float32 `x`, or else each row (§3.2). It is not finite where the block is not."""
    bits = magnitudes(x)
    if block is None:
        bits = bits.max(axis=-1, keepdims=True)
    for axis, extent in enumerate(block or ()):
        if extent > 1:
            bits = np.maximum.reduceat(bits, np.arange(0, x.shape[axis], extent), axis)
    return bits.view(np.float32)


def by_block(x: Array, block: Shape | None, fill: float) -> Array:
    """`x` with a new last axis that holds each block, or else each row, in order, padded with `fill`."""
    extents = list(map(min, block, x.shape)) if block else [1] * (x.ndim - 1) + [x.shape[-1]]
    padding = [(0, -length % extent) for length, extent in zip(x.shape, extents, strict=True)]
    if any(after for _, after in padding):
        x = np.pad(x, padding, constant_values=fill)
    counts = [length // extent for length, extent in zip(x.shape, extents, strict=True)]
    split = x.reshape([n for pair in zip(counts, extents, strict=True) for n in pair])
    return split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2)).reshape(*counts, -1)


def _ordered(bits: Array) -> Array:
    """int32 bits of floats as integers in the order of their values, -0 below +0. It is its own inverse."""
    return np.where(bits < 0, bits ^ MAGNITUDE, bits)


def block_minimum(x: Array, block: Shape | None = None) -> Array:
    """lo for each finite block of float32 `x` (§3.13)."""
    return _ordered(_ordered(by_block(x, block, np.inf).view(np.int32)).min(axis=-1)).view(np.float32)


def block_maximum(x: Array, block: Shape | None = None) -> Array:
    """hi for each finite block of float32 `x` (§3.13)."""
    return _ordered(_ordered(by_block(x, block, -np.inf).view(np.int32)).max(axis=-1)).view(np.float32)


def block_extreme(x: Array, block: Shape | None = None) -> Array:
    """m for each finite block of float32 `x`: its first element of the largest magnitude, or +0 (§3.13)."""
    rows = by_block(x, block, 0)
    first = np.take_along_axis(rows, magnitudes(rows).argmax(axis=-1, keepdims=True), -1)[..., 0]
    return np.where(first == 0, np.float32(0), first)


def block_sum(terms: Array, block: Shape | None = None) -> Array:
    """The float32 sum of each block's terms, one after another from +0 (§3.16)."""
    with np.errstate(all="ignore"):
        sums: Array = np.add.accumulate(by_block(terms, block, 0), axis=-1)[..., -1] + np.float32(0)
    return sums


def first_least(errors: Array) -> Array:
    """The candidate that each block takes, given each one's error along the first axis (§3.16)."""
    choice, least = np.zeros(errors.shape[1:], np.uint8), errors[0]
    for number, error in enumerate(errors):
        choice, least = (
            np.where(error < least, np.uint8(number), choice),
            np.where(error < least, error, least),
        )
    return choice


def spread(scales: Array, block: Shape, shape: Shape) -> Array:
    """One value a block, repeated so that it broadcasts against the blocks' elements."""
    for axis, extent in enumerate(block):
        if extent > 1 and scales.shape[axis] > 1:
            scales = scales.repeat(extent, axis)
    return scales[tuple(map(slice, shape))]


@dataclass(frozen=True)
class Steps:
    """A recipe bound to what holds for a whole tensor: the input's type, g and A.

    Give A alone and g is derived from it. Methods take float32 arrays that broadcast together, and as
    `known` any further symbols that their expression has.
    """

    recipe: Recipe
    dtype: DType = FLOAT32
    global_scale: Any = None
    amax: Any = None
    symbols: dict[str, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        recipe, symbols = self.recipe, self.symbols
        symbols.update(recipe.constants, g=self.global_scale, A=self.amax)
        if recipe.global_scale and self.global_scale is None:  # step 1
            g = self.value(recipe.global_scale)
            symbols["g"] = np.where((g > 0) & (g < np.inf), g, np.float32(1))[()]
        if recipe.amax_from_global and self.amax is None:  # §3.11
            symbols["A"] = self.value(recipe.amax_from_global)

    @property
    def g(self) -> Any:
        """The global scale in use, or None."""
        return self.symbols["g"]

    def value(self, expression: str, **symbols: Array) -> Any:
        """One of the recipe's expressions, given the symbols that vary by block or by element."""
        with np.errstate(all="ignore"):
            return evaluate(parse(expression), self.symbols | symbols, self.dtype)

    def scale_input(self, a: Array, candidate: int = 0, **known: Array) -> Array:
        """Step 2: t for each block amax."""
        t = self.value(self.recipe.candidates[candidate], a=a, **known)
        return np.where(np.isnan(t), np.zeros(a.shape, np.float32), t)

    def round_scales(self, t: Array) -> Array:
        """Steps 3 and 4: each t as a stored scale."""
        cast, stand_in = self.recipe.scale_cast, self.recipe.zero_scale
        if cast is None:
            kind = self.recipe.scale_dtype(self.dtype)
            scales = _stored_float(t, kind)
            if stand_in is not None:  # epsilon
                scales = np.where(widen(scales) == 0, kind.type(2.0 ** -FLOAT_TYPES[kind.name][0]), scales)
            return scales
        scales = encode(t, cast)
        if stand_in is not None:
            scales[decode(scales, cast.format) == 0] = encode(np.array([stand_in], np.float32), cast)
        return scales

    def mark_not_finite(self, scales: Array, a: Array) -> Array:
        """Step 5: `scales`, with NaN for each block whose amax is not finite (§3.3, §3.14)."""
        if (fmt := self.recipe.narrow_scale) is None:
            return np.where(np.isfinite(a), scales, narrow(np.atleast_1d(NAN), scales.dtype)[0])
        return np.where(
            np.isfinite(a), scales, np.uint8(fmt.max_code if fmt.nan_code is None else fmt.nan_code)
        )

    def scale_values(self, scales: Array) -> Array:
        """S for each stored scale."""
        return widen(scales) if self.recipe.narrow_scale is None else decode(scales, self.recipe.narrow_scale)

    def zero_points(self, scale: Array, **known: Array) -> Array:
        """The stored zero point of each block, given its S (§3.15)."""
        assert self.recipe.zero_point
        u = self.value(self.recipe.zero_point, S=scale, **known)
        u = np.where(np.isnan(u) | np.isnan(scale), np.float32(0), u)
        if self.recipe.zero_point_format:
            return _stored_float(u, self.recipe.zero_point_dtype(self.dtype))
        return encode(u, Cast(self.recipe.element))

    def zero_point_values(self, stored: Array) -> Array:
        """z for each stored zero point."""
        return widen(stored) if self.recipe.zero_point_format else decode(stored, self.recipe.element)

    def element_input(self, x: Array, scale: Array, **known: Array) -> Array:
        """y for each element, given the S of its block."""
        y: Array = self.value(self.recipe.element_input, x=x, S=scale, **known)
        return y

    def add_zero_point(self, y: Array, z: Array, noise: Noise | None = None) -> Array:
        """What is cast in place of y under `adds_zero_point` (§3.15). For an integer format it is exact."""
        fmt = self.recipe.element
        with np.errstate(all="ignore"):
            if fmt.is_integer:  # from 2**bits steps on, every z leaves it beyond the limit
                steps = np.minimum(round_magnitude(y, fmt, self.recipe.rounding, noise), 2**fmt.bits)
                y = np.where(np.isnan(y), y, np.copysign(steps * 2.0**-fmt.bias, y))
            total: Array = y + z
        return total

    def round_elements(
        self, y: Array, scale: Array, noise: Noise | None = None, z: Array | None = None
    ) -> Array:
        """Steps 6 and 7: the code of each y, given the S and the z of its block."""
        recipe, sign_bit = self.recipe, np.uint8(self.recipe.element.sign_bit)
        if recipe.adds_zero_point:
            assert z is not None
            y = self.add_zero_point(y, z, noise)
        codes = encode(y, recipe.element_cast, noise)
        if recipe.zero_sign != "keep":
            signed = {"below_zero": y < 0, "not_above_zero": y <= 0}.get(recipe.zero_sign, np.False_)
            codes = np.where(codes & ~sign_bit == 0, signed * sign_bit, codes)
        codes[np.isnan(y) | np.isnan(scale)] = 0
        return codes

    def values(self, codes: Array, scale: Array, dtype: DType = FLOAT32, **known: Array) -> Array:
        """Step 8 and §3.9: the dequantized value of each code, given the S of its block."""
        q = decode(codes, self.recipe.element)
        return narrow(self.value(self.recipe.decode, q=q, S=scale, **known), dtype)


def _stored_float(u: Array, dtype: DType) -> Array:
    """A scale or a zero point as a float. float32 is limited to its range, and 16 bits overflow (§3.14)."""
    return (
        np.minimum(np.maximum(u, np.float32(-FLT_MAX)), np.float32(FLT_MAX))
        if dtype == FLOAT32
        else narrow(u, dtype)
    )

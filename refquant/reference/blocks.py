"""The steps of block scaling (§3.10). reference/trace.py puts them in order."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..floats import FLOAT32, FLT_MAX, INFINITY, MAGNITUDE, NAN, Array, DType, narrow, widen
from ..recipes import Recipe
from ..recipes.expressions import Constant, Symbol, Tree, parse
from ..tiling import Shape
from .casts import Noise, decode, encode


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
        case "min":
            return np.minimum(u, rest[0])
        case "max":
            return np.maximum(u, rest[0])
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


def block_amax(x: Array, block: Shape | None = None) -> Array:
    """a for each block of float32 `x`, or else each row (§3.2). It is not finite where the block is not."""
    bits = magnitudes(x)
    if block is None:
        bits = bits.max(axis=-1, keepdims=True)
    for axis, extent in enumerate(block or ()):
        if extent > 1:
            bits = np.maximum.reduceat(bits, np.arange(0, x.shape[axis], extent), axis)
    return bits.view(np.float32)


def spread(scales: Array, block: Shape, shape: Shape) -> Array:
    """One value a block, repeated so that it broadcasts against the blocks' elements."""
    for axis, extent in enumerate(block):
        if extent > 1 and scales.shape[axis] > 1:
            scales = scales.repeat(extent, axis)
    return scales[tuple(map(slice, shape))]


@dataclass(frozen=True)
class Steps:
    """A recipe bound to what holds for a whole tensor: the input's type, g and A.

    Give A alone and g is derived from it. Methods take float32 arrays that broadcast together.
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

    def scale_input(self, a: Array) -> Array:
        """Step 2: t for each block amax."""
        t = self.value(self.recipe.scale_input, a=a)
        return np.where(np.isnan(t), np.zeros(a.shape, np.float32), t)

    def round_scales(self, t: Array) -> Array:
        """Steps 3 and 4: each t as a stored scale."""
        cast = self.recipe.scale_cast
        scales = np.minimum(t, np.float32(FLT_MAX)) if cast is None else encode(t, cast)
        if cast is not None and self.recipe.zero_scale is not None:
            scales[scales == 0] = encode(np.array([self.recipe.zero_scale], np.float32), cast)
        return scales

    def mark_not_finite(self, scales: Array, a: Array) -> Array:
        """Step 5: `scales`, with NaN for each block whose amax is not finite (§3.3)."""
        fmt = self.recipe.scale_format
        return np.where(np.isfinite(a), scales, NAN if fmt is None else np.uint8(fmt.nan_code or 0))

    def scale_values(self, scales: Array) -> Array:
        """S for each stored scale."""
        return scales if self.recipe.scale_format is None else decode(scales, self.recipe.scale_format)

    def element_input(self, x: Array, scale: Array) -> Array:
        """y for each element, given the S of its block."""
        y: Array = self.value(self.recipe.element_input, x=x, S=scale)
        return y

    def round_elements(self, y: Array, scale: Array, noise: Noise | None = None) -> Array:
        """Steps 6 and 7: the code of each y, given the S of its block."""
        recipe, sign_bit = self.recipe, np.uint8(self.recipe.element.sign_bit)
        codes = encode(y, recipe.element_cast, noise)
        if recipe.zero_sign != "keep":
            signed = {"below_zero": y < 0, "not_above_zero": y <= 0}.get(recipe.zero_sign, np.False_)
            codes = np.where(codes & ~sign_bit == 0, signed * sign_bit, codes)
        codes[np.isnan(y) | np.isnan(scale)] = 0
        return codes

    def values(self, codes: Array, scale: Array, dtype: DType = FLOAT32) -> Array:
        """Step 8 and §3.9: the dequantized value of each code, given the S of its block."""
        return narrow(self.value(self.recipe.decode, q=decode(codes, self.recipe.element), S=scale), dtype)

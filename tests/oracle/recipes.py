"""The plain recipes, each written out from its clause (§3.1 to §3.9, §3.11)."""

import itertools
import math
from typing import NamedTuple

from .casts import decode, encode
from .formats import FORMATS
from .ieee import (
    NAN,
    ONE,
    SIGN,
    convert,
    divide,
    floor_log2,
    from_bits,
    from_fraction,
    multiply,
    power_of_two,
)


class Recipe(NamedTuple):
    """`block` covers the trailing axes. None is the whole tensor."""

    rule: str
    element: str
    scale_format: str
    block: tuple[int, ...] | None


class Quantized(NamedTuple):
    """Row-major lists. A float32 scale, the global scale and the amax are given as bits."""

    codes: list[int]
    scales: list[int]
    scales_shape: tuple[int, ...]
    global_scale: int | None
    amax: int | None


RECIPES = {
    "mxfp4": Recipe("floor", "e2m1", "e8m0", (32,)),
    "mxfp6_e2m3": Recipe("floor", "e2m3", "e8m0", (32,)),
    "mxfp6_e3m2": Recipe("floor", "e3m2", "e8m0", (32,)),
    "mxfp8_e4m3": Recipe("floor", "e4m3", "e8m0", (32,)),
    "mxfp8_e5m2": Recipe("floor", "e5m2", "e8m0", (32,)),
    "mxint8": Recipe("floor", "int8_q6", "e8m0", (32,)),
    "mxfp4_rceil": Recipe("ceiling", "e2m1", "e8m0", (32,)),
    "mxfp8_e4m3_rceil": Recipe("ceiling", "e4m3", "e8m0", (32,)),
    "mxfp8_e5m2_rceil": Recipe("ceiling", "e5m2", "e8m0", (32,)),
    "nvfp4": Recipe("nvfp4", "e2m1", "e4m3", (16,)),
    "nvfp4_2d": Recipe("nvfp4", "e2m1", "e4m3", (16, 16)),
    "fp8_tensor": Recipe("fp8", "e4m3", "float32", None),
    "fp8_row": Recipe("fp8", "e4m3", "float32", (-1,)),
    "fp8_1x128": Recipe("fp8", "e4m3", "float32", (128,)),
    "fp8_128x128": Recipe("fp8", "e4m3", "float32", (128, 128)),
}

NAN_SCALE = {"e8m0": 0xFF, "e4m3": 0x7F, "float32": NAN}  # §3.3


def quantize(
    words,
    recipe,
    *,
    shape=None,
    dtype="float32",
    block=None,
    amax=None,
    global_scale=None,
    scales=None,
    rounding="ties_even",
    random_bits=None,
    random_width=None,
):
    """Quantize a tensor, by default a single row. `block` replaces the recipe's and covers trailing axes."""
    recipe = RECIPES[recipe]
    xs = [convert(word, dtype, "float32") for word in words]  # §3.1
    scales_shape, blocks = tile(len(xs), shape, block or recipe.block)
    if recipe.rule == "nvfp4" and global_scale is None:
        amax = finite_amax(xs) if amax is None else amax
        global_scale = divide(amax, from_fraction(2688)) or ONE

    codes, stored = [0] * len(xs), []
    for number, members in enumerate(blocks):
        values = [xs[i] for i in members]
        if any(from_bits(x).kind != "finite" for x in values):  # §3.3
            stored.append(NAN_SCALE[recipe.scale_format])
            continue
        stored.append(_scale(recipe, finite_amax(values), global_scale) if scales is None else scales[number])
        divisor = _factor(recipe, stored[-1], global_scale)
        if from_bits(divisor).kind == "nan":  # §3.11
            continue
        for i in members:
            y = xs[i] & SIGN if from_bits(divisor).is_zero else divide(xs[i], divisor)  # §3.4
            r = None if random_bits is None else random_bits[i]
            codes[i] = encode(y, recipe.element, rounding=rounding, random_bits=r, random_width=random_width)
    return Quantized(codes, stored, scales_shape, global_scale, amax)


def dequantize(codes, scales, recipe, *, shape=None, block=None, global_scale=None, dtype="float32"):
    """The bits of each value, as `dtype` (§3.9)."""
    recipe = RECIPES[recipe]
    _, blocks = tile(len(codes), shape, block or recipe.block)
    words = [0] * len(codes)
    for scale, members in zip(scales, blocks, strict=True):
        factor = _factor(recipe, scale, global_scale)
        for i in members:
            words[i] = convert(multiply(decode(codes[i], recipe.element), factor), "float32", dtype)
    return words


def tile(size, shape, block):
    """The shape of the scales, and the flat indices of each block's elements (§3.2)."""
    shape = (size,) if shape is None else tuple(shape)
    block = (-1,) * len(shape) if block is None else (1,) * (len(shape) - len(block)) + tuple(block)
    if math.prod(shape) != size:
        raise ValueError(f"{size} elements do not fill the shape {shape}")
    extents = [
        max(length, 1) if extent == -1 else extent for length, extent in zip(shape, block, strict=True)
    ]
    counts = tuple((length + extent - 1) // extent for length, extent in zip(shape, extents, strict=True))
    members = {place: [] for place in itertools.product(*map(range, counts))}
    for flat, index in enumerate(itertools.product(*map(range, shape))):
        members[tuple(i // extent for i, extent in zip(index, extents, strict=True))].append(flat)
    return counts, list(members.values())


def finite_amax(words):
    finite = [x.magnitude for x in map(from_bits, words) if x.kind == "finite"]
    return from_fraction(max(finite, default=0))


def _scale(recipe, a, g):
    """The stored scale of a finite block whose amax is `a`."""
    if recipe.rule == "nvfp4":  # §3.7
        return encode(divide(a, multiply(from_fraction(6), g)), "e4m3")
    if recipe.rule == "fp8":  # §3.8
        return divide(a, from_fraction(448)) or ONE
    element, amax = FORMATS[recipe.element], from_bits(a).magnitude
    if amax == 0:
        return 0
    e = floor_log2(amax) - element.emax  # §3.5
    if recipe.rule == "ceiling":  # §3.6, by its definition rather than by comparing significands
        e = min(k for k in range(e - 2, e + 3) if element.largest * power_of_two(k) >= amax)
    return min(max(e, -127), 127) + 127


def _factor(recipe, scale, g):
    """What quantizing divides by and dequantizing multiplies by: S, or S * g."""
    if recipe.rule == "fp8":
        return scale
    value = decode(scale, recipe.scale_format)
    return multiply(value, g) if recipe.rule == "nvfp4" else value

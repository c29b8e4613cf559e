"""The reference on whole tensors of any size. It only walks them: the arithmetic is in its sibling files."""

import math
from typing import Any

import numpy as np

from ..floats import Array, DType, native_order, widen
from ..formats import Cast, Format
from ..layout import pack_region, unpack_region
from ..quantized import Job, QuantizedTensor, of_rows, packed_shape
from ..recipes import Recipe
from ..recipes.checks import STATISTICS
from ..tiling import Region, Shape, blocks_of, pieces, regions, scale_shape
from . import casts
from .blocks import Steps, finite_amax
from .casts import Noise
from .trace import Trace


def _part(noise: Noise | None, region: Region) -> Noise | None:
    return noise and Noise(np.atleast_1d(noise.bits)[region], noise.width)


def encode(x: Array, cast: Cast, noise: Noise | None = None) -> Array:
    source = np.atleast_1d(x)
    codes = np.empty(source.shape, np.uint8)
    for region in regions(source.shape):
        codes[region] = casts.encode(source[region], cast, _part(noise, region))
    return codes.reshape(x.shape)


def decode(codes: Array, fmt: Format) -> Array:
    source = np.atleast_1d(codes)
    values = np.empty(source.shape, np.float32)
    for region in regions(source.shape):
        values[region] = casts.decode(source[region], fmt)
    return values.reshape(codes.shape)


def tensor_amax(x: Array) -> np.float32:
    """A, the largest finite magnitude, taken a piece at a time (§3.3)."""
    return max((finite_amax(widen(x[region])) for region in regions(x.shape)), default=np.float32(0))


def whole_runs(recipe: Recipe, block: Shape) -> Shape:
    """The least extents that hold whole blocks, and whole runs of the recipe's transform."""
    return (*block[:-1], math.lcm(block[-1], len(recipe.transform or "+")))


def recipe_amax(x: Array, recipe: Recipe) -> Any:
    """The A of a recipe with a global scale: after any transform, and for each row if it says so."""
    amax = np.zeros((*x.shape[:-1], 1) if recipe.has_row_global else (), np.float32)
    for region in regions(x.shape, whole_runs(recipe, (1,) * x.ndim)):
        rows = region[:-1] if amax.ndim else ()
        amax[rows] = np.maximum(amax[rows], Trace(recipe, x[region])["A"])
    return amax[()]


def _pieces(region: Region, block: Shape, recipe: Recipe) -> list[Region]:
    """A region in parts of bounded size. Only one that is a single block can be cut."""
    if any(s.stop - s.start > extent for s, extent in zip(region, block, strict=True)):
        return [region]
    return pieces(region, unit=whole_runs(recipe, (1,) * len(block)))


def _statistics(x: Array, parts: list[Region], job: Job) -> dict[str, Array]:
    """What the recipe measures in one large block. Each statistic is that of the parts' own."""
    names = {"a"} | (job.recipe.quantizing_names & set(STATISTICS))
    runs = (Trace(job.recipe, x[part], block=job.block) for part in parts)
    each = np.array([[run[name].flat[0] for name in names] for run in runs], np.float32)
    return {
        name: Trace(job.recipe, x=column)[name].reshape((1,) * x.ndim)
        for name, column in zip(names, each.T, strict=True)
    }


def quantize(x: Array, job: Job, noise: Noise | None = None) -> QuantizedTensor:
    recipe, block, amax, dtype = job.recipe, job.block, job.amax, native_order(x.dtype)
    if recipe.global_scale and amax is None and job.global_scale is None:
        amax = recipe_amax(x, recipe)
    g = Steps(recipe, dtype, job.global_scale, amax).g if recipe.global_scale else None
    data = np.zeros(packed_shape(x.shape, recipe), np.uint8)
    scales = np.empty(scale_shape(x.shape, block), recipe.scale_dtype(dtype))
    zero_points = np.empty(scales.shape, recipe.zero_point_dtype(dtype)) if recipe.zero_point else None

    for region in regions(x.shape, whole_runs(recipe, block)):
        parts, here = _pieces(region, block, recipe), blocks_of(region, block)
        own = job.within(region)
        known: dict[str, Any] = {"scales": own.scales, "zero_points": own.zero_points}
        if len(parts) > 1:
            known |= _statistics(x, parts, job)
        known |= {"A": of_rows(amax, region), "g": of_rows(g, region)}
        for part in parts:
            run = Trace(recipe, x[part], block=block, noise=_part(noise, part), **known)
            pack_region(data, part, run["codes"], recipe.element.bits)
            known["scale"] = scales[here] = run["scale"]
            if zero_points is not None:
                zero_points[here] = run["zero_point"]

    arrays: dict[str, Any] = {
        "data": data,
        "scales": scales,
        "zero_points": zero_points,
        "global_scale": g,
        "amax": amax,
    }
    return QuantizedTensor(recipe=recipe, shape=x.shape, block=block, **arrays)


def dequantize(q: QuantizedTensor, dtype: DType) -> Array:
    values = np.empty(q.shape, dtype)
    for region in regions(q.shape, q.block):
        here = blocks_of(region, q.block)
        known = {"A": of_rows(q.amax, region), "g": of_rows(q.global_scale, region), "scale": q.scales[here]}
        known["zero_point"] = None if q.zero_points is None else q.zero_points[here]
        for part in pieces(region):
            codes = unpack_region(q.data, part, q.recipe.element.bits)
            values[part] = Trace(q.recipe, block=q.block, output=dtype, codes=codes, **known)["values"]
    return values

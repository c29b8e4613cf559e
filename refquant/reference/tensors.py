"""The reference on whole tensors of any size. It only walks them: the arithmetic is in its sibling files."""

import functools
from typing import Any

import numpy as np

from ..floats import Array, DType, native_order, widen
from ..formats import Cast, Format
from ..layout import pack_region, unpack_region
from ..quantized import Job, QuantizedTensor, packed_shape, scale_dtype
from ..tiling import Region, blocks_of, pieces, regions, scale_shape
from . import casts
from .blocks import Steps, block_amax, finite_amax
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


def quantize(x: Array, job: Job, noise: Noise | None = None) -> QuantizedTensor:
    recipe, block, amax = job.recipe, job.block, job.amax
    if recipe.global_scale and amax is None and job.global_scale is None:
        amax = tensor_amax(x)
    g = Steps(recipe, native_order(x.dtype), job.global_scale, amax).g if recipe.global_scale else None
    data = np.zeros(packed_shape(x.shape, recipe), np.uint8)
    scales = np.empty(scale_shape(x.shape, block), scale_dtype(recipe))

    for region in regions(x.shape, block):
        parts, here = pieces(region), blocks_of(region, block)
        known: dict[str, Any] = {
            "A": amax,
            "g": g,
            "scales": None if job.scales is None else job.scales[here],
        }
        if len(parts) > 1:  # one large block, whose amax takes a pass of its own
            known["a"] = functools.reduce(np.maximum, (block_amax(widen(x[part]), block) for part in parts))
        for part in parts:
            run = Trace(recipe, x[part], block=block, noise=_part(noise, part), **known)
            pack_region(data, part, run["codes"], recipe.element.bits)
            known["scale"] = scales[here] = run["scale"]

    return QuantizedTensor(
        recipe=recipe, shape=x.shape, block=block, data=data, scales=scales, global_scale=g, amax=amax
    )


def dequantize(q: QuantizedTensor, dtype: DType) -> Array:
    values = np.empty(q.shape, dtype)
    for region in regions(q.shape, q.block):
        known = {"A": q.amax, "g": q.global_scale, "scale": q.scales[blocks_of(region, q.block)]}
        for part in pieces(region):
            codes = unpack_region(q.data, part, q.recipe.element.bits)
            values[part] = Trace(q.recipe, block=q.block, output=dtype, codes=codes, **known)["values"]
    return values

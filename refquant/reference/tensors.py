"""The reference on whole tensors of any size. It only walks them: the arithmetic is in its sibling files."""

import functools

import numpy as np

from ..floats import FLOAT32, Array, DType, native_order, widen
from ..formats import Cast, Format
from ..layout import pack_region, unpack_region
from ..quantized import Job, QuantizedTensor, packed_shape, scale_dtype
from ..tiling import Region, Shape, blocks_of, pieces, regions, scale_shape
from . import casts
from .blocks import Steps, finite_amax, magnitudes
from .casts import Noise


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
    """A (§3.3)."""
    return max((finite_amax(widen(x[region])) for region in regions(x.shape)), default=np.float32(0))


def block_amax(x: Array, block: Shape) -> Array:
    """a for each block of float32 `x` (§3.2). It is not finite where the block is not."""
    bits = magnitudes(x)
    for axis, extent in enumerate(block):
        if extent > 1:
            bits = np.maximum.reduceat(bits, np.arange(0, x.shape[axis], extent), axis)
    return bits.view(np.float32)


def spread(scales: Array, block: Shape, shape: Shape) -> Array:
    """One value a block, repeated so that it broadcasts against the blocks' elements."""
    for axis, extent in enumerate(block):
        if extent > 1 and scales.shape[axis] > 1:
            scales = scales.repeat(extent, axis)
    return scales[tuple(map(slice, shape))]


def quantize(x: Array, job: Job, noise: Noise | None = None) -> QuantizedTensor:
    recipe, block, amax = job.recipe, job.block, job.amax
    if recipe.global_scale and amax is None and job.global_scale is None:
        amax = tensor_amax(x)
    steps = Steps(recipe, native_order(x.dtype), job.global_scale, amax)
    data = np.zeros(packed_shape(x.shape, recipe), np.uint8)
    scales = np.empty(scale_shape(x.shape, block), scale_dtype(recipe))

    for region in regions(x.shape, block):
        parts, here = pieces(region), blocks_of(region, block)  # several parts only for one large block
        a = functools.reduce(np.maximum, (block_amax(widen(x[part]), block) for part in parts))
        scales[here] = steps.scales(a, None if job.scales is None else job.scales[here])
        scale = steps.scale_values(scales[here])
        for part in parts:
            values = widen(x[part])
            codes = steps.codes(values, spread(scale, block, values.shape), _part(noise, part))
            pack_region(data, part, codes, recipe.element.bits)

    return QuantizedTensor(
        recipe=recipe, shape=x.shape, block=block, data=data, scales=scales, global_scale=steps.g, amax=amax
    )


def dequantize(q: QuantizedTensor, dtype: DType) -> Array:
    steps = Steps(q.recipe, FLOAT32, q.global_scale, q.amax)
    values = np.empty(q.shape, dtype)
    for region in regions(q.shape, q.block):
        scale = steps.scale_values(q.scales[blocks_of(region, q.block)])
        for part in pieces(region):
            codes = unpack_region(q.data, part, q.recipe.element.bits)
            values[part] = steps.values(codes, spread(scale, q.block, codes.shape), dtype)
    return values

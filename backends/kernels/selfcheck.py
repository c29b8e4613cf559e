"""The check of a freshly compiled kernel against the reference, before its first use.

It is there to catch a compiler, an option or a device that changes the arithmetic, in a few milliseconds. The
conformance suite is the full test. Each function takes the kernel as a function on host arrays.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from refquant.errors import BackendError
from refquant.floats import FLOAT32, Array, DType, bits_of, narrow, widen
from refquant.formats import Cast, Format
from refquant.layout import pack_bits
from refquant.quantized import Job, QuantizedTensor
from refquant.recipes import Recipe
from refquant.reference import tensors
from refquant.reference.casts import code_values
from refquant.tiling import scale_shape


def require_same(what: str, actual: object, expected: object) -> None:
    """Refuse a kernel whose result differs from the reference's in any bit."""
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape or (expected is not None and got.tobytes() != wanted.tobytes()):
        raise BackendError(
            f"the compiled kernel gives other {what} than the reference, so it will not be used"
        )


def _scramble(count: int) -> Array:
    """Well-mixed 32-bit integers that are the same under every numpy."""
    mixed = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    return mixed ^ (mixed >> 13)


def _cast_inputs(dtype: DType) -> Array:
    """Every 16-bit pattern. Wider types get every bfloat16, which includes the ties, and its neighbours."""
    patterns = np.arange(2**16, dtype=np.uint16)
    if dtype.itemsize == 2:
        return patterns.view(dtype)
    with np.errstate(invalid="ignore"):
        bits = bits_of((patterns.astype(np.uint32) << 16).view(FLOAT32).astype(dtype))
    return np.concatenate([bits - 1, bits, bits + 1]).view(dtype)


def check_encode(encode: Callable[[Array], Array], cast: Cast, dtype: DType) -> None:
    x = _cast_inputs(dtype)
    if cast.refuses_nan:
        x = x[~np.isnan(widen(x))]
    require_same("codes", encode(x), tensors.encode(x, cast))


def check_decode(decode: Callable[[Array], Array], fmt: Format) -> None:
    codes = (np.arange(1027) % 2**fmt.bits).astype(np.uint8)
    require_same("values", decode(codes), code_values(fmt)[codes])


def _block_inputs(dtype: DType) -> Array:
    """Rows from subnormal to huge, with short significands (so many ties), zeros, an infinity and a NaN."""
    rows, columns = 64, 160
    noise = _scramble(rows * columns).reshape(rows, columns)
    exponents = np.r_[0, 2, 5, 9, 14, 20, 250, 254, 40:240:25, 96:144].astype(np.int64)[:, None]
    fields = np.maximum(exponents - (noise & 7), 0).astype(np.uint32)
    kept = np.where(np.arange(rows)[:, None] % 2, 0x807FFFF8, 0x80780000).astype(np.uint32)
    x = ((noise & kept) | (fields << 23)).view(np.float32)
    x[20, :40], x[21, :40:3], x[22, 3], x[23, 150] = 0.0, -0.0, np.inf, np.nan
    return narrow(x, dtype)


def _jobs(recipe: Recipe) -> Iterator[Job]:
    for block in ((1, 16), (1, 32), (16, 16), (32, 1), (3, 7), (64, 160)):
        job = Job(recipe, block)
        if recipe.global_scale and block != (3, 7):
            yield dataclasses.replace(job, amax=np.float32(2688 if block == (1, 16) else 11.3))
        if recipe.global_scale and block == (1, 16):
            yield dataclasses.replace(job, global_scale=np.float32(2.0**-130))
        if not recipe.global_scale or block == (3, 7):
            yield job


def check_quantize(quantize: Callable[[Array, Job], QuantizedTensor], recipe: Recipe, dtype: DType) -> None:
    x = _block_inputs(dtype)
    for job in _jobs(recipe):
        actual, expected = quantize(x, job).to_host(), tensors.quantize(x, job)
        for field in ("amax", "global_scale", "scales", "data"):
            require_same(field, getattr(actual, field), getattr(expected, field))


def check_dequantize(dequantize: Callable[[QuantizedTensor], Array], recipe: Recipe, dtype: DType) -> None:
    shape, bits = (64, 160), recipe.element.bits
    data = pack_bits((_scramble(64 * 160) >> (32 - bits)).astype(np.uint8).reshape(shape), bits)
    for block, g in (((1, 16), 0.37), ((1, 32), 2.0**-130), ((3, 7), 1e30)):
        grid = scale_shape(shape, block)
        index = np.arange(grid[0] * grid[1], dtype=np.uint32).reshape(grid)
        if recipe.scale_format is None:
            scales = ((index << 23) | (_scramble(index.size).reshape(grid) >> 9)).view(FLOAT32)
        else:
            scales = (index % 2**recipe.scale_format.bits).astype(np.uint8)
        global_scale = np.float32(g) if recipe.global_scale else None
        q = QuantizedTensor(
            recipe=recipe, shape=shape, block=block, data=data, scales=scales, global_scale=global_scale
        )
        require_same("values", dequantize(q), tensors.dequantize(q, dtype))

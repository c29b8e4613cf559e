"""The Python half of the kernels for casts and recipes: allocate the outputs, and launch.

Arrays lie on the current device, and nothing here waits for it unless it says so.
"""

from typing import Any

import numpy as np

from refquant.arrays import on_device, to_host
from refquant.floats import FLOAT32, DType
from refquant.formats import Cast
from refquant.quantized import Job, QuantizedTensor, packed_shape, scale_dtype
from refquant.reference.blocks import Steps
from refquant.tiling import scale_shape

from . import device, reductions
from .device import ALIGNMENT, DeviceArray
from .geometry import Fusion, merge
from .module import THREADS, Module

_BYTE = np.dtype(np.uint8)


def word(value: float | np.float32) -> np.uint32:
    """A float32 as the kernels take it."""
    return np.float32(value).view(np.uint32)


def _globals(g: Any, amax: Any) -> list[object]:
    """The arguments RQ_GLOBALS of globals.cuh."""
    arguments: list[object] = []
    for value in (g, amax):
        arguments += [value, word(0)] if value is None or on_device(value) else [None, word(value)]
    return [*arguments, np.int32(amax is not None)]


def encode(module: Module, x: DeviceArray, cast: Cast) -> DeviceArray:
    """If the cast refuses NaN, this waits to learn whether there was one."""
    codes = device.empty(x.shape, _BYTE)
    if x.size:
        merged = merge(x)
        refused = device.cupy().zeros((), np.uint32) if cast.refuses_nan else None
        module.launch("rq_encode_chunks", merged.chunks, x, merged.record(), codes, refused)
        if to_host(refused):
            raise cast.nan_error()
    return codes


def decode(module: Module, codes: DeviceArray) -> DeviceArray:
    values = device.empty(codes.shape, FLOAT32)
    if codes.size:
        merged = merge(codes)
        module.launch("rq_decode_chunks", merged.chunks, codes, merged.record(), values)
    return values


def _start(module: Module | None, x: DeviceArray, job: Job) -> QuantizedTensor:
    """The result with g and A, its codes and scales still unwritten. An empty `x` has no module."""
    recipe, g = job.recipe, job.global_scale
    amax: Any = job.amax
    if recipe.global_scale and g is None and amax is None and module is not None:
        amax, g = reductions.tensor_amax(x), device.empty((), FLOAT32)
        module.launch("rq_global_scale", 1, amax, g, group=1)
    elif recipe.global_scale and g is None:
        amax = np.float32(0) if amax is None else amax
        g = Steps(recipe, x.dtype, amax=amax).g
    return QuantizedTensor(
        recipe=recipe,
        shape=x.shape,
        block=job.block,
        data=device.empty(packed_shape(x.shape, recipe), _BYTE),
        scales=device.empty(scale_shape(x.shape, job.block), scale_dtype(recipe)),
        global_scale=g,
        amax=amax,
    )


def quantize_empty(x: DeviceArray, job: Job) -> QuantizedTensor:
    return _start(None, x, job)


def quantize_fused(module: Module, x: DeviceArray, job: Job, fusion: Fusion, teams: bool) -> QuantizedTensor:
    q = _start(module, x, job)
    rest = *_globals(q.global_scale, q.amax), q.scales, q.data
    if not teams:
        module.launch("rq_quantize_runs", q.scales.size, x, np.int64(q.scales.size), *rest)
        return q
    module.launch(
        "rq_quantize_teams",
        q.scales.size * fusion.team,
        x,
        *map(np.int64, (fusion.rows, fusion.columns, -(-fusion.columns // fusion.width))),
        *map(np.uint32, (fusion.height, fusion.width)),
        np.int32(fusion.team.bit_length() - 1),
        *rest,
        group=max(fusion.team, THREADS),
    )
    return q


def quantize_general(module: Module, x: DeviceArray, job: Job) -> QuantizedTensor:
    q, merged = _start(module, x, job), merge(x, job.block, job.recipe.element.bits)
    known, blocks = _globals(q.global_scale, q.amax), q.scales.size
    measured = reductions.reduce(reductions.reducer("amax", x.dtype), x, job.block)
    given = None if job.scales is None else device.dense(job.scales, job.scales.itemsize)
    module.launch("rq_scale_blocks", blocks, measured, given, np.int64(blocks), *known, q.scales)
    module.launch("rq_code_chunks", merged.chunks, x, merged.record(), q.scales, *known, q.data)
    return q


def dequantize(module: Module, q: QuantizedTensor, dtype: DType) -> DeviceArray:
    values = device.empty(q.shape, dtype)
    if values.size:
        merged = merge(values, q.block, q.recipe.element.bits)
        data, scales = device.dense(q.data, ALIGNMENT), device.dense(q.scales, q.scales.itemsize)
        known = _globals(q.global_scale, q.amax)
        module.launch("rq_dequantize", merged.chunks, data, merged.record(), scales, *known, values)
    return values

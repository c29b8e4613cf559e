"""The Python half of the kernels for casts and recipes: allocate the outputs, and launch.

Arrays lie on the current device, and nothing here waits for it unless it says so.
"""

from typing import Any

import numpy as np

from refquant.arrays import on_device, to_host
from refquant.floats import FLOAT32, Array, DType
from refquant.formats import Cast
from refquant.quantized import Job, QuantizedTensor, packed_shape
from refquant.reference.blocks import Steps
from refquant.tiling import scale_shape

from . import device, reductions, sources
from .device import ALIGNMENT, DeviceArray
from .geometry import Fusion, merge
from .module import THREADS, Module

_BYTE = np.dtype(np.uint8)


def word(value: float | np.float32) -> np.uint32:
    """A float32 as the kernels take it."""
    return np.float32(value).view(np.uint32)


def _dense(array: Array | None) -> DeviceArray:
    """Values that a kernel reads one at a time, or None."""
    return None if array is None else device.dense(array, array.itemsize)


def _globals(q: QuantizedTensor) -> list[object]:
    """The arguments RQ_GLOBALS of globals.cuh."""
    arguments: list[object] = []
    for value in (q.global_scale, q.amax):
        if q.recipe.has_row_global:
            value = _dense(value)
        arguments += [value, word(0)] if value is None or on_device(value) else [None, word(value)]
    return [*arguments, np.int32(q.amax is not None), np.int64(q.scales.shape[-1])]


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


def _find_globals(module: Module | None, x: DeviceArray, job: Job) -> tuple[Any, Any]:
    """g and A. They lie on the device if it has measured them, or if each row has its own."""
    recipe, g, amax = job.recipe, job.global_scale, job.amax
    if recipe.global_scale and g is None and amax is None and module is not None:
        amax = reductions.row_amax(x) if recipe.has_row_global else reductions.tensor_amax(x)
        g = device.empty(amax.shape, FLOAT32)
        module.launch("rq_global_scale", g.size, amax, np.int64(g.size), g, group=min(g.size, THREADS))
    elif recipe.global_scale and g is None:
        if amax is None:
            amax = np.zeros((*x.shape[:-1], 1) if recipe.has_row_global else (), FLOAT32)[()]
        g = Steps(recipe, x.dtype, amax=amax).g
        g = np.broadcast_to(g, np.shape(amax)) if recipe.has_row_global else g  # it need not depend on A
    return (_dense(g), _dense(amax)) if recipe.has_row_global else (g, amax)


def _start(module: Module | None, x: DeviceArray, job: Job) -> QuantizedTensor:
    """The result with g and A, its other arrays still unwritten. An empty `x` has no module."""
    recipe, blocks = job.recipe, scale_shape(x.shape, job.block)
    g, amax = _find_globals(module, x, job)
    return QuantizedTensor(
        recipe=recipe,
        shape=x.shape,
        block=job.block,
        data=device.empty(packed_shape(x.shape, recipe), _BYTE),
        scales=device.empty(blocks, recipe.scale_dtype(x.dtype)),
        zero_points=device.empty(blocks, recipe.zero_point_dtype(x.dtype)) if recipe.zero_point else None,
        global_scale=g,
        amax=amax,
    )


def quantize_empty(x: DeviceArray, job: Job) -> QuantizedTensor:
    return _start(None, x, job)


def quantize_fused(module: Module, x: DeviceArray, job: Job, fusion: Fusion, teams: bool) -> QuantizedTensor:
    q = _start(module, x, job)
    rest = *_globals(q), q.scales, q.zero_points, q.data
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


def _measure(module: Module, x: DeviceArray, job: Job, record: Array, chunks: int) -> list[DeviceArray]:
    """The arguments RQ_MEASURED of measured.cuh."""
    if not sources.needs_extremes(job.recipe):
        return [reductions.reduce(reductions.reducer("amax", x.dtype), x, job.block), None]
    keys, firsts = reductions.extreme_keys(reductions.reducer("min_max", x.dtype), x, job.block), None
    if "m" in job.recipe.quantizing_names:
        firsts = device.cupy().zeros(keys.shape[0], np.uint64)
        module.launch("rq_find_firsts", chunks, x, record, keys, firsts)
    return [keys, firsts]


def quantize_general(module: Module, x: DeviceArray, job: Job) -> QuantizedTensor:
    q, recipe, merged = _start(module, x, job), job.recipe, merge(x, job.block, job.recipe.element.bits)
    known, blocks, record = _globals(q), q.scales.size, merged.record()
    measured = _measure(module, x, job, record, merged.chunks)
    scales, zeros, choices = _dense(job.scales), _dense(job.zero_points), None
    if recipe.error and scales is None:
        choices, team_bits = device.empty((blocks,), _BYTE), (len(recipe.candidates) - 1).bit_length()
        searched = x, merged.with_rows().record(), *measured, zeros, np.int64(blocks), np.int32(team_bits)
        module.launch("rq_search_blocks", blocks << team_bits, *searched, *known, choices)
    count = sources.stored_factors(recipe)
    factors = device.empty((blocks, count), FLOAT32) if count else None
    given = *measured, choices, scales, zeros, np.int64(blocks)
    module.launch("rq_scale_blocks", blocks, *given, *known, q.scales, q.zero_points, factors)
    module.launch("rq_code_chunks", merged.chunks, x, record, q.scales, factors, *known, q.data)
    return q


def dequantize(module: Module, q: QuantizedTensor, dtype: DType) -> DeviceArray:
    values = device.empty(q.shape, dtype)
    if values.size:
        merged, data = merge(values, q.block, q.recipe.element.bits), device.dense(q.data, ALIGNMENT)
        stored = _dense(q.scales), _dense(q.zero_points), *_globals(q)
        module.launch("rq_dequantize", merged.chunks, data, merged.record(), *stored, values)
    return values

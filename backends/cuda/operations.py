"""The Python half of the kernels for casts and recipes: allocate the outputs, and launch.

Arrays lie on the current device, and nothing here waits for it unless it says so. A `plan_` function works
out all that follows from shapes and types, and returns the function that does the rest for each call.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from refquant.arrays import on_device, to_host
from refquant.floats import FLOAT32, Array, DType
from refquant.formats import Cast
from refquant.quantized import Job, QuantizedTensor, packed_shape
from refquant.recipes import Recipe
from refquant.reference.blocks import Steps
from refquant.reference.casts import Noise
from refquant.tiling import Shape, scale_shape

from . import device, reductions, sources
from .device import ALIGNMENT, THREADS, DeviceArray
from .geometry import Arrangement, Fusion, MergedTensor, arrangement, merge
from .module import Module
from .noise import noise_arguments

Arguments = tuple[object, ...]
Globals = tuple[Any, Any, Arguments]  # g, A, and the two as `_globals` gives them
Quantizer = Callable[[DeviceArray, Job], QuantizedTensor]
FakeQuantizer = Callable[[DeviceArray, Job], DeviceArray]
Dequantizer = Callable[[QuantizedTensor], DeviceArray]

_BYTE = np.dtype(np.uint8)
_SCALARS = (np.float32, type(None))
_UNUSED, _FALSE, _TRUE = np.uint32(0), np.int32(0), np.int32(1)


class Task(NamedTuple):
    """An input and a job without their values: all that a plan to quantize may depend on."""

    x: Arrangement
    recipe: Recipe  # without a transform that has been applied already
    block: Shape
    lacks_globals: bool  # whether the job has neither A nor g

    @classmethod
    def of(cls, x: DeviceArray, job: Job) -> "Task":
        return cls(arrangement(x), job.recipe, job.block, job.amax is job.global_scale is None)

    @property
    def global_shape(self) -> Shape:
        """That of A and of g."""
        return (*self.x.shape[:-1], 1) if self.recipe.has_row_global else ()

    def merge(self) -> MergedTensor:
        return self.x.merge(self.block, self.recipe.element.bits)


def word(value: float | np.float32) -> np.uint32:
    """A float32 as the kernels take it."""
    return np.float32(value).view(np.uint32)


def _dense(array: Array | None) -> DeviceArray:
    """Values that a kernel reads one at a time, or None."""
    return None if array is None else device.dense(array, array.itemsize)


def _globals(g: Any, amax: Any) -> Arguments:
    """The arguments RQ_GLOBALS of globals.cuh, but for the last."""
    if g is None:
        return None, _UNUSED, None, _UNUSED, _FALSE
    return (
        *((g, _UNUSED) if on_device(g) else (None, word(g))),
        *((amax, _UNUSED) if amax is None or on_device(amax) else (None, word(amax))),
        _FALSE if amax is None else _TRUE,
    )


def encode(module: Module, x: DeviceArray, cast: Cast, noise: Noise | None = None) -> DeviceArray:
    """If the cast refuses NaN, this waits to learn whether there was one."""
    codes = device.empty(x.shape, _BYTE)
    if x.size:
        merged, random = merge(x), noise_arguments(cast.rounding, noise)
        refused = device.cupy().zeros((), np.uint32) if cast.refuses_nan else None
        module.launch("rq_encode_chunks", merged.chunks, x, merged.record(), codes, refused, *random)
        if to_host(refused):
            raise cast.nan_error()
    return codes


def decode(module: Module, codes: DeviceArray) -> DeviceArray:
    values = device.empty(codes.shape, FLOAT32)
    if codes.size:
        merged = merge(codes)
        module.launch("rq_decode_chunks", merged.chunks, codes, merged.record(), values)
    return values


def _complete_globals(recipe: Recipe, dtype: DType, shape: Shape, g: Any, amax: Any) -> Globals:
    """`shape` is that of g and A. They go to the device if each row has its own."""
    if recipe.global_scale and g is None:
        if amax is None:  # the tensor is empty
            amax = np.zeros(shape, FLOAT32)[()]
        g = Steps(recipe, dtype, amax=amax).g
        g = np.broadcast_to(g, shape) if recipe.has_row_global else np.float32(g)  # it may ignore A
    if recipe.has_row_global:
        g, amax = _dense(g), _dense(amax)
    return g, amax, _globals(g, amax)


# A calibrated model gives the same few numbers again and again.
_complete_scalars = lru_cache(maxsize=1024)(_complete_globals)


def _plan_given(task: Task) -> Callable[[Any, Any], Globals]:
    """From a job's g and A, where the device has nothing to measure."""
    recipe, dtype, shape = task.recipe, task.x.dtype, task.global_shape

    def run(g: Any, amax: Any) -> Globals:
        is_scalar = not shape and type(g) in _SCALARS and type(amax) in _SCALARS
        return (_complete_scalars if is_scalar else _complete_globals)(recipe, dtype, shape, g, amax)

    return run


def _plan_result(task: Task) -> Callable[[Recipe, Any, Any], QuantizedTensor]:
    """From a recipe, g and A to the result, whose other arrays are still unwritten."""
    (shape, _, dtype, _), recipe, block = task.x, task.recipe, task.block
    blocks = scale_shape(shape, block)
    new_data = device.allocator(packed_shape(shape, recipe), _BYTE)
    new_scales = device.allocator(blocks, recipe.scale_dtype(dtype))
    new_zeros = device.allocator(blocks, recipe.zero_point_dtype(dtype)) if recipe.zero_point else None

    def run(named: Recipe, g: Any, amax: Any) -> QuantizedTensor:
        fields = {
            "recipe": named,
            "shape": shape,
            "block": block,
            "data": new_data(),
            "scales": new_scales(),
            "global_scale": g,
            "amax": amax,
            "zero_points": new_zeros and new_zeros(),
        }
        return QuantizedTensor._unchecked(fields)

    return run


def _plan_amax(task: Task) -> reductions.Reduction | None:
    """The pass for A, if the task needs one."""
    is_needed = task.recipe.global_scale and task.lacks_globals
    return reductions.plan_amax(task.x, task.recipe.has_row_global) if is_needed else None


def _row_blocks(shape: Shape, block: Shape) -> np.int64:
    return np.int64(scale_shape(shape, block)[-1])


def plan_empty(task: Task) -> Quantizer:
    start, given = _plan_result(task), _plan_given(task)
    return lambda x, job: start(job.recipe, *given(job.global_scale, job.amax)[:2])


def plan_fused(module: Module, task: Task, fusion: Fusion) -> Quantizer:
    measure, start, sizes = _plan_amax(task), _plan_result(task), fusion.sizes
    launch = module.prepare(f"rq_quantize_{fusion.kernel}", fusion.threads, group=fusion.group)
    new_pair, given = device.pair_allocator(task.global_shape), _plan_given(task)
    row_blocks = _row_blocks(task.x.shape, task.block)

    def run(x: DeviceArray, job: Job) -> QuantizedTensor:
        amax = g = None
        if measure:
            amax, g = new_pair()
            measure(x, amax)
        q = start(job.recipe, g, amax)
        launch((x, *sizes, amax, g, row_blocks, q.scales, q.zero_points, q.data))
        return q

    def run_given(x: DeviceArray, job: Job) -> QuantizedTensor:
        g, amax, known = given(job.global_scale, job.amax)
        q = start(job.recipe, g, amax)
        launch((x, *sizes, *known, row_blocks, q.scales, q.zero_points, q.data))
        return q

    return run if task.lacks_globals else run_given


def plan_fake(module: Module, task: Task, fusion: Fusion, dtype: DType) -> FakeQuantizer:
    measure, new, sizes = _plan_amax(task), device.allocator(task.x.shape, dtype), fusion.sizes
    launch = module.prepare(f"rq_fake_{fusion.kernel}", fusion.threads, group=fusion.group)
    given, row_blocks = _plan_given(task), _row_blocks(task.x.shape, task.block)

    def run(x: DeviceArray, job: Job) -> DeviceArray:
        known = (measure and measure(x), None) if task.lacks_globals else given(job.global_scale, job.amax)[2]
        values = new()
        launch((x, *sizes, *known, row_blocks, values))
        return values

    return run


def _plan_globals(module: Module, task: Task) -> Callable[[DeviceArray, Job], Globals]:
    """g and A for the general kernels."""
    if (measure := _plan_amax(task)) is None:
        given = _plan_given(task)
        return lambda x, job: given(job.global_scale, job.amax)
    size, new_g = math.prod(task.global_shape), device.allocator(task.global_shape, FLOAT32)
    launch = module.prepare("rq_global_scale", size, group=min(size, THREADS))

    def run(x: DeviceArray, job: Job) -> Globals:
        amax, g = measure(x), new_g()
        launch((amax, np.int64(size), g))
        return g, amax, _globals(g, amax)

    return run


def _plan_measure(module: Module, task: Task, merged: MergedTensor) -> Callable[[DeviceArray], Arguments]:
    """From x to the arguments RQ_MEASURED of measured.cuh."""
    if not sources.needs_extremes(task.recipe):
        amax = reductions.plan_block_amax(reductions.reducer("amax", task.x.dtype), task.x, task.block)
        return lambda x: (amax(x), None)
    extremes = reductions.plan_extremes(reductions.reducer("min_max", task.x.dtype), task.x, task.block)
    if "m" not in task.recipe.quantizing_names:
        return lambda x: (extremes(x), None)
    launch, record = module.prepare("rq_find_firsts", merged.chunks), merged.record()

    def run(x: DeviceArray) -> Arguments:
        keys = extremes(x)
        firsts = device.cupy().zeros(keys.shape[0], np.uint64)
        launch((x, record, keys, firsts))
        return keys, firsts

    return run


def plan_general(module: Module, task: Task) -> Quantizer:
    recipe, merged = task.recipe, task.merge()
    find_globals, start = _plan_globals(module, task), _plan_result(task)
    measure, row_blocks = _plan_measure(module, task, merged), _row_blocks(task.x.shape, task.block)
    blocks, count = math.prod(scale_shape(task.x.shape, task.block)), sources.stored_factors(recipe)
    record, with_rows = merged.record(), merged.with_rows().record()
    team_bits = (len(recipe.candidates) - 1).bit_length()
    scale, code = module.prepare("rq_scale_blocks", blocks), module.prepare("rq_code_chunks", merged.chunks)

    def run(x: DeviceArray, job: Job) -> QuantizedTensor:
        g, amax, arguments = find_globals(x, job)
        q, known, measured = start(job.recipe, g, amax), (*arguments, row_blocks), measure(x)
        scales, zeros, choices = _dense(job.scales), _dense(job.zero_points), None
        if recipe.error and scales is None:
            choices = device.empty((blocks,), _BYTE)
            searched = x, with_rows, *measured, zeros, np.int64(blocks), np.int32(team_bits)
            module.launch("rq_search_blocks", blocks << team_bits, *searched, *known, choices)
        factors = device.empty((blocks, count), FLOAT32) if count else None
        scale((*measured, choices, scales, zeros, np.int64(blocks), *known, q.scales, q.zero_points, factors))
        random = noise_arguments(recipe.rounding, getattr(job, "noise", None))
        code((x, record, q.scales, factors, *known, q.data, *random))
        return q

    return run


def plan_dequantize(
    module: Module, values: Arrangement, block: Shape, bits: int, fusion: Fusion | None
) -> Dequantizer:
    """With a `fusion` the module is of dense.cu, and otherwise of dequantize.cu."""
    sizes: Arguments
    if fusion is None:
        merged = values.merge(block, bits)
        launch, sizes = module.prepare("rq_dequantize", merged.chunks), (merged.record(),)
    else:
        launch, sizes = module.prepare("rq_dequantize_runs", fusion.threads), fusion.sizes
    new, row_blocks = device.allocator(values.shape, values.dtype), _row_blocks(values.shape, block)

    def run(q: QuantizedTensor) -> DeviceArray:
        g, amax, out = q.global_scale, q.amax, new()
        known = _globals(_dense(g), _dense(amax)) if q.recipe.has_row_global else _globals(g, amax)
        stored = _dense(q.scales), _dense(q.zero_points)
        launch((device.dense(q.data, ALIGNMENT), *sizes, *stored, *known, row_blocks, out))
        return out

    return run

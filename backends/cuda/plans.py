"""Choosing the kernels for a call, once for each kind of call on each device.

A plan is made from its key alone. It holds kernels and sizes, and no array or stream, so any thread may use
it on any stream. Keys are plain tuples, which take less time to make than records.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from refquant.arrays import using_device
from refquant.floats import FLOAT32, DType, require_ieee_arithmetic
from refquant.formats.catalog import is_toml_path
from refquant.options import check_job
from refquant.quantized import Job, QuantizedTensor
from refquant.recipes import Recipe
from refquant.tiling import Shape

from . import device, kernels, operations, sources, transform
from .device import ALIGNMENT, DeviceArray
from .geometry import Arrangement, Fusion, dense_fusion, fusions
from .operations import Dequantizer, Task

# From an input and its job to a QuantizedTensor, or for fake_quantize to the values.
Plan = Callable[[DeviceArray, Job], Any]

_KEPT = 1024
# An A or a g of these types cannot change, so it may be part of a key.
_NUMBERS = frozenset({type(None), int, float, np.float32, np.float64})


def _fusion(task: Task, output: DType | None) -> Fusion | None:
    """The best way to do it in one pass. A search needs each block along a row, in one thread."""
    if task.recipe.rounding == "stochastic":
        return None
    found = fusions(task.merge(), task.recipe.element.bits, output)
    return next((each for each in found if each.kernel == "runs" or not task.recipe.error), None)


def _plan(task: Task, finds_scales: bool, output: DType | None) -> Plan:
    x, recipe = task.x, task.recipe
    if 0 in x.shape:
        first = operations.plan_empty(task)
    elif signs := recipe.transform:
        transformed = Arrangement.dense(x.shape, sources.transformed_dtype(x.dtype))
        rest = _plan(
            task._replace(x=transformed, recipe=recipe.replace(transform=None)), finds_scales, output
        )
        return lambda array, job: rest(transform.apply(array, signs), job)
    elif finds_scales and (fusion := _fusion(task, output)):
        module = kernels.fused_quantizer(
            recipe, x.dtype, fusion.kernel, fusion.run, output, not task.lacks_globals
        )
        if output is None:
            return operations.plan_fused(module, task, fusion)
        return operations.plan_fake(module, task, fusion, output)
    else:
        first = operations.plan_general(kernels.general_quantizer(recipe, x.dtype), task)
    return first if output is None else lambda array, job: dequantize(first(array, job), output)


@lru_cache(maxsize=_KEPT)
def _quantizer(
    cupy: Any,
    number: int,
    x: tuple[Shape, Shape, DType, int],
    recipe: Recipe,
    block: Shape,
    lacks_globals: bool,
    finds_scales: bool,
    output: DType | None,
) -> Plan:
    task = Task(Arrangement(*x), recipe, block, lacks_globals)
    device.require_native(task.x.dtype)
    return _plan(task, finds_scales, output)


def quantize(x: DeviceArray, job: Job, output: DType | None = None) -> Any:
    """With the type of an `output`, it is fake_quantize. `x` lies on the current device."""
    return _quantizer(
        device.cupy(),
        x.device.id,
        (x.shape, x.strides, x.dtype, x.data.ptr % ALIGNMENT),
        job.recipe,
        job.block,
        job.amax is job.global_scale is None,
        job.scales is job.zero_points is None,
        output,
    )(x, job)


@lru_cache(maxsize=_KEPT, typed=True)
def _checked_call(
    cupy: Any,
    number: int,
    x: tuple[Shape, Shape, DType, int],
    scheme: Recipe | str,
    axis: int,
    amax: object,
    g: object,
    output: DType | None,
) -> tuple[Plan, Job] | None:
    """None if each call has more to do: to read a file, to check x or random bits, or to make arrays."""
    job, lacks_globals = check_job(x[0], scheme, axis, amax=amax, global_scale=g), amax is g is None
    recipe = job.recipe
    if is_toml_path(scheme) or not recipe.marks_not_finite or recipe.rounding == "stochastic":
        return None
    if recipe.has_row_global and not lacks_globals:
        return None
    return _quantizer(cupy, number, x, recipe, job.block, lacks_globals, True, output), job


def quantize_by_options(
    x: DeviceArray, scheme: Any, axis: Any, amax: Any, g: Any, output: DType | None
) -> Any:
    """`quantize` from a caller's own options, checked at their first use. None if that is not enough."""
    if type(scheme) in (str, Recipe) and type(axis) is int and type(amax) in _NUMBERS and type(g) in _NUMBERS:
        require_ieee_arithmetic()
        number, arranged = x.device.id, (x.shape, x.strides, x.dtype, x.data.ptr % ALIGNMENT)
        with using_device(number):
            if found := _checked_call(device.cupy(), number, arranged, scheme, axis, amax, g, output):
                return found[0](x, found[1])
    return None


@lru_cache(maxsize=_KEPT)
def _dequantizer(
    cupy: Any,
    number: int,
    recipe: Recipe,
    shape: Shape,
    block: Shape,
    dtype: DType,
    stored: tuple[DType, DType],
) -> Dequantizer:
    if 0 in shape:
        return lambda q: device.empty(shape, dtype)
    values, bits = Arrangement.dense(shape, dtype), recipe.element.bits
    fusion = dense_fusion(values.merge(block, bits))
    module = (kernels.dequantizer if fusion is None else kernels.dense_dequantizer)(recipe, dtype, stored)
    return operations.plan_dequantize(module, values, block, bits, fusion)


def dequantize(q: QuantizedTensor, dtype: DType) -> DeviceArray:
    """The plan makes the arrays of `q` dense and aligned where they are not, so its key has no strides."""
    cupy, stored = device.cupy(), (q.scales.dtype, FLOAT32 if q.zero_points is None else q.zero_points.dtype)
    return _dequantizer(cupy, cupy.cuda.runtime.getDevice(), q.recipe, q.shape, q.block, dtype, stored)(q)

"""The Python half of reduce.cu."""

import dataclasses
import math
from functools import partial
from typing import Protocol

import numpy as np

from refquant.arrays import to_host
from refquant.floats import FLOAT32, Array, DType
from refquant.reference import statistics
from refquant.tiling import Shape, scale_shape

from ..kernels import selfcheck
from ..kernels.axes import Axis, Strided, channel_block, memory_order
from . import device, sources
from .device import THREADS, DeviceArray
from .geometry import CHUNK, Arrangement, MergedTensor, arrangement
from .module import Check, Launch, Module, checked, uploading

_SHORTEST_SPAN = THREADS * CHUNK  # a shorter one leaves threads of a thread block idle
_PART = 16 * _SHORTEST_SPAN  # as RQ_PART
_DEEPEST_STRIP = 32


class Reduction(Protocol):
    def __call__(self, array: DeviceArray, results: DeviceArray = None) -> DeviceArray:
        """The keys of an array, in `results` or else in a new array on the device."""


def _plan_strips(module: Module, merged: MergedTensor) -> tuple[Launch, tuple[object, ...]]:
    row, rows, *others = merged.with_rows().axes
    depth = _DEEPEST_STRIP if rows.block == rows.extent else math.gcd(rows.block, _DEEPEST_STRIP)
    strips = Axis(-(-rows.extent // depth), rows.stride * depth, -(-rows.block // depth))
    walked = dataclasses.replace(merged, axes=(row, strips, *others))
    sizes = walked.record(), *map(np.int64, (rows.extent, rows.stride, depth))
    return module.prepare("rq_reduce_strips", walked.chunks), sizes


def _plan_launch(module: Module, x: Arrangement, block: Shape | None) -> tuple[Launch, tuple[object, ...]]:
    """A kernel, and its arguments between the input and the results. Without a block, `x` is one."""
    merged, blocks = x.merge(block), math.prod(scale_shape(x.shape, block or x.shape))
    span = merged.axes[0].block
    whole_spans = blocks == 1 or (span % CHUNK == 0 and math.prod(x.shape) == blocks * span)
    if len(merged.axes) == 1 and merged.is_aligned_matrix and whole_spans and span >= _SHORTEST_SPAN:
        return module.prepare("rq_reduce_spans", blocks * -(-span // _PART) * THREADS), (np.int64(span),)
    return _plan_strips(module, merged)


def _plan(module: Module, x: Arrangement, block: Shape, shape: Shape, dtype: DType) -> Reduction:
    """The largest keys of each block of a non-empty `x`, in order, in an array of `shape` and `dtype`."""
    new, size = device.allocator(shape, dtype), math.prod(shape) * dtype.itemsize
    is_whole = math.prod(scale_shape(x.shape, block)) == 1
    order = memory_order(Strided(x.shape, x.strides, x.dtype.itemsize)) if is_whole else []
    is_turned = order != sorted(order)
    if is_turned:
        x = x._replace(shape=tuple(x.shape[i] for i in order), strides=tuple(x.strides[i] for i in order))
    launch, sizes = _plan_launch(module, x, None if is_whole else block)

    def run(array: DeviceArray, results: DeviceArray = None) -> DeviceArray:
        results = new() if results is None else results
        results.data.memset_async(0, size)
        launch((array.transpose(order) if is_turned else array, *sizes, results))
        return results

    return run


def plan_block_amax(module: Module, x: Arrangement, block: Shape) -> Reduction:
    """The bits of each block's largest magnitude."""
    return _plan(module, x, block, scale_shape(x.shape, block), np.dtype(np.uint32))


def plan_amax(x: Arrangement, by_row: bool = False) -> Reduction:
    """The largest finite magnitude, A (§3.3), as a 0-d array. With `by_row` (§3.17), it is [..., 1]."""
    block = (*(1,) * (len(x.shape) - 1), x.shape[-1]) if by_row else x.shape
    return _plan(reducer("finite_amax", x.dtype), x, block, (*x.shape[:-1], 1) if by_row else (), FLOAT32)


def plan_extremes(module: Module, x: Arrangement, block: Shape) -> Reduction:
    """The keys of each block's greatest and least element, from a module for min_max."""
    blocks = math.prod(scale_shape(x.shape, block))
    return _plan(module, x, block, (blocks, 2), np.dtype(f"u{max(x.dtype.itemsize, 4)}"))


def _block_amax(module: Module, x: DeviceArray, block: Shape) -> DeviceArray:
    return plan_block_amax(module, arrangement(x), block)(x)


def min_max(module: Module, x: DeviceArray, keep: Shape) -> tuple[Array, Array]:
    """The least and greatest element of each channel of a non-empty `x` (§5.1), on the host."""
    shape = statistics.kept_shape(x.shape, keep)
    found = plan_extremes(module, arrangement(x), channel_block(x.shape, shape))(x)
    keys = to_host(found).astype(f"u{x.itemsize}")
    ordered, sign = np.stack([~keys[:, 1], keys[:, 0]]), 2 ** (8 * x.itemsize - 1)
    values = statistics.working(np.where(ordered & sign, ordered ^ sign, ~ordered).view(x.dtype))
    low, high = np.where(np.isnan(values).any(0), np.nan, values)
    return low.reshape(shape), high.reshape(shape)


@checked
def reducer(reduction: str, dtype: DType) -> tuple[str, Check]:
    if reduction == "min_max":
        check = partial(selfcheck.check_min_max, uploading(min_max), dtype)
    else:
        check = partial(selfcheck.check_amax, uploading(_block_amax), dtype, reduction == "finite_amax")
    return sources.reducer(reduction, dtype), check

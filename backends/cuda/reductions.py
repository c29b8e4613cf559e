"""The Python half of reduce.cu."""

import dataclasses
import math
from functools import partial

import numpy as np

from refquant.arrays import to_host
from refquant.floats import FLOAT32, Array, DType
from refquant.reference import statistics
from refquant.tiling import Shape, scale_shape

from ..kernels import selfcheck
from ..kernels.axes import Axis, channel_block, in_memory_order
from . import device, sources
from .device import DeviceArray
from .geometry import CHUNK, MergedTensor, merge
from .module import THREADS, Check, Module, checked, uploading

_SHORTEST_SPAN = THREADS * CHUNK  # a shorter one leaves threads of a thread block idle
_PART = 16 * _SHORTEST_SPAN
_DEEPEST_STRIP = 32


def _reduce_strips(module: Module, x: DeviceArray, merged: MergedTensor, results: DeviceArray) -> None:
    row, rows, *others = merged.with_rows().axes
    depth = _DEEPEST_STRIP if rows.block == rows.extent else math.gcd(rows.block, _DEEPEST_STRIP)
    strips = Axis(-(-rows.extent // depth), rows.stride * depth, -(-rows.block // depth))
    walked = dataclasses.replace(merged, axes=(row, strips, *others))
    sizes = map(np.int64, (rows.extent, rows.stride, depth))
    module.launch("rq_reduce_strips", walked.chunks, x, walked.record(), *sizes, results)


def reduce(module: Module, x: DeviceArray, block: Shape, keys: int = 1, key_size: int = 4) -> DeviceArray:
    """The largest keys of each block of a non-empty `x`, with the blocks in order."""
    blocks = math.prod(scale_shape(x.shape, block))
    results = device.cupy().zeros((blocks, keys), f"u{key_size}")
    if blocks == 1:
        x = in_memory_order(x)
    merged = merge(x, block if blocks > 1 else None)
    span = merged.axes[0].block
    whole_spans = blocks == 1 or (span % CHUNK == 0 and x.size == blocks * span)
    if len(merged.axes) == 1 and merged.is_aligned_matrix and whole_spans and span >= _SHORTEST_SPAN:
        parts = -(-span // _PART)
        sizes = np.int64(span), np.uint32(parts), np.int64(_PART)
        module.launch("rq_reduce_spans", blocks * parts * THREADS, x, *sizes, results)
    else:
        _reduce_strips(module, x, merged, results)
    return results


def tensor_amax(x: DeviceArray) -> DeviceArray:
    """The largest finite magnitude, A (§3.3), as a 0-d array on the device."""
    return reduce(reducer("finite_amax", x.dtype), x, x.shape).view(FLOAT32).reshape(())


def row_amax(x: DeviceArray) -> DeviceArray:
    """A for each row (§3.17), as an array of shape [..., 1] on the device."""
    found = reduce(reducer("finite_amax", x.dtype), x, (*(1,) * (x.ndim - 1), x.shape[-1]))
    return found.view(FLOAT32).reshape(*x.shape[:-1], 1)


def extreme_keys(module: Module, x: DeviceArray, block: Shape) -> DeviceArray:
    """The keys of each block's greatest and least element, from a module for min_max."""
    return reduce(module, x, block, 2, max(x.itemsize, 4))


def min_max(module: Module, x: DeviceArray, keep: Shape) -> tuple[Array, Array]:
    """The least and greatest element of each channel of a non-empty `x` (§5.1), on the host."""
    shape = statistics.kept_shape(x.shape, keep)
    found = extreme_keys(module, x, channel_block(x.shape, shape))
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
        check = partial(selfcheck.check_amax, uploading(reduce), dtype, reduction == "finite_amax")
    return sources.reducer(reduction, dtype), check

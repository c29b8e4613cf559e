"""The Python half of histogram.cu and scale.cu."""

from functools import partial

import numpy as np

from refquant.arrays import to_host
from refquant.floats import Array, DType
from refquant.reference.statistics import Bins, Scaling

from ..kernels import selfcheck
from ..kernels.axes import channel_block, in_memory_order
from . import device, sources
from .device import DeviceArray
from .geometry import merge
from .module import Check, Module, checked, uploading
from .operations import word

_ROUNDS = 32  # chunks a thread, so that a thread block counts many more elements than it has bins


def histogram(module: Module, x: DeviceArray, bins: Bins, origin: np.float32) -> Array:
    """The count of |x - origin| in each bin (§5.2), on the host, for a non-empty `x`."""
    counts = device.cupy().zeros(bins.count, np.uint64)
    merged = merge(in_memory_order(x))
    settings = (
        *map(word, (-origin, bins.factor, bins.divisor)),
        np.int32(bins.count),
        np.int32(bins.skip_zeros),
    )
    threads = -(-merged.chunks // _ROUNDS)
    module.launch("rq_histogram", threads, x, merged.record(), np.int32(_ROUNDS), *settings, counts)
    found: Array = to_host(counts).view(np.int64)
    return found


def scale_round_clamp(module: Module, x: DeviceArray, scaling: Scaling, dtype: DType) -> DeviceArray:
    """Each element scaled, rounded, clamped and divided (§5.3), in a new array on the device."""
    y = device.empty(x.shape, dtype)
    if x.size:
        merged = merge(x, channel_block(x.shape, scaling.multiplier.shape))
        pairs = np.column_stack([scaling.multiplier.ravel(), scaling.divisor.ravel()])
        factors, bounds = device.upload(pairs), (word(scaling.low), word(scaling.high))
        module.launch("rq_scale_chunks", merged.chunks, x, merged.record(), factors, *bounds, y)
    return y


@checked
def counter(dtype: DType) -> tuple[str, Check]:
    return sources.counter(dtype), partial(selfcheck.check_histogram, uploading(histogram), dtype)


@checked
def scaler(dtype: DType, output: DType, rounding: selfcheck.Rounding, half: bool) -> tuple[str, Check]:
    check = partial(selfcheck.check_scale, uploading(scale_round_clamp), dtype, output, rounding, half)
    return sources.scaler(dtype, output, rounding, half), check

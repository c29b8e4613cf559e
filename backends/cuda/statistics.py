"""The Python half of histogram.cu and scale.cu, and their checks before first use."""

import numpy as np

from refquant.arrays import to_host
from refquant.floats import Array, DType
from refquant.reference import statistics as reference
from refquant.reference.statistics import Bins, Scaling, working_dtype

from ..kernels.axes import channel_block, in_memory_order
from ..kernels.selfcheck import require_same
from . import device, sources
from .device import DeviceArray
from .geometry import merge
from .module import Check, Module, checked
from .operations import word
from .reductions import probe

_ROUNDS = 32  # chunks a thread, so that a thread block counts many more elements than it has bins


def histogram(module: Module, x: DeviceArray, bins: Bins) -> Array:
    """§5.2, on the host, for a non-empty `x`."""
    counts = device.cupy().zeros(bins.count, np.uint64)
    merged = merge(in_memory_order(x))
    settings = word(bins.factor), word(bins.divisor), np.int32(bins.count), np.int32(bins.skip_zeros)
    threads = -(-merged.chunks // _ROUNDS)
    module.launch("rq_histogram", threads, x, merged.record(), np.int32(_ROUNDS), *settings, counts)
    found: Array = to_host(counts).view(np.int64)
    return found


def scale_round_clamp(module: Module, x: DeviceArray, scaling: Scaling, dtype: DType) -> DeviceArray:
    """§5.3."""
    y = device.empty(x.shape, dtype)
    if x.size:
        merged = merge(x, channel_block(x.shape, scaling.multiplier.shape))
        pairs = np.column_stack([scaling.multiplier.ravel(), scaling.divisor.ravel()])
        factors, bounds = device.upload(pairs), (word(scaling.low), word(scaling.high))
        module.launch("rq_scale_chunks", merged.chunks, x, merged.record(), factors, *bounds, y)
    return y


@checked
def counter(dtype: DType) -> tuple[str, Check]:
    def check(module: Module) -> None:
        x = probe(dtype)
        # The second divides subnormals, and the third has too many bins for shared memory.
        for bins in (
            Bins(2048, np.float32(2048), np.float32(11.3)),
            Bins(9, np.float32(1), np.float32(2.0**-132), skip_zeros=True),
            Bins(10_000, np.float32(10_000), np.float32(3)),
        ):
            require_same("counts", histogram(module, device.upload(x), bins), reference.histogram(x, bins))

    return sources.counter(dtype), check


@checked
def scaler(dtype: DType, output: DType, rounding: str, half_division: bool) -> tuple[str, Check]:
    def check(module: Module) -> None:
        x = probe(dtype)
        values = np.array([1, 448 / 2.7, 2.0**-140, 2.0**126, 0.5, 66000, 0, np.inf], working_dtype(dtype))
        factors = np.resize(values, (1, x.shape[1]))
        scaling = Scaling(factors, factors, rounding, -127, 3000, half_division)  # type: ignore[arg-type]
        y = to_host(scale_round_clamp(module, device.upload(x), scaling, output))
        require_same("values", y, reference.scale_round_clamp(x, scaling, output))

    return sources.scaler(dtype, output, rounding, half_division), check

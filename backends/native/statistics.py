"""The observers' operations on the CPU: the Python half of statistics.c."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from refquant.backend import Backend
from refquant.floats import FLOAT64, Array, DType, native_order
from refquant.reference import statistics as reference
from refquant.reference.statistics import Bins, Scaling, kept_shape, working, working_dtype
from refquant.tiling import Shape

from ..kernels import selfcheck
from ..kernels.axes import channel_block, in_memory_order, memory_order
from ..kernels.render import render_input, render_output, source
from .geometry import plan
from .library import Library, load, local_source
from .threads import share_out


def _values(keys: Array, dtype: DType) -> Array:
    """The numbers that statistics.h gives these keys."""
    flipped = keys ^ ((keys >> (8 * keys.itemsize - 1)) & (2 ** (8 * keys.itemsize - 1) - 1))
    return working(flipped.view(dtype))


def _dense_min_max(library: Library, x: Array) -> tuple[Array, Array]:
    """The commonest case needs no geometry: each share finds a few candidates, and the reference decides."""

    def candidates(first: int, end: int) -> Array:
        found = np.empty(3, x.dtype)
        library.call("rq_min_max_candidates", x, first, end, found)
        return found

    # Reading is about four times quicker than the work that `share_out` weighs a thread against.
    found = np.concatenate(share_out(candidates, x.size, x.size // 4))
    return reference.min_max(found.reshape(-1, *[1] * (x.ndim - 1)), ())


def _min_max(library: Library, x: Array, keep: Shape) -> tuple[Array, Array]:
    if not keep and x.flags.forc and x.flags.aligned and x.dtype.isnative:
        return _dense_min_max(library, x)
    order, shape = memory_order(x), kept_shape(x.shape, keep)
    walked, channels = x.transpose(order), tuple(shape[axis] for axis in order)
    largest = 2 ** (8 * x.itemsize - 1) - 1
    keys = np.empty((2, *channels), f"i{x.itemsize}")
    keys[0], keys[1] = largest, -largest - 1
    library.run("rq_min_max_items", plan(walked, channel_block(walked.shape, channels)), walked, *keys)
    found = _values(keys, native_order(x.dtype))
    found = np.where(np.isnan(found).any(0), np.nan, found)
    back = [order.index(axis) for axis in range(x.ndim)]
    return found[0].transpose(back), found[1].transpose(back)


def _histogram(library: Library, x: Array, bins: Bins, origin: np.float32) -> Array:
    walked = in_memory_order(x)
    geometry, numbers = plan(walked), np.array([-origin, bins.factor, bins.divisor], np.float32)
    by_thread: dict[int, Array] = {}

    def count(first: int, end: int) -> None:
        thread = threading.get_ident()
        if thread not in by_thread:
            by_thread[thread] = np.zeros(bins.count + 1, np.int64)
        settings = numbers, bins.count, int(bins.skip_zeros)
        library.call("rq_histogram_items", geometry.record, first, end, walked, *settings, by_thread[thread])

    share_out(count, geometry.items, geometry.elements)
    counts: Array = np.sum(list(by_thread.values()), axis=0)
    return counts[:-1]


def _scale(library: Library, x: Array, scaling: Scaling, dtype: DType) -> Array:
    factors = [
        np.require(a, working_dtype(x.dtype), ("C", "A")) for a in (scaling.multiplier, scaling.divisor)
    ]
    y, bounds = np.empty(x.shape, dtype), np.array([scaling.low, scaling.high], np.float32)
    library.run("rq_scale_items", plan(x, channel_block(x.shape, factors[0].shape)), x, *factors, bounds, y)
    return y


def _build(defines: str, dtype: DType, check: Callable[[Library], None]) -> Library:
    return load(render_input(dtype) + source("statistics.h") + defines + local_source("statistics.c"), check)


@lru_cache(maxsize=16)
def _min_max_kernel(dtype: DType) -> Library:
    bits = 8 * dtype.itemsize
    key = "short" if bits == 16 else f"rq_i{bits}"
    defines = f"#define RQ_MIN_MAX\n#define RQ_KEY rq_key{bits}\ntypedef {key} rq_key;\n"
    return _build(defines, dtype, partial(selfcheck.check_min_max, _min_max, dtype))


@lru_cache(maxsize=16)
def _histogram_kernel(dtype: DType) -> Library:
    return _build("#define RQ_HISTOGRAM\n", dtype, partial(selfcheck.check_histogram, _histogram, dtype))


@lru_cache(maxsize=64)
def _scale_kernel(dtype: DType, out: DType, rounding: selfcheck.Rounding, half: bool) -> Library:
    check = partial(selfcheck.check_scale, _scale, dtype, out, rounding, half)
    defines = (
        f"#define RQ_ROUNDING RQ_ROUND_{rounding.upper()}\n#define RQ_HALF_DIVISION {half:d}\n"
        f"#define RQ_FLOAT64 {dtype == FLOAT64:d}\n"
    )
    return _build(render_output(out) + defines, dtype, check)


class NativeStatistics(Backend):
    """The part of `NativeBackend` that observers and quantizers use."""

    def min_max(self, x: Array, keep: Shape) -> tuple[Array, Array]:
        if x.size == 0:
            return reference.min_max(x, keep)
        low, high = _min_max(_min_max_kernel(native_order(x.dtype)), x if x.ndim else x.reshape(1), keep)
        return (low, high) if x.ndim else (low.reshape(()), high.reshape(()))

    def histogram(self, x: Array, bins: Bins) -> Array:
        return self.shifted_histogram(x, bins, np.float32(0))

    def shifted_histogram(self, x: Array, bins: Bins, origin: np.float32) -> Array:
        if x.size == 0:
            return np.zeros(bins.count, np.int64)
        return _histogram(_histogram_kernel(native_order(x.dtype)), x, bins, origin)

    def scale_round_clamp(self, x: Array, scaling: Scaling, dtype: DType) -> Array:
        if x.size == 0:
            return np.empty(x.shape, dtype)
        library = _scale_kernel(native_order(x.dtype), dtype, scaling.rounding, scaling.half_division)
        return _scale(library, x, scaling, dtype)

"""The observers' operations on the CPU: the Python half of statistics.c."""

import math
import threading
from collections.abc import Callable, Sequence
from ctypes import byref, c_char, c_int64, c_void_p
from functools import lru_cache, partial

import numpy as np

from refquant.backend import Backend
from refquant.floats import FLOAT64, Array, DType, bits_of, native_order
from refquant.reference import statistics as reference
from refquant.reference.statistics import Bins, Scaling, kept_shape, working, working_dtype
from refquant.tiling import Shape

from ..kernels import selfcheck
from ..kernels.axes import channel_block, in_memory_order, memory_order
from ..kernels.render import render_input, render_output, source
from .geometry import plan
from .library import Library, load, local_source
from .threads import share_out

# From this many elements on, finding the extremes is worth more than one thread.
_SHARED = 2**22


def _values(keys: Array, dtype: DType) -> Array:
    """The numbers that statistics.h gives these keys."""
    flipped = keys ^ ((keys >> (8 * keys.itemsize - 1)) & (2 ** (8 * keys.itemsize - 1) - 1))
    return working(flipped.view(dtype))


@lru_cache(maxsize=16)
def _dense_function(library: Library) -> Callable[..., int]:
    return library.typed("rq_min_max_dense", c_void_p, c_int64, c_int64, c_int64, c_void_p)


def _dense(library: Library, x: Array, shape: Sequence[int], outer: int, channels: int, inner: int) -> Array:
    """The minima and then the maxima, in `shape`, of memory that is a C array (outer, channels, inner)."""
    found = np.empty(shape, working_dtype(x.dtype))
    _dense_function(library)(x.ctypes.data, outer, channels, inner, byref(c_char.from_buffer(found.data)))
    return found


def _min_max(library: Library, x: Array, keep: Shape) -> tuple[Array, Array]:
    """The commonest cases need no geometry, which takes longer to plan than a small tensor takes to read."""
    flags = x.flags
    if not (flags.forc and flags.aligned and x.dtype.isnative):
        return _walked_min_max(library, x, keep)
    if x.size >= _SHARED and not keep:
        flat = x.ravel("K")
        ends = share_out(lambda a, b: _dense(library, flat[a:b], (2,), 1, 1, b - a), x.size, x.size // 2)
        return reference.min_max(np.concatenate(ends).reshape(-1, *[1] * (x.ndim - 1)), ())
    if x.size >= _SHARED or len(keep) > 1:
        return _walked_min_max(library, x, keep)
    shape, sizes = [2] + [1] * x.ndim, (1, 1, x.size)
    for axis in keep:
        shape[axis + 1] = x.shape[axis]
        sizes = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    found = _dense(library, x, shape, *(sizes if flags.c_contiguous else sizes[::-1]))
    return found[0], found[1]


def _walked_min_max(library: Library, x: Array, keep: Shape) -> tuple[Array, Array]:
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
    defines = (
        f"#define RQ_MIN_MAX\n#define RQ_KEY rq_key{bits}\ntypedef {key} rq_key;\n"
        f"#define RQ_INFINITE_KEY {bits_of(np.array(np.inf, dtype))}\n#define RQ_FLOAT64 {bits == 64:d}\n"
    )

    def check(library: Library) -> None:
        for run in (_min_max, _walked_min_max):
            selfcheck.check_min_max(run, dtype, library)

    return _build(defines, dtype, check)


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

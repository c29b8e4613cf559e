"""The amax of a weight, as pytorch-quantization's `calibrate_weights` finds it."""

import numpy as np

from ..errors import InvalidValueError
from ..floats import Array
from ..observers import HistogramCalibrator, extremes
from ..observers.checks import resolve_axes
from ..reference.statistics import kept_shape


def largest(weight: Array, axis: int | None, backend: str) -> Array:
    """max |weight|, for each index of `axis`."""
    amax = extremes.amax(weight, axis, backend)
    if not np.isfinite(amax).all():
        raise InvalidValueError("the weight holds a NaN or an infinity")
    return amax


def cuts(
    weight: Array, axis: int | None, calibrator: HistogramCalibrator, method: str, percentile: float
) -> Array:
    """What `method` chooses from the histogram of each index of `axis`, in the shape of `largest`."""
    keep = resolve_axes(axis, weight.shape)
    shape = kept_shape(weight.shape, keep)
    amax = np.zeros(shape, np.float32)
    for index in np.ndindex(shape):
        calibrator.reset()
        calibrator.collect(
            weight[tuple(slice(i, i + 1) if n in keep else slice(None) for n, i in enumerate(index))]
        )
        amax[index] = calibrator.compute_amax(method, percentile=percentile) or 0
    return amax.reshape(()) if amax.size == 1 else amax

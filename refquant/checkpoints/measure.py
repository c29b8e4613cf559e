"""The error of quantized values against their originals."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..floats import Array, widen
from ..layout import packed_length
from ..quantized import QuantizedTensor
from ..tiling import PIECE

# A sample is one part in this many: a prime, so that it keeps no step with heads or blocks.
SAMPLE_STEP = 61


@dataclass(frozen=True)
class Error:
    """Sums over the elements that are finite both before and after."""

    count: int = 0
    signal: float = 0.0  # the sum of the originals' squares
    noise: float = 0.0  # the sum of the errors' squares
    largest: float = 0.0

    def __add__(self, other: "Error") -> "Error":
        sums = self.count + other.count, self.signal + other.signal, self.noise + other.noise
        return Error(*sums, max(self.largest, other.largest))

    @property
    def relative(self) -> float:
        """The RMS error over the RMS of the original; NaN if nothing was measured."""
        if not self.count:
            return math.nan
        if not self.signal:
            return math.inf if self.noise else 0.0
        return math.sqrt(self.noise / self.signal)

    @property
    def sqnr(self) -> float:
        """The signal to noise ratio in dB."""
        return -20 * math.log10(self.relative) if self.relative else math.inf


def _measure_piece(x: Array, y: Array) -> Error:
    x = x if x.dtype == np.float64 else widen(x).astype(np.float64)
    difference = np.subtract(y, x, dtype=np.float64)
    largest = max(difference.max(initial=0), -difference.min(initial=0))
    if not np.isfinite(largest):
        finite = np.isfinite(difference)
        return _measure_piece(x[finite], y[finite])
    # einsum, unlike dot, sums in the same order on any number of cores.
    signal, noise = (float(np.einsum("i,i", values, values)) for values in (x, difference))
    return Error(x.size, signal, noise, abs(float(largest)))


def measure(x: Array, y: Array) -> Error:
    """The error of float32 or float64 `y` against the original `x`."""
    x, y = x.reshape(-1), y.reshape(-1)
    with np.errstate(all="ignore"):
        return sum(
            (_measure_piece(x[i : i + PIECE], y[i : i + PIECE]) for i in range(0, x.size, PIECE)), Error()
        )


def _block_arrays(q: QuantizedTensor) -> dict[str, Array]:
    return {"scales": q.scales} | ({} if q.zero_points is None else {"zero_points": q.zero_points})


def _sample_rows(x: Array, q: QuantizedTensor, axis: int) -> tuple[Array, QuantizedTensor]:
    rows = np.arange(0, x.shape[axis], SAMPLE_STEP)
    x = x.take(rows, axis)
    block = (*q.block[:axis], 1, *q.block[axis + 1 :])
    arrays: dict[str, Any] = {"data": q.data.take(rows, axis)}
    arrays |= {name: array.take(rows // q.block[axis], axis) for name, array in _block_arrays(q).items()}
    if q.recipe.has_row_global:
        arrays |= {"global_scale": q.global_scale.take(rows, axis), "amax": q.amax.take(rows, axis)}
    return x, dataclasses.replace(q, shape=x.shape, block=block, **arrays)


def sample(x: Array, q: QuantizedTensor) -> tuple[Array, QuantizedTensor]:
    """One part in SAMPLE_STEP of `x` and of `q`: evenly spaced rows, or where rows are few, their starts."""
    for axis in range(x.ndim - 1):
        if x.shape[axis] >= SAMPLE_STEP:
            return _sample_rows(x, q, axis)
    length = -(-x.shape[-1] // SAMPLE_STEP)
    length += -length % len(q.recipe.transform or "+")
    arrays: dict[str, Any] = {"data": q.data[..., : packed_length(length, q.recipe.element.bits)]}
    arrays |= {name: array[..., : -(-length // q.block[-1])] for name, array in _block_arrays(q).items()}
    return x[..., :length], dataclasses.replace(q, shape=(*x.shape[:-1], length), **arrays)

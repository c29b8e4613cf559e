"""What a backend must offer, and the reference in that form."""

import dataclasses
from typing import TYPE_CHECKING, Protocol

import numpy as np

from .arrays import to_host
from .errors import BackendError
from .floats import Array, DType, widen
from .formats import Cast, Format
from .quantized import Job, QuantizedTensor
from .reference import statistics, tensors
from .reference.casts import Noise
from .reference.statistics import Bins, Scaling
from .tiling import Shape, regions

if TYPE_CHECKING:
    from .product import Product

# Above _WHOLE elements, fake_quantize works in slabs of whole blocks, so that it never holds all the codes.
_WHOLE, _SLAB = 2**25, 2**22


class Backend(Protocol):
    """An implementation of the operations, with the reference's bits.

    Arguments have been checked. Arrays may be empty, read-only, unaligned, and of any strides or byte order,
    and must not be written to. They are numpy arrays, or CuPy's if `takes_device_arrays`. A backend that
    cannot do a job raises `BackendError`. Subclass this to inherit the defaults.
    """

    takes_device_arrays: bool = False

    def unavailable(self) -> str | None:
        """Why this backend cannot run here, or None if it can."""
        return None

    def describe(self) -> str:
        """One line on what an available backend runs with."""
        return ""

    def _lacks(self, method: str) -> BackendError:
        return BackendError(f"{type(self).__name__} does not offer {method}")

    def encode(self, x: Array, cast: Cast) -> Array:
        """uint8 codes. Raises `cast.nan_error()` where `cast.refuses_nan` and `x` holds a NaN."""
        raise self._lacks("encode")

    def decode(self, codes: Array, fmt: Format) -> Array:
        """float32 values of uint8 codes."""
        raise self._lacks("decode")

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        """The codes and scales of `x` under the job's recipe (§3.10)."""
        raise self._lacks("quantize")

    def dequantize(self, q: QuantizedTensor, dtype: DType) -> Array:
        """The values of `q`, narrowed to `dtype` last (§3.9)."""
        raise self._lacks("dequantize")

    def fake_quantize(self, x: Array, job: Job, dtype: DType) -> Array:
        """`quantize`, then `dequantize`."""
        # A slab would take the first slab's random numbers for its own.
        if x.size <= _WHOLE or self.takes_device_arrays or job.recipe.rounding == "stochastic":
            return self.dequantize(self.quantize(x, job), dtype)
        if job.recipe.global_scale and job.amax is None and job.global_scale is None:
            job = dataclasses.replace(job, amax=tensors.recipe_amax(x, job.recipe))
        values = np.empty(x.shape, dtype)
        for region in regions(x.shape, tensors.whole_runs(job.recipe, job.block), _SLAB):
            q = self.quantize(x[region], job.within(region))
            if q.shape == x.shape:  # one block
                return self.dequantize(q, dtype)
            values[region] = self.dequantize(q, dtype)
        return values

    def with_noise(self, noise: Noise) -> "Backend":
        """This backend for one call of `encode`, `quantize` or `fake_quantize` that rounds stochastically.

        `noise` has an integer for each element, in a numpy array of any strides (§2.7), or under
        `takes_device_arrays` in a CuPy one. A backend may leave it out, and then never sees that mode.
        """
        raise self._lacks("stochastic rounding")

    def matmul(self, job: "Product") -> Array:
        """A numpy array of the addend's shape and type (spec chapter 7). A backend may leave it out."""
        raise self._lacks("matmul")

    def exact_dot(self, a: QuantizedTensor, b: QuantizedTensor, addend: Array) -> Array:
        """float32 of the shape of `addend`, which is float32 too (§6.4). By default, the reference.

        Operands and result lie on the host, whatever `takes_device_arrays` says.
        """
        from .reference import dot  # few programs need it

        return dot.dot(dot.Operand.of(a), dot.Operand.of(b), addend)

    # Observers and quantizers need the rest. A backend may leave them out.

    def min_max(self, x: Array, keep: Shape) -> tuple[Array, Array]:
        """The least and greatest element for each index of the axes in `keep` (§5.1). amax comes from these.

        `keep` is sorted and not negative; () reduces everything. `x` may have rank 0. The results are numpy
        arrays wherever `x` lies, of its rank, with the other axes at length 1. They are float64 for float64
        `x`, else float32. -0 is below +0, a NaN makes both the positive quiet NaN, and no element gives +inf
        and -inf.
        """
        raise self._lacks("min_max")

    def histogram(self, x: Array, bins: Bins) -> Array:
        """The count of |x| in each bin (§5.2), as a numpy array of int64 wherever `x` lies.

        float64 is first rounded to float32. NaN and infinity are not counted.
        """
        raise self._lacks("histogram")

    def shifted_histogram(self, x: Array, bins: Bins, origin: np.float32) -> Array:
        """`histogram` of x - origin, a float32 difference. By default that is formed on the host."""
        source, counts = np.atleast_1d(to_host(x)), np.zeros(bins.count, np.int64)
        for region in regions(source.shape):
            with np.errstate(all="ignore"):
                shifted = widen(source[region]) - origin
            counts += self.histogram(shifted, bins)
        return counts

    def scale_round_clamp(self, x: Array, scaling: Scaling, dtype: DType) -> Array:
        """Each element scaled, rounded, clamped and divided (§5.3), in a new array that lies where `x` does.

        `dtype` is that of `x` in native byte order, or float32 for 16-bit `x`. A NaN is positive and quiet.
        """
        raise self._lacks("scale_round_clamp")


class NumpyBackend(Backend):
    """The reference."""

    def describe(self) -> str:
        return "the reference"

    def encode(self, x: Array, cast: Cast) -> Array:
        return tensors.encode(x, cast)

    def decode(self, codes: Array, fmt: Format) -> Array:
        return tensors.decode(codes, fmt)

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        return tensors.quantize(x, job)

    def dequantize(self, q: QuantizedTensor, dtype: DType) -> Array:
        return tensors.dequantize(q, dtype)

    def matmul(self, job: "Product") -> Array:
        from .reference.matmul import matmul  # few programs need it

        return matmul(job)

    def min_max(self, x: Array, keep: Shape) -> tuple[Array, Array]:
        return statistics.min_max(x, keep)

    def histogram(self, x: Array, bins: Bins) -> Array:
        return statistics.histogram(x, bins)

    def scale_round_clamp(self, x: Array, scaling: Scaling, dtype: DType) -> Array:
        return statistics.scale_round_clamp(x, scaling, dtype)

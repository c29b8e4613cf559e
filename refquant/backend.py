"""What a backend must offer, and the reference in that form."""

from typing import Protocol

from .floats import Array, DType
from .formats import Cast, Format
from .quantized import Job, QuantizedTensor
from .reference import tensors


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

    def encode(self, x: Array, cast: Cast) -> Array:
        """uint8 codes. Raises `cast.nan_error()` where `cast.refuses_nan` and `x` holds a NaN."""

    def decode(self, codes: Array, fmt: Format) -> Array:
        """float32 values of uint8 codes."""

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        """Codes and scales (§3.10)."""

    def dequantize(self, q: QuantizedTensor, dtype: DType) -> Array:
        """The values of `q`, narrowed to `dtype` last (§3.9)."""

    def fake_quantize(self, x: Array, job: Job, dtype: DType) -> Array:
        """`quantize`, then `dequantize`."""
        return self.dequantize(self.quantize(x, job), dtype)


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

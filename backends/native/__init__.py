"""The CPU backend: the recipe rendered to C, compiled on first use with the system's compiler, on threads."""

import copy
from typing import TYPE_CHECKING

from refquant.floats import Array, DType, native_order
from refquant.formats import Cast, Format
from refquant.quantized import Job, QuantizedTensor
from refquant.reference.casts import Noise

from . import cache, kernels, operations
from .compiler import find_compiler
from .statistics import NativeStatistics
from .threads import thread_count

if TYPE_CHECKING:
    from refquant.product import Product


class NativeBackend(NativeStatistics):
    _noise: Noise | None = None

    def with_noise(self, noise: Noise) -> "NativeBackend":
        other = copy.copy(self)
        other._noise = noise
        return other

    def unavailable(self) -> str | None:
        compiler = find_compiler()
        return compiler if isinstance(compiler, str) else None

    def describe(self) -> str:
        compiler = find_compiler()
        name = compiler if isinstance(compiler, str) else compiler.describe()
        return f"{name}, {thread_count()} threads, kernels cached in {cache.folder() or 'memory only'}"

    def encode(self, x: Array, cast: Cast) -> Array:
        return operations.encode(kernels.encoder(cast, native_order(x.dtype)), x, cast, self._noise)

    def decode(self, codes: Array, fmt: Format) -> Array:
        return operations.decode(kernels.decoder(fmt), codes)

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        return operations.quantize(kernels.quantizer(job.recipe, native_order(x.dtype)), x, job, self._noise)

    def fake_quantize(self, x: Array, job: Job, dtype: DType) -> Array:
        kernel = kernels.quantizer(job.recipe, native_order(x.dtype), dtype)
        return operations.fake_quantize(kernel, x, job, self._noise, dtype=dtype)

    def dequantize(self, q: QuantizedTensor, dtype: DType) -> Array:
        stored = q.scales.dtype, (q.scales if q.zero_points is None else q.zero_points).dtype
        return operations.dequantize(kernels.dequantizer(q.recipe, dtype, stored), q, dtype)

    def matmul(self, job: "Product") -> Array:
        from .products import matmul  # few programs need it

        return matmul(job)

    def exact_dot(self, a: QuantizedTensor, b: QuantizedTensor, addend: Array) -> Array:
        from .exact import exact_dot

        return exact_dot(a, b, addend)

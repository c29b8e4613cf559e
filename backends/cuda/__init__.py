"""The GPU backend: the recipe rendered to CUDA, compiled on first use and launched as CuPy RawKernels."""

import copy
from typing import Any

import numpy as np

from refquant.arrays import common_device, on_device, to_host, using_device
from refquant.backend import Backend
from refquant.floats import Array, DType, native_order
from refquant.formats import Cast, Format
from refquant.product import Product
from refquant.quantized import Job, QuantizedTensor
from refquant.reference import statistics as reference
from refquant.reference.casts import Noise
from refquant.reference.statistics import Bins, Scaling
from refquant.tiling import Shape

from ..kernels.products import Form
from . import device, kernels, operations, plans, products, reductions, statistics
from .device import DeviceArray, upload
from .noise import attach_noise


def _beside(x: Array, result: DeviceArray) -> Any:
    """`result`, where the caller's `x` lies."""
    return result if on_device(x) else to_host(result)


class CupyBackend(Backend):
    takes_device_arrays = True
    # The public functions try this first, as checking the same options again is much of a call's time.
    quantize_by_options = staticmethod(plans.quantize_by_options)
    _noise: Noise | None = None

    def with_noise(self, noise: Noise) -> "CupyBackend":
        other = copy.copy(self)
        other._noise = noise
        return other

    def unavailable(self) -> str | None:
        return device.why_unavailable()

    def describe(self) -> str:
        return device.describe()

    def encode(self, x: Array, cast: Cast) -> Any:
        with using_device(common_device(x, self._noise and self._noise.bits)):
            module = kernels.encoder(cast, native_order(x.dtype))
            return _beside(x, operations.encode(module, upload(x), cast, self._noise))

    def decode(self, codes: Array, fmt: Format) -> Any:
        with using_device(common_device(codes)):
            return _beside(codes, operations.decode(kernels.decoder(fmt), upload(codes)))

    def _quantize(self, x: Array, job: Job, output: DType | None) -> Any:
        """With the type of an `output`, it is fake_quantize."""
        noise = self._noise
        with using_device(common_device(x, job.scales, job.zero_points, noise and noise.bits)):
            result = plans.quantize(upload(x), attach_noise(job, noise), output)
            return result.to_host() if output is None and not on_device(x) else _beside(x, result)

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        q: QuantizedTensor = self._quantize(x, job, None)
        return q

    def dequantize(self, q: QuantizedTensor, dtype: DType) -> Any:
        with using_device(common_device(q.data, q.scales, q.zero_points, q.global_scale, q.amax)):
            return _beside(q.data, plans.dequantize(q, dtype))

    def fake_quantize(self, x: Array, job: Job, dtype: DType) -> Any:
        return self._quantize(x, job, dtype)

    def matmul(self, job: Product) -> Array:
        with using_device(None):
            return products.matmul(products.multiplier(Form.of(job)), job)

    def min_max(self, x: Array, keep: Shape) -> tuple[Array, Array]:
        if x.size == 0:
            return reference.min_max(np.empty(x.shape, x.dtype), keep)
        with using_device(common_device(x)):
            return reductions.min_max(reductions.reducer("min_max", native_order(x.dtype)), upload(x), keep)

    def histogram(self, x: Array, bins: Bins) -> Array:
        return self.shifted_histogram(x, bins, np.float32(0))

    def shifted_histogram(self, x: Array, bins: Bins, origin: np.float32) -> Array:
        if x.size == 0:
            return np.zeros(bins.count, np.int64)
        with using_device(common_device(x)):
            return statistics.histogram(statistics.counter(native_order(x.dtype)), upload(x), bins, origin)

    def scale_round_clamp(self, x: Array, scaling: Scaling, dtype: DType) -> Any:
        with using_device(common_device(x)):
            module = statistics.scaler(native_order(x.dtype), dtype, scaling.rounding, scaling.half_division)
            return _beside(x, statistics.scale_round_clamp(module, upload(x), scaling, dtype))

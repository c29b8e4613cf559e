"""The GPU backend: the recipe rendered to CUDA, compiled on first use and launched as CuPy RawKernels."""

from typing import Any

import numpy as np

from refquant.arrays import common_device, on_device, to_host, using_device
from refquant.backend import Backend
from refquant.floats import FLOAT32, Array, DType, native_order
from refquant.formats import Cast, Format
from refquant.product import Product
from refquant.quantized import Job, QuantizedTensor
from refquant.reference import statistics as reference
from refquant.reference.statistics import Bins, Scaling
from refquant.tiling import Shape

from ..kernels.products import Form
from . import device, kernels, operations, products, reductions, statistics, transform
from .device import DeviceArray, upload
from .geometry import find_fusion, merge


def _beside(x: Array, result: DeviceArray) -> Any:
    """`result`, where the caller's `x` lies."""
    return result if on_device(x) else to_host(result)


def _quantize(x: DeviceArray, job: Job) -> QuantizedTensor:
    """In one pass where the tensor allows it."""
    if x.size == 0:
        return operations.quantize_empty(x, job)
    recipe = job.recipe
    if recipe.transform:
        x, recipe = transform.apply(x, recipe.transform), transform.what_follows(recipe)
    fusion = find_fusion(merge(x, job.block, recipe.element.bits))
    teams = fusion is not None and fusion.team > 1
    # A team could not add up a search's errors in order.
    if fusion is None or job.scales is not None or job.zero_points is not None or (teams and recipe.error):
        return operations.quantize_general(kernels.general_quantizer(recipe, x.dtype), x, job)
    module = kernels.fused_quantizer(recipe, x.dtype, fusion.run, teams)
    return operations.quantize_fused(module, x, job, fusion, teams)


def _dequantize(q: QuantizedTensor, dtype: DType) -> DeviceArray:
    stored = q.scales.dtype, FLOAT32 if q.zero_points is None else q.zero_points.dtype
    return operations.dequantize(kernels.dequantizer(q.recipe, dtype, stored), q, dtype)


class CupyBackend(Backend):
    takes_device_arrays = True

    def unavailable(self) -> str | None:
        return device.why_unavailable()

    def describe(self) -> str:
        return device.describe()

    def encode(self, x: Array, cast: Cast) -> Any:
        with using_device(common_device(x)):
            module = kernels.encoder(cast, native_order(x.dtype))
            return _beside(x, operations.encode(module, upload(x), cast))

    def decode(self, codes: Array, fmt: Format) -> Any:
        with using_device(common_device(codes)):
            return _beside(codes, operations.decode(kernels.decoder(fmt), upload(codes)))

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        with using_device(common_device(x, job.scales, job.zero_points)):
            q = _quantize(upload(x), job)
            return q if on_device(x) else q.to_host()

    def dequantize(self, q: QuantizedTensor, dtype: DType) -> Any:
        with using_device(common_device(q.data, q.scales, q.zero_points, q.global_scale, q.amax)):
            return _beside(q.data, _dequantize(q, dtype))

    def fake_quantize(self, x: Array, job: Job, dtype: DType) -> Any:
        with using_device(common_device(x, job.scales, job.zero_points)):
            return _beside(x, _dequantize(_quantize(upload(x), job), dtype))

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

"""The Python half of each kernel: allocate the outputs, cut the work, and call C."""

import numpy as np

from refquant.floats import Array, DType
from refquant.formats import Cast
from refquant.quantized import Job, QuantizedTensor, packed_shape, scale_dtype
from refquant.tiling import scale_shape

from .geometry import plan
from .library import Library


def _c_array(array: Array) -> Array:
    return np.require(array, requirements=("C", "A"))


def _globals(g: np.float32 | None, amax: np.float32 | None) -> Array:
    return np.array([0 if g is None else g, 0 if amax is None else amax], np.float32)


def encode(library: Library, x: Array, cast: Cast) -> Array:
    codes = np.empty(x.shape, np.uint8)
    if x.size and any(library.run("rq_encode_items", plan(x), x, codes)):
        raise cast.nan_error()
    return codes


def decode(library: Library, codes: Array) -> Array:
    values = np.empty(codes.shape, np.float32)
    if codes.size:
        library.run("rq_decode_items", plan(codes), codes, values)
    return values


def quantize(library: Library, x: Array, job: Job) -> QuantizedTensor:
    recipe, g, amax = job.recipe, job.global_scale, job.amax
    if recipe.global_scale and g is None and amax is None:
        largest = max(library.run("rq_amax_items", plan(x), x)) if x.size else 0
        amax = np.uint32(largest).view(np.float32)
    pair = _globals(g, amax)
    if recipe.global_scale:
        library.call("rq_complete_globals", pair, (g is not None) + 2 * (amax is not None))
        g = pair[0]

    data = np.empty(packed_shape(x.shape, recipe), np.uint8)
    scales = np.empty(scale_shape(x.shape, job.block), scale_dtype(recipe))
    if x.size:
        geometry, measured = plan(x, job.block, recipe.element.bits), None
        if not geometry.whole_blocks:
            measured = np.zeros(scales.shape, np.int32)
            library.run("rq_measure_items", geometry, x, measured)
        given = None if job.scales is None else _c_array(job.scales)
        library.run("rq_quantize_items", geometry, x, pair, measured, given, scales, data)
    return QuantizedTensor(
        recipe=recipe, shape=x.shape, block=job.block, data=data, scales=scales, global_scale=g, amax=amax
    )


def dequantize(library: Library, q: QuantizedTensor, dtype: DType) -> Array:
    values = np.empty(q.shape, dtype)
    if values.size:
        geometry = plan(values, q.block, q.recipe.element.bits)
        data, scales, pair = _c_array(q.data), _c_array(q.scales), _globals(q.global_scale, q.amax)
        library.run("rq_dequantize_items", geometry, data, scales, pair, int(q.amax is not None), values)
    return values

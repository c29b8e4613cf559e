"""The Python half of each kernel: allocate the outputs, cut the work, and call C."""

from functools import lru_cache
from typing import Any

import numpy as np

from refquant.floats import Array, DType
from refquant.formats import Cast
from refquant.quantized import Job, QuantizedTensor, packed_shape
from refquant.recipes import Recipe
from refquant.tiling import Shape, scale_shape

from .geometry import TILE, Geometry, plan
from .library import Library

# An rq_measured of measure.h, before any element.
_UNMEASURED = np.array(((-(2**31),) * 2, -(2**63), 0), [("keys", "i4", 2), ("first", "i8"), ("t", "u8")])


def _c_array(array: Array | None) -> Array | None:
    return None if array is None else np.require(array, requirements=("C", "A"))


def _plan(recipe: Recipe, x: Array, block: Shape | None = None, uncut: bool = False) -> Geometry:
    bits, run = recipe.element.bits if block else 8, len(recipe.transform or "+")
    return plan(x, block, bits, width=2 * TILE, run=run, keep_rows=recipe.has_row_global, uncut=uncut)


def _rows(recipe: Recipe, shape: Shape) -> Shape:
    """The shape of A and of g."""
    return (*shape[:-1], 1) if recipe.has_row_global else ()


def _pairs(rows: Shape, g: Any, amax: Any) -> Array:
    pairs = np.empty((*rows, 2), np.float32)
    pairs[..., 0], pairs[..., 1] = 0 if g is None else g, 0 if amax is None else amax
    return pairs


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


def _measure(library: Library, x: Array, job: Job, geometry: Geometry, pairs: Array | None) -> Array:
    """What the items have to know of blocks that they do not hold whole."""
    recipe = job.recipe
    measured = np.full(scale_shape(x.shape, job.block), _UNMEASURED)
    for again in range(1 + ("m" in recipe.quantizing_names)):
        library.run("rq_measure_items", geometry, x, measured, again)
    if recipe.error and job.scales is None:
        uncut = _plan(recipe, x, job.block, uncut=True)
        library.run("rq_search_items", uncut, x, pairs, measured, _c_array(job.zero_points))
    return measured


def _globals(library: Library, x: Array, job: Job) -> tuple[Array, Any, Any]:
    """The pairs that the kernels read, g and A."""
    recipe, g, amax, rows = job.recipe, job.global_scale, job.amax, _rows(job.recipe, x.shape)
    if g is None and amax is None:
        amax = np.zeros(rows, np.float32)
        if x.size:
            library.run("rq_amax_items", _plan(recipe, x), x, amax)
        amax = amax[()]
    pairs = _pairs(rows, g, amax)
    library.call("rq_complete_globals", pairs, pairs.size // 2, (g is not None) + 2 * (amax is not None))
    return pairs, pairs[..., 0].copy()[()], amax


@lru_cache(maxsize=256)
def _outputs(recipe: Recipe, shape: Shape, block: Shape, dtype: DType) -> tuple[Shape, Shape, DType]:
    """The shapes of the data and of the scales, and the type of the scales."""
    return packed_shape(shape, recipe), scale_shape(shape, block), recipe.scale_dtype(dtype)


def quantize(library: Library, x: Array, job: Job) -> QuantizedTensor:
    recipe = job.recipe
    pairs, g, amax = _globals(library, x, job) if recipe.global_scale else (None, None, None)
    packed, blocks, scale_type = _outputs(recipe, x.shape, job.block, x.dtype)
    data, scales = np.empty(packed, np.uint8), np.empty(blocks, scale_type)
    zero_points = np.empty(blocks, recipe.zero_point_dtype(x.dtype)) if recipe.zero_point else None
    if x.size:
        geometry = _plan(recipe, x, job.block)
        measured = None if geometry.whole_blocks else _measure(library, x, job, geometry, pairs)
        given = _c_array(job.scales), _c_array(job.zero_points)
        library.run("rq_quantize_items", geometry, x, pairs, measured, *given, scales, zero_points, data)
    return QuantizedTensor._unchecked(
        {"recipe": recipe, "shape": x.shape, "block": job.block, "data": data, "scales": scales}
        | {"global_scale": g, "amax": amax, "zero_points": zero_points}
    )


def dequantize(library: Library, q: QuantizedTensor, dtype: DType) -> Array:
    values = np.empty(q.shape, dtype)
    if values.size:
        geometry = plan(values, q.block, q.recipe.element.bits, keep_rows=q.recipe.has_row_global)
        arrays = map(_c_array, (q.data, q.scales, q.zero_points))
        pairs = _pairs(_rows(q.recipe, q.shape), q.global_scale, q.amax)
        library.run("rq_dequantize_items", geometry, *arrays, pairs, int(q.amax is not None), values)
    return values

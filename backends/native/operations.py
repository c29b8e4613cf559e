"""The Python half of each kernel: allocate the outputs, cut the work, and call C."""

from functools import lru_cache
from typing import Any

import numpy as np

from refquant.floats import Array, DType, native_order
from refquant.formats import Cast
from refquant.quantized import Job, QuantizedTensor, packed_shape
from refquant.recipes import Recipe
from refquant.recipes.expressions import names_in
from refquant.reference.casts import Noise
from refquant.tiling import Shape, scale_shape

from .geometry import MAX_TILE, Geometry, plan
from .library import Library

# An rq_measured of measure.h, before any element.
_UNMEASURED = np.array(((-(2**31),) * 2, -(2**63), 0), [("keys", "i4", 2), ("first", "i8"), ("t", "u8")])


def _c_array(array: Array | None) -> Array | None:
    return None if array is None else np.require(array, requirements=("C", "A"))


def _plan(recipe: Recipe, x: Array, block: Shape | None = None, uncut: bool = False) -> Geometry:
    bits, run = recipe.element.bits if block else 8, len(recipe.transform or "+")
    width = MAX_TILE // 2 if recipe.error else MAX_TILE  # a search's buffers have to stay in the cache too
    return plan(x, block, bits, width=width, run=run, keep_rows=recipe.has_row_global, uncut=uncut)


def _rows(recipe: Recipe, shape: Shape) -> Shape:
    """The shape of A and of g."""
    return (*shape[:-1], 1) if recipe.has_row_global else ()


def _pairs(rows: Shape, g: Any, amax: Any) -> Array:
    pairs = np.empty((*rows, 2), np.float32)
    pairs[..., 0], pairs[..., 1] = 0 if g is None else g, 0 if amax is None else amax
    return pairs


def _noise(noise: Noise | None) -> tuple[Array | None, int, int]:
    """The random numbers as a C array, their size in bytes, and their width in bits."""
    if noise is None:
        return None, 0, 0
    bits = np.require(noise.bits, native_order(noise.bits.dtype), ("C", "A"))
    return bits, bits.itemsize, noise.width


def encode(library: Library, x: Array, cast: Cast, noise: Noise | None = None) -> Array:
    codes = np.empty(x.shape, np.uint8)
    if x.size and any(library.run("rq_encode_items", plan(x, width=MAX_TILE), x, codes, *_noise(noise))):
        raise cast.nan_error()
    return codes


def decode(library: Library, codes: Array) -> Array:
    values = np.empty(codes.shape, np.float32)
    if codes.size:
        library.run("rq_decode_items", plan(codes, width=MAX_TILE), codes, values)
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


def _needs_statistics(job: Job) -> bool:
    """Whether the codes of a finite block depend on more than each element and what the caller supplies."""
    return (
        job.scales is None
        or (job.recipe.zero_point is not None and job.zero_points is None)
        or bool(names_in(job.recipe.element_input) & {"a", "lo", "hi", "m"})
    )


def _fill(
    library: Library, x: Array, job: Job, noise: Noise | None, pairs: Array | None, *outputs: Array | None
) -> None:
    """Write the scales, the zero points, and the codes or values of a non-empty `x`."""
    geometry = _plan(job.recipe, x, job.block)
    rest = _c_array(job.scales), _c_array(job.zero_points), *outputs, *_noise(noise)
    if geometry.whole_blocks:
        library.run("rq_quantize_items", geometry, x, pairs, 0, None, *rest)
    # Under the caller's scales one pass is enough, unless it meets a block that is not finite.
    elif _needs_statistics(job) or any(library.run("rq_quantize_items", geometry, x, pairs, 1, None, *rest)):
        measured = _measure(library, x, job, geometry, pairs)
        library.run("rq_quantize_items", geometry, x, pairs, 1, measured, *rest)


def fake_quantize(library: Library, x: Array, job: Job, noise: Noise | None = None, *, dtype: DType) -> Array:
    values = np.empty(x.shape, dtype)
    if x.size:
        pairs = _globals(library, x, job)[0] if job.recipe.global_scale else None
        _fill(library, x, job, noise, pairs, None, None, values)
    return values


def quantize(library: Library, x: Array, job: Job, noise: Noise | None = None) -> QuantizedTensor:
    recipe = job.recipe
    pairs, g, amax = _globals(library, x, job) if recipe.global_scale else (None, None, None)
    packed, blocks, scale_type = _outputs(recipe, x.shape, job.block, x.dtype)
    data, scales = np.empty(packed, np.uint8), np.empty(blocks, scale_type)
    zero_points = np.empty(blocks, recipe.zero_point_dtype(x.dtype)) if recipe.zero_point else None
    if x.size:
        _fill(library, x, job, noise, pairs, scales, zero_points, data)
    return QuantizedTensor._unchecked(
        {"recipe": recipe, "shape": x.shape, "block": job.block, "data": data, "scales": scales}
        | {"global_scale": g, "amax": amax, "zero_points": zero_points}
    )


def dequantize(library: Library, q: QuantizedTensor, dtype: DType) -> Array:
    values = np.empty(q.shape, dtype)
    if values.size:
        bits, keep_rows = q.recipe.element.bits, q.recipe.has_row_global
        geometry = plan(values, q.block, bits, width=MAX_TILE, keep_rows=keep_rows)
        arrays = map(_c_array, (q.data, q.scales, q.zero_points))
        pairs = _pairs(_rows(q.recipe, q.shape), q.global_scale, q.amax)
        library.run("rq_dequantize_items", geometry, *arrays, pairs, int(q.amax is not None), values)
    return values

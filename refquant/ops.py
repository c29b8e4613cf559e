"""The public operations. Each checks its arguments once, then calls a backend."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeVar

import numpy as np

from .arrays import as_codes, as_float_dtype, as_floats, on_device, to_host
from .backend import Backend, NumpyBackend
from .errors import BackendError, InvalidTypeError, InvalidValueError, show
from .floats import Array, narrow, require_ieee_arithmetic, widen
from .formats import Cast, FormatLike, get_format
from .options import check_finite, check_job, check_noise
from .quantized import Job, QuantizedTensor
from .recipes import Recipe
from .recipes.catalog import RecipeLike
from .reference import tensors
from .reference.casts import Noise
from .registry import device_backend, dispatch, get_backend, why_unavailable
from .tiling import Shape

_Result = TypeVar("_Result")

# numpy takes about as long for this many exact products as to quantize one element.
_EXACT_PRODUCTS_AN_ELEMENT = 16


class StochasticBackend(NumpyBackend):
    """The reference, with the caller's random numbers."""

    def __init__(self, noise: Noise) -> None:
        self.noise = noise

    def encode(self, x: Array, cast: Cast) -> Array:
        return tensors.encode(x, cast, self.noise)

    def quantize(self, x: Array, job: Job) -> QuantizedTensor:
        return tensors.quantize(x, job, self.noise)


def _offers_noise(backend: Backend) -> bool:
    """A backend need not subclass `Backend`, so it may lack the default too."""
    return getattr(type(backend), "with_noise", Backend.with_noise) is not Backend.with_noise


def with_noise(backend: Backend, noise: Noise | None) -> Backend:
    """`backend` with any random numbers, or the reference with them if it does not round stochastically."""
    if noise is None:
        return backend
    is_offered = _offers_noise(backend)
    if on_device(noise.bits) and not (is_offered and backend.takes_device_arrays):
        noise = Noise(to_host(noise.bits), noise.width)
    return backend.with_noise(noise) if is_offered else StochasticBackend(noise)


def run_on(
    name: str,
    x: Array,
    work: Callable[[Backend, Array], _Result],
    noise: Noise | None = None,
    kind: Hashable = None,
) -> _Result:
    """Do `work` on the backend `name`, with `x` moved to the host if that backend needs it there."""
    if noise is not None:
        if name not in ("auto", "numpy") and not _offers_noise(get_backend(name)):
            raise BackendError(f"backend {name!r} does not offer stochastic rounding; use numpy or auto")
        x = to_host(x) if name == "auto" else x  # programs rely on getting numpy arrays from `auto` here
    return dispatch(
        name,
        lambda b: work(with_noise(b, noise), x if b.takes_device_arrays else to_host(x)),
        size=x.size,
        device=on_device(x),
        kind=kind and (kind, x.dtype),
    )


def _placed(job: Job, backend: Backend) -> Job:
    if job.scales is job.zero_points is None or backend.takes_device_arrays:
        return job
    if on_device(job.scales) or on_device(job.zero_points):
        return dataclasses.replace(job, scales=to_host(job.scales), zero_points=to_host(job.zero_points))
    return job


def _check_finite(x: Array, recipe: Recipe, scales: Array | None = None) -> None:
    """A GPU finds the extremes of its own array, so that only a suspect one is copied to the host."""
    if not recipe.marks_not_finite and on_device(x) and x.size and why_unavailable("cupy") is None:
        ends = widen(np.array(get_backend("cupy").min_max(x, ())))
        with np.errstate(all="ignore"):  # no sum of a transform is beyond its size times the largest element
            if np.isfinite(widen(narrow(ends * len(recipe.transform or "+"), x.dtype))).all():
                return
    check_finite(x, recipe, scales)


def encode(
    x: object,
    fmt: FormatLike,
    *,
    rounding: str = "ties_even",
    saturate: bool = True,
    nan: str = "error",
    random_bits: object = None,
    random_width: int | None = None,
    backend: str = "auto",
) -> Array:
    """The uint8 code of each number, rounded once from its own precision (spec chapter 2).

    With `saturate`, overflow and infinity give the largest finite value; without, they follow IEEE 754 as far
    as the format allows. Zero and NaN keep their sign where the format has one. `nan` says what a NaN becomes
    in a format that has none: "error", "zero" or "max". `rounding="stochastic"` takes one integer of
    `random_width` bits for each element in `random_bits`.
    """
    cast = Cast(get_format(fmt), rounding, saturate, nan)
    values = as_floats(x)
    noise = check_noise(rounding, random_bits, random_width, values.shape)
    return run_on(backend, values, lambda b, array: b.encode(array, cast), noise, cast)


def decode(codes: object, fmt: FormatLike, *, backend: str = "auto") -> Array:
    """The exact value of each code, as float32 (§1.6)."""
    found = get_format(fmt)
    return run_on(backend, as_codes(codes, found), lambda b, array: b.decode(array, found))


def quantize(
    x: object,
    recipe: RecipeLike,
    *,
    axis: int = -1,
    block: object = None,
    amax: object = None,
    global_scale: object = None,
    scales: object = None,
    zero_points: object = None,
    rounding: str | None = None,
    random_bits: object = None,
    random_width: int | None = None,
    backend: str = "auto",
) -> QuantizedTensor:
    """Quantize `x` by blocks (spec chapter 3).

    `axis` places a 1-D block; a longer block shape covers the trailing axes. `block` and `rounding` replace
    the recipe's own. `amax` supplies the tensor's amax A, `global_scale` the recipe's g, and `scales` and
    `zero_points` those of the blocks (§3.11, §3.15). A block with a NaN or an infinity gets a NaN scale and
    zero codes.
    """
    values = as_floats(x)
    is_plain = block is scales is zero_points is rounding is random_bits is random_width is None
    if is_plain and (gpu := device_backend(backend, values)):
        q: QuantizedTensor = gpu.quantize_by_options(values, recipe, axis, amax, global_scale, None)  # type: ignore[attr-defined]
        if q is not None:
            return q
    job = check_job(
        values.shape, recipe, axis, block, amax, global_scale, scales, rounding, zero_points, values.dtype
    )
    noise = check_noise(job.recipe.rounding, random_bits, random_width, values.shape)
    if noise is None and (gpu := device_backend(backend, values)):
        q = gpu.quantize(values, job)
    else:
        q = run_on(backend, values, lambda b, array: b.quantize(array, _placed(job, b)), noise, job.recipe)
    _check_finite(values, job.recipe, q.scales)
    return q


def dequantize(q: QuantizedTensor, *, dtype: object = np.float32, backend: str = "auto") -> Array:
    """The values of `q`, computed in float32 and narrowed to `dtype` last; overflow is infinity (§3.9)."""
    if not isinstance(q, QuantizedTensor):
        raise InvalidTypeError(f"q must be a QuantizedTensor, not {show(q)}")
    out = as_float_dtype(dtype)
    if q.recipe.narrow_scale is not None and q.recipe.narrow_scale.bits < 8:  # else any byte is a code
        as_codes(q.scales, q.recipe.narrow_scale, "scales")
    if q.zero_points is not None and not q.recipe.zero_point_format:
        as_codes(q.zero_points, q.recipe.element, "zero_points")
    if gpu := device_backend(backend, q.data):
        require_ieee_arithmetic()
        return gpu.dequantize(q, out)
    return dispatch(
        backend,
        lambda b: b.dequantize(q if b.takes_device_arrays else q.to_host(), out),
        size=math.prod(q.shape),
        device=on_device(q.data),
        kind=(q.recipe, q.scales.dtype, out),
    )


def fake_quantize(
    x: object,
    recipe: RecipeLike,
    *,
    dtype: object = np.float32,
    axis: int = -1,
    block: object = None,
    amax: object = None,
    global_scale: object = None,
    scales: object = None,
    zero_points: object = None,
    rounding: str | None = None,
    random_bits: object = None,
    random_width: int | None = None,
    backend: str = "auto",
) -> Array:
    """`dequantize(quantize(x, recipe, ...), dtype=dtype)`."""
    values, out = as_floats(x), as_float_dtype(dtype)
    is_plain = block is scales is zero_points is rounding is random_bits is random_width is None
    if is_plain and (gpu := device_backend(backend, values)):
        result: Array = gpu.quantize_by_options(values, recipe, axis, amax, global_scale, out)  # type: ignore[attr-defined]
        if result is not None:
            return result
    job = check_job(
        values.shape, recipe, axis, block, amax, global_scale, scales, rounding, zero_points, values.dtype
    )
    noise = check_noise(job.recipe.rounding, random_bits, random_width, values.shape)
    _check_finite(values, job.recipe)
    if noise is None and (gpu := device_backend(backend, values)):
        return gpu.fake_quantize(values, job, out)
    return run_on(
        backend,
        values,
        lambda b, array: b.fake_quantize(array, _placed(job, b), out),
        noise,
        (job.recipe, out),
    )


def product_shape(a: Shape, b: Shape) -> Shape:
    """[..., M, N] from [..., M, K] and [..., N, K]."""
    hint = ""
    if len(a) >= 2 and len(b) >= 2:
        if a[-1] == b[-1]:
            with suppress(ValueError):
                return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-2])
            hint = "; their leading axes do not broadcast"
        else:
            hint = f"; K is {a[-1]} in a and {b[-1]} in b" + ", so b may need transposing" * (a[-1] == b[-2])
    raise InvalidValueError(f"a and b must have shapes [..., M, K] and [..., N, K], not {a} and {b}{hint}")


def exact_dot(
    a: QuantizedTensor, b: QuantizedTensor, addend: object = None, *, backend: str = "auto"
) -> Array:
    """float32 [..., M, N] from quantized [..., M, K] and [..., N, K], summed exactly and rounded once (§6.4).

    The operands may have different recipes and blocks, and their leading axes broadcast. `addend` is taken
    as float32, broadcasts to the result, and joins the sum before the rounding. An exact zero is +0.
    The work is done on the host, and the result is a numpy array, wherever the operands lie.
    """
    for name, q in (("a", a), ("b", b)):
        if not isinstance(q, QuantizedTensor):
            raise InvalidTypeError(f"{name} must be a QuantizedTensor, not {show(q)}")
    shape = product_shape(a.shape, b.shape)
    require_ieee_arithmetic()
    extra = widen(to_host(as_floats(0.0 if addend is None else addend, "addend")))
    try:
        extra = np.broadcast_to(extra, shape)
    except ValueError:
        raise InvalidValueError(f"addend has shape {extra.shape}, but the result has {shape}") from None

    def work(on: Backend) -> Array:
        # A backend need not subclass `Backend`, so it may lack the default too.
        return (on if hasattr(on, "exact_dot") else NumpyBackend()).exact_dot(a.to_host(), b.to_host(), extra)

    return dispatch(backend, work, size=extra.size * a.shape[-1] // _EXACT_PRODUCTS_AN_ELEMENT)

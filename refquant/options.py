"""Checking the options of a quantization once, so that no backend has to."""

from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import as_unsigned, is_misaligned, on_device, to_host, working_on
from .errors import InvalidValueError, check_integer, show
from .floats import FLOAT32, Array, DType, bits_of, require_ieee_arithmetic, widen
from .formats import Format
from .quantized import Job, as_global, as_scales, as_zero_points, place_blocks
from .recipes import Recipe, get_recipe
from .recipes.catalog import RecipeLike
from .recipes.expressions import names_in, parse, symbols, walk
from .reference.blocks import Steps, evaluate
from .reference.casts import Noise, code_values
from .reference.tensors import whole_runs
from .reference.trace import Trace
from .tiling import Shape, regions, scale_shape


def check_noise(rounding: str, bits: object, width: object, shape: Shape) -> Noise | None:
    """The random numbers of stochastic rounding (§2.7), left where they lie, or None for another mode."""
    if rounding != "stochastic":
        if bits is not None or width is not None:
            raise InvalidValueError(f"random_bits and random_width have no use with rounding={rounding!r}")
        return None
    if bits is None or width is None:
        raise InvalidValueError("stochastic rounding needs random_bits and random_width, so that it repeats")
    count = check_integer("random_width", width, 1, 32)
    numbers = as_unsigned(bits, count, "random_bits")
    if numbers.shape != shape:
        raise InvalidValueError(f"random_bits has shape {numbers.shape}, but x has shape {shape}")
    return Noise(numbers, count)


def check_global_scale(value: object, recipe: Recipe, shape: Shape = (1,)) -> Any:
    """A caller's g, if it meets §3.11."""
    g = as_global(value, "global_scale", recipe, shape)
    known = Steps(recipe, global_scale=g).symbols
    known |= {"q": known["Q"], "S": np.float32(recipe.narrow_scale.max if recipe.narrow_scale else 1)}
    for text in (*recipe.candidates, recipe.element_input, recipe.decode):
        for node in walk(parse(text)):
            names = symbols(node)
            if names & {"g", "A"} and names <= known.keys():
                with np.errstate(all="ignore"):
                    if not np.isfinite(evaluate(node, known)).all():
                        raise InvalidValueError(f"global_scale={show(value)} makes {text} overflow float32")
    return g


def _is_bad(values: Array, signed: bool, nan: bool) -> Array:
    bad: Array = np.isinf(values) | (np.signbit(values) & (not signed)) | (np.isnan(values) & (not nan))
    return bad


def _passes_on_device(stored: Array, bad_codes: Array | None, signed: bool) -> bool:
    """Whether a CuPy array's greatest code or bit pattern, which is all that is fetched, clears it."""
    array: Any = stored
    if not array.size or is_misaligned(array):
        return False
    with working_on(array):
        if bad_codes is not None:
            return not bad_codes[: int(array.max()) + 1].any()
        greatest = int((bits_of(array) << 1).max()) >> 1 if signed else int(bits_of(array).max())
    return greatest < int(bits_of(np.array(np.inf, array.dtype)))


def _check_stored(
    name: str, stored: Array, fmt: Format | None, shape: Shape, signed: bool, nan: bool
) -> Array:
    """Scales or zero points of the blocks' shape. None may be infinite; `signed` and `nan` allow more."""
    if stored.shape != shape:
        raise InvalidValueError(f"{name} has shape {stored.shape}, but the blocks need {shape}")
    bad_codes = None if fmt is None else _is_bad(code_values(fmt), signed, nan)
    if bad_codes is not None and not bad_codes.any():  # as in E8M0, so nothing need wait for a GPU
        return stored
    if on_device(stored) and _passes_on_device(stored, bad_codes, signed):
        return stored
    host = to_host(stored)
    for first in host[_is_bad(widen(host), signed, nan) if bad_codes is None else bad_codes[host]][:1]:
        shown = first if fmt is None else f"code {first} (0x{first:02X})"
        barred = "negative or " * (not signed) + "NaN or " * (not nan) + "infinite"
        raise InvalidValueError(f"{name} must not be {barred}, but one is {shown}")
    return stored


def _check_scales(value: object, recipe: Recipe, shape: Shape, dtype: DType) -> Array:
    if not names_in(recipe.element_input) & {"S", "t"}:
        raise InvalidValueError(
            f"scales would have no effect on the codes of recipe {show(recipe.name)}, "
            f"as its element_input is {show(recipe.element_input)}"
        )
    scales = as_scales(value, recipe, dtype)
    return _check_stored("scales", scales, recipe.narrow_scale, shape, recipe.has_signed_scales, nan=True)


def _check_zero_points(value: object, recipe: Recipe, shape: Shape, dtype: DType) -> Array:
    stored = as_zero_points(value, recipe, dtype)
    if not recipe.adds_zero_point and "z" not in names_in(recipe.element_input):
        raise InvalidValueError(
            f"zero_points would have no effect on the codes of recipe {show(recipe.name)}, "
            f"as its element_input is {show(recipe.element_input)}"
        )
    fmt = None if recipe.zero_point_format else recipe.element
    return _check_stored("zero_points", stored, fmt, shape, signed=True, nan=False)


def check_finite(x: Array, recipe: Recipe, scales: Array | None = None) -> None:
    """Refuse a NaN or an infinity that the recipe's scales cannot mark (§3.14).

    Such a block gets the largest scale, so the `scales` that `x` got can spare the search.
    """
    fmt = recipe.narrow_scale
    if fmt is None or recipe.marks_not_finite or (scales is not None and fmt.max_code not in to_host(scales)):
        return
    host = to_host(x)
    for region in regions(host.shape, whole_runs(recipe, (1,) * host.ndim)):
        if not np.isfinite(Trace(recipe, host[region])["x"]).all():
            raise InvalidValueError(
                f"the input holds a NaN or an infinity, and the scale_format of recipe {show(recipe.name)} "
                "has no NaN to mark its block"
            )


# Making a recipe checks all of it, which takes longer than a small call's work.
_with_rounding = lru_cache(maxsize=256)(Recipe.with_cast)


@lru_cache(maxsize=1024)
def _plain_job(recipe: Recipe, shape: Shape, axis: int) -> Job:
    return Job(recipe, place_blocks(recipe, shape, axis))


def check_job(
    shape: Shape,
    recipe: RecipeLike,
    axis: object = -1,
    block: object = None,
    amax: object = None,
    global_scale: object = None,
    scales: object = None,
    rounding: str | None = None,
    zero_points: object = None,
    dtype: DType = FLOAT32,
) -> Job:
    """The options of `quantize`, checked against the recipe and the input's shape and type."""
    require_ieee_arithmetic()
    recipe = get_recipe(recipe)
    if rounding is not None:
        recipe = _with_rounding(recipe, rounding) if type(rounding) is str else recipe.with_cast(rounding)
    if type(axis) is int and block is amax is global_scale is scales is zero_points is None:
        return _plain_job(recipe, shape, axis)
    placed = place_blocks(recipe, shape, axis, block)
    for name, value in (("amax", amax), ("global_scale", global_scale)):
        if value is not None and not recipe.global_scale:
            raise InvalidValueError(
                f"{name}={show(value)} has no use, as recipe {show(recipe.name)} has no global scale; "
                "to fix the block scales, pass scales="
            )
    if amax is not None and global_scale is not None:
        raise InvalidValueError("pass amax or global_scale, not both: the global scale comes from amax")
    return Job(
        recipe,
        placed,
        as_global(amax, "amax", recipe, shape),
        None if global_scale is None else check_global_scale(global_scale, recipe, shape),
        None if scales is None else _check_scales(scales, recipe, scale_shape(shape, placed), dtype),
        None
        if zero_points is None
        else _check_zero_points(zero_points, recipe, scale_shape(shape, placed), dtype),
    )

"""Checking the options of a quantization once, so that no backend has to."""

import numpy as np

from .arrays import as_unsigned, to_host
from .errors import InvalidValueError, check_integer, show
from .floats import INFINITY, MAGNITUDE, SIGN, Array, require_ieee_arithmetic
from .quantized import Job, as_amax, as_global_scale, as_scales
from .recipes import Recipe, get_recipe
from .recipes.catalog import RecipeLike
from .recipes.expressions import parse, symbols, walk
from .reference.blocks import Steps, evaluate
from .reference.casts import Noise, code_values
from .tiling import Shape, check_block, place_block, scale_shape


def check_noise(rounding: str, bits: object, width: object, shape: Shape) -> Noise | None:
    """The random numbers of stochastic rounding (§2.7), or None for another mode."""
    if rounding != "stochastic":
        if bits is not None or width is not None:
            raise InvalidValueError(f"random_bits and random_width have no use with rounding={rounding!r}")
        return None
    if bits is None or width is None:
        raise InvalidValueError("stochastic rounding needs random_bits and random_width, so that it repeats")
    count = check_integer("random_width", width, 1, 32)
    numbers = to_host(as_unsigned(bits, count, "random_bits"))
    if numbers.shape != shape:
        raise InvalidValueError(f"random_bits has shape {numbers.shape}, but x has shape {shape}")
    return Noise(numbers, count)


def check_global_scale(value: object, recipe: Recipe) -> np.float32:
    """A caller's g, if it meets §3.11."""
    g = as_global_scale(value)
    known = Steps(recipe, global_scale=g).symbols
    known |= {"q": known["Q"], "S": np.float32(recipe.scale_format.max if recipe.scale_format else 1)}
    for text in (recipe.scale_input, recipe.element_input, recipe.decode):
        for node in walk(parse(text)):
            names = symbols(node)
            if names & {"g", "A"} and names <= known.keys():
                with np.errstate(all="ignore"):
                    if not np.isfinite(evaluate(node, known)):
                        raise InvalidValueError(f"global_scale={show(value)} makes {text} overflow float32")
    return g


def _check_scales(value: object, recipe: Recipe, shape: Shape) -> Array:
    scales = as_scales(value, recipe)
    if scales.shape != shape:
        raise InvalidValueError(f"scales has shape {scales.shape}, but the blocks need {shape}")
    fmt = recipe.scale_format
    if fmt is None:
        host = to_host(scales)
        bits = host.view(np.uint32)
        bad = (bits & SIGN != 0) | (bits & MAGNITUDE == INFINITY)
    else:
        table = code_values(fmt)
        bad_codes = np.signbit(table) | np.isinf(table)
        if not bad_codes.any():  # as in E8M0, whose scales then need not come back from a GPU
            return scales
        host = to_host(scales)
        bad = bad_codes[host]
    if bad.any():
        first = host[bad][0]
        shown = first if fmt is None else f"code {first} (0x{first:02X})"
        raise InvalidValueError(f"scales must not be negative or infinite, but one is {shown}")
    return scales


def check_job(
    shape: Shape,
    recipe: RecipeLike,
    axis: object = -1,
    block: object = None,
    amax: object = None,
    global_scale: object = None,
    scales: object = None,
    rounding: str | None = None,
) -> Job:
    """The options of `quantize`, checked against the recipe and the input's shape."""
    require_ieee_arithmetic()
    recipe = get_recipe(recipe).with_cast(rounding)
    placed = place_block(recipe.block if block is None else check_block(block), shape, axis)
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
        None if amax is None else as_amax(amax),
        None if global_scale is None else check_global_scale(global_scale, recipe),
        None if scales is None else _check_scales(scales, recipe, scale_shape(shape, placed)),
    )

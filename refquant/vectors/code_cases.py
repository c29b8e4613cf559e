"""Stored codes, scales and g, as the operands of the operations that take quantized blocks."""

from collections.abc import Iterator

import numpy as np

from ..errors import InvalidValueError
from ..floats import FLOAT32, Array, Arrays, DType, bits_of
from ..formats import Cast, Format
from ..options import check_global_scale
from ..quantized import QuantizedTensor
from ..recipes import Recipe
from ..reference.blocks import Steps
from ..reference.casts import code_values, encode
from .boundaries import tensor_amaxes
from .cases import PartPlan
from .draws import Draws
from .patterns import Patterns

WIDE = Patterns(FLOAT32)


def finite_codes(fmt: Format) -> Array:
    return np.flatnonzero(np.isfinite(code_values(fmt)))


def finite_scales(recipe: Recipe, dtype: DType = FLOAT32) -> Array:
    """Every scale code that is finite and not negative; of floats, a few in each binade."""
    if recipe.narrow_scale is not None:
        return np.arange(recipe.narrow_scale.max_code + 1)
    grid = Patterns(recipe.scale_dtype(dtype))
    powers = grid.binades()
    rough = powers + Draws("float32 scales").below(np.minimum(powers, grid.normal), len(powers))
    return np.unique(np.concatenate([[0, grid.top], powers, rough]))


def nan_scale(recipe: Recipe, dtype: DType = FLOAT32) -> int:
    if recipe.narrow_scale is None:
        return int(Patterns(recipe.scale_dtype(dtype)).specials()[2])
    return recipe.narrow_scale.nan_code or 0


def global_scales(recipe: Recipe, smoke: bool) -> dict[str, int]:
    """The bits of each g that the recipe is tried with, by name. All meet §3.11."""
    found = {}
    for name, amax in tensor_amaxes(recipe, WIDE, smoke).items():
        g = Steps(recipe, amax=WIDE.values(amax)[0]).g
        try:
            found[name] = int(bits_of(np.asarray(check_global_scale(g, recipe))).item())
        except InvalidValueError:
            continue
    return found


def random_global(recipe: Recipe, draws: Draws) -> int | None:
    """The bits of a g of ordinary size, if the recipe has one."""
    if not recipe.global_scale:
        return None
    amax = WIDE.nearest(2.0**-10) + draws.below(24 * WIDE.normal, 1)
    return int(bits_of(np.asarray(Steps(recipe, amax=WIDE.values(amax)[0]).g)))


def stored(codes: Array, scales: Array, g: int | None, prefix: str = "") -> Arrays:
    """The operands for blocks with these codes and one scale each."""
    operands = {f"{prefix}codes": codes, f"{prefix}scales": scales.reshape(-1, 1)}
    return operands if g is None else operands | {f"{prefix}global": np.full((len(codes), 1), g)}


def as_quantized(recipe: Recipe, data: Arrays, prefix: str = "", dtype: DType = FLOAT32) -> QuantizedTensor:
    """Stored vectors as the rows of a tensor. They share one g, unless the recipe has one for each row."""
    codes, scales, g = data[f"{prefix}codes"], data[f"{prefix}scales"], data.get(f"{prefix}global")
    value = None if g is None else g.view(np.float32)[... if recipe.has_row_global else (0, 0)]
    points = data[f"{prefix}zero_points"].view(recipe.zero_point_dtype(dtype)) if recipe.zero_point else None
    return QuantizedTensor.from_codes(
        codes,
        scales.view(recipe.scale_dtype(dtype)),
        recipe,
        block=codes.shape[1] // scales.shape[1],
        global_scale=value,
        zero_points=points,
    )


def telling_codes(fmt: Format, plan: PartPlan) -> Iterator[Array]:
    """Random codes that are finite and not zero, and then their negatives."""
    values = code_values(fmt)
    codes = plan.draws.choose(np.flatnonzero(np.isfinite(values) & (values != 0)), 263, plan.lanes)
    yield codes.astype(np.uint8)
    yield encode(-values[codes], Cast(fmt)) if fmt.signed else codes[::-1].astype(np.uint8)

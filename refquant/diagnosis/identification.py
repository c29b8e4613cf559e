"""Which recipe made these codes?"""

from dataclasses import dataclass

import numpy as np

from ..arrays import as_array, as_floats, as_unsigned, to_host
from ..errors import InvalidValueError
from ..floats import Array, bits_of
from ..formats import find_format
from ..ops import quantize
from ..quantized import scale_dtype
from ..recipes import Recipe, catalog
from ..tiling import place_block, scale_shape, without_ones


@dataclass(frozen=True)
class Match:
    """How well one recipe reproduces the data.

    mismatches: the codes and scales that differ. rank: 1 for the best; recipes that are tied share a rank.
    tied: the names of the other recipes with as many mismatches.
    """

    recipe: Recipe
    mismatches: int
    code_mismatches: int
    scale_mismatches: int
    rank: int
    tied: tuple[str, ...]

    def __repr__(self) -> str:
        tied = f", tied with {', '.join(self.tied)}" if self.tied else ""
        return f"<{self.rank}. {self.recipe.name}: {self.mismatches} mismatches{tied}>"


def _stored(given: object, name: str) -> Array:
    """Codes as uint8 or, for scales, float32 values."""
    array = to_host(as_array(given, name))
    if array.itemsize == 1 and find_format(array.dtype.name):
        return array.view(np.uint8)  # type: ignore[no-any-return]
    if name == "scales" and array.dtype == np.float32:
        return array  # type: ignore[no-any-return]
    return as_unsigned(array, 8, name).astype(np.uint8, copy=False)


def _fits(recipe: Recipe, codes: Array, scales: Array, axis: int) -> bool:
    if len(recipe.block) > codes.ndim or (len(recipe.block) != 1 and axis not in (-1, codes.ndim - 1)):
        return False
    shape = scale_shape(codes.shape, place_block(recipe.block, codes.shape, axis))
    same_shape = without_ones(scales.shape) == without_ones(shape)
    return same_shape and scales.dtype == scale_dtype(recipe) and codes.max() < 2**recipe.element.bits


def identify(
    x: object, codes: object, scales: object, *, axis: int = -1, amax: object = None, backend: str = "numpy"
) -> list[Match]:
    """The catalog's recipes that fit the shapes and types of the data, with the fewest mismatches first.

    `codes` are unpacked, in the shape of `x`. `amax` is A, if it was not the tensor's own. Among tied recipes
    the plain one comes first.
    """
    values, got_codes, got_scales = as_floats(x), _stored(codes, "codes"), _stored(scales, "scales")
    if got_codes.shape != values.shape or not values.size:
        raise InvalidValueError(
            f"codes must be unpacked, in the shape of a non-empty x: {got_codes.shape} against {values.shape}"
        )
    place_block((1,), values.shape, axis)
    counts = {}
    for recipe in catalog().values():
        if _fits(recipe, got_codes, got_scales, axis):
            q = quantize(
                values, recipe, axis=axis, amax=amax if recipe.global_scale else None, backend=backend
            ).to_host()
            pairs = (q.codes, got_codes), (bits_of(q.scales).ravel(), bits_of(got_scales).ravel())
            counts[recipe] = [int(np.count_nonzero(ours != theirs)) for ours, theirs in pairs]
    if not counts:
        raise InvalidValueError(
            f"no recipe in the catalog gives {got_scales.dtype} scales of shape {got_scales.shape} and codes "
            f"up to {got_codes.max()} for a tensor of shape {values.shape}"
        )
    totals = {recipe: sum(pair) for recipe, pair in counts.items()}
    matches = [
        Match(
            recipe,
            total,
            code_mismatches=counts[recipe][0],
            scale_mismatches=counts[recipe][1],
            rank=1 + sum(other < total for other in totals.values()),
            tied=tuple(other.name for other in totals if other is not recipe and totals[other] == total),
        )
        for recipe, total in totals.items()
    ]
    return sorted(matches, key=lambda match: match.rank)

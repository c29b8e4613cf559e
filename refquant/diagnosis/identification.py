"""`identify`: the catalog's recipes, ranked by how well they give some codes and scales."""

from dataclasses import dataclass

import numpy as np

from ..arrays import as_array, as_floats, as_unsigned, to_host
from ..errors import InvalidValueError
from ..floats import Array, bits_of
from ..formats import find_format
from ..ops import quantize
from ..quantized import scale_dtype
from ..recipes import Recipe
from ..reference.tensors import tensor_amax
from ..tiling import blocks_of, place_block, regions, scale_shape, without_ones
from .naming import known_recipes, name_change, nearest

_CORNER = 2**12  # elements


@dataclass(frozen=True)
class Match:
    """How well one recipe reproduces the data.

    mismatches: the codes and scales that differ. rank: 1 for the best; recipes that are tied share a rank.
    tied: the names of the other recipes with as many mismatches.
    cause: at rank 1 with mismatches, the one change to a recipe that gives every bit, if there is one.
    """

    recipe: Recipe
    mismatches: int
    code_mismatches: int
    scale_mismatches: int
    rank: int
    tied: tuple[str, ...]
    cause: str | None = None

    def __repr__(self) -> str:
        tied = f", tied with {', '.join(self.tied)}" if self.tied else ""
        cause = f"; {self.cause}" if self.cause else ""
        return f"<{self.rank}. {self.recipe.name}: {self.mismatches} mismatches{tied}{cause}>"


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

    fitting = known_recipes(lambda recipe: _fits(recipe, got_codes, got_scales, axis))
    if amax is None and any(recipe.global_scale for recipe in fitting):
        amax = tensor_amax(to_host(values))

    def misses(recipe: Recipe, name: str = "numpy", limit: int = values.size) -> tuple[int, int]:
        """The codes and the scales that differ, in a corner of whole blocks with at most `limit` elements."""
        block = place_block(recipe.block, values.shape, axis)
        part, given = next(regions(values.shape, block, limit)), amax if recipe.global_scale else None
        q = quantize(values[part], recipe, axis=axis, amax=given, backend=name).to_host()
        theirs = got_scales.reshape(scale_shape(values.shape, block))[blocks_of(part, block)]
        return int(np.sum(q.codes != got_codes[part])), int(np.sum(bits_of(q.scales) != bits_of(theirs)))

    counts = {recipe: misses(recipe, backend) for recipe in fitting}
    if not counts:
        raise InvalidValueError(
            f"no recipe in the catalog gives {got_scales.dtype} scales of shape {got_scales.shape} and codes "
            f"up to {got_codes.max()} for a tensor of shape {values.shape}"
        )
    totals = {recipe: sum(pair) for recipe, pair in counts.items()}
    closest, cause = nearest(fitting, totals.get), None
    if totals[closest[0]]:  # a corner rules out nearly every change, at a small part of the cost
        cause = name_change(
            fitting, closest, lambda r: not any(misses(r, limit=_CORNER)) and not any(misses(r))
        )
    matches = []
    for recipe, total in totals.items():
        rank = 1 + sum(other < total for other in totals.values())
        tied = tuple(other.name for other in totals if other is not recipe and totals[other] == total)
        matches.append(Match(recipe, total, *counts[recipe], rank, tied, cause if rank == 1 else None))
    return sorted(matches, key=lambda match: match.rank)

"""`identify`: the catalog's recipes, ranked by how well they give some codes and scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import as_array, as_floats, as_unsigned, to_host
from ..errors import InvalidValueError
from ..floats import FLOAT32, Array, DType, bits_of, float_name, native_order, widen
from ..formats import Format, find_format
from ..ops import quantize
from ..options import check_finite
from ..quantized import as_global, of_rows, place_blocks
from ..recipes import Recipe
from ..reference.casts import code_values, decode
from ..reference.tensors import recipe_amax, whole_runs
from ..tiling import Region, Shape, blocks_of, place_block, regions, scale_shape, without_ones
from .naming import known_recipes, name_change, nearest

_CORNER, _PIECE = 2**12, 2**15  # elements


@dataclass(frozen=True)
class Match:
    """How well one recipe reproduces the data.

    mismatches: the codes, scales and zero points that differ.
    rank: 1 for the best; recipes that are tied share a rank.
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
    zero_point_mismatches: int = 0

    def __repr__(self) -> str:
        tied = f", tied with {', '.join(self.tied)}" if self.tied else ""
        cause = f"; {self.cause}" if self.cause else ""
        return f"<{self.rank}. {self.recipe.name}: {self.mismatches} mismatches{tied}{cause}>"


class _Given:
    """The caller's codes, scales or zero points, of which it is not known what format they are in."""

    def __init__(self, given: object, name: str) -> None:
        array = to_host(as_array(given, name))
        self.dtype: DType = native_order(array.dtype)
        self.is_float = name != "codes" and float_name(array.dtype) is not None
        if self.is_float:
            array = widen(array)
        elif array.itemsize == 1 and (fmt := find_format(array.dtype.name)):
            is_signed = fmt.is_integer and fmt.signed
            array = array.astype(np.int8, copy=False) if is_signed else array.view(np.uint8)
        elif array.dtype.kind != "i" or not array.size or array.min() >= 0 or name == "scales":
            array = as_unsigned(array, 8, name).astype(np.uint8, copy=False)
        self.array: Array = array

    @cached_property
    def ends(self) -> tuple[int, int]:
        return int(self.array.min()), int(self.array.max())

    def fits(self, fmt: Format | None, dtype: DType) -> bool:
        """Whether these may be codes of `fmt`, or else floats of `dtype`. Either may have been widened."""
        if fmt is None:
            return self.is_float and (self.dtype == dtype or self.dtype.itemsize > 2)
        if self.is_float:
            return bool((np.isin(self.array, code_values(fmt)) | np.isnan(self.array)).all())
        (low, high), half = self.ends, 2 ** (fmt.bits - 1)
        if low >= 0 or (self.dtype == np.int8 and fmt.bits == 8):
            return bool(high < 2 * half)
        return fmt.is_integer and fmt.signed and -half <= low and high < half

    def misses(self, ours: Array, fmt: Format | None, shape: Shape, region: Region) -> int:
        """How many differ from `ours`, which are that region of an array of this shape."""
        theirs = self.array.reshape(shape)[region]
        if self.is_float:
            ours, theirs = bits_of(widen(ours) if fmt is None else decode(ours, fmt)), bits_of(theirs)
        elif fmt is not None and self.ends[0] < 0:
            theirs = theirs.astype(np.uint8) & np.uint8(2**fmt.bits - 1)
        return int(np.count_nonzero(ours != theirs))


def _zero_point_format(recipe: Recipe) -> Format | None:
    return None if recipe.zero_point_format else recipe.element


class _Data:
    """The arguments of `identify`, to hold against recipes."""

    def __init__(self, x: Array, stored: dict[str, object], axis: int, amax: object) -> None:
        self.x, self.axis, self.amax = x, axis, amax
        self.codes, self.scales = _Given(stored["codes"], "codes"), _Given(stored["scales"], "scales")
        zero_points = stored["zero_points"]
        self.zero_points = None if zero_points is None else _Given(zero_points, "zero_points")
        self._amaxes: dict[object, Any] = {}
        self._telling: dict[Shape, list[Region]] = {}

    def _takes_amax(self, recipe: Recipe) -> bool:
        """A caller's one A is the tensor's, and several are the rows'."""
        if self.amax is None or not recipe.global_scale or self.x.size == self.x.shape[-1]:
            return True
        return recipe.has_row_global == (as_array(self.amax, "amax").size > 1)

    def _fits_zero_points(self, recipe: Recipe) -> bool:
        """Those that were not given are not compared, and a recipe without any has them all at zero."""
        given = self.zero_points
        if given is None or not recipe.zero_point:
            return given is None or not given.array.any()
        return given.fits(_zero_point_format(recipe), recipe.zero_point_dtype(native_order(self.x.dtype)))

    def fits(self, recipe: Recipe) -> bool:
        x, stored = self.x, recipe.scale_dtype(native_order(self.x.dtype))
        if len(recipe.block) > x.ndim or (len(recipe.block) != 1 and self.axis not in (-1, x.ndim - 1)):
            return False
        try:
            shape = scale_shape(x.shape, place_blocks(recipe, x.shape, self.axis))
            if without_ones(self.scales.array.shape) != without_ones(shape):
                return False
            if not (
                self.codes.fits(recipe.element, FLOAT32) and self.scales.fits(recipe.narrow_scale, stored)
            ):
                return False
            check_finite(x, recipe)
        except InvalidValueError:  # it cannot quantize such a tensor
            return False
        return self._fits_zero_points(recipe) and self._takes_amax(recipe)

    def _amax_for(self, recipe: Recipe) -> Any:
        if not recipe.global_scale:
            return None
        if (key := (recipe.transform, recipe.global_block)) not in self._amaxes:
            given = as_global(self.amax, "amax", recipe, self.x.shape)
            self._amaxes[key] = recipe_amax(to_host(self.x), recipe) if given is None else given
        return self._amaxes[key]

    def misses(self, recipe: Recipe, backend: str = "numpy", part: Region = ()) -> tuple[int, int, int]:
        """The codes, the scales and the zero points that differ: in all, or in a part of whole blocks."""
        x, block = self.x, place_block(recipe.block, self.x.shape, self.axis)
        part = part or tuple(slice(0, length) for length in x.shape)
        amax = of_rows(self._amax_for(recipe), part)
        q = quantize(x[part], recipe, axis=self.axis, amax=amax, backend=backend).to_host()
        blocks = scale_shape(x.shape, block), blocks_of(part, block)
        zero_points = 0
        if self.zero_points is not None and q.zero_points is not None:
            zero_points = self.zero_points.misses(q.zero_points, _zero_point_format(recipe), *blocks)
        codes = self.codes.misses(q.codes, recipe.element, x.shape, part)
        return codes, self.scales.misses(q.scales, recipe.narrow_scale, *blocks), zero_points

    def is_from(self, recipe: Recipe) -> bool:
        """Whether a recipe gives every bit. A corner rules out most, and what ruled out one, many more."""
        shape = self.x.shape
        unit = whole_runs(recipe, place_block(recipe.block, shape, self.axis))
        telling = self._telling.setdefault(unit, [next(regions(shape, unit, _CORNER))])
        if any(any(self.misses(recipe, part=part)) for part in telling):
            return False
        for part in regions(shape, unit, _PIECE):
            if any(self.misses(recipe, part=part)):
                telling.append(part)
                return False
        return True

    def check_shapes(self) -> None:
        codes, scales = self.codes.array, self.scales.array
        if codes.shape != self.x.shape or not self.x.size:
            raise InvalidValueError(
                f"codes must be unpacked, in the shape of a non-empty x: {codes.shape} against {self.x.shape}"
            )
        place_block((1,), self.x.shape, self.axis)
        if self.zero_points and without_ones(found := self.zero_points.array.shape) != without_ones(
            scales.shape
        ):
            raise InvalidValueError(
                f"zero_points has shape {found}, and must have that of scales, {scales.shape}"
            )

    def fits_nothing(self) -> InvalidValueError:
        (low, high), scales = self.codes.ends, self.scales
        more = f", {self.zero_points.dtype} zero points" if self.zero_points else ""
        return InvalidValueError(
            f"no recipe in the catalog gives {scales.dtype} scales of shape {scales.array.shape}{more} and "
            f"codes {f'from {low} ' * (low < 0)}up to {high} for a tensor of shape {self.x.shape}"
        )


def identify(
    x: object,
    codes: object,
    scales: object,
    *,
    zero_points: object = None,
    axis: int = -1,
    amax: object = None,
    backend: str = "numpy",
) -> list[Match]:
    """The catalog's recipes that fit the shapes and types of the data, with the fewest mismatches first.

    `codes` are unpacked, in the shape of `x`. Integer codes and zero points may keep their sign, and scales
    may be their values as float32. `amax` is A, or one A for each row, if it was not the tensor's own. Among
    tied recipes the plain one comes first.
    """
    data = _Data(as_floats(x), {"codes": codes, "scales": scales, "zero_points": zero_points}, axis, amax)
    data.check_shapes()
    fitting = known_recipes(data.fits)
    if not fitting:
        raise data.fits_nothing()
    counts = {recipe: data.misses(recipe, backend) for recipe in fitting}
    totals = {recipe: sum(each) for recipe, each in counts.items()}
    closest = nearest(fitting, totals.get)
    cause = name_change(fitting, closest, data.is_from, ("scale_format",)) if totals[closest[0]] else None
    matches = []
    for recipe, total in totals.items():
        rank = 1 + sum(other < total for other in totals.values())
        tied = tuple(other.name for other in totals if other is not recipe and totals[other] == total)
        of_codes, of_scales, of_zero_points = counts[recipe]
        said = cause if rank == 1 else None
        matches.append(Match(recipe, total, of_codes, of_scales, rank, tied, said, of_zero_points))
    return sorted(matches, key=lambda match: match.rank)

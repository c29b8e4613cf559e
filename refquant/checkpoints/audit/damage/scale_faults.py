"""Naming what separates the stored scales from those that the codes imply.

A model is named only if it turns the implied scales into the stored ones.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ....floats import Array, DType, bits_of
from ....layout import get_layout, swizzle
from ....tiling import Shape, scale_shape
from ...layouts import Packed
from ..candidates import TOLERANCE
from .tiles import Tile

# Of a tensor with more scales than this, the first rows are taken.
_MOST_BLOCKS = 2**20
_BAND = 128  # rows of scales that swizzling mixes
_MANY = 16  # scales, which no model gives by chance
_EXACT = 2.0**-20
_FACTORS = {2.0: "doubled", 0.5: "halved"}


class _Model(NamedTuple):
    words: str
    apply: Callable[[Array], Array]
    moves: bool = False  # it gives other blocks' scales, which may fit a few blocks by chance


def _narrow_types() -> list[DType]:
    from ml_dtypes import bfloat16

    return [np.dtype(bfloat16), np.dtype(np.float16)]


def _power_of_two(rounding: Callable[[Array], Array], scales: Array) -> Array:
    return np.exp2(rounding(np.log2(scales)))


def _swizzled(name: str, scales: Array) -> Array:
    """By moving each byte of the scales' places, as only bytes are swizzled."""
    places = np.arange(math.prod(scales.shape[-2:])).reshape(scales.shape[-2:])
    moved = sum(swizzle((places >> n).astype(np.uint8), layout=name).astype(int) << n for n in (0, 8, 16))
    return scales.reshape(-1, places.size)[:, np.reshape(moved, -1)].reshape(scales.shape)


def _moves(shape: Shape) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    rank = len(shape)
    if rank > 1 and min(shape[-2:]) > 1:
        yield "transposed", lambda s: s.swapaxes(-1, -2).reshape(shape)
        yield "transposed", lambda s: s.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
        for name in ("cublas", "aiter"):
            if get_layout(name).padded_shape(shape[-2:]) == shape[-2:]:
                yield f"swizzled for {name}", partial(_swizzled, name)
    for axis, line in zip(reversed(range(rank)), ("block", "row", "expert"), strict=False):
        if shape[axis] > 1:
            yield f"those of the next {line}", partial(np.roll, shift=-1, axis=axis)
            yield f"those of the {line} before", partial(np.roll, shift=1, axis=axis)
            yield f"those of the first {line}", partial(np.take, indices=[0] * shape[axis], axis=axis)
            yield f"in the reverse order of {line}s", partial(np.flip, axis=axis)
    yield "those of the next block", partial(np.roll, shift=-1)
    yield "those of the block before", partial(np.roll, shift=1)


@dataclass
class _Tables:
    """For each block, as a matrix: the stored scale, and the implied one with its relative tolerance."""

    stored: Array
    implied: Array
    tolerance: Array
    matters: Array  # a block of zeros may have any scale
    shape: Shape
    share: float  # of the blocks, that a model must give

    def _gives(self, model: _Model) -> tuple[Array, Array]:
        """Where the model gives the stored scale, and where that can be told."""
        bounds = (self.implied * np.exp(sign * self.tolerance) for sign in (-1, 1))
        a, b = (model.apply(bound.reshape(self.shape)).reshape(self.stored.shape) for bound in bounds)
        return (np.minimum(a, b) <= self.stored) & (self.stored <= np.maximum(a, b)), ~np.isnan(a + b)

    def _models(self, off: Array, floats: bool, any_factor: bool) -> Iterator[_Model]:
        values = self.stored[off]
        # If the implied scales are all alike as well, one value says no more than a factor does.
        varied = any_factor or np.ptp(np.log(np.abs(self.implied[off]))) > 0.1
        if values.min() == values.max() and (values[0] in (0, 1) or (values.size > 3 and varied)):
            yield _Model(f"all {values[0]:.6g}", lambda s: s * 0 + values[0])
        factor = float(np.median(values / self.implied[off]))
        power = float(np.exp2(np.round(np.log2(abs(factor)))))
        yield _Model(
            _FACTORS.get(power, f"{power:.6g} times those that the codes imply"), lambda s: s * power
        )
        yield _Model("inverted", np.reciprocal)  # which a lone power of two may be by chance
        if floats and (np.frexp(values)[0] == 0.5).all() and (any_factor or values.size > 3):
            for words, rounding in (
                ("rounded up", np.ceil),
                ("rounded down", np.floor),
                ("rounded", np.round),
            ):
                yield _Model(f"{words} to powers of two", partial(_power_of_two, rounding))
        for words, move in _moves(self.shape):
            yield _Model(words, move, moves=True)
        if any_factor and (values.size > 3 or off.all()):
            yield _Model(f"{factor:.3g} times those that the codes imply", lambda s: s * factor)

    def name(self, floats: bool, any_factor: bool, in_part: bool) -> str | None:
        right, known = self._gives(_Model("", lambda s: s))
        off = known & ~right & self.matters
        rows, count = np.asarray(off.any(axis=1)), int(np.count_nonzero(off))
        if count <= (1 - self.share) * np.count_nonzero(known):
            return None
        partly = None
        for model in self._models(off, floats, any_factor):
            given, told = self._gives(model)
            if not (told & off).any() or given[told & off].mean() < self.share:
                continue
            if given[told].mean() >= self.share:
                return f"the scales are {model.words}"
            if given[rows][told[rows]].mean() >= self.share and (count >= 8 or not model.moves):
                where = f"{np.count_nonzero(rows)} of their {len(rows)} rows, first in row {np.argmax(rows)}"
                partly = partly or f"the scales are {model.words} in {where}"
            elif not model.moves and self.share == 1:
                partly = partly or f"the scales are {model.words} in {count} of {off.size} blocks"
        if not in_part:
            return None
        if partly or self.share < 1:
            return partly
        stored, implied = np.sort(self.stored[known]), np.sort(self.implied[known])
        types = (np.dtype(float), *_narrow_types())  # a file may hold them narrower than a recipe does
        if count >= 8 and any(np.allclose(stored, implied.astype(t).astype(float), _EXACT, 0) for t in types):
            return "the scales are the right ones in another order"
        flips = bits_of(self.stored[off].astype(np.float32)) ^ bits_of(self.implied[off].astype(np.float32))
        if floats and count == 1 and np.bitwise_count(flips)[0] == 1:
            return "one bit of one scale is flipped"
        return None


def _sums(tile: Tile) -> Array:
    """For each row's blocks, the sums that fit a scale, without the values that may be pruned or clipped."""
    side, levels = tile.stored, tile.levels(tile.stored)
    x = tile.x - tile.spread(side.base / np.float32(tile.unit))
    high, low = (tile.spread(f.reduceat(levels, tile.column_starts, 1)) for f in (np.maximum, np.minimum))
    used = (levels != 0) & (levels < high) & (levels > low) & (tile.x != 0)
    if side.shift.any() or side.base.any():  # whatever the zero point
        x, levels = (
            v - tile.spread(np.nan_to_num(tile.by_row(v * used) / tile.by_row(used))) for v in (x, levels)
        )
    x, levels, unit = x * used, levels * used, tile.unit / side.gain.astype(np.float64)
    n, xx, xq, qq = map(tile.by_row, (used, x * x, x * levels, levels * levels))
    return np.array([n, xx * unit**2, xq * unit, qq, ~tile.kept, tile.by_row(tile.x != 0)])


def narrowed_type(tiles: Iterable[Tile]) -> str | None:
    """The 16-bit type to which the recipe's scales were rounded, if every stored scale is such."""
    types = _narrow_types()
    for tile in tiles:
        types = [
            t for t in types if np.array_equal(tile.made.scales.astype(t), tile.stored.scales, equal_nan=True)
        ]
        if not types:
            return None
    return types[0].name


def name_scale_fault(
    packed: Packed, tiles: Iterable[Tile], *, known_wrong: bool, in_part: bool, restorable: bool
) -> str | None:
    """What was done to the scales, if a model of it is confirmed.

    Unless they are `known_wrong`, a factor with any value is no model: rows may be rescaled much alike.
    in_part: a model may hold for only some rows or blocks. Pruned rows would pass for those.
    restorable: the codes are known to suit the recipe's scales, though few blocks may show it by themselves.
    """
    shape = scale_shape(packed.shape, packed.block)
    width, all_rows = shape[-1], math.prod(shape[:-1])
    height = min(all_rows, max(_MOST_BLOCKS // width // _BAND * _BAND, _MOST_BLOCKS // width // 8))
    if not height:
        return None
    sums, (stored, made) = np.zeros((6, height, width)), np.full((2, height, width), np.nan, np.float32)
    for tile in tiles:
        if not (inside := tile.row_blocks < height).any():
            break
        rows, columns = tile.row_blocks[inside], slice(tile.column_blocks[0], tile.column_blocks[-1] + 1)
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        sums[:, rows[starts], columns] += np.add.reduceat(_sums(tile)[:, inside], starts, 1)
        stored[rows, columns], made[rows, columns] = tile.stored.scales[inside], tile.made.scales[inside]
    n, xx, xq, qq, changed, weights = sums
    fitted = np.where(n >= 6, xx / xq, np.nan)
    tolerance = 4 * np.sqrt(np.maximum(xx * qq / xq**2 - 1, 0) / (n - 1)) + (xx * qq / xq**2 - 1) + TOLERANCE
    fitted[~(tolerance < 0.3)] = np.nan
    shape, extent = (shape, "") if height == all_rows else ((height, width), f" (in the first {stored.size})")
    guesses = (
        [_Tables(stored, fitted, tolerance, weights > 0, shape, 0.97)]
        if changed.any() and np.isfinite(fitted).mean() > 0.4
        else []
    )
    # Codes that were tuned under the recipe's scales imply those too.
    told, made = (changed == 0) | np.isfinite(fitted), made.astype(float)
    exact = [_Tables(stored, made, np.array(t), weights > 0, shape, 1) for t in (_EXACT, TOLERANCE)]
    agree = (changed == 0) | (np.abs(np.log(made / fitted)) <= tolerance)
    if told.mean() > 0.4 and agree[told].mean() >= 0.97:
        guesses = exact + guesses
    elif restorable and made.size >= _MANY:
        guesses += exact
    found = next(
        filter(None, (guess.name(packed.scales.is_float, known_wrong, in_part) for guess in guesses)), None
    )
    return found and found + extent

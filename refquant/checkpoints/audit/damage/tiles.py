"""A stored tensor beside its original and the nearest recipe's result, as matrices of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ....floats import Array, widen
from ....formats import Format
from ....layout import unpack_bits
from ....recipes import Recipe
from ....reference.casts import code_values
from ....reference.trace import Trace
from ....tiling import Region, Shape, blocks_of
from ...chunked import Piece
from ...statistics import transformed
from ..candidates import Candidate
from ..reading import Reading

# Elements in a tile. It is not the audit's chunk, so that no verdict depends on that.
TILE = 2**20
# Stacked matrices with this many rows each get tiles of their own, as their columns may be rescaled apart.
_OWN_TILE = 32
# In units of the original's RMS, steps stay within these, so that float32 holds their squares.
_GAINS = (1e-12, 1e9)


def median(values: Array, axis: int) -> Array:
    """Along an axis of a matrix, without the NaNs. It is several times as fast as numpy's."""
    ordered = np.sort(np.ascontiguousarray(values.T) if axis == 0 else values, axis=1)
    count, lines = ordered.shape[1] - np.isnan(ordered).sum(axis=1), np.arange(len(ordered))
    middle: Array = (ordered[lines, (count - 1) // 2] + ordered[lines, count // 2]) / 2
    return middle


def quantile(values: Array, part: float = 0.5) -> float:
    """Of the finite values, or of a few thousand of them; 0 if there are none."""
    values = values.reshape(-1)[:: values.size // 2**13 | 1]
    values = np.sort(values[np.isfinite(values)])
    return float(values[round(part * (values.size - 1))]) if values.size else 0.0


def energy(values: Array) -> float:
    return float(np.einsum("ij,ij->i", values, values).sum(dtype=np.float64))


@cache
def _gaps(fmt: Format) -> Array:
    """For each code, the mean distance to its neighbours."""
    values = code_values(fmt)
    ordered = np.unique(values[np.isfinite(values)])
    return np.asarray(np.interp(np.nan_to_num(values), ordered, np.gradient(ordered)), np.float32)


@cache
def _ends(fmt: Format) -> Array:
    """For each code, whether it is one that tools saturate to. Some leave the lowest integer unused."""
    values = code_values(fmt)
    found: Array = (values >= fmt.max) | (values <= max(-fmt.max, np.nanmin(values)))
    return found


@dataclass
class TileArrays:
    """A tile's codes, and tables for each row's blocks. A value is base + S * (gain * q + shift)."""

    codes: Array
    scales: Array  # S
    gain: Array
    shift: Array
    base: Array


@dataclass
class Tile:
    """Values are in units of the original's RMS, and 0 where the original or its block is not finite."""

    element: Format
    region: Region
    matrix: int  # which of a stack it belongs to, if they are large enough to be judged apart
    top: int  # its first row, among all the tensor's
    original: Array
    stored: TileArrays
    made: TileArrays  # by the recipe
    row_blocks: Array  # for each row and each column, the number of its block in the tensor's scales
    column_blocks: Array

    @cached_property
    def column_starts(self) -> Array:
        return np.flatnonzero(np.diff(self.column_blocks, prepend=-1))

    @cached_property
    def row_starts(self) -> Array:
        return np.flatnonzero(np.diff(self.row_blocks, prepend=-1))

    def by_row(self, values: Array) -> Array:
        """Sums over each row's part of each block."""
        widths = np.diff(self.column_starts, append=values.shape[1])
        if (widths != widths[0]).any():
            return np.add.reduceat(values, self.column_starts, 1, np.float32).astype(np.float64)
        blocks = values.astype(np.float32, copy=False).reshape(len(values), -1, widths[0])
        return np.asarray(np.einsum("ijk->ij", blocks), np.float64)  # several times as fast

    def by_block(self, values: Array) -> Array:
        sums = self.by_row(values)
        return sums if len(sums) == len(self.row_starts) else np.add.reduceat(sums, self.row_starts, 0)

    def spread(self, table: Array) -> Array:
        """For each element, the entry of a table as from `by_row`."""
        return np.repeat(table, np.diff(self.column_starts, append=len(self.column_blocks)), 1)

    @cached_property
    def _finite(self) -> Array | None:
        finite = np.isfinite(self.original)
        # The recipe itself loses a block whose scale underflows.
        blocks = np.isfinite(self.made.scales) & ((self.made.scales != 0) | (self.stored.scales != 0))
        return None if finite.all() and blocks.all() else finite & self.spread(blocks | (self.made.base != 0))

    def _cleaned(self, values: Array) -> Array:
        if self._finite is not None:
            values = np.where(self._finite, values, np.float32(0))
        return values if np.isfinite(values).all() else np.nan_to_num(values, nan=0, posinf=0, neginf=0)

    @cached_property
    def unit(self) -> float:
        x = self._cleaned(self.original)
        largest = max(float(x.max()), -float(x.min()), 2.0**-120)
        return largest * (energy(x / np.float32(largest)) / x.size) ** 0.5 or 1.0

    @cached_property
    def x(self) -> Array:
        return self._cleaned(self.original / np.float32(self.unit))

    def _slopes(self, side: TileArrays) -> Array:
        slopes = side.scales.astype(np.float64) * side.gain / self.unit
        return np.asarray(np.copysign(np.abs(slopes).clip(*_GAINS), slopes), np.float32)

    def levels(self, side: TileArrays) -> Array:
        """The value of each code, from its block's zero."""
        q: Array = code_values(self.element).take(side.codes)
        return q + self.spread(side.shift / side.gain) if side.shift.any() else q

    def _decoded(self, side: TileArrays) -> Array:
        values = self.levels(side) * self.spread(self._slopes(side))
        if side.base.any():
            values += self.spread(side.base / np.float32(self.unit))
        return self._cleaned(values)

    @cached_property
    def y(self) -> Array:
        """What a loader gets."""
        return self._decoded(self.stored)

    @cached_property
    def rounded(self) -> Array:
        """What the recipe gives."""
        return self._decoded(self.made)

    @cached_property
    def step(self) -> Array:
        """The distance between stored values at y. A scale in 16 bits leaves no less than 2^-8 of y."""
        steps = _gaps(self.element).take(self.stored.codes) * self.spread(np.abs(self._slopes(self.stored)))
        least: Array = np.abs(self.y) * np.float32(2**-8) + np.float32(1e-17)
        return np.maximum(self._cleaned(steps), least)

    @cached_property
    def zero(self) -> Array:
        """Where y is as near to zero as its block can get."""
        return np.abs(self.y) <= np.float32(0.55) * self.step

    @cached_property
    def clipped(self) -> Array:
        """Where the code is at an end of its format, and the original lies beyond it."""
        found: Array = _ends(self.element).take(self.stored.codes) & ((self.x - self.y) * self.y > 0)
        return found

    @cached_property
    def signed(self) -> bool:
        """Whether a scale's sign is part of the question."""
        return bool((self.made.scales < 0).any() or (self.stored.scales < 0).any())

    @cached_property
    def restored(self) -> Array:
        """The stored codes under the recipe's scales and zero points."""
        return self._decoded(replace(self.made, codes=self.stored.codes))

    @cached_property
    def kept(self) -> Array:
        """As `by_row`: whether the codes are the recipe's."""
        return np.asarray(self.by_row(self.stored.codes != self.made.codes) == 0)

    @cached_property
    def intact(self) -> Array:
        """As `by_row`: whether the scale and zero point are too."""
        ours, theirs = self.made, self.stored
        same = (ours.scales == theirs.scales) | np.isnan(ours.scales)
        same &= np.isclose(ours.shift / ours.gain, theirs.shift / theirs.gain, equal_nan=True)
        found: Array = self.kept & same & ((ours.base == theirs.base) | np.isnan(ours.base))
        return found


def _side(recipe: Recipe, region: Region, piece: Piece, rows: Array) -> TileArrays:
    """`rows` has, for each row of the region, its row among the piece's scales."""
    run = Trace(recipe, g=piece.global_scale, A=piece.amax, scale=piece.scales, zero_point=piece.zero_points)
    scales = run["S"] if piece.scales.dtype == np.uint8 else widen(piece.scales)
    one = np.ones(1, np.float32)
    known = {"z": run["z"]} if recipe.zero_point else {}

    def table(values: Any) -> Array:
        return np.broadcast_to(values, scales.shape).reshape(-1, scales.shape[-1])[rows]

    def decode(q: int, scale: int) -> Array:
        return table(run.steps.value(recipe.decode, q=q * one, S=scale * one, **known))

    codes = unpack_bits(piece.data, recipe.element.bits, region[-1].stop - region[-1].start)
    base, zero = decode(0, 0), decode(0, 1)
    return TileArrays(codes.reshape(len(rows), -1), table(scales), decode(1, 1) - zero, zero - base, base)


def _row_numbers(region: Region, block: Shape, origin: Region) -> Array:
    """For each row of a region, the number of its row of blocks among those of `origin`."""
    numbers = np.zeros((), np.intp)
    for span, extent, among in zip(region[:-1], block, blocks_of(origin, block), strict=False):
        places = np.arange(span.start, span.stop) // extent - among.start
        numbers = numbers[..., None] * (among.stop - among.start) + places
    return numbers.reshape(-1)


def tiles(reading: Reading, nearest: Candidate) -> Iterator[Tile]:
    """The whole tensor, in row-major order."""
    source, packed = replace(reading.source, limit=TILE), reading.packed
    whole = tuple(slice(0, n) for n in packed.shape)
    height = packed.shape[-2] if len(packed.shape) > 2 and packed.shape[-2] >= _OWN_TILE else 0
    for region, original in source.chunks():
        stored = reading.in_range(reading.repaired(reading.stored(region)))
        made = source.quantize(nearest.job_for(stored), region, original)
        rows = _row_numbers(region, packed.block, region)
        sides = _side(packed.recipe, region, stored, rows), _side(nearest.job.recipe, region, made, rows)
        x = widen(transformed(original, reading.transform)).reshape(len(rows), -1)
        row_blocks = _row_numbers(region, packed.block, whole)
        numbers = _row_numbers(region, (1,) * len(region), whole)
        columns = np.arange(region[-1].start, region[-1].stop) // packed.block[-1]
        count = region[-2].stop - region[-2].start if height else len(rows)
        for first in range(0, len(rows), count):
            part, top = slice(first, first + count), int(numbers[first])
            theirs, ours = (TileArrays(*(array[part] for array in vars(side).values())) for side in sides)
            matrix = top // height if height else 0
            yield Tile(
                packed.recipe.element, region, matrix, top, x[part], theirs, ours, row_blocks[part], columns
            )

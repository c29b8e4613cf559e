"""Reading a stored tensor beside its original, as it is or with a known mistake undone."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...files.stored import code_formats
from ...floats import Array, widen
from ...tiling import Region, blocks_of
from ..chunked import Chunked, Piece, packed_region, rows_of
from ..layouts import Packed
from ..measure import Error, measure
from ..statistics import transformed

# Undoing a mistake must at least halve the relative error, and bring it under this.
_SOUND = 0.35


@dataclass(frozen=True)
class Reading:
    """One way to hold a stored tensor against its original."""

    packed: Packed
    source: Chunked
    transform: str | None = None  # of the original, before it was quantized
    swapped: bool = False
    inverted: bool = False

    def stored(self, region: Region) -> Piece:
        """A region as the file has it, but with float32 for any type of float scales."""
        packed = self.packed
        data = packed.data.read(packed_region(region, packed.recipe.element.bits))
        blocks = blocks_of(region, packed.block)
        scales = packed.scales.read(blocks)
        g, amax = (
            rows.read(rows_of(region)) if rows else number
            for rows, number in (
                (packed.row_global_scale, packed.global_scale),
                (packed.row_amax, packed.amax),
            )
        )
        zero_points = packed.zero_points.read(blocks) if packed.zero_points else None
        return Piece(data, widen(scales) if packed.scales.is_float else scales, g, amax, zero_points)

    def repaired(self, piece: Piece) -> Piece:
        if self.swapped:
            piece = piece._replace(data=(piece.data >> 4) | (piece.data << 4))
        if self.inverted and piece.global_scale is not None:
            piece = piece._replace(global_scale=1 / piece.global_scale, amax=None)
        return piece

    def in_range(self, piece: Piece) -> Piece:
        """A piece without the bits that lie above the codes of its scales and zero points."""
        formats = code_formats(self.packed.recipe)
        return piece._replace(
            **{
                part: getattr(piece, part) & (2**fmt.bits - 1)
                for part, fmt in formats.items()
                if fmt.bits < 8
            }
        )

    def error(self, region: Region, x: Array, piece: Piece) -> Error:
        """The error of what a loader decodes a region to, given the original's values."""
        q = self.source.as_tensor(self.packed.recipe, region, self.in_range(piece))
        return measure(transformed(x, self.transform), self.source.values(q))

    def keeps_order(self) -> bool:
        """Whether on a sample the values of a block rise with the original, as they do under any recipe."""
        for region, x in self.source.sample:
            piece = self.in_range(self.repaired(self.stored(region)))
            y = self.source.values(self.source.as_tensor(self.packed.recipe, region, piece))
            x = widen(transformed(x, self.transform))
            blocks = np.arange(region[-1].start, region[-1].stop) // self.packed.block[-1]
            order = np.lexsort((x, np.broadcast_to(blocks, x.shape)))
            falls = np.diff(np.take_along_axis(y, order, -1)) < 0
            return not (falls & (np.diff(blocks) == 0)).any()
        return True


def _sample_error(reading: Reading) -> float:
    for region, x in reading.source.sample:
        error = reading.error(region, x, reading.repaired(reading.stored(region)))
        return error.relative if error.count else np.inf
    return 0.0


def best_reading(packed: Packed, sources: Sequence[Chunked], transforms: Sequence[str] = ()) -> Reading:
    """The reading that brings the stored tensor near its original, in any orientation among `sources`.

    `transforms` are those that may have been applied although the file does not say so.
    """
    plain = [Reading(packed, source, packed.recipe.transform) for source in sources]
    errors = [_sample_error(reading) for reading in plain]
    best, error = plain[int(np.argmin(errors))], min(errors)
    if error < _SOUND / 3:
        return best
    signs = (packed.recipe.transform, *(transforms if error > _SOUND else ()))
    swaps = (False, True) if packed.recipe.element.bits == 4 else (False,)
    inversions = (False, True) if packed.global_scale is not None else (False,)
    limit = min(error / 2, _SOUND)
    for source, (transform, swapped, inverted) in itertools.product(
        sources, list(itertools.product(signs, swaps, inversions))[1:]
    ):
        other = Reading(packed, source, transform, swapped, inverted)
        if (found := _sample_error(other)) < limit:
            best, limit = other, found / 2
    return best

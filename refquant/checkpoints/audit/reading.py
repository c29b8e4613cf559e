"""Reading a stored tensor beside its original, as it is or with a known mistake undone."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...floats import Array, widen
from ...tiling import Region, blocks_of
from ..chunked import Chunked, Piece, packed_region
from ..layouts import Packed
from ..measure import measure

# Undoing a mistake must at least halve the relative error, and bring it under this.
_SOUND = 0.35


@dataclass(frozen=True)
class Reading:
    """One way to hold a stored tensor against its original."""

    packed: Packed
    source: Chunked
    swapped: bool = False
    inverted: bool = False

    def stored(self, region: Region) -> Piece:
        """A region as the file has it."""
        packed = self.packed
        data = packed.data.read(packed_region(region, packed.recipe.element.bits))
        scales = packed.scales.read(blocks_of(region, packed.block))
        return Piece(
            data, widen(scales) if packed.scales.is_float else scales, packed.global_scale, packed.amax
        )

    def repaired(self, piece: Piece) -> Piece:
        if self.swapped:
            piece = piece._replace(data=(piece.data >> 4) | (piece.data << 4))
        if self.inverted and piece.global_scale is not None:
            piece = piece._replace(global_scale=1 / piece.global_scale, amax=None)
        return piece

    def values(self, region: Region, piece: Piece) -> Array:
        """What a loader decodes a region to."""
        return self.source.values(self.source.as_tensor(self.packed.recipe, region, piece))


def _sample_error(reading: Reading) -> float:
    for region, x in reading.source.sample:
        error = measure(x, reading.values(region, reading.repaired(reading.stored(region))))
        return error.relative if error.count else np.inf
    return 0.0


def best_reading(packed: Packed, sources: Sequence[Chunked]) -> Reading:
    """The reading that brings the stored tensor near its original, in any orientation among `sources`."""
    plain = [Reading(packed, source) for source in sources]
    errors = [_sample_error(reading) for reading in plain]
    best, error = plain[int(np.argmin(errors))], min(errors)
    swaps = (False, True) if packed.recipe.element.bits == 4 else (False,)
    inversions = (False, True) if packed.global_scale is not None else (False,)
    limit = min(error / 2, _SOUND)
    for reading, swapped, inverted in itertools.product(plain, swaps, inversions):
        other = replace(reading, swapped=swapped, inverted=inverted)
        if (swapped or inverted) and (found := _sample_error(other)) < limit:
            best, limit = other, found / 2
    return best

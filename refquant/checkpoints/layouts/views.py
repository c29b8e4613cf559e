"""Stored arrays that are read, a region at a time, as the arrays of a `QuantizedTensor`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ...files import LazyTensor
from ...files.lazy import extents
from ...floats import Array, DType, bits_of, widen
from ...layout import Layout, pack_bits, unswizzle
from ...layout.packing import unpack_rows
from ...tiling import Region, Shape, blocks_of

# Two's complement becomes the offset binary of compressed-tensors' words, and back, by flipping this bit.
INT4_SIGN = 0x8
NIBBLES = 8  # in an int32


@dataclass(frozen=True)
class View(ABC):
    """An array of bytes that is stored in another form."""

    stored: LazyTensor
    shape: Shape

    @property
    def dtype(self) -> DType:
        return np.dtype(np.uint8)

    @property
    def is_float(self) -> bool:
        return False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def read(self, region: Region) -> Array: ...


Part: TypeAlias = LazyTensor | View


@dataclass(frozen=True)
class WordCodes(View):
    """4-bit codes, eight in an int32 along a row. `stored` is the bytes of those words."""

    flip: int
    columns: int

    def read(self, region: Region) -> Array:
        data: Array = self.stored.read(region) ^ np.uint8(self.flip * 0x11)
        if 2 * region[-1].stop > self.columns:
            data[..., -1] &= 0xF
        return data


@dataclass(frozen=True)
class WordZeroPoints(View):
    """4-bit zero points, eight in an int32 down a column."""

    flip: int

    def read(self, region: Region) -> Array:
        *outer, span, columns = region
        first, rows = span.start // NIBBLES, np.arange(span.start, span.stop)
        words = self.stored.read((*outer, slice(first, -(-span.stop // NIBBLES)), columns))
        points: Array = words.take(rows // NIBBLES - first, -2) >> (rows % NIBBLES * 4)[:, None]
        return (points & 0xF ^ self.flip).astype(np.uint8)


@dataclass(frozen=True)
class BlockField(View):
    """One number of each block, where `stored` has a last axis for a block's bytes."""

    start: int
    number: DType

    @property
    def dtype(self) -> DType:
        return self.number

    @property
    def is_float(self) -> bool:
        return self.number.kind == "f"

    def read(self, region: Region) -> Array:
        blocks = self.stored.read((*region, slice(0, self.stored.shape[-1])))
        field = np.ascontiguousarray(blocks[..., self.start : self.start + self.number.itemsize])
        return field.view(self.number.newbyteorder("<"))[..., 0].astype(self.number)


@dataclass(frozen=True)
class BlockCodes(View):
    """The codes at the end of each such block, in the order of `layout`."""

    start: int
    bits: int
    layout: Layout

    def read(self, region: Region) -> Array:
        *outer, span = region
        size = self.stored.shape[-1] - self.start
        blocks = self.stored.read((*outer, *blocks_of((span,), (size,)), slice(0, self.start + size)))
        codes = unpack_rows(blocks[..., self.start :], self.bits, size * 8 // self.bits, self.layout)
        data = pack_bits(codes, self.bits).reshape(*blocks.shape[:-2], -1)
        return data[..., span.start % size :][..., : span.stop - span.start]


@dataclass(frozen=True)
class PowerScales(View):
    """Float scales as E8M0 codes. One that is no such power of two reads as NaN."""

    def read(self, region: Region) -> Array:
        bits = bits_of(widen(self.stored.read(region)))
        exact = ((bits & 0x807FFFFF == 0) & (bits != 0)) | (bits == 0x00400000)
        return np.where(exact, bits >> 23, 0xFF).astype(np.uint8)


@dataclass(frozen=True)
class PaddedScales(View):
    """Matrices of one-byte scales, each padded for `layout` and perhaps in its order. `stored` is flat."""

    layout: Layout
    swizzled: bool

    def _bands(self, outer: Region, rows: slice) -> Iterator[tuple[Shape, int, Array]]:
        """Rows of whole tiles, with their padding: the matrix's index, the first row, the scales."""
        height, width = self.layout.padded_shape(self.shape[-2:])
        step = self.layout.padded_shape((1, 1))[0]
        with self.stored.reading() as read:
            for index in np.ndindex(*extents(outer)):
                matrix = 0
                for i, span, n in zip(index, outer, self.shape, strict=False):
                    matrix = matrix * n + span.start + i
                for top in range(rows.start - rows.start % step, rows.stop, step):
                    start = (matrix * height + top) * width
                    band = read((slice(start, start + step * width),))
                    if self.swizzled:
                        band = unswizzle(band, (step, width), layout=self.layout)
                    yield index, top, band.reshape(step, width)

    def read(self, region: Region) -> Array:
        *outer, rows, columns = region
        scales = np.empty(extents(region), np.uint8)
        for index, top, band in self._bands(tuple(outer), rows):
            first, last = max(top, rows.start), min(top + len(band), rows.stop)
            scales[index][first - rows.start : last - rows.start] = band[first - top : last - top, columns]
        return scales

    def count_in_padding(self, flags: Array) -> int:
        """How many bytes of the padding that a kernel may read (§4.4) are codes whose flag is set."""
        *outer, rows, columns = self.shape
        count, height = 0, self.layout.padded_shape((rows, columns))[0]
        for _, top, band in self._bands(tuple(slice(0, n) for n in outer), slice(0, height)):
            inside = max(rows - top, 0)
            if "rows" not in self.layout.open_padding:
                count += int(np.count_nonzero(flags[band[inside:]]))
            if "columns" not in self.layout.open_padding:
                count += int(np.count_nonzero(flags[band[:inside, columns:]]))
        return count

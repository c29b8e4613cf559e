"""Describing a tensor to the kernels, and deciding which of them it suits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from refquant.errors import BackendError
from refquant.floats import Array, DType
from refquant.tiling import Shape

from ..kernels.axes import Axis, Strided, merge_axes
from .device import ALIGNMENT, THREADS, DeviceArray

# As in walk.cuh and fused.cu.
MAX_RANK = 32
CHUNK = 8
_BY_BYTE, _BY_ELEMENT, _BY_CHUNK = range(3)
_LARGEST_FUSED_BLOCK = 16384
DENSE_RUN = 16  # the elements that a thread of dense.cu takes

_RUNS = (32, 16)
_MOST_HELD = 256  # bytes of elements in the registers of a thread of columns.cu
_MOST_NUMBERED = 2**32 - 1024  # threads of a kernel that numbers them in 32 bits

_RECORD = np.dtype([("fields", np.int64, 3 + 4 * MAX_RANK)])


@dataclass(frozen=True)
class MergedTensor:
    """A tensor with as few axes as it can have, the last axis first."""

    itemsize: int
    access: int
    axes: tuple[Axis, ...]

    @property
    def chunks(self) -> int:
        return -(-self.axes[0].extent // CHUNK) * math.prod(axis.extent for axis in self.axes[1:])

    @property
    def is_aligned_matrix(self) -> bool:
        """Whether it is a C array of at most two axes, whose rows allow the widest loads."""
        row, *others = self.axes
        return self.access == _BY_CHUNK and [a.stride for a in others] in ([], [row.extent * row.stride])

    def with_rows(self) -> "MergedTensor":
        """The same tensor with two axes at least."""
        return self if len(self.axes) > 1 else replace(self, axes=(*self.axes, Axis(1, 0, 1)))

    def record(self) -> Array:
        """An rq_geometry, to be passed by value."""
        if len(self.axes) > MAX_RANK:
            raise BackendError(f"the GPU kernels walk at most {MAX_RANK} axes, not {len(self.axes)}")
        fields, scale_stride = [len(self.axes), self.chunks, self.access], 1
        for axis in self.axes:
            fields += [*axis, scale_stride]
            scale_stride *= -(-axis.extent // axis.block)
        record = np.zeros(1, _RECORD)
        record["fields"][0, : len(fields)] = fields
        return record


class Arrangement(NamedTuple):
    """How an array lies in memory. A plan is told no more of an array, and has this in its key."""

    shape: Shape
    strides: Shape
    dtype: DType
    misalignment: int  # its address modulo ALIGNMENT

    @classmethod
    def dense(cls, shape: Shape, dtype: DType) -> "Arrangement":
        """That of a new array."""
        strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        return cls(shape, strides, dtype, 0)

    def _widest_access(self, axes: list[Axis]) -> int:
        size, row_alignment = self.dtype.itemsize, math.gcd(self.misalignment, *(a.stride for a in axes[1:]))
        if axes[0].stride == size and row_alignment % min(CHUNK * size, ALIGNMENT) == 0:
            return _BY_CHUNK
        return _BY_BYTE if math.gcd(row_alignment, axes[0].stride) % size else _BY_ELEMENT

    def merge(self, block: Shape | None = None, bits: int = 8) -> MergedTensor:
        """The axes of a non-empty array, for codes of `bits` bits. By default it is one block."""
        axes = merge_axes(Strided(self.shape, self.strides, self.dtype.itemsize), block or self.shape, bits)
        return MergedTensor(self.dtype.itemsize, self._widest_access(axes), tuple(axes))


def arrangement(x: DeviceArray) -> Arrangement:
    return Arrangement(x.shape, x.strides, x.dtype, x.data.ptr % ALIGNMENT)


def merge(x: DeviceArray, block: Shape | None = None, bits: int = 8) -> MergedTensor:
    return arrangement(x).merge(block, bits)


class Fusion(NamedTuple):
    """A launch of a kernel for dense tensors. `sizes` are its arguments after the first."""

    kernel: str
    run: int
    threads: int
    sizes: tuple[object, ...]
    group: int = THREADS


def _reciprocal(divisor: int) -> np.uint64:
    """For rq_divide of runs.cuh."""
    return np.uint64((2**64 - 1) // divisor)


def _in_runs(merged: MergedTensor, run: int) -> tuple[int, int, int, int] | None:
    """The tensor's rows and columns and a block's height and width, in runs, if both are whole runs wide."""
    row, rows = merged.with_rows().axes[:2]
    if not merged.is_aligned_matrix or row.extent % run or row.block % run:
        return None
    return rows.extent, row.extent // run, rows.block, row.block // run


def _along_rows(merged: MergedTensor, run: int) -> Iterator[Fusion]:
    if (found := _in_runs(merged, run)) is None:
        return
    rows, columns, height, width = found
    across, team_bits = -(-columns // width), (height * width - 1).bit_length()
    blocks = -(-rows // height) * across
    if height * width == 1:
        yield Fusion("runs", run, blocks, (np.int64(blocks),))
    if height * width * run <= _LARGEST_FUSED_BLOCK:
        sizes = *map(np.int64, (rows, columns, across)), *map(np.uint32, (height, width)), np.int32(team_bits)
        yield Fusion("teams", run, blocks << team_bits, sizes, max(1 << team_bits, THREADS))


def columns_a_thread(bits: int) -> int:
    """The fewest columns, from two up, whose codes fill whole bytes."""
    return 8 // math.gcd(bits, 4)


def widest(itemsize: int, output: DType | None) -> int:
    """The bytes that a thread holds for an element: the input's, or those of fake_quantize's value."""
    return itemsize if output is None else max(itemsize, output.itemsize)


def holds_columns(run: int, bits: int, itemsize: int) -> bool:
    """Whether the blocks of one thread of columns.cu fit in its registers."""
    return run * columns_a_thread(bits) * itemsize <= _MOST_HELD


def _along_columns(merged: MergedTensor, run: int, bits: int) -> Iterator[Fusion]:
    row, rows = merged.with_rows().axes[:2]
    if not merged.is_aligned_matrix or (rows.block, row.block) != (run, 1):
        return
    (bands, rows_left), (across, columns_left) = (
        divmod(rows.extent, run),
        divmod(row.extent, columns_a_thread(bits)),
    )
    if not (rows_left or columns_left) and (threads := bands * across) <= _MOST_NUMBERED:
        yield Fusion("columns", run, threads, (np.uint32(threads), np.uint32(across), _reciprocal(across)))


def fusions(merged: MergedTensor, bits: int, output: DType | None = None) -> Iterator[Fusion]:
    """Each way to quantize this tensor in one pass, the best first. `output` is fake_quantize's type."""
    for run in _RUNS if merged.itemsize <= 4 else ():
        yield from _along_rows(merged, run)
        if holds_columns(run, bits, widest(merged.itemsize, output)):
            yield from _along_columns(merged, run, bits)


def dense_fusion(merged: MergedTensor) -> Fusion | None:
    """How dense.cu writes this tensor, or None if it cannot."""
    if (found := _in_runs(merged, DENSE_RUN)) is None or found[0] * found[1] > _MOST_NUMBERED:
        return None
    rows, columns, height, width = found
    counts = map(np.uint32, (rows * columns, columns, -(-columns // width)))
    return Fusion("runs", DENSE_RUN, rows * columns, (*counts, *map(_reciprocal, (columns, height, width))))

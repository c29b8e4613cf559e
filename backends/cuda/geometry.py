"""Describing a tensor to the kernels, and deciding which of them it suits."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from refquant.errors import BackendError
from refquant.floats import Array
from refquant.tiling import Shape

from ..kernels.axes import Axis, merge_axes
from .device import ALIGNMENT, DeviceArray

# As in walk.cuh and fused.cu.
MAX_RANK = 32
CHUNK = 8
_BY_BYTE, _BY_ELEMENT, _BY_CHUNK = range(3)
_LARGEST_FUSED_BLOCK = 16384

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


def _widest_access(x: DeviceArray, axes: list[Axis]) -> int:
    row_alignment = math.gcd(x.data.ptr, *(axis.stride for axis in axes[1:]))
    if axes[0].stride == x.itemsize and row_alignment % min(CHUNK * x.itemsize, ALIGNMENT) == 0:
        return _BY_CHUNK
    return _BY_BYTE if math.gcd(row_alignment, axes[0].stride) % x.itemsize else _BY_ELEMENT


def merge(x: DeviceArray, block: Shape | None = None, bits: int = 8) -> MergedTensor:
    """A non-empty `x`, whose codes have `bits` bits, with its axes merged. By default it is one block."""
    axes = merge_axes(x, block or x.shape, bits)
    return MergedTensor(x.itemsize, _widest_access(x, axes), tuple(axes))


class Fusion(NamedTuple):
    """How fused.cu sees a tensor: as `rows` x `columns` runs, in blocks of `height` x `width` runs."""

    run: int
    rows: int
    columns: int
    height: int
    width: int

    @property
    def team(self) -> int:
        """The threads for one block."""
        return 1 << (self.height * self.width - 1).bit_length()


def find_fusion(merged: MergedTensor, run: int | None = None) -> Fusion | None:
    """How the fused kernel takes this tensor, in the longest runs that fit, or None if it cannot."""
    row, rows = (*merged.axes, Axis(1, 0, 1))[:2]
    if merged.itemsize > 4 or not merged.is_aligned_matrix or row.block * rows.block > _LARGEST_FUSED_BLOCK:
        return None
    for size in [run] if run else [32, 16]:
        if row.extent % size == 0 and row.block % size == 0:
            return Fusion(size, rows.extent, row.extent // size, rows.block, row.block // size)
    return None

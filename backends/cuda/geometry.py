"""Describing a tensor to the kernels, and deciding which of them it suits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refquant.errors import BackendError
from refquant.floats import Array
from refquant.tiling import Shape

from .device import ALIGNMENT, DeviceArray

# As in walk.cuh and fused.cu.
MAX_RANK = 32
CHUNK = 8
_BY_BYTE, _BY_ELEMENT, _BY_CHUNK = range(3)
_LARGEST_FUSED_BLOCK = 16384

_RECORD = np.dtype([("fields", np.int64, 3 + 4 * MAX_RANK)])


class Axis(NamedTuple):
    extent: int
    stride: int
    block: int

    @property
    def blocks(self) -> int:
        return -(-self.extent // self.block)

    def joined(self, outer: "Axis") -> "Axis | None":
        """One axis with the same elements and blocks in the same order as these two, if there is one."""
        if outer.stride != self.extent * self.stride:
            return None
        if self.block == self.extent or (outer.block == 1 and self.extent % self.block == 0):
            return Axis(self.extent * outer.extent, self.stride, self.block * outer.block)
        return None


@dataclass(frozen=True)
class Layout:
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

    def record(self) -> Array:
        """An rq_geometry, to be passed by value."""
        if len(self.axes) > MAX_RANK:
            raise BackendError(f"the GPU kernels walk at most {MAX_RANK} axes, not {len(self.axes)}")
        fields, scale_stride = [len(self.axes), self.chunks, self.access], 1
        for axis in self.axes:
            fields += [*axis, scale_stride]
            scale_stride *= axis.blocks
        record = np.zeros(1, _RECORD)
        record["fields"][0, : len(fields)] = fields
        return record


def _widest_access(x: DeviceArray, axes: list[Axis]) -> int:
    row_alignment = math.gcd(x.data.ptr, *(axis.stride for axis in axes[1:]))
    if axes[0].stride == x.itemsize and row_alignment % min(CHUNK * x.itemsize, ALIGNMENT) == 0:
        return _BY_CHUNK
    return _BY_BYTE if math.gcd(row_alignment, axes[0].stride) % x.itemsize else _BY_ELEMENT


def lay_out(x: DeviceArray, block: Shape | None = None, bits: int = 8) -> Layout:
    """The layout of a non-empty `x`, whose codes have `bits` bits. Without a block, it is all one block."""
    given = [Axis(n, s, min(b, n)) for n, s, b in zip(x.shape, x.strides, block or x.shape, strict=True)]
    last = given.pop() if given else Axis(1, x.itemsize, 1)
    axes = [last if last.extent > 1 else last._replace(stride=x.itemsize)]
    for outer in reversed(given):
        if outer.extent == 1:
            continue
        padded = len(axes) == 1 and axes[0].extent * bits % 8  # rows of codes do not join up (§4.1)
        if not padded and (both := axes[-1].joined(outer)):
            axes[-1] = both
        else:
            axes.append(outer)
    return Layout(x.itemsize, _widest_access(x, axes), tuple(axes))


def in_memory_order(x: DeviceArray) -> DeviceArray:
    """The same elements, for work that does not depend on their order."""
    return x.transpose(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))) if x.ndim > 1 else x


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


def find_fusion(layout: Layout, run: int | None = None) -> Fusion | None:
    """How the fused kernel takes this tensor, in the longest runs that fit, or None if it cannot."""
    row, rows = (*layout.axes, Axis(1, 0, 1))[:2]
    if layout.itemsize > 4 or not layout.is_aligned_matrix or row.block * rows.block > _LARGEST_FUSED_BLOCK:
        return None
    for size in [run] if run else [32, 16]:
        if row.extent % size == 0 and row.block % size == 0:
            return Fusion(size, rows.extent, row.extent // size, rows.block, row.block // size)
    return None

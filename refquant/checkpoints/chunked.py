"""Quantizing a tensor that stays in its file, a chunk at a time, to the bits that it would get whole."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import to_host
from ..files.lazy import CHUNK, LazyTensor, extents
from ..floats import Array, bits_of, widen
from ..layout import packed_length
from ..ops import dequantize, run_on
from ..quantized import Job, QuantizedTensor
from ..recipes import Recipe
from ..reference.blocks import block_amax, magnitudes
from ..reference.tensors import tensor_amax
from ..reference.trace import Trace
from ..tiling import Region, Shape, blocks_of, scale_shape

# Elements in the sample on which an audit tries mistakes and recipes first.
SAMPLE = 2**13


class Piece(NamedTuple):
    """The packed codes of a region, the scales of every block that it touches, and the tensor's g and A."""

    data: Array
    scales: Array
    global_scale: np.float32 | None = None
    amax: np.float32 | None = None


def packed_region(region: Region, bits: int) -> Region:
    """Where a region's codes lie among the packed bytes (§4.1). Its rows start at a multiple of 8 codes."""
    last = region[-1]
    return (*region[:-1], slice(last.start * bits // 8, packed_length(last.stop, bits)))


def _amax(x: Array) -> np.float32:
    """A (§3.3). Two integer maxima find it without a temporary, unless some element is not finite."""
    bits = bits_of(x)
    positive = int(bits.view(f"i{x.itemsize}").max(initial=0))
    negative = int(bits.max(initial=0)) & (2 ** (8 * x.itemsize - 1) - 1)
    largest = np.float32(widen(np.array([max(positive, negative)], bits.dtype).view(x.dtype))[0])
    return largest if np.isfinite(largest) else tensor_amax(x)


@dataclass(frozen=True)
class Chunked:
    """A tensor, its blocks, and the regions in which it is read."""

    tensor: LazyTensor
    block: Shape
    backend: str = "auto"
    limit: int = CHUNK

    @cached_property
    def _whole_blocks(self) -> Shape:
        """The least region that holds whole blocks and whole bytes of codes."""
        unit = (*self.block[:-1], math.lcm(self.block[-1], 8))
        return tuple(max(min(extent, n), 1) for extent, n in zip(unit, self.tensor.shape, strict=True))

    @cached_property
    def splits_blocks(self) -> bool:
        """Whether blocks are so large that regions cut across them. Scales then take a pass of their own."""
        return self.tensor.size > self.limit and math.prod(self._whole_blocks) > self.limit // 32

    @property
    def unit(self) -> Shape:
        """Regions start at multiples of this."""
        return (*(1,) * (len(self.block) - 1), 8) if self.splits_blocks else self._whole_blocks

    def chunks(self, limit: int | None = None) -> Iterator[tuple[Region, Array]]:
        return self.tensor.chunks(self.unit, limit or self.limit)

    @cached_property
    def sample(self) -> list[tuple[Region, Array]]:
        """The first small region that is not all zeros, if there is one."""
        found = (chunk for chunk in self.chunks(min(SAMPLE, self.limit)) if widen(chunk[1]).any())
        return list(itertools.islice(found, 1))

    @cached_property
    def amax(self) -> np.float32:
        """A, the whole tensor's largest finite magnitude."""
        # Small chunks stay in the cache, but a transposed tensor would be read in very short runs.
        chunks = self.tensor.chunks(limit=self.limit if self.tensor.axes else min(self.limit, 2**20))
        return max((_amax(x) for _, x in chunks), default=np.float32(0))

    @cached_property
    def _large_block_amax(self) -> Array:
        table = np.zeros(scale_shape(self.tensor.shape, self.block), np.uint32)
        for region, x in self.chunks(self.limit // 16 or 1):
            bits, here = magnitudes(widen(x)), blocks_of(region, self.block)
            for axis in reversed(range(x.ndim)):
                starts = np.arange(here[axis].start, here[axis].stop) * self.block[axis] - region[axis].start
                if len(starts) < bits.shape[axis]:
                    bits = np.maximum.reduceat(bits, np.maximum(starts, 0), axis)
            table[here] = np.maximum(table[here], bits)
        return table.view(np.float32)

    def block_amax(self, region: Region, x: Array) -> Array:
        """a for each block that a region touches, given its values."""
        if self.splits_blocks:
            return self._large_block_amax[blocks_of(region, self.block)]
        return block_amax(widen(x), self.block)

    def first_seen(self, region: Region) -> Region:
        """Those of a region's scales whose blocks begin in it, so that each is counted once."""
        return tuple(slice(int(s.start % b > 0), None) for s, b in zip(region, self.block, strict=True))

    def _alone(self, region: Region, scales: Array) -> tuple[Shape, Array]:
        """A block shape and scales under which a region, taken as a tensor of its own, keeps its scales."""
        block = list(self.block)
        for axis, (span, extent) in enumerate(zip(region, self.block, strict=True)):
            if span.start % extent and scales.shape[axis] > 1:
                block[axis] = 1
                scales = scales.take(np.arange(span.start, span.stop) // extent - span.start // extent, axis)
        return tuple(block), scales

    def job(self, recipe: Recipe) -> Job:
        """The job for every chunk. A takes a pass of its own unless one chunk is all there is."""
        needs_amax = recipe.global_scale and not 0 < self.tensor.size <= self.limit
        return Job(recipe, self.block, self.amax if needs_amax else None)

    def trace(self, job: Job, **given: Any) -> Trace:
        """The job's trace for this tensor's type, from the stages `given` on."""
        return Trace(job.recipe, np.empty(0, self.tensor.dtype), A=job.amax, g=job.global_scale, **given)

    def quantize(self, job: Job, region: Region, x: Array) -> Piece:
        """Quantize one region, given its values."""
        scales = None
        if self.splits_blocks:
            scales = self.trace(job, a=self.block_amax(region, x))["scale"]
            block, given = self._alone(region, scales)
            job = replace(job, block=block, scales=given)
        q = run_on(self.backend, x, lambda backend, values: backend.quantize(values, job)).to_host()
        return Piece(q.data, q.scales if scales is None else scales, q.global_scale, q.amax)

    def as_tensor(self, recipe: Recipe, region: Region, piece: Piece) -> QuantizedTensor:
        """One region as a tensor of its own."""
        block, scales = self._alone(region, piece.scales)
        return QuantizedTensor(
            recipe=recipe,
            shape=extents(region),
            block=block,
            data=piece.data,
            scales=scales,
            global_scale=piece.global_scale,
            amax=piece.amax,
        )

    def values(self, q: QuantizedTensor) -> Array:
        """`q` as float32 on the host."""
        return to_host(dequantize(q, backend=self.backend))  # type: ignore[no-any-return]

"""Quantizing a tensor that stays in its file, a chunk at a time, to the bits that it would get whole."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..arrays import to_host
from ..files.lazy import CHUNK, LazyTensor, extents
from ..floats import FLOAT32, Array, widen
from ..layout import pack_bits, packed_length
from ..ops import dequantize, run_on
from ..quantized import Job, QuantizedTensor
from ..recipes import Recipe
from ..recipes.checks import STATISTICS
from ..recipes.expressions import names_in
from ..reference.blocks import block_amax, row_amax
from ..reference.trace import Trace
from ..tiling import Region, Shape, blocks_of, regions
from .statistics import along_rows, block_statistics, chunk_amax, transformed

# Elements in the sample on which an audit tries mistakes and recipes first.
SAMPLE = 2**13


class Piece(NamedTuple):
    """The packed codes of a region, the scales and zero points of every block that it touches, and g and A.

    g and A are the tensor's, or those of the region's rows.
    """

    data: Array
    scales: Array
    global_scale: Any = None
    amax: Any = None
    zero_points: Array | None = None


def packed_region(region: Region, bits: int) -> Region:
    """Where a region's codes lie among the packed bytes (§4.1). Its rows start at a multiple of 8 codes."""
    last = region[-1]
    return (*region[:-1], slice(last.start * bits // 8, packed_length(last.stop, bits)))


def rows_of(region: Region) -> Region:
    """Where a region's rows lie in an A or a g that has a value for each row (§3.17)."""
    return (*region[:-1], slice(0, 1))


def statistics_of(recipe: Recipe) -> set[str]:
    """What a recipe measures in each block."""
    return {"a"} | (recipe.quantizing_names & set(STATISTICS))


def takes_zero_points(recipe: Recipe) -> bool:
    """Whether the codes depend on z (§3.15)."""
    return recipe.adds_zero_point or "z" in names_in(recipe.element_input)


def _run_length(signs: str | None) -> int:
    return len(signs) if signs else 1


@lru_cache(maxsize=64)
def _with_float32_scales(recipe: Recipe) -> Recipe:
    return recipe.replace(scale_format=None)


@dataclass(frozen=True)
class Chunked:
    """A tensor, its blocks, and the regions in which it is read."""

    tensor: LazyTensor
    block: Shape
    backend: str = "auto"
    limit: int = CHUNK
    run: int = 1  # regions hold whole runs of a transform up to this long
    searched: bool = False  # a search needs its blocks whole, and limits their size (§3.16)
    rows: int = 1  # regions start at a multiple of this many rows
    _measured: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def for_recipes(
        cls, tensor: LazyTensor, block: Shape, recipes: Sequence[Recipe], backend: str, limit: int
    ) -> "Chunked":
        """The tensor in regions that suit each of `recipes`."""
        run = max((_run_length(recipe.transform) for recipe in recipes), default=1)
        return cls(tensor, block, backend, limit, run, any(recipe.error for recipe in recipes))

    def suits(self, recipe: Recipe) -> bool:
        """Whether its regions can be quantized with `recipe`."""
        return _run_length(recipe.transform) <= self.run and not (recipe.error and self.splits_blocks)

    @cached_property
    def _whole_blocks(self) -> Shape:
        """The least region that holds whole blocks, whole runs and whole bytes of codes."""
        unit = (*self.block[:-1], math.lcm(self.block[-1], self.run, 8))
        if self.rows > 1:
            unit = (*unit[:-2], math.lcm(unit[-2], self.rows), unit[-1])
        return tuple(max(min(extent, n), 1) for extent, n in zip(unit, self.tensor.shape, strict=True))

    @cached_property
    def splits_blocks(self) -> bool:
        """Whether blocks are so large that regions cut across them. Scales then take a pass of their own."""
        large = self.tensor.size > self.limit and math.prod(self._whole_blocks) > self.limit // 32
        return large and not self.searched and self.rows == 1

    @property
    def unit(self) -> Shape:
        """Regions start at multiples of this."""
        return along_rows(max(self.run, 8), len(self.block)) if self.splits_blocks else self._whole_blocks

    def chunks(self, limit: int | None = None) -> Iterator[tuple[Region, Array]]:
        return self.tensor.chunks(self.unit, limit or self.limit)

    @cached_property
    def sample(self) -> list[tuple[Region, Array]]:
        """The first small region that is not all zeros, if there is one."""
        found = (chunk for chunk in self.chunks(min(SAMPLE, self.limit)) if widen(chunk[1]).any())
        return list(itertools.islice(found, 1))

    def amax(self, signs: str | None) -> np.float32:
        """A, the whole tensor's largest finite magnitude, after any transform."""
        if ("A", signs) not in self._measured:
            # Small chunks stay in the cache, but a transposed tensor would be read in very short runs.
            limit = self.limit if self.tensor.axes else min(self.limit, 2**20)
            unit = along_rows(len(signs), len(self.tensor.shape)) if signs else None
            each = (chunk_amax(transformed(x, signs)) for _, x in self.tensor.chunks(unit, limit))
            self._measured["A", signs] = max(each, default=np.float32(0))
        return self._measured["A", signs]  # type: ignore[no-any-return]

    def _row_amax(self, rows: Region, signs: str | None) -> Array:
        """A for some rows. Only the last answer is kept, as the regions of a row follow each other."""
        if self._measured.get(("rows", signs), [None])[0] != rows:
            amax = np.zeros((*extents(rows), 1), np.float32)
            shape, unit = ((*extents(rows), n) for n in (self.tensor.shape[-1], self.run))
            with self.tensor.reading() as read:
                for *_, columns in regions(shape, unit, self.limit // 16):
                    amax = np.maximum(amax, row_amax(widen(transformed(read((*rows, columns)), signs))))
            self._measured["rows", signs] = rows, amax
        return self._measured["rows", signs][1]  # type: ignore[no-any-return]

    def _large_blocks(self, names: set[str], signs: str | None, region: Region) -> dict[str, Array]:
        """Statistics of each block that a region touches. One pass finds them for the whole tensor."""
        tables = self._measured.setdefault(("blocks", signs), {})
        if missing := names - tables.keys():
            chunks = ((part, widen(transformed(x, signs))) for part, x in self.chunks(self.limit // 16 or 1))
            tables |= block_statistics(missing, chunks, self.tensor.shape, self.block)
        return {name: tables[name][blocks_of(region, self.block)] for name in names}

    def block_amax(self, region: Region, x: Array, signs: str | None) -> Array:
        """a for each block that a region touches, given its values before any transform."""
        if self.splits_blocks:
            return self._large_blocks({"a"}, signs, region)["a"]
        return block_amax(widen(transformed(x, signs)), self.block)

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
        """The job for every chunk. A tensor's A takes a pass of its own unless one chunk is all there is."""
        needs_amax = recipe.global_scale and not recipe.has_row_global and self.tensor.size > self.limit
        return Job(recipe, self.block, self.amax(recipe.transform) if needs_amax else None)

    def _for_rows(self, job: Job, region: Region) -> Job:
        """The job with A for each of a region's rows, if it needs that and the region cannot tell."""
        if not job.recipe.has_row_global or job.amax is not None or job.global_scale is not None:
            return job
        if extents(region)[-1] == self.tensor.shape[-1] and not self.splits_blocks:
            return job
        return replace(job, amax=self._row_amax(region[:-1], job.recipe.transform))

    def trace(self, job: Job, **given: Any) -> Trace:
        """The job's trace for this tensor's type, from the stages `given` on."""
        return Trace(job.recipe, np.empty(0, self.tensor.dtype), A=job.amax, g=job.global_scale, **given)

    def block_trace(self, job: Job, region: Region, x: Array) -> Trace:
        """A trace with the stages of each block that a region touches, from its statistics to z."""
        job, recipe = self._for_rows(job, region), job.recipe
        if self.splits_blocks:
            return self.trace(job, **self._large_blocks(statistics_of(recipe), recipe.transform, region))
        return Trace(recipe, x, self.block, A=job.amax, g=job.global_scale)

    def _on_backend(self, job: Job, x: Array) -> QuantizedTensor:
        return run_on(self.backend, x, lambda backend, values: backend.quantize(values, job)).to_host()

    def _reference_codes(self, job: Job, region: Region, x: Array) -> Array:
        """The codes of a region that cuts blocks, by the reference, which takes any stage as given."""
        recipe, codes = job.recipe, np.empty(x.shape, np.uint8)
        stages = {*statistics_of(recipe), "t", "scale"} | ({"zero_point"} if recipe.zero_point else set())
        for part in regions(x.shape, self.unit):
            place = tuple(
                slice(s.start + p.start, s.start + p.stop) for s, p in zip(region, part, strict=True)
            )
            blocks = self.block_trace(job.within(part), place, x[part])
            known: dict[str, Any] = {"A": blocks["A"], "g": blocks["g"]}
            for stage in stages:
                block, known[stage] = self._alone(place, blocks[stage])
            codes[part] = Trace(recipe, x[part], block, **known)["codes"]
        return codes

    def _quantize_cut_blocks(self, job: Job, region: Region, x: Array) -> Piece:
        """A backend gets the blocks' scales and zero points, if they are all that the codes depend on."""
        recipe, blocks = job.recipe, self.block_trace(job, region, x)
        scales, zero_points = blocks["scale"], blocks["zero_point"]
        overflowed = any(np.isinf(blocks[stage]).any() for stage in ("S", "z") if blocks[stage] is not None)
        if overflowed or names_in(recipe.element_input) & {"t", *STATISTICS}:  # §3.11 allows neither
            data = pack_bits(self._reference_codes(job, region, x), recipe.element.bits)
        else:
            block, given = self._alone(region, scales)
            points = self._alone(region, zero_points)[1] if takes_zero_points(recipe) else None
            data = self._on_backend(replace(job, block=block, scales=given, zero_points=points), x).data
        return Piece(data, scales, blocks["g"], job.amax, zero_points)

    def quantize(self, job: Job, region: Region, x: Array) -> Piece:
        """Quantize one region, given its values. An A or a g for each row is that of the region's rows."""
        job = self._for_rows(job, region)
        if self.splits_blocks:
            return self._quantize_cut_blocks(job, region, x)
        q = self._on_backend(job, x)
        return Piece(q.data, q.scales, q.global_scale, q.amax, q.zero_points)

    def as_tensor(self, recipe: Recipe, region: Region, piece: Piece) -> QuantizedTensor:
        """One region as a tensor of its own. float32 may stand in for 16-bit scales."""
        block, scales = self._alone(region, piece.scales)
        if scales.dtype == FLOAT32 and recipe.scale_dtype(FLOAT32) != FLOAT32:
            recipe = _with_float32_scales(recipe)
        return QuantizedTensor(
            recipe=recipe,
            shape=extents(region),
            block=block,
            data=piece.data,
            scales=scales,
            zero_points=None if piece.zero_points is None else self._alone(region, piece.zero_points)[1],
            global_scale=piece.global_scale,
            amax=piece.amax,
        )

    def values(self, q: QuantizedTensor) -> Array:
        """`q` as float32 on the host."""
        return to_host(dequantize(q, backend=self.backend))  # type: ignore[no-any-return]

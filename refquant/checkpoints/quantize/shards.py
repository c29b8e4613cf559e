"""The task of `quantize`: writing one output file from tensors that stay in theirs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...errors import InvalidValueError, show
from ...files.lazy import LazyTensor, extents, whole
from ...files.safetensors import FilePlan
from ...files.staging import staged_file
from ...files.stored import Description, LazyQuantized
from ...floats import Array, widen
from ...options import check_finite
from ...quantized import Job
from ...recipes import Recipe
from ...reference.trace import Trace
from ...tiling import Region, Shape, blocks_of, regions
from ..chunked import Chunked, Piece, packed_region, rows_of
from ..layouts.storing import Storage
from ..measure import Error, measure, sample
from ..progress import Advance
from ..statistics import transformed

Contents = Mapping[str, LazyQuantized | LazyTensor]

# Up to this many elements, a tensor's error is measured on all of them. Measuring takes several times as long
# as quantizing, so larger tensors are sampled.
MEASURED_WHOLE = 2**20


@dataclass(frozen=True)
class Quantized:
    """How one tensor fared."""

    name: str
    shape: Shape
    dtype: str
    bytes_before: int
    bytes_after: int
    error: Error
    sampled: bool
    nan_blocks: int
    overflowed_blocks: int = 0  # their 16-bit scale or zero point is infinite (§3.14)


@dataclass(frozen=True)
class Conversion:
    """One tensor to quantize, and the keys of its arrays in the output."""

    name: str
    tensor: LazyTensor
    description: Description
    keys: dict[str, str]
    storage: Storage | None = None  # if the layout is not our own
    fused: tuple[LazyTensor, ...] = ()  # the others that share its amax, in any shard


@dataclass(frozen=True)
class ShardTask:
    out: Path
    force: bool
    plan: FilePlan
    conversions: tuple[Conversion, ...]
    copies: dict[str, LazyTensor]  # by their keys in the output
    backend: str
    exact_error: bool
    chunk: int
    constants: dict[str, Array] = field(default_factory=dict)
    amaxes: dict[str, np.float32] = field(default_factory=dict, compare=False)  # those measured so far

    @property
    def sources(self) -> list[LazyTensor]:
        """Every tensor that the file's bytes depend on."""
        return [tensor for c in self.conversions for tensor in (c.tensor, *c.fused)] + list(
            self.copies.values()
        )

    @property
    def nbytes(self) -> int:
        """The size of the tensors that it converts or copies."""
        return sum(c.tensor.nbytes for c in self.conversions) + sum(t.nbytes for t in self.copies.values())


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Say which tensor the recipe cannot take, and how to do without it."""
    try:
        yield
    except InvalidValueError as error:
        raise InvalidValueError(f"tensor {show(name)}: {error}; --exclude would copy it unchanged") from None


def _count_nan(scales: Array, recipe: Recipe) -> int:
    if (fmt := recipe.narrow_scale) is None:
        return int(np.count_nonzero(np.isnan(widen(scales))))
    return int(np.count_nonzero(scales == fmt.nan_code)) if recipe.marks_not_finite else 0


def _count_overflowed(piece: Piece, blocks: Region) -> int:
    narrow = [a[blocks] for a in (piece.scales, piece.zero_points) if a is not None and a.itemsize == 2]
    return int(np.count_nonzero(np.any([np.isinf(widen(array)) for array in narrow], axis=0)))


def _write_piece(
    task: ShardTask, conversion: Conversion, file: BinaryIO, region: Region, piece: Piece
) -> None:
    if conversion.storage:
        for part, place, values in conversion.storage.arrays(conversion.tensor.shape, region, piece):
            task.plan.write(file, conversion.keys[part], place, values)
        return
    recipe, blocks = conversion.description.recipe, blocks_of(region, conversion.description.block)
    rows = rows_of(region) if recipe.has_row_global else ()
    places = {"data": packed_region(region, recipe.element.bits), "scales": blocks, "zero_points": blocks}
    for part, key in conversion.keys.items():
        task.plan.write(file, key, places.get(part, rows), getattr(piece, part))


def _write_empty(task: ShardTask, conversion: Conversion, file: BinaryIO) -> None:
    """A tensor with no elements has no chunks, but has the g of an A of 0, perhaps for each row."""
    run = Trace(conversion.description.recipe, np.empty(0, conversion.tensor.dtype), A=np.float32(0))
    for part, stage in (("global_scale", "g"), ("amax", "A")):
        if (key := conversion.keys.get(part)) is not None:
            for region in regions(task.plan.slots[key].shape):
                task.plan.write(file, key, region, np.full(extents(region), run[stage]))


def _shared_amax(task: ShardTask, conversion: Conversion) -> np.float32:
    """The largest amax in a fused group. Each member is read for it once in a task."""
    group, known = (conversion.tensor, *conversion.fused), task.amaxes
    for tensor in group:
        if tensor.name not in known:
            known[tensor.name] = Chunked(tensor, conversion.description.block, limit=task.chunk).amax(None)
    return max(known[tensor.name] for tensor in group)


def _convert(task: ShardTask, conversion: Conversion, file: BinaryIO, advance: Advance) -> Quantized:
    name, tensor, recipe = conversion.name, conversion.tensor, conversion.description.recipe
    source = Chunked.for_recipes(tensor, conversion.description.block, [recipe], task.backend, task.chunk)
    source = replace(source, rows=conversion.storage.rows) if conversion.storage else source
    job = (
        Job(recipe, source.block, _shared_amax(task, conversion)) if conversion.fused else source.job(recipe)
    )
    sampled = not task.exact_error and tensor.size > MEASURED_WHOLE
    error, nan_blocks, overflowed = Error(), 0, 0
    for region, x in source.chunks():
        piece = source.quantize(job, region, x)
        with refusing(name):
            check_finite(x, recipe, piece.scales)
            _write_piece(task, conversion, file, region, piece)
        nan_blocks += _count_nan(piece.scales[source.first_seen(region)], recipe)
        overflowed += _count_overflowed(piece, source.first_seen(region))
        q = source.as_tensor(recipe, region, piece)
        measured, q = sample(x, q) if sampled else (x, q)
        error += measure(transformed(measured, recipe.transform), source.values(q))
        advance(x.nbytes)
    if not tensor.size:
        _write_empty(task, conversion, file)
    sizes = tensor.nbytes, sum(task.plan.slots[key].nbytes for key in conversion.keys.values())
    return Quantized(name, tensor.shape, str(tensor.dtype), *sizes, error, sampled, nan_blocks, overflowed)


def write_shard(task: ShardTask, *, advance: Advance) -> list[Quantized]:
    """Write one file, whole or not at all. Doing it again gives the same bytes."""
    with staged_file(task.out, force=task.force) as file:
        file.write(task.plan.header)
        for key, tensor in task.copies.items():
            for region, values in tensor.chunks(limit=task.chunk):
                task.plan.write(file, key, region, values)
                advance(values.nbytes)
        for key, values in task.constants.items():
            task.plan.write(file, key, whole(values.shape), values)
        return [_convert(task, conversion, file, advance) for conversion in task.conversions]

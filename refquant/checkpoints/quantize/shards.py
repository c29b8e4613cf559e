"""The task of `quantize`: writing one output file from tensors that stay in theirs."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...files.lazy import LazyTensor
from ...files.safetensors import FilePlan
from ...files.staging import staged_file
from ...files.stored import Description
from ...floats import Array
from ...recipes import Recipe
from ...tiling import Shape, blocks_of
from ..chunked import Chunked, packed_region
from ..measure import Error, measure, sample
from ..progress import Advance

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


@dataclass(frozen=True)
class Conversion:
    """One tensor to quantize, and the keys of its arrays in the output."""

    name: str
    tensor: LazyTensor
    description: Description
    keys: dict[str, str]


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

    @property
    def sources(self) -> list[LazyTensor]:
        return [conversion.tensor for conversion in self.conversions] + list(self.copies.values())


def _count_nan(scales: Array, recipe: Recipe) -> int:
    fmt = recipe.narrow_scale
    return int(np.count_nonzero(np.isnan(scales) if fmt is None else scales == fmt.nan_code))


def _convert(task: ShardTask, conversion: Conversion, file: BinaryIO, advance: Advance) -> Quantized:
    tensor, keys, recipe = conversion.tensor, conversion.keys, conversion.description.recipe
    source = Chunked(tensor, conversion.description.block, task.backend, task.chunk)
    job = source.job(recipe)
    sampled = not task.exact_error and tensor.size > MEASURED_WHOLE
    error, nan_blocks = Error(), 0
    piece = None
    for region, x in source.chunks():
        piece = source.quantize(job, region, x)
        task.plan.write(file, keys["data"], packed_region(region, recipe.element.bits), piece.data)
        task.plan.write(file, keys["scales"], blocks_of(region, source.block), piece.scales)
        nan_blocks += _count_nan(piece.scales[source.first_seen(region)], recipe)
        q = source.as_tensor(recipe, region, piece)
        measured, q = sample(x, q) if sampled else (x, q)
        error += measure(measured, source.values(q))
        advance(x.nbytes)
    if recipe.global_scale:
        g, amax = (piece.global_scale, piece.amax) if piece else (source.trace(job)["g"], job.amax)
        task.plan.write(file, keys["global_scale"], (), np.asarray(g))
        task.plan.write(file, keys["amax"], (), np.asarray(amax))
    after = sum(task.plan.slots[key].nbytes for key in keys.values())
    name, dtype = conversion.name, str(tensor.dtype)
    return Quantized(name, tensor.shape, dtype, tensor.nbytes, after, error, sampled, nan_blocks)


def write_shard(task: ShardTask, *, advance: Advance) -> list[Quantized]:
    """Write one file, whole or not at all. Doing it again gives the same bytes."""
    with staged_file(task.out, force=task.force) as file:
        file.write(task.plan.header)
        for key, tensor in task.copies.items():
            for region, values in tensor.chunks(limit=task.chunk):
                task.plan.write(file, key, region, values)
                advance(values.nbytes)
        return [_convert(task, conversion, file, advance) for conversion in task.conversions]

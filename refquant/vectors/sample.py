"""Vectors from a user's own tensors: a seeded sample of their blocks."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..backend import Backend
from ..errors import InvalidValueError, check_integer, show
from ..files import LazyTensor
from ..floats import Array, DType, bits_of, narrow, widen
from ..options import check_finite
from ..quantized import place_blocks
from ..records import naming
from ..reference.tensors import recipe_amax, whole_runs
from ..tiling import Region, Shape, blocks_of, regions, scale_shape
from .batch import REFERENCE, Batch, solve
from .cases import BATCH_ELEMENTS, measured_tags
from .draws import Draws
from .extended.framing import uses_range
from .operations import get_operation
from .signature import DTYPES, Signature
from .tags import tag_mask

DEFAULT_COUNT = 4096
MAX_COUNT = 2**24

_CHUNK = 2**20


def common_dtype(tensors: Sequence[LazyTensor]) -> str:
    """The tensors' own type if they share one that vectors can have, or else float32."""
    names = {tensor.dtype.name for tensor in tensors}
    return names.pop() if len(names) == 1 and names <= set(DTYPES) else "float32"


def _converted(values: Array, dtype: DType) -> Array:
    return values if values.dtype == dtype else narrow(widen(values), dtype)


def _gather(values: Array, region: Region, block: Shape, places: tuple[Array, ...], repeat: bool) -> Array:
    """The blocks at `places` as rows of patterns. A short block is filled with +0, or `repeat`s its edge."""
    padding, split = [], []
    for size, extent in zip(values.shape, block, strict=True):
        padding.append((0, -size % extent))
        split += [-(-size // extent), extent]
    tiles = np.pad(bits_of(values), padding, "edge" if repeat else "constant").reshape(
        split
    )  # which block, then where in it
    index: list[Array | slice] = []
    for place, span in zip(places, blocks_of(region, block), strict=True):
        index += [place - span.start, slice(None)]
    picked: Array = tiles[tuple(index)]
    return picked.reshape(len(places[0]), -1)


def _blocks(tensor: LazyTensor, signature: Signature, numbers: Array) -> Iterator[tuple[Array, Array]]:
    """Runs of the wanted block numbers, each with its blocks. Only the chunks that hold some are read."""
    block = (1,) * (len(tensor.shape) - len(signature.shape)) + signature.shape
    grid = scale_shape(tensor.shape, block)
    # A zero would widen the range of a short block.
    repeat = not signature.is_cast and uses_range(signature.recipe) and signature.run_length == 1
    with tensor.reading() as read:
        for region in regions(tensor.shape, block, _CHUNK):
            spans = blocks_of(region, block)
            ends = np.ravel_multi_index([[s.start, s.stop - 1] for s in spans], grid)
            here = numbers[np.searchsorted(numbers, ends[0]) : np.searchsorted(numbers, ends[1], "right")]
            if len(here):
                values = _converted(read(region), signature.float_dtype)
                yield here, _gather(values, region, block, np.unravel_index(here, grid), repeat)


def _joined(runs: Iterator[tuple[Array, Array]], size: int) -> Iterator[tuple[Array, Array]]:
    """The same rows in groups of `size`, and then the rest."""
    held: tuple[Array, Array] | None = None
    for run in runs:
        held = run if held is None else (np.concatenate([held[0], run[0]]), np.concatenate([held[1], run[1]]))
        while len(held[0]) >= size:
            yield held[0][:size], held[1][:size]
            held = held[0][size:], held[1][size:]
    if held is not None and len(held[0]):
        yield held


def _amax(tensor: LazyTensor, signature: Signature) -> Array:
    """The tensor's A, or that of each row (§3.17). Input that the recipe cannot take is refused."""
    recipe = signature.recipe
    amax = np.zeros((*tensor.shape[:-1], 1) if recipe.has_row_global else (), np.float32)
    with tensor.reading() as read, naming(f"tensor {show(tensor.name)}"):
        for region in regions(tensor.shape, whole_runs(recipe, (1,) * len(tensor.shape)), _CHUNK):
            values, rows = _converted(read(region), signature.float_dtype), region[:-1] if amax.ndim else ()
            check_finite(values, recipe)
            if recipe.global_scale:
                amax[rows] = np.maximum(amax[rows], recipe_amax(values, recipe))
    return amax


def _tensor_batches(
    tensor: LazyTensor, signature: Signature, numbers: Array, backend: Backend
) -> Iterator[Batch]:
    source, through = signature, get_operation(signature.op.sampled_through or "")
    if through != signature.op:  # codes come from quantizing the tensor in its own type
        source = dataclasses.replace(signature, op=through, dtype=common_dtype([tensor]))
        if any(
            source.fields[field.name] != field for field in signature.operands
        ):  # scales of the input's type
            source = dataclasses.replace(source, dtype=signature.dtype)
    whole = _amax(tensor, source) if signature.has_global or signature.refuses_not_finite else None
    across = -(-tensor.shape[-1] // signature.shape[-1])
    for here, rows in _joined(_blocks(tensor, source, numbers), max(BATCH_ELEMENTS // signature.lanes, 1)):
        operands = {"input": rows}
        amax: Any = None  # a column, if each row has its own
        if whole is not None and signature.has_global:
            amax = whole.reshape(-1, 1)[here // across] if whole.ndim else whole[()]
        if signature.random_width:
            random = Draws(f"{tensor.name}/{here[0]}").below(2**signature.random_width, *rows.shape)
            operands["random"] = random.astype(signature.fields["random"].storage)
        data = solve(source, operands, amax, backend)
        if source is not signature:
            operands = {field.name: data[field.name] for field in signature.operands}
            data = solve(signature, operands, backend=backend)
        tags = measured_tags(signature, operands, amax) | tag_mask("real")
        yield Batch(
            signature,
            tensor.name,
            here.astype(np.uint64),
            tags,
            data,
            None if signature.has_row_global else amax,
        )


def sampled_batches(
    tensors: Sequence[LazyTensor],
    signature: Signature,
    count: int | None = None,
    seed: int = 0,
    *,
    backend: Backend = REFERENCE,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Batch]:
    """`count` blocks, or all if there are fewer, each as likely as any other. g is that of the whole tensor.

    A vector's id is its tensor's name and the block's number in row-major order.
    """
    if not signature.op.sampled_through:
        raise signature.op.lacks("way to take its operands from one tensor, as --from needs")
    wanted = max(DEFAULT_COUNT * 256 // max(signature.lanes, 256), 1) if count is None else count
    wanted = check_integer("count", wanted, 1, MAX_COUNT)
    rank = len(signature.shape)
    usable = [tensor for tensor in tensors if len(tensor.shape) >= rank and tensor.size]
    if not usable:
        found = f"{show(tensors[0].name)} has shape {tensors[0].shape}"
        raise InvalidValueError(f"no tensor holds a block of shape {signature.shape}: {found}")
    for tensor in usable if signature.run_length > 1 else ():
        with naming(f"tensor {show(tensor.name)}"):
            place_blocks(signature.recipe, tensor.shape)
    sizes = [math.prod(t.shape[:-rank] + scale_shape(t.shape[-rank:], signature.shape)) for t in usable]
    picks = Draws("sample", check_integer("seed", seed, 0, 2**63 - 1)).sample(sum(sizes), wanted)

    def sampled() -> Iterator[Batch]:  # apart, so that bad arguments are refused before any output
        start = 0
        for tensor, size in zip(usable, sizes, strict=True):
            first, last = np.searchsorted(picks, [start, start + size])
            if last > first:
                yield from _tensor_batches(tensor, signature, picks[first:last] - start, backend)
            progress(int(last), len(picks))
            start += size

    return sampled()

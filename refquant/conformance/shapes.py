"""Calls of the shapes on which kernels take other paths, filled with vectors that have passed in small ones."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import InvalidValueError, check_choice
from ..floats import Array, Arrays, bits_of, narrow, widen
from ..tiling import Shape
from ..vectors.batch import Batch
from ..vectors.draws import Draws
from ..vectors.signature import Signature
from .calling import VIEWS
from .grid import Grid

KINDS = {
    "large": "multiples of 128, over 256 rows, and over 4,096 columns",
    "ragged": "short last blocks",
    "strided": "views that are not contiguous",
    "huge": "over 2^31 elements",
}
HUGE_ELEMENTS = 2**31

# Rows and columns, which are rounded up to whole blocks.
_LARGE = ((128, 128), (256, 512), (1031, 96), (3, 4200), (4, 8192), (257, 4200), (384, 5120))
_LARGE_AT_SMOKE = ((128, 128), (256, 512), (1031, 96), (3, 4200), (384, 4224))
_RAGGED = ((1, 1), (5, 100), (128, 256), (259, 4200))
_PERIOD = (131, 8192)  # rows that divide no power of two, so that an index which wraps reads other values


def check_kinds(kinds: Sequence[str]) -> tuple[str, ...]:
    """The kinds of shape that a user adds, each named alone or between commas. "none" takes `large` away."""
    names = [
        name.strip()
        for text in ([kinds] if isinstance(kinds, str) else kinds)
        for name in str(text).split(",")
    ]
    return tuple(check_choice("kind of shape", name, [*KINDS, "none"]) for name in names)


def huge_gigabytes(signature: Signature) -> float:
    """The memory of the huge call's arguments, and of two copies of its results."""
    sizes = [f.storage.itemsize for f in (*signature.operands, *signature.results * 2) if f.per == "element"]
    return HUGE_ELEMENTS * sum(sizes) / 1e9


def check_memory(signature: Signature) -> None:
    """Refuse a huge call that this machine could not hold, where it can tell."""
    total = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9 if hasattr(os, "sysconf") else math.inf
    )
    if (needed := huge_gigabytes(signature)) > total:
        raise InvalidValueError(f"the huge shape needs {needed:.0f} GB, and this machine has {total:.0f} GB")


def _grid(signature: Signature, rows: int, columns: int) -> Grid:
    """At least that many rows and columns. A block that covers a whole axis is fitted to them."""
    if signature.is_flat:
        return Grid(signature, rows * columns)
    block = signature.recipe.block or (-1, -1)
    wanted = (rows, *[2] * (len(block) - 2), columns)[-len(block) :]
    shape = tuple(n if extent == -1 else extent for extent, n in zip(block, wanted, strict=True))
    if not signature.has_closed_block:
        signature = dataclasses.replace(signature, lanes=math.prod(shape), matrix=shape)

    def count(length: int, extent: int) -> int:
        unit = math.lcm(extent, 128) if length % 128 == 0 and extent < 64 else extent
        return -(-length // unit) * unit // extent

    return Grid(signature, count(rows, shape[0] if len(shape) > 1 else 1), count(columns, shape[-1]))


def _ragged(signature: Signature, packed: bool) -> Iterator[Grid]:
    """On each axis that has blocks, alone and together: a last block of one element, of half, and of all but one."""
    for number, (rows, columns) in enumerate(_RAGGED):
        grid, least = _grid(signature, rows, columns), 2 if packed else 1
        shape = grid.signature.shape
        height, width = shape[0] if len(shape) > 1 else 1, shape[-1]
        for part in range(3) if number < 2 else [number % 3]:
            down, across = (
                (n - least, n // 2 // least * least, least)[part] if n > least else 0 for n in (height, width)
            )
            for short in dict.fromkeys([(down, 0), (0, across), (down, across)]):
                if any(short):
                    yield dataclasses.replace(grid, short=short)


def grids(signature: Signature, kind: str, smoke: bool, packed: bool) -> list[Grid]:
    """The calls of one kind of shape. There are none if it means nothing for this signature."""
    if kind == "large":
        return list(
            dict.fromkeys(_grid(signature, *shape) for shape in (_LARGE_AT_SMOKE if smoke else _LARGE))
        )
    if kind == "ragged":
        lengths = [_grid(signature, 1, n * (8 if packed else 1)) for n in (1, 127, 129, 4099)]
        return (
            lengths
            if signature.is_flat or not signature.has_closed_block
            else list(_ragged(signature, packed))
        )
    if kind == "strided":
        shapes = ((5, 96), (256, 256))
        return [
            dataclasses.replace(_grid(signature, *shape), view=view) for shape in shapes for view in VIEWS
        ]
    period = _grid(signature, *_PERIOD)
    return [
        dataclasses.replace(
            period, repeats=HUGE_ELEMENTS // math.prod(period.shape(period.signature.operands[0])) + 1
        )
    ]


def _with_one_maximum(x: Array, turn: int, draws: Draws) -> Array:
    """Each long block with its largest magnitude doubled in one place: the last, the first, or any."""
    where = (np.full(len(x), -1), np.zeros(len(x), int), draws.below(x.shape[1], len(x)))[turn % 3]
    x[np.arange(len(x)), where] = narrow(2 * np.abs(widen(x)).max(axis=1), x.dtype)
    return bits_of(x)


def filled(grid: Grid, pool: Batch, turn: int) -> Batch:
    """A batch for the grid, from the vectors of `pool`. Pools of one length fill a grid in the same order."""
    signature, count, draws = grid.signature, grid.down * grid.across, Draws(f"{grid.down} x {grid.across}")
    needed = -(-count * signature.lanes // pool.signature.lanes)
    rows = np.resize(np.argsort(draws.words(len(pool)), kind="stable"), needed)
    rows = (rows + np.arange(needed) // len(pool) * (1 + np.arange(needed) // len(pool))) % len(pool)
    if "input" in pool.data and signature.has_global:  # A comes once: last, first or between
        sizes = np.abs(widen(pool.typed("input"))).max(axis=1)
        holders = sizes == sizes.max()
        rows[holders[rows]] = sizes.argmin()
        rows[(-1, 0, needed // 2)[turn % 3]] = holders.argmax()
    operands: Arrays = {}
    for field in signature.op.arguments(signature):
        operands[field.name] = (
            pool.data[field.name][rows].reshape(-1)[: count * field.lanes].reshape(count, -1)
        )
    if "input" in operands and not signature.has_closed_block:
        operands["input"] = _with_one_maximum(operands["input"].view(signature.float_dtype), turn, draws)
    for field in filter(
        lambda field: any(grid.short) and field.per == "element", signature.op.arguments(signature)
    ):
        lanes = operands[field.name]
        operands[field.name] = grid.lanes(field, grid.tensor(field, lanes), np.zeros_like(lanes))
    return dataclasses.replace(pool.with_operands(operands, signature), name="shape")


def describe(grid: Grid) -> str:
    shape: Shape = grid.shape(grid.signature.operands[0])
    return f"a call of shape {' x '.join(map(str, shape))}" + (f", {grid.view}" if grid.view else "")

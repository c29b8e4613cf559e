"""The shapes of call on which kernels take other paths."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence

from ..errors import InvalidValueError, check_choice
from ..quantized import MAX_SEARCHED_BLOCK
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
_LARGE_AT_SMOKE = ((128, 128), (256, 512), (1031, 96), (3, 4200), (384, 4224))
_LARGE = (*_LARGE_AT_SMOKE[:-1], (4, 8192), (4224, 128), (1024, 1024), (257, 4130), (512, 4608))
_RAGGED = ((1, 1), (5, 100), (128, 256), (259, 4200))
_STRIDED = ((5, 96), (256, 512))
_PERIOD = (131, 8192)


def check_kinds(kinds: Sequence[str]) -> tuple[str, ...]:
    """The kinds of shape that a user adds, each named alone or between commas. "none" takes `large` away."""
    names = ",".join([kinds] if isinstance(kinds, str) else map(str, kinds)).replace(",", " ").split()
    return tuple(check_choice("kind of shape", name, [*KINDS, "none"]) for name in names)


def huge_gigabytes(signature: Signature) -> float:
    """The memory of the huge call's arguments and results, with a byte for each code."""
    fields = [f for f in (*signature.operands, *signature.results) if f.per != "tensor"]
    sizes = [f.storage.itemsize * f.lanes / signature.lanes for f in fields]
    return HUGE_ELEMENTS * sum(sizes) / 1e9


def check_memory(signature: Signature) -> None:
    """Refuse a huge call that this machine could not hold, where it can tell."""
    if not hasattr(os, "sysconf"):
        return
    needed, total = huge_gigabytes(signature), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    if needed > total:
        raise InvalidValueError(f"the huge shape needs {needed:.0f} GB, and this machine has {total:.0f} GB")


def _grid(signature: Signature, rows: int, columns: int, run: int | None = None) -> Grid:
    """At least that many rows and columns. A block that covers a whole axis is fitted to them."""
    columns += -columns % math.lcm(run or 1, signature.run_length)
    if signature.is_flat:
        return Grid(signature, rows * columns)
    block = signature.shape if signature.blocks > 1 else signature.recipe.block or (-1, -1)
    wanted = (rows, *[2] * (len(block) - 2), columns)[-len(block) :]
    shape = tuple(n if extent == -1 else extent for extent, n in zip(block, wanted, strict=True))
    if not signature.has_closed_block:
        signature = dataclasses.replace(signature, lanes=math.prod(shape), matrix=shape)

    def count(length: int, extent: int) -> int:
        unit = math.lcm(extent, 128) if length % 128 == 0 and extent < 64 else extent
        return -(-length // unit) * unit // extent

    return Grid(signature, count(rows, shape[0] if len(shape) > 1 else 1), count(columns, shape[-1]))


def _ragged(signature: Signature, run: int | None) -> Iterator[Grid]:
    """On each blocked axis, alone and together: a last block of one element, of half, and of all but one."""
    least = math.lcm(8 // math.gcd(signature.cast.format.bits, 8), run) if run else 1  # whole bytes and runs
    if signature.is_flat or not signature.has_closed_block:
        for rows, columns in ((1, 1), (5, 127), (3, 129), (259, 4099)):
            yield _grid(signature, rows, columns * least)
        return
    if signature.blocks > 1:  # a row is whole vectors
        return
    least = math.lcm(least, signature.run_length)
    height, width = signature.shape[0] if len(signature.shape) > 1 else 1, signature.shape[-1]

    def cuts(length: int, unit: int) -> tuple[int, ...]:
        return (length - unit, length // 2 // unit * unit, unit) if length > unit else (0, 0, 0)

    for number, shape in enumerate(_RAGGED):
        both = list(zip(cuts(height, 1), cuts(width, least), strict=True))
        for down, across in both if number < 3 else both[-1:]:
            for short in filter(any, [(down, 0), (0, across), (down, across)]):
                yield dataclasses.replace(_grid(signature, *shape), short=short)


def _huge(signature: Signature, run: int | None) -> Grid:
    """One pattern many times. Its length divides no power of two, so an index that wraps reads others."""
    period = _grid(signature, *_PERIOD, run)
    if not signature.is_flat:
        period = dataclasses.replace(period, down=period.down | 1)
    elements = period.down * period.across * period.signature.lanes
    return dataclasses.replace(period, repeats=HUGE_ELEMENTS // elements + 1)


def grids(signature: Signature, kind: str, level: str, run: int | None) -> list[Grid]:
    """The shapes of one kind, if it means anything here. `run`: packed codes come in runs of so many."""
    if kind == "large":
        found = [_grid(signature, *shape, run) for shape in (_LARGE_AT_SMOKE if level == "smoke" else _LARGE)]
    elif kind == "ragged":
        found = list(_ragged(signature, run))
    elif kind == "strided":
        found = [
            dataclasses.replace(_grid(signature, *s, run), view=view) for s in _STRIDED for view in VIEWS
        ]
    else:
        found = [_huge(signature, run)]
    return list(dict.fromkeys(found))


def is_allowed(grid: Grid) -> bool:
    """Whether the recipe takes a tensor of this shape. A search limits the size of a block (§3.16)."""
    signature = grid.signature
    size = signature.lanes * (1 if signature.stacks else grid.repeats)
    return signature.is_cast or not signature.recipe.error or size <= MAX_SEARCHED_BLOCK


def describe(grid: Grid) -> str:
    shape = grid.shape(grid.signature.operands[0])
    return f"a call of shape {' x '.join(map(str, shape))}" + (f", {grid.view}" if grid.view else "")

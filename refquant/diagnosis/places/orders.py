"""Other orders of a call's blocks and elements, each as a map from a place to its source."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from ...floats import Array, Arrays
from ..datapaths.formulas import Formula, read, whole, work_out, written
from ..datapaths.slips import edits

MAX_DELAY = 16

# Gives the place in its call that each vector's, or each lane's, result belongs to.
Order = Callable[[Arrays], Array]

_ELEMENT_INDICES = (
    "block * size + lane",
    "(block << log_size) + lane",
    "row * columns + column * size + lane",
    "(row * blocks_in_a_row + column) * size + lane",
    "((index >> log_size) << log_size) + (index & ((1 << log_size) - 1))",
    "(index // size) * size + index % size",
)
_BLOCK_INDICES = ("row * blocks_in_a_row + column", "row * (columns >> log_size) + column")
_ALIKE = (("rows", "columns", "blocks_in_a_row"), ("row", "column"))


def _swizzled(f: Arrays) -> Array:
    """The block whose scale lies at this offset of the swizzled tiles (§4.2)."""
    tile, rest = np.divmod(f["index"], 512)
    tile_row, tile_column = np.divmod(tile, -(-f["across"] // 4))
    r, c = 128 * tile_row + rest // 16 + 32 * (rest % 16 // 4), 4 * tile_column + rest % 4
    return np.where(c < f["across"], r * f["across"] + c, -1)


def block_orders(gridded: bool) -> Iterator[tuple[str, Order]]:
    for delay in sorted(range(-MAX_DELAY, MAX_DELAY + 1), key=abs)[1:]:
        count = "one vector" if abs(delay) == 1 else f"{abs(delay)} vectors"
        yield f"{count} {'late' if delay > 0 else 'early'}", partial(lambda d, f: f["index"] - d, delay)
    yield "in reverse order", lambda f: f["count"] - 1 - f["index"]
    yield "of neighbouring vectors exchanged", lambda f: f["index"] ^ 1
    yield "of the call's first vector, for every vector", lambda f: 0 * f["index"]
    for factor in (2, 4):
        yield f"of vector k / {factor}, for vector k", partial(lambda n, f: f["index"] // n, factor)
    for period in (2**k for k in range(1, 17)):
        yield f"of vector k % {period}, for vector k", partial(lambda n, f: f["index"] % n, period)
    yield "of vector -k, for vector k", lambda f: -f["index"] % f["count"]
    if not gridded:
        return
    yield (
        "in another order: transposed, so column-major",
        lambda f: f["index"] % f["down"] * f["across"] + f["index"] // f["down"],
    )
    yield "in another order: read as if column-major", lambda f: f["c"] * f["down"] + f["r"]
    yield "in another order: swizzled in 128 x 4 tiles (§4.2)", _swizzled
    yield "in another order: each row reversed", lambda f: f["index"] + f["across"] - 1 - 2 * f["c"]
    yield "in another order: the rows reversed", lambda f: (f["down"] - 1 - f["r"]) * f["across"] + f["c"]
    rows: dict[str, Order] = {
        "r": lambda f: f["r"],
        "0": lambda f: 0 * f["r"],
        "r - 1": lambda f: f["r"] - 1,
        "r + 1": lambda f: f["r"] + 1,
    }
    columns: dict[str, Order] = {
        "c": lambda f: f["c"],
        "0": lambda f: 0 * f["c"],
        "-c": lambda f: -f["c"] % f["across"],
    }
    columns |= {f"c / {n}": partial(lambda n, f: f["c"] // n, n) for n in (2, 4)}
    columns |= {f"c % {n}": partial(lambda n, f: f["c"] % n, n) for n in (2, 4, 8, 16, 32, 64, 128, 256)}
    columns |= {
        f"c {k:+d}, around the row": partial(lambda k, f: (f["c"] + k) % f["across"], k) for k in (-1, 1)
    }
    rows |= {f"r % {n}": partial(lambda n, f: f["r"] % n, n) for n in (32, 64, 128, 256)}
    for (i, row), (j, column) in [
        *((row, ("c", columns["c"])) for row in rows.items()),
        *((("r", rows["r"]), column) for column in columns.items()),
    ]:
        if (i, j) != ("r", "c"):
            yield (
                f"of block ({i}, {j}), for block (r, c)",
                partial(lambda u, v, f: u(f) * f["across"] + v(f), row, column),
            )
    strides: dict[str, Order] = {
        "1": lambda f: 1 + 0 * f["r"],
        "the number of rows": lambda f: f["down"],
        "half a row": lambda f: f["across"] // 2,
    }
    strides |= {
        f"a row {'plus' if k > 0 else 'minus'} 1": partial(lambda k, f: f["across"] + k, k) for k in (-1, 1)
    }
    for words, stride in strides.items():
        yield f"indexed with a row stride of {words}", partial(lambda s, f: f["r"] * s(f) + f["c"], stride)
    yield "indexed with the column subtracted", lambda f: f["r"] * f["across"] - f["c"]


def element_orders(width: int) -> Iterator[tuple[str, Order]]:
    for shift in (-2, -1, 1, 2):
        yield (
            f"{abs(shift)} element{'s' * (abs(shift) > 1)} {'late' if shift < 0 else 'early'}",
            partial(lambda k, f: f["index"] * width + f["lane"] + k, shift),
        )
    for stride in sorted({1, width // 4, width // 2, width - 1, width + 1, 2 * width} - {0, width}):
        yield (
            f"indexed with a block stride of {stride}, not {width}",
            partial(lambda s, f: f["index"] * s + f["lane"], stride),
        )
    yield "indexed with the lane subtracted", lambda f: f["index"] * width - f["lane"]
    yield "in reverse order, element by element", lambda f: (f["count"] - f["index"]) * width - 1 - f["lane"]
    yield "in another order: transposed, element by element", partial(_transposed, width, False)
    yield "in another order: read as if column-major, element by element", partial(_transposed, width, True)
    for axes, inverse in itertools.product([(0, 2, 1), (2, 1, 0), (2, 0, 1)], (False, True)):
        names = ", ".join(("row", "block", "lane")[axis] for axis in axes)
        yield (
            f"in another order: {'read as if' if inverse else 'laid out'} by {names}",
            partial(_with_axes, axes, inverse, width),
        )


def _with_axes(axes: tuple[int, ...], inverse: bool, width: int, f: Arrays) -> Array:
    """The axes row, block and lane in another order."""
    sides, place = (f["down"], f["across"], width), (f["r"], f["c"], f["lane"])
    first, second, third = axes
    if inverse:
        return np.asarray((place[first] * sides[second] + place[second]) * sides[third] + place[third])
    flat = f["index"] * width + f["lane"]
    parts = flat // sides[third] // sides[second], flat // sides[third] % sides[second], flat % sides[third]
    r, c, lane = (parts[axes.index(axis)] for axis in range(3))
    return np.asarray((r * f["across"] + c) * width + lane)


def _transposed(width: int, inverse: bool, f: Arrays) -> Array:
    flat, sides = f["index"] * width + f["lane"], (f["down"], f["across"] * width)
    rows, columns = sides[::-1] if inverse else sides
    place: Array = flat % rows * columns + flat // rows
    return place


def _renamed(formula: Formula) -> Iterator[Formula]:
    """With one name for another of its kind, or one off."""
    if isinstance(formula, tuple):
        for at, argument in enumerate(formula[1:], 1):
            yield from ((*formula[:at], new, *formula[at + 1 :]) for new in _renamed(argument))
    elif isinstance(formula, str) and "size" not in formula:
        yield from (other for names in _ALIKE if formula in names for other in names if other != formula)
        yield from ((op, formula, 1) for op in "+-")


def _indexed(formula: Formula, numbers: dict[str, int], by_lane: bool, f: Arrays) -> Array:
    """A negative index counts from the end, as in numpy and torch."""
    size = numbers["size"]
    known = {"row": f["r"], "column": f["c"], "block": f["index"], "lane": f["lane"], "rows": f["down"]}
    known |= {"blocks_in_a_row": f["across"], "columns": f["across"] * size}
    place = whole(work_out(formula, known | numbers | {"index": f["index"] * size + f["lane"]}))
    return np.where(place < 0, place + f["count"] * (size if by_lane else 1), place)


@cache
def slipped_orders(size: int, by_lane: bool) -> list[tuple[str, Order]]:
    """The usual ways to work out an index, each with one slip. `size` is that of a block."""
    numbers, found = {"size": size, "log_size": size.bit_length() - 1}, list[tuple[float, str, Order]]()
    for text in _ELEMENT_INDICES if by_lane else _BLOCK_INDICES:
        if "log_size" not in text or size.bit_count() == 1:
            right = read(text)
            for formula, rarity in [*edits(right, numbers), *((new, 1) for new in _renamed(right))]:
                words = f"at the index {written(formula, numbers)}, not {written(right, numbers)}"
                found.append((rarity, words, partial(_indexed, formula, numbers, by_lane)))
    return [entry[1:] for entry in sorted(found, key=lambda entry: entry[0])]


def skips(first: int) -> Iterator[tuple[str, Order]]:
    """A few vectors that are dropped, or given twice, at the place `first` of the run."""
    for gap in (1, -1, 2, -2, 3, -3, 4, -4):
        count = "one vector" if abs(gap) == 1 else f"{abs(gap)} vectors"
        how = (
            f"early from vector {first} on, as by a drop"
            if gap > 0
            else f"late from vector {first} on, as by a stall"
        )
        yield f"{count} {how}", partial(lambda k, f: f["index"] + k * (f["vector"] >= first), gap)

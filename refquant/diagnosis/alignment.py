"""Results that are right but in the wrong place: late, early, or those of other blocks and elements."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..floats import Array, Arrays
from ..vectors.batch import STAGES
from ..vectors.patterns import thin
from ..vectors.signature import Field
from .sample import Sample, Stage

MAX_DELAY = 16
_SCREENED = 2**13  # elements

# Gives the place in its call that each vector's, or each lane's, result belongs to.
Order = Callable[[Arrays], Array]


@dataclass(frozen=True)
class Misplacement:
    """A field whose entries come from other places. `by_lane` orders count elements, and others vectors."""

    words: str  # follow the field's name
    field: Field
    order: Order
    by_lane: bool = False
    read: bool = False  # on the way into a stage, and not out of the target

    def sources(self, sample: Sample, rows: Array) -> tuple[Array, Array]:
        """For these rows: the flat index that each lane comes from, and whether all lie in the call."""
        facts = {name: sample.facts[name][rows, None] for name in ("index", "count", "across")}
        facts |= {
            "r": facts["index"] // facts["across"],
            "c": facts["index"] % facts["across"],
            "down": facts["count"] // facts["across"],
        }
        lanes, width = np.arange(self.field.lanes), self.field.lanes
        place = self.order(facts | {"lane": lanes})
        place = np.broadcast_to(place if self.by_lane else place * width + lanes, (len(rows), width))
        inside = np.asarray(((place >= 0) & (place < facts["count"] * width)).all(axis=1))
        flat = (place + (rows[:, None] - facts["index"]) * width) * inside[:, None]
        return flat, inside & sample.facts["usable"][flat // width].all(axis=1)


def _swizzled(f: Arrays) -> Array:
    """The block whose scale lies at this offset of the swizzled tiles (§4.2)."""
    tile, rest = np.divmod(f["index"], 512)
    tile_row, tile_column = np.divmod(tile, -(-f["across"] // 4))
    r, c = 128 * tile_row + rest // 16 + 32 * (rest % 16 // 4), 4 * tile_column + rest % 4
    return np.where(c < f["across"], r * f["across"] + c, -1)


def _block_orders(gridded: bool) -> Iterator[tuple[str, Order]]:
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


def _element_orders(width: int) -> Iterator[tuple[str, Order]]:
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


def _misplacements(sample: Sample, field: Field) -> Iterator[Misplacement]:
    gridded = bool(sample.facts["across"].max() > 1)
    yield from (Misplacement(words, field, order) for words, order in _block_orders(gridded))
    if field.per == "element" and field.lanes > 1 and len(sample.batch.signature.shape) == 1:
        yield from (Misplacement(words, field, order, True) for words, order in _element_orders(field.lanes))


def _as_read(sample: Sample, rows: Array, moved: Misplacement) -> tuple[Sample, Array]:
    """These rows with a field as the target read it, and which of them could be followed."""
    (sources, inside), few, field = moved.sources(sample, rows), sample.take(rows), moved.field
    few, read = few.using(few.facts["usable"] & inside), sample.batch.data[field.name].reshape(-1)[sources]
    if field in sample.batch.signature.results:
        return dataclasses.replace(few, given=few.given | {STAGES[field.name]: field.typed(read)}), inside
    batch = dataclasses.replace(few.batch, data=few.batch.data | {field.name: read})
    return dataclasses.replace(few, batch=batch), inside


def _wrong(sample: Sample, rows: Array, moved: Misplacement, fields: list[Field]) -> tuple[Array, Array]:
    """For these rows, how many results are still wrong under a misplacement, and which could be followed."""
    if moved.field in fields:
        sources, inside = moved.sources(sample, rows)
        stage = Stage(sample.take(rows), moved.field)
        return stage.differ(sample.batch.data[moved.field.name].reshape(-1)[sources], stage.actual).sum(
            axis=1
        ) * inside, inside
    read, inside = _as_read(sample, rows, moved)
    return np.sum([Stage(read, field).wrong.sum(axis=1) for field in fields], axis=0), inside


def _find(sample: Sample, field: Field, results: list[Field]) -> tuple[Misplacement, Array, Array] | None:
    """The misplacement of a field that mends most on some vectors, if it mends nearly as much on the others.

    With it come the vectors that it mends, and those that it cannot follow.
    """
    stages = [Stage(sample, result) for result in results]
    before = np.sum([s.differ(sample.batch.data[s.field.name], s.actual).sum(axis=1) for s in stages], axis=0)
    failing, everything = np.flatnonzero(before), np.arange(len(sample))
    if (~sample.facts["asked"][failing]).sum() < 16:  # like vectors lie side by side, so a few fit by chance
        return None
    rows = failing[::2][thin((len(failing) + 1) // 2, max(_SCREENED // sample.batch.signature.lanes, 64))]
    passing = np.flatnonzero((before == 0) & sample.facts["usable"])
    rows, scores = np.union1d(rows, passing[thin(len(passing), len(rows))]), []
    for moved in _misplacements(sample, field):
        left, inside = _wrong(sample, rows, moved, results)
        scores.append((left.sum() + before[rows][~inside].sum() / 4, moved))
    score, moved = min(scores, key=lambda pair: pair[0])
    if 4 * score >= before[rows].sum():
        return None
    left, inside = _wrong(sample, everything, moved, results)
    others = np.setdiff1d(np.flatnonzero(inside & ~sample.facts["asked"]), rows)
    if 8 * left[others].sum() >= before[others].sum() or left[inside & (before == 0)].any():
        return None
    return moved, (before > 0) & (left < before), ~inside


def _put_back(sample: Sample, moved: Misplacement) -> Sample:
    """The sample with a result where it belongs. What the target never gave is taken as right."""
    sources, inside = moved.sources(sample, np.arange(len(sample)))
    name, inside = moved.field.name, inside & sample.facts["usable"]
    expected, given = sample.batch.data[name], sample.actual[name]
    placed, off = expected.copy(), (expected.reshape(-1)[sources] != given) & inside[:, None]
    placed.reshape(-1)[sources[off]] = given[off]
    return dataclasses.replace(sample, actual=sample.actual | {name: placed})


def align(sample: Sample, fields: list[Field]) -> tuple[Sample, list[tuple[Misplacement, Array]]]:
    """The sample with all in its place, and each misplacement with the vectors that it mends."""
    signature, found = sample.batch.signature, []
    for field in fields:
        if field.per != "tensor" and (result := _find(sample, field, [field])):
            moved, mended, lost = result
            sample = _put_back(sample, moved)
            found.append((moved, mended | (lost & sample.facts["failing"])))
    results = [field for field in fields if field in signature.results]
    # An operand may be read from the wrong place, and so may the scale that the elements meet.
    read = [*signature.operands, *(field for field in results if field.per == "block")]
    for field in read if signature.op.traced and not found else ():
        if field.per != "tensor" and (result := _find(sample, field, [r for r in results if r != field])):
            moved, mended, lost = result
            sample, _ = _as_read(sample, np.arange(len(sample)), moved)
            return sample, [
                (dataclasses.replace(moved, read=True), mended | (lost & sample.facts["failing"]))
            ]
    return sample, found

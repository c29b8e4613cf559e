"""Finding which other order a target's results, or the operands that it read, are in."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...floats import Array, widen
from ...reference.blocks import block_amax
from ...vectors.batch import STAGES
from ...vectors.patterns import thin
from ...vectors.signature import Field
from ..sample import Sample, Stage
from .orders import Order, block_orders, element_orders, skips, slipped_orders

_SCREENED, _GLANCED = 2**13, 2**9  # elements
_FINALISTS = 12

# Where an order acts: on the way out of the target, on the way in, both, or on the way into amax alone.
Way = Literal["out", "in", "both", "amax"]


@dataclass(frozen=True)
class Misplacement:
    """A field whose entries come from other places. `by_lane` orders count elements, and others vectors.

    exact: it is one of many that are much alike, so it may leave no result wrong.
    """

    words: str  # follow the field's name
    field: Field
    order: Order
    by_lane: bool = False
    way: Way = "out"
    exact: bool = False

    @property
    def read(self) -> bool:
        return self.way != "out"

    def sources(self, sample: Sample, rows: Array) -> tuple[Array, Array]:
        """For these rows: the flat index that each lane comes from, and whether all lie in the call."""
        facts = {name: sample.facts[name][rows, None] for name in ("index", "count", "across", "vector")}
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


Found = list[tuple[Misplacement, Array]]


def _misplacements(sample: Sample, field: Field, way: Way, first: int) -> list[Misplacement]:
    """`first` is the place in the run of the first vector that is wrong."""
    signature, gridded = sample.batch.signature, bool(sample.facts["across"].max() > 1)
    by_lane = field.per == "element" and field.lanes > 1 and len(signature.shape) == 1
    orders = [(order, False) for order in block_orders(gridded) if way != "amax"]
    orders += [(order, False) for order in skips(first) if not gridded and first and way in ("in", "out")]
    orders += [(order, True) for order in (element_orders(field.lanes) if by_lane else ())]
    found = [Misplacement(words, field, order, lanes, way) for (words, order), lanes in orders]
    if gridded and (by_lane or field.per == "block"):
        slipped = slipped_orders(signature.shape[-1], by_lane)
        found += [Misplacement(words, field, order, by_lane, way, exact=True) for words, order in slipped]
    return found


def _as_read(sample: Sample, rows: Array, moved: Misplacement, sources: Array, inside: Array) -> Sample:
    """These rows with a field as the target read it. Only those `inside` could be followed."""
    few, field = sample.take(rows), moved.field
    few, read = few.using(few.facts["usable"] & inside), sample.batch.data[field.name].reshape(-1)[sources]
    if moved.way == "amax":
        return dataclasses.replace(few, given=few.given | {"a": block_amax(widen(field.typed(read)))})
    if field in sample.batch.signature.results:
        return dataclasses.replace(few, given=few.given | {STAGES[field.name]: field.typed(read)})
    batch, actual = dataclasses.replace(few.batch, data=few.batch.data | {field.name: read}), dict(few.actual)
    for name, patterns in sample.actual.items() if moved.way == "both" else ():
        actual[name] = patterns.reshape(-1)[sources] if patterns.shape[1] == field.lanes else actual[name]
    return dataclasses.replace(few, batch=batch, actual=actual)


def _wrong(
    sample: Sample, rows: Array, options: list[Misplacement], fields: list[Field]
) -> tuple[Array, Array]:
    """For each misplacement and row: how many results are still wrong, and whether it could be followed."""
    sources, inside = map(
        np.concatenate, zip(*(moved.sources(sample, rows) for moved in options), strict=True)
    )
    moved, rows = options[0], np.tile(rows, len(options))
    if moved.way == "out":
        stage, due = Stage(sample.take(rows), moved.field), sample.batch.data[moved.field.name]
        left = stage.differ(due.reshape(-1)[sources], stage.actual).sum(axis=1) * inside
    else:
        read = _as_read(sample, rows, moved, sources, inside)
        left = np.sum([Stage(read, field).wrong.sum(axis=1) for field in fields], axis=0)
    return left.reshape(len(options), -1), inside.reshape(len(options), -1)


def _find(sample: Sample, field: Field, way: Way, results: list[Field]) -> tuple[Misplacement, Array] | None:
    """The misplacement of a field that mends most on some vectors, if it mends nearly as much on the others.

    With it come the failing vectors that it mends or cannot follow.
    """
    stages = [Stage(sample, result) for result in results]
    before = np.sum([s.differ(sample.batch.data[s.field.name], s.actual).sum(axis=1) for s in stages], axis=0)
    failing, lanes = np.flatnonzero(before), sample.batch.signature.lanes
    if (~sample.facts["asked"][failing]).sum() < 16:  # like vectors lie side by side, so a few fit by chance
        return None
    passing = np.flatnonzero((before == 0) & sample.facts["usable"])
    options = _misplacements(sample, field, way, int(sample.facts["vector"][failing[0]]))
    if not options:
        return None
    for count in (max(_GLANCED // lanes, 16), max(_SCREENED // lanes, 64)):
        rows = failing[::2][thin((len(failing) + 1) // 2, count)]
        rows = np.union1d(rows, passing[thin(len(passing), len(rows))])
        left, inside = _wrong(sample, rows, options, results)
        scores = left.sum(axis=1) + (before[rows] * ~inside).sum(axis=1) / 4
        if scores.min() * (4 if len(options) <= _FINALISTS else 2) >= before[rows].sum():
            return None
        moved = options[scores.argmin()]
        options = [options[n] for n in np.sort(np.argsort(scores, kind="stable")[:_FINALISTS])]
    [left], [inside] = _wrong(sample, np.arange(len(sample)), [moved], results)
    others = np.setdiff1d(np.flatnonzero(inside & ~sample.facts["asked"]), rows)
    if 8 * left[others].sum() >= before[others].sum() or left[inside & (before == 0)].any():
        return None
    if moved.exact and (left.any() or 2 * (before[inside] > 0).sum() < len(failing)):
        return None
    if moved.exact and way == "out" and not _leaves_its_block(*moved.sources(sample, np.arange(len(sample)))):
        return None  # the lanes of one block have plainer words
    return moved, (before > 0) & (left < before) | ~inside & sample.facts["failing"]


def _put_back(sample: Sample, moved: Misplacement) -> Sample:
    """The sample with a result where it belongs. What the target never gave is taken as right."""
    sources, inside = moved.sources(sample, np.arange(len(sample)))
    name, inside = moved.field.name, inside & sample.facts["usable"]
    expected, given = sample.batch.data[name], sample.actual[name]
    placed, off = expected.copy(), (expected.reshape(-1)[sources] != given) & inside[:, None]
    placed.reshape(-1)[sources[off]] = given[off]
    return dataclasses.replace(sample, actual=sample.actual | {name: placed})


def _without_overwritten(sample: Sample, sources: Array) -> Sample:
    """Where several lanes are written to one place, any of them may be the last. So one right one will do."""
    for field in sample.batch.signature.results:
        if field.per == "element" and field.name in sample.actual:
            stage, size = Stage(sample, field), sources.size
            right = ~stage.wrong & sample.facts["usable"][:, None]
            shared = (
                np.bincount(sources[right | ~sample.facts["usable"][:, None]], minlength=size)[sources] > 0
            )
            actual = np.where(shared, stage.reference[1], stage.actual)
            sample = dataclasses.replace(sample, actual=sample.actual | {field.name: actual})
    return sample


def _leaves_its_block(sources: Array, inside: Array) -> bool:
    """Whether a lane comes from another block. If none does, amax may only be missing a lane."""
    return bool((sources // sources.shape[1] != np.arange(len(sources))[:, None])[inside].any())


def _rest_is_blank(sample: Sample, sources: Array) -> bool:
    """Whether the places that an order never writes all hold one pattern."""
    unwritten = np.bincount(sources.ravel(), minlength=sources.size).reshape(sources.shape) == 0
    lost = (~sources.any(axis=1)).sum() * sources.shape[1]  # by vectors that reach out of their call
    held = [patterns[unwritten] for patterns in sample.actual.values() if patterns.shape == sources.shape]
    return all(len(each) - np.unique_counts(each).counts.max(initial=0) <= lost for each in held)


def _misread(sample: Sample, results: list[Field]) -> Iterator[tuple[Sample, Found, bool]]:
    """Each order in which a field may have been read, and whether it must account for everything.

    An operand may be read from the wrong place, and so may the scale that the elements meet.
    """
    signature, rows = sample.batch.signature, np.arange(len(sample))
    scales, chief = [field for field in results if field.per == "block"], signature.operands[0]
    tries: list[tuple[Field, Way, list[Field]]] = [
        (field, "in", [r for r in results if r != field])
        for field in (*signature.operands, *scales)
        if field.per != "tensor"
    ]
    tries += [(chief, "both", scales or results), (chief, "amax", scales)] * (chief.lanes > 1)
    for field, way, judged in tries:
        if judged and (result := _find(sample, field, way, judged)):
            moved, mended = result
            sources, inside = moved.sources(sample, rows)
            read = _as_read(sample, rows, moved, sources, inside)
            if way == "in":
                yield read, [result], False
            elif _leaves_its_block(sources, inside) and (way == "amax" or _rest_is_blank(sample, sources)):
                read = _without_overwritten(read, sources) if way == "both" else read
                yield read, [(moved, mended | sample.facts["failing"])], True


def align(sample: Sample, fields: list[Field]) -> tuple[Sample, Found]:
    """The sample with all in its place, and each misplacement with the vectors that it mends."""
    signature, placed, found = sample.batch.signature, sample, []
    for field in fields:
        if field.per != "tensor" and (result := _find(placed, field, "out", [field])):
            placed = _put_back(placed, result[0])
            found.append(result)
    results = [field for field in fields if field in signature.results]

    def is_right(one: Sample) -> bool:
        return not any(Stage(one, field).wrong.any() for field in results)

    if not signature.op.traced or (found and is_right(placed)):
        return placed, found
    for read, misread, must_be_whole in _misread(sample, results):
        if found and misread[0][0].field in results:
            continue  # whether the elements met a misplaced scale is for the stages to say
        if not (found or must_be_whole) or is_right(read):
            return read, misread
    return placed, found

"""Finding the accumulator that gives a target's answers, one field at a time.

The directed vectors are sparse, so each depends on few fields, and a field that comes nearer its true value
gets more of them right. The search works on a few hundred vectors, and takes in others as they refute it.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from ...accumulators import Accumulator, accumulators
from ...accumulators.accumulator import ARITHMETIC, CHOICES, DEFAULTS, RANGES, SWITCHES
from ...accumulators.inputs import TF32
from ...errors import RefquantError
from ...floats import FLOAT_TYPES, Array, Arrays
from ...reference.units import Unit
from ...vectors.patterns import thin
from ...vectors.products import results
from ...vectors.products.drafts import product_range
from ...vectors.products.signature import DotSignature
from ...vectors.stream import batches

# The fields of §7.1, and whether float32 is cut to tf32.
Fields: TypeAlias = dict[str, Any]
FITTED = (*ARITHMETIC, TF32)

_ORDER = tuple(dict.fromkeys(["keep", "rounding", "bits", "step", "promote", "kind", *FITTED]))
_ELEMENTS = 2**15  # of the vectors that a search starts on
_HIDING = (("rounding", "keep"), ("bits", "floor"), ("bits", "keep"), ("group", "bits"), ("promote", "step"))
_TO_UNDO = (("floor", "group", "keep"), ("flush", "widen", "floor"), ("promote", "reorder"))
_NEAR = (1, -1, 2, -2, 4, -4, 8, -8, 16, -16)
_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096)


@dataclass(frozen=True, eq=False)
class Observed:
    """Vectors, and the bits that a target gave. `by_value` overlooks signs of zeros and bits of NaNs."""

    signature: DotSignature
    operands: Arrays
    answers: Array
    by_value: bool = False
    make_unit: Callable[..., Unit] = Unit

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: Array) -> "Observed":
        operands = {name: array[rows] for name, array in self.operands.items()}
        return dataclasses.replace(self, operands=operands, answers=self.answers[rows])

    def joined(self, other: "Observed") -> "Observed":
        operands = {
            name: np.concatenate([array, other.operands[name]]) for name, array in self.operands.items()
        }
        return dataclasses.replace(
            self, operands=operands, answers=np.concatenate([self.answers, other.answers])
        )

    @cached_property
    def _solver(self) -> results.Solver:
        return results.Solver(self.signature, self.operands, self.make_unit)

    def predict(self, unit: Accumulator | None = None) -> Array:
        if self.signature.sum_bits:
            return results.expected(self.signature, self.operands)["sum"][:, 0]
        return self._solver.values(unit)

    def differs(self, predicted: Array) -> Array:
        differs: Array = predicted != self.answers
        if self.by_value:
            ours, theirs = map(self.signature.results[0].values, (predicted, self.answers))
            differs &= (ours != theirs) & ((ours == ours) | (theirs == theirs))
        return differs

    def misses(self, unit: Accumulator) -> Array:
        return self.differs(self.predict(unit))


def fields_of(unit: Accumulator) -> Fields:
    return unit.arithmetic() | {TF32: unit.truncates_to_tf32}


def as_unit(fields: Fields, signature: DotSignature) -> Accumulator | None:
    """The record with those of these fields that have a use, if it is valid and takes the operands."""
    own = dict(fields)
    inputs = (TF32, *(s.element for s in signature.sides if s.element != "float32")) if own.pop(TF32) else ()
    if own["kind"] == "late":
        own |= {"bits": min(own["bits"] or 24, 30), "step": own["step"] or min(signature.lanes, 1024)}
    else:
        own |= {"lanes": 1} | ({"bits": None} if own["kind"] == "tree" else {})
    if own["kind"] == "late" and signature.unit_output != "float32":
        return None
    if own["kind"] != "fused" or own["bits"] is None:
        own |= {"floor": None, "group": 1}
    return _record(tuple(own.items()), inputs, signature if own["group"] > 1 else None)


@lru_cache(maxsize=2**14)
def _record(
    fields: tuple[Any, ...], inputs: tuple[Any, ...], signature: DotSignature | None
) -> Accumulator | None:
    """Only groups are particular about their operands. `signature` is for them."""
    try:
        unit = Accumulator("measured", inputs=inputs, **dict(fields))
        return signature.row_of(unit) if signature else unit
    except RefquantError:
        return None


def other_values(name: str, fields: Fields, signature: DotSignature) -> list[Any]:
    """What to try for one field: values near its own, and a few that are spread over its range."""
    now, lanes = fields[name], signature.lanes
    precision, emax = FLOAT_TYPES[signature.unit_output]
    if name in CHOICES:
        return [value for value in CHOICES[name] if value != now]
    if name == TF32:
        return [not now] * any(side.element == "float32" for side in signature.sides)
    if name in SWITCHES:
        return [not now]
    spread: Sequence[int | None] = {
        "step": [None, *(n for n in _LENGTHS if n < lanes)],
        "promote": [None, lanes, *(n for n in _LENGTHS if n < lanes), *(lanes // n for n in (2, 3, 4, 6, 8))],
        "bits": [None, 4, 8, 13, 18, 22, 24, 26, 30, 36, 44, 56],
        "floor": [None, *(1 - emax + n for n in (-24, -12, -6, 0, 8, 16)), *range(-96, 33, 16)],
        "keep": [None, *range(1, precision)],
        "group": [1, 2, 4, 8, 16, 32],
        "lanes": [1, 2],
    }[name]
    unit = fields["group"] if name in ("step", "promote") else 1
    near = [now + unit * n for n in _NEAR] if now is not None and name != "group" else []
    low, high = RANGES[name]
    high = {"step": lanes - 1, "promote": lanes, "keep": precision - 1}.get(name, high)
    return [v for v in dict.fromkeys([*near, *spread]) if v != now and (v is None or low <= v <= high)]


def listed_rows(signature: DotSignature) -> Iterator[Accumulator]:
    """The row of each unit of the catalog that takes these operands."""
    for unit in accumulators().values():
        try:
            yield signature.row_of(unit)
        except RefquantError:
            continue


def neighbours(unit: Accumulator, signature: DotSignature) -> list[Accumulator]:
    """The catalog's records and those that differ in one field, but for floors that nothing can reach."""
    fields, lowest = fields_of(unit), product_range(signature)[0]
    near = [fields | {name: value} for name in FITTED for value in other_values(name, fields, signature)]
    near = [each for each in near if each["floor"] in (None, unit.floor) or each["floor"] > lowest]
    found = (as_unit(each, signature) for each in [*map(fields_of, listed_rows(signature)), *near])
    return [other for other in dict.fromkeys(found) if other and fields_of(other) != fields]


def _other_kinds(fields: Fields, signature: DotSignature) -> Iterator[Fields]:
    """Starting points that no change of one field leads to."""
    for promote in dict.fromkeys([fields["promote"], None, signature.lanes]):
        for step in dict.fromkeys([fields["step"], 8, 1]):
            for kind, bits in (
                ("fused", fields["bits"] or 24),
                ("late", 24),
                ("tree", None),
                ("fused", None),
            ):
                yield fields | {"kind": kind, "bits": bits, "step": step, "promote": promote}


@dataclass
class Search:
    """`effort` bounds the work, in units of about a microsecond. It is counted, so that results repeat."""

    pool: Observed
    names: Sequence[str] = FITTED
    effort: float = 8e6
    thorough: bool = True  # start anew from other kinds of unit, even if few answers are missed

    def __post_init__(self) -> None:
        self.rows, self.scores = np.empty(0, np.int64), dict[Accumulator, int]()
        self.some = self.pool.take(self.rows)

    def _take_in(self, wanted: Array, share: float) -> None:
        count = max(int(share * min(_ELEMENTS // self.pool.signature.lanes, 512)), int(share * 64))
        rows = np.flatnonzero(wanted)
        self.rows = np.union1d(self.rows, rows[thin(len(rows), count)])
        self.some, self.scores = self.pool.take(self.rows), {}

    def _misses(self, unit: Accumulator, observed: Observed) -> Array:
        lanes = observed.signature.lanes
        steps = lanes // min(unit.step or lanes, unit.promote or lanes) + 2
        self.effort -= steps * (80 if unit.kind == "fused" else 200) + 0.05 * lanes * len(observed)
        return observed.misses(unit)

    def _score(self, unit: Accumulator) -> int:
        if unit not in self.scores:
            self.scores[unit] = int(self._misses(unit, self.some).sum())
        return self.scores[unit]

    def _best(self, unit: Accumulator, changes: Iterator[Fields]) -> Accumulator:
        for fields in changes:
            if not self._score(unit) or self.effort < 0:
                break
            other = as_unit(fields, self.pool.signature)
            unit = other if other and self._score(other) < self._score(unit) else unit
        return unit

    def _values(self, fields: Fields, name: str) -> Iterator[Fields]:
        return (fields | {name: value} for value in other_values(name, fields, self.pool.signature))

    def _descend(self, unit: Accumulator, names: Sequence[str] = _ORDER) -> Accumulator:
        before = None
        while before != unit:
            before = unit
            for name in (name for name in names if name in self.names):
                unit = self._best(unit, self._values(fields_of(unit), name))
        return unit

    def _pairs(self, fields: Fields) -> Iterator[Fields]:
        """For fields that hide each other: a change of one, with the best value of the other."""
        for one, other in (pair for pair in _HIDING if set(pair) <= set(self.names)):
            changed = (as_unit(each, self.pool.signature) for each in list(self._values(fields, one))[:6])
            for unit in filter(None, changed):
                yield fields_of(self._descend(unit, [other]))

    def _escape(self, unit: Accumulator, misses: Array) -> Accumulator:
        """A better record than one that no single change improves, or else that one."""
        better = self._best(unit, self._pairs(fields_of(unit)))
        if better != unit or "kind" not in self.names or not (self.thorough or misses.mean() > 0.2):
            return better
        signature, fields = self.pool.signature, fields_of(unit)
        undone = (fields | {n: PLAIN[n] for n in names} for names in _TO_UNDO)
        starts = filter(
            None, (as_unit(each, signature) for each in (*undone, *_other_kinds(fields, signature)))
        )
        for start in sorted(dict.fromkeys(starts), key=self._score):
            if (
                start != unit
                and self.effort > 0
                and self._score(found := self._descend(start)) < self._score(unit)
            ):
                return found
        return unit

    def run(self, starts: Sequence[Accumulator]) -> tuple[Accumulator, Array]:
        """The best record that it finds from the best of `starts`, and the vectors that it misses."""
        units = list(filter(None, (as_unit(fields_of(start), self.pool.signature) for start in starts)))
        misses = self._misses(units[0], self.pool)
        if not misses.any():
            return units[0], misses
        self._take_in(misses, 0.4)
        self._take_in(~misses, 0.3)
        unit = min(units, key=self._score)
        while True:
            unit = self._descend(unit)
            misses = self._misses(unit, self.pool)
            unseen = misses.copy()
            unseen[self.rows] = False
            if not misses.any() or self.effort < 0:
                return unit, misses
            if unseen.any() and self._score(unit) < len(self.rows) // 8:
                self._take_in(unseen, 0.25)
            elif unit == (unit := self._escape(unit, misses)):
                return unit, misses


Fits: TypeAlias = Callable[[Accumulator], bool]


def fits_all(pools: Sequence[Observed]) -> Fits:
    """Whether a record gives every answer. The vectors that have refuted one are tried first."""
    telling: list[Observed] = []

    def fits(unit: Accumulator) -> bool:
        if any(few.misses(unit).any() for few in telling[-4:]):
            return False
        for pool in pools:
            if (misses := pool.misses(unit)).any():
                telling.append(pool.take(np.flatnonzero(misses)[thin(int(misses.sum()), 24)]))
                return False
        return True

    return fits


def alike(one: Accumulator, other: Accumulator, signature: DotSignature) -> bool:
    """Whether two records are one unit at this length, as far as the first's own vectors can tell."""
    aimed = dataclasses.replace(signature, accumulator=one)
    return all(
        (results.values(aimed, batch.data, other) == batch.data["values"][:, 0]).all()
        for batch in batches(aimed)
    )


def simplest(unit: Accumulator, base: Fields, signature: DotSignature, fits: Fits) -> Accumulator:
    """`unit`, with each field as in `base` unless the answers rule that out."""
    before = None
    while before != unit:
        before = unit
        for name in FITTED[::-1]:
            other = as_unit(fields_of(unit) | {name: base[name]}, signature)
            unit = other if other and other != unit and fits(other) else unit
    return unit


def fitting_range(unit: Accumulator, name: str, signature: DotSignature, fits: Fits) -> tuple[int, int]:
    """The values around a field's own that give every answer too."""

    def end(direction: int) -> int:
        value: int = getattr(unit, name)
        stride = 1
        while stride:
            other = as_unit(fields_of(unit) | {name: value + direction * stride}, signature)
            if other and getattr(other, name) == value + direction * stride and fits(other):
                value, stride = value + direction * stride, stride * 2
            else:
                stride //= 2
        return value

    return end(-1), end(1)


PLAIN: Fields = {name: DEFAULTS[name] for name in ARITHMETIC} | {TF32: False}

"""Deciding how each vector of a batch differs from what was expected."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..errors import InvalidValueError, check_choice, check_integer
from ..floats import Array, Arrays, bits_of
from ..vectors.batch import Batch
from ..vectors.signature import Field, Signature
from .waivers import Waiver


class TargetFailure(Exception):
    """The target did something other than answer. After a `fatal` failure it is not asked again."""

    def __init__(self, message: str, fatal: bool = False) -> None:
        super().__init__(message, fatal)
        self.message, self.fatal = message, fatal


# A batch's results and its masks of x and z digits, or why there are none.
Answer: TypeAlias = tuple[Arrays, Arrays] | TargetFailure


class Verdict(IntEnum):
    """A vector gets the highest verdict among its lanes that fail or, if none does, among all."""

    PASSED = 0
    SAME_VALUE = 1  # the sign of zero, or another NaN code
    OPEN_CHOICE = 2  # a block that is not finite, or a zero block's scale
    WRONG = 3

    @property
    def key(self) -> str:
        return self.name.lower()


ACCEPTABLE = {"same-value": Verdict.SAME_VALUE, "open": Verdict.OPEN_CHOICE}
STANDARDS = ("mx-1.0", "mx-1.1")


@dataclass(frozen=True)
class Rules:
    """What a run counts against its target. `accept` holds keys of ACCEPTABLE; with none, a run is strict."""

    accept: tuple[str, ...] = ()
    standard: str = "mx-1.0"
    ulps: int = 0
    waivers: tuple[Waiver, ...] = ()
    limit: int = 20  # of mismatches to list
    bound: int | None = None  # §7.12

    def __post_init__(self) -> None:
        for kind in self.accept:
            check_choice("kind of difference to accept", kind, ACCEPTABLE)
        check_choice("standard", self.standard, STANDARDS)
        check_integer("limit", self.limit, 0)
        check_integer("ulps", self.ulps, 0, 2**32)
        if self.bound is not None:
            check_integer("bound", self.bound, 1, 255)

    def check(self, signature: Signature) -> None:
        """Refuse a tolerance for results that have one right answer."""
        if not signature.op.multiplies or signature.results[0].kind is None:
            what = "an integer sum" if signature.op.multiplies else signature.op.name
            for name, value in (("ulps", self.ulps), ("bound", self.bound)):
                if value:
                    raise InvalidValueError(
                        f"--{name} {value} is for dot products that round; {what} has one right answer"
                    )

    def fails(self, verdict: Verdict) -> bool:
        return verdict != Verdict.PASSED and verdict not in map(ACCEPTABLE.get, self.accept)

    @cached_property
    def failing(self) -> Array:
        """`fails` as a table, by verdict."""
        return np.array(list(map(self.fails, Verdict)))


LENIENT = tuple(ACCEPTABLE)


def in_step_order(names: Iterable[str]) -> list[str]:
    """Fields as they are worked out. A wrong one explains wrong ones after it, so it is the one to show."""
    early: tuple[str, ...] = (
        "transformed",
        "amax",
        "minimum",
        "maximum",
        "extreme",
        "global",
        "choice",
        "scales",
    )
    early += ("zero_points", "scaled", "codes")
    return sorted(names, key=lambda name: early.index(name) if name in early else len(early))


def checked_outputs(batch: Batch, actual: Mapping[str, Array]) -> Arrays:
    """`actual` as unsigned patterns shaped like the batch's own, or an error that says what is amiss."""
    fields, found = batch.signature.fields, {}
    for field in batch.signature.results:
        if field.name not in actual:
            raise InvalidValueError(f"the results have no {field.name}")
    for name, given in actual.items():
        if name not in batch.data:
            raise InvalidValueError(f"there is no {name} to compare with")
        field, array = fields[name], np.asarray(given)
        if isinstance(field.kind, np.dtype) and array.dtype == field.kind:
            array = bits_of(array)
        if array.dtype.kind not in "iu" + "O" * (field.bits > 64):
            raise InvalidValueError(
                f"{name} has the type {array.dtype}, and should be {field.bits}-bit patterns"
            )
        if array.size != batch.data[name].size:
            raise InvalidValueError(
                f"{name} has {array.size} elements, and should have {batch.data[name].size}"
            )
        if array.size and (array.dtype.kind == "i" or 8 * array.itemsize > field.bits):
            low, high = int(array.min()), int(array.max())
            if low < 0 or high >> field.bits:
                raise InvalidValueError(
                    f"{name} holds {low if low < 0 else high}, which is not {field.bits} bits"
                )
        found[name] = array.astype(field.storage, copy=False).reshape(batch.data[name].shape)
    return found


def ordinals(patterns: Array) -> Array:
    """The floats' numbers in order, with both zeros as one (§6.6)."""
    bits, sign = patterns.astype(np.int64), 1 << 8 * patterns.itemsize - 1
    return np.where(bits & sign, sign - bits, bits)


def _by_value(field: Field, expected: Array, actual: Array, ulps: int) -> Array:
    wanted, got = field.values(expected), field.values(actual)
    with np.errstate(invalid="ignore"):
        same = (wanted == got) | ((wanted != wanted) & (got != got))
    verdicts: Array = np.where(same, np.uint8(Verdict.SAME_VALUE), np.uint8(Verdict.WRONG))
    verdicts[expected == actual] = Verdict.PASSED
    if ulps and field.kind is not None:  # §6.6
        near = (
            np.isfinite(wanted) & np.isfinite(got) & (np.abs(ordinals(expected) - ordinals(actual)) <= ulps)
        )
        verdicts[near | same] = Verdict.PASSED
    return verdicts


@dataclass(frozen=True)
class Judgement:
    """verdicts: one for each vector. rows: the vectors that differ. lanes: each field's verdicts in those.

    needs: for each kind of difference that can be accepted, the `rows` in which no other kind will do.
    """

    verdicts: Array
    rows: Array
    lanes: Arrays
    needs: dict[Verdict, Array]


def judge(batch: Batch, actual: Mapping[str, Array], unknown: Mapping[str, Array], rules: Rules) -> Judgement:
    """Compare outputs that `checked_outputs` has passed. A lane with an unknown digit is always wrong."""
    differs = np.zeros(len(batch), bool)
    for name, array in actual.items():
        lanes = (array != batch.data[name]) | unknown.get(name, False)
        if lanes.any():
            differs |= lanes.any(axis=1)
    rows, ranks, by_field = np.flatnonzero(differs), np.zeros(len(batch), np.uint8), {}
    rank = np.arange(len(Verdict), dtype=np.uint8) + rules.failing.astype(np.uint8) * len(Verdict)
    # The same value where any is allowed counts as whichever of the two is accepted.
    open_from = Verdict.SAME_VALUE if set(rules.accept) == {"open"} else Verdict.WRONG
    few, needs = batch.take(rows), {verdict: np.zeros(len(rows), bool) for verdict in ACCEPTABLE.values()}
    for name, array in actual.items() if len(rows) else ():
        field = batch.signature.fields[name]
        lanes = _by_value(field, few.data[name], array[rows], rules.ulps)
        lanes[batch.signature.op.tolerated(few, field, array[rows], rules.bound)] = Verdict.PASSED
        left_open = batch.signature.op.left_open(few, field, array[rows], rules.standard)
        left_open = left_open.reshape(len(rows), -1)
        needs[Verdict.SAME_VALUE] |= ((lanes == Verdict.SAME_VALUE) & ~left_open).any(axis=1)
        needs[Verdict.OPEN_CHOICE] |= ((lanes == Verdict.WRONG) & left_open).any(axis=1)
        lanes[(lanes >= open_from) & left_open] = Verdict.OPEN_CHOICE
        if name in unknown:
            unread = batch.signature.op.tolerated(few, field, array[rows], None)[:, None]
            lanes[unknown[name][rows] & ~unread] = Verdict.WRONG
        ranks[rows] = np.maximum(ranks[rows], rank[lanes].max(axis=1))
        by_field[name] = lanes
    return Judgement(ranks % len(Verdict), rows, by_field, needs)

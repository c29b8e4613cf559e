"""Deciding how each vector of a batch differs from what was expected."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from ..errors import InvalidValueError
from ..floats import MAGNITUDE, SIGN, Array, Arrays, bits_of
from ..vectors.batch import Batch
from ..vectors.signature import Field


class TargetFailure(Exception):
    """The target did something other than answer. After a `fatal` failure it is not asked again."""

    def __init__(self, message: str, fatal: bool = False) -> None:
        super().__init__(message, fatal)
        self.message, self.fatal = message, fatal


# A batch's results and its masks of x and z digits, or why there are none.
Answer: TypeAlias = tuple[Arrays, Arrays] | TargetFailure


class Verdict(IntEnum):
    """A vector gets the highest verdict among its lanes."""

    PASSED = 0
    SAME_VALUE = 1  # the sign of zero, or another NaN code
    OPEN_CHOICE = 2  # a block that is not finite, or a zero block's scale
    WRONG = 3

    @property
    def key(self) -> str:
        return self.name.lower()


def in_step_order(names: Iterable[str]) -> list[str]:
    """Fields as they are worked out. A wrong one explains wrong ones after it, so it is the one to show."""
    early = ("amax", "global", "scales", "scaled", "codes")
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
        if array.dtype.kind not in "iu":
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


def _ordinals(values: Array) -> Array:
    bits = values.view(np.uint32).astype(np.int64)
    return np.where(bits & SIGN, -(bits & MAGNITUDE), bits)


def _by_value(field: Field, expected: Array, actual: Array, ulps: int) -> Array:
    wanted, got = field.values(expected), field.values(actual)
    with np.errstate(invalid="ignore"):
        same = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
    verdicts: Array = np.where(same, np.uint8(Verdict.SAME_VALUE), np.uint8(Verdict.WRONG))
    verdicts[expected == actual] = Verdict.PASSED
    if ulps:  # §6.6
        near = np.isfinite(wanted) & np.isfinite(got) & (np.abs(_ordinals(wanted) - _ordinals(got)) <= ulps)
        verdicts[near | same] = Verdict.PASSED
    return verdicts


@dataclass(frozen=True)
class Judgement:
    """verdicts: one for each vector. rows: the vectors that differ. lanes: each field's verdicts in those."""

    verdicts: Array
    rows: Array
    lanes: Arrays


def judge(
    batch: Batch, actual: Mapping[str, Array], unknown: Mapping[str, Array], ulps: int = 0
) -> Judgement:
    """Compare outputs that `checked_outputs` has passed. A lane with an unknown digit is always wrong."""
    differs = np.zeros(len(batch), bool)
    for name, array in actual.items():
        lanes = (array != batch.data[name]) | unknown.get(name, False)
        if lanes.any():
            differs |= lanes.any(axis=1)
    rows, verdicts, by_field = np.flatnonzero(differs), np.zeros(len(batch), np.uint8), {}
    if len(rows):
        few = batch.take(rows)
        for name, array in actual.items():
            field = batch.signature.fields[name]
            lanes = _by_value(field, few.data[name], array[rows], ulps)
            left_open = batch.signature.op.left_open(few, field, array[rows])[:, None]
            lanes[(lanes == Verdict.WRONG) & left_open] = Verdict.OPEN_CHOICE
            if name in unknown:
                lanes[unknown[name][rows]] = Verdict.WRONG
            verdicts[rows] = np.maximum(verdicts[rows], lanes.max(axis=1))
            by_field[name] = lanes
    return Judgement(verdicts, rows, by_field)

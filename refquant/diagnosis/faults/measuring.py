"""What the faults that are measured from a target's answers share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...floats import Array
from ...formats import Format
from ...reference.trace import Trace
from ...vectors.signature import Field
from ..conditions import cast_of
from ..sample import Stage, plain_name

LISTED = 4  # the most entries of a table that still read as a cause


@dataclass(frozen=True, eq=False)
class Measurements:
    """A stage, the trace and the patterns of the best model so far, and where those are `wrong`."""

    stage: Stage
    run: Trace
    predicted: Array
    wrong: Array

    @property
    def field(self) -> Field:
        return self.stage.field

    @property
    def noun(self) -> str:
        """What one result is called."""
        return plain_name(self.field).removesuffix("s")

    @property
    def sign_bit(self) -> int:
        """That of the field's patterns, or 0 if they have none."""
        if isinstance(kind := self.field.kind, Format):
            return 0 if kind.is_integer else kind.sign_bit
        return 0 if kind is None else 1 << (self.field.bits - 1)

    @cached_property
    def cast(self) -> tuple[str, Format] | None:
        """The stage that is rounded to give the field, and the format, if the field holds its codes."""
        return cast_of(self.stage) if isinstance(self.field.kind, Format) else None

    @cached_property
    def given(self) -> Array:
        """The target's patterns where they are wrong."""
        return self.stage.actual[self.wrong]

    @cached_property
    def due(self) -> Array:
        """The model's patterns there."""
        return self.predicted[self.wrong]

    @cached_property
    def usable(self) -> Array:
        return np.broadcast_to(self.stage.sample.facts["usable"][:, None], self.wrong.shape)


def commonest(values: Array, count: int = 1) -> list[int]:
    """The values that occur most often."""
    found, counts = np.unique(values, return_counts=True)
    most: list[int] = found[np.argsort(-counts, kind="stable")[:count]].tolist()
    return most


def lookup(keys: Array, values: Array) -> tuple[Array, Array] | None:
    """The distinct keys and the value of each, if none has two."""
    distinct, first, back = np.unique(keys, return_index=True, return_inverse=True)
    return (distinct, values[first]) if len(keys) and (values[first][back] == values).all() else None


def simplest(low: float, high: float) -> float:
    """The number with the fewest bits from `low` to `high`, which are positive."""
    for bits in range(53):
        unit = math.ldexp(1, math.frexp(high)[1] - 1 - bits)
        if (found := math.ceil(low / unit) * unit) <= high:
            return found
    return low


def number(value: float) -> str:
    """A measured float32 in words: a power of two as such, if it is long in decimal."""
    fraction, exponent = math.frexp(float(value))
    return (
        f"2^{exponent - 1}"
        if fraction == 0.5 and not -4 < exponent < 12
        else str(np.float32(value)).removesuffix(".0")
    )


def spans(numbers: Array) -> str:
    """Sorted integers in words, with runs shortened."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)

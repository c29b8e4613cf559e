"""A sequence of batches, and what an observer answers to it."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from ...floats import Array, widen


@dataclass(frozen=True, eq=False)
class Step:
    """A batch, then a call, either of which may be absent. Both happen `times` times before anything is read.

    `repeats` makes a large batch of a few values: each index of `axis` comes that many times in a row.
    """

    values: Array | None = None
    then: Literal["", "update", "reset", "search"] = ""
    times: int = 1
    repeats: tuple[int, ...] | None = None
    axis: int = 0  # one that holds no channels

    def batch(self) -> Array:
        """A new array."""
        assert self.values is not None
        return self.values.copy() if self.repeats is None else self.values.repeat(self.repeats, self.axis)

    @property
    def numbers(self) -> Array:
        """The values as float32, in a row."""
        return np.zeros(0, np.float32) if self.values is None else widen(self.values).ravel()

    @property
    def finite_amax(self) -> float:
        sizes = np.abs(self.numbers)
        return float(sizes[np.isfinite(sizes)].max(initial=0))

    @property
    def samples(self) -> int:
        size = 0 if self.values is None else self.values.size
        return self.times * (size * sum(self.repeats) // len(self.repeats) if self.repeats else size)


@dataclass(frozen=True, eq=False)
class Scenario:
    """The sequence `number` of a family. `searched`: whether the slow queries are put to it."""

    family: str
    number: int
    steps: tuple[Step, ...]
    searched: bool = True

    @property
    def id(self) -> str:
        return f"{self.family}/{self.number}"

    @property
    def samples(self) -> int:
        return sum(step.samples for step in self.steps)

    @property
    def is_large(self) -> bool:
        return any(step.repeats for step in self.steps)


# What a query gives: a row of float64, None, or words for what the observer did instead of answering.
Reply: TypeAlias = Array | str | None


@dataclass
class Moment:
    """After one step: what the step raised, if anything, and the reply to each query by its name."""

    raised: str | None = None
    replies: dict[str, Reply] = field(default_factory=dict)

"""Blocks that are known by their least and greatest element, so that any other can move between the two.

Those two fix every statistic (§3.13), and with them t, S and z. y then moves one way as an element grows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..floats import Array
from ..formats import NEAREST_ROUNDINGS, Format
from ..reference.casts import code_values
from ..reference.trace import Trace
from .patterns import Patterns, first_reaching


@lru_cache(maxsize=64)
def values_and_ties(fmt: Format) -> tuple[Array, Array]:
    """A format's finite values in rising order, and the ties between them and past both ends, as float64."""
    table = code_values(fmt).astype(np.float64)
    values = np.unique(table[np.isfinite(table)] + 0.0)
    if fmt.table:
        return values, np.array(fmt.thresholds)
    above = fmt.magnitude(fmt.max_code + 1)
    below = -above if fmt.signed and not fmt.is_integer else 2 * values[0] - values[1]
    continued = np.concatenate([[below], values, [above]])
    return values, (continued[1:] + continued[:-1]) / 2


def crossings(value: Callable[[Array], Array], targets: Array, low: Array, high: Array) -> Array:
    """For each row and target, the first integer at which `value` reaches it, and the first past it.

    `value` rises or falls from the column `low` to the column `high`, which is the answer if it never does.
    """
    with np.errstate(invalid="ignore"):
        direction = np.where(value(high) < value(low), -1.0, 1.0)
        aims = np.concatenate([direction * targets, np.nextafter(direction * targets, np.inf)], axis=1)
        found = first_reaching(lambda n: direction * value(np.minimum(n, high)), aims, low, high)
    within: Array = np.minimum(found, high)
    return within


def cast_input(run: Trace) -> Array:
    """What is rounded to an element's code: y, or y + z where that sum takes its place (§3.15)."""
    y: Array = run["y"]
    if getattr(run.scheme, "adds_zero_point", False) and not run.scheme.element.is_integer:
        return run.steps.add_zero_point(y, run.for_elements(run["z"], "y"))
    return y


@dataclass(frozen=True)
class Frames:
    """`ends` has the two signed patterns of each block, and `run` is their trace."""

    grid: Patterns
    ends: Array
    run: Trace

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def span(self) -> tuple[Array, Array]:
        """The ordinals of the least and of the greatest element, as columns."""
        ordinals = self.grid.ordinals(self.ends)
        return ordinals.min(axis=1, keepdims=True), ordinals.max(axis=1, keepdims=True)

    def holding(self, elements: Array) -> Trace:
        """The trace of a row of further elements in each block."""
        recipe, run = self.run.scheme, self.run
        stages = {"A", "g", "a", "t", "S", "z"} | (recipe.quantizing_names & {"lo", "hi", "m"})
        return Trace(recipe, run.input, x=self.grid.values(elements), **{name: run[name] for name in stages})

    def _reaching(self, targets: Array) -> Array:
        recipe = self.run.scheme
        if recipe.adds_zero_point and recipe.element.is_integer:
            targets = targets - self.run["z"]
        return crossings(lambda n: cast_input(self.holding(self.grid.of_ordinals(n))), targets, *self.span)

    def beside(self, targets: Array, *offsets: int) -> Array:
        """For each block, the elements at these distances from where y reaches and passes each target."""
        found = self._reaching(targets)[..., None] + np.array(offsets)
        return self.grid.of_ordinals(np.clip(found.reshape(len(self), -1), *self.span))

    @property
    def step_targets(self) -> Array:
        """The values of y at which the code steps."""
        cast = self.run.scheme.element_cast
        return values_and_ties(cast.format)[bool(cast.format.table) or cast.rounding in NEAREST_ROUNDINGS]

    def near_steps(self) -> Array:
        """For each block, the elements at and beside each point where the code steps."""
        return self.beside(self.step_targets, -2, -1, 0, 1)

    @cached_property
    def on_values(self) -> Array:
        """For each block, an element for each value of the format."""
        values = values_and_ties(self.run.scheme.element)[0]
        return self.beside(values, 0)[:, : len(values)]

"""The flags of dot products (§7.10), gathered by watching a unit at work."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..accumulators.inputs import Element
from ..floats import FLOAT_TYPES, Array
from .flags import INEXACT, INVALID, OVERFLOW, UNDERFLOW
from .matmul import element_values
from .units import Unit, round_at


def is_signalling(patterns: Array, element: Element) -> Array:
    if not isinstance(element, str) and element.specials != "ieee":
        return np.zeros(patterns.shape, bool)
    mantissa_bits = FLOAT_TYPES[element][0] if isinstance(element, str) else element.mantissa_bits
    found: Array = np.isnan(element_values(patterns, element)) & (patterns >> (mantissa_bits - 1) & 1 == 0)
    return found


@dataclass
class FlagWatcher:
    """A watcher of a job whose results are shaped [count, 1, 1]."""

    count: int
    tininess: str = "before"
    flags: Array = field(init=False)

    def __post_init__(self) -> None:
        self.flags = np.zeros(self.count, np.uint8)

    def raise_flag(self, flag: int, where: Array) -> None:
        self.flags[where.reshape(-1, self.count).any(axis=0)] |= flag

    def _finish(self, unit: Unit, exact: Array, result: Array, overflows: Array) -> None:
        changed, size = np.isfinite(exact) & (result != exact), exact
        if self.tininess == "after":
            size = round_at(exact, np.frexp(exact)[1] - 1 - unit.keep, unit.record.rounding)
        self.raise_flag(INEXACT, changed)
        self.raise_flag(OVERFLOW, overflows)
        self.raise_flag(UNDERFLOW, changed & (np.abs(size) < 2.0**unit.emin))

    def __call__(self, event: str, facts: dict[str, Any]) -> None:
        match event:
            case "products":
                self.raise_flag(INVALID, np.isnan(facts["products"]) & ~facts["from_nan"])
            case "add":
                self.raise_flag(INVALID, np.isnan(facts["sums"]) & ~np.isnan(facts["terms"]).any(axis=0))
            case "groups":
                from_nan = np.logical_or.reduceat(np.isnan(facts["products"]), facts["starts"])
                self.raise_flag(INVALID, np.isnan(facts["sums"]) & ~from_nan)
            case "epilogue":
                t, factor = facts["t"], facts["factor"]
                self.raise_flag(INVALID, np.isnan(t * factor) & ~np.isnan(t) & ~np.isnan(factor))
            case "cut":
                self.raise_flag(INEXACT, np.isfinite(facts["before"]) & (facts["before"] != facts["after"]))
            case "product overflow":
                self.raise_flag(OVERFLOW | INEXACT, facts["overflows"])
            case "finish":
                self._finish(**facts)

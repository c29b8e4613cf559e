"""Our own observer as a driver. It takes a large batch by its few values, so it needs no time or memory."""

import dataclasses

import numpy as np

from ...floats import Array
from ...observers.grid import Histogram
from ...reference import statistics
from .driving import Driver
from .schemes import ObserverScheme
from .steps import Step


class ReferenceDriver(Driver):
    """The models of faults override its methods."""

    def __init__(self, scheme: ObserverScheme) -> None:
        super().__init__(scheme.build())
        self.scheme = scheme

    def take(self, step: Step) -> None:
        if not self.scheme.counts:  # repeats change no minimum or maximum
            super().take(dataclasses.replace(step, repeats=None))
        elif step.repeats and self.scheme.has_grid:
            for _ in range(step.times):
                self.count(step)
        else:
            super().take(step)

    def count(self, step: Step) -> None:
        """Collect each value once, which sets the grid, and then correct the counts for its repeats."""
        assert step.values is not None
        before = self.observer.state_dict()
        Driver.feed(self, step.values)
        after, settings = self.observer.state_dict(), self.scheme.settings
        if not step.samples:
            return
        grid = Histogram(after["hist"], float(after["width"]), float(after["top"]))
        bins = grid.bins(settings["grid"], settings["skip_zeros"])
        added = once = statistics.histogram(step.values, bins)
        if step.repeats:
            pairs = zip(step.repeats, step.values, strict=True)
            added = np.sum([n * statistics.histogram(np.asarray(x), bins) for n, x in pairs], axis=0)
        same_grid = not before.get("top") or before["top"] == after["top"]
        counts = self.joined(after["hist"] - once, added, None if same_grid else before["hist"])
        self.observer.load_state_dict({**after, "hist": counts.astype(np.int64)})

    def joined(self, old: Array, added: Array, before_growth: Array | None) -> Array:
        """The counts after a batch. `old` are in the present grid, and `before_growth` in the one it left."""
        total: Array = old + added
        return total

"""The min/max observers of refquant.torch beside torch.ao's. Without torch, these are skipped.

`python -m benchmarks.torch_observers [one] [default]` prints the ratios, for those numbers of threads.
"""

import importlib
import itertools
import os
import sys
import time
import warnings
from contextlib import ExitStack
from unittest.mock import patch

from .measuring import matrix, medians

KINDS = {
    "tensor": ("MinMaxObserver", {}),
    "moving average": ("MovingAverageMinMaxObserver", {}),
    "rows": ("PerChannelMinMaxObserver", {"ch_axis": 0}),
    "columns": ("PerChannelMinMaxObserver", {"ch_axis": 1}),
}


class MinMax:
    """A square float32 batch. Both libraries have one thread, or else their default number."""

    params = ([256, 512, 1024, 4096], list(KINDS), ["one", "default"])
    param_names = ("side", "kind", "threads")

    def setup(self, side, kind, threads):
        name, settings = KINDS[kind]
        try:
            import torch
            from torch.ao import quantization

            ours = getattr(importlib.import_module("refquant.torch"), name)
        except (ImportError, AttributeError) as reason:
            raise NotImplementedError(reason) from None
        self.x = torch.from_numpy(matrix(side))
        self.ours, self.theirs = ours(**settings), getattr(quantization, name)(**settings)
        self.ours(self.x)  # compiles
        self.undo = ExitStack()
        if threads == "one":
            self.undo.enter_context(patch.dict(os.environ, REFQUANT_THREADS="1"))
            self.undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)

    def teardown(self, side, kind, threads):
        if hasattr(self, "undo"):
            self.undo.close()

    def time_observe(self, side, kind, threads):
        self.ours(self.x)

    def track_times_as_fast_as_torch_ao(self, side, kind, threads):
        """With one thread it is by CPU time, which a busy machine disturbs less."""
        batches = [self.x] * max(2**23 // self.x.numel(), 1)
        calls = {each: lambda each=each: list(map(each, batches)) for each in (self.ours, self.theirs)}
        seconds = medians(calls, 11, time.process_time if threads == "one" else time.perf_counter)
        return seconds[self.theirs] / seconds[self.ours]


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    sides, kinds, settings = MinMax.params
    print(f"{'sides':32}", *(f"{side:6}" for side in sides))
    for threads, kind in itertools.product(sys.argv[1:] or settings, kinds):
        suite, ratios = MinMax(), []
        for side in sides:
            suite.setup(side, kind, threads)
            ratios.append(suite.track_times_as_fast_as_torch_ao(side, kind, threads))
            suite.teardown(side, kind, threads)
        print(f"{f'{kind}, threads: {threads}':32}", *(f"{each:6.2f}" for each in ratios), flush=True)


if __name__ == "__main__":
    main()

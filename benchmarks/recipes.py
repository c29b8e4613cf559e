"""Every recipe of the catalog on `native`, against a copy of its input.

`python -m benchmarks.recipes [--one-thread] [NAME ...]` prints quantizing's ratios as a table.
"""

import argparse
import os
import time

import numpy as np

import refquant as rq
from refquant.recipes import catalog

from .measuring import SIDES, matrix, medians, ratio, require

TYPES = ["float32", "bfloat16"]


class CatalogAgainstACopy:
    """The target is 1.5, or 4 with a search or a transform. The copy has the input's type."""

    params = (SIDES, list(catalog()), TYPES)
    param_names = ("side", "recipe", "dtype")
    unit = "ratio"

    def setup(self, side, recipe, dtype):
        require("native")
        self.x, self.spare = matrix(side, dtype), matrix(side, dtype)
        self.quantize = lambda: rq.quantize(self.x, recipe, backend="native")
        self.copy = lambda: np.copyto(self.spare, self.x)

    def track_quantize_over_copyto(self, side, recipe, dtype):
        return ratio(self.quantize, self.copy)

    def track_dequantize_over_copy(self, side, recipe, dtype):
        q = self.quantize()
        return ratio(lambda: rq.dequantize(q, dtype=dtype, backend="native"), self.x.copy)


def main():
    parser = argparse.ArgumentParser(description="Quantizing over np.copyto, as CatalogAgainstACopy has it.")
    parser.add_argument("names", nargs="*", default=list(catalog()))
    parser.add_argument("--one-thread", action="store_true", help="in CPU time, for a machine that is busy")
    options, suite = parser.parse_args(), CatalogAgainstACopy()
    clock = time.thread_time if options.one_thread else time.perf_counter
    if options.one_thread:
        os.environ["REFQUANT_THREADS"] = "1"
    print("| Recipe | float32 | bfloat16 |\n| --- | --- | --- |")
    for name in options.names:
        cells = []
        for dtype in TYPES:
            suite.setup(SIDES[-1], name, dtype)
            seconds = medians({"quantize": suite.quantize, "copy": suite.copy}, clock=clock)
            cells.append(f"{seconds['quantize'] / seconds['copy']:.2f} ({1e3 * seconds['quantize']:.1f} ms)")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

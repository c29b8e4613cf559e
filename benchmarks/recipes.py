"""Every recipe of the catalog on `native`, against a copy of its input.

`python -m benchmarks.recipes [NAME ...]` prints the ratios as a table, and marks any above its target.
"""

import sys

import numpy as np

import refquant as rq
from refquant.recipes import catalog

from .measuring import SIDES, matrix, medians, require

TYPES = ["float32", "bfloat16"]


def calls(side, recipe, dtype):
    x, spare = matrix(side, dtype), matrix(side, dtype)
    q = rq.quantize(x, recipe, backend="native")
    return {
        "quantize": lambda: rq.quantize(x, recipe, backend="native"),
        "copyto": lambda: np.copyto(spare, x),
        "dequantize": lambda: rq.dequantize(q, dtype=dtype, backend="native"),
        "copy": x.copy,
    }


class CatalogAgainstACopy:
    """The target is 1.5, or 4 with a search or a transform. The copy has the input's type."""

    params = (SIDES, list(catalog()), TYPES)
    param_names = ("side", "recipe", "dtype")
    unit = "ratio"

    def setup(self, side, recipe, dtype):
        require("native")
        self.calls = calls(side, recipe, dtype)

    def ratio(self, call, baseline):
        seconds = medians({name: self.calls[name] for name in (call, baseline)})
        return seconds[call] / seconds[baseline]

    def track_quantize_over_copyto(self, side, recipe, dtype):
        return self.ratio("quantize", "copyto")

    def track_dequantize_over_copy(self, side, recipe, dtype):
        return self.ratio("dequantize", "copy")


def main(names):
    print("| Recipe | quantize float32 | bfloat16 | dequantize float32 | bfloat16 |")
    print("| --- " * 5 + "|")
    for name in names or catalog():
        recipe = rq.get_recipe(name)
        times = [medians(calls(SIDES[-1], name, dtype)) for dtype in TYPES]
        target = 4 if recipe.error or recipe.transform else 1.5
        ratios = [seconds["quantize"] / seconds["copyto"] for seconds in times]
        cells = [f"{ratio:.2f}{' (above target)' * (ratio > target)}" for ratio in ratios]
        cells += [f"{seconds['dequantize'] / seconds['copy']:.2f}" for seconds in times]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

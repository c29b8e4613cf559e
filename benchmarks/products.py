"""Matrix products through the public functions, against numpy's float32 product in the same run.

`python -m benchmarks.products` prints the ratios at 1024 x 1024 x 1024.
"""

import sys
import time

import ml_dtypes
import numpy as np

import refquant as rq

from .measuring import extra_megabytes, medians, require

E4M3 = ml_dtypes.float8_e4m3fn

# A unit, and a dtype or a recipe for each operand.
CASES = {
    "h100 fp8": ("h100", E4M3, E4M3),
    "h100_promote128 fp8": ("h100_promote128", E4M3, E4M3),
    "h100 1x128 by 128x128": ("h100", "fp8_1x128", "fp8_128x128"),
    "h100_mma_sync fp8": ("h100_mma_sync", E4M3, E4M3),
    "h100 float16": ("h100", np.float16, np.float16),
    "h100 bfloat16": ("h100", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    "h100 tf32": ("h100", np.float32, np.float32),
    "b200 mxfp8": ("b200", "mxfp8_e4m3", "mxfp8_e4m3"),
    "b200 mxfp4": ("b200", "mxfp4", "mxfp4"),
    "b200 nvfp4": ("b200", "nvfp4", "nvfp4"),
    "v100 float16": ("v100", np.float16, np.float16),
    "cdna1 float16": ("cdna1", np.float16, np.float16),
    "cdna2 float16": ("cdna2", np.float16, np.float16),
    "cdna3 float16": ("cdna3", np.float16, np.float16),
    "fma float32": ("fma", np.float32, np.float32),
    "pairwise float32": ("pairwise", np.float32, np.float32),
    "exact float32": ("exact", np.float32, np.float32),
    "exact_dot mxfp8": (None, "mxfp8_e4m3", "mxfp8_e4m3"),
    "exact_dot nvfp4": (None, "nvfp4", "nvfp4"),
    "exact_dot 1x128 by 128x128": (None, "fp8_1x128", "fp8_128x128"),
}


def normal_pair(*shape):
    return np.random.default_rng(0).standard_normal((2, *shape), np.float32)


def operand(x, kind):
    return rq.quantize(x, kind) if isinstance(kind, str) else x.astype(kind)


def product(case, x, y):
    """A function for the whole public call. It has run once, so its kernel is compiled."""
    require("native")
    if not hasattr(rq, "matmul"):
        raise NotImplementedError("this commit has no matmul")
    unit, left, right = CASES[case]
    a, b = operand(x, left), operand(y, right)

    def call():
        return rq.matmul(a, b, unit, backend="native") if unit else rq.exact_dot(a, b, backend="native")

    call()
    return call


def over_numpy(call, x, y, clock=time.perf_counter):
    seconds = medians({"ours": call, "numpy": lambda: x @ y.swapaxes(-1, -2)}, 7, clock)
    return seconds["ours"] / seconds["numpy"], seconds["ours"], seconds["numpy"]


class Square:
    params = ([128, 1024], list(CASES))
    param_names = ("side", "case")

    def setup(self, side, case):
        self.x, self.y = normal_pair(side, side)
        self.call = product(case, self.x, self.y)

    def time_product(self, side, case):
        self.call()

    def peakmem_product(self, side, case):
        self.call()

    def track_over_numpy(self, side, case):
        return over_numpy(self.call, self.x, self.y)[0]

    def track_extra_megabytes(self, side, case):
        return extra_megabytes(self.call)

    track_over_numpy.unit = "ratio"
    track_extra_megabytes.unit = "MB"


class ManyDots(Square):
    """[count, 1, 32] by [count, 1, 32], as a testbench asks for."""

    params = ([1000, 10**6], ["h100 fp8", "h100 float16", "b200 mxfp8", "b200 nvfp4", "exact_dot mxfp8"])
    param_names = ("count", "case")

    def setup(self, count, case):
        self.x, self.y = normal_pair(count, 1, 32)
        self.call = product(case, self.x, self.y)


class OddValues:
    """Twenty odd elements in each bfloat16 operand should slow only the results that they touch."""

    params = ([128, 1024], [np.nan, np.inf, 1e38, 1e-39])
    param_names = ("side", "value")
    unit = "ratio"

    def setup(self, side, value):
        plain = normal_pair(side, side)
        odd = plain.copy()
        odd.flat[np.random.default_rng(0).integers(0, odd.size, 40)] = value
        self.calls = {"plain": product("h100 bfloat16", *plain), "odd": product("h100 bfloat16", *odd)}

    def track_over_plain(self, side, value):
        seconds = medians(self.calls, 5)
        return seconds["odd"] / seconds["plain"]


def main():
    """With the argument `cpu`, by CPU time, which suits one thread on a busy machine."""
    clock = time.process_time if sys.argv[1:] == ["cpu"] else time.perf_counter
    for shape, cases in (((1024, 1024), CASES), ((10**6, 1, 32), ManyDots.params[1])):
        x, y = normal_pair(*shape)
        print(f"{list(shape)} by the same: times numpy; ms, ours and numpy's; MB beyond the result")
        for case in cases:
            call = product(case, x, y)
            ratio, ours, numpy = over_numpy(call, x, y, clock)
            print(f"  {case:28}{ratio:6.1f}{1e3 * ours:8.0f}{1e3 * numpy:8.1f}{extra_megabytes(call):8.1f}")


if __name__ == "__main__":
    main()

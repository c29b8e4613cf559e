"""The CPU against its limits: each job over a yardstick, as a ratio of medians in one run.

`python -m benchmarks.limits [--one-thread] [WORD ...]` prints the table, or the rows that have a word.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import refquant as rq
from refquant.executors import cores

from .measuring import SIDES, matrix, medians, require

BLOCK_CALLS = 200


def a_read(x, pool):
    """np.max over the two halves as int32. The calling thread takes one, and the pool's the other."""
    first, second = x.view(np.int32).reshape(2, -1)
    if pool is None:
        return lambda: max(first.max(), second.max())

    def read():
        other = pool.submit(second.max)
        return max(first.max(), other.result())

    return read


def against_a_read(recipe, dtype, side, pool):
    return partial(rq.quantize, matrix(side, dtype), recipe), a_read(matrix(side), pool)


def fused(side, pool):
    x = matrix(side)
    return partial(rq.fake_quantize, x, "mxfp4"), x.copy


def given_scale(side, pool):
    import torch

    torch.set_num_threads(1 if pool is None else 2)
    x, scale = matrix(side), np.float32([[0.04]])
    theirs = partial(torch.quantize_per_tensor, torch.from_numpy(x), scale.item(), 0, torch.qint8)
    return partial(rq.quantize, x, "int8_tensor", scales=scale), theirs


def stochastic(side, pool):
    x, bits = matrix(side), np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
    nearest = partial(rq.quantize, x, "nvfp4")
    return partial(nearest, rounding="stochastic", random_bits=bits, random_width=8), nearest


def one_block(side, pool):
    """A round is many calls. The first round, which is not counted, takes `auto` over to `native`."""
    import gguf

    block, kind = matrix(32)[0], gguf.GGMLQuantizationType.MXFP4
    return (
        lambda: [rq.quantize(block, "mxfp4") for _ in range(BLOCK_CALLS)],
        lambda: [gguf.quantize(block, kind) for _ in range(BLOCK_CALLS)],
    )


def start_up(side, pool):
    script = shutil.which("refquant", path=Path(sys.executable).parent)
    command = [script] if script else [sys.executable, "-m", "refquant"]
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    return partial(run, [*command, "explain", "nvfp4", "1.5"]), partial(
        run, [sys.executable, "-c", "import numpy"]
    )


# The work: its yardstick, the target for the ratio, and what makes the two calls.
ROWS = {
    "MXFP4": ("a read", 1.25, partial(against_a_read, "mxfp4", "float32")),
    "MXFP8": ("a read", 1.25, partial(against_a_read, "mxfp8_e4m3", "float32")),
    "NVFP4, with its amax pass": ("a read", 2.3, partial(against_a_read, "nvfp4", "float32")),
    "MXFP4 from bfloat16": (
        "a read of the float32 matrix",
        1.0,
        partial(against_a_read, "mxfp4", "bfloat16"),
    ),
    "`fake_quantize` of MXFP4": ("`x.copy()`", 1.1, fused),
    "INT8 under a given scale": ("`torch.quantize_per_tensor`", 0.9, given_scale),
    "stochastic NVFP4, 8 given bits an element": ("ties to even", 2, stochastic),
    "one MXFP4 block": ("gguf's numpy code", 0.5, one_block),
    "`refquant explain nvfp4 1.5`": ('`python -c "import numpy"`', 3, start_up),
}


class AgainstTheLimits:
    """ROWS has the targets. Both sides have two threads. A row whose library is missing is skipped."""

    params = (SIDES, list(ROWS))
    param_names = ("side", "work")
    unit = "ratio"
    threads = 2

    def setup(self, side, work):
        require("native")
        # Otherwise torch's idle threads spin through the call that comes next, which is ours.
        settings = {"OMP_WAIT_POLICY": "PASSIVE"}
        if cores() != self.threads or "REFQUANT_THREADS" in os.environ:  # a small call pays to read it
            settings["REFQUANT_THREADS"] = str(self.threads)
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, settings))
            pool = stack.enter_context(ThreadPoolExecutor(1)) if self.threads == 2 else None
            try:
                self.ours, self.yardstick = ROWS[work][2](side, pool)
            except ModuleNotFoundError as error:
                raise NotImplementedError(f"needs {error.name}") from None
            self.stack = stack.pop_all()

    def teardown(self, side, work):
        if hasattr(self, "stack"):
            self.stack.close()

    def seconds(self, rounds=15, clock=time.perf_counter):
        return medians({"ours": self.ours, "yardstick": self.yardstick}, rounds, clock).values()

    def track_ratio(self, side, work):
        ours, yardstick = self.seconds()
        return ours / yardstick


def main():
    parser = argparse.ArgumentParser(description="4096 x 4096 float32, through the public functions.")
    parser.add_argument("words", nargs="*", default=[""], help="only the rows that have one of these")
    parser.add_argument("--one-thread", action="store_true", help="in CPU time, for a machine that is busy")
    parser.add_argument("--rounds", type=int, default=41)
    options, suite = parser.parse_args(), AgainstTheLimits()
    suite.threads = 1 if options.one_thread else 2
    warnings.filterwarnings("ignore", ".*quantize_per_tensor")  # torch deprecates it
    print("| Work | Against | Ratio | Target | ms | Yardstick, ms |\n" + "| --- " * 6 + "|")
    for work, (against, target, make) in ROWS.items():
        if not any(word in work for word in options.words):
            continue
        try:
            suite.setup(SIDES[-1], work)
        except NotImplementedError as reason:
            print(f"| {work} | {against} | {reason} | {target} | | |")
            continue
        in_cpu_time = options.one_thread and make is not start_up
        seconds = suite.seconds(options.rounds, time.thread_time if in_cpu_time else time.perf_counter)
        ours, theirs = (1e3 * s / (BLOCK_CALLS if make is one_block else 1) for s in seconds)
        print(
            f"| {work} | {against} | {ours / theirs:.2f} | {target} | {ours:.4g} | {theirs:.4g} |", flush=True
        )
        suite.teardown(SIDES[-1], work)


if __name__ == "__main__":
    main()

"""What the benchmarks share.

asv runs today's benchmarks on old commits too, so they go through the public API and the command line.
"""

import contextlib
import io
import statistics
import time
import tracemalloc

import numpy as np

from refquant import cli, registry
from refquant.floats import float_dtype

SIDES = [256, 4096]
BACKENDS = ["numpy", "native"]
DTYPES = ["float32", "bfloat16", "float16"]


def matrix(side, dtype="float32", columns=None):
    """Normal values. Beyond 256 rows they repeat, which is much quicker to make."""
    rows = np.random.default_rng(0).standard_normal((min(side, 256), columns or side), np.float32)
    return np.tile(rows.astype(float_dtype(dtype)), (max(side // 256, 1), 1))


def require(backend):
    """asv skips a benchmark whose setup raises NotImplementedError."""
    if reason := registry.why_unavailable(backend):
        raise NotImplementedError(reason)


def command(*arguments):
    """What a command line prints. It runs in this process, and must succeed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.run([str(argument) for argument in arguments]) == 0
    return printed.getvalue()


def medians(calls, rounds=15, clock=time.perf_counter):
    """The median seconds of each call by name. They take turns, so that noise hits them all alike."""
    times = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = clock()
            call()
            times[name].append(clock() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def ratio(call, baseline):
    seconds = medians({"call": call, "baseline": baseline})
    return seconds["call"] / seconds["baseline"]


def compare(title, calls, pairs, rounds):
    """Print the times of each pair of calls, which are a name and its baseline."""
    seconds = medians(calls, rounds)
    print(f"\n{title}")
    for name, baseline in pairs:
        times = f"{1e3 * seconds[name]:8.2f} ms against {1e3 * seconds[baseline]:8.2f} ms"
        quotient = seconds[name] / seconds[baseline]
        print(f"  {name:26} / {baseline:24}{times}: {quotient:5.2f} of it, {1 / quotient:5.1f} times as fast")


def extra_megabytes(call):
    """The peak of what a call allocates through Python and numpy, beyond its result."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / 1e6

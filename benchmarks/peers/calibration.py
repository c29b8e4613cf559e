"""Calibration against nvidia-modelopt, in one run. It checks that the answers agree.

python benchmarks/peers/calibration.py
"""

import time
import warnings

import numpy as np
import torch
from modelopt.torch.quantization.calib import HistogramCalibrator

import refquant as rq


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work, repeats):
    time.sleep(0.05)  # torch's threads spin for a while after their last job
    return min(seconds(work) for _ in range(repeats))


def compare(label, ours, theirs, repeats):
    """The best time of each. They take turns, so that a busy machine slows both."""
    mine, other = np.min([(best(ours, repeats), best(theirs, repeats)) for _ in range(3)], axis=0)
    print(f"{label:44} {1e3 * mine:10.3f} {1e3 * other:10.3f} {other / mine:7.1f}x", flush=True)


def histograms(rng):
    x = rng.standard_t(6, 2**22).astype(np.float32)
    tensor, ours, theirs = torch.from_numpy(x), rq.HistogramCalibrator(), HistogramCalibrator(8, None, False)
    compare("histogram of 4 Mi values, modelopt", lambda: ours.collect(x), lambda: theirs.collect(tensor), 3)
    assert np.isclose(ours.compute_amax("entropy"), float(theirs.compute_amax("entropy")), rtol=1e-6)
    compare(
        "entropy at 2048 bins, modelopt",
        lambda: ours.compute_amax("entropy"),
        lambda: theirs.compute_amax("entropy"),
        1,
    )
    ours.collect(np.linspace(0, 15.999 * np.abs(x).max(), 2**17, dtype=np.float32))
    elapsed = seconds(lambda: ours.compute_amax("entropy"))
    print(f"{f'entropy at the cap: {len(ours.hist)} full bins':44} {1e3 * elapsed:10.3f}")


def main():
    warnings.simplefilter("ignore", DeprecationWarning)
    rng = np.random.default_rng(0)
    print(f"{'':44} {'ours, ms':>10} {'theirs, ms':>10} {'ratio':>8}")
    histograms(rng)


if __name__ == "__main__":
    main()

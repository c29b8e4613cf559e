"""`make exhaustive`: all 2^32 float32 inputs through three casts, on numpy and native, against ml_dtypes."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np

import refquant as rq

BACKENDS = ("numpy", "native")
STEP = 2**24

# What ml_dtypes computes, in our terms. It gives a NaN a zero code in E2M1, where §2.5 has its own rule.
CASTS = {
    "e2m1": (ml_dtypes.float4_e2m1fn, {"nan": "zero"}),
    "e4m3": (ml_dtypes.float8_e4m3fn, {"saturate": False}),
    "e8m0": (ml_dtypes.float8_e8m0fnu, {"saturate": False, "rounding": "ties_away"}),
}


def mismatches(fmt, start):
    """How many of STEP inputs differ, on each backend."""
    dtype, options = CASTS[fmt]
    x = (np.arange(STEP, dtype=np.uint32) + np.uint32(start)).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).view(np.uint8)
    if fmt == "e2m1":
        expected[np.isnan(x)] = 0
    return [np.count_nonzero(rq.encode(x, fmt, backend=name, **options) != expected) for name in BACKENDS]


def main():
    failed = False
    starts = range(0, 2**32, STEP)
    with ProcessPoolExecutor() as pool:
        for fmt in CASTS:
            began = time.perf_counter()
            counts = np.sum(list(pool.map(mismatches, [fmt] * len(starts), starts)), axis=0)
            summary = ", ".join(f"{n} differ on {name}" for name, n in zip(BACKENDS, counts, strict=True))
            seconds = time.perf_counter() - began
            print(f"{fmt}: {len(starts) * STEP} inputs, {summary} ({seconds:.0f} s)", flush=True)
            failed |= counts.any()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

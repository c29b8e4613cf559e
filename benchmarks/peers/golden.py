"""A million MXFP4 vectors, written and verified by the commands, against gfloat's block rate in the same run.

python benchmarks/peers/golden.py [VECTORS]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from gfloat import RoundMode, compute_scale_amax, encode_block
from gfloat.formats import format_info_mxfp4_e2m1 as MXFP4

import refquant as rq


def command(*arguments):
    """The seconds and the peak megabytes of one run, start-up included."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "refquant", *arguments], stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def gfloat_rate(count=2000):
    """Blocks a second. Its answers must be ours."""
    found = (v for v in rq.golden_vectors("mxfp4", packed=False) if v["tags"] == ("random",))
    vectors = list(itertools.islice(found, count))
    blocks = np.array([v["input"] for v in vectors], np.uint32).view(np.float32).astype(np.float64)
    start, encoded = time.perf_counter(), []
    for block in blocks:
        scale = compute_scale_amax(MXFP4.etype.emax, block)
        encoded.append(list(encode_block(MXFP4, scale, block / scale, RoundMode.TiesToEven)))
    seconds = time.perf_counter() - start
    assert encoded == [[v["scales"], *v["codes"]] for v in vectors]
    return len(vectors) / seconds


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        write = command("vectors", "mxfp4", "--count", str(count), "--out", folder)
        verify = command(
            "verify", folder, "--codes", f"{folder}/codes.hex", "--scales", f"{folder}/scales.hex"
        )
    rate = gfloat_rate()
    print(f"gfloat  {rate:10.0f} blocks/s")
    for label, (seconds, megabytes) in (("vectors", write), ("verify", verify)):
        ours = count / seconds
        print(f"{label:7} {ours:10.0f} blocks/s {ours / rate:6.0f}x {seconds:6.2f} s {megabytes:5.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10**6)

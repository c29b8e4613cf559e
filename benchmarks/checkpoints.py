"""Time and peak memory of `quantize` and `audit` on a sharded bfloat16 checkpoint, beside copying it.

`python -m benchmarks.checkpoints` prints the figures for 400 MB and 4 GB. It needs 10 GB in TMPDIR.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np

import refquant as rq

SHARDS = 4

# The peak that wait4 reports starts from the parent's, so the child reads its own.
_CHILD = """
import pathlib, re, resource, sys
from refquant.cli import run
status = run(sys.argv[1:])
file = pathlib.Path("/proc/self/status")
if file.exists():
    print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", file.read_text())[1]))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(status)
"""


def make_checkpoint(folder, megabytes):
    """Matrices with rows of 4096, of about 33 MB each as in an 8B model, in four shards."""
    per_shard = max(round(megabytes / SHARDS / 33.3), 1)
    rows = int(megabytes * 1e6 / (SHARDS * per_shard * 4096 * 2))
    weights = np.random.default_rng(0).standard_normal((rows, 4096), np.float32) * 0.02
    weights = weights.astype(ml_dtypes.bfloat16)
    places = {}
    for shard in range(SHARDS):
        file = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        names = [f"layers.{shard * per_shard + n}.weight" for n in range(per_shard)]
        rq.save(folder / file, dict.fromkeys(names, weights))
        places |= dict.fromkeys(names, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def run_command(*arguments):
    """The seconds and the peak megabytes of one command, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _CHILD, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, int(output.splitlines()[-1]) / 1e6


def copy_files(source, out, *, sync):
    """The seconds that a copy takes. With `sync` it reaches the disk, as the output of `quantize` does."""
    start = time.perf_counter()
    shutil.copytree(source, out)
    for path in out.iterdir() if sync else ():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    shutil.rmtree(out)
    return seconds


class Checkpoint:
    params = ([4, 400, 4000], ["nvfp4", "mxfp4"])
    param_names = ("megabytes", "recipe")
    number = repeat = rounds = 1
    warmup_time = 0
    timeout = 900

    def setup(self, megabytes, recipe):
        self.root = Path(tempfile.mkdtemp())
        self.model, self.out = self.root / "model", self.root / "out"
        make_checkpoint(self.model, megabytes)
        rq.fake_quantize(np.ones((512, 512), ml_dtypes.bfloat16), recipe)  # so that compiling is not timed

    def teardown(self, megabytes, recipe):
        shutil.rmtree(self.root)

    def quantize(self, recipe, *options):
        shutil.rmtree(self.out, ignore_errors=True)
        return run_command("quantize", self.model, "--recipe", recipe, "--out", self.out, *options)

    def track_quantize_seconds(self, megabytes, recipe):
        return self.quantize(recipe)[0]

    def track_quantize_peak_megabytes(self, megabytes, recipe):
        return self.quantize(recipe)[1]

    def track_quantize_over_copy(self, megabytes, recipe):
        return self.quantize(recipe)[0] / copy_files(self.model, self.root / "copy", sync=True)

    track_quantize_seconds.unit = "seconds"
    track_quantize_peak_megabytes.unit = "MB"
    track_quantize_over_copy.unit = "ratio"


def report(megabytes):
    bench = Checkpoint()
    bench.setup(megabytes, "nvfp4")
    try:
        cached, synced = (copy_files(bench.model, bench.root / "copy", sync=sync) for sync in (False, True))
        print(f"{megabytes} MB: copy {cached:.2f} s to the page cache, {synced:.2f} s to the disk")
        figures = {
            "quantize mxfp4": min(bench.quantize("mxfp4") for _ in range(2)),
            "quantize nvfp4": min(bench.quantize("nvfp4") for _ in range(2)),
            "  with --exact-error": bench.quantize("nvfp4", "--exact-error"),
            "audit nvfp4": run_command("audit", bench.model, bench.out),
        }
        for name, (seconds, peak) in figures.items():
            ratios = f"{seconds / cached:.1f} and {seconds / synced:.1f} times those"
            print(f"  {name:22}{seconds:7.2f} s, {ratios}; peak {peak:.0f} MB", flush=True)
    finally:
        bench.teardown(megabytes, "nvfp4")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (400, 4000)):
        report(size)

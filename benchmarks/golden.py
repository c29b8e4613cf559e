"""Writing and verifying golden sets, making the stimulus, and the exact dot product."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import refquant as rq

from .measuring import command


class GoldenSet:
    """MXFP4 from float32."""

    params = ([1000, 1_000_000],)
    param_names = ("vectors",)
    timeout = 300

    def setup(self, count):
        self.scratch = Path(tempfile.mkdtemp())
        self.folder = self.scratch / "golden"
        self.time_write(count)

    def teardown(self, count):
        shutil.rmtree(self.scratch)

    def time_write(self, count):
        command("vectors", "mxfp4", "--count", count, "--out", self.folder, "--force")

    def time_verify(self, count):
        dumps = "--codes", self.folder / "codes.hex", "--scales", self.folder / "scales.hex"
        command("verify", self.folder, *dumps)

    def peakmem_write_and_verify(self, count):
        self.time_write(count)
        self.time_verify(count)


class Stimulus:
    params = (["e4m3", "mxfp4", "mxfp8_e4m3", "nvfp4", "fp8_128x128"],)
    param_names = ("scheme",)

    def time_standard(self, scheme):
        for _ in rq.golden_vectors(scheme):
            pass


class ExactDot:
    """Square matrices. Blocks differ in size by up to 2**spread, and a wide spread takes more slices."""

    params = ([64, 1024], ["nvfp4", "mxfp8_e5m2"], [0, 100])
    param_names = ("side", "recipe", "spread")

    def setup(self, side, recipe, spread):
        rng = np.random.default_rng(0)
        exponents = rng.integers(-spread // 2, spread // 2 + 1, (2, side, side // 32)).repeat(32, axis=-1)
        x = np.ldexp(rng.standard_normal((2, side, side), np.float32), exponents)
        self.operands = [rq.quantize(matrix, recipe, backend="numpy") for matrix in x]

    def time_exact_dot(self, side, recipe, spread):
        rq.exact_dot(*self.operands)

    def peakmem_exact_dot(self, side, recipe, spread):
        rq.exact_dot(*self.operands)

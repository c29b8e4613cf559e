"""The same kernels on other processors: their bits, and that their loops are vector code."""

import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import refquant as rq
from refquant.floats import FLOAT32
from refquant_backends.kernels.render import source
from refquant_backends.native import compiler, kernels, library
from tests.helpers import BF16, assert_same_bits

from .emulated import COMPILER, EMULATOR, on_aarch64
from .test_fused import at_random, compare_fused
from .test_kernels import EXTENDED, FUSED, RELEASED, in_subprocess
from .test_recipes import ROTATED, compare_jobs

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run on this processor"),
]


def test_with_avx2():
    if "__AVX2__" not in compiler.find_compiler().macros:
        pytest.skip("needs a CPU with AVX2")
    in_subprocess(RELEASED, EXTENDED, FUSED, CC="cc -march=haswell")


def test_on_aarch64(tmp_path, monkeypatch):
    if not (shutil.which(COMPILER) and shutil.which(EMULATOR)):
        pytest.skip(f"needs {COMPILER} and {EMULATOR}")
    x = np.random.default_rng(0).integers(0, 2**32, 20_001, np.uint32).view(np.float32)
    with on_aarch64(tmp_path, monkeypatch):
        assert "__aarch64__" in compiler.find_compiler().macros
        compare_jobs(ROTATED, BF16, 10)
        compare_fused(rq.get_recipe("mxfp4"), FLOAT32, None, 15)
        compare_fused(at_random("nvfp4"), BF16, BF16, 15)
        compare_fused(rq.get_recipe("q8_0@ggml-0.21"), np.float64, None, 15)
        codes = rq.encode(x, "e4m3", backend="numpy")
        assert_same_bits(rq.encode(x, "e4m3", backend="native"), codes)
        assert_same_bits(
            rq.decode(codes, "e4m3", backend="native"), rq.decode(codes, "e4m3", backend="numpy")
        )


@pytest.mark.parametrize(
    ("command", "lanes", "scalar"),
    [
        (["gcc", "-march=haswell"], "%ymm", r"v(add|mul|div)ss"),
        (["gcc", "-march=skylake-avx512"], "%zmm", r"v(add|mul|div)ss"),
        ([COMPILER], r"\.4s", r"f(add|mul|div)\s+s\d"),
    ],
    ids=["AVX2", "AVX-512", "NEON"],
)
def test_elements_are_measured_and_rounded_in_vectors(command, lanes, scalar, monkeypatch):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    monkeypatch.setattr(kernels, "load", lambda text, check, prelude, wide: (prelude, text))
    monkeypatch.setenv("CC", " ".join(command))
    for recipe, dtype, output in ((at_random("nvfp4"), FLOAT32, None), (rq.get_recipe("mxfp4"), BF16, BF16)):
        prelude, text = kernels.quantizer.__wrapped__(recipe, dtype, output)
        whole = prelude + source("arithmetic.h") + library.local_source("walk.h") + text
        arguments = [*compiler.find_compiler().widened().command, "-S", "-o", "-", "-x", "c", "-"]
        assembly = subprocess.check_output(arguments, input=whole, text=True)
        folding, coding = (
            re.search(rf"^{name}[\w.]*:.*?\.size", assembly, re.MULTILINE | re.DOTALL)[0]
            for name in ("rq_fold_inputs", "rq_finish_tile")
        )
        assert re.search(rf"max.*{lanes}", folding)
        assert re.search(rf"(vaddps|fadd).*{lanes}", coding) and not re.search(scalar, coding)
        # Stochastic rounding has a loop of its own, with no floats, but with a shift for each lane.
        assert output is not None or re.search(rf"(vpsrlvd|ushl).*{lanes}", coding)

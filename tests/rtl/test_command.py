"""`refquant vectors --sv-model`: the model gives the bits of the set that it comes with."""

import pytest

from tests.rtl.simulate import check_set, lint, needs

pytestmark = needs("iverilog", "verilator", "yosys")

SETS = [
    "e4m3 --flags --no-saturate",
    "mxfp4 --lanes 4",
    "nvfp4 --input bfloat16 --lanes 4 --flags --intermediates",
    "e5m2 --op decode --lanes 2",
    "nvfp4@te-2.20 --op dequantize --input float16 --lanes 4",
    "nvfp4@te-2.20-4over6 --lanes 4 --reverse-lanes --intermediates",
    "nvfp4@te-2.20-rht --input bfloat16 --reverse-lanes --intermediates",
    "uint4_g128 --lanes 4 --flags --input float16",
    "q4_0@ggml-0.21 --lanes 4 --op fake_quantize --reverse-lanes",
    "nf4 --input float64 --flags",
    "e2m1 --rounding stochastic --random-width 8 --lanes 3",
]


@pytest.mark.sample(short=3, long=8)
@pytest.mark.parametrize("options", SETS)
def test_a_set_agrees_with_its_model(refquant, tmp_path, options):
    arguments = ["--level", "smoke", "--count", 200, "--sv-model", "--out", tmp_path]
    assert refquant("vectors", *options.split(), *arguments).status == 0
    check_set(tmp_path)
    lint(tmp_path)

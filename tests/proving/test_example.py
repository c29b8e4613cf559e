"""`make prove` in examples/rtl: both quantizers are proved, and both planted faults are refuted."""

import re

import pytest

from tests.examples.test_rtl import copy_example, need, run
from tests.helpers import ROOT

pytestmark = pytest.mark.long

PAGE = ROOT / "docs" / "proof.md"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    need("make")
    return copy_example(tmp_path_factory.mktemp("example"))


def test_the_manuals_commands_prove_the_quantizer(example):
    commands, printed = re.search(
        r"```sh\n(.*?)```.*?```text\n(.*?)```", PAGE.read_text("utf-8"), re.S
    ).groups()
    status, out = run(example, commands.replace("--out ", "--level smoke --out ").rstrip() + " --timeout 600")
    assert status == 0, out
    assert out.endswith(printed)
    assert printed.endswith("PROVED: 34 proved, 0 refuted, 0 unfinished\n")
    planned = run(example, "make -n prove")[1]
    assert all(f"{name}.sv --top {name}" in planned for name in ("mxfp4_quantizer", "mxfp4_pipeline"))


def make_pipeline(example, fault, options):
    return run(example, f"make prove-pipeline LEVEL=smoke FAULT={fault} OPTIONS='--timeout 600 {options}'")


def test_the_pipeline_is_proved_with_its_registers(example):
    status, out = make_pipeline(example, "", "")
    assert status == 0, out
    assert "Latency 3, from any state of its 1203 register bits" in out
    assert out.endswith("PROVED: 34 proved, 0 refuted, 0 unfinished\n")


def test_a_fault_in_one_input_of_a_billion_is_refuted_and_becomes_a_vector(example):
    status, out = make_pipeline(example, 1, "--check codes:1[234] --save rare.txt")
    assert status, out
    assert "proved     codes:12\nrefuted    codes:13\nproved     codes:14\n" in out
    assert "\nLane 13\n" in out
    assert "It may depend" not in out
    word = int((example / "rare.txt").read_text().split()[0], 16)
    assert (word >> 16 * 13 & 0x7FFF, word >> 16 * 14 & 0x7FFF) == (0x3E9D, 0x2A51)

    need("iverilog")
    bench, unit = (
        (example / "tb_files.sv").read_text(),
        "mxfp4_pipeline #(.FAULT(1)) unit (.rst_n(!reset), .*);",
    )
    (example / "tb_pipeline.sv").write_text(re.sub(r"mxfp4_quantizer #.*", unit, bench))
    _, out = run(
        example,
        "refquant vectors mxfp4 --input bfloat16 --count 20 --add rare.txt --out build/golden --force\n"
        "iverilog -g2012 -I build/golden -o build/sim tb_pipeline.sv mxfp4_pipeline.sv\nvvp -n build/sim",
    )
    assert "vector 20 lane 13" in out
    assert "FAIL: 1 mismatches in 21 vectors" in out


def test_a_scale_that_is_one_stage_ahead_of_its_data_is_refuted(example):
    status, out = make_pipeline(example, 2, "--check scales")
    assert status, out
    assert "refuted    scales" in out
    assert "cycle 1: rst_n=1 in_valid=1" in out
    assert "unreachable" not in out


@pytest.mark.wide
@pytest.mark.parametrize(("dtype", "bits"), [("bfloat16", 16), ("float32", 32)])
def test_the_nvfp4_unit_is_proved_on_two_lanes_under_one_g(example, dtype, bits):
    status, out = run(
        example,
        f"refquant vectors nvfp4 --input {dtype} --lanes 2 --level smoke --out build/{dtype}\n"
        f"refquant prove build/{dtype} nvfp4_quantizer.sv --top nvfp4_quantizer --parameter LANES=2 "
        f'--parameter BITS={bits} --timeout 600 --assume "i_global == 32\'h3A9D4C71"',
    )
    assert status == 0, out
    assert out.endswith("PROVED: 3 proved, 0 refuted, 0 unfinished\n")

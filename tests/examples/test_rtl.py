"""The worked RTL examples on real simulators: they pass, and a planted fault is found where it is."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16, ROOT

PAGE = (ROOT / "docs" / "rtl.md").read_text("utf-8")
TOOLS = {"icarus": "iverilog", "cocotb": "iverilog", "verilator": "verilator", "dpi": "verilator"}
LANE = 13
MISMATCH = re.compile(r"vector (\d+) lane (\d+): input (\w+), expected (\w), got (\w)")
PIPELINE = """
module mxfp4_quantizer #(parameter int LANES = 32) (
    input clk, reset, in_valid, input [511:0] in_data, output out_valid, output [127:0] out_codes,
    output [7:0] out_scale);
  logic [512:0] first, second;
  always @(posedge clk) {first, second} <= reset ? '0 : {in_valid, in_data, first};
  core core (.in_valid(second[512]), .in_data(second[511:0]), .*);
endmodule
"""
E4M3_CAST = """
module cast (
    input clk, reset, in_valid, input [15:0] in_data, output reg out_valid, output reg [7:0] out_codes);
  integer field, significand, shift, code, rest;
  always @(posedge clk) begin
    field = in_data[14:7];
    significand = {field != 0, in_data[6:0]};
    shift = field >= 121 ? 4 : field > 105 ? 125 - field : 20;
    code = significand >> shift;
    rest = 2 * (significand - (code << shift));
    if (rest > 1 << shift || (rest == 1 << shift && code[0])) code = code + 1;
    if (field >= 121) code = code + 8 * (field - 121);
    if (code > 126) code = 126;
    if (field == 255 && in_data[6:0] != 0) code = 127;
    {out_valid, out_codes} <= {in_valid && !reset, in_data[15], code[6:0]};
  end
endmodule
"""


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def run(folder, command):
    """The exit status and all output, with this Python's refquant on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Under pytest, cocotb's runner behaves unlike it does for a user; an outer make's options do not apply.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "MAKE"))}
    done = subprocess.run(
        ["bash", "-ec", f"ulimit -c 0\n{command}"],
        cwd=folder,
        env=env | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def copy_example(folder):
    ignored = shutil.ignore_patterns("build", "__pycache__")
    return shutil.copytree(ROOT / "examples" / "rtl", folder / "rtl", ignore=ignored)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return copy_example(tmp_path_factory.mktemp("example"))


def make(example, target, *settings):
    need("make", TOOLS[target.rpartition("-")[2]])
    if target == "cocotb":
        pytest.importorskip("cocotb")
    # Without optimisation, Verilator's C++ builds in about half the time.
    return run(example, f"make {target} LEVEL=smoke OPT_FAST=-O0 OPT_GLOBAL=-O0 {' '.join(settings)}")


def simulate_unit(example, folder, text):
    """The file-driven testbench on Icarus, with another unit."""
    need("make", "iverilog")
    golden = example / "build" / "golden-smoke"
    assert run(example, "make LEVEL=smoke build/golden-smoke/manifest.json")[0] == 0
    (folder / "unit.sv").write_text(text)
    build = f"iverilog -g2012 -I '{golden}' -o sim '{example}/tb_files.sv' unit.sv"
    return run(folder, f"{build}\nvvp -n sim '+golden={golden}' +dumps=.")


def smoke_inputs():
    return [vector["input"] for vector in rq.golden_vectors("mxfp4", dtype="bfloat16", level="smoke")]


def hex_words(path):
    return [int(line, 16) for line in path.read_text().split()]


def planted(words):
    """(vector, lane, input, expected, actual) wherever ties away from zero change the faulty lane's code."""
    x = np.frombuffer(b"".join(word.to_bytes(64, "little") for word in words), "<u2").reshape(-1, 32)
    even, away = (
        rq.quantize(x.view(BF16), "mxfp4", rounding=mode, backend="numpy").codes[:, LANE]
        for mode in ("ties_even", "ties_away")
    )
    return [
        (str(row), str(LANE), f"{x[row, LANE]:04x}", f"{even[row]:x}", f"{away[row]:x}")
        for row in np.flatnonzero(even != away)
    ]


@pytest.mark.long
def test_the_pages_three_commands_pass_the_standard_set(tmp_path):
    need("iverilog")
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    status, output = run(copy_example(tmp_path), commands)
    assert (commands.count("\n"), status) == (3, 0), output
    count = re.search(r"Wrote (\d+) vectors", output)[1]
    assert f"PASS: {count} vectors" in output and output.splitlines()[-1].startswith("PASS")


def test_the_page_shows_what_explain_prints(refquant):
    command, shown = re.search(r"```sh\nrefquant (explain .*)\n```\n\n```text\n([^`]*)```", PAGE).groups()
    assert refquant(*command.split()).out == shown


@pytest.mark.parametrize("target", TOOLS)
@pytest.mark.long
@pytest.mark.sample(long=2)
def test_it_passes_and_a_planted_fault_is_named(example, target):
    status, output = make(example, target)
    assert status == 0, output
    assert f"PASS: {20000 if target == 'dpi' else len(smoke_inputs())} vectors" in output

    status, output = make(example, target, f"FAULT={LANE}")
    assert status != 0 and "PASS:" not in output, output
    expected = planted(hex_words(example / "build/dpi/dpi_input.hex") if target == "dpi" else smoke_inputs())
    assert MISMATCH.findall(output)[0] == expected[0]
    if target in ("icarus", "verilator"):
        assert MISMATCH.findall(output)[:10] == expected[:10]
        assert f"FAIL: {len(expected)} mismatches" in output
        reported = re.findall(r"vector (\d+) \[.*\] codes lane (\d+)", output)  # by `refquant verify`
        assert reported and set(reported) <= {fault[:2] for fault in expected}
        assert expected[0][:2] in reported


@pytest.mark.parametrize("target", ["icarus", "verilator"])
@pytest.mark.parametrize("name", ["input.hex", "codes.hex", "scales.hex"])
@pytest.mark.matrix(short=lambda target: target == "icarus")
def test_a_short_or_missing_file_never_passes(example, tmp_path, target, name):
    simulator = {"icarus": "build/icarus/sim", "verilator": "build/verilator/obj/sim"}[target]
    if not (example / simulator).exists():
        assert make(example, target)[0] == 0
    golden = shutil.copytree(example / "build" / "golden-smoke", tmp_path / "golden")
    command = f"{'vvp -n' * (target == 'icarus')} {simulator} '+golden={golden}' '+dumps={tmp_path}'"
    lines = (golden / name).read_text().splitlines(keepends=True)
    for damage in (lambda path: path.write_text("".join(lines[:-1])), Path.unlink):
        damage(golden / name)
        status, output = run(example, command)
        assert status != 0 and "is missing or has fewer" in output, output


@pytest.mark.parametrize(
    ("sound", "broken", "message"),
    [
        ("in_valid && !reset", "1'b0", "FAIL: 0 results"),
        ("in_valid && !reset", "1'b1", "results for"),
        ("in_valid && !reset", "1'bx", "out_valid is unknown"),
        ("{x[15], size}", "{1'bx, size}", "vector 0 lane 0"),
        ("top - 8'd2", "top - 8'd1", "vector 0 scale"),
    ],
)
def test_the_testbench_catches_other_broken_units(example, tmp_path, sound, broken, message):
    text = (example / "mxfp4_quantizer.sv").read_text()
    assert sound in text
    status, output = simulate_unit(example, tmp_path, text.replace(sound, broken))
    assert status == 1 and message in output, output


def test_a_longer_pipeline_needs_no_change(example, tmp_path):
    core = (example / "mxfp4_quantizer.sv").read_text().replace("module mxfp4_quantizer", "module core")
    status, output = simulate_unit(example, tmp_path, core + PIPELINE)
    assert status == 0 and "PASS" in output, output


def test_the_pages_advice_gives_a_testbench_for_a_cast(tmp_path, refquant):
    need("iverilog")
    lines = (ROOT / "examples" / "rtl" / "tb_files.sv").read_text().splitlines(keepends=True)
    bench = "".join(line for line in lines if "scale" not in line.lower())
    (tmp_path / "tb.sv").write_text(bench.replace("mxfp4_quantizer #(.LANES(RQ_LANES))", "cast") + E4M3_CAST)
    golden = tmp_path / "build" / "golden"
    refquant("vectors", "e4m3", "--input", "bfloat16", "--level", "smoke", "--out", golden)
    status, output = run(tmp_path, "iverilog -g2012 -I build/golden -o sim tb.sv\nvvp -n sim")
    assert status == 0 and "PASS" in output, output
    assert refquant("verify", golden, "--codes", tmp_path / "build" / "codes.hex").status == 0


def test_dumps_never_replace_a_golden_set(example, tmp_path):
    for name in ("manifest.json", "codes.hex"):
        (tmp_path / name).write_text("kept")
    status, output = simulate_unit(example, tmp_path, (example / "mxfp4_quantizer.sv").read_text())
    assert (status, (tmp_path / "codes.hex").read_text()) == (1, "kept"), output


def dot_count(example, name):
    return len(hex_words(example / "build" / f"{name}-smoke" / "a_codes.hex"))


@pytest.mark.parametrize("target", ["dot-icarus", "dot-verilator"])
@pytest.mark.long
@pytest.mark.sample(long=1)
def test_the_fused_unit_passes_and_a_narrower_window_is_named(example, target):
    status, output = make(example, target)
    assert status == 0 and f"on b200: {dot_count(example, 'dots')} vectors, none differs" in output, output

    status, output = make(example, target, "WINDOW=24")
    diagnosis = output.partition("Diagnosis:\n")[2].splitlines()[:2]
    assert status != 0 and "24 bits are kept, not 25" in diagnosis[0], output
    assert diagnosis[1].startswith("  smallest case: [") and diagnosis[0].partition("(")[0] in PAGE


@pytest.mark.long
def test_the_fused_unit_agrees_with_the_c_model_through_dpi(example):
    status, output = make(example, "dot-dpi")
    assert status == 0 and "PASS: 20000 vectors" in output, output
    status, output = make(example, "dot-dpi", "WINDOW=24")
    assert status != 0 and "FAIL: vector" in output and "PASS:" not in output, output


@pytest.mark.parametrize("target", ["sum-icarus", "sum-verilator"])
@pytest.mark.matrix(short=lambda target: target == "sum-icarus")
def test_the_integer_unit_passes_with_any_sum_under_its_flag(example, target):
    status, output = make(example, target)
    assert status == 0 and f"43 bits: {dot_count(example, 'sums')} vectors" in output, output
    golden = example / "build" / "sums-smoke"
    files = (example / "build" / target / "sum.out", golden / "sum.hex", golden / "special.hex")
    assert {
        special for got, wanted, special in zip(*map(hex_words, files), strict=True) if got != wanted
    } == {1}


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "file", "sound", "broken"),
    [
        ("dot-icarus", "mxfp8_dot.sv", "-10'sd133", "-10'sd134"),
        ("dot-icarus", "mxfp8_dot.sv", " || b_s == 8'hFF", ""),
        ("dot-icarus", "mxfp8_dot.sv", "finished = 32'd0", "finished = {sum[SUM_BITS-1], 31'd0}"),
        ("dot-icarus", "mxfp8_dot.sv", "$clog2(LANES + 1) + 1", "$clog2(LANES + 1) - 1"),
        ("dot-icarus", "mxfp8_dot.sv", "products[8*lane+:8] != 8'd0 && ", ""),
        ("sum-icarus", "e4m3_sum.sv", "{any_nan, total}", "{any_nan, {2{total[40]}}, total[40:0]}"),
        ("dot-icarus", "mxfp8_dot.sv", "in_valid && !reset", "1'b0"),
        ("dot-icarus", "tb_dot_files.sv", "/b_scales.hex", "/missing.hex"),
        ("sum-icarus", "e4m3_sum.sv", " || y[6:0] == 7'h7F", ""),
        ("sum-icarus", "e4m3_sum.sv", "x[6:3] != 4'd0", "1'b1"),
        ("sum-verilator", "tb_sum_files.sv", "/a_codes.hex", "/missing.hex"),
    ],
)
@pytest.mark.sample(long=4)
def test_verify_fails_other_broken_dot_units_and_testbenches(tmp_path, target, file, sound, broken):
    path = copy_example(tmp_path) / file
    text = path.read_text()
    assert sound in text
    path.write_text(text.replace(sound, broken))
    status, output = make(path.parent, target)
    assert status != 0 and re.search(r"^FAIL \w+ x", output, re.MULTILINE), output


@pytest.mark.long
def test_the_pages_commands_for_a_dot_unit_pass_the_standard_set(tmp_path):
    need("iverilog")
    commands = re.search(r"## Dot units.*?```sh\n(.*?)```", PAGE, re.DOTALL)[1]
    status, output = run(copy_example(tmp_path), commands)
    assert status == 0 and output.splitlines()[-1].startswith("PASS"), output

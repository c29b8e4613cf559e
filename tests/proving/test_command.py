"""`refquant prove`: bad input, tools that misbehave, assumptions, and counterexamples as vectors."""

import os
import shutil

import pytest

from refquant.golden.manifest import read_manifest
from refquant.proving import elaboration, proof

from .units import DECODER, assert_refused, assert_verdict, decoder

WRONG_AT_5 = decoder("assign wrong = i_codes == 5;")
SMALL_MXFP4 = ("mxfp4", "--input", "bfloat16", "--lanes", "2", "--sv-model")


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Put a shell script in the place of a tool."""

    def install(name, script):
        (folder := tmp_path / "bin").mkdir(exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(("present", "missing"), [("yosys", "yosys-abc"), ("yosys-abc", "yosys")])
def test_a_missing_tool_is_named(prove, tmp_path, monkeypatch, present, missing):
    (tmp_path / present).symlink_to(shutil.which(present))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_refused(prove(decoder()), f"{missing} is not on the PATH")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("true", "printed no verdict"),
        ("echo 'Cannot open input file'", "Cannot open input file"),
        ("echo 'it is not UNSATISFIABLE'", "printed no verdict"),
        ("echo UNSATISFIABLE; echo SATISFIABLE", "printed 2 verdicts"),
        ("echo UNSATISFIABLE; exit 3", "failed with status 3"),
        ("echo SATISFIABLE", "a solution that is none"),
        ("exec sleep 60", "timed out after 0.5 s"),
    ],
)
@pytest.mark.matrix(short=lambda script: script == "true")
def test_a_solver_without_one_good_verdict_proves_nothing(prove, fake, script, words):
    fake("yosys-abc", script)
    assert_verdict(prove(WRONG_AT_5, "--timeout", 0.5), "UNFINISHED", words, "0 proved")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("true", "did not check"),
        ("exit 1", "printed nothing"),
        ("kill -9 $$", "ended by signal 9"),
        ("exec sleep 60", "timed out"),
    ],
)
def test_a_yosys_that_writes_nothing_proves_nothing(prove, fake, monkeypatch, script, words):
    fake("yosys", script)
    monkeypatch.setattr(elaboration, "LEAST_SECONDS", 0)
    assert_refused(prove(decoder(), "--timeout", 0.5 if "sleep" in script else 60), words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--port", "code=x"), "did you mean codes"),
        (("--port", "codes"), "NAME=VALUE"),
        (("--port", "codes=a", "--port", "codes=b"), "two values"),
        (("--tie", "i_codes=0"), "'i_codes' is given 2 roles"),
        (("--tie", "mode=one"), "takes a number"),
        (("--in-valid", "rst", "--reset", "rst"), "2 roles"),
        (("--out-valid", "done"), "--in-valid"),
        (("--reset", "a", "--reset-n", "b"), "--reset or --reset-n"),
        (("--latency", -1), "at least 0"),
        (("--latency", 10**6), "at most 256"),
        (("--timeout", "nan"), "--timeout"),
        (("--jobs", 0), "--jobs"),
        (("--check", "codes"), "matches none of the checks: values"),
        (("--accept", "all"), "open"),
        (("--top", "unit; help"), "not a plain SystemVerilog name"),
        (("--parameter", "N=1; help"), "not one number"),
        (("--include", "nowhere"), "not a folder"),
        (("nowhere.sv",), "not a file"),
    ],
)
def test_bad_options_are_refused(prove, options, words):
    assert_refused(prove(decoder(), *options), words)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[3:0] i_codes", "[4:0] i_codes", "'i_codes' has a width of 5, and must have 4"),
        ("[31:0] o_values", "[30:0] o_values", "'o_values' has a width of 31, and must have 32"),
        ("o_values", "o_value", "did you mean o_value? (--port values=NAME)"),
        ("module unit", "module other", "does not elaborate"),
        ("wire wrong", "wire wire", "unit.sv:"),
    ],
)
@pytest.mark.matrix(short=lambda new: new == "[4:0] i_codes")
def test_a_unit_that_does_not_fit_is_refused(prove, old, new, words):
    assert_refused(prove(decoder().replace(old, new)), words)


@pytest.mark.long
def test_assumptions_narrow_a_proof_and_are_printed(prove):
    assert_verdict(prove(WRONG_AT_5, "--assume", "i_codes != 5 // text"), "PROVED", "Assumed: i_codes != 5")
    assert_verdict(prove(WRONG_AT_5, "--assume", "i_codes[2:1]"), "REFUTED")


@pytest.mark.long
@pytest.mark.parametrize(
    ("conditions", "words"),
    [
        (["0"], "exclude every input"),
        (["i_codes > 9", "i_codes < 10"], "exclude every input"),
        (["o_values == 0"], "--assume takes an expression in i_codes and lane"),
        (["i_codes +"], "--assume takes"),
        (["i_codes[4]"], "can be undefined"),
    ],
)
def test_assumptions_that_would_prove_anything_are_refused(prove, conditions, words):
    assert_refused(prove(WRONG_AT_5, *(f"--assume={text}" for text in conditions)), words)


def from_model(golden, vectors, ports, body):
    """A unit that is built on model.sv."""
    return (golden(*vectors) / "model.sv").read_text() + f"module unit ({ports});\n{body}\nendmodule\n"


def small_mxfp4(golden, codes="codes", scale="scale"):
    body = "wire [7:0] codes, scale; rq_model model (.i_input(i_input), .o_codes(codes), .o_scales(scale));"
    body += f"assign o_codes = {codes}, o_scales = {scale};"
    return from_model(golden, SMALL_MXFP4, "input [31:0] i_input, output [7:0] o_codes, o_scales", body)


@pytest.mark.long
def test_accept_and_standard_and_a_check_that_nothing_reaches(prove, golden):
    """§3.3: MX 1.0 leaves a block that is not finite open, and MX 1.1 fixes its scale."""
    text = small_mxfp4(golden, "&scale ? 8'h77 : codes", "&scale ? 8'hFE : scale")
    options = "--accept", "open", "--standard", "mx-1.1"
    assert_verdict(prove(text, *options[:2], vectors=SMALL_MXFP4), "PROVED", "3 proved", "--accept open")
    outcome = prove(text, *options, "--assume", "&i_input[16*lane+7 +: 8]", vectors=SMALL_MXFP4)
    assert_verdict(outcome, "REFUTED", "refuted    scales", "codes:0 to codes:1 (no assumed input reaches it")


@pytest.mark.long
def test_checks_that_are_left_out_are_unfinished(prove, golden):
    outcome = prove(small_mxfp4(golden), "--check", "codes:*", vectors=SMALL_MXFP4)
    assert_verdict(outcome, "UNFINISHED", "scales (left out by --check)", "2 proved, 0 refuted, 1 unfinished")


@pytest.mark.long
def test_a_counterexample_that_the_reference_passes_is_not_reported(prove, monkeypatch):
    failures = proof.Problem.failures
    monkeypatch.setattr(proof.Problem, "failures", lambda *given: dict.fromkeys(failures(*given), 1))
    assert_verdict(prove(decoder()), "UNFINISHED", "the checker and the numpy reference disagree")


@pytest.mark.long
def test_a_casts_counterexample_is_in_the_lane_that_the_set_means(prove, golden, tmp_path):
    """§2.5: E2M1 has no code for NaN, so none is assumed. -2.5 is a tie, which goes to -2 (§2.2)."""
    vectors = "e2m1", "--input", "bfloat16", "--lanes", "2", "--reverse-lanes", "--sv-model"
    body = "wire [7:0] codes; rq_model model (i_input, codes);"
    body += "assign o_codes = codes ^ {3'd0, i_input[31:16] == 16'hC020, 3'd0, i_input[14:0] > 15'h7F80};"
    text = from_model(golden, vectors, "input [31:0] i_input, output [7:0] o_codes", body)
    outcome = prove(text, "--save", tmp_path / "found.txt", vectors=vectors)
    assert_verdict(outcome, "REFUTED", "no input is NaN", "refuted    codes:0", "proved     codes:1", "a tie")
    assert (tmp_path / "found.txt").read_text()[4:] == "C020  # codes:0\n"


def test_a_counterexample_joins_a_golden_set(prove, refquant, tmp_path):
    saved, folder = tmp_path / "found.txt", tmp_path / "set"
    assert_verdict(
        prove(WRONG_AT_5, "--save", saved),
        "REFUTED",
        "40400000 expected",
        "40400001 from the unit",
        "decodes to  3 (40400000)",
    )
    assert saved.read_text() == "5  # values\n"
    assert_refused(prove(WRONG_AT_5, "--save", saved), "exists already")
    assert refquant("vectors", *DECODER, "--count", 2, "--add", saved, "--out", folder).status == 0
    assert read_manifest(folder).count == 3
    assert (folder / "values.hex").read_text().split()[2] == "40400000"
    (tmp_path / "dump").write_text((folder / "values.hex").read_text().replace("40400000", "40400001"))
    outcome = refquant("verify", folder, "--values", tmp_path / "dump")
    assert outcome.status == 1
    assert "added/0" in outcome.out

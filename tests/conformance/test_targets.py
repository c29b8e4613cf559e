"""`refquant conform` on functions and programs, good and bad."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from refquant.cli.reports import write_reports
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples" / "conformance"
SMOKE = ("--scheme", "mxfp4", "--level", "smoke")

TARGETS = """
import ctypes, os, sys, time
import numpy as np
import refquant as rq

def good(x):
    print("chatter")
    q = rq.quantize(x, "mxfp4")
    return q.codes, q.scales

def raises(x): raise KeyError("no such thing")
def exits(x): sys.exit(0)
def dies(x): os._exit(0)
def crashes(x): ctypes.string_at(0)
def hangs(x): time.sleep(1000)
def reads_input(x): input()
def nothing(x): pass
def flat(x): return good(x)[0].ravel(), good(x)[1]
def floats(x): return good(x)[0].astype(np.float32), good(x)[1]
def too_wide(x): return good(x)[0] | 16, good(x)[1]
def with_g(x): return *good(x), 1.0

def changes(x):
    result = good(x)
    x[...] = 1
    return result

def tiled(x):
    q = rq.quantize(x, rq.get_recipe("mxfp4").replace(rounding="ties_away"), backend="numpy")
    return (q.codes, q.scales) if x.shape == (128, 128) else good(x)

def one_block_a_row(x):
    codes, scales = good(x)
    return codes, scales[:, :1].repeat(scales.shape[1], 1)
"""


@pytest.fixture
def targets(tmp_path, monkeypatch):
    (tmp_path / "my targets.py").write_text(TARGETS)
    (tmp_path / "mine.py").write_text(TARGETS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("target", ["my targets.py:good", "mine:good"])
def test_a_function_passes_and_its_printing_stays_out_of_the_report(refquant, targets, target):
    outcome = refquant("conform", target, *SMOKE, "--strict")
    assert outcome.status == 0
    assert outcome.out.splitlines()[-1].startswith(f"PASS {target} (smoke)")
    assert "chatter" not in outcome.out


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("raises", "raised KeyError: 'no such thing'"),
        ("exits", "raised SystemExit"),
        ("dies", "crashed (exit status 0)"),
        ("crashes", "crashed (signal 11"),
        ("reads_input", "raised EOFError"),
        ("nothing", "returned None"),
        ("flat", "wrong shape"),
        ("floats", "not a value of e2m1"),
        ("too_wide", "from 0 to 15"),
        ("with_g", "has none"),
        ("changes", "changed its input"),
        ("one_block_a_row", " wrong"),
    ],
)
@pytest.mark.matrix(short=lambda name: name in ("raises", "crashes"))
def test_a_misbehaving_function_is_reported_as_that(refquant, targets, name, words):
    outcome = refquant("conform", f"mine.py:{name}", *SMOKE)
    assert (outcome.status, outcome.err) == (1, "")
    assert words in outcome.out


@pytest.mark.long
def test_a_fault_on_one_path_gets_its_cause(refquant, targets):
    (cause,) = (s for s in refquant("conform", "mine.py:tiled", *SMOKE).out.splitlines() if "(explains " in s)
    assert cause.startswith("  in a call of shape 128 x 128: ")
    assert "ties go away from zero" in cause


def test_a_hanging_function_is_ended(refquant, targets):
    outcome = refquant("conform", "mine.py:hangs", *SMOKE, "--timeout", 1)
    assert outcome.status == 1
    assert "hung: timed out after 1 s" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mine.py:god", *SMOKE], "did you mean good"),
        (["absent.py:f", *SMOKE], "cannot import absent.py"),
        (["mine.py", *SMOKE], "mine.py:function"),
        (["nativ"], "did you mean native"),
        (["mine.py:good"], "--scheme"),
        (["mine.py:good", *SMOKE, "--op", "decode"], "is a recipe"),
        (["mine.py:good", *SMOKE, "--shard", "3/2"], "3/2"),
        (["mine.py:good", *SMOKE, "--timeout", "nan"], "nan"),
        (["mine.py:good", *SMOKE, "--level", "quick"], "quick"),
        (["mine.py:good", *SMOKE, "--json", "mine.py", "--force"], "also an input"),
        (["mine.py:good", *SMOKE, "extra"], "only a program takes arguments"),
    ],
)
def test_bad_usage(refquant, targets, arguments, words):
    outcome = refquant("conform", *arguments)
    assert outcome.status == 2
    assert words in outcome.err


def test_the_python_example_gets_its_diagnosis_in_every_report(refquant, tmp_path):
    reports = "--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml"
    outcome = refquant("conform", f"{EXAMPLES}/my_kernel.py:quantize", *SMOKE, *reports)
    data, junit = json.loads((tmp_path / "r.json").read_text()), ElementTree.parse(tmp_path / "r.xml")
    assert (outcome.status, data["passed"], data["format_version"]) == (1, False, 1)
    for text in (outcome.out, data["results"][0]["diagnosis"][0], junit.findtext(".//failure")):
        assert "ties go away from zero" in text


def test_a_closed_pipe_does_not_lose_the_report_file(tmp_path, monkeypatch):
    def closed(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr("builtins.print", closed)
    with pytest.raises(BrokenPipeError):
        write_reports("text", {tmp_path / "r.json": lambda: "{}"}, force=False)
    assert (tmp_path / "r.json").read_text() == "{}"


def test_the_c_example_passes(refquant, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    subprocess.run(["cc", "-O2", EXAMPLES / "mxfp4.c", "-o", tmp_path / "my unit", "-lm"], check=True)
    assert refquant("conform", tmp_path / "my unit", "--scheme", "mxfp4", "--strict").status == 0


DECODER = """
import os, struct, sys
assert (os.environ["REFQUANT_SCHEME"], os.environ["REFQUANT_OP"]) == ("int4", "decode")
lines = [struct.pack(">f", (int(line, 16) ^ 8) - 8).hex() for line in sys.stdin]
"""


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("print(*lines, sep='\\r\\n')", 0, "16 vectors, none differs"),
        ("print(*lines[1:], sep='\\n')", 1, "printed 15 lines for 16 vectors"),
        ("print(*lines, lines[0], sep='\\n')", 1, "printed 17 lines for 16 vectors"),
        ("pass", 1, "no vector was checked"),
        ("print('hello <world>')", 1, "printed something other than results"),
        ("lines[3] = 'oops'; print(*lines, sep='\\n')", 1, "line 4, 'oops', for the input '3'"),
        ("sys.stdout.buffer.write(bytes(range(256)))", 1, "printed something other than results"),
        ("print(*['x' * 8] * len(lines), sep='\\n')", 1, "x or z digits"),
        ("while True: print('0' * 999)", 1, "printed far more"),
        ("print(*lines, sep='\\n'); sys.exit('out of luck')", 1, "crashed (exit status 1): out of luck"),
    ],
)
def test_programs(refquant, tmp_path, ending, status, words):
    program = sys.executable, "--", "-c", DECODER + ending
    outcome = refquant(
        "conform", "--scheme", "int4", "--op", "decode", "--junit", tmp_path / "r.xml", *program
    )
    assert outcome.status == status
    assert words in outcome.out
    assert (ElementTree.parse(tmp_path / "r.xml").find(".//failure") is None) == (status == 0)


def test_a_hanging_program_is_ended_with_its_children(refquant):
    outcome = refquant("conform", "sh -c 'sleep 1000 & sleep 1000'", *SMOKE, "--timeout", 0.5)
    assert outcome.status == 1
    assert "timed out" in outcome.out


def test_no_shell_is_involved(refquant, targets):
    assert refquant("conform", "cat > made-by-a-shell", *SMOKE).status == 1
    assert not (targets / "made-by-a-shell").exists()

"""`formats`, `recipes` and `backends`, and what all commands share."""

import itertools
import os
import runpy
import subprocess
import sys

import pytest

import refquant as rq
from refquant.cli import COMMANDS
from refquant.recipes import catalog
from tests.helpers import ROOT


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines()[1:]}


def test_formats(refquant):
    assert rows(refquant("formats").out)["e4m3"] == [
        "8",
        "4",
        "3",
        "7",
        "0.001953125",
        "448",
        "7F",
        "-",
        "float8_e4m3fn",
    ]
    codes = rows(refquant("formats", "E2M1").out)
    assert (len(codes), codes["07"], codes["08"]) == (16, ["0111", "6.0"], ["1000", "-0.0"])


def test_recipes(refquant, tmp_path):
    listed = rows(refquant("recipes").out)
    assert sorted(listed) == sorted(catalog())
    groups = [library for library, _ in itertools.groupby(row[0] for row in listed.values())]
    assert groups[0] == "refquant" and len(groups) == len(set(groups))
    (tmp_path / "copy.toml").write_text(refquant("recipes", "nvfp4@te-2.20").out)
    assert rq.get_recipe(tmp_path / "copy.toml") == rq.get_recipe("nvfp4@te-2.20")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--library", "GGML", "--element", "uint4"], ["q4_0@ggml-0.21", "q4_1@ggml-0.21"]),
        (["--library", "te", "--search", "hadamard"], ["nvfp4@te-2.20-rht"]),
        (["--evidence", "source"], ["fp8_1x128@sglang-1.0-cuda"]),
        (["--search", "int8", "--search", "vllm"], ["int8_row@vllm-0.35"]),
    ],
)
def test_recipes_are_filtered(refquant, options, names):
    assert list(rows(refquant("recipes", *options).out)) == names


def test_the_page_of_recipes_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "recipe_table.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["page"]()


def test_formats_of_p3109_and_tables(refquant):
    listed = rows(refquant("formats", "--p3109").out)
    assert (len(listed), listed["binary8p3se"][5:8]) == (120, ["49152", "80", "7F"])
    assert rows(refquant("formats").out)["nf4"][:6] == ["4", "-", "-", "-", "0.0795802996", "1"]


def test_backends(refquant):
    listed = rows(refquant("backends").out)
    assert listed["numpy"][0] == "yes"
    assert {"native", "cupy"} <= listed.keys()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["recipes", "nvpf4"], "did you mean nvfp4"),
        (["recipes", "--library", "vlm"], "choose from bitsandbytes"),
        (["recipes", "--library", "ggml", "--element", "e4m3"], "no recipe matches"),
        (["recipes", "mxfp4", "--search", "x"], "--search has no use"),
        (["formats", "binary8p8se"], "did you mean binary8p"),
        (["formats", "--colour"], "--colour"),
        (["quantise"], "did you mean quantize"),
        (["quantize"], "Missing argument"),
        (["recipes", "two\nlines\x1b[31m.toml"], "\\x1b"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(refquant, arguments, words):
    outcome = refquant(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert words in outcome.err


def test_help_and_version(refquant):
    outcome = refquant("--help")
    assert outcome.status == 0
    assert all(f"\n  {name} " in outcome.out for name in COMMANDS)
    assert "..." not in outcome.out.partition("Commands:")[2]
    assert refquant("--version").out == f"refquant {rq.__version__}\n"


def test_a_closed_pipe_is_no_mismatch():
    command = [sys.executable, "-m", "refquant", "vectors", "e4m3", "--out", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_an_ascii_terminal():
    command = [sys.executable, "-m", "refquant", "explain", "e4m3", "1.5"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert done.returncode == 0 and b"\\xa72.2" in done.stdout

"""`formats`, `recipes` and `backends`, and what all commands share."""

import os
import subprocess
import sys

import pytest

import refquant as rq
from refquant.cli import COMMANDS
from refquant.recipes import catalog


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
    assert list(rows(refquant("recipes").out)) == list(catalog())
    (tmp_path / "copy.toml").write_text(refquant("recipes", "nvfp4@te-2.20").out)
    assert rq.get_recipe(tmp_path / "copy.toml") == rq.get_recipe("nvfp4@te-2.20")


def test_backends(refquant):
    listed = rows(refquant("backends").out)
    assert listed["numpy"][0] == "yes"
    assert {"native", "cupy"} <= listed.keys()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["recipes", "nvpf4"], "did you mean nvfp4"),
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

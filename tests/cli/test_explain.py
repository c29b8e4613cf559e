"""refquant explain: how values are read, and bad input."""

import re
import subprocess
import sys

import pytest

from tests.helpers import DATA


def inputs(done):
    """The bits of each value as it was read."""
    assert (done.status, done.err) == (0, "")
    return " ".join(re.findall(r"^ +x +\S+ \((\w+)\)", done.out, re.MULTILINE))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("2 -2 -.5 -1e-3 -0", "40000000 C0000000 BF000000 BA83126F 80000000"),
        ("-inf -nan NaN +Infinity 1e39", "FF800000 FFC00000 7FC00000 7F800000 7F800000"),
        ("0x1.8p1 -0x1p-149 \N{MINUS SIGN}1", "40400000 80000001 BF800000"),
        (
            "0x40000000 0X3f80_0000 3f800000 32'h4000_0000 'h7F800001",
            "40000000 3F800000 3F800000 40000000 7F800001",
        ),
        ("+40000000 40000000.0 4e7 2688", "4C189680 4C189680 4C189680 45280000"),
        ("--bits 40000000 0x3f800000", "40000000 3F800000"),
        ("--input bfloat16 --bits 40003f80 3e80", "3F80 4000 3E80"),
        ("-1 --input float16 -0.1 0x3c01", "BC00 AE66 3C01"),
        ("[1, -2.0] -- -3", "3F800000 C0000000 C0400000"),
        # Through float64, each of these would become a tie and go down.
        ("1.00000005960464477539062500000001", "3F800001"),
        ("--input bfloat16 1.00390625000000000000000001", "3F81"),
        ("--input float64 0.1", "3FB999999999999A"),
    ],
)
def test_values_are_read_as_written(refquant, arguments, expected):
    assert inputs(refquant("explain", "e4m3", *arguments.split())) == expected


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("e2m1 --rounding toward_negative -2.1", "D"),
        ("e4m3 -1000 --no-saturate", "FF"),
        ("e2m1 --nan max -nan", "7"),
        ("mxfp4 --rounding ties_away -5", "F"),
        ("mxfp8_e4m3 --no-saturate 500", "7F"),
        ("nvfp4 -3 --amax 0.75", "F"),
        ("nvfp4 -3 --amax 1e9", "8"),
        ("nvfp4 -3 --global-scale 0x49800000", "8"),
    ],
)
def test_options_reach_the_reference(refquant, arguments, code):
    done = refquant("explain", *arguments.split())
    assert (done.status, re.findall(r"^ +code +(\w+)$", done.out, re.MULTILINE)) == (0, [code])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("e4m3 40000000", "write +40000000 for the number, or 0x40000000 for the bits"),
        ("e4m3 3e800000", "could be a number or a bit pattern"),
        ("e4m3 --input bfloat16 3e80", "write +3e80 for the number, or 0x3e80 for the bits"),
        ("e4m3 --input bfloat16 1_000", "could be a number or a bit pattern"),
        ("e4m3 --input bfloat16 40000000", "could be a number or a bit pattern"),
        ("nvfp4 1 --amax 45280000", "could be a number or a bit pattern"),
        ("e4m3 0x4000", "has 4 hex digits, and a float32 has 8"),
        ("e4m3 -0x40000000", "is not a value"),
        ("e4m3 16'h40000000", "is not a value"),
        ("e4m3 --bits 1.5", "8 hex digits for each float32"),
        ("e4m3 --bits 400000000", "8 hex digits for each float32"),
        ("e4m3 1,000", "has a comma"),
        ("e4m3 one", "'one' is not a value"),
        ("e4m3 []", "no value"),
        ("e4m3", "VALUE"),
        ("e4m3 1 --saturat", "no such option: '--saturat'"),
        ("e4m4 1", "did you mean"),
        ("e4m3 1 --input int8", "int8"),
        ("e4m3 1 --rounding up", "unknown rounding"),
        ("e4m3 1 --rounding stochastic", "stochastic"),
        ("mxfp4 1 --rounding stochastic", "stochastic"),
        ("e2m1 1 nan", "pass --nan zero or --nan max"),
        ("e2m1 1 --amax 2", "--amax has no use"),
        ("mxfp4 1 --global-scale 2", "--global-scale has no use"),
        ("mxfp4 1 --nan zero", "--nan has no use"),
        ("nvfp4 1 --amax 2 --global-scale 2", "not both"),
        ("nvfp4 1 --amax -2", "not negative, not -2.0"),
        ("nvfp4 1 --global-scale 1e38", "overflow"),
        ("nvfp4" + " 1" * 17, "holds 16 values, not 17"),
    ],
)
def test_bad_input_gets_one_line(refquant, arguments, message):
    done = refquant("explain", *arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_a_users_recipe_is_explained_and_its_name_stays_text(refquant, tmp_path):
    text = (DATA / "recipes" / "version1.toml").read_text()
    (tmp_path / "own.toml").write_text(text.replace("e3m0 with unsigned scales", r"[red]\u001b[2J\n"))
    done = refquant("explain", tmp_path / "own.toml", "16", "-3")
    assert done.out.startswith(r"[red]\x1b[2J\n from float32 (ties_away, saturating)")
    assert "w(x / nonzero(S, inf)) * g = -3 (C0400000)" in done.out


def test_a_block_is_explained_without_the_slow_imports():
    program = "import sys, refquant.cli as c; c.run(['explain', 'nvfp4', '1.5']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "refquant.explain.blocks" in modules
    assert not {"ml_dtypes", "refquant.vectors", "refquant.files", "rich.console"} & set(modules)

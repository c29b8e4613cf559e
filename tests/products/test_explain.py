"""`explain --op dot`."""

import pytest


def said(refquant, line):
    done = refquant("explain", *line.split())
    assert done.status == 0, done.err
    return " ".join(done.out.split())


def test_it_shows_the_window_and_what_is_cut(refquant):
    text = said(refquant, "float16 --accumulator h100 1 -1 0x1.8p-13 by 1 1 0x1p-12 --addend 0x1p-30")
    assert "E 0, the largest exponent; the window ends at 2^-25" in text
    assert "product 2 0x1.8p-25 is cut to 0x1p-25 §7.5 c 0x1p-30 is cut to 0" in text
    assert "(33000000) §7.10 flags inexact §6.4 exact 4.5634806e-08 (33440000)" in text


@pytest.mark.parametrize(
    "form",
    [
        "mxfp4 --accumulator b200",
        "nvfp4 --op dot --output bfloat16 --no-addend",
        "fp8_1x128 --accumulator h100_promote128 --output float16",
        "bfloat16 --accumulator cdna2",
        "e4m3fnuz --accumulator cdna3",
        "mxfp6_e2m3 --op dot --output integer",
    ],
)
@pytest.mark.sample(short=2)
def test_a_line_of_vectors_is_explained_with_its_own_result(refquant, form):
    lines = refquant("vectors", *form.split(), "--level", "smoke", "--out", "-").out.splitlines()
    for line in lines[:: len(lines) // 12]:
        assert f"({line.split()[-1]})" in said(refquant, f"{form} --bits {line}").partition("Result")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("float16 1 2", "the word by"),
        ("float16 1 2 by 3", "the same K"),
        ("float16 1 by", "no value"),
        ("e4m3 --op dot --bits 38", "one hex word for each of: a_codes b_codes addend"),
        ("e4m3 --op dot --bits 38 3838 00000000", "b_codes has 2 hex digits"),
        ("e4m3 --op dot --bits 38 xx 00000000", "x or z"),
        ("e4m3 1 --addend 1", "without --op dot"),
        ("e4m3 1 --op decode", "no explanation"),
    ],
)
def test_bad_input_is_refused(refquant, line, message):
    done = refquant("explain", *line.split())
    assert done.status == 2 and message in done.err

"""`probe` recovers a record from a black box, and says so when there is none."""

import itertools
import threading

import numpy as np
import pytest

import refquant as rq


def box(unit, dtype=np.float32):
    return lambda a, b, c: rq.matmul(a, b, unit, addend=c, dtype=dtype, backend="numpy")


# Every field here can be seen with its scheme, so the record must come back as it is.
RECORDS = [
    ("bfloat16", {"step": 12, "bits": 27, "floor": -130, "rounding": "toward_zero", "zero": "plus"}),
    ("e5m2", {"step": 16, "bits": 15, "keep": 17, "promote": 96, "nan": "quiet"}),
    ("bfloat16", {"kind": "late", "step": 16, "bits": 21, "lanes": 2}),
    ("bfloat16", {"kind": "tree", "step": 8, "flush": True, "rounding": "ties_away"}),
    ("bfloat16", {"step": 2, "zero": "ieee", "overflow": "saturate"}),
    ("mxfp4", {"step": 128, "bits": 30, "floor": -135, "group": 16, "rounding": "toward_zero"}),
    ("float32", {"step": 4, "bits": 24, "inputs": ["tf32"], "reorder": True}),
]


@pytest.mark.parametrize(("scheme", "fields"), RECORDS, ids=str)
@pytest.mark.long
@pytest.mark.sample(long=3)
def test_a_record_is_recovered(scheme, fields):
    unit = rq.Accumulator("hidden", **fields)
    found = rq.probe(box(unit), scheme)
    assert (found.arithmetic(), found.truncates_to_tf32) == (unit.arithmetic(), unit.truncates_to_tf32)
    assert found.evidence == "probe" and "the same bits as" not in found.description


def test_the_command_prints_and_saves_a_unit_that_conform_takes(refquant, tmp_path):
    (tmp_path / "gpu.py").write_text(
        "import refquant as rq\n"
        "def mma(a, b, c):\n"
        "    assert a.shape[1] == 32\n"
        "    return rq.matmul(a, b, 'h100', addend=c, dtype='float16', backend='numpy')\n"
    )
    line = "probe", f"{tmp_path}/gpu.py:mma", "--output", "float16", "--out", tmp_path / "mine.toml"
    done = refquant(*line)
    assert done.status == 1 and "raised AssertionError" in done.out and "K = 64" in done.out
    assert not (tmp_path / "mine.toml").exists()
    done = refquant(*line, "--k", 32)
    unit = rq.get_accumulator(tmp_path / "mine.toml")
    assert done.out == unit.to_toml() and (unit.name, unit.step, unit.bits, unit.floor) == (
        "mine",
        16,
        25,
        -21,
    )
    assert "the same bits as h100" in unit.description
    assert refquant(*line, "--k", 32).status == 2  # the file is there


@pytest.mark.long
def test_a_unit_outside_the_family_is_reported_as_that():
    def backwards(a, b, c):
        return box("h100")(a[:, ::-1], b[:, ::-1], c)

    with pytest.raises(rq.ProbeError, match=r"outside the family .* The nearest"):
        rq.probe(backwards, "float16")


def test_a_function_that_is_right_on_the_diagonal_only_gets_no_record():
    with pytest.raises(
        rq.ProbeError, match=r"but not \d+ of the 256 entries of one result, such as \(0, 1\)"
    ):
        rq.probe(lambda a, b, c: box("h100")(a, b, c).T, "e4m3", k=8)


def test_a_function_that_does_not_answer_is_reported_as_that():
    calls, stop = itertools.count(), threading.Event()
    functions = {
        "raised ZeroDivisionError": lambda a, b, c: 1 / 0,
        "answered differently twice": lambda a, b, c: np.full_like(c, next(calls)),
        "hung: timed out after 0.5 s": lambda a, b, c: stop.wait(),
        r"must be \(16, 16\), not \(16,\)": lambda a, b, c: c[0],
        "must be float32, not float64": lambda a, b, c: c.astype(float),
    }
    for message, function in functions.items():
        with pytest.raises(rq.ProbeError, match=message):
            rq.probe(function, "float16", timeout=0.5 if "hung" in message else 60)
    stop.set()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((3, "float16"), {}, "must be callable"),
        ((print, "fp16"), {}, "unknown format or recipe"),
        ((print, "tf32"), {}, "the scheme is float32"),
        ((print, "e4m3"), {"k": 0}, "k must be at least 1"),
        ((print, "e4m3"), {"timeout": 0}, "timeout must be above 0"),
        ((print, "e4m3"), {"dtype": float}, "unknown output"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, message):
    with pytest.raises(rq.RefquantError, match=message):
        rq.probe(*arguments, **options)

import re

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import refquant as rq
from tests.observers.recorded import CASES, Case
from tests.observers.support import floats, normal


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    _, header, *rows = (re.split(r"\s{2,}", line) for line in outcome.out.splitlines())
    assert header == ["method", "amax", "scale", "clipped", "rms error", "SQNR dB"]
    return {method: [float(cell.removesuffix("%")) for cell in cells] for method, *cells in rows}


def test_it_chooses_what_pytorch_quantization_does_in_any_order(refquant):
    case = Case(next(record for record in CASES if record["id"] == "histogram_calibrator-02"))
    (x,) = case.batches
    ordered = x[np.argsort(np.abs(x))]
    np.save("small.npy", ordered[:9000]), np.save("large.npy", ordered[9000:])
    found = table(refquant("calibrate", "small.npy", "large.npy"))
    assert found == table(refquant("calibrate", "large.npy", "small.npy", "--backend", "numpy"))
    assert list(found) == ["max", "percentile 99.99", "entropy", "mse"]
    wanted = [
        np.abs(x).max(),
        *(case.expected[f"amax_{name}"].item() for name in ("p99_99", "entropy", "mse")),
    ]
    assert [row[0] for row in found.values()] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("fmt, q", [("int4", 7), ("e4m3", 448)])
def test_scale_clipped_share_and_error(refquant, fmt, q):
    x = normal(0, 50, 100)
    np.save("x.npy", x)
    found = table(refquant("calibrate", "x.npy", "--format", fmt, "--percentile", 90, "--percentile", 99))
    assert list(found) == ["max", "percentile 90", "percentile 99", *["entropy"] * (fmt == "int4"), "mse"]
    for amax, scale, clipped, rms, sqnr in found.values():
        amax, scale = np.float32(amax), np.float32(scale)
        y = x.clip(-amax, amax) / scale
        y = np.rint(y) if fmt == "int4" else y.astype(ml_dtypes.float8_e4m3fn)
        error = np.mean((y.astype(float) * scale - x) ** 2)
        assert scale == amax / np.float32(q)
        assert clipped == pytest.approx(100 * np.mean(np.abs(x) > amax), rel=5e-3)
        assert rms == pytest.approx(error**0.5, rel=1e-3)
        assert sqnr == pytest.approx(10 * np.log10(np.mean(x**2) / error), abs=0.006)


def test_choosing_tensors_and_reading_text_and_raw_files(refquant, tmp_path):
    save_file({"a.w": floats(1, -3), "b.w": floats(9), "steps": np.arange(99)}, "m.safetensors")
    (tmp_path / "x.csv").write_text("1,-5\n2,4\n")
    np.array([1, -6], np.float16).tofile("x.bin")
    commands = [
        ["m.safetensors"],
        ["m.safetensors", "--tensor", "a.*"],
        ["x.csv", "--bins", 2],
        ["x.bin", "--dtype", "float16", "--shape", "2"],
    ]
    assert [table(refquant("calibrate", *words))["max"][0] for words in commands] == [9, 3, 5, 6]


@pytest.mark.parametrize("top", [0, 1e-45, 3.4028235e38])
def test_zeros_and_the_ends_of_float32(refquant, top):
    np.savez("x.npz", some=floats(0, top), none=floats(), scalar=np.float32(0))
    found = table(refquant("calibrate", "x.npz", "--plot", "x.png"))
    assert np.float32(found["max"][0]) == np.float32(top) and not np.isnan(list(found.values())).any()


def test_the_plot_has_every_cut_and_names_stay_text(refquant, tmp_path):
    np.savez("x.npz", **{"$\\bad{$ [red]\x1b": normal(0, 5000)})
    outcome = refquant("calibrate", "x.npz", "--plot", "x.svg")
    drawing = (tmp_path / "x.svg").read_text()
    for method, row in table(outcome).items():
        assert f"{method}: {row[0]:.4g}, clips" in drawing
    assert "$\\bad{$ [red]\\x1b" in drawing and "$\\bad{$ [red]\\x1b" in outcome.out


def test_a_plot_replaces_nothing_without_force(refquant, tmp_path):
    np.save("x.npy", floats(1, 2))
    (tmp_path / "x.png").write_text("mine")
    assert refquant("calibrate", "x.npy", "--plot", "x.png").status == 2
    assert (tmp_path / "x.png").read_text() == "mine"
    assert refquant("calibrate", "x.npy", "--plot", "x.png", "--force").status == 0
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "words, message",
    [
        (["missing.npy"], "missing.npy"),
        (["x.npy", "nan.npy"], "nan.npy: tensor 'nan': the batch holds a NaN"),
        (["empty.npy"], "every tensor is empty"),
        (["x.npy", "--format", "nvfp4"], "unknown format"),
        (["x.npy", "--format", "e8m0"], "no sign"),
        (["x.npy", "--format", "uint8"], "MinMaxObserver finds a scale and a zero point"),
        (["x.npy", "--percentile", "101"], "from 0 to 100"),
        (["x.npy", "--bins", "1"], "--bins"),
        (["x.npy", "--backend", "tpu"], "unknown backend"),
    ],
)
def test_bad_input(refquant, tmp_path, words, message):
    np.save("x.npy", floats(1)), np.save("nan.npy", floats(np.nan)), np.save("empty.npy", floats())
    outcome = refquant("calibrate", *words, "--plot", "x.png")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1) and message in outcome.err
    assert not (tmp_path / "x.png").exists()


def test_the_scales_of_a_quantized_tensor_are_not_data(refquant):
    q = rq.quantize(np.full(16, 100, np.float32), "nvfp4")
    rq.save("mixed", {"w": q, "bias": floats(1, -2)})
    assert table(refquant("calibrate", "mixed"))["max"][0] == 2
    assert table(refquant("calibrate", "mixed", "--tensor", "w.amax"))["max"][0] == 100
    rq.save("only", {"w": q})
    assert "holds only quantized tensors" in refquant("calibrate", "only").err


def test_a_table_has_negative_values_without_a_sign_bit(refquant):
    x, levels = normal(0, 50, 100), np.array(rq.get_format("nf4").table)
    np.save("x.npy", x)
    found = table(refquant("calibrate", "x.npy", "--format", "nf4"))
    assert list(found) == ["max", "percentile 99.99", "mse"]
    for amax, _, _, rms, _ in found.values():
        errors = np.square(x[..., None] - levels * amax).min(-1)
        assert rms == pytest.approx(errors.mean() ** 0.5, rel=1e-3)
    assert rq.MinMaxObserver("nf4").quant_min == -1

import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

import refquant as rq
from tests.checkpoints.support import ORIGINAL, folder_bytes, make_model, weights
from tests.helpers import assert_same_tensor


def test_every_backend_and_run_gives_the_same_bytes(refquant, tmp_path, backend):
    for name in ("numpy", backend):
        result = refquant(
            "quantize", ORIGINAL, "--recipe", "nvfp4", "--out", tmp_path / name, "--backend", name, "--force"
        )
        assert (result.status, result.err) == (0, "")
    original, loaded = rq.load(ORIGINAL), rq.load(tmp_path / backend)
    expected = {
        name: rq.quantize(x, "nvfp4", backend="numpy") if x.ndim > 1 else x for name, x in original.items()
    }
    rq.save(tmp_path / "saved", expected, metadata={"format": "pt"})
    assert loaded.keys() == original.keys()
    assert len({(tmp_path / name).read_bytes() for name in ("numpy", backend, "saved")}) == 1


def test_no_layout_is_advised_that_cannot_hold_the_recipe(refquant, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 64), np.float32))
    result = refquant("quantize", tmp_path / "x.npy", "--recipe", "nf4_g64", "--out", tmp_path / "q")
    assert result.out.endswith("cannot hold this recipe.\n")


def test_the_table_of_errors(refquant, tmp_path):
    """§3.5: under a scale of 1, 5 rounds to 4."""
    np.save(tmp_path / "[red]x.npy", np.full((2, 32), 5, np.float32))
    result = refquant("quantize", tmp_path / "[red]x.npy", "--recipe", "mxfp4", "--out", tmp_path / "q")
    _, row, summary, advice = result.out.splitlines()
    assert "For serving, use --layout compressed-tensors" in advice
    assert row.split() == ["[red]x", "2x32", "float32", "4.25", "20.00%", "13.98", "1"]
    assert "1 tensor in mxfp4, 256 bytes to 34 bytes; 0 copied" in summary


def test_sizes_count_zero_points(refquant, tmp_path):
    """§3.19: 0 and 15 are exact. Each row has 64 bytes of codes, 4 of scale and 1 of zero point."""
    np.save(tmp_path / "x.npy", np.tile(np.float32([0, 15]), (2, 64)))
    result = refquant("quantize", tmp_path / "x.npy", "--recipe", "uint4_g128", "--out", tmp_path / "q")
    assert result.out.splitlines()[1].split()[3:5] == ["4.31", "0.00%"]
    assert "to 138 bytes" in result.out


def test_errors_are_against_the_transformed_input(refquant, tmp_path):
    """§3.18: one 4 becomes sixteen ones, which NVFP4 holds exactly."""
    np.save(tmp_path / "x.npy", 4 * np.eye(16, dtype=np.float32))
    options = "--recipe", "nvfp4@te-2.20-rht", "--out", tmp_path / "q", "--plot", tmp_path / "p.svg"
    result = refquant("quantize", tmp_path / "x.npy", *options)
    assert result.out.splitlines()[1].split()[4] == "0.00%"
    assert "Errors are against the transformed input" in result.out
    assert "after any transform" in (tmp_path / "p.svg").read_text()


def test_a_scale_that_overflows_is_reported(refquant, tmp_path):
    """§3.14."""
    (tmp_path / "v.txt").write_text("1 1e8 3")
    result = refquant("quantize", tmp_path / "v.txt", "--recipe", "q8_0@ggml-0.21", "--out", tmp_path / "q")
    assert result.status == 0
    assert "v has 1 block whose scale or zero point overflows" in result.err


@pytest.mark.parametrize("name", ["v.npy", "v.txt", "v.bin"])
def test_a_lone_vector_is_quantized(refquant, tmp_path, name):
    x = weights(40, dtype=np.float32)
    np.save(tmp_path / "v.npy", x)
    np.savetxt(tmp_path / "v.txt", x)
    x.tofile(tmp_path / "v.bin")
    options = ("--dtype", "float32", "--shape", "40") * (name == "v.bin")
    assert (
        refquant("quantize", tmp_path / name, "--recipe", "nvfp4", "--out", tmp_path / "q", *options).status
        == 0
    )
    assert_same_tensor(rq.load(tmp_path / "q")["v"], rq.quantize(x, "nvfp4"))


def test_a_nan_is_reported(refquant, tmp_path):
    (tmp_path / "v.txt").write_text("1 nan 3")
    result = refquant("quantize", tmp_path / "v.txt", "--recipe", "nvfp4", "--out", tmp_path / "q")
    assert result.status == 0
    assert "v has a NaN or an infinity in 1 block" in result.err


@pytest.mark.parametrize("names", [["$\\x{$", "\x1b[31m\n", "../up"], ["_$a.0.w", "_$a.1.w", "head"]])
def test_names_stay_text(refquant, tmp_path, names):
    save_file(dict.fromkeys(names, weights((2, 32))), tmp_path / "in.safetensors")
    options = "--recipe", "nvfp4", "--out", tmp_path / "q", "--plot", tmp_path / "p.svg"
    result = refquant("quantize", tmp_path / "in.safetensors", *options)
    assert (result.status, result.err, len(result.out.splitlines())) == (0, "", 6)
    assert "\x1b" not in result.out
    assert names[0].replace(".0.", ".*.") in (tmp_path / "p.svg").read_text()
    assert set(rq.load(tmp_path / "q")) == set(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.npy --out x.npy --force", "also an input"),
        ("x.npy --recipe random.toml --out random.toml --force", "also an input"),
        ("x.npy --out mine.png", "pass --force"),
        ("x.npy --out q --plot mine.png", "pass --force"),
        ("x.npy --out q.png --plot q.png", "two outputs"),
        ("x.npy --out mine.png/q", "cannot write"),
        ("x.npy --out q --recipe nvfp5", "did you mean nvfp4"),
        ("x.npy --out q --recipe nvfp4_2d", "2 or more axes"),
        ("x.npy --out q --recipe random.toml", "stochastic rounding needs random_bits"),
        ("x.npy --out q --recipe nvfp4@te-2.20-rht", "tensor 'x': the transform"),
        (
            "nan.npy --out mine.png --force --recipe sbfp12_16@dmx-0.1.11",
            "tensor 'nan': the input holds a NaN",
        ),
        ("x.npy --out q --backend nmupy", "did you mean numpy"),
        ("x.npy --out q --tensor y*", "matches 'y*'"),
        ("x.npy --out q --exclude x", "none is chosen"),
        ("ids.npy --out q", "'ids' is int64"),
        ("absent.npy --out q", "No such file"),
    ],
)
def test_bad_usage_changes_nothing(refquant, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.ones(4))
    np.save("nan.npy", np.array([1, np.nan]))
    np.save("ids.npy", np.arange(4))
    (tmp_path / "mine.png").write_text("mine")
    (tmp_path / "random.toml").write_text('base = "nvfp4"\nrounding = "stochastic"')
    before = folder_bytes(tmp_path)
    result = refquant("quantize", "--recipe", "nvfp4", *arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert folder_bytes(tmp_path) == before


def test_a_write_that_the_system_refuses(tmp_path):
    (tmp_path / "q").write_text("mine")
    result = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "refquant",
            "quantize",
            ORIGINAL,
            "--recipe=nvfp4",
            "--out=q",
            "--force",
        ],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "File too large" in result.stderr
    assert folder_bytes(tmp_path) == {"q": b"mine"}


# The command, with a last shard that never ends.
ENDLESS = """
import time
from refquant import cli, executors
from refquant.checkpoints.quantize import shards

def convert(task, conversion, file, advance, convert=shards._convert):
    while conversion.name == "layers.2.weight":
        open("waiting", "w").close()
        advance(0)
        time.sleep(0.01)
    return convert(task, conversion, file, advance)

shards._convert, executors.MAX_THREADS = convert, 1
cli.main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.matrix(short=lambda number: number == signal.SIGKILL)
def test_a_killed_run_resumes(refquant, tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)
    make_model(tmp_path / "model")
    arguments = ["quantize", "model", "--recipe", "nvfp4", "--out"]
    with subprocess.Popen([sys.executable, "-c", ENDLESS, *arguments, "out"]) as process:
        while process.poll() is None and not (tmp_path / "waiting").exists():
            time.sleep(0.01)
        process.send_signal(number)
    assert not (tmp_path / "out").exists()
    assert bool(list(tmp_path.rglob(".*.partial"))) == (number == signal.SIGKILL)
    assert "Kept 2 finished shards" in refquant(*arguments, "out").out
    refquant(*arguments, "fresh")
    assert folder_bytes(tmp_path / "out") == folder_bytes(tmp_path / "fresh")


@pytest.mark.parametrize(("name", "warns"), [("q.npy", True), ("q.json", False)])
def test_the_output_is_safetensors_under_any_name(refquant, tmp_path, name, warns):
    np.save(tmp_path / "x.npy", np.ones(16, np.float32))
    result = refquant("quantize", tmp_path / "x.npy", "--recipe", "mxfp4", "--out", tmp_path / name)
    assert ("is safetensors, whatever its name" in result.err) == warns
    assert rq.dequantize(rq.load(tmp_path / name)["x"]).tolist() == [1] * 16

"""A source that changes during a run is read as it was, or the run fails and says so."""

import dataclasses
import json
import os
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import refquant as rq
from refquant.checkpoints.quantize import job
from refquant.files import LazyTensor, open_tensors, reader, stamps

X = np.arange(4 * 64, dtype=np.float32).reshape(4, 64)
CHANGED = "changed while it was being read"
WRITERS = {
    "x.safetensors": lambda path, x: save_file({"x": x}, path),
    "x.npy": np.save,
    "x.npz": lambda path, x: np.savez(path, x=x),
    "packed.npz": lambda path, x: np.savez_compressed(path, x=x),
    "x.bin": lambda path, x: x.tofile(path),
}


@pytest.fixture(autouse=True)
def _real_clock(monkeypatch, tmp_path):
    monkeypatch.setattr(stamps, "TICK_SECONDS", 0.012)
    monkeypatch.chdir(tmp_path)


def replace(path):
    shutil.copy2(path, path.with_name("next"))
    path.with_name("next").replace(path)


def rewrite(path):
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"12345678")


def rewrite_with_its_date(path):
    before = path.stat()
    rewrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "another file took its place": replace,
    "it was written to, or": rewrite,
    "with its date kept": rewrite_with_its_date,
    "and now has 100": lambda path: os.truncate(path, 100),
    "moved or removed": os.remove,
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("cause", CHANGES)
def test_every_reader_notices_every_change(tmp_path, name, cause):
    WRITERS[name](tmp_path / name, X)
    tensor = open_tensors(name, dtype="float32", shape=X.shape)["x"]
    chunks = tensor.chunks(limit=64)
    next(chunks)
    CHANGES[cause](tmp_path / name)
    for read in (lambda: list(chunks), pickle.loads(pickle.dumps(tensor.anchored().transposed())).read):
        with pytest.raises(rq.RefquantError, match=f"{name} {CHANGED}: .*{cause}"):
            read()


def test_a_link_that_is_pointed_elsewhere(tmp_path):
    np.save("a.npy", X)
    np.save("b.npy", -X)
    (link := tmp_path / "latest.npy").symlink_to("a.npy")
    tensor = open_tensors(link)["latest"]
    link.unlink()
    link.symlink_to("b.npy")
    with pytest.raises(rq.RefquantError, match="another file took its place"):
        tensor.read()


def test_text_is_read_as_it_was(tmp_path):
    (tmp_path / "x.txt").write_text("1 2")
    tensor = open_tensors("x.txt")["x"]
    (tmp_path / "x.txt").write_text("3 4")
    assert tensor.read().tolist() == [1, 2]


def test_another_machine_may_number_the_file_otherwise(tmp_path):
    np.save("x.npy", X)
    tensor = open_tensors("x.npy")["x"]
    tensor = dataclasses.replace(tensor, stamp=dataclasses.replace(tensor.stamp, host="elsewhere", inode=1))
    assert np.array_equal(tensor.read(), X)
    replace(tmp_path / "x.npy")
    with pytest.raises(rq.RefquantError, match=CHANGED):
        tensor.read()


def make_folder(tmp_path):
    (tmp_path / "m").mkdir()
    for name in "ab":
        save_file({name: X}, tmp_path / "m" / f"{name}.safetensors")
    (tmp_path / "m" / "config.json").write_text('{"step": 900}')


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_shard_that_changes_while_the_headers_are_read(tmp_path, monkeypatch, name):
    make_folder(tmp_path)
    read = reader.read_safetensors

    def racing(path):
        if path.stem == "b":
            os.truncate(path.with_stem(name), 20)
        return read(path)

    monkeypatch.setattr(reader, "read_safetensors", racing)
    with pytest.raises(rq.RefquantError, match=f"{name}.safetensors.* {CHANGED}"):
        open_tensors("m")


def change_before_reading(monkeypatch, path, trigger=None):
    """Rewrite `path` just before the first tensor of `trigger`, or of itself, is read."""
    reading, waiting = LazyTensor.reading, [path]

    def racing(tensor):
        if waiting and tensor.path.absolute() == (trigger or path):
            rewrite(waiting.pop())
        return reading(tensor)

    monkeypatch.setattr(LazyTensor, "reading", racing)


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("quantize m --recipe mxfp4 --backend numpy --out out.safetensors", "m/b.safetensors"),
        ("quantize m --recipe mxfp4 --backend numpy --out out", "m/b.safetensors"),
        ("audit m q.safetensors --backend numpy", "m/b.safetensors"),
        ("audit m q.safetensors --backend numpy", "q.safetensors"),
        ("calibrate m --backend numpy", "m/b.safetensors"),
        ("vectors mxfp4 --from m --out out", "m/b.safetensors"),
    ],
)
def test_every_command_fails_and_says_so(refquant, tmp_path, monkeypatch, line, victim):
    make_folder(tmp_path)
    rq.save("q.safetensors", dict.fromkeys("ab", rq.quantize(X, "mxfp4", backend="numpy")))
    change_before_reading(monkeypatch, tmp_path / victim)
    done = refquant(*line.split())
    assert (done.status, done.out) == (2, "")
    assert f"{victim} {CHANGED}" in done.err
    assert "--exclude" not in done.err
    assert not list(tmp_path.glob("out")) + list(tmp_path.glob("out.safetensors"))


def test_a_change_is_not_an_audits_finding(refquant, tmp_path, monkeypatch):
    save_file({"w.weight": X}, "m.safetensors")
    codes, scales = np.zeros((4, 32), np.uint8), np.zeros((4, 2), np.uint8)
    save_file({"w.weight_packed": codes, "w.weight_scale": scales}, "q.safetensors")
    change_before_reading(monkeypatch, tmp_path / "q.safetensors")
    done = refquant("audit", "m.safetensors", "q.safetensors", "--backend", "numpy")
    assert done.status == 2 and CHANGED in done.err


QUANTIZE = "quantize", "m", "--recipe", "mxfp4", "--backend", "numpy", "--out"


def test_the_next_run_makes_again_what_came_from_the_old_source(refquant, tmp_path, monkeypatch):
    make_folder(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("refquant.executors.MAX_THREADS", 1)
        change_before_reading(patch, tmp_path / "m" / "b.safetensors")
        assert refquant(*QUANTIZE, "out").status == 2
    assert list(tmp_path.glob("out.partial/*.receipt"))
    rewrite_with_its_date(tmp_path / "m" / "a.safetensors")
    assert refquant(*QUANTIZE, "out").status == refquant(*QUANTIZE, "fresh").status == 0
    for path in (tmp_path / "fresh").iterdir():
        assert path.read_bytes() == (tmp_path / "out" / path.name).read_bytes()


def test_a_later_configuration_is_not_put_beside_earlier_weights(refquant, tmp_path, monkeypatch):
    make_folder(tmp_path)
    change_before_reading(monkeypatch, tmp_path / "m" / "config.json", tmp_path / "m" / "b.safetensors")
    assert refquant(*QUANTIZE, "out").status == 0
    assert json.loads((tmp_path / "out" / "config.json").read_text())["step"] == 900


def test_a_configuration_caught_half_saved_is_not_replaced_by_one_that_loads(refquant, tmp_path, monkeypatch):
    """The whole file has no quantization_config, so a copy would let a loader take codes for weights."""
    rq.save(tmp_path / "m" / "model.safetensors", {"w": np.ones((2, 32), np.float32)})
    (config := tmp_path / "m" / "config.json").write_text('{"step": ')
    monkeypatch.setattr(job, "check_folder", lambda *_, **__: config.write_text('{"step": 900}'))
    assert refquant("quantize", tmp_path / "m", "--recipe", "fp8_row", "--out", tmp_path / "out").status == 0
    assert (tmp_path / "out" / "config.json").read_text() == '{"step": '

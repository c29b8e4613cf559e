"""What a killed run left is cleared by the next, and a live run's files never are."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import refquant as rq
from refquant.files.staging import staged_file, staged_folder, staged_path
from refquant.scratch import hidden, locks

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs locks")

WRITER = """
import sys
from pathlib import Path
from refquant.files.staging import staged_file, staged_folder
with staged_file(Path("f"), force=True), staged_folder(Path("set"), [], list) as folder:
    (folder / "half").touch()
    print(flush=True)
    sys.stdin.read()
"""


def write_both(root):
    with staged_file(root / "f", force=True), staged_folder(root / "set", ["a"], list) as folder:
        (folder / "a").touch()


def listing(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*")}


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.matrix(short=lambda exists: not exists)
def test_a_run_keeps_its_files_until_it_is_killed(tmp_path, exists):
    if exists:
        (tmp_path / "set").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        live = listing(tmp_path)
        write_both(tmp_path)
        assert any(name.endswith("half") for name in live)
        assert live < listing(tmp_path)
        writer.kill()
    write_both(tmp_path)
    assert listing(tmp_path) == {"f", "set", "set/a"}


def test_only_our_own_leftovers_are_cleared(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / locks.LOCK).touch()
    (tmp_path / ".f.00000000.partial").symlink_to("mine")
    (tmp_path / ".f.00000001.partial").mkdir()
    for name in (
        ".f.00000001.partial/x",
        ".f.partial",
        "f.partial",
        ".f.notes.partial",
        ".g.00000000.partial",
    ):
        (tmp_path / name).touch()
    kept = listing(tmp_path)
    (tmp_path / ".f.00000002.partial").touch(mode=0o400)
    (tmp_path / ".f.00000003.partial").mkdir()  # killed before it made its lock
    with staged_file(tmp_path / "f", force=True):
        pass
    assert listing(tmp_path) == {*kept, "f"}


def test_without_locks_nothing_is_cleared(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    (tmp_path / ".f.00000000.partial").touch()
    write_both(tmp_path)
    assert listing(tmp_path) == {".f.00000000.partial", "f", "set", "set/a"}


def test_work_that_is_cleared_before_it_is_locked_starts_again(tmp_path, monkeypatch):
    claim, names = locks.claim, ["set", None, "f"]

    def late(file, path):
        if names and (name := names.pop()):
            hidden.clear_leftovers(tmp_path, name)
            assert not path.exists()
        return claim(file, path)

    monkeypatch.setattr(locks, "claim", late)
    monkeypatch.setattr(hidden, "claim", late)
    write_both(tmp_path)
    assert (names, listing(tmp_path)) == ([], {"f", "set", "set/a"})


def test_a_file_is_still_locked_while_it_is_renamed(tmp_path, monkeypatch):
    (tmp_path / "f").touch()
    monkeypatch.setattr(shutil, "copymode", lambda *_: hidden.clear_leftovers(tmp_path, "f"))
    with staged_file(tmp_path / "f", force=True) as file:
        file.write(b"new")
    assert (tmp_path / "f").read_text() == "new"


def test_a_worker_that_outlives_its_run_publishes_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged_path(tmp_path / "f", force=True) as path:
        worker = staged_file(path, force=True)
        worker.__enter__().write(b"late")
        raise KeyboardInterrupt
    with staged_path(tmp_path / "f", force=False) as path:
        path.write_text("new")
    with pytest.raises(rq.RefquantError, match="cannot write"):
        worker.__exit__(None, None, None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_a_run_killed_just_after_it_published_its_folder(tmp_path):
    for name in ("out", "out.partial"):
        (tmp_path / name).mkdir()
    for name in (locks.LOCK, "0.receipt"):
        (tmp_path / "out.partial" / name).touch()
    with staged_folder(tmp_path / "out", [], list, resumable="*.receipt"):
        pass
    assert listing(tmp_path) == {"out"}


def test_a_leftover_that_fills_the_disk_does_not_stop_the_next_run(refquant, tmp_path, monkeypatch):
    rq.save(tmp_path / "m.safetensors", {"w": np.ones((2, 32), np.float32)})
    (leftover := tmp_path / ".q.safetensors.0123abcd.partial").touch()
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=0) if leftover.exists() else usage
    )
    monkeypatch.chdir(tmp_path)
    assert refquant("quantize", "m.safetensors", "--recipe", "mxfp4", "--out", "q.safetensors").status == 0
    assert set(os.listdir()) == {"m.safetensors", "q.safetensors"}  # noqa: PTH208

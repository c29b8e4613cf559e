"""The compiler, the cache and the check before first use, each in a process of its own."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

# -6 and 0.25 give F and 0; the float32 subnormal shows a flush.
JOB = """
import numpy as np, refquant as rq
codes = rq.encode(np.float32([-6, 0.25]), "e2m1", backend="native")
print(codes.tolist(), np.float32(1e-40) * np.float32(1) > 0)
"""
RIGHT = "[15, 0] True\n"


def start(cache, code=JOB, **variables):
    environment = os.environ | {"REFQUANT_CACHE": str(cache), "CC": "cc"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes)


def run(cache, code=JOB, **variables):
    return start(cache, code, **variables).communicate()[0]


def wrapper(tmp_path, action):
    """A compiler that runs a shell command on the source file `$f` before it builds a library."""
    path = tmp_path / "wrapped-cc"
    path.write_text(f'#!/bin/sh\nfor f; do case "$f" in *.c) {action};; esac; done\nexec cc "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.mark.long
def test_processes_compile_at_once_and_later_ones_reuse_or_repair_the_cache(tmp_path):
    cache, log = tmp_path / "cache", tmp_path / "log"
    counting = wrapper(tmp_path, f"echo >> '{log}'")
    racers = [start(cache, CC=counting) for _ in range(3)]
    assert [racer.communicate()[0] for racer in racers] == [RIGHT] * 3
    assert {path.suffix for path in cache.iterdir()} == {".so"}

    log.write_text("")
    assert (run(cache, CC=counting), log.read_text()) == (RIGHT, "")

    for path in cache.iterdir():  # loading a truncated library would crash
        path.write_bytes(path.read_bytes()[:5000])
    assert (run(cache, CC=counting), log.read_text()) == (RIGHT, "\n")


@pytest.mark.long
def test_a_cache_that_cannot_be_made_or_written_is_survived(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == RIGHT
    assert run("/proc") == RIGHT  # read-only even for root


@pytest.mark.parametrize(
    "failure", ['echo "No space left on device" >&2; exit 1', 'echo > "${f%.c}.so"; exit']
)
@pytest.mark.matrix(short=lambda failure: "space" in failure)
def test_a_cache_that_fills_up_or_cannot_run_code_is_survived(tmp_path, failure):
    (tmp_path / "tmp").mkdir()
    failing = wrapper(tmp_path, f'case "$f" in {tmp_path}/cache/*) {failure};; esac')
    assert run(tmp_path / "cache", CC=failing, TMPDIR=str(tmp_path / "tmp")) == RIGHT
    assert {path.suffix for path in (tmp_path / "cache").iterdir()} == {".so"}
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.long
def test_what_a_killed_build_left_is_cleared(tmp_path):
    assert run(tmp_path / "cache", CC=wrapper(tmp_path, "kill -9 $PPID; exit")) == ""
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".partial"]
    assert run(tmp_path / "cache") == RIGHT
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".so"]


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    assert run(tmp_path) == RIGHT
    assert not list(tmp_path.iterdir())


def test_a_miscompiled_kernel_is_refused_and_not_cached(tmp_path):
    faulty = wrapper(
        tmp_path, 'sed \'s/, RQ_TIES_EVEN, 1,/, RQ_TIES_AWAY, 1,/\' "$f" > "$f~" && mv "$f~" "$f"'
    )
    assert "other codes than the reference" in run(tmp_path / "cache", CC=faulty)
    assert not list((tmp_path / "cache").iterdir())


def test_cc_may_be_a_path_with_a_space(tmp_path):
    (folder := tmp_path / "my tools").mkdir()
    assert run(tmp_path / "cache", CC=wrapper(folder, ":")) == RIGHT


def test_fast_math_in_cc_is_overridden(tmp_path):
    assert run(tmp_path, CC="cc -Ofast -ffast-math -funsafe-math-optimizations") == RIGHT


@pytest.mark.parametrize(
    ("compiler", "words"),
    [("no-such-cc", "cannot run"), ("false", "failed"), ("true", "not a C"), ('"cc', "not a command")],
)
@pytest.mark.matrix(short=lambda compiler: compiler == "no-such-cc")
def test_without_a_compiler_numpy_still_works_and_backends_says_why(tmp_path, compiler, words):
    code = """
import numpy as np, refquant as rq, refquant.cli
print(rq.quantize(np.ones(2**18, np.float32), "mxfp4").codes[-1])
refquant.cli.run(["backends"])
rq.encode([1.0], "e2m1", backend="native")
"""
    lines = run(tmp_path, code, CC=compiler, PYTHONUNBUFFERED="1").splitlines()
    assert lines[0] == "6"
    row = next(line for line in lines if line.startswith("native"))
    assert row.split()[1] == "no" and words in row and compiler in row
    assert "backend 'native' is not available" in lines[-1]


def test_a_forked_child_gets_threads_of_its_own():
    code = """
import os, numpy as np, refquant as rq
x = np.ones(2**21, np.float32)
rq.encode(x, "e2m1", backend="native")
if not (child := os.fork()):
    os._exit(int(rq.encode(x, "e2m1", backend="native").min()))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run(os.environ["REFQUANT_CACHE"], code, REFQUANT_THREADS="3", PYTHONWARNINGS="ignore") == "2\n"

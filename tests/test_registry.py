"""Discovery and choice of backends."""

import subprocess
import sys

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.backend import Backend
from refquant.errors import BackendError

PLUGIN = """
from refquant.backend import NumpyBackend

class Loud(NumpyBackend):
    def encode(self, x, cast):
        print("plug-in ran")
        return super().encode(x, cast)
"""


def test_a_plug_in_registers_by_entry_point_and_a_broken_one_harms_no_other(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    info = tmp_path / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[refquant.backends]\nloud = plugin:Loud\nbroken = absent:Nothing\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "refquant", "backends"], cwd=tmp_path, capture_output=True, text=True
    )
    rows = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert done.returncode == 0
    assert "plug-in ran" in done.stdout
    assert rows["loud"].split()[1] == "yes"
    assert "No module named 'absent'" in rows["broken"]


@pytest.fixture
def failing_native(monkeypatch):
    class Failing:
        takes_device_arrays = False

        def unavailable(self):
            return None

        def encode(self, x, cast):
            raise BackendError("it broke")

    monkeypatch.setattr(registry, "_load", lambda name: Failing())
    registry._calls.cache_clear()


def test_auto_leaves_small_arrays_to_numpy(failing_native, recwarn):
    assert rq.encode(np.ones(registry.LARGE - 1), "e2m1")[0] == 2
    assert not recwarn


def test_auto_moves_a_frequent_small_job_to_native(monkeypatch, recwarn):
    """If native fails, nobody asked for it, and numpy is quick enough."""
    tried = []

    class Counting(Backend):
        def encode(self, x, cast):
            tried.append(x.dtype)
            raise BackendError("it broke")

    monkeypatch.setattr(registry, "_load", lambda name: Counting())
    monkeypatch.setattr(registry, "OFTEN", 3)
    registry._calls.cache_clear()
    for dtype, fmt in [("f4", "e2m1")] * 5 + [("f2", "e2m1"), ("f4", "int4")] * 3:
        assert rq.encode(np.zeros(1, dtype), fmt)[0] == 0
    assert tried == ["f4", "f4"]
    assert not recwarn


def test_auto_falls_back_with_a_warning(failing_native):
    with pytest.warns(UserWarning, match="it broke"):
        assert rq.encode(np.ones(registry.LARGE), "e2m1")[0] == 2


def test_a_named_backend_never_hands_over(failing_native):
    with pytest.raises(rq.RefquantError, match="it broke"):
        rq.encode([1.0], "e2m1", backend="native")


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("encode", lambda: rq.encode([1.0], "e2m1", backend="half")),
        ("decode", lambda: rq.decode([1], "e2m1", backend="half")),
        ("quantize", lambda: rq.quantize([1.0], "mxfp4", backend="half")),
        ("quantize", lambda: rq.fake_quantize([1.0], "mxfp4", backend="half")),
        ("dequantize", lambda: rq.dequantize(rq.quantize([1.0], "mxfp4"), backend="half")),
    ],
)
def test_an_unfinished_backend_raises(monkeypatch, method, call):
    class Half(Backend):
        pass

    monkeypatch.setattr(registry, "_factories", lambda: {"half": None})
    monkeypatch.setattr(registry, "_load", lambda name: Half())
    with pytest.raises(BackendError, match=f"Half does not offer {method}$"):
        call()

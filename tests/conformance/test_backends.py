"""The suite on every backend that is registered and can run here. A new backend needs no new test."""

import json
import subprocess
import sys

import pytest

from refquant import registry
from refquant.conformance.run import conform
from refquant.conformance.selection import choose_signatures
from refquant.conformance.targets import find_target
from refquant.formats import DETERMINISTIC_ROUNDINGS, FORMATS
from refquant.recipes import catalog
from refquant.vectors.operations import make_signature
from tests.helpers import DATA

TYPES = ["float32", "bfloat16", "float16"]


@pytest.fixture(
    params=[n for n in registry.backend_names() if n != "numpy" and not registry.why_unavailable(n)]
)
def backend(request):
    """Not `numpy`, which gives the expected values. tests/reference holds that to the oracle."""
    return request.param


def require(report):
    assert report.passed, report.as_text()
    assert report.checked or report.checks


def test_the_suite_runs_on_the_reference_itself():
    """A smoke test of the plumbing, for a machine with no other backend. It cannot find a wrong bit."""
    target = find_target("numpy")
    signatures = choose_signatures(target, ["e2m1", "nvfp4"], dtypes=["bfloat16"])
    require(conform(target, signatures, level="smoke", observed=["bfloat16"]))


# Each pair of scheme and type is a compilation, so here they take turns. `refquant conform` runs them all.
@pytest.mark.parametrize(
    ("turn", "scheme"), list(enumerate([*catalog(), DATA / "recipes" / "version1.toml"]))
)
@pytest.mark.matrix(short=lambda scheme: scheme in ("mxfp4", "fp8_row"))
@pytest.mark.sample(long=10)
def test_recipes(backend, turn, scheme):
    target = find_target(backend)
    require(conform(target, choose_signatures(target, [scheme], dtypes=[TYPES[turn % 3]])))


@pytest.mark.parametrize(("turn", "name"), list(enumerate(FORMATS)))
@pytest.mark.matrix(short=lambda name: name == "e4m3")
@pytest.mark.sample(long=8)
def test_formats(backend, turn, name):
    modes = [DETERMINISTIC_ROUNDINGS[(turn + k) % 7] for k in (0, 3)]
    modes = ["ties_down"] * 2 if FORMATS[name].table else modes
    signatures = [
        make_signature(name, op="decode"),
        make_signature(name, dtype=TYPES[turn % 3]),
        make_signature(name, rounding=modes[0], saturate=False, nan="zero"),
        make_signature(name, rounding=modes[1], nan="max", dtype="float64"),
    ]
    require(conform(find_target(backend), signatures))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.matrix(short=lambda dtype: dtype == "bfloat16")
def test_observers(backend, dtype):
    require(conform(find_target(backend), [make_signature("e2m1", op="decode")], observed=[dtype]))


@pytest.mark.long
def test_natives_portable_path(monkeypatch):
    """Without AVX2, lanes.h takes its plain forms."""
    if "x86" not in subprocess.run(["uname", "-m"], capture_output=True, text=True).stdout:
        pytest.skip("only x86 has a second path")
    monkeypatch.setenv("CC", "cc -march=x86-64")
    schemes = ["--scheme", "nvfp4", "--scheme", "mxfp8_e4m3", "--op", "quantize", "--op", "dequantize"]
    command = [sys.executable, "-m", "refquant", "conform", "native", *schemes, "--input", "bfloat16"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_backends_default_run_covers_every_scheme_op_and_type():
    signatures = choose_signatures(find_target("numpy"))
    covered = {(signature.name, signature.op.name, signature.dtype) for signature in signatures}
    assert len(covered) == (len(FORMATS) + 2) * 4 + len(catalog()) * 6
    assert {s.cast.rounding for s in signatures if s.name == "e2m1"} == set(DETERMINISTIC_ROUNDINGS)


PLUGIN = """
import os
import numpy as np
from refquant.backend import NumpyBackend

class Careless(NumpyBackend):
    def encode(self, x, cast):  # ignores strides
        return super().encode(x.ravel("K").reshape(x.shape), cast)

    def quantize(self, x, job):  # leaves the padding of an odd row unwritten
        q = super().quantize(x, job)
        if x.shape[-1] % 2:
            q.data[..., -1] |= 0xF0
        return q

    def min_max(self, x, keep):  # skips NaN
        return super().min_max(np.where(np.isnan(x), x.dtype.type(0), x), keep)

    def decode(self, codes, fmt):
        os.abort()
"""


@pytest.mark.long
def test_faults_that_only_a_backend_can_have_are_found(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    info = tmp_path / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[refquant.backends]\ncareless = plugin:Careless\n")
    options = [
        "--scheme",
        "e2m1",
        "--scheme",
        "mxfp4",
        "--input",
        "float32",
        "--level",
        "smoke",
        "--json",
        "r.json",
    ]
    done = subprocess.run([sys.executable, "-m", "refquant", "conform", "careless", *options], cwd=tmp_path)
    report = json.loads((tmp_path / "r.json").read_text())
    failed = {title: [c["name"] for c in group["failed"]] for title, group in report["checks"].items()}
    assert done.returncode == 1
    assert "transposed" in failed["e2m1 encode from float32 (ties_even, saturating)"]
    assert "shape (5, 33)" in failed["mxfp4 quantize from float32"]
    assert any(name.startswith("min_max") for name in failed["observers on float32"])
    assert "crashed (signal 6" in next(r for r in report["results"] if r["op"] == "decode")["problems"][0]

"""Each benchmark runs once, at its smallest size, as asv would run it. Nothing is timed."""

import importlib
import inspect
import math
import pkgutil
import subprocess
import sys

import pytest

import benchmarks

NAMES = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if not m.name.startswith("torch")]
MODULES = [importlib.import_module(f"benchmarks.{name}") for name in NAMES]  # tests/torch has the others
SUITES = [c for m in MODULES for _, c in inspect.getmembers(m, inspect.isclass) if c.__module__ == m.__name__]


@pytest.mark.parametrize("kind", SUITES, ids=lambda kind: f"{kind.__module__}.{kind.__name__}")
@pytest.mark.matrix(short=lambda kind: kind.__module__ == "benchmarks.operations")
def test_smallest(kind):
    run_smallest(kind)


def run_smallest(kind):
    suite, smallest = kind(), [values[0] for values in getattr(kind, "params", ())]
    names = [
        name for name in dir(kind) if name.startswith(("time", "peakmem_", "track_")) and name != "timeout"
    ]
    assert names
    try:
        getattr(suite, "setup", lambda *_: None)(*smallest)
    except NotImplementedError as reason:
        if kind.__name__ not in ("OnDevice", "FakeQuantizedLinear"):  # CI has no GPU, and no torchao
            pytest.skip(str(reason))
        return
    for name in names:
        result = getattr(suite, name)(*smallest)
        if name.startswith("track_"):
            assert math.isfinite(result)
        if name.startswith("timeraw_"):
            subprocess.run([sys.executable, "-c", "\n".join(result[::-1])], check=True)
    getattr(suite, "teardown", lambda *_: None)(*smallest)

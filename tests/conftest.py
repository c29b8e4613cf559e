"""Fixtures for the whole suite."""

import gc
import inspect
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from refquant import cli, registry

# Kernels are cached inside the checkout: the user's own cache stays untouched, and a second run is quick.
os.environ.setdefault("REFQUANT_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
# Otherwise each Python that a test starts spends a third of its start-up on threads that it never uses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The `matrix` marks of tests that do not carry their own.
MATRICES = {
    "conformance/test_faults.py::test_every_fault_is_caught_and_judged_fairly": lambda fault: (
        fault.op != "quantize" or fault.scheme == "mxfp4" or "block-scale-ties" in fault.name
    ),
    "conformance/test_faults.py::test_a_correct_implementation_passes_strictly": lambda scheme: (
        scheme in ("e2m1", "e4m3", "e8m0", "int4", "mxfp4", "fp8_row")
    ),
    "conformance/test_faults.py::test_the_cause_is_named": lambda name: name.startswith(
        ("cast-", "element-ties", "amax-ignores", "lanes-", "dequantize-")
    ),
    "conformance/test_faults.py::test_a_librarys_variant_is_recognised": lambda name: "modelopt" in name,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A case of a matrix is long unless `short`, given the parameters that it names, accepts it."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        rules = [mark.kwargs["short"] for mark in item.iter_markers("matrix")]
        if rule := MATRICES.get(item.nodeid.removeprefix("tests/").partition("[")[0]):
            rules.append(rule)
        for short in rules:
            names = given.keys() & inspect.signature(short).parameters
            if not short(**{name: given[name] for name in names}):
                item.add_marker(pytest.mark.long)


def pytest_collection_finish():
    """The modules and tests last for the whole run, so the garbage collector need not search them again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=[name for name in registry.backend_names() if not registry.why_unavailable(name)])
def backend(request):
    """The name of each backend that can run on this machine."""
    return request.param


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def refquant(capfd):
    """Run a command line in this process."""

    def run(*arguments):
        status = cli.run([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every tool that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("REFQUANT_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report

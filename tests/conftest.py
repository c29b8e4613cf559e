"""Fixtures for the whole suite."""

import collections
import gc
import inspect
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from refquant import cli, registry
from refquant.files import stamps

# Kernels are cached inside the checkout: the user's own cache stays untouched, and a second run is quick.
os.environ.setdefault("REFQUANT_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))
# Otherwise each Python that a test starts spends a third of its start-up on threads that it never uses.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tests open thousands of files that they have just written, and need not wait for the clock after each.
stamps.TICK_SECONDS = 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A case of a matrix is long unless `short`, given the parameters that it names, accepts it."""
    sampled = collections.defaultdict(list)
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        for short in (mark.kwargs["short"] for mark in item.iter_markers("matrix")):
            names = given.keys() & inspect.signature(short).parameters
            if not short(**{name: given[name] for name in names}):
                item.add_marker(pytest.mark.long)
        if item.get_closest_marker("sample"):
            sampled[item.function].append(item)
    for cases in sampled.values():
        counts = cases[0].get_closest_marker("sample").kwargs
        for case in beyond(
            [case for case in cases if not case.get_closest_marker("long")], counts.get("short")
        ):
            case.add_marker(pytest.mark.long)
        for case in beyond([case for case in cases if case.get_closest_marker("long")], counts.get("long")):
            case.add_marker(pytest.mark.wide)


def beyond(cases, count):
    """The cases that are left when `count` of them, evenly spread, are kept."""
    kept = range(len(cases)) if count is None else {n * len(cases) // count for n in range(count)}
    return [case for number, case in enumerate(cases) if number not in kept]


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

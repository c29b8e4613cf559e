"""Fixtures for the whole suite."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from refquant import cli, registry

# Kernels are cached inside the checkout: the user's own cache stays untouched, and a second run is quick.
os.environ.setdefault("REFQUANT_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "kernels"))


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

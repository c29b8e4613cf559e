import itertools

import pytest

from tests.golden.support import Bench


@pytest.fixture
def bench(refquant, tmp_path):
    """Write a smoke set with these options."""
    folders = (tmp_path / f"set{number}" for number in itertools.count())
    return lambda *options: Bench(refquant, next(folders), *options, "--level", "smoke")


@pytest.fixture
def no_diagnosis(monkeypatch):
    """For tests of the verdict alone, which takes far less time."""
    monkeypatch.setattr("refquant.cli.verify.diagnose", lambda *_, **__: None)

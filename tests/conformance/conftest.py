import pytest


@pytest.fixture
def no_diagnosis(monkeypatch):
    """For tests of the verdict alone, in which looking for a cause would take most of the time."""
    for module in ("run", "contexts"):
        monkeypatch.setattr(f"refquant.conformance.{module}.diagnose", lambda *_, **__: None)

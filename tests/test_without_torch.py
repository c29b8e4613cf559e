"""torch is optional. These tests hold whether or not it is installed."""

import re
import runpy
import sys

import pytest

from tests.helpers import ROOT

IMPORT = re.compile(r"^\s*(?:import|from) (?:refquant\.|\.*)torch\b", re.M)


def test_importing_the_layer_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # Python then finds no such module
    with pytest.raises(ModuleNotFoundError, match=r"extra `torch`.*\[torch\]"):
        runpy.run_path(str(ROOT / "refquant" / "torch" / "__init__.py"))


def test_nothing_else_imports_torch_or_the_layer():
    """`conform --arrays torch` loads it by name when it is asked to, which is no import statement."""
    sources = [path for package in ("refquant", "backends") for path in (ROOT / package).rglob("*.py")]
    importers = {path.parent for path in sources if IMPORT.search(path.read_text())}
    assert {folder.relative_to(ROOT).parts[:2] for folder in importers} == {("refquant", "torch")}

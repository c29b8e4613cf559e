import functools
import shutil

import pytest

from refquant import cli
from refquant.proving import proof

from .units import DECODER


@pytest.fixture(autouse=True)
def tools():
    for tool in ("yosys", "yosys-abc"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


@pytest.fixture(scope="session")
def golden(tmp_path_factory):
    """The folder of a smoke set, given the arguments of `refquant vectors`."""

    @functools.cache
    def write(*arguments):
        folder = tmp_path_factory.mktemp("set")
        assert cli.run(["vectors", *arguments, "--level", "smoke", "--out", str(folder)]) == 0
        return folder

    return write


_own_designs = {}


@pytest.fixture
def prove(refquant, golden, tmp_path, monkeypatch, capfd):
    """`refquant prove` on the module `unit` in some text. Yosys reads each checker once for all the tests."""
    elaborate = proof._own_design

    def remembered(tools, top, text, parameters):
        if (key := (text, *parameters.items())) not in _own_designs:
            _own_designs[key] = elaborate(tools, top, text, parameters)
        return _own_designs[key]

    monkeypatch.setattr(proof, "_own_design", remembered)

    def run(text, *options, vectors=DECODER):
        (tmp_path / "unit.sv").write_text(text)
        folder = golden(*vectors)
        capfd.readouterr()
        return refquant("prove", folder, tmp_path / "unit.sv", "--top", "unit", *options)

    return run

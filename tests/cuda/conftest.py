"""Fixtures for testing the GPU backend without a GPU."""

import shutil
import sys

import pytest

from tests.cuda import standin
from tools import cuda_matrix


@pytest.fixture
def cupy(monkeypatch):
    """A new stand-in, which is `cupy` during the test. No kernel has been checked on it yet."""
    if not shutil.which("g++"):
        pytest.skip("the host shim needs g++")
    monkeypatch.setitem(sys.modules, "cupy", standin.create())
    return sys.modules["cupy"]


@pytest.fixture
def real_cupy():
    """CuPy itself, with NVRTC and the disassembler. None of them needs a GPU."""
    if reason := cuda_matrix.why_unavailable():
        pytest.skip(reason)
    return pytest.importorskip("cupy")

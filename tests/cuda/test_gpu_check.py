"""`make gpu-check` works, as far as that can be known without a GPU."""

import sys

import pytest

from tools import cuda_matrix, gpu_check


@pytest.fixture(autouse=True)
def _no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def test_every_part_runs_at_reduced_sizes(cupy, capfd):
    status, out = gpu_check.main(["--quick"]), capfd.readouterr().out
    assert status == 0, out
    assert out.count("\n== ") == len(gpu_check.PARTS) and out.count("\nPASS ") >= 20
    assert "at reduced sizes" in out and "not run: torch tensors" in out and "of the copy" in out


def test_a_difference_fails_it(cupy, capfd):
    # Only beyond the sizes of the check before first use.
    cupy.machine.edit = lambda text: text.replace(
        "if (block >= blocks) return;", "if (block >= blocks || block == 5000) return;"
    )
    assert gpu_check.main(["--quick", "--only", "large"]) == 1
    assert "FAIL mxfp4 in blocks of 32" in capfd.readouterr().out


def test_it_says_when_there_is_no_device(cupy, capfd):
    cupy.machine.device_count = 0
    assert gpu_check.main([]) == 2
    assert capfd.readouterr() == (
        "",
        "nothing was checked, because no GPU can be used: there is no CUDA device\n",
    )


def test_its_own_kernels_compile(real_cupy):
    assert cuda_matrix.audit(cuda_matrix.build(gpu_check.HELPERS, 90)) == []

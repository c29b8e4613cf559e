"""`make gpu-check` works, as far as that can be known without a GPU."""

import dataclasses
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks.gpu import OnDevice
from tests.cuda import emulator
from tools import cuda_matrix, gpu_check, gpu_helpers, gpu_products, gpu_timing


@pytest.fixture(autouse=True)
def _no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.mark.long
def test_every_part_runs_at_reduced_sizes(cupy, capfd, monkeypatch):
    emulator.equip(cupy, put=monkeypatch.setattr)
    status, out = gpu_check.main(["--quick"]), capfd.readouterr().out
    assert status == 0, out
    assert out.count("\n== ") == len(gpu_check.PARTS) and out.count("\nPASS ") >= 20
    assert "at reduced sizes" in out and "not run: torch tensors" in out and "of the copy" in out
    assert out.count(" times the copy, ") == 11


@pytest.mark.long
def test_the_baseline_is_a_memcpy_and_only_the_large_size_has_targets(cupy, capfd, monkeypatch):
    machine, timed = cupy.machine, []

    def seconds(work, repeats):
        """A memcpy takes 1 us, and whatever launches a kernel 4."""
        machine.copies.clear(), machine.launches.clear()
        work()
        timed.append((list(machine.copies), bool(machine.launches)))
        return 4e-6 if machine.launches else 1e-6

    monkeypatch.setattr(gpu_timing, "_seconds", seconds)
    assert gpu_check.main(["--quick", "--only", "bandwidth"]) == 0
    assert [case for case in timed if case != ([], True)] == [
        ([128 * 256 * 2], False),
        ([32 * 32 * 2], False),
    ]
    _, large, small = re.sub(" +", " ", capfd.readouterr().out).split("\nbfloat16 ")
    # The copy moves 2 x 65,536 bytes, and the pass for A half as many.
    assert "a device-to-device copy 1.0 us 131.1 GB/s\n" in large
    assert re.search(r"the pass for A 4.0 us 16.4 GB/s, 1[23]% of the copy, MISSES 80%\n", large)
    assert "a device-to-device copy 1.0 us 4.1 GB/s\n" in small and "quantize mxfp4 4.0 us" in small
    assert "MISSES" not in small and "meets" not in small


def test_the_benchmarks_baseline_is_a_memcpy(cupy):
    benchmark, case = OnDevice(), (256, "mxfp4", "bfloat16")
    benchmark.setup(*case)
    cupy.machine.copies.clear(), cupy.machine.launches.clear()
    benchmark.time_copy(*case)
    assert (cupy.machine.copies, cupy.machine.launches) == ([256 * 256 * 2], [])
    assert benchmark.out.get().tobytes() == benchmark.x.get().tobytes()


@pytest.mark.long
def test_a_difference_fails_it(cupy, capfd):
    # Only beyond the sizes of the check before first use.
    cupy.machine.edit = lambda text: text.replace(
        "if (block >= blocks) return;", "if (block >= blocks || block == 5000) return;"
    )
    assert gpu_check.main(["--quick", "--only", "large"]) == 1
    assert "FAIL mxfp4 in blocks of 32" in capfd.readouterr().out


@pytest.mark.long
def test_every_product_is_compared_and_timed(cupy):
    extents = dataclasses.replace(gpu_check.QUICK.products, forms=len(gpu_products.FORMS))
    found = dict(gpu_products.check(extents))
    assert all(found.values())
    assert len(found) == len(gpu_products.FORMS) + len(gpu_products.ON_DEVICE) + len(gpu_products.TIMED)
    assert sum("products/s" in label for label in found) == len(gpu_products.TIMED)


@pytest.mark.long
@pytest.mark.parametrize(
    ("new", "failures"),
    [
        # The first two are only at sizes that the check before first use does not have.
        ("count || (length == 43 && rq_thread() == 181)", ["1 of 182 results differ"]),
        ("count || rq_thread() == 48 * 48 - 1", ["1 of 25 sampled results differ"]),
        ("count - 1", ["will not be used"] * 3),
    ],
)
def test_a_wrong_product_fails_it(cupy, capfd, new, failures):
    cupy.machine.edit = lambda text: text.replace("rq_thread() >= count)", f"rq_thread() >= {new})")
    assert gpu_check.main(["--quick", "--only", "matmul"]) == 1
    failed = re.findall("^FAIL (.*)", capfd.readouterr().out, re.MULTILINE)
    assert all(text in line for text, line in zip(failures, failed, strict=True))


@pytest.mark.long
def test_it_runs_as_a_script_from_anywhere(tmp_path):
    done = subprocess.run([sys.executable, gpu_check.__file__, "--help"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"tensor-cores" in done.stdout


def test_it_says_what_there_was_no_time_for(cupy, capfd, monkeypatch):
    clock = SimpleNamespace(now=0)

    def slow(sizes):
        for number in range(3):
            clock.now += 300
            yield f"check {number}", True

    monkeypatch.setattr(gpu_check, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(gpu_check, "PARTS", {"first": slow, "second": slow})
    assert gpu_check.main([]) == 3
    assert capfd.readouterr().out.splitlines()[1:] == [
        *("== first", "PASS check 0", "PASS check 1", "every check that was run passed"),
        "NOT FINISHED in 480 s; for the rest, give more --seconds and --only first --only second",
    ]
    assert gpu_check.main(["--seconds", "1800"]) == 0


def test_it_says_when_there_is_no_device(cupy, capfd):
    cupy.machine.device_count = 0
    assert gpu_check.main([]) == 2
    assert capfd.readouterr() == (
        "",
        "nothing was checked, because no GPU can be used: there is no CUDA device\n",
    )


def test_its_own_kernels_compile(real_cupy):
    assert cuda_matrix.audit(cuda_matrix.build(gpu_helpers.HELPERS, 90)) == []

"""Each Dask cluster here is started by its test, on the loopback interface."""

import os
import signal
import socket
import sys
import threading
from functools import partial

import pytest
from distributed import Client, LocalCluster

from refquant import RefquantError, executors
from refquant.executors import open_executor, run_tasks
from tests.checkpoints.support import folder_bytes, make_model


def local_cluster(tmp_path, workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
    )


def test_local_tasks():
    with open_executor(workers=1) as executor:
        assert list(run_tasks(executor, [(n, partial(abs, n)) for n in (-3, 4)], 1)) == [(-3, 3), (4, 4)]
        with pytest.raises(ValueError, match="'x'"):
            list(run_tasks(executor, [(text, partial(int, text)) for text in "1x"]))


def test_a_failure_does_not_wait_for_the_tasks_before_it():
    release = threading.Event()
    with open_executor(workers=2) as executor:
        with pytest.raises(ValueError, match="'x'"):
            list(run_tasks(executor, [(0, partial(release.wait, 60)), (1, partial(int, "x"))]))
        release.set()


@pytest.mark.parametrize("window", [1, 3])
def test_only_a_window_of_tasks_is_under_way(window):
    made = []
    tasks = ((made.append(n) or n, partial(str, n)) for n in range(9))
    with open_executor(workers=2) as executor:
        seen = [(n, text, len(made)) for n, text in run_tasks(executor, tasks, window)]
    assert seen == [(n, str(n), min(n + window, 9)) for n in range(9)]


@pytest.mark.long
def test_a_worker_killed_midway_changes_no_byte(refquant, tmp_path, monkeypatch):
    marker = str(tmp_path / "killed")

    def arm():
        from refquant.checkpoints.quantize import shards

        convert = shards._convert

        def deadly(task, conversion, file, advance):
            row = convert(task, conversion, file, advance)
            if conversion.name == "layers.3.weight" and not os.path.exists(marker):  # noqa: PTH110
                os.mkdir(marker)  # noqa: PTH102
                os.kill(os.getpid(), signal.SIGKILL)  # with its shard half written
            return row

        shards._convert = deadly

    make_model(tmp_path / "model", shards=8)
    with local_cluster(tmp_path, 2) as cluster, monkeypatch.context() as patch:
        with Client(cluster, set_as_default=False) as client:
            client.run(arm)
        patch.chdir(tmp_path)  # and not the workers' folder
        remote = "--scheduler", cluster.scheduler_address
        quantize = "quantize", "model", "--recipe", "nvfp4", "--out"
        assert refquant(*quantize, "there", *remote).status == 0
        assert (tmp_path / "killed").exists()
        assert refquant(*quantize, "here").status == 0
        assert folder_bytes(tmp_path / "there") == folder_bytes(tmp_path / "here")

        assert refquant(*quantize, "far.safetensors", *remote).status == 0
        assert refquant(*quantize, "near.safetensors").status == 0
        assert (tmp_path / "far.safetensors").read_bytes() == (tmp_path / "near.safetensors").read_bytes()
        assert not list(tmp_path.glob(".*.partial"))

        audits = [refquant("audit", "model", "there", *options) for options in (remote, ())]
        assert audits[0].out == audits[1].out
        assert "match 8" in audits[0].out
        failed = refquant(*quantize, "never", "--backend", "nmupy", *remote)
        assert failed.status == 2
        assert "did you mean numpy" in failed.err


@pytest.mark.long
def test_a_source_that_changes_under_a_worker_fails_the_run(refquant, tmp_path):
    def arm():
        from refquant.checkpoints.quantize import shards

        convert = shards._convert

        def racing(task, conversion, *rest):
            path = conversion.tensor.path
            path.write_bytes(path.read_bytes()[:-8] + bytes(8))
            return convert(task, conversion, *rest)

        shards._convert = racing

    make_model(tmp_path / "model", shards=1)
    with local_cluster(tmp_path, 1) as cluster:
        with Client(cluster, set_as_default=False) as client:
            client.run(arm)
        for out in (tmp_path / "out", tmp_path / "out.safetensors"):
            options = "--recipe", "nvfp4", "--out", out, "--scheduler", cluster.scheduler_address
            done = refquant("quantize", tmp_path / "model", *options)
            assert done.status == 2 and "changed while it was being read" in done.err
    assert not list(tmp_path.glob("*out*"))


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:  # bound, so that nothing else can have the port, and not listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(RefquantError, match="no Dask scheduler answers"), open_executor(address):
            pass


def test_a_scheduler_without_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "WORKER_SECONDS", 0.2)
    with local_cluster(tmp_path, 0) as cluster, pytest.raises(RefquantError, match="no workers"):
        open_executor(cluster.scheduler_address).__enter__()


def test_an_empty_address():
    with pytest.raises(RefquantError, match="is empty"), open_executor(""):
        pass


def test_dask_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(RefquantError, match="the extra dask"), open_executor("unused"):
        pass

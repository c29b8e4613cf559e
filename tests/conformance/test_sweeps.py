"""Exhaustive runs, shards and clusters."""

import json

import pytest

from refquant.conformance.run import conform
from refquant.conformance.targets import CallableTarget, find_target
from refquant.vectors.operations import make_signature
from tests.faulty import correct
from tests.helpers import ROOT


def counts(refquant, path, *arguments):
    refquant("conform", *arguments, "--json", path, "--force")
    report = json.loads(path.read_text())
    return report["checked"], sum(result["counts"]["wrong"] for result in report["results"])


@pytest.mark.long
def test_shards_add_up_to_the_whole(refquant, tmp_path):
    run = f"{ROOT}/examples/conformance/my_kernel.py:quantize", "--scheme", "mxfp4", "--level", "smoke"
    whole = counts(refquant, tmp_path / "r.json", *run)
    shards = [counts(refquant, tmp_path / "r.json", *run, "--shard", f"{k}/3") for k in (1, 2, 3)]
    assert whole[1] > 0
    assert tuple(map(sum, zip(*shards, strict=True))) == whole


def test_shards_of_a_backend_share_out_its_checks():
    signatures = [make_signature("e2m1"), make_signature("e4m3", op="decode")]
    runs = [conform(find_target("numpy"), signatures, level="smoke", shard=(k, 4)) for k in (1, 2, 3, 4)]
    assert sorted(title for run in runs for title in run.checks) == sorted(s.describe() for s in signatures)


def test_an_empty_shard_never_passes(refquant):
    outcome = refquant("conform", "numpy", "--scheme", "e2m1", "--op", "decode", "--shard", "9/9")
    assert outcome.status == 1
    assert "no vector was checked" in outcome.out


def test_the_sweep_finds_one_wrong_input_among_all():
    good, needle = correct("e4m3", "encode"), 0x3F9A7B31

    def encode(x):
        return good(x) ^ (x.view("u4") == needle)

    share = needle // 2**20 + 1, 4096
    report = conform(
        CallableTarget("f", 0, encode), [make_signature("e4m3")], level="exhaustive", shard=share
    )
    (tally,) = report.tallies
    assert (tally.checked, tally.failures(), tally.mismatches[0].operands) == (2**20, 1, {"input": needle})


@pytest.mark.long
def test_a_cluster_gives_the_same_report(refquant):
    distributed = pytest.importorskip("distributed")
    target = f"{ROOT}/examples/conformance/my_kernel.py:quantize"
    run = "conform", target, "--scheme", "mxfp4", "--level", "exhaustive", "--shard", "2/100"
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        remote = refquant(*run, "--scheduler", cluster.scheduler_address)
    local = refquant(*run)
    assert (remote.status, remote.out) == (1, local.out)
    assert "ties go away from zero" in local.out

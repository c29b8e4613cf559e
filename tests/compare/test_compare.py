"""Verdicts, the tally and its reports."""

import dataclasses
import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest

import refquant as rq
from refquant.compare.report import as_json, as_junit, as_text
from refquant.compare.tally import Tally
from refquant.compare.verdicts import LENIENT, Rules, Verdict
from refquant.compare.waivers import Waiver
from refquant.vectors.batch import Batch, solve
from refquant.vectors.operations import make_signature
from refquant.vectors.tags import tag_mask
from tests.helpers import bits
from tests.vectors.targets import stream

DIVIDING = rq.get_recipe("fp8_1x128").replace(decode="q / S")


def batch_of(scheme, *rows):
    signature = make_signature(scheme)
    x = np.zeros((len(rows), signature.lanes), np.float32)
    for target, row in zip(x, rows, strict=True):
        target[: len(row)] = row
    tags = np.full(len(rows), tag_mask("tie"))
    return Batch(signature, "mine", np.arange(len(rows)), tags, solve(signature, {"input": bits(x)}))


def results(batch, **changes):
    """The right results, but for the given (row, lane, pattern) of some fields."""
    found = {
        name: batch.data[name].copy() for name in [f.name for f in batch.signature.results] + list(changes)
    }
    for name, (row, lane, pattern) in changes.items():
        found[name][row, lane] = pattern
    return found


def spoiled(batch):
    return results(batch) | {"codes": batch.data["codes"] ^ (np.arange(len(batch)) % 3 == 0)[:, None]}


@pytest.mark.parametrize(
    ("scheme", "row", "changes", "verdict"),
    [
        ("mxfp4", [4, 1], {}, Verdict.PASSED),
        ("mxfp4", [4, 1], {"codes": (0, 1, 3)}, Verdict.WRONG),
        ("mxfp4", [4, 1], {"scales": (0, 0, 0x80)}, Verdict.WRONG),
        ("mxfp4", [4, -0.0], {"codes": (0, 1, 0)}, Verdict.SAME_VALUE),
        ("mxfp4", [4, -0.0], {"codes": (0, 1, 0), "scales": (0, 0, 0)}, Verdict.WRONG),
        ("e5m2", [np.nan], {"codes": (0, 0, 0xFF)}, Verdict.SAME_VALUE),
        ("e5m2", [np.nan], {"codes": (0, 0, 0x7C)}, Verdict.WRONG),
        ("mxfp4", [4, np.inf], {"codes": (0, 1, 7), "scales": (0, 0, 0xFE)}, Verdict.OPEN_CHOICE),
        ("nvfp4", [np.nan], {"global": (0, 0, 0x7FC00000)}, Verdict.OPEN_CHOICE),
        ("mxfp4", [0], {"scales": (0, 0, 0x7F)}, Verdict.OPEN_CHOICE),
        ("mxfp4", [0], {"scales": (0, 0, 0xFF)}, Verdict.WRONG),
        ("mxfp4", [0], {"codes": (0, 5, 0xC)}, Verdict.WRONG),
        ("nvfp4", [0], {"scales": (0, 0, 0xB8)}, Verdict.WRONG),
        ("fp8_1x128", [0], {"scales": (0, 0, 0)}, Verdict.OPEN_CHOICE),
        ("fp8_1x128", [0], {"scales": (0, 0, 0x7F800000)}, Verdict.WRONG),
        (DIVIDING, [0], {"scales": (0, 0, 0)}, Verdict.WRONG),
        ("mxfp4", [2.0**-149], {"scales": (0, 0, 0x01)}, Verdict.WRONG),
        ("nvfp4", [0], {"global": (0, 0, 0)}, Verdict.OPEN_CHOICE),
        ("nvfp4", [1], {"global": (0, 0, 0)}, Verdict.WRONG),
    ],
)
def test_verdicts(scheme, row, changes, verdict):
    """§3.3 and §3.4 are our choices, so other answers there fail only a strict run."""
    batch = batch_of(scheme, row)
    for strict in (True, False):
        tally = Tally(batch.signature, Rules(() if strict else LENIENT))
        assert tally.add(batch, results(batch, **changes)).tolist() == [verdict]
        assert tally.passed == (verdict == Verdict.PASSED or (not strict and verdict != Verdict.WRONG))
        assert [m.verdict for m in tally.mismatches] == [verdict] * bool(changes)


def test_an_unknown_digit_is_wrong_even_where_the_choice_is_open():
    batch = batch_of("mxfp4", [np.nan])
    tally = Tally(batch.signature, Rules(LENIENT))
    tally.add(batch, results(batch), {"codes": (np.arange(32) == 9)[None]})
    assert [(m.verdict, m.lane, m.actual) for m in tally.mismatches] == [(Verdict.WRONG, 9, None)]


def test_a_mismatch_names_its_vector_lane_and_values():
    batch = batch_of("mxfp4", [1], [1, -4, 1.25])
    tally = Tally(batch.signature)
    tally.add(batch, results(batch, codes=(1, 2, 3)))
    tally.add(batch, results(batch, codes=(1, 2, 3), scales=(1, 0, 0x7E)))
    text = as_text(tally)
    assert "vector 1 [mine/1] codes lane 2: input 3FA00000 (1.25): expected 2 (1.0), actual 3 (1.5)" in text
    assert "vector 3 [mine/1] scales: input C0800000 (-4.0): expected 7F (1.0), actual 7E (0.5)" in text
    data = json.loads(as_json(tally))
    assert (data["passed"], data["tags"]["tie"]["checked"], data["counts"]["wrong"]) == (False, 4, 2)
    assert {"vector": 1, "lane": 2, "expected": "2", "actual": "3"}.items() <= data["mismatches"][0].items()


@pytest.mark.parametrize(
    ("wanted", "got", "ulps", "passes"),
    [
        (0x3F800000, 0x3F800002, 2, True),
        (0x3F800000, 0x3F7FFFFD, 2, False),
        (0x00000001, 0x80000001, 2, True),
        (0x00000000, 0x80000000, 0, False),
        (0x7F7FFFFF, 0x7F800000, 9, False),
        (0x7FC00000, 0xFFC00001, 1, True),
        (0x7FC00000, 0x7F800000, 2**30, False),
    ],
)
def test_ulps(wanted, got, ulps, passes):
    """§6.6."""
    batch = stream("mxfp4", "dot", level="smoke")[0].take(slice(1))
    batch = dataclasses.replace(batch, data=batch.data | {"values": np.array([[wanted]], np.uint32)})
    tally = Tally(batch.signature, Rules(ulps=ulps))
    tally.add(batch, {"values": np.array([got])})
    assert tally.passed == passes


def test_waived_vectors_are_counted_apart():
    batch = batch_of("mxfp4", [1], [2], [3])
    tally = Tally(batch.signature, Rules(waivers=(Waiver("known", id="mine/[12]"),)))
    verdicts = tally.add(batch, results(batch, codes=(1, 0, 1)))
    assert verdicts.tolist() == [0, Verdict.WRONG, 0]
    assert tally.passed and tally.counts == {"passed": 2, "waived": 1} and not tally.mismatches
    assert "1 waived" in as_text(tally)


@pytest.mark.long
def test_merged_shards_equal_one_run_and_stay_bounded(monkeypatch):
    monkeypatch.setattr("refquant.compare.tally._EVIDENCE_ELEMENTS", 2**17)
    found = stream("nvfp4")
    whole, *shards = (Tally(found[0].signature, Rules(limit=7)) for _ in range(3))
    for index, batch in enumerate(found):
        for tally in (whole, shards[index > 100]):
            tally.add(batch, spoiled(batch) if index % 5 else results(batch))
    merged = pickle.loads(pickle.dumps(shards[0]))
    merged.merge(shards[1])
    assert as_json(merged) == as_json(whole)
    assert len(whole.mismatches) == 7 and len({m.group for m in whole.mismatches}) == 7
    failing = [e for e in whole.evidence if e.failing.any()]
    assert 10 < len(failing) < len(whole.evidence) <= 48 + 128
    assert sum(e.batch.data["codes"].size for e in whole.evidence[:-1]) < 2**18
    assert all((e.actual["codes"] == spoiled(e.batch)["codes"]).all() for e in failing)


def test_a_run_without_vectors_or_with_a_problem_fails():
    batch = batch_of("e2m1", [1])
    tally = Tally(batch.signature)
    assert not tally.passed and as_text(tally).startswith("FAIL")
    tally.add(batch, results(batch))
    assert tally.passed and ElementTree.fromstring(as_junit([tally])).get("failures") == "0"
    tally.problems.append("it crashed")
    assert not tally.passed and ElementTree.fromstring(as_junit([tally])).get("failures") == "1"


def test_names_stay_text_in_every_report():
    name = ']]><a b="&"/>\x1b[2J\x00\n\ud800'
    batch = batch_of(rq.get_recipe("mxfp4").replace(name=name), [1])
    batch = dataclasses.replace(batch, name=name)
    tally = Tally(batch.signature, diagnosis=[name])
    tally.add(batch, spoiled(batch))
    suite = ElementTree.fromstring(as_junit([tally]).encode())[0]
    assert suite.get("name").startswith(']]><a b="&"/>\\x1b')
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["all vectors", "tie"]
    assert as_text(tally).replace("\n", "").isprintable()
    assert json.loads(as_json(tally).encode())["diagnosis"] == [name]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": np.zeros(31, np.uint8)}, "31 elements"),
        ({"codes": np.full(32, 16, np.uint8)}, "holds 16"),
        ({"codes": np.full(32, -1)}, "holds -1"),
        ({"codes": np.zeros(32, np.float32)}, "float32"),
        ({"global": np.ones(1, np.float32)}, "no global"),
    ],
)
def test_malformed_results_are_refused(change, message):
    batch = batch_of("mxfp4", [1])
    with pytest.raises(rq.RefquantError, match=message):
        Tally(batch.signature).add(batch, results(batch) | change)

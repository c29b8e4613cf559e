"""The record of §7.1: its checks, its files and its catalog."""

import dataclasses
import pickle

import pytest

import refquant as rq
from refquant.accumulators import Input, accumulators
from tests.helpers import DATA

NAMES = ["v100", "t4", "a100", "ada", "h100", "b200", "cdna1", "cdna2", "cdna3", "fma", "pairwise", "exact"]
NAMES += [
    "h100_mma_sync",
    "b200_mma_sync",
    "ada_promote128",
    "h100_promote128",
    "cdna2_legacy",
    "b200_f8f6f4",
]


def row(unit, element, output="float32", *scales):
    given = Input(element if "float" in element else rq.get_format(element), *scales)
    return rq.get_accumulator(unit).row_for(given, given, output)


def test_the_catalog_has_these_units_and_every_row_states_its_evidence():
    assert sorted(accumulators()) == sorted(NAMES)
    assert all(each.evidence for unit in accumulators().values() for each in unit.table)
    assert rq.get_accumulator("H100") is rq.get_accumulator("h100")


def test_a_name_picks_its_row_by_formats_scales_and_output():
    e8m0 = rq.get_format("e8m0")
    assert (row("h100", "float16").step, row("h100", "float32").step, row("h100", "e5m2").step) == (16, 8, 32)
    assert (row("h100", "float16").floor, row("h100", "float16", "float16").floor) == (-133, -21)
    assert row("b200", "e2m1", "float32", e8m0, 32).group == 16
    assert row("b200", "e2m1").group == row("b200_f8f6f4", "e2m1", "float32", e8m0, 32).group == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_unit_comes_back_from_its_file(refquant, tmp_path, name):
    (tmp_path / "unit.toml").write_text(refquant("accumulators", name).out)
    unit = rq.get_accumulator(tmp_path / "unit.toml")
    assert unit == rq.get_accumulator(name) == pickle.loads(pickle.dumps(unit))
    assert hash(unit) == hash(rq.get_accumulator(name))


def test_the_listing_has_every_row(refquant):
    names = [line.split()[0] for line in refquant("accumulators").out.partition("\n\n")[0].splitlines()[1:]]
    assert names == [each.name for unit in accumulators().values() for each in unit.table]


def test_a_record_is_frozen_and_replace_changes_every_row():
    unit = rq.get_accumulator("h100")
    with pytest.raises(dataclasses.FrozenInstanceError):
        unit.bits = 24
    assert {(each.bits, each.evidence) for each in unit.replace(bits=24).table} == {(24, "")}
    assert unit.replace(name="mine").table[0].evidence == "hardware"


def test_a_file_may_start_from_a_unit_and_name_a_format_beside_it(tmp_path):
    (tmp_path / "e3m4.toml").write_text("exponent_bits = 3\nmantissa_bits = 4\nbias = 3\n")
    text = 'base = "V100"\nbits = false\nfloor = false\ninputs = ["e3m4.toml"]\n'
    (tmp_path / "mine.toml").write_text(text, "utf-16", newline="\r\n")
    first = rq.get_accumulator(str(tmp_path / "mine.toml")).table[0]
    assert (first.name, first.step, first.bits, first.inputs[0].mantissa_bits) == ("mine", 4, None, 4)


def test_a_file_of_version_1_opens():
    wide, narrow, own = rq.get_accumulator(DATA / "products" / "version1.toml").table
    assert (wide.step, wide.bits, wide.floor, wide.rounding) == (8, 24, -132, "toward_zero")
    assert (narrow.step, narrow.keep, narrow.floor, narrow.promote) == (16, 13, None, 128)
    assert (own.kind, own.flush, own.scales, own.inputs[0].bias) == ("tree", True, ("e8m0/32",), 3)


def test_a_name_stays_text_in_its_file(tmp_path):
    unit = rq.Accumulator('a"\nbits = 3 # \\ é', description="[[rows]]\n")
    (tmp_path / "unit.toml").write_text(unit.to_toml())
    assert rq.get_accumulator(tmp_path / "unit.toml") == unit


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"step": 0}, "step must be at least 1"),
        ({"step": 2.0}, "step must be an integer"),
        ({"bits": 256}, "bits must be at most 255"),
        ({"bits": True}, "bits must be an integer"),
        ({"keep": 24}, "keep must be at most 23"),
        ({"bits": 9, "floor": -601}, "floor must be at least -600"),
        ({"floor": -9}, "floor has no use without bits"),
        ({"kind": "fuse"}, "did you mean fused"),
        ({"rounding": "stochastic"}, "unknown rounding"),
        ({"flush": "no"}, "flush must be true or false"),
        ({"lanes": 2}, "lanes=2 has no use with kind='fused'"),
        ({"kind": "tree", "bits": 9}, "bits=9 has no use"),
        ({"kind": "late", "step": 8}, "needs bits"),
        ({"kind": "late", "step": 8, "bits": 9, "outputs": ["float16"]}, "float32 outputs only"),
        ({"bits": 9, "group": 16, "step": 24}, "must divide step"),
        ({"inputs": ["e9m9"]}, "unknown format"),
        ({"inputs": ["tf32", "float32"]}, "both tf32 and float32"),
        ({"scales": ["e8m0"]}, "like 'e8m0/32'"),
        ({"outputs": ["float64"]}, "unknown output type"),
        ({"rows": [{"bit": 3}]}, "did you mean bits"),
        ({"rows": [{}, {"lanes": 2}]}, "row 2: lanes=2"),
        ({"rows": [3]}, "each of rows is a table"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, message):
    with pytest.raises(rq.RefquantError, match=f"accumulator 'x': .*{message}"):
        rq.Accumulator("x", **fields)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing yet", "it has no fields"),
        ("format_version = 2", "format_version 2"),
        ('base = "cdna4"', "unknown base accumulator"),
        ("round = 'rz'", "did you mean rounding"),
        ('base = "mxfp4"\nelement = "e2m1"', "a recipe or a format"),
        ("bits = ", "not valid TOML"),
        ("#" * 2**17, "at most"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_its_name(refquant, tmp_path, text, message):
    (tmp_path / "unit.toml").write_text(text)
    done = refquant("accumulators", tmp_path / "unit.toml")
    assert done.status == 2 and "unit.toml" in done.err and message in done.err

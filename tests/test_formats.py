"""Records of formats: users' own (§1.7), tables and the named ones."""

import pytest

import refquant as rq
from refquant.formats import FORMATS, P3109_NAMES
from tests import oracle


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"exponent_bits": 5}, "9 bits"),
        ({"exponent_bits": 4.0}, "4.0"),
        ({"specials": "iee"}, "did you mean ieee"),
        ({"specials": "ieee", "mantissa_bits": 0}, "needs a mantissa bit"),
        ({"specials": "fnuz", "signed": False}, "needs a sign"),
        ({"specials": "fn", "exponent_bits": 0}, "integer"),
        ({"symmetric": True}, "signed integer"),
        ({"has_zero": False}, "without zero"),
        ({"bias": 129}, "bias 129"),
        ({"bias": -113}, "bias -113"),
        ({"exponent_bits": 1, "mantissa_bits": 0, "specials": "fn"}, "no finite value"),
    ],
)
def test_impossible_formats_are_refused(fields, words):
    with pytest.raises(rq.RefquantError, match=words):
        rq.Format("mine", **{"exponent_bits": 4, "mantissa_bits": 3, "bias": 7} | fields)


def test_formats_are_frozen():
    with pytest.raises(AttributeError):
        rq.get_format("e4m3").bias = 8


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ([0, 2, 1, 3], "table is not sorted: entries 1 and 2"),
        ([0, 1, 1, 3], "table has a duplicate"),
        ([-1, -0.0, 0.0, 1], "table has a duplicate"),
        ([0, 1, 1 + 2.0**-30, 3], "table has a duplicate"),
        ([0, 1 + 2.0**-23, 1 + 2.0**-22, 3], "too close"),
        ([0, 1], "table has 2 values"),
        ([0, 1, 2, 3, 4], "table has 5 values"),
        (list(range(512)), "table has 512 values"),
        ([-3, -2, -1, 0], "no value above zero"),
        ([0, 1, 2, 2.0**127], "2\\^126"),
        ([0, 1, 2, float("nan")], "nan"),
        ([0, 1, 2, "3"], "list of numbers"),
    ],
)
def test_impossible_tables_are_refused(table, words):
    """§1.9."""
    with pytest.raises(rq.RefquantError, match=words):
        rq.Format.from_table("mine", table)


def test_p3109_has_120_names():
    """§1.8."""
    assert len(oracle.P3109) == 120
    assert sorted(P3109_NAMES) == sorted(oracle.P3109)
    for name in ("binary2p1se", "binary9p3se", "binary8p8se", "binary8p9ue", "binary8p0se", "binary8p3s"):
        with pytest.raises(rq.RefquantError, match="unknown format"):
            rq.get_format(name)


def test_every_named_format_has_the_limits_of_the_oracle_and_survives_storing():
    """§1.1, §1.5, §1.8, §1.9."""
    assert FORMATS.keys() == oracle.FORMATS.keys() | oracle.TABLES.keys()
    for name in [*FORMATS, *P3109_NAMES]:
        fmt, expected = rq.get_format(name), oracle.get_format(name)
        assert (fmt.bits, fmt.emax) == (expected.bits, expected.emax)
        assert (fmt.min, fmt.max) == (expected.least, expected.largest)
        assert rq.Format.from_dict(fmt.to_dict()) == fmt


def test_tables_that_differ_in_the_sign_of_zero_are_different_formats():
    """§1.9"""
    plus, minus, again = (rq.Format.from_table("t", [-1, zero, 0.5, 1]) for zero in (0.0, -0.0, -0.0))
    assert len({plus, minus, again}) == 2
    assert [rq.decode([1], fmt).view("u4")[0] for fmt in (plus, minus)] == [0, 0x80000000]

"""Records of users' formats (§1.7)."""

import pytest

import refquant as rq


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

"""The underflow flag under both of IEEE 754's definitions of tininess (§6.1)."""

import math
import re
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

import refquant as rq
from refquant.formats import Cast
from refquant.reference.flags import cast_flags
from tests import oracle
from tests.helpers import BF16, ROOT
from tests.oracle.ieee import floor_log2, from_bits, power_of_two
from tests.reference.exact import product_format
from tests.reference.stimulus import ALL_FORMATS

pytestmark = pytest.mark.usefixtures("no_diagnosis")

UNDERFLOW, HALF = 0x02, Fraction(1, 2)
FLOATS = ("e2m1", "e2m3", "e3m2", "e4m3", "e5m2", "e4m3fnuz", "no_mantissa_fn", "tiny_float")


def with_unbounded_exponent(x, fmt, mode):
    """|x| rounded to the format's precision, as though the exponent's range had no end."""
    exponent = floor_log2(x.magnitude)
    ulp = power_of_two(exponent - fmt.mantissa_bits)
    whole, rest = divmod(x.magnitude / ulp, 1)
    odd = (whole if fmt.mantissa_bits else exponent + fmt.bias) % 2
    up = {
        "ties_even": rest > HALF or (rest == HALF and odd),
        "ties_away": rest >= HALF,
        "ties_zero": rest > HALF,
        "toward_zero": False,
        "toward_positive": rest > 0 and not x.negative,
        "toward_negative": rest > 0 and x.negative,
    }[mode]
    return (whole + up) * ulp


def underflows(x, fmt, mode="ties_even", tininess="after"):
    """IEEE 754, 7.5: the result is tiny and inexact."""
    normal = power_of_two(1 - fmt.bias)
    if x.kind != "finite" or not 0 < x.magnitude < normal:
        return False
    inexact = (x.magnitude / normal * 2**fmt.mantissa_bits).denominator != 1
    return inexact and (tininess == "before" or with_unbounded_exponent(x, fmt, mode) < normal)


@cache
def every_number(dtype):
    return [from_bits(word, dtype) for word in range(2**16)]


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BF16], ids=str)
@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.matrix(short=lambda name, dtype: (name, dtype) == ("e5m2", np.float16))
@pytest.mark.sample(long=2)
def test_every_16_bit_input(name, dtype):
    x, fmt = np.arange(2**16, dtype=np.uint16).view(dtype), ALL_FORMATS[name]
    tiny = [(i, n) for i, n in enumerate(every_number(dtype.name)) if underflows(n, fmt, tininess="before")]
    for mode in oracle.MODES:
        cast = Cast(rq.get_format(product_format(name)), mode)
        before, after = cast_flags(x, cast), cast_flags(x, cast, "after")
        assert np.flatnonzero(before & UNDERFLOW).tolist() == [i for i, _ in tiny]
        assert np.flatnonzero(after & UNDERFLOW).tolist() == [i for i, n in tiny if underflows(n, fmt, mode)]
        assert ((before | UNDERFLOW) == (after | UNDERFLOW)).all()


def test_the_examples_of_the_spec():
    text = (ROOT / "spec" / "6-flags-and-dot-products.md").read_text("utf-8")
    examples = re.findall(
        r"^\| ([\d.]+) / 16 of it \| `(\w\w)` \| `(\w\w)` \| `(\w\w)` \|", text, re.MULTILINE
    )
    assert len(examples) == 3
    for sixteenths, *cells in examples:
        x, cast = np.float32([math.ldexp(float(sixteenths), -10)]), Cast(rq.get_format("e4m3"))
        found = rq.encode(x, "e4m3"), cast_flags(x, cast), cast_flags(x, cast, "after")
        assert [f"{array[0]:02X}" for array in found] == cells


@pytest.mark.parametrize(("scheme", "element"), [("e4m3", "e4m3"), ("e5m2", "e5m2"), ("mxfp4", "e2m1")])
@pytest.mark.matrix(short=lambda scheme: scheme == "e4m3")
def test_a_smoke_set_tells_the_definitions_apart(bench, scheme, element):
    fmt = oracle.FORMATS[element]

    def unit(convention):
        def flag(word, code, flags):
            tiny = underflows(from_bits(word), fmt, tininess=convention.replace("result", "before"))
            tiny &= convention != "result" or code % fmt.magnitude_codes < 2**fmt.mantissa_bits
            return flags & ~UNDERFLOW | UNDERFLOW * tiny

        return lambda v: {"flags": list(map(flag, v.get("scaled", v["input"]), v["codes"], v["flags"]))}

    for tininess in ("before", "after"):
        golden = bench(scheme, "--flags", "--tininess", tininess, *["--intermediates"] * (scheme != element))
        passing = [c for c in ("before", "after", "result") if golden.verify(unit(c)).status == 0]
        assert passing == [tininess]

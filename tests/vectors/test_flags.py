"""Exception flags and intermediates (§6.1, §6.2)."""

import math
import re

import numpy as np
import pytest

import refquant as rq
from refquant.formats import DETERMINISTIC_ROUNDINGS, FORMATS, Cast
from refquant.reference.flags import block_flags, cast_flags
from refquant.reference.trace import Trace
from tests import oracle
from tests.helpers import ROOT, f32


def value(word):
    return float(np.array(word, np.uint32).view(np.float32)) if word & 0x7FFFFFFF <= 0x7F800000 else math.nan


def flags_by_the_clause(word, code, name, rounding):
    """§6.1, one number at a time. Overflow is decided by comparing with the first value beyond the limit."""
    fmt, x, result = FORMATS[name], value(word), value(oracle.decode(code, name))
    if math.isnan(x):
        return 0x10 * (not word & 0x400000 or fmt.specials == "none")
    if math.isinf(x) or (name == "e8m0" and x <= 0 and math.isnan(result)):
        return 0x10 * (result != x)
    if result == x or fmt.table:
        return int(result != x)
    limit = fmt.max_negative_magnitude if x < 0 else fmt.max_code
    last, beyond = fmt.magnitude(limit), fmt.magnitude(limit + 1)
    if rounding.startswith("ties"):
        up = {"ties_even": limit % 2 == 1, "ties_away": True, "ties_zero": False}[rounding]
        overflow = abs(x) > (last + beyond) / 2 or (abs(x) == (last + beyond) / 2 and up)
    else:
        outward = rounding == ("toward_positive" if x > 0 else "toward_negative")
        outward |= rounding == "to_odd" and limit % 2 == 0
        overflow = abs(x) > last if outward else abs(x) >= beyond
    tiny = fmt.exponent_bits and abs(x) < 2.0 ** (fmt.has_zero - fmt.bias)
    return 0x05 if overflow else 0x03 if tiny else 0x01


@pytest.mark.parametrize("name", FORMATS)
def test_flags_follow_the_clause(name):
    for index, rounding in enumerate(["ties_even"] if FORMATS[name].table else DETERMINISTIC_ROUNDINGS):
        options = {"rounding": rounding, "saturate": index % 2 == 0, "nan": "zero"}
        for v in rq.golden_vectors(name, level="smoke", flags=True, **options):
            assert v["flags"] == flags_by_the_clause(v["input"], v["codes"], name, rounding), (options, v)


def test_the_examples_of_the_spec():
    text = (ROOT / "spec" / "6-flags-and-dot-products.md").read_text("utf-8")
    examples = re.findall(r"^\| `(\w{8})` \| `(\w\w)` \| `(\w\w)` \|", text, re.MULTILINE)
    assert len(examples) == 9
    words, codes, flags = ([int(cell, 16) for cell in column] for column in zip(*examples, strict=True))
    assert rq.encode(f32(*words), "e4m3").tolist() == codes
    assert cast_flags(f32(*words), Cast(FORMATS["e4m3"])).tolist() == flags


@pytest.mark.parametrize(
    ("dtype", "signalling", "quiet"),
    [("float16", 0x7C01, 0x7E00), ("bfloat16", 0x7F81, 0x7FC0), ("float64", 0x7FF << 52 | 1, 0x7FF8 << 48)],
)
def test_a_nan_is_signalling_in_its_own_type(dtype, signalling, quiet):
    found = {
        v["input"]: v["flags"] for v in rq.golden_vectors("e5m2", dtype=dtype, level="smoke", flags=True)
    }
    assert (found[signalling], found[quiet]) == (0x10, 0)


def test_flags_and_intermediates_of_blocks():
    """§6.2, with the oracle's float32 arithmetic."""
    kinds = set()
    for v in rq.golden_vectors("nvfp4", level="smoke", flags=True, intermediates=True, packed=False):
        largest = max(word & 0x7FFFFFFF for word in v["input"])
        assert v["amax"] == (largest if largest <= 0x7F800000 else 0x7FC00000)
        divisor = oracle.multiply(oracle.decode(v["scales"], "e4m3"), v["global"]) or 0x7F800000
        assert v["scaled"] == [oracle.divide(word, divisor) for word in v["input"]]
        pairs = zip(v["scaled"], v["codes"], strict=True)
        assert v["flags"] == [flags_by_the_clause(y, code, "e2m1", "ties_even") for y, code in pairs]
        kinds.update(v["flags"])
    assert kinds == {0x00, 0x01, 0x03, 0x05, 0x10}


def test_flags_after_a_zero_point_is_added():
    """§6.2: its example, and then each element of some blocks in plain integers."""
    run = Trace(rq.get_recipe("uint8_tensor"), np.float32([[-3.5, 0.5, 251.5]]))
    assert (run["zero_point"].tolist(), block_flags(run).tolist()) == ([[4]], [[1, 1, 5]])
    kinds = set()
    for v in rq.golden_vectors(
        "uint4_g128", lanes=8, level="smoke", flags=True, intermediates=True, packed=False
    ):
        for y, flags in zip(map(value, v["scaled"]), v["flags"], strict=True):
            beyond = math.isfinite(y) and not 0 <= round(y) + v["zero_points"] <= 15
            assert flags == (0x10 if not math.isfinite(y) else 0x05 if beyond else int(y != round(y)))
            kinds.add(flags)
    assert kinds == {0x00, 0x01, 0x05, 0x10}


def test_intermediates_of_the_further_stages():
    """§6.2, on a recipe with them all. Under ++, x' is the sum and the difference over sqrt(2)."""
    stages = {
        "scale_input": ["(hi - lo) / 15", "abs(m) / 7"],
        "error": "abs((q - z) * S - x)",
        "transform": "++",
    }
    recipe = rq.get_recipe("uint4_g128").replace(block=2, **stages)
    choices = set()
    for v in rq.golden_vectors(recipe, dtype="float32", level="smoke", intermediates=True, packed=False):
        (p, q), x = map(value, v["input"]), [value(word) for word in v["transformed"]]
        if not all(map(math.isfinite, x)):
            assert {v["minimum"], v["maximum"], v["extreme"], *v["scaled"]} == {0x7FC00000} and not v[
                "choice"
            ]
        elif 1e-9 < max(map(abs, x)) < 1e9:
            assert x == ((np.float32(p) + np.float32([q, -q])) * np.float32(0.5**0.5)).tolist()
            assert [value(v[k]) for k in ("minimum", "maximum", "extreme")] == [
                min(x),
                max(x),
                max(x, key=abs),
            ]
            t = [(np.float32(max(x)) - np.float32(min(x))) / 15, np.float32(max(map(abs, x))) / 7]
            assert value(v["scales"]) == t[v["choice"]]
            choices.add(v["choice"])
    assert choices == {0, 1}

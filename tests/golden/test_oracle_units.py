"""Golden sets of fake_quantize, swizzle and stochastic rounding, held to the oracle through `verify`."""

import json

import jsonschema
import pytest

from tests import oracle
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("no_diagnosis")


def quantized(v, scheme, dtype="float32", **options):
    return oracle.quantize(
        v["input"], scheme, dtype=dtype, global_scale=v.get("global", [None])[0], **options
    )


@pytest.mark.parametrize(
    ("scheme", "dtype"), [("mxfp4", "float16"), ("nvfp4", "bfloat16"), ("fp8_row", "float32")]
)
@pytest.mark.matrix(short=lambda scheme: scheme == "mxfp4")
def test_fake_quantize(bench, scheme, dtype):
    """§3.9 after §3.10, in the input's type."""

    def unit(v):
        q = quantized(v, scheme, dtype)
        return {
            "values": oracle.dequantize(q.codes, q.scales, scheme, global_scale=q.global_scale, dtype=dtype)
        }

    golden = bench(scheme, "--op", "fake_quantize", "--input", dtype)
    assert golden.verify(unit).status == 0
    assert golden.verify(lambda v: {"values": v["input"]}).status == 1


@pytest.mark.parametrize(("rows", "columns"), [(130, 5), (1, 1), (128, 4)])
def test_swizzle_with_its_padding(bench, rows, columns):
    """§4.2."""

    def unit(v, padding=0):
        matrix = [v["scales"][row * columns :][:columns] for row in range(rows)]
        used = oracle.swizzle([[1] * columns] * rows)
        return {"swizzled": [b if u else padding for b, u in zip(oracle.swizzle(matrix), used, strict=True)]}

    golden = bench("nvfp4", "--op", "swizzle", "--shape", f"{rows},{columns}")
    assert golden.verify(unit).status == 0
    assert golden.verify(lambda v: unit(v, 0x80), "--accept", "same-value").status == (rows != 128)


def stochastic(scheme, width, alter=lambda r: r):
    options = {"rounding": "stochastic", "random_width": width}

    def unit(v):
        random = list(map(alter, v["random"]))
        if scheme in oracle.RECIPES:
            q = quantized(v, scheme, random_bits=random, **options)
            return {"codes": q.codes, "scales": q.scales}
        pairs = zip(v["input"], random, strict=True)
        return {"codes": [oracle.encode(x, scheme, random_bits=r, **options) for x, r in pairs]}

    return unit


@pytest.mark.parametrize(
    ("scheme", "width", "lanes"),
    [("e2m1", 1, 3), ("e2m1", 13, 3), ("e4m3", 32, 1), ("int4", 8, 2), ("mxfp4", 5, 32), ("nvfp4", 16, 16)],
)
@pytest.mark.matrix(short=lambda scheme: scheme in ("e2m1", "e4m3"))
def test_stochastic_rounding_is_right_and_a_threshold_one_off_fails(bench, scheme, width, lanes):
    """§2.7."""
    golden = bench(scheme, "--rounding", "stochastic", "--random-width", width, "--lanes", lanes)
    assert golden.verify(stochastic(scheme, width)).status == 0
    for alter in (lambda r: max(r - 1, 0), lambda r: min(r + 1, 2**width - 1)):
        assert golden.verify(stochastic(scheme, width, alter)).status == 1


@pytest.mark.parametrize(
    "options",
    [
        ["mxfp4", "--op", "fake_quantize", "--rounding", "stochastic", "--random-width", 3],
        ["e2m1", "--rounding", "stochastic", "--random-width", 1, "--element-per-line"],
        ["e4m3", "--flags", "--tininess", "after", "--exclude-tag", "nan"],
        ["e8m0", "--op", "swizzle"],
    ],
)
def test_the_json_meets_the_schema(bench, options):
    exported = json.loads((bench(*options, "--json", "--count", 4).folder / "vectors.json").read_text())
    jsonschema.validate(exported, json.loads((ROOT / "spec/vectors/schema.json").read_text()))

"""The tables and worked examples of spec chapters 1 to 4. Tables are read from the pages themselves."""

import re
from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import BF16, ROOT, f32
from tests.reference import any_recipe, exact, stimulus


def clause(number):
    (page,) = (ROOT / "spec").glob(f"{number.split('.')[0]}-*.md")
    return page.read_text(encoding="utf-8").split(f"\n## {number} ")[1].split("\n## ")[0]


def table(number, which=0):
    """The rows of a clause's table, the heading first, without backticks."""
    lines = re.findall(r"(?:^\|.*\n?)+", clause(number), re.MULTILINE)[which].replace("`", "").splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if "---" not in line]


def says(number, *phrases):
    """An example must not change without its test."""
    text = " ".join(clause(number).replace("`", "").split())
    for phrase in phrases:
        assert phrase in text


def number(text):
    return 2.0 ** int(text[2:]) if text.startswith("2^") else float(Fraction(text))


def hex_list(text):
    return [int(word, 16) for word in text.split()]


def encode(values, fmt, dtype=np.float32, **options):
    """The product's codes, which the oracle must give too."""
    x = np.array(values, dtype)
    codes = rq.encode(x, fmt, backend="numpy", **options)
    exact.assert_same_codes(codes, exact.encode(x, fmt, **options), x)
    return codes.tolist()


def decode(codes, fmt):
    values = rq.decode(np.array(codes, np.uint8), fmt, backend="numpy")
    assert exact.words(values) == tuple(oracle.decode(code, fmt) for code in codes)
    return values


def all_values(fmt):
    return decode(range(2 ** oracle.get_format(fmt).bits), fmt)


def quantize(values, recipe):
    return exact.check(np.array(values, np.float32), recipe, "numpy")


def quantize_any(values, recipe, dtype=np.float32, **changes):
    """Likewise for any recipe of the catalog, or one with some fields changed."""
    fields = any_recipe.catalog_fields(recipe) | changes | ({"name": "example"} if changes else {})
    return any_recipe.check(np.array(values, dtype), fields)


def test_float_formats():
    """§1.1."""
    rows = table("1.1")[1:]
    assert len(rows) == 7
    for name, bits, exponent, mantissa, bias, specials, smallest, largest, code, emax in rows:
        fmt, values = oracle.FORMATS[name], all_values(name)
        assert fmt == oracle.Format(int(exponent), int(mantissa), int(bias), specials)
        assert (fmt.bits, fmt.emax) == (int(bits), int(emax))
        assert values[values > 0].min() == number(smallest)
        assert values[np.isfinite(values)].max() == values[int(code, 16)] == number(largest)


@pytest.mark.parametrize(
    ("specials", "fmt", "infinities", "nans"),
    [
        ("none", "e3m2", "", ""),
        ("fn", "e4m3", "", "7F FF"),
        ("ieee", "e5m2", "7C FC", "7D 7E 7F FD FE FF"),
        ("fnuz", "e5m2fnuz", "", "80"),
        ("p3109, signed", "binary8p3se", "7F FF", "80"),
        ("p3109, unsigned", "binary8p3ue", "FE", "FF"),
    ],
)
def test_special_codes(specials, fmt, infinities, nans):
    """§1.2."""
    (row,) = [row for row in table("1.2") if row[0] == specials]
    values = all_values(fmt)
    assert np.flatnonzero(np.isinf(values)).tolist() == hex_list(infinities)
    assert np.flatnonzero(np.isnan(values)).tolist() == hex_list(nans)
    listed = infinities if specials == "ieee" else f"{infinities} {nans}"
    assert re.findall(r"\b[0-9A-F]{2}\b", " ".join(row)) == listed.split()
    assert (0x80000000 in exact.words(values)) == (row[3] == "yes")


def test_code_tables():
    """§1.3."""
    codes, values = (row[1:] for row in table("1.3"))
    assert decode([int(code, 16) for code in codes], "e2m1").tolist() == [number(v) for v in values]
    assert decode([int(code, 16) + 8 for code in codes], "e2m1").tolist() == [-number(v) for v in values]
    listed = []
    for span, first, step, last in table("1.3", 1)[1:]:
        low, high = hex_list(span.replace("to", ""))
        assert low == len(listed)
        listed += [number(first) + i * number(step) for i in range(high - low + 1)]
        assert listed[-1] == number(last)
    assert decode(range(0x7F), "e4m3").tolist() == listed
    assert (-decode(range(0x80, 0xFF), "e4m3")).tolist() == listed


def test_e8m0_examples():
    """§1.4."""
    says("1.4", "00 is 2^-127 (00400000", "7F is 1 and FE is 2^127", "FF is NaN", "ue8m0 is another name")
    assert rq.get_format("ue8m0") == rq.get_format("e8m0")
    assert exact.words(decode([0x00, 0x7F, 0xFE, 0xFF], "e8m0")) == (
        0x00400000,
        0x3F800000,
        0x7F000000,
        0x7FC00000,
    )


def test_integer_formats():
    """§1.5."""
    rows = table("1.5")[1:]
    assert len(rows) == 7
    for name, bits, bias, span, largest, emax in rows:
        fmt = oracle.FORMATS[name]
        assert (fmt.bits, fmt.bias, fmt.emax) == (int(bits), int(bias), int(emax))
        ends = decode(encode([-np.inf, np.inf], name), name)
        assert (ends * 2 ** int(bias)).tolist() == [int(k) for k in span.split(" to ")]
        assert ends[1] == number(largest)
    says("1.5", "80 decodes, to -2")
    assert decode([0x80], "int8_q6").tolist() == [-2]


def test_decoded_nans():
    """§1.6."""
    says("1.6", "7FC00000, or FFC00000 if its sign bit is set")
    assert exact.words(decode([0x7D, 0xFF], "e5m2")) == (0x7FC00000, 0xFFC00000)
    assert exact.words(decode([0x80], "e4m3fnuz")) == (0x7FC00000,)


def test_p3109_example():
    """§1.8."""
    says("1.8", "binary8p3se has bias 16, so 40 is 1. 7E is 49152, 7F is infinity and 80 is NaN")
    assert rq.get_format("binary8p3se").bias == rq.get_format("p3109_k8p3se").bias == 16
    expected = exact.words(np.float32([1, 49152, np.inf, np.nan]))
    assert exact.words(decode([0x40, 0x7E, 0x7F, 0x80], "binary8p3se")) == expected


def test_nf4_values_and_threshold():
    """§1.9, §2.8."""
    assert list(exact.words(all_values("nf4"))) == hex_list(" ".join(clause("1.9").split()[-16:]))
    says("2.8", "0 gives 7. The threshold above it is 3D22FAFF, which gives 7 too, and 3D22FB00 gives 8")
    assert encode([0, *f32(0x3D22FAFF, 0x3D22FB00), -np.inf, np.inf], "nf4") == [7, 7, 8, 0, 15]
    assert encode([np.nan], "nf4", nan="zero", rounding="ties_down") == [7]


def test_one_rounding_example():
    """§2.1."""
    says("2.1", "1.0625 + 2^-40 gives e4m3 39", "give 38")
    assert encode([1.0625 + 2.0**-40], "e4m3", np.float64) == [0x39]
    assert encode([1.0625 + 2.0**-40], "e4m3", np.float32) == [0x38]


def test_modes_and_midpoints():
    """§2.2."""
    assert tuple(row[0] for row in table("2.2")[1:]) == oracle.ALL_MODES
    heading, *rows = table("2.2", 1)
    assert len(rows) == 3
    for mode, *codes in rows:
        assert encode([number(x) for x in heading[1:]], "e2m1", rounding=mode) == hex_list(" ".join(codes))
    x = [1.125, 1.375, -1.125, -1.375, 1]
    assert encode(x, "e2m1", rounding="toward_zero") == hex_list("2 2 A A 2")
    assert encode(x, "e2m1", rounding="toward_positive") == hex_list("3 3 A A 2")
    assert encode(x, "e2m1", rounding="toward_negative") == hex_list("2 2 B B 2")
    assert encode([*x, 1.75, 0.01], "e2m1", rounding="to_odd") == hex_list("3 3 B B 2 3 1")


def test_overflow_table_and_example():
    """§2.3."""
    x = [1e9, -1e9, np.inf, -np.inf]
    assert encode(x, "e5m2") == hex_list("7B FB 7B FB")
    assert encode(x, "e5m2", saturate=False, rounding="toward_zero") == hex_list("7B FB 7C FC")
    assert encode(x, "e5m2", saturate=False, rounding="toward_negative") == hex_list("7B FC 7C FC")
    assert encode(x, "e5m2", saturate=False, rounding="toward_positive") == hex_list("7C FB 7C FC")
    assert encode(x, "e4m3", saturate=False) == hex_list("7F FF 7F FF")
    says("2.3", "to_odd counts among them where the code of Q is odd, as in e5m2")
    assert encode(x, "e5m2", saturate=False, rounding="to_odd") == hex_list("7B FB 7C FC")
    assert encode(x, "binary8p3se", saturate=False, rounding="to_odd") == hex_list("7F FF 7F FF")
    assert encode(x, "int4", saturate=False) == hex_list("7 8 7 8")
    says("2.3", "464 is the midpoint", "43E80001, overflows: 7E when saturating and 7F when not")
    assert encode([464, *f32(0x43E80001)], "e4m3") == [0x7E, 0x7E]
    assert encode([464, *f32(0x43E80001)], "e4m3", saturate=False) == [0x7E, 0x7F]


def test_sign_of_zero_examples():
    """§2.4."""
    says("2.4", "-0.125 gives e2m1 8", "-2^-12 gives e4m3fnuz 00")
    assert encode([-0.125], "e2m1") == [0x8]
    assert encode([-(2.0**-12)], "e4m3fnuz") == [0x00]


def test_nan_codes():
    """§2.5."""
    says("2.5", "(e4m3 7F)", "(e5m2 7E)", "fnuz gives 80")
    nans = f32(0x7FC12345, 0xFFC00001)
    assert [encode(nans, fmt) for fmt in ("e4m3", "e5m2", "e4m3fnuz")] == [
        [0x7F, 0xFF],
        [0x7E, 0xFE],
        [0x80] * 2,
    ]
    assert [encode(nans, fmt) for fmt in ("binary8p3se", "binary8p3ue")] == [[0x80] * 2, [0xFF] * 2]
    assert [encode(nans, "e2m1", nan=policy) for policy in ("zero", "max")] == [[0, 0], [7, 7]]


@pytest.mark.parametrize("rounding", oracle.ALL_MODES)
def test_e8m0_table(rounding):
    """§2.6."""
    x = [-1e-40, -np.inf, 0.0, -0.0, 2.0**-149, 0.99 * 2.0**-127]
    assert encode(x, "e8m0", rounding=rounding) == hex_list("FF FF 00 00 00 00")
    assert encode(x, "e8m0", rounding=rounding, saturate=False) == hex_list("FF FF FF FF 00 00")


def test_e8m0_tie_example():
    """§2.6."""
    says("2.6", "1.5 and 3 both give 80")
    assert encode([1.5, 3], "e8m0") == [0x80, 0x80]


def test_stochastic_example():
    """§2.7."""
    says("2.7", "0.625 has f = 1/4 in e2m1, and gives 1 for r = 0, 1 and 2, and 2 for r = 3")
    options = {"rounding": "stochastic", "random_bits": np.arange(4), "random_width": 2}
    assert rq.encode(np.full(4, 0.625), "e2m1", backend="numpy", **options).tolist() == [1, 1, 1, 2]


@pytest.mark.parametrize(
    ("recipe", "nan", "zero"), [("mxfp4", 0xFF, 0), ("nvfp4", 0x7F, 0), ("fp8_row", 0x7FC00000, 0x3F800000)]
)
def test_scales_of_special_blocks(recipe, nan, zero):
    """§3.3, §3.4."""
    says("3.3", "e8m0 FF, e4m3 7F, float32 7FC00000")
    says("3.4", "scale 00, or the float32 scale 1")
    assert exact.words(quantize([[1, -np.inf], [0, 0]], recipe).scales) == (nan, zero)


def test_mx_example():
    """§3.5."""
    says("3.5", "a = 417FFFFF", "the scale is 80", "code 7, which decodes to 12")
    q = quantize(f32(0x417FFFFF), "mxfp4")
    assert (q.scales[0], q.codes[0], rq.dequantize(q)[0]) == (0x80, 7, 12)


def test_round_up_example():
    """§3.6."""
    says("3.6", "448 gets scale 7F and code 7E; 480 gets scale 80 and code 77")
    q = quantize([[448], [480]], "mxfp8_e4m3_rceil")
    assert np.hstack([q.scales, q.codes]).tolist() == [[0x7F, 0x7E], [0x80, 0x77]]


def test_nvfp4_example():
    """§3.7."""
    assert [row[2] for row in table("3.7")[1:]] == [
        "scale 3F, S = 1.875",
        "code 7, decodes to 11.25",
        "code 2, the even one; decodes to 1.875",
        "code 8, decodes to -0",
    ]
    says(
        "3.7",
        "11.25, 2.34375, -0.25",
        "3FA00001 and the wrong code 3",
        "6 * 2^-9 gets the subnormal scale 01",
    )
    small = [[6 * 2.0**-9, 0, 0], [6 * 2.0**-10, -6 * 2.0**-10, 0]]
    q = quantize([[2688, 0, 0], [11.25, 2.34375, -0.25], *small], "nvfp4")
    assert (q.global_scale, q.scales.ravel().tolist()) == (1, [0x7E, 0x3F, 0x01, 0x00])
    assert (q.codes[1].tolist(), q.codes[3].tolist()) == ([7, 2, 8], [0, 8, 0])
    assert exact.words(rq.dequantize(q)[1]) == exact.words(np.float32([11.25, 1.875, -0.0]))
    product = oracle.multiply(exact.word(2.34375), oracle.divide(exact.word(1), exact.word(1.875)))
    assert (product, encode(f32(product), "e2m1")) == (0x3FA00001, [3])


def test_dequantized_nans():
    """§3.9, from a NaN code whose sign bit is set."""
    says("3.9", "Every NaN result is 7FC00000", "the NaN is 7E00 or 7FC0")
    q = rq.QuantizedTensor.from_codes(np.uint8([0xFF]), np.uint8([0x7F]), "mxfp8_e4m3")
    nans = [exact.words(rq.dequantize(q, dtype=dtype))[0] for dtype in (np.float32, np.float16, BF16)]
    assert nans == [0x7FC00000, 0x7E00, 0x7FC0]


@pytest.mark.parametrize("plain", ["mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2"])
def test_mx_1_1_steps_where_the_clause_says(plain):
    """§3.12, from its own words and not from the catalog's expressions."""
    says("3.12", "significand is at least 2 - 2^-(m + 1)", "above 1.8125")
    element = oracle.FORMATS[oracle.RECIPES[plain].element]
    edge = 1.8125 if plain == "mxfp8_e4m3" else 2 - 2.0 ** -(element.mantissa_bits + 1)
    a = stimulus.with_neighbours(np.float32(np.ldexp([[1], [edge], [1.5]], np.arange(-140, 128))).ravel())
    halved, exponent = np.frexp(a.astype(np.float64))
    steps = 2 * halved > edge if plain == "mxfp8_e4m3" else 2 * halved >= edge
    expected = np.clip(exponent - 1 - element.emax + steps, -127, 127) + 127
    assert rq.quantize(a[:, None], f"{plain}@ocp-1.1", backend="numpy").scales.ravel().tolist() == list(
        expected
    )


def test_mx_1_1_example():
    """§3.12."""
    says("3.12", "464 gets scale 7F and code 7E; 465 gets scale 80 and code 77")
    q = quantize_any([[464], [465]], "mxfp8_e4m3@ocp-1.1")
    assert np.hstack([q.scales, q.codes]).tolist() == [[0x7F, 0x7E], [0x80, 0x77]]


def test_first_largest_example():
    """§3.13."""
    says("3.13", "the block 1, -4, 4 has m = -4, so t = m / -8 = 0.5, and the codes are A, 0 and F")
    q = quantize_any([1, -4, 4], "q4_0@ggml-0.21")
    assert (q.scales.tolist(), q.codes.tolist()) == ([0.5], [0xA, 0, 0xF])


@pytest.mark.parametrize(
    ("dtype", "nan", "power"),
    [
        (np.float32, 0x7FC00000, -23),
        (np.float64, 0x7FC00000, -23),
        (np.float16, 0x7E00, -10),
        (BF16, 0x7FC0, -7),
    ],
)
def test_nan_and_epsilon_of_each_type_of_scale(dtype, nan, power):
    """§3.14."""
    says("3.14", "the NaN 7E00 or 7FC0", "2^-23 for float32, 2^-10 for float16 and 2^-7 for bfloat16")
    q = quantize_any([[np.inf], [0]], "int4_g128@compressed-tensors-0.21", dtype)
    assert (exact.words(q.scales)[0], float(q.scales[1, 0])) == (nan, 2.0**power)


def test_zero_point_example():
    """§3.15."""
    says("3.15", "-3, 0.5, 252 has S = 1 and the zero point 03", "gets 03. Adding z first would give 04")
    q = quantize_any([-3, 0.5, 252], "uint8_tensor")
    assert (q.scales.tolist(), q.zero_points.tolist(), q.codes.tolist()) == ([1], [3], [0, 3, 255])
    first = quantize_any([-3, 0.5, 252], "uint8_tensor", adds_zero_point=False, element_input="x / S + z")
    assert first.codes[1] == 4


def test_transform_example():
    """§3.18. With blocks of one, the scale m shows x'."""
    says("3.18", "under +-, the run 3, 1 has r = 2, 4", "otherwise 3F3504F3")
    q = quantize_any([3, 1], "fp8_row", transform="+-", block=1, scale_input="m")
    assert q.scales.tolist() == (f32(0x3F3504F3) * np.float32([2, 4])).tolist()
    assert exact.word(0.5**0.5) == 0x3F3504F3


@pytest.mark.parametrize(
    "name",
    [
        "int8_tensor",
        "int8_row",
        "int4_g128",
        "int4_g32",
        "nf4_g64",
        "uint8_tensor",
        "uint8_row",
        "uint4_g128",
    ],
)
def test_integer_and_table_recipes(name):
    """§3.19: the catalog's entry against a recipe made from the clause."""
    scale, zero_point = "(max(hi, 0) - min(lo, 0)) / (Q - L)", "L - min(lo, 0) / S"
    says("3.19", name, f"S = {scale}, or 1 where that is 0", f"z = cast({zero_point})", "value = (q - z) * S")
    element, block = name.split("_")
    fields = {"name": name, "element": element, "scale_format": "float32", "scale_input": "nonzero(a / Q, 1)"}
    fields["block"] = {"tensor": "tensor", "row": -1}.get(block) or int(block[1:])
    if element.startswith("u"):
        fields |= {"scale_input": f"nonzero({scale}, 1)", "zero_point": zero_point, "adds_zero_point": True}
        fields |= {"element_input": "x / S", "decode": "(q - z) * S"}
    x = stimulus.noise((2, 131), np.float32, np.random.default_rng(11))
    x[1] = np.abs(x[1]) * (np.arange(131) < 128)
    assert any_recipe.check(x, fields) is not None


def test_packing_table():
    """§4.1."""
    rows = table("4.1")[1:]
    assert len(rows) == 3
    for fmt, codes, data in rows:
        assert rq.pack(np.uint8(hex_list(codes)), fmt).tolist() == hex_list(data)
        assert list(oracle.pack(hex_list(codes), oracle.FORMATS[fmt].bits)) == hex_list(data)


def test_swizzle_example():
    """§4.2."""
    says("4.2", "512 bytes, with 01 at offset 0, 02 at offset 16")
    expected = b"\x01" + bytes(15) + b"\x02" + bytes(495)
    assert rq.swizzle(np.uint8([[1], [2]])).tobytes() == oracle.swizzle([[1], [2]]) == expected

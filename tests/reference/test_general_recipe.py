"""Each step and function of the general recipe (§3.10), on values worked out from the text."""

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import BF16, assert_same_tensor, f32
from tests.reference import exact, stimulus

# Float32 scales show the value of `scale_input` itself.
BARE = {"element": "e2m1", "block": (-1,), "scale_format": None, "scale_input": "a"}


def quantize(values, dtype=np.float32, options=None, **fields):
    recipe = rq.Recipe("example", **BARE | fields)
    return rq.quantize(np.array(values, dtype), recipe, backend="numpy", **options or {})


def scale_of(expression, a, dtype=np.float32):
    return exact.words(quantize([a], dtype, scale_input=expression).scales)[0]


@pytest.mark.parametrize(
    ("expression", "amax", "g"),
    [
        ("A / 4", 2, 0.5),
        ("A / 4", 0, 1),
        ("4 / A", 0, 1),
        ("A / A", 0, 1),
        ("A * 4", 3e38, 1),
        ("A - 4", 2, 1),
    ],
)
def test_step_1_replaces_a_useless_global_scale(expression, amax, g):
    fields = {"scale_input": "a / g", "element_input": "x / (S * g)", "decode": "q * (S * g)"}
    assert quantize([amax], global_scale=expression, **fields).global_scale == g


def test_step_2_takes_nan_as_zero():
    assert scale_of("a / a", 0) == 0


def test_step_3_limits_a_float32_scale():
    assert scale_of("a * 4", 3e38) == 0x7F7FFFFF
    assert scale_of("a * -4", 3e38) == 0xFF7FFFFF


@pytest.mark.parametrize("mode", oracle.ALL_MODES)
@pytest.mark.parametrize("fmt", ["e4m3", "e5m2", "e8m0"])
def test_step_3_is_a_saturating_cast(fmt, mode):
    a = np.abs(stimulus.finite(stimulus.cast_inputs(oracle.FORMATS[fmt], np.float32)))[::5, None]
    q = quantize(a, scale_format=fmt, scale_rounding=mode)
    exact.assert_same_codes(q.scales, exact.encode(a, fmt, rounding=mode), a)


def test_steps_4_and_5_replace_a_scale_that_rounded_to_zero_unless_the_block_is_not_finite():
    q = quantize([[0, 0], [2.0**-11, 0], [2.0**-9, 0], [0, np.inf]], scale_format="e4m3", zero_scale=0.125)
    assert q.scales.ravel().tolist() == [0x20, 0x20, 0x01, 0x7F]


def test_step_6_uses_the_recipes_rounding_and_saturation():
    fields = {"element": "e4m3", "scale_input": "a / 512"}
    assert quantize([512, 1.0625], **fields).codes.tolist() == [0x7E, 0x38]
    assert quantize([512, 1.0625], **fields, saturate=False, rounding="ties_away").codes.tolist() == [
        0x7F,
        0x39,
    ]


@pytest.mark.parametrize("zero_sign", ["keep", "not_above_zero"])
def test_step_6_gives_code_0_where_y_is_nan(zero_sign):
    q = quantize([0.0, -0.0], element="e4m3", element_input="x / S", zero_sign=zero_sign)
    assert q.codes.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("zero_sign", "codes"),
    [
        ("keep", [0, 8, 0, 8]),
        ("below_zero", [0, 0, 0, 8]),
        ("not_above_zero", [8, 8, 0, 8]),
        ("positive", [0, 0, 0, 0]),
    ],
)
def test_step_7_signs_the_zeros(zero_sign, codes):
    assert quantize([-1, 0.0, -0.0, 0.1, -0.1], zero_sign=zero_sign).codes.tolist() == [0xA, *codes]


@pytest.mark.parametrize("element", ["e4m3fnuz", "int8"])
def test_step_7_cannot_sign_a_zero_that_has_no_sign(element):
    """With its sign bit set, the code would be NaN or -128 (§2.4)."""
    assert quantize([1, -0.0, -1e-9], element=element).codes[1:].tolist() == [0, 0]
    with pytest.raises(rq.RefquantError, match="negative zero"):
        quantize([1], element=element, zero_sign="not_above_zero")


def test_step_8_decodes_in_the_order_written():
    codes, scales, g = np.uint8([7]), np.uint8([0x3B]), exact.word(0.1)
    q, s = oracle.decode(7, "e2m1"), oracle.decode(0x3B, "e4m3")
    orders = {
        "q * S * g": oracle.multiply(oracle.multiply(q, s), g),
        "q * (S * g)": oracle.multiply(q, oracle.multiply(s, g)),
        "q * S / g": oracle.divide(oracle.multiply(q, s), g),
    }
    assert len(set(orders.values())) == 3
    for text, expected in orders.items():
        recipe = rq.get_recipe("nvfp4").replace(name="example", decode=text)
        tensor = rq.QuantizedTensor.from_codes(codes, scales, recipe, global_scale=0.1)
        assert exact.words(rq.dequantize(tensor, backend="numpy")) == (expected,)


@pytest.mark.parametrize(
    ("expression", "a", "value"),
    [
        ("a / 2 * 4", 3, 6),
        ("a / (2 * 4)", 3, 0.375),
        ("a * Q / P", 2, 3),
        ("a - 1 - 1 + 2 * L", 3, -11),
        ("-a + 5", 3, 2),
        ("a / -2 * 4", 3, -6),
        ("a + 1e8 - 1e8", 3, 0),
        ("-a", 0, -0.0),
        ("min(a, -a)", 0, -0.0),
        ("max(-a, a)", 0, 0),
        ("flush(-a, 3)", 3, -3),
        ("flush(-a, 4)", 3, 0),
        ("abs(1 - a) + square(1 - a)", 3, 6),
        ("a * 0.1", 1, 0.1),
        ("min(a, 2)", 3, 2),
        ("max(a, 2)", 3, 3),
        ("min(a / a, 2)", 0, 0),
        ("max(2, a / a)", 0, 0),
        ("nonzero(a, 2)", 0, 2),
        ("nonzero(a, 2)", 1e-45, 1e-45),
        ("min(a * inf, FLT_MAX) / 2", 1, float(np.finfo(np.float32).max) / 2),
    ],
)
def test_expressions(expression, a, value):
    assert scale_of(expression, a) == exact.word(value)


def test_a_constant_is_rounded_once():
    """It lies just above a float32 midpoint. By way of float64 it would become a tie and give 1."""
    assert scale_of("a * 1.00000005960464477539062500001", 1) == 0x3F800001


@pytest.mark.parametrize(
    ("dtype", "third"),
    [(np.float64, 0x3EAAAAAB), (np.float32, 0x3EAAAAAB), (BF16, 0x3EAB0000), (np.float16, 0x3EAAA000)],
)
def test_w_rounds_to_the_inputs_type(dtype, third):
    assert scale_of("w(a / 3)", 1, dtype) == third


def test_w_ties_to_even_and_overflows_to_infinity():
    assert scale_of("w(a * 257)", 1, BF16) == exact.word(256)
    assert scale_of("w(a * 259)", 1, BF16) == exact.word(260)
    assert scale_of("1 / w(a * 65520)", 1, np.float16) == 0


def test_exact_does_not_round_the_quotient():
    """a / 448 is just above 2^-127, and its float32 is the subnormal 2^-127 itself."""
    a = f32(exact.word(448 * 2.0**-127) + 1)
    fields = {"element": "e4m3", "scale_format": "e8m0", "scale_rounding": "toward_positive"}
    assert quantize(a, scale_input="exact(a / Q)", **fields).scales.tolist() == [1]
    assert quantize(a, scale_input="exact(a / 448)", **fields).scales.tolist() == [1]
    assert quantize(a, scale_input="a / Q", **fields).scales.tolist() == [0]


@pytest.mark.parametrize(
    ("name", "expression", "mode"),
    [("mxfp4", "exact(a / P)", "toward_zero"), ("mxfp4_rceil", "exact(a / Q)", "toward_positive")],
)
def test_the_mx_recipes_are_instances(name, expression, mode):
    rng = np.random.default_rng(9)
    x = stimulus.aimed_blocks(name, stimulus.amaxes(name, np.float32, rng), 3, rng)
    q = quantize(x, block=(32,), scale_format="e8m0", scale_input=expression, scale_rounding=mode)
    assert_same_tensor(q, exact.check(x, name, "numpy"))


def test_a_supplied_global_scale_stands_in_for_the_amax():
    """§3.11: A comes from `amax_from_global`."""
    fields = {
        "global_scale": "A / 4",
        "amax_from_global": "g * 4",
        "scale_input": "a / A",
        "decode": "q * S * g",
    }
    assert quantize([3], options={"global_scale": 2}, **fields).scales.tolist() == [0.375]


@pytest.mark.parametrize(
    "fields",
    [
        {"scale_input": "exact(a / Q)", "scale_format": "e4m3", "scale_rounding": "toward_zero"},
        {"scale_input": "exact(a / Q)", "scale_format": "e8m0", "scale_rounding": "ties_even"},
        {"scale_input": "exact(a / Q) * 2", "scale_format": "e8m0", "scale_rounding": "toward_zero"},
        {"scale_input": "exact(a / 0)", "scale_format": "e8m0", "scale_rounding": "toward_zero"},
        {"scale_input": "a % 2"},
        {"scale_input": "a / t"},
        {"scale_input": "a + z"},
        {"element_input": "x * x / S"},
        {"element_input": "S / x"},
        {"element_input": "S - x"},
        {"element_input": "abs(x) / S"},
        {"element_input": "x / 2"},
        {"element_input": "min(x, 1) / S"},
        {"element_input": "S"},
        {"decode": "q * q"},
        {"decode": "q * t"},
        {"decode": "S / q"},
        {"decode": "w(q) * S"},
    ],
    ids=str,
)
def test_what_the_clause_forbids_is_refused(fields):
    with pytest.raises(rq.RefquantError):
        rq.Recipe("example", **BARE | fields)

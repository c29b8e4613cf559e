"""Functions with zero points, 16-bit scales, a g for each row or a transform (§3.13 to §3.19)."""

import numpy as np
import pytest

import refquant as rq
from tests.conformance.support import report
from tests.faulty import STAGE_FAULTS, correct, grouped

Q8, Q41, ROWS = "q8_0@ggml-0.21", "q4_1@ggml-0.21", "nvfp4@te-2.20-row"
ASYMMETRIC = "int4_g128@compressed-tensors-0.21-asym"
FEW = {"shapes": ["none"], "strict": True}

pytestmark = pytest.mark.usefixtures("no_diagnosis")


@pytest.mark.parametrize(
    "scheme", ["nf4", "uint8_tensor", Q41, ROWS, "nvfp4@te-2.20-rht", "nvfp4@te-2.20-4over6"]
)
@pytest.mark.matrix(short=lambda scheme: scheme in ("nf4", Q41))
@pytest.mark.sample(long=2)
def test_a_right_function_passes_in_other_shapes(scheme):
    shapes = ["ragged", "strided"] if scheme == ROWS else ["none", "ragged"]
    for op in ("encode", "decode") if scheme in grouped.FORMATS else ("quantize", "dequantize"):
        assert report(correct(scheme, op), scheme, op=op, shapes=shapes, strict=True) == ""


@pytest.mark.long
@pytest.mark.parametrize(
    "fault", [fault for fault in STAGE_FAULTS if fault.shapes], ids=lambda fault: fault.name
)
def test_a_fault_that_needs_a_shape_is_caught(fault):
    assert "the target is right at first, but wrong" in report(
        fault.function, fault.scheme, shapes=fault.shapes
    )


def returning(scheme, change):
    def quantize(x):
        with np.errstate(all="ignore"):
            return change(*correct(scheme, "quantize")(x))

    return quantize


INT4, NF4 = grouped.Integer("int4").decode, grouped.NF4


@pytest.mark.parametrize(
    ("scheme", "change"),
    [
        (ASYMMETRIC, lambda codes, scales, z: (np.int8(INT4(codes)), np.float32(scales), np.int8(INT4(z)))),
        (ASYMMETRIC, lambda codes, scales, z: (INT4(codes), scales.view(np.uint16), INT4(z), None)),
        (Q41, lambda codes, scales, z: (np.int32(codes), np.float64(scales), np.float32(z))),
        ("nf4_g64", lambda codes, scales: (NF4[codes], scales)),
    ],
)
def test_results_may_come_as_libraries_return_them(scheme, change):
    assert report(returning(scheme, change), scheme, dtype="bfloat16", **FEW) == ""


@pytest.mark.parametrize(
    ("scheme", "change", "message"),
    [
        (Q8, lambda codes, scales: (codes, np.float32(scales) * 1.0001), "which is not a value of float16"),
        (Q41, lambda codes, scales, z: (codes, scales), "not (codes, scales, zero_points)"),
        (Q41, lambda codes, scales, z: (codes, scales, -z), "] zero_points: "),
        (ROWS, lambda codes, scales, g: (codes, scales, g.repeat(2, 1)), "one for each row"),
    ],
)
def test_a_wrong_result_is_named(scheme, change, message):
    assert message in report(returning(scheme, change), scheme, **FEW)


@pytest.mark.parametrize(("scale", "passes"), [(2, True), (np.inf, False)])
def test_a_zero_blocks_scale_is_open_beside_a_zero_point(scale, passes):
    """§3.4."""

    def quantize(x):
        codes, scales, z = correct("uint8_row", "quantize")(x)
        return codes, np.where((x == 0).all(axis=1, keepdims=True), np.float32(scale), scales), z

    assert report(quantize, "uint8_row", shapes=["none"], accept=["same-value"]) != ""
    assert (report(quantize, "uint8_row", shapes=["none"], accept=["open"]) == "") == passes


def test_a_function_may_be_handed_each_rows_g():
    def quantize(x, g):
        assert g.shape == (len(x), 1)
        q = rq.quantize(x, ROWS, global_scale=g, backend="numpy")
        return q.codes, q.scales

    assert report(quantize, ROWS, pass_global_scale=True, **FEW) == ""


@pytest.mark.parametrize("scheme", ["uint4_g128", ASYMMETRIC, "nvfp4@te-2.20-rht"])
@pytest.mark.long
@pytest.mark.sample(long=1)
def test_stochastic_rounding_with_given_bits_and_with_its_own(scheme):
    """§2.7."""
    rng, options = np.random.default_rng(0), {"rounding": "stochastic", "shapes": ["none"]}

    def quantize(x, random=None, most=256):
        random = rng.integers(0, most, x.shape) if random is None else random
        q = rq.quantize(x, scheme, rounding="stochastic", random_bits=random, random_width=8)
        return q.codes, q.scales, *[q.zero_points] * (q.zero_points is not None)

    assert report(quantize, scheme, random_width=8, **options) == ""
    assert "wrong" in report(lambda x, random: quantize(x, random ^ 1), scheme, random_width=8, **options)
    assert report(quantize, scheme, **options) == ""
    assert "biased" in report(lambda x: quantize(x, most=192), scheme, **options)

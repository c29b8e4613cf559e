"""`matmul` as it is called: shapes, types and refusals. test_oracle.py has its arithmetic."""

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant.reference import matmul as reference
from tests.helpers import assert_same_bits, bits

HALVES = np.ones((2, 32), np.float16)


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(("small", "result"), [(2.0**-12, 0x33000000), (2.0**-13, 0)])
def test_the_example_of_the_spec(small, result, backend):
    """§7.8."""
    a, b = np.array([[[1, -1, 2.0**-13]], [[1, 1, small]]], np.float16)
    assert bits(rq.matmul(a, b, "h100", backend=backend)).tolist() == [[result]]


def test_leading_axes_broadcast_and_any_tiling_gives_the_same(monkeypatch, backend):
    monkeypatch.setattr(reference, "_PRODUCTS_AT_ONCE", 500)
    x, y, c = integers(2, 1, 7, 40), integers(3, 9, 40, seed=1), integers(9, seed=2)
    strided = np.asfortranarray(y.astype(">f2"))
    found = rq.matmul(x.astype(np.float16), strided, "a100", addend=c, backend=backend)
    assert_same_bits(found, x @ y.swapaxes(1, 2) + c + 0)


@pytest.mark.sample(short=1)
def test_deepseeks_blocks_are_scaled_at_each_promotion(backend):
    """§7.9, with scales that are powers of two, so that float64 gives the same."""
    rng = np.random.default_rng(0)
    x, y = integers(3, 300), integers(130, 300, seed=1)
    s, t = (np.exp2(rng.integers(-2, 3, shape)).astype(np.float32) for shape in ((3, 3), (2, 3)))
    a = rq.QuantizedTensor.from_codes(rq.encode(x, "e4m3"), s, "fp8_1x128")
    b = rq.QuantizedTensor.from_codes(rq.encode(y, "e4m3"), t, "fp8_128x128")
    due = rq.dequantize(a).astype(float) @ rq.dequantize(b).astype(float).T + 0.5
    assert_same_bits(rq.matmul(a, b, "h100", addend=0.5, backend=backend), due.astype(np.float32))
    narrow = rq.matmul(a, b, "h100_promote128", addend=0.5, dtype="bfloat16", backend=backend)
    assert_same_bits(narrow, due.astype(np.float32).astype(ml_dtypes.bfloat16))


def test_an_empty_k_gives_the_addend_bit_for_bit():
    addend = np.array([[0x80000000, 0xFF800001, 1]], np.uint32).view(np.float32)
    found = rq.matmul(HALVES[:1, :0], np.ones((3, 0), np.float16), "h100", addend=addend)
    assert_same_bits(found, addend)
    assert not np.shares_memory(found, addend)
    empty = rq.quantize(np.zeros((2, 0), np.float32), "nvfp4")
    assert_same_bits(rq.matmul(empty, empty, "b200"), np.zeros((2, 2), np.float32))
    assert rq.matmul(HALVES[:0], HALVES, "h100").shape == (0, 2)


def test_a_python_addend_is_rounded_once():
    zeros, above_a_tie = np.zeros((1, 1), np.float16), 1 + 2.0**-11 + 2.0**-40
    assert rq.matmul(zeros, zeros, "exact", addend=above_a_tie, dtype=np.float16).item() == 1 + 2.0**-10


@pytest.mark.parametrize("name", ["float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float6_e2m3fn"])
def test_every_small_float_of_ml_dtypes_is_an_operand(name):
    dtype = getattr(ml_dtypes, name)
    x = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)[:, None]
    found = rq.matmul(x, np.ones((1, 1), np.float32), "exact")
    np.testing.assert_array_equal(found, x.astype(np.float32))


def mx(name, **options):
    return rq.quantize(np.ones((32, 64), np.float32), name, **options)


@pytest.mark.parametrize(
    ("a", "b", "unit", "options", "message"),
    [
        (
            mx("mxfp4"),
            mx("mxfp4"),
            "h100",
            {},
            "does not take e2m1 with scales e8m0/32.*bfloat16; tf32; e4m3",
        ),
        (HALVES, HALVES.astype(ml_dtypes.bfloat16), "h100", {}, "does not take float16 by bfloat16"),
        (HALVES.astype(np.float32), HALVES.astype(np.float32), "v100", {}, "one of: float16$"),
        (HALVES, HALVES, "h100", {"dtype": "bfloat16"}, "For these it gives float32 or float16"),
        (HALVES[:, :0], HALVES[:, :0], "cdna3", {"dtype": "float16"}, "For these it gives float32"),
        (mx("mxfp4", block=8), mx("mxfp4", block=8), "b200", {}, "e8m0/8.*e8m0/32"),
        (mx("mxfp4"), mx("nvfp4"), "b200", {}, "does not take"),
        (mx("mxfp4", axis=0), mx("mxfp4"), "exact", {}, "do not run along K"),
        (mx("fp8_row"), mx("fp8_row", axis=0), "h100", {}, "blocks of b .* do not run along K"),
        (mx("fp8_row", block=24), mx("fp8_row", block=16), "h100", {}, "must divide the longer"),
        (HALVES, HALVES[:, :31], "h100", {}, "K is 32 in a and 31 in b"),
        (HALVES, HALVES.T, "h100", {}, "may need transposing"),
        (HALVES[0], HALVES, "h100", {}, r"not \(32,\)"),
        (HALVES.astype(float), HALVES, "exact", {}, "a must be a QuantizedTensor.*not float64"),
        (HALVES, HALVES.view(np.uint8)[:, :32], "exact", {}, "b must be .* not uint8"),
        (HALVES, HALVES, "h100", {"addend": HALVES[:, :2]}, "result's type, float32, not float16"),
        (HALVES, HALVES, "h100", {"addend": np.ones(3, np.float32)}, r"addend has shape \(3,\)"),
        (HALVES, HALVES, "exact", {"dtype": np.float64}, "dtype must be float32, bfloat16 or float16"),
        (HALVES, HALVES, "cdna4", {}, "unknown accumulator 'cdna4'"),
        (HALVES, HALVES, None, {}, "an accumulator is a name"),
        (HALVES, HALVES, rq.Accumulator("x", bits=9, group=4), {}, "a group takes narrow elements"),
        (HALVES, HALVES, "h100", {"backend": "gpu"}, "unknown backend"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_a_unit_does_not_take_is_refused(a, b, unit, options, message):
    with pytest.raises(rq.RefquantError, match=message):
        rq.matmul(a, b, unit, **options)

"""What a caller may supply to the extended recipes, and what is refused (§3.11, §3.14 to §3.18)."""

import re

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16, assert_same_bits, assert_same_tensor

X = np.linspace(-3, 5, 64, dtype=np.float32).reshape(2, 32)
ONES, ROW, RHT = np.ones((2, 1), np.float32), "nvfp4@te-2.20-row", "nvfp4@te-2.20-rht"


@pytest.mark.parametrize(
    ("recipe", "options", "words"),
    [
        ("uint4_g128", {"zero_points": [[3], [16]]}, "zero_points of uint4 must be from 0 to 15, not 16"),
        ("uint8_row", {"zero_points": [[-1], [0]]}, "zero_points of uint8 must be from 0 to 255, not -1"),
        (
            rq.get_recipe("uint8_row").replace(element="int4"),
            {"zero_points": np.int8([[-3], [0]])},
            "not -3; they are codes, so give a signed z as z & 15",
        ),
        ("q4_0", {}, "unknown recipe 'q4_0'; did you mean q4_0@ggml-0.21?"),
        ("uint8_row", {"zero_points": ONES}, "zero_points of uint8 must be integers"),
        ("uint8_row", {"zero_points": [1, 2]}, "zero_points has shape (2,), but the blocks need (2, 1)"),
        ("uint8_row", {"scales": -ONES}, "scales must not be negative or infinite"),
        ("int8_row", {"zero_points": [[0], [0]]}, "zero_points have no use"),
        ("q4_1@ggml-0.21", {"zero_points": ONES}, "zero_points would have no effect"),
        ("q8_0@ggml-0.21", {"scales": 1e5 * ONES}, "scales must not be negative or infinite"),
        ("int8_row@vllm-0.35", {"scales": ONES}, "scales would have no effect"),
        (
            rq.get_recipe("uint8_row").replace(element="e4m3"),
            {"zero_points": [[0], [0x7F]]},
            "NaN or infinite",
        ),
        (ROW, {"amax": [1, 2, 3]}, "one for each row, of shape (2, 1), not (3,)"),
        (ROW, {"amax": [1, np.nan]}, "amax must be finite"),
        (ROW, {"global_scale": [1, 0]}, "global_scale must be finite and positive"),
        (ROW, {"axis": 0}, "the global_block of recipe"),
        (ROW, {"block": (2, 16)}, "global_block='row' needs a block that lies along one row"),
        (RHT, {"axis": 0}, "the transform of recipe"),
        (rq.get_recipe(RHT).replace(transform="+" * 64), {}, "runs of 64, which do not divide a row of 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(recipe, options, words):
    for function in (rq.quantize, rq.fake_quantize):
        with pytest.raises(rq.RefquantError, match=re.escape(words)):
            function(X, recipe, **options)


def test_a_searched_block_has_a_limit():
    with pytest.raises(rq.RefquantError, match="at most 65536 elements, not 65537"):
        rq.quantize(np.ones(65537, np.float32), "nvfp4@te-2.20-4over6", block=-1)


@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_a_scale_with_no_nan_refuses_what_it_cannot_mark(special):
    for function in (rq.quantize, rq.fake_quantize):
        with pytest.raises(rq.RefquantError, match="no NaN to mark its block"):
            function([1.0, special], "sbfp12_16@dmx-0.1.11")
    assert rq.fake_quantize([1e6], "sbfp12_16@dmx-0.1.11").tolist() == [7 * 496]


def test_from_codes_needs_the_zero_points_that_its_recipe_has():
    with pytest.raises(rq.RefquantError, match="needs zero_points"):
        rq.QuantizedTensor.from_codes([[1, 2]], [[1.0]], "uint8_row")
    signed = rq.get_recipe("uint8_row").replace(element="int8")
    q = rq.QuantizedTensor.from_codes(np.int8([[-128, 5]]), [[0.5]], signed, zero_points=np.int8([[-3]]))
    assert (q.zero_points.tolist(), rq.dequantize(q).tolist(), q.nbytes) == ([[0xFD]], [[-62.5, 4]], 7)
    nibbles = np.array([[-8, 7]], ml_dtypes.int4)
    assert rq.QuantizedTensor.from_codes(nibbles, [[1.0]], "int4_g32").codes.tolist() == [[8, 7]]


def test_scales_are_stored_in_their_own_type():
    assert rq.quantize(X, "q8_0@ggml-0.21").nbytes == 2 * 34  # as ggml's blocks
    assert rq.quantize(X, "q4_1@ggml-0.21").nbytes == 2 * 20
    recipe = "int4_g128@compressed-tensors-0.21"
    for dtype, stored in ((BF16, BF16), (">f2", np.float16), (np.float64, np.float32)):
        q = rq.quantize(X.astype(dtype), recipe, scales=[[0.3], [1]])
        assert_same_bits(q.scales, np.float32([[0.3], [1]]).astype(stored))
        assert_same_tensor(rq.QuantizedTensor.from_codes(q.codes, q.scales, recipe), q)


def test_a_negative_scale_is_taken_where_the_recipe_gives_them():
    q = rq.quantize([1.0, -4.0], "q4_0@ggml-0.21", scales=[-1.0])
    assert (q.codes.tolist(), rq.dequantize(q).tolist()) == ([7, 12], [1, -4])
    negated = rq.get_recipe("int8_row").replace(scale_input="-min(lo, 0)")
    assert np.signbit(rq.quantize([1.0], negated, scales=rq.quantize([1.0], negated).scales).scales)


def test_each_row_is_as_a_tensor_of_its_own():
    for options in ({}, {"amax": [3, 0.5]}, {"global_scale": [[7], [900]]}):
        q = rq.quantize(X, ROW, **options)
        for row in range(2):
            alone = rq.quantize(
                X[row], "nvfp4@te-2.20", **{key: value[row] for key, value in options.items()}
            )
            assert_same_bits(q.global_scale[row, 0], alone.global_scale)
            assert_same_bits(rq.dequantize(q)[row], rq.dequantize(alone))
    assert rq.quantize(X, ROW, amax=2).amax.tolist() == [[2], [2]]


@pytest.mark.parametrize("shape", [(0, 16), (3, 0), (0,)])
def test_empty_tensors(shape):
    for recipe in (ROW, RHT, "nvfp4@te-2.20-4over6", "q4_1@ggml-0.21", "uint8_tensor"):
        assert rq.fake_quantize(np.empty(shape, np.float32), recipe).shape == shape


def test_a_quantizer_refuses_a_transform():
    with pytest.raises(rq.RefquantError, match="has a transform"):
        rq.QuantDescriptor(recipe=RHT)

"""§5.17."""

import warnings
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from tests.helpers import assert_same_bits, assert_same_tensor
from tests.observers.support import normal

ELEMENTS = {
    "fp4": (6, ml_dtypes.float4_e2m1fn),
    "fp8": (448, ml_dtypes.float8_e4m3fn),
    "int8": (127, np.int8),
}


def spread_out(*shape):
    return normal(0, *shape) * np.exp2(np.random.default_rng(1).integers(-3, 4, (*shape[:-1], 1))).astype(
        "f4"
    )


def stored_scale(a, q, scale_type, d):
    """The stored scale of a block, and what its elements are divided by."""
    if scale_type == "float":
        return a / np.float32(q), a / np.float32(q)
    if scale_type == "e8m0":
        e = next(e for e in range(-127, 128) if q * Fraction(2) ** e >= Fraction(float(a)))
        return np.uint8(e + 127), np.float32(2.0**e)
    scale = np.array(min(a / (np.float32(q) * d), 448)).astype(ml_dtypes.float8_e4m3fn)
    return scale.view(np.uint8), scale.astype(np.float32) * d


@pytest.mark.parametrize("to_type", ELEMENTS)
@pytest.mark.parametrize("scale_type", ["fp8", "e8m0", "float"])
def test_every_pair_of_types(to_type, scale_type):
    (q, kind), x = ELEMENTS[to_type], spread_out(40, 64)
    d = np.float32(0.031 / q) if scale_type == "fp8" else None
    found = rq.DynamicQuantize(to_type, scale_type)(x, d)
    scales, divisors = zip(
        *(stored_scale(a, q, scale_type, d) for a in np.abs(x).reshape(-1, 16).max(1)), strict=True
    )
    y = x / np.repeat(divisors, 16).reshape(x.shape)
    y = np.rint(y.clip(-128, 127)) if to_type == "int8" else y.clip(-q, q)
    assert_same_bits(found.scales, np.reshape(scales, (40, 4)))
    assert_same_bits(found.codes, y.astype(kind).view(np.uint8))
    assert found.global_scale == d


def test_the_example_of_the_spec():
    q = rq.DynamicQuantize()(np.full((2, 32), 3.9, np.float32))
    assert (
        q.global_scale == 1
        and (rq.decode(q.scales, "e4m3") == 0.625).all()
        and (rq.dequantize(q) == 3.75).all()
    )


def test_named_combinations_are_the_catalogs_recipes():
    x = spread_out(4, 64)
    nvfp4, mxfp8 = rq.DynamicQuantize()(x, [0.01]), rq.DynamicQuantize("fp8", "e8m0", block_size=32)(x)
    assert_same_tensor(nvfp4, rq.quantize(x, "nvfp4", global_scale=0.01))
    assert_same_tensor(mxfp8, rq.quantize(x, "mxfp8_e4m3_rceil"))
    assert (nvfp4.recipe.name, mxfp8.recipe.name) == ("nvfp4", "mxfp8_e4m3_rceil")


def test_properties_can_be_set():
    x, layer = spread_out(3, 32, 6), rq.DynamicQuantize()
    assert (layer.to_type, layer.scale_type, layer.axis, layer.block_size) == ("fp4", "fp8", -1, 16)
    layer.to_type, layer.scale_type, layer.axis, layer.block_size = "int8", "float", 1, 32
    assert_same_bits(layer(x).scales, np.abs(x).max(1, keepdims=True) / np.float32(127))
    layer.block_shape = [-1, 4, 3]
    assert_same_bits(layer(x).scales, np.abs(x).reshape(1, 3, 8, 4, 2, 3).max((1, 3, 5)) / np.float32(127))
    assert repr(layer) == "DynamicQuantize(to_type='int8', scale_type='float', block_shape=(-1, 4, 3))"
    layer.block_shape = ()
    assert layer.block_shape is None and layer(x).block == (1, 32, 1)


@pytest.mark.parametrize("axis", [-1, -2])
def test_it_warns_when_a_block_is_lost_for_want_of_d(axis):
    x = np.zeros((4, 16), np.float32)
    x[0], x[1, 5] = 1, -0.005
    x, layer = x if axis == -1 else x.T, rq.DynamicQuantize(axis=axis)
    with pytest.warns(UserWarning, match="1 of 4 blocks became zero.*2688"):
        layer(x)
    with warnings.catch_warnings(action="error"):
        layer(x, 1.0), layer(x * 2), layer(x * 0), layer(np.zeros((0, 0)))


def test_the_result_can_be_saved(tmp_path):
    q = rq.DynamicQuantize("int8", block_shape=(2, 8))(spread_out(4, 16), 0.001)
    rq.save(tmp_path / "q.safetensors", {"q": q})
    assert_same_bits(rq.dequantize(rq.load(tmp_path / "q.safetensors")["q"]), rq.dequantize(q))


@pytest.mark.parametrize(
    "settings, shape, d, message",
    [
        ({}, (), None, "it is a scalar"),
        ({"axis": 0}, (16, 16, 16), None, "last two axes"),
        ({"axis": -3}, (16, 16, 16), None, "last two axes"),
        ({"axis": 2}, (16, 16), None, "last two axes"),
        ({"block_size": 8}, (16,), None, "16 or 32"),
        ({"block_size": 32}, (2, 48), None, "does not divide axis -1, of length 48"),
        ({"block_shape": (16,)}, (2, 16), None, "must have the rank"),
        ({"block_shape": (4, 4)}, (6, 16), None, "does not divide the input's shape"),
        ({"block_shape": (0, 4)}, (4, 4), None, "must be positive"),
        ({"block_shape": 16}, (16,), None, "sequence"),
        ({}, (16,), 0.0, "must be positive"),
        ({}, (16,), np.nan, "must be positive"),
        ({}, (16,), [1.0, 2.0], "must be a scalar"),
        ({"scale_type": "e8m0"}, (16,), 1.0, "fp8 scales only"),
        ({"to_type": "fp6"}, (16,), None, "unknown to_type"),
        ({"scale_type": "e4m3"}, (16,), None, "unknown scale_type"),
    ],
)
def test_tensorrts_rules(settings, shape, d, message):
    with pytest.raises(rq.RefquantError, match=message):
        rq.DynamicQuantize(**settings)(np.ones(shape, np.float32), d)

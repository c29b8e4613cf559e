"""The plain recipes that no library shares whole, against gfloat and ONNX's reference evaluator."""

import gfloat
import numpy as np
import pytest
from gfloat import formats
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import refquant as rq
from tests.helpers import assert_same_bits, bits, few_kernels
from tests.reference import stimulus

pytestmark = pytest.mark.matrix(short=few_kernels)

F32 = np.float32


def onnx_round_trip(x, scale, element_type, width):
    """QuantizeLinear, then DequantizeLinear, with one scale for every `width` elements of a row."""
    blocked = {"axis": 1, "block_size": width}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s"], ["q"], output_dtype=element_type, **blocked),
        helper.make_node("DequantizeLinear", ["q", "s"], ["y"], **blocked),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xs"]
    outputs = [helper.make_empty_tensor_value_info(name) for name in "qy"]
    graph = helper.make_graph(nodes, "round trip", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    return ReferenceEvaluator(model).run(None, {"x": x, "s": scale})


def block_amax(x, height, width):
    return np.abs(x).reshape(-1, height, x.shape[1] // width, width).max(axis=(1, 3))


@pytest.mark.parametrize(("recipe", "height"), [("nvfp4", 1), ("nvfp4_2d", 16)])
def test_nvfp4_is_two_onnx_quantizations(recipe, height, backend):
    """§3.7, §3.9. ONNX takes its scales as given, and has no rule for a zero one, so none is zero here."""
    rng = np.random.default_rng(10)
    for top in (2688, 7.3, 1e-20):
        g = F32(top) / F32(2688)
        amax = np.append(F32(top), F32(top * 2 ** rng.uniform(-17, 0, 63)))
        x = stimulus.aimed_blocks("nvfp4", amax, 16 * height, rng, g).reshape(-1, 16)
        x[x == 0] = 0  # ONNX adds a zero point, which turns -0 into 0.
        a = block_amax(x, height, 16)
        scales, _ = onnx_round_trip(a, np.full_like(a, F32(6) * g), TensorProto.FLOAT8E4M3FN, 1)
        divisors = np.repeat(scales.astype(F32) * g, height, axis=0)
        codes, values = onnx_round_trip(x, divisors, TensorProto.FLOAT4E2M1, 16)
        q = rq.quantize(x, recipe, backend=backend)
        assert_same_bits(q.global_scale, g)
        assert_same_bits(q.scales, bits(scales))
        assert_same_bits(q.codes, bits(codes))
        assert_same_bits(rq.dequantize(q, backend=backend), values)


@pytest.mark.parametrize(
    ("recipe", "height", "width"),
    [("fp8_tensor", 256, 384), ("fp8_row", 1, 384), ("fp8_1x128", 1, 128), ("fp8_128x128", 128, 128)],
)
def test_fp8_is_an_onnx_quantization(recipe, height, width, backend):
    """§3.2, §3.8, §3.9."""
    rng = np.random.default_rng(11)
    x = stimulus.noise((256, 384), F32, rng)
    scales = block_amax(x, height, width) / F32(448)
    spread = np.repeat(scales, height, axis=0)
    ties = rng.choice(stimulus.grid(stimulus.ALL_FORMATS["e4m3"])[1:252:2], x.shape)
    # Half of the elements move onto ties. None of them was, or becomes, an amax.
    movable = (rng.random(x.shape) < 0.5) & (np.abs(x) < 400 * np.repeat(spread, width, axis=1))
    x = np.where(movable, F32(ties * np.repeat(spread, width, axis=1)), x)
    codes, values = onnx_round_trip(x, spread, TensorProto.FLOAT8E4M3FN, width)
    q = rq.quantize(x, recipe, backend=backend)
    assert_same_bits(q.scales, scales)
    assert_same_bits(q.codes, bits(codes))
    assert_same_bits(rq.dequantize(q, backend=backend), values)


@pytest.mark.parametrize(
    "recipe", ["mxint8", "mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2"]
)
def test_mx_equals_gfloat(recipe, backend):
    """§3.5. gfloat gets float64, where its logarithm is exact enough."""
    info = getattr(formats, "format_info_mxfp4_e2m1" if recipe == "mxfp4" else f"format_info_{recipe}")
    rng = np.random.default_rng(12)
    x = stimulus.aimed_blocks(recipe, stimulus.amaxes(recipe, F32, rng)[::4], 32, rng)
    q = rq.quantize(x, recipe, backend=backend)
    for row, scale, codes in zip(x.astype(np.float64), q.scales, q.codes, strict=True):
        s = float(gfloat.compute_scale_amax(info.etype.emax, row))
        expected = list(gfloat.encode_block(info, s, row / s))
        if recipe == "mxint8":  # gfloat's is not symmetric (§1.5).
            expected[1:] = [0x81 if code == 0x80 else code for code in expected[1:]]
        assert [*scale, *codes] == expected

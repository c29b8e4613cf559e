"""Other tools' layouts. benchmarks/peers/layouts.py recorded the files; the rest are built to each layout."""

import numpy as np
import pytest

import refquant as rq
from refquant.checkpoints.quantize.job import quantize_checkpoint
from refquant.checkpoints.quantize.options import QuantizeOptions
from refquant.files import open_tensors
from tests.checkpoints.support import peer, weights
from tests.files.support import safetensors_bytes
from tests.helpers import BF16, assert_same_bits

E4M3, FNUZ, E8M0 = "float8_e4m3fn", "float8_e4m3fnuz", "float8_e8m0fnu"
CT = "@compressed-tensors-0.21"


def quantize(x, recipe, **options):
    return rq.quantize(x, recipe, backend="numpy", **options)


@pytest.fixture
def only(audit):
    """The finding for one tensor."""

    def run(stored, x, name="a.weight", **options):
        (found,) = audit(stored, {name: x}, backend="numpy", **options).findings
        return found

    return run


def test_what_compressed_tensors_wrote(audit):
    result = audit(peer("compressed-tensors-more"), peer("compressed-tensors-more-original"), backend="numpy")
    assert {f.name: (f.verdict, f.recipes[0]) for f in result.findings} == {
        "int4.weight": ("match", f"int4_g128{CT}"),
        "asym.weight": ("match", f"int4_g128{CT}-asym"),
        "g32.weight": ("match", f"int4_g128{CT}-32"),
        "block.weight": ("match", f"fp8_row{CT}-128x128"),
        "tensor.weight": ("match", f"fp8_row{CT}-tensor"),
    }


@pytest.mark.parametrize(
    ("key", "change", "verdict", "note"),
    [
        (
            "packed",
            lambda a: a ^ (np.arange(a.size).reshape(a.shape) == 70).astype("i4") * 4,
            "damaged",
            "isolated",
        ),
        ("zero_point", lambda a: a ^ 0x44444444, "damaged", "zero points"),
        ("zero_point", lambda a: a[:1], "unchecked", "its zero points are"),
        ("shape", lambda a: a // [1, 2], "unchecked", "not the 4-bit codes"),
        ("shape", lambda a: a.astype("f4"), "unchecked", "no weight_shape"),
        ("scale", lambda a: a[:5], "unchecked", "fit no groups"),
        ("g_idx", lambda _: np.zeros(256, "i4"), "unchecked", "weight_g_idx"),
    ],
)
@pytest.mark.matrix(short=lambda key: key != "zero_point")
def test_spoiled_int4(audit, key, change, verdict, note):
    stored = peer("compressed-tensors-more")
    stored[f"asym.weight_{key}"] = change(stored.get(f"asym.weight_{key}"))
    original = peer("compressed-tensors-more-original")
    found = audit(stored, original, include=["asym.*", "int4.*"], backend="numpy").findings[0]
    assert found.verdict == verdict and note in found.notes[0]


def test_modelopts_fused_experts(audit):
    result = audit(peer("modelopt-experts"), peer("modelopt-experts-original"), backend="numpy")
    found = {f.name: f for f in result.findings if f.layout}
    assert [(f.layout, f.verdict) for f in found.values()] == [("modelopt", "match")] * 4
    assert "fp8_tensor" in found["fp8.down_proj"].recipes
    assert "nvfp4@modelopt-0.49" in found["nvfp4.down_proj"].recipes
    assert "down the columns" in found["nvfp4.down_proj"].notes[-1]


@pytest.mark.parametrize(("block", "shape"), [((-1, 1), (2, 16)), (-1, (2, 16)), ((-1, -1), (2,))])
def test_square_experts_with_a_scale_for_each_column_row_or_expert(only, block, shape):
    x = weights((2, 16, 16))
    q = quantize(x, "fp8_row", block=block)
    found = only({"up": q.codes.view(E4M3), "up_weight_scale": q.scales.reshape(shape)}, x, "up")
    assert found.verdict == "match"


@pytest.mark.parametrize(
    ("recipe", "block", "codes", "scales"),
    [
        ("fp8_128x128", None, E4M3, "f4"),
        ("fp8_128x128@deepgemm-2.6-ue8m0", None, E4M3, E8M0),
        ("mxfp8_e4m3_rceil", (32, 32), E4M3, E8M0),
        ("mxfp4_rceil", None, "i1", E8M0),
    ],
)
def test_deepseeks_names(only, recipe, block, codes, scales):
    x, recipe = weights((40, 160)), rq.get_recipe(recipe)
    q = quantize(x, recipe, block=block)
    found = only({"a.weight": q.data.view(codes), "a.scale": q.scales.view(scales)}, x)
    assert found.layout == "deepseek" and found.error.relative < 0.13
    assert block or (found.verdict == "match" and recipe.name in found.recipes)


def test_powers_of_two_that_are_stored_as_floats(only):
    x, recipe = weights((8, 256)), "fp8_128x128@deepgemm-2.6-ue8m0"
    q = quantize(x, recipe)
    stored = {"a.weight": q.data.view(E4M3), "a.weight_scale_inv": q.scales.view(E8M0).astype("f4")}
    assert only(stored, x).recipes == (recipe,)
    stored["a.weight_scale_inv"].view("u4")[0, 1] += 1
    assert only(stored, x).verdict != "match"


def test_gpt_oss_under_its_first_names(audit):
    stored = {".".join(key.rsplit("_", 1)): array for key, array in peer("gpt-oss").items()}
    result = audit(stored, peer("gpt-oss-original"), backend="numpy")
    assert [(f.layout, f.verdict) for f in result.findings] == [("gpt-oss", "match")] * 2


def test_codes_of_type_f4(only, tmp_path):
    x = weights((6, 64))
    q = quantize(x, "mxfp4")
    header = {
        "a.weight": {"dtype": "F4", "shape": [6, 64], "data_offsets": [0, 192]},
        "a.weight_scale": {"dtype": "F8_E8M0", "shape": [6, 2], "data_offsets": [192, 204]},
    }
    (path := tmp_path / "f4.safetensors").write_bytes(
        safetensors_bytes(header, q.data.tobytes() + q.scales.tobytes())
    )
    assert only(path, x, recipe="mxfp4").verdict == "match"


def test_exact_shapes_of_scales_come_before_squeezed_ones(only):
    x = weights((2, 256))
    for recipe, shape in (("fp8_128x128", (1, 2)), ("fp8_row", (2, 1)), ("fp8_row", (2,))):
        q = quantize(x, recipe)
        stored = {"a.weight": q.data.view(E4M3), "a.weight_scale": q.scales.reshape(shape)}
        assert only(stored, x, recipe=recipe).verdict == "match"


def tiled(scales, padding=0, swizzled=True):
    """§4.2, written out."""
    *outer, rows, columns = scales.shape
    widths = [(0, 0)] * len(outer) + [(0, -rows % 128), (0, -columns % 4)]
    padded = np.pad(scales, widths, constant_values=padding)
    tiles = padded.reshape(-1, 4, 32, padded.shape[-1] // 4, 4).transpose(0, 3, 2, 1, 4)
    return tiles.reshape(padded.shape) if swizzled else padded


@pytest.mark.parametrize("swizzled", [True, False])
@pytest.mark.parametrize(
    ("recipe", "shape"), [("nvfp4", (130, 80)), ("mxfp4", (128, 64)), ("mxfp4", (2, 5, 160))]
)
@pytest.mark.matrix(short=lambda shape: shape != (128, 64))
def test_padded_scales(only, recipe, shape, swizzled):
    """§4.4. The padded scales of a 128 x 64 tensor have the shape that blocks of 16 would give."""
    x = weights(shape)
    q, nan = quantize(x, recipe), 0x7F if recipe == "nvfp4" else 0xFF
    stored = {"a.weight": q.data} | ({"a.weight_scale_2": np.array(q.global_scale)} if q.global_scale else {})
    for padding, verdict in ((0, "match"), (nan, "damaged")):
        scales = tiled(q.scales, padding, swizzled).view(E4M3 if recipe == "nvfp4" else "u1")
        found = only(stored | {"a.weight_scale": scales.ravel() if padding else scales}, x, recipe=recipe)
        assert (found.verdict, found.codes, found.scales) == (verdict, 0, 0)
        assert ("swizzled for cublas" in found.notes[-1]) == swizzled
    assert found.notes[0] == f"NaN scales in the padding: {scales.size - q.scales.size}"


def test_open_padding_may_hold_anything(only):
    x = weights((40, 64))
    q = quantize(x, "mxfp4")
    padding = rq.swizzle(np.ones_like(q.scales), layout="aiter") == 0
    scales = np.where(padding, 0xFF, rq.swizzle(q.scales, layout="aiter")).astype("u1")
    found = only({"a.weight": q.data, "a.weight_scale": scales}, x)
    assert (found.verdict, found.notes) == ("match", ("scales are swizzled for aiter",))


def test_fnuz(only):
    """Made directly, and from E4M3 by keeping the bits, clearing -0 and doubling the scales."""
    x = weights((8, 64), dtype=np.float32)
    x[0, 0] = -1e-12
    scales = np.abs(x).max(1, keepdims=True) / np.float32(240)
    found = only({"a.weight": (x / scales).astype(FNUZ), "a.weight_scale": scales}, x)
    assert (found.verdict, found.recipes[0]) == ("match", "fp8_row-fnuz240")
    q = quantize(x, "fp8_row")
    stored = {"a.weight": np.where(q.data == 0x80, 0, q.data).view(FNUZ), "a.weight_scale": 2 * q.scales}
    found = only(stored, x)
    assert (found.verdict, found.recipes[0]) == ("match", "fp8_row-fnuz224")
    found = only(stored | {"a.weight": q.data.view(FNUZ)}, x)
    assert (found.verdict, found.notes) == ("damaged", ("NaN or infinite codes: 1",))


def test_no_layouts_scales_are_taken_for_data(tmp_path):
    floats = weights((4, 32), dtype=np.float32)
    codes = floats.astype(E4M3)
    stored = peer("compressed-tensors-more") | peer("modelopt-experts")
    stored = {key: array for key, array in stored.items() if not key.endswith("bias")}
    stored |= {"deep.weight": codes, "deep.scale": floats, "up": codes, "up_weight_scale": floats}
    stored |= {"gptq.qweight": np.zeros((4, 4), "i4"), "gptq.scales": floats.astype("f2")}
    stored |= {"mlx.weight": np.zeros((4, 4), "u4"), "mlx.scales": floats, "mlx.biases": floats}
    stored |= {"elsewhere.weight_scale_inv": floats, "a.input_global_scale": np.ones(1, "f4")}
    for name in ("q_scale", "k_zero_point", "v_global_scale", "activation_scale"):  # one for each head
        stored[f"attention.{name}"] = np.ones((2, 1, 1), "f4")
    data = {"norm.weight": floats.astype(BF16), "norm.scale": floats}
    rq.save(tmp_path / "in", stored | data)
    settings = QuantizeOptions(rq.get_recipe("mxfp4"), include=["*"], backend="numpy")
    outcome = quantize_checkpoint(open_tensors(tmp_path / "in"), tmp_path / "out", settings)
    assert {row.name for row in outcome.tensors} == data.keys()
    after = rq.load(tmp_path / "out")
    for key, array in stored.items():
        assert_same_bits(after[key], array)

"""The libraries wrote tests/data/checkpoints, from random weights, in benchmarks/peers/checkpoints.py."""

import numpy as np
import pytest

import refquant as rq
from refquant.files import LazyTensor
from refquant.recipes import catalog
from tests.checkpoints.support import ORIGINAL, PEERS, peer, weights
from tests.helpers import BF16

UP = "model.layers.0.mlp.up_proj.weight"
GATE = "model.layers.0.mlp.gate_proj.weight"
MADE_BY = {
    "compressed-tensors-nvfp4": "nvfp4@compressed-tensors-0.21",
    "compressed-tensors-mxfp4": "mxfp4@compressed-tensors-0.21",
    "compressed-tensors-mxfp8": "mxfp8_e4m3@compressed-tensors-0.21",
    "modelopt-nvfp4": "nvfp4@modelopt-0.49",
    "modelopt-mxfp4": "mxfp4@modelopt-0.49",
    "modelopt-mxfp8": "mxfp8_e4m3_rceil",
    "modelopt-fp8": "fp8_tensor",
}
FP4 = [name for name in MADE_BY if name.endswith("fp4")]
GLOBALS = {"compressed-tensors-nvfp4": "_global_scale", "modelopt-nvfp4": "_scale_2"}


def finding(result, name=UP):
    return next(found for found in result.findings if found.name == name)


def codes_of(tensors, name=UP):
    return tensors.get(f"{name}_packed", tensors.get(name)).view(np.uint8)


def assert_damaged(audit, tensors, note):
    result = audit(tensors, include=[UP])
    found = finding(result)
    assert (found.verdict, result.passed) == ("damaged", False)
    assert note in found.notes[0]
    return found


def modelopt_layout(q):
    scales = q.scales.view("float8_e4m3fn")
    return {"w": q.data, "w_scale": scales, "w_scale_2": np.array(q.global_scale)}


@pytest.mark.parametrize("name", MADE_BY)
def test_a_librarys_checkpoint_matches_its_recipe(audit, name):
    result = audit(PEERS / f"{name}.safetensors")
    quantized = [(f.verdict, f.codes, f.scales) for f in result.findings if f.layout]
    assert quantized == [("match", 0, 0)] * 7
    assert [f.verdict for f in result.findings if not f.layout] == ["copied"] * 4
    assert result.common_recipes[0] == MADE_BY[name]
    assert result.passed


def test_gpt_oss_matches_either_way_round(audit):
    original = peer("gpt-oss-original")
    for given in (original, {name: x.swapaxes(1, 2) for name, x in original.items()}):
        result = audit(PEERS / "gpt-oss.safetensors", given)
        assert [(f.layout, f.verdict, f.error.noise) for f in result.findings] == [
            ("gpt-oss", "match", 0)
        ] * 2
        assert "mxfp4" in result.common_recipes


def test_recipes_that_cannot_be_told_apart_are_tied(audit):
    result = audit(peer("compressed-tensors-mxfp4"))
    assert result.common_recipes == [
        "mxfp4@compressed-tensors-0.21",
        "mxfp4@torchao-0.18-even",
        "mxfp4@ocp-1.1",
    ]


def test_our_own_layout_in_every_recipe(audit):
    x = weights((20, 150))
    x[3, 3] = np.nan
    made = {name: rq.quantize(x, name) for name, recipe in catalog().items() if recipe.format_version == 1}
    made["axis"] = rq.quantize(x, "nvfp4", axis=0)
    made["amax"] = rq.quantize(x, "nvfp4@te-2.20", amax=0.05)
    made["g"] = rq.quantize(x, "nvfp4", global_scale=0.001)
    made["mine"] = rq.quantize(x, rq.get_recipe("mxfp4").replace(name="mine", element="int4", block=(3, 5)))
    for found in audit(made, dict.fromkeys(made, x)).findings:
        assert (found.verdict, found.recipes[0]) == ("match", made[found.name].recipe.name)
        assert bool(found.notes) == (found.name in ("amax", "g"))


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_the_error_is_that_of_the_decoded_values(audit, backend):
    x = weights((64, 64))
    q = rq.quantize(x, "nvfp4")
    errors = rq.dequantize(q).astype(np.float64) - x.astype(np.float64)
    error = finding(audit(modelopt_layout(q), {"w": x}, backend=backend), "w").error
    assert error.relative == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(x.astype(np.float64)))
    assert error.largest == np.abs(errors).max()


@pytest.mark.parametrize("name", GLOBALS)
def test_a_global_scale_shared_between_fused_tensors(audit, name):
    found = finding(audit(peer(name), include=[GATE]), GATE)
    assert (found.verdict, found.notes) == ("match", (f"global scale shared with {UP}",))


@pytest.mark.parametrize(("count", "amax"), [(8, None), (20, 1.0)])
def test_equal_global_scales_do_not_make_each_tensor_read_all(audit, monkeypatch, count, amax):
    names, read = [], LazyTensor._read

    def watched(tensor, *arguments):
        names.append(tensor.name)
        return read(tensor, *arguments)

    x = weights((4, 32))
    original = {f"layers.{n}.weight": x for n in range(count)}
    monkeypatch.setattr(LazyTensor, "_read", watched)
    result = audit(dict.fromkeys(original, rq.quantize(x, "nvfp4", amax=amax)), original, include=["*.0.*"])
    assert result.findings[0].verdict == "match"
    assert original.keys() & names == {"layers.0.weight"}


def test_a_global_scale_stored_as_its_reciprocal(audit):
    x = weights((64, 64))
    q = rq.quantize(x, "nvfp4@compressed-tensors-0.21")
    found = finding(audit(modelopt_layout(q) | {"w_scale_2": np.array(1 / q.global_scale)}, {"w": x}), "w")
    assert (found.verdict, found.recipes) == ("match", ("nvfp4@compressed-tensors-0.21",))
    assert "reciprocal" in found.notes[0]


def test_the_two_conventions_decode_alike(audit):
    """[5376] is scale 7E and code 7, with a multiplier of 2 or a divisor of 0.5. Confused, it is 1344."""
    x = np.array([[5376] + [0] * 15], np.float32)
    arrays = {"w_scale": np.array([[0x7E]], np.uint8).view("float8_e4m3fn")}
    data = np.array([[7] + [0] * 7], np.uint8)
    for keys, right in ((("w", "w_scale_2"), 2), (("w_packed", "w_global_scale"), 0.5)):
        for g, verdict, off in ((right, "match", 0), (1 / right, "damaged", 5376 - 1344)):
            stored = arrays | dict(zip(keys, (data, np.float32([g])), strict=True))
            (found,) = audit(stored, {"w": x}).findings
            assert (found.verdict, found.error.largest) == (verdict, off)


@pytest.mark.parametrize("name", MADE_BY)
@pytest.mark.parametrize("mask", [0x0F, 0x02, 0x08, 0x40])
@pytest.mark.matrix(short=lambda mask: mask == 0x02)
def test_one_flipped_nibble(audit, name, mask):
    tensors = peer(name)
    codes_of(tensors)[41, 7] ^= mask
    found = assert_damaged(audit, tensors, "isolated values")
    column = 14 + (mask > 0xF) if name in FP4 else 7
    assert (found.codes, found.scales, found.first) == (1, 0, (41, column))
    assert MADE_BY[name] in found.recipes


@pytest.mark.parametrize("name", FP4)
def test_one_flipped_scale(audit, name):
    tensors = peer(name)
    tensors[f"{UP}_scale"].view(np.uint8)[9, 1] ^= 0x01
    found = assert_damaged(audit, tensors, "isolated values")
    assert (found.codes, found.scales) == (0, 1)


@pytest.mark.parametrize("name", FP4)
def test_swapped_nibbles(audit, name):
    """§4.1."""
    tensors = peer(name)
    data = codes_of(tensors)
    data[:] = data << 4 | data >> 4
    found = assert_damaged(audit, tensors, "nibbles are swapped")
    assert (found.codes, found.recipes[0]) == (0, MADE_BY[name])
    assert found.error.relative > 1


@pytest.mark.parametrize("name", MADE_BY)
def test_nan_scales(audit, name):
    tensors = peer(name)
    scales = tensors[f"{UP}_scale"]
    scales.flat[0] = 0xFF if scales.dtype == np.uint8 else np.nan
    assert_damaged(audit, tensors, "NaN, infinite or negative scales: 1")


def test_nan_codes(audit):
    tensors = peer("modelopt-mxfp8")
    codes_of(tensors)[:, 0] = 0x7F
    assert_damaged(audit, tensors, "NaN or infinite codes: 64")


@pytest.mark.parametrize("name", GLOBALS)
@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda g: 1 / g, "inverted"),
        (lambda g: g * 2, "but the codes were made with"),
        (lambda g: g * 0, "the global scale is 0"),
        (lambda g: g * np.nan, "the global scale is nan"),
        (None, "the global scale is missing"),
    ],
)
def test_a_bad_global_scale(audit, name, change, note):
    tensors = peer(name)
    g = tensors.pop(UP + GLOBALS[name])
    if change:
        tensors[UP + GLOBALS[name]] = np.asarray(change(g), np.float32)
    found = assert_damaged(audit, tensors, note)
    assert (found.codes, found.scales) == (0, 0)


@pytest.mark.parametrize("name", MADE_BY)
def test_rows_that_were_overwritten(audit, name):
    tensors = peer(name)
    codes_of(tensors)[:12] = 0
    assert_damaged(audit, tensors, "a stretch of it is zeros")


def test_a_copied_tensor_that_is_no_longer_finite(audit):
    tensors = peer("modelopt-mxfp4")
    tensors["model.norm.weight"][:2] = [np.nan, np.inf]
    found = finding(audit(tensors), "model.norm.weight")
    assert (found.verdict, found.notes) == ("damaged", ("NaN or infinite values: 2",))


def with_error_feedback(x, recipe):
    """As GPTQ does it: round a column, and push part of its error into the next."""
    tuned = x.astype(np.float32)
    q = rq.quantize(tuned, recipe)
    for column in range(x.shape[1] - 1):
        rounded = rq.fake_quantize(tuned, recipe, scales=q.scales, global_scale=q.global_scale)
        tuned[:, column + 1] += 0.5 * (tuned - rounded)[:, column]
    return rq.quantize(tuned, recipe, scales=q.scales, global_scale=q.global_scale)


def lightly_tuned(x, recipe):
    """One code in a hundred moved by one step."""
    q = rq.quantize(x, recipe)
    codes = q.codes
    codes[(np.random.default_rng(2).random(x.shape) < 0.01) & (codes & 7 > 1)] -= 1
    return rq.QuantizedTensor.from_codes(codes, q.scales, recipe, global_scale=q.global_scale)


def smoothed(x, recipe):
    """As AWQ does it: columns are rescaled before rounding."""
    return rq.quantize(x.astype(np.float32) * np.linspace(0.5, 3, x.shape[1], dtype=np.float32), recipe)


def in_another_order(x, recipe):
    """A recipe that the catalog lacks, which differs from those it has only near ties."""
    return rq.quantize(x, rq.get_recipe(recipe).replace(element_input="w(x / (S * g))"))


def with_other_scales(x, recipe):
    """A few blocks are rounded soundly for another scale, as a search for the least error does."""
    q = rq.quantize(x, recipe)
    q.scales[5, 1] -= 3
    return rq.quantize(x, recipe, scales=q.scales)


@pytest.mark.parametrize(
    "make", [with_error_feedback, lightly_tuned, smoothed, in_another_order, with_other_scales]
)
def test_honest_differences_are_not_damage(audit, make):
    x = weights((96, 64))
    result = audit(modelopt_layout(make(x, "nvfp4")), {"w": x})
    (found,) = result.findings
    assert (found.verdict, result.passed) == ("no recipe matches", True)
    assert found.codes > 0
    assert found.error.relative > 0.08


@pytest.mark.parametrize("outliers", [1, 40])
def test_clipped_outliers_are_not_damage(audit, outliers):
    x = weights((96, 64), dtype=np.float32).clip(-0.035, 0.035)
    q = rq.quantize(x, "mxfp8_e4m3")
    x.flat[np.flatnonzero(np.abs(x) == x.max())[::9][:outliers]] *= 1.4
    (found,) = audit({"w": q}, {"w": x}).findings
    assert (found.verdict, found.codes) == ("no recipe matches", outliers)


def test_outliers_may_be_clipped_on_one_side_only(audit):
    x = weights((96, 64), dtype=np.float32).clip(-0.035, None)
    q = rq.quantize(x, "mxfp8_e4m3")
    x.flat[np.argmin(x)] *= 1.4
    (found,) = audit({"w": q}, {"w": x}).findings
    assert (found.verdict, found.codes) == ("no recipe matches", 1)


def test_a_checkpoint_with_16_bit_scales(audit):
    """compressed-tensors computes FP8 scales, and divides by them, in bfloat16."""
    result = audit(peer("compressed-tensors-fp8"))
    assert {f.verdict for f in result.findings if f.layout} == {"match"}
    assert result.common_recipes == ["fp8_row@compressed-tensors-0.21"]


def test_differences_are_counted_against_the_recipe_asked_for(audit):
    tensors, x = peer("modelopt-mxfp4"), peer("original")[UP]
    assert audit(tensors, recipe="mxfp4@modelopt-0.49").passed
    result, q = audit(tensors, recipe="mxfp4"), rq.quantize(x, "mxfp4")
    found = finding(result)
    assert (result.passed, found.verdict, found.recipes) == (False, "differs", ("mxfp4",))
    assert found.codes == (rq.unpack(tensors[UP], "e2m1") != q.codes).sum()
    assert found.scales == (tensors[f"{UP}_scale"] != q.scales).sum()
    assert found.notes == ("it matches mxfp4@modelopt-0.49",)
    found = finding(audit(tensors, recipe="nvfp4"))
    assert (found.verdict, found.notes[0]) == ("differs", "nvfp4 does not give these formats and blocks")


def test_tensors_that_cannot_be_compared(audit):
    tensors, original = peer("modelopt-nvfp4"), peer("original")
    tensors[f"{UP}_scale"] = tensors[f"{UP}_scale"][:, :3]
    original[GATE] = original[GATE][:5]
    original["lm_head.weight"] = original["model.embed_tokens.weight"]
    tensors["model.norm.weight"] = (tensors["model.norm.weight"] * 2).astype(BF16)
    result = audit(tensors, original)
    verdicts = [finding(result, name).verdict for name in (UP, GATE, "lm_head.weight", "model.norm.weight")]
    assert verdicts == ["unchecked", "unchecked", "missing", "changed"]
    assert finding(result, "model.norm.weight").error.relative == 1
    assert result.passed
    assert not audit(tensors, original, recipe="nvfp4@modelopt-0.49").passed


def test_an_audit_of_nothing_is_refused(audit):
    with pytest.raises(rq.RefquantError, match="the original comes first"):
        audit(ORIGINAL, PEERS / "modelopt-nvfp4.safetensors")
    with pytest.raises(rq.RefquantError, match="the original has no tensor of this name"):
        audit(PEERS / "gpt-oss.safetensors")


@pytest.mark.long
def test_any_arrays_under_a_layouts_names_give_a_result_or_our_error(audit):
    rng, outcomes = np.random.default_rng(3), set()
    fp8 = "float8_e4m3fn"
    layouts = [
        {"w": ((2, 32), fp8), "w_scale": ((2, 1), "f4")},
        {"w": ((2, 16), "u1"), "w_scale": ((2, 2), fp8), "w_scale_2": ((), "f4")},
        {"w_packed": ((2, 16), "u1"), "w_scale": ((2, 1), "u1")},
        {"w_blocks": ((2, 1, 16), "u1"), "w_scales": ((2, 1), "u1")},
    ]
    shapes = [(), (1,), (0, 16), (2, 16), (2, 1), (2, 32), (2, 1, 16)]
    types = ["u1", fp8, "float8_e5m2", "float8_e8m0fnu", "f2", "f8", BF16, "i4", "c8", "?"]

    def junk(shape, dtype):
        shape = shapes[rng.integers(len(shapes))] if rng.random() < 0.15 else shape
        dtype = np.dtype(types[rng.integers(len(types))] if rng.random() < 0.2 else dtype)
        return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)

    for case in range(200):
        stored = {key: junk(*kind) for key, kind in layouts[case % 4].items()} | {"b": junk((9,), "f4")}
        original = {"w": junk((2, 32), BF16) if case % 3 else weights((2, 32)), "b": junk((9,), "f4")}
        try:
            outcomes |= {found.verdict for found in audit(stored, original).findings}
        except rq.RefquantError:
            outcomes.add("refused")
    assert outcomes >= {"refused", "damaged", "no recipe matches", "changed"}


def test_missing_scales_in_every_layout(audit):
    for name in MADE_BY:
        tensors = peer(name)
        del tensors[f"{UP}_scale"]
        result = audit(tensors, include=[UP, GATE])
        assert (finding(result).verdict, finding(result).notes[0]) == ("damaged", "its scales are missing")


def test_a_plain_cast_to_fp8_needs_no_scales(audit):
    tensors = peer("modelopt-fp8")
    del tensors[f"{UP}_scale"]
    tensors[UP] = peer("original")[UP].astype(tensors[UP].dtype)
    assert finding(audit(tensors, include=[UP, GATE])).verdict == "changed"


@pytest.mark.parametrize("name", FP4)
def test_missing_codes(audit, name):
    tensors = {key: array for key, array in peer(name).items() if key not in (UP, f"{UP}_packed")}
    assert_damaged(audit, tensors, "its codes are missing")


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "compressed-tensors-mxfp4", "modelopt-mxfp8"])
@pytest.mark.parametrize(("kept", "note"), [(0, "nothing but zeros"), (12, "a stretch of it is zeros")])
def test_a_download_that_left_zeros(audit, name, kept, note):
    tensors = peer(name)
    codes_of(tensors)[kept:] = 0
    tensors[f"{UP}_scale"].view(np.uint8)[kept:] = 0
    assert_damaged(audit, tensors, note)


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "compressed-tensors-mxfp4", "modelopt-fp8"])
def test_rows_in_another_order(audit, name):
    tensors = peer(name)
    codes_of(tensors)[:] = np.roll(codes_of(tensors), 1, axis=0)
    assert_damaged(audit, tensors, "the codes are those of other rows")


def test_scales_with_another_bias(audit):
    tensors = peer("modelopt-mxfp4")
    tensors[f"{UP}_scale"] += 1
    assert_damaged(audit, tensors, "the scales are doubled")


def test_swizzled_scales_that_kept_their_shape(audit):
    x = weights((128, 64))
    q = rq.quantize(x, "nvfp4")
    q.scales[:] = q.scales.reshape(4, 32, 4).transpose(1, 0, 2).reshape(128, 4)
    (found,) = audit(modelopt_layout(q), {"w": x}).findings
    assert (found.verdict, found.codes) == ("damaged", 0)
    assert "swizzled" in found.notes[0]


def test_pruned_rotated_and_rescaled_weights_are_not_damage(audit):
    x = weights((96, 64), dtype=np.float32)
    x[:60] = 0  # rows of padding, which every recipe reproduces
    fours = np.abs(x).reshape(-1, 4)
    pruned = x * (fours >= np.sort(fours)[:, 2:3]).reshape(x.shape)
    rotated = x @ np.linalg.qr(weights((64, 64), 1, np.float32))[0]
    made = {"pruned": rq.quantize(pruned, "mxfp8_e4m3"), "rotated": rq.quantize(rotated, "nvfp4")}
    made["rescaled"] = rq.quantize(x * np.linspace(1, 3, 96, dtype=np.float32)[:, None], "fp8_1x128")
    result = audit(made, dict.fromkeys(made, x))
    assert [found.verdict for found in result.findings] == ["no recipe matches"] * 3
    assert "far from the original" in finding(result, "rotated").notes[0]

"""Folders for servers. benchmarks/peers/serving.py loads such folders in transformers."""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import refquant as rq
from refquant.checkpoints.audit.job import AuditOptions, audit_checkpoint
from refquant.checkpoints.quantize import shards
from refquant.checkpoints.quantize.job import quantize_checkpoint
from refquant.checkpoints.quantize.options import QuantizeOptions
from refquant.files import open_tensors
from refquant.recipes import catalog
from tests.checkpoints.support import folder_bytes, peer, weights
from tests.helpers import assert_same_bits

CT = "@compressed-tensors-0.21"
ATTENTION, MLP = "model.layers.0.self_attn.", "model.layers.0.mlp."
Q, K, V, OUT = (f"{ATTENTION}{letter}_proj" for letter in "qkvo")
GATE, UP = f"{MLP}gate_proj", f"{MLP}up_proj"
LINEAR = (Q, K, V, OUT, GATE, UP)
LEFT = ("model.embed_tokens", "lm_head", f"{MLP}gate", f"{MLP}router", f"{ATTENTION}q_norm", "model.wte")
CONFIG = {"model_type": "llama", "auto_map": {"AutoModel": "code.Model"}, "limit": [0, float("inf")]}
SCHEMES = ("nvfp4", "mxfp4", "mxfp8_e4m3", "fp8_row", "fp8_128x128")
HELD = re.compile(r"nvfp4(?!.*(2d|row|rht))|mxfp4|mxfp8_e4m3|fp8_row|fp8_128x128|u?int4_g")


def save_model(folder, *parts, config=CONFIG):
    folder.mkdir(exist_ok=True)
    for number, tensors in enumerate(parts):
        rq.save(folder / f"part{number}.safetensors", tensors)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "code.py").write_text("raise SystemExit('a model is data')")
    return folder


@pytest.fixture
def model(tmp_path):
    """Two shards that part the fused projections. The largest of each group is in the second."""
    tensors = {f"{name}.weight": weights((11, 256), seed) for seed, name in enumerate((*LINEAR, *LEFT))}
    tensors[f"{V}.weight"][3, 3], tensors[f"{UP}.weight"][4, 4] = 0.5, -0.75
    second = {name: tensors.pop(name) for name in (f"{V}.weight", f"{UP}.weight")}
    return save_model(tmp_path / "model", tensors | {f"{Q}.bias": weights(11)}, second)


def serve(model, recipe="nvfp4", out="out", **options):
    options = {"layout": "compressed-tensors", "backend": "numpy"} | options
    settings = QuantizeOptions(rq.get_recipe(recipe), **options)
    return quantize_checkpoint(open_tensors(model), model.with_name(out), settings)


def stated(model, out="out"):
    return json.loads((model.with_name(out) / "config.json").read_text())["quantization_config"]


def nibbles(words):
    return (words[..., None] >> np.arange(0, 32, 4) & 0xF).reshape(len(words), -1) - 8


def load_weight(arrays, module, config):
    """As compressed-tensors 0.21 decodes a module, in float32."""
    about, get = (
        config["config_groups"]["group_0"]["weights"],
        lambda key: arrays.get(f"{module}.weight{key}"),
    )
    scales = get("_scale")
    scales = (scales.view("float8_e8m0fnu") if "uint8" in about.get("scale_dtype", "") else scales).astype(
        "f4"
    )
    if config["format"] == "pack-quantized":
        q = nibbles(get("_packed"))
        assert get("_shape").tolist() == list(q.shape)
        if not about["symmetric"]:
            q = q - nibbles(get("_zero_point").T).T[: len(q)].repeat(about["group_size"], 1)
    elif about["num_bits"] == 4:
        codes = np.stack([get("_packed") & 0xF, get("_packed") >> 4], -1)
        q = codes.reshape(len(codes), -1).view("float4_e2m1fn")
    else:
        q = get("")
    if about["strategy"] == "tensor_group":
        scales = scales / get("_global_scale")
    rows, columns = about.get("block_structure", (1, about.get("group_size", q.shape[1])))
    return q.astype("f4") * scales.repeat(rows, 0).repeat(columns, 1)[: len(q), : q.shape[1]]


@pytest.mark.parametrize("recipe", [name for name in catalog() if HELD.match(name)])
@pytest.mark.matrix(short=lambda recipe: recipe in SCHEMES)
def test_a_loader_gets_the_recipes_values_and_the_audit_matches(model, recipe):
    recipe, original = rq.get_recipe(recipe), rq.load(model)
    assert {row.name for row in serve(model, recipe).tensors} == {f"{name}.weight" for name in LINEAR}
    arrays = rq.load(model.with_name("out"))
    for module, amax in {Q: 0.5, V: 0.5, OUT: None, GATE: 0.75}.items():
        options = {"amax": amax} if recipe.global_scale else {}
        expected = rq.dequantize(
            rq.quantize(original[f"{module}.weight"], recipe, backend="numpy", **options), backend="numpy"
        )
        loaded = load_weight(arrays, module, stated(model))
        if recipe.global_scale and recipe.decode != "q * (S / g)":
            np.testing.assert_allclose(loaded, expected, rtol=2.0**-21)
        else:
            assert_same_bits(loaded, expected)
    for name in (*(f"{module}.weight" for module in LEFT), f"{Q}.bias"):
        assert_same_bits(arrays[name], original[name])
    files = open_tensors(model), open_tensors(model.with_name("out"))
    result = audit_checkpoint(*files, AuditOptions(recipe, backend="numpy"))
    assert [f.verdict for f in result.findings if f.layout] == ["match"] * len(LINEAR)


@pytest.mark.parametrize("recipe", ["nvfp4", "fp8_row", "fp8_128x128", f"int4_g128{CT}-asym"])
@pytest.mark.matrix(short=lambda recipe: "asym" in recipe)
def test_small_chunks_give_the_same_files(model, recipe):
    serve(model, recipe, include=[f"{Q}.*", f"{V}.*"])
    serve(model, recipe, "small", chunk=200, include=[f"{Q}.*", f"{V}.*"])
    assert folder_bytes(model.with_name("small")) == folder_bytes(model.with_name("out"))


@pytest.mark.parametrize(
    ("file", "recipe", "names"),
    [
        ("nvfp4", f"nvfp4{CT}", "*"),
        ("mxfp4", f"mxfp4{CT}", "*"),
        ("mxfp8", f"mxfp8_e4m3{CT}", "*"),
        ("fp8", f"fp8_row{CT}", "*"),
        ("more", f"int4_g128{CT}", "int4."),
        ("more", f"int4_g128{CT}-asym", "asym."),
    ],
)
def test_the_arrays_are_those_that_the_library_wrote(tmp_path, file, recipe, names):
    original = peer("compressed-tensors-more-original" if file == "more" else "original")
    theirs, prefix = peer(f"compressed-tensors-{file}"), names.strip("*")
    serve(save_model(tmp_path / "model", {k: x for k, x in original.items() if k.startswith(prefix)}), recipe)
    ours = rq.load(tmp_path / "out")
    assert ours.keys() == {key for key in theirs if key.startswith(prefix)}
    for key, array in ours.items():
        assert_same_bits(array, theirs[key])


def test_unsigned_codes_are_audited_as_such(tmp_path, audit):
    x = weights((3, 128))
    serve(save_model(tmp_path / "model", {"a.weight": x}), "uint4_g128")
    stored = rq.load(tmp_path / "out")
    assert audit(stored, {"a.weight": x}, backend="numpy").common_recipes == ["uint4_g128"]
    stored["a.weight_packed"][1, 1] ^= 0x80
    (found,) = audit(stored, {"a.weight": x}, "uint4_g128", backend="numpy").findings
    assert (found.verdict, found.codes, found.first) == ("damaged", 1, (1, 9))


def ignored(config, module):
    """compressed-tensors' rule for a name."""
    return any(re.match(e[3:], module) if e.startswith("re:") else e == module for e in config["ignore"])


def test_the_configuration_names_all_that_was_left(model):
    other = "vision.encoder.layers.0.self_attn.o_proj"
    rq.save(
        model / "part2.safetensors", {f"{other}.weight": weights((3, 5)), "m.experts.up": weights((2, 2, 2))}
    )
    outcome, config = serve(model, exclude=["vision.*", f"{K}.*"]), stated(model)
    written = json.loads((model.with_name("out") / "config.json").read_text())
    assert written == CONFIG | {"quantization_config": config}
    assert (config["quant_method"], config["quantization_status"]) == ("compressed-tensors", "compressed")
    assert all(
        ignored(config, name) for name in (*LEFT, K, other, f"model.{other}", "language_model.lm_head")
    )
    assert [name for name in LINEAR if ignored(config, name)] == [K]
    assert "vLLM would fuse" in outcome.warnings[0] and "m.experts.up" in outcome.warnings[1]
    index = json.loads((model.with_name("out") / "model.safetensors.index.json").read_text())
    assert index["weight_map"][f"{V}.weight_global_scale"] == "part1.safetensors"


def test_tied_heads_and_tables_with_rare_names(tmp_path):
    tables = ("transformer.w", "relative_attention_bias_layer.bias_values", "classifier.dense")
    model = save_model(
        tmp_path / "model", {f"{name}.weight": weights((2, 32)) for name in (*tables, "ffn.w")}
    )
    assert [row.name for row in serve(model).tensors] == ["ffn.w.weight"]
    assert all(ignored(stated(model), name) for name in ("generator_lm_head", "pred_layer.proj", "lm_loss"))


def test_a_warning_for_what_transformers_gets_wrong(tmp_path):
    model = save_model(tmp_path / "model", {"m.experts.0.w1.weight": weights((2, 32))})
    assert "misreads experts in nvfp4" in serve(model).warnings[0]
    assert not serve(model, "mxfp4", force=True).warnings
    save_model(model, config={"dtype": "float32"})
    assert "dtype=torch.bfloat16" in serve(model, "mxfp4", force=True).warnings[0]
    tower = {"vision_tower.fc1.weight": weights((2, 32)), "fc.weight": weights((2, 32))}
    save_model(model, tower, config={"vision_config": {"model_type": "siglip_vision_model"}})
    assert "SigLIP" in serve(model, "mxfp4", force=True).warnings[0]
    assert not serve(model, "mxfp4", force=True, exclude=["*vision*"]).warnings
    assert not serve(model, "fp8_row", force=True).warnings


def test_every_file_of_a_tokenizer_is_copied_and_no_other_weights(model):
    kept = ["source.spm", "bpe.codes", "tokenizer.model.v3", "templates/tools.jinja", "1_Pooling/config.json"]
    left = ["pytorch_model.bin", "onnx/config.json", "onnx/model.onnx", ".cache/notes.json"]
    for name in (*kept, *left):
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(name)
    for force in (False, True):
        serve(model, force=force)
        assert [(model.with_name("out") / name).read_text() for name in kept] == kept
        assert not any((model.with_name("out") / name).exists() for name in left)


@pytest.mark.long
def test_a_shard_is_made_again_if_a_neighbour_in_another_has_changed(model, monkeypatch):
    monkeypatch.setattr("refquant.executors.MAX_THREADS", 1)
    convert = shards._convert

    def interrupted(**options):
        def failing(task, *arguments):
            if task.out.name == "part1.safetensors":
                raise OSError
            return convert(task, *arguments)

        with monkeypatch.context() as patch, pytest.raises((OSError, rq.RefquantError)):
            patch.setattr(shards, "_convert", failing)
            serve(model, force=True, **options)

    interrupted()
    assert serve(model).resumed == 1
    interrupted(exclude=[f"{V}.*"])
    assert serve(model, force=True).resumed == 0
    interrupted(recipe="nvfp4@modelopt-0.49")
    assert serve(model, force=True).resumed == 0
    interrupted()
    save_file(
        {name: x * x.dtype.type(2) for name, x in rq.load(model / "part1.safetensors").items()},
        model / "part1.safetensors",
    )
    assert serve(model, force=True).resumed == 0
    assert_same_bits(
        rq.load(model.with_name("out"))[f"{Q}.weight_global_scale"], 1 / (1 / np.float32([2688]))
    )


def test_activations_from_calibrate(model, tmp_path, refquant):
    for batch, size in enumerate((2, -7)):
        inputs = {K: np.float32([size, 1]), OUT: np.float32([3]), GATE: np.float32([4]), UP: np.float32([6])}
        np.savez(tmp_path / f"{batch}.npz", **inputs)
    amaxes, common = tmp_path / "amax.json", ("--backend", "numpy")
    assert refquant("calibrate", tmp_path / "0.npz", tmp_path / "1.npz", "--out", amaxes, *common).status == 0
    assert json.loads(amaxes.read_text()) == {
        "format_version": 1,
        "method": "max",
        "amax": {GATE: 4, UP: 6, K: 7, OUT: 3},
    }
    options = "--layout", "compressed-tensors", "--activations", "--calibration", amaxes
    done = refquant("quantize", model, "--recipe", "nvfp4", "--out", tmp_path / "out", *options, *common)
    assert (done.status, done.err) == (0, "") and "compressed-tensors" in done.out.splitlines()[-1]
    arrays = rq.load(tmp_path / "out")
    for module, scale in zip(LINEAR, (384, 384, 384, 896, 448, 448), strict=True):
        assert_same_bits(arrays[f"{module}.input_global_scale"], np.float32([scale]))
    assert stated(model)["config_groups"]["group_0"]["input_activations"]["dynamic"] == "local"


def test_calibrate_saves_the_method_asked_for(tmp_path, refquant):
    np.save(tmp_path / "x.npy", np.append(np.linspace(0, 1, 999), 8).astype("f4"))
    common = tmp_path / "x.npy", "--backend", "numpy", "--bins", "128", "--format", "e2m1"
    refquant("calibrate", *common, "--out", tmp_path / "a", "--method", "percentile", "--percentile", "50")
    assert json.loads((tmp_path / "a").read_text())["amax"]["x"] == pytest.approx(0.5, abs=8 / 128)
    for options in (
        ("--out", tmp_path / "a"),
        ("--method", "max"),
        ("--out", tmp_path / "b", "--method", "entropy"),
    ):
        assert refquant("calibrate", *common, *options).status == 2


def assert_refused(model, message, **options):
    before = set(model.parent.rglob("*"))
    with pytest.raises(rq.RefquantError, match=message):
        serve(model, **options)
    assert set(model.parent.rglob("*")) == before


def test_recipes_that_the_layout_cannot_hold(model):
    for name in catalog():
        if not HELD.match(name):
            assert_refused(model, f"cannot hold recipe '{re.escape(name)}'", recipe=name)
    for base, changes, message in (
        ("mxfp4", {"decode": "q * S * 2"}, "would not decode"),
        ("mxfp4", {"global_scale": "A", "scale_input": "a / g", "decode": "q * S * g"}, "no global scale"),
        ("int4_g32", {"element": "uint4"}, "would not decode"),
        ("int4_g32", {"block": 96}, "_proj.weight'.* whole groups of 96, and a row has 256"),
    ):
        assert_refused(model, message, recipe=rq.get_recipe(base).replace(**changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no config.json"),
        ("{", "config.json: it is not valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"quantization_config": {"quant_method": "fp8"}}', "quantized already"),
        ('{"text_config": {"quantization_config": {"bits": 4}}}', "quantized already"),
        ('{"model_type": "gpt2"}', "Conv1D"),
        ('{"text_config": {"model_type": "llama4_text"}}', "experts stacked"),
    ],
)
def test_a_bad_configuration(model, text, message):
    (model / "config.json").unlink()
    if text:
        (model / "config.json").write_text(text)
    assert_refused(model, message)


def test_other_bad_input(model):
    assert_refused(model, "layout", layout="compressed_tensors")
    assert_refused(model, "--out cannot be", out="out.safetensors")
    assert_refused(model / "part0.safetensors", "is one file")
    assert_refused(model, "nothing to quantize", include=["lm_head.*"])
    assert_refused(model, "need --layout", layout="refquant", activations=True)
    assert_refused(model, "pass --calibration", activations=True)
    assert_refused(model, "weights only", recipe="int4_g32", activations=True)
    path = model / "amax.json"
    assert_refused(model, "only for nvfp4", recipe="mxfp4", activations=True, calibration=path)
    for amax, message in (
        ({Q: 1}, "no amax for the input of"),
        ({Q: 0}, "no finite scale"),
        ({Q: "1"}, "not a float32"),
    ):
        path.write_text(json.dumps({"amax": amax}))
        assert_refused(model, message, activations=True, calibration=path)
    rq.save(model / "part2.safetensors", {"odd.weight": weights((2, 64))})
    assert_refused(model, "'odd.weight'.* groups of 128", recipe="fp8_128x128", activations=True)
    for tensors in (peer("gpt-oss"), {"w": rq.quantize(weights(32), "mxfp4", backend="numpy")}):
        rq.save(model / "part2.safetensors", tensors)
        assert_refused(model, "quantized already")


@pytest.mark.parametrize("recipe", ["nvfp4", f"nvfp4{CT}", "nvfp4@te-2.20"])
def test_a_weight_of_zeros_gets_a_global_scale_to_divide_by(tmp_path, recipe):
    model = save_model(tmp_path / "model", {"a.weight": weights((2, 32)) * False})
    serve(model, recipe)
    assert (load_weight(rq.load(tmp_path / "out"), "a", stated(model)) == 0).all()


def test_our_own_layout_stops_a_loader(model):
    """transformers raises for a quantization_config with no quant_method, and skips an unknown one."""
    earlier = {"quant_method": "fp8"}
    save_model(model, config=CONFIG | {"quantization_config": earlier})
    serve(model, layout="refquant", include=[f"{Q}.*"])
    serve(model.with_name("out"), layout="refquant", out="again")
    assert stated(model) == stated(model, "again")
    assert stated(model).keys() == {"refquant", "source"} and stated(model)["source"] == earlier
    shutil.rmtree(model.with_name("out"))
    (model / "config.json").write_text("{")
    with pytest.warns(UserWarning, match="nothing in the copy stops a loader"):
        serve(model, layout="refquant")
    assert (model.with_name("out") / "config.json").read_text() == "{"

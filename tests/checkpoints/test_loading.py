"""The audit of a folder's configuration, and of the scales of activations."""

import json

import numpy as np
import pytest

import refquant as rq
from refquant.checkpoints.audit.loading import patterns
from tests.checkpoints.support import ORIGINAL, PEERS, peer

UP, ATTENTION = "model.layers.0.mlp.up_proj", "model.layers.0.self_attn"
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
STATIC = {"num_bits": 8, "type": "float", "dynamic": False}
DERIVED = {"quant_algo": "W4A16_NVFP4", "config_groups": {"group_0": {"weights": {"group_size": 32}}}}


def compressed(weights=NVFP4, targets=("Linear",), inputs=None, **more):
    group = {"targets": list(targets), "weights": weights, "input_activations": inputs}
    stated = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
    }
    return in_config(stated | {"format": "nvfp4-pack-quantized", "config_groups": {"group_0": group}} | more)


def in_config(stated):
    model = {"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True}
    return {"config.json": model | {"quantization_config": stated}}


def modelopt(**more):
    stated = {"quant_algo": "W4A16_NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]} | more
    return in_config(None) | {"hf_quant_config.json": {"quantization": stated}}


def unquantized(name):
    tensors = {key: array for key, array in peer(name).items() if not key.startswith(UP)}
    return tensors | {f"{UP}.weight": peer("original")[f"{UP}.weight"]}


@pytest.fixture
def run(refquant, tmp_path):
    def audit(tensors, files, *options, original=ORIGINAL):
        (folder := tmp_path / "model").mkdir(exist_ok=True)
        rq.save(folder / "model.safetensors", peer(tensors) if isinstance(tensors, str) else tensors)
        for name, content in files.items():
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return refquant("audit", original, folder, "--backend", "numpy", *options)

    return audit


CT, MODELOPT, FP8 = "compressed-tensors-nvfp4", "modelopt-nvfp4", "compressed-tensors-fp8"
SOME = "--tensor", "*up_proj*", "--tensor", "*.q_proj*"


@pytest.mark.parametrize(
    ("tensors", "files"),
    [
        (CT, compressed()),
        (CT, compressed(targets=["re:.*_proj$"], ignore=[])),
        (unquantized(CT), compressed(ignore=["lm_head", "re:.*up_proj"])),
        (unquantized(CT), compressed(ignore=["lm_head", "model.language_model.layers.0.mlp.up_proj"])),
        (unquantized(MODELOPT), modelopt(exclude_modules=["model.layers.0.mlp.up*"])),
        (unquantized(FP8), in_config({"quant_method": "fp8", "modules_to_not_convert": ["up_proj"]})),
    ],
)
def test_a_configuration_that_agrees(run, tensors, files):
    result = run(tensors, files, *SOME)
    assert (result.status, "misconfigured" in result.out) == (0, False)


@pytest.mark.parametrize(
    ("tensors", "files", "words"),
    [
        (unquantized(CT), compressed(), "calls it quantized, and the file does not"),
        (unquantized(MODELOPT), modelopt(), "hf_quant_config.json calls it quantized"),
        (CT, compressed(ignore=["lm_head", UP]), "leaves it out"),
        (CT, compressed(targets=["re:.*self_attn"]), "does not quantize it"),
        (MODELOPT, modelopt(exclude_modules=["*.mlp.*"]), "leaves it out"),
        (CT, in_config(None), "has no quantization_config"),
        (CT, compressed(NVFP4 | {"group_size": 32}), "says blocks of 32, and the file has blocks of 16"),
        (CT, compressed(NVFP4 | {"type": "int"}), "says INT4, and the file has FP4"),
        (CT, compressed(format="pack-quantized"), "says INT4, and the file has FP4"),
        (MODELOPT, in_config(DERIVED), "says blocks of 32, and the file has blocks of 16"),
        (MODELOPT, compressed(), "another tool's names"),
        (FP8, in_config({"quant_method": "fp8", "weight_block_size": [32, 32]}), "has a scale for each row"),
        (CT, compressed(quantization_status=None), "takes the codes for weights"),
        (CT, compressed(inputs=NVFP4 | {"dynamic": "local"}), "needs its input_global_scale"),
        (CT, compressed(ignore="lm_head"), "'ignore' must be of type list"),
        (CT, compressed(ignore=["re:("]), "is no regular expression"),
        (CT, {"config.json": "{"}, "not valid JSON"),
    ],
)
def test_a_configuration_that_does_not(run, tensors, files, words):
    result = run(tensors, files, *SOME)
    assert result.status == 1
    assert any("misconfigured" in line and words in line for line in result.out.splitlines())
    assert " matches " not in result.out


def test_a_tied_head_and_the_kv_cache(run, tmp_path):
    tensors = peer(CT) | {f"{ATTENTION}.k_scale": np.float32([0.1])}
    result = run(tensors, compressed(ignore=[], kv_cache_scheme=STATIC), "--json", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    wrong = [row["name"] for row in report["tensors"] if row["verdict"] == "misconfigured"]
    assert (result.status, report["format_version"]) == (1, 2)
    assert wrong == ["lm_head.weight", f"{ATTENTION}.v_scale"]


def test_experts_under_the_mxfp4_method(run):
    original = PEERS / "gpt-oss-original.safetensors"
    for left, status in ((["model.layers.*.self_attn", "lm_head"], 0), (["experts"], 1)):
        files = in_config({"quant_method": "mxfp4", "modules_to_not_convert": left})
        assert run("gpt-oss", files, original=original).status == status


def test_scales_of_inputs_and_of_the_kv_cache(run):
    scales = {f"{UP}.input_scale": 0, f"{ATTENTION}.k_proj.k_scale": np.nan, f"{ATTENTION}.v_proj.v_scale": 1}
    tensors = peer(MODELOPT) | {name: np.float32([value]) for name, value in scales.items()}
    result = run(tensors, {}, "--tensor", "*_scale")
    assert result.status == 1
    assert "positive: it is 0.0" in result.out and "positive: it is nan" in result.out
    assert "Finite and positive: 1 scale " in result.out


def test_a_scale_that_the_original_has_too(audit):
    before = {"a.k_scale": np.float32([1]), "a.output_scale": np.float32([-1])}
    after = before | {"a.k_scale": np.float32([0])}
    findings = audit(peer(CT) | after, peer("original") | before, include=["a.*"]).findings
    assert [finding.verdict for finding in findings] == ["damaged", "copied"]


def test_a_pattern_cannot_hang_the_audit(run, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    result = run(CT, compressed(ignore=["re:((.*)*)*!"]), *SOME)
    assert (result.status, "takes too long" in result.out) == (0, True)
    assert result.out.endswith("1 configuration.\n")


def test_the_summary_counts_what_was_left_unchecked(run):
    tensors = {key: array for key, array in peer(CT).items() if not key.startswith(UP)}
    result = run(tensors | {"extra": np.ones(3)}, in_config({"quant_method": "other"}))
    assert "Every" not in result.out
    assert result.out.splitlines()[-1] == (
        "Left unchecked: 1 tensor that only the original has, 1 array that the original lacks, "
        "1 configuration."
    )

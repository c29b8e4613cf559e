"""Serve a small random model of each causal architecture in transformers, and compare its logits.

    python benchmarks/peers/architectures.py [MODEL_TYPE ...]

Only names tell `quantize` what is a Linear. So a folder must compute what a plain folder of its decoded
weights does, or hold the same weights, or be refused, or come with a warning. Otherwise this exits with 1.
"""

import logging
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from serving import SCHEMES, expected_weights
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import refquant as rq
from refquant.checkpoints.quantize.job import quantize_checkpoint
from refquant.checkpoints.quantize.options import QuantizeOptions
from refquant.files import open_tensors

IN_EVERY_SCHEME = ("gpt_neox", "phi3", "qwen3_moe", "mixtral")
EVERY_SCHEME = (*SCHEMES, "int4_g128@compressed-tensors-0.21", "uint4_g128")
SMALL = {
    128: "hidden_size intermediate_size moe_intermediate_size shared_expert_intermediate_size ffn_dim "
    "n_inner decoder_ffn_dim encoder_ffn_dim dff d_inner max_position_embeddings word_embed_proj_dim",
    64: "vocab_size kv_lora_rank q_lora_rank",
    32: "head_dim time_step_rank mamba_dt_rank",
    16: "rotary_dim",
    4: "num_attention_heads num_key_value_heads decoder_attention_heads num_experts num_local_experts "
    "n_routed_experts",
    2: "num_hidden_layers num_experts_per_tok eos_token_id",
    1: "n_group topk_group decoder_layers first_k_dense_replace bos_token_id",
    0: "pad_token_id",
}
TOKENS = torch.arange(32)[None]
WRONG = "OTHER LOGITS"


def save_small(kind, folder):
    """Whether the sizes above make a small model that runs."""
    try:
        default = AutoConfig.for_model(kind)
        fields = {name: size for size, names in SMALL.items() for name in names.split()} | {
            "is_decoder": True
        }
        if hasattr(default, "qk_rope_head_dim"):
            del fields["head_dim"]
        settable = lambda name: not isinstance(getattr(type(default), name, None), property)  # noqa: E731
        config = AutoConfig.for_model(
            kind, **{name: size for name, size in fields.items() if hasattr(default, name) and settable(name)}
        )
        with torch.device("meta"):
            if AutoModelForCausalLM.from_config(config).num_parameters() > 12e6:
                return False
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config).to(torch.bfloat16).eval()
        model(TOKENS)
    except Exception:
        return False
    model.save_pretrained(folder)
    return True


def outcome_of(source, recipe):
    out, plain = source.with_name("served"), source.with_name("plain")
    settings = QuantizeOptions(recipe, layout="compressed-tensors", force=True)
    try:
        outcome = quantize_checkpoint(open_tensors(source), out, settings)
    except rq.RefquantError:
        return "refused by quantize"
    shutil.copytree(source, plain, dirs_exist_ok=True)
    original = rq.load(source)
    values = {row.name: expected_weights(original, row.name, recipe)[1] for row in outcome.tensors}
    rq.save(plain / "model.safetensors", original | values, metadata={"format": "pt"})
    dtype = torch.float32 if recipe.scale_format is None else torch.bfloat16
    theirs = AutoModelForCausalLM.from_pretrained(plain, dtype=dtype)(TOKENS).logits
    try:
        model = AutoModelForCausalLM.from_pretrained(out, dtype=dtype)
        ours = model(TOKENS).logits
    except (RuntimeError, AttributeError):
        return "refused by transformers"
    if ours.equal(theirs):
        return "the same logits"
    if any("misreads" in line for line in outcome.warnings):
        return "other logits, as warned"
    loaded = dict(model.named_parameters())
    expected = AutoModelForCausalLM.from_pretrained(plain, dtype=dtype).named_parameters()
    same = all(name in loaded and loaded[name].to(value.dtype).equal(value) for name, value in expected)
    return "the same weights, and other logits" if same else WRONG


def main():
    logging.disable()
    torch.set_grad_enabled(False)
    counts = Counter()
    for kind in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        with tempfile.TemporaryDirectory() as folder:
            if not save_small(kind, source := Path(folder, "source")):
                counts["-", "not built"] += 1
                continue
            for name in EVERY_SCHEME if kind in IN_EVERY_SCHEME else ("mxfp4", "fp8_row"):
                counts[name, outcome := outcome_of(source, rq.get_recipe(name))] += 1
                if outcome != "the same logits":
                    print(f"{kind} in {name}: {outcome}", flush=True)
    for (name, outcome), count in sorted(counts.items()):
        print(f"{count:4} {name}: {outcome}")
    return any(outcome == WRONG for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())

"""Write a model in each scheme of compressed-tensors, load it in transformers, and compare the weights.

    python benchmarks/peers/serving.py                    # a small Llama with random weights
    python benchmarks/peers/serving.py --model SmolLM2-135M-Instruct --text README.md --recipe nvfp4

It needs torch, transformers and compressed-tensors. It exits with 1 if any check fails.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from tiny import make_tiny
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaForCausalLM,
)

import refquant as rq
from refquant.checkpoints.amaxes import write_amaxes
from refquant.checkpoints.audit.job import AuditOptions, audit_checkpoint
from refquant.checkpoints.quantize.job import quantize_checkpoint
from refquant.checkpoints.quantize.options import QuantizeOptions
from refquant.files import open_tensors

FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3"))
SCHEMES = ("nvfp4", "mxfp4", "mxfp8_e4m3", "fp8_row", "fp8_128x128")
VARIANTS = (
    "nvfp4@compressed-tensors-0.21",
    "nvfp4@te-2.20-4over6",
    "nvfp4@mlx-0.32",
    "fp8_row@compressed-tensors-0.21",
    "fp8_128x128@deepgemm-2.6-ue8m0",
    "int4_g32",
    "uint4_g128",
    "int4_g128@compressed-tensors-0.21",
    "int4_g128@compressed-tensors-0.21-asym",
)


def expected_weights(original, name, recipe):
    """The recipe's values, and those that a loader gets by dividing by the stored global scale."""
    parent, _, own = name.removesuffix(".weight").rpartition(".")
    x, options = original[name], {}
    if recipe.global_scale:
        group = next((group for group in FUSED if own in group), (own,))
        options["amax"] = max(np.abs(original[f"{parent}.{m}.weight"].astype("f4")).max() for m in group)
    q = rq.quantize(x, recipe, **options)
    values = rq.dequantize(q)
    if not recipe.global_scale:
        return values, values
    divisor = 1 / q.global_scale if "S * g" in recipe.decode else q.global_scale
    return values, rq.decode(q.codes, "e2m1") * (rq.decode(q.scales, "e4m3") / divisor).repeat(16, -1)


def count_differing(loaded, values):
    if loaded.dtype == torch.bfloat16:
        values = values.astype(ml_dtypes.bfloat16).astype("f4")
    return int((loaded.detach().float().numpy().view("u4") != values.view("u4")).sum())


def calibrate(model, tokens, path):
    amaxes, hooks = {}, []
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            note = lambda _, x, name=name: amaxes.update({name: float(x[0].abs().max())})  # noqa: E731
            hooks.append(module.register_forward_pre_hook(note))
    result = model(tokens, labels=tokens)
    for hook in hooks:
        hook.remove()
    write_amaxes(path, amaxes, "max", force=True)
    return result


def check(source, out, recipe, tokens, reference, **options):
    settings = QuantizeOptions(recipe, layout="compressed-tensors", **options)
    outcome = quantize_checkpoint(open_tensors(source), out, settings)
    audit = audit_checkpoint(open_tensors(source), open_tensors(out), AuditOptions(recipe))
    # A loader rounds float32 scales to the model's type, so only a float32 model has them exactly.
    dtype = torch.float32 if recipe.scale_format is None else torch.bfloat16
    model, info = AutoModelForCausalLM.from_pretrained(out, dtype=dtype, output_loading_info=True)
    result = model(tokens, labels=tokens)  # the first call decodes the weights
    original, counts = rq.load(source), np.zeros(3, int)
    for row in outcome.tensors:
        loaded = model.get_parameter(row.name)
        counts += [
            *(count_differing(loaded, v) for v in expected_weights(original, row.name, recipe)),
            loaded.numel(),
        ]
    error = float((result.logits.float() - reference).norm() / reference.norm())
    passed = audit.passed and not counts[1] and not any(info.values()) and np.isfinite(error)
    print(
        f"{'ok  ' if passed else 'FAIL'} {recipe.name}{' with activations' * settings.activations}: "
        f"{counts[1]} of {counts[2]} weights differ from the layout's values "
        f"and {counts[0]} from the recipe's; "
        f"audit {'matches' if audit.passed else 'fails'}; logits off by {error:.1%}; "
        f"perplexity {float(result.loss.exp()):.2f}",
        *(f"{key}: {value}" for key, value in info.items() if value),
        flush=True,
    )
    shutil.rmtree(out)
    return passed


def own_layout_stops(source, out):
    quantize_checkpoint(open_tensors(source), out, QuantizeOptions(rq.get_recipe("fp8_row")))
    stopped = 0
    for loader in (AutoModelForCausalLM, LlamaForCausalLM):
        try:
            loader.from_pretrained(out)
        except ValueError as error:
            stopped += "quant_method" in str(error)
    print(f"{'ok  ' if stopped == 2 else 'FAIL'} our own layout stops {stopped} of 2 loaders")
    return stopped == 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model folder, in place of the small Llama")
    parser.add_argument("--text", type=Path, help="the text for --model's perplexity")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--recipe", action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder, tokens = Path(name), torch.arange(32)[None]
        source, out, calibration = arguments.model or folder / "tiny", folder / "out", folder / "amax.json"
        if not arguments.model:
            make_tiny(source, 32, 128, 256, 4, max_shard_size="70kB")  # which parts the fused projections
        if arguments.text:
            text = arguments.text.read_text()
            tokens = AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
            tokens = tokens[:, : arguments.tokens]
        result = calibrate(
            AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), tokens, calibration
        )
        print(f"original: perplexity {float(result.loss.exp()):.2f} on {tokens.numel()} tokens", flush=True)
        recipes = arguments.recipe or (SCHEMES if arguments.model else (*SCHEMES, *VARIANTS))
        passed = [check(source, out, rq.get_recipe(name), tokens, result.logits) for name in recipes]
        if not arguments.model:
            for name in SCHEMES:
                options = {"activations": True, "calibration": calibration if name == "nvfp4" else None}
                passed.append(check(source, out, rq.get_recipe(name), tokens, result.logits, **options))
            passed.append(
                check(source, out, rq.get_recipe("fp8_row"), tokens, result.logits, exclude=["*.o_proj.*"])
            )
            passed.append(own_layout_stops(source, out))
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())

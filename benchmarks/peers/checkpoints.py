"""Quantize a model with compressed-tensors and with ModelOpt, and audit what they wrote.

    python benchmarks/peers/checkpoints.py --model SmolLM2-135M-Instruct --out scratch
    python benchmarks/peers/checkpoints.py --tiny --out tests/data/checkpoints

It needs torch, transformers, accelerate, compressed-tensors 0.21 and nvidia-modelopt 0.49. `--tiny` starts
from a small Llama with random weights, and so remakes the checkpoints that the tests use.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tiny import make_tiny
from transformers import AutoModelForCausalLM

FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def fused_with(model, name):
    """The modules that inference engines fuse with this one, and that must share its global scale."""
    parent, _, own = name.rpartition(".")
    group = next((group for group in FUSED if own in group), (own,))
    return [model.get_submodule(f"{parent}.{member}") for member in group]


def compressed_tensors(source, scheme, out):
    """Min-max scales from the library's own functions, as llm-compressor sets them, then its compressor."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = load(source)
    apply_quantization_config(
        model, QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    )
    for name, module in model.named_modules():
        if not hasattr(module, "weight_scale"):
            continue
        arguments, g = module.quantization_scheme.weights, None
        if hasattr(module, "weight_global_scale"):
            g = min(generate_gparam(m.weight.min(), m.weight.max()) for m in fused_with(model, name))
            module.weight_global_scale.data.copy_(g)
        groups = module.weight.data.unflatten(1, (-1, arguments.group_size or module.in_features))
        scale, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, g)
        module.weight_scale.data.copy_(scale)
    ModelCompressor.from_pretrained_model(model).compress_model(model)
    tensors = {name: t.contiguous() for name, t in model.state_dict().items() if name != "lm_head.weight"}
    save_file(tensors, out, {"format": "pt"})


def modelopt(source, config, out):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    model = mtq.quantize(load(source), getattr(mtq, config), lambda m: m(torch.arange(8)[None]))
    with tempfile.TemporaryDirectory() as folder:
        export_hf_checkpoint(model, export_dir=folder)
        shutil.copyfile(Path(folder) / "model.safetensors", out)


def gpt_oss(out):
    """Random blocks in gpt-oss's layout, and the weights that transformers decodes them to."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    torch.manual_seed(0)
    packed, weights = {}, {}
    for name, rows in (("gate_up_proj", 96), ("down_proj", 64)):
        name = f"model.layers.0.mlp.experts.{name}"
        blocks = torch.randint(0, 256, (2, rows, 2, 16), dtype=torch.uint8)
        blocks[..., 0] |= 7  # a 6 in each block, so that quantizing the weights gives these scales again
        scales = torch.randint(117, 122, (2, rows, 2), dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        weights[name] = convert_moe_packed_tensors(blocks, scales)
    save_file(packed, out / "gpt-oss.safetensors")
    save_file(weights, out / "gpt-oss-original.safetensors")


def audit(source, quantized):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "audit.json"
        command = [sys.executable, "-m", "refquant", "audit", source, quantized, "--json", report]
        status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
        rows = [row for row in json.loads(report.read_text())["tensors"] if row["layout"]]
    verdicts = Counter(row["verdict"] for row in rows)
    everywhere = set.intersection(*(set(row["recipes"]) for row in rows))
    differing = sum((row["codes_differing"] or 0) + (row["scales_differing"] or 0) for row in rows)
    return f"exit {status}, {dict(verdicts)}, {differing} differing, in every tensor: {sorted(everywhere)}"


def flip_one_nibble(quantized, out):
    tensors = load_file(quantized)
    name = next(
        name for name in sorted(tensors) if name.endswith(("up_proj.weight", "up_proj.weight_packed"))
    )
    tensors[name].view(torch.uint8)[5, 7] ^= 0x0F
    save_file(tensors, out)


JOBS = {
    "compressed-tensors-nvfp4": (compressed_tensors, "NVFP4A16"),
    "compressed-tensors-mxfp4": (compressed_tensors, "MXFP4A16"),
    "compressed-tensors-mxfp8": (compressed_tensors, "MXFP8A16"),
    "compressed-tensors-fp8": (compressed_tensors, "FP8_DYNAMIC"),
    "modelopt-nvfp4": (modelopt, "W4A16_NVFP4_CFG"),
    "modelopt-mxfp4": (modelopt, "MXFP4_DEFAULT_CFG"),
    "modelopt-mxfp8": (modelopt, "MXFP8_DEFAULT_CFG"),
    "modelopt-fp8": (modelopt, "FP8_DEFAULT_CFG"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    origin = parser.add_mutually_exclusive_group(required=True)
    origin.add_argument("--model", type=Path, help="a bfloat16 model folder")
    origin.add_argument("--tiny", action="store_true", help="start from random weights")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = options.model or Path(scratch)
        if options.tiny:
            make_tiny(source, 8, 64, 64, 2)
            shutil.copyfile(source / "model.safetensors", options.out / "original.safetensors")
            gpt_oss(options.out)
        outputs = {name: options.out / f"{name}.safetensors" for name in options.only}
        for name, out in outputs.items():
            make, scheme = JOBS[name]
            if not out.exists():
                make(source, scheme, out)
        for name, out in outputs.items():
            print(f"{name}: {audit(source, out)}")
            flipped = Path(scratch) / ".flipped.safetensors"
            flip_one_nibble(out, flipped)
            print(f"{name}, one nibble flipped: {audit(source, flipped)}")


if __name__ == "__main__":
    main()

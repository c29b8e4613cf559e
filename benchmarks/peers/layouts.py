"""Record how compressed-tensors stores INT4 and FP8 blocks, and ModelOpt its fused experts.

    python benchmarks/peers/layouts.py tests/data/checkpoints

The weights are random. Each file NAME.safetensors has its original in NAME-original.safetensors.
"""

import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def compressed_tensors():
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    int4 = {"num_bits": 4, "type": "int", "strategy": "group"}
    fp8 = {"num_bits": 8, "type": "float"}
    cases = {
        "int4": ("pack-quantized", (1, 128), int4 | {"group_size": 128}),
        "asym": ("pack-quantized", (1, 128), int4 | {"group_size": 128, "symmetric": False}),
        "g32": ("pack-quantized", (1, 32), int4 | {"group_size": 32}),
        "block": ("float-quantized", (128, 128), fp8 | {"strategy": "block", "block_structure": [128, 128]}),
        "tensor": ("float-quantized", (128, 256), fp8 | {"strategy": "tensor"}),
    }
    original, stored = {}, {}
    for name, (form, (rows, columns), fields) in cases.items():
        x, arguments = (torch.randn(11, 256) * 0.02).bfloat16(), QuantizationArgs(**fields)
        blocks = x.reshape(-1, min(rows, 11), 256 // columns, columns)
        scale, zero_point = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments)
        if name == "tensor":
            scale, zero_point = scale.reshape(1), zero_point.reshape(1)
        state = {"weight": x, "weight_scale": scale.bfloat16(), "weight_zero_point": zero_point}
        scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
        made = BaseCompressor.get_value_from_registry(form).compress(state, scheme)
        original[f"{name}.weight"] = x
        stored |= {f"{name}.{key}": value.contiguous() for key, value in made.items()}
    return original, stored


def modelopt_experts():
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from transformers import GptOssConfig, GptOssForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 8}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = GptOssConfig(**sizes, **counts, num_local_experts=2, num_experts_per_tok=2)
    config.architectures = ["GptOssForCausalLM"]
    original, stored = {}, {}
    for name in ("NVFP4_DEFAULT_CFG", "FP8_DEFAULT_CFG"):
        model = GptOssForCausalLM(config).to(torch.bfloat16)
        before = {key: value.clone() for key, value in model.state_dict().items()}
        model = mtq.quantize(model, getattr(mtq, name), lambda m: m(torch.arange(8)[None]))
        with tempfile.TemporaryDirectory() as folder:
            export_hf_checkpoint(model, dtype=torch.bfloat16, export_dir=folder)
            after = load_file(Path(folder) / "model.safetensors")
        for source, target in ((before, original), (after, stored)):
            experts = {key.partition(".experts.")[2]: x for key, x in source.items() if ".experts." in key}
            target |= {f"{name.partition('_')[0].lower()}.{key}": x.clone() for key, x in experts.items()}
    return original, stored


def main(out):
    for name, make in (
        ("compressed-tensors-more", compressed_tensors),
        ("modelopt-experts", modelopt_experts),
    ):
        torch.manual_seed(0)
        original, stored = make()
        save_file(original, out / f"{name}-original.safetensors")
        save_file(stored, out / f"{name}.safetensors")
        print(name, {key: (x.dtype, *x.shape) for key, x in stored.items()}, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

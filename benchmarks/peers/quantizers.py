"""Recipes on `native` beside their own libraries' functions on the CPU. Part of `make peers`."""

import sys
import warnings
from functools import partial
from pathlib import Path

import gguf
import torch
from bitsandbytes.functional import quantize_4bit

import refquant as rq

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT), str(ROOT / "examples" / "adapters")]
import with_compressed_tensors  # noqa: E402
import with_onnxruntime  # noqa: E402

from benchmarks.measuring import compare, matrix  # noqa: E402


def main():
    warnings.simplefilter("ignore")
    x, half = matrix(4096), matrix(4096, "bfloat16")
    theirs = {
        f"{kind}@ggml-0.21": (x, partial(gguf.quantize, qtype=gguf.GGMLQuantizationType[kind.upper()]))
        for kind in ("q8_0", "q4_0", "q4_1")
    }
    theirs |= {
        "nf4@bitsandbytes-0.50": (
            x,
            lambda x: quantize_4bit(torch.from_numpy(x), blocksize=64, quant_type="nf4"),
        ),
        "int4_g128@compressed-tensors-0.21": (half, with_compressed_tensors.int4),
        "int4_g128@compressed-tensors-0.21-asym": (half, with_compressed_tensors.int4_asymmetric),
        "fp8_row@compressed-tensors-0.21": (half, with_compressed_tensors.fp8_row),
        "uint8_tensor@onnxruntime-1.32": (x, with_onnxruntime.uint8_tensor),
    }
    for recipe, (array, function) in theirs.items():
        calls = {
            "native": partial(rq.quantize, array, recipe, backend="native"),
            "library": partial(function, array),
        }
        compare(f"{recipe} from {array.dtype}", calls, [("native", "library")], 9)


if __name__ == "__main__":
    main()

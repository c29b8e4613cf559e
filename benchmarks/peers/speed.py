"""refquant beside a memory copy and other libraries, as medians of one run. Part of `make peers`."""

import sys
import warnings
from pathlib import Path

import gfloat
import ml_dtypes
import numpy as np
import torch
from gfloat.formats import format_info_mxfp4_e2m1
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

import refquant as rq

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from benchmarks.measuring import compare, matrix


def torchao_nvfp4(t):
    return nvfp4_quantize(t, 16, per_tensor_amax_to_scale(t.abs().max()))


def main():
    warnings.simplefilter("ignore")
    x, spare, half = matrix(4096), matrix(4096), matrix(4096, "bfloat16")
    t, block = torch.from_numpy(x), x[0, :32]

    def ours(recipe, array=x, backend="native", **options):
        return lambda: rq.quantize(array, recipe, backend=backend, **options)

    calls, pairs = {"np.copyto": lambda: np.copyto(spare, x), "x.copy": x.copy}, []
    for recipe in ("mxfp4", "mxfp8_e4m3", "nvfp4"):
        q, side = ours(recipe)(), rq.get_recipe(recipe).block[0]
        calls[recipe] = ours(recipe)
        pairs.append((recipe, "np.copyto"))
        for words, call, baseline in (
            ("bfloat16", ours(recipe, half), recipe),
            ("axis=0", ours(recipe, axis=0), recipe),
            ("squares", ours(recipe, block=(side, side)), recipe),
            ("dequantize", lambda q=q: rq.dequantize(q, backend="native"), "x.copy"),
        ):
            calls[f"{recipe} {words}"] = call
            pairs.append((f"{recipe} {words}", baseline))
    compare("native against a copy, 4096 x 4096 float32", calls, pairs, 31)

    compiled = torch.compile(torchao_nvfp4)
    calls = {
        "torchao mxfp4": lambda: to_mx(t, torch.float4_e2m1fn_x2, 32),
        "numpy mxfp4": ours("mxfp4", backend="numpy"),
        "native mxfp4": ours("mxfp4"),
        "torchao nvfp4": lambda: torchao_nvfp4(t),
        "torchao nvfp4, compiled": lambda: compiled(t),
        "numpy nvfp4": ours("nvfp4", backend="numpy"),
        "native nvfp4": ours("nvfp4"),
        "torch e4m3": lambda: t.to(torch.float8_e4m3fn),
        "ml_dtypes e4m3": lambda: x.astype(ml_dtypes.float8_e4m3fn),
        "native e4m3": lambda: rq.encode(x, "e4m3", backend="native"),
    }
    pairs = [(f"{b} {r}", f"torchao {r}") for b in ("native", "numpy") for r in ("mxfp4", "nvfp4")]
    pairs += [("native nvfp4", "torchao nvfp4, compiled")]
    pairs += [("native e4m3", "torch e4m3"), ("native e4m3", "ml_dtypes e4m3")]
    compare(f"against other libraries; torch has {torch.get_num_threads()} threads", calls, pairs, 11)

    def hundred(call):
        return lambda: [call() for _ in range(100)]

    calls = {
        "auto mxfp4": hundred(ours("mxfp4", block, "auto")),
        "auto nvfp4": hundred(ours("nvfp4", block[:16], "auto")),
        "gfloat mxfp4": hundred(
            lambda: gfloat.quantize_block(format_info_mxfp4_e2m1, block, gfloat.compute_scale_amax)
        ),
    }
    compare(
        "one block, 100 times", calls, [("auto mxfp4", "gfloat mxfp4"), ("auto nvfp4", "gfloat mxfp4")], 21
    )


if __name__ == "__main__":
    main()

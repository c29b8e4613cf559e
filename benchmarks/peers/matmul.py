"""`matmul` beside MMA-Sim, on one thread each: speed, and bits that differ. Part of `make peers`.

Importing MMA-Sim builds a C++ file, for which `ninja` must be on the PATH.
"""

import os
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from mmasim.amd import MFMA
from mmasim.nv_ptx import WGMMA, TCGen05MMABlockScale

import refquant as rq

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from benchmarks.measuring import medians

M, N, K = 128, 128, 512
TORCH_TYPES = {"e4m3": torch.float8_e4m3fn, "e8m0": torch.float8_e8m0fnu, "e2m1": torch.uint8}

# NVFP4's formats without its global scale, which no instruction sees.
NVFP4 = rq.Recipe("nvfp4 blocks", element="e2m1", block=16, scale_format="e4m3", scale_input="a / Q")

CASES = [
    ("h100", ml_dtypes.float8_e4m3fn, WGMMA("Hopper", "m64n128k32.f32.e4m3.e4m3")),
    ("h100", np.float16, WGMMA("Hopper", "m64n128k16.f32.f16.f16")),
    ("h100", ml_dtypes.bfloat16, WGMMA("Hopper", "m64n128k16.f32.bf16.bf16")),
    ("h100", np.float32, WGMMA("Hopper", "m64n128k8.f32.tf32.tf32")),
    (
        "b200",
        rq.get_recipe("mxfp8_e4m3"),
        TCGen05MMABlockScale("Blackwell", "m128n128k32.kind::mxf8f6f4.block32.f32.e4m3.e4m3.ue8m0"),
    ),
    (
        "b200",
        NVFP4,
        TCGen05MMABlockScale("Blackwell", "m128n128k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3"),
    ),
    ("cdna2", np.float16, MFMA("CDNA2", "f32_32x32x8f16")),
    ("cdna3", np.float16, MFMA("CDNA3", "f32_32x32x8_f16")),
]


def tensors(x):
    """An operand's elements, and its scales if it has any, each with K last."""
    if isinstance(x, np.ndarray):
        return [torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name))]
    parts = ((x.data, x.recipe.element), (x.scales, x.recipe.scale_format))
    return [torch.from_numpy(codes).view(TORCH_TYPES[fmt.name]) for codes, fmt in parts]


def simulated(instruction, a, b, c):
    """One instruction after another along K, each on all M x N results at once."""
    count, d = K // instruction.k, torch.from_numpy(c)
    left, right = (zip(*(t.chunk(count, -1) for t in tensors(x)), strict=True) for x in (a, b))
    for u, v in zip(left, right, strict=True):
        scales = (u[1], v[1].T) if len(u) > 1 else ()
        d = instruction(u[0], v[0].T, d, *scales)
    return d.numpy()


def compare(unit, kind, instruction):
    rng = np.random.default_rng(0)
    x, y, c = (
        np.ldexp(rng.standard_normal(shape, np.float32), rng.integers(-5, 6, shape, np.int32))
        for shape in ((M, K), (N, K), (M, N))
    )
    a, b = (rq.quantize(v, kind) if isinstance(kind, rq.Recipe) else v.astype(kind) for v in (x, y))
    calls = {
        "theirs": lambda: simulated(instruction, a, b, c),
        "native": lambda: rq.matmul(a, b, unit, addend=c, backend="native"),
        "numpy": lambda: rq.matmul(a, b, unit, addend=c, backend="numpy"),
    }
    theirs, *ours = (call().view(np.uint32) for call in calls.values())
    wrong, seconds = sum(int((d != theirs).sum()) for d in ours), medians(calls, 3, time.process_time)
    name = f"{unit} {kind.name if isinstance(kind, rq.Recipe) else np.dtype(kind).name}"
    speeds = "".join(f"{seconds['theirs'] / seconds[backend]:10.1f}" for backend in ("native", "numpy"))
    print(f"{name:22}{M * N * K / seconds['theirs']:12.1e}{speeds}{wrong:8}")
    return wrong


def main():
    torch.set_num_threads(1)
    os.environ["REFQUANT_THREADS"] = "1"
    print(f"{M} x {N} x {K} by CPU time: MMA-Sim's products a second, and how many times as fast we are")
    print(f"{'':22}{'MMA-Sim':>12}{'native':>10}{'numpy':>10}{'differ':>8}")
    return int(sum(compare(*case) for case in CASES) > 0)


if __name__ == "__main__":
    sys.exit(main())

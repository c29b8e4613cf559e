"""NVIDIA's own compiler on each distinct shape of kernel. `make cuda-matrix` does the rest."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import refquant as rq
from refquant.formats import FORMATS, Cast
from refquant_backends.cuda import sources, sweeps
from refquant_backends.cuda.module import OPTIONS, blackwell_options
from tests.cuda import host
from tests.helpers import BF16, ROOT
from tools import cuda_matrix

F16, F32, F64 = map(np.dtype, (np.float16, np.float32, np.float64))
MXFP8, MXFP4, NVFP4 = map(rq.get_recipe, ("mxfp8_e4m3", "mxfp4", "nvfp4"))
SEARCH = rq.get_recipe("nvfp4@te-2.20-4over6")

SHAPES = {
    "fp8 runs": sources.fused_quantizer(MXFP8, BF16, "runs", 32),
    "fp4 runs": sources.fused_quantizer(NVFP4, BF16, "runs", 16),
    "plain teams": sources.fused_quantizer(rq.get_recipe("nvfp4@compressed-tensors-0.21"), F16, "teams", 16),
    "fp8 teams": sources.fused_quantizer(rq.get_recipe("fp8_128x128"), F32, "teams", 32),
    "general": sources.general_quantizer(rq.get_recipe("mxfp6_e2m3"), F64),
    "dequantize": sources.dequantizer(NVFP4, BF16),
    "encode": sources.encoder(Cast(FORMATS["e5m2"]), F16),
    "decode": sources.decoder(FORMATS["int4"]),
    "amax": sources.reducer("finite_amax", BF16),
    "min_max": sources.reducer("min_max", F64),
    "histogram": sources.counter(F32),
    "scale": sources.scaler(F16, F16, "integer", True),
    "scale float64": sources.scaler(F64, F64, "e4m3", False),
    "sweeps": sweeps.source(),
    "zero points": sources.fused_quantizer(rq.get_recipe("q4_1@ggml-0.21"), F32, "runs", 32),
    "m in teams": sources.fused_quantizer(rq.get_recipe("q4_0@ggml-0.21"), BF16, "teams", 16),
    "fused search": sources.fused_quantizer(SEARCH, BF16, "runs", 16),
    "general search": sources.general_quantizer(SEARCH.replace(scale_input=["m / 6", "hi - lo"]), F32),
    "table": sources.dequantizer(rq.get_recipe("uint4_g128").replace(element="nf4"), F32),
    "transform": sources.transformer("+-" * 8, BF16),
    "dense": sources.dense_dequantizer(MXFP8, F16),
    "wide columns": sources.fused_quantizer(rq.get_recipe("mxfp6_e2m3"), BF16, "columns", 32),
    "fake": sources.fused_quantizer(NVFP4, BF16, "runs", 16, BF16),
    "stochastic": sources.general_quantizer(NVFP4.with_cast("stochastic"), BF16),
    "stochastic encode": sources.encoder(Cast(FORMATS["e4m3"], "stochastic"), F64),
    "fake columns": sources.fused_quantizer(NVFP4, F32, "columns", 16, F16),
}
# sm_100 is where the compiler finds float operations in the integer ones.
LATER = list(SHAPES)[list(SHAPES).index("zero points") :]


@pytest.mark.parametrize(
    ("shape", "architecture"),
    [(shape, each) for shape in SHAPES for each in ((100,) if shape in LATER else cuda_matrix.ARCHITECTURES)],
)
@pytest.mark.matrix(short=lambda shape, architecture: architecture == 90 and "runs" in shape)
@pytest.mark.sample(long=23)
def test_it_compiles_with_no_flush_fusion_or_spill(real_cupy, shape, architecture):
    """§3.1."""
    built = cuda_matrix.build(SHAPES[shape], architecture)
    assert f".target sm_{architecture}" in built.ptx and "0 bytes spill stores" in built.log
    assert cuda_matrix.audit(built, cuda_matrix.needs_stack(SHAPES[shape])) == []
    if shape != "sweeps" and "columns" not in shape:
        assert re.search(r"\b(ld|st)\.global\S*\.v4\.", built.ptx), "no 16-byte load or store"


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("x[0] = x[1] * x[2];", "mul.rn.ftz.f32"),
        ("x[0] = x[1] < x[2];", ".ftz.f32"),
        ("x[0] = __sinf(x[1]);", "sin.approx"),
        ("*(double *)x = fma(1.5, *(double *)x, 2.5);", "fma.rn.f64"),
        ("volatile float y[64]; y[threadIdx.x] = x[0]; x[1] = y[blockIdx.x];", "256 bytes stack frame"),
    ],
)
def test_the_audit_can_fail(real_cupy, body, found):
    built = cuda_matrix.build(f'extern "C" __global__ void planted(float *x) {{ {body} }}', 90)
    assert found in " ".join(cuda_matrix.audit(built))


def test_the_options_are_those_that_cupy_passes(real_cupy, monkeypatch):
    compiler, seen = real_cupy.cuda.compiler, []

    def compile_(self, options=(), log_stream=None):
        seen.append(options)
        raise InterruptedError

    # Everything that would ask the driver about the device.
    monkeypatch.setattr(compiler, "_get_arch", lambda: "90")
    monkeypatch.setattr(
        compiler, "_get_arch_for_options_for_nvrtc", lambda arch: (f"-arch=sm_{arch}", "cubin")
    )
    monkeypatch.setattr(compiler, "_preprocess", lambda *_: "")
    monkeypatch.setattr(compiler._NVRTCProgram, "compile", compile_)
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    with pytest.raises(InterruptedError):
        real_cupy._core.core.compile_with_cache("", OPTIONS, prepend_cupy_headers=False)
    assert seen == [cuda_matrix.cupy_options(90)]


@pytest.mark.parametrize(
    ("work", "recipe"),
    [(work, recipe) for work, budgets in cuda_matrix.BUDGETS.items() for recipe in budgets],
)
@pytest.mark.matrix(
    short=lambda work, recipe: (work, recipe) in (("quantize", "mxfp8_e4m3"), ("dequantize", "nvfp4"))
)
def test_instruction_budgets(real_cupy, work, recipe):
    total, integer = cuda_matrix.count_instructions(recipe, work=work)
    assert 1 < integer < total <= cuda_matrix.BUDGETS[work][recipe]


@pytest.mark.long
@pytest.mark.parametrize("architecture", [100, 120])
def test_blackwells_conversion_is_built_as_for_that_very_gpu(real_cupy, architecture):
    """CuPy names the plain architecture last. The machine code must be as with only the `a`."""
    text = sources.with_fp4_pairs(SHAPES["fp4 runs"])
    built = cuda_matrix.build(text, architecture, blackwell_options(architecture))
    assert f".target sm_{architecture}a" in built.ptx and cuda_matrix.audit(built) == []
    found, alone = (
        cuda_matrix.disassemble(each, "rq_quantize_runs")
        for each in (built, cuda_matrix.build(text, f"{architecture}a"))
    )
    assert found == alone
    assert sum(opcode.startswith("F2FP.SATFINITE.E2M1") for opcode in cuda_matrix.main_path(*found)) == 8


def test_the_counted_path_is_the_fast_one(real_cupy):
    path = cuda_matrix.main_path(
        *cuda_matrix.disassemble(cuda_matrix.build(SHAPES["fp8 runs"], 90), "rq_quantize_runs")
    )
    for start, count in (("LDG.E.128", 4), ("FMUL", 32), ("F2FP.SATFINITE.E4M3", 16), ("STG.E.128", 2)):
        assert sum(opcode.startswith(start) for opcode in path) == count


def test_the_source_is_ascii():
    """CuPy writes it to a file in the locale's encoding."""
    assert all(text.isascii() for text in SHAPES.values())


def test_the_manual_lists_every_device_only_instruction():
    text = "".join(SHAPES.values())
    strings = re.findall(r'(?:asm\(|RQ_FUSED\(\w+, |RQ_OPERATION\(\w+, )"([^"]+)"', text)
    used = set(re.findall(r"\b[a-z]+(?:\.\w+)+", " ".join(strings)))
    manual = (ROOT / "docs" / "gpu.md").read_text()
    assert len(used) >= 8 and [name for name in used if f"`{name}`" not in manual] == []


def test_the_fp8_and_fp4_twins_agree_with_nvidias_own(real_cupy, tmp_path):
    """NVIDIA's headers have a host version of each cvt instruction. A code depends on no other low bits."""
    import nvidia

    headers = [path for root in nvidia.__path__ for path in Path(root).glob("*/include")]
    if not any((path / "crt").is_dir() and (path / "nv").is_dir() for path in headers):
        pytest.skip("cuda_fp8.h needs nvidia-cuda-crt and nvidia-cuda-cccl; install the extra test-cuda")
    theirs = """#include <cuda_fp4.h>
    #include <cuda_fp8.h>
    unsigned theirs(float low, float high) {
      return __nv_cvt_float2_to_fp4x2({low, high}, __NV_E2M1, cudaRoundNearest);
    }
    unsigned theirs(float low, float high, bool e4m3) {
      return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, e4m3 ? __NV_E4M3 : __NV_E5M2);
    }"""
    ours = """unsigned theirs(float, float, bool), theirs(float, float);
    dim3 threadIdx, blockIdx, blockDim;
    int main() {
      rq_u32 wrong = 0, rests[] = {0, 1, 0xFFF};
      for (rq_u32 top = 0; top < 1 << 20; top++)
        for (rq_u32 rest : rests) {
          const rq_u32 low = top << 12 | rest, high = ~low;
          wrong += rq_fp4_pair(low, high) != theirs(rq_float(low), rq_float(high));
          wrong += rq_fp8_pair<RQ_E4M3>(low, high) != theirs(rq_float(low), rq_float(high), true);
          wrong += rq_fp8_pair<RQ_E5M2>(low, high) != theirs(rq_float(low), rq_float(high), false);
        }
      return wrong != 0;
    }"""
    (tmp_path / "theirs.cpp").write_text(theirs)
    (tmp_path / "ours.cpp").write_text(f'#include "shim.h"\n{sources.assemble("", "shortcuts.cuh")}{ours}')
    includes = [f"-I{path}" for path in (host.HERE, *headers)]
    subprocess.run(
        ["g++", "-std=c++17", "-O1", *includes, "theirs.cpp", "ours.cpp"], cwd=tmp_path, check=True
    )
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0

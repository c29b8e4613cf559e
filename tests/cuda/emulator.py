"""Tensor cores for the stand-in. For tests only.

The inline PTX of tools/mma.cu is read as text and replaced by calls to tensor_core.h, so the kernel's own
layout and operands are what is tested. The arithmetic is that of a record, so this shows nothing about a GPU.
"""

import re
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import refquant as rq
from refquant.accumulators import Input
from refquant.formats import FORMATS
from refquant_backends.kernels import render
from refquant_backends.kernels.products import Form, element_bytes, render_product
from tests.cuda import host, standin
from tools import cuda_matrix, tensor_cores

TYPES = {"f32": "float32", "tf32": "float32", "f16": "float16", "bf16": "bfloat16", **FORMATS}
# The records for mma.sync, for wgmma and a fast GEMM, and for another GEMM.
UNITS = {
    70: ("v100",),
    75: ("t4",),
    80: ("a100",),
    86: ("a100",),
    89: ("ada", "ada", "ada_promote128"),
    90: ("h100_mma_sync", "h100", "h100_promote128"),
    100: ("b200_mma_sync", "b200", "b200"),
    120: ("b200_f8f6f4", "b200", "b200"),
}

_ASM = re.compile(r'asm volatile\("([^"]*)"\s*:([^;]*)"memory"\);')
_LIST = r"\{([^}]*)\}"
_MMA = re.compile(
    rf"mma\.sync\.aligned\.m(8|16)n8k(\d+)\.row\.col\.(\w+)\.(\w+)\.(\w+)\.\3 {', '.join([_LIST] * 4)};"
)
_WGMMA = re.compile(
    r"wgmma\.fence\.sync\.aligned; "
    rf"wgmma\.mma_async\.sync\.aligned\.m(64)n8k(\d+)\.(\w+)\.(\w+)\.(\w+) {_LIST}, (%\d+), (%\d+), "
    r"1, 1, 1(?:, 0, 0)?; wgmma\.commit_group\.sync\.aligned; wgmma\.wait_group\.sync\.aligned 0;"
)


def translate(text, mma_unit, wgmma_unit=None):
    """The text for the shim. One with no tensor-core instruction is left as it is."""
    if "MULTIPLY" not in text:
        return text
    text = text.replace('asm volatile("fence.proxy.async;" ::: "memory");', "")
    (statement,) = _ASM.finditer(text)
    operands = re.findall(r'"\+?[rl]"\((\w+\[\d+\])\)', statement[2])
    m, k, *types = (found := _MMA.fullmatch(statement[1]) or _WGMMA.fullmatch(statement[1])).groups()[:5]
    d, a, b, *c = ([operands[int(n)] for n in re.findall(r"\d+", part)] for part in found.groups()[5:])
    if c:
        call = f"tc_mma({{{', '.join(a)}}}, {{{', '.join(b)}}}, tc_z);"
    else:
        call = f"tc_wgmma({a[0]}, {b[0]}, tc_z);"
    stores = " ".join(f"{register} = tc_z[{i}];" for i, register in enumerate(d))
    body = f"{{ unsigned tc_z[] = {{{', '.join(c[0] if c else d)}}}; {call} {stores} }}"

    result, left, right = TYPES[types[0]], Input(TYPES[types[1]]), Input(TYPES[types[2]])
    row = rq.get_accumulator(mma_unit if c else wgmma_unit).row_for(left, right, result)
    sizes = {"M": m, "K": k, "BYTES": element_bytes(left.element), "RESULT_BYTES": element_bytes(result)}
    return "\n".join(
        [
            '#pragma GCC optimize("O2")',  # a tile is a hundred dot products or more for each instruction
            render.source("arithmetic.h"),
            f"namespace unit {{\n{render_product(Form(row, left, right, result))}}}",
            *(f"#define TC_{name} {value}" for name, value in sizes.items()),
            (host.HERE / "tensor_core.h").read_text(),
            text.replace(statement[0], body),
        ]
    )


class FakeTensor:
    """As much of a torch tensor as a call of _scaled_mm needs."""

    def __init__(self, array, is_cuda=False):
        self.array, self.is_cuda = array, is_cuda

    def cuda(self):
        return FakeTensor(self.array, True)

    def cpu(self):
        return FakeTensor(self.array)

    def numpy(self):
        assert not self.is_cuda
        return self.array

    def view(self, dtype):
        return FakeTensor(self.array.view(dtype), self.is_cuda)

    def t(self):
        return FakeTensor(self.array.T, self.is_cuda)

    def __getitem__(self, index):
        return FakeTensor(self.array[index], self.is_cuda)


def fake_torch(fast, promoted):
    """A module whose _scaled_mm has these units, and refuses what torch's does."""

    def scaled_mm(a, b, scale_a, scale_b, *, out_dtype, use_fast_accum):
        assert all(x.is_cuda for x in (a, b, scale_a, scale_b)) and scale_a.array == scale_b.array == 1
        a, b = a.array, b.array
        assert a.flags.c_contiguous and b.flags.f_contiguous and not any(n % 16 for n in b.shape)
        assert not a.dtype == b.dtype == ml_dtypes.float8_e5m2
        unit = fast if use_fast_accum else promoted
        return FakeTensor(rq.matmul(a, b.T, unit, dtype=out_dtype, backend="numpy"), True)

    return SimpleNamespace(
        Tensor=FakeTensor,
        cuda=SimpleNamespace(is_available=lambda: True, is_initialized=lambda: False),
        float32=np.float32,
        float8_e4m3fn=ml_dtypes.float8_e4m3fn,
        float8_e5m2=ml_dtypes.float8_e5m2,
        from_numpy=FakeTensor,
        ones=lambda shape, dtype, device: FakeTensor(np.ones(shape, dtype), device == "cuda"),
        stack=lambda tensors: FakeTensor(np.stack([x.array for x in tensors]), True),
        _scaled_mm=scaled_mm,
    )


def equip(cupy, capability=90, units=None, edit=lambda text: text, put=setattr):
    """Give a stand-in the tensor cores of a GPU. `edit` plants a fault, and `put` is a fixture's setattr."""
    units = units or UNITS[capability]
    cupy.cuda.Device.compute_capability = str(capability)
    cupy.cuda.nvrtc.getVersion = lambda: (13, 0)
    cupy.machine.edit = lambda text: translate(edit(text), *units[:2])
    put(cuda_matrix, "build", lambda text, architecture: SimpleNamespace(cubin=text.encode()))


if __name__ == "__main__":  # a worker of tools/tensor_cores.py: the compute capability, then its task
    equip(standin.install(), int(sys.argv[1]))
    sys.modules["torch"] = None
    tensor_cores.serve(sys.argv[2])

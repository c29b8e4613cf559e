"""Ways to reach a GPU's tensor cores: an instruction of PTX in the kernel of mma.cu, or torch's FP8 GEMM.

Operands and results are unsigned bit patterns on the host.
"""

import importlib
import itertools
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

from refquant.arrays import to_host
from refquant_backends.cuda import device
from refquant_backends.cuda.module import OPTIONS
from tools import cuda_matrix

# By PTX's names.
DTYPES = {
    "f32": np.dtype(np.float32),
    "tf32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}


@dataclass(frozen=True)
class Route:
    """d = c + a b' for tiles of m x n, with K any multiple of k. The types are keys of DTYPES."""

    a: str
    b: str
    d: str
    m: int
    n: int
    k: int

    is_library = False  # a library takes no c, and may split K

    def why_unavailable(self):
        raise NotImplementedError

    def tiles(self, a, b, c):
        """[count, m, n] from [count, m, K], [count, n, K] and [count, m, n]."""
        raise NotImplementedError

    def matrices(self, a, b, c):
        """[M, N] from [M, K], [N, K] and [M, N]."""
        (rows, columns), m, n = c.shape, self.m, self.n
        down, across = -(-rows // m), -(-columns // n)
        a = np.pad(a, ((0, -rows % m), (0, 0))).reshape(down, m, -1).repeat(across, axis=0)
        b = np.tile(np.pad(b, ((0, -columns % n), (0, 0))).reshape(across, n, -1), (down, 1, 1))
        c = np.pad(c, ((0, -rows % m), (0, -columns % n))).reshape(down, m, across, n).swapaxes(1, 2)
        d = self.tiles(a, b, c.reshape(-1, m, n)).reshape(down, across, m, n)
        return d.swapaxes(1, 2).reshape(down * m, across * n)[:rows, :columns]

    def dots(self, a, b, c):
        """[count] from [count, K], [count, K] and [count]. Each tile takes n, in other rows."""
        count, m, n = len(c), self.m, self.n
        tile, column = np.divmod(np.arange(count), n)
        row, size = (column + tile) % m, -(-count // n)
        left, right = np.zeros((size, m, a.shape[1]), a.dtype), np.zeros((size, n, b.shape[1]), b.dtype)
        sums = np.zeros((size, m, n), c.dtype)
        left[tile, row], right[tile, column], sums[tile, row, column] = a, b, c
        return self.tiles(left, right, sums)[tile, row, column]


@dataclass(frozen=True)
class Instruction(Route):
    """wgmma if m is 64, and otherwise mma.sync."""

    def __str__(self):
        shape = f"m{self.m}n{self.n}k{self.k}"
        if self.is_wgmma:
            return f"wgmma.mma_async.sync.aligned.{shape}.{self.d}.{self.a}.{self.b}"
        return f"mma.sync.aligned.{shape}.row.col.{self.d}.{self.a}.{self.b}.{self.d}"

    @property
    def is_wgmma(self):
        return self.m == 64

    @property
    def threads(self):
        return 128 if self.is_wgmma else 32

    @property
    def words(self):
        return self.k * DTYPES[self.a].itemsize // 4

    def why_unavailable(self):
        """mma.sync takes FP8 from PTX 8.4, and with float16 results from PTX 8.7."""
        if DTYPES[self.a].itemsize > 1 or self.is_wgmma:
            return None
        needed = (12, 8) if self.d == "f16" else (12, 4)
        is_old = tuple(device.cupy().cuda.nvrtc.getVersion()) < needed
        return "it needs NVRTC {}.{}".format(*needed) if is_old else None

    def _statement(self):
        """The instruction as inline PTX."""
        d_count = (8 if self.m == 8 else 4) * DTYPES[self.d].itemsize // 4
        counts = {8: (2, 2), 16: (self.words // 2, self.words // 4), 64: (1, 1)}[self.m]
        numbers = itertools.count()
        d, a, b = (", ".join(f"%{next(numbers)}" for _ in range(count)) for count in (d_count, *counts))
        if self.is_wgmma:
            # Add to d, negate neither operand, and transpose neither where that is a choice. It is one
            # statement, so that the compiler cannot touch d before the wait.
            options = "1, 1, 1" + ", 0, 0" * (DTYPES[self.a].itemsize == 2)
            text = (
                f"wgmma.fence.sync.aligned; {self} {{{d}}}, {a}, {b}, {options}; "
                "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
            )
        else:
            text = f"{self} {{{d}}}, {{{a}}}, {{{b}}}, {{{d}}};"
        kind = "l" if self.is_wgmma else "r"
        written = ", ".join(f'"+r"(d[{i}])' for i in range(d_count))
        read = ", ".join(f'"{kind}"({x}[{i}])' for x, n in zip("ab", counts, strict=True) for i in range(n))
        return f'asm volatile("{text}" : {written} : {read} : "memory");'

    def source(self):
        macros = {"M": self.m, "WORDS": self.words, "THREADS": self.threads, "MULTIPLY": self._statement()}
        lines = [f"#define {name} {value}" for name, value in macros.items()]
        lines += [f"typedef unsigned {'short' if self.d == 'f16' else 'int'} result;"]
        return "\n".join([*lines, Path(__file__).with_name("mma.cu").read_text("ascii")])

    def tiles(self, a, b, c):
        left, right = (device.upload(np.ascontiguousarray(x).view(np.uint32)) for x in (a, b))
        sums, pitch = device.upload(c), left.shape[-1]
        if pitch % self.words:
            raise ValueError(f"K must be a multiple of {self.k}, not {a.shape[-1]}")
        _kernel(device.cupy(), self)((len(c),), (self.threads,), (left, right, np.int32(pitch), sums))
        return to_host(sums)


@cache
def _kernel(cupy, instruction):
    if not instruction.is_wgmma:
        return cupy.RawModule(code=instruction.source(), options=OPTIONS).get_function("chain")
    # wgmma needs the target sm_90a, for which CuPy has no option.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "chain.cubin"
        path.write_bytes(cuda_matrix.build(instruction.source(), "90a").cubin)
        return cupy.RawModule(path=str(path)).get_function("chain")


@dataclass(frozen=True)
class ScaledGemm(Route):
    """cuBLASLt's FP8 GEMM through torch, with scales of 1. Its c is always +0."""

    fast: bool

    is_library = True

    def __str__(self):
        return f"torch._scaled_mm({self.a}, {self.b}, use_fast_accum={self.fast})"

    def why_unavailable(self):
        try:
            torch = importlib.import_module("torch")
        except ImportError:
            return "there is no torch"
        return None if torch.cuda.is_available() else "torch has no CUDA"

    def tiles(self, a, b, c):
        torch = importlib.import_module("torch")
        left, right = (
            torch.from_numpy(np.ascontiguousarray(x)).cuda().view(getattr(torch, DTYPES[name].name))
            for x, name in ((a, self.a), (b, self.b))
        )
        one = torch.ones((), dtype=torch.float32, device="cuda")
        options = {"scale_a": one, "scale_b": one, "out_dtype": torch.float32, "use_fast_accum": self.fast}
        results = [torch._scaled_mm(left[i], right[i].t(), **options) for i in range(len(c))]
        return torch.stack(results).cpu().numpy().view(np.uint32)


_HALF = (("f16", "f16", "f32"), ("f16", "f16", "f16"))
_WIDE = (*_HALF, ("bf16", "bf16", "f32"), ("tf32", "tf32", "f32"))
_FP8_PAIRS = (("e4m3", "e4m3"), ("e5m2", "e5m2"), ("e4m3", "e5m2"))
_FP8 = tuple((a, b, d) for d in ("f32", "f16") for a, b in _FP8_PAIRS)
GEMM_SIDE = 128


def routes(capability):
    """Every route on a GPU whose compute capability is this, such as 90."""
    if capability < 80:
        shape = (16, 8, 8) if capability >= 75 else (8, 8, 4)
        return [Instruction(*types, *shape) for types in _HALF if capability >= 70]
    found = [
        Instruction(*types, m, 8, 32 // DTYPES[types[0]].itemsize)
        for m in ((16, 64) if capability == 90 else (16,))
        for types in (_WIDE + _FP8 if capability >= 89 else _WIDE)
    ]
    # cuBLASLt does not multiply e5m2 by e5m2.
    gemms = itertools.product((True, False), ("e4m3", "e5m2")) if capability >= 89 else ()
    return found + [ScaledGemm("e4m3", b, "f32", GEMM_SIDE, GEMM_SIDE, 32, fast) for fast, b in gemms]

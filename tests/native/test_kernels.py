"""What the conformance suite leaves to this backend: tiles, threads, users' formats and other compilers."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.formats import BASIC_ROUNDINGS
from refquant_backends.native import threads
from tests.helpers import BF16, DATA, ROOT, assert_same_bits, assert_same_tensor

pytestmark = pytest.mark.skipif(bool(registry.why_unavailable("native")), reason="needs a C compiler")

ODD_RECIPE = rq.get_recipe(DATA / "recipes" / "version1.toml")


def random_case(rng, dtype):
    """A tensor with odd extents and strides, and a block for it."""
    shape = [int(rng.choice([1, 2, 3, 17, 33])) for _ in range(rng.integers(0, 3))]
    shape.append(int(rng.choice([1, 3, 16, 31, 96, 256, 1025, 2048, 4101, 9000])))
    shape = [min(n, 3) if np.prod(shape) > 150_000 else n for n in shape[:-1]] + shape[-1:]
    x = (rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 6, shape)).astype(dtype)
    x.flat[rng.integers(x.size)] = rng.choice([1, np.nan, -np.inf])
    match rng.integers(6):
        case 0:
            x = np.asfortranarray(x)
        case 1:
            x = x[..., ::-1].repeat(2, 0)[::2][..., ::-1]
        case 2 if dtype != BF16:
            x = x.astype(x.dtype.newbyteorder())
        case 3:
            x = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    block = [int(rng.choice([1, 1, 2, 16, -1])) for _ in shape[:-1]]
    return x, (*block, int(rng.choice([1, 3, 16, 32, 128, 517, 1031, 5000, -1])))


def compare_random_cases(recipe, dtype, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        x, block = random_case(rng, np.dtype(dtype))
        expected = rq.quantize(x, recipe, block=block, backend="numpy")
        assert_same_tensor(rq.quantize(x, recipe, block=block, backend="native"), expected)
        values = rq.dequantize(expected, dtype=dtype, backend="numpy")
        assert_same_bits(rq.dequantize(expected, dtype=dtype, backend="native"), values)
        assert_same_bits(rq.encode(x, "e4m3", backend="native"), rq.encode(x, "e4m3", backend="numpy"))


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [("nvfp4", BF16), ("mxfp6_e3m2", np.float32), ("fp8_row", np.float64), (ODD_RECIPE, np.float16)],
    ids=["4 bits", "6 bits", "8 bits", "user's"],
)
@pytest.mark.matrix(short=lambda recipe: recipe in ("nvfp4", "fp8_row"))
def test_any_shape_stride_and_block_on_threads(recipe, dtype, monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "3")
    monkeypatch.setattr(threads, "_ELEMENTS_PER_THREAD", 1)
    compare_random_cases(recipe, dtype, 120)


@pytest.mark.long
def test_users_formats_at_the_edges_of_float32():
    """§1.7. Before its first use each kernel must also pass on every bfloat16 and its neighbours."""
    formats = [
        rq.Format("tiny", exponent_bits=4, mantissa_bits=3, bias=128, specials="ieee"),
        rq.Format("huge", exponent_bits=4, mantissa_bits=3, bias=-112, specials="fnuz"),
        rq.Format("e7m0", exponent_bits=7, mantissa_bits=0, bias=63, specials="fn"),
        rq.Format("ue3m2", exponent_bits=3, mantissa_bits=2, bias=3, specials="ieee", signed=False),
        rq.Format("uint8", exponent_bits=0, mantissa_bits=8, bias=135, signed=False),
        rq.Format("int2", exponent_bits=0, mantissa_bits=1, bias=-126),
    ]
    x = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    for fmt, rounding in zip(formats, BASIC_ROUNDINGS, strict=True):
        options = {"rounding": rounding, "saturate": False, "nan": "max"}
        codes = rq.encode(x, fmt, backend="numpy", **options)
        assert_same_bits(rq.encode(x, fmt, backend="native", **options), codes)
        assert_same_bits(rq.decode(codes, fmt, backend="native"), rq.decode(codes, fmt, backend="numpy"))


def test_a_refused_nan_is_found_in_any_thread_and_tail():
    for position in (0, 700_001, 2**20 + 2):
        x = np.ones(2**20 + 3, np.float32)
        x[position] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            rq.encode(x, "e2m1", backend="native")


@pytest.mark.parametrize("setting", ["0", "two", "-1"])
def test_a_bad_thread_count_is_named(setting, monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", setting)
    with pytest.raises(rq.RefquantError, match=f"REFQUANT_THREADS.*{setting}"):
        rq.encode(np.float32([1]), "e4m3", backend="native")


RELEASED = "compare_random_cases('nvfp4', np.float32, 60); compare_random_cases('mxfp6_e3m2', BF16, 30)"
EXTENDED = "compare_jobs(ROTATED, BF16, 40)"
FUSED = "compare_fused(at_random('mxfp4'), BF16, BF16, 20)"


def in_subprocess(*checks, **variables):
    imports = [
        f"from tests.native.{name} import *" for name in ("test_kernels", "test_recipes", "test_fused")
    ]
    code = "\n".join([*imports, *checks])
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.long
def test_with_clang():
    if not shutil.which("clang"):
        pytest.skip("needs clang")
    in_subprocess(RELEASED, EXTENDED, FUSED, CC="clang")


@pytest.mark.long
def test_a_search_and_a_transform_without_avx2():
    if platform.machine() != "x86_64":
        pytest.skip("only x86 has a second path")
    in_subprocess(EXTENDED, CC="cc -march=x86-64")


@pytest.mark.long
def test_no_stray_access_or_undefined_behaviour():
    asan = (
        shutil.which("gcc")
        and subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    )
    if not asan or not os.path.isabs(asan) or platform.system() != "Linux":  # noqa: PTH117
        pytest.skip("needs gcc's AddressSanitizer")
    in_subprocess(
        RELEASED,
        EXTENDED,
        FUSED,
        CC="gcc -fsanitize=address,undefined -fno-sanitize-recover=all",
        LD_PRELOAD=asan,
        ASAN_OPTIONS="detect_leaks=0",
    )

"""The C model, compiled as users compile it and held to standard golden sets."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

import refquant as rq
from refquant.formats import FORMATS, Cast
from refquant.golden.c_model import c_model_files
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests.helpers import DATA, bits, f32
from tests.vectors import schemes

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
ODD = rq.get_recipe(DATA / "recipes" / "version1.toml")
NVFP4 = rq.get_recipe("nvfp4")

# Each `run_*` applies one function to arrays of 64-bit arguments. An amax runs on from the result before.
HARNESS = r"""
#include "model.c"
#define EACH(name, call) void run_##name(rq_u64 **v, rq_u64 *out, int count) { \
  for (int i = 0; i < count; i++) out[i] = (rq_u64)(call); }
EACH(mul, rq_mul(v[0][i], v[1][i]))
EACH(div, rq_div(v[0][i], v[1][i]))
EACH(add, rq_add(v[0][i], v[1][i]))
#ifdef RQ_FACTORS
EACH(amax, rq_model_amax(v[1][i] ? out[i - 1] : 0, v[0][i]))
EACH(tensor_amax, rq_model_tensor_amax(i ? out[i - 1] : 0, v[0][i]))
EACH(global, rq_model_global(v[0][i]))
EACH(implied_amax, rq_model_implied_amax(v[0][i]))
EACH(scale, rq_model_scale(v[0][i], v[1][i], v[2][i]))
EACH(code, rq_model_code(v[0][i], v[1][i], v[2][i], v[3][i]))
EACH(value, rq_model_value(v[0][i], v[1][i], v[2][i], v[3][i]))
#else
EACH(encode, rq_model_encode(v[0][i]))
EACH(decode, rq_model_decode(v[0][i]))
#endif
"""

# Subnormal products and quotients, in a process that flushes them and rounds upward.
HOSTILE = r"""
#include <fenv.h>
#include <stdio.h>
#ifdef __SSE2__
#include <xmmintrin.h>
#endif
int rq_model_self_test(void);
unsigned rq_model_value(unsigned code, unsigned scale, unsigned g, unsigned A);
int main(void) {
  fesetround(FE_UPWARD);
#ifdef __SSE2__
  _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  printf("%d %08X", rq_model_self_test(), rq_model_value(1, 0x38, 0x00400001, 0));
}
"""


def write_model(folder, scheme, dtype="float32"):
    for name, text in c_model_files(make_signature(scheme, dtype=dtype, lanes=1)).items():
        (folder / name).write_text(text)


def compile_in(folder, compiler, *arguments, check=True):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    done = subprocess.run([compiler, *arguments], cwd=folder, capture_output=True, text=True)
    assert not check or (done.returncode, done.stderr) == (0, ""), done.stderr
    return done


def self_test(folder, compiler, *flags):
    compile_in(folder, compiler, *flags, "-DRQ_MODEL_MAIN", "model.c", "-o", "model")
    return subprocess.run([folder / "model"], capture_output=True, text=True)


def load(folder, scheme, dtype="float32"):
    """call(name, *arrays), on a model that was built with the flags most likely to fuse operations."""
    write_model(folder, scheme, dtype)
    (folder / "harness.c").write_text(HARNESS)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    compile_in(folder, "gcc", *STRICT, *flags, "harness.c", "-o", "model.so")
    library = ctypes.CDLL(str(folder / "model.so"))
    assert library.rq_model_self_test() == 0

    def call(name, *arguments):
        arrays = [np.array(a, np.uint64, order="C") for a in np.broadcast_arrays(*arguments)]
        pointers = (ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays))
        out = np.empty_like(arrays[0])
        getattr(library, f"run_{name}")(pointers, ctypes.c_void_p(out.ctypes.data), out.size)
        return out

    return call


def golden(scheme, op, dtype="float32"):
    found = list(batches(make_signature(scheme, op=op, dtype=dtype), "standard"))
    assert found
    return found


@pytest.mark.parametrize(
    ("cast", "dtype"),
    [
        (Cast(FORMATS["e2m1"], nan="max"), "bfloat16"),
        (Cast(FORMATS["e4m3"]), "float32"),
        (Cast(FORMATS["e4m3"], saturate=False), "float64"),
        (Cast(FORMATS["e5m2"], "toward_negative", saturate=False), "float16"),
        (Cast(FORMATS["e5m2fnuz"], "ties_away"), "float32"),
        (Cast(FORMATS["e8m0"], "toward_positive"), "float32"),
        (Cast(FORMATS["int8_q6"], "ties_zero"), "float32"),
        (Cast(schemes.FORMATS[4]), "float32"),
    ],
    ids=lambda value: value.format.name if isinstance(value, Cast) else value,
)
@pytest.mark.matrix(short=lambda dtype: dtype != "float32")
def test_a_cast_matches_its_golden_sets(tmp_path, cast, dtype):
    call = load(tmp_path, cast, dtype)
    for batch in golden(cast, "encode", dtype):
        np.testing.assert_array_equal(call("encode", batch.data["input"]), batch.data["codes"])
    for batch in golden(cast, "decode"):
        np.testing.assert_array_equal(call("decode", batch.data["codes"]), batch.data["values"])


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        ("mxfp4", "bfloat16"),
        ("mxfp8_e5m2_rceil", "float16"),
        ("mxint8", "bfloat16"),
        ("nvfp4", "float32"),
        ("fp8_row", "float32"),
        ("nvfp4@te-2.20", "float32"),
        ("nvfp4@compressed-tensors-0.21", "bfloat16"),
        (ODD, "float16"),
        (
            NVFP4.replace(name="A in the scale", scale_input="(a / A) * 448", amax_from_global="g * 2688"),
            "float32",
        ),
    ],
    ids=lambda value: getattr(value, "name", value),
)
@pytest.mark.matrix(short=lambda recipe: recipe in ("mxfp4", "nvfp4"))
def test_a_recipe_matches_its_golden_sets(tmp_path, recipe, dtype):
    recipe = rq.get_recipe(recipe)
    call = load(tmp_path, recipe, dtype)
    for batch in golden(recipe, "quantize", dtype):
        x, g, tensor_amax = (batch.data.get(name, 0) for name in ("input", "global", "tensor_amax"))
        if batch.amax is not None:
            assert batch.name.startswith("beyond") or call("tensor_amax", x.ravel())[-1] == bits(batch.amax)
            assert call("global", [bits(batch.amax)]) == g[0]
        amax = call("amax", x, np.arange(x.shape[1]))[:, -1:]
        scales = call("scale", amax, g, tensor_amax)
        np.testing.assert_array_equal(scales, batch.data["scales"])
        np.testing.assert_array_equal(call("code", x, scales, g, tensor_amax), batch.data["codes"])
    for batch in golden(recipe, "dequantize", dtype):
        codes, scales, g = (batch.data.get(name, 0) for name in ("codes", "scales", "global"))
        values = call("value", codes, scales, g, call("implied_amax", g))
        np.testing.assert_array_equal(values, batch.data["values"])


def test_the_integer_operations_are_the_processors(tmp_path):
    """§3.1, with short significands for ties, and every pair of the edges."""
    call, random = load(tmp_path, Cast(FORMATS["e2m1"])), np.random.default_rng(0)
    words = random.integers(0, 2**32, (2, 600_000), np.uint32)
    words &= np.uint32(0xFFFFFFFF) << random.integers(0, 24, words.shape, np.uint32)
    words[:, ::5] &= 0x80FFFFFF
    edges = np.uint32([0, 1, 2, 3, 0x7FFFFF, 0x800000, 0x3F000000, 0x3F7FFFFF, 0x3F800000, 0x3F800001])
    edges = np.r_[edges, np.uint32([0x40000000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FC00000])]
    edges = np.r_[edges, edges | 0x80000000]
    a, b = np.hstack([words, np.reshape(np.meshgrid(edges, edges), (2, -1))]).view(np.float32)
    finite = np.isfinite(a) & np.isfinite(b)
    u, v = np.abs(a[finite]), np.abs(b[finite])
    with np.errstate(all="ignore"):
        cases = [("mul", a, b, a * b), ("div", a, b, a / b), ("add", u, v, u + v)]
    for name, left, right, expected in cases:
        wanted = np.where(np.isnan(expected), 0x7FC00000, bits(expected))
        np.testing.assert_array_equal(call(name, bits(left), bits(right)), wanted)


def test_a_refused_nan_is_not_given_a_code(tmp_path):
    """§2.5."""
    call = load(tmp_path, Cast(FORMATS["e2m1"]))
    assert call("encode", bits(f32(0x7FC00000, 0xFF800001, 0xFF800000))).view(np.int64).tolist() == [
        -1,
        -1,
        15,
    ]


@pytest.mark.parametrize(
    "command",
    [
        "gcc -std=c99 -O3",
        "g++ -x c++ -O0",
        "clang -std=c11 -O2 -march=native",
        "clang++ -x c++ -std=c++11 -O1",
    ],
)
@pytest.mark.matrix(short=lambda command: command.startswith("gcc"))
def test_it_compiles_cleanly_and_passes_its_self_test(tmp_path, command):
    for scheme, dtype in ((ODD, "bfloat16"), (Cast(FORMATS["e5m2"]), "float64")):
        write_model(tmp_path, scheme, dtype)
        done = self_test(tmp_path, *command.split(), *STRICT)
        assert (done.returncode, done.stdout[:4]) == (0, "PASS")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast"])
@pytest.mark.matrix(short=lambda compiler: compiler == "gcc")
def test_it_refuses_fast_math(tmp_path, compiler, flag):
    write_model(tmp_path, Cast(FORMATS["e2m1"]))
    done = compile_in(tmp_path, compiler, flag, "-c", "model.c", check=False)
    assert done.returncode and "fast-math options change results" in done.stderr


def test_the_floating_point_mode_changes_nothing(tmp_path):
    """§3.1: 0.5 * (1 * g) is a subnormal tie here, and goes down to the even neighbour."""
    write_model(tmp_path, NVFP4)
    (tmp_path / "main.c").write_text(HOSTILE)
    compile_in(tmp_path, "gcc", "-O2", "-march=native", "main.c", "model.c", "-lm", "-o", "hostile")
    assert subprocess.check_output([tmp_path / "hostile"], text=True) == "0 00200000"


@pytest.mark.parametrize(
    ("scheme", "sound", "broken"),
    [
        (NVFP4, "}, RQ_TIES_EVEN, 1, RQ_KEEP, 0x40C00000", "}, RQ_TIES_AWAY, 1, RQ_KEEP, 0x40C00000"),
        (NVFP4, "0x43E00000u", "0x43E00001u"),
        (NVFP4, "return rq_mul(q, f[0]);", "return rq_mul(q & RQ_MAGNITUDE, f[0]);"),
        (Cast(FORMATS["e4m3"]), "}, RQ_TIES_EVEN, 1,", "}, RQ_TIES_AWAY, 1,"),
    ],
    ids=["ties", "global scale", "dequantize", "cast"],
)
def test_the_self_test_notices_a_change(tmp_path, scheme, sound, broken):
    text = c_model_files(make_signature(scheme, dtype="float32", lanes=1))["model.c"]
    assert sound in text
    (tmp_path / "model.c").write_text(text.replace(sound, broken))
    done = self_test(tmp_path, "gcc")
    assert (done.returncode, done.stdout[:4]) == (1, "FAIL")


def test_names_stay_text(tmp_path):
    name = '*/ "\n#error no\n`include "x" /* verilator ??/ \\ é\0'
    element = rq.Format(name, exponent_bits=2, mantissa_bits=1, bias=1)
    for scheme in (NVFP4.replace(name=name * 500, description=name, element=element), Cast(element)):
        for text in c_model_files(make_signature(scheme, dtype="float32", lanes=1)).values():
            assert text.isascii() and "#error no" not in text and "`include" not in text
        write_model(tmp_path, scheme)
        assert self_test(tmp_path, "gcc", "-std=c99", *STRICT).returncode == 0


@pytest.mark.parametrize(
    ("scheme", "dtype", "names"),
    [
        (NVFP4, "float16", "amax tensor_amax global implied_amax scale code value self_test"),
        (Cast(FORMATS["e4m3"]), "float64", "encode decode self_test"),
    ],
)
def test_the_imports_have_the_types_of_the_functions(tmp_path, scheme, dtype, names):
    """Verilator writes the prototypes, and C++ refuses a definition that disagrees with one."""
    write_model(tmp_path, scheme, dtype)
    assert re.findall(r"rq_model_(\w+)\(", (tmp_path / "model.svh").read_text()) == names.split()
    (tmp_path / "top.sv").write_text('module top;\n`include "model.svh"\nendmodule\n')
    compile_in(tmp_path, "verilator", "-Wall", "--cc", "--dpi-hdr-only", "--Mdir", ".", "top.sv")
    root = compile_in(tmp_path, "verilator", "--getenv", "VERILATOR_ROOT").stdout.strip()
    headers = [f"-I{root}/include/vltstd", "-include", "Vtop__Dpi.h"]
    compile_in(tmp_path, "g++", *headers, "-fsyntax-only", "-x", "c++", "model.c")


def test_the_command_writes_it_without_a_compiler(tmp_path, refquant, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    done = refquant("vectors", "nvfp4", "--level", "smoke", "--c-model", "--out", tmp_path)
    assert done.status == 0, done.err
    for name, text in c_model_files(make_signature(NVFP4, dtype="float32", lanes=1)).items():
        assert (tmp_path / name).read_text() == text


def test_stochastic_rounding_has_no_model():
    with pytest.raises(rq.RefquantError, match="stochastic"):
        c_model_files(make_signature(NVFP4.replace(rounding="stochastic"), dtype="float32", lanes=1))

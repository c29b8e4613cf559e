"""The C model, compiled as users compile it and held to standard golden sets."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

import refquant as rq
from refquant.floats import bits_of, float_dtype, narrow
from refquant.formats import FORMATS, Cast
from refquant.golden.c_model import c_model_files
from refquant.reference.trace import Trace
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests.helpers import DATA, bits, f32
from tests.native.recipes import hard_values, random_recipe
from tests.vectors import schemes

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
ODD = rq.get_recipe(DATA / "recipes" / "version1.toml")
NVFP4 = rq.get_recipe("nvfp4")
SHARED = "amax tensor_amax global implied_amax quantize_block quantize_given zero_point dequantize_block"

# Each `run_*` applies one function to arrays of 64-bit arguments. An amax runs on from the result before.
HARNESS = r"""
#include "model.c"
#define EACH(name, call) void run_##name(rq_u64 **v, rq_u64 *out, int count) { \
  for (int i = 0; i < count; i++) out[i] = (rq_u64)(call); }
EACH(mul, rq_mul(v[0][i], v[1][i]))
EACH(div, rq_div(v[0][i], v[1][i]))
EACH(add, rq_add(v[0][i], v[1][i]))
#if RQ_SIMPLE
EACH(amax, rq_model_amax(v[1][i] ? out[i - 1] : 0, v[0][i]))
EACH(tensor_amax, rq_model_tensor_amax(i ? out[i - 1] : 0, v[0][i]))
EACH(global, rq_model_global(v[0][i]))
EACH(implied_amax, rq_model_implied_amax(v[0][i]))
EACH(scale, rq_model_scale(v[0][i], v[1][i], v[2][i]))
EACH(code, rq_model_code(v[0][i], v[1][i], v[2][i], v[3][i]))
EACH(value, rq_model_value(v[0][i], v[1][i], v[2][i], v[3][i]))
#elif !defined(RQ_FACTORS)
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
    for name, text in c_model_files(make_signature(scheme, dtype=dtype)).items():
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


def build(folder, scheme, dtype):
    """A model that was built with the flags most likely to fuse operations."""
    write_model(folder, scheme, dtype)
    (folder / "harness.c").write_text(HARNESS)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    compile_in(folder, "gcc", *STRICT, *flags, "harness.c", "-o", "model.so")
    library = ctypes.CDLL(str(folder / "model.so"))
    assert library.rq_model_self_test() == 0
    return library


def load(folder, scheme, dtype="float32"):
    """call(name, *arrays), for the functions that take integers only."""
    library = build(folder, scheme, dtype)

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
        (Cast(FORMATS["nf4"], nan="zero"), "float32"),
        (Cast(rq.get_format("binary8p3se"), "to_odd", saturate=False), "float32"),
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
        ("int4_g128@compressed-tensors-0.21", "bfloat16"),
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
@pytest.mark.long
@pytest.mark.sample(long=5)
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


def by_block(library, name, *arguments, width=0):
    """One call for each row of the arguments: the results, the array of `width` written, and the zero points.

    A 2-D argument is passed as arrays, with their length after them unless it is the transform's.
    """
    function = getattr(library, f"rq_model_{name}")
    function.restype = ctypes.c_uint
    blocks = np.ascontiguousarray(arguments[0], np.uint32)
    count = [blocks.shape[1]] * (name != "transform")
    scalars = [np.broadcast_to(np.ravel(value), len(blocks)).tolist() for value in arguments[1:]]
    written, zero_points = np.zeros((len(blocks), width), np.uint32), np.zeros((len(blocks), 1), np.uint32)
    outputs = [written] * bool(width) + [zero_points] * (name == "quantize_block")
    results = [
        function(block.ctypes, *count, *map(ctypes.c_uint, own), *(output[row].ctypes for output in outputs))
        for row, (block, *own) in enumerate(zip(blocks, *scalars, strict=True))
    ]
    return np.array(results, np.uint32)[:, None], written, zero_points


def compare_blocks(library, recipe, x):
    """Each row of `x` is a block, and the reference's trace has what is expected of it."""
    run, lanes, same = Trace(recipe, x, output=x.dtype), x.shape[1], np.testing.assert_array_equal
    inputs = bits_of(x)
    if recipe.transform:
        size = len(recipe.transform)
        inputs = by_block(library, "transform", inputs.reshape(-1, size), width=size)[1].reshape(x.shape)
        same(inputs, bits_of(narrow(run["x"], x.dtype)))
    known = [bits(np.asarray(run[name], np.float32)) if recipe.global_scale else 0 for name in "gA"]

    def zero_points(run):
        return bits_of(run["zero_point"]) if recipe.zero_point else np.zeros((len(x), 1), int)

    scales, codes, found = by_block(library, "quantize_block", inputs, *known, width=lanes)
    same(scales, bits_of(run["scale"])), same(codes, run["codes"]), same(found, zero_points(run))
    values = by_block(library, "dequantize_block", codes, scales, found, *known, width=lanes)[1]
    same(values, bits_of(run["values"]))

    given = Trace(recipe, x, scales=run["scale"][::-1].copy())
    found = by_block(library, "zero_point", inputs, scales[::-1], *known)[0]
    marked, codes, _ = by_block(library, "quantize_given", inputs, scales[::-1], found, *known, width=lanes)
    same(marked, bits_of(given["scale"])), same(codes, given["codes"]), same(found, zero_points(given))


LATER = [
    ("q4_0@ggml-0.21", "float32"),
    ("q4_1@ggml-0.21", "bfloat16"),
    ("uint8_tensor", "float16"),
    ("nf4@bitsandbytes-0.50", "float32"),
    ("sbfp12_16@dmx-0.1.11", "float32"),
    ("nvfp4@te-2.20-4over6", "bfloat16"),
    ("nvfp4@te-2.20-row", "float32"),
    ("nvfp4@te-2.20-rht", "bfloat16"),
    (random_recipe(5), "float16"),
]


@pytest.mark.parametrize(("recipe", "dtype"), LATER, ids=lambda value: getattr(value, "name", value))
@pytest.mark.matrix(short=lambda recipe: recipe in ("uint8_tensor", "nvfp4@te-2.20-rht"))
def test_whole_blocks_match_the_reference(tmp_path, recipe, dtype):
    """§3.11, §3.13 to §3.18."""
    recipe, rng = rq.get_recipe(recipe), np.random.default_rng(0)
    library = build(tmp_path, recipe, dtype)
    for _ in range(8):
        x = hard_values(rng, (24, max(32, len(recipe.transform or ""))), float_dtype(dtype))
        x[1, 2], x[3, 4] = np.nan, -np.inf
        compare_blocks(library, recipe, x)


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
    # Of the other sign, and a few steps or binades away, so that most of a sum cancels.
    near = (bits(a) ^ 0x80000000) + random.integers(0, 4, a.size, np.uint32) * np.uint32(1 + 2**23)
    near -= random.integers(0, 4, a.size, np.uint32) * np.uint32(2**23)
    u, v = np.r_[a, a], np.r_[b, near.view(np.float32)]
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
    mixed = rq.get_recipe("q4_1@ggml-0.21").replace(rounding="ties_even")
    mixed = mixed.replace(
        element="nf4", scale_input=["m", "hi - lo"], error="abs(q - x)", transform="+--+-+++"
    )
    later = [(mixed, "float16")] if command.startswith("clang++") else []  # gcc builds those of other tests
    for scheme, dtype in ((ODD, "bfloat16"), (Cast(FORMATS["e5m2"]), "float64"), *later):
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
        ("q4_1@ggml-0.21", "*zero_point = k.zero;", "*zero_point = k.zero & 0x7FFF;"),
        ("nvfp4@te-2.20-4over6", "rq_less(error, least)) least", "!rq_less(least, error)) least"),
        ("nvfp4@te-2.20-rht", "^ rq_transform_sign(i)) >> 31", ") >> 31"),
    ],
    ids=["ties", "global scale", "dequantize", "cast", "zero point", "search", "transform"],
)
@pytest.mark.matrix(short=lambda scheme: not isinstance(scheme, str))
def test_the_self_test_notices_a_change(tmp_path, scheme, sound, broken):
    text = c_model_files(make_signature(scheme, dtype="float32"))["model.c"]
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
        (NVFP4, "float16", f"{SHARED} scale code value self_test"),
        (rq.get_recipe("uint4_g128").replace(transform="+-+-"), "float32", f"{SHARED} transform self_test"),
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
    for name, text in c_model_files(make_signature(NVFP4, dtype="float32")).items():
        assert (tmp_path / name).read_text() == text


def test_stochastic_rounding_has_no_model():
    with pytest.raises(rq.RefquantError, match="stochastic"):
        c_model_files(make_signature(NVFP4.replace(rounding="stochastic"), dtype="float32", lanes=1))

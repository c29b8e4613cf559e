"""Compiled matrix products against the reference, on every path: §7.3, §7.4, §7.5, §7.6, §7.7, §7.8, §7.9."""

import os
import platform
import shutil
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.accumulators import Accumulator, Input, get_accumulator
from refquant.errors import BackendError
from refquant.reference.matmul import matmul
from refquant_backends.kernels.products import Form, render_product
from refquant_backends.kernels.render import source
from refquant_backends.native import fastpaths, library, products, threads
from tests.helpers import BF16, ROOT, assert_same_bits
from tests.native.forms import random_form, random_job
from tests.products.cases import computed, groups, scaled

pytestmark = pytest.mark.skipif(bool(registry.why_unavailable("native")), reason="needs a C compiler")

GROUPS = groups()
E4M3 = ml_dtypes.float8_e4m3fn

# One for each path: a unit, and a dtype or a recipe for each operand. A kernel takes seconds to compile, so
# the tests that are not long keep to those of SHORT.
PATHS = {
    "int32 terms": ("h100", BF16, BF16),
    "groups": ("b200", "mxfp4", "mxfp4"),
    "epilogue": ("h100_promote128", "fp8_1x128", "fp8_128x128"),
    "late": ("cdna3", BF16, BF16),
    "exact": ("exact", np.float32, np.float32),
    "fp8": ("h100", E4M3, ml_dtypes.float8_e5m2),
    "scales": ("b200", "mxfp8_e4m3", "mxfp8_e5m2"),
    "nvfp4": ("b200", "nvfp4", "nvfp4"),
    "tf32": ("a100", np.float32, np.float32),
    "reorder": ("h100_mma_sync", E4M3, E4M3),
    "float64 terms": (Accumulator("wide", step=8, bits=40), np.float32, np.float32),
    "float64 groups": (Accumulator("wide", step=64, bits=24, group=32), "mxfp8_e4m3", "mxint8"),
    "two lanes": (get_accumulator("cdna3").table[1].replace(lanes=2), BF16, BF16),
    "short sums": ("cdna1", BF16, BF16),
    "tree": ("cdna2", BF16, BF16),
    "whole tree": ("pairwise", np.float32, np.float32),
    "rounded tree": (Accumulator("tree", kind="tree", step=7, rounding="toward_negative"), BF16, BF16),
    "fma": ("fma", np.float32, np.float32),
    "scalar": (Accumulator("wide", step=16, bits=100), np.float32, np.float32),
}
SHORT = ("int32 terms", "groups", "epilogue", "late", "exact")
on_every_path = pytest.mark.parametrize("path", PATHS)
short_paths = pytest.mark.matrix(short=lambda path: path in SHORT)


def assert_as_reference(a, b, unit, **options):
    assert_same_bits(*(rq.matmul(a, b, unit, backend=name, **options) for name in ("native", "numpy")))


def operands(path, x, y):
    """The arguments of `matmul` for these values."""
    unit, *kinds = PATHS[path]
    with np.errstate(all="ignore"):
        pairs = zip((x.astype(np.float32), y.astype(np.float32)), kinds, strict=True)
        a, b = (rq.quantize(v, k, backend="numpy") if isinstance(k, str) else v.astype(k) for v, k in pairs)
    return a, b, unit


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def compare_random_forms(seeds, jobs=8):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        form = random_form(rng)
        for job in (random_job(rng, form) for _ in range(jobs)):
            assert_same_bits(products.matmul(job), matmul(job))


@pytest.fixture
def on_threads(monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "3")
    monkeypatch.setattr(threads, "_ELEMENTS_PER_THREAD", 1)


@pytest.mark.parametrize("key", GROUPS)
@pytest.mark.matrix(short=lambda key: key.partition("@")[0].endswith(("/h100_bf16", "/cdna3_bf16")))
@pytest.mark.sample(long=18)
def test_the_recorded_bits(key):
    np.testing.assert_array_equal(computed(key, GROUPS[key], "native"), GROUPS[key]["d"])


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.matrix(short=lambda seed: seed == 0)
@pytest.mark.sample(long=8)
def test_random_records(seed, on_threads):
    compare_random_forms([seed])


@on_every_path
@short_paths
@pytest.mark.sample(short=1, long=7)
def test_ragged_matrices_and_stacks(path, on_threads):
    """Past a panel, a block and a chunk. A NaN, an infinity and a tiny row stay in their own results."""
    for left, right, length in (
        ((67,), (35,), 290),
        ((3,), (261,), 129),
        ((259,), (33,), 5),
        ((2, 1, 3), (37, 2), 70),
    ):
        x, y = normal(*left, length), normal(*right, length, seed=1)
        x[..., 1, length // 2], y[..., 1, -1], x[..., 2, :] = np.nan, np.inf, 2.0**-130
        assert_as_reference(*operands(path, x, y), addend=normal(right[-1]))


@pytest.mark.parametrize("path", ["int32 terms", "exact"])
def test_one_thread_takes_whole_blocks(path, monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "1")
    assert_as_reference(*operands(path, normal(258, 9), normal(263, 9)))


@pytest.mark.parametrize("dtype", [BF16, E4M3], ids=["bfloat16", "e4m3"])
@pytest.mark.matrix(short=lambda dtype: dtype == BF16)
def test_any_strides(dtype):
    x, y, c = normal(40, 150).astype(dtype), normal(70, 150).astype(dtype), normal(70, 40)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), dtype, offset=1).reshape(x.shape)
    for a, b, addend in (
        (np.asfortranarray(x), y[::-1, ::-1], c.T),
        (
            unaligned,
            y.repeat(2, 1)[:, ::2],
            np.frombuffer(b"\0" + c.tobytes(), "f4", offset=1).reshape(40, 70),
        ),
        (np.broadcast_to(x[:1], x.shape), np.broadcast_to(y[:, :1], y.shape), c[0, :, None]),
        (x[::2, None], np.broadcast_to(y[0], (20, 1, 150)), c[:20, :1, None].astype(">f4")),
        (x[:1, ::-3], y[:2, ::3], 1.5),
    ):
        assert_as_reference(a, b, "h100", addend=addend)


@on_every_path
@short_paths
@pytest.mark.sample(long=7)
def test_every_exponent_from_underflow_to_overflow(path):
    """Vector code holds for a range of E. Each result here has its own E, with and without a c near it."""
    rows, columns = np.arange(-150, 126)[:, None], np.r_[-140:-120:3, -3:4, 112:126:2][:, None]
    x, y = (np.ldexp(normal(len(e), 36) * 2.0 ** -(np.arange(36) % 5 * 6), e) for e in (rows, columns))
    with np.errstate(over="ignore"):
        near = np.ldexp(normal(len(x), len(y)), rows + columns.T + np.arange(len(y)) % 7 * 9 - 36)
    for addend in (None, near, -0.0):
        assert_as_reference(*operands(path, x, y), addend=addend)


@on_every_path
@short_paths
@pytest.mark.sample(long=7)
def test_the_largest_sums_that_a_window_holds(path):
    """Every significand is all ones, and every sign the same, so that no integer has a bit to spare."""
    sizes = np.tile([2 - 2.0**-n for n in (1, 2, 3, 7, 10, 23)], 2) * np.repeat([1, -1], 6)
    x = np.repeat(sizes[:, None], 64, axis=1)
    for length in (15, 16, 17, 32, 64):
        a, b, unit = operands(path, x[:, :length], np.tile(x[:, :length], (3, 1)))
        assert_as_reference(a, b, unit, addend=np.float32(2 - 2.0**-23) * np.sign(sizes[:, None], dtype="f4"))


def test_exact_sums_on_both_sides_of_53_bits():
    """1 + 2^-24 is a tie, which the last product decides, however far below it is."""
    small = np.ldexp(np.float32([[1], [-1]]), -np.arange(25, 100)).ravel()
    x = np.stack(np.broadcast_arrays(1, 2.0**-24, small, 0, 0), axis=-1).astype(np.float32)
    y = np.float32([[1, 1, 1, 0, 0], [1, 3, 1, 0, 0], [-1, -1, 1, 0, 0], [1, 1, 0, 0, 0]] * 8)
    for addend in (None, -1.0, 2.0**-120):
        assert_as_reference(x, y, "exact", addend=addend)


@pytest.mark.long
@pytest.mark.parametrize(
    "unit", [Accumulator("long", bits=43), "exact", "pairwise"], ids=["window", "exact", "tree"]
)
def test_the_longest_step_that_vectors_take_and_the_next(unit):
    form = Form(get_accumulator(unit), Input("float32"), Input("float32"))
    longest = fastpaths.fast_path(form).longest
    for length in (longest, longest + 1):
        x = np.concatenate([normal(1, length), np.full((1, length), 2 - 2.0**-23, np.float32)])
        assert_as_reference(x, x, unit)


@pytest.mark.long
def test_every_code_of_a_signed_p3109_format():
    """§1.8: its NaN is in the place of -0, and it has infinities too."""
    recipe = rq.get_recipe("fp8_tensor").replace(name="p3109", element="binary8p4se")
    a, b = (
        rq.QuantizedTensor.from_codes(codes, np.ones((1, 1), np.float32), recipe)
        for codes in (np.arange(256).reshape(256, 1), np.array([[0x40], [0xC1], [0], [0x7F]]))
    )
    assert_as_reference(a, b, Accumulator("any", step=8, bits=24, inputs=("binary8p4se",)))


@pytest.mark.long
def test_every_pair_of_scales():
    codes = np.random.default_rng(0).integers(0, 0x7F, (256, 32), np.uint8)
    scales = np.arange(256, dtype=np.uint8)[:, None]
    for element, mask in (("e4m3", 0xFF), ("e2m1", 0xF)):
        q = rq.QuantizedTensor.from_codes(codes & mask, scales, scaled(element, "e8m0", 32))
        assert_as_reference(q, q, "b200")


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.float16, BF16], ids=["float16", "bfloat16"])
def test_narrow_results(dtype):
    x, y = (np.ldexp(normal(n, 70), np.arange(n)[:, None] % 26 - 16) for n in (40, 37))
    assert_as_reference(*operands("epilogue", x, y), dtype=dtype, addend=normal(37).astype(dtype))
    assert_as_reference(
        x.astype(dtype), y.astype(dtype), "h100" if dtype == np.float16 else "fma", dtype=dtype
    )


def test_scratch_memory_does_not_grow_with_the_matrices():
    def extra(side, length):
        x = np.broadcast_to(BF16.type(1), (side, length))
        tracemalloc.start()
        size = rq.matmul(x, x, "h100", backend="native").nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - size

    extra(1, 1)
    assert max(extra(1024, 256), extra(64, 2**15)) < 2**20 * threads.thread_count()


def planted(monkeypatch, old, new):
    """Kernels from now on have `new` for `old` in their C."""

    def load(text, check):
        assert text.count(old) == 1
        return library.load(text.replace(old, new), check)

    monkeypatch.setattr(products, "load", load)
    monkeypatch.setattr(library.disk, "folder", lambda: None)  # a cached kernel is not checked again
    monkeypatch.setattr(products, "multiplier", products.multiplier.__wrapped__)


FAULTS = {
    "finding E": ("int32 terms", "rq_larger(tops[t], rq_c_exponents(c[t]))", "tops[t]"),
    "the range of E": ("int32 terms", "((top != held) & rq_is_live(largest))", "rq_all(0)"),
    "a stack's a": ("int32 terms", "rq_read(s.a + t % 2 * RQ_N)", "rq_read(s.a)"),
    "a strip's a": ("int32 terms", "s.a[plane * RQ_ROWS + row]", "s.a[plane * RQ_ROWS]"),
    "scalar code": (
        "int32 terms",
        "top - RQ_WINDOW : RQ_LEAST_PLACE",
        "top - RQ_WINDOW - 1 : RQ_LEAST_PLACE",
    ),
    "a short group": ("groups", "rq_imin(RQ_GROUP, count - i)", "rq_imin(RQ_GROUP, count - i) & ~1"),
    "the factors": ("epilogue", "RQ_WIDTH, span->run, b)", "RQ_WIDTH, 0, b)"),
    "promotion": ("epilogue", "if (RQ_PROMOTE && span->ends_chain)", "if (RQ_PROMOTE)"),
    "a late c": ("late", "rq_floor(rq_widen(kept, h)", "rq_trunc(rq_widen(kept, h)"),
    "the error bound": ("exact", "> 53 - RQ_HEADROOM - carries", "> 5300"),
    "a flush": ("tree", "return rq_flush_lanes(a * b, f);", "return a * b;"),
    "two roundings": (
        "fma",
        "c[t] = rq_finish_fma(rq_a_values(s, t), rq_b_values(s, t), c[t], rq_unit());",
        "c[t] += rq_a_values(s, t) * rq_b_values(s, t);",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.matrix(short=lambda fault: fault == "finding E")
def test_a_planted_fault_is_refused(fault, monkeypatch):
    path, old, new = FAULTS[fault]
    planted(monkeypatch, old, new)
    with pytest.raises(BackendError, match="other products than the reference"):
        rq.matmul(*operands(path, normal(1, 32), normal(1, 32)), backend="native")


@pytest.mark.long
@pytest.mark.parametrize("path", ["int32 terms", "groups", "epilogue", "late", "short sums", "tree", "fma"])
def test_ordinary_values_need_no_scalar_code(path, monkeypatch):
    """Results in doubt are left as NaN here. Zero blocks and zero rows are ordinary."""
    planted(monkeypatch, "if (rq_any(doubt)) rq_settle(", "if (0) rq_settle(")
    monkeypatch.setattr(products, "check_matmul", lambda *_: None)
    x, y = normal(33, 200), normal(40, 200)
    x[3], y[5, :64] = 0, 0
    assert_as_reference(*operands(path, x, y))


def test_products_that_the_reference_cannot_hold_are_refused():
    wide = Input("float32", rq.get_format("e4m3"), 16)
    with pytest.raises(BackendError, match="53 bits"):
        render_product(Form(get_accumulator("exact"), wide, wide))


@pytest.mark.long
@pytest.mark.parametrize("compiler", ["cc -std=c99 -x c", "c++ -std=c++11 -x c++"])
def test_the_scalar_code_is_strict_c_and_cxx(compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("needs a C++ compiler")
    for seed in range(12):
        text = source("arithmetic.h") + render_product(random_form(np.random.default_rng(seed)))
        command = [*compiler.split(), "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-"]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def in_subprocess(paths, **variables):
    code = (
        "from tests.native.test_products import *\n"
        "from tests.native.test_exact_dot import compare_random_products\n"
        f"for path in {paths!r}:\n"
        "    test_ragged_matrices_and_stacks(path, None)\n"
        "    test_every_exponent_from_underflow_to_overflow(path)\n"
        "compare_random_products(range(30))"
    )
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.long
@pytest.mark.parametrize(
    "compiler", ["clang", "cc -march=x86-64", "cc -march=x86-64 -U__SSE2__", "cc -march=haswell"]
)
@pytest.mark.sample(long=2)
def test_other_compilers_and_narrower_vectors(compiler):
    if compiler == "clang" and not shutil.which("clang"):
        pytest.skip("needs clang")
    macros = library.find_compiler().macros
    if "-march" in compiler and ("__AVX2__" if "haswell" in compiler else "__x86_64__") not in macros:
        compiler = "cc"  # this CPU cannot run that code
    in_subprocess(SHORT, CC=compiler)


@pytest.mark.long
def test_no_stray_access_or_undefined_behaviour():
    asan = (
        shutil.which("gcc")
        and subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    )
    if not asan or not os.path.isabs(asan) or platform.system() != "Linux":  # noqa: PTH117
        pytest.skip("needs gcc's AddressSanitizer")
    flags = "gcc -fsanitize=address,undefined -fno-sanitize-recover=all"
    in_subprocess(("groups", "reorder"), CC=flags, LD_PRELOAD=asan, ASAN_OPTIONS="detect_leaks=0")

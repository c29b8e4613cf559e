"""The public functions: what they accept, what they refuse, and what they leave alone."""

import ctypes
import ctypes.util
import platform
import re
import subprocess
import sys
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant import tiling
from tests.helpers import BF16, assert_same_bits, assert_same_tensor, bits, f32

X = np.linspace(-3, 3, 128, dtype=np.float32).reshape(2, 64)
SCALES = np.full((2, 2), 127, np.uint8)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: rq.encode(X, "e4m4"), ValueError, "'e4m4'; did you mean e4m3"),
        (lambda: rq.encode(X, 4), TypeError, "not 4"),
        (lambda: rq.encode(X, "e4m3", rounding="nearest"), ValueError, "'nearest'"),
        (lambda: rq.encode(X, "e4m3", saturate="false"), TypeError, "'false'"),
        (lambda: rq.encode(X, "e2m1", nan="zeros"), ValueError, "did you mean zero"),
        (lambda: rq.encode(X, "e4m3", backend="nativ"), ValueError, "did you mean native"),
        (lambda: rq.encode(X, "e4m3", backend=None), TypeError, "not None"),
        (lambda: rq.encode(np.arange(3), "e4m3"), TypeError, "int64"),
        (lambda: rq.encode(X.astype(complex), "e4m3"), TypeError, "complex128"),
        (lambda: rq.encode(["1"], "e4m3"), TypeError, "<U1"),
        (lambda: rq.encode([[1.0], [1.0, 2.0]], "e4m3"), ValueError, "cannot be read as an array"),
        (lambda: rq.encode([2**60 + 1], "e8m0"), ValueError, "too large to be exact"),
        (lambda: rq.encode(np.ma.array([1.0]), "e4m3"), TypeError, "masked"),
        (lambda: rq.encode(X, "e4m3", rounding="stochastic"), ValueError, "needs random_bits"),
        (lambda: rq.encode(X, "e4m3", random_width=3), ValueError, "no use"),
        (lambda: stochastic([4], 2), ValueError, "not 4"),
        (lambda: stochastic([1, 1], 2), ValueError, "shape (2,)"),
        (lambda: stochastic([1], 33), ValueError, "not 33"),
        (lambda: rq.decode([16], "e2m1"), ValueError, "not 16"),
        (lambda: rq.decode([-1], "int8"), ValueError, "not -1"),
        (lambda: rq.decode([1.0], "e2m1"), TypeError, "float64"),
        (lambda: rq.decode(np.zeros(1, ml_dtypes.float8_e5m2), "e4m3"), TypeError, "float8_e5m2"),
        (lambda: rq.quantize(X, "nvpf4"), ValueError, "did you mean nvfp4"),
        (lambda: rq.quantize(X, "e4m3"), ValueError, "a format, not a recipe"),
        (lambda: rq.quantize(X, "missing.toml"), ValueError, "missing.toml"),
        (lambda: rq.quantize(1.0, "mxfp4"), ValueError, "shape ()"),
        (lambda: rq.quantize(X, "mxfp4", axis=2), ValueError, "axis 2"),
        (lambda: rq.quantize(X, "mxfp4", axis=1.0), TypeError, "1.0"),
        (lambda: rq.quantize(X, "nvfp4_2d", axis=0), ValueError, "axis=0"),
        (lambda: rq.quantize(X[0], "nvfp4_2d"), ValueError, "(16, 16)"),
        (lambda: rq.quantize(X, "mxfp4", block=0), ValueError, "not 0"),
        (lambda: rq.quantize(X, "mxfp4", block=(2, -2)), ValueError, "(2, -2)"),
        (lambda: rq.quantize(X, "mxfp4", block=2.5), TypeError, "2.5"),
        (lambda: rq.quantize(X, "mxfp4", amax=2), ValueError, "amax=2 has no use"),
        (lambda: rq.quantize(X, "fp8_row", global_scale=2), ValueError, "global_scale=2 has no use"),
        (lambda: rq.quantize(X, "nvfp4", amax=1, global_scale=1), ValueError, "not both"),
        (lambda: rq.quantize(X, "nvfp4", amax=-1.5), ValueError, "-1.5"),
        (lambda: rq.quantize(X, "nvfp4", amax=1e39), ValueError, "1e+39"),
        (lambda: rq.quantize(X, "nvfp4", amax=[1, 2]), ValueError, "one number"),
        (lambda: rq.quantize(X, "nvfp4", amax="1"), TypeError, "'1'"),
        (lambda: rq.quantize(X, "mxfp4", scales=SCALES[:1]), ValueError, "(1, 2)"),
        (lambda: rq.quantize(X, "mxfp4", scales=np.ones((2, 2))), TypeError, "float64"),
        (lambda: rq.quantize(X, "nvfp4", scales=np.full((2, 4), 0x80)), ValueError, "0x80"),
        (lambda: rq.quantize(X, "fp8_row", scales=[[1.0], [-2.0]]), ValueError, "-2.0"),
        (lambda: rq.quantize(X, "fp8_row", scales=[[1.0], [np.inf]]), ValueError, "inf"),
        (lambda: rq.dequantize(X), TypeError, "QuantizedTensor"),
        (lambda: rq.fake_quantize(X, "mxfp4", dtype=np.int32), TypeError, "int32"),
        (lambda: rq.QuantizedTensor.from_codes([1], [1, 2], "mxfp4"), ValueError, "(2,)"),
        (lambda: rq.QuantizedTensor.from_codes([1], [1], "nvfp4"), ValueError, "needs a global_scale"),
        (lambda: rq.QuantizedTensor.from_codes([1], [1], "nvfp4", global_scale=-1.0), ValueError, "-1.0"),
        (lambda: rq.encode([2**60 + 2**59 - 1, 0.5], "e8m0"), ValueError, "too large to be exact"),
        (lambda: rq.quantize(X, "mxfp4", block=10**5000), ValueError, "a huge int"),
        (lambda: rq.encode(X, "e4m3", backend=np.zeros(2)), TypeError, "array"),
        (lambda: rq.pack(3, "e2m1"), ValueError, "at least one axis"),
        (lambda: rq.unpack([0], "e2m1", count=3), ValueError, "not 3"),
        (lambda: rq.swizzle([1, 2]), ValueError, "(2,)"),
        (lambda: rq.unswizzle(np.zeros(511, np.uint8), (2, 1)), ValueError, "not 511"),
    ],
)
def test_bad_input_names_the_value(call, kind, words):
    with pytest.raises(kind, match=re.escape(words)) as caught:
        call()
    assert isinstance(caught.value, rq.RefquantError)


def stochastic(random_bits, random_width, **options):
    return rq.encode(
        [1.0], "e2m1", rounding="stochastic", random_bits=random_bits, random_width=random_width, **options
    )


@pytest.mark.parametrize("g", [0, -1.0, np.nan, np.inf, 1e-46, 1e39, 1e38, 1e36, 1.3e35])
def test_global_scale_must_keep_every_product_finite(g):
    """§3.11: 6 * (448 * g) overflows from about 1.266e35."""
    with pytest.raises(rq.RefquantError, match="global_scale"):
        rq.quantize(X, "nvfp4", global_scale=g)


@pytest.mark.parametrize("amax", f32(0x7F7FFFFF, 0x00001500))
def test_own_global_scale_is_accepted_back(amax):
    x = np.array([amax, -amax / 3], np.float32)
    q = rq.quantize(x, "nvfp4")
    again = rq.quantize(x, "nvfp4", global_scale=q.global_scale)
    assert again.amax is None
    assert_same_bits(again.data, q.data)


def test_names_in_any_case_and_by_ml_dtypes():
    assert rq.get_format("E4M3") is rq.get_format("Float8_E4M3FN")
    assert rq.get_recipe("NVFP4") is rq.get_recipe("nvfp4")


def test_lists_scalars_and_ml_dtypes_codes():
    assert rq.encode([1, 2, 3], "e2m1").tolist() == [2, 4, 5]
    assert_same_bits(rq.encode(1.5, "e2m1"), np.array(3, np.uint8))
    assert_same_bits(rq.decode(3, "e2m1"), np.array(1.5, np.float32))
    assert rq.decode([], "e2m1").shape == (0,)
    assert rq.decode(np.array([1.5], ml_dtypes.float8_e4m3fn), "e4m3").tolist() == [1.5]


@pytest.mark.parametrize("shape", [(0,), (0, 32), (3, 0), (2, 0, 5)])
@pytest.mark.parametrize("recipe", ["mxfp4", "nvfp4", "fp8_tensor"])
def test_empty_arrays(shape, recipe, backend):
    """§3.2."""
    q = rq.quantize(np.empty(shape, np.float32), recipe, backend=backend)
    assert (q.codes.shape, q.scales.size) == (shape, 0)
    assert q.global_scale == (1 if recipe == "nvfp4" else None)
    assert rq.dequantize(q, backend=backend).shape == shape


def test_inputs_are_neither_changed_nor_shared(backend):
    x, scales = X.copy(), SCALES.copy()
    x[0, 0] = np.nan
    before = x.copy()
    x.flags.writeable = scales.flags.writeable = False
    q = rq.quantize(x, "mxfp4", scales=scales, backend=backend)
    assert q.scales.tolist() == [[255, 127], [127, 127]]
    assert not np.shares_memory(q.scales, scales)
    assert_same_bits(x, before)
    assert_same_bits(scales, SCALES)


@pytest.mark.parametrize("block", [(32,), (7,), (5, 3), (-1,), (-1, 1), (3, -1, 11), "tensor"])
@pytest.mark.parametrize("recipe", ["mxfp6_e2m3", "nvfp4"])
def test_the_size_of_a_piece_changes_nothing(block, recipe, monkeypatch):
    x = np.random.default_rng(1).standard_normal((5, 9, 75), np.float32)
    whole = rq.quantize(x, recipe, block=block, backend="numpy")
    values = rq.dequantize(whole, backend="numpy")
    monkeypatch.setattr(tiling.regions, "__defaults__", (None, 13))
    monkeypatch.setattr(tiling.pieces, "__defaults__", (13,))
    assert_same_tensor(rq.quantize(x, recipe, block=block, backend="numpy"), whole)
    assert_same_bits(rq.dequantize(whole, backend="numpy"), values)


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_numpy_error_state_does_not_matter(backend):
    x = f32(0x7F800001, 0x7F7FFFFF, 1, 0x80000000, 0xFF800000, 0x00400000).reshape(3, 2)
    for recipe in ("nvfp4", "mxfp4", "nvfp4@compressed-tensors-0.21"):
        expected = rq.fake_quantize(x, recipe, dtype=np.float16, backend=backend)
        with np.errstate(all="raise"):
            assert_same_bits(rq.fake_quantize(x, recipe, dtype=np.float16, backend=backend), expected)
            assert rq.encode(x, "e8m0", backend=backend).tolist() == [[255, 254], [0, 0], [255, 0]]


def test_stochastic_codes_dequantize_on_every_backend(backend):
    x = np.array([4.0, 0.625, 0.625], np.float32)
    q = rq.quantize(x, "mxfp4", rounding="stochastic", random_bits=[0, 2, 3], random_width=2)
    assert rq.dequantize(q, backend=backend).tolist() == [4.0, 0.5, 1.0]


@contextmanager
def cpu_mode(mxcsr_bits):
    """Set bits of x86's MXCSR, as another library might."""
    if (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"):
        pytest.skip("needs glibc's fenv_t on x86-64")
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    saved = (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    changed = (ctypes.c_uint32 * 8)(*saved[:7], saved[7] | mxcsr_bits)
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@pytest.mark.parametrize("mode", [0x8000, 0x0040, 0x2000, 0x4000, 0x6000])  # FTZ, DAZ; down, up, toward zero
def test_a_changed_cpu_mode_is_refused(mode, backend):
    x = f32(0x00400000)
    with cpu_mode(mode), pytest.raises(rq.RefquantError, match="flush subnormals"):
        rq.quantize(x, "mxfp8_e4m3", backend=backend)
    assert bits(rq.fake_quantize(x, "mxfp8_e4m3", backend=backend)).tolist() == [0x00400000]


def test_bfloat16_output_by_name_or_type():
    assert rq.fake_quantize(X, "mxfp4", dtype="bfloat16").dtype == BF16
    assert rq.fake_quantize(X, "mxfp4", dtype=ml_dtypes.bfloat16).dtype == BF16


def test_import_stays_light():
    heavy = "ml_dtypes", "typer", "rich", "torch", "cupy", "matplotlib", "dask", "refquant_backends"
    code = f"import sys, refquant; refquant.quantize([1.0], 'nvfp4'); print(sys.modules.keys() & {heavy})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_every_public_name_exists():
    assert all(hasattr(rq, name) for name in rq.__all__)


@pytest.mark.parametrize(("recipe", "element"), [("fp8_row", "int8"), ("fp8_row", "e5m2"), ("nvfp4", "e2m3")])
def test_plain_recipes_follow_a_changed_element(recipe, element):
    largest = rq.get_format(element).max
    q = rq.quantize([448 * largest], rq.get_recipe(recipe).replace(element=element))
    assert (rq.decode(q.codes, element)[0], rq.dequantize(q)[0]) == (largest, 448 * largest)


def test_another_rounding_goes_under_another_name():
    assert rq.quantize(X, "nvfp4", rounding="toward_zero").recipe.name == "nvfp4+toward_zero"
    assert rq.quantize(X, "nvfp4", rounding="ties_even").recipe is rq.get_recipe("nvfp4")


@pytest.mark.parametrize(
    "options", [{}, {"block": (3, 7)}, {"block": "tensor"}, {"scales": np.full((2, 4), 0x70)}]
)
def test_fake_quantize_in_slabs(options, backend, monkeypatch):
    expected = rq.dequantize(rq.quantize(X, "nvfp4", backend="numpy", **options))
    monkeypatch.setattr("refquant.backend._WHOLE", 0)
    monkeypatch.setattr("refquant.backend._SLAB", 40)
    assert_same_bits(rq.fake_quantize(X, "nvfp4", backend=backend, **options), expected)

"""Operands, addends and results of `matmul` that lie on the device, and stay there."""

import dataclasses
import re
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.backend import NumpyBackend
from refquant.errors import BackendError
from refquant.floats import FLOAT32, round_exact
from refquant.reference.dot import tensor_factor
from refquant_backends.cuda import factors, products
from refquant_backends.cuda.device import upload
from tests.cuda.cases import misaligned
from tests.cuda.test_products import A, B, D
from tests.helpers import BF16, assert_same_bits
from tools import cuda_matrix


def moved(x, names=("data", "scales", "global_scale", "amax")):
    """An array, or these parts of a tensor, on the device."""
    if not isinstance(x, rq.QuantizedTensor):
        return upload(x)
    parts = {name: getattr(x, name) for name in names}
    return dataclasses.replace(x, **{n: upload(np.asarray(v)) for n, v in parts.items() if v is not None})


def compare_on_device(cupy, given, host, unit, **options):
    """The same call with (a, b, addend) in either place. Gives how many scalars came to the host."""
    expected = rq.matmul(*host[:2], unit, addend=host[2], backend="numpy", **options)
    rq.matmul(*given[:2], unit, addend=given[2], **options)  # the first use of a kernel checks it
    sizes, get, copy = [], cupy.ndarray.get, cupy.ndarray.copy

    def copy_integers(array):
        assert array.dtype.kind == "u"
        return copy(array)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cupy.ndarray, "get", lambda array: (sizes.append(array.size), get(array))[1])
        patch.setattr(cupy.ndarray, "copy", copy_integers)
        found = rq.matmul(*given[:2], unit, addend=given[2], **options)
    assert set(sizes) <= {1} and found.flags.c_contiguous
    assert_same_bits(found.get(), expected)
    return len(sizes)


def swapped(x):
    return upload(x.byteswap()).view(x.dtype.newbyteorder())


def reversed_in_memory(x):
    return upload(np.flip(x).T).transpose()[(slice(None, None, -1),) * x.ndim]


def test_arrays_stay_on_the_device_however_they_lie(cupy, monkeypatch):
    for name, value in {"PRODUCTS_A_LAUNCH": 1, "FEWEST_RESULTS": 100}.items():
        monkeypatch.setattr(products, name, value)
    a, b = np.stack([A, A[::-1]])[:, None], np.stack([B, B[:, ::-1], -B])
    for shape in ((), (5, 1), (3, 1, 9), (2, 3, 5, 9)):
        c = np.array(np.random.default_rng(0).standard_normal(shape, np.float32))
        for put in (upload, partial(misaligned, offset=1), reversed_in_memory):
            assert compare_on_device(cupy, [put(a), put(b), put(c)], [a, b, c], "h100") == 0
    for given in ([upload(a), b, c], [a, upload(b), swapped(c)]):
        assert compare_on_device(cupy, given, [a, b, c], "h100") == 0
    tiny = np.float32([1e-45, -1e-40, 0, -0.0, np.inf])[:, None]
    for x, y in ((A[:, :0], B[:, :0]), (A, B[:0])):
        assert compare_on_device(cupy, [upload(x), upload(y), misaligned(tiny, 1)], [x, y, tiny], "h100") == 0


ROWS = rq.get_recipe("nvfp4@te-2.20-row")
# Recipes for a and b, a unit, and how many scalars come to the host.
QUANTIZED = {
    "float32 scales": ("fp8_1x128", "fp8_128x128", "h100_promote128", 0),
    "a g for each row": (ROWS, "nvfp4", "b200", 3),
    "blocks of two lengths": ("fp8_1x128", rq.get_recipe("fp8_row").replace(block=(2, 32)), "h100", 0),
    "16-bit scales": ("fp8_row@compressed-tensors-0.21", "q8_0@ggml-0.21", "exact", 0),
    "one scale": ("fp8_tensor", None, "exact", 0),
    "no epilogue": ("mxfp6_e2m3", "mxfp4", "b200", 0),
    "g divides": ("nvfp4@compressed-tensors-0.21", "nvfp4@te-2.20-2d", "b200", 4),
    "a constant": (rq.get_recipe("fp8_row").replace(decode="q * S / 3"), "fp8_row", "h100", 0),
}


@pytest.mark.parametrize("case", QUANTIZED)
@pytest.mark.matrix(short=lambda case: case == "float32 scales")
@pytest.mark.sample(long=2)
def test_quantized_operands_stay_on_the_device(cupy, case):
    *recipes, unit, scalars = QUANTIZED[case]
    rng = np.random.default_rng(0)
    x = [
        rng.standard_normal((*shape, 300)) * 2.0 ** rng.integers(-9, 9, (*shape, 1))
        for shape in ((2, 3), (130,))
    ]
    x[0][0, 0] *= 2.0**-120  # its float32 scales are subnormal
    a, b = (
        rq.quantize(values.astype(BF16), recipe, backend="numpy") if recipe else values.astype(BF16)
        for values, recipe in zip(x, recipes, strict=True)
    )
    dtype = np.float32 if case == "no epilogue" else BF16
    c = (rng.standard_normal(130) * (np.arange(130) % 2)).astype(dtype)
    assert compare_on_device(cupy, [moved(a), moved(b), moved(c)], [a, b, c], unit, dtype=dtype) == scalars
    if a.scales.itemsize > 1:
        odd = dataclasses.replace(moved(a), data=reversed_in_memory(a.data), scales=misaligned(a.scales, 1))
        compare_on_device(cupy, [odd, b, c], [a, b, c], unit, dtype=dtype)
    compare_on_device(cupy, [moved(a, ["data"]), b, c], [a, b, c], unit, dtype=dtype)


def rows_with(g, amax=None, recipe=ROWS):
    """A tensor with this g, and this A, for each row."""
    q = rq.quantize(np.resize(A, (len(g), 70)), ROWS, backend="numpy")
    g, amax = (x if x is None else np.float32(x)[:, None] for x in (g, amax))
    return dataclasses.replace(q, recipe=recipe, global_scale=g, amax=amax)


@pytest.mark.parametrize(
    "decode",
    ["q * S * A * (1 / 2688)", "q * S * g * g / A / 7 * A * Q / g", "q * S * A * 0x1.000002p0 * 0.5"],
)
@pytest.mark.matrix(short=lambda decode: False)
@pytest.mark.sample(long=1)
def test_each_rows_factor_is_rounded_once(cupy, decode):
    """§7.9, step 1. G may be subnormal, lie on a tie, or overflow."""
    rng = np.random.default_rng(0)
    g, amax = rng.integers(1, 0x7F800000, (2, 600), np.uint32).view(np.float32)
    amax[:200] = (np.arange(1, 201, dtype=np.uint32) * 1344).view(np.float32)
    q = rows_with(g, amax, ROWS.replace(decode=decode))
    expected = [round_exact(tensor_factor(q, (row,))) for row in range(600)]
    assert_same_bits(factors.factors(moved(q), 70).get(), np.float32([expected]))


def with_scale(q, **fields):
    return dataclasses.replace(q, **{name: np.float32(value) for name, value in fields.items()})


def quantized(recipe, **options):
    return rq.quantize(A, recipe, backend="numpy", **options)


E2M1_SCALES = rq.get_recipe("nvfp4").replace(scale_format="e2m1", zero_scale=None)
REFUSED = {
    "must be a QuantizedTensor": lambda: (A.astype(np.float64), B, None),
    "a of e2m1 must be from 0 to 15": lambda: (
        np.full((5, 70), 16, np.uint8).view(ml_dtypes.float4_e2m1fn),
        B,
        None,
    ),
    "a's scales of e2m1": lambda: (dataclasses.replace(quantized("nvfp4"), recipe=E2M1_SCALES), B, None),
    "do not run along K": lambda: (quantized("mxfp4", axis=0), B, None),
    "values of a table": lambda: (quantized("nf4_g64"), B, None),
    "factors is -1.0": lambda: (with_scale(quantized("nvfp4"), global_scale=-1), B, None),
    "factors is nan": lambda: (rows_with([1, 1], [1, np.nan]), quantized("nvfp4"), None),
    "factors is inf": lambda: (rows_with([1, 1e-40, -1]), quantized("nvfp4"), None),
    "factors is -2688.0": lambda: (rows_with([1, -1]), rq.quantize(A[:0], "nvfp4"), None),
    "S to multiply once": lambda: (
        rows_with([1], recipe=ROWS.replace(decode="q * A / S")),
        quantized("nvfp4"),
        None,
    ),
    "must divide the longer": lambda: (quantized("fp8_row", block=32), quantized("fp8_row", block=48), None),
    "the result's type": lambda: (A, B, D.astype(BF16)),
    "addend has shape \\(9, 5": lambda: (A, B, D.T),
    "addend has shape \\(1, 5": lambda: (A, B, D[None]),
}


@pytest.mark.parametrize("cause", REFUSED)
@pytest.mark.matrix(short=lambda cause: not re.search("nan|inf|once", cause))
def test_refusals_are_the_hosts(cupy, cause):
    a, b, c = REFUSED[cause]()
    with pytest.raises(rq.RefquantError, match=cause) as expected:
        rq.matmul(a, b, "b200", addend=c, backend="numpy")
    with pytest.raises(expected.type) as found:
        rq.matmul(moved(a), moved(b), "b200", addend=c if c is None else upload(c))
    assert str(found.value) == str(expected.value)


def test_any_other_backend_gets_host_arrays(cupy, monkeypatch):
    class Other(NumpyBackend):
        takes_device_arrays = True

        def matmul(self, job):
            parts = [job.addend, job.a.elements, job.a.factors, job.b.elements, job.b.factors]
            assert {type(part) for part in parts} == {np.ndarray} and job.a.tensor is job.b.tensor is None
            return super().matmul(job)

    q = quantized("fp8_row")
    expected = rq.matmul(q, q, "h100", addend=D[:, :5], backend="numpy")
    monkeypatch.setattr(registry, "get_backend", {"other": Other()}.get)
    found = rq.matmul(moved(q), moved(q), "h100", addend=upload(D[:, :5]), backend="other")
    assert_same_bits(found.get(), expected)


def test_an_addend_may_lie_on_another_device(cupy):
    with cupy.cuda.Device(1):
        c = upload(D)
    expected = rq.matmul(A, B, "h100", addend=D, backend="numpy")
    assert_same_bits(rq.matmul(upload(A), B, "h100", addend=c).get(), expected)
    assert_same_bits(rq.matmul(A, B, "h100", addend=c, backend="cupy"), expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [("run / runs_a_block", "run % 2"), ("*not_real = 1", ""), ("A_at ? *A_at", "0 ? 0")],
)
@pytest.mark.matrix(short=lambda old: False)
@pytest.mark.sample(long=1)
def test_wrong_factors_are_refused_before_first_use(cupy, old, new):
    assert old in factors.factors_text(ROWS, FLOAT32)
    cupy.machine.edit = lambda text: text.replace(old, new)
    with pytest.raises(BackendError, match="other factors than the reference, so it will not be used"):
        factors.factors(moved(rows_with([1, 2])), 70)


@pytest.mark.parametrize("architecture", cuda_matrix.ARCHITECTURES)
@pytest.mark.parametrize(("recipe", "dtype"), [(ROWS.name, FLOAT32), ("fp8_row", np.dtype(BF16))])
@pytest.mark.matrix(short=lambda recipe: False)
@pytest.mark.sample(long=1)
def test_the_factors_compile_and_nothing_flushes(real_cupy, recipe, dtype, architecture):
    built = cuda_matrix.build(factors.factors_text(rq.get_recipe(recipe), dtype), architecture)
    assert ".entry rq_factors(" in built.ptx and cuda_matrix.audit(built, stack=True) == []

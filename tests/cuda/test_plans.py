"""A plan is made once, and never serves another dtype, shape, stride, alignment, device or stream.

Each test makes one call, and then another that differs from it in one thing only.
"""

import gc
import weakref

import numpy as np
import pytest

import refquant as rq
from refquant_backends.cuda import module
from refquant_backends.cuda.device import upload
from tests.cuda.cases import misaligned
from tests.helpers import BF16, assert_same_bits, assert_same_tensor
from tests.reference.stimulus import noise

X = noise((64, 64), BF16, np.random.default_rng(0))
SQUARE = np.s_[:32, :32]


def compare(host, array, recipe="nvfp4", dtype=BF16, **options):
    """All three calls that have plans. Returns the results on the device."""
    expected = rq.quantize(host, recipe, backend="numpy", **options)
    values = rq.dequantize(expected, dtype=dtype, backend="numpy")
    q = rq.quantize(array, recipe, **options)
    results = rq.dequantize(q, dtype=dtype), rq.fake_quantize(array, recipe, dtype=dtype, **options)
    with array.device:
        assert_same_tensor(q.to_host(), expected)
        for found in results:
            assert_same_bits(found.get(), values)
    return q.data, *results


def test_a_second_call_plans_nothing(cupy, monkeypatch):
    compare(X, upload(X)), compare(X, upload(X), block=8)
    monkeypatch.delattr(module.Module, "prepare")
    compare(X[::-1], upload(X[::-1])), compare(-X, upload(-X), block=8)


@pytest.mark.long
def test_another_dtype(cupy):
    """The two 16-bit types have the same strides, as input, as output and as stored scales."""
    bits = X.view(np.uint16) & 0xBFFF
    for dtype in (BF16, np.float16):
        compare(bits.view(dtype), upload(bits.view(dtype)))
        compare(X, upload(X), dtype=dtype)
    recipe = rq.get_recipe("int4_g32").replace(scale_format="input")
    for dtype in (BF16, np.float16):
        q = rq.quantize(bits.view(dtype), recipe, backend="numpy")
        assert_same_bits(rq.dequantize(q, backend="cupy"), rq.dequantize(q, backend="numpy"))


def test_another_shape(cupy):
    for rows in (32, 64, 5):
        compare(X[:rows], upload(X)[:rows])


def test_other_strides(cupy):
    compare(X[SQUARE], upload(X[SQUARE]))
    compare(X[SQUARE], upload(X)[SQUARE])
    compare(X[SQUARE].T, upload(X[SQUARE]).transpose())


def test_another_alignment(cupy):
    for offset in (0, 16, 8, 2, 1):
        compare(X, misaligned(X, offset))


def test_another_device(cupy):
    compare(X, upload(X))
    first = [name for name, *_ in cupy.machine.launches]
    cupy.machine.launches.clear()
    with cupy.cuda.Device(1):
        array = upload(X)
    assert {result.device.id for result in compare(X, array)} == {1}
    assert cupy.machine.launches == [(name, 1, 0) for name in first]  # with the checks before first use


def test_another_stream(cupy):
    compare(X, upload(X))
    for _ in range(2):
        cupy.machine.launches.clear()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            compare(X, upload(X))
        assert {handle for *_, handle in cupy.machine.launches} == {stream.ptr}


def test_other_options(cupy):
    scales = np.flip(rq.quantize(X, "nvfp4", backend="numpy").scales)
    for options in (
        {},
        {"amax": 3},
        {"amax": 5},
        {"global_scale": 0.1},
        {"scales": scales},
        {"block": 8},
        {},
    ):
        compare(X, upload(X), **options)


@pytest.mark.long
def test_another_recipe_of_the_same_name(cupy):
    compare(X, upload(X))
    other = rq.get_recipe("nvfp4").replace(element_input="x / S")
    assert_same_tensor(rq.quantize(upload(X), other).to_host(), rq.quantize(X, other, backend="numpy"))


def test_results_are_new_and_a_plan_keeps_no_array_alive(cupy):
    array = upload(X)
    first, second = rq.quantize(array, "nvfp4"), rq.quantize(array, "nvfp4")
    held = [array, first.data, first.scales, first.amax, first.global_scale, *compare(X, array)]
    assert not {each.data.ptr for each in held} & {second.data.data.ptr, second.amax.data.ptr}
    held = [weakref.ref(each.memory) for each in held]
    del array, first
    gc.collect()
    assert not any(each() for each in held)

"""A plan is made once, and never serves another dtype, shape, stride, alignment, device or stream.

Each test makes one call, and then another that differs from it in one thing only.
"""

import gc
import weakref

import numpy as np
import pytest

import refquant as rq
from refquant import floats
from refquant.errors import BackendError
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
        {"global_scale": 5},
        {"amax": np.float32(5)},
        {"global_scale": 0.1},
        {"axis": 0, "amax": 5},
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


def test_a_number_that_is_changed_in_place(cupy):
    amax = np.array(3.0)
    for value in (3, 5):
        amax[...] = value
        compare(X, upload(X), amax=amax)


def test_a_file_that_has_changed(cupy, tmp_path):
    path = tmp_path / "mine.toml"
    for block in (16, 8):
        path.write_text(f'base = "nvfp4"\nblock = {block}\n')
        assert rq.quantize(upload(X), str(path)).block == (1, block)


@pytest.mark.parametrize("function", [rq.quantize, rq.fake_quantize])
def test_a_repeated_call_refuses_what_the_reference_does(cupy, function, monkeypatch):
    """Some of these options are equal to ones that have just passed."""
    array = upload(X)
    function(array, "nvfp4", axis=1, amax=1), function(array, "nvfp4", amax=0)
    for options in (
        {"axis": 1, "amax": True},
        {"axis": 1.0, "amax": 1},
        {"axis": 2},
        {"amax": -1.0},
        {"amax": np.nan},
        {"amax": 1e39},
        {"amax": "1"},
        {"amax": 1, "global_scale": 1},
        {"global_scale": 0},
        {"global_scale": 1e38},
        {"random_width": 8},
        {"recipe": "mxfp4", "amax": 1},
        {"recipe": "e2m1"},
        {"recipe": ["nvfp4"]},
        {"recipe": rq.get_recipe("nvfp4").with_cast("stochastic")},
    ):
        messages = set()
        for x in (X, array, array):
            with pytest.raises(rq.RefquantError) as error:
                function(x, **{"recipe": "nvfp4"} | options)
            messages.add((error.type, str(error.value)))
        assert len(messages) == 1
    monkeypatch.setattr(floats, "_PRODUCT", b"")  # as if this thread had begun to flush
    with pytest.raises(BackendError, match="flush subnormals"):
        function(array, "nvfp4", amax=0)


def test_results_are_new_and_a_plan_keeps_no_array_alive(cupy):
    array = upload(X)
    first, second = rq.quantize(array, "nvfp4"), rq.quantize(array, "nvfp4")
    held = [array, first.data, first.scales, first.amax, first.global_scale, *compare(X, array)]
    assert not {each.data.ptr for each in held} & {second.data.data.ptr, second.amax.data.ptr}
    assert first.amax.data.ptr % 256 == first.global_scale.data.ptr % 256 == 0  # as any new array
    held = [weakref.ref(each.memory) for each in held]
    del array, first
    gc.collect()
    assert not any(each() for each in held)

"""Stochastic rounding on the device (§2.7): its bits, and where its arrays lie."""

import numpy as np
import pytest

import refquant as rq
from refquant.arrays import on_device
from refquant.errors import BackendError
from refquant.formats import Cast
from refquant.options import check_job
from refquant.reference.casts import code_values
from refquant.registry import get_backend
from refquant_backends.cuda.device import upload
from tests.cuda.cases import lay_out, random_block
from tests.cuda.test_planted import plant
from tests.helpers import BF16, assert_same_bits, assert_same_tensor
from tests.native.recipes import hard_values
from tests.native.test_fused import HUGE, TINY, random_noise
from tests.reference.stimulus import noise

X = noise((6, 64), BF16, np.random.default_rng(0))
BITS = np.random.default_rng(1).integers(0, 256, X.shape, np.uint8)
CALLS = ((rq.encode, "e2m1", {"nan": "zero"}), (rq.quantize, "nvfp4", {}), (rq.fake_quantize, "nvfp4", {}))


def results(x, bits, width=8, **options):
    options |= {"rounding": "stochastic", "random_bits": bits, "random_width": width}
    return [function(x, scheme, **own, **options) for function, scheme, own in CALLS]


def assert_results(found, is_on_device):
    (codes, q, values), expected = found, results(X, BITS, backend="numpy")
    assert {on_device(each) for each in (codes, q.data, q.scales, q.amax, values)} == {is_on_device}
    assert_same_bits(codes.get() if is_on_device else codes, expected[0])
    assert_same_tensor(q.to_host(), expected[1])
    assert_same_bits(values.get() if is_on_device else values, expected[2])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("nvfp4", BF16),
        ("uint4_g128", np.float16),
        ("mxfp4@modelopt-0.49", np.float64),
        ("mxfp6_e2m3", np.float32),
        ("nvfp4@te-2.20-rht", BF16),
        ("nvfp4@te-2.20-row", BF16),
    ],
)
@pytest.mark.matrix(short=lambda name: name == "nvfp4")
@pytest.mark.sample(long=2)
def test_any_view_block_and_noise(cupy, name, dtype):
    rng, recipe = np.random.default_rng(0), rq.get_recipe(name).with_cast("stochastic")
    run = len(recipe.transform or "+")
    for _ in range(30):
        rows = [int(rng.choice([1, 2, 5])) for _ in range(rng.integers(3))]
        x = hard_values(rng, (*rows, -(-int(rng.choice([1, 7, 24, 33, 96])) // run) * run), np.dtype(dtype))
        random, block = random_noise(rng, x.shape), random_block(rng, x.ndim)
        options = {"block": block[-1 if recipe.has_row_global else 0 :], "random_width": random.width}
        expected = rq.quantize(x, recipe, random_bits=random.bits, backend="numpy", **options)
        bits = (
            random.bits if rng.integers(3) == 0 else lay_out(rng, random.bits.astype(random.bits.dtype.name))
        )
        array, options = lay_out(rng, x), options | {"random_bits": bits, "backend": "cupy"}
        assert_same_tensor(rq.quantize(array, recipe, **options).to_host(), expected)
        assert_same_bits(
            rq.fake_quantize(array, recipe, **options).get(), rq.dequantize(expected, backend="numpy")
        )


@pytest.mark.parametrize(
    ("fmt", "dtype"),
    [
        ("e4m3", np.float64),
        ("e5m2", np.float32),
        ("e8m0", np.float32),
        (TINY, np.float32),
        (HUGE, np.float64),
    ],
    ids=lambda value: getattr(value, "name", None),
)
@pytest.mark.matrix(short=lambda fmt: fmt == "e4m3")
@pytest.mark.sample(long=2)
def test_r_at_and_below_each_threshold(cupy, fmt, dtype):
    """x goes up from the least r for which f + r / 2**n >= 1. Some f have bits far below 2**-32."""
    fmt, rng = rq.get_format(fmt), np.random.default_rng(0)
    values = code_values(fmt).astype(np.float64)
    grid = np.unique(np.abs(values[np.isfinite(values)]))
    low, high = grid[:-1].repeat(61), grid[1:].repeat(61)
    x = low + (high - low) * rng.random(low.size) / 2.0 ** rng.choice([0, 9, 24, 31, 33, 70], low.size)
    x = np.minimum(x.astype(dtype), np.nextafter(high.astype(dtype), dtype(0)))
    signs = rng.choice([-1, 1] if fmt.signed else [1], x.size).astype(dtype)
    for width in (1, 8, 24, 32):
        least = 2**width - np.floor((x - low) / (high - low) * 2**width).astype(np.int64)
        options = {"rounding": "stochastic", "random_width": width, "saturate": False, "backend": "cupy"}
        for r in (np.minimum(least, 2**width - 1), least - 1):
            codes = rq.encode(upload(x * signs), fmt, random_bits=upload(r), **options).get()
            assert np.array_equal(values[codes], np.where(r >= least, high, low) * signs)


def test_on_cupy_results_lie_beside_x_and_nothing_comes_down(cupy):
    for bits in (BITS, upload(BITS)):
        assert_results(results(X, bits, backend="cupy"), is_on_device=False)
        cupy.machine.downloads = 0
        found = results(upload(X), bits, backend="cupy")
        assert cupy.machine.downloads == 0
        assert_results(found, is_on_device=True)


def test_auto_gives_numpy_arrays_as_it_always_has(cupy):
    for backend in ("auto", "numpy"):
        for x in (X, upload(X)):
            assert_results(results(x, upload(BITS), backend=backend), is_on_device=False)


def test_empty_and_scalar_arrays(cupy):
    found = results(upload(X[:0]), upload(BITS[:0]), backend="cupy")
    assert [each.shape for each in found] == [(0, 64)] * 3
    options = {"rounding": "stochastic", "random_width": 1, "nan": "zero", "backend": "cupy"}
    x = upload(np.array(5, BF16))
    assert [int(rq.encode(x, "e2m1", random_bits=r, **options)) for r in (0, upload(np.array(1)))] == [6, 7]


@pytest.mark.parametrize("bits", [BITS[1:], BITS.astype(np.int32) + 1, BITS.view(np.int8), X])
def test_bad_bits_get_the_references_error(cupy, bits):
    with pytest.raises(rq.RefquantError) as expected:
        results(X, bits, backend="numpy")
    with pytest.raises(expected.type) as found:
        results(upload(X), upload(bits), backend="cupy")
    assert str(found.value) == str(expected.value)


def test_other_refusals(cupy):
    with cupy.cuda.Device(1):
        options = {
            "rounding": "stochastic",
            "random_bits": upload(BITS),
            "random_width": 8,
            "backend": "cupy",
        }
    for function, scheme, own in CALLS:
        with pytest.raises(rq.RefquantError, match="different GPUs, 0 and 1"):
            function(upload(X), scheme, **own, **options)
    with pytest.raises(BackendError, match="needs random numbers"):
        get_backend("cupy").quantize(X, check_job(X.shape, "nvfp4", rounding="stochastic"))
    with pytest.raises(BackendError, match="needs random numbers"):
        get_backend("cupy").encode(X, Cast(rq.get_format("e2m1"), "stochastic", nan="zero"))


@pytest.mark.long
@pytest.mark.parametrize(("function", "scheme", "own"), CALLS[:2], ids=["encode", "quantize"])
def test_a_kernel_that_takes_other_random_bits_is_refused(cupy, function, scheme, own):
    plant(cupy, "(index) * noise_size", "(index) / 2 * noise_size", only_in="RQ_NEIGHBOUR")
    with pytest.raises(BackendError, match="will not be used"):
        function(X, scheme, rounding="stochastic", random_bits=BITS, random_width=8, backend="cupy", **own)

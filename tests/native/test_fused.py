"""Stochastic rounding, fake_quantize in one pass, the caller's scales, and the shorter casts of casts.h."""

import tracemalloc

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.backend import NumpyBackend
from refquant.errors import BackendError
from refquant.floats import FLOAT32
from refquant.reference import tensors
from refquant.reference.casts import Noise, code_values
from refquant_backends.native import NativeBackend, operations, threads
from tests.helpers import BF16, assert_same_bits, assert_same_tensor

from .recipes import pick, random_recipe
from .test_recipes import in_any_view, random_job, small_shares  # noqa: F401

pytestmark = pytest.mark.skipif(bool(registry.why_unavailable("native")), reason="needs a C compiler")

TINY = rq.Format("tiny", exponent_bits=4, mantissa_bits=3, bias=128, specials="ieee")
HUGE = rq.Format("huge", exponent_bits=4, mantissa_bits=3, bias=-112, specials="fnuz")


def random_noise(rng, shape):
    """Of any width, in any type that holds it, and in any view."""
    width = pick(rng, [1, 7, 8, 15, 23, 24, 31, 32])
    types = [
        name for name in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8") if np.iinfo(name).max >> width - 1
    ]
    return Noise(in_any_view(rng, rng.integers(0, 2**width, shape).astype(pick(rng, types))), width)


def compare_fused(recipe, dtype, output, count, seed=0):
    """With an `output` type, fake_quantize, and otherwise quantize."""
    rng, stochastic = np.random.default_rng(seed), recipe.rounding == "stochastic"
    nearest = recipe.replace(rounding="ties_even") if stochastic else recipe
    for _ in range(count):
        x, job = random_job(rng, nearest, np.dtype(dtype))
        job, noise = type(job)(**vars(job) | {"recipe": recipe}), random_noise(rng, x.shape)
        native = NativeBackend().with_noise(noise) if stochastic else NativeBackend()
        expected = tensors.quantize(x, job, noise if stochastic else None)
        if output is None:
            assert_same_tensor(native.quantize(x, job), expected)
        else:
            out = np.dtype(output)
            assert_same_bits(native.fake_quantize(x, job, out), tensors.dequantize(expected, out))


def at_random(name):
    return rq.get_recipe(name).with_cast("stochastic")


@pytest.mark.parametrize(
    ("recipe", "dtype", "output"),
    [
        (at_random("nvfp4@te-2.20"), FLOAT32, None),
        (rq.get_recipe("mxfp4"), FLOAT32, FLOAT32),
        (at_random("uint4_g128"), BF16, BF16),
        (rq.get_recipe("nf4_g64"), np.float16, np.float16),
        (rq.get_recipe("q4_1@ggml-0.21"), np.float64, np.float64),
        (at_random("mxfp4@modelopt-0.49"), np.float64, None),
        (rq.get_recipe("nvfp4@te-2.20-4over6"), BF16, FLOAT32),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.matrix(short=lambda dtype: dtype is FLOAT32)
def test_any_shape_stride_block_and_noise(recipe, dtype, output, small_shares):  # noqa: F811
    """§2.7, §3.9."""
    compare_fused(recipe, dtype, output, 40)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4, 24))
@pytest.mark.sample(long=2)
def test_users_recipes(seed, small_shares):  # noqa: F811
    recipe = random_recipe(seed)
    if seed % 2 == 0 and not (recipe.error or recipe.element.table):
        recipe = recipe.with_cast("stochastic")
    types = [FLOAT32, BF16, np.float16, np.float64]
    compare_fused(recipe, types[seed % 4], types[seed // 4 % 4], 15, seed)


@pytest.mark.parametrize(
    ("fmt", "dtype", "saturate"),
    [
        ("e4m3", np.float64, False),
        ("e2m1", np.float32, True),
        ("e8m0", np.float32, False),
        ("uint8", np.float32, True),
        (TINY, np.float32, False),
        (HUGE, np.float64, False),
    ],
    ids=lambda value: getattr(value, "name", None),
)
@pytest.mark.matrix(short=lambda fmt: fmt == "e4m3")
def test_r_at_and_beside_each_threshold(fmt, dtype, saturate):
    """§2.7: x goes up from the least r for which f + r / 2**n >= 1. Some f have bits far below 2**-32."""
    fmt, rng = rq.get_format(fmt), np.random.default_rng(0)
    values = code_values(fmt).astype(np.float64)
    grid = np.unique(np.abs(values[np.isfinite(values)]))
    low, high = np.tile(grid[:-1], 60), np.tile(grid[1:], 60)
    drawn = rng.random(low.size) * 2.0 ** -rng.choice([0, 0, 9, 24, 31, 32, 33, 70], low.size)
    x = (low + drawn * (high - low)).astype(dtype)
    x, low, high = (part[x < high] for part in (x, low, high))
    signs = rng.choice([-1, 1], x.size).astype(dtype) if fmt.signed else dtype(1)
    edges = np.array([0, np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal], dtype)
    beyond = np.concatenate([edges, (grid[-1] * np.linspace(1, 1.06, 50)).astype(dtype), x[:50] / 1024])
    options = {"rounding": "stochastic", "saturate": saturate, "nan": "zero"}
    for width in (1, 8, 24, 32):
        least = 2**width - np.floor((x - low) / (high - low) * 2**width).astype(np.int64)
        for r in (np.minimum(least, 2**width - 1), least - 1):
            codes = rq.encode(x * signs, fmt, random_bits=r, random_width=width, backend="native", **options)
            assert np.array_equal(values[codes], np.where(r >= least, high, low) * signs)
        others = np.concatenate([beyond, -beyond])
        noise = {"random_bits": rng.integers(0, 2**width, others.size), "random_width": width, **options}
        assert_same_bits(*(rq.encode(others, fmt, backend=name, **noise) for name in ("native", "numpy")))


def test_auto_rounds_a_large_tensor_on_native_and_a_backend_without_noise_refuses(monkeypatch):
    x, calls, quantize = np.linspace(-6, 6, registry.LARGE, dtype=np.float32), [], operations.quantize
    options = {"rounding": "stochastic", "random_bits": np.arange(x.size) % 8, "random_width": 3}
    monkeypatch.setattr(operations, "quantize", lambda *given: calls.append(given[1]) or quantize(*given))
    expected = rq.quantize(x, "nvfp4@te-2.20", backend="numpy", **options)
    assert_same_tensor(rq.quantize(x, "nvfp4@te-2.20", **options), expected)
    assert calls[-1] is x
    monkeypatch.setattr(registry, "_load", lambda name: type("Theirs", (NumpyBackend,), {})())
    with pytest.raises(BackendError, match="'native' does not offer stochastic rounding"):
        rq.quantize(x, "nvfp4@te-2.20", backend="native", **options)


def test_fake_quantize_holds_no_codes_or_scales():
    x = np.ones(2**22, np.float32)
    rq.fake_quantize(x, "mxfp4", backend="native")
    tracemalloc.start()
    values = rq.fake_quantize(x, "mxfp4", backend="native")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - values.nbytes < x.size // 64 and (values == 1).all()


@pytest.mark.parametrize("position", [None, 0, 20_000, 30_001])
def test_given_scales_take_one_pass_unless_a_block_is_not_finite(position, small_shares, monkeypatch):  # noqa: F811
    """§3.11: that block gets a NaN scale and zero codes, even in the parts that were coded before."""
    x = np.random.default_rng(0).standard_normal((2, 30_002), np.float32)
    if position is not None:
        x[1, position] = -np.inf if position else np.nan
    measured, measure, scales = [], operations._measure, np.float32([[0.02], [0.03]])
    expected = rq.quantize(x, "int8_row", scales=scales, backend="numpy")
    rq.quantize(x[:, :1], "int8_row", backend="native")  # the kernel's own check measures too
    monkeypatch.setattr(operations, "_measure", lambda *given: measured.append(1) or measure(*given))
    assert_same_tensor(rq.quantize(x, "int8_row", scales=scales, backend="native"), expected)
    assert len(measured) == (position is not None)


@pytest.mark.parametrize(
    ("element", "rounding", "zero_sign"),
    [
        ("e4m3", "ties_even", "keep"),
        ("e2m1", "ties_even", "below_zero"),
        ("e3m2", "ties_even", "keep"),
        ("e5m2fnuz", "ties_even", "keep"),
        (rq.Format("e1m6", exponent_bits=1, mantissa_bits=6, bias=-90), "ties_even", "keep"),
        ("int8", "ties_away", "keep"),
        ("uint4", "toward_zero", "keep"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
@pytest.mark.matrix(short=lambda element: element == "e2m1")
def test_shorter_casts_at_every_tie_and_its_neighbours(element, rounding, zero_sign):
    """§2.2. With a scale of 1, y is x. Other scales make y infinite, subnormal and NaN."""
    changes = {"element": element, "rounding": rounding, "zero_sign": zero_sign, "element_input": "x / S"}
    recipe = rq.get_recipe("fp8_row").replace(name="cast", **changes)
    bits = np.arange(0x7F80, dtype=np.uint32) << 16
    x = np.concatenate([bits, bits + 1, bits[1:] - 1, bits + 0x8000]).view(np.float32)
    x, scales = np.tile(np.concatenate([x, -x]), (3, 1)), np.float32([[1], [0], [2**100]])
    actual, expected = (rq.quantize(x, recipe, scales=scales, backend=name) for name in ("native", "numpy"))
    assert_same_tensor(actual, expected)


@pytest.mark.parametrize("count", [2, 3, 64])
def test_shares_cover_the_items_once_and_shrink(count):
    for items in (count, 100, 4096, 10**9):
        shares = threads._shares(items, count, items * 2**18)
        assert [first for first, _ in shares] == [0, *(end for _, end in shares[:-1])] and shares[-1][
            1
        ] == items
        sizes = [end - first for first, end in shares]
        assert sizes == sorted(sizes, reverse=True) and sizes[-1] > 0 and len(sizes) <= 10 * count

"""The three backend operations, against scalar transcriptions of their clauses."""

import itertools
import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.backend import Backend
from refquant.errors import BackendError
from refquant.reference.statistics import Bins, Scaling
from tests.helpers import BF16, INPUT_DTYPES, assert_same_bits, f32
from tests.observers.support import floats, normal

DTYPES = [*INPUT_DTYPES, np.dtype(np.float64)]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def working(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def awkward(seed, dtype, *shape):
    """Random bit patterns, ordinary numbers, ties and special values."""
    rng, size = np.random.default_rng(seed), math.prod(shape)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 2**-24, 2**-25, 1e-40, 464, -465])
    pools = [
        np.frombuffer(rng.bytes(size * dtype.itemsize), dtype),
        (rng.standard_normal(size) * 3).astype(dtype),
        (rng.integers(-600, 600, size) / 2).astype(dtype),
        rng.choice(special, size).astype(dtype),
    ]
    return np.stack(pools)[rng.integers(0, 4, size), np.arange(size)].reshape(shape)


def scalars(x):
    with np.errstate(all="ignore"):
        return x.astype(working(x.dtype)).ravel()


def extremes(values):
    if any(map(math.isnan, values)):
        return math.nan, math.nan
    ordered = sorted(values, key=lambda v: (v, math.copysign(1, v)))
    return ordered[0], ordered[-1]


@each_dtype
def test_min_max_of_every_triple_of_special_values(backend, dtype):
    """§5.1: -0 is below +0 in any order, and a NaN of either sign gives the positive one."""
    special = [0.0, -0.0, 1.0, -2.0, 2**-24, -(2**-24), math.inf, -math.inf, math.nan, -math.nan]
    rows = list(itertools.product(special, repeat=3))
    wanted = np.array([extremes(row) for row in rows], working(dtype))
    x = np.array(rows).astype(dtype)
    low, high = registry.get_backend(backend).min_max(x, (0,))
    assert_same_bits(np.hstack([low, high]), wanted)
    low, high = registry.get_backend(backend).min_max(np.ascontiguousarray(x.T), (1,))
    assert_same_bits(np.vstack([low, high]).T, wanted)
    assert_same_bits([np.concatenate(registry.get_backend(backend).min_max(row, ())) for row in x], wanted)


@each_dtype
def test_min_max_finds_one_odd_element_anywhere_in_a_large_tensor(backend, dtype, monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "3")
    for rest, odd, at in (
        (0.0, -0.0, 0),
        (-0.0, 0.0, 77777),
        (-1, -3, -1),
        (2, 1, 2**21 + 1),
        (1, -math.nan, -2),
    ):
        x = np.full(2**22 + 37, rest, dtype)
        x[at] = odd
        wanted = np.array(extremes([rest, odd]), working(dtype))
        assert_same_bits(np.concatenate(registry.get_backend(backend).min_max(x, ())), wanted)


def test_min_max_of_nothing_and_of_a_scalar(backend):
    run = registry.get_backend(backend).min_max
    assert_same_bits(run(np.zeros((0, 2), np.float16), (1,)), floats([[np.inf] * 2], [[-np.inf] * 2]))
    assert_same_bits(run(np.zeros((0, 2), np.float32), (0,)), np.zeros((2, 0, 1), np.float32))
    assert_same_bits(run(f32(0x80000001).reshape(()), ()), f32(0x80000001, 0x80000001))


@each_dtype
@pytest.mark.parametrize("bins", [(300, 300, 7.3, False), (64, 1, 2.0**-136, True), (1, 1, 1, True)], ids=str)
def test_histogram(backend, dtype, bins):
    """§5.2."""
    count, factor, divisor, skip_zeros = bins
    x, wanted = awkward(1, dtype, 3000), np.zeros(count, np.int64)
    with np.errstate(all="ignore"):
        for v in np.abs(scalars(x).astype(np.float32)):
            if math.isfinite(v) and (v or not skip_zeros):
                wanted[int(min((v * np.float32(factor)) / np.float32(divisor), count - 1))] += 1
    bins = Bins(count, np.float32(factor), np.float32(divisor), skip_zeros)
    assert_same_bits(registry.get_backend(backend).histogram(x, bins), wanted)


def nearest_e4m3(v):
    table = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float64)
    distance = np.abs(table - min(abs(float(v)), 448))
    return math.copysign(table[min(np.flatnonzero(distance == distance.min()), key=lambda c: c % 2)], v)


def scaled(x, m, d, rounding, low, high, half):
    kind = type(x)
    v = x * m
    if rounding == "integer" and math.isfinite(v):
        v = kind(math.copysign(round(float(v)), v))
    if rounding == "e4m3" and not math.isnan(v):
        v = kind(nearest_e4m3(v))
    v = kind(high) if v > high else v
    v = kind(low) if v < low else v
    y = np.float16(v) / np.float16(d) if half and d <= 65504 else v / d
    if rounding == "e4m3" and abs(x) < 2**-24:
        return kind(0)
    return kind(np.nan if math.isnan(y) else y)


@each_dtype
@pytest.mark.parametrize(
    "rounding, low, high",
    [("integer", -128, 4095), ("integer", 0, 255), ("e4m3", -np.inf, np.inf), ("none", 2, 1)],
)
@pytest.mark.matrix(short=lambda backend, dtype: backend == "numpy" or dtype == np.float32)
def test_scale_round_clamp(backend, dtype, rounding, low, high):
    """§5.3."""
    factors = np.array([1, 127 / 3.3, 0, 1e-40, 65504, 65505, np.inf, np.nan], working(dtype))
    x, half = awkward(2, dtype, 8, 150), dtype == np.float16 and rounding == "integer"
    with np.errstate(all="ignore"):
        pairs = zip(scalars(x), factors.repeat(150), strict=True)
        wanted = np.array([scaled(v, s, s, rounding, low, high, half) for v, s in pairs]).astype(dtype)
    wanted, column = wanted.reshape(x.shape), factors[:, None]
    run = registry.get_backend(backend).scale_round_clamp
    assert_same_bits(run(x, Scaling(column, column, rounding, low, high, half), dtype), wanted)
    assert_same_bits(run(x.T, Scaling(column.T, column.T, rounding, low, high, half), dtype), wanted.T)


def test_a_16_bit_input_can_give_float32(backend):
    third = floats(1 / 3)
    y = registry.get_backend(backend).scale_round_clamp(
        np.ones(2, BF16), Scaling(third, floats(1), "none"), np.dtype(np.float32)
    )
    assert_same_bits(y, third.repeat(2))


def layouts(x):
    yield x
    yield np.asfortranarray(x)
    yield np.flip(np.flip(x).copy())
    yield x.repeat(2, -1)[..., ::2]
    yield x.astype(x.dtype.newbyteorder())
    yield np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "shape", [(1,), (5000,), (3, 1, 7), (2, 5, 4099), (70, 9, 33), (3, 300, 700)], ids=str
)
def test_any_layout_and_any_kept_axes(backend, shape, monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "3")
    x, run = normal(3, *shape), registry.get_backend(backend)
    bins = Bins(100, np.float32(100), np.float32(3))
    counts = np.bincount(np.minimum(np.abs(x) * 100 / 3, 99).astype(int).ravel(), minlength=100)
    for view in layouts(x):
        assert_same_bits(run.histogram(view, bins), counts)
    for mask in itertools.product([False, True], repeat=len(shape)):
        keep, axes = (tuple(np.flatnonzero(np.array(mask) == kept).tolist()) for kept in (True, False))
        low, high = x.min(axes, keepdims=True), x.max(axes, keepdims=True)
        for view in itertools.islice(layouts(x), 2 if x.size > 10**5 else None):
            assert_same_bits(run.min_max(view, keep), (low, high))
            scaling = Scaling(high * 9, low, "integer", -20, 20)
            wanted = np.clip(np.rint(x * scaling.multiplier), -20, 20) / low
            assert_same_bits(run.scale_round_clamp(view, scaling, x.dtype), wanted)


def test_memory_does_not_follow_the_tensor(backend):
    x, run = np.broadcast_to(normal(4, 2048).astype(np.float16), (2**14, 2048)), registry.get_backend(backend)
    bins = Bins(100, np.float32(100), np.float32(3))
    run.min_max(x[:1], ()), run.histogram(x[:1], bins)  # compiles
    tracemalloc.start()
    run.min_max(x, (0,)), run.histogram(x, bins)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


def test_a_plug_in_may_leave_them_out():
    class Bare(Backend):
        pass

    x = floats(1)
    with pytest.raises(BackendError, match="Bare does not offer min_max"):
        Bare().min_max(x, ())
    with pytest.raises(BackendError, match="histogram"):
        Bare().histogram(x, Bins(1, np.float32(1), np.float32(1)))
    with pytest.raises(BackendError, match="scale_round_clamp"):
        Bare().scale_round_clamp(x, Scaling(x, x, "none"), x.dtype)


@pytest.mark.skipif(bool(registry.why_unavailable("native")), reason="needs a C compiler")
@pytest.mark.parametrize(
    "right, wrong, use",
    [
        ("& 0x7FFFFFFF); }", "& 0x7FFFFFFE); }", lambda b, x: b.min_max(x, ())),
        ("rq_size(x) >= skip_zeros", "1", lambda b, x: b.histogram(x, Bins(1, x[0], x[0]))),
        (
            "rq_below(high, v) ? high : v",
            "v",
            lambda b, x: b.scale_round_clamp(x, Scaling(x, x, "none"), x.dtype),
        ),
    ],
    ids=["min_max", "histogram", "scale_round_clamp"],
)
def test_native_refuses_a_kernel_with_other_bits(right, wrong, use, monkeypatch, tmp_path):
    from refquant_backends.native import statistics as native

    text = native.source("statistics.h")
    assert right in text
    monkeypatch.setenv("REFQUANT_CACHE", str(tmp_path))
    monkeypatch.setattr(native, "source", lambda name: text.replace(right, wrong))
    for name in ("_min_max_kernel", "_histogram_kernel", "_scale_kernel"):
        monkeypatch.setattr(native, name, getattr(native, name).__wrapped__)
    with pytest.raises(BackendError, match="than the reference"):
        use(registry.get_backend("native"), floats(1))


def test_a_named_backend_is_checked_at_once():
    for kind in (rq.MinMaxObserver, rq.AmaxHistory, rq.MaxCalibrator, rq.TensorQuantizer, rq.DynamicQuantize):
        with pytest.raises(rq.RefquantError, match="unknown backend 'nativ'"):
            kind(backend="nativ")

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from tests.helpers import assert_same_bits, f32
from tests.observers.support import assert_same_state, floats, normal, through_savez, uniform

METHODS = ("entropy", "percentile", "mse")
FLT_MAX = np.finfo(np.float32).max
each_grid = pytest.mark.parametrize("grid", ["first_batch", "binary"])


def filled(*batches, kind=rq.HistogramCalibrator, **settings):
    calibrator = kind(**settings)
    for batch in batches:
        calibrator.collect(batch)
    return calibrator


def largest(*batches, **settings):
    return filled(*batches, kind=rq.MaxCalibrator, **settings)


def test_max_of_empty_zero_and_nan_batches():
    assert largest(floats()).compute_amax() is None
    assert_same_bits(largest(floats(-0.0), floats()).compute_amax(), np.float32(0))
    with pytest.warns(UserWarning, match="NaN"):
        calibrator = largest(floats(np.nan, 1), floats(5, -2), axis=0)
    assert_same_bits(calibrator.compute_amax(), floats(np.nan, 2))


def test_c1_each_batch_keeps_its_own_amax():
    calibrator = largest(floats(1), floats(-3), floats(2), track_amax=True)
    assert calibrator.compute_amax() == 3
    calibrator.reset()
    assert calibrator.amaxs == [1, 3, 2] and calibrator.compute_amax() is None
    assert largest(floats(1)).amaxs == []


def test_max_refuses_other_channels_and_keeps_its_state():
    calibrator = largest(floats([1], [2]), axis=0, track_amax=True)
    with pytest.raises(rq.RefquantError, match=r"shape \(3, 1\)"):
        calibrator.collect(floats([9], [9], [9]))
    for amax in (floats([9], [9], [9]), floats([9, 9]), floats([-1], [1])):
        with pytest.raises(rq.RefquantError, match="the state"):
            calibrator.load_state_dict({"amax": amax})
    assert calibrator.compute_amax().tolist() == [[1], [2]] and len(calibrator.amaxs) == 1
    fresh = largest(axis=-2)
    fresh.load_state_dict(through_savez(calibrator.state_dict()))
    assert_same_bits(fresh.compute_amax(), floats([1], [2]))
    fresh.load_state_dict(through_savez(largest().state_dict()))
    assert fresh.compute_amax() is None


def test_the_first_batch_grid_of_the_spec():
    """§5.8."""
    calibrator = filled(floats(0.1, -0.3, 0.6, 1), num_bins=4)
    assert (calibrator.hist.tolist(), calibrator.edges.tolist()) == ([1, 1, 1, 1], [0, 0.25, 0.5, 0.75, 1])
    calibrator.collect(floats(1.3))
    assert (calibrator.hist.tolist(), calibrator.edges[-1]) == ([1, 1, 1, 1, 0, 1], 1.5)
    calibrator.collect(floats(40))
    assert (len(calibrator.hist), calibrator.edges[1]) == (40, 1)
    assert calibrator.hist.tolist() == [4, 1, *[0] * 37, 1]


def test_a5_limits_are_not_truncated_and_the_percentile_counts():
    x = np.linspace(0, 1.9, 1000, dtype=np.float32)
    calibrator = filled(x)
    assert calibrator.hist.sum() == 1000
    for percentile in (10, 50, 90):
        assert abs(calibrator.compute_amax("percentile", percentile=percentile) - 0.019 * percentile) < 0.004


@pytest.mark.parametrize("growth", [1.5, 2, 3])
def test_c2_there_is_always_one_more_edge_than_bins(growth):
    for top in uniform(0, 100) + np.float32(0.5):
        calibrator = filled(floats(top), floats(top * np.float32(growth)), num_bins=200)
        assert len(calibrator.edges) == len(calibrator.hist) + 1 and calibrator.hist[-1] == 1
        assert len(calibrator.hist) - 200 * growth in (0, 1)
    assert calibrator.compute_amax("mse") > top


@pytest.mark.parametrize("torch_hist", [True, False])
def test_c3_later_small_values_are_counted(torch_hist):
    calibrator = filled(floats(1, 2), floats(0.5, 0.25), num_bins=8, torch_hist=torch_hist)
    assert calibrator.hist.tolist() == [0, 1, 1, 0, 1, 0, 0, 1]


def test_c4_computing_changes_nothing():
    calibrator = filled(np.maximum(normal(0, 5000), 0), torch_hist=False)
    before = calibrator.state_dict()
    for method in METHODS:
        calibrator.compute_amax(method)
    calibrator.hist[:] = 0
    assert_same_state(calibrator.state_dict(), before)


@each_grid
@pytest.mark.parametrize("low, high, zeros", [(1, 2, 0), (0.1, 1, 0), (1, 2, 60000)])
def test_c5_entropy_does_not_return_the_minimum(low, high, zeros, grid):
    x = np.concatenate([uniform(0, 20000) * np.float32(high - low) + np.float32(low), np.zeros(zeros)])
    assert filled(x, grid=grid).compute_amax("entropy") > 0.98 * high


@each_grid
@pytest.mark.parametrize("skip_zeros", [False, True])
def test_c6_all_zero_batches(grid, skip_zeros):
    calibrator = filled(floats(), grid=grid, skip_zeros=skip_zeros, num_bins=256)
    assert calibrator.hist is calibrator.edges is calibrator.compute_amax("mse") is None
    calibrator.collect(floats(0, -0.0, 0, 0))
    for method in METHODS:
        assert_same_bits(calibrator.compute_amax(method), np.float32(0))
    calibrator.collect(floats(1, 2))
    assert calibrator.hist[0] == (0 if skip_zeros else 4) and calibrator.hist[1:].sum() == 2
    assert calibrator.edges[-1] == (4 if grid == "binary" else 2)


def test_c7_reset_and_large_counts():
    calibrator = filled(floats(1), floats(3), num_bins=4)
    calibrator.reset()
    calibrator.collect(floats(8))
    assert calibrator.edges.tolist() == [0, 2, 4, 6, 8]
    calibrator.load_state_dict(calibrator.state_dict() | {"hist": [0, 0, 0, 2**53]})
    calibrator.collect(floats(8))
    assert calibrator.hist[-1] == 2**53 + 1


@pytest.mark.parametrize("bad, message", [(np.nan, "a NaN"), (-np.inf, "an infinity"), (1e39, r"1e\+39")])
@pytest.mark.parametrize("earlier", [[], [floats(1)]])
def test_c8_a_batch_that_is_not_finite_changes_nothing(bad, message, earlier):
    calibrator = filled(*earlier)
    before = calibrator.state_dict()
    with pytest.raises(rq.RefquantError, match=message):
        calibrator.collect([-50.0, bad])
    assert_same_state(calibrator.state_dict(), before)


def test_c9_percentile_is_the_left_edge():
    """§5.10."""
    calibrator = filled(floats(0.1, 0.3, 0.6, 1), num_bins=4)
    found = [calibrator.compute_amax("percentile", percentile=p) for p in (0, 25, 26, 50, 100)]
    assert found == [0, 0, 0.25, 0.25, 0.75]


@each_grid
def test_one_outlier_cannot_blow_up_memory(grid):
    calibrator = filled(floats(0, 1), floats(1024), grid=grid)
    assert len(calibrator.hist) <= 16 * 2048 and calibrator.hist.sum() == 3 and calibrator.edges[-1] >= 1024


@each_grid
@pytest.mark.parametrize("num_bins", [256, 300])
def test_no_sample_is_lost_at_either_end_of_float32(grid, num_bins, backend):
    ends = [f32(1, 0x80000002, 3), f32(0x007FFFFF, 0x00800000), floats(1), floats(3e38, -FLT_MAX)]
    for batches in (*itertools.permutations(ends, 2), *([batch] for batch in ends)):
        with np.errstate(all="raise"):
            calibrator = filled(*batches, grid=grid, num_bins=num_bins, backend=backend)
            hist, edges = calibrator.hist, calibrator.edges
            found = [calibrator.compute_amax(method) for method in METHODS]
        x, last = np.abs(np.concatenate(batches)), np.flatnonzero(hist)[-1]
        assert hist.sum() == len(x) and len(hist) <= 16 * num_bins and np.isfinite(edges).all()
        assert edges[last] <= float(x.max()) <= float(edges[last + 1]) * (1 + 2**-22)
        assert all(0 <= amax <= edges[last + 1] for amax in found)
        filled(grid=grid, num_bins=num_bins).load_state_dict(calibrator.state_dict())


@each_grid
@pytest.mark.parametrize("exponent", [-110, 70, 124])
def test_scaling_the_data_by_a_power_of_two_scales_the_answers(grid, exponent):
    batches, factor = [normal(0, 3000), normal(1, 3000) * 2], np.float32(2.0**exponent)
    plain, scaled = (filled(*(x * k for x in batches), grid=grid, num_bins=500) for k in (1, factor))
    assert_same_bits(scaled.hist, plain.hist)
    for method in METHODS if exponent > 0 else METHODS[:2]:
        assert_same_bits(scaled.compute_amax(method), plain.compute_amax(method) * factor)


@pytest.mark.parametrize("num_bins", [1, 7, 256, 300])
@pytest.mark.parametrize("exponent", [-149, -20, 110])
@pytest.mark.matrix(short=lambda num_bins: num_bins == 7)
def test_the_binary_grid_is_exact_for_any_order_split_or_merge(num_bins, exponent, backend):
    """§5.9. Small integers put many samples on edges, the top one included."""
    rng = np.random.default_rng(num_bins)
    values = [[0, 0], [num_bins], [2 * num_bins, 1], rng.integers(-5000, 5000, 300)]
    batches = [np.ldexp(np.array(v, np.float32), exponent) for v in values]
    exact = [abs(Fraction(float(v))) for v in np.concatenate(batches)]
    width = min(w for w in (Fraction(2) ** e for e in range(-170, 130)) if num_bins * w > max(exact))
    wanted = np.bincount([v // width for v in exact], minlength=num_bins)
    settings = {"grid": "binary", "num_bins": num_bins, "backend": backend}
    for order in itertools.permutations(batches):
        first, second = filled(*order[:1], **settings), filled(*order[1:], **settings)
        merged = filled(**settings).merge(first).merge(filled(**settings)).merge(second)
        for calibrator in (filled(*order, **settings), merged):
            assert_same_bits(calibrator.hist, wanted)
            assert calibrator.state_dict()["width"] == float(width)
        assert first.hist.sum() == len(order[0])


def test_merge_needs_matching_binary_grids():
    mine = filled(floats(1), grid="binary")
    others = [filled(), filled(grid="binary", num_bins=8), filled(grid="binary", skip_zeros=True), largest()]
    for other, message in zip(others, ["grid='binary'", "num_bins=8", "skip_zeros", "another"], strict=True):
        with pytest.raises(rq.RefquantError, match=message):
            mine.merge(other)
    assert mine.hist.sum() == 1


@each_grid
@pytest.mark.parametrize("count", range(4))
def test_collecting_goes_on_from_a_saved_state(grid, count):
    batches = [floats(0), normal(0, 99), normal(1, 99) * 40, normal(2, 99) * 50]
    resumed = filled(floats(1e6), grid=grid, num_bins=300)
    resumed.load_state_dict(through_savez(filled(*batches[:count], grid=grid, num_bins=300).state_dict()))
    for batch in batches[count:]:
        resumed.collect(batch)
    assert_same_state(resumed.state_dict(), filled(*batches, grid=grid, num_bins=300).state_dict())


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 2}, "version 2"),
        ({"num_bins": 8}, "num_bins=8"),
        ({"binary_grid": True}, "binary_grid=True"),
        ({"top": None}, "lacks top"),
        ({"hist": [1, -1, 0, 0]}, "negative"),
        ({"hist": [1.5, 1, 0, 0]}, "integers"),
        ({"hist": [1, 1]}, "2 bins"),
        ({"hist": [1] * 5}, "do not reach"),
        ({"width": np.nan}, "width is nan"),
        ({"width": 0, "top": 0}, "no bin width"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    calibrator = filled(floats(1, 2), num_bins=4)
    before = calibrator.state_dict()
    state = filled(floats(5), num_bins=4).state_dict() | change
    with pytest.raises(rq.RefquantError, match=message):
        calibrator.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert_same_state(calibrator.state_dict(), before)


@pytest.mark.parametrize(
    "kind", [rq.HistogramCalibrator, rq.MaxCalibrator, rq.MinMaxObserver, rq.MovingAverageMinMaxObserver]
)
def test_memory_does_not_grow_with_the_number_of_batches(kind):
    tracker, x, sizes = kind(), normal(0, 50), []
    for _ in range(2):
        for _ in range(100):
            getattr(tracker, "collect", tracker)(x)
        sizes.append(len(pickle.dumps(tracker)))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    "settings, method, options, message",
    [
        ({"axis": 0}, "mse", {}, "axis must be None"),
        ({"num_bins": 0}, "mse", {}, "num_bins"),
        ({"grid": "log"}, "mse", {}, "unknown grid"),
        ({"num_bits": 1}, "mse", {}, "no code above 0"),
        ({"num_bits": (3, 4)}, "mse", {}, r"\(3, 4\) is not one of"),
        ({"num_bits": "e8m0"}, "mse", {}, "no zero"),
        ({"num_bits": (4, 3)}, "entropy", {}, "evenly spaced"),
        ({}, "kl", {}, "unknown method 'kl'"),
        ({}, "percentile", {"percentile": 100.5}, "from 0 to 100"),
        ({}, "mse", {"stride": 0}, "stride"),
        ({}, "entropy", {"start_bin": 0}, "start_bin"),
        ({"num_bins": 64}, "entropy", {}, "no cut among 64 bins"),
        ({"num_bins": 128}, "mse", {}, "no cut among 128 bins"),
    ],
)
def test_bad_arguments(settings, method, options, message):
    with pytest.raises(rq.RefquantError, match=message):
        filled(floats(1), **settings).compute_amax(method, **options)

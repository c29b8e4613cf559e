"""HistogramObserver: §5.18, §5.19, §5.20."""

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.backend import NumpyBackend
from refquant.observers.spread import total
from refquant.reference.statistics import Bins
from tests.helpers import INPUT_DTYPES, assert_same_bits
from tests.observers import sequences
from tests.observers.support import assert_same_state, floats, normal, through_savez

KEYS = ("eps", "histogram", "min_val", "max_val")


@pytest.fixture(scope="module")
def recording():
    with np.load(sequences.RECORDING) as arrays:
        return dict(arrays)


def observed(*batches, **settings):
    observer = rq.HistogramObserver(**settings)
    for batch in batches:
        assert observer(batch) is batch
    return observer


def test_sums_are_torchs(recording):
    sums = [total(sequences.terms(n)) for n in sequences.SUM_LENGTHS]
    assert_same_bits(np.array(sums), recording["sums"])


@pytest.mark.parametrize("seed", sequences.RECORDED_SEEDS)
def test_state_and_parameters_are_torchs(recording, seed):
    bins, dtype, qscheme = sequences.histogram_settings(seed)
    observer = observed(*recording[f"{seed}/batches"], bins=bins, dtype=dtype, qscheme=qscheme)
    assert_same_state(observer.state_dict(), {key: recording[f"{seed}/{key}"] for key in KEYS})
    assert_same_bits(
        observer.calculate_qparams(), (recording[f"{seed}/scale"], recording[f"{seed}/zero_point"])
    )


@pytest.mark.parametrize("dtype", [*INPUT_DTYPES, np.dtype(np.float64), np.dtype(">f4")], ids=str)
def test_every_type_counts_as_float32_without_its_infinities(backend, dtype):
    observer = observed(floats(0, 1, 2, 4).astype(dtype), bins=4, backend=backend)
    assert observer.histogram.tolist() == [1, 1, 1, 1]
    with pytest.warns(UserWarning, match="infinity"):
        for batch in (floats(np.inf, 8, -np.inf), floats(np.inf), floats(-np.inf, np.inf), floats()):
            observer(batch.astype(dtype))
    assert (observer.histogram.tolist(), observer.min_val, observer.max_val) == ([2, 2, 0, 1], 0, 8)


def test_counting_from_an_origin(backend):
    """§5.2."""
    x, origin, bins = normal(0, 50, 60).T, np.float32(-4.7), Bins(77, np.float32(77), np.float32(9.1))
    wanted = np.bincount(((x - origin) * bins.factor / bins.divisor).astype(int).ravel(), minlength=77)
    assert_same_bits(registry.get_backend(backend).shifted_histogram(x, bins, origin), wanted)


def test_a_plug_in_needs_only_the_plain_histogram(monkeypatch):
    class Plain:
        takes_device_arrays = False
        min_max, histogram = NumpyBackend().min_max, NumpyBackend().histogram

    monkeypatch.setattr(registry, "get_backend", lambda name: Plain())
    assert observed(floats(-4, -3, 4), bins=4, backend="plain").histogram.tolist() == [2, 0, 0, 1]


@pytest.mark.parametrize("value, bin", [(0, 1024), (3.3, 1023), (2**24, 682), (-(2**30), 1365)])
def test_constant_data(value, bin):
    """The bins are those of torch.histc."""
    observer, plain = observed(floats(value), floats(value, value)), rq.MinMaxObserver("quint8")
    assert observer.histogram[bin] == observer.histogram.sum() == 3
    plain(floats(value))
    assert_same_bits(observer.calculate_qparams(), plain.calculate_qparams())


@pytest.mark.long
def test_one_batch_may_put_more_than_2_to_the_24_in_a_bin():
    assert observed(np.broadcast_to(np.float32(1), (2**24 + 2**10,))).histogram.max() == 2**24 + 2**10


def test_a_format_is_trimmed_only_where_that_lowers_its_error():
    """With 2 mantissa bits or more, a lone outlier costs the rest nothing; e2m1 has too few values for it."""
    x = np.append(normal(0, 200_000), np.float32(12))
    wide, narrow = (observed(x, bins=256, dtype=name).calculate_qparams() for name in ("e4m3", "e2m1"))
    assert wide[1] == narrow[1] == 0
    assert narrow[0] * 6 < 5 and wide[0] * 448 > narrow[0] * 6

    def error(name, scale):
        return np.square(rq.decode(rq.encode(x / scale, name), name) * scale - x).sum()

    assert error("e2m1", narrow[0]) < error("e2m1", np.float32(2)) / 4
    assert error("e4m3", wide[0]) < error("e4m3", np.float32(12 / 448)) * 1.01


@pytest.mark.parametrize(
    "batch, cause",
    [(floats(1, np.nan), "NaN"), (floats(3e38), "too wide for 2048 bins"), (np.array([1e300]), r"1e\+300")],
)
def test_a_refused_batch_changes_nothing(batch, cause):
    observer = observed(floats(-1, 2))
    before = observer.state_dict()
    with pytest.raises(rq.RefquantError, match=cause):
        observer(batch)
    assert_same_state(observer.state_dict(), before)


def test_state_and_reset():
    observer, fresh = observed(normal(0, 99), bins=8), rq.HistogramObserver(8)
    empty, state = fresh.state_dict(), observer.state_dict()
    fresh.load_state_dict(through_savez(state))
    for change in (
        {"histogram": np.ones(9)},
        {"histogram": -state["histogram"]},
        {"histogram": np.full(8, np.nan)},
        {"min_val": 99.0},
        {"max_val": np.inf},
        {"min_val": floats(0, 0), "max_val": floats(1, 1)},
    ):
        with pytest.raises(rq.RefquantError, match="the state's"):
            fresh.load_state_dict(state | change)
        assert_same_state(fresh.state_dict(), state)
    assert "bins=8, dtype='quint8'" in repr(fresh)
    fresh.reset_min_max_vals()
    assert_same_state(fresh.state_dict(), empty)
    observer.load_state_dict(empty)
    with pytest.warns(UserWarning, match="nothing has been observed"):
        assert observer.calculate_qparams() == (1, 0)


@pytest.mark.parametrize("setting", [{"bins": 0}, {"bins": 2**21}, {"qscheme": "per_channel_affine"}])
def test_bad_settings(setting):
    with pytest.raises(rq.RefquantError, match=next(iter(setting))):
        rq.HistogramObserver(**setting)

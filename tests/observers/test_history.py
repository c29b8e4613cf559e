"""§5.7."""

import numpy as np
import pytest

import refquant as rq
from tests.helpers import assert_same_bits, f32
from tests.observers.support import assert_same_state, floats, through_savez


def scales(history, *amaxes):
    found = []
    for amax in amaxes:
        history(floats(-amax))
        found.append(history.update())
    return found


def test_an_amax_counts_for_as_many_steps_as_the_history_is_long():
    assert scales(rq.AmaxHistory(amax_history_len=3), 8, 2, 1, 1, 1) == [56, 56, 56, 224, 448]
    assert scales(rq.AmaxHistory(amax_history_len=1), 8, 2) == [56, 224]


def test_most_recent_margin_and_format():
    assert scales(rq.AmaxHistory("e5m2", amax_compute_algo="most_recent", margin=2), 8, 2) == [1792, 7168]


def test_the_history_moves_as_in_transformer_engine():
    history = rq.AmaxHistory(amax_history_len=4)
    scales(history, 1, 2)
    batch = floats(3)
    assert history(batch) is batch
    history(floats(-1)), history(floats())
    assert history.amax_history.tolist() == [3, 0, 1, 2]
    assert_same_bits(history.update(), np.float32(448) / np.float32(3))
    assert history.amax_history.tolist() == [0, 1, 2, 3]
    assert_same_bits(history.scale_inv, np.float32(1) / history.scale)
    history.reset()
    assert history.scale == 1 and not history.amax_history.any()


def test_zero_infinity_and_nan_keep_the_scale():
    history = rq.AmaxHistory(amax_compute_algo="most_recent")
    with pytest.warns(UserWarning, match="NaN"):
        assert scales(history, 0, 4, 0, np.inf, np.nan, 2) == [1, 112, 112, 112, 112, 224]


def test_max_passes_over_nan_but_not_over_infinity():
    with pytest.warns(UserWarning, match="NaN"):
        found = scales(rq.AmaxHistory(amax_history_len=2), np.nan, 4, np.inf, 1, 1)
    assert found == [1, 112, 112, 112, 448]


def test_the_scale_is_capped():
    assert_same_bits(scales(rq.AmaxHistory(), 1e-40), f32(0x7F7FFFFF))


def test_state():
    history, fresh = rq.AmaxHistory(amax_history_len=3), rq.AmaxHistory(amax_history_len=3)
    scales(history, 8, 2)
    state = history.state_dict()
    fresh.load_state_dict(through_savez(state))
    for change in ({"amax_history": floats(1)}, {"amax_history": floats(-1, 0, 0)}, {"scale": np.nan}):
        with pytest.raises(rq.RefquantError, match="the state's"):
            fresh.load_state_dict(rq.AmaxHistory(amax_history_len=3).state_dict() | change)
        assert_same_state(fresh.state_dict(), state)
    assert scales(fresh, 1, 1) == [56, 224]
    assert "scale=224.0" in repr(fresh)


@pytest.mark.parametrize("setting", [{"amax_history_len": 0}, {"amax_compute_algo": "mean"}, {"margin": 0.5}])
def test_bad_settings(setting):
    with pytest.raises(rq.RefquantError, match=next(iter(setting))):
        rq.AmaxHistory(**setting)


@pytest.mark.parametrize("algorithm, last", [("max", 56), ("most_recent", 448)])
def test_skip_idle_holds_the_window_on_a_step_with_no_data_or_only_zeros(algorithm, last):
    history = rq.AmaxHistory(amax_history_len=2, amax_compute_algo=algorithm, skip_idle=True)
    assert [*scales(history, 8), history.update(), *scales(history, 0, 1)] == [56, 56, 56, last]
    assert scales(rq.AmaxHistory(amax_history_len=2), 8, 0, 0, 1) == [56, 56, 56, 448]
    with pytest.warns(UserWarning, match="NaN"):
        assert scales(history, np.nan, 0.5) == [448, 896]
    with pytest.raises(rq.RefquantError, match="skip_idle"):
        rq.AmaxHistory(skip_idle="no")

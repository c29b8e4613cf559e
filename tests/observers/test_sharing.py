"""Observers under threads, in copies and pickles, and in the hands of torch.ao."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import refquant as rq
from tests.observers.support import assert_same_state, floats

KINDS = [
    rq.MinMaxObserver,
    rq.MovingAverageMinMaxObserver,
    rq.HistogramObserver,
    rq.AmaxHistory,
    rq.MaxCalibrator,
    rq.HistogramCalibrator,
]
BATCHES = 96


def feed(observer):
    return getattr(observer, "collect", observer)


def in_threads(calls):
    """With a switch between threads at almost every chance."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda call: call(), calls))
    finally:
        sys.setswitchinterval(interval)


def one_channel_each():
    """Batch k alone has a 1 in channel k. numpy lets other threads run while it works on so many."""
    return np.eye(BATCHES, 2048, dtype=np.float32)[:, None]


@pytest.mark.parametrize(
    "make, batches",
    [
        (partial(rq.MinMaxObserver, qscheme="per_channel_affine"), one_channel_each()),
        (partial(rq.MaxCalibrator, axis=1), one_channel_each()),
        (partial(rq.MovingAverageMinMaxObserver, qscheme="per_channel_affine"), np.ones((BATCHES, 1, 2048))),
        (rq.HistogramObserver, one_channel_each()),
        (rq.HistogramCalibrator, one_channel_each()),
        (partial(rq.HistogramCalibrator, grid="binary"), one_channel_each() * np.arange(2048)),
    ],
)
def test_threads_lose_no_batch(make, batches):
    shared, alone = make(), make()
    for observer in (shared, alone):
        feed(observer)(batches[0] * 0)
    in_threads(partial(feed(shared), batch) for batch in batches)
    for batch in batches:
        feed(alone)(batch)
    assert_same_state(shared.state_dict(), alone.state_dict())


def test_threads_lose_no_step_of_a_history():
    history = rq.AmaxHistory(amax_history_len=2**14)
    history(floats(5))
    in_threads([history.update] * BATCHES)
    assert np.flatnonzero(history.amax_history).tolist() == [2**14 - BATCHES]


def test_merges_lose_nothing_and_two_ways_do_not_deadlock():
    whole, part = rq.HistogramCalibrator(grid="binary"), rq.HistogramCalibrator(grid="binary")
    part.collect(floats(1, 2))
    in_threads([partial(whole.merge, part), partial(whole.collect, floats(9))] * BATCHES)
    assert whole.hist.sum() == 3 * BATCHES
    a, b = rq.MinMaxObserver(), rq.MinMaxObserver()
    a(floats(-1)), b(floats(2))
    in_threads([partial(a.merge, b), partial(b.merge, a)] * BATCHES)
    assert (a.min_val, a.max_val, b.min_val, b.max_val) == (-1, 2, -1, 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda observer: pickle.loads(pickle.dumps(observer))])
def test_a_copy_goes_its_own_way(kind, duplicate):
    observer = kind()
    feed(observer)(floats(-1, 2))
    before, twin = observer.state_dict(), duplicate(observer)
    feed(twin)(floats(7))
    assert_same_state(observer.state_dict(), before)
    feed(observer)(floats(7))
    assert_same_state(twin.state_dict(), observer.state_dict())


def test_a_pickle_from_before_skip_idle():
    history = rq.AmaxHistory()
    del history.skip_idle
    assert pickle.loads(pickle.dumps(history)).update() == 1


@pytest.mark.parametrize("kind", KINDS)
def test_what_only_torch_ao_asks_for_is_no_error_that_it_passes_over(kind):
    for ask in (lambda: kind(factory_kwargs=None), lambda: kind(is_dynamic=False), lambda: kind().is_dynamic):
        with pytest.raises(rq.RefquantError, match=r"use an observer of refquant\.torch") as caught:
            ask()
        assert not isinstance(caught.value, TypeError | AttributeError)
    assert not hasattr(kind(), "anything_else")


def test_a_subclass_may_be_a_torch_ao_observer():
    class Mine(rq.MinMaxObserver):
        def __init__(self, factory_kwargs=None, is_dynamic=False):
            super().__init__()
            self.is_dynamic = is_dynamic

    assert Mine.with_args(factory_kwargs=None, is_dynamic=True)().is_dynamic

"""torch.ao's own observers under `conform --op observe`, with no adapter but their settings."""

import re
import runpy

import pytest
import torch
from torch.ao import quantization as ao

import refquant as rq
from tests.helpers import ROOT

PER_CHANNEL = "dtype=quint8, qscheme=per_channel_affine, ch_axis=0"
WEIGHTS = runpy.run_path(ROOT / "examples" / "adapters" / "with_torch_observers.py")["weights"]


@pytest.mark.parametrize(
    ("build", "scheme", "dtype"),
    [
        (ao.MinMaxObserver, "MinMaxObserver(dtype=torch.quint8)", "float32"),
        (ao.MovingAverageMinMaxObserver, "MovingAverageMinMaxObserver(dtype=quint8)", "bfloat16"),
        (ao.MovingAveragePerChannelMinMaxObserver, f"MovingAverageMinMaxObserver({PER_CHANNEL})", "float16"),
        (WEIGHTS, "MinMaxObserver(dtype=qint8, qscheme=per_channel_symmetric, ch_axis=0)", "float32"),
    ],
)
def test_range_observers_differ_only_in_the_bits_of_zero_and_nan(build, scheme, dtype):
    level = "standard" if build is ao.MinMaxObserver else "smoke"
    rq.assert_conforms(build, scheme, op="observe", dtype=dtype, level=level, accept=["same-value"])


def test_the_settings_that_it_follows_are_named():
    with pytest.raises(AssertionError, match=re.escape("it follows --scheme 'MinMaxObserver(dtype=quint8)'")):
        rq.assert_conforms(ao.MinMaxObserver, "MinMaxObserver", op="observe", level="smoke")


class Counts:
    """The histogram observer without its search, which takes up to a second on a few samples."""

    def __init__(self):
        self.inner = self.collect = ao.HistogramObserver(bins=64)

    histogram = property(lambda self: self.inner.histogram)


def test_the_histogram_is_right_until_a_batch_fills_a_bin_past_2_to_the_24():
    """§5.19. On several threads each has counts of its own."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with pytest.raises(
            AssertionError, match=r"^wrong, in past-2\^24/0\n  cause: a batch's counts stop"
        ) as caught:
            rq.assert_conforms(
                Counts, "HistogramObserver(bins=64)", op="observe", accept=["open", "same-value"]
            )
    finally:
        torch.set_num_threads(threads)
    assert " sequences, 1 wrong" in str(caught.value)


def test_counts_that_are_not_moved_when_the_range_grows_are_named():
    class Unmoved(Counts):
        def __init__(self):
            super().__init__()
            self.inner._combine_histograms = lambda old, low, high, new, *_: old + new

    with pytest.raises(AssertionError, match="cause: earlier counts keep their bins"):
        rq.assert_conforms(Unmoved, "HistogramObserver(bins=64)", op="observe", level="smoke")

"""Stochastic rounding (§2.7), with the operand `random` and with a generator of the function's own."""

import numpy as np
import pytest

from refquant.conformance import bias
from refquant.errors import InvalidValueError
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests.conformance.support import report, right
from tests.faulty.sound import implementation

pytestmark = pytest.mark.usefixtures("no_diagnosis")

STOCHASTIC = {"rounding": "stochastic", "shapes": ["none"]}


def rounding(scheme, op, goes_up, dtype="float32"):
    """A function whose elements round away from zero where `goes_up(fraction, r)`."""

    def function(x, random=None):
        unit = implementation(scheme)
        cast = getattr(unit, "element", unit)
        r = unit.split(random) if random is not None and cast is not unit else random

        def nearest(size):
            size = np.nan_to_num(size.clip(max=cast.magnitudes[-1]))
            lower = np.searchsorted(cast.magnitudes[:-1], size, "right") - 1
            return lower + goes_up((size - cast.magnitudes[lower]) / np.diff(cast.magnitudes)[lower], r)

        cast.nearest = nearest
        return right(scheme, op, dtype, unit)(x)

    return function


def exact(width):
    return lambda f, r: f >= 1 - r / 2**width


@pytest.mark.parametrize(
    ("scheme", "op", "width"),
    [("e2m1", "encode", 1), ("e4m3", "encode", 32), ("mxfp4", "quantize", 8), ("nvfp4", "fake_quantize", 16)],
)
@pytest.mark.matrix(short=lambda width: width <= 8)
def test_a_threshold_that_is_one_off_is_caught(scheme, op, width):
    faults = [
        lambda f, r: (f > 1 - r / 2**width) | (f == 1),
        lambda f, r: (f >= 1 - (r + 1.0) / 2**width) & (f > 0),
        lambda f, r: r / 2**width < f,
    ]
    options = {"op": op, "random_width": width, **STOCHASTIC}
    assert not report(rounding(scheme, op, exact(width)), scheme, **options)
    for fault in faults:
        assert " wrong" in report(rounding(scheme, op, fault), scheme, **options)


@pytest.mark.parametrize("step", [-1, 1])
def test_each_position_of_a_large_call_meets_its_threshold(step):
    def quantize(x, random):
        moved = random.astype(int)
        moved[-1, -1] += step * (x.shape == (128, 128))
        return rounding("mxfp4", "quantize", exact(8))(x, moved.clip(0, 255))

    assert "in a call of shape 128 x 128" in report(quantize, "mxfp4", rounding="stochastic", random_width=8)


def drawing(chance, bits=24, seed=0):
    generator = np.random.default_rng(seed)
    return lambda f, r: (f == 1) | (chance(f) >= 1 - generator.integers(2**bits, size=f.shape) / 2**bits)


@pytest.mark.parametrize(
    ("scheme", "op", "dtype", "bits"),
    [
        ("e2m1", "encode", "bfloat16", 4),
        ("e5m2", "encode", "float16", 8),
        ("int8", "encode", "bfloat16", 24),
        ("mxfp8_e4m3", "fake_quantize", "bfloat16", 24),
        ("nvfp4", "quantize", "bfloat16", 24),
        ("fp8_tensor", "quantize", "float32", 24),
    ],
)
@pytest.mark.long
@pytest.mark.sample(long=1)
def test_a_fair_generator_passes_and_a_slightly_biased_one_fails(scheme, op, dtype, bits):
    options = {"op": op, "dtype": dtype, "rounding": "stochastic"}
    assert not report(rounding(scheme, op, drawing(lambda f: f, bits), dtype), scheme, **options)
    assert "is biased" in report(rounding(scheme, op, drawing(lambda f: f * 0.96), dtype), scheme, **options)


@pytest.mark.parametrize(
    ("goes_up", "words"),
    [
        (drawing(lambda f: f), ""),
        (lambda f, r: f > 0.5, "% round away from zero, where"),
        (lambda f, r: f == 1, "is biased"),
        (drawing(lambda f: (f > 0) / 2), "is biased"),
        (drawing(lambda f: f, bits=2), "is biased"),
        (drawing(lambda f: f + (f == 0) / 2), " wrong"),
        (lambda f, r: drawing(lambda f: f)(f, r) ^ (f == 1), " wrong"),
    ],
)
@pytest.mark.matrix(short=lambda words: words != "is biased")
def test_a_generator_must_be_fair_and_give_a_neighbour(goes_up, words):
    text = report(rounding("e2m1", "encode", goes_up), "e2m1", **STOCHASTIC)
    assert words in text if words else not text


def test_false_alarms_are_no_more_frequent_than_stated(monkeypatch):
    """The bound is tested where it can be seen: 300 fair runs, with 1 in 5 allowed."""
    monkeypatch.setattr(bias, "FALSE_ALARMS", 0.2)
    monkeypatch.setattr(bias, "_ELEMENTS", 2**11)
    batch = bias.bias_batch(next(batches(make_signature("e2m1", rounding="stochastic"), "smoke")))
    encode = rounding("e2m1", "encode", drawing(lambda f: f, bits=4))
    alarms = sum(bool(bias.find_bias(batch, {"codes": encode(batch.typed("input"))})) for _ in range(300))
    assert alarms <= 60


def test_a_width_needs_stochastic_rounding():
    with pytest.raises(InvalidValueError, match="stochastic"):
        report(right("e2m1", "encode"), "e2m1", random_width=8)

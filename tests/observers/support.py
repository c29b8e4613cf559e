"""What the tests of observers and quantizers share."""

import io

import numpy as np

from tests.helpers import assert_same_bits


def floats(*values):
    return np.array(values, np.float32)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def uniform(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32)


def through_savez(state):
    """A state as np.load gives it back, with pickle forbidden."""
    file = io.BytesIO()
    np.savez(file, **state)
    file.seek(0)
    return np.load(file, allow_pickle=False)


def assert_same_state(actual, expected):
    assert list(actual) == list(expected)
    for key in expected:
        assert_same_bits(actual[key], expected[key])

"""What a call keeps for the next one never serves another array, and refuses what the reference refuses."""

import copy
import pickle

import numpy as np
import pytest

import refquant as rq
from tests.helpers import assert_same_bits

VALUES = np.random.default_rng(0).standard_normal((8, 64), np.float32)


def test_arrays_that_differ_in_one_way_take_turns():
    shifted = np.frombuffer(b"." + VALUES.tobytes(), np.float32, offset=1).reshape(VALUES.shape)
    wide = np.repeat(VALUES, 2, axis=1)
    forms = (VALUES, VALUES.astype(">f4"), shifted, VALUES[::-1], wide[:, ::2], wide[:, :64], VALUES[:4])
    for x in (*forms, np.asfortranarray(VALUES), VALUES):
        for options in ({}, {"axis": 0}, {"block": 16}):
            ours, expected = (
                rq.quantize(x, "mxfp4", backend=name, **options) for name in ("native", "numpy")
            )
            assert vars(ours).keys() == vars(expected).keys()
            assert (ours.shape, ours.block) == (expected.shape, expected.block)
            assert_same_bits(ours.data, expected.data)
            assert_same_bits(ours.scales, expected.scales)


@pytest.mark.parametrize(("axis", "cause"), [(1.0, "an integer"), (True, "an integer"), (2, "out of range")])
def test_an_axis_that_only_equals_a_known_one_is_refused(axis, cause):
    rq.quantize(VALUES, "mxfp4", axis=1)
    with pytest.raises(rq.RefquantError, match=cause):
        rq.quantize(VALUES, "mxfp4", axis=axis)


def test_a_bad_thread_count_is_refused_for_one_block_too(monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "many")
    with pytest.raises(rq.RefquantError, match="REFQUANT_THREADS must be"):
        rq.quantize(VALUES[0], "mxfp4", backend="native")


def test_a_recipe_does_not_take_its_hash_to_another_process():
    recipe = rq.get_recipe("nvfp4")
    assert {recipe: 1}[copy.deepcopy(recipe)] == 1
    assert b"_hash" not in pickle.dumps(recipe)

"""`identify` on what real libraries returned."""

import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16
from tests.recipes.test_recorded import NAMES, RECORDED

X = RECORDED["input/bf16_0"].view(BF16)


@pytest.mark.parametrize("name", NAMES)
def test_the_recorded_recipe_ranks_first(name):
    key = "bf16_0" if f"{name}/bf16_0/codes" in RECORDED else "bf16_ties"
    x = RECORDED[f"input/{key}"].view(BF16)
    matches = rq.identify(x, RECORDED[f"{name}/{key}/codes"], RECORDED[f"{name}/{key}/scales"])
    assert matches[0].mismatches == 0
    assert name in (matches[0].recipe.name, *matches[0].tied)
    assert [m.mismatches for m in matches] == sorted(m.mismatches for m in matches)


def test_data_that_cannot_tell_recipes_apart_shows_them_as_tied():
    x = np.float32([[6, 3, 1] + [0.5] * 29])
    first, second, *rest = rq.identify(x, [[7, 5, 2] + [1] * 29], [[127]])
    assert (first.recipe.name, first.rank, second.rank) == ("mxfp4", 1, 1)
    assert "mxfp4_rceil" in first.tied and "mxfp4" in second.tied
    assert "tied with" in repr(first)
    assert rest[-1].mismatches > 0 and rest[-1].rank > 2


def test_mismatches_are_counted_along_any_axis():
    codes, scales = (RECORDED[f"mxfp4/bf16_0/{part}"].T.copy() for part in ("codes", "scales"))
    codes[3, 4] ^= 1
    scales[1, 1] += 1
    best = rq.identify(X.T, codes, scales, axis=0)[0]
    assert (best.recipe.name, best.mismatches, best.code_mismatches, best.scale_mismatches) == (
        "mxfp4",
        2,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("shapes", "words"), [([(32, 64), (32, 4)], "unpacked"), ([(32, 128), (32, 5)], "no recipe")]
)
def test_data_that_fits_nothing_is_refused(shapes, words):
    with pytest.raises(rq.RefquantError, match=words):
        rq.identify(X, *(np.zeros(shape, np.uint8) for shape in shapes))


def test_scales_may_keep_their_last_axis_and_integer_codes_their_sign():
    x = np.random.default_rng(0).standard_normal((4, 64)).astype(np.float32)
    q = rq.quantize(x, "mxint8")
    best = rq.identify(x, q.codes.view(np.int8), q.scales[..., None])[0]
    assert (best.recipe.name, best.mismatches) == ("mxint8", 0)

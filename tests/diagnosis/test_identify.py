"""`identify` on what real libraries returned."""

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from tests.helpers import BF16
from tests.recipes.test_recorded import NAMES, RECORDED

X = RECORDED["input/bf16_0"].view(BF16)


@pytest.mark.parametrize("name", [name for name in NAMES if "@dmx" not in name])  # d-Matrix gives values only
def test_the_recorded_recipe_ranks_first(name):
    key = "bf16_0" if f"{name}/bf16_0/codes" in RECORDED else "bf16_ties"
    x = RECORDED[f"input/{key}"].view(BF16)
    codes, scales, points = (
        RECORDED.get(f"{name}/{key}/{part}") for part in ("codes", "scales", "zero_points")
    )
    matches = rq.identify(x, codes, scales, zero_points=points)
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


WEIGHTS = (np.random.default_rng(1).standard_normal((4, 256)) * [[1], [3], [0.1], [7]]).astype(np.float32)


@pytest.mark.matrix(short=lambda name: rq.get_recipe(name).format_version > 1)
@pytest.mark.parametrize("name", catalog())
@pytest.mark.sample(long=25)
def test_each_recipe_is_found_and_only_those_with_its_bits_are_tied_with_it(name):
    x = WEIGHTS.astype(BF16)
    q = rq.quantize(x, name, backend="numpy")
    exact = [m for m in rq.identify(x, q.codes, q.scales, zero_points=q.zero_points) if not m.mismatches]
    assert name in [match.recipe.name for match in exact]
    for other in (rq.quantize(x, match.recipe, backend="numpy") for match in exact):
        assert np.array_equal(other.codes, q.codes) and other.scales.tobytes() == q.scales.tobytes()


def best(name, x=WEIGHTS, codes=np.asarray, scales=np.asarray, zero_points=np.asarray, **options):
    """The best match for a recipe's results, each in another form."""
    q = rq.quantize(x, name, backend="numpy", **options)
    given = None if q.zero_points is None else zero_points(q.zero_points)
    return rq.identify(x, codes(q.codes), scales(q.scales), zero_points=given, **options)[0]


def is_found(name, **forms):
    match = best(name, **forms)
    return match.mismatches == 0 and name in (match.recipe.name, *match.tied)


def signed(codes):
    return (codes.astype(np.int32) ^ 8) - 8


@pytest.mark.parametrize("kind", [np.int8, np.int32, ml_dtypes.int4])
def test_codes_and_zero_points_may_be_signed_numbers(kind):
    forms = dict.fromkeys(("codes", "zero_points"), lambda codes: signed(codes).astype(kind))
    assert is_found("int4_g128@compressed-tensors-0.21-asym", x=WEIGHTS.astype(BF16), **forms)


def test_scales_may_be_given_as_float32():
    for name in ("q4_1@ggml-0.21", "int4_g128@compressed-tensors-0.21"):
        forms = dict.fromkeys(("scales", "zero_points"), lambda stored: stored.astype(np.float32))
        assert is_found(name, x=WEIGHTS.astype(BF16), **forms)
    assert is_found("fp8_1x128@deepgemm-2.6-ue8m0", scales=lambda codes: rq.decode(codes, "e8m0"))


def test_zero_points_count_if_they_are_given():
    assert is_found("uint8_row", zero_points=lambda _: None)
    match = best("uint8_row", zero_points=lambda stored: stored + np.uint8([[0], [1], [0], [0]]))
    assert (match.recipe.name, match.mismatches, match.zero_point_mismatches) == ("uint8_row", 1, 1)
    q = rq.quantize(WEIGHTS, "int4_g32")
    assert rq.identify(WEIGHTS, q.codes, q.scales, zero_points=np.zeros((4, 8), np.int8))[0].mismatches == 0
    with pytest.raises(rq.RefquantError, match=r"no recipe .* int8 zero points"):
        rq.identify(WEIGHTS, q.codes, q.scales, zero_points=np.ones((4, 8), np.int8))
    with pytest.raises(rq.RefquantError, match=r"zero_points has shape \(3,\)"):
        rq.identify(WEIGHTS, q.codes, q.scales, zero_points=[1, 2, 3])


def test_one_amax_is_the_tensors_and_several_are_the_rows():
    assert is_found("nvfp4@te-2.20-row", amax=np.float32([[9], [20], [1], [30]]))
    match = best("nvfp4@te-2.20", amax=40)
    assert match.mismatches == 0 and "nvfp4@te-2.20-row" not in match.tied


def test_a_recipe_that_refuses_the_tensor_is_left_out():
    x = WEIGHTS[:, :40].copy()  # no transform divides it, and only some scales can mark its NaN
    x[0, 0] = np.nan
    assert is_found("nvfp4", x=x)
    assert is_found("nvfp4", x=WEIGHTS.T, axis=0)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("q8_0@ggml-0.21", {"element_input": "x * (1 / S)"}, "elements are scaled by the stored scale S"),
        ("q8_0@ggml-0.21", {"scale_format": "float32"}, "the scale is kept in float32"),
        ("q4_0@ggml-0.21", {"scale_input": "a / -8"}, "m loses its sign"),
        ("nvfp4@te-2.20-4over6", {"error": "square(((q * S) * A) / 1536 - x)"}, "squares the errors"),
    ],
)
def test_one_change_to_a_recipe_is_named(name, change, words):
    cause = best(rq.get_recipe(name).replace(**change)).cause
    assert cause.startswith(name) and words in cause

"""Audits of zero points, 16-bit scales, searches, a g for each row and transforms (§3.13 to §3.18)."""

import dataclasses

import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from tests.checkpoints.support import FEATURES, MIXES, hadamard, recipe_named, weights
from tests.helpers import bits

X = weights((12, 256))
ROWS, TRANSFORM, SEARCH = (f"nvfp4@te-2.20-{suffix}" for suffix in ("row", "rht", "4over6"))
LATER = [name for name, recipe in catalog().items() if recipe.format_version > 1]
WITH_ZERO_POINTS = [name for name in FEATURES if recipe_named(name).zero_point]


@pytest.fixture
def found(audit):
    return lambda q, x=X, **options: audit({"w": q}, {"w": x}, **options).findings[0]


def quantized(name, x=X, **options):
    return rq.quantize(x, recipe_named(name), **options)


@pytest.mark.parametrize("name", [*LATER, *MIXES])
@pytest.mark.matrix(short=lambda name: name in (*MIXES, SEARCH))
def test_the_recipe_is_found(found, name):
    x, recipe = X.copy(), recipe_named(name)
    x[3, 3] = np.nan if recipe.marks_not_finite else 0
    q = quantized(name, x)
    result = found(q, x)
    assert (result.verdict, result.recipes[0], result.notes) == ("match", name, ())
    for other in result.recipes[1:]:
        assert np.array_equal(rq.quantize(x, other).data, q.data)
    errors = rq.dequantize(q) - hadamard(x, recipe.transform)
    assert result.error.noise == pytest.approx(np.nansum(errors**2), rel=1e-4)
    assert result.transform == recipe.transform


def test_the_bits_name_the_recipe_whatever_the_file_says(found):
    for made, claimed in ((SEARCH, "nvfp4@te-2.20"), ("int8_row@vllm-0.35", "int8_row")):
        result = found(dataclasses.replace(quantized(made), recipe=rq.get_recipe(claimed)))
        assert (result.verdict, result.recipes) == ("match", (made,))


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.matrix(short=lambda name: name in MIXES)
def test_one_flipped_code(found, name):
    q = quantized(name)
    width = q.recipe.element.bits
    column = int(np.argmin(np.abs(rq.dequantize(q)[7, :: 8 // width])))
    q.data[7, column] ^= 1 << max(width - 2, 1)
    result = found(q)
    assert (result.verdict, result.notes) == ("damaged", ("isolated values that no rounding gives",))
    assert (result.codes, result.scales, result.first) == (1, 0, (7, column * 8 // width))
    assert name in result.recipes


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.matrix(short=lambda name: name in MIXES)
def test_one_flipped_scale(found, name):
    q = quantized(name)
    q.scales.view(bits(q.scales).dtype)[7, 0] ^= {1: 2, 2: 1 << 6, 4: 1 << 22}[q.scales.itemsize]
    result = found(q)
    assert (result.verdict, result.codes, result.scales) == ("damaged", 0, 1)
    assert result.notes == ("isolated values that no rounding gives",)


@pytest.mark.parametrize("name", WITH_ZERO_POINTS)
def test_one_flipped_zero_point(found, name):
    q = quantized(name)
    q.zero_points.view(bits(q.zero_points).dtype)[7, 1] ^= {1: 1, 2: 1 << 6, 4: 1 << 22}[
        q.zero_points.itemsize
    ]
    result = found(q)
    assert (result.verdict, result.codes, result.scales, result.zero_points) == ("damaged", 0, 0, 1)
    assert result.notes == ("isolated values that no rounding gives",)


@pytest.mark.parametrize(
    ("name", "change", "note"),
    [
        ("uint4_g128", lambda z: z - 1, "the zero points do not belong to the codes"),
        ("uint8_row", lambda z: z - 1, "the zero points do not belong to the codes"),
        ("q4_1@ggml-0.21", lambda z: -z, "the zero points do not belong to the codes"),
        ("uint4_g128", lambda z: z | 0x80, "zero points outside their format: 24"),
        ("q4_1@ggml-0.21", lambda z: z * np.nan, "NaN or infinite zero points: 96"),
    ],
)
def test_bad_zero_points(found, name, change, note):
    q = quantized(name)
    q.zero_points[:] = change(q.zero_points)
    result = found(q)
    assert (result.verdict, result.notes, result.codes) == ("damaged", (note,), 0)


@pytest.mark.parametrize("name", [ROWS, "rows"])
@pytest.mark.parametrize(("part", "factor"), [("global_scale", 2), ("global_scale", np.nan), ("amax", 0.9)])
def test_a_bad_row(found, name, part, factor):
    q = quantized(name)
    getattr(q, part)[[5, 9]] *= factor
    result = found(q)
    assert (result.verdict, result.rows, result.codes, result.scales) == ("damaged", 2, 0, 0)
    assert result.notes[0].endswith("made with another global scale or amax: 2, the first at [5]")


def test_a_row_whose_last_bit_differs_is_no_match(found):
    q = quantized(ROWS)
    q.global_scale.view(np.uint32)[5] ^= 1
    result = found(q)
    assert (result.verdict, result.rows, result.notes) == ("no recipe matches", 1, ())
    assert found(q, recipe=ROWS).verdict == "differs"


@pytest.mark.parametrize(
    ("part", "note"), [("amax", "from a given amax"), ("global_scale", "taken as stored")]
)
def test_rows_that_were_calibrated(found, part, note):
    q = quantized(ROWS, **{part: getattr(quantized(ROWS), part) * np.linspace(0.5, 2, 12)[:, None]})
    result = found(q)
    assert (result.verdict, result.notes) == ("match", (f"global scales {note}",))
    q.global_scale[5] /= 4
    assert found(q).verdict == "damaged"


def test_rows_longer_than_a_chunk(found):
    x = weights((2, 2, 2048))
    q = quantized("rows", x)
    assert found(q, x).verdict == "match"
    q.global_scale[1, 0] *= 2
    assert found(q, x).notes[0].endswith("amax: 1, the first at [1, 0]")


@pytest.mark.parametrize("name", [TRANSFORM, SEARCH])
@pytest.mark.parametrize(("part", "words"), [("global_scale", "global scale"), ("amax", "amax")])
def test_a_bad_global_scale_or_an_amax_that_decoding_uses(found, name, part, words):
    q = quantized(name)
    wanted = getattr(q, part)
    result = found(dataclasses.replace(q, **{part: wanted * 3}))
    assert result.verdict == "damaged"
    assert result.notes == (f"the {words} is {wanted * 3:.6g}, but the codes were made with {wanted:.6g}",)


def test_a_transform_in_another_tools_layout(audit):
    q = quantized(TRANSFORM)
    stored = {"w_packed": q.data, "w_scale": q.scales.view("float8_e4m3fn"), "w_global_scale": q.global_scale}
    (result,) = audit(stored, {"w": X}).findings
    assert (result.verdict, result.recipes, result.transform) == ("match", (TRANSFORM,), q.recipe.transform)
    assert result.error.relative < 0.11
    (result,) = audit(stored, {"w": weights(X.shape, 1)}).findings
    assert (result.verdict, result.transform) == ("no recipe matches", None)


@pytest.mark.parametrize(
    ("made", "asked", "counted"),
    [
        (TRANSFORM, "nvfp4@te-2.20", True),
        ("nvfp4@te-2.20", TRANSFORM, True),
        (ROWS, "nvfp4@te-2.20", False),
        ("q4_0@ggml-0.21", "q4_1@ggml-0.21", False),
        ("int4_g128", "int4_g128@compressed-tensors-0.21", False),
    ],
)
def test_another_recipe_than_the_one_asked_for(found, made, asked, counted):
    result = found(quantized(made), recipe=asked)
    assert (result.verdict, bool(result.codes)) == ("differs", counted)
    assert made in result.notes[-1]


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("audit", [2**22], indirect=True)
@pytest.mark.matrix(short=lambda name: name == "minimum")
def test_honest_differences_are_not_damage(found, name):
    """Weights that were tuned a little, pruned, and those of another model."""
    x = X.astype(np.float32)
    tuned = x + weights(x.shape, 1, np.float32) * 0.02
    for other in (tuned, np.where(np.abs(x) < 0.01, 0, x), weights(x.shape, 2)):
        result = found(quantized(name, other.astype(X.dtype)))
        assert result.verdict == "no recipe matches"
        assert not any("one change" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "element_input"),
    [("q4_1@ggml-0.21", "(x - z) / S + 0.5"), ("q4_0@ggml-0.21", "x / S + 8.5"), ("q8_0@ggml-0.21", "x / S")],
)
@pytest.mark.parametrize("audit", [2**22], indirect=True)
def test_rounding_for_the_stored_scale_is_not_damage(found, name, element_input):
    x, recipe = weights((24, 256), dtype=np.float32), rq.get_recipe(name)
    q = rq.quantize(x, recipe.replace(element_input=element_input))
    result = found(dataclasses.replace(q, recipe=recipe), x)
    assert (result.verdict, result.codes > 0) == ("no recipe matches", True)


@pytest.mark.parametrize("name", ["uint4_g128", "q4_0@ggml-0.21"])
def test_a_block_that_was_rounded_for_another_scale_is_not_damage(found, name):
    scales = quantized(name).scales
    scales[5, 1] *= 1.05
    assert found(quantized(name, scales=scales)).verdict == "no recipe matches"

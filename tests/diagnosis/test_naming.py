"""`conform`, `audit` and `identify` name the same change to a recipe, and only one that gives every bit."""

import numpy as np
import pytest

import refquant as rq
from tests.checkpoints.support import weights

W = weights((64, 512))
CHANGES = [
    ("mxfp4", {"rounding": "toward_zero"}, "values are truncated toward zero"),
    ("mxfp8_e4m3", {"rounding": "ties_zero"}, "ties go toward zero"),
    ("nvfp4", {"scale_rounding": "toward_positive"}, "in the scale, values are rounded up"),
]


def foreign(q):
    """The tensor in another tool's layout, which does not say what made it."""
    if q.recipe.global_scale:
        return {"w": q.data, "w_scale": q.scales.view("float8_e4m3fn"), "w_scale_2": np.array(q.global_scale)}
    return {"w": q.data if q.recipe.element.bits == 4 else q.data.view("float8_e4m3fn"), "w_scale": q.scales}


@pytest.fixture
def audit(refquant, tmp_path):
    def run(q):
        rq.save(tmp_path / "a.safetensors", {"w": W})
        rq.save(tmp_path / "b.safetensors", foreign(q))
        return refquant("audit", tmp_path / "a.safetensors", tmp_path / "b.safetensors").out

    return run


@pytest.mark.parametrize(("name", "change", "words"), CHANGES)
@pytest.mark.sample(short=1)
def test_each_command_names_the_change(audit, name, change, words):
    recipe = rq.get_recipe(name).replace(**change)

    def quantize(x):
        q = rq.quantize(x, recipe, backend="numpy")
        return q.codes, q.scales, q.global_scale

    with pytest.raises(AssertionError, match=f"Diagnosis:\n  {words}"):
        rq.assert_conforms(quantize, name, level="smoke")
    q, cause = rq.quantize(W, recipe), f"{name} gives it with one change: {words}"
    best = rq.identify(W, q.codes, q.scales)[0]
    assert best.mismatches and best.cause == cause
    assert f"  {cause};" in audit(q)


@pytest.mark.parametrize(("name", "change", "words"), CHANGES)
def test_one_more_wrong_code_leaves_no_change_to_name(audit, name, change, words):
    q = rq.quantize(W, rq.get_recipe(name).replace(**change))
    q.data[-1, -1] ^= 2
    assert [match.cause for match in rq.identify(W, q.codes, q.scales) if match.cause] == []
    assert "with one change" not in audit(q)

"""Sound tensors are never called damaged, damage that doubles the error is found, and causes are true."""

import dataclasses

import numpy as np
import pytest

import refquant as rq
from refquant.checkpoints.audit.damage import scale_faults, tiles
from tests.checkpoints import trial
from tests.checkpoints.trial import DAMAGE, RECIPES, SOUND, changed, original, quantize

pytestmark = pytest.mark.parametrize("audit", [2**22], indirect=True)
SHAPE = (64, 128)
X = original("uneven", np.random.default_rng(0), (128, 256))


@pytest.fixture
def findings(audit):
    def run(made, x=X):
        originals = x if isinstance(x, dict) else dict.fromkeys(made, x)
        return {found.name: found for found in audit(made, originals, backend="numpy").findings}

    return run


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.sample(short=2, long=2)
def test_sound_tensors(findings, recipe):
    rng = np.random.default_rng(1)
    x = {kind: original(rng.choice(list(trial.ORIGINALS)), rng, SHAPE) for kind in SOUND}
    found = findings({kind: make(x[kind], recipe, rng) for kind, make in SOUND.items()}, x)
    assert {name: f.notes for name, f in found.items() if f.verdict == "damaged"} == {}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("tuning", ["gptq", "plain", "2:4"])
@pytest.mark.sample(short=2, long=2)
def test_damage_that_doubles_the_error(findings, recipe, tuning):
    rng = np.random.default_rng(2)
    x, other = (original("uneven", rng, SHAPE) for _ in range(2))
    found = findings(trial.damaged(x, recipe, tuning, DAMAGE, rng, other), x)
    assert found and [name for name, f in found.items() if f.verdict != "damaged"] == []


@pytest.mark.parametrize("tuning", ["plain", "fine-tuned"])
def test_what_was_done_to_the_scales(findings, tuning):
    q = SOUND[tuning](X, "fp8_1x128", np.random.default_rng(3))
    s, rows = q.scales, np.arange(128)[:, None]
    causes = {
        "inverted": 1 / s,
        "doubled": 2 * s,
        "all 1": np.ones_like(s),
        "rounded up to powers of two": np.exp2(np.ceil(np.log2(s))),
        "transposed": s.T.reshape(s.shape),
        "those of the next row": np.roll(s, -1, 0),
        "those of the first row": np.broadcast_to(s[:1], s.shape),
        "halved in 96 of their 128 rows, first in row 32": np.where(rows < 32, s, s / 2),
    }
    found = findings({cause: changed(q, scales=scales) for cause, scales in causes.items()})
    assert [(f.verdict, f.notes[0]) for f in found.values()] == [
        ("damaged", f"the scales are {c}") for c in found
    ]


def test_no_cause_is_named_that_does_not_give_the_scales(findings):
    q, rng = quantize(X, "fp8_1x128"), np.random.default_rng(4)
    nearly = 1 / q.scales
    nearly[100, 1] *= 3
    made = {"random": q.scales * rng.lognormal(0, 0.5, q.scales.shape), "nearly inverted": nearly}
    found = findings({name: changed(q, scales=scales) for name, scales in made.items()})
    assert {f.notes for f in found.values()} == {("the scales do not belong to the codes",)}


def test_the_scales_of_another_expert_or_tensor(findings):
    experts, q, other = (
        quantize(X.reshape(4, 32, 256), "fp8_row"),
        quantize(X, "fp8_row"),
        quantize(X * 3, "fp8_row"),
    )
    made = {
        "a": changed(experts, scales=np.roll(experts.scales, 1, 0)),
        "b": changed(q, scales=other.scales),
        "c": other,
    }
    found = findings(made, {"a": X.reshape(4, 32, 256), "b": X, "c": X * 3})
    assert found["a"].notes == ("the scales are those of the expert before",)
    assert (found["b"].verdict, found["b"].notes[-1]) == ("damaged", "the scales are those of c")


def test_scales_that_were_narrowed_afterwards_are_only_noted(findings):
    q = quantize(X, "fp8_row")
    (found,) = findings({"w": changed(q, scales=q.scales.astype("bfloat16"))}).values()
    assert found.verdict == "no recipe matches"
    assert found.notes == ("the scales were rounded to bfloat16 after the codes were made",)


def test_a_tensor_of_many_tiles(findings, monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 2**13)
    monkeypatch.setattr(scale_faults, "_MOST_BLOCKS", 2**9)
    q = SOUND["fine-tuned"](X, "mxfp8_e4m3", np.random.default_rng(5))
    codes = q.codes
    codes[96:] = quantize(-X[::-1], "mxfp8_e4m3").codes[:32]
    made = {"tuned": q, "end": changed(q, codes), "bias": changed(q, scales=q.scales + 1)}
    found = findings(made | {"ramp": quantize(X * np.linspace(2, 2.2, 128)[:, None], "fp8_row")})
    assert [name for name, f in found.items() if f.verdict == "damaged"] == ["bias", "end"]
    assert found["bias"].notes == ("the scales are doubled (in the first 64)",)


def test_a_rounding_with_a_bias_is_no_wrong_scale(findings):
    recipe = rq.get_recipe("int4_g32")
    made = {
        mode: quantize(X[:32], recipe.replace(rounding=mode)) for mode in ("toward_zero", "toward_negative")
    }
    found = findings({mode: dataclasses.replace(q, recipe=recipe) for mode, q in made.items()}, X[:32])
    assert [(f.verdict, "one change" in f.notes[0]) for f in found.values()] == [
        ("no recipe matches", True)
    ] * 2

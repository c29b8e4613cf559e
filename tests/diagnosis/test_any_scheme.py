"""Every model can be tried on every kind of scheme, and noise gets no cause."""

import numpy as np
import pytest

import refquant as rq
from refquant.compare.tally import Tally
from refquant.compare.verdicts import Rules
from refquant.diagnosis.causes import study
from refquant.diagnosis.conditions import features
from refquant.diagnosis.faults import hypotheses, slips
from refquant.diagnosis.sample import fields_of, take_sample
from refquant.diagnosis.stages import with_hooks
from refquant.diagnosis.symptoms import symptoms
from refquant.vectors.operations import make_signature
from refquant.vectors.patterns import thin
from refquant.vectors.stream import batches


def own(base, **changes):
    return rq.get_recipe(base).replace(name=f"{base}+{'+'.join(changes)}", **changes)


RECIPES = [
    *map(
        rq.get_recipe, ("q4_1@ggml-0.21", "sbfp12_16@dmx-0.1.11", "bfp16_64@dmx-0.1.11", "nvfp4@te-2.20-row")
    ),
    own("int4_g128@compressed-tensors-0.21-asym", block=8),
    own("uint4_g128", block=8, element="e4m3", scale_format="bfloat16"),
    own("uint4_g128", block=8, element="int2", scale_format="e4m3", rounding="to_odd"),
    own("nf4_g64", block=8, scale_format="e4m3", scale_input="m", global_scale="A", decode="q * S * g"),
    own("q4_0@ggml-0.21", block=8, scale_input=["m / -8", "m / 7", "a / 8"], error="square((q - 8) * S - x)"),
    own("mxfp4", block=8, scale_input=["exact(a / 4)", "exact(a / 2)"], error="abs(q * S - x)"),
    own("nvfp4", block=4, transform="+--+-+++"),
    own("mxfp4", block=8, element="binary4p2se", transform="+-"),
]
FORMATS = ["nf4", "uint2", "binary8p3se", "binary4p1ue"]
# fake_quantize has every stage, and the others have fields of their own.
CASES = [(recipe, "fake_quantize") for recipe in RECIPES[1:3] + RECIPES[6:10]]
CASES += [(RECIPES[n], "quantize") for n in (0, 4, 10, 11)] + [(RECIPES[n], "dequantize") for n in (3, 5)]
CASES += [*((fmt, "encode") for fmt in FORMATS), ("nf4", "decode")]


def noisy(scheme, op, most):
    """The tally of a target whose every field is noise in a third of its vectors."""
    signature = make_signature(scheme, op=op, dtype="bfloat16" if op in ("quantize", "encode") else "float32")
    tally, random = Tally(signature, Rules()), np.random.default_rng(0)
    fields = [field for field in signature.fields.values() if field not in signature.operands]
    for batch in batches(signature, "smoke"):
        batch = batch.take(thin(len(batch), most)).with_fields(fields)
        hit, actual = random.random((len(batch), 1)) < 1 / 3, {}
        for field in fields:
            noise = random.integers(0, 2**field.bits, batch.data[field.name].shape).astype(field.storage)
            actual[field.name] = np.where(hit, noise, batch.data[field.name])
        tally.add(batch, actual, {})
    return tally


def name_of(value):
    return getattr(value, "name", value)


@pytest.mark.matrix(short=lambda scheme, op: scheme in (RECIPES[0], "nf4") and op in ("quantize", "encode"))
@pytest.mark.parametrize(("scheme", "op"), CASES, ids=name_of)
@pytest.mark.sample(long=6)
def test_every_fault_can_be_tried(scheme, op):
    tally = noisy(scheme, op, 16 if scheme in FORMATS else 3)
    with np.errstate(all="ignore"):
        if tally.signature.blocks > 1:
            assert not study(tally, True, None, None).explained
            return
        sample = take_sample(tally.evidence, [], tally.rules, True, None)
        for stage in (with_hooks(sample, field) for field in fields_of(sample)):
            assert features(stage) and list(symptoms(stage, stage.reference[1], stage.wrong)) is not None
            for fault in (*hypotheses(stage, [], stage.wrong, None), *slips(stage, None)):
                assert stage.predict([fault])[1].shape == stage.actual.shape, fault.words


@pytest.mark.long
def test_noise_gets_no_cause():
    assert not study(noisy(RECIPES[0], "quantize", 16), True, None, None).explained


@pytest.mark.parametrize(("repeats", "claimed"), [(1, False), (2, True)])
def test_a_result_is_said_to_follow_from_a_number_only_if_that_came_twice(repeats, claimed):
    signature = make_signature("e4m3", lanes=1)
    inputs = np.float32([1.1, 2.3] * repeats + [3, 5, 7]).view(np.uint32)[:, None]
    batch, tally = (
        next(batches(signature, "smoke")).with_operands({"input": inputs}),
        Tally(signature, Rules()),
    )
    tally.add(batch, {"codes": batch.data["codes"] ^ np.uint8(0x50) * (inputs % 2**16 != 0)}, {})
    with np.errstate(all="ignore"):
        sample = take_sample(tally.evidence, [], tally.rules, True, None)
        stage = with_hooks(sample, signature.results[0])
        *_, last = symptoms(stage, stage.reference[1], stage.wrong)
    assert "1.1 gives 69, not 39" in last
    assert ("follows from the input alone" in last) == claimed

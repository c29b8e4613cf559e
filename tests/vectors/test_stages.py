"""Vectors for the stages of §3.13 to §3.19: right results, no holes, and every known fault caught."""

import numpy as np
import pytest

import refquant as rq
from refquant.conformance.calling import answer
from refquant.files import LazyTensor
from refquant.recipes import catalog
from refquant.vectors.batch import STAGES
from refquant.vectors.operations import make_signature
from refquant.vectors.sample import sampled_batches
from refquant.vectors.stream import batches
from tests.faulty import STAGE_FAULTS, correct, grouped
from tests.helpers import ROOT, assert_same_bits, bits
from tests.vectors import schemes
from tests.vectors.targets import run, stream
from tests.vectors.test_stream import digest, holes

QUICK = ("q4_1@ggml-0.21", "uint4_g128")
OTHERS = [name for name, r in catalog().items() if r.format_version > 1 and name not in grouped.SCHEMES]


def shows(fault, dtype, level="standard"):
    """Whether some vector gets another value."""
    found = (b for b in stream(fault.scheme, fault.op, dtype, level) if not b.name.startswith("beyond"))
    return any(run(fault.function, [batch]).counts["wrong"] for batch in found)


@pytest.mark.parametrize("scheme", grouped.SCHEMES)
@pytest.mark.matrix(short=lambda scheme: scheme in QUICK)
@pytest.mark.sample(long=8)
def test_standard_has_no_holes_passes_a_right_implementation_and_fails_the_wrong_ones(scheme):
    faults = [fault for fault in STAGE_FAULTS if fault.scheme == scheme and not fault.shapes]
    dtypes = ("bfloat16", "float32") if faults and "nvfp4" not in scheme else ("float32",)
    assert [f.name for f in faults if not {*f.inputs} & {*dtypes} and not shows(f, f.input, "smoke")] == []
    for op, dtype in [*(("quantize", dtype) for dtype in dtypes), ("dequantize", "float32")]:
        found = stream(scheme, op, dtype)
        assert holes(found) == {}
        tally = run(correct(scheme, op), found)
        assert tally.passed, tally.mismatches[:1]
        assert [f.name for f in faults if f.op == op and dtype in f.inputs and not shows(f, dtype)] == []


def test_faults_of_a_table_are_caught():
    assert [shows(fault, "float32") for fault in STAGE_FAULTS if fault.op == "encode"] == [True, True]


@pytest.mark.long
@pytest.mark.parametrize("scheme", [*OTHERS, "binary8p3se", "binary3p1ue"])
def test_the_other_schemes_have_no_holes(scheme):
    assert holes(list(batches(make_signature(scheme, dtype="float16")))) == {}


def test_coverage_sees_the_stages_that_random_blocks_miss():
    found = [batch for batch in stream("uint4_g128", None, "bfloat16") if batch.name.startswith("random")]
    assert "constant" in holes(found)["range"] and holes(found)["zero point's tie"]


@pytest.mark.parametrize("recipe", schemes.EXTENDED, ids=lambda recipe: recipe.name)
@pytest.mark.matrix(short=lambda recipe: recipe.name in ("runs across blocks", "table without zero"))
@pytest.mark.sample(long=8)
def test_a_users_recipe_gets_vectors_that_the_library_agrees_with(recipe):
    for op in ("quantize", "dequantize"):
        signature = make_signature(recipe, op=op, dtype="bfloat16")
        function = signature.op.on_backend(signature, "numpy")
        for batch in batches(signature, "smoke"):
            if not batch.needs_global:
                few = batch if signature.stacks else batch.take(slice(2))
                for name, patterns in answer(function, few).items():
                    assert_same_bits(patterns, few.data[name])


def test_a_recipe_whose_scales_have_no_nan_gets_finite_input():
    """§3.14."""
    for batch in stream("sbfp12_16@dmx-0.1.11", level="smoke"):
        assert np.isfinite(batch.typed("input")).all()


def tensor(x):
    return [LazyTensor("w", x.shape, x.dtype, ROOT, values=x)]


@pytest.mark.parametrize(
    ("scheme", "columns"), [("nvfp4@te-2.20-row", 40), ("nvfp4@te-2.20-rht", 48), ("q4_1@ggml-0.21", 40)]
)
def test_blocks_from_a_tensor_have_that_tensors_results(scheme, columns):
    x = (np.random.default_rng(0).uniform(1, 2, (5, columns)) * 7.0 ** np.arange(5)[:, None]).astype(
        np.float32
    )
    codes, scales, *others = correct(scheme, "quantize")(x)
    (batch,) = sampled_batches(tensor(x), make_signature(scheme))
    assert_same_bits(batch.data["codes"].reshape(5, -1)[:, :columns], codes)
    assert_same_bits(batch.data["scales"].reshape(5, -1), bits(scales))
    (batch,) = sampled_batches(tensor(x), make_signature(scheme, op="dequantize"))
    values = correct(scheme, "dequantize")(codes, scales, *others)
    assert_same_bits(batch.typed("values").reshape(5, -1)[:, :columns], values)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [("nvfp4@te-2.20-rht", "do not divide a row of 24"), ("sbfp12_16@dmx-0.1.11", "no NaN")],
)
def test_a_tensor_that_the_recipe_cannot_take_is_refused(scheme, message):
    with pytest.raises(rq.RefquantError, match=f"tensor 'w'.*{message}"):
        list(sampled_batches(tensor(np.full((2, 24), np.inf, np.float32)), make_signature(scheme)))


@pytest.mark.parametrize(
    ("scheme", "op", "expected"),
    [
        ("q4_1@ggml-0.21", "quantize", "272d585984566f8f"),
        ("q4_0@ggml-0.21", "dequantize", "312a2d1551391888"),
        ("nvfp4@te-2.20-rht", "quantize", "7cf53ff31a6a705b"),
        ("nvfp4@te-2.20-4over6", "quantize", "bb3bddeb04cb5ca2"),
    ],
)
@pytest.mark.matrix(short=lambda scheme, op, expected: "ggml" in scheme)
def test_standard_never_changes(scheme, op, expected):
    assert digest(stream(scheme, op, "float32")) == expected


@pytest.mark.parametrize("op", ["quantize", "dequantize", "fake_quantize"])
@pytest.mark.parametrize("scheme", [name for name, recipe in catalog().items() if recipe.amax_from_global])
@pytest.mark.matrix(short=lambda scheme, op: (scheme, op) == ("nvfp4@te-2.20", "fake_quantize"))
@pytest.mark.sample(short=1, long=2)
def test_a_vectors_results_follow_from_its_operands_alone(scheme, op):
    """§3.11: the A that g implies may not be the tensor's, so an op that uses the tensor's is given it."""
    signature = make_signature(scheme, op=op, lanes=16)
    for batch in batches(signature, "smoke"):
        run = batch.trace()
        for field in signature.results:
            assert_same_bits(bits(run[STAGES.get(field.name, field.name)]), batch.data[field.name])

"""Testing the tester: `standard` catches every wrong implementation, and passes a correct independent one."""

import pytest

import refquant as rq
from refquant.conformance.api import ConformanceError
from refquant.conformance.tensors import answer
from refquant.formats import FORMATS
from refquant.recipes import catalog, plain_recipes
from refquant.vectors.compare import Tally
from refquant.vectors.stimulus import batches
from refquant.vectors.subject import make_subject
from tests.faulty import FAULTS, correct

BY_NAME = {fault.name: fault for fault in FAULTS}


def first_failure(fault, strict):
    """Whether `standard` fails the fault. Stopping at the first failure spares 160 diagnoses."""
    subject = make_subject(fault.scheme, op=fault.op, dtype=fault.input)
    tally = Tally(subject, strict)
    return any(tally.add(b, answer(fault.function, b)).any() and tally.failures() for b in batches(subject))


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_every_fault_is_caught_and_judged_fairly(fault):
    assert first_failure(fault, strict=False) != fault.strict_only
    assert not fault.strict_only or first_failure(fault, strict=True)


@pytest.mark.parametrize("scheme", [*FORMATS, *plain_recipes()])
def test_a_correct_implementation_passes_strictly(scheme):
    for op in ("encode", "decode") if scheme in FORMATS else ("quantize", "dequantize"):
        rq.assert_conforms(correct(scheme, op), scheme, op=op, strict=True)


def report_on(function, scheme, **options):
    with pytest.raises(AssertionError) as caught:
        rq.assert_conforms(function, scheme, **options)
    assert isinstance(caught.value, ConformanceError)
    return str(caught.value)


def first_cause(report):
    return report.partition("Diagnosis:\n")[2].splitlines()[0].strip()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cast-ties-away", "ties go away from zero"),
        ("cast-truncates", "values are truncated toward zero"),
        ("cast-overflows-to-nan", "no saturation"),
        ("cast-goes-through-float32", "the input is first rounded to float32"),
        ("cast-uses-the-ieee-bias", "the codes are e5m2fnuz with bias 15"),
        ("cast-flushes-subnormal-results", "subnormals flushed"),
        ("cast-is-one-vector-late", "output one vector late"),
        ("element-ties-away", "ties go away from zero"),
        ("element-overflow-carries-into-the-sign", "no saturation"),
        (
            "element-takes-scale-code-0-as-code-1",
            "elements are scaled as x / max(S, 0x1p-126), which shows only at",
        ),
        ("input-subnormals-are-flushed", "subnormals flushed"),
        ("scale-too-small-by-the-e4m3-bias", "scale is 7 too small everywhere"),
        ("scale-uses-emax-7", "scale is 1 too large everywhere"),
        ("scale-rounds-up", "matches `mxfp8_e4m3_rceil`"),
        ("scale-floors-a-float32-logarithm", "the scale's exponent comes from an inexact float32 log2"),
        ("scale-wraps-below-zero", "the scale is not clamped"),
        ("amax-ignores-lane-19", "amax ignores lane 19"),
        ("lanes-are-reversed", "lanes reversed"),
        ("output-is-one-vector-late", "output one vector late"),
        ("one-bit-of-one-lane-is-stuck", "bit 0 of the codes is stuck at 0 in lane 26"),
        ("global-scale-is-returned-as-its-reciprocal", "the global scale is stored as its reciprocal"),
        ("nvfp4-element-multiplies-by-a-reciprocal", "elements are scaled as x * (1 / nonzero(S * g, inf))"),
        ("nvfp4-dequantize-applies-the-global-scale-last", "values are decoded as (q * S) * g"),
        ("dequantize-swaps-nibbles", "neighbouring lanes swapped"),
    ],
)
def test_the_cause_is_named(name, cause):
    fault = BY_NAME[name]
    assert first_cause(report_on(fault.function, fault.scheme, op=fault.op, dtype=fault.input)).startswith(
        cause
    )


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("element-ties-away-in-lane-13", ["only in lane 13", "only at exact ties"]),
        ("dequantize-is-wrong-for-one-code-at-one-scale", ["only at scale 53", "only at code B"]),
        ("cast-clamps-only-from-480", ["the target gives NaN", "only beyond 448"]),
    ],
)
def test_an_unknown_fault_gets_facts_and_no_guess(name, facts):
    fault = BY_NAME[name]
    cause = first_cause(report_on(fault.function, fault.scheme, op=fault.op))
    assert cause.startswith("no single cause fits")
    assert [fact for fact in facts if fact not in cause] == []


def following(recipe):
    def quantize(x):
        q = rq.quantize(x, recipe, backend="numpy")
        return q.codes, q.scales, q.global_scale

    return quantize


@pytest.mark.parametrize(
    "name", [name for name in catalog() if name.startswith("nvfp4@") and "2d" not in name]
)
def test_a_librarys_variant_is_recognised(name):
    assert first_cause(report_on(following(name), "nvfp4", dtype="bfloat16")).startswith(f"matches `{name}`")


def test_two_faults_are_both_named():
    recipe = rq.get_recipe("mxfp6_e2m3").replace(rounding="ties_zero", scale_rounding="toward_positive")
    report = report_on(following(recipe), "mxfp6_e2m3")
    assert "in the scale, values are rounded up" in first_cause(report)
    assert "and ties go toward zero" in report


def test_the_smallest_case_has_only_the_lanes_that_matter():
    report = report_on(BY_NAME["element-ties-away"].function, "mxfp4")
    given = report.partition("smallest failing case: ")[2].partition(": codes")[0]
    assert given.count("lane") <= 2 and given.endswith("the rest 0")

"""Testing the tester: `standard` catches every wrong implementation, and passes a correct independent one."""

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant.compare.tally import Tally
from refquant.compare.verdicts import TargetFailure
from refquant.conformance.api import ConformanceError
from refquant.conformance.contexts import answer_in_every_context
from refquant.formats import FORMATS
from refquant.recipes import catalog, plain_recipes
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests.faulty import FAULTS, correct
from tests.faulty.sound import implementation, quietly
from tests.helpers import ROOT

BY_NAME = {fault.name: fault for fault in FAULTS}


def first_failure(fault, strict):
    """Whether `standard` fails the fault. Stopping at the first failure spares the diagnoses."""
    signature = make_signature(fault.scheme, op=fault.op, dtype=fault.input)
    tally = Tally(signature, strict)
    for batch in batches(signature):
        try:
            tally.add(batch, answer_in_every_context(fault.function, batch))
        except TargetFailure as failure:
            return "right at first, but wrong" in failure.message
        if tally.failures():
            return True
    return False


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
        (
            "amax-is-clamped-to-an-epsilon",
            "the scale is never below 2.2321429e-07, as if amax were at least 0.0001",
        ),
        ("row-scale-is-for-a-largest-value-of-240", "the scale is amax / 240"),
        ("scaled-elements-pass-through-float16", "each scaled element is first rounded to float16"),
        ("global-scale-is-divided-in-two-steps", "the global scale is nonzero((A / "),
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
        ("element-ties-away-in-lane-13", ["only in lane 13", "only at exact ties", "one code off"]),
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


def test_the_manual_has_the_number_of_faults():
    assert f"holds {len(FAULTS)} wrong implementations" in (ROOT / "docs" / "conformance.md").read_text(
        "utf-8"
    )


def test_a_nan_that_spoils_other_blocks_is_wrong():
    def quantize(x):
        codes, scales = correct("mxfp4", "quantize")(x)
        return codes, np.full_like(scales, 255) if np.isnan(x).any() else scales

    assert "wrong when another block holds a NaN" in report_on(quantize, "mxfp4", level="smoke")


def test_a_division_by_a_zero_scale_is_named():
    unit = implementation("nvfp4")
    unit.scaled = lambda blocks, s, g: np.where(blocks == 0, blocks, blocks / (s * g))
    report = report_on(quietly(unit.quantize), "nvfp4", level="smoke")
    assert first_cause(report).startswith("a zero scale is divided by")


def test_an_inverted_float_scale_is_named():
    def quantize(x):
        codes, scales = correct("fp8_row", "quantize")(x)
        with np.errstate(over="ignore"):
            return codes, 1 / scales

    assert first_cause(report_on(quantize, "fp8_row")).startswith("the scale is stored as its reciprocal")


def test_a_few_vectors_that_fit_by_chance_are_no_delay():
    def quantize(x):
        codes, scales = correct("fp8_row", "quantize")(x)
        with np.errstate(invalid="ignore"):
            return codes, np.sqrt(scales)

    assert first_cause(report_on(quantize, "fp8_row")).startswith("no single cause fits")


def test_a_cause_that_explains_little_is_given_with_doubt():
    def through_e3m2(x):
        return correct("e2m1", "encode")(correct("e3m2", "decode")(correct("e3m2", "encode")(x)))

    assert first_cause(report_on(through_e3m2, "e2m1")).startswith("perhaps")


def test_a_library_is_not_blamed_for_part_of_a_slip():
    """An inexact log2 and no saturation, as in many first attempts."""

    def quantize(x):
        with np.errstate(all="ignore"):
            blocks = x.reshape(len(x), -1, 32)
            exponents = np.floor(np.log2(np.abs(blocks).max(axis=2, keepdims=True))) - 8
            codes = (blocks / 2**exponents).astype(ml_dtypes.float8_e4m3fn)
            return codes.reshape(x.shape), (exponents + 127).astype(np.uint8)

    assert "log2" in first_cause(report_on(quantize, "mxfp8_e4m3"))


@pytest.mark.parametrize(
    "recipe",
    [
        rq.get_recipe("nvfp4@mlx-0.32"),  # it has no g, and its relatives have one
        rq.get_recipe("nvfp4").replace(element_input="x / (S * (A / 2688))", amax_from_global="g * 2688"),
    ],
)
def test_unusual_recipes_get_a_diagnosis(recipe):
    report = report_on(following(recipe.replace(rounding="toward_zero")), recipe, level="smoke")
    assert first_cause(report).startswith("values are truncated toward zero")


def test_a_late_dump_is_explained_across_batches(refquant, tmp_path):
    refquant("vectors", "nvfp4", "--level", "smoke", "--out", tmp_path / "set")
    for name in ("codes", "scales"):
        words = (tmp_path / "set" / f"{name}.hex").read_text().split()
        (tmp_path / name).write_text("\n".join(["0", *words[:-1]]))
    dumps = "--codes", tmp_path / "codes", "--scales", tmp_path / "scales"
    report = refquant("verify", tmp_path / "set", *dumps).out
    assert first_cause(report).startswith("output one vector late") and "no single cause" not in report

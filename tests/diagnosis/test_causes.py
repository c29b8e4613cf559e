"""The diagnosis names planted faults, and invents none."""

import re

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from tests.conformance.test_stochastic import rounding
from tests.faulty import FAULTS, correct
from tests.faulty.sound import implementation, quietly
from tests.mutants.scoring import diagnosis_of

BY_NAME = {fault.name: fault for fault in FAULTS}
ENDING = re.compile(r" \(explains \d+ of the \d+ failing vectors examined\)$")


def causes_in(lines):
    assert [
        line for line in lines if "perhaps" in line or ("(explains" in line) != bool(ENDING.search(line))
    ] == []
    return [ENDING.sub("", line) for line in lines if ENDING.search(line)]


def causes(function, scheme, **options):
    return causes_in(diagnosis_of(function, scheme, **options))


def lines_on(name):
    fault = BY_NAME[name]
    return diagnosis_of(
        fault.function, fault.scheme, op=fault.op, dtype=fault.input, strict=fault.strict_only
    )


def following(recipe):
    def quantize(x):
        q = rq.quantize(x, recipe, backend="numpy")
        return q.codes, q.scales, q.global_scale

    return quantize


@pytest.mark.matrix(short=lambda name: name.startswith(("cast-", "amax-ignores", "lanes-", "dequantize-")))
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
            "elements are scaled as x / max(S, 0x1p-126)",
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
        ("one-bit-of-one-lane-is-stuck", "bit 0 of the codes is stuck at 0, but only in lane 26"),
        ("global-scale-is-returned-as-its-reciprocal", "the global scale is stored as its reciprocal"),
        ("nvfp4-element-multiplies-by-a-reciprocal", "elements are scaled as x * (1 / nonzero(S * g, inf))"),
        ("nvfp4-dequantize-applies-the-global-scale-last", "values are decoded as (q * S) * g"),
        (
            "amax-is-clamped-to-an-epsilon",
            "the scale comes from max(a, 1e-4) / 448",
        ),
        ("row-scale-is-for-a-largest-value-of-240", "the scale comes from nonzero(a / 240, 1)"),
        ("scaled-elements-pass-through-float16", "each scaled element is first rounded to float16"),
        ("global-scale-is-divided-in-two-steps", "the global scale is nonzero((A / "),
        ("dequantize-swaps-nibbles", "neighbouring lanes swapped"),
        ("cast-loses-the-carry-into-the-exponent", "the carry into the exponent is lost"),
        ("cast-rounds-subnormals-twice", "the input is first rounded to 4 significant bits"),
        ("cast-rounds-the-logarithm", "numbers round up from 0.414213"),  # the root of 2
        (
            "cast-clamps-only-from-480",
            "the cast's boundaries are moved: a number of size 464.00003 to 479.99997",
        ),
        ("cast-uses-another-nan-code", "every NaN among the codes is 7F"),
        ("decode-has-one-wrong-table-entry", "codes are misread: 2B as -0.75"),
        ("element-ties-away-in-lane-13", "ties go away from zero, but only in lane 13"),
        ("element-multiplies-by-448-over-the-amax", "elements are scaled as x * (Q / a)"),
        ("amax-skips-nan", "amax skips a NaN"),
        ("amax-is-not-cleared-between-blocks", "amax takes in the block before"),
        ("column-index-wraps-at-16-blocks", "scales of block (r, c % 16)"),
        ("tensor-amax-reads-the-first-row-only", "A reads the first row only"),
        ("block-scale-multiplies-by-a-sixth", "the scale comes from (a * (1 / Q)) / g"),
        # Another mechanism gives much the same results as each of these.
        ("amax-goes-through-bfloat16", "amax is first rounded to bfloat16"),
        ("scale-is-flushed-when-subnormal", "the scale is always 3F800000 (1.0), but only for an amax up to"),
        ("dequantize-saturates", "the value is never above 7F7FFFFF"),
        ("dequantize-clamps-minus-128", "codes are misread: 80 as -1.984375"),
    ],
)
@pytest.mark.sample(short=6, long=14)
def test_the_cause_is_named_and_no_other(name, cause):
    [found] = causes_in(lines_on(name))
    assert found.startswith(cause)


@pytest.mark.matrix(short=lambda name: "comparator" in name)
@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("element-ties-away-at-one-scale", ["only at scale 39", "one code off"]),
        ("amax-comparator-drops-equal-sizes-of-opposite-sign", ["for the scales", "it should give 7F"]),
        ("element-subnormal-inputs-get-a-hidden-bit", ["only for subnormal inputs"]),
        ("amax-of-a-row-stops-after-one-tile", ["in a call of shape"]),
    ],
)
def test_an_unknown_fault_gets_facts_and_no_guess(name, facts):
    lines = lines_on(name)
    assert causes_in(lines) == [] and "cause not found" in lines[0]
    assert [fact for fact in facts if fact not in lines[0]] == []


@pytest.mark.parametrize(
    "name", [name for name in catalog() if name.startswith("nvfp4@") and "2d" not in name]
)
@pytest.mark.long
@pytest.mark.sample(long=1)
def test_a_librarys_variant_is_recognised(name):
    [cause] = causes(following(name), "nvfp4", dtype="bfloat16")
    assert cause.startswith(f"matches `{name}`")


def test_a_library_is_not_named_for_sharing_one_trait():
    """microxcaling also rounds ties away, but drops the sign of -0, which this does not."""
    recipe = rq.get_recipe("mxfp4").replace(rounding="ties_away")
    assert causes(following(recipe), "mxfp4", level="smoke") == ["ties go away from zero"]


def test_two_faults_are_both_named():
    recipe = rq.get_recipe("mxfp6_e2m3").replace(rounding="ties_zero", scale_rounding="toward_positive")
    found = causes(following(recipe), "mxfp6_e2m3", level="smoke")
    assert found == ["in the scale, values are rounded up", "ties go toward zero"]


def test_the_smallest_case_has_only_the_lanes_that_matter_and_fails_alone():
    fault = BY_NAME["element-ties-away"]
    case = diagnosis_of(fault.function, "mxfp4", level="smoke")[-1]
    given = case.removeprefix("smallest failing case: ").partition(": codes")[0]
    assert given.count("lane") <= 2 and given.endswith("the rest 0")
    x = np.zeros((1, 32), np.uint32)
    for lane, word in re.findall(r"lane (\d+) = (\w{8})", given):
        x[0, int(lane)] = int(word, 16)
    assert (
        fault.function(x.view(np.float32))[0] != correct("mxfp4", "quantize")(x.view(np.float32))[0]
    ).any()


def test_no_case_is_called_smallest_that_passes_alone():
    lines = diagnosis_of(BY_NAME["amax-is-not-cleared-between-blocks"].function, "mxfp4", level="smoke")
    assert lines[-1].startswith("none of the vectors that were tried alone fails")


def test_a_division_by_a_zero_scale_is_named():
    unit = implementation("nvfp4")
    unit.scaled = lambda blocks, s, g: np.where(blocks == 0, blocks, blocks / (s * g))
    assert causes(quietly(unit.quantize), "nvfp4", level="smoke")[0].startswith("a zero scale is divided by")


def with_scales(scheme, change):
    def quantize(x):
        codes, scales = correct(scheme, "quantize")(x)
        with np.errstate(all="ignore"):
            return codes, change(scales)

    return quantize


@pytest.mark.parametrize(
    ("scheme", "change", "cause"),
    [
        ("fp8_row", np.reciprocal, "the scale is stored as its reciprocal"),
        ("fp8_1x128", lambda s: s.T.reshape(s.shape), "scales in another order: transposed"),
        ("mxfp4", np.fliplr, "scales in another order: each row reversed"),
    ],
)
def test_a_fault_in_the_stored_scale_is_not_blamed_on_the_codes(scheme, change, cause):
    [found] = causes(with_scales(scheme, change), scheme)
    assert found.startswith(cause) and found.endswith("in the stored scale only")


@pytest.mark.long
def test_a_few_vectors_that_fit_by_chance_are_no_delay():
    assert causes(with_scales("fp8_row", np.sqrt), "fp8_row") == []


def test_exchanged_nans_are_no_delay():
    """The six NaNs lie three codes apart."""

    def decode(codes):
        values = correct("e5m2", "decode")(codes)
        return np.where(np.isnan(values), -values, values)

    [cause] = causes(decode, "e5m2", op="decode", strict=True)
    assert cause.startswith("the value has the wrong sign")


def test_a_threshold_is_measured_to_the_last_bit():
    def encode(x):
        moved = (np.abs(x) > 2.5) & (np.abs(x) <= np.float32(2.6180339))
        return correct("e2m1", "encode")(x) - moved.astype(np.uint8)

    [cause] = causes(encode, "e2m1", level="smoke")
    assert f"2.5000002 to {np.float32(2.6180339)!s}" in cause


@pytest.mark.long
def test_a_library_is_not_blamed_for_part_of_a_slip():
    """An inexact log2 and no saturation, as in many first attempts."""

    def quantize(x):
        with np.errstate(all="ignore"):
            blocks = x.reshape(len(x), -1, 32)
            exponents = np.floor(np.log2(np.abs(blocks).max(axis=2, keepdims=True))) - 8
            codes = (blocks / 2**exponents).astype(ml_dtypes.float8_e4m3fn)
            return codes.reshape(x.shape), (exponents + 127).astype(np.uint8)

    found = " ".join(causes(quantize, "mxfp8_e4m3", level="smoke"))
    assert "log2" in found and "no saturation" in found and "matches" not in found


@pytest.mark.parametrize(
    "recipe",
    [
        rq.get_recipe("nvfp4@mlx-0.32"),  # it has no g, and its relatives have one
        rq.get_recipe("nvfp4").replace(element_input="x / (S * (A / 2688))", amax_from_global="g * 2688"),
    ],
)
@pytest.mark.sample(short=1)
def test_unusual_recipes_get_a_diagnosis(recipe):
    found = causes(following(recipe.replace(rounding="toward_zero")), recipe, level="smoke")
    assert found == ["values are truncated toward zero"]


def test_a_failure_inside_the_diagnosis_leaves_the_verdict(monkeypatch):
    monkeypatch.setattr("refquant.diagnosis.causes.split_by_stage", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match=r"(?s)^FAIL e2m1.*the diagnosis failed.*ZeroDivisionError"):
        rq.assert_conforms(BY_NAME["cast-ties-away"].function, "e2m1", level="smoke")


def verified(refquant, folder, scheme, change, *options):
    """The diagnosis of dumps that `change` makes from the expected words of a set."""
    refquant("vectors", scheme, "--level", "smoke", "--out", folder / "set", *options)
    words = {path.stem: path.read_text().split() for path in (folder / "set").glob("*.hex")}
    dumps = change(words)
    for name, lines in dumps.items():
        (folder / name).write_text("\n".join(lines))
    out = refquant(
        "verify", folder / "set", *(part for n in dumps for part in (f"--{n.replace('_', '-')}", folder / n))
    ).out
    return [line.strip() for line in out.partition("Diagnosis:\n")[2].splitlines()]


def test_a_late_dump_is_explained_across_batches(refquant, tmp_path):
    lines = verified(
        refquant, tmp_path, "nvfp4", lambda w: {n: ["0", *w[n][:-1]] for n in ("codes", "scales")}
    )
    assert causes_in(lines) == ["output one vector late"] and "not found" not in " ".join(lines)


def test_each_field_is_aligned_by_itself(refquant, tmp_path):
    lines = verified(
        refquant, tmp_path, "mxfp4", lambda w: {"codes": w["codes"], "scales": [*w["scales"][2:], "0", "0"]}
    )
    assert causes_in(lines) == ["scales 2 vectors early, in the stored scale only"]


def test_an_offset_in_the_scale_is_not_taken_for_flushing(refquant, tmp_path):
    """The unit clamps its scale after the offset, so its smallest blocks lose their elements."""

    def change(words):
        x = np.frombuffer(b"".join(bytes.fromhex(word)[::-1] for word in words["input"]), "<f4").reshape(
            -1, 32
        )
        right = np.array([int(word, 16) for word in words["scales"]], np.uint8)[:, None]
        codes = rq.quantize(x, "mxfp8_e4m3", scales=np.maximum(right, 7), backend="numpy").codes
        stored = np.where(right == 255, 255, np.maximum(right, 7) - 7)
        return {
            "codes": [row[::-1].tobytes().hex() for row in codes],
            "scales": [f"{s:02x}" for s in stored[:, 0]],
        }

    [cause] = causes_in(verified(refquant, tmp_path, "mxfp8_e4m3", change))
    assert cause.startswith("scale is 7 too small everywhere") and "its clamp moved with it" in cause


def test_a_flag_that_is_wrong_for_infinity_alone_is_named(refquant, tmp_path):
    def change(words):
        pairs = zip(words["input"], words["flags"], strict=True)
        flags = [f"{int(f, 16) | (int(x, 16) % 2**31 == 0x7F800000):02x}" for x, f in pairs]
        return {"codes": words["codes"], "flags": flags}

    lines = verified(refquant, tmp_path, "e5m2", change, "--flags", "--no-saturate")
    assert causes_in(lines) == ["the flag inexact is set, but only for an infinity"]


@pytest.mark.parametrize(
    ("goes_up", "words"),
    [
        (lambda f, r: r / 16 < f, "a number rounds up where r / 2^n < f"),
        # Wherever rounding to nearest would differ from the reference, this one agrees with it.
        (lambda f, r: (r / 16 < f) ^ ((r == 3) & (f > 0.8)), None),
    ],
)
def test_stochastic_rounding_is_not_taken_for_another_mode(goes_up, words):
    options = {"rounding": "stochastic", "random_width": 4, "level": "smoke"}
    found = causes(rounding("e2m1", "encode", goes_up), "e2m1", **options)
    assert [cause.partition(",")[0] for cause in found] == [words] * bool(words)


def nvfp4_with(**steps):
    unit = implementation("nvfp4")
    vars(unit).update(steps)
    return quietly(unit.quantize)


def test_an_epsilon_is_not_taken_for_flushing():
    unit = nvfp4_with(scaled=lambda blocks, s, g: blocks / (s * g + np.float32(1e-12)))
    assert causes(unit, "nvfp4", level="smoke") == ["1e-12 is added to the divisor"]


def test_saturated_codes_suggest_no_mechanism():
    """The reciprocal of a small scale overflows float16."""
    unit = implementation("mxfp8_e4m3")
    unit.scaled = lambda blocks, s, g: np.where(blocks == 0, blocks, blocks * (1 / s).astype(np.float16))
    found = causes(quietly(unit.quantize), "mxfp8_e4m3", dtype="float16", level="smoke")
    assert [cause for cause in found if not cause.startswith("the code is")] == []


@pytest.mark.long
def test_the_edge_of_a_fault_in_g_is_measured():
    def quantize(x):
        amax = max(np.abs(x[np.isfinite(x)]).max(initial=0), np.float32(1e-12))
        q = rq.quantize(x, "nvfp4", amax=amax, backend="numpy")
        return q.codes, q.scales, q.global_scale

    [cause] = causes(quantize, "nvfp4", level="smoke")
    assert re.search(r"only for an A up to 9\.9999\d*e-13$", cause)


def test_wrong_padding_is_named():
    def swizzle(scales):
        return np.where(rq.swizzle(np.ones_like(scales)) == 1, rq.swizzle(scales), np.uint8(255))

    assert causes(swizzle, "nvfp4", op="swizzle", level="smoke") == ["the padding is FF, not 00"]


def test_a_decoder_that_gives_nan_for_numbers_is_not_taken_for_fnuz():
    def decode(codes):
        values = correct("e5m2", "decode")(codes)
        beyond = np.copysign(np.ldexp(1 + (codes & 3) / 4, 16), values).astype(np.float32)
        return np.where(np.isfinite(values), np.float32("nan"), beyond)

    assert [cause for cause in causes(decode, "e5m2", op="decode") if "the codes are e" in cause] == []

"""What `explain` says, against the specification's examples and against golden sets."""

import re

import numpy as np
import pytest

import refquant as rq
from refquant.explain.narration import explain
from refquant.formats import DETERMINISTIC_ROUNDINGS, FORMATS
from refquant.recipes.catalog import catalog
from refquant.vectors.patterns import thin
from tests.helpers import DATA, ROOT
from tests.vectors import schemes

ODD = rq.get_recipe(DATA / "recipes" / "version1.toml")
Q4_0, ASYMMETRIC = "q4_0@ggml-0.21", "int4_g128@compressed-tensors-0.21-asym"
SEARCH = "nvfp4@te-2.20-4over6"
CLAUSES = {
    f"§{number}"
    for path in (ROOT / "spec").glob("*.md")
    for number in re.findall(r"^## (\d+\.\d+)", path.read_text("utf-8"), re.MULTILINE)
}


def said(scheme, values, **options):
    """The lines, with single spaces."""
    return [" ".join(line.split()) for line in explain(scheme, values.split(), **options)]


def shown(lines, name):
    return [int(line.split()[1], 16) for line in lines if line.startswith(f"{name} ")]


def test_the_nvfp4_example():
    """§3.7."""
    lines = said("nvfp4", "11.25 2.34375 -0.25", amax="2688")
    assert (shown(lines, "scale"), shown(lines, "code")) == ([0x3F], [7, 2, 8])
    assert "§3.7 g nonzero(A / (Q * 448), 1) = 1 (3F800000)" in lines
    assert "§3.7 t a / (Q * g) = 1.875 (3FF00000)" in lines
    assert lines[lines.index("Lane 1") + 1 : lines.index("Lane 2") - 1] == [
        "x 2.34375 (40160000), the number 2.34375 as float32",
        "§3.7 y x / nonzero(S * g, inf) = 1.25 (3FA00000)",
        "§2.2 neighbours 1 (magnitude code 2) <= |y| < 1.5 (magnitude code 3); f = 1/2",
        "§2.2 decision a tie, and ties_even takes the even code: 1",
        "code 2",
        "§3.9 decodes to q * (S * g) = 1.875 (3FF00000), with q = 1",
        "§6.2 flags inexact",
    ]


@pytest.mark.parametrize(
    ("scheme", "values", "options", "code", "words"),
    [
        ("e4m3", "0x1.1000000001p0", {"dtype": "float64"}, 0x39, "§2.2 decision above the midpoint"),
        ("e4m3", "0x1.1000000001p0", {}, 0x38, "§2.2 decision a tie"),
        ("e4m3", "0x3FF1000000000001", {"dtype": "float64"}, 0x39, "f is about 0.5000000000000018"),
        ("e4m3", "0x0000000000000001", {"dtype": "float64"}, 0, "below the midpoint"),
        ("e4m3", "1.7976931348623157e308", {"dtype": "float64"}, 0x7E, "both are above 448"),
        ("e2m1", "2.5", {"rounding": "ties_away"}, 5, "ties_away takes the larger magnitude: 3"),
        ("e2m1", "-2.1", {"rounding": "toward_negative"}, 13, "toward_negative, for a negative value: 3"),
        ("e4m3", "464", {"saturate": False}, 0x7E, "< 480 (beyond the limit); f = 1/2"),
        ("e4m3", "0x43E80001", {}, 0x7E, "§2.3 decision overflow saturates to the limit, 448"),
        ("e4m3", "0x43E80001", {"saturate": False}, 0x7F, "§2.3 decision overflow gives NaN"),
        ("e5m2", "-inf", {"saturate": False}, 0xFC, "§2.3 decision infinity gives infinity"),
        ("e5m2", "1e9", {"saturate": False, "rounding": "toward_zero"}, 0x7B, "rounds this sign toward zero"),
        ("e2m1", "9", {"saturate": False}, 7, "neither infinity nor NaN"),
        ("e2m1", "-0.125", {}, 8, "§2.4 sign a zero keeps its sign"),
        ("e4m3fnuz", "-0x1p-12", {}, 0, "§2.4 sign the format has no -0"),
        ("e5m2", "-nan", {"dtype": "bfloat16"}, 0xFE, "§2.5 decision a NaN keeps its sign"),
        ("e2m1", "nan", {"nan": "max"}, 7, "§2.5 decision the format has no NaN, and --nan max gives 6"),
        ("e8m0", "-1", {}, 0xFF, "§2.6 decision the format has no sign"),
        ("e8m0", "-0", {"saturate": False}, 0xFF, "§2.6 decision the format has no zero"),
        ("e8m0", "1e-40", {}, 0, "§2.6 decision anything below the smallest value"),
        ("e8m0", "3", {}, 0x80, "2 (magnitude code 80) <= |x| < 4 (magnitude code 81); f = 1/2"),
        ("int4", "-8", {}, 8, "§1.5 sign negative, so the code is the two's complement"),
        ("mxfp4", "0x417FFFFF", {}, 7, "§3.5 t exact(a / P) = 3.999999761581421, not rounded"),
        ("mxfp4", "0x417FFFFF", {}, 7, "§1.6 S 2 (40000000) = 2^1"),
        ("mxfp8_e4m3_rceil", "480", {}, 0x77, "§3.6 y x / S = 240"),
        ("mxfp4", "1 nan", {}, 0, "§3.3 decision a block with a NaN or an infinity"),
        ("mxfp4", "1e300", {"dtype": "float64"}, 0, "§3.1 x inf (7F800000), rounded to float32"),
        ("fp8_row", "-0", {}, 0x80, "§3.8 t nonzero(a / Q, 1) = 1 (3F800000), as a / Q is 0"),
        ("nvfp4", "-0.001", {"global_scale": "1"}, 8, "§3.4 nonzero(S * g, inf) = inf"),
        ("nvfp4", "12", {"global_scale": "0.5"}, 7, "§3.11 g 0.5 (3F000000), as given"),
        ("nvfp4@compressed-tensors-0.21", "0", {}, 0, "§3.10 g 1 (3F800000), in place of 0, infinity or NaN"),
        (
            "nvfp4@compressed-tensors-0.21",
            "0",
            {},
            0,
            "§3.10 decision the recipe replaces a zero scale with 0.125",
        ),
        (
            "mxfp4@modelopt-0.49",
            "0",
            {},
            8,
            "§3.10 sign with zero_sign = not_above_zero, this zero is negative",
        ),
        (schemes.MXFP4.replace(scale_input="exact(a / 3)"), "3", {}, 5, "§3.10 t exact(a / 3) = 1,"),
        (schemes.NVFP4.replace(scale_input="a / a"), "0", {}, 0, "§3.10 t 0, in place of NaN"),
        (schemes.NVFP4.replace(element_input="x / S"), "0", {}, 0, "where y is NaN, the code is zero"),
        ("nf4", "0x3D22FAFF", {}, 7, "§2.8 threshold x is on 0.03979015 (3D22FAFF), between 0 and 0.0795803"),
        (
            "nf4",
            "0x3D22FAFF",
            {},
            7,
            "§2.8 decision a tie goes down, so 7 of the 15 thresholds lie below it: 0",
        ),
        ("nf4", "0x3D22FB00", {}, 8, "§1.9 decodes to 0.0795803 (3DA2FAFF)"),
        ("nf4", "-inf", {}, 0, "§2.8 decision 0 of the 15 thresholds lie below it: -1"),
        ("nf4", "nan", {"nan": "zero"}, 7, "§2.5 decision the format has no NaN, and --nan zero gives 0"),
        (
            "e2m1",
            "1.1",
            {"rounding": "to_odd"},
            3,
            "§2.2 decision inexact, so to_odd takes the odd code: 1.5",
        ),
        ("e5m2", "1e9", {"rounding": "to_odd", "saturate": False}, 0x7B, "as its code is odd"),
        ("binary8p3se", "-nan", {}, 0x80, "§2.5 decision any NaN gives P3109's one NaN"),
        ("binary8p3se", "1e9", {"saturate": False}, 0x7F, "§2.3 decision overflow gives infinity"),
        ("uint4", "-3", {}, 0, "§2.6 decision the format has no sign"),
        (
            Q4_0,
            "1 -4 4",
            {},
            10,
            "§3.13 m -4 (C0800000), the first element of the largest magnitude, with its sign, in lane 1",
        ),
        (Q4_0, "1 -4 4", {}, 10, "§3.14 decision t is exact in float16: 0.5"),
        (Q4_0, "-0", {}, 8, "§3.13 m 0 (00000000), in a block of zeros"),
        (Q4_0, "1e6", {}, 0, "§3.14 decision t overflows float16: -inf"),
        (
            "q4_1@ggml-0.21",
            "0.1 1",
            {},
            0,
            "§3.14 decision u is rounded to nearest, ties to even, in float16",
        ),
        ("q4_1@ggml-0.21", "-2 1", {}, 0, "§3.15 z -2 (C0000000), which is used only in decoding"),
        (
            ASYMMETRIC,
            "0",
            {"dtype": "bfloat16"},
            0,
            "§3.14 decision the recipe replaces a zero scale with the epsilon of bfloat16, 0.0078125",
        ),
        (ASYMMETRIC, "0", {}, 0, "§3.15 u 0, in place of NaN"),
        (
            ASYMMETRIC,
            "-5 10",
            {},
            8,
            "§3.15 z -3 (C0400000), which is a part of y, and so comes before the rounding",
        ),
        ("uint8_row", "1 inf", {}, 0, "§3.15 decision under the NaN scale, the zero point comes from +0"),
        ("int8_row", "127", {}, 127, "§3.19 t nonzero(a / Q, 1) = 1"),
        (
            "nvfp4@te-2.20-row",
            "3",
            {},
            7,
            "§3.17 A 3 (40400000), the largest finite magnitude, taking this block as the whole row",
        ),
        (
            SEARCH,
            "6 3",
            {"global_scale": "1"},
            7,
            "§3.16 choice candidate 0, the first of those with the least error",
        ),
    ],
)
def test_each_decision_has_its_clause(scheme, values, options, code, words):
    """§2.1 to §2.6, §3.3 to §3.8, §2.8, §3.10, §3.11, §3.13 to §3.17 and §3.19."""
    lines = said(scheme, values, **options)
    assert shown(lines, "code")[0] == code
    assert words in "\n".join(lines)


def test_the_example_of_a_zero_point():
    """§3.15."""
    lines = said("uint8_tensor", "-3 0.5 252")
    assert "zero point 03" in lines and "§3.15 z 3 (40400000), which is added after y is rounded" in lines
    assert lines[lines.index("Lane 1") + 3 : lines.index("Lane 1") + 5] == [
        "§3.15 rounded y alone, with no limit; f = 1/2; "
        "a tie, and ties_even takes the even number of steps: 0",
        "§3.15 sum 0 + z = 3",
    ]
    assert shown(lines, "code") == [0, 3, 255]


def test_each_candidate_of_a_search_has_its_error():
    """§3.16. With g = 1, a scale of 1 takes 4.5 to 4, and one of 1.5 takes it to 3 * 1.5."""
    lines = said(SEARCH, "6 4.5", global_scale="1")
    assert [line for line in lines if line.startswith("§3.16")][1:] == [
        "§3.16 candidate 0: t = (a / 6) * g = 1 (3F800000); S = 1; codes 7 6",
        "§3.16 error 0: 0 + 0.5 = 0.5 (3F000000)",
        "§3.16 candidate 1: t = ((a / 6) * g) * 1.5 = 1.5 (3FC00000); S = 1.5; codes 6 5",
        "§3.16 error 1: 0 + 0 = 0 (00000000)",
        "§3.16 choice candidate 1, whose error is least",
    ]


def test_a_transform_that_reaches_into_two_blocks():
    """§3.18: under +-, the run 3, 1 has r = 2, 4."""
    recipe = schemes.NVFP4.replace(block=1, transform="+-")
    lines = said(recipe, "3 1", dtype="bfloat16")
    assert "§3.18 x'[0] 1.4142135 (3FB504F3), which w rounds to 1.4140625 (3FB50000)" in lines
    assert "§3.18 x 2.828125 (40350000), as x'[1] takes its place" in lines
    assert {"Block 0", "Block 1"} <= {*lines}


@pytest.mark.parametrize(
    ("scheme", "values", "words"),
    [
        ("nvfp4@te-2.20-rht", "1 2", "takes runs of 16 values"),
        ("sbfp12_16@dmx-0.1.11", "1 inf", "has no NaN"),
    ],
)
def test_what_a_recipe_cannot_take_is_refused(scheme, values, words):
    with pytest.raises(rq.RefquantError, match=words):
        said(scheme, values)


def sample(scheme, count, **options):
    vectors = list(rq.golden_vectors(scheme, level="smoke", **options))
    return [vectors[index] for index in thin(len(vectors), count)]


def assert_cited(lines):
    assert all(line.split()[0] in CLAUSES for line in lines if " decision " in f" {line}" or "§" in line)
    for lane in "\n".join(lines).split("\nLane ")[1:]:
        assert " decision " in lane


@pytest.mark.parametrize(
    "fmt", [*FORMATS.values(), *schemes.FORMATS, rq.get_format("binary5p2ue")], ids=lambda fmt: fmt.name
)
@pytest.mark.matrix(short=lambda fmt: fmt.name in ("e2m1", "e4m3", "e8m0", "int4", "nf4"))
def test_casts_agree_with_golden_sets(fmt):
    for index, rounding in enumerate(["ties_down"] if fmt.table else DETERMINISTIC_ROUNDINGS):
        options = {"rounding": rounding, "saturate": index % 2 == 0, "nan": "zero"}
        vectors = sample(fmt, 40, **options)
        lines = said(fmt, " ".join(f"{vector['input']:#010x}" for vector in vectors), **options)
        assert shown(lines, "code") == [vector["codes"] for vector in vectors]
        assert_cited(lines)


@pytest.mark.matrix(short=lambda recipe: recipe.format_version > 1 or not recipe.library)
@pytest.mark.parametrize(
    "recipe", [*catalog().values(), *schemes.RECIPES, ODD], ids=lambda recipe: recipe.name
)
def test_recipes_agree_with_quantize(recipe):
    random = np.random.default_rng(0)
    lanes = len(recipe.transform or "") or min(4, abs(np.prod(recipe.block or 4)))
    for dtype, size in (
        ("float32", 1),
        ("float32", 1e-42),
        ("float32", 1e38),
        ("float16", 1e-3),
        ("float64", 0),
    ):
        x = (random.uniform(-3, 3, lanes) * size).astype(dtype)
        lines = said(recipe, " ".join(float(value).hex() for value in x), dtype=dtype)
        q = rq.quantize(x, recipe, block=lanes, backend="numpy")
        assert shown(lines, "code") == q.codes.tolist()
        assert shown(lines, "scale") == q.scales.view(f"u{q.scales.itemsize}").tolist()
        points = [] if q.zero_points is None else q.zero_points.view(f"u{q.zero_points.itemsize}").tolist()
        assert [int(line.split()[2], 16) for line in lines if line.startswith("zero point ")] == points
        decoded = re.findall(r"decodes to .* \(([0-9A-F]{8})\)", "\n".join(lines))
        assert decoded == [f"{word:08X}" for word in rq.dequantize(q, backend="numpy").view(np.uint32)]
        assert_cited(lines)


def test_a_line_of_a_golden_set_can_be_pasted():
    for vector in sample("nvfp4", 25, dtype="bfloat16"):
        word, g = f"{vector['input']:064x}", f"{vector['global']:#010x}"
        lines = said("nvfp4", word, dtype="bfloat16", bits=True, global_scale=g)
        assert sum(code << 4 * lane for lane, code in enumerate(shown(lines, "code"))) == vector["codes"]
        assert shown(lines, "scale") == [vector["scales"]]

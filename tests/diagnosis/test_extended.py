"""Faults in the stages of §3.13 to §3.18 and in tables (§2.8), each planted in an independent unit."""

import functools

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant.compare.tally import Tally
from refquant.compare.verdicts import LENIENT, Rules
from refquant.conformance.calling import Convention, answer
from refquant.conformance.grid import Grid
from refquant.diagnosis.causes import diagnose
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests.diagnosis.test_causes import causes, causes_in, verified
from tests.faulty.sound import quietly
from tests.mutants import library_units as lib
from tests.mutants.scoring import diagnosis_of

F = np.float32
GIVES = "on every vector of this set, gives the results of"
RIGHT = dict(vars(lib))
Q8_0, Q4_0, Q4_1 = (f"{name}@ggml-0.21" for name in ("q8_0", "q4_0", "q4_1"))
UINT4, INT4 = "uint4_g128", "int4_g128@compressed-tensors-0.21-asym"
INT8, NF4 = "int8_row@vllm-0.35", "nf4@bitsandbytes-0.50"
SEARCH, ROWS, RHT = (f"nvfp4@te-2.20-{name}" for name in ("4over6", "row", "rht"))


def half(step):
    return step.astype(np.float16).astype(F)


def nf4_with(code, value):
    return np.where(np.arange(16) == code, F(value), RIGHT["NF4"])


def ties_up(x):
    return (x[..., None] >= (lib.NF4[:-1] + lib.NF4[1:]) / F(2)).sum(-1).astype(np.uint8)


def errors(total):
    def block_error(blocks, codes, scales, amax):
        return total(np.abs(lib.E2M1[codes] * scales * amax / F(1536) - blocks))[:, None]

    return {"block_error": block_error}


def in_order(terms):
    return np.cumsum(terms, axis=1)[:, -1]


def in_pairs(terms):
    return terms[:, 0] if terms.shape[1] == 1 else in_pairs(terms[:, ::2] + terms[:, 1::2])


def choosing(takes_second):
    def four_or_six(blocks, g, amax):
        scales = [lib.e4m3(lib.largest_size(blocks) / F(6) * g * F(k)) for k in (1, 1.5)]
        codes = [lib.e2m1_codes(blocks, value, g) for _, value in scales]
        second = takes_second(
            *(lib.block_error(blocks, c, s[1], amax) for c, s in zip(codes, scales, strict=True))
        )
        return np.where(second, codes[1], codes[0]), np.where(second, scales[1][0], scales[0][0])

    return {"four_or_six": four_or_six}


def truncated_q8_0(x):
    codes, scales = RIGHT["quantize_q8_0"](x)
    too_large = scales.astype(F) > lib.joined(lib.q8_0_step(lib.split(x, 32)), x)
    return codes, np.where(too_large, np.nextafter(scales, np.float16(0)), scales)


def to_odd(y):
    whole = np.floor(np.nan_to_num(y))
    return (
        np.clip(whole + ((whole != y) & (whole % 2 == 0) & ~np.isnan(y)), -128, 127).astype(np.int32) & 0xFF
    )


def plain_int8(x):
    scales = lib.or_one(lib.largest_size(x) / F(127))
    return lib.cleared(np.clip(np.rint(x / scales), -128, 127).astype(np.int32) & 0xFF, x), lib.marked(
        scales, x
    )


def zero_point(rule):
    return {"unsigned_zero_point": lambda low, scales: rule(F(0) - low / scales)}


def codes_from(rule):
    return {"shifted_after": lambda blocks, scales, z: np.clip(rule(blocks / scales, z), 0, 15)}


# The scheme, the functions of its unit that are replaced, and how the cause begins.
PLANTED = {
    "stored-scale": (
        Q8_0,
        {"inverse": lambda t: RIGHT["inverse"](half(t))},
        "elements are scaled by the stored scale S",
    ),
    "truncated-scale": (Q8_0, {"quantize_q8_0": truncated_q8_0}, "the scale is truncated to float16"),
    "other-divisor": (
        Q8_0,
        {"q8_0_step": lambda b: lib.largest_size(b) / F(128)},
        "the scale comes from a / 128",
    ),
    "to-odd": (Q8_0, {"int8_away": to_odd}, "values are rounded to odd"),
    "plain-int8": (INT8, {"quantize_int8_rows": plain_int8}, f"{GIVES} `int8_row`"),
    "last-m": (
        Q4_0,
        {"extreme": lambda b: RIGHT["extreme"](b[:, ::-1])},
        "among elements of the largest magnitude, m is the last",
    ),
    "unsigned-m": (Q4_0, {"extreme": lib.largest_size}, "m loses its sign"),
    "fused": (
        Q4_0,
        {
            "q4_0_codes": lambda b, t: np.clip(
                np.trunc(np.nan_to_num((b * lib.inverse(t).astype(float) + 8.5).astype(F))), 0, 15
            )
        },
        "the product and the sum in",
    ),
    "stored-minimum": (
        Q4_1,
        {"q4_1_codes": lambda b, low, t: RIGHT["q4_1_codes"](b, half(low), t)},
        "the elements meet the stored zero point z",
    ),
    "z-before": (UINT4, codes_from(lambda y, z: np.rint(y + z)), "the zero point is added before rounding"),
    "z-after": (
        INT4,
        {"shifted_before": lambda b, s, z: lib.nibble(np.clip(np.rint(b / s) + z, -8, 7))},
        "the zero point is added after rounding",
    ),
    "z-left-out": (UINT4, codes_from(lambda y, _: np.rint(y)), "the zero point is not added to the codes"),
    "z-applied-off": (
        UINT4,
        codes_from(lambda y, z: np.rint(y) + z - 1),
        "the zero point that is applied is 1 too small",
    ),
    "z-off": (UINT4, zero_point(lambda u: np.clip(np.rint(u) + 1, 0, 15)), "the zero point is 1 too large"),
    "z-truncated": (
        UINT4,
        zero_point(lambda u: np.clip(np.trunc(u), 0, 15)),
        "in the zero point, values are truncated",
    ),
    "range": (UINT4, {"ends_with_zero": lib.ends}, "the range leaves out zero"),
    "table-ties": (NF4, {"encode_nf4": ties_up}, "a tie goes up"),
    "table-entry": (NF4, {"NF4": nf4_with(5, -0.18)}, "the cast takes entry 5 of the table as about -0.18"),
    "search-last": (SEARCH, choosing(lambda u, v: v <= u), "among equal errors the search takes the last"),
    "search-never": (SEARCH, choosing(lambda u, v: v < 0 * u), "the search never takes candidate 1"),
    "search-squares": (
        SEARCH,
        errors(lambda terms: in_order(terms * terms)),
        "the search squares the errors",
    ),
    "search-order": (
        SEARCH,
        errors(in_pairs),
        "the search adds the errors in another order: as a tree of neighbouring",
    ),
    "one-g": (
        ROWS,
        {"row_amax": lambda x: np.full((len(x), 1), lib.tensor_amax(x))},
        f"{GIVES} `nvfp4@te-2.20`: there is one g for the whole tensor",
    ),
    "no-transform": (RHT, {"hadamard": lambda x: x}, f"{GIVES} `nvfp4@te-2.20`: there is no transform"),
    "other-signs": (
        RHT,
        {"hadamard": lambda x: RIGHT["hadamard"](np.where(np.arange(x.shape[1]) % 16 == 2, -x, x))},
        "the transform has the signs ++--+------+-+--",
    ),
}
SHORT = ("z-before", "table-entry", "stored-scale")
LIVE = (*SHORT, "search-order")  # few vectors show an order, so the target must be asked again
BY_STAGE = {
    "z-truncated": "the scales are right; the zero points are wrong; the codes are right under the target's",
    "search-never": "each scale is that of a candidate, but the choice is wrong; the codes are right",
    "other-divisor": "the scales are wrong; the codes are right under the cause above",
}


def planted(monkeypatch, scheme, changes, op="quantize"):
    name = lib.UNITS[scheme, op].__name__
    for key, value in changes.items():
        monkeypatch.setattr(lib, key, value)
    return quietly(getattr(lib, name))


@functools.cache
def vectors_of(scheme, op, dtype):
    found = batches(make_signature(scheme, op=op, dtype=dtype), "smoke")
    return [batch for batch in found if not batch.needs_global]


def lines_on(function, scheme, op="quantize", dtype="float32"):
    """The diagnosis of a function's answers, with no further question. That is quicker than `conform`."""
    listed = vectors_of(scheme, op, dtype)
    tally = Tally(listed[0].signature, Rules(LENIENT))
    for batch in listed:
        tally.add(batch, answer(function, batch, Convention()), {})
    diagnose(tally, fed_global=False, across=lambda count: Grid.square(tally.signature, count).across)
    return tally.diagnosis


@pytest.mark.matrix(short=lambda name: name in SHORT)
@pytest.mark.parametrize("name", PLANTED)
@pytest.mark.sample(long=12)
def test_the_cause_is_named_and_no_other(monkeypatch, name):
    scheme, changes, words = PLANTED[name]
    unit = planted(monkeypatch, scheme, changes)
    lines = diagnosis_of(unit, scheme, level="smoke") if name in LIVE else lines_on(unit, scheme)
    assert [cause[: len(words)] for cause in causes_in(lines)] == [words], lines
    assert "cause not found" not in "\n".join(lines) and BY_STAGE.get(name, "") in "\n".join(lines)


@pytest.mark.long
def test_a_zero_point_that_is_not_clamped(monkeypatch):
    """A range that leaves out zero takes it beyond the codes."""
    changes = {"scale_input": "nonzero((hi - lo) / 15, 1)", "zero_point": "L - lo / S"}
    unit = planted(monkeypatch, UINT4, {"ends_with_zero": lib.ends} | zero_point(lambda u: np.rint(u) % 16))
    [cause] = causes_in(lines_on(unit, rq.get_recipe(UINT4).replace(**changes)))
    assert cause.startswith("the zero point is not clamped")


@pytest.mark.long
def test_the_codes_get_no_cause_for_what_a_scrambled_t_does_to_them(monkeypatch):
    def step(blocks):
        return RIGHT["q8_0_step"](blocks) * (1 + np.cos(blocks[:, :1] * 1e3) / 8)

    lines = lines_on(planted(monkeypatch, Q8_0, {"q8_0_step": step}), Q8_0)
    assert not causes_in(lines) and "as they too depend on t" in "\n".join(lines)


@pytest.mark.long
def test_a_fault_in_t_and_one_in_the_cast_are_both_named(monkeypatch):
    unit = planted(monkeypatch, Q8_0, PLANTED["other-divisor"][1] | PLANTED["to-odd"][1])
    assert causes_in(lines_on(unit, Q8_0)) == ["the scale comes from a / 128", "values are rounded to odd"]


@pytest.mark.long
def test_a_transform_that_is_not_rounded_to_the_input_type():
    unit = quietly(lambda x: lib.quantize_transformed(x.astype(F)))
    [cause] = causes_in(lines_on(unit, RHT, dtype="bfloat16"))
    assert cause.startswith("the transform's result is not rounded to the input's type")


@pytest.mark.long
def test_a_scale_that_is_kept_wider_than_16_bits():
    @quietly
    def fake_quantize(x):
        codes = lib.split(lib.quantize_q8_0(x)[0], 32).view(np.int8)
        return (codes * lib.marked(lib.q8_0_step(lib.split(x, 32)), lib.split(x, 32))).reshape(x.shape)

    assert causes_in(lines_on(fake_quantize, Q8_0, "fake_quantize")) == ["the scale is kept in float32"]


@pytest.mark.long
def test_elements_that_are_scaled_by_t_in_place_of_the_stored_scale():
    @quietly
    def quantize(x):
        step = lib.largest_size(lib.split(x, 32)) / F(120)
        codes = lib.cleared(lib.int8_away(lib.split(x, 32) * lib.inverse(step)), lib.split(x, 32))
        return lib.joined(codes, x), lib.joined(lib.marked(step.astype(np.float16), lib.split(x, 32)), x)

    recipe = rq.get_recipe(Q8_0).replace(scale_input="a / 120", element_input="x * (1 / nonzero(S, inf))")
    [cause] = causes_in(lines_on(quantize, recipe))
    assert cause.startswith("elements are scaled by t, the scale before it is rounded")


@pytest.mark.parametrize(
    ("scheme", "op", "changes", "words"),
    [
        ("nf4", "encode", {"encode_nf4": ties_up}, "a tie goes up"),
        ("nf4", "decode", {"NF4": nf4_with(9, 0.16)}, "codes are misread: 9 as 0.16"),
        (
            Q4_0,
            "dequantize",
            {"q4_0_values": lambda q, s: (q - F(7)) * s},
            "values are decoded as (q - 7) * S",
        ),
        (UINT4, "dequantize", {"shifted_values": lambda q, s, _: q * s}, "the zero point is left out"),
        (
            UINT4,
            "dequantize",
            {"shifted_values": lambda q, s, z: (q.astype(np.uint8) - z.astype(np.uint8)) * s},
            "q - z wraps around, as an unsigned integer of 8 bits",
        ),
    ],
)
def test_casts_to_a_table_and_dequantizers(monkeypatch, scheme, op, changes, words):
    [cause] = causes_in(lines_on(planted(monkeypatch, scheme, changes, op), scheme, op))
    assert cause.startswith(words)


def test_rounding_to_nearest_is_not_blamed_on_ties_alone():
    def encode(x):
        return np.rint(np.nan_to_num(x).clip(0, 15)).astype(np.uint8)

    with pytest.raises(AssertionError, match="values are rounded to nearest and ties go to even"):
        rq.assert_conforms(quietly(encode), "uint4", rounding="to_odd", level="smoke", shapes=["none"])


def test_a_p3109_cast_that_overflows():
    """§1.8. binary8p3se is e5m2fnuz, with infinity for its largest value."""

    def encode(x):
        return (
            np.where(np.isnan(x), x, x.clip(-57344, 57344)).astype(ml_dtypes.float8_e5m2fnuz).view(np.uint8)
        )

    [cause] = causes(quietly(encode), "binary8p3se", level="smoke")
    assert cause == "no saturation"


@pytest.mark.long
def test_the_recipe_is_written_with_the_new_fields(refquant, tmp_path):
    scheme, changes = UINT4, {"element_input": "(x / nonzero(S, inf)) + z", "adds_zero_point": False}
    (tmp_path / "kernel.py").write_text(
        "import refquant as rq\n"
        "def quantize(x):\n"
        f"    q = rq.quantize(x, rq.get_recipe({scheme!r}).replace(**{changes}), backend='numpy')\n"
        "    return q.codes, q.scales, q.zero_points\n"
    )
    options = "--scheme", scheme, "--level", "smoke", "--write-recipe", tmp_path / "mine.toml"
    refquant("conform", f"{tmp_path / 'kernel.py'}:quantize", *options)
    written = rq.get_recipe(tmp_path / "mine.toml")
    assert {field: getattr(written, field) for field in changes} == changes


@pytest.mark.long
def test_a_dump_with_zero_points_that_are_too_small(refquant, tmp_path):
    def change(words):
        lowered = [f"{max(int(word, 16) - 1, 0):x}" for word in words["zero_points"]]
        return {"codes": words["codes"], "scales": words["scales"], "zero_points": lowered}

    [cause] = causes_in(verified(refquant, tmp_path, UINT4, change))
    assert cause.startswith("the zero point is 1 too small")

"""What `verify` lets through on request, and what it never does (§3.3, §3.4)."""

import itertools
import json
import re

import pytest

pytestmark = pytest.mark.usefixtures("no_diagnosis")

OPEN, SAME = frozenset({"open"}), frozenset({"same-value"})
CHOICES = (frozenset(), OPEN, SAME, OPEN | SAME)


def flags(kinds):
    return list(itertools.chain(*(("--accept", kind) for kind in kinds)))


def size(v):
    """The block's amax as a bfloat16."""
    return max(word & 0x7FFF for word in v["input"])


def special(v):
    return size(v) >= 0x7F80


def zero(v):
    return size(v) == 0


def where(condition, **changes):
    """A unit that alters every lane of some results, in the vectors that meet a condition."""
    return lambda v: condition(v) and {name: list(map(change, v[name])) for name, change in changes.items()}


def both(one, other):
    return lambda v: (one(v) or {}) | (other(v) or {})


def once(condition, **changes):
    """`where`, for the first such vector of a set alone."""
    first = []

    def is_first(v):
        first.extend([v] * (not first and condition(v)))
        return v in first

    return where(is_first, **changes)


ANY_CODES = where(special, codes=lambda code: 5)
ONLY_PLUS_ZERO = where(lambda v: not special(v), codes=lambda code: code * (code != 8))
MINUS_ZERO_UNDER_NAN = where(special, codes=lambda code: 8)
FINITE_SCALE = where(special, scales=lambda scale: 0x7E)
OTHER_NAN = where(special, scales=lambda scale: 0xFF)

# A name, the scheme, the standard, the unit, and the least that must be accepted. The first is the advice.
LEGAL = [
    ("any codes under NaN", "mxfp4", "mx-1.0", ANY_CODES, [OPEN]),
    ("any codes under NaN", "mxfp4", "mx-1.1", ANY_CODES, [OPEN]),
    ("a finite scale for NaN", "mxfp4", "mx-1.0", FINITE_SCALE, [OPEN]),
    ("scale 1 for zeros", "mxfp4", "mx-1.1", where(zero, scales=lambda scale: 0x7F), [OPEN]),
    ("no negative zero", "mxfp4", "mx-1.0", ONLY_PLUS_ZERO, [SAME]),
    ("two kinds", "mxfp4", "mx-1.0", both(ANY_CODES, ONLY_PLUS_ZERO), [OPEN | SAME]),
    ("either kind", "mxfp4", "mx-1.0", MINUS_ZERO_UNDER_NAN, [SAME, OPEN]),
    ("one kind covers both", "mxfp4", "mx-1.0", both(MINUS_ZERO_UNDER_NAN, ONLY_PLUS_ZERO), [SAME]),
    ("another NaN", "nvfp4", "mx-1.0", both(OTHER_NAN, ANY_CODES), [OPEN]),
    ("another NaN", "nvfp4", "mx-1.1", both(OTHER_NAN, ANY_CODES), [OPEN | SAME]),
]


@pytest.mark.parametrize(("name", "scheme", "standard", "unit", "enough"), LEGAL, ids=[c[0] for c in LEGAL])
@pytest.mark.matrix(short=lambda scheme: scheme == "mxfp4")
@pytest.mark.sample(short=3)
def test_the_flags_named_are_just_those_that_pass(bench, name, scheme, standard, unit, enough):
    golden = bench(scheme, "--input", "bfloat16")
    command = "verify", golden.folder, *golden.dumps(unit), "--standard", standard
    for kinds in CHOICES:
        done = golden.refquant(*command, *flags(kinds))
        assert done.status == (not any(needed <= kinds for needed in enough)), kinds
        assert set(re.findall(r"--accept ([a-z-]+)", done.out)) == (
            kinds | enough[0] if done.status else set()
        )


def ordinary(v):
    return 0x3F00 < size(v) < 0x4100


WRONG = {
    "one code beside legal ones": ("mxfp4", both(ANY_CODES, once(ordinary, codes=lambda code: code ^ 1))),
    "a sign": ("mxfp4", once(ordinary, codes=lambda code: code & 7)),
    "a NaN scale for zeros": ("mxfp4", where(zero, scales=lambda scale: 0xFF)),
    "a negative scale for zeros": ("nvfp4", where(zero, scales=lambda scale: 0xB8)),
    "codes in a zero block": ("mxfp4", where(zero, codes=lambda code: 1)),
    "a subnormal taken for zero": ("mxfp4", where(lambda v: size(v) == 1, scales=lambda scale: 0x7F)),
    "the largest taken for infinity": ("mxfp4", where(lambda v: size(v) == 0x7F7F, scales=lambda s: 0xFF)),
    "codes under a zero scale": ("nvfp4", where(lambda v: v["scales"] == [0], codes=lambda code: 7)),
    "a scale's sign": ("nvfp4", once(ordinary, scales=lambda scale: scale | 0x80)),
    "infinity for NaN": ("e5m2", where(lambda v: size(v) > 0x7F80, codes=lambda code: 0x7C)),
    "NaN for infinity": ("e5m2", where(lambda v: size(v) == 0x7F80, codes=lambda code: 0x7E)),
    "NaN for negative zero": ("e4m3fnuz", where(lambda v: v["input"] == [0x8000], codes=lambda code: 0x80)),
    "-128 for negative zero": ("int8", where(lambda v: v["input"] == [0x8000], codes=lambda code: 0x80)),
}


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.matrix(short=lambda name: WRONG[name][0] != "nvfp4")
def test_a_wrong_value_is_never_accepted(bench, name):
    scheme, unit = WRONG[name]
    golden = bench(scheme, "--input", "bfloat16")
    for kinds in (CHOICES[0], CHOICES[-1]):
        done = golden.verify(unit, *flags(kinds))
        assert done.status == 1 and " wrong" in done.out.splitlines()[0] and "--accept" not in done.out


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        (["e5m2", "--lanes", 4], where(lambda v: size(v) > 0x7F80, codes=lambda code: 0x7E)),
        (["e5m2", "--flags"], where(lambda v: size(v) > 0x7F80, flags=lambda flag: 0)),
        (["mxfp4", "--op", "dequantize"], where(lambda v: v["scales"] == [0xFF], values=lambda value: 0)),
        (["mxfp4", "--op", "fake_quantize"], where(zero, values=lambda value: 0x7FC0)),
        (["mxfp4", "--intermediates"], where(zero, amax=lambda amax: 1)),
    ],
)
def test_nothing_else_is_open_about_nan_or_zero(bench, options, unit):
    assert bench(*options, "--input", "bfloat16").verify(unit, *flags(OPEN | SAME)).status == 1


@pytest.mark.parametrize(
    ("op", "unit"),
    [
        ("quantize", FINITE_SCALE),
        ("quantize", where(lambda v: size(v) == 0x7F80, scales=lambda scale: 0xFE)),
        ("fake_quantize", where(special, values=lambda value: 0x3F80)),
    ],
)
def test_mx_1_1_wants_a_nan_scale(bench, op, unit):
    golden = bench("mxfp8_e4m3", "--input", "bfloat16", "--op", op)
    assert golden.verify(unit, "--accept", "open").status == 0
    done = golden.verify(unit, *flags(OPEN | SAME), "--standard", "mx-1.1")
    assert done.status == 1 and " wrong" in done.out.splitlines()[0]


def test_waivers_excuse_what_they_name_and_go_stale(bench, tmp_path):
    golden, path = bench("mxfp4", "--input", "bfloat16"), tmp_path / "waivers.toml"
    path.write_text('[[waiver]]\ntag = "zero-block"\nreason = "zeros never come"\n')
    broken = where(zero, scales=lambda scale: 0xFF)
    done = golden.verify(broken, "--waivers", path, "--json", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert done.status == 0 and "zeros never come" in done.out
    assert report["counts"]["waived"] == report["waivers"][0]["differing"] == sum(map(zero, golden.vectors))
    done = golden.verify(both(broken, ANY_CODES), "--waivers", path)
    assert done.status == 1 and "pass --accept open." in done.out
    assert golden.verify(both(broken, once(ordinary, codes=lambda c: c ^ 1)), "--waivers", path).status == 1
    done = golden.verify(lambda v: {}, "--waivers", path)
    assert done.status == 1 and "remove the waiver" in done.out


def test_a_shard_need_not_use_every_waiver(bench, tmp_path):
    (tmp_path / "w.toml").write_text('[[waiver]]\ntag = "nan"\nreason = "known"\n')
    assert bench("mxfp4", "--shard", "1/4").verify(lambda v: {}, "--waivers", tmp_path / "w.toml").status == 0

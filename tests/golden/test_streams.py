"""The versions of the stream, and leaving vectors out of it."""

import hashlib

import pytest

import refquant as rq
from tests import oracle
from tests.oracle.ieee import floor_log2, from_bits, from_fraction

pytestmark = pytest.mark.usefixtures("no_diagnosis")

EVERY_FILE = "--flags", "--intermediates", "--json", "--lines", "--c-header"


def test_stream_1_is_the_first_release(bench):
    """The hash is of what that release wrote. The manifest alone has changed: it says more."""
    golden = bench("nvfp4", "--stream", 1, *EVERY_FILE)
    text = b"".join((golden.folder / name).read_bytes() for name in sorted(golden.manifest["files"]))
    assert hashlib.sha256(text).hexdigest()[:16] == "9b16a53ff2cb0be2"
    assert (golden.manifest["stream"], bench("nvfp4").manifest["stream"]) == (1, 2)


@pytest.mark.parametrize("count", [None, 6000])
@pytest.mark.matrix(short=lambda count: count is None)
def test_an_id_keeps_its_vector(count):
    first, second = (
        {v["id"]: v for v in rq.golden_vectors("nvfp4", level="smoke", count=count, stream=n)} for n in (1, 2)
    )
    assert all(first[id] == vector for id, vector in second.items() if not id.startswith("beyond"))
    assert len(second) == count or first.keys() < second.keys()


def wrapped(t):
    """Only the low four bits of the exponent reach the code."""
    exponent = floor_log2(t)
    return (exponent + 7) % 16 << 3 | int(t / 2**exponent * 8) - 8


# Each gets the scale's input as a fraction, and gives a code, or None where it is right.
SCALE_FAULTS = {
    "no saturation": lambda t: 0x7F if t > 464 else None,
    "saturates late": lambda t: 0x7F if 464 < t < 512 else None,
    "wraps above": lambda t: wrapped(t) if t >= 512 else None,
    "wraps far above": lambda t: wrapped(t) if t >= 2**25 else None,
    "wraps below": lambda t: wrapped(t) if 0 < t < 2**-10 else None,
    "wraps far below": lambda t: wrapped(t) if 0 < t < 2**-39 else None,
    "flushes subnormals": lambda t: 0 if t < 2**-6 else None,
    "never gives zero": lambda t: 1 if 0 < t <= 2**-10 else None,
    "never rounds up from zero": lambda t: 0 if t < 2**-9 else None,
}


def scale_unit(fault):
    """§3.7 for a unit that is handed g."""

    def unit(v):
        a, [g] = max(word & 0x7FFFFFFF for word in v["input"]), v["global"]
        if a >= 0x7F800000:
            return None
        t = oracle.divide(a, oracle.multiply(from_fraction(6), g))
        code = fault(from_bits(t).magnitude) if t < 0x7F800000 else None
        return {"scales": [oracle.encode(t, "e4m3") if code is None else code]}

    return unit


def test_faults_at_both_ends_of_the_scales_cast_fail(bench):
    golden, lenient = bench("nvfp4"), ("--accept", "open", "--accept", "same-value")
    assert golden.verify(scale_unit(lambda t: None)).status == 0
    missed = [name for name, f in SCALE_FAULTS.items() if golden.verify(scale_unit(f), *lenient).status != 1]
    assert missed == []


@pytest.mark.long
def test_coverage_shows_the_end_that_stream_1_misses(bench):
    first, second = (bench("nvfp4", "--stream", n) for n in (1, 2))
    assert first.verify(scale_unit(SCALE_FAULTS["no saturation"])).status == 0
    assert first.manifest["coverage"]["ends of t"]["holes"] == ["beyond the largest"]
    ends = {name[8:]: group for name, group in second.manifest["coverage"].items() if name.startswith("ends")}
    assert ends.keys() == {"g", "a", "t", "S", "y"} and not any(group["holes"] for group in ends.values())


@pytest.mark.parametrize("scheme", ["e4m3", "nvfp4"])
@pytest.mark.matrix(short=lambda scheme: scheme == "e4m3")
def test_excluded_tags_leave_the_rest_as_it_was(bench, scheme):
    tags = ("nan", "infinity", "subnormal")
    golden = bench(scheme, *(f"--exclude-tag={tag}" for tag in tags))
    supported = [
        v
        for v in bench(scheme).vectors
        if all(x << 1 & 2**32 - 1 == 0 or 0 < x >> 23 & 255 < 255 for x in v["input"])
    ]
    assert golden.vectors == supported and golden.manifest["excluded_tags"] == list(tags)
    assert "+NaN" in golden.manifest["coverage"]["input class"]["holes"]
    assert golden.verify(lambda v: {}).status == 0
    kept = list(rq.golden_vectors(scheme, level="smoke", exclude_tags=tags))
    assert kept == [v for v in rq.golden_vectors(scheme, level="smoke") if not set(tags) & set(v["tags"])]
    assert len(list(rq.golden_vectors(scheme, level="smoke", exclude_tags=tags, count=2000))) == 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["e4m3", "--count", 10**12], "past the limit"),
        (["fp8_128x128", "--count", 10**7], "past the limit"),
        (["e4m3", "--count", 4 * 10**9, "--exclude-tag", "underflow"], "past the limit"),
        (["e4m3", "--count", 2**24 + 1, "--from", "x.txt"], "count must be"),
        (["e4m3", "--stream", 0], "stream must be"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_any_folder_is_made(
    refquant, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.txt").write_text("1 2 3\n")
    done = refquant("vectors", *options, "--out", "new/set")
    assert done.status == 2 and message in done.err and not (tmp_path / "new").exists()


@pytest.mark.parametrize("out", ["-", "set"])
def test_excluding_every_vector_is_an_error(refquant, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    done = refquant("vectors", "e2m1", "--op", "decode", "--exclude-tag", "code", "--out", out)
    assert done.status == 2 and "no vectors left" in done.err and not list(tmp_path.iterdir())

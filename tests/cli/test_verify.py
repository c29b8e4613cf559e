"""refquant verify"""

import json
import os
import shutil
import threading
from xml.etree import ElementTree

import pytest

from tests.helpers import DATA


@pytest.fixture
def golden(tmp_path):
    return shutil.copytree(DATA / "golden" / "nvfp4", tmp_path / "golden")


@pytest.fixture
def verify(refquant, golden, tmp_path):
    """Verify the right scales, and the codes as `change` leaves their lines."""

    def run(*options, change=lambda lines: lines):
        lines = change((golden / "codes.hex").read_text().splitlines())
        (tmp_path / "dump.hex").write_text("\n".join(lines))
        dumps = "--codes", tmp_path / "dump.hex", "--scales", golden / "scales.hex"
        return refquant("verify", golden, *dumps, *options)

    return run


def flipped(lines, row=5, lane=3):
    return [f"{int(line, 16) ^ (1 << 4 * lane) * (row in (i, None)):016x}" for i, line in enumerate(lines)]


@pytest.mark.parametrize(
    "options",
    [
        ["e4m3", "--lanes", 5, "--flags", "--reverse-lanes"],
        ["e8m0", "--op", "decode"],
        ["mxfp6_e3m2", "--element-per-line", "--reverse-lanes", "--intermediates"],
        ["fp8_128x128", "--input", "float16", "--count", 3],
        ["nvfp4@te-2.20", "--op", "dequantize", "--input", "bfloat16"],
        ["nvfp4", "--op", "dot", "--second", "mxfp8_e5m2"],
    ],
)
def test_a_set_verifies_against_itself_and_one_bit_in_any_dump_fails(refquant, tmp_path, options):
    out = tmp_path / "set"
    assert refquant("vectors", *options, "--level", "smoke", "--out", out).status == 0
    fields = json.loads((out / "manifest.json").read_text())["fields"]
    dumps = {name: out / f"{name}.hex" for name, field in fields.items() if field["role"] != "operand"}
    assert refquant("verify", out, *(f"--{name}={path}" for name, path in dumps.items())).status == 0
    for name, path in dumps.items():
        *lines, last = path.read_text().splitlines()
        (tmp_path / "bad.hex").write_text("\n".join([*lines, f"{int(last, 16) ^ 1:x}"]))
        done = refquant(
            "verify", out, *(f"--{n}={p}" for n, p in (dumps | {name: tmp_path / "bad.hex"}).items())
        )
        assert done.status == 1 and f"] {name}" in done.out


def test_a_wrong_lane_is_named_in_every_report(verify, golden, tmp_path):
    done = verify("--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml", change=flipped)
    x, codes = ((golden / f"{name}.hex").read_text().upper().split()[5] for name in ("input", "codes"))
    [found] = json.loads((tmp_path / "r.json").read_text())["mismatches"]
    assert (found["vector"], found["lane"], found["operands"]["input"]) == (5, 3, x[-16:-12])
    assert (found["expected"], found["actual"]) == (codes[-4], f"{int(codes[-4], 16) ^ 1:X}")
    assert done.status == 1 and f"vector 5 [{found['id']}] codes lane 3: input {x[-16:-12]}" in done.out
    assert "codes lane 3" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text


def test_the_listing_is_capped(verify):
    done = verify("--limit", 4, change=lambda lines: flipped(lines, row=None))
    assert done.out.partition("Diagnosis:")[0].count("lane 3") == 4 and "20 more vectors differ" in done.out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [], "is empty: it has 0 words, and the golden set has 24"),
        (lambda lines: ["// nothing"], "is empty"),
        (lambda lines: lines[:-1], "is too short: it has 23 words"),
        (lambda lines: [*lines, "0"], "is too long: it has 25 words"),
        (lambda lines: ["x" * 16, *lines[1:]], "actual x; 16 lanes differ"),
        (lambda lines: [lines[0][:-1] + "Z", *lines[1:]], "lane 0"),
    ],
)
def test_these_never_pass(verify, change, message):
    done = verify(change=change)
    assert done.status == 1 and done.out.startswith("FAIL") and message in done.out


def test_a_malformed_dump_is_bad_input_and_writes_no_report(verify, tmp_path):
    done = verify("--json", tmp_path / "r.json", change=lambda lines: [*lines[:6], "oops"])
    assert done.status == 2 and "dump.hex, line 7: 'oops' is not a hex word" in done.err
    assert not (tmp_path / "r.json").exists()


def test_a_dump_may_be_a_pipe(refquant, golden, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(
        target=(tmp_path / "pipe").write_bytes, args=[(golden / "codes.hex").read_bytes()]
    )
    writer.start()
    assert (
        refquant("verify", golden, "--codes", tmp_path / "pipe", "--scales", golden / "scales.hex").status
        == 0
    )
    writer.join()


def test_ulps(refquant, tmp_path):
    refquant("vectors", "mxfp4", "--op", "dot", "--count", 40, "--out", tmp_path / "set")
    lines = (tmp_path / "set" / "values.hex").read_text().split()
    (tmp_path / "near.hex").write_text("\n".join(f"{int(line, 16) + 2:08x}" for line in lines))
    command = "verify", tmp_path / "set", "--values", tmp_path / "near.hex"
    assert [refquant(*command, *more).status for more in ([], ["--ulps", 1], ["--ulps", 2])] == [1, 1, 0]


@pytest.mark.parametrize("name", ["input.hex", "codes.hex", "params.svh"])
def test_a_set_that_was_changed_is_refused(verify, golden, name):
    (golden / name).write_bytes((golden / name).read_bytes().replace(b"0", b"1", 1))
    done = verify()
    assert done.status == 2 and f"{name} does not match the SHA-256" in done.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "format_version 3"),
        ({"count": 23}, "its count is 23"),
        ({"files": {"../dump.hex": {"sha256": ""}}}, "own folder"),
        ({"files": {f"f{i}": {"sha256": ""} for i in range(65)}}, "at most 64"),
        ({"files": {}}, "'input.hex' is missing"),
        ({"count": 1, "batches": [{"name": "a", "count": 1}]}, "more vectors than its manifest"),
    ],
)
def test_a_bad_manifest_is_refused(verify, golden, change, message):
    path = golden / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    done = verify()
    assert done.status == 2 and message in done.err


def test_bad_usage(refquant, verify, golden, tmp_path):
    (tmp_path / "old.json").write_text("mine")
    for done, message in [
        (refquant("verify", tmp_path, "--codes", "c.hex"), "not a golden set"),
        (refquant("verify", golden, "--codes", golden / "codes.hex"), "needs --scales FILE"),
        (refquant("verify", golden, "--codes", "absent.hex", "--scales", golden), "absent.hex"),
        (verify("--flags", golden / "codes.hex"), "has no flags"),
        (verify("--ulps", 1), "for dot products that round"),
        (verify("--json", tmp_path / "old.json"), "--force"),
        (verify("--json", golden / "manifest.json", "--force"), "also an input"),
        (verify("--json", tmp_path / "r", "--junit", tmp_path / "r"), "two outputs"),
    ]:
        assert done.status == 2 and message in done.err
    assert (tmp_path / "old.json").read_text() == "mine"
    assert verify("--json", tmp_path / "old.json", "--force").status == 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda codes, scales: ([word[::-1] for word in codes], scales), "reversed"),
        (lambda codes, scales: (codes[:1] + codes[:-1], scales[:1] + scales[:-1]), "late"),
        (
            lambda codes, scales: (codes, [f"{max(int(word, 16) - 7, 0):02x}" for word in scales]),
            "7 too small",
        ),
    ],
)
def test_the_cause_is_named(refquant, tmp_path, spoil, cause):
    golden = tmp_path / "set"
    refquant("vectors", "mxfp4", "--input", "bfloat16", "--level", "smoke", "--out", golden)
    dumps = spoil(*((golden / f"{name}.hex").read_text().split() for name in ("codes", "scales")))
    for name, words in zip(("codes", "scales"), dumps, strict=True):
        (tmp_path / name).write_text("\n".join(words))
    outcome = refquant("verify", golden, "--codes", tmp_path / "codes", "--scales", tmp_path / "scales")
    assert outcome.status == 1
    assert cause in outcome.out.partition("Diagnosis:\n")[2].splitlines()[0]

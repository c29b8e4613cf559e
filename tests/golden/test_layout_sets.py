"""Golden sets of a swizzle in another layout, held to the oracle through `verify` (§4.4)."""

import json

import jsonschema
import pytest

import refquant as rq
from tests.helpers import DATA, ROOT
from tests.oracle.layout import SCALE_LAYOUTS

SWIZZLE = ("mxfp4", "--op", "swizzle", "--shape", "6,5")


def due(name, scales):
    return SCALE_LAYOUTS[name]([scales[row * 5 :][:5] for row in range(6)])


@pytest.mark.parametrize("name", ["aiter", "deepgemm", "deepgemm-rows"])
def test_only_open_padding_may_differ(bench, name):
    golden, marks = bench(*SWIZZLE, "--layout", name, "--json"), due(name, [1] * 30)

    def unit(vector, flipped=None):
        data = [0xEE if byte is None else byte for byte in due(name, vector["scales"])]
        return {"swizzled": [byte ^ (place == flipped) for place, byte in enumerate(data)]}

    assert all(v["swizzled"] == [byte or 0 for byte in due(name, v["scales"])] for v in golden.vectors)
    done = golden.verify(unit)
    assert done.status == 0 and f"in layout {name} (open padding not judged)" in done.out
    for place in [place for place, mark in enumerate(marks) if mark is not None][::5]:
        assert golden.verify(lambda v, place=place: unit(v, place), "--accept", "open").status == 1
    exported = json.loads((golden.folder / "vectors.json").read_text())
    jsonschema.validate(exported, json.loads((ROOT / "spec" / "vectors" / "schema.json").read_text()))
    assert golden.manifest["format_version"] == exported["format_version"] == 2


def test_padding_that_is_not_open_is_judged_and_named(bench):
    marks = due("deepgemm", [1] * 30)

    def unit(vector):
        return {"swizzled": [b if m else 0x7F for b, m in zip(vector["swizzled"], marks, strict=True)]}

    done = bench(*SWIZZLE, "--layout", "deepgemm").verify(unit)
    assert done.status == 1 and "the padding is 7F, not 00" in done.out


@pytest.mark.parametrize(("unknown", "status"), [([None], 0), ([None, 0], 1)])
def test_open_padding_may_be_unknown(bench, refquant, unknown, status):
    golden, marks = bench(*SWIZZLE, "--layout", "deepgemm"), due("deepgemm", [1] * 30)
    words = (
        ["xx" if mark in unknown else f"{byte:02x}" for byte, mark in zip(v["swizzled"], marks, strict=True)]
        for v in golden.vectors
    )
    (dump := golden.folder / "dump").write_text("".join("".join(word[::-1]) + "\n" for word in words))
    assert refquant("verify", golden.folder, "--swizzled", dump).status == status


def test_naming_the_default_changes_no_byte(bench):
    plain, named = bench(*SWIZZLE, "--json"), bench(*SWIZZLE, "--json", "--layout", "cublas")
    assert plain.manifest == named.manifest and plain.manifest["format_version"] == 1
    assert "scale_layout" not in plain.manifest


def test_a_set_carries_the_whole_of_its_layout(bench, tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "aiter"')
    golden = bench(*SWIZZLE, "--layout", path)
    path.unlink()
    assert golden.verify(lambda v: {"swizzled": [b or 0 for b in due("aiter", v["scales"])]}).status == 0


def test_a_stored_set_of_format_version_2_still_verifies(refquant):
    folder = DATA / "golden" / "deepgemm-swizzle"
    assert refquant("verify", folder, "--swizzled", folder / "swizzled.hex").status == 0


def test_vectors_in_python():
    options = {"op": "swizzle", "shape": (6, 5), "level": "smoke", "packed": False}
    vectors = list(rq.golden_vectors("mxfp4", layout="aiter", **options))
    assert vectors and all(v["swizzled"] == [b or 0 for b in due("aiter", v["scales"])] for v in vectors)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--layout", "aiter"], "op quantize has no use for a layout"),
        (["--op", "dot", "--layout", "aiter"], "op dot has no use for a layout"),
        (["--op", "swizzle", "--layout", "ggml"], "'ggml' holds codes"),
        (["--op", "swizzle", "--layout", ""], "unknown layout"),
    ],
)
def test_a_layout_that_has_no_use_is_refused(refquant, options, words):
    done = refquant("vectors", "mxfp4", *options, "--out", "-")
    assert done.status == 2 and words in done.err

"""A user's own layout, as a record and as a file, and what is refused (§4.3)."""

import pickle
import re

import numpy as np
import pytest

import refquant as rq
from refquant.layout import layouts
from tests.helpers import DATA

SCALES = {"holds": "scales", "order": ["r/4", "c", "r%4"]}
CODES = {"holds": "codes", "order": ["c/2", "c%2"]}


@pytest.mark.parametrize("name", layouts())
def test_a_printed_layout_reads_back(name, refquant, tmp_path):
    path, layout = tmp_path / "mine.toml", rq.get_layout(name.upper())
    path.write_text(refquant("layouts", name).out)
    assert rq.get_layout(path) == rq.get_layout(str(path)) == layout
    assert {rq.Layout.from_dict(layout.to_dict()), pickle.loads(pickle.dumps(layout))} == {layout}
    assert re.search(rf"^{name} .* {layout.evidence}", refquant("layouts").out, re.M)


def test_a_file_of_format_version_1_keeps_its_bytes():
    data = rq.swizzle([[1, 2, 3], [4, 5, 6]], layout=DATA / "layouts" / "version1.toml")
    assert data.tolist() == [2, 1, 5, 4, 0, 0, 0, 0, 0, 3, 0, 6, 0, 0, 0, 0]


def test_a_base_gives_its_fields_but_not_its_evidence(tmp_path):
    (path := tmp_path / "zeroed.toml").write_text('base = "AITER"\nopen_padding = []\n')
    layout = rq.get_layout(path)
    assert (layout.name, layout.pad_to, layout.open_padding, layout.evidence) == (
        "zeroed",
        (256, 8),
        (),
        None,
    )


def test_digits_may_be_spelled_as_in_python():
    assert rq.Layout("x", holds="codes", order=["c // 2", "1 - c/1 % 2"]).order == ("c/2", "1-c%2")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (SCALES | {"holds": "bytes"}, "unknown holds 'bytes'"),
        (SCALES | {"order": "r c"}, "order must be a list"),
        (SCALES | {"order": ["r", 3]}, "order has 3, which is not a digit"),
        (SCALES | {"order": ["r", "c^r"]}, "order has 'c^r', which is not a digit"),
        (SCALES | {"order": ["r", "c/" + "9" * 5000]}, "which is not a digit"),
        (SCALES | {"order": ["r", "c/0"]}, "divide by 1 or more"),
        (SCALES | {"order": ["r", "c", "c%1"]}, "% of 2 or more"),
        (SCALES | {"order": ["r", "c/4", "2-c%4"]}, "taking it from N-1"),
        (SCALES | {"order": ["r", "3-c"]}, "taking it from N-1"),
        (SCALES | {"order": ["r"]}, "order lacks a digit that begins c"),
        (SCALES | {"order": ["r/8", "r%4", "c"]}, "order lacks a digit that begins r/4"),
        (SCALES | {"order": ["r%4", "c"]}, "order lacks a digit that begins r/4"),
        (SCALES | {"order": ["r/4", "r%8", "c"]}, "r/4, which overlaps"),
        (SCALES | {"order": ["r", "r", "c"]}, "r, which overlaps"),
        (SCALES | {"order": ["r", "r/2%2", "c"]}, "r, which overlaps"),
        (SCALES | {"order": ["c"] * 17}, "order has at most 16 entries"),
        (SCALES | {"order": ["r/2048", "r%2048", "c"]}, "tile in order must be at most 1024"),
        (SCALES | {"pad_to": [1024, 1024]}, "tile in pad_to must be at most 16384"),
        (SCALES | {"pad_to": [6, 1]}, "pad_to must be multiples of [4, 1]"),
        (SCALES | {"pad_to": [4]}, "pad_to must be multiples of [4, 1]"),
        (SCALES | {"pad_to": [4, 0]}, "pad_to must be at least 1"),
        (SCALES | {"pad_to": [4.0, 1]}, "pad_to must be an integer"),
        (SCALES | {"open_padding": True}, "open_padding must be a list"),
        (SCALES | {"open_padding": ["row"]}, "did you mean rows"),
        (SCALES | {"word": 3}, "word must be 1, 2, 4 or 8"),
        (SCALES | {"word": 8}, "divide a tile"),
        (SCALES | {"word": True}, "word must be an integer"),
        (SCALES | {"bits": 8}, "bits has no use"),
        (SCALES | {"evidence": "hearsay"}, "unknown evidence"),
        (SCALES | {"description": "x" * 401}, "description must be text of at most 400"),
        (SCALES | {"name": ""}, "name must be"),
        (SCALES | {"tile": [4, 4]}, "unknown layout field 'tile'"),
        (SCALES | {"format_version": 9}, "format_version 9"),
        ({"holds": "scales"}, "needs the field 'order'"),
        (CODES | {"order": ["r", "c"]}, "codes stay in their own row"),
        (CODES | {"order": []}, "order lacks a digit that begins c"),
        (CODES | {"order": ["c%2", "c/2"]}, "must begin with the highest digit"),
        (CODES | {"order": ["c/2048", "c%2048"]}, "run of codes in order must be at most 1024"),
        (CODES | {"bits": 9}, "bits must be at most 8"),
        (CODES | {"pad_to": [1, 2]}, "pad_to has no use"),
        (CODES | {"open_padding": ["rows"]}, "open_padding has no use"),
        (CODES | {"word": 4}, "word has no use"),
    ],
)
def test_a_bad_record_names_its_field(fields, words):
    with pytest.raises(rq.RefquantError, match=re.escape(words)):
        rq.Layout.from_dict({"name": "mine"} | fields)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("holds = scales", "not valid TOML"),
        ('element = "e2m1"', "not a layout"),
        ('base = "aitr"', "did you mean aiter"),
        ("", "needs the field 'holds'"),
        ("#" * 70000, "at most 65536 bytes"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(text, words, refquant, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    done = refquant("layouts", path)
    assert done.status == 2 and "mine.toml: " in done.err and words in done.err


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda: rq.pack([0] * 48, "e2m1", layout="ggml"),
            ValueError,
            "runs of 32, which do not divide a row of 48",
        ),
        (lambda: rq.pack([[0] * 3] * 2, "e2m1", layout="bitsandbytes"), ValueError, "a row of 3"),
        (lambda: rq.unpack([0] * 17, "e2m1", layout="ggml"), ValueError, "a row of 34"),
        (lambda: rq.unpack([0] * 16, "e2m1", count=5, layout="ggml"), ValueError, "a row of 5"),
        (lambda: rq.pack([0] * 32, "e4m3", layout="ggml"), ValueError, "codes of 4 bits, not 8"),
        (lambda: rq.pack([0], "e2m1", layout="aiter"), ValueError, "'aiter' holds scales"),
        (lambda: rq.unpack([0], "e2m1", layout="cublas"), ValueError, "'cublas' holds scales"),
        (lambda: rq.swizzle([[0]], layout="ggml"), ValueError, "'ggml' holds codes"),
        (lambda: rq.unswizzle([0], (1, 1), layout="onnx"), ValueError, "'onnx' holds codes"),
        (lambda: rq.unswizzle(np.zeros(512, np.uint8), (1, 1), layout="aiter"), ValueError, "2048 bytes"),
        (lambda: rq.swizzle([[0]], layout="deepgem"), ValueError, "did you mean deepgemm"),
        (lambda: rq.swizzle([[0]], layout="missing.toml"), ValueError, "cannot read missing.toml"),
        (lambda: rq.swizzle([[0]], layout=128), TypeError, "a layout is a name"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()

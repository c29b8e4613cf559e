"""Hex words, dumps, lines and manifests: what is written reads back, and rubbish gets a RefquantError."""

import io
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from refquant import RefquantError
from refquant.golden import dumps
from refquant.golden.dumps import Dump, HexLayout
from refquant.golden.hex import parse_lines
from refquant.golden.reader import verify_dumps
from refquant.vectors.signature import Field
from tests.helpers import DATA, assert_same_bits, rewrite
from tests.vectors.targets import operand_lines, result_lines, stream

WORD = Field("codes", 16)


def read(text, field=WORD):
    """Each word as an int, or None if it has an unknown digit."""
    words = Dump(io.BufferedReader(io.BytesIO(text)), Path("out.hex"), field, HexLayout()).read(10**6)
    unknown = np.zeros(words.patterns.shape, bool) if words.unknown is None else words.unknown
    return np.where(unknown, None, words.patterns).ravel().tolist()


def parse_results(signature, lines):
    return parse_lines(lines, signature.results, echoed=len(signature.operands))


def mutated(rng, text, alphabet):
    data = bytearray(text)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 5])] = rng.choice(alphabet)
    return bytes(data)


@pytest.fixture(params=[3, 7, 2**18])
def chunk(request, monkeypatch):
    """Pieces this small cut through every comment, word and line end."""
    monkeypatch.setattr(dumps, "_CHUNK", request.param)


@pytest.mark.parametrize("width", [2, 3, 4, 6, 7, 8, 16, 32, 64])
@pytest.mark.parametrize("lanes", [1, 3, 32])
def test_lane_0_is_in_the_lowest_bits_and_every_layout_reads_back(width, lanes):
    field, rng = Field("codes", width, lanes), random.Random(width)
    rows = [[rng.getrandbits(width) for _ in range(lanes)] for _ in range(5)]
    patterns = np.array(rows, field.storage)
    for reverse in (False, True):
        ordered = [row[::-1] if reverse else row for row in rows]
        words = [sum(code << (i * width) for i, code in enumerate(row)) for row in ordered]
        packed = "".join(f"{word:0{field.digits}x}\n" for word in words)
        single = "".join(f"{code:0{-(-width // 4)}x}\n" for row in ordered for code in row)
        for layout, text in ((HexLayout(reverse), packed), (HexLayout(reverse, True), single)):
            assert layout.text(patterns, field).decode() == text
            dump = Dump(io.BufferedReader(io.BytesIO(text.encode())), Path("f"), field, layout)
            assert dump.read(2).patterns.tolist() + dump.read(9).patterns.tolist() == rows


@pytest.mark.usefixtures("chunk")
@pytest.mark.parametrize(
    "text",
    [
        b"00ab\n1234\n",
        b"00AB\r\n1234",
        b"00ab\r1234\r",
        b"\xef\xbb\xbf00ab\n\n\n1234\n\n",
        "00ab\r\n1234\r\n".encode("utf-16"),
        b"// 0x00000000\n00ab // /* not opened\n# caf\xe9\n1234#\n",
        b"/* one\n // two\n*/ 00ab/**/1234 /*/ 9 */",
        b"@0\n00ab\n@0000_0001 1234\n@2\n",
        b"0x00ab\n0X1234\n",
        b"0xab\n0x1234\n",
        b"  ab\t12_34  ",
        b"000000ab\n00001234\n",
    ],
)
def test_dumps_as_people_and_simulators_write_them(text):
    if text.startswith(b"0xab") and dumps._CHUNK < 9:  # 0xab alone could be four digits, one of them unknown
        assert read(text) == [None, 0x1234]
    else:
        assert read(text) == [0xAB, 0x1234]


def test_x_and_z_are_unknown_lane_by_lane():
    assert read(b"1x\nZ2\n0x\nx\n34\n", Field("codes", 4, 2)) == [None, 1, 2, None, None, 0, None, None, 4, 3]
    assert read(b"0x12\n0012\nx0012\n") == [None, 0x12, None]
    assert read(b"0x1\n", Field("codes", 6, 2)) == [None, None]


@pytest.mark.usefixtures("chunk")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"0001\n00g2\n", "line 2: 'g2' is not a hex word"),
        (b"0001\r\n\r\n/* a\r\nb */ 1.5\r\n", "line 4: '1.5' is not"),
        (b"@0 1 2\n3\n10000\n", "line 3: the word is wider than the 16 bits"),
        (b"1\n@2\n2\n", "line 2: the address is '@2' where @1 is due"),
        (b"1\n2\n@0\n", "line 3: the address"),
        (b"@\n", "line 1: the address"),
        (b"1\n/* 2\n3\n4", "line 2: this /\\* comment is never closed"),
        (b"1\n_\n", "line 2: a word has no digits"),
        (b"1\nError: cannot open\n", "line 2: 'Error:' is not"),
    ],
)
def test_a_malformed_dump_gets_its_file_and_line(text, message):
    with pytest.raises(RefquantError, match=f"out.hex, {message}"):
        read(text)


def test_bits_beyond_the_field_and_endless_lines_are_refused():
    with pytest.raises(RefquantError, match="line 2: the word is wider than the 6 bits"):
        read(b"3f\n40\n", Field("codes", 6))
    with pytest.raises(RefquantError, match="line 2: the line is longer than 1048576"):
        read(b"1\n" + b"0" * (2**20 + 1) + b"\n")
    assert read(b"1\n" + b"0" * 2**20 + b"\n") == [1, 0]


def test_any_dump_gives_words_or_an_error_however_it_is_cut(monkeypatch):
    rng, outcomes = random.Random(0), set()
    alphabet = [
        b"",
        b"/*",
        b"*/",
        b"//",
        b"#",
        b"@",
        b"@3",
        b"_",
        b"z",
        b"\r",
        b"\n",
        b" ",
        b"\0",
        b"\xff",
        b"f",
    ]
    for _ in range(1500):
        text, results = mutated(rng, b"// head\n@0\n00ab\n1234\r\n/* c */ ffff\n0001\n", alphabet), []
        for size in (4, 2**18):
            monkeypatch.setattr(dumps, "_CHUNK", size)
            try:
                results.append(read(text))
            except RefquantError as error:
                assert str(error).startswith("out.hex, line ")
                results.append(None)
        assert results[0] == results[1], text
        outcomes.add(results[0] is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("scheme", "op"), [("e2m3", None), ("nvfp4", None), ("fp8_row", "dequantize"), ("nvfp4", "dot")]
)
def test_lines_read_back_with_or_without_their_operands(scheme, op):
    batch = stream(scheme, op, level="smoke")[0]
    asked, answered = operand_lines(batch).splitlines(), result_lines(batch).splitlines()
    echoed = [b"%s %s\r\n" % pair for pair in zip(asked, answered, strict=True)]
    for (found, unknown), fields in (
        (parse_lines(asked, batch.signature.operands), batch.signature.operands),
        (parse_results(batch.signature, answered), batch.signature.results),
        (parse_results(batch.signature, echoed), batch.signature.results),
    ):
        assert not unknown and list(found) == [field.name for field in fields]
        for name, patterns in found.items():
            assert_same_bits(patterns, batch.data[name])


def test_any_lines_give_results_or_an_error():
    rng, batch = random.Random(1), stream("mxfp6_e2m3", level="smoke")[0].take(slice(3))
    assert parse_results(batch.signature, [])[0]["codes"].shape == (0, 32)
    with pytest.raises(RefquantError, match="it has 1 words, where codes and scales") as caught:
        parse_results(batch.signature, [b"0 0", b"0"])
    assert caught.value.index == 1
    outcomes = set()
    for _ in range(1000):
        lines = mutated(
            rng, result_lines(batch), [b"", b" ", b"\n", b"x", b"0x", b"-", b"\xff", b"_", b"F"]
        ).splitlines()
        try:
            outcomes.add(parse_results(batch.signature, lines)[0]["codes"].shape == (len(lines), 32))
        except RefquantError as error:
            outcomes.add("line" if error.index < len(lines) else "nowhere")
    assert outcomes == {True, "line"}


def places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list) and key not in ("coverage", "tags"):
            yield from places(data[key])


@pytest.mark.parametrize("name", ["nvfp4", "e2m3"])
def test_any_manifest_gives_a_verdict_or_an_error(tmp_path, name):
    folder, rng, outcomes = shutil.copytree(DATA / "golden" / name, tmp_path / name), random.Random(2), set()
    text = (folder / "manifest.json").read_bytes()
    paths = {field: folder / f"{field}.hex" for field in ["codes", "scales"][: 1 + (name == "nvfp4")]}
    odd = [None, True, -1, 0, 2, 10**30, 1.5, "", "../x", "dot", "float16", [], [1], {}, {"a": 1}]
    for turn in range(400):
        data = json.loads(text)
        table, key = rng.choice(list(places(data)))
        if turn % 4:
            table[key] = rng.choice(odd)
        else:
            del table[key]
        changed = json.dumps(data).encode() if turn % 9 else mutated(rng, text, [b"", b"\xff", b"[", b'"'])
        rewrite(folder / "manifest.json", changed)
        try:
            outcomes.add(verify_dumps(folder, paths).passed)
        except RefquantError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}

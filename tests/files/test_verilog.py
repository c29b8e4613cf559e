"""Yosys skips a UTF-16 file of macros without a word, and would prove a design other than the user's."""

import pytest

from refquant import RefquantError
from refquant.files.verilog import check_verilog

MACROS = "// options\n`define FAST\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MACROS.encode("utf-16"), "line 1 has a NUL byte, as UTF-16 has"),
        (MACROS.replace("\n", "\r").encode(), "line 1 has a carriage return with no line feed"),
        (MACROS.encode("utf-8-sig"), "line 1 has a byte order mark"),
        (MACROS.replace(" F", "\xa0F").encode(), "line 2 has '\\xa0' outside a comment"),
    ],
)
def test_a_proof_refuses_a_file_that_would_be_read_in_part(refquant, tmp_path, content, message):
    (tmp_path / "inc").mkdir()
    macros, unit, golden = tmp_path / "inc/macros.svh", tmp_path / "unit.sv", tmp_path / "set"
    macros.write_bytes(content)
    unit.write_text('`include "macros.svh"\n')
    refquant("vectors", "e2m1", "--op", "decode", "--level", "smoke", "--out", golden)
    for files in ([macros], [unit, "--include", macros.parent]):
        done = refquant("prove", golden, *files, "--top", "unit")
        assert done.status == 2 and f"{macros}: {message}" in done.err


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_comments_and_strings_may_hold_anything(tmp_path, encoding):
    text = '// µ\r\n/* é\r\n`include "bad.svh" */ `include "unit.sv"\r\n$display("\\"//°");\r\n'
    unit = tmp_path / "unit.sv"
    (tmp_path / "bad.svh").write_bytes(b"\0")
    unit.write_bytes(text.encode(encoding))
    check_verilog([unit], [], ascii_only=True)
    unit.write_bytes(f"{text}°".encode(encoding))
    check_verilog([unit], [], ascii_only=False)
    with pytest.raises(RefquantError, match="line 5 has"):
        check_verilog([unit], [], ascii_only=True)

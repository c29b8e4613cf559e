"""Splitting a command line, on POSIX and on a simulated Windows."""

from types import SimpleNamespace

import pytest

from refquant import commands
from refquant.commands import split_command


@pytest.fixture(params=["linux", "win32"])
def platform(request, monkeypatch):
    monkeypatch.setattr(commands, "sys", SimpleNamespace(platform=request.param))


@pytest.mark.parametrize(
    ("platform", "text", "words"),
    [
        (
            "win32",
            r'"C:\Program Files\LLVM\bin\clang.exe" -O2',
            [r"C:\Program Files\LLVM\bin\clang.exe", "-O2"],
        ),
        ("win32", r"C:\tools\gcc.exe -m64", [r"C:\tools\gcc.exe", "-m64"]),
        ("win32", r"\\server\O'Neil\#1\gcc.exe", [r"\\server\O'Neil\#1\gcc.exe"]),
        ("win32", r'''run "C:\a b\" "" 'c d' "it's"''', ["run", "C:\\a b\\", "", "c d", "it's"]),
        ("linux", r"""'/opt/my tools/cc' -DA="b c" d\ e""", ["/opt/my tools/cc", "-DA=b c", "d e"]),
    ],
    indirect=["platform"],
)
def test_words(platform, text, words):
    assert split_command(text) == words


def test_an_existing_file_is_one_word(platform, tmp_path):
    path = tmp_path / "it's my cc"
    path.touch()
    assert split_command(str(path)) == [str(path)]


def test_text_that_cannot_be_a_path(platform):
    assert split_command(" ") == []
    assert split_command("cc " + "x" * 5000) == ["cc", "x" * 5000]


def test_an_open_quote_is_refused(platform):
    with pytest.raises(ValueError, match="No closing quotation"):
        split_command('"my cc -O2')

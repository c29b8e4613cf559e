"""`refquant vectors --add`: vectors whose operands the user gives."""

import pytest

from refquant.golden import added

SMALL = ("--input", "bfloat16", "--lanes", 2, "--count", 1)


@pytest.fixture
def add(refquant, tmp_path):
    def run(text, *arguments, out="-"):
        (tmp_path / "more.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return refquant("vectors", *arguments, "--add", tmp_path / "more.txt", "--out", out)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_added_vectors_follow_the_others_with_the_references_results(add, encoding):
    """§3.5: 12 and -5 have the scale 2, and the codes of 6 and -2."""
    text = "# a comment\r\n\r\nC0A04140  # codes:1\r\n 0xc0a0_4140 // as in Verilog\r\n".encode(encoding)
    assert add(text, "mxfp4", *SMALL).out.splitlines()[1:] == ["C0A04140 C7 80"] * 2


def test_g_is_taken_as_it_is_given(add, refquant, tmp_path):
    """§3.7: under g = 2, the block 12, -5 has the scale 12 / (6 * 2) = 1."""
    assert add("C0A04140 40000000", "nvfp4", *SMALL).out.splitlines()[1] == "C0A04140 40000000 C7 38"
    folder = tmp_path / "set"
    options = "--reverse-lanes", "--flags", "--intermediates"
    assert add("C0A04140 40000000", "nvfp4", *SMALL, *options, out=folder).status == 0
    assert (folder / "codes.hex").read_text().split()[1] == "7c"
    dumps = "--codes", tmp_path / "codes", "--scales", folder / "scales.hex"
    for codes, status in (("7c", 0), ("7d", 1)):
        (tmp_path / "codes").write_text((folder / "codes.hex").read_text().split()[0] + f"\n{codes}\n")
        assert refquant("verify", folder, *dumps).status == status


@pytest.mark.parametrize(
    ("scheme", "text", "words"),
    [
        ("mxfp4", "# none\n", "holds no vectors"),
        ("mxfp4", "\nC0A04140 C7 80", "line 2: it has 3 words, where input should be"),
        ("mxfp4", "4140", "8 hex digits in these vectors, not 4"),
        ("mxfp4", "C0A0414G", "not a hex word"),
        ("mxfp4", "C0A0414x", "x or z"),
        ("mxfp4", "C0A04140\n" * (added.MAX_VECTORS + 1), "at most 4096"),
        ("nvfp4", "C0A04140 00000000", "finite and positive"),
        ("e2m1", "7FC04140", "NaN"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_before_anything_is_written(add, tmp_path, scheme, text, words):
    outcome = add(text, scheme, *SMALL, out=tmp_path / "set")
    assert outcome.status == 2
    assert words in outcome.err
    assert not (tmp_path / "set").exists()

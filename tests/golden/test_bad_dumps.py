"""Dumps in another base, and the reports of runs that end in an error."""

import pytest

pytestmark = pytest.mark.usefixtures("no_diagnosis")


@pytest.mark.parametrize(
    ("scheme", "style", "look"),
    [
        ("mxfp4", "0128b", "binary"),
        ("mxfp4", "d", "decimal"),
        ("e2m1", "04b", "binary"),
        ("e2m1", "2d", "decimal"),
        ("e4m3", "b", "binary"),
        ("e4m3", "#010b", "binary"),
        ("e4m3", "3d", "decimal"),
    ],
)
def test_another_base_is_named(bench, scheme, style, look):
    done = bench(scheme).verify(lambda v: {}, style=style)
    assert done.status == 2 and f"looks like {look}" in done.err and "$writememh" in done.err


@pytest.mark.parametrize(
    ("style", "look", "tags"), [("d", "decimal", []), ("08b", "binary", ["overflow", "infinity", "nan"])]
)
def test_a_base_that_reads_as_hex_is_named_too(bench, style, look, tags):
    golden = bench("e4m3", "--flags", *(f"--exclude-tag={tag}" for tag in tags))
    flags = golden.dumps(lambda v: {}, style)[2:]
    done = golden.refquant("verify", golden.folder, "--codes", golden.folder / "codes.hex", *flags)
    assert done.status == 1 and f"flags.dump looks like {look}" in done.out


def test_a_hex_dump_is_not_called_anything_else(bench):
    golden = bench("e4m3", "--flags")
    assert "looks like" not in golden.verify(lambda v: {"flags": [v["flags"][0] & 1]}).out
    done = golden.verify(lambda v: v is golden.vectors[-1] and {"codes": [0x100]})
    assert done.status == 2 and "wider" in done.err and "looks like" not in done.err


@pytest.mark.parametrize(
    "mistake",
    [
        ["--accept", "wrong"],
        ["--ulps", "many"],
        ["--acept"],
        ["--waivers", "none.toml"],
        ["--codes", "none.hex"],
    ],
)
def test_an_error_leaves_no_passing_report(bench, tmp_path, mistake):
    golden, paths = bench("e2m1", "--count", 4), [tmp_path / "r.json", tmp_path / "r.xml"]
    reports = "--json", paths[0], f"--junit={paths[1]}", "--force"
    assert golden.verify(lambda v: {}, *reports).status == 0 and all(path.exists() for path in paths)
    assert golden.verify(lambda v: {}, *reports, *mistake).status == 2
    assert not any(path.exists() for path in paths)
    paths[0].write_text("not a report")
    assert golden.verify(lambda v: {}, *reports, *mistake).status == 2 and paths[0].exists()

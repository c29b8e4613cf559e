"""An operation is one object: a new one reaches every command, and what one lacks is refused by name."""

import ast
import collections
import json
import re
import subprocess
import sys

import pytest

import refquant as rq
from refquant.vectors.operations import OPERATIONS
from tests.helpers import DATA, ROOT

SOURCES = [path for folder in ("refquant", "backends") for path in (ROOT / folder).rglob("*.py")]


def example_in_the_manual():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    return re.search(r'```python\n("""Magnitude.*?)```', page, re.DOTALL)[1]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs commands on a copy of the package that has the manual's example: one file, and its name listed."""
    folder = tmp_path_factory.mktemp("extended")
    subprocess.run(["cp", "-r", ROOT / "refquant", folder], check=True)
    listing = folder / "refquant" / "vectors" / "operations" / "__init__.py"
    listing.write_text(re.sub(r"(_NAMES = \(.*)\)", r'\1, "magnitude")', listing.read_text("utf-8")), "utf-8")
    listing.with_name("magnitude.py").write_text(example_in_the_manual(), "utf-8")

    def run(line):
        command = [sys.executable, "-m", "refquant", *line.split()]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    run.folder = folder
    return run


def test_a_new_op_reaches_vectors_verify_and_the_diagnosis(extended):
    assert extended("vectors e2m1 --op magnitude --lanes 2 --out set").returncode == 0
    codes, sizes = (
        (extended.folder / "set" / name).read_text().split() for name in ("codes.hex", "sizes.hex")
    )
    assert [int(word, 16) & 0x77 for word in codes] == [int(word, 16) for word in sizes]
    assert extended("verify set --sizes set/sizes.hex").returncode == 0
    (extended.folder / "swapped.hex").write_text("\n".join(word[::-1] for word in sizes))
    done = extended("verify set --sizes swapped.hex")
    assert done.returncode == 1 and "reversed" in done.stdout.partition("Diagnosis:")[2]


@pytest.mark.long
def test_a_new_op_reaches_conform(extended):
    (extended.folder / "mine.py").write_text(
        "good = lambda codes: codes & 7\nbad = lambda codes: codes & 5\n"
    )
    assert extended("conform mine.py:good --scheme e2m1 --op magnitude").returncode == 0
    done = extended("conform mine.py:bad --scheme e2m1 --op magnitude")
    assert done.returncode == 1 and "bit 1 " in done.stdout.partition("Diagnosis:")[2]


@pytest.mark.parametrize(
    "line",
    ["vectors e2m1 --c-model --out no", "vectors e2m1 --flags --out no", "conform numpy --scheme e2m1"],
)
@pytest.mark.sample(short=1)
def test_a_new_op_is_refused_for_what_it_lacks(extended, line):
    done = extended(f"{line} --op magnitude")
    assert done.returncode == 2 and "op magnitude has no" in done.stderr


@pytest.mark.parametrize(
    ("line", "lacks"),
    [
        ("vectors mxfp4 --intermediates --out {out}", "intermediates"),
        (f"vectors mxfp4 --from {DATA}/checkpoints/original.safetensors --out {{out}}", "way to take"),
        ("conform numpy --scheme mxfp4", "calling convention"),
    ],
)
def test_what_dot_lacks_is_refused_by_name(refquant, tmp_path, line, lacks):
    done = refquant(*line.format(out=tmp_path / "set").split(), "--op", "dot")
    assert done.status == 2 and f"op dot has no {lacks}" in done.err
    assert not list(tmp_path.iterdir())


def test_nothing_outside_the_operations_looks_at_an_ops_name():
    def names(node):
        return {n.value for n in ast.walk(node) if isinstance(n, ast.Constant)} & OPERATIONS.keys()

    def is_of_an_op(node):
        return re.search(r"\bop(eration)?\b", ast.unparse(node))

    found = [
        f"{path.name}:{node.lineno}"
        for path in SOURCES
        if path.parent.name != "operations"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare | ast.Match) and names(node) and is_of_an_op(node)
    ]
    assert found == []


def test_no_two_classes_share_a_name():
    """The classes of refquant.torch have the core's names by design."""
    paths = [path for path in SOURCES if path.parent != ROOT / "refquant" / "torch"]
    names = [name for path in paths for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M)]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


CHANGED = [
    (["--rounding", "toward_zero"], "nvfp4+toward_zero"),
    (["--no-saturate"], "nvfp4+no_saturate"),
    (["--rounding", "ties_even", "--saturate"], "nvfp4"),
]


@pytest.mark.parametrize(("options", "name"), CHANGED)
def test_a_recipe_with_another_cast_has_another_name_everywhere(refquant, tmp_path, options, name):
    folder = tmp_path / "set"
    said = refquant("vectors", "nvfp4", *options, "--count", 9, "--c-model", "--out", folder).out
    manifest = json.loads((folder / "manifest.json").read_text())
    dumps = "--codes", folder / "codes.hex", "--scales", folder / "scales.hex"
    assert f"of {name} quantize" in said and manifest["scheme"] == manifest["recipe"]["name"] == name
    assert f'RQ_SCHEME = "{name}"' in (folder / "params.svh").read_text()
    assert f'recipe "{name}"' in (folder / "model.c").read_text()
    assert refquant("verify", folder, *dumps).out.startswith(f"PASS {name} quantize")
    assert refquant("explain", "nvfp4", 1, *options).out.startswith(f"{name} from")


def test_a_first_release_set_with_another_rounding_verifies_under_its_true_name(refquant):
    folder = DATA / "golden" / "mxfp4-toward-zero"
    assert json.loads((folder / "manifest.json").read_text())["scheme"] == "mxfp4"
    done = refquant("verify", folder, "--codes", folder / "codes.hex", "--scales", folder / "scales.hex")
    assert done.status == 0 and done.out.startswith("PASS mxfp4+toward_zero quantize")


def test_waivers_and_programs_still_know_a_recipe_by_the_name_that_was_typed(refquant, tmp_path):
    def truncating_but_for_nan(x):
        q = rq.quantize(x, "mxfp4", rounding="toward_zero")
        return q.codes, q.scales - (q.scales == 255)

    (tmp_path / "w.toml").write_text('[[waiver]]\nscheme = "mxfp4"\nid = "specials/*"\nreason = "known"\n')
    options = {"rounding": "toward_zero", "level": "smoke", "strict": True}
    rq.assert_conforms(truncating_but_for_nan, "mxfp4", waivers=tmp_path / "w.toml", **options)
    with pytest.raises(AssertionError, match=r"FAIL mxfp4\+toward_zero quantize"):
        rq.assert_conforms(truncating_but_for_nan, "mxfp4", **options)
    program = sys.executable, "--", "-c", "import os, sys; sys.exit(os.environ['REFQUANT_SCHEME'] + '!')"
    assert ": mxfp4!" in refquant("conform", "--scheme", "mxfp4", "--rounding", "toward_zero", *program).out

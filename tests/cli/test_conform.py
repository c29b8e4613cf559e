"""The flags of `refquant conform` that choose rules and forms of call, and its report files."""

import json

import pytest

from tests.helpers import ROOT

SMOKE = ("--scheme", "mxfp4", "--level", "smoke")
BACKEND = ("numpy", "--scheme", "e2m1", "--op", "decode")

TARGETS = f"""
import sys
import numpy as np
sys.path.insert(0, {str(ROOT)!r})
from tests.faulty import correct

def no_negative_zero(x):
    codes, scales = correct("mxfp4", "quantize")(x)
    return np.where(codes == 8, 0, codes), scales

def refuses_nan(x):
    assert not np.isnan(x).any()
    return correct("mxfp4", "quantize")(x)

def no_scale_00(x):
    codes, scales = correct("mxfp4", "quantize")(x)
    return codes, scales.clip(1)

def also_wrong_when_tall(x):
    codes, scales = no_scale_00(x)
    codes[-1, -1] &= 7 if len(x) > 256 else 15
    return codes, scales

def takes_packed(data):
    return correct("e2m1", "decode")(np.stack([data & 15, data >> 4], axis=1).ravel())

nvfp4 = correct("nvfp4", "quantize")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TARGETS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("kind", "status"), [("same-value", 0), ("open", 1)])
@pytest.mark.matrix(short=lambda status: status == 0)
def test_accept_names_all_that_is_accepted(refquant, folder, kind, status):
    options = "--accept", kind, "--standard", "mx-1.1", "--stream", 1, "--shapes", "none", "--json", "r.json"
    assert refquant("conform", "mine.py:no_negative_zero", *SMOKE, *options).status == status
    data = json.loads((folder / "r.json").read_text())
    assert (data["stream"], data["results"][0]["accept"], data["results"][0]["standard"]) == (
        1,
        [kind],
        "mx-1.1",
    )


@pytest.mark.parametrize(
    ("name", "tag", "status"),
    [
        ("refuses_nan", "nan", 0),
        ("no_scale_00", "scale-floor", 0),
        ("also_wrong_when_tall", "scale-floor", 1),
    ],
)
@pytest.mark.long
def test_a_waiver_holds_in_every_shape_and_hides_nothing_else(refquant, folder, name, tag, status):
    (folder / "w.toml").write_text(f'format_version = 1\n[[waiver]]\ntag = "{tag}"\nreason = "Known."\n')
    outcome = refquant("conform", f"mine.py:{name}", *SMOKE, "--waivers", "w.toml")
    assert outcome.status == status
    assert "Shapes tried: large" in outcome.out


@pytest.mark.long
def test_a_function_that_takes_packed_codes(refquant):
    assert (
        refquant("conform", "mine.py:takes_packed", *BACKEND[1:], "--packed", "--shapes", "none").status == 0
    )


@pytest.mark.long
def test_a_pass_says_what_a_given_g_would_add(refquant):
    outcome = refquant("conform", "mine.py:nvfp4", "--scheme", "nvfp4", *SMOKE[2:], "--shapes", "none")
    assert outcome.status == 0
    assert "they need --pass-global-scale" in outcome.out
    assert "Shapes not tried: large" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mine.py:nvfp4", *SMOKE, "--accept", "wrong"], "wrong"),
        (["mine.py:nvfp4", *SMOKE, "--standard", "mx-2"], "mx-2"),
        (["mine.py:nvfp4", *SMOKE, "--shapes", "raged"], "did you mean ragged"),
        ([*BACKEND, "--stream", "3"], "stream"),
        (["mine.py:nvfp4", *SMOKE, "--arrays", "jax"], "jax"),
        (["cat", *SMOKE, "--shapes", "ragged"], "one vector a line"),
        ([*BACKEND, "--packed"], "only a function"),
        ([*BACKEND, "--accept", "open"], "no use"),
        (["numpy", *SMOKE, "--rounding", "stochastic"], "--random-width"),
    ],
)
def test_an_error_leaves_no_older_passing_report(refquant, folder, arguments, words):
    reports = "--json", "r.json", "--junit", "r.xml", "--force"
    assert refquant("conform", *BACKEND, *reports).status == 0
    outcome = refquant("conform", *arguments, *reports)
    assert outcome.status == 2
    assert words in outcome.err
    assert not list(folder.glob("r.*"))


def test_only_our_own_reports_are_discarded_and_only_with_force(refquant, folder):
    assert refquant("conform", *BACKEND, "--json", "r.json").status == 0
    assert refquant("conform", "absent", *SMOKE, "--json", "r.json").status == 2
    assert refquant("conform", "absent", *SMOKE, "--json", "mine.py", "--force").status == 2
    assert (folder / "r.json").exists() and (folder / "mine.py").exists()

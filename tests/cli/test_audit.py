import json

import numpy as np
import pytest

import refquant as rq
from tests.checkpoints.support import ORIGINAL, PEERS, folder_bytes, make_model, peer, weights

MODELOPT = PEERS / "modelopt-nvfp4.safetensors"
UP = "model.layers.0.mlp.up_proj.weight"
LATER_FIELDS = ("zero_points_differing", "row_globals_differing", "transform")


def test_a_sound_checkpoint(refquant):
    result = refquant("audit", ORIGINAL, MODELOPT)
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines()[-2:] == [
        "11 tensors, layout modelopt: match 7, copied 4.",
        "Every quantized tensor matches nvfp4@modelopt-0.49.",
    ]
    assert "tied: nvfp4@modelopt-0.49, nvfp4" in result.out


@pytest.mark.parametrize(("recipe", "status"), [("nvfp4@modelopt-0.49", 0), ("nvfp4", 1), ("mxfp4", 1)])
def test_a_recipe_that_is_asked_for(refquant, recipe, status):
    assert refquant("audit", ORIGINAL, MODELOPT, "--recipe", recipe).status == status


def test_damage_in_the_table_the_report_and_the_plot(refquant, tmp_path):
    tensors = peer("modelopt-nvfp4")
    tensors[UP][5, 7] ^= 0x0F
    rq.save(tmp_path / "q", tensors)
    outputs = "--json", tmp_path / "r.json", "--plot", tmp_path / "p.svg"
    result = refquant("audit", ORIGINAL, tmp_path / "q", *outputs)
    assert result.status == 1
    assert "first code off at [5, 14]" in result.out
    assert "Every quantized tensor" not in result.out
    assert "damaged" in (tmp_path / "p.svg").read_text()
    report = json.loads((tmp_path / "r.json").read_text())
    (row,) = (row for row in report["tensors"] if row["verdict"] == "damaged")
    assert (report["passed"], row["name"], row["codes_differing"]) == (False, UP, 1)


def test_the_report_keeps_the_fields_of_format_1(refquant, tmp_path):
    refquant("audit", ORIGINAL, MODELOPT, "--tensor", UP, "--json", tmp_path / "r.json")
    report, sample = (json.loads(path.read_text()) for path in (tmp_path / "r.json", PEERS / "report-1.json"))
    assert report.keys() >= sample.keys()
    assert report["format_version"] == sample["format_version"] == 1
    assert report["tensors"][0].keys().isdisjoint(LATER_FIELDS)
    for key, value in sample["tensors"][0].items():
        assert report["tensors"][0][key] == (pytest.approx(value) if isinstance(value, float) else value)


def test_the_report_has_format_2_where_it_needs_it(refquant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = weights((8, 128))
    recipes = {"rows": "nvfp4@te-2.20-row", "transform": "nvfp4@te-2.20-rht", "zero points": "uint4_g128"}
    tensors = {name: rq.quantize(x, recipe) for name, recipe in recipes.items()}
    tensors["rows"].global_scale[3] *= 2
    tensors["zero points"].zero_points[2] += 1
    rq.save("quantized", tensors)
    rq.save("original", dict.fromkeys(tensors, x))
    result = refquant("audit", "original", "quantized", "--json", "r.json")
    assert result.status == 1
    for words in ("amax is off: 1", "against the transformed original", "zero points off: 1"):
        assert words in result.out
    report, sample = (json.loads(path.read_text()) for path in (tmp_path / "r.json", PEERS / "report-2.json"))
    assert report["format_version"] == sample["format_version"] == 2
    later = [[row[key] for key in LATER_FIELDS] for row in report["tensors"]]
    assert later == [[None, 1, None], [None, None, "+++-+------+-+--"], [1, None, None]]
    for row, kept in zip(report["tensors"], sample["tensors"], strict=True):
        assert row.keys() >= kept.keys()
        assert [row[key] for key in ("verdict", *LATER_FIELDS)] == [
            kept[key] for key in ("verdict", *LATER_FIELDS)
        ]


def test_what_quantize_wrote(refquant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_model(tmp_path / "model")
    refquant("quantize", "model", "--recipe", "mxfp6_e2m3", "--out", "out")
    assert "match 3" in refquant("audit", "model", "out", "--recipe", "mxfp6_e2m3").out
    np.linspace(-1, 1, 64, dtype=np.float16).tofile("x.bin")
    options = "--dtype", "float16", "--shape", "2,32", "--recipe", "nvfp4"
    refquant("quantize", "x.bin", *options, "--out", "q")
    (tmp_path / "x.bin").rename("renamed.bin")
    assert refquant("audit", "renamed.bin", "q", *options).status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("q original", "the original comes first"),
        ("original cut", "truncated"),
        ("original q --json q --force", "also an input"),
        ("original q --json cut", "pass --force"),
        ("original q --json p.png --plot p.png", "two outputs"),
        ("original q --tensor *norm*", "--tensor matches none"),
    ],
)
def test_bad_usage_changes_nothing(refquant, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    files = {"original": ORIGINAL.read_bytes(), "q": MODELOPT.read_bytes(), "cut": MODELOPT.read_bytes()[:-9]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = refquant("audit", *arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert folder_bytes(tmp_path) == files


def test_the_report_does_not_replace_the_recipe(refquant, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('base = "nvfp4"')
    result = refquant("audit", ORIGINAL, MODELOPT, "--recipe", path, "--json", path, "--force")
    assert (result.status, path.read_text()) == (2, 'base = "nvfp4"')

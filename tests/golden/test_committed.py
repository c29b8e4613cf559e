"""The vectors under spec/vectors/ and the stored sample sets. Their bits never change."""

import json

import jsonschema
import pytest

import refquant as rq
from refquant.formats import FORMATS
from refquant.recipes import plain_recipes
from tests import oracle
from tests.helpers import DATA, ROOT

FOLDER = ROOT / "spec" / "vectors"
SCHEMES = [*FORMATS, *plain_recipes()]
LANES = {"fp8_128x128": 256} | {
    name: 16 for name in plain_recipes() if name.startswith(("int", "uint", "nf4"))
}


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def lanes(data, vector, name):
    """As the folder's README says, with none of our code."""
    field, word = data["fields"][name], int(vector[name], 16)
    return [(word >> (i * field["bits"])) % 2 ** field["bits"] for i in range(field["lanes"])]


def test_every_scheme_has_a_file_and_they_stay_small():
    assert {path.stem for path in FOLDER.glob("*.json")} == {*SCHEMES, "schema"}
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 4 * 10**6


@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.matrix(short=lambda name: name in (*FORMATS, "mxfp4", "nvfp4", "fp8_row"))
def test_the_file_is_what_refquant_gives_today(name):
    data = load(name)
    jsonschema.validate(data | {"vectors": data["vectors"][::20]}, load("schema"))
    stored = [
        {"id": v["id"], "tags": tuple(v["tags"])} | {field: int(v[field], 16) for field in data["fields"]}
        for v in data["vectors"]
    ]
    assert len(stored) == data["count"]
    assert stored == list(rq.golden_vectors(name, level="smoke", lanes=LANES.get(name)))


@pytest.mark.parametrize("name", SCHEMES)
@pytest.mark.matrix(short=lambda name: name in (*FORMATS, "mxfp4", "nvfp4", "fp8_row"))
def test_the_file_equals_the_oracle(name):
    data = load(name)
    for vector in data["vectors"][:: 4 if data["lanes"] > 32 else 1]:
        x, codes = lanes(data, vector, "input"), lanes(data, vector, "codes")
        if name in FORMATS:
            assert codes == [oracle.encode(x[0], name)]
            continue
        g = int(vector["global"], 16) if "global" in vector else None
        if name in oracle.RECIPES:
            q = oracle.quantize(x, name, shape=tuple(data["shape"]), global_scale=g)
        else:
            q = oracle.general.quantize(x, data["recipe"], shape=tuple(data["shape"]))
        assert (q.codes, q.scales) == (codes, lanes(data, vector, "scales")), vector["id"]
        if "zero_points" in vector:
            assert q.zero_points == lanes(data, vector, "zero_points"), vector["id"]


def test_sets_of_format_version_1_still_verify(refquant):
    folder = DATA / "golden" / "nvfp4"
    done = refquant("verify", folder, "--codes", folder / "codes.hex", "--scales", folder / "scales.hex")
    assert (done.status, done.out) == (0, "PASS nvfp4 quantize from bfloat16: 24 vectors, none differs\n")
    folder = DATA / "golden" / "e2m3"
    done = refquant("verify", folder, "--codes", folder / "codes.hex", "--flags", folder / "flags.hex")
    assert done.status == 0 and "8 vectors" in done.out


def test_sets_of_format_version_2_still_verify(refquant, tmp_path):
    folder = DATA / "golden" / "q4_1"
    assert json.loads((folder / "manifest.json").read_text("utf-8"))["format_version"] == 2
    dumps = [
        word for name in ("codes", "scales", "minimum") for word in (f"--{name}", folder / f"{name}.hex")
    ]
    done = refquant("verify", folder, *dumps, "--zero-points", folder / "zero_points.hex")
    assert (done.status, done.out) == (
        0,
        "PASS q4_1@ggml-0.21 quantize from bfloat16: 12 vectors, none differs\n",
    )
    done = refquant("verify", folder, *dumps, "--zero-points", folder / "scales.hex")
    assert done.status == 1 and "] zero_points: " in done.out
    done = refquant("verify", folder, *dumps)
    assert done.status == 2 and "needs --zero-points FILE" in done.err


def test_a_file_has_version_2_only_if_its_scheme_needs_it():
    later = {name for name in SCHEMES if load(name)["format_version"] == 2}
    assert later == {"nf4", "nf4_g64", "uint8_tensor", "uint8_row", "uint4_g128"}
    assert load("uint4")["cast"]["format"]["signed"] is False  # spelt out, for readers that lack the name

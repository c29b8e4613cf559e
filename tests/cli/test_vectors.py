"""refquant vectors"""

import hashlib
import json
import shutil
import signal
import subprocess
import sys
import time

import jsonschema
import numpy as np
import pytest
from safetensors.numpy import save_file

import refquant as rq
from refquant.vectors import sample
from tests.helpers import BF16, ROOT, bits

ODD_NAME = 'a"b\\c */ `x %d ??/ \n é'


def words(path):
    return [int(line, 16) for line in path.read_text().splitlines()]


def lanes(path, width, count):
    return np.array([[word >> (i * width) & (2**width - 1) for i in range(count)] for word in words(path)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def ids(folder):
    names = [batch["name"] for batch in manifest(folder)["batches"] for _ in range(batch["count"])]
    return list(zip(names, words(folder / "ids.hex"), strict=True))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "golden"


@pytest.fixture
def write(refquant, out):
    def run(*arguments, status=0):
        done = refquant("vectors", *arguments, "--out", out)
        assert done.status == status, done.err
        assert status == 0 or (done.err.count("\n"), done.out) == (1, "")
        return done

    return run


@pytest.fixture
def model(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"layer.0": (40, 72), "layer.1": (2, 17, 32), "norm": (48,)}
    tensors = {
        name: (rng.standard_normal(s) * 3**i).astype(BF16) for i, (name, s) in enumerate(shapes.items())
    }
    save_file(tensors | {"steps": np.arange(4)}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors", tensors


def test_every_file_holds_the_vectors_of_the_python_function(write, out):
    options = ["--input", "bfloat16", "--level", "smoke", "--seed", 5, "--flags", "--intermediates"]
    done = write("NVFP4", *options, "--json", "--lines")
    vectors = list(
        rq.golden_vectors("nvfp4", dtype=BF16, level="smoke", seed=5, flags=True, intermediates=True)
    )
    fields = ["input", "global", "codes", "scales", "flags", "amax", "scaled"]
    assert f"Wrote {len(vectors)} vectors" in done.out and "holes" in done.out
    assert all(type(vector[name]) is int for vector in vectors for name in fields)
    for name in fields:
        assert words(out / f"{name}.hex") == [vector[name] for vector in vectors]
    lines = (out / "vectors.txt").read_text().splitlines()
    assert [[int(w, 16) for w in line.split()] for line in lines] == [[v[f] for f in fields] for v in vectors]
    assert [f"{name}/{number}" for name, number in ids(out)] == [vector["id"] for vector in vectors]
    exported = json.loads((out / "vectors.json").read_text())
    jsonschema.validate(exported, json.loads((ROOT / "spec/vectors/schema.json").read_text()))

    data, files = manifest(out), contents(out)
    assert (data["count"], data["seed"], data["format_version"]) == (len(vectors), 5, 1)
    assert rq.Recipe.from_dict(data["recipe"]) == rq.get_recipe("nvfp4")
    assert (data["fields"]["input"]["width"], data["fields"]["codes"]["width"]) == (256, 64)
    del files["manifest.json"]
    assert data["files"] == {name: {"sha256": hashlib.sha256(raw).hexdigest()} for name, raw in files.items()}


def test_layouts(write, out):
    vectors = list(rq.golden_vectors("mxfp6_e2m3", level="smoke", packed=False))
    write("mxfp6_e2m3", "--level", "smoke", "--reverse-lanes")
    assert lanes(out / "codes.hex", 6, 32).tolist() == [vector["codes"][::-1] for vector in vectors]
    reversed_words = [v["input"] for v in rq.golden_vectors("mxfp6_e2m3", level="smoke", reverse_lanes=True)]
    assert words(out / "input.hex") == reversed_words
    write("mxfp6_e2m3", "--level", "smoke", "--element-per-line", "--force")
    assert words(out / "codes.hex") == [code for vector in vectors for code in vector["codes"]]
    assert f"RQ_CODES_WORDS = {32 * len(vectors)};" in (out / "params.svh").read_text()


def test_cast_options_and_lines_on_standard_output(refquant):
    options = [
        "--op",
        "cast",
        "--rounding",
        "toward_positive",
        "--no-saturate",
        "--flags",
        "--level",
        "smoke",
    ]
    lines = refquant("vectors", "e5m2", *options, "--out", "-").out.splitlines()
    assert {"3F800000 3C 00", "00000001 01 03", "7F7FFFFF 7C 05", "FF7FFFFF FB 05"} <= set(lines)
    assert "7FC00000 7" in refquant("vectors", "e2m1", "--nan", "max", "--out", "-").out.splitlines()


def test_shards_add_up(refquant):
    whole, *shards = (
        refquant("vectors", "int4", "--shard", k, "--out", "-").out for k in ("1/1", "1/2", "2/2")
    )
    assert all(shards) and sorted("".join(shards).splitlines()) == sorted(whole.splitlines())


@pytest.mark.parametrize("scheme", ["nvfp4", "e4m3"])
def test_every_backend_gives_the_same_bytes(write, out, model, backend, scheme):
    write(scheme, "--from", model[0], "--count", 100)
    wanted = contents(out)
    write(scheme, "--from", model[0], "--count", 100, "--backend", backend, "--force")
    assert contents(out) == wanted


@pytest.mark.parametrize("recipe", ["nvfp4", "mxfp4", "nvfp4_2d", "nvfp4@compressed-tensors-0.21"])
def test_sampled_blocks_are_those_of_the_whole_tensor(write, out, model, recipe, monkeypatch):
    monkeypatch.setattr(sample, "_CHUNK", 512)
    write(recipe, "--from", model[0], "--count", 20, "--seed", 3)
    size = manifest(out)["lanes"]
    found = zip(ids(out), lanes(out / "input.hex", 16, size), lanes(out / "codes.hex", 4, size), strict=True)
    assert len(set(ids(out))) == 20 and len(dict(ids(out))) > 1
    for row, ((name, number), inputs, codes) in enumerate(found):
        q = rq.quantize(model[1][name], recipe)
        place = np.unravel_index(number, q.scales.shape)
        region = tuple(slice(i * n, (i + 1) * n) for i, n in zip(place, q.block, strict=True))
        for got, whole in ((inputs, bits(model[1][name])), (codes, q.codes)):
            short = [(0, n - have) for n, have in zip(q.block, whole[region].shape, strict=True)]
            assert got.tolist() == np.pad(whole[region], short).ravel().tolist()
        assert words(out / "scales.hex")[row] == q.scales[place]
        assert q.global_scale is None or words(out / "global.hex")[row] == bits(q.global_scale)


def test_sampling_follows_seed_count_and_tensor(write, out, model, tmp_path):
    write("mxfp4", "--from", model[0], "--tensor", "layer.*", "--count", 10**6)
    assert ids(out) == [("layer.0", i) for i in range(120)] + [("layer.1", i) for i in range(34)]
    samples = []
    for seed in (1, 2, 1):
        write("mxfp4", "--from", model[0], "--count", 9, "--seed", seed, "--force")
        samples.append(ids(out))
    assert samples[0] == samples[2] != samples[1]
    x = model[1]["norm"].astype(np.float32)
    x.tofile(tmp_path / "x.bin")
    write(
        "nvfp4",
        "--from",
        tmp_path / "x.bin",
        "--dtype",
        "float32",
        "--shape",
        48,
        "--op",
        "dequantize",
        "--force",
    )
    assert lanes(out / "values.hex", 32, 16).ravel().tolist() == bits(rq.fake_quantize(x, "nvfp4")).tolist()
    assert (
        "'norm' has shape (48,)"
        in write("nvfp4_2d", "--from", model[0], "--tensor", "norm", "--force", status=2).err
    )


def test_force_replaces_only_a_sets_own_files(write, out):
    out.mkdir()
    (out / "tb.sv").write_text("mine")
    write("nvfp4", "--count", 5, "--json")
    before = contents(out)
    assert "--force" in write("e2m1", status=2).err
    (out / "flags.hex").write_text("my dump")
    assert "flags.hex exists already" in write("e2m1", "--flags", "--force", status=2).err
    assert contents(out) == before | {"flags.hex": b"my dump"}
    write("e2m1", "--count", 5, "--force")
    assert set(contents(out)) == {*manifest(out)["files"], "manifest.json", "tb.sv", "flags.hex"}
    assert "global.hex" not in contents(out)


@pytest.mark.parametrize("name", ["manifest.json", "codes.hex"])
def test_a_users_own_file_of_the_same_name_is_never_replaced(write, out, name):
    out.mkdir()
    (out / name).write_text("{}")
    assert name in write("e2m1", "--force", status=2).err
    assert contents(out) == {name: b"{}"}


def test_a_failed_run_leaves_the_old_set(write, out, tmp_path):
    write("e2m1", "--count", 5)
    before = contents(out)
    np.save(tmp_path / "nan.npy", np.array([1, np.nan], np.float32))
    assert "NaN" in write("e2m1", "--from", tmp_path / "nan.npy", "--force", status=2).err
    assert contents(out) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.matrix(short=lambda number: number == signal.SIGTERM)
def test_a_killed_run_leaves_no_set(out, tmp_path, number):
    command = [sys.executable, "-m", "refquant", "vectors", "mxfp4", "--count", "2000000", "--out", out]
    with subprocess.Popen(command) as process:
        while not list(tmp_path.glob(".*/files/input.hex")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode != 0 and not out.exists()
    assert number == signal.SIGKILL or not list(tmp_path.iterdir())


@pytest.fixture
def odd_set(write, out, tmp_path):
    (tmp_path / "odd.toml").write_text(f'base = "nvfp4"\nname = {json.dumps(ODD_NAME)}\n')
    write(tmp_path / "odd.toml", "--count", 7, "--c-header")
    return out


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_header_compiles_and_names_stay_text(odd_set, tmp_path):
    body = "const rq_vector *v = &rq_vectors[RQ_COUNT - 1];"
    body += 'printf("%s|%x %x %x", RQ_SCHEME, v->input[15], v->codes[0], v->scales);'
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "vectors.h"\nint main(void) {{ {body} }}')
    compile_it = ["cc", "-std=c99", "-Wall", "-Werror", "-I", odd_set, "main.c", "-o", "main"]
    subprocess.run(compile_it, cwd=tmp_path, check=True)
    x, codes, scale = (words(odd_set / f"{name}.hex")[-1] for name in ("input", "codes", "scales"))
    assert (
        subprocess.check_output(tmp_path / "main").decode()
        == f"{ODD_NAME}|{x >> 480:x} {codes & 15:x} {scale:x}"
    )


@pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")
def test_a_simulator_reads_the_set_and_its_dump_verifies(odd_set, tmp_path, refquant):
    memories = "".join(
        f"logic [RQ_{name.upper()}_WIDTH-1:0] {name} [0:RQ_{name.upper()}_WORDS-1];\n"
        f'initial begin $readmemh("golden/{name}.hex", {name}); $writememh("{name}.out", {name}); end\n'
        for name in ("codes", "scales")
    )
    bench = f'module tb;\n`include "params.svh"\n{memories}initial $write("%s", RQ_SCHEME);\nendmodule\n'
    (tmp_path / "tb.sv").write_text(bench)
    subprocess.run(["iverilog", "-g2012", "-I", odd_set, "tb.sv"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["vvp", "a.out"], cwd=tmp_path).decode() == ODD_NAME
    dumps = "--codes", tmp_path / "codes.out", "--scales", tmp_path / "scales.out"
    assert refquant("verify", odd_set, *dumps).status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nvfp"], "did you mean nvfp4"),
        (["mxfp4", "--op", "decode"], "is a recipe"),
        (["mxfp4", "--shard", "0/2"], "'0/2'"),
        (["e2m1", "--op", "decode", "--shard", "2/2"], "no vectors"),
        (["mxfp4", "--dtype", "bfloat16"], "--input"),
        (["mxfp4", "--from", "absent.npy"], "absent.npy"),
        (["mxfp4", "--from", "absent.npy", "--level", "smoke"], "--level"),
        (["mxfp4", "--backend", "nativ"], "did you mean native"),
        (["mxfp4", "--op", "dot", "--backend", "native"], "only the reference"),
        (["mxfp4", "--op", "matmul", "--backend", "native"], "only the reference"),
        (["mxfp4", "--count", "-3"], "-3"),
    ],
)
def test_bad_usage_writes_nothing(write, tmp_path, arguments, message):
    assert message in write(*arguments, status=2).err
    assert not list(tmp_path.iterdir())

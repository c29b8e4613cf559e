import errno
import json
import os
import shutil
import time

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import refquant as rq
from refquant.checkpoints.quantize import folders, shards
from refquant.checkpoints.quantize.job import quantize_checkpoint
from refquant.checkpoints.quantize.options import QuantizeOptions
from refquant.files import LazyTensor, open_tensors
from refquant.recipes import catalog
from tests.checkpoints.support import (
    FEATURES,
    MIXES,
    PEERS,
    folder_bytes,
    hadamard,
    make_model,
    recipe_named,
    weights,
)
from tests.files.support import safetensors_bytes, split_safetensors
from tests.helpers import BF16, assert_same_bits, assert_same_tensor


def run(source, out, recipe="nvfp4", **options):
    return quantize_checkpoint(open_tensors(source), out, QuantizeOptions(rq.get_recipe(recipe), **options))


def listing(folder):
    return {path.name for path in folder.iterdir()}


def check_chunks(tmp_path, x, recipe, chunk, backend="numpy"):
    save_file({"x": x}, tmp_path / "in.safetensors")
    outcome = run(
        tmp_path / "in.safetensors", tmp_path / "out", recipe, chunk=chunk, backend=backend, force=True
    )
    whole = rq.quantize(x, recipe, backend="numpy")
    assert_same_tensor(rq.load(tmp_path / "out")["x"], whole)
    (row,) = outcome.tensors
    values, signs = rq.dequantize(whole).astype(np.float64), whole.recipe.transform
    finite = np.isfinite(values)
    noise = ((values[finite] - hadamard(x, signs)[finite]) ** 2).sum()
    assert row.error.count == finite.sum()
    assert row.error.noise == pytest.approx(noise, rel=1e-4 if signs else 1e-12)
    fmt = whole.recipe.narrow_scale
    assert row.nan_blocks == np.isnan(rq.decode(whole.scales, fmt) if fmt else whole.scales).sum()
    assert row.bytes_after == whole.nbytes + (0 if whole.amax is None else whole.amax.nbytes)
    return row


@pytest.mark.parametrize("recipe", [*catalog(), *MIXES])
@pytest.mark.matrix(short=lambda recipe: recipe in ("mxfp4", "nvfp4", "nvfp4_2d", "fp8_tensor", *MIXES))
@pytest.mark.sample(long=33)
def test_chunks_give_the_bits_of_the_whole_tensor(tmp_path, recipe):
    recipe = recipe_named(recipe)
    x = weights((19, 144 if recipe.transform else 150))
    x[17, 140] = -3
    for chunk in (136, 2048):
        check_chunks(tmp_path, x, recipe, chunk)


@pytest.mark.parametrize("recipe", FEATURES)
def test_any_feature_block_type_and_chunk(tmp_path, recipe):
    """§3.13 to §3.18 hold across chunks. Few values, so that a block's largest magnitude has both signs."""
    rng, recipe = np.random.default_rng(2), recipe_named(recipe)
    for case in range(8):
        shape = [*rng.integers(1, [3, 6])[rng.integers(3) :].tolist(), int(rng.integers(1, 70))]
        shape[-1] += -shape[-1] % len(recipe.transform or "+")
        block = [int(rng.choice([-1, 1, 3, 7, 16, 100])) for _ in shape][-1 if recipe.has_row_global else 0 :]
        x = (rng.integers(-9, 10, shape) * 0.37).astype([BF16, "f2", "f4", "f8"][case % 4])
        x.flat[rng.integers(x.size)] = rng.choice(
            [-0.0, -9, np.nan, -np.inf][: 2 + 2 * recipe.marks_not_finite]
        )
        check_chunks(tmp_path, x, recipe.replace(block=block), int(rng.choice([8, 50, 200])))


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_a_backend_takes_the_scales_zero_points_and_rows_of_cut_blocks(tmp_path, backend):
    check_chunks(tmp_path, weights((3, 208)), MIXES["rows"].replace(block=100), 64, backend)


def test_a_cut_block_whose_scale_or_zero_point_overflows(tmp_path):
    """§3.14."""
    x = weights((3, 64), dtype=np.float32)
    x[1, 5], x[2, 40] = 1e7, -1e5
    recipe = rq.get_recipe("q4_1@ggml-0.21").replace(element_input="(x - z) / S")
    assert check_chunks(tmp_path, x, recipe, 16).overflowed_blocks == 2


@pytest.mark.parametrize("recipe", ["nvfp4", "mxfp6_e3m2", "fp8_tensor"])
@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_any_block_type_and_chunk(tmp_path, recipe, backend):
    """§3.2 and §3.3 hold across chunks, also where one block spans several."""
    rng = np.random.default_rng(1)
    for case in range(25):
        shape = tuple(rng.integers(1, [4, 12, 70])[-rng.integers(1, 4) :].tolist())
        block = tuple(int(rng.choice([-1, 1, 3, 7, 16, 100])) for _ in shape)
        # A compiled backend builds a kernel for each type, so the reference alone gets them all.
        x = weights(shape, case, [BF16, "f2", "f4", "f8"][case % 4 if backend == "numpy" else 0])
        x.flat[rng.integers(x.size)] = rng.choice([np.nan, -np.inf, -9, 0])
        chunk = int(rng.choice([8, 50, 400, 1000]))
        check_chunks(tmp_path, x, rq.get_recipe(recipe).replace(block=block), chunk, backend)


@pytest.mark.parametrize("shape", [(0, 32), (4, 0), (0,)])
@pytest.mark.parametrize("recipe", ["nvfp4", "uint8_row", "rows"])
def test_an_empty_tensor(tmp_path, shape, recipe):
    check_chunks(tmp_path, weights(shape), recipe_named(recipe), 100)


@pytest.mark.parametrize(
    "recipe", ["nvfp4", "fp8_tensor", "fp8_row", "fp8_128x128", "uint8_tensor", "int8_row@vllm-0.35", "rows"]
)
def test_no_read_is_larger_than_a_chunk(tmp_path, monkeypatch, recipe):
    sizes, read = [], LazyTensor._read

    def watched(*arguments):
        sizes.append((array := read(*arguments)).size)
        return array

    monkeypatch.setattr(LazyTensor, "_read", watched)
    save_file({"x": weights((3, 5008)), "ids": np.arange(9000)}, tmp_path / "in.safetensors")
    run(tmp_path / "in.safetensors", tmp_path / "out", recipe_named(recipe), chunk=1024)
    assert 0 < max(sizes) <= 1024


@pytest.mark.parametrize("shape", [(1100, 1000), (2**20 + 64,), (2, 600, 900)])
@pytest.mark.parametrize("recipe", ["mxfp4", "fp8_tensor"])
@pytest.mark.matrix(short=lambda shape: len(shape) == 2)
@pytest.mark.sample(short=1)
def test_a_large_tensor_has_its_error_sampled(tmp_path, shape, recipe):
    save_file({"x": weights(shape)}, tmp_path / "in.safetensors")
    (sampled,) = run(tmp_path / "in.safetensors", tmp_path / "a", recipe).tensors
    (exact,) = run(tmp_path / "in.safetensors", tmp_path / "b", recipe, exact_error=True).tensors
    assert (sampled.sampled, exact.sampled, exact.error.count) == (True, False, np.prod(shape))
    assert sampled.error.count < exact.error.count / 50
    assert sampled.error.relative == pytest.approx(exact.error.relative, rel=0.05)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("shape", [(130, 96), (2, 9008)])
@pytest.mark.parametrize("recipe", ["searched", "rows"])
def test_a_sample_keeps_its_zero_points_rows_and_runs(tmp_path, monkeypatch, shape, recipe):
    monkeypatch.setattr(shards, "MEASURED_WHOLE", 100)
    x, recipe = weights(shape), MIXES[recipe]
    save_file({"x": x}, tmp_path / "in.safetensors")
    (row,) = run(tmp_path / "in.safetensors", tmp_path / "out", recipe).tensors
    errors = rq.fake_quantize(x, recipe) - hadamard(x, recipe.transform)
    errors = errors[::61] if len(x) > 61 else errors[:, : 160 if recipe.transform else 148]
    assert (row.error.count, row.error.noise) == (errors.size, pytest.approx((errors**2).sum(), rel=1e-4))


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (
            MIXES["rows"].replace(transform="+" * 128),
            "'layers.0.weight': .* runs of 128, which do not divide a row of 64",
        ),
        (MIXES["searched"].replace(block=-1), "'long': .* at most 65536 elements, not 65664"),
    ],
)
def test_a_tensor_that_the_recipe_cannot_take_is_refused_unread(tmp_path, monkeypatch, recipe, message):
    tensors = {"long": np.zeros((1, 2**16 + 128), BF16), "layers.0.weight": weights((2, 64))}
    save_file(tensors, tmp_path / "in.safetensors")
    monkeypatch.delattr(LazyTensor, "_read")
    with pytest.raises(rq.RefquantError, match=f"{message}; --exclude"):
        run(tmp_path / "in.safetensors", tmp_path / "out", recipe)
    assert listing(tmp_path) == {"in.safetensors"}


@pytest.mark.parametrize("chunk", [8, 2**22])
def test_a_nan_that_no_scale_can_mark_stops_the_run_and_keeps_its_shards(tmp_path, monkeypatch, chunk):
    """§3.14."""
    monkeypatch.setattr("refquant.executors.MAX_THREADS", 1)
    model, recipe, x = tmp_path / "model", "sbfp12_16@dmx-0.1.11", weights((2, 32))
    model.mkdir()
    save_file({"a": x}, model / "1.safetensors")
    x[1, 30] = np.nan
    save_file({"b": x}, model / "2.safetensors")
    with pytest.raises(rq.RefquantError, match=r"tensor 'b': the input holds a NaN .*--exclude"):
        run(model, tmp_path / "out", recipe, chunk=chunk)
    assert not (tmp_path / "out").exists()
    assert run(model, tmp_path / "out", recipe, exclude=["b"]).resumed == 1


def quantized_names(path):
    return {name for name, value in rq.load(path).items() if isinstance(value, rq.QuantizedTensor)}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"a.w", "a.w.scales", "b.w"}),
        ({"include": ["b.*"]}, {"b.w", "b.bias"}),
        ({"include": ["*"], "exclude": ["a.*"]}, {"b.w", "b.bias"}),
        ({"include": ["b.*"], "recipe": "nvfp4_2d"}, {"b.w"}),
    ],
)
def test_which_tensors_are_quantized(tmp_path, options, expected):
    tensors = {"a.w": weights((4, 32)), "a.w.scales": weights((2, 3, 4)), "b.w": weights((4, 32), 1, "f4")}
    tensors |= {"b.bias": weights(32), "b.ids": np.ones((2, 2), int), "b.step": np.array(1.5)}
    save_file(tensors, tmp_path / "in.safetensors", {"format": "pt", "note": "\u2603"})
    run(tmp_path / "in.safetensors", tmp_path / "out", **options)
    assert quantized_names(tmp_path / "out") == expected
    loaded = rq.load(tmp_path / "out")
    for name in tensors.keys() - expected:
        assert_same_bits(loaded[name], tensors[name])
    with safe_open(tmp_path / "out", "numpy") as file:
        assert file.metadata().items() >= {"format": "pt", "note": "\u2603"}.items()


def test_a_second_run_quantizes_only_what_is_left(tmp_path):
    tensors = make_model(tmp_path / "model")
    run(tmp_path / "model", tmp_path / "one", "fp8_row", include=["layers.0.weight"])
    run(tmp_path / "one", tmp_path / "two", "mxfp4")
    loaded = rq.load(tmp_path / "two")
    assert loaded.keys() == tensors.keys()
    assert_same_tensor(loaded["layers.0.weight"], rq.quantize(tensors["layers.0.weight"], "fp8_row"))
    assert_same_tensor(loaded["layers.1.weight"], rq.quantize(tensors["layers.1.weight"], "mxfp4"))
    with pytest.raises(rq.RefquantError, match="weight' is quantized already"):
        run(tmp_path / "two", tmp_path / "three", include=["layers.0.weight"])


def test_another_tools_scales_are_left_alone(tmp_path):
    run(PEERS / "compressed-tensors-fp8.safetensors", tmp_path / "out")
    assert quantized_names(tmp_path / "out") == {"model.embed_tokens.weight"}


def test_a_packed_type_is_copied(tmp_path):
    header = {"w": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}}
    header["f4"] = {"dtype": "F4", "shape": [2, 2], "data_offsets": [4, 6]}
    (tmp_path / "in.safetensors").write_bytes(safetensors_bytes(header, b"\0\0\0\0\x12\x34"))
    run(tmp_path / "in.safetensors", tmp_path / "out")
    header, data = split_safetensors((tmp_path / "out").read_bytes())
    assert (header["f4"]["dtype"], header["f4"]["shape"]) == ("F4", [2, 2])
    assert data[slice(*header["f4"]["data_offsets"])] == b"\x12\x34"


def test_a_folder_gives_a_folder_or_one_file(tmp_path):
    tensors = make_model(tmp_path / "model")
    (tmp_path / "model" / "pytorch_model.bin").touch()
    run(tmp_path / "model", tmp_path / "out")
    run(tmp_path / "model", tmp_path / "out.safetensors")
    assert listing(tmp_path) == {"model", "out", "out.safetensors"}
    assert listing(tmp_path / "out") == listing(tmp_path / "model") - {"pytorch_model.bin"}
    index = json.loads((tmp_path / "out" / "model.safetensors.index.json").read_text())
    for key, file in index["weight_map"].items():
        with safe_open(tmp_path / "out" / file, "numpy") as shard:
            assert key in shard.offset_keys()
    for loaded in map(rq.load, (tmp_path / "out", tmp_path / "out.safetensors")):
        assert loaded.keys() == tensors.keys()
        assert_same_tensor(loaded["layers.2.weight"], rq.quantize(tensors["layers.2.weight"], "nvfp4"))


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A model, and a run into `out` whose disk filled up while it wrote the last of three shards."""
    make_model(tmp_path / "model")
    convert = shards._convert

    def failing(task, conversion, *rest):
        if conversion.name == "layers.2.weight":
            raise OSError(errno.ENOSPC, "No space left on device")
        return convert(task, conversion, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(shards, "_convert", failing)
        patch.setattr("refquant.executors.MAX_THREADS", 1)
        with pytest.raises(rq.RefquantError, match="No space left on device"):
            run(tmp_path / "model", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    return tmp_path / "model"


def check_resumed(model, kept, **options):
    outcome = run(model, model.with_name("out"), **options)
    fresh = run(model, model.with_name("fresh"), **options)
    assert (outcome.resumed, outcome.tensors) == (kept, fresh.tensors)
    assert folder_bytes(model.with_name("out")) == folder_bytes(model.with_name("fresh"))
    assert not model.with_name("out.partial").exists()


def test_an_interrupted_run_resumes(interrupted):
    check_resumed(interrupted, kept=2)


@pytest.mark.parametrize(("factor", "version"), [(1, None), (1e9, 2)])
def test_a_record_has_version_2_only_for_blocks_that_overflowed(tmp_path, monkeypatch, factor, version):
    make_model(tmp_path / "model", shards=1)
    save_file({"w": weights((2, 32), dtype="f4") * factor}, tmp_path / "model" / "w.safetensors")
    (tmp_path / "model" / "model.safetensors.index.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr("refquant.files.staging._publish", None)  # after the last shard
        with pytest.raises(TypeError):
            run(tmp_path / "model", tmp_path / "out", "q8_0@ggml-0.21")
    records = [json.loads(path.read_text()) for path in (tmp_path / "out.partial").glob("*.receipt")]
    assert {record.get("format_version") for record in records} == {None, version}
    for record in records:
        assert ("overflowed_blocks" in record["tensors"][0]) == ("format_version" in record)
    check_resumed(tmp_path / "model", kept=2, recipe="q8_0@ggml-0.21")


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "mxfp4"},
        {"recipe": rq.get_recipe("nvfp4").replace(rounding="ties_away")},
        {"include": ["*"]},
    ],
)
def test_shards_of_other_options_are_not_reused(interrupted, options):
    check_resumed(interrupted, kept=0, **options)


def test_shards_of_another_input_are_not_reused(interrupted):
    shard = interrupted / "model-00001-of-00003.safetensors"
    before = shard.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    shard.write_bytes(shard.read_bytes()[:-200] + bytes(200))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    check_resumed(interrupted, kept=1)


def test_shards_of_another_model_are_dropped(interrupted):
    shutil.rmtree(interrupted)
    make_model(interrupted, shards=2, seed=9)
    check_resumed(interrupted, kept=0)


@pytest.mark.parametrize("pattern", ["*.receipt", "files/*.safetensors"])
def test_a_spoiled_shard_or_receipt_is_made_again(interrupted, pattern):
    os.truncate(min(interrupted.with_name("out.partial").glob(pattern)), 20)
    check_resumed(interrupted, kept=1)


def test_two_runs_do_not_share_a_folder(tmp_path):
    make_model(tmp_path / "model")
    with folders.staged_model(tmp_path / "out", []), pytest.raises(rq.RefquantError, match="another run"):
        run(tmp_path / "model", tmp_path / "out")


def test_an_output_folder_that_exists(tmp_path):
    model, out = tmp_path / "model", tmp_path / "out"
    make_model(model)
    out.mkdir()
    run(model, out)
    (out / "notes.txt").write_text("mine")
    shutil.rmtree(model)
    tensors = make_model(model, shards=2)
    with pytest.raises(rq.RefquantError, match="pass --force"):
        run(model, out)
    run(model, out, force=True)
    assert listing(out) == {*listing(model), "notes.txt"}
    assert rq.load(out).keys() == tensors.keys()
    rq.save(out / "mine.safetensors", {})
    with pytest.raises(rq.RefquantError, match="would be mixed up"):
        run(model, out, force=True)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("model", "holds the input"),
        (".", "holds the input"),
        ("link", "holds the input"),
        ("model/model-00001-of-00003.safetensors", "also an input"),
        ("model/config.json", "is a file"),
        ("other", "would be mixed up"),
        ("busy", "is in the way"),
    ],
)
def test_an_output_that_would_lose_something(tmp_path, out, message):
    make_model(tmp_path / "model")
    make_model(tmp_path / "other", shards=1)
    make_model(tmp_path / "busy.partial", shards=1)
    (tmp_path / "link").symlink_to("model")
    before = folder_bytes(tmp_path)
    with pytest.raises(rq.RefquantError, match=message):
        run(tmp_path / "model", tmp_path / out, force=True)
    assert folder_bytes(tmp_path) == before


@pytest.mark.parametrize("out", ["out", "out.safetensors"])
def test_a_full_disk_is_refused_at_once(tmp_path, monkeypatch, out):
    make_model(tmp_path / "model")
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(rq.RefquantError, match="the disk has 100 free"):
        run(tmp_path / "model", tmp_path / out)
    assert listing(tmp_path) == {"model"}

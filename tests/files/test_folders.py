import json
import random

import numpy as np
import pytest
from safetensors.numpy import save_file

from refquant import RefquantError
from refquant.files import open_tensors
from tests.files.support import is_readable, mutate_bytes, mutate_json

INDEX = "model.safetensors.index.json"
PLACES = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for number, (name, file) in enumerate(PLACES.items()):
        save_file({name: np.full(2, number, np.float32)}, folder / file)
    (folder / INDEX).write_text(json.dumps({"weight_map": PLACES}))
    return folder


def contents(path):
    return {name: tensor.read().tolist() for name, tensor in open_tensors(path).items()}


def test_a_folder_its_index_and_its_bare_shards_read_alike(model):
    expected = {"a": [0, 0], "b": [1, 1]}
    save_file({"a": np.zeros(1)}, model / "consolidated.safetensors")
    assert contents(model) == contents(model / INDEX) == expected
    (model / INDEX).unlink()
    with pytest.raises(RefquantError, match="'a' is both in"):
        contents(model)
    (model / "consolidated.safetensors").rename(model / "._model.safetensors")
    assert contents(model) == expected


def test_a_folder_that_transformers_saved_twice(model):
    save_file({"a": np.full(2, 7, np.float32)}, model / "model.safetensors")
    with pytest.warns(UserWarning, match="transformers would load it in place of the shards"):
        assert contents(model) == {"a": [0, 0], "b": [1, 1]}
    for name in PLACES.values():
        (model / name).unlink()
    assert contents(model) == {"a": [7, 7]}
    with pytest.raises(RefquantError, match="is missing"):
        open_tensors(model / INDEX)
    (model / INDEX).write_text(json.dumps({"weight_map": {"a": "model.safetensors"}}))
    assert open_tensors(model).index == model / INDEX


def test_shards_may_be_links_as_in_a_download_cache(model):
    (model / PLACES["b"]).rename(model.parent / "blob")
    (model / PLACES["b"]).symlink_to("../blob")
    assert contents(model)["b"] == [1, 1]


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("name", PLACES)
def test_a_missing_shard(model, indexed, name):
    (model / PLACES[name]).unlink()
    if not indexed:
        (model / INDEX).unlink()
    with pytest.raises(RefquantError, match=f"'{PLACES[name]}' is missing"):
        open_tensors(model)


@pytest.mark.parametrize(
    "target", ["../outside.safetensors", "x/../../outside.safetensors", "..\\x", "C:x", None]
)
def test_an_index_that_points_outside_its_folder(model, target):
    outside = model.parent / "outside.safetensors"
    save_file({"b": np.zeros(1)}, outside)
    (model / INDEX).write_text(json.dumps({"weight_map": PLACES | {"b": target or str(outside)}}))
    with pytest.raises(RefquantError, match="lies outside the index's folder"):
        open_tensors(model)


def test_other_bad_folders(model, tmp_path):
    (model / INDEX).write_text(json.dumps({"weight_map": PLACES | {"c": PLACES["a"]}}))
    with pytest.raises(RefquantError, match="places tensor 'c' in"):
        open_tensors(model)
    (model / INDEX).rename(model / "x.safetensors.index.json")
    (model / "y.safetensors.index.json").write_text("{}")
    with pytest.raises(RefquantError, match="several indexes"):
        open_tensors(model)
    with pytest.raises(RefquantError, match=r"no \.safetensors file"):
        open_tensors(tmp_path)


def test_any_index_gives_a_result_or_our_error(model):
    rng, index = random.Random(5), {"metadata": {"total_size": 16}, "weight_map": PLACES}
    outcomes = set()
    for _ in range(300):
        (model / INDEX).write_text(json.dumps(mutate_json(index, rng)))
        outcomes.add(is_readable(model))
        (model / INDEX).write_bytes(mutate_bytes(json.dumps(index).encode(), rng))
        outcomes.add(is_readable(model))
    assert outcomes == {True, False}

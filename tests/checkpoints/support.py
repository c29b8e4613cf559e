"""Small models, and ways to spoil what was made from them."""

import json

import numpy as np
from safetensors.numpy import save_file

import refquant as rq
from tests.helpers import BF16, DATA

PEERS = DATA / "checkpoints"
ORIGINAL = PEERS / "original.safetensors"


def weights(shape, seed=0, dtype=BF16):
    return (np.random.default_rng(seed).standard_normal(shape) * 0.02).astype(dtype)


def make_model(folder, shards=3, seed=0):
    """A model folder with a matrix and a vector in each shard. Returns its tensors."""
    folder.mkdir(exist_ok=True)
    everything, places = {}, {}
    for n in range(shards):
        file = f"model-{n + 1:05}-of-{shards:05}.safetensors"
        tensors = {
            f"layers.{n}.weight": weights((24, 64), seed + n),
            f"layers.{n}.bias": weights(24, seed + n),
        }
        save_file(tensors, folder / file, {"format": "pt"})
        everything |= tensors
        places |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "config.json").write_text("{}")
    return everything


def folder_bytes(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def peer(name):
    """The arrays of a checkpoint that another library wrote."""
    return rq.load(PEERS / f"{name}.safetensors")

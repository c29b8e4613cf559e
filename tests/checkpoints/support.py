"""Small models, and ways to spoil what was made from them."""

import json

import numpy as np
from safetensors.numpy import save_file

import refquant as rq
from tests.helpers import BF16, DATA

PEERS = DATA / "checkpoints"
ORIGINAL = PEERS / "original.safetensors"


def _mix(name, base, **changes):
    return rq.get_recipe(base).replace(name=name, **changes)


# Users' own recipes, which mix what the catalog has apart.
MIXES = {
    recipe.name: recipe
    for recipe in (
        _mix("extreme", "q4_0@ggml-0.21", scale_format="bfloat16", transform="+--+"),
        _mix(
            "minimum",
            "q4_1@ggml-0.21",
            scale_format="input",
            zero_point_format="input",
            element="uint2",
            scale_input="(hi - lo) / 3",
        ),
        _mix(
            "searched",
            "uint4_g128",
            block=16,
            error="square((q - z) * S - x)",
            scale_input=["(hi - lo) / 15", "(hi - lo) / 17"],
        ),
        _mix(
            "rows",
            "nvfp4@te-2.20-row",
            transform="+-++-+--" * 2,
            zero_point="(hi + lo) / 2",
            zero_point_format="float32",
            element_input="(x - z) * (g / nonzero(S, inf))",
            decode="q * (S * A / 2688) + z",
        ),
        _mix(
            "table",
            "nf4@bitsandbytes-0.50",
            scale_format="float16",
            global_scale="A",
            global_block="row",
            scale_input="a / g",
            element_input="x / nonzero(t * g, inf)",
            decode="q * (S * g)",
        ),
    )
}
# One for each thing that a recipe can store, measure or do before it quantizes.
FEATURES = (
    "q4_0@ggml-0.21",
    "q4_1@ggml-0.21",
    "uint4_g128",
    "int4_g128@compressed-tensors-0.21-asym",
    "int8_row@vllm-0.35",
    "nf4@bitsandbytes-0.50",
    "sbfp12_16@dmx-0.1.11",
    "nvfp4@te-2.20-row",
    "nvfp4@te-2.20-rht",
    "nvfp4@te-2.20-4over6",
    *MIXES,
)


def recipe_named(name):
    return MIXES.get(name) or rq.get_recipe(name)


def hadamard(x, signs):
    """§3.18 by a matrix product in float64, which gives each value to within a rounding."""
    if signs is None:
        return x.astype(np.float64)
    matrix = np.ones((1, 1))
    while len(matrix) < len(signs):
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    runs = x.astype(np.float64).reshape(-1, len(signs)) * [int(f"{sign}1") for sign in signs]
    with np.errstate(all="ignore"):
        return (runs @ matrix / np.sqrt(len(signs))).reshape(x.shape).astype(x.dtype).astype(np.float64)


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

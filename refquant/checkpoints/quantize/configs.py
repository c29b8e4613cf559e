"""A model folder's config.json, which tells a loader how the weights are stored. It is only ever data."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import InvalidValueError, show
from ...records import naming, parse_json, read_limited

CONFIG = "config.json"
QUANTIZATION = "quantization_config"

_MAX_BYTES = 2**26
# Their projections are Conv1D modules, whose weights are transposed and which no loader would decode.
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp")
_OWN_NOTE = (
    "These weights are in refquant's own layout, which only refquant.load reads. There is no quant_method, "
    "so that loaders stop here. For serving, quantize the original with --layout compressed-tensors."
)


def _read(path: Path) -> bytes:
    return read_limited(path, "a configuration", _MAX_BYTES)


def as_bytes(config: Mapping[str, Any]) -> bytes:
    return json.dumps(config, indent=2).encode() + b"\n"


def read_plain_config(folder: Path) -> dict[str, Any]:
    """The configuration of a model that is not quantized yet, and whose projections are Linear modules."""
    path = folder / CONFIG
    if not path.is_file():
        raise InvalidValueError(
            f"{folder} has no {CONFIG}, which a loader needs; give the model's own folder"
        )
    with naming(path):
        config = parse_json(_read(path), "it")
        for table in (config, *(value for value in config.values() if isinstance(value, dict))):
            if stated := next((key for key in (QUANTIZATION, "compression_config") if table.get(key)), None):
                raise InvalidValueError(
                    f"it has a {stated}, so the model is quantized already; give the original"
                )
            if (kind := table.get("model_type")) in _CONV1D_MODELS:
                raise InvalidValueError(
                    f"a model of type {show(kind)} has Conv1D modules, and loaders decode only Linear ones"
                )
    if (other := folder / "hf_quant_config.json").exists():
        raise InvalidValueError(f"{other} says that the model is quantized already; give the original")
    return config


def stopping_config(folder: Path) -> bytes | None:
    """The folder's configuration, made to stop a loader that would take our own layout's codes for weights.

    transformers skips a quant_method that it does not know, and raises only if there is none. The result is
    None if no loader could read the file as it is.
    """
    if not (path := folder / CONFIG).is_file():
        return None
    with naming(path):
        raw = _read(path)
    try:
        config = json.loads(raw)
    except (ValueError, RecursionError):
        return None
    if not isinstance(config, dict):
        return None
    earlier = config.get(QUANTIZATION)
    if not isinstance(earlier, dict) or "refquant" not in earlier:
        config[QUANTIZATION] = {"refquant": _OWN_NOTE} | ({"source": earlier} if earlier else {})
    return as_bytes(config)

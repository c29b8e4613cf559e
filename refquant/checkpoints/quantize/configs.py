"""A model folder's config.json, which tells a loader how the weights are stored. It is only ever data."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import InvalidValueError, show
from ...files.stamps import unchanged
from ...records import naming, parse_json, read_limited

CONFIG = "config.json"
QUANTIZATION = "quantization_config"

_MAX_BYTES = 2**26
_CONV1D = "has Conv1D modules, and loaders decode only Linear ones"
_STACKED = "stores its experts stacked, and transformers would put random ones in their place"
# Types of model that would load without an error, and compute nonsense.
_MISREAD = {
    **dict.fromkeys(("gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer", "clvp"), _CONV1D),
    **dict.fromkeys(("llama4", "llama4_text"), _STACKED),
    "ergo": "stores some Linear weights transposed, under names that no `ignore` can match",
}
_OWN_NOTE = (
    "These weights are in refquant's own layout, which only refquant.load reads. There is no quant_method, "
    "so that loaders stop here. For serving, quantize the original with --layout compressed-tensors."
)


def _read(path: Path) -> bytes:
    with unchanged(path):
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
            if reason := _MISREAD.get(kind := str(table.get("model_type"))):
                raise InvalidValueError(f"a model of type {show(kind)} {reason}")
    if (other := folder / "hf_quant_config.json").exists():
        raise InvalidValueError(f"{other} says that the model is quantized already; give the original")
    return config


def stopping_config(folder: Path) -> bytes | None:
    """The folder's configuration, made to stop a loader that would take our own layout's codes for weights.

    transformers skips a quant_method that it does not know, and raises only if there is none. A file that no
    loader could read is kept as it is, with a warning.
    """
    if not (path := folder / CONFIG).is_file():
        return None
    with naming(path):
        raw = _read(path)
    try:
        config = json.loads(raw)
    except (ValueError, RecursionError):
        config = None
    if not isinstance(config, dict):
        warnings.warn(
            f"{path} is not a valid JSON object, and is copied as it is; once it is mended, nothing in the "
            "copy stops a loader from taking the codes for weights",
            stacklevel=1,
        )
        return raw
    earlier = config.get(QUANTIZATION)
    if not isinstance(earlier, dict) or "refquant" not in earlier:
        config[QUANTIZATION] = {"refquant": _OWN_NOTE} | ({"source": earlier} if earlier else {})
    return as_bytes(config)

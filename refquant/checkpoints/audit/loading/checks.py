"""The findings about a checkpoint's configuration, and about the scales of its activations."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import InvalidValueError, show
from ....files import LazyTensor
from ....records import naming, parse_json, read_limited
from ...layouts import Found
from ..findings import DAMAGED, MISCONFIGURED, UNCHECKED, Finding
from .configs import Claims, UnknownMethodError, config_claims, modelopt_claims
from .modules import Modules, module_of
from .patterns import SlowPatternError

CONFIG, MODELOPT_CONFIG = CONFIGS = ("config.json", "hf_quant_config.json")
_MAX_BYTES = 2**26


def check_scale(tensor: LazyTensor) -> Finding | None:
    """A scale of activations or of the KV cache has no original, but must be finite and positive."""
    if tensor.dtype == np.uint8:  # E8M0
        bad = sum(int((x == 0xFF).sum()) for _, x in tensor.chunks())
    elif tensor.dtype.kind == "c" or not tensor.size:
        bad = 1
    else:
        with np.errstate(invalid="ignore"):
            values = (x.astype(np.float64) for _, x in tensor.chunks(limit=2**20))
            bad = sum(int((~((x > 0) & (x < np.inf))).sum()) for x in values)
    if not bad:
        return None
    what = f"it is {tensor.read().item()}" if tensor.size == 1 else f"{bad} of {tensor.size} are not"
    return Finding(
        tensor.name, DAMAGED, shape=tensor.shape, notes=(f"a scale must be finite and positive: {what}",)
    )


def _kv_cache(file: str, claims: Claims, stored: Mapping[str, Found | LazyTensor]) -> Iterator[Finding]:
    """Each attention whose keys come from a quantized projection needs both scales."""
    if claims.method == "modelopt" and not any(
        name.endswith((".k_scale", ".v_scale", ".kv_scale")) for name in stored
    ):
        # ModelOpt can be told to calibrate none.
        yield Finding(file, UNCHECKED, notes=("it quantizes the KV cache, for which the file has no scales",))
        return
    for name, entry in stored.items():
        attention, _, last = module_of(name).rpartition(".")
        for letter in "kv" if isinstance(entry, Found) and last == "k_proj" else "":
            endings = (
                f"{letter}_scale",
                f"{letter}_proj.{letter}_scale",
                f"{letter}_proj.output_scale",
                "kv_scale",
            )
            if not any(f"{attention}.{ending}" in stored for ending in endings):
                note = f"{file} quantizes the KV cache, and the file lacks this scale"
                yield Finding(
                    f"{attention}.{endings[claims.method == 'modelopt']}", MISCONFIGURED, notes=(note,)
                )


def check_configuration(
    folder: Path, stored: Mapping[str, Found | LazyTensor], originals: Mapping[str, LazyTensor]
) -> Iterator[Finding]:
    """Where a folder's configuration and its tensors disagree, and what of it could not be checked."""
    present = [file for file in CONFIGS if (folder / file).is_file()]
    config: dict[str, Any] = {}
    for file in present:
        try:
            with naming("a loader cannot use it"):
                table = parse_json(read_limited(folder / file, "a configuration", _MAX_BYTES), "it")
                config = table if file == CONFIG else config
                claims = config_claims(table) if file == CONFIG else modelopt_claims(table)
                if claims is None or (claims.method == "none" and MODELOPT_CONFIG in present):
                    continue
                modules = Modules(claims, config, stored, originals)
        except InvalidValueError as error:
            yield Finding(file, MISCONFIGURED, notes=(str(error),))
        except UnknownMethodError as error:
            yield Finding(file, UNCHECKED, notes=(str(error),))
        except SlowPatternError as error:
            yield Finding(
                file, UNCHECKED, notes=(f"the pattern {show(error.args[0])} takes too long to match",)
            )
        else:
            for name, words in modules.disagreements():
                yield Finding(name, MISCONFIGURED, notes=(f"{file} {words}",))
            if claims.kv_cache:
                yield from _kv_cache(file, claims, stored)

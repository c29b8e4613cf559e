"""Planning a model folder that transformers and vLLM load: its tensors, its shards and its configuration."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InvalidValueError, show
from ...files import LazyTensor, Tensors
from ...files.reader import match_names
from ...files.safetensors import FilePlan, Slot
from ...files.stored import KEY, Description
from ...floats import Array
from ...quantized import place_blocks
from ..amaxes import read_amaxes
from ..layouts.finding import weight_keys
from ..layouts.packed import type_name
from ..layouts.storing import SERVED_LAYOUT, find_storage
from .configs import CONFIG, QUANTIZATION, as_bytes, read_plain_config
from .folders import SERVED_KEY
from .modules import fused_groups, ignore_list, is_linear, is_matrix, module_of
from .options import QuantizeOptions
from .shards import Contents, Conversion, ShardTask, refusing

# An input's global scale takes its amax to the largest E2M1 value times the largest E4M3 scale.
_INPUT_RANGE = np.float32(6 * 448)


def _check_plain(source: Tensors) -> None:
    narrow = (name for name, tensor in source.items() if type_name(tensor).startswith(("float8", "F4", "F6")))
    if found := min(weight_keys(source), default=None) or next(narrow, None):
        raise InvalidValueError(
            f"{source.path} is quantized already, as {show(found)} shows; give the original model"
        )


class ServingPlanner:
    """Makes the task for each shard. Whatever the layout cannot hold is refused here, before any writing."""

    def __init__(self, source: Tensors, contents: Contents, settings: QuantizeOptions, out: Path) -> None:
        self.settings, self.storage = settings, find_storage(settings.recipe)
        if source.folder is None:
            raise InvalidValueError(
                f"{SERVED_LAYOUT} needs a model folder with its {CONFIG}, and {source.path} is one file"
            )
        if out.suffix.lower() == ".safetensors":
            raise InvalidValueError(f"{SERVED_LAYOUT} is a folder with a {CONFIG}, so --out cannot be {out}")
        self.config = read_plain_config(source.folder)
        _check_plain(source)
        self.tensors = {name: c.anchored() for name, c in contents.items() if isinstance(c, LazyTensor)}
        self.chosen = self._choose(source.path)
        groups = fused_groups(self.chosen)
        self.group_of = {name: group for group in groups for name in group}
        self._check_activations()
        self.input_scales = self._input_scales(groups)

    def _choose(self, path: Path) -> dict[str, dict[str, Slot]]:
        tensors, settings = self.tensors, self.settings
        names = set(match_names(tensors, settings.include, path) if settings.include else tensors)
        names -= set(match_names(tensors, settings.exclude, path))
        chosen = {}
        for name, tensor in tensors.items():
            if name in names and tensor.is_float and is_linear(name, tensor):
                with refusing(name):
                    place_blocks(settings.recipe, tensor.shape)
                    chosen[name] = self.storage.slots(tensor.shape, tensor.dtype)
                    if taken := (tensors.keys() & self.storage.layout.keys_for(name).values()) - {name}:
                        raise InvalidValueError(f"the name {show(min(taken))} is another tensor's")
        if not chosen:
            raise InvalidValueError(
                f"nothing to quantize in {path}: {SERVED_LAYOUT} takes matrices named *.weight that are no "
                "embedding, norm, router or head, and none is chosen"
            )
        return chosen

    def _check_activations(self) -> None:
        settings, scheme = self.settings, self.storage.scheme
        if settings.calibration and not (settings.activations and scheme.input_scale):
            raise InvalidValueError("--calibration is only for nvfp4 with --activations; leave it out")
        if not settings.activations:
            return
        if scheme.activations is None:
            raise InvalidValueError(f"{scheme.title} is for weights only; leave out --activations")
        if scheme.input_scale and not settings.calibration:
            raise InvalidValueError(
                f"the activations of {scheme.title} need a scale for each module; "
                "pass --calibration with a file from `refquant calibrate --out`"
            )
        group = scheme.activations.get("group_size", 1)
        for name in self.chosen:
            with refusing(name):
                if (columns := self.tensors[name].shape[1]) % group:
                    raise InvalidValueError(
                        f"--activations needs whole groups of {group}, and it takes {columns}"
                    )

    def _input_scales(self, groups: list[list[str]]) -> dict[str, Array]:
        """Fused modules have one input, so they get one scale, and an amax for any of them will do."""
        if (path := self.settings.calibration) is None:
            return {}
        amaxes, scales = read_amaxes(path), dict[str, Array]()
        for group in groups:
            modules = list(map(module_of, group))
            if not (found := [amaxes[module] for module in modules if module in amaxes]):
                raise InvalidValueError(
                    f"{path} has no amax for the input of {show(modules[0])}; it has {show(list(amaxes))}"
                )
            with np.errstate(all="ignore"):
                scale = _INPUT_RANGE / np.array([max(found)], np.float32)
            if not np.isfinite(scale).all():
                raise InvalidValueError(
                    f"{path}: the amax of {show(modules[0])} is {max(found)}, which gives no finite scale"
                )
            scales |= dict.fromkeys(group, scale)
        return scales

    def _conversion(self, name: str) -> Conversion:
        tensor, storage, recipe = self.tensors[name], self.storage, self.settings.recipe
        about = Description(
            recipe, tensor.shape, place_blocks(recipe, tensor.shape), False, (tensor.dtype,) * 2
        )
        keys = {part: storage.layout.keys_for(name)[part] for part in self.chosen[name]}
        others = [other for other in self.group_of[name] if other != name and recipe.global_scale]
        return Conversion(name, tensor, about, keys, storage, tuple(self.tensors[other] for other in others))

    def task(self, out: Path, contents: Contents, metadata: Mapping[str, str]) -> ShardTask:
        conversions = tuple(self._conversion(name) for name in contents if name in self.chosen)
        copies = {name: self.tensors[name] for name in contents if name not in self.chosen}
        constants = {
            f"{module_of(name)}.{self.storage.scheme.input_scale}": self.input_scales[name]
            for name in contents
            if name in self.input_scales
        }
        slots = {key: Slot(tensor.dtype, tensor.shape, tensor.packed_as) for key, tensor in copies.items()}
        slots |= {key: self.chosen[c.name][part] for c in conversions for part, key in c.keys.items()}
        slots |= {key: Slot(array.dtype, array.shape) for key, array in constants.items()}
        # A resumed run knows a shard by its header, which must so stand for all that decides the bytes.
        choices = [[t.name for t in c.fused] for c in conversions], [a.tolist() for a in constants.values()]
        record = {
            "format_version": 1,
            "recipe": self.settings.recipe.to_dict(),
            "choices": hashlib.sha256(json.dumps(choices).encode()).hexdigest(),
        }
        notes = {key: text for key, text in metadata.items() if key != KEY}
        plan = FilePlan(slots, notes | {"format": "pt", SERVED_KEY: json.dumps(record)})
        s = self.settings
        return ShardTask(out, True, plan, conversions, copies, s.backend, s.exact_error, s.chunk, constants)

    def new_config(self) -> bytes:
        scheme = self.storage.scheme
        group: dict[str, Any] = {
            "targets": ["Linear"],
            "format": scheme.format,
            "weights": self.storage.weights(),
        }
        if self.settings.activations and scheme.activations:
            group["input_activations"] = scheme.activations | {"symmetric": True}
        left = [name for name, t in self.tensors.items() if is_matrix(name, t) and name not in self.chosen]
        stated = {
            "quant_method": SERVED_LAYOUT,
            "quantization_status": "compressed",
            "format": scheme.format,
            "config_groups": {"group_0": group},
            "ignore": ignore_list(left, self.chosen),
        }
        return as_bytes(self.config | {QUANTIZATION: stated})

    def warnings(self) -> list[str]:
        """What may surprise whoever loads the folder."""
        lines = []
        linear = [name for name, tensor in self.tensors.items() if is_linear(name, tensor)]
        for group in fused_groups(linear):
            if 0 < len(left := [name for name in group if name not in self.chosen]) < len(group):
                lines.append(f"{left[0]} is not quantized, unlike the weights that vLLM would fuse it with")
                break
        if stacked := [name for name, t in self.tensors.items() if len(t.shape) == 3 and "experts" in name]:
            lines.append(f"stacked experts are no Linear modules, and were left as they are: {show(stacked)}")
        loads = self.storage.scheme.experts_load and not self.settings.recipe.zero_point
        if not loads and any(".experts." in name for name in self.chosen):
            lines.append(
                f"transformers 5.27 refuses or misreads experts in {self.settings.recipe.name}; "
                "for it, choose mxfp4, fp8_row or INT4 without zero points"
            )
        vision = self.config.get("vision_config")
        siglip = isinstance(vision, dict) and str(vision.get("model_type")).startswith("siglip")
        if siglip and self.settings.recipe.element.bits < 8 and any("vision" in name for name in self.chosen):
            lines.append(
                "transformers 5.27 cannot load a SigLIP vision tower in 4 bits; pass --exclude '*vision*'"
            )
        stated = self.config.get("dtype") or self.config.get("torch_dtype")
        if "scales" in self.storage.scheme.types and stated in ("float32", "float16"):
            lines.append(
                f"{CONFIG} states {stated}, but transformers decodes {self.storage.scheme.title} to "
                "bfloat16; load the model with dtype=torch.bfloat16"
            )
        return lines

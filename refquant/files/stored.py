"""Our stored format: safetensors, with each quantized tensor described in the metadata (docs/files.md)."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..arrays import as_array, as_codes, to_host
from ..errors import InvalidTypeError, InvalidValueError, show
from ..floats import FLOAT32, Array, DType, float_name
from ..formats import Format
from ..quantized import QuantizedTensor, check_blocks, packed_shape
from ..recipes import Recipe
from ..records import check_version, naming, parse_json, typed_field
from ..tiling import Shape, check_block, regions, scale_shape
from .dtypes import check_shape
from .lazy import CHUNK, LazyTensor, Shard
from .reader import Tensors, as_path, open_tensors
from .safetensors import METADATA, FilePlan, Slot, check_metadata, is_unicode
from .staging import staged_file

LATEST_VERSION = 2
KEY = "refquant"


@dataclass(frozen=True)
class Description:
    """All of a quantized tensor but its arrays."""

    recipe: Recipe
    shape: Shape
    block: Shape
    has_amax: bool
    # The input's type, as far as the scales and the zero points each keep it (§3.14).
    input_types: tuple[DType, DType]

    def slots(self) -> dict[str, Slot]:
        """Its arrays, by their names in `QuantizedTensor`."""
        recipe, blocks = self.recipe, scale_shape(self.shape, self.block)
        slots = {
            "data": Slot(np.dtype(np.uint8), packed_shape(self.shape, recipe)),
            "scales": Slot(recipe.scale_dtype(self.input_types[0]), blocks),
        }
        if recipe.zero_point:
            slots["zero_points"] = Slot(recipe.zero_point_dtype(self.input_types[1]), blocks)
        if recipe.global_scale:
            slots["global_scale"] = Slot(FLOAT32, (*self.shape[:-1], 1) if recipe.has_row_global else ())
            if self.has_amax:
                slots["amax"] = slots["global_scale"]
        return slots


def _input_types(
    scales: Array | LazyTensor | None, zero_points: Array | LazyTensor | None
) -> tuple[DType, DType]:
    first, second = (
        array.dtype if array is not None and float_name(array.dtype) else FLOAT32
        for array in (scales, zero_points)
    )
    return first, second


@dataclass(frozen=True)
class LazyQuantized:
    """A quantized tensor that stays in its file."""

    description: Description
    parts: dict[str, LazyTensor]

    def read(self) -> QuantizedTensor:
        arrays = {part: tensor.read() for part, tensor in self.parts.items()}
        about = self.description
        return QuantizedTensor(recipe=about.recipe, shape=about.shape, block=about.block, **arrays)


def code_formats(recipe: Recipe) -> dict[str, Format]:
    """The format of each array that has a code in each byte. A damaged byte may be none of its codes."""
    formats = {"scales": recipe.narrow_scale} if recipe.narrow_scale else {}
    if recipe.zero_point and not recipe.zero_point_format:
        formats["zero_points"] = recipe.element
    return formats


def assign_keys(names: Iterable[str], quantized: Mapping[str, Description]) -> dict[str, dict[str, str]]:
    """The key of each array of each tensor. A tensor's own name holds its "data" wherever it can."""
    names = list(names)
    taken = {METADATA, *names}

    def free(wanted: str) -> str:
        key = wanted.encode(errors="replace").decode()
        while key in taken:
            key += "_"
        taken.add(key)
        return key

    keys = {}
    for name in names:
        keys[name] = {"data": name if is_unicode(name) and name != METADATA else free(name)}
        if name in quantized:
            keys[name] |= {part: free(f"{name}.{part}") for part in quantized[name].slots() if part != "data"}
    return keys


def plan_file(
    contents: Mapping[str, Description | Slot],
    keys: Mapping[str, dict[str, str]],
    metadata: Mapping[str, str],
) -> FilePlan:
    """The file that holds these quantized tensors and plain arrays."""
    slots: dict[str, Slot] = {}
    recipes: dict[Recipe, int] = {}
    tensors, renamed = {}, {}
    for name, content in contents.items():
        if isinstance(content, Slot):
            slots[keys[name]["data"]] = content
            if keys[name]["data"] != name:
                renamed[name] = keys[name]["data"]
            continue
        slots |= {keys[name][part]: slot for part, slot in content.slots().items()}
        number = recipes.setdefault(content.recipe, len(recipes))
        tensors[name] = {
            "recipe": number,
            "shape": content.shape,
            "block": content.block,
            "arrays": keys[name],
        }
    record = {
        "format_version": max((recipe.format_version for recipe in recipes), default=1),
        "recipes": [recipe.to_dict() for recipe in recipes],
        "tensors": tensors,
        "renamed": renamed,
    }
    return FilePlan(slots, {**metadata, KEY: json.dumps(record, separators=(",", ":"))})


def _claim(unclaimed: dict[str, LazyTensor], key: object) -> LazyTensor:
    if not isinstance(key, str) or key not in unclaimed:
        raise InvalidValueError(f"the array {show(key)} is missing, or is used twice")
    return unclaimed.pop(key)


def _quantized(entry: object, recipes: list[Recipe], unclaimed: dict[str, LazyTensor]) -> LazyQuantized:
    number, keys = typed_field(entry, "recipe", int), typed_field(entry, "arrays", dict)
    if not 0 <= number < len(recipes):
        raise InvalidValueError(f"there is no recipe number {show(number)}")
    shape = check_shape(typed_field(entry, "shape", list), "shape")
    block = check_block(typed_field(entry, "block", list))
    if not shape or len(block) != len(shape) or -1 in block:
        raise InvalidValueError(f"block {show(block)} does not fit shape {shape}")
    check_blocks(recipes[number], shape, block)
    parts = {part: _claim(unclaimed, key) for part, key in keys.items()}
    types = _input_types(parts.get("scales"), parts.get("zero_points"))
    description = Description(recipes[number], shape, block, "amax" in keys, types)
    slots = description.slots()
    if keys.keys() != slots.keys():
        raise InvalidValueError(f"it needs the arrays {', '.join(slots)}, not {show(list(keys))}")
    for part, slot in slots.items():
        found = parts[part]
        if Slot(found.dtype, found.shape, found.packed_as) != slot:
            raise InvalidValueError(
                f"its {part} must be {slot.dtype} of shape {slot.shape}, not {found.dtype} of {found.shape}"
            )
    return LazyQuantized(description, {part: parts[part] for part in slots})


def _shard_contents(shard: Shard) -> dict[str, LazyQuantized | LazyTensor]:
    unclaimed = {tensor.name: tensor for tensor in shard.tensors}
    if KEY not in shard.metadata:
        return dict(unclaimed)
    record = parse_json(shard.metadata[KEY], "its refquant metadata")
    check_version(typed_field(record, "format_version", int), "it", latest=LATEST_VERSION)
    recipes = [Recipe.from_dict(fields) for fields in typed_field(record, "recipes", list)]
    by_key: dict[str, tuple[str, LazyQuantized | LazyTensor]] = {}
    for name, entry in typed_field(record, "tensors", dict).items():
        with naming(f"tensor {show(name)}"):
            found = _quantized(entry, recipes, unclaimed)
        by_key[found.parts["data"].name] = name, found
    for name, key in typed_field(record, "renamed", dict).items():
        by_key[key] = name, _claim(unclaimed, key)
    by_key |= {key: (key, tensor) for key, tensor in unclaimed.items()}
    contents = dict(by_key[tensor.name] for tensor in shard.tensors if tensor.name in by_key)
    if len(contents) != len(by_key):
        raise InvalidValueError("its refquant metadata gives two tensors the same name")
    return contents


def read_contents(tensors: Tensors) -> list[dict[str, LazyQuantized | LazyTensor]]:
    """What each shard holds, with the arrays of our own quantized tensors put together again."""
    shards: list[dict[str, LazyQuantized | LazyTensor]] = []
    seen: set[str] = set()
    for shard in tensors.shards:
        with naming(shard.path):
            shards.append(_shard_contents(shard))
            if twice := seen & shards[-1].keys():
                raise InvalidValueError(f"tensor {show(min(twice))} is in another shard too")
        seen.update(shards[-1])
    return shards


def _checked(name: object, value: object) -> QuantizedTensor | Array:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a tensor's name must be text, not {show(name)}")
    if not isinstance(value, QuantizedTensor):
        value = to_host(as_array(value, f"tensor {show(name)}"))
    checked: QuantizedTensor | Array = value.to_host() if isinstance(value, QuantizedTensor) else value
    check_shape(checked.shape, f"the shape of tensor {show(name)}")
    return checked


def _describe(value: QuantizedTensor | Array) -> Description | Slot:
    if isinstance(value, QuantizedTensor):
        types = _input_types(value.scales, value.zero_points)
        return Description(value.recipe, value.shape, value.block, value.amax is not None, types)
    return Slot(value.dtype if value.dtype.isnative else value.dtype.newbyteorder("="), value.shape)


def _write_array(plan: FilePlan, file: BinaryIO, key: str, array: Array) -> None:
    for region in regions(array.shape, limit=CHUNK):
        plan.write(file, key, region, array[region])


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, object], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Write `QuantizedTensor`s and plain arrays to a safetensors file that `load` reads back exactly.

    The file appears whole or not at all, and replaces one of the same name. `metadata` maps text to text.
    """
    target = as_path(path)
    if not isinstance(tensors, Mapping):
        raise InvalidTypeError(f"tensors must map names to tensors, not be {show(tensors)}")
    notes = check_metadata({} if metadata is None else metadata)
    if KEY in notes:
        raise InvalidValueError(f"the metadata key {KEY!r} is reserved")
    values = {name: _checked(name, value) for name, value in tensors.items()}
    contents = {name: _describe(value) for name, value in values.items()}
    keys = assign_keys(contents, {name: c for name, c in contents.items() if isinstance(c, Description)})
    plan = plan_file(contents, keys, notes)
    with staged_file(target, force=True) as file:
        file.write(plan.header)
        for name, value in values.items():
            for part, key in keys[name].items():
                array = getattr(value, part) if isinstance(value, QuantizedTensor) else value
                _write_array(plan, file, key, np.asarray(array))


def _read(path: Path, name: str, content: LazyQuantized | LazyTensor) -> QuantizedTensor | Array:
    value = content.read()
    if isinstance(value, QuantizedTensor):
        with naming(path):
            for part, fmt in code_formats(value.recipe).items():
                as_codes(getattr(value, part), fmt, f"tensor {show(name)}: {part}")
    return value


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Each `QuantizedTensor` and untouched array that `save` or `refquant quantize` wrote, by name.

    `path` is a file or a model folder. Any other file of tensors gives its plain arrays.
    """
    tensors = open_tensors(path)
    shards = read_contents(tensors)
    return {name: _read(tensors.path, name, content) for shard in shards for name, content in shard.items()}

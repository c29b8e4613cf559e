"""The records of layouts.toml. docs/checkpoints.md has the same table in words."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any


@dataclass(frozen=True)
class ServedScheme:
    """A family of recipes that `quantize` can write in a layout, and what config.json says about it."""

    title: str
    format: str
    elements: list[str]
    scale_formats: list[str]  # "float" is any type of float
    types: dict[str, str]  # of the stored arrays; scales that have none are stored as floats
    weights: dict[str, Any]
    block: list[int] | None = None  # by default, groups of any multiple of 8
    activations: dict[str, Any] | None = None
    input_scale: str | None = None  # the module's array that takes a calibrated global scale
    experts_load: bool = (
        False  # transformers 5.27 decodes it when it stacks experts, if it has no zero points
    )


@dataclass(frozen=True)
class CheckpointLayout:
    """The names and types of the arrays that stand for one tensor. Each name is a stem and an ending."""

    name: str
    keys: Mapping[str, str]  # the endings of: codes, scales, global_scale, zero_points, shape, order
    original: str = ""  # the ending of the tensor's own name
    known_by: tuple[str, ...] = ("scales", "global_scale")  # one must be there, unless none is listed
    only: tuple[str, ...] = ()  # the types of codes that it takes; by default, all but wide floats
    # The format of codes whose type does not say it.
    elements: Mapping[str, str] = field(default_factory=lambda: {"uint8": "e2m1"})
    global_divides: bool = False
    runs: int = 0  # if a row's bytes are cut into runs of this many, along one more axis
    either_way_round: bool = False  # the original may have its last two axes exchanged
    may_be_turned: bool = False  # blocks may run down the columns, with codes packed that way too
    # For each GGUF type: the recipe that decodes it, and the order of a block's codes (§4.3).
    interleaved: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    schemes: tuple[ServedScheme, ...] = ()

    def keys_for(self, name: str) -> dict[str, str]:
        """The key of each array of the tensor `name`."""
        return {part: name.removesuffix(self.original) + ending for part, ending in self.keys.items()}


def _layout(fields: dict[str, Any]) -> CheckpointLayout:
    schemes = tuple(ServedScheme(**scheme) for scheme in fields.pop("scheme", ()))
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return CheckpointLayout(**fields, schemes=schemes)


@cache
def checkpoint_layouts() -> tuple[CheckpointLayout, ...]:
    text = resources.files(__package__).joinpath("layouts.toml").read_text("utf-8")
    return tuple(map(_layout, tomllib.loads(text)["layout"]))

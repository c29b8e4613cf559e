"""`QuantDescriptor`: the settings of a `TensorQuantizer`."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_flag, check_integer, show
from ..floats import FLT_MAX, Array, widen
from ..observers.calibrators import MAX_BITS, max_bound
from ..observers.checks import Axis, StateError, UnsuitableError, check_axis, check_real
from ..observers.state import VERSION, VERSION_KEY
from ..recipes import Recipe, catalog, get_recipe
from ..records import check_version
from . import yaml_text
from .functions import FP8, as_amax, upstream_says

_DEFAULTS: Mapping[str, Any] = {
    "fake_quant": True,
    "axis": None,
    "amax": None,
    "learn_amax": False,
    "scale_amax": None,
    "calib_method": "max",
    "unsigned": False,
    "narrow_range": False,
    "recipe": None,
}


def check_num_bits(num_bits: object) -> int | tuple[int, int]:
    """The width of an integer, or (4, 3) for E4M3."""
    if not isinstance(num_bits, tuple | list):
        return check_integer("num_bits", num_bits, 1, MAX_BITS)
    if isinstance(num_bits, list) or tuple(check_integer("each of num_bits", n) for n in num_bits) != FP8:
        raise UnsuitableError(
            f"num_bits must be an integer or the tuple (4, 3), not {show(num_bits)}; "
            "other formats come through recipe="
        )
    return FP8


def _check_keywords(keywords: Mapping[str, Any]) -> None:
    if unknown := [key for key in keywords if key not in _DEFAULTS]:
        raise UnsuitableError(f"unknown keyword {show(unknown[0])}; choose from {', '.join(_DEFAULTS)}")


def _fixed_amax(value: object) -> Array:
    try:
        amax = widen(as_amax(value))
    except InvalidTypeError as error:
        raise InvalidTypeError(f"{error}{upstream_says('amax must be float, list or ndarray')}") from None
    if amax.size == 0 or not np.isfinite(amax).all():
        raise InvalidValueError(f"amax must be one or more finite numbers, not {show(value)}")
    amax.flags.writeable = False
    return amax


def _recipe(value: Any) -> Recipe:
    return Recipe.from_dict(value) if isinstance(value, Mapping) else get_recipe(value)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QuantDescriptor:
    """How a `TensorQuantizer` quantizes. Each argument becomes a read-only attribute.

    num_bits: the width of an integer, or (4, 3) for E4M3.
    fake_quant: return values; False returns codes.
    axis: the axes that are kept, each index with an amax of its own.
    amax: a fixed amax, which broadcasts against the input. Without one, each input's own is used.
    learn_amax: clip to two trainable bounds, and take the amax from them.
    scale_amax: a factor for the amax.
    calib_method: "max" or "histogram".
    unsigned, narrow_range: the lowest code is 0, or -M; with neither it is -M - 1.
    recipe: quantize by blocks instead, with the amax as the recipe's A.
    """

    num_bits: int | tuple[int, int]
    name: str | None
    fake_quant: bool
    axis: Axis
    amax: Array | None
    learn_amax: bool
    scale_amax: float | None
    calib_method: str
    unsigned: bool
    narrow_range: bool
    recipe: Recipe | None

    def __init__(self, num_bits: int | tuple[int, int] = 8, name: str | None = None, **keywords: Any) -> None:
        _check_keywords(keywords)
        if name is not None and not isinstance(name, str):
            raise InvalidTypeError(f"name must be text or None, not {show(name)}")
        given = {"num_bits": check_num_bits(num_bits), "name": name, **_DEFAULTS, **keywords}
        for key in ("fake_quant", "learn_amax", "unsigned", "narrow_range"):
            given[key] = check_flag(key, given[key])
        given["axis"] = check_axis(given["axis"])
        check_choice("calib_method", given["calib_method"], ("max", "histogram"))
        if given["scale_amax"] is not None:
            given["scale_amax"] = check_real("scale_amax", given["scale_amax"], 0, FLT_MAX)
        for key, convert in (("amax", _fixed_amax), ("recipe", _recipe)):
            given[key] = None if given[key] is None else convert(given[key])
        vars(self).update(given)
        self._check_together()

    def _check_together(self) -> None:
        if self.num_bits != FP8:
            max_bound(self.num_bits, self.unsigned)
        if self.learn_amax and self.axis is not None:
            raise UnsuitableError(
                f"learn_amax learns one amax, so axis must be None, not {self.axis}"
                + upstream_says("axis is ignored and must be None")
            )
        if self.recipe is None:
            return
        if self.recipe.transform:  # its amax and its output would not be those of the input
            raise InvalidValueError(
                f"recipe {show(self.recipe.name)} has a transform, which a quantizer does not undo"
            )
        given = self.dict()
        useless = ["axis", "unsigned", "narrow_range", *(["num_bits"] if self.num_bits != 8 else [])]
        if not self.recipe.global_scale:
            useless += ["amax", "scale_amax", "learn_amax"]
        for key in useless:
            if key in given:
                raise InvalidValueError(
                    f"{key}={show(given[key])} has no use with recipe {show(self.recipe.name)}"
                )

    def dict(self) -> builtins.dict[str, Any]:
        """`num_bits`, `name` and every other argument that is not at its default, as plain data."""
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.amax is not None:
            plain["amax"] = self.amax.tolist()
        if recipe := self.recipe:
            plain["recipe"] = recipe.name if catalog().get(recipe.name) == recipe else recipe.to_dict()
        return {key: value for key, value in plain.items() if key not in _DEFAULTS or value != _DEFAULTS[key]}

    def to_yaml(self) -> str:
        """`dict()` as YAML."""
        return yaml_text.dump(self.dict())

    @classmethod
    def from_yaml(cls, text: str) -> "QuantDescriptor":
        """The inverse of `to_yaml`."""
        given = yaml_text.load(text)
        check_version(given.pop(VERSION_KEY, VERSION), "the descriptor", VERSION_KEY, StateError)
        num_bits, name = given.pop("num_bits", 8), given.pop("name", None)
        _check_keywords(given)
        return cls(tuple(num_bits) if isinstance(num_bits, list) else num_bits, name, **given)

    def __eq__(self, other: object) -> bool:
        return self.dict() == other.dict() if isinstance(other, QuantDescriptor) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.num_bits, self.name, self.axis, self.recipe))

    def __repr__(self) -> str:
        return f"QuantDescriptor({', '.join(f'{key}={show(value)}' for key, value in self.dict().items())})"

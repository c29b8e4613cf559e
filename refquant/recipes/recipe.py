"""The `Recipe` record: every choice in block quantization, as the fields of §3.10."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import check_choice, check_flag, show
from ..floats import FLOAT32, DType, float_dtype
from ..formats import ROUNDINGS, TABLE_ROUNDING, Cast, Format, check_rounding, format_data, get_format
from ..records import as_toml, naming, record_fields
from ..tiling import WHOLE_TENSOR, Shape, check_block
from .checks import WIDE_TYPES, check_recipe, expressions_of
from .expressions import Constant, functions, may_be_negative, names_in, parse, walk

# What version 1 of the stored formats lacks. A file holds these fields only where they are set.
_LATER_FIELDS = {
    "zero_point": None,
    "zero_point_format": None,
    "adds_zero_point": False,
    "error": None,
    "global_block": WHOLE_TENSOR,
    "transform": None,
}
_FIRST_FUNCTIONS = {"*", "/", "min", "max", "nonzero", "w", "exact"}


@dataclass(frozen=True)
class Recipe:
    """A block quantization scheme. docs/recipes.md describes the fields, and §3.10 their effect.

    Formats may be given by name, and `block` as a size. `scale_format` is None for float32 scales, and
    the name for the other types of §3.14.
    """

    name: str
    _: KW_ONLY
    element: Format
    block: Shape
    scale_format: Format | str | None
    scale_input: str | tuple[str, ...]
    scale_rounding: str = "ties_even"
    zero_scale: float | str | None = None
    global_scale: str | None = None
    amax_from_global: str | None = None
    element_input: str = "x / nonzero(S, inf)"
    rounding: str = "ties_even"
    saturate: bool = True
    zero_sign: str = "keep"
    decode: str = "q * S"
    zero_point: str | None = None
    zero_point_format: str | None = None
    adds_zero_point: bool = False
    error: str | None = None
    global_block: str = WHOLE_TENSOR
    transform: str | None = None
    description: str = ""
    library: str = ""
    version: str = ""
    evidence: str = ""
    deviations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        with naming(f"recipe {show(self.name)}", keep_type=True):
            self._normalise()
            check_recipe(self)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kept, as a small call looks its recipe up several times."""
        return hash(tuple(getattr(self, field) for field in FIELDS))

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone. Another process hashes strings differently."""
        return {field: getattr(self, field) for field in FIELDS}

    def _normalise(self) -> None:
        given: dict[str, Any] = vars(self)
        given["element"] = _format_field("element", given["element"])
        scale = given["scale_format"]
        if scale is None or (isinstance(scale, str) and scale.lower() in WIDE_TYPES):
            given["scale_format"] = None if scale is None or scale.lower() == "float32" else scale.lower()
        else:
            given["scale_format"] = _format_field("scale_format", scale)
        given["block"] = check_block(given["block"])
        given["rounding"] = check_rounding(given["rounding"], given["element"])
        for field in ("saturate", "adds_zero_point"):
            given[field] = check_flag(field, given[field])
        if isinstance(given["zero_scale"], np.floating):
            given["zero_scale"] = float(given["zero_scale"])
        for field in ("deviations", "scale_input"):
            if isinstance(given[field], list):
                given[field] = tuple(given[field])
        if isinstance(given["scale_input"], tuple) and len(given["scale_input"]) == 1:
            given["scale_input"] = given["scale_input"][0]
        if isinstance(given["transform"], str):
            given["transform"] = "".join(given["transform"].split())

    @cached_property
    def constants(self) -> dict[str, np.float32]:
        """Q, the element's largest value; P, its largest power of two; and L, its least value."""
        fmt = self.element
        return {"Q": np.float32(fmt.max), "P": np.float32(2.0**fmt.emax), "L": np.float32(fmt.min)}

    @cached_property
    def candidates(self) -> tuple[str, ...]:
        """Each expression of `scale_input`. With several, the scale is searched for (§3.16)."""
        return self.scale_input if isinstance(self.scale_input, tuple) else (self.scale_input,)

    @cached_property
    def narrow_scale(self) -> Format | None:
        """The format of the scales' codes, or None if they are stored as floats."""
        return self.scale_format if isinstance(self.scale_format, Format) else None

    def scale_dtype(self, dtype: DType) -> DType:
        """The type of the stored scales, for an input of type `dtype`."""
        return _stored_dtype(self.scale_format or "float32", dtype)

    def zero_point_dtype(self, dtype: DType) -> DType:
        """The type of the stored zero points, for an input of type `dtype`."""
        return _stored_dtype(self.zero_point_format or self.element, dtype)

    @cached_property
    def has_row_global(self) -> bool:
        """Whether each row has an A and a g of its own (§3.17)."""
        return self.global_block != WHOLE_TENSOR

    @cached_property
    def has_signed_scales(self) -> bool:
        """Whether the recipe can give a negative scale."""
        return any(may_be_negative(parse(text)) for text in self.candidates)

    @cached_property
    def marks_not_finite(self) -> bool:
        """Whether its scales have a NaN, for a block that is not finite (§3.3)."""
        return self.narrow_scale is None or self.narrow_scale.nan_code is not None

    @cached_property
    def quantizing_names(self) -> frozenset[str]:
        """Every symbol that it takes to get from g to the codes."""
        texts = (*self.candidates, self.element_input, self.zero_point, self.error)
        return frozenset().union(*(names_in(text) for text in texts if text))

    @cached_property
    def format_version(self) -> int:
        """The earliest version of the stored formats that can describe it: 1 if it needs §3.10 alone."""
        casts = (self.element_cast, self.scale_cast or self.element_cast)
        trees = [parse(text) for _, text in expressions_of(self)]
        first = (
            all(getattr(self, field) == unset for field, unset in _LATER_FIELDS.items())
            and all(cast.format_version == 1 for cast in casts)
            and not isinstance(self.scale_format, str)
            and not isinstance(self.zero_scale, str)
            and self.marks_not_finite
            and names_in(self.candidates[0]) <= {*"agAQP"}
            and {"S"} <= names_in(self.element_input) <= {*"xSgAQP"}
            and not any("L" in names_in(text) for _, text in expressions_of(self))
            and all(functions(tree) <= _FIRST_FUNCTIONS for tree in trees)
            and not any(
                isinstance(node, Constant) and node.value < 0 for tree in trees for node in walk(tree)
            )
        )
        return 1 if first else 2

    @cached_property
    def element_cast(self) -> Cast:
        """The cast from y to an element's code (§3.10, step 6)."""
        return Cast(self.element, self.rounding, self.saturate, "zero")

    @cached_property
    def scale_cast(self) -> Cast | None:
        """The cast from t to a stored scale (§3.10, step 3); None for scales stored as floats."""
        return None if self.narrow_scale is None else Cast(self.narrow_scale, self.scale_rounding)

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with some fields changed."""
        for key in changes:
            check_choice("recipe field", key, FIELDS)
        if "element" in changes and self.rounding == TABLE_ROUNDING:  # that mode came with the table
            changes = {"rounding": "ties_even"} | changes
        return dataclasses.replace(self, **changes)

    def with_cast(self, rounding: str | None = None, saturate: bool | None = None) -> "Recipe":
        """This recipe with another cast of its elements. A name stands for its bits, so it gets a new one."""
        changed = self
        if rounding is not None and check_rounding(rounding, self.element) != self.rounding:
            changed = changed.replace(name=f"{changed.name}+{rounding}", rounding=rounding)
        if saturate is not None and check_flag("saturate", saturate) != self.saturate:
            changed = changed.replace(
                name=f"{changed.name}+{'no_' * self.saturate}saturate", saturate=saturate
            )
        return (
            self if changed is self else changed.replace(library="", version="", evidence="", deviations=())
        )

    def to_dict(self) -> dict[str, Any]:
        """The whole recipe as plain data for JSON or TOML. Fields that are not set are left out."""
        fields = {field: getattr(self, field) for field in FIELDS}
        fields |= {field: None for field, unset in _LATER_FIELDS.items() if fields[field] == unset}
        fields["element"] = format_data(self.element)
        fields["scale_format"] = (
            format_data(self.narrow_scale) if self.narrow_scale else self.scale_format or "float32"
        )
        fields["scale_input"] = list(self.candidates) if self.error else self.scale_input
        fields["block"] = list(self.block) or WHOLE_TENSOR
        fields["deviations"] = list(self.deviations)
        return {"format_version": self.format_version} | {
            k: v for k, v in fields.items() if v not in (None, "", [])
        }

    def to_toml(self) -> str:
        """The whole recipe as the text of a recipe file."""
        return as_toml(self.to_dict())

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Recipe":
        """The inverse of `to_dict`."""
        return cls(
            **record_fields(
                data, "recipe", FIELDS, ("name", "element", "block", "scale_format", "scale_input"), latest=2
            )
        )


FIELDS = tuple(field.name for field in dataclasses.fields(Recipe))


def name_before_cast(name: str) -> str:
    """A name without what `Recipe.with_cast` has added to it."""
    return re.sub(rf"(\+({'|'.join(ROUNDINGS)}|(no_)?saturate)){{1,4}}$", "", name)


def _format_field(field: str, value: Any) -> Format:
    with naming(field, keep_type=True):
        return Format.from_dict(value) if isinstance(value, Mapping) else get_format(value)


def _stored_dtype(kind: Format | str, dtype: DType) -> DType:
    if isinstance(kind, Format):
        return np.dtype(np.uint8)
    if kind == "input":
        return float_dtype(dtype.type.__name__) if dtype.itemsize == 2 else FLOAT32
    return float_dtype(kind)

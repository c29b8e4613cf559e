"""The `Recipe` record: every choice in block quantization, as the fields of §3.10."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_flag, show
from ..formats import (
    DETERMINISTIC_ROUNDINGS,
    DIRECTED_ROUNDINGS,
    FORMATS,
    ROUNDINGS,
    Cast,
    Format,
    get_format,
)
from ..records import as_toml, naming, record_fields
from ..tiling import WHOLE_TENSOR, Shape, check_block
from .expressions import Constant, Tree, chain, exact_divisor, functions, parse, symbols

FORMAT_VERSION = 1
ZERO_SIGNS = ("keep", "below_zero", "not_above_zero", "positive")
EVIDENCE = ("run", "source", "docs")

# The symbols that each expression may use, beside Q and P.
EXPRESSIONS = {
    "global_scale": ("A",),
    "amax_from_global": ("g",),
    "scale_input": ("a", "g", "A"),
    "element_input": ("x", "S", "g", "A"),
    "decode": ("q", "S", "g", "A"),
}
# The fields that describe a recipe and have no effect on its bits.
NOTES = ("name", "description", "library", "version", "evidence", "deviations")


@dataclass(frozen=True)
class Recipe:
    """A block quantization scheme. docs/recipes.md describes the fields, and §3.10 their effect.

    Formats may be given by name, and `block` as a size. `scale_format` is None for float32 scales.
    """

    name: str
    _: KW_ONLY
    element: Format
    block: Shape
    scale_format: Format | None
    scale_input: str
    scale_rounding: str = "ties_even"
    zero_scale: float | None = None
    global_scale: str | None = None
    amax_from_global: str | None = None
    element_input: str = "x / nonzero(S, inf)"
    rounding: str = "ties_even"
    saturate: bool = True
    zero_sign: str = "keep"
    decode: str = "q * S"
    description: str = ""
    library: str = ""
    version: str = ""
    evidence: str = ""
    deviations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        with naming(f"recipe {show(self.name)}", keep_type=True):
            self._normalise()
            self._check_notes()
            self._check_casts()
            for field in EXPRESSIONS:
                self._check_expression(field)
            self._check_global()

    def _normalise(self) -> None:
        given: dict[str, Any] = vars(self)
        float32_scales = isinstance(given["scale_format"], str | None) and given["scale_format"] in (
            None,
            "float32",
        )
        given["element"] = _format_field("element", given["element"])
        given["scale_format"] = (
            None if float32_scales else _format_field("scale_format", given["scale_format"])
        )
        given["block"] = check_block(given["block"])
        given["saturate"] = check_flag("saturate", given["saturate"])
        if isinstance(given["zero_scale"], np.floating):
            given["zero_scale"] = float(given["zero_scale"])
        if isinstance(given["deviations"], list):
            given["deviations"] = tuple(given["deviations"])

    def _check_notes(self) -> None:
        if not isinstance(self.deviations, tuple):
            raise InvalidTypeError(f"deviations must be a list of texts, not {show(self.deviations)}")
        texts = [(field, getattr(self, field)) for field in NOTES if field != "deviations"]
        for field, text in texts + [("each of deviations", text) for text in self.deviations]:
            if not isinstance(text, str):
                raise InvalidTypeError(f"{field} must be text, not {show(text)}")
        if not self.name:
            raise InvalidValueError("name is empty")
        if self.evidence:
            check_choice("evidence", self.evidence, EVIDENCE)

    def _check_casts(self) -> None:
        element, scale = self.element_cast.format, self.scale_format
        check_choice("scale_rounding", self.scale_rounding, DETERMINISTIC_ROUNDINGS)
        check_choice("zero_sign", self.zero_sign, ZERO_SIGNS)
        if not element.has_zero:
            raise InvalidValueError(f"element format {element.name} has no zero")
        if self.zero_sign != "keep" and not element.has_negative_zero:
            raise InvalidValueError(
                f"zero_sign={self.zero_sign!r} needs a negative zero; {element.name} has none"
            )
        if scale is None and self.scale_rounding != "ties_even":
            raise InvalidValueError(f"scale_rounding={self.scale_rounding!r} has no use with float32 scales")
        if scale is not None and scale.nan_code is None:
            raise InvalidValueError(
                f"scale_format {scale.name} has no NaN to mark a block that is not finite"
            )
        if self.zero_scale is None:
            return
        if scale is None or not scale.has_zero:
            raise InvalidValueError(
                f"zero_scale={show(self.zero_scale)} needs a narrow scale_format with a zero"
            )
        values = [scale.magnitude(code) for code in range(1, scale.max_code + 1)]
        if type(self.zero_scale) not in (int, float) or self.zero_scale not in values:
            raise InvalidValueError(
                f"zero_scale={show(self.zero_scale)} is not a positive {scale.name} value"
            )

    def _check_expression(self, field: str) -> None:
        text = getattr(self, field)
        if text is None and field in ("global_scale", "amax_from_global"):
            return
        if not isinstance(text, str):
            raise InvalidTypeError(f"{field} must be an expression, as text, not {show(text)}")
        with naming(f"{field} = {show(text)}"):
            self._check_tree(field, parse(text))

    def _check_tree(self, field: str, tree: Tree) -> None:
        allowed = [name for name in (*EXPRESSIONS[field], "Q", "P") if self.global_scale or name not in "gA"]
        if stray := sorted(symbols(tree) - set(allowed)):
            hint = "; g and A need a global_scale" if stray[0] in ("g", "A") and not self.global_scale else ""
            raise InvalidValueError(f"{stray[0]} is not one of {', '.join(allowed)}{hint}")
        if field in ("element_input", "decode"):
            chain(tree, EXPRESSIONS[field][0])
            if "S" not in symbols(tree):
                raise InvalidValueError("it does not use the block's scale S")
        # Decoding meets stored bits of either sign, and does not know the input's type.
        if field in ("decode", "amax_from_global") and functions(tree) - {"*", "/"}:
            raise InvalidValueError("it may only multiply and divide")
        if "exact" in functions(tree):
            divisor = exact_divisor(tree)
            if divisor is None or (isinstance(divisor, Constant) and not 0 < divisor.value < math.inf):
                raise InvalidValueError(
                    "exact is allowed only as exact(a / D), for Q, P or a positive number D"
                )
            if self.scale_format is None or self.scale_format.has_zero:
                raise InvalidValueError("exact needs a scale_format of powers of two, like e8m0")
            if self.scale_rounding not in DIRECTED_ROUNDINGS:
                raise InvalidValueError("exact needs a scale_rounding of toward_zero or toward_positive")

    def _check_global(self) -> None:
        later = (self.scale_input, self.element_input, self.decode)
        uses_amax = any("A" in symbols(parse(text)) for text in later)
        if uses_amax and not self.amax_from_global:
            raise InvalidValueError("A is used outside global_scale, so amax_from_global is needed")
        if self.amax_from_global and not uses_amax:
            raise InvalidValueError("amax_from_global has no use, as only global_scale uses A")

    @cached_property
    def constants(self) -> dict[str, np.float32]:
        """Q, the element's largest value, and P, its largest power of two."""
        return {"Q": np.float32(self.element.max), "P": np.float32(2.0**self.element.emax)}

    @cached_property
    def element_cast(self) -> Cast:
        """The cast from y to an element's code (§3.10, step 6)."""
        return Cast(self.element, self.rounding, self.saturate, "zero")

    @cached_property
    def scale_cast(self) -> Cast | None:
        """The cast from t to a stored scale (§3.10, step 3); None for float32 scales."""
        return None if self.scale_format is None else Cast(self.scale_format, self.scale_rounding)

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with some fields changed."""
        for key in changes:
            check_choice("recipe field", key, FIELDS)
        return dataclasses.replace(self, **changes)

    def with_cast(self, rounding: str | None = None, saturate: bool | None = None) -> "Recipe":
        """This recipe with another cast of its elements. A name stands for its bits, so it gets a new one."""
        changed = self
        if rounding is not None and check_choice("rounding", rounding, ROUNDINGS) != self.rounding:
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
        fields["element"] = _format_data(self.element)
        fields["scale_format"] = _format_data(self.scale_format) if self.scale_format else "float32"
        fields["block"] = list(self.block) or WHOLE_TENSOR
        fields["deviations"] = list(self.deviations)
        return {"format_version": FORMAT_VERSION} | {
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
                data, "recipe", FIELDS, ("name", "element", "block", "scale_format", "scale_input")
            )
        )


FIELDS = tuple(field.name for field in dataclasses.fields(Recipe))


def name_before_cast(name: str) -> str:
    """A name without what `Recipe.with_cast` has added to it."""
    return re.sub(rf"(\+({'|'.join(ROUNDINGS)}|(no_)?saturate)){{1,4}}$", "", name)


def _format_field(field: str, value: Any) -> Format:
    with naming(field, keep_type=True):
        return Format.from_dict(value) if isinstance(value, Mapping) else get_format(value)


def _format_data(fmt: Format) -> str | dict[str, Any]:
    return fmt.name if FORMATS.get(fmt.name) == fmt else fmt.to_dict()

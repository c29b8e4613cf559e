"""What a set of vectors tests, and the fields that each of its vectors has."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import as_float_dtype
from ..errors import InvalidValueError, check_choice, check_integer, show
from ..floats import FLOAT32, FLOAT_DTYPES, Array, DType
from ..formats import Cast, Format
from ..recipes import Recipe, get_recipe, get_scheme
from ..recipes.catalog import RecipeLike
from ..recipes.expressions import parse, symbols
from ..reference.casts import decode
from ..tiling import Shape
from .patterns import Patterns

CAST_OPS = ("encode", "decode")
RECIPE_OPS = ("quantize", "dequantize", "dot")
OPS = (*CAST_OPS, *RECIPE_OPS)
DTYPES = ("float32", "bfloat16", "float16")

MAX_LANES = 2**16
# The length given to an axis that a block covers whole: more than the usual blocks, and no power of two.
OPEN_LANES = 192


@dataclass(frozen=True)
class Field:
    """One operand or result: `lanes` bit patterns of `bits` bits. `kind` says what they stand for."""

    name: str
    bits: int
    lanes: int = 1
    kind: Format | DType | None = None

    @property
    def width(self) -> int:
        return self.bits * self.lanes

    @property
    def digits(self) -> int:
        """The length of the hex word that holds all the lanes."""
        return -(-self.width // 4)

    @property
    def storage(self) -> DType:
        """The unsigned type of this field's arrays."""
        return np.dtype(f"u{next(size for size in (1, 2, 4, 8) if 8 * size >= self.bits)}")

    def values(self, patterns: Array) -> Array:
        """The exact values of bit patterns. Flags have none, and stand for themselves."""
        if self.kind is None:
            return patterns
        if isinstance(self.kind, Format):
            return decode(patterns, self.kind)
        return Patterns(self.kind).values(patterns)


def _field(name: str, kind: Format | DType | None, lanes: int = 1) -> Field:
    """A field of codes or of floats. None is float32, as in a recipe's `scale_format`."""
    kind = FLOAT32 if kind is None else kind
    return Field(name, kind.bits if isinstance(kind, Format) else 8 * kind.itemsize, lanes, kind)


def _stored(recipe: Recipe, lanes: int, prefix: str = "") -> tuple[Field, ...]:
    fields = _field(f"{prefix}codes", recipe.element, lanes), _field(f"{prefix}scales", recipe.scale_format)
    return (*fields, _field(f"{prefix}global", FLOAT32)) if recipe.global_scale else fields


def _vector_shape(block: Shape, lanes: int | None) -> Shape:
    """The shape of one vector: a whole block, or with fewer `lanes` a short one (§3.2)."""
    if not block:  # a whole tensor has several rows, if its lanes allow
        total = lanes or OPEN_LANES
        return (1, total) if total % 2 else (2, total // 2)
    extents = list(block)
    if -1 in extents:
        last = len(extents) - 1 - extents[::-1].index(-1)
        extents = [2 if extent == -1 else extent for extent in extents]
        extents[last] = 1
        extents[last] = OPEN_LANES if lanes is None else -(-lanes // math.prod(extents))
    left = math.prod(extents) if lanes is None else lanes
    for axis in reversed(range(len(extents))):
        extents[axis] = min(extents[axis], left)
        left = max(left // extents[axis], 1)
    if lanes is not None and math.prod(extents) != lanes:
        raise InvalidValueError(f"lanes={lanes} is neither a block of {block} nor whole rows of one")
    return tuple(extents)


@dataclass(frozen=True)
class Subject:
    """One operation of one scheme. `make_subject` builds it from a user's arguments.

    dtype: the input of encode and quantize, or the output of dequantize.
    lanes: the elements in a vector. For a recipe they are one block, row by row.
    second: the recipe of a dot product's second operand.
    """

    scheme: Cast | Recipe
    op: str
    dtype: str
    lanes: int
    second: Recipe | None = None

    def __post_init__(self) -> None:
        is_cast = isinstance(self.scheme, Cast)
        ops = CAST_OPS if is_cast else RECIPE_OPS
        if check_choice("op", self.op, OPS) not in ops:
            raise InvalidValueError(
                f"{show(self.name)} is a {'format' if is_cast else 'recipe'}, "
                f"so op is {' or '.join(ops)}, not {self.op}"
            )
        check_choice("input type", self.dtype, FLOAT_DTYPES)
        if self.dtype == "float64" and self.op != "encode":
            raise InvalidValueError(f"float64 is an input of encode only, as {self.op} computes in float32")
        check_integer("lanes", self.lanes, 1, MAX_LANES)
        if self.op in ("decode", "dot") and self.dtype != "float32":
            raise InvalidValueError(
                f"op {self.op} takes codes and gives float32; it has no use for {self.dtype}"
            )
        if (self.second is not None) != (self.op == "dot"):
            raise InvalidValueError(f"a second recipe goes with op dot, and op is {self.op}")
        if self.scheme.rounding == "stochastic":
            raise InvalidValueError("there are no vectors for rounding='stochastic': choose another mode")
        for recipe in () if is_cast else (self.recipe, self.second or self.recipe):
            _vector_shape(recipe.block, self.lanes)

    @property
    def name(self) -> str:
        return self.scheme.format.name if isinstance(self.scheme, Cast) else self.scheme.name

    @property
    def recipe(self) -> Recipe:
        assert isinstance(self.scheme, Recipe)
        return self.scheme

    @property
    def cast(self) -> Cast:
        """The cast itself, or that of the recipe's elements."""
        return self.scheme if isinstance(self.scheme, Cast) else self.scheme.element_cast

    @property
    def float_dtype(self) -> DType:
        return FLOAT_DTYPES[self.dtype]

    @property
    def has_global(self) -> bool:
        return isinstance(self.scheme, Recipe) and self.scheme.global_scale is not None

    @cached_property
    def operands(self) -> tuple[Field, ...]:
        """What goes in, in the order of a line."""
        if self.op == "decode":
            return (_field("codes", self.cast.format, self.lanes),)
        if self.op == "dequantize":
            return _stored(self.recipe, self.lanes)
        if self.second is not None:
            factors = _stored(self.recipe, self.lanes, "a_") + _stored(self.second, self.lanes, "b_")
            return (*factors, _field("addend", FLOAT32))
        fields = [_field("input", self.float_dtype, self.lanes)]
        if self.has_global:
            fields.append(_field("global", FLOAT32))
            if any("A" in symbols(parse(e)) for e in (self.recipe.scale_input, self.recipe.element_input)):
                fields.append(_field("tensor_amax", FLOAT32))
        return tuple(fields)

    @cached_property
    def results(self) -> tuple[Field, ...]:
        """What must come out, in the order of a line."""
        if self.op == "encode":
            return (_field("codes", self.cast.format, self.lanes),)
        if self.op == "quantize":
            return _stored(self.recipe, self.lanes)[:2]
        return (_field("values", self.float_dtype, 1 if self.op == "dot" else self.lanes),)

    @cached_property
    def extras(self) -> tuple[Field, ...]:
        """What may be asked for as well: exception flags and intermediates."""
        flags = Field("flags", 8, self.lanes)
        if self.op == "quantize":
            return flags, _field("amax", FLOAT32), _field("scaled", FLOAT32, self.lanes)
        return (flags,) if self.op == "encode" else ()

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {field.name: field for field in (*self.operands, *self.results, *self.extras)}

    def chosen_fields(self, flags: bool = False, intermediates: bool = False) -> tuple[Field, ...]:
        """The operands and results, and the extras that were asked for."""
        if flags and not self.extras:
            raise InvalidValueError(f"there are flags for encode and quantize, not for {self.op}")
        if intermediates and self.op != "quantize":
            raise InvalidValueError(f"there are intermediates for quantize, not for {self.op}")
        extras = (field for field in self.extras if (flags if field.name == "flags" else intermediates))
        return (*self.operands, *self.results, *extras)

    @cached_property
    def shape(self) -> Shape:
        """The shape of one vector."""
        if isinstance(self.scheme, Cast):
            return (self.lanes,)
        return _vector_shape(self.scheme.block, self.lanes)

    @property
    def stacks(self) -> bool:
        """Whether vectors laid under each other make a tensor in which each is a block of its own."""
        if isinstance(self.scheme, Cast):
            return True
        block = self.scheme.block
        return len(block) == 1 or block[:1] == self.shape[:1]

    def tensors(self, lanes: Array) -> list[Array]:
        """An array of vectors x lanes as tensors of two or more axes: one in all, or one for each vector.

        Joining a result's tensors and reshaping that to (vectors, -1) leads back.
        """
        shape = self.shape if len(self.shape) > 1 else (1, *self.shape)
        return [lanes.reshape(-1, *shape[1:])] if self.stacks else list(lanes.reshape(-1, *shape))

    def describe(self) -> str:
        """A few words for a report's heading."""
        words = [self.name if self.second is None else f"{self.name} x {self.second.name}", self.op]
        if self.op not in ("decode", "dot"):
            words.append(f"{'to' if self.op == 'dequantize' else 'from'} {self.dtype}")
        if self.op == "encode":
            words.append(f"({self.cast.rounding}, {'' if self.cast.saturate else 'not '}saturating)")
        return " ".join(words)


def _with_cast(scheme: Format | Cast | Recipe, options: dict[str, Any]) -> Cast | Recipe:
    if isinstance(scheme, Recipe):
        if "nan" in options:
            raise InvalidValueError(f"nan={show(options['nan'])} has no use with a recipe, as §3.3 applies")
        return scheme.replace(**options) if options else scheme
    return dataclasses.replace(scheme if isinstance(scheme, Cast) else Cast(scheme), **options)


def make_subject(
    scheme: RecipeLike | Format | Cast,
    *,
    op: str | None = None,
    dtype: object = "float32",
    lanes: int | None = None,
    rounding: str | None = None,
    saturate: bool | None = None,
    nan: str | None = None,
    second: RecipeLike | None = None,
) -> Subject:
    """The subject for a user's arguments. By default a format encodes and a recipe quantizes."""
    given = {"rounding": rounding, "saturate": saturate, "nan": nan}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    found = _with_cast(scheme if isinstance(scheme, Cast) else get_scheme(scheme), options)
    if op is None or op == "cast":
        op = "encode" if op == "cast" or isinstance(found, Cast) else "quantize"
    if options and op in ("decode", "dequantize", "dot"):
        raise InvalidValueError(f"{' and '.join(options)} would have no effect on op {op}")
    other = None if second is None else get_recipe(second)
    if isinstance(found, Recipe):
        lanes = math.prod(_vector_shape(found.block, None)) if lanes is None else lanes
        other = other or (found if op == "dot" else None)
    count = 1 if lanes is None else check_integer("lanes", lanes, 1, MAX_LANES)
    return Subject(found, op, as_float_dtype(dtype, "the input type").name, count, other)

"""What a set of vectors tests: an operation of a scheme, and the fields that each vector then has."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from refquant_backends.rtl.stages import BlockUnit

from ..errors import InvalidValueError, check_choice, check_integer, show
from ..floats import FLOAT32, FLOAT_TYPES, Array, DType, float_dtype
from ..formats import Cast, Format
from ..layout import Layout
from ..recipes import Recipe
from ..reference.casts import decode
from ..reference.flags import TININESS
from ..reference.tensors import recipe_amax
from ..tiling import Shape
from .patterns import Patterns

if TYPE_CHECKING:
    from .operation import Operation

DTYPES = ("float32", "bfloat16", "float16")

MAX_LANES = 2**16
# The length given to an axis that a block covers whole: more than the usual blocks, and no power of two.
OPEN_LANES = 192


@dataclass(frozen=True)
class Field:
    """One operand or result: `lanes` bit patterns of `bits` bits. `kind` says what they stand for.

    per: whether a tensor has a pattern for each element, for each block, or one in all. A field
    per "vector" has a size of its own, and no shape.
    """

    name: str
    bits: int
    lanes: int = 1
    kind: Format | DType | None = None
    per: Literal["element", "block", "tensor", "vector"] = "element"

    @property
    def width(self) -> int:
        return self.bits * self.lanes

    @property
    def holds_scales(self) -> bool:
        """Whether a layout of scales applies to it. Zero points are never swizzled."""
        return self.per == "block" and self.name != "zero_points"

    @property
    def digits(self) -> int:
        """The length of the hex word that holds all the lanes."""
        return -(-self.width // 4)

    @property
    def storage(self) -> DType:
        """The unsigned type of this field's arrays. Past 64 bits they hold Python's integers."""
        if self.bits > 64:
            return np.dtype(object)
        return np.dtype(f"u{next(size for size in (1, 2, 4, 8) if 8 * size >= self.bits)}")

    def typed(self, patterns: Array) -> Array:
        """Patterns as the library takes them: floats in their own dtype, and codes as uint8."""
        return patterns.view(self.kind) if isinstance(self.kind, np.dtype) else patterns

    def values(self, patterns: Array) -> Array:
        """The exact values of bit patterns. Flags have none, and stand for themselves."""
        if self.kind is None:
            return patterns
        if isinstance(self.kind, Format):
            return decode(patterns, self.kind)
        return Patterns(self.kind).values(patterns)


def field_of(name: str, kind: Format | DType | None, lanes: int | None = None) -> Field:
    """Codes or floats: `lanes` elements, or else one value a block. A `kind` of None is float32."""
    kind = FLOAT32 if kind is None else kind
    bits = kind.bits if isinstance(kind, Format) else 8 * kind.itemsize
    return Field(name, bits, lanes or 1, kind, "element" if lanes else "block")


def tensor_field(name: str) -> Field:
    """A float32 that a whole tensor shares, such as g, or under §3.17 a whole row."""
    return Field(name, 32, 1, FLOAT32, "tensor")


def block_field(name: str, kind: Format | DType, signature: "Signature") -> Field:
    """One value for each block of a vector."""
    return replace(field_of(name, kind), lanes=signature.blocks)


def stored_fields(signature: "Signature") -> tuple[Field, ...]:
    """The codes, the scale and, if the recipe has one, the zero point."""
    recipe, dtype = signature.recipe, signature.float_dtype
    codes = field_of("codes", recipe.element, signature.lanes)
    scales = block_field("scales", recipe.narrow_scale or recipe.scale_dtype(dtype), signature)
    if not recipe.zero_point:
        return codes, scales
    kind = recipe.zero_point_dtype(dtype) if recipe.zero_point_format else recipe.element
    return codes, scales, block_field("zero_points", kind, signature)


def block_unit(signature: "Signature") -> BlockUnit:
    """What the SystemVerilog model of a recipe is made for."""
    if signature.blocks > 1:
        raise signature.op.lacks(
            f"SystemVerilog model for {show(signature.name)}: a model takes one block at a time, "
            f"and the runs of this transform tie {signature.blocks} together"
        )
    options = signature.lanes, signature.random_width, signature.tininess
    return BlockUnit(signature.recipe, signature.float_dtype, *options)


def vector_shape(block: Shape, lanes: int | None) -> Shape:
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


def recipe_shape(recipe: Recipe, lanes: int | None) -> Shape:
    """`vector_shape`, with rows of whole runs of any transform (§3.18). That may take several blocks."""
    run, block = len(recipe.transform or "+"), recipe.block
    width = block[-1] if block else -1
    if width != -1 and width % run:
        if len(block) > 1:
            raise InvalidValueError(
                f"there are no vectors for recipe {show(recipe.name)}: its block {block} has several axes, "
                f"and its transform's runs of {run} do not divide a row of it"
            )
        if lanes in (None, whole := math.lcm(width, run)):
            return (whole,)
    *rows, columns = vector_shape(block, lanes)
    if lanes is not None and columns % run:
        raise InvalidValueError(
            f"lanes={lanes} gives rows of {columns}, but the transform takes runs of {run}"
        )
    return (*rows, columns + -columns % run)


@dataclass(frozen=True)
class Signature:
    """One operation of one scheme. `make_signature` builds it from a user's arguments.

    dtype: the type of the op's floats, whether they go in or come out.
    lanes: the elements in a vector. For a recipe they are one block, row by row, or see `blocks`.
    random_width: the bits of the operand `random`. A stochastic scheme without one draws its own.
    tininess: whether the underflow flag is judged before or after rounding (§6.1).
    output: the type of the values that come out, if it is not `dtype`.
    matrix: the shape of a vector, if the scheme's block does not fix it.
    layout: that of a matrix's result, if it is not the swizzle of §4.2.
    """

    scheme: Cast | Recipe
    op: "Operation"
    dtype: str
    lanes: int
    random_width: int | None = None
    tininess: str = "before"
    output: str | None = None
    matrix: Shape | None = None
    layout: Layout | None = None

    def __post_init__(self) -> None:
        op, is_cast = self.op, self.is_cast
        if not op.fits(self.scheme):
            kinds = ("format", "recipe") if is_cast else ("recipe", "format")
            raise InvalidValueError(f"{show(self.name)} is a {kinds[0]}, and op {op.name} needs a {kinds[1]}")
        if check_choice("input type", self.dtype, FLOAT_TYPES) not in op.dtypes:
            raise op.lacks(f"use for {self.dtype}: it works with {', '.join(op.dtypes)}")
        check_choice("tininess", self.tininess, TININESS)
        if self.random_width is not None:
            check_integer("random_width", self.random_width, 1, 32)
            if not self.is_stochastic:
                raise InvalidValueError("a random width has no use without the rounding mode stochastic")
        if not is_cast and not self.matrix:
            recipe_shape(self.recipe, self.lanes)
        op.operands(self)  # it refuses a scheme that it has no use for

    @cached_property
    def first_stream(self) -> int:
        """The earliest version of the stream that has these vectors."""
        return self.format_version

    @property
    def format_version(self) -> int:
        """The earliest version of the stored formats that can describe it."""
        return self.scheme.format_version

    @property
    def is_extended(self) -> bool:
        """Whether its scheme is a recipe that the first version of the stored formats cannot describe."""
        return isinstance(self.scheme, Recipe) and self.scheme.format_version > 1

    @property
    def is_stochastic(self) -> bool:
        return self.scheme.rounding == "stochastic" and self.op.rounds

    @property
    def draws_its_own(self) -> bool:
        """Whether the target rounds stochastically with a generator of its own."""
        return self.is_stochastic and self.random_width is None

    @cached_property
    def nearest(self) -> "Signature":
        """This signature with ties to even in place of stochastic rounding, to aim inputs by."""
        if not self.is_stochastic:
            return self
        return replace(self, scheme=replace(self.scheme, rounding="ties_even"), random_width=None)

    def random_options(self, random: Array | None = None) -> dict[str, Any]:
        """The arguments that hand the operand `random` to a public function."""
        return {} if random is None else {"random_bits": random, "random_width": self.random_width}

    @property
    def is_flat(self) -> bool:
        """Whether its elements are independent of each other, so that a call is one flat array."""
        return self.is_cast and self.matrix is None

    @property
    def has_closed_block(self) -> bool:
        """Whether a block has the same extents in every tensor."""
        return self.is_cast or (bool(self.recipe.block) and -1 not in self.recipe.block)

    @property
    def output_dtype(self) -> DType:
        return float_dtype(self.output or self.dtype)

    @property
    def is_cast(self) -> bool:
        return isinstance(self.scheme, Cast)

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
        return float_dtype(self.dtype)

    @property
    def has_global(self) -> bool:
        return isinstance(self.scheme, Recipe) and self.scheme.global_scale is not None

    @property
    def has_row_global(self) -> bool:
        return isinstance(self.scheme, Recipe) and self.scheme.has_row_global

    @property
    def shares_amax(self) -> bool:
        """Whether several vectors can lie in one tensor, or under §3.17 in one row, and so have one A."""
        return self.has_global and self.stacks and (self.has_closed_block or not self.has_row_global)

    def amax_of(self, patterns: Array) -> np.float32:
        """The A that these inputs have together, after any transform."""
        return np.float32(np.max(recipe_amax(patterns.view(self.float_dtype), self.recipe), initial=0))

    @property
    def refuses_not_finite(self) -> bool:
        """Whether a NaN or an infinity in the input is an error (§3.14)."""
        return isinstance(self.scheme, Recipe) and not self.scheme.marks_not_finite

    @property
    def run_length(self) -> int:
        """The length of its transform's runs, or 1."""
        return len(getattr(self.scheme, "transform", None) or "+")

    @cached_property
    def blocks(self) -> int:
        """The blocks in a vector: one, unless a run of the transform reaches into several."""
        if self.run_length == 1 or not self.has_closed_block:
            return 1
        return -(-self.shape[-1] // self.recipe.block[-1])

    @property
    def block(self) -> Shape:
        """The extents of a block among vectors that are the rows of a matrix."""
        return 1, self.lanes // self.blocks

    @cached_property
    def operands(self) -> tuple[Field, ...]:
        """What goes in, in the order of a line."""
        random = (Field("random", self.random_width, self.lanes),) if self.random_width else ()
        return (*self.op.operands(self), *random)

    @cached_property
    def results(self) -> tuple[Field, ...]:
        """What must come out, in the order of a line."""
        return self.op.results(self)

    @cached_property
    def extras(self) -> tuple[Field, ...]:
        """What may be asked for as well: exception flags and intermediates."""
        return tuple(f for f in self.op.extras(self) if f.kind is not None or not self.is_stochastic)

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {field.name: field for field in (*self.operands, *self.results, *self.extras)}

    def chosen_fields(self, flags: bool = False, intermediates: bool = False) -> tuple[Field, ...]:
        """The operands and results, and the extras that were asked for."""
        extras: list[Field] = []
        for what, wanted in (("flags", flags), ("intermediates", intermediates)):
            offered = [field for field in self.extras if (field.kind is None) == (what == "flags")]
            if wanted and not offered:
                raise self.op.lacks(what + " under stochastic rounding" * self.is_stochastic)
            extras += offered if wanted else []
        if self.tininess != "before" and not flags:
            raise InvalidValueError("tininess has no use without flags")
        return (*self.operands, *self.results, *extras)

    @cached_property
    def shape(self) -> Shape:
        """The shape of one vector."""
        if self.matrix or isinstance(self.scheme, Cast):
            return self.matrix or (self.lanes,)
        return recipe_shape(self.scheme, self.lanes)

    @property
    def stacks(self) -> bool:
        """Whether vectors laid under each other make a tensor in which each is a block of its own."""
        if self.op.matrices or isinstance(self.scheme, Cast):
            return not self.op.matrices
        block = self.scheme.block
        return len(block) == 1 or block[:1] == self.shape[:1]

    def describe(self) -> str:
        """A few words for a report's heading."""
        source = f"{self.random_width} random bits" if self.random_width else "its own generator"
        return f"{self.name} {self.op.describe(self)}" + f" with {source}" * self.is_stochastic

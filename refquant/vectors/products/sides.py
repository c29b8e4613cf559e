"""One operand of a dot product in a vector: its fields, its range, and what its bits stand for."""

import math
import os
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from ...accumulators import OUTPUTS, Input
from ...accumulators.inputs import Element, element_name, least_exponent, least_value
from ...errors import InvalidValueError, show
from ...floats import FLOAT32, FLOAT_TYPES, Array, Arrays, DType, bits_of, float_dtype, round_exact
from ...formats import FORMATS, ML_DTYPES_NAMES, OTHER_ML_DTYPES, Cast, Format
from ...multiply import Multiplicand, element_of
from ...quantized import QuantizedTensor
from ...recipes import Recipe, get_scheme
from ...recipes.expressions import functions, parse
from ...reference.casts import encode
from ...reference.dot import tensor_factor
from ...reference.matmul import as_results, element_values
from ...reference.units import exponent, round_at
from ..signature import Field, field_of, tensor_field

# A recipe, a plain format, or one of OUTPUTS.
Multiplied: TypeAlias = Recipe | Format | str


def is_wide(scheme: object) -> bool:
    """Whether a scheme is a type of float, which only products take."""
    return isinstance(scheme, str) and scheme.lower() in OUTPUTS


def get_multiplied(scheme: object) -> Multiplied:
    """What a user's name, file, record or dtype stands for as an operand."""
    if isinstance(scheme, str) and scheme.lower() == "tf32":
        raise InvalidValueError("the scheme is float32; a unit that has a tf32 row sends it through that")
    if is_wide(scheme):
        return str(scheme).lower()
    if isinstance(scheme, str | os.PathLike | Recipe | Format):
        return get_scheme(scheme)
    if isinstance(scheme, np.dtype) or (isinstance(scheme, type) and issubclass(scheme, np.generic)):
        found = element_of(np.dtype(scheme))
        if found is not None:
            return found
    raise InvalidValueError(
        f"a product takes a recipe, a format or one of {', '.join(OUTPUTS)}, not {show(scheme)}"
    )


def scheme_name(scheme: Multiplied) -> str:
    return scheme.name if isinstance(scheme, Recipe) else element_name(scheme)


def truncated(values: Array, element: Element) -> Array:
    """The patterns of float64 values, rounded toward zero. One that is too large gives the largest."""
    if isinstance(element, Format):
        return encode(values if element.signed else np.abs(values), Cast(element, "toward_zero", nan="zero"))
    bits, emax = FLOAT_TYPES[element]
    largest = 2.0**emax * (2 - 2.0**-bits)
    values = values.clip(-largest, largest)
    held = round_at(values, exponent(values, 1 - emax) - bits, "toward_zero")
    return bits_of(as_results(held, float_dtype(element), "quiet"))


def exponent_range(element: Element) -> tuple[int, int]:
    """floor(log2) of the least positive value and of the largest."""
    if isinstance(element, Format):
        return int(math.log2(least_value(element))), element.emax
    bits, emax = FLOAT_TYPES[element]
    return 1 - emax - bits, emax


@lru_cache(maxsize=4096)
def _real_factor(recipe: Recipe, g: int | None) -> Fraction:
    value = None if g is None else np.uint32(g).view(np.float32)
    return tensor_factor(
        QuantizedTensor.from_codes(
            [0], [0] if recipe.narrow_scale else [0.0], recipe, block=1, global_scale=value
        )
    )


@dataclass(frozen=True)
class Side:
    """name: "a" or "b". block: the lanes that share a scale."""

    name: str
    scheme: Multiplied
    lanes: int
    block: int

    def __post_init__(self) -> None:
        recipe, element = self.recipe, self.element
        lacking = {
            "a table": isinstance(element, Format) and element.table,
            "a zero point": recipe and (recipe.zero_point or functions(parse(recipe.decode)) & {"+", "-"}),
            "16-bit scales": recipe and isinstance(recipe.scale_format, str),
            "scales with no NaN": recipe and not recipe.marks_not_finite,
            "a g for each row": recipe and recipe.has_row_global,
            "a transform": recipe and recipe.transform,
        }
        for feature in filter(lacking.get, lacking):
            name = recipe.name if recipe else element_name(element)
            raise InvalidValueError(f"{show(name)} has {feature}, which vectors of products do not cover")

    @property
    def recipe(self) -> Recipe | None:
        return self.scheme if isinstance(self.scheme, Recipe) else None

    @property
    def element(self) -> Element:
        return self.scheme.element if isinstance(self.scheme, Recipe) else self.scheme

    @property
    def scale_format(self) -> Format | None:
        """That of the scales which a unit sees."""
        return self.recipe.narrow_scale if self.recipe else None

    @property
    def input(self) -> Input:
        return Input(self.element, self.scale_format, self.block if self.scale_format else 1)

    @property
    def blocks(self) -> int:
        return -(-self.lanes // self.block)

    @property
    def codes(self) -> str:
        return f"{self.name}_codes"

    @property
    def scales(self) -> str:
        return f"{self.name}_scales"

    @property
    def g(self) -> str:
        return f"{self.name}_global"

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        kind = self.element if isinstance(self.element, Format) else float_dtype(self.element)
        fields = [field_of(self.codes, kind, self.lanes)]
        if self.recipe:
            scale = field_of(self.scales, self.scale_format)
            fields.append(Field(scale.name, scale.bits, self.blocks, scale.kind, "block"))
            fields += [tensor_field(self.g)] * bool(self.recipe.global_scale)
        return tuple(fields)

    @property
    def normal_exponent(self) -> int:
        """Below 2 to this power, elements are subnormal."""
        is_integer = isinstance(self.element, Format) and self.element.is_integer
        return exponent_range(self.element)[0] if is_integer else least_exponent(self.element)

    @cached_property
    def needs_epilogue(self) -> bool:
        recipe = self.recipe
        if recipe is None:
            return False
        return recipe.narrow_scale is None or bool(recipe.global_scale) or _real_factor(recipe, None) != 1

    def scale_values(self, data: Arrays) -> Array:
        """S for each lane, as float64."""
        if self.recipe is None:
            return np.ones(data[self.codes].shape)
        scales = element_values(data[self.scales], self.scale_format or "float32")
        return scales[:, np.arange(self.lanes) // self.block]

    def elements(self, data: Arrays) -> Array:
        return element_values(data[self.codes], self.element)

    def _distinct_factors(self, data: Arrays) -> tuple[list[Fraction], Array]:
        if self.recipe is None or not self.recipe.global_scale:
            factor = _real_factor(self.recipe, None) if self.recipe else Fraction(1)
            return [factor], np.zeros(len(data[self.codes]), np.intp)
        distinct, which = np.unique(data[self.g][:, 0], return_inverse=True)
        return [_real_factor(self.recipe, g) for g in distinct.tolist()], which

    def real_factors(self, data: Arrays) -> list[Fraction]:
        """G of §6.3 for each vector."""
        factors, which = self._distinct_factors(data)
        return [factors[at] for at in which.tolist()]

    def operand(self, data: Arrays) -> Multiplicand:
        """The vectors as a stack of matrices of one row."""
        scales = data[self.scales][:, None] if self.scale_format else None
        if not self.needs_epilogue:
            return Multiplicand(self.input, data[self.codes][:, None], scales)
        exact, which = self._distinct_factors(data)
        factors = np.array(list(map(round_exact, exact)), FLOAT32)[which].reshape(-1, 1, 1)
        if self.scale_format:
            return Multiplicand(self.input, data[self.codes][:, None], scales, factors)
        with np.errstate(all="ignore"):
            factors = factors * data[self.scales].view(FLOAT32)[:, None]
        return Multiplicand(
            self.input, data[self.codes][:, None], None, factors, self.block if self.blocks > 1 else None
        )

    # As the argument of a function, in which vectors are the rows of a matrix

    def rows_to_a_scale(self, rows: int) -> int:
        """How many rows of a matrix share their scales."""
        block = self.recipe.block if self.recipe else (1,)
        return 1 if len(block) == 1 else rows if not block or block[-2] == -1 else block[-2]

    def argument(self, data: Arrays) -> QuantizedTensor | Array:
        """A `QuantizedTensor`, or an array of the elements' type. Without such a type, it holds codes."""
        codes = data[self.codes].copy()
        if self.recipe is None:
            return codes.view(array_type(self.element))
        rows = self.rows_to_a_scale(len(codes))
        scales = data[self.scales][::rows].copy().view(self.recipe.scale_dtype(FLOAT32))
        g = data[self.g].view(FLOAT32)[0, 0] if self.recipe.global_scale else None
        block = self.recipe.block[-2:] or "tensor"
        return QuantizedTensor.from_codes(codes, scales, self.recipe, block=block, global_scale=g)


def array_type(element: Element) -> DType:
    if isinstance(element, str):
        return float_dtype(element)
    import ml_dtypes  # slow to import

    known = {FORMATS[short]: name for name, short in ML_DTYPES_NAMES.items()}
    name = (known | {fmt: name for name, fmt in OTHER_ML_DTYPES.items()}).get(element)
    return np.dtype(np.uint8 if name is None else getattr(ml_dtypes, name))

"""The signature of a dot product: two operands, the unit that adds their products, and the result."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...accumulators import OUTPUTS, Accumulator, AccumulatorLike, get_accumulator
from ...accumulators.inputs import TF32, element_data, get_element, least_value
from ...errors import InvalidValueError, check_choice, check_flag, check_integer, refuse_options, show
from ...formats import BASIC_ROUNDINGS, FORMATS, Cast, Format
from ...multiply import choose_row
from ...recipes import Recipe
from ...records import typed_field
from ...reference.casts import code_values
from ...reference.flags import TININESS
from ...tiling import Shape
from ..signature import MAX_LANES, OPEN_LANES, Field, Signature, vector_shape
from .sides import Multiplied, Side, get_multiplied, scheme_name

if TYPE_CHECKING:
    from ..operation import Operation

INTEGER = "integer"
MAX_SUM_BITS = 1024
EXACT = Accumulator("exact", overflow="ieee", nan="quiet")  # §6.4


def _is_one_block(recipe: Recipe, lanes: int) -> bool:
    try:
        vector_shape(recipe.block, lanes)
    except InvalidValueError:
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class DotSignature(Signature):
    """`scheme` and `second` are each a `Multiplied`, and `dtype` is the type of the addend and the result.

    accumulator: one row of a unit, or None for the exact dot product of §6.4, which is rounded by `rounding`.
    sum_bits: the width of the result, if that is the integer sum of §7.11.
    output: a narrower type to which a function rounds its results afterwards.
    """

    scheme: Any = field(kw_only=False)
    second: Multiplied
    accumulator: Accumulator | None = None
    rounding: str = "ties_even"
    has_addend: bool = True
    sum_bits: int | None = None

    def __post_init__(self) -> None:
        check_choice("result type", self.dtype, OUTPUTS)
        check_choice("rounding", self.rounding, BASIC_ROUNDINGS)
        check_choice("tininess", self.tininess, TININESS)
        check_integer("lanes", self.lanes, 1, MAX_LANES)
        if self.sum_bits is not None:
            check_integer("the width of the sum", self.sum_bits, least_sum_bits(self), MAX_SUM_BITS)
        if self.accumulator is not None:
            self.row_of(self.accumulator)

    @cached_property
    def sides(self) -> tuple[Side, Side]:
        def side(name: str, scheme: Multiplied) -> Side:
            block = scheme.block[-1] if isinstance(scheme, Recipe) and scheme.block else -1
            # With no unit to say where K runs, a whole block of any shape may be one vector.
            whole = isinstance(scheme, Recipe) and not self.accumulator and _is_one_block(scheme, self.lanes)
            return Side(name, scheme, self.lanes, max(self.lanes, block) if whole or block < 0 else block)

        return side("a", self.scheme), side("b", self.second)

    def row_of(self, unit: Accumulator) -> Accumulator:
        """The row of `unit` that takes these operands, or an error."""
        one = {f.name: np.ones((1, f.lanes), f.storage) for side in self.sides for f in side.fields}
        one |= {side.g: np.full((1, 1), 0x3F800000, np.uint32) for side in self.sides}
        return choose_row(unit, self.sides[0].operand(one), self.sides[1].operand(one), self.dtype)[0]

    @property
    def unit(self) -> Accumulator:
        return self.accumulator or replace(EXACT, rounding=self.rounding)

    @property
    def has_epilogue(self) -> bool:
        return any(side.needs_epilogue for side in self.sides)

    @property
    def unit_output(self) -> str:
        """The type that the unit adds in."""
        return "float32" if self.accumulator and self.has_epilogue else self.dtype

    @cached_property
    def first_stream(self) -> int:
        """The first release had one block of each of two recipes, an addend, and an exact float32."""
        form = (self.accumulator, self.dtype, self.rounding, self.has_addend, self.sum_bits)
        blocks = all(side.recipe and _is_one_block(side.recipe, self.lanes) for side in self.sides)
        first = blocks and form == (None, "float32", "ties_even", True, None) and not self.op.callable
        return self.format_version if first else 2

    @property
    def format_version(self) -> int:
        return max(getattr(scheme, "format_version", 1) for scheme in (self.scheme, self.second))

    @property
    def is_stochastic(self) -> bool:
        return False

    def chosen_fields(self, flags: bool = False, intermediates: bool = False) -> tuple[Field, ...]:
        refuse_options("with an integer sum, which is exact", {"--flags": flags and self.sum_bits})
        return super().chosen_fields(flags, intermediates)

    @property
    def has_global(self) -> bool:
        return False

    @property
    def name(self) -> str:
        return scheme_name(self.scheme)

    @cached_property
    def shape(self) -> Shape:
        return vector_shape(self.recipe.block, self.lanes) if self.first_stream == 1 else (self.lanes,)

    def describe(self) -> str:
        words = f"{self.name} x {scheme_name(self.second)} {self.op.name}"
        if self.sum_bits:
            return f"{words}, as an integer of {self.sum_bits} bits"
        words += f" on {self.accumulator.name}" if self.accumulator else ""
        words += f" to {self.dtype}" * (self.dtype != "float32")
        words += f", {self.rounding}" * (self.rounding != "ties_even")
        return (
            words
            + ", no addend" * (not self.has_addend)
            + f", then rounded to {self.output}" * bool(self.output)
        )

    def to_data(self) -> dict[str, Any]:
        """Its part of a manifest."""
        data: dict[str, Any] = {}
        for prefix, scheme in (("", self.scheme), ("second_", self.second)):
            if isinstance(scheme, Recipe):
                data[f"{prefix}recipe"] = scheme.to_dict()
            else:
                data[f"{prefix}element"] = element_data(scheme)
        data |= {"accumulator": self.accumulator.to_dict()} if self.accumulator else {}
        data |= {"rounding": self.rounding} if self.rounding != "ties_even" else {}
        data |= {"sum_bits": self.sum_bits} if self.sum_bits else {}
        return data | ({} if self.has_addend else {"addend": False})

    @classmethod
    def from_data(cls, op: "Operation", data: dict[str, Any]) -> "DotSignature":
        """The inverse of `to_data`, with the keys that every manifest has."""

        def scheme(prefix: str) -> Multiplied:
            element = data.get(f"{prefix}element")
            if element is None:
                return Recipe.from_dict(typed_field(data, f"{prefix}recipe", dict))
            if not isinstance(element, dict) and element not in (*OUTPUTS, *FORMATS):
                raise InvalidValueError(f"its {prefix}element is {show(element)}, which is no format")
            return get_element(element)

        def row() -> Accumulator:
            fields = typed_field(data, "accumulator", dict)
            inputs, known = fields.get("inputs"), (*OUTPUTS, TF32, *FORMATS)
            names = inputs if isinstance(inputs, list) else [inputs]
            if fields.get("rows") or any(isinstance(name, str) and name not in known for name in names):
                raise InvalidValueError("its accumulator must be one row, and name only built-in formats")
            return Accumulator.from_dict(fields)

        return cls(
            scheme(""),
            op,
            typed_field(data, "dtype", str),
            typed_field(data, "lanes", int),
            second=scheme("second_"),
            accumulator=row() if "accumulator" in data else None,
            rounding=data.get("rounding", "ties_even"),
            has_addend=check_flag("addend", data.get("addend", True)),
            sum_bits=data.get("sum_bits"),
            tininess=data.get("tininess", "before"),
        )


def least_sum_bits(signature: DotSignature) -> int:
    """The width of §7.11."""
    largest = signature.lanes
    for side in signature.sides:
        if not isinstance(side.scheme, Format):
            raise InvalidValueError(
                f"an integer sum is for formats of up to 8 bits, not {scheme_name(side.scheme)}"
            )
        values = code_values(side.scheme)
        largest *= int(float(np.abs(values[np.isfinite(values)]).max()) / least_value(side.scheme))
    return largest.bit_length() + 1


def _usual_lanes(signature: DotSignature) -> int:
    """One block or one step, and enough to show promotion. A matrix product gets two of each."""
    recipes, unit, times = (
        [side.recipe for side in signature.sides],
        signature.unit,
        1 + signature.op.callable,
    )
    if signature.accumulator is None and recipes[0] and times == 1:
        return math.prod(vector_shape(recipes[0].block, None))
    blocks = [r.block[-1] if r.block and r.block[-1] > 0 else OPEN_LANES // 3 for r in recipes if r]
    whole = math.lcm(*blocks)
    least = max(
        max(whole if blocks else 32, unit.step or 1) * times, 2 * (unit.promote or 0), 64 * (times - 1)
    )
    return min(-(-least // whole) * whole, MAX_LANES)


def dot_signature(
    op: "Operation",
    scheme: object,
    *,
    second: object = None,
    lanes: int | None = None,
    accumulator: AccumulatorLike | None = None,
    output: str = "float32",
    addend: bool = True,
    sum_bits: int | None = None,
    rounding: str | None = None,
    tininess: str = "before",
) -> DotSignature:
    """The signature for a user's arguments."""
    a = get_multiplied(scheme.format if isinstance(scheme, Cast) else scheme)
    b = a if second is None else get_multiplied(second)
    is_sum = check_choice("output", output, (*OUTPUTS, INTEGER)) == INTEGER
    found = DotSignature(a, op, "float32" if is_sum else output, 1, second=b, tininess=tininess)
    if is_sum:
        refuse_options(
            "with an integer sum, which is exact", {"--accumulator": accumulator, "--rounding": rounding}
        )
        count = _usual_lanes(found) if lanes is None else lanes
        elements = [side.element for side in found.sides]
        found = replace(found, scheme=elements[0], second=elements[1], lanes=count, has_addend=False)
        return replace(found, sum_bits=least_sum_bits(found) if sum_bits is None else sum_bits)
    refuse_options("without --output integer", {"--sum-bits": sum_bits is not None})
    found = replace(found, has_addend=check_flag("addend", addend))
    if accumulator is None:
        found = replace(found, rounding="ties_even" if rounding is None else rounding)
    else:
        unit = get_accumulator(accumulator)
        row = replace(found, accumulator=EXACT, lanes=lanes or OPEN_LANES).row_of(unit)
        if rounding not in (None, row.rounding):
            row = row.replace(name=f"{row.name}+{rounding}", rounding=rounding)
        found = replace(found, accumulator=row, lanes=lanes or OPEN_LANES)
    return replace(found, lanes=_usual_lanes(found) if lanes is None else lanes)

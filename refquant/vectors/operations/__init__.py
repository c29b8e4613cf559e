"""The operations that there are vectors for. Each is the `OPERATION` of the file of its name."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

from ...accumulators import AccumulatorLike
from ...arrays import as_float_dtype
from ...errors import InvalidValueError, check_choice, check_integer, show
from ...formats import Cast, Format
from ...layout import SWIZZLE, LayoutLike, scale_layout
from ...recipes import Recipe, get_recipe, get_scheme
from ...recipes.catalog import RecipeLike, with_cast
from ...tiling import Shape
from ..operation import Operation
from ..products.sides import is_wide
from ..products.signature import INTEGER, dot_signature
from ..signature import MAX_LANES, Signature, recipe_shape

# The first that fits a scheme is its default.
_NAMES = ("encode", "decode", "quantize", "dequantize", "fake_quantize", "dot", "swizzle", "matmul")

OPERATIONS: dict[str, Operation] = {n: importlib.import_module(f".{n}", __name__).OPERATION for n in _NAMES}
_BY_ANY_NAME = {name: op for op in OPERATIONS.values() for name in (op.name, *op.aliases)}

# An observer has state, so it gets sequences of batches and not vectors. conformance/observing has those.
OBSERVE = "observe"


def observes(names: Sequence[object]) -> bool:
    """Whether a user's ops ask for the test of an observer, which goes with no other."""
    if OBSERVE in names and any(name != OBSERVE for name in names):
        raise InvalidValueError(f"op {OBSERVE} tests an observer, so it goes with no other op")
    return OBSERVE in names


def get_operation(name: str) -> Operation:
    if observes([name]):
        raise InvalidValueError(f"op {OBSERVE} has no vectors; `refquant conform` runs it")
    return _BY_ANY_NAME[check_choice("op", name, [*_BY_ANY_NAME, OBSERVE])]


def operations_of(scheme: Format | Cast | Recipe) -> list[Operation]:
    """The operations that fit a scheme, its default first."""
    return [op for op in OPERATIONS.values() if op.fits(scheme)]


def choose_operation(
    scheme: object, op: str | None, accumulator: object = None, calls: bool = False
) -> Operation:
    """The op that was named, or else the scheme's default. `calls`: it is for a function under test."""
    if op is not None:
        return get_operation(op)
    if is_wide(scheme) or accumulator is not None:
        return OPERATIONS["matmul" if calls else "dot"]
    return operations_of(scheme if isinstance(scheme, Cast) else get_scheme(scheme))[0]  # type: ignore[arg-type]


def make_signature(
    scheme: RecipeLike | Format | Cast,
    *,
    op: str | None = None,
    dtype: object = "float32",
    lanes: int | None = None,
    second: object = None,
    accumulator: AccumulatorLike | None = None,
    output: str | None = None,
    addend: bool = True,
    sum_bits: int | None = None,
    random_width: int | None = None,
    tininess: str = "before",
    matrix: Shape | None = None,
    layout: LayoutLike | None = None,
    **cast: Any,
) -> Signature:
    """The signature for a user's arguments. `cast` is as for `with_cast`."""
    operation, name = choose_operation(scheme, op, accumulator), as_float_dtype(dtype, "the input type").name
    if layout is not None and not operation.matrices:
        raise operation.lacks("use for a layout")
    placed = None if layout is None else scale_layout(layout)
    placed = None if placed is None or placed.is_like(scale_layout(SWIZZLE)) else placed
    product: dict[str, Any] = {"second": second, "accumulator": accumulator, "output": output}
    product |= {"sum_bits": sum_bits}
    if operation.multiplies:
        rounding = cast.pop("rounding", None)
        for key, value in (cast | {"random_width": random_width, "a shape": matrix}).items():
            if value is not None:
                raise InvalidValueError(f"{key} would have no effect on op {operation.name}")
        product |= {"output": output or name, "addend": addend, "rounding": rounding, "tininess": tininess}
        return dot_signature(operation, scheme, lanes=lanes, **product)
    for key, value in (product | {"no_addend": None if addend is True else addend}).items():
        if value is not None:
            raise operation.lacks(
                "use for a second recipe" if key == "second" else f"use for --{key.replace('_', '-')}"
            )
    if is_wide(scheme):
        raise InvalidValueError(f"{scheme} is a scheme for the ops dot and matmul only, and not for {op}")
    found = with_cast(scheme, **cast)
    if (options := [name for name, value in cast.items() if value is not None]) and not operation.rounds:
        raise InvalidValueError(f"{' and '.join(options)} would have no effect on op {op}")
    if operation.matrices:
        matrix = matrix or operation.matrices[0]
        if lanes is not None or len(matrix) != 2 or min(matrix) < 1:
            raise InvalidValueError(f"op {op} takes the shape of a matrix, as in --shape 130,5, and no lanes")
        lanes = check_integer(f"the size of a matrix of {show(matrix)}", math.prod(matrix), 1, MAX_LANES)
    elif matrix is not None:
        raise operation.lacks("use for a shape")
    elif isinstance(found, Recipe):
        lanes = math.prod(recipe_shape(found, None)) if lanes is None else lanes
    count = 1 if lanes is None else check_integer("lanes", lanes, 1, MAX_LANES)
    return Signature(found, operation, name, count, random_width, tininess, matrix=matrix, layout=placed)


def output_names() -> list[str]:
    """The name of every result and extra that any operation has."""
    examples = [
        make_signature("nvfp4" if op.takes_recipe is not False else "e4m3", op=op.name, dtype=op.dtypes[0])
        for op in OPERATIONS.values()
    ]
    examples.append(make_signature("e4m3", op="dot", output=INTEGER))
    every_stage = {"scale_input": ["hi - lo", "m"], "error": "x - q", "transform": "++"}
    examples.append(make_signature(get_recipe("uint4_g128").replace(**every_stage)))
    fields = [f for s in examples for f in s.results] + [f for s in examples for f in s.extras]
    return list(dict.fromkeys(field.name for field in fields))

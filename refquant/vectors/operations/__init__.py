"""The operations that there are vectors for. Each is the `OPERATION` of the file of its name."""

import dataclasses
import importlib
import math
from typing import Any

from ...arrays import as_float_dtype
from ...errors import InvalidValueError, check_choice, check_integer, show
from ...formats import Cast, Format
from ...recipes import Recipe, get_recipe, get_scheme
from ...recipes.catalog import RecipeLike
from ...tiling import Shape
from ..operation import Operation
from ..signature import MAX_LANES, Signature, vector_shape

# The first that fits a scheme is its default.
_NAMES = ("encode", "decode", "quantize", "dequantize", "fake_quantize", "dot", "swizzle")

OPERATIONS: dict[str, Operation] = {n: importlib.import_module(f".{n}", __name__).OPERATION for n in _NAMES}
_BY_ANY_NAME = {name: op for op in OPERATIONS.values() for name in (op.name, *op.aliases)}


def get_operation(name: str) -> Operation:
    return _BY_ANY_NAME[check_choice("op", name, _BY_ANY_NAME)]


def operations_of(scheme: Format | Cast | Recipe) -> list[Operation]:
    """The operations that fit a scheme, its default first."""
    return [op for op in OPERATIONS.values() if op.fits(scheme)]


def with_cast(scheme: RecipeLike | Format | Cast, **given: Any) -> Cast | Recipe:
    """A scheme under a user's `rounding`, `saturate` and `nan`. Those that are None stay as they are."""
    found = scheme if isinstance(scheme, Cast) else get_scheme(scheme)
    options = {name: value for name, value in given.items() if value is not None}
    if not isinstance(found, Recipe):
        return dataclasses.replace(found if isinstance(found, Cast) else Cast(found), **options)
    if "nan" in options:
        raise InvalidValueError(f"nan={show(options['nan'])} has no use with a recipe, as §3.3 applies")
    return found.with_cast(**options)


def make_signature(
    scheme: RecipeLike | Format | Cast,
    *,
    op: str | None = None,
    dtype: object = "float32",
    lanes: int | None = None,
    second: RecipeLike | None = None,
    random_width: int | None = None,
    tininess: str = "before",
    matrix: Shape | None = None,
    **cast: Any,
) -> Signature:
    """The signature for a user's arguments. `cast` is as for `with_cast`."""
    found = with_cast(scheme, **cast)
    operation = operations_of(found)[0] if op is None else get_operation(op)
    if (options := [name for name, value in cast.items() if value is not None]) and not operation.rounds:
        raise InvalidValueError(f"{' and '.join(options)} would have no effect on op {op}")
    other = None if second is None else get_recipe(second)
    if operation.matrices:
        matrix = matrix or operation.matrices[0]
        if lanes is not None or len(matrix) != 2 or min(matrix) < 1:
            raise InvalidValueError(f"op {op} takes the shape of a matrix, as in --shape 130,5, and no lanes")
        lanes = check_integer(f"the size of a matrix of {show(matrix)}", math.prod(matrix), 1, MAX_LANES)
    elif matrix is not None:
        raise operation.lacks("use for a shape")
    elif isinstance(found, Recipe):
        lanes = math.prod(vector_shape(found.block, None)) if lanes is None else lanes
        other = other or (found if operation.takes_second else None)
    count = 1 if lanes is None else check_integer("lanes", lanes, 1, MAX_LANES)
    name = as_float_dtype(dtype, "the input type").name
    return Signature(found, operation, name, count, other, random_width, tininess, matrix=matrix)


def output_names() -> list[str]:
    """The name of every result and extra that any operation has."""
    examples = [
        make_signature("nvfp4" if op.takes_recipe is not False else "e4m3", op=op.name, dtype=op.dtypes[0])
        for op in OPERATIONS.values()
    ]
    fields = [f for s in examples for f in s.results] + [f for s in examples for f in s.extras]
    return list(dict.fromkeys(field.name for field in fields))

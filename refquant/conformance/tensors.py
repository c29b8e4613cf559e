"""A batch as the tensors that a function is called with, and that function's results as a batch's fields."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import as_array, as_codes, to_host
from ..errors import RefquantError, show
from ..floats import FLOAT32, Array, DType, bits_of
from ..formats import Format
from ..quantized import as_scalar
from ..tiling import Shape
from ..vectors.batch import Batch
from ..vectors.subject import Subject


class TargetFailure(Exception):
    """The target did something other than answer. After a `fatal` failure it is not asked again."""

    def __init__(self, message: str, fatal: bool = False) -> None:
        super().__init__(message, fatal)
        self.message, self.fatal = message, fatal


@dataclass(frozen=True)
class _Grid:
    """`down` x `across` blocks, in the order of the vectors. Several in a row show faults of indexing."""

    down: int
    across: int
    block: Shape

    @property
    def shape(self) -> Shape:
        if len(self.block) == 1:
            return (self.down, self.across * self.block[0])
        return (self.down * self.block[0], *self.block[1:-1], self.across * self.block[-1])

    @property
    def scale_shape(self) -> Shape:
        return (self.down, *(1,) * (len(self.block) - 2), self.across)

    def tensor(self, lanes: Array) -> Array:
        rows = lanes.reshape(self.down, self.across, -1, self.block[-1])
        return rows.swapaxes(1, 2).copy().reshape(self.shape)

    def lanes(self, tensor: Array) -> Array:
        rows = tensor.reshape(self.down, -1, self.across, self.block[-1])
        return rows.swapaxes(1, 2).reshape(self.down * self.across, -1)


def _grid(subject: Subject, count: int) -> _Grid:
    full = subject.shape == subject.recipe.block
    across = next(n for n in (4, 3, 5, 2, 1) if count % n == 0) if full else 1
    return _Grid(count // across, across, subject.shape)


def _result(value: object, name: str, kind: Format | DType, shape: Shape) -> Array:
    """One result as bit patterns, if it has the type and shape that it must have."""
    try:
        array = to_host(as_codes(value, kind, name) if isinstance(kind, Format) else as_array(value, name))
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong dtype or code: {error}") from None
    if not isinstance(kind, Format) and array.dtype != kind:
        raise TargetFailure(f"returned a wrong dtype: {name} must be {kind}, not {array.dtype}")
    if array.shape != shape and not (array.size == 1 == math.prod(shape)):
        raise TargetFailure(f"returned a wrong shape: {name} must be {shape}, not {array.shape}")
    return bits_of(np.array(array).reshape(shape))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    copies = [argument.copy() for argument in arguments]
    try:
        result = function(*copies)
    except (Exception, SystemExit) as error:
        raise TargetFailure(f"raised {type(error).__name__}: {str(error)[:300]}") from None
    for copy, argument in zip(copies, arguments, strict=True):
        if copy.shape != argument.shape or copy.tobytes() != argument.tobytes():
            raise TargetFailure("changed its input")
    return result


def _quantize(function: Callable[..., Any], batch: Batch) -> dict[str, Array]:
    subject, grid = batch.subject, _grid(batch.subject, len(batch))
    recipe = subject.recipe
    result = _call(function, grid.tensor(batch.typed("input")))
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        raise TargetFailure(f"returned {show(result)}, not (codes, scales) or (codes, scales, global_scale)")
    found = {
        "codes": grid.lanes(_result(result[0], "codes", recipe.element, grid.shape)),
        "scales": _result(result[1], "scales", recipe.scale_format or FLOAT32, grid.scale_shape).reshape(
            -1, 1
        ),
    }
    if len(result) == 3 and result[2] is not None:
        if not subject.has_global:
            raise TargetFailure(f"returned a global scale, but {show(recipe.name)} has none")
        try:
            found["global"] = bits_of(np.full((len(batch), 1), as_scalar(result[2], "global_scale")))
        except RefquantError as error:
            raise TargetFailure(f"returned a wrong shape or dtype: {error}") from None
    return found


def _dequantize(function: Callable[..., Any], batch: Batch) -> dict[str, Array]:
    subject, grid = batch.subject, _grid(batch.subject, len(batch))
    arguments = [grid.tensor(batch.data["codes"]), batch.typed("scales").reshape(grid.scale_shape)]
    if subject.has_global:
        arguments.append(batch.typed("global")[0, 0])
    values = _result(_call(function, *arguments), "values", subject.float_dtype, grid.shape)
    return {"values": grid.lanes(values)}


def answer(function: Callable[..., Any], batch: Batch) -> dict[str, Array]:
    """What `function` gives for a batch, as unsigned patterns. docs/conformance.md has the conventions."""
    subject = batch.subject
    if subject.op in ("encode", "decode"):
        (operand,), (result,) = subject.operands, subject.results
        given = batch.typed(operand.name).ravel()
        assert result.kind is not None
        return {result.name: _result(_call(function, given), result.name, result.kind, given.shape)}
    run = _quantize if subject.op == "quantize" else _dequantize
    if subject.stacks:
        return run(function, batch)
    each = [run(function, batch.take(slice(row, row + 1))) for row in range(len(batch))]
    return {
        name: np.concatenate([one[name] for one in each]) for name in each[0] if all(name in o for o in each)
    }

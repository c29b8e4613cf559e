"""A batch as the tensors that a function is called with, and that function's results as a batch's fields."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import as_array, as_codes, to_host
from ..compare.answers import TargetFailure
from ..errors import RefquantError, show
from ..floats import FLOAT32, FLOAT_DTYPES, Array, DType, bits_of
from ..formats import Format
from ..quantized import as_scalar
from ..tiling import Shape, without_ones
from ..vectors.batch import Batch
from ..vectors.signature import Subject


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
    """As nearly square as `count` allows, so that both rows and columns are many."""
    across = 1
    if subject.shape == subject.recipe.block:
        across = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    return _Grid(count // across, across, subject.shape)


def _codes(array: Array, name: str, fmt: Format) -> Array:
    if fmt.is_integer and fmt.signed and array.dtype.kind == "i":
        # An integer format's code is its number in two's complement (§1.5).
        negative = (array < 0) & (array >= -fmt.sign_bit)
        array = np.where(negative, array.astype(np.int64) + 2**fmt.bits, array)
    try:
        return as_codes(array, fmt, name)
    except RefquantError as error:
        hint = "; return bit patterns, not their values" if array.dtype.name in FLOAT_DTYPES else ""
        raise TargetFailure(f"returned a wrong dtype or code: {error}{hint}") from None


def _floats(array: Array, name: str, dtype: DType, untyped: bool) -> Array:
    """`untyped` numbers are Python's own, which can only be float64. They must fit `dtype` exactly."""
    if untyped and array.dtype == np.float64:
        with np.errstate(all="ignore"):
            narrowed = array.astype(dtype)
        if np.array_equal(narrowed.astype(np.float64), array, equal_nan=True):
            return narrowed
    if array.dtype != dtype:
        raise TargetFailure(f"returned a wrong dtype: {name} must be {dtype}, not {array.dtype}")
    return array


def _check_shape(name: str, found: Shape, wanted: Shape) -> None:
    if name == "scales" or math.prod(wanted) == 1:
        fits = without_ones(found) == without_ones(wanted)
    else:
        fits = found == wanted
    if not fits:
        short = name == "codes" and math.prod(found) < math.prod(wanted)
        hint = "; codes come first, and unpacked" if short else ""
        raise TargetFailure(f"returned a wrong shape: {name} must be {wanted}, not {found}{hint}")


def _result(value: object, name: str, kind: Format | DType, shape: Shape) -> Array:
    """One result as bit patterns, if it has the type and shape that it must have."""
    try:
        array = to_host(as_array(value, name))
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong dtype or code: {error}") from None
    _check_shape(name, array.shape, shape)
    if isinstance(kind, Format):
        array = _codes(array, name, kind)
    else:
        array = _floats(array, name, kind, untyped=not hasattr(value, "dtype"))
    return bits_of(np.array(array).reshape(shape))


def _place(error: BaseException) -> str:
    """The last line that ran in the called function's own file."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f", at {Path(own[-1].filename).name} line {own[-1].lineno}" if own else ""


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    copies = [argument.copy() for argument in arguments]
    try:
        result = function(*copies)
    except (Exception, SystemExit) as error:
        raise TargetFailure(f"raised {type(error).__name__}: {str(error)[:300]}{_place(error)}") from None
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
    codes = _result(result[0], "codes", recipe.element, grid.shape)
    scales = _result(result[1], "scales", recipe.scale_format or FLOAT32, grid.scale_shape)
    found = {"codes": grid.lanes(codes), "scales": scales.reshape(-1, 1)}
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

"""A batch as the tensors that a function is called with, and that function's results as a batch's fields."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import as_array, as_codes, to_host
from ..compare.verdicts import TargetFailure
from ..errors import RefquantError, show
from ..floats import FLOAT_TYPES, Array, Arrays, DType, bits_of
from ..formats import Format
from ..quantized import as_scalar
from ..tiling import Shape, without_ones
from ..vectors.batch import Batch
from ..vectors.signature import Field, Signature


@dataclass(frozen=True)
class _Grid:
    """`down` x `across` blocks, in the order of the vectors. Several in a row show faults of indexing."""

    down: int
    across: int
    block: Shape | None  # None for a cast, whose arrays are flat

    def shape(self, field: Field) -> Shape:
        if self.block is None:
            return (self.down * field.lanes,)
        block = self.block if field.per == "element" else (1,) * len(self.block)
        return (self.down * (block[0] if len(block) > 1 else 1), *block[1:-1], self.across * block[-1])

    def tensor(self, field: Field, lanes: Array) -> Any:
        """A field of the batch as the function takes it."""
        if field.per == "tensor":
            return lanes[0, 0]
        if self.block and field.per == "element":
            lanes = lanes.reshape(self.down, self.across, -1, self.block[-1]).swapaxes(1, 2)
        return lanes.reshape(self.shape(field))

    def lanes(self, field: Field, tensor: Array) -> Array:
        """The inverse of `tensor`."""
        if self.block and field.per == "element":
            tensor = tensor.reshape(self.down, -1, self.across, self.block[-1]).swapaxes(1, 2)
        return tensor.reshape(self.down * self.across, -1)


def _grid(signature: Signature, count: int) -> _Grid:
    """As nearly square as `count` allows, so that both rows and columns are many."""
    across = 1
    if not signature.is_cast and signature.shape == signature.recipe.block:
        across = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    return _Grid(count // across, across, None if signature.is_cast else signature.shape)


def _codes(array: Array, name: str, fmt: Format) -> Array:
    if fmt.is_integer and fmt.signed and array.dtype.kind == "i":
        # An integer format's code is its number in two's complement (§1.5).
        negative = (array < 0) & (array >= -fmt.sign_bit)
        array = np.where(negative, array.astype(np.int64) + 2**fmt.bits, array)
    try:
        return as_codes(array, fmt, name)
    except RefquantError as error:
        hint = "; return bit patterns, not their values" if array.dtype.name in FLOAT_TYPES else ""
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


def _check_shape(field: Field, found: Shape, wanted: Shape) -> None:
    name = field.name
    if field.per == "block" or math.prod(wanted) == 1:
        fits = without_ones(found) == without_ones(wanted)
    else:
        fits = found == wanted
    if not fits:
        short = name == "codes" and math.prod(found) < math.prod(wanted)
        hint = "; codes come first, and unpacked" if short else ""
        raise TargetFailure(f"returned a wrong shape: {name} must be {wanted}, not {found}{hint}")


def _result(value: object, field: Field, shape: Shape) -> Array:
    """One result as bit patterns, if it has the type and shape that it must have."""
    name, kind = field.name, field.storage if field.kind is None else field.kind
    try:
        array = to_host(as_array(value, name))
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong dtype or code: {error}") from None
    _check_shape(field, array.shape, shape)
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


def _global_scale(value: object, batch: Batch) -> Array:
    if not batch.signature.has_global:
        raise TargetFailure(f"returned a global scale, but {show(batch.signature.name)} has none")
    try:
        return bits_of(np.full((len(batch), 1), as_scalar(value, "global_scale")))
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong shape or dtype: {error}") from None


def answer(function: Callable[..., Any], batch: Batch) -> Arrays:
    """What `function` gives for a batch, as unsigned patterns. docs/conformance.md has the conventions."""
    signature, op, wanted = batch.signature, batch.signature.op, batch.signature.results
    if not signature.stacks and len(batch) > 1:
        each = [answer(function, batch.take(slice(row, row + 1))) for row in range(len(batch))]
        return {k: np.concatenate([one[k] for one in each]) for k in each[0] if all(k in one for one in each)}
    grid, most = _grid(signature, len(batch)), len(wanted) + op.may_return_global
    result = _call(function, *(grid.tensor(f, batch.typed(f.name)) for f in op.arguments(signature)))
    values = [result] if most == 1 else result
    if not isinstance(values, tuple | list) or not len(wanted) <= len(values) <= most:
        names = ", ".join(field.name for field in wanted)
        raise TargetFailure(
            f"returned {show(result)}, not ({names})" + f" or ({names}, global_scale)" * op.may_return_global
        )
    found = {
        f.name: grid.lanes(f, _result(value, f, grid.shape(f)))
        for f, value in zip(wanted, values, strict=False)
    }
    if len(values) > len(wanted) and values[-1] is not None:
        found["global"] = _global_scale(values[-1], batch)
    return found

"""Calling a function that multiplies matrices, as f(a, b, c) or f(a, b). docs/matrix-units.md has the forms.

Vectors go in as the rows of a and b, and come back on the result's diagonal. matrices.py tests the rest.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compare.verdicts import TargetFailure
from ..floats import Array, Arrays, bits_of, float_name
from ..quantized import QuantizedTensor
from ..vectors.batch import Batch
from ..vectors.cases import measured_tags
from ..vectors.products.sides import Side
from ..vectors.products.signature import DotSignature
from ..vectors.stream import batches
from .calling import VIEWS, Convention, as_torch, call_guarded, kinds_of_array
from .results import as_patterns, host_array

CALL_ROWS = 16  # libraries want M and N to be multiples of this


@dataclass(frozen=True, eq=False)
class GemmCall:
    """rows: the operands' fields, row by row. c: [M, N] patterns. view: a key of VIEWS."""

    signature: DotSignature
    rows: Arrays
    c: Array
    view: str = ""


def share_scales(side: Side, data: Arrays, rows: int) -> Arrays:
    """The side's scales as its blocks need them in matrices of so many rows, if they span several."""
    if (height := side.rows_to_a_scale(rows)) == 1:
        return {}
    index = np.arange(len(data[side.scales]))
    return {side.scales: data[side.scales][index - index % rows % height]}


def prepared(batch: Batch) -> Batch:
    """The batch as `answer` can put it to a function."""
    signature = batch.signature
    assert isinstance(signature, DotSignature)
    shared = {k: v for side in signature.sides for k, v in share_scales(side, batch.data, CALL_ROWS).items()}
    if not shared:
        return batch
    found = batch.with_operands({f.name: batch.data[f.name] for f in signature.operands} | shared)
    aimed = batch.tags & ~measured_tags(
        signature, {f.name: batch.data[f.name] for f in signature.operands}, None
    )
    return dataclasses.replace(found, numbers=batch.numbers, tags=found.tags | aimed)


def _arguments(call: GemmCall, arrays: str) -> list[Any]:
    signature = call.signature
    given = [side.argument(call.rows) for side in signature.sides]
    given += [call.c.copy().view(signature.float_dtype)] * signature.has_addend

    def placed(x: QuantizedTensor | Array) -> Any:
        if isinstance(x, QuantizedTensor):
            views = {name: VIEWS[call.view](getattr(x, name)) for name in ("data", "scales") if call.view}
            return dataclasses.replace(x, **views)  # type: ignore[arg-type]
        array = VIEWS[call.view](x) if call.view else x
        return as_torch(array, arrays) if arrays.startswith("torch") else array

    return list(map(placed, given))


def _result(function: Callable[..., Any], call: GemmCall, arrays: str) -> Array:
    """c may be written to, as a GEMM that accumulates in place does."""

    def contents() -> list[bytes]:
        parts = ((x.data, x.scales) if isinstance(x, QuantizedTensor) else (x,) for x in arguments[:2])
        return [host_array(array, "an argument").tobytes() for part in parts for array in part]

    arguments = _arguments(call, arrays)
    before = contents()
    result = host_array(call_guarded(function, arguments), "the result")
    if contents() != before:
        raise TargetFailure("changed its input")
    if result.shape != call.c.shape:
        raise TargetFailure(f"returned a wrong shape: the result must be {call.c.shape}, not {result.shape}")
    return result


def multiply(function: Callable[..., Any], call: GemmCall, convention: Convention) -> Array:
    """The bits of the [M, N] that `function` gives."""
    result = _result(function, call, convention.arrays)
    return as_patterns(result, call.signature.results[0], untyped=False)[0].copy()


def _calls(batch: Batch) -> Iterator[GemmCall]:
    signature = batch.signature
    assert isinstance(signature, DotSignature)
    for start in range(0, len(batch), CALL_ROWS):
        rows = np.minimum(np.arange(start, start + CALL_ROWS), len(batch) - 1)
        c = np.zeros((CALL_ROWS, CALL_ROWS), bits_of(np.empty(0, signature.float_dtype)).dtype)
        if signature.has_addend:
            np.fill_diagonal(c, batch.data["addend"][rows, 0])
        yield GemmCall(signature, {name: array[rows] for name, array in batch.data.items()}, c)


def answer(function: Callable[..., Any], batch: Batch, convention: Convention) -> Arrays:
    diagonals = [multiply(function, call, convention).diagonal() for call in _calls(batch)]
    return {"values": np.concatenate(diagonals)[: len(batch), None]}


def _takes_addend(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None, None, None)
    except TypeError:
        return False
    except ValueError:  # a compiled function may not say
        pass
    return True


def find_convention(
    function: Callable[..., Any], signature: DotSignature, given: Convention
) -> tuple[DotSignature, Convention]:
    """Whether the function takes c, which arrays it takes, and whether it narrows a float32 result."""
    signature = dataclasses.replace(signature, has_addend=signature.has_addend and _takes_addend(function))
    call, likeliest = next(_calls(prepared(next(batches(signature, "smoke"))))), None
    for arrays in kinds_of_array(given.arrays):
        convention = dataclasses.replace(given, arrays=arrays)
        try:
            dtype = _result(function, call, arrays).dtype
        except TargetFailure as failure:
            likeliest = likeliest or (None if "ndarray" in failure.message else convention)
            continue
        narrows = signature.dtype == "float32" and float_name(dtype) in ("bfloat16", "float16")
        return dataclasses.replace(signature, output=dtype.name if narrows else None), convention
    return signature, likeliest or given

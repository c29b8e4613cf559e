"""The public functions of this package."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import as_floats, to_host
from ..errors import InvalidTypeError, InvalidValueError, check_flag, show
from ..floats import Array, require_ieee_arithmetic, widen
from ..formats import Format
from ..quantized import QuantizedTensor
from ..recipes.catalog import RecipeLike
from ..reference import dot
from ..vectors.batch import Batch
from ..vectors.signature import Field, make_subject
from ..vectors.stream import batches
from ..vectors.tags import tag_names
from .hex import hex_strings


def _vectors(
    batch: Batch, fields: tuple[Field, ...], reverse: bool, packed: bool
) -> Iterator[dict[str, Any]]:
    data = batch.with_fields(fields).data
    columns: dict[str, list[Any]] = {}
    for field in fields:
        patterns = data[field.name][:, ::-1] if reverse else data[field.name]
        if packed or field.lanes == 1:
            columns[field.name] = [int(word, 16) for word in hex_strings(patterns, field)]
        else:
            columns[field.name] = patterns.tolist()
    for row, mask in enumerate(batch.tags.tolist()):
        values = {name: column[row] for name, column in columns.items()}
        yield {"id": batch.id(row), "tags": tag_names(mask), **values}


def golden_vectors(
    scheme: RecipeLike | Format,
    *,
    op: str | None = None,
    dtype: object = "float32",
    level: str = "standard",
    seed: int = 0,
    count: int | None = None,
    lanes: int | None = None,
    rounding: str | None = None,
    saturate: bool | None = None,
    nan: str | None = None,
    second: RecipeLike | None = None,
    flags: bool = False,
    intermediates: bool = False,
    reverse_lanes: bool = False,
    packed: bool = True,
) -> Iterator[dict[str, Any]]:
    """The vectors that `refquant vectors` writes, each as a dict of plain Python values.

    Its keys are "id", "tags" and the names of the hex files, such as "input", "global", "codes" and "scales".
    A field is one int with lane 0 in the lowest bits or, with `packed=False`, a list with an int for each
    lane. `dtype` is the command's `--input`, and the other options have the command's names.
    """
    subject = make_subject(
        scheme, op=op, dtype=dtype, lanes=lanes, rounding=rounding, saturate=saturate, nan=nan, second=second
    )
    fields = subject.chosen_fields(check_flag("flags", flags), check_flag("intermediates", intermediates))
    layout = check_flag("reverse_lanes", reverse_lanes), check_flag("packed", packed)
    stream = batches(subject, level, seed, count=count)
    return (vector for batch in stream for vector in _vectors(batch, fields, *layout))


def _result_shape(a: QuantizedTensor, b: QuantizedTensor) -> tuple[int, ...]:
    for name, q in (("a", a), ("b", b)):
        if not isinstance(q, QuantizedTensor):
            raise InvalidTypeError(f"{name} must be a QuantizedTensor, not {show(q)}")
    try:
        if len(a.shape) >= 2 and len(b.shape) >= 2 and a.shape[-1] == b.shape[-1]:
            return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])
    except ValueError:
        pass
    raise InvalidValueError(
        f"a and b must have shapes [..., M, K] and [..., N, K], not {a.shape} and {b.shape}"
    )


def exact_dot(a: QuantizedTensor, b: QuantizedTensor, addend: object = None) -> Array:
    """float32 [..., M, N] from quantized [..., M, K] and [..., N, K], summed exactly and rounded once (§6.4).

    The operands may have different recipes and blocks, and their leading axes broadcast. `addend` is taken
    as float32, broadcasts to the result, and joins the sum before the rounding. An exact zero is +0.
    """
    shape = _result_shape(a, b)
    require_ieee_arithmetic()
    extra = widen(to_host(as_floats(0.0 if addend is None else addend, "addend")))
    try:
        extra = np.broadcast_to(extra, shape)
    except ValueError:
        raise InvalidValueError(f"addend has shape {extra.shape}, but the result has {shape}") from None
    return dot.dot(dot.Operand.of(a.to_host()), dot.Operand.of(b.to_host()), extra)

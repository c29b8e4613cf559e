"""The vectors of a golden set, as Python values."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..accumulators import AccumulatorLike
from ..errors import InvalidValueError, check_flag
from ..files.dtypes import check_shape
from ..formats import Format
from ..layout import LayoutLike
from ..recipes.catalog import RecipeLike
from ..vectors.batch import Batch
from ..vectors.operations import make_signature
from ..vectors.signature import Field, Signature
from ..vectors.stream import STREAM, batches
from .exports import as_dicts
from .hex import hex_strings


def golden_signature(scheme: RecipeLike | Format, **options: Any) -> Signature:
    """`make_signature`, for vectors that must each have one right answer."""
    signature = make_signature(scheme, **options)
    if signature.draws_its_own:
        raise InvalidValueError(
            "vectors for stochastic rounding need the width of their random operand: give --random-width"
        )
    return signature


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
    return as_dicts(batch, columns)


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
    second: RecipeLike | Format | None = None,
    accumulator: AccumulatorLike | None = None,
    output: str | None = None,
    sum_bits: int | None = None,
    addend: bool = True,
    flags: bool = False,
    intermediates: bool = False,
    reverse_lanes: bool = False,
    packed: bool = True,
    stream: int = STREAM,
    exclude_tags: Sequence[str] = (),
    tininess: str = "before",
    random_width: int | None = None,
    shape: Sequence[int] | None = None,
    layout: LayoutLike | None = None,
) -> Iterator[dict[str, Any]]:
    """The vectors that `refquant vectors` writes, each as a dict of plain Python values.

    Its keys are "id", "tags" and the names of the hex files, such as "input", "global", "codes" and "scales".
    A field is one int with lane 0 in the lowest bits or, with `packed=False`, a list with an int for each
    lane. `dtype` is the command's `--input` and `exclude_tags` its `--exclude-tag`. The other options have
    the command's names.
    """
    options: dict[str, Any] = {"rounding": rounding, "saturate": saturate, "nan": nan, "tininess": tininess}
    options |= {"random_width": random_width, "accumulator": accumulator, "output": output}
    options |= {"sum_bits": sum_bits, "addend": addend, "layout": layout}
    options["matrix"] = None if shape is None else check_shape(shape, "shape")
    signature = golden_signature(scheme, op=op, dtype=dtype, lanes=lanes, second=second, **options)
    fields = signature.chosen_fields(check_flag("flags", flags), check_flag("intermediates", intermediates))
    form = check_flag("reverse_lanes", reverse_lanes), check_flag("packed", packed)
    found = batches(signature, level, seed, count=count, stream=stream, exclude=exclude_tags)
    return (vector for batch in found for vector in _vectors(batch, fields, *form))

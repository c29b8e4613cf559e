"""The stand-alone C model of a scheme, with reference vectors for its self-test."""

import numpy as np

from ..floats import Array
from ..formats import Cast
from ..recipes import Recipe
from ..registry import c_model_renderer
from ..vectors.batch import Batch
from ..vectors.patterns import thin
from ..vectors.signature import Subject, make_subject
from ..vectors.stream import batches

# A block's shape is no part of its arithmetic, so short blocks test any recipe and keep the file small.
_LANES = 8
_BLOCKS = 192
_CASTS = 1024
_ONE = np.float32(1)


def _column(batch: Batch, name: str) -> Array:
    """A field's bit patterns. Without a global scale, A and g are given as 1."""
    if name in batch.data:
        return batch.data[name]
    value = batch.amax if name == "tensor_amax" and batch.amax is not None else _ONE
    return np.full((len(batch), 1), value, np.float32).view(np.uint32)


def _table(subject: Subject, columns: tuple[str, ...], limit: int) -> Array:
    """At most `limit` vectors from all over the smoke set, one a row."""
    stream = batches(subject, "smoke")
    rows = np.vstack([np.hstack([_column(batch, name) for name in columns]) for batch in stream])
    return rows[thin(len(rows), limit)]


def _tests(scheme: Cast | Recipe, dtype: str) -> dict[str, Array]:
    if isinstance(scheme, Cast):
        return {
            "encode": _table(make_subject(scheme, dtype=dtype), ("input", "codes"), _CASTS),
            "decode": _table(make_subject(scheme, op="decode"), ("codes", "values"), _CASTS),
        }
    short = scheme.replace(block=_LANES)
    forward, back = (make_subject(short, op=op, dtype=dtype) for op in ("quantize", "dequantize"))
    return {
        "quantize": _table(forward, ("tensor_amax", "global", "scales", "input", "codes"), _BLOCKS),
        "dequantize": _table(back, ("global", "scales", "codes", "values"), _BLOCKS),
    }


def c_model_files(scheme: Cast | Recipe, dtype: str) -> dict[str, str]:
    """model.c and model.svh, by name. `dtype` is the type of the input, and of dequantized values."""
    subject = make_subject(scheme, dtype=dtype, lanes=1)
    return c_model_renderer()(subject.scheme, subject.float_dtype, _tests(subject.scheme, subject.dtype))

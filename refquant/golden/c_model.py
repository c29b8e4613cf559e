"""The stand-alone C model of a scheme, with reference vectors for its self-test."""

import numpy as np

from refquant_backends.kernels.model.schemes import render_model
from refquant_backends.kernels.selfcheck import transform_cases

from ..floats import Array, bits_of
from ..recipes import Recipe
from ..tiling import WHOLE_TENSOR
from ..vectors.batch import Batch
from ..vectors.operations import make_signature, operations_of
from ..vectors.patterns import thin
from ..vectors.products.signature import DotSignature
from ..vectors.signature import Signature
from ..vectors.stream import batches
from .dot_model import dot_model_files
from .exports import quoted

# A block's shape is no part of its arithmetic, so short blocks test any recipe and keep the file small.
_LANES = 8
_BLOCKS, _CASTS = 192, 1024
_ONE = np.float32(1)


def _column(batch: Batch, name: str) -> Array:
    """A field's bit patterns. Without a global scale, A and g are given as 1."""
    if name in batch.data:
        return batch.data[name]
    value = batch.amax if name == "tensor_amax" and batch.amax is not None else _ONE
    return np.full((len(batch), 1), value, np.float32).view(np.uint32)


def _table(signature: Signature, columns: tuple[str, ...]) -> Array:
    """Vectors from all over the smoke set of the earliest stream that has one, one a row."""
    stream = batches(signature, "smoke", stream=1 if signature.format_version == 1 else 2)
    rows = np.vstack([np.hstack([_column(batch, name) for name in columns]) for batch in stream])
    return rows[thin(len(rows), _CASTS if signature.is_cast else _BLOCKS)]


def c_model_files(signature: Signature) -> dict[str, str]:
    """model.c and model.svh, by name. They hold every op that shares this one's interface."""
    scheme, text, tests = signature.scheme, signature.op.c_text, {}
    if text is not None and isinstance(signature, DotSignature):
        return dot_model_files(signature, text.interface)
    if text is None or scheme.rounding == "stochastic":
        raise signature.op.lacks("C model" + " for stochastic rounding" * (text is not None))
    short = scheme
    last: tuple[str, ...] = ()
    if isinstance(
        scheme, Recipe
    ):  # the model takes any A and g, and has a function of its own for a transform
        short = scheme.replace(block=_LANES, global_block=WHOLE_TENSOR, transform=None)
        last = ("zero_points",) * bool(scheme.zero_point)
        if scheme.transform:
            tests["transform"] = bits_of(np.hstack(transform_cases(scheme.transform, signature.float_dtype)))
    for op in operations_of(scheme):
        if op.c_text and op.c_text.interface == text.interface:
            dtype = signature.dtype if signature.dtype in op.dtypes else op.dtypes[0]
            tests[op.name] = _table(make_signature(short, op=op.name, dtype=dtype), op.c_text.columns + last)
    name = quoted(signature.name[:200])
    lanes = signature.block[1] if isinstance(scheme, Recipe) else 1
    files: dict[str, str] = render_model(scheme, name, signature.float_dtype, text.interface, tests, lanes)
    return files

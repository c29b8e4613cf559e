"""Right functions for any shape, and ways to run the suite on them. The arithmetic is tests/faulty's."""

import numpy as np

import refquant as rq
from tests.faulty.sound import RECIPES, implementation, quietly
from tests.helpers import BF16

TYPES = {"float32": np.dtype(np.float32), "bfloat16": BF16, "float16": np.dtype(np.float16)}


def whole_blocks(x, scheme):
    """`x` padded with zeros."""
    return np.pad(
        x, [(0, -n % (extent or 1)) for n, extent in zip(x.shape, RECIPES[scheme][1:], strict=True)]
    )


def right(scheme, op, dtype="float32", unit=None):
    """A function that takes short last blocks too. `unit` replaces the sound implementation."""
    unit = unit or implementation(scheme)

    def quantize(x):
        codes, *rest = unit.quantize(whole_blocks(x, scheme))
        return codes[: x.shape[0], : x.shape[1]], *rest

    def dequantize(codes, *rest):
        values = unit.dequantize(whole_blocks(codes, scheme), *rest)[: codes.shape[0], : codes.shape[1]]
        return values.astype(TYPES[dtype])

    functions = {"quantize": quantize, "dequantize": dequantize}
    functions["fake_quantize"] = lambda x: dequantize(*quantize(x))
    return quietly(functions.get(op) or getattr(unit, op))


def report(function, scheme, **options):
    """The report of a failure, or "" for a pass."""
    try:
        rq.assert_conforms(function, scheme, **({"level": "smoke"} | options))
    except AssertionError as error:
        return str(error)
    return ""

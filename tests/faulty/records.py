"""The record of a fault, and the means to make one by replacing a step of the sound implementation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

from .sound import F32, RECIPES, Cast, implementation, quietly

BF16 = ml_dtypes.bfloat16
TINY = np.finfo(F32).tiny


@dataclass(frozen=True, eq=False)
class Fault:
    """`function(*witness)` differs from the correct function's result.

    `input` names the dtype of x, and is "float32" where there is no x. A `strict_only` fault is wrong only in
    the sign of a zero, the code of a NaN, a zero block's scale or a block that is not finite.
    """

    name: str
    scheme: str
    op: str
    input: str
    function: Callable
    witness: tuple
    strict_only: bool


class Faults(list):
    """A list whose methods are decorators.

    The decorated function stands in for the method named `step`. It gets a sound implementation, then that
    method's arguments. Its name, with dashes, is the fault's.
    """

    def encode(self, scheme, step, *values, input="float32", strict_only=False):
        return self._add(scheme, "encode", step, (np.array(values, input),), input, strict_only)

    def decode(self, scheme, step, code, strict_only=False):
        return self._add(scheme, "decode", step, (np.array([code], np.uint8),), "float32", strict_only)

    def quantize(self, scheme, step, *rows, input="float32", strict_only=False):
        """The witness is `rows`, padded with zeros to whole blocks."""
        return self._add(scheme, "quantize", step, (_padded(scheme, rows, input),), input, strict_only)

    def dequantize(self, scheme, step, codes, scale, *global_scale, strict_only=False):
        """The witness is one block that begins with `codes`."""
        scales = np.array([[scale]], implementation(scheme).nan_scale.dtype)
        witness = (_padded(scheme, [codes], np.uint8), scales, *map(F32, global_scale))
        return self._add(scheme, "dequantize", step, witness, "float32", strict_only)

    def _add(self, scheme, op, step, witness, dtype, strict_only):
        def decorate(replacement):
            broken = implementation(scheme)
            assert hasattr(broken, step)
            setattr(broken, step, partial(replacement, implementation(scheme)))
            name = replacement.__name__.replace("_", "-")
            self.append(Fault(name, scheme, op, dtype, quietly(getattr(broken, op)), witness, strict_only))
            return replacement

        return decorate


def _padded(scheme, rows, dtype):
    _, height, width = RECIPES[scheme]
    shape = np.array([len(rows), max(map(len, rows))])
    x = np.zeros(shape + -shape % [height or 1, width or 1], dtype)
    for target, row in zip(x, rows, strict=False):
        target[: len(row)] = row
    return x


def word(bits):
    """The float32 with these bits."""
    return np.uint32(bits).view(F32)


def flush(x):
    """Subnormals as zeros of the same sign."""
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, np.copysign(x.dtype.type(0), x), x)


def with_ties(cast: Cast, x, side):
    """The codes of x with ties toward zero ("left") or away from it ("right")."""
    x = x.astype(np.float64)
    codes = cast.signed(np.searchsorted(cast.midpoints, np.abs(x), side), np.signbit(x))
    return np.where(np.isnan(x), cast.encode(x), codes).astype(np.uint8)


def replaced(array, where, value):
    """A copy of `array`, of the same dtype, with `value` in the chosen places."""
    return np.where(where, value, array).astype(array.dtype)

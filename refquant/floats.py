"""The wide floating-point types that go in and come out: their bits and exact conversions."""

import math
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import BackendError

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
DType: TypeAlias = np.dtype[Any]

# By name: the mantissa bits and the largest exponent.
FLOAT_TYPES = {"float32": (23, 127), "bfloat16": (7, 127), "float16": (10, 15), "float64": (52, 1023)}
FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
FLOAT64: DType = np.dtype(np.float64)

# Bit patterns of float32.
SIGN = 0x80000000
MAGNITUDE = 0x7FFFFFFF
INFINITY = 0x7F800000
QUIET_NAN = 0x7FC00000

NAN = np.uint32(QUIET_NAN).view(np.float32)
FLT_MAX = float.fromhex("0x1.fffffep127")


@cache
def float_dtype(name: str) -> DType:
    """The dtype of a key of FLOAT_TYPES."""
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # this can take most of a second, so only bfloat16's users pay for it

    bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def float_name(dtype: DType) -> str | None:
    """The key of `dtype` in FLOAT_TYPES, in either byte order, or None."""
    name = dtype.type.__name__
    return name if name in FLOAT_TYPES else None


def native_order(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def bits_of(x: Array) -> Array:
    """A view of the same bytes as unsigned integers."""
    return x.view(np.dtype(f"u{x.itemsize}").newbyteorder(x.dtype.byteorder))


def widen(x: Array) -> Array:
    """`x` as float32. This is exact, except that float64 is rounded to nearest (§3.1)."""
    if float_name(x.dtype) == "bfloat16":
        return (bits_of(x).astype(np.uint32) << 16).view(np.float32)
    if x.dtype == FLOAT32:
        return x
    with np.errstate(all="ignore"):
        return x.astype(np.float32)


def narrow(x: Array, dtype: DType) -> Array:
    """float32 `x` rounded to `dtype`: ties to even, overflow to infinity, and any NaN positive (§3.9)."""
    x = np.where(np.isnan(x), NAN, x)
    if float_name(dtype) == "bfloat16":
        bits = x.view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return rounded[...].astype(np.uint16).view(dtype)  # [...] makes a scalar an array, and suits CuPy
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)


def round_exact(value: Fraction, dtype: DType = FLOAT32) -> float:
    """An exact number rounded once to `dtype`, ties to even. Going through float64 would round twice."""
    mantissa_bits, emax = FLOAT_TYPES[dtype.name]
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    step = Fraction(2) ** (max(exponent, 1 - emax) - mantissa_bits)
    rounded = round(size / step) * step
    result = math.inf if rounded >= 2 ** (emax + 1) else float(rounded)
    return -result if value < 0 else result


# A subnormal operand, a subnormal result, and two products that only round-to-nearest gets both right.
_PROBE = np.array(
    [
        [0x00400000, 0x00800000, 0x3F800001, 0x3FC00001],
        [0x40000000, 0x3F000000, 0x3F800001, 0x3FC00001],
        [0x00800000, 0x00400000, 0x3F800002, 0x40100002],
    ],
    np.uint32,
).view(np.float32)
_LEFT, _RIGHT, _PRODUCT = _PROBE[0], _PROBE[1], _PROBE[2].tobytes()


def require_ieee_arithmetic() -> None:
    """Refuse to compute while this thread flushes subnormals or rounds other than to nearest."""
    try:
        sound = (_LEFT * _RIGHT).tobytes() == _PRODUCT
    except FloatingPointError:  # under np.seterr(under="raise"), a flush reports underflow
        sound = False
    if not sound:
        raise BackendError(
            "the CPU is set to flush subnormals to zero, or to round other than to nearest, which would "
            "change results; undo that first (the usual causes are torch.set_flush_denormal(True) and "
            "loading a library built with -ffast-math)"
        )

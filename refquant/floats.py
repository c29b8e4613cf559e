"""The wide floating-point types that go in and come out: their bits and exact conversions."""

import math
from fractions import Fraction
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import BackendError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT_DTYPES: dict[str, DType] = {
    "float32": np.dtype(np.float32),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
    "float64": np.dtype(np.float64),
}
FLOAT32, BFLOAT16, FLOAT16, FLOAT64 = FLOAT_DTYPES.values()
_NAMES = {dtype.type: name for name, dtype in FLOAT_DTYPES.items()}

# Bit patterns of float32.
SIGN = 0x80000000
MAGNITUDE = 0x7FFFFFFF
INFINITY = 0x7F800000
QUIET_NAN = 0x7FC00000

NAN = np.uint32(QUIET_NAN).view(np.float32)
FLT_MAX = float.fromhex("0x1.fffffep127")


def float_name(dtype: DType) -> str | None:
    """The key of `dtype` in FLOAT_DTYPES, in either byte order, or None."""
    return _NAMES.get(dtype.type)


def native_order(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def bits_of(x: Array) -> Array:
    """A view of the same bytes as unsigned integers."""
    return x.view(np.dtype(f"u{x.itemsize}").newbyteorder(x.dtype.byteorder))


def widen(x: Array) -> Array:
    """`x` as float32. This is exact, except that float64 is rounded to nearest (§3.1)."""
    if x.dtype.type is BFLOAT16.type:
        return (bits_of(x).astype(np.uint32) << 16).view(np.float32)
    if x.dtype == FLOAT32:
        return x
    with np.errstate(all="ignore"):
        return x.astype(np.float32)


def narrow(x: Array, dtype: DType) -> Array:
    """float32 `x` rounded to `dtype`: ties to even, overflow to infinity, and any NaN positive (§3.9)."""
    x = np.where(np.isnan(x), NAN, x)
    if dtype == BFLOAT16:
        bits = x.view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.asarray(rounded).astype(np.uint16).view(BFLOAT16)
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)


def round_exact(value: Fraction, dtype: DType = FLOAT32) -> float:
    """An exact number rounded once to `dtype`, ties to even. Going through float64 would round twice."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    rounded = round(size / step) * step
    result = math.inf if rounded > Fraction(float(info.max)) else float(rounded)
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

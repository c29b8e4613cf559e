"""The element types and shapes that files may hold, and the names that users give them."""

import math
import re
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from ..errors import InvalidValueError, show, unknown_name
from ..floats import DType
from ..tiling import Shape

MAX_AXES = 32
MAX_ELEMENTS = 2**48

# By their names in a safetensors header.
SAFETENSORS_DTYPES: dict[str, DType] = {
    "F64": np.dtype(np.float64),
    "F32": np.dtype(np.float32),
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "C64": np.dtype(np.complex64),
    "BOOL": np.dtype(np.bool_),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
}
# The bits of the safetensors types that numpy cannot hold packed. They are read as their bytes.
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}

_BY_NAME = {dtype.name: dtype for dtype in SAFETENSORS_DTYPES.values()}
_ALIASES = {code.lower(): dtype for code, dtype in SAFETENSORS_DTYPES.items() if "F" in code} | {
    "fp64": _BY_NAME["float64"],
    "fp32": _BY_NAME["float32"],
    "fp16": _BY_NAME["float16"],
    "e4m3": _BY_NAME["float8_e4m3fn"],
    "e5m2": _BY_NAME["float8_e5m2"],
}


def parse_dtype(dtype: object) -> tuple[DType, bool]:
    """The type that `--dtype` names, and whether a leading ">" says that it is stored big-endian."""
    if not isinstance(dtype, str):
        try:
            dtype = np.dtype(dtype).name  # type: ignore[call-overload]
        except (TypeError, ValueError):
            raise unknown_name("dtype", dtype, _BY_NAME) from None
    name = str(dtype).strip().lower()
    found = (_BY_NAME | _ALIASES).get(name.lstrip("<>"))
    if found is None:
        raise unknown_name("dtype", dtype, _BY_NAME)
    return found, name.startswith(">")


def check_shape(extents: object, what: str) -> Shape:
    """`extents` as a shape, if numpy could hold an array of it."""
    if not isinstance(extents, list | tuple) or any(type(n) is not int or n < 0 for n in extents):
        raise InvalidValueError(f"{what} must be a list of extents, none negative, not {show(extents)}")
    if len(extents) > MAX_AXES:
        raise InvalidValueError(f"{what} has {len(extents)} axes, and the limit is {MAX_AXES}")
    if math.prod(max(n, 1) for n in extents) > MAX_ELEMENTS:
        raise InvalidValueError(f"{what} is {show(extents)}, which is past the limit of 2^48 elements")
    return tuple(extents)


def parse_shape(shape: str | Sequence[int]) -> Shape:
    """The extents in `--shape`, such as 4096,4096 or 4096x4096. One may be -1, for the rest."""
    words = re.split(r"[\sx,]+", shape.lower().strip("()[], ")) if isinstance(shape, str) else map(str, shape)
    extents = [int(word) if re.fullmatch(r"-1|[0-9]{1,18}", word) else -2 for word in words]
    if -2 in extents or extents.count(-1) > 1:
        raise InvalidValueError(
            f"--shape must be extents such as 64,128, with at most one -1 for the rest, not {show(shape)}"
        )
    check_shape([abs(n) for n in extents], "--shape")
    return tuple(extents)


def fit_shape(shape: Shape, count: int) -> Shape | None:
    """`shape` with its -1 filled in, or None if it cannot hold exactly `count` elements."""
    known = math.prod(n for n in shape if n != -1)
    filled = tuple(count // max(known, 1) if n == -1 else n for n in shape)
    return filled if math.prod(filled) == count else None

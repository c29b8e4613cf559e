"""The element types and shapes that files may hold, and the names that users give them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ..errors import InvalidValueError, show, unknown_name
from ..floats import DType
from ..tiling import Shape

MAX_AXES = 32
MAX_ELEMENTS = 2**48

# numpy's name for each type of a safetensors header.
SAFETENSORS_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "C64": "complex64",
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# The bits of the safetensors types that numpy cannot hold packed. They are read as their bytes.
PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}

_NAMES = tuple(SAFETENSORS_TYPES.values())
_ALIASES = {code.lower(): name for code, name in SAFETENSORS_TYPES.items() if "F" in code} | {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}


def named_dtype(name: str) -> DType:
    """The dtype of a value of SAFETENSORS_TYPES."""
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    import ml_dtypes  # slow to import, so only files that need it pay

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    return dtype


def parse_dtype(dtype: object) -> tuple[DType, bool]:
    """The type that `--dtype` names, and whether a leading ">" says that it is stored big-endian."""
    if not isinstance(dtype, str):
        try:
            dtype = np.dtype(dtype).name  # type: ignore[call-overload]
        except (TypeError, ValueError):
            raise unknown_name("dtype", dtype, _NAMES) from None
    text = str(dtype).strip().lower()
    name = _ALIASES.get(text.lstrip("<>"), text.lstrip("<>"))
    if name not in _NAMES:
        raise unknown_name("dtype", dtype, _NAMES)
    return named_dtype(name), text.startswith(">")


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

"""Turning what callers pass into arrays, on the host or on a GPU, without copying them."""

import sys
from typing import Any

import numpy as np

from .errors import BackendError, InvalidTypeError, InvalidValueError, show
from .floats import FLOAT_TYPES, Array, DType, float_dtype, float_name
from .formats import Format, find_format


def on_device(x: object) -> bool:
    """Whether `x` is a CuPy array."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def namespace(x: object) -> Any:
    """The module that `x` belongs to: cupy or numpy."""
    return sys.modules["cupy"] if on_device(x) else np


def to_host(x: Any) -> Any:
    """A numpy copy of a CuPy array; anything else as it is."""
    return x.get() if on_device(x) else x


def _from_torch(tensor: Any, torch: Any) -> Any:
    import ml_dtypes

    tensor = tensor.detach().resolve_neg()
    # numpy has no bfloat16 or float8 of its own, so these cross as integers.
    borrowed = getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None)
    if borrowed is not None:
        tensor = tensor.view({1: torch.uint8, 2: torch.int16, 4: torch.int32}[tensor.element_size()])
    if tensor.is_cuda:
        try:
            import cupy
        except ImportError:
            raise BackendError("a CUDA tensor needs CuPy: install the extra cuda12 or cuda13") from None
        array = cupy.from_dlpack(tensor)
    else:
        array = tensor.cpu().numpy()
    return array if borrowed is None else array.view(borrowed)


def as_array(x: object, name: str = "x") -> Array:
    """A numpy or CuPy array that shares the memory of `x` where it can. It must not be written to."""
    if type(x) is np.ndarray or on_device(x):
        return x  # type: ignore[return-value]
    if "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
        raise InvalidTypeError(f"{name} is a masked array; fill it first, as its mask would be ignored")
    torch = sys.modules.get("torch")
    try:
        array: Array = _from_torch(x, torch) if torch and isinstance(x, torch.Tensor) else np.asarray(x)
    except BackendError:
        raise
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InvalidValueError(f"{name} cannot be read as an array ({error}): {show(x)}") from None
    return array


def as_floats(x: object, name: str = "x") -> Array:
    """`x` as an array of one of the four input types. Python's own numbers count as float64."""
    array = as_array(x, name)
    if float_name(array.dtype):
        return array
    if array.dtype.kind in "iu" and isinstance(x, int | list | tuple | range):
        floats = array.astype(np.float64)
        if array.size and np.abs(floats).max() >= 2**53:
            raise InvalidValueError(f"{name} holds an integer too large to be exact in float64: {show(x)}")
        return floats
    raise InvalidTypeError(f"{name} must be float32, bfloat16, float16 or float64, not {array.dtype}")


def as_unsigned(x: object, bits: int, name: str) -> Array:
    """`x` as an integer array whose values all fit in `bits` bits."""
    array = as_array(x, name)
    if array.size == 0 and isinstance(x, list | tuple):
        return array.astype(np.uint8)
    if array.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} must be integers, not {array.dtype}")
    if array.size:
        low = int(array.min()) if array.dtype.kind == "i" else 0
        high = int(array.max()) if array.itemsize * 8 > bits else 0
        if low < 0 or high >> bits:
            raise InvalidValueError(f"{name} must be from 0 to {2**bits - 1}, not {low if low < 0 else high}")
    return array


def as_codes(codes: object, fmt: Format, name: str = "codes") -> Array:
    """`codes` as uint8 codes of `fmt`. An ml_dtypes or torch array of that very format is accepted too."""
    array = as_array(codes, name)
    if array.dtype.kind not in "iu" and array.itemsize == 1 and find_format(array.dtype.name) == fmt:
        codes = array.view(np.uint8)
    elif array.size:
        codes = array
    return as_unsigned(codes, fmt.bits, f"{name} of {fmt.name}").astype(np.uint8, copy=False)


def as_float_dtype(dtype: object, name: str = "dtype") -> DType:
    """One of the four floating-point dtypes, given by name or as a numpy or torch type."""
    key = str(dtype).removeprefix("torch.")
    if key not in FLOAT_TYPES and dtype is not None:
        try:
            resolved = np.dtype(dtype)  # type: ignore[call-overload]
            key = resolved.name if resolved.isnative else key
        except (TypeError, ValueError, SyntaxError):
            pass
    if key not in FLOAT_TYPES:
        raise InvalidTypeError(f"{name} must be float32, bfloat16, float16 or float64, not {show(dtype)}")
    return float_dtype(key)

"""Tensors as the core's arrays and back, with no copy."""

from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from ..arrays import as_array, on_device, working_on
from ..errors import InvalidTypeError, InvalidValueError, show
from ..floats import FLOAT_TYPES, Array, bits_of


def check_tensor(x: object, name: str = "x") -> torch.Tensor:
    """`x`, if it is a dense tensor on a device where the core can work."""
    if not isinstance(x, torch.Tensor):
        raise InvalidTypeError(f"{name} must be a tensor, not {show(x)}")
    if x.device.type not in ("cpu", "cuda"):
        raise InvalidValueError(f"{name} is on the device {x.device}; refquant works on cpu and cuda")
    if x.layout != torch.strided or x.is_nested or x.is_quantized:
        kind = "nested" if x.is_nested else x.dtype if x.is_quantized else x.layout
        raise InvalidTypeError(f"{name} must be a dense tensor, not a {kind} one")
    return x


def check_floats(x: object, name: str = "x") -> torch.Tensor:
    """`check_tensor`, for one of the four input types."""
    tensor = check_tensor(x, name)
    if str(tensor.dtype).removeprefix("torch.") not in FLOAT_TYPES:
        raise InvalidTypeError(f"{name} must be float32, bfloat16, float16 or float64, not {tensor.dtype}")
    return tensor


def to_array(x: object, name: str = "x") -> Array:
    """A numpy or CuPy array over the memory of a tensor. It must not be written to."""
    return as_array(check_tensor(x, name), name)


def to_tensor(result: Any, device: torch.device | None = None) -> torch.Tensor:
    """A result of the core as a tensor over the same memory, or moved to `device` if it is elsewhere."""
    array = result if on_device(result) else np.asarray(result)
    name = array.dtype.name
    borrowed = name.startswith(("bfloat16", "float8"))  # these cross as integers
    if borrowed:
        array = bits_of(array)
    if on_device(array):
        with working_on(array):
            tensor = from_dlpack(array)
    else:
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0
        tensor = torch.from_numpy(array if shareable else array.copy())
    tensor = tensor.view(getattr(torch, name)) if borrowed else tensor
    return tensor if device is None else tensor.to(device)

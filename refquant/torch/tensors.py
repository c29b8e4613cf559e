"""Tensors as the core's arrays and back, with no copy and no loss of precision."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual
from torch.utils.dlpack import from_dlpack

from ..arrays import as_array, on_device, working_on
from ..errors import InvalidTypeError, InvalidValueError, show
from ..floats import Array, bits_of

FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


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
    if tensor.dtype not in FLOAT_DTYPES:
        raise InvalidTypeError(f"{name} must be float32, bfloat16, float16 or float64, not {tensor.dtype}")
    return tensor


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InvalidTypeError(f"model must be a torch.nn.Module, not {show(model)}")


def check_no_tangent(*operands: object) -> None:
    """Refuse forward-mode differentiation, in which torch gives a custom op the derivative 0."""
    if any(isinstance(x, torch.Tensor) and unpack_dual(x).tangent is not None for x in operands):  # type: ignore[no-untyped-call]
        raise InvalidValueError("refquant has no forward-mode derivatives, as for jvp; use backward")


def to_array(x: object, name: str = "x") -> Array:
    """A numpy or CuPy array over the memory of a tensor. It must not be written to."""
    return as_array(check_tensor(x, name), name)


def as_batch(x: object) -> Array:
    """`to_array` for statistics, where integers and FP8 count as float32, as they do in torch.ao."""
    tensor = check_tensor(x)
    if tensor.is_complex():
        raise InvalidTypeError(f"x must hold real numbers, not {tensor.dtype}")
    return as_array(tensor if tensor.dtype in FLOAT_DTYPES else tensor.detach().float())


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


class KeepsPrecision(torch.nn.Module):
    """A module whose tensors follow its model to a device, but not to a dtype: that would round an amax."""

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        def moved(tensor: torch.Tensor) -> torch.Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        super()._apply(moved, recurse)  # type: ignore[no-untyped-call]
        return self

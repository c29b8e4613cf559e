"""pytorch-quantization's functions, on tensors. Gradients go to `x` alone, as in §5.16."""

from functools import partial

import torch

from ..floats import Array
from ..quantizers import affine, functions
from ..quantizers.descriptor import check_num_bits
from ..quantizers.functions import FP8_MAX, as_amax
from ..quantizers.gradients import straight_through
from ..registry import check_backend
from .calls import never_compiled
from .gradients import with_gradient
from .tensors import check_floats, to_array, to_tensor


def _passing_within(y: Array, x: torch.Tensor, low: Array, high: Array) -> torch.Tensor:
    return with_gradient(y, partial(straight_through, low=low, high=high), x)


@never_compiled
def tensor_quant(
    x: torch.Tensor,
    amax: object,
    num_bits: int = 8,
    unsigned: bool = False,
    narrow_range: bool = True,
    *,
    backend: str = "auto",
) -> tuple[torch.Tensor, torch.Tensor]:
    """The integer codes and the scale M / amax (§5.13). The gradient is not multiplied by that scale."""
    values, limit = to_array(check_floats(x)), as_amax(amax)
    codes, scale = functions.tensor_quant(values, limit, num_bits, unsigned, narrow_range, backend=backend)
    return _passing_within(codes, x, -limit, limit), to_tensor(scale, x.device)


@never_compiled
def fake_tensor_quant(
    x: torch.Tensor,
    amax: object,
    num_bits: int = 8,
    unsigned: bool = False,
    narrow_range: bool = True,
    *,
    backend: str = "auto",
) -> torch.Tensor:
    """The codes of `tensor_quant` divided by its scale (§5.13)."""
    values, limit = to_array(check_floats(x)), as_amax(amax)
    y = functions.fake_tensor_quant(values, limit, num_bits, unsigned, narrow_range, backend=backend)
    return _passing_within(y, x, -limit, limit)


@never_compiled
def fake_affine_tensor_quant(
    x: torch.Tensor, min_range: object, max_range: object, num_bits: int = 8, *, backend: str = "auto"
) -> torch.Tensor:
    """`x` rounded to one of 2^num_bits evenly spaced values that span the range (§5.21)."""
    values, ends = to_array(check_floats(x)), affine.as_range(min_range, max_range)
    return _passing_within(
        affine.fake_affine_tensor_quant(values, *ends, num_bits, backend=backend), x, *ends
    )


@never_compiled
def scaled_e4m3(
    x: torch.Tensor, amax: object = None, E: int = 4, M: int = 3, *, backend: str = "auto"
) -> torch.Tensor:
    """`x` scaled so that amax is 448, cast to E4M3, and scaled back (§5.14). None is an amax of 448."""
    check_num_bits((E, M))
    values, limit = to_array(check_floats(x)), as_amax(FP8_MAX if amax is None else amax)
    return _passing_within(functions.scaled_e4m3(values, limit, check_backend(backend)), x, -limit, limit)

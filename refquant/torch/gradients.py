"""The core's results and gradients, joined to autograd."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.autograd.function import once_differentiable

from ..floats import Array
from ..quantizers.gradients import Gradients
from .calls import never_compiled
from .tensors import to_array, to_tensor

Rule: TypeAlias = Callable[[Array, Array], Gradients]  # from x and the gradient of the output


class _WithRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Array, rule: Rule, x: torch.Tensor, *bounds: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x)
        ctx.rule, ctx.devices = rule, [bound.device for bound in bounds]
        return to_tensor(y, x.device)

    @staticmethod
    @never_compiled
    @once_differentiable
    def backward(ctx: Any, grad_y: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        found = ctx.rule(to_array(x), to_array(grad_y, "grad_y"))
        sums = zip((found.clip_min, found.clip_max), ctx.devices, strict=False)
        bounds = (None if total is None else to_tensor(total, device) for total, device in sums)
        return None, None, to_tensor(found.x, x.device), *bounds


def with_gradient(y: Array, rule: Rule, x: torch.Tensor, *bounds: torch.Tensor) -> torch.Tensor:
    """The core's result `y` as a tensor. `rule` gives the gradients of `x`, and of two clip bounds."""
    result: torch.Tensor = _WithRule.apply(y, rule, x, *bounds)  # type: ignore[no-untyped-call]
    return result

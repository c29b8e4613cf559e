"""The core's results and gradients, joined to autograd."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from ..errors import InvalidValueError
from ..floats import Array
from ..quantizers.gradients import Gradients
from .calls import never_compiled
from .tensors import to_array, to_tensor

Rule: TypeAlias = Callable[[Array, Array], Gradients]  # from x and the gradient of the output


class _Final(torch.autograd.Function):
    """A gradient that refuses to be differentiated.

    Under torch's `once_differentiable`, `torch.autograd.grad` would silently take its derivative for 0.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Array, device: torch.device, grad_y: torch.Tensor) -> torch.Tensor:
        return to_tensor(gradient, device)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> None:
        raise InvalidValueError(
            "TensorQuantizer, Clip and their functions have no second derivatives; fake_quantize has"
        )


class _WithRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Array, rule: Rule, x: torch.Tensor, *bounds: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x)
        ctx.rule, ctx.devices = rule, [bound.device for bound in bounds]
        return to_tensor(y, x.device)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, grad_y: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        found = ctx.rule(to_array(x), to_array(grad_y, "grad_y"))
        results = zip((found.x, found.clip_min, found.clip_max), (x.device, *ctx.devices), strict=False)
        gradients = (
            None if result is None else _Final.apply(result, device, grad_y)  # type: ignore[no-untyped-call]
            for result, device in results
        )
        return None, None, *gradients


def with_gradient(y: Array, rule: Rule, x: torch.Tensor, *bounds: torch.Tensor) -> torch.Tensor:
    """The core's result `y` as a tensor. `rule` gives the gradients of `x`, and of two clip bounds."""
    result: torch.Tensor = _WithRule.apply(y, rule, x, *bounds)  # type: ignore[no-untyped-call]
    return result

"""The core's results and gradients, joined to autograd."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
from torch._compile import _disable_dynamo
from torch.autograd.function import once_differentiable

from ..errors import BackendError
from ..floats import Array
from ..quantizers.gradients import Gradients
from .tensors import to_array, to_tensor

Rule: TypeAlias = Callable[[Array, Array], Gradients]  # from x and the gradient of the output

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def never_compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep torch.compile out of a function, and refuse to be traced.

    The compiler would replace the core's numpy with its own arithmetic. A trace would record the core's
    result as a constant.
    """

    @wraps(function)
    def untraced(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        from torch.fx.experimental.proxy_tensor import get_proxy_mode  # slow to import

        if torch.jit.is_tracing() or get_proxy_mode() is not None:  # type: ignore[attr-defined, no-untyped-call]
            raise BackendError(
                f"{function.__qualname__} cannot be traced or exported, as it runs outside torch"
            )
        return function(*arguments, **keywords)

    # Unlike torch.compiler.disable, this does not import the compiler until the first call.
    return _disable_dynamo(untraced)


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

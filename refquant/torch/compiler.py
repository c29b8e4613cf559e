"""What needs torch's compiler. That is as slow to import as torch, so `calls` waits until another has."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def as_fixed(function: Callable[[Any], Any], value: object) -> Any:
    return function(value)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_graph(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Tell `function` whether torch.export or make_fx is recording."""
    return function(get_proxy_mode() is not None, arguments, keywords)

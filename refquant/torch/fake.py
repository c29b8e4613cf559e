"""`fake_quantize` as a custom op, and its straight-through gradient."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..arrays import as_float_dtype
from ..errors import InvalidTypeError, check_integer, show
from ..quantized import QuantizedTensor, as_global, packed_shape
from ..recipes import Recipe
from ..recipes.catalog import RecipeLike
from ..recipes.expressions import Constant, unparse
from ..reference.casts import code_values
from ..reference.transform import hadamard
from ..tiling import check_block
from .calls import as_constant, call_core, fixed_when_traced, recipe_of, recipe_text
from .tensors import check_floats, check_no_tangent, to_array, to_tensor


def fake_quantize(
    x: Tensor,
    recipe: RecipeLike,
    *,
    dtype: object = None,
    axis: int = -1,
    block: object = None,
    amax: object = None,
    global_scale: object = None,
    scales: object = None,
    zero_points: object = None,
    rounding: str | None = None,
    random_bits: object = None,
    random_width: int | None = None,
    backend: str = "auto",
) -> Tensor:
    """`refquant.fake_quantize` for a tensor, on its device and by default in its dtype, under autocast too.

    The gradient passes straight through. It is zero where a given value clips: beyond `amax`, or more than
    half a step beyond what `scales` or `global_scale` can reach. Those values get no gradient themselves.
    """
    check_no_tangent(check_floats(x))
    if not isinstance(backend, str) or not isinstance(rounding, str | None):
        name, value = ("rounding", rounding) if isinstance(backend, str) else ("backend", backend)
        raise InvalidTypeError(f"{name} must be a name, not {show(value)}")
    result: Tensor = _fake_quantize(
        x,
        recipe_text(recipe),
        x.dtype if dtype is None else as_torch_dtype(dtype),
        check_integer("axis", axis, -(2**31), 2**31),
        None if block is None else check_block(block),
        as_constant(amax, "amax"),
        as_constant(global_scale, "global_scale"),
        as_constant(scales, "scales"),
        as_constant(zero_points, "zero_points"),
        rounding,
        as_constant(random_bits, "random_bits"),
        None if random_width is None else check_integer("random_width", random_width, 1, 32),
        backend,
    )
    return result


@fixed_when_traced
def as_torch_dtype(dtype: object) -> torch.dtype:
    """One of the four floating-point dtypes, given by name or as a numpy or torch type."""
    found: torch.dtype = getattr(torch, as_float_dtype(dtype).name)
    return found


@torch.library.custom_op("refquant::fake_quantize", mutates_args=())
def _fake_quantize(
    x: Tensor,
    recipe: str,
    dtype: torch.dtype,
    axis: int,
    block: Sequence[int] | None,
    amax: Tensor | None,
    global_scale: Tensor | None,
    scales: Tensor | None,
    zero_points: Tensor | None,
    rounding: str | None,
    random_bits: Tensor | None,
    random_width: int | None,
    backend: str,
) -> Tensor:
    values = call_core(
        ops.fake_quantize,
        x.device,
        x,
        recipe_of(recipe),
        dtype=dtype,
        axis=axis,
        block=block,
        amax=amax,
        global_scale=global_scale,
        scales=scales,
        zero_points=zero_points,
        rounding=rounding,
        random_bits=random_bits,
        random_width=random_width,
        backend=backend,
    )
    return to_tensor(values, x.device).contiguous()


@_fake_quantize.register_fake
def _(x: Tensor, recipe: str, dtype: torch.dtype, *options: object) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


def _transform_matrix(signs: str, device: torch.device) -> Tensor:
    """The linear map of §3.18, in float64, which autocast leaves alone."""
    return torch.tensor(
        (hadamard(signs) / math.sqrt(len(signs))).tolist(), dtype=torch.float64, device=device
    )


def _by_runs(x: Tensor, matrix: Tensor) -> Tensor:
    return (torch.unflatten(x.double(), -1, (-1, len(matrix))) @ matrix).flatten(-2).float().to(x.dtype)


def transformed(x: Tensor, signs: str | None) -> Tensor:
    """What a recipe with these signs rounds, closely enough to tell its range."""
    return _by_runs(x, _transform_matrix(signs, x.device)) if signs else x


@lru_cache(maxsize=64)
def _ends(recipe: Recipe) -> list[Recipe]:
    """Two recipes that decode a finite code as half a step below the least, and above the greatest."""
    levels = code_values(recipe.element)
    levels = np.unique(levels[np.isfinite(levels)])
    ends = [Constant(float(end + (end - inner) / 2)) for end, inner in (levels[:2], levels[:-3:-1])]
    decodes = (re.sub(r"\bq\b", f"(q * 0 + {unparse(end)})", recipe.decode) for end in ends)
    return [recipe.replace(decode=decode, transform=None) for decode in decodes]


def _reach(q: QuantizedTensor, scales: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """For each block, the least and the greatest value that `scales` do not clip.

    `dequantize` works them out, for a tensor with one element a block, so that they stay on their device.
    """
    shape = tuple(scales.shape)
    codes = scales.new_zeros(packed_shape(shape, q.recipe), dtype=torch.uint8)
    fields: dict[str, Any] = {"block": (1,) * len(shape), "data": to_array(codes), "scales": to_array(scales)}
    first, last = (
        to_tensor(ops.dequantize(replace(q, recipe=end, shape=shape, **fields), backend=backend))
        for end in _ends(q.recipe)
    )
    return torch.minimum(first, last), torch.maximum(first, last)


def _for_elements(tensor: Tensor, q: QuantizedTensor) -> Tensor:
    """One value a block, shaped to broadcast against the elements."""
    for axis, (extent, length) in enumerate(zip(q.block, q.shape, strict=True)):
        if extent > 1 and tensor.shape[axis] > 1:
            tensor = tensor.repeat_interleave(extent, axis).narrow(axis, 0, length)
    return tensor


@torch.library.custom_op("refquant::clipped", mutates_args=())
def _clipped(
    x: Tensor,
    recipe: str,
    axis: int,
    block: Sequence[int] | None,
    amax: Tensor | None,
    global_scale: Tensor | None,
    scales: Tensor | None,
    zero_points: Tensor | None,
    backend: str,
) -> Tensor:
    """Where the given values clip `x`, after any transform."""
    record = recipe_of(recipe)
    values = transformed(x, record.transform).float()
    if amax is not None and scales is None:
        return (values.abs() > to_tensor(as_global(amax, "amax", record, x.shape), x.device)).contiguous()
    # No scale depends on how elements are rounded, so the random numbers are not needed.
    record = record.with_cast("ties_even") if record.rounding == "stochastic" else record
    given = {"amax": amax, "global_scale": global_scale, "scales": scales, "zero_points": zero_points}
    q = call_core(ops.quantize, x.device, x, record, axis=axis, block=block, backend=backend, **given)
    limits = to_tensor(q.scales)
    if scales is None:  # a block chooses its own scale, so only the largest that it could choose limits it
        if record.narrow_scale is None:
            return x.new_zeros(x.shape, dtype=torch.bool)
        limits = torch.full_like(limits, record.narrow_scale.max_code)
    low, high = (_for_elements(end.to(x.device), q) for end in _reach(q, limits, backend))
    return ((values < low) | (values > high)).contiguous()


@_clipped.register_fake
def _(x: Tensor, *options: object) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.bool)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, recipe, _, axis, block, amax, global_scale, scales, zero_points, *_, backend = inputs
    ctx.signs, ctx.options = recipe_of(recipe).transform, len(inputs) - 1
    given = (amax, global_scale, scales)
    can_clip = any(value is not None for value in given)
    ctx.save_for_backward(
        _clipped(x.detach(), recipe, axis, block, *given, zero_points, backend) if can_clip else None
    )


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Dequantizing does not undo a transform, so the gradient has to go back through it."""
    (clipped,) = ctx.saved_tensors
    if clipped is not None:
        grad = grad.masked_fill(clipped, 0)
    if ctx.signs:
        grad = _by_runs(grad, _transform_matrix(ctx.signs, grad.device).T)
    return grad, *[None] * ctx.options


_fake_quantize.register_autograd(_backward, setup_context=_remember)

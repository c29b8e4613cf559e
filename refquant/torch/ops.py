"""`quantize`, `dequantize` and `matmul` for tensors."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from .. import multiply, ops, quantized
from ..accumulators import AccumulatorLike
from ..errors import InvalidTypeError, InvalidValueError, show
from ..recipes import Recipe
from ..recipes.catalog import RecipeLike
from ..tiling import Shape
from .calls import call_core, never_compiled
from .tensors import check_floats, check_no_tangent, check_tensor, to_array, to_tensor


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantizedTensor:
    """The fields of `refquant.QuantizedTensor`, with tensors in place of its arrays."""

    recipe: Recipe
    shape: Shape
    block: Shape
    data: Tensor
    scales: Tensor
    global_scale: Tensor | None = None
    amax: Tensor | None = None
    zero_points: Tensor | None = None

    @classmethod
    @never_compiled
    def from_arrays(
        cls, q: quantized.QuantizedTensor, device: torch.device | None = None
    ) -> "QuantizedTensor":
        """The core's record as tensors over the same memory, or moved to `device`."""
        if not isinstance(q, quantized.QuantizedTensor):
            raise InvalidTypeError(f"q must be a refquant.QuantizedTensor, not {show(q)}")
        device = device or to_tensor(q.data).device
        arrays = {
            name: getattr(q, name) for name in ("data", "scales", "global_scale", "amax", "zero_points")
        }
        tensors = {name: to_tensor(array, device) for name, array in arrays.items() if array is not None}
        return cls(recipe=q.recipe, shape=q.shape, block=q.block, **tensors)

    def _tensors(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @never_compiled
    def to_arrays(self) -> quantized.QuantizedTensor:
        """The core's record over the same memory, as `refquant.save` and `refquant.exact_dot` take it."""
        arrays: dict[str, Any] = {name: to_array(tensor, name) for name, tensor in self._tensors().items()}
        return quantized.QuantizedTensor(**vars(self) | arrays)

    def to(self, device: torch.device | str) -> "QuantizedTensor":
        """This tensor on another device."""
        moved = {name: tensor.to(device=device) for name, tensor in self._tensors().items()}
        return dataclasses.replace(self, **moved)

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    @never_compiled
    def codes(self) -> Tensor:
        """One uint8 code for each element. Each access unpacks them anew."""
        return to_tensor(self.to_arrays().codes)

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor({self.recipe.name!r}, shape={self.shape}, block={self.block}, on {self.device})"
        )


def _as_quantized(q: object, name: str) -> QuantizedTensor:
    if isinstance(q, quantized.QuantizedTensor):
        return QuantizedTensor.from_arrays(q)
    if not isinstance(q, QuantizedTensor):
        raise InvalidTypeError(f"{name} must be a QuantizedTensor, not {show(q)}")
    return q


@never_compiled
def quantize(x: Tensor, recipe: RecipeLike, **options: Any) -> QuantizedTensor:
    """`refquant.quantize` for a tensor, with its options. The result is on that device, with no gradient."""
    device = check_floats(x).device
    return QuantizedTensor.from_arrays(call_core(ops.quantize, device, x, recipe, **options), device)


@never_compiled
def dequantize(q: QuantizedTensor, *, dtype: object = torch.float32, backend: str = "auto") -> Tensor:
    """`refquant.dequantize`, as a tensor on the device of `q`."""
    q = _as_quantized(q, "q")
    return to_tensor(
        call_core(ops.dequantize, q.device, q.to_arrays(), dtype=dtype, backend=backend), q.device
    )


class WithProductGradient(torch.autograd.Function):
    """A unit's `result`, with the gradient that the unrounded `a @ b.mT + addend` has."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, a: Tensor, b: Tensor, addend: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        return result.clone()  # autograd forbids writing to an input that is handed back

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd sums each gradient over the axes that were broadcast, and gives it its operand's dtype.
        (a, b), (_, for_a, for_b, for_addend) = ctx.saved_tensors, ctx.needs_input_grad
        grad = grad.float()
        return (
            None,
            grad @ b.float() if for_a else None,
            grad.mT @ a.float() if for_b else None,
            grad if for_addend else None,
        )


@never_compiled
def matmul(
    a: Tensor | QuantizedTensor,
    b: Tensor | QuantizedTensor,
    unit: AccumulatorLike,
    *,
    addend: object = None,
    dtype: object = torch.float32,
    backend: str = "auto",
) -> Tensor:
    """`refquant.matmul`: [..., M, N] from [..., M, K] and [..., N, K], with a matrix unit's bits.

    Operands that are tensors, and the addend, get the gradient of the unrounded product.
    """
    operands = [
        check_tensor(x, name) if isinstance(x, Tensor) else _as_quantized(x, f"{name}, if it is no tensor,")
        for name, x in (("a", a), ("b", b))
    ]
    device, other = (x.device for x in operands)
    if device != other:
        raise InvalidValueError(f"a is on {device} and b on {other}; move them to one device")
    c = check_tensor(addend, "addend") if isinstance(addend, Tensor) else None
    check_no_tangent(a, b, addend)
    arrays = [x if isinstance(x, Tensor) else x.to_arrays() for x in operands]
    product = call_core(multiply.matmul, device, *arrays, unit, addend=addend, dtype=dtype, backend=backend)
    result = to_tensor(product, device)
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in (*operands, c)):
        values = [x if isinstance(x, Tensor) else dequantize(x, backend=backend) for x in operands]
        result = WithProductGradient.apply(result, *values, None if c is None else c.to(device))  # type: ignore[no-untyped-call]
    return result

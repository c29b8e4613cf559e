"""How the two operands of one layer are quantized and multiplied, and the range that calibration finds."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import multiply, ops
from ..accumulators import Accumulator
from ..errors import InvalidValueError, show
from ..floats import Array
from ..observers.checks import StateError
from ..quantized import as_scalar
from ..recipes import Recipe
from ..recipes.checks import STATISTICS
from ..recipes.expressions import names_in
from ..records import naming
from .calls import call_core, recipe_of, record_text, unit_of
from .fake import fake_quantize, transformed
from .ops import WithProductGradient
from .tensors import FLOAT_DTYPES, check_floats, check_no_tangent, to_tensor

_ENDS = ("input_min", "input_max")


def check_static(recipe: Recipe) -> None:
    """Refuse a recipe in which the range of a whole tensor fixes nothing."""
    if recipe.global_scale and not recipe.has_row_global:
        return
    if recipe.block or recipe.has_row_global:
        cause = "has no scale for a whole tensor, as nvfp4 and fp8_tensor have"
    elif recipe.error or names_in(recipe.element_input) & set(STATISTICS):
        cause = "needs more of each tensor than its scale"
    else:
        return
    raise InvalidValueError(f"static=True has nothing to fix: recipe {show(recipe.name)} {cause}")


def _fixed_by(recipe: Recipe, low: float, high: float, dtype: torch.dtype) -> dict[str, Tensor]:
    """What the recipe finds in a matrix of this range and type, as the options of `fake_quantize`."""
    limit = torch.finfo(dtype).max
    ends = torch.tensor([[low, high]], dtype=torch.float64, device="cpu").clamp(-limit, limit).to(dtype)
    q = ops.quantize(ends, recipe.replace(transform=None) if recipe.transform else recipe, backend="numpy")
    names = ("amax",) if recipe.block else ("amax", "scales", "zero_points")
    return {name: to_tensor(value) for name in names if (value := getattr(q, name)) is not None}


def _unit_product(
    operands: list[Tensor], recipes: list[str | None], unit: str, fixed: dict[str, Any], **options: Any
) -> Array:
    """The unit's product of an input and a weight. The options are `addend` and `backend`."""
    device, backend = operands[0].device, options.get("backend", "auto")
    a, b = (
        x
        if recipe is None
        else call_core(ops.quantize, device, x, recipe_of(recipe), backend=backend, **given)
        for x, recipe, given in zip(operands, recipes, (fixed, {}), strict=True)
    )
    return call_core(multiply.matmul, device, a, b, unit_of(unit), **options)


@torch.library.custom_op("refquant::linear", mutates_args=())
def _linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    unit: str,
    activations: str | None,
    weights: str | None,
    amax: Tensor | None = None,
    scales: Tensor | None = None,
    zero_points: Tensor | None = None,
) -> Tensor:
    fixed = {"amax": amax, "scales": scales, "zero_points": zero_points}
    product = _unit_product([x, weight], [activations, weights], unit, fixed, addend=bias)
    return to_tensor(product, x.device).contiguous()


@_linear.register_fake
def _(x: Tensor, weight: Tensor, *options: object, **fixed: object) -> Tensor:
    return x.new_empty((x.shape[0], weight.shape[0]), dtype=torch.float32)


def _computing_dtype(x: Tensor) -> torch.dtype:
    """The type in which torch's own layer would multiply `x`."""
    autocast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if autocast else x.dtype


def _no_op(module: nn.Module, inputs: object) -> None:
    """TransformerEncoderLayer skips its layers' forward, unless a module inside it has a hook."""


def _range_end(index: int) -> Any:
    """A key of the state as an attribute. A Module would accept any assignment, to no effect."""

    def read(self: "LayerQuantizer") -> Tensor | None:
        ends = self.input_range
        return None if ends is None else torch.tensor(ends[index], dtype=torch.float32, device="cpu")

    def refuse(self: "LayerQuantizer", value: object) -> None:
        raise InvalidValueError(
            f"the {_ENDS[index]} of {self.name} is set only by calibrate or load_state_dict"
        )

    return property(read, refuse)


class LayerQuantizer(nn.Module):
    """The recipes of one product of an input and a weight, and for static scales the input's range.

    The range is in the `state_dict()`, but is no buffer: it stays float32, and on the host, where the core
    takes it, whatever the model is cast or moved to.
    """

    input_min, input_max = _range_end(0), _range_end(1)

    def __init__(
        self,
        name: str,
        weights: Recipe | None,
        activations: Recipe | None,
        unit: Accumulator | None,
        static: bool,
    ) -> None:
        super().__init__()
        self.name, self.static = name, static
        self.weights, self.activations, self.unit = weights, activations, unit
        self.observe: Callable[[Tensor], None] | None = None  # while it is set, the layer computes in floats
        self.input_range: tuple[float, float] | None = None
        self._fixed: dict[torch.dtype, dict[str, Tensor]] = {}
        # A compiled graph is shared by layers whose texts are equal, but not by those whose records are.
        self._weights, self._activations, self._unit = (
            None if record is None else record_text(record) for record in (weights, activations, unit)
        )
        self.register_forward_pre_hook(_no_op)

    def check(self, length: int, dtype: torch.dtype, device: torch.device) -> None:
        """Refuse now what the core would refuse in a forward pass with rows of this length."""
        empty = torch.empty((0, length), dtype=dtype, device="cpu")
        for recipe in filter(None, (self.weights, self.activations)):
            ops.quantize(empty, recipe, backend="numpy")
        if self._unit is not None:
            recipes = [self._activations, self._weights]
            if None in recipes:
                recipes, empty = [None, None], empty.to(_computing_dtype(empty.new_empty(0, device=device)))
            _unit_product([empty, empty], recipes, self._unit, {}, backend="numpy")

    def set_range(self, low: float, high: float) -> None:
        assert self.activations is not None
        self._fixed = {dtype: _fixed_by(self.activations, low, high, dtype) for dtype in FLOAT_DTYPES}
        self.input_range = low, high

    def _options(self, x: Tensor) -> dict[str, Tensor]:
        if not self.static:
            return {}
        if not self._fixed:
            raise StateError(
                f"{self.name} has static scales and was never calibrated; "
                "call refquant.torch.calibrate(model, batches), or load a calibrated model's state_dict"
            )
        return self._fixed[x.dtype] if x.numel() else {}  # an empty tensor has no place for a scale

    def fake_input(self, x: Tensor) -> Tensor:
        """An input whose last axis is summed over, fake-quantized."""
        check_floats(x, "a layer's input")
        if self.activations is None or self._activations is None:
            return x
        if self.observe is not None:
            self.observe(transformed(x, self.activations.transform))
            return x
        given = self._options(x)
        matrix = x.flatten(0, -2) if "scales" in given else x  # the fixed scale is that of a matrix
        return fake_quantize(matrix, self._activations, **given).view(x.shape)  # type: ignore[arg-type]

    def fake_weight(self, weight: Tensor) -> Tensor:
        """A weight whose last axis is summed over, fake-quantized anew, so that it cannot be out of date."""
        if self._weights is None or self.observe is not None:
            return weight
        return fake_quantize(weight, self._weights)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """`functional.linear`. The leading axes of `x` are the rows of one matrix."""
        if check_floats(x, "a layer's input").shape[-1:] != weight.shape[-1:]:
            raise InvalidValueError(f"{self.name} takes rows of {weight.shape[-1]}, not {tuple(x.shape)}")
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        if self._unit is None or self.observe is not None:
            return functional.linear(self.fake_input(rows).view(x.shape), self.fake_weight(weight), bias)
        return self._on_unit(rows, weight, bias).view(*x.shape[:-1], weight.shape[0])

    def _on_unit(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The unit takes codes if both operands have a recipe, and otherwise their values."""
        check_no_tangent(x, weight, bias)
        dtype, addend = _computing_dtype(x), None if bias is None else bias.detach().float()
        if self._weights is None or self._activations is None:
            a, b = self.fake_input(x).to(dtype), self.fake_weight(weight).to(dtype)
            result = _linear(a.detach(), b.detach(), addend, self._unit, None, None)
        else:
            texts = self._unit, self._activations, self._weights
            result = _linear(x.detach(), weight.detach(), addend, *texts, **self._options(x))
            if not torch.is_grad_enabled():
                return result.to(dtype)  # type: ignore[no-any-return]
            a, b = self.fake_input(x), self.fake_weight(weight)
        return WithProductGradient.apply(result, a, b, bias).to(dtype)  # type: ignore[no-untyped-call, no-any-return]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.input_range:
            destination.update({prefix + key: getattr(self, key) for key in _ENDS})

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *reports: Any
    ) -> None:
        """A float model's state has no range, and leaves this one as it is. Problems join torch's list."""
        ends = [state.pop(prefix + key, None) for key in _ENDS] if self.static else []
        super()._load_from_state_dict(state, prefix, metadata, *reports)
        if any(end is not None for end in ends):
            try:
                with naming(" and ".join(prefix + key for key in _ENDS)):
                    self.set_range(*self._read_range(ends, metadata.get("version", 1)))
            except InvalidValueError as error:
                reports[-1].append(str(error))

    def _read_range(self, ends: list[Any], version: int) -> tuple[float, float]:
        if version > self._version:
            raise InvalidValueError(f"they have version {version}, which needs a later refquant")
        if any(end is None for end in ends):
            raise InvalidValueError("one of them is missing")
        low, high = (float(as_scalar(end, "each")) for end in ends)
        if not -math.inf < low <= high < math.inf:
            raise InvalidValueError(f"{low} to {high} is no finite range")
        return low, high

    def extra_repr(self) -> str:
        records = {"weights": self.weights, "activations": self.activations, "accumulator": self.unit}
        words = [f"{role}={record.name!r}" for role, record in records.items() if record is not None]
        return ", ".join(words + [f"input_range={self.input_range}"] * self.static)


def quantizers_in(model: nn.Module) -> list[LayerQuantizer]:
    return [module for module in model.modules() if isinstance(module, LayerQuantizer)]

"""The core's quantizer as the module uses it, and a call of it as a custom op, for torch's graphs."""

import copy
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import as_floats
from ..errors import show
from ..floats import Array
from ..observers import calibrators
from ..observers.checks import StateError, UnsuitableError
from ..quantizers import QuantDescriptor, TensorQuantizer, weights
from .calibrators import HistogramCalibrator, MaxCalibrator
from .calls import fixed_when_traced
from .tensors import to_array, to_tensor

_SWITCHES = ("_num_bits", "_unsigned", "_narrow_range", "_disabled", "_if_quant", "_if_clip", "_backend")


@fixed_when_traced
def _as_json(values: object) -> str:
    return json.dumps(values)


class Core(TensorQuantizer):
    """The core's quantizer, with what the module needs of its insides."""

    _max_calibrator, _histogram_calibrator = MaxCalibrator, HistogramCalibrator

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        fixed = {key: value for key, value in self._desc.dict().items() if key not in ("amax", "num_bits")}
        self._described = json.dumps(fixed)

    def settings(self, keys: tuple[str, ...]) -> str:
        """All but the state, which has these keys, as an op's argument. A change makes torch compile anew."""
        switches = tuple((name, getattr(self, name)) for name in _SWITCHES)
        return _as_json((self._described, switches, keys))

    def holding(self, state: Mapping[str, object]) -> Self:
        """A copy with this state, whatever its shapes. It shares the calibrator."""
        twin = copy.copy(self)
        twin._amax = twin._pre_quant_scale = None
        if self._desc.learn_amax:
            twin.clip = copy.copy(self.clip)
        twin.load_state_dict(state)
        return twin

    @property
    def trains_bounds(self) -> bool:
        """Whether `backward` gives gradients for the clip bounds."""
        return self._if_clip and self._clips and not self._disabled

    @property
    def title(self) -> str:
        return show(self) if self._desc.name is None else f"the quantizer {show(self._desc.name)}"

    def calibrate_weight(
        self, weight: Array, axis: int | None, method: str, percentile: float, num_bins: int
    ) -> None:
        """Set an amax for each index of `axis`. A recipe takes one amax, or none without a global scale."""
        methods, recipe = ("max", *calibrators.METHODS), self._desc.recipe
        if not isinstance(method, str) or method not in methods:
            raise UnsuitableError(f"unknown method {show(method)}; choose from {', '.join(methods)}")
        if recipe and not recipe.global_scale:
            return
        self._check_method(method)
        values, axis = as_floats(self._prescaled(weight)), None if recipe else axis
        if method == "max":
            self.amax = weights.largest(values, axis, self._backend)
            return
        histogram = calibrators.HistogramCalibrator(
            self.num_bits, None, self.unsigned, num_bins, backend=self._backend
        )
        self.amax = weights.cuts(values, axis, histogram, method, percentile)

    def _amax_for(self, x: Array) -> Array:
        if not self._clips and self._amax is not None and np.isnan(self._amax).any():
            raise StateError(
                f"{self.title} has NaN for an amax: it was never calibrated, or its batches held a NaN; "
                "calibrate it, set its amax or disable it"
            )
        return super()._amax_for(x)


@lru_cache(maxsize=512)
def _from_settings(settings: str) -> tuple[Core, list[str]]:
    """The inverse of `Core.settings`."""
    described, switches, keys = json.loads(settings)
    core = Core(QuantDescriptor(**json.loads(described)))
    for name, value in switches:
        setattr(core, name, tuple(value) if isinstance(value, list) else value)
    return core, keys


def _with_state(settings: str, state: list[Tensor]) -> Core:
    core, keys = _from_settings(settings)
    return core.holding(dict(zip(keys, state, strict=True)))


def _new_tensor(result: Array, x: Tensor) -> Tensor:
    """The core may hand back its input, which an op must not."""
    return to_tensor(result, x.device).clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("refquant::tensor_quantizer", mutates_args=())
def quantizer_op(x: Tensor, settings: str, state: list[Tensor]) -> Tensor:
    """A call of a fake quantizer that is not calibrating. Any clip bounds come last in its state."""
    return _new_tensor(_with_state(settings, state)(to_array(x)), x)


@quantizer_op.register_fake
def _(x: Tensor, settings: str, state: list[Tensor]) -> Tensor:
    return x.new_empty(x.shape)


@torch.library.custom_op("refquant::tensor_quantizer_backward", mutates_args=())
def _gradients(grad: Tensor, x: Tensor, settings: str, state: list[Tensor]) -> tuple[Tensor, Tensor]:
    """That of `x`, and those of the two bounds."""
    found = _with_state(settings, state).backward(to_array(x), to_array(grad))
    sums = [0 if total is None else total for total in (found.clip_min, found.clip_max)]
    return _new_tensor(found.x, x), to_tensor(np.array(sums, np.float32), x.device)


@_gradients.register_fake
def _(grad: Tensor, x: Tensor, settings: str, state: list[Tensor]) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(2, dtype=torch.float32)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.settings, state = inputs
    ctx.save_for_backward(x, *state)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, list[Tensor | None]]:
    x, *state = ctx.saved_tensors
    for_x, sums = _gradients(grad, x, ctx.settings, state)
    for_state: list[Tensor | None] = [None] * len(state)
    if _from_settings(ctx.settings)[0].trains_bounds:
        for_state[-2:] = (total.to(bound.device) for total, bound in zip(sums, state[-2:], strict=True))
    return for_x, None, for_state


quantizer_op.register_autograd(_backward, setup_context=_remember)

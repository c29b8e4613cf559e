"""pytorch-quantization's layers with quantizers of their own, and `calibrate_weights`."""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import InvalidTypeError, InvalidValueError, RefquantError, check_flag, show
from ..quantizers import QuantDescriptor
from .calls import never_compiled
from .quantizer_core import Core
from .tensor_quantizer import TensorQuantizer
from .tensors import check_floats, check_model, to_array

_CHANNELS_SECOND = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def _check_descriptor(desc: object, name: str) -> QuantDescriptor:
    if not isinstance(desc, QuantDescriptor):
        raise InvalidTypeError(f"{name} must be a QuantDescriptor, not {show(desc)}")
    if not desc.fake_quant:
        raise InvalidValueError(
            f"{name} needs fake_quant=True, as a layer computes on values and not on codes"
        )
    return desc


class _QuantLayer(nn.Module):
    """Adds the two quantizers to a layer of torch's, under upstream's keys."""

    default_quant_desc_input = QuantDescriptor()
    default_quant_desc_weight = QuantDescriptor(axis=0)

    def __init__(
        self,
        *arguments: Any,
        quant_desc_input: QuantDescriptor | None = None,
        quant_desc_weight: QuantDescriptor | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        inputs = self.default_quant_desc_input if quant_desc_input is None else quant_desc_input
        weights = self.default_quant_desc_weight if quant_desc_weight is None else quant_desc_weight
        self._input_quantizer = TensorQuantizer(_check_descriptor(inputs, "quant_desc_input"))
        self._weight_quantizer = TensorQuantizer(_check_descriptor(weights, "quant_desc_weight"))

    @classmethod
    def set_default_quant_desc_input(cls, value: QuantDescriptor) -> None:
        cls.default_quant_desc_input = _check_descriptor(value, "quant_desc_input")

    @classmethod
    def set_default_quant_desc_weight(cls, value: QuantDescriptor) -> None:
        cls.default_quant_desc_weight = _check_descriptor(value, "quant_desc_weight")

    @property
    def input_quantizer(self) -> TensorQuantizer:
        return self._input_quantizer

    @property
    def weight_quantizer(self) -> TensorQuantizer:
        return self._weight_quantizer


class QuantLinear(_QuantLayer, nn.Linear):
    """`nn.Linear` on a fake-quantized input and weight, as `quant_desc_input` and `quant_desc_weight` say."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(
            self.input_quantizer(input), self.weight_quantizer(self.weight), self.bias
        )


class QuantConv2d(_QuantLayer, nn.Conv2d):
    """`nn.Conv2d` on a fake-quantized input and weight, as `quant_desc_input` and `quant_desc_weight` say."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        x, weight = self.input_quantizer(input), self.weight_quantizer(self.weight)
        y: torch.Tensor = self._conv_forward(x, weight, self.bias)
        return y


@never_compiled
def calibrate_weights(
    model: nn.Module,
    method: str = "percentile",
    perchannel: bool = True,
    percentile: float = 99.99,
    num_bins: int = 2048,
) -> None:
    """Set the amax of each module's `weight_quantizer` from its `weight`. After an error, none has changed.

    `method` is "max", "percentile", "mse" or "entropy", whatever calibrator the quantizer has. A quantizer
    that several modules share gets the greatest of their amaxes.
    """
    check_model(model)
    check_flag("perchannel", perchannel)
    calibrated: dict[TensorQuantizer, Core] = {}
    for name, module in model.named_modules():
        quantizer, weight = getattr(module, "weight_quantizer", None), getattr(module, "weight", None)
        if not isinstance(quantizer, TensorQuantizer) or weight is None:
            continue
        axis = int(isinstance(module, _CHANNELS_SECOND)) if perchannel else None
        try:
            earlier = calibrated.get(quantizer)
            core = copy.copy(earlier) if earlier else quantizer._current()
            values = to_array(check_floats(weight, "the weight"))
            core.calibrate_weight(values, axis, method, percentile, num_bins)
        except RefquantError as error:
            raise type(error)(f"{name or type(module).__name__}: {error}") from None
        if earlier and earlier.amax is not None and core.amax is not None:
            core.amax = np.maximum(earlier.amax, core.amax)
        calibrated[quantizer] = core
    if not calibrated:
        raise InvalidValueError(
            f"no module of this {type(model).__name__} has a weight and a TensorQuantizer as weight_quantizer"
        )
    for quantizer, core in calibrated.items():
        quantizer.amax = core.amax

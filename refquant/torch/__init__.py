"""refquant inside torch. It has no arithmetic of its own: every number comes from the core."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "refquant.torch needs torch: install refquant's extra `torch`, as with pip install '.[torch]'",
        name="torch",
    )

from ..quantizers import QuantDescriptor
from .calibrators import HistogramCalibrator, MaxCalibrator
from .clip import Clip
from .fake import fake_quantize
from .model import quantize_model
from .observers import (
    HistogramObserver,
    MinMaxObserver,
    MovingAverageMinMaxObserver,
    MovingAveragePerChannelMinMaxObserver,
    PerChannelMinMaxObserver,
)
from .ops import QuantizedTensor, dequantize, matmul, quantize
from .quant_functions import fake_affine_tensor_quant, fake_tensor_quant, scaled_e4m3, tensor_quant
from .quant_layers import QuantConv2d, QuantLinear, calibrate_weights
from .static import calibrate
from .tensor_quantizer import TensorQuantizer

__all__ = [
    "Clip",
    "HistogramCalibrator",
    "HistogramObserver",
    "MaxCalibrator",
    "MinMaxObserver",
    "MovingAverageMinMaxObserver",
    "MovingAveragePerChannelMinMaxObserver",
    "PerChannelMinMaxObserver",
    "QuantConv2d",
    "QuantDescriptor",
    "QuantLinear",
    "QuantizedTensor",
    "TensorQuantizer",
    "calibrate",
    "calibrate_weights",
    "dequantize",
    "fake_affine_tensor_quant",
    "fake_quantize",
    "fake_tensor_quant",
    "matmul",
    "quantize",
    "quantize_model",
    "scaled_e4m3",
    "tensor_quant",
]

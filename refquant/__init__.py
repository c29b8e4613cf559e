"""The bit-exact reference for low-precision quantization. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import RefquantError
from .formats import Format, get_format
from .layout import Layout, get_layout, pack, swizzle, unpack, unswizzle
from .ops import decode, dequantize, encode, exact_dot, fake_quantize, quantize
from .quantized import QuantizedTensor
from .recipes import Recipe, get_recipe
from .version import __version__

# Loaded on first use, to keep `import refquant` quick.
_LAZY = {
    "observers": "AmaxHistory HistogramCalibrator HistogramObserver MaxCalibrator MinMaxObserver "
    "MovingAverageMinMaxObserver",
    "quantizers": "DynamicQuantize QuantDescriptor TensorQuantizer fake_tensor_quant tensor_quant",
    "accumulators": "Accumulator get_accumulator",
    "multiply": "matmul",
    "files": "load save",
    "golden.api": "golden_vectors",
    "diagnosis.identification": "identify",
    "conformance": "assert_conforms",
    "conformance.probing": "ProbeError probe",
}

if TYPE_CHECKING:
    from .accumulators import Accumulator, get_accumulator
    from .conformance import assert_conforms
    from .conformance.probing import ProbeError, probe
    from .diagnosis.identification import identify
    from .files import load, save
    from .golden.api import golden_vectors
    from .multiply import matmul
    from .observers import (
        AmaxHistory,
        HistogramCalibrator,
        HistogramObserver,
        MaxCalibrator,
        MinMaxObserver,
        MovingAverageMinMaxObserver,
    )
    from .quantizers import DynamicQuantize, QuantDescriptor, TensorQuantizer, fake_tensor_quant, tensor_quant
else:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names.split():
                return getattr(importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Accumulator",
    "AmaxHistory",
    "DynamicQuantize",
    "Format",
    "HistogramCalibrator",
    "HistogramObserver",
    "Layout",
    "MaxCalibrator",
    "MinMaxObserver",
    "MovingAverageMinMaxObserver",
    "ProbeError",
    "QuantDescriptor",
    "QuantizedTensor",
    "Recipe",
    "RefquantError",
    "TensorQuantizer",
    "__version__",
    "assert_conforms",
    "decode",
    "dequantize",
    "encode",
    "exact_dot",
    "fake_quantize",
    "fake_tensor_quant",
    "get_accumulator",
    "get_format",
    "get_layout",
    "get_recipe",
    "golden_vectors",
    "identify",
    "load",
    "matmul",
    "pack",
    "probe",
    "quantize",
    "save",
    "swizzle",
    "tensor_quant",
    "unpack",
    "unswizzle",
]

"""`calibrate`: the ranges of a quantized model's static layers, from batches of data."""

import math
import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import torch

from ..errors import InvalidTypeError, InvalidValueError
from ..floats import widen
from ..observers import MinMaxObserver
from ..observers.checks import check_real
from .model import Model, first_few
from .operands import LayerQuantizer, quantizers_in
from .tensors import check_model


class _InputRange:
    """The range of all that a layer has been given.

    For a percentile, each bfloat16 value has a bin, to which magnitudes are rounded up. With bins of one
    width, an outlier thousands of times the rest, as language models have, would leave the rest in the first.
    """

    def __init__(self, name: str, percentile: float | None) -> None:
        self.name, self.percentile = name, percentile
        self.extremes, self.counts = MinMaxObserver(), np.zeros(2**15, np.int64)
        self.has_data = False

    def __call__(self, x: torch.Tensor) -> None:
        if not x.numel():
            return
        self.has_data = True
        self.extremes(x)
        if not all(map(math.isfinite, self._ends())):
            raise InvalidValueError(f"the input of {self.name} holds a NaN or an infinity in float32")
        if self.percentile is not None:
            magnitudes = x.float().view(torch.int32).flatten() & 0x7FFFFFFF
            self.counts += ((magnitudes + 0xFFFF) >> 16).bincount(minlength=2**15).cpu().numpy()

    def _ends(self) -> tuple[float, float]:
        return float(widen(self.extremes.min_val)), float(widen(self.extremes.max_val))

    def range(self) -> tuple[float, float]:
        low, high = self._ends()
        if self.percentile is None:
            return low, high
        totals = np.cumsum(self.counts)
        code = np.searchsorted(totals, max(int(totals[-1]) * self.percentile / 100, 1))
        cut = float(np.uint32(code << 16).view(np.float32))
        return min(max(low, -cut), cut), min(max(high, -cut), cut)


def _warn_of(problem: str, quantizers: list[LayerQuantizer]) -> None:
    if names := list(dict.fromkeys(own.name for own in quantizers)):
        warnings.warn(f"{problem} {', '.join(first_few(names))}", stacklevel=3)


def calibrate(model: Model, batches: Iterable[object], *, percentile: float | None = None) -> Model:
    """Fix the static scales of a quantized model from what its layers are given, and return it.

    A batch is the model's argument, a tuple or list of its arguments, or a mapping of keywords. The model
    runs in eval mode, and its static layers in floats. A range is that of all the batches, or is cut at a
    `percentile` of the magnitudes. If this raises, the scales are as they were.
    """
    check_model(model)
    if isinstance(batches, torch.Tensor | Mapping | str) or not isinstance(batches, Iterable):
        raise InvalidTypeError(
            f"batches must be a list or a stream of batches, not a {type(batches).__name__}"
        )
    percentile = None if percentile is None else check_real("percentile", percentile, 0, 100)
    ranges = {own: _InputRange(own.name, percentile) for own in quantizers_in(model) if own.static}
    if not ranges:
        raise InvalidValueError("the model has no static scales; pass static=True to quantize_model")

    modes = [(module, module.training) for _, module in model.named_modules(remove_duplicate=False)]
    try:
        for quantizer, observer in ranges.items():
            quantizer.observe = observer
        model.eval()
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            for batch in batches:
                if isinstance(batch, Mapping):
                    model(**batch)
                else:
                    model(*batch if isinstance(batch, tuple | list) else [batch])
    finally:
        for quantizer in ranges:
            quantizer.observe = None
        for module, training in modes:  # parents first, and by train(), in which a module may do more
            if module.training != training:
                module.train(training)

    found = {quantizer: observer.range() for quantizer, observer in ranges.items() if observer.has_data}
    if not found:
        raise InvalidValueError("batches is empty, or gave no static layer any data")
    _warn_of("no batch reached, and so none calibrated,", [own for own in ranges if own not in found])
    _warn_of(
        "the range is zero, which gives no useful scale, in", [own for own in found if not any(found[own])]
    )
    for quantizer, (low, high) in found.items():
        quantizer.set_range(low, high)
    return model

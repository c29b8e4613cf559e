"""pytorch-quantization's calibrators, which give tensors."""

from typing import Any

import torch

from ..arrays import as_array, common_device
from ..floats import Array
from ..observers import calibrators as core
from .calls import never_compiled
from .tensors import as_batch, to_tensor

_CPU = torch.device("cpu")


def _batch(x: object) -> tuple[Array, torch.device]:
    """A batch as an array, with integers as float32, and the device on which it lies."""
    values = as_batch(x) if isinstance(x, torch.Tensor) else as_array(x)
    gpu = common_device(values)
    return values, _CPU if gpu is None else torch.device("cuda", gpu)


def _optional(result: object, device: torch.device = _CPU) -> torch.Tensor | None:
    return None if result is None else to_tensor(result, device)


class MaxCalibrator(core.MaxCalibrator):
    """The running amax (§5.1), with the arguments of `refquant.MaxCalibrator`."""

    _device = _CPU

    @never_compiled
    def collect(self, x: object) -> None:
        """Add a batch of floats or integers."""
        values, self._device = _batch(x)
        super().collect(values)

    @never_compiled
    def compute_amax(self) -> torch.Tensor | None:  # type: ignore[override]
        """The amax, on the device of the last batch, or None before any data."""
        return _optional(super().compute_amax(), self._device)

    def state_dict(self) -> dict[str, torch.Tensor]:  # type: ignore[override]
        return {key: to_tensor(value) for key, value in super().state_dict().items()}


class HistogramCalibrator(core.HistogramCalibrator):
    """A histogram of |x| (§5.8 to §5.12), with the arguments of `refquant.HistogramCalibrator`."""

    _device = _CPU

    @never_compiled
    def collect(self, x: object) -> None:
        """Add a batch of floats or integers."""
        values, self._device = _batch(x)
        super().collect(values)

    @never_compiled
    def compute_amax(self, method: str, **options: Any) -> torch.Tensor | None:  # type: ignore[override]
        """The cut that "entropy", "percentile" or "mse" chooses, on the device of the last batch.

        The options are `stride`, `start_bin` and `percentile`. The result is None before any data.
        """
        return _optional(super().compute_amax(method, **options), self._device)

    def state_dict(self) -> dict[str, torch.Tensor]:  # type: ignore[override]
        return {key: to_tensor(value) for key, value in super().state_dict().items()}

    @property
    def _calib_hist(self) -> torch.Tensor | None:
        return _optional(self.hist)

    @property
    def _calib_bin_edges(self) -> torch.Tensor | None:
        return _optional(self.edges)

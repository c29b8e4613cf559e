"""TransformerEngine's delayed scaling (§5.7)."""

import warnings
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from ..arrays import as_floats
from ..errors import check_choice, check_flag, check_integer
from ..floats import FLT_MAX, Array, require_ieee_arithmetic, widen
from ..formats import FormatLike, get_format
from ..registry import check_backend
from . import extremes
from .base import CoreObserver
from .checks import StateError
from .state import State, as_float32, read_state, shaped, versioned

_Input = TypeVar("_Input")


class AmaxHistory(CoreObserver):
    """A scale for one tensor, from the amaxes of its last steps.

    Call it on each of a step's batches, then call `update`. As in TransformerEngine, `scale` multiplies the
    data before the cast and `scale_inv` undoes that. With `skip_idle`, a step whose amax is 0 changes
    nothing, so a layer that is seldom used keeps its history.
    """

    skip_idle = False  # for a pickle that lacks it

    def __init__(
        self,
        fp8_format: FormatLike = "e4m3",
        amax_history_len: int = 1024,
        amax_compute_algo: str = "max",
        margin: int = 0,
        *,
        skip_idle: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.skip_idle = check_flag("skip_idle", skip_idle)
        self.fp8_format = get_format(fp8_format)
        self.amax_compute_algo = check_choice("amax_compute_algo", amax_compute_algo, ("max", "most_recent"))
        self.margin = check_integer("margin", margin, -64, 64)
        length = check_integer("amax_history_len", amax_history_len, 1, 2**24)
        self.amax_history: Array = np.zeros(length, np.float32)
        self.scale = np.float32(1)
        self._backend = check_backend(backend)

    @property
    def amax_history_len(self) -> int:
        return len(self.amax_history)

    @property
    def scale_inv(self) -> np.float32:
        with np.errstate(all="ignore"):
            return np.float32(1) / self.scale

    def forward(self, x: _Input) -> _Input:
        """Count a batch toward this step's amax, and return it untouched."""
        amax = widen(extremes.amax(as_floats(x), None, self._backend))
        with self._lock:
            self.amax_history[0] = np.maximum(self.amax_history[0], amax)
        if np.isnan(amax):
            warnings.warn("the batch holds a NaN, so this step will not count toward the scale", stacklevel=2)
        return x

    __call__ = forward

    def update(self) -> np.float32:
        """End the step: compute the scale, move the history on, and return the scale."""
        require_ieee_arithmetic()
        with self._lock:
            history = self.amax_history
            if self.skip_idle and history[0] == 0:
                return self.scale
            amax = np.fmax.reduce(history) if self.amax_compute_algo == "max" else history[0]
            if 0 < amax < np.inf:
                with np.errstate(all="ignore"):
                    target = np.float32(self.fp8_format.max) * np.float32(2.0**-self.margin)
                    self.scale = min(target / amax, np.float32(FLT_MAX))
            self.amax_history = np.roll(history, -1)
            self.amax_history[0] = 0
            return self.scale

    def reset(self) -> None:
        """Clear the history, and return the scale to 1."""
        with self._lock:
            self.amax_history, self.scale = np.zeros_like(self.amax_history), np.float32(1)

    def state_dict(self) -> State:
        """`version`, `scale` and `amax_history`."""
        with self._lock:
            return versioned(scale=self.scale, amax_history=self.amax_history)

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state. One that does not fit changes nothing."""
        found = read_state(state, ("scale", "amax_history"))
        scale = as_float32(shaped(found, "scale", ()))
        history = as_float32(shaped(found, "amax_history", self.amax_history.shape))
        if not 0 <= scale < np.inf:
            raise StateError(f"the state's scale must be finite and not negative, not {scale}")
        if (history < 0).any():
            raise StateError(f"the state's amax_history holds the negative amax {np.nanmin(history)}")
        with self._lock:
            self.scale, self.amax_history = np.float32(scale), history

    def __repr__(self) -> str:
        return (
            f"AmaxHistory(fp8_format={self.fp8_format.name!r}, amax_history_len={self.amax_history_len}, "
            f"amax_compute_algo={self.amax_compute_algo!r}, margin={self.margin}, "
            f"{'skip_idle=True, ' * self.skip_idle}scale={self.scale!s})"
        )

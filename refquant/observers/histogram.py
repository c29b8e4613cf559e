"""torch.ao's HistogramObserver (§5.18 to §5.20)."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from ..arrays import as_floats
from ..errors import InvalidValueError, check_integer
from ..floats import Array
from .minmax import RangeObserver
from .ranges import levels_of
from .spread import MAX_BINS, Spread
from .state import State, as_float32, read_state
from .trimming import trimmed

_Input = TypeVar("_Input")


class HistogramObserver(RangeObserver):
    """Counts the data in `bins` bins from its minimum to its maximum, and trims the range's thin ends.

    The other arguments are `MinMaxObserver`'s, for a whole tensor.
    """

    def __init__(
        self,
        bins: int = 2048,
        dtype: object = "quint8",
        qscheme: object = "per_tensor_affine",
        *,
        eps: float = 2**-23,
        quant_min: int | None = None,
        quant_max: int | None = None,
        reduce_range: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__(dtype, qscheme, -1, eps, quant_min, quant_max, reduce_range, backend=backend)
        if self._channel_axis is not None:
            raise InvalidValueError(f"a histogram is for a whole tensor, so qscheme cannot be {self.qscheme}")
        self._levels = levels_of(self._dtype)
        self._counts: Array = np.zeros(check_integer("bins", bins, 1, MAX_BINS), np.float32)

    @property
    def bins(self) -> int:
        return len(self._counts)

    @property
    def histogram(self) -> Array:
        """A copy of the float32 counts. They have fractions once the range has grown."""
        return self._counts.copy()

    def _spread(self) -> Spread:
        return Spread.checked(self._counts, self._low, self._high, self.bins, "the observer's")

    def _keep(self, spread: Spread) -> None:
        self._counts, self._low, self._high = spread.counts, np.array(spread.low), np.array(spread.high)

    def forward(self, x: _Input) -> _Input:
        """Observe a batch, and return it untouched. Infinities are left out; a NaN raises."""
        values = as_floats(x)
        if values.size:
            with self._lock:
                self._keep(self._spread().plus(values, self._backend))
        return x

    __call__ = forward

    def _range(self) -> tuple[Array, Array]:
        return trimmed(self._spread(), self._levels)

    def reset_min_max_vals(self) -> None:
        """Forget the data, counts and all."""
        with self._lock:
            super().reset_min_max_vals()
            self._counts = np.zeros_like(self._counts)

    def state_dict(self) -> State:
        """Copies of `eps`, `histogram`, `min_val` and `max_val`."""
        with self._lock:
            return {key: np.array(getattr(self, key)) for key in ("eps", "histogram", "min_val", "max_val")}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state, ours or torch.ao's. One that does not fit changes nothing."""
        found = read_state(state, ("eps", "histogram", "min_val", "max_val"))
        eps, low, high = self._read_range(found)
        spread = Spread.checked(as_float32(found["histogram"]), low, high, self.bins, "the state's")
        with self._lock:
            self.eps = eps
            self._keep(spread)

    def _settings(self) -> list[str]:
        return [f"bins={self.bins}", *super()._settings()]

"""The min/max observers of dmx-compressor and torch.ao (§5.4 to §5.6)."""

from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from ..arrays import as_array, as_floats, to_host
from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_flag, check_integer, show
from ..floats import FLT_MAX, Array, require_ieee_arithmetic
from ..formats import Format
from ..registry import check_backend
from . import running
from .base import CoreObserver
from .checks import StateError, check_real
from .factory import Factory
from .ranges import QSCHEMES, default_qparams, ends_of, plain_name, qparams, resolve_target
from .state import State, as_float32, read_state, shaped

_Input = TypeVar("_Input")


def _as_extreme(value: object, name: str) -> Array:
    array = as_float32(to_host(as_floats(value, name)))
    if array.ndim > 1 or array.size == 0:
        raise InvalidValueError(f"{name} must be a number, or one for each channel, not {show(value)}")
    return array


class RangeObserver(CoreObserver):
    """What the observers that give a scale and a zero point share."""

    def __init__(
        self,
        dtype: object = "XP[8,0](CSN)",
        qscheme: object = "per_tensor_affine",
        ch_axis: int = -1,
        eps: float = 2**-23,
        quant_min: int | None = None,
        quant_max: int | None = None,
        reduce_range: bool = False,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._dtype = plain_name(dtype)
        self._qscheme = check_choice("qscheme", plain_name(qscheme), QSCHEMES)
        self._ch_axis = check_integer("ch_axis", ch_axis)
        self._reduce_range = check_flag("reduce_range", reduce_range)
        self._target = resolve_target(self._dtype, self._qscheme, quant_min, quant_max, self._reduce_range)
        self._backend = check_backend(backend)
        self.eps = eps
        self._low: Array = np.array(np.inf, np.float32)
        self._high: Array = np.array(-np.inf, np.float32)

    @property
    def eps(self) -> Array:
        """The smallest scale, as float32 of shape (1,)."""
        return self._eps

    @eps.setter
    def eps(self, value: Any) -> None:
        if getattr(value, "shape", None) in ((), (1,)):
            value = to_host(as_array(value, "eps")).item()
        self._eps = np.array([check_real("eps", value, 0, FLT_MAX)], np.float32)

    @property
    def min_val(self) -> Array:
        """The minimum so far, as float32 of shape () or (channels,). It starts as +inf."""
        return self._low

    @min_val.setter
    def min_val(self, value: object) -> None:
        self._low = _as_extreme(value, "min_val")

    @property
    def max_val(self) -> Array:
        """The maximum so far. It starts as -inf."""
        return self._high

    @max_val.setter
    def max_val(self, value: object) -> None:
        self._high = _as_extreme(value, "max_val")

    @property
    def dtype(self) -> object:
        return self._dtype

    @property
    def qscheme(self) -> str:
        return self._qscheme

    @property
    def ch_axis(self) -> int:
        return self._ch_axis

    @property
    def reduce_range(self) -> bool:
        return self._reduce_range

    @property
    def quant_min(self) -> float:
        """The lowest code of an integer dtype, or the lowest value of another format."""
        return ends_of(self._target)[0]

    @property
    def quant_max(self) -> float:
        """The highest code of an integer dtype, or Q."""
        return ends_of(self._target)[1]

    @property
    def _channel_axis(self) -> int | None:
        return self._ch_axis if self._qscheme.startswith("per_channel") else None

    @classmethod
    def with_args(cls, **values: Any) -> Factory[Self]:
        """A factory: each call of it builds a new observer with these keywords."""
        return Factory(cls).with_args(**values)

    @classmethod
    def with_callable_args(cls, **makers: Callable[[], Any]) -> Factory[Self]:
        """A factory that calls these functions at each build, and passes their results as keywords."""
        return Factory(cls).with_callable_args(**makers)

    def forward(self, x: _Input) -> _Input:
        """Observe a batch, and return it untouched. An empty one changes nothing; a NaN sticks."""
        values = as_floats(x)
        if values.size:
            self._add(running.batch_range(values, self._channel_axis, self._backend), "the batch")
        return x

    __call__ = forward

    def _constant(self) -> float | None:
        """The constant of a moving average, or None for the running extremes."""
        return None

    def _add(self, batch: running.Range, source: str) -> None:
        with self._lock:
            seen = self._low, self._high
            self._low, self._high = running.joined(seen, batch, self._constant(), self._ch_axis, source)

    def _range(self) -> running.Range:
        """The range that the codes are to cover, once there is data."""
        running.check_range(self._low, self._high, "the observer's", self._constant())
        return self._low, self._high

    def calculate_qparams(self) -> tuple[Array, Array]:
        """The scale and the zero point, each of shape (1,) or (channels,) (§5.5). The scale divides."""
        require_ieee_arithmetic()
        with self._lock:
            if running.is_unobserved(self._low, self._high):
                return default_qparams()
            low, high = np.atleast_1d(*self._range())
            return qparams(low, high, self._target, self._qscheme, self._eps)

    def reset_min_max_vals(self) -> None:
        """Forget the data. The state keeps its shape, but the next batch may have any channel count."""
        with self._lock:
            self._low = np.full(self._low.shape, np.inf, np.float32)
            self._high = np.full(self._high.shape, -np.inf, np.float32)

    def state_dict(self) -> State:
        """Copies of `eps`, `min_val` and `max_val`."""
        with self._lock:
            return {key: np.array(getattr(self, key)) for key in ("eps", "min_val", "max_val")}

    @staticmethod
    def _read_range(found: State) -> tuple[Array, Array, Array]:
        """A state's eps, min_val and max_val."""
        eps, low = as_float32(shaped(found, "eps", (1,))), as_float32(found["min_val"])
        high = as_float32(shaped(found, "max_val", low.shape))
        if not 0 <= eps[0] < np.inf:
            raise StateError(f"the state's eps must be finite and not negative, not {eps[0]}")
        if low.size == 0:  # how torch.ao's per-channel observers start
            low, high = np.array(np.inf, np.float32), np.array(-np.inf, np.float32)
        return eps, low, high

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state, ours or upstream's. One that does not fit changes nothing."""
        eps, low, high = self._read_range(read_state(state, ("eps", "min_val", "max_val")))
        with self._lock:
            if low.ndim or not running.is_unobserved(low, high):
                self._check_loaded(low, high)
            self.eps, self._low, self._high = eps, low, high

    def _check_loaded(self, low: Array, high: Array) -> None:
        if low.ndim != (self._channel_axis is not None):
            raise StateError(f"the state's min_val has shape {low.shape}, which does not fit {self._qscheme}")
        running.check_range(low, high, "the state's", self._constant())
        if low.shape != self._low.shape and not running.is_unobserved(self._low, self._high):
            raise StateError(
                f"the state has {low.size} channels, but {self._low.size} were observed; "
                "call reset_min_max_vals() first"
            )

    def _settings(self) -> list[str]:
        dtype = self._dtype.name if isinstance(self._dtype, Format) else self._dtype
        settings = [f"dtype={dtype!r}", f"qscheme={self._qscheme!r}"]
        if self._channel_axis is not None:
            settings.append(f"ch_axis={self._ch_axis}")
        return [*settings, f"quant_min={self.quant_min}", f"quant_max={self.quant_max}"]

    def __repr__(self) -> str:
        seen = [
            f"{key}={np.array2string(np.asarray(getattr(self, key)), threshold=6, max_line_width=10**4)}"
            for key in ("min_val", "max_val")
        ]
        return f"{type(self).__name__}({', '.join(self._settings() + seen)})"


class MinMaxObserver(RangeObserver):
    """Tracks the running minimum and maximum, for the tensor or for each channel.

    `dtype` is dmx's shorthand, a PyTorch name such as "qint8", or a format. A format that is not a plain
    integer is always symmetric.
    """

    def merge(self, other: "MinMaxObserver") -> Self:
        """Add what `other` has observed, as if its batches had come here. Returns this observer."""
        if not isinstance(other, MinMaxObserver):
            raise InvalidTypeError(f"a MinMaxObserver merges with another one only, not {show(other)}")
        if other._channel_axis != self._channel_axis:
            raise StateError(
                f"cannot merge {other.qscheme} on axis {other.ch_axis} "
                f"into {self.qscheme} on axis {self.ch_axis}"
            )
        with other._lock:
            low, high = other._low.copy(), other._high.copy()
        running.check_paired(low, high)
        if not running.is_unobserved(low, high):
            self._add((low, high), "the other observer")
        return self


class MovingAverageMinMaxObserver(RangeObserver):
    """Tracks moving averages of each batch's minimum and maximum (§5.6), for the tensor or for each channel.

    `averaging_constant` comes first, as in torch.ao. The other arguments are `MinMaxObserver`'s.
    """

    def __init__(
        self,
        averaging_constant: float = 0.01,
        dtype: object = "XP[8,0](CSN)",
        qscheme: object = "per_tensor_affine",
        ch_axis: int = -1,
        eps: float = 2**-23,
        quant_min: int | None = None,
        quant_max: int | None = None,
        reduce_range: bool = False,
        *,
        backend: str = "auto",
    ) -> None:
        self.averaging_constant = check_real("averaging_constant", averaging_constant, 0, 1)
        super().__init__(dtype, qscheme, ch_axis, eps, quant_min, quant_max, reduce_range, backend=backend)

    def _constant(self) -> float:
        return self.averaging_constant

    def _settings(self) -> list[str]:
        return [f"averaging_constant={self.averaging_constant}", *super()._settings()]

"""The min/max observers of dmx-compressor and torch.ao (§5.4 to §5.6)."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from ..arrays import as_array, as_floats, to_host
from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_flag, check_integer, show
from ..floats import FLT_MAX, NAN, Array, require_ieee_arithmetic, widen
from ..formats import Format
from ..registry import check_backend
from . import extremes
from .checks import StateError, check_real, resolve_axes
from .factory import Factory
from .ranges import QSCHEMES, IntegerRange, plain_name, qparams, resolve_target
from .state import State, as_float32, read_state, shaped

_Input = TypeVar("_Input")


def _unobserved(low: Array, high: Array) -> bool:
    return low.item(0) == np.inf and bool((low == np.inf).all() and (high == -np.inf).all())


def _as_extreme(value: object, name: str) -> Array:
    array = as_float32(to_host(as_floats(value, name)))
    if array.ndim > 1 or array.size == 0:
        raise InvalidValueError(f"{name} must be a number, or one for each channel, not {show(value)}")
    return array


class _RangeObserver:
    """Everything but the way in which a batch's range joins the range so far."""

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
        target = self._target
        if isinstance(target, IntegerRange):
            return target.low
        return target.min if target.table else -target.max * target.signed

    @property
    def quant_max(self) -> float:
        """The highest code of an integer dtype, or Q."""
        return self._target.high if isinstance(self._target, IntegerRange) else self._target.max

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
        if values.size == 0:
            return x
        keep = resolve_axes(self._channel_axis, values.shape, "ch_axis")
        low, high = extremes.min_max(values, keep, self._backend)
        shape = (-1,) if keep else ()
        self._add(widen(low).reshape(shape), widen(high).reshape(shape), "the batch")
        if math.isnan(low.min() if keep else low.item()):
            warnings.warn(
                "the batch holds a NaN, which stays in min_val and max_val until a reset", stacklevel=2
            )
        return x

    __call__ = forward

    def _check_paired(self) -> None:
        """The caller may have set one of the two alone."""
        if self._low.shape != self._high.shape:
            raise StateError(f"min_val has shape {self._low.shape}, but max_val has {self._high.shape}")

    def _check_order(self, low: Array, high: Array, whose: str) -> None:
        if (low > high).any() and not _unobserved(low, high):
            first = np.argmax(low > high)
            raise StateError(f"{whose} min_val {low.flat[first]} is above its max_val {high.flat[first]}")

    def _add(self, low: Array, high: Array, source: str) -> None:
        self._check_paired()
        if _unobserved(self._low, self._high):
            self._low, self._high = low.copy(), high.copy()
        elif low.shape != self._low.shape:
            raise StateError(
                f"{source} has {low.size} channels on axis {self._ch_axis}, but {self._low.size} were "
                "observed before; reset_min_max_vals() starts afresh"
            )
        else:
            self._low, self._high = self._joined(low, high)

    def _joined(self, low: Array, high: Array) -> tuple[Array, Array]:
        return extremes.lower(self._low, low), extremes.upper(self._high, high)

    def calculate_qparams(self) -> tuple[Array, Array]:
        """The scale and the zero point, each of shape (1,) or (channels,) (§5.5). The scale divides."""
        require_ieee_arithmetic()
        if _unobserved(self._low, self._high):
            warnings.warn("nothing has been observed, so the scale is 1 and the zero point 0", stacklevel=2)
            return np.ones(1, np.float32), np.zeros(1, np.int64)
        low, high = np.atleast_1d(self._low, self._high)
        self._check_paired()
        self._check_order(low, high, "the observer's")
        return qparams(low, high, self._target, self._qscheme, self._eps)

    def reset_min_max_vals(self) -> None:
        """Forget the data. The state keeps its shape, but the next batch may have any channel count."""
        self._low = np.full(self._low.shape, np.inf, np.float32)
        self._high = np.full(self._high.shape, -np.inf, np.float32)

    def state_dict(self) -> State:
        """Copies of `eps`, `min_val` and `max_val`."""
        return {key: np.array(getattr(self, key)) for key in ("eps", "min_val", "max_val")}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state, ours or upstream's. One that does not fit changes nothing."""
        found = read_state(state, ("eps", "min_val", "max_val"))
        eps, low = as_float32(shaped(found, "eps", (1,))), as_float32(found["min_val"])
        high = as_float32(shaped(found, "max_val", low.shape))
        if not 0 <= eps[0] < np.inf:
            raise StateError(f"the state's eps must be finite and not negative, not {eps[0]}")
        if low.size == 0:  # how torch.ao's per-channel observers start
            low, high = np.array(np.inf, np.float32), np.array(-np.inf, np.float32)
        if low.ndim or not _unobserved(low, high):
            self._check_loaded(low, high)
        self.eps, self._low, self._high = eps, low, high

    def _check_loaded(self, low: Array, high: Array) -> None:
        if low.ndim != (self._channel_axis is not None):
            raise StateError(f"the state's min_val has shape {low.shape}, which does not fit {self._qscheme}")
        self._check_order(low, high, "the state's")
        if low.shape != self._low.shape and not _unobserved(self._low, self._high):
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


class MinMaxObserver(_RangeObserver):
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
        other._check_paired()
        if not _unobserved(other._low, other._high):
            self._add(other._low, other._high, "the other observer")
        return self


class MovingAverageMinMaxObserver(_RangeObserver):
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

    def _joined(self, low: Array, high: Array) -> tuple[Array, Array]:
        return self._average(self._low, low), self._average(self._high, high)

    def _average(self, old: Array, new: Array) -> Array:
        with np.errstate(all="ignore"):
            mean = old + np.float32(self.averaging_constant) * (new - old)
        if (np.isnan(mean) & ~np.isnan(old) & ~np.isnan(new)).any():
            warnings.warn("an infinity has turned the moving average into NaN, until a reset", stacklevel=5)
        return np.where(np.isnan(mean), NAN, mean)

    def _check_order(self, low: Array, high: Array, whose: str) -> None:
        """Rounding can put the two averages of near-constant data out of order, so any order passes."""

    def _settings(self) -> list[str]:
        return [f"averaging_constant={self.averaging_constant}", *super()._settings()]

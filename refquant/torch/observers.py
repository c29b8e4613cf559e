"""torch.ao observers whose numbers come from the core (§5.4 to §5.6, §5.18 to §5.20).

Each subclasses torch's observer of its name, as torch.ao asks for those types in places. The buffers are the
only state, since torch's fused fake quantizer and users write to them.
"""

import inspect
import traceback
from typing import Any

import numpy as np
import torch
from torch.ao.quantization import observer as ao
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import observers as core
from ..arrays import to_host
from ..errors import (
    InvalidValueError,
    RefquantError,
    check_choice,
    check_flag,
    check_integer,
    show,
)
from ..floats import FLT_MAX, Array, require_ieee_arithmetic, widen
from ..formats import Format
from ..observers import ranges, running
from ..observers.base import Locked
from ..observers.checks import check_real
from ..observers.minmax import RangeObserver
from ..observers.spread import MAX_BINS, Spread
from ..observers.trimming import trimmed
from ..registry import check_backend
from .calls import never_compiled
from .tensors import KeepsPrecision, as_batch

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)


class _Exported:
    """A CPU tensor for `np.from_dlpack`. The tensor's own method takes as long as reading 50,000 elements."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return to_dlpack(self._tensor)


def _batch(x: torch.Tensor) -> Array:
    """`as_batch`, which is quicker for the commonest tensor."""
    plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.dtype is torch.float32 and x.is_cpu
    if plain and x.layout is torch.strided and not (x.is_nested or x.is_neg()):
        return np.from_dlpack(_Exported(x))
    return as_batch(x)


def _read(buffer: torch.Tensor) -> Array:
    return np.array(widen(to_host(_batch(buffer))))


def _write(buffer: torch.Tensor, values: Array) -> None:
    """In place, as others may hold the buffer."""
    if buffer.shape != values.shape:
        buffer.resize_(values.shape)
    buffer.copy_(torch.from_numpy(values))


def _device(factory_kwargs: dict[str, Any] | None) -> Any:
    asked = torch.nn.factory_kwargs(factory_kwargs)  # type: ignore[no-untyped-call]
    if asked.get("dtype") not in (None, torch.float32):
        raise InvalidValueError(
            f"an observer's state is float32, so factory_kwargs cannot ask for {show(asked)}"
        )
    return asked.get("device")


class _Observer(Locked, KeepsPrecision, ao.UniformQuantizationObserverBase):
    """Everything but what a batch does to the state."""

    min_val: torch.Tensor
    max_val: torch.Tensor
    _qschemes: tuple[str, ...] = ranges.QSCHEMES

    def __init__(
        self,
        dtype: object = torch.quint8,
        qscheme: object = torch.per_tensor_affine,
        reduce_range: bool = False,
        quant_min: int | None = None,
        quant_max: int | None = None,
        factory_kwargs: dict[str, Any] | None = None,
        eps: float = 2**-23,
        is_dynamic: bool = False,
        *,
        ch_axis: int | None = None,
        backend: str = "auto",
    ) -> None:
        if isinstance(dtype, str) and dtype in ranges.TORCH_RANGES:  # torch.ao's flows know only the objects
            dtype = getattr(torch, dtype)
        # The constructors between this one and ObserverBase's refuse every dtype that torch lacks.
        ao.ObserverBase.__init__(self, dtype, check_flag("is_dynamic", is_dynamic))
        Locked.__init__(self)
        scheme = check_choice("qscheme", ranges.plain_name(qscheme), self._qschemes)
        self.qscheme, self._per_channel = getattr(torch, scheme), scheme.startswith("per_channel")
        if ch_axis is None:
            ch_axis = 0 if self._per_channel and not ranges.is_dmx_format(dtype) else -1
        self.ch_axis = check_integer("ch_axis", ch_axis)
        self.reduce_range = check_flag("reduce_range", reduce_range)
        self.has_customized_qrange = quant_min is not None or quant_max is not None
        self._backend = check_backend(backend)
        self._first_dtype, self._resolved = dtype, self._resolve(quant_min, quant_max)
        self._refuse_foreign_dtype("torch.ao.quantization.fx.", "FX would leave its layer in floating point")
        ends: Any = (None, None) if isinstance(self._resolved, str) else ranges.ends_of(self._resolved)
        self.quant_min, self.quant_max = ends
        if is_dynamic and (self._per_channel or self._constant() not in (None, 1)):
            raise InvalidValueError("is_dynamic needs a per-tensor qscheme, and an averaging_constant of 1")
        eps = check_real("eps", eps.item() if isinstance(eps, torch.Tensor) else eps, 0, FLT_MAX)
        starts = {"eps": [eps], **self._starts()}
        for name, start in starts.items():
            self.register_buffer(
                name, torch.tensor(start, dtype=torch.float32, device=_device(factory_kwargs))
            )

    def _resolve(self, quant_min: int | None, quant_max: int | None) -> ranges.IntegerRange | Format | str:
        """What `dtype` stands for. For a format of dmx-compressor that has no range, it is the reason."""
        name, scheme = ranges.plain_name(self.dtype), str(ranges.plain_name(self.qscheme))
        if name == "uint8":  # torch.ao refuses to reduce a symmetric range for quint8 alone
            scheme = "per_tensor_affine"
        elif self.dtype in _FLOAT8 and self.has_customized_qrange:
            name = "int32"  # torch.ao's formulas for integers then serve FP8 too
        try:
            return ranges.resolve_target(name, scheme, quant_min, quant_max, self.reduce_range)
        except RefquantError as error:
            if not ranges.is_dmx_format(self.dtype):
                raise
            return str(error)  # dmx-compressor gives every cast an observer, and uses few of them

    def _refuse_foreign_dtype(self, caller: str, consequence: str) -> None:
        """Raise if torch.ao has no layers for `dtype`, and a function whose name starts so has called.

        Those functions go wrong silently, and ask nothing of an observer that its sound uses do not.
        """
        if isinstance(self.dtype, torch.dtype) and not isinstance(self._resolved, Format):
            return
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}".startswith(caller):
                raise InvalidValueError(
                    f"torch.ao has no quantized layers for the observer's dtype {show(self.dtype)}, so "
                    f"{consequence}; use refquant.torch.quantize_model or a TensorQuantizer"
                )

    def _check_settings(self) -> None:
        """Refuse an assignment that had no effect. One among torch's integer dtypes acts as in torch.ao."""
        names = {ranges.plain_name(dtype) for dtype in (self._first_dtype, self.dtype)}
        if len(names) > 1 and not names <= ranges.TORCH_RANGES.keys():
            change = f"dtype has changed from {show(self._first_dtype)} to {show(self.dtype)}"
        elif ("per_channel" in str(self.qscheme)) != self._per_channel:
            change = f"qscheme has changed to {self.qscheme}"
        else:
            return
        raise InvalidValueError(f"the observer's {change}, which needs a new observer")

    def _target(self) -> ranges.IntegerRange | Format:
        """With `quant_min` and `quant_max` as they are now, since users of torch.ao assign to them."""
        self._check_settings()
        if isinstance(self._resolved, str):
            raise InvalidValueError(self._resolved)
        if isinstance(self._resolved, Format):
            return self._resolved
        name, low, high = str(ranges.plain_name(self.dtype)), self.quant_min, self.quant_max
        if isinstance(self.dtype, torch.dtype) and name != "uint4":  # which torch.ao's observers refuse
            return ranges.torch_range(name, low, high, self.has_customized_qrange)
        return ranges.IntegerRange(low, high, self._resolved.middle)

    def _starts(self) -> dict[str, Any]:
        """The buffers before any data, in torch.ao's order."""
        return (
            {"min_val": [], "max_val": []} if self._per_channel else {"min_val": np.inf, "max_val": -np.inf}
        )

    def _constant(self) -> float | None:
        return None

    def _seen(self) -> running.Range:
        return _read(self.min_val), _read(self.max_val)

    def _observe(self, values: Array) -> None:
        batch = running.batch_range(values, self.ch_axis if self._per_channel else None, self._backend)
        with self._lock:
            buffers: Any = self._buffers  # a Module's attributes are slow to find
            min_val, max_val = buffers["min_val"], buffers["max_val"]
            if self._per_channel or min_val.ndim or max_val.ndim:
                ends = running.joined((_read(min_val), _read(max_val)), batch, self._constant(), self.ch_axis)
                _write(min_val, ends[0])
                _write(max_val, ends[1])
                return
            old_low, old_high = min_val.item(), max_val.item()
            low, high = running.joined_numbers(old_low, old_high, batch, self._constant())
            if low is not old_low:
                min_val.fill_(low)
            if high is not old_high:
                max_val.fill_(high)

    def _range(self) -> running.Range:
        low, high = self._seen()
        running.check_range(low, high, "the observer's", self._constant())
        return low, high

    @never_compiled
    def forward(self, x_orig: torch.Tensor) -> torch.Tensor:
        """Observe a batch, and return it untouched. An empty one changes nothing."""
        values = _batch(x_orig)
        if values.size:
            self._observe(values)
        return x_orig

    @never_compiled
    def calculate_qparams(self) -> tuple[torch.Tensor, torch.Tensor]:  # type: ignore[override]
        """The scale and the zero point, each of shape (1,) or (channels,), on the observer's device."""
        require_ieee_arithmetic()
        self._refuse_foreign_dtype(
            "torch.ao.quantization.quantize.swap_module", "convert cannot use its scale"
        )
        with self._lock:
            if running.is_unobserved(*self._seen()):
                scale, point = ranges.default_qparams()
            else:
                target, scheme = self._target(), str(ranges.plain_name(self.qscheme))
                low, high = np.atleast_1d(*self._range())
                scale, point = ranges.qparams(low, high, target, scheme, _read(self.eps))
        return torch.tensor(scale, device=self.eps.device), torch.tensor(point, device=self.eps.device)

    def reset_min_max_vals(self) -> None:
        """Forget the data."""
        with self._lock:
            for name, start in self._starts().items():
                _write(getattr(self, name), np.array(start, np.float32))

    def _blank(self) -> RangeObserver:
        """A new core observer that takes the same states."""
        kind = core.MinMaxObserver if self._constant() is None else core.MovingAverageMinMaxObserver
        return kind(qscheme=self.qscheme)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A state that does not fit changes nothing. The last of `rest` collects the errors."""
        names, blank = list(self._buffers), self._blank()
        with self._lock:
            try:
                blank.load_state_dict(
                    {name: state_dict.get(prefix + name, getattr(self, name)) for name in names}
                )
            except RefquantError as error:
                rest[-1].append(f"{prefix.rstrip('.') or type(self).__name__}: {error}")
                return
            found: dict[str, Any] = blank.state_dict()
            if running.is_unobserved(blank.min_val, blank.max_val):
                found |= self._starts()
            for name in names:
                if prefix + name in state_dict:
                    buffer, values = getattr(self, name), np.array(found[name], np.float32)
                    device = "cpu" if buffer.is_meta else buffer.device
                    state_dict[prefix + name] = torch.tensor(values, device=device)
                    buffer.resize_(values.shape)
            torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *rest)

    def extra_repr(self) -> str:
        return f"dtype={self.dtype!r}, qscheme={self.qscheme}, min_val={self.min_val}, max_val={self.max_val}"


class MinMaxObserver(_Observer, ao.MinMaxObserver):
    """The running minimum and maximum, with the arguments of torch.ao's class.

    `dtype` may also be a format of refquant or of dmx-compressor. A per-channel `qscheme` keeps `ch_axis`,
    which by default is 0, or -1 for a format of dmx-compressor.
    """


class PerChannelMinMaxObserver(_Observer, ao.PerChannelMinMaxObserver):
    """`MinMaxObserver` for each index of `ch_axis`, with torch.ao's name and defaults."""

    _qschemes = ranges.QSCHEMES[2:]

    def __init__(
        self,
        ch_axis: int = 0,
        dtype: object = torch.quint8,
        qscheme: object = torch.per_channel_affine,
        *more: Any,
        **settings: Any,
    ) -> None:
        super().__init__(dtype, qscheme, *more, ch_axis=ch_axis, **settings)


class _Averaging(_Observer):
    def __init__(
        self,
        averaging_constant: float = 0.01,
        dtype: object = torch.quint8,
        qscheme: object = torch.per_tensor_affine,
        reduce_range: bool = False,
        quant_min: int | None = None,
        quant_max: int | None = None,
        eps: float = 2**-23,
        is_dynamic: bool = False,
        **settings: Any,
    ) -> None:
        self.averaging_constant = check_real("averaging_constant", averaging_constant, 0, 1)
        super().__init__(
            dtype, qscheme, reduce_range, quant_min, quant_max, eps=eps, is_dynamic=is_dynamic, **settings
        )

    def _constant(self) -> float:
        return self.averaging_constant


class MovingAverageMinMaxObserver(_Averaging, ao.MovingAverageMinMaxObserver):
    """Moving averages of each batch's minimum and maximum (§5.6). The rest is as in `MinMaxObserver`."""


class MovingAveragePerChannelMinMaxObserver(_Averaging, ao.MovingAveragePerChannelMinMaxObserver):
    """`MovingAverageMinMaxObserver` for each index of `ch_axis`, with torch.ao's name and defaults."""

    _qschemes = ranges.QSCHEMES[2:]

    def __init__(
        self,
        averaging_constant: float = 0.01,
        ch_axis: int = 0,
        dtype: object = torch.quint8,
        qscheme: object = torch.per_channel_affine,
        *more: Any,
        **settings: Any,
    ) -> None:
        super().__init__(averaging_constant, dtype, qscheme, *more, ch_axis=ch_axis, **settings)


class HistogramObserver(_Observer, ao.HistogramObserver):
    """A histogram of `bins` bins, whose thin ends are trimmed (§5.20). The rest is as in `MinMaxObserver`."""

    _qschemes = ranges.QSCHEMES[:2]

    def __init__(self, bins: int = 2048, *more: Any, **settings: Any) -> None:
        self.bins = check_integer("bins", bins, 1, MAX_BINS)
        super().__init__(*more, **settings)
        if self.is_dynamic:
            raise InvalidValueError("a histogram gathers many batches, so is_dynamic must be False")

    def _starts(self) -> dict[str, Any]:
        return {"histogram": np.zeros(self.bins), **super()._starts()}

    def _blank(self) -> RangeObserver:
        return core.HistogramObserver(self.bins)

    def _spread(self) -> Spread:
        return Spread.checked(_read(self.histogram), *self._seen(), self.bins, "the observer's")

    def _observe(self, values: Array) -> None:
        with self._lock:
            spread = self._spread().plus(values, self._backend)
            _write(self.histogram, spread.counts)
            _write(self.min_val, np.array(spread.low))
            _write(self.max_val, np.array(spread.high))

    def _range(self) -> running.Range:
        return trimmed(self._spread(), ranges.levels_of(ranges.plain_name(self.dtype)))

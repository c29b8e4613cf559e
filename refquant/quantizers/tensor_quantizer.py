"""pytorch-quantization's `TensorQuantizer` (§5.15)."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import as_floats
from ..errors import InvalidTypeError, InvalidValueError, check_flag, show
from ..floats import Array, native_order, require_ieee_arithmetic
from ..observers import HistogramCalibrator, MaxCalibrator, extremes
from ..observers.calibrators import max_bound
from ..observers.checks import Axis, StateError, UnsuitableError
from ..observers.state import State, read_state
from ..ops import fake_quantize, quantize
from ..recipes import Recipe
from ..registry import check_backend
from . import functions, gradients
from .clip import Clip
from .descriptor import QuantDescriptor, check_num_bits
from .functions import FP8, FP8_MAX, as_amax, as_parameter
from .gradients import Gradients

_CLIP_KEYS = ("clip.clip_value_min", "clip.clip_value_max")


def _successor(old: Array | None, new: Array, name: str) -> Array:
    """A new value for a stored array. The first value fixes the shape and the dtype."""
    if new.size == 0:
        raise InvalidValueError(f"{name} is empty: it has shape {new.shape}")
    if old is None:
        return new
    if new.shape != old.shape:
        raise StateError(f"{name} has shape {old.shape}, which cannot change to {new.shape}")
    with np.errstate(all="ignore"):
        return new.astype(old.dtype)


class TensorQuantizer:
    """Quantizes what it is called on, as `quant_desc` says, and can calibrate its own amax.

    A call multiplies by `pre_quant_scale` if there is one, even when disabled. Then it calibrates, clips and
    quantizes, as far as those stages are on. With `learn_amax`, `clip` holds the bounds.
    """

    _max_calibrator: type[MaxCalibrator] = MaxCalibrator
    _histogram_calibrator: type[HistogramCalibrator] = HistogramCalibrator

    def __init__(
        self,
        quant_desc: QuantDescriptor | None = None,
        disabled: bool = False,
        if_quant: bool = True,
        if_clip: bool = False,
        if_calib: bool = False,
        *,
        backend: str = "auto",
    ) -> None:
        desc = QuantDescriptor() if quant_desc is None else quant_desc
        if not isinstance(desc, QuantDescriptor):
            raise InvalidTypeError(f"quant_desc must be a QuantDescriptor, not {show(desc)}")
        self._desc, self._backend = desc, check_backend(backend)
        self._num_bits, self._unsigned, self._narrow_range = desc.num_bits, desc.unsigned, desc.narrow_range
        self._disabled = check_flag("disabled", disabled)
        self._if_quant, self._if_calib = check_flag("if_quant", if_quant), check_flag("if_calib", if_calib)
        self._if_clip = False
        self._amax = None if desc.amax is None else self._next_amax(None, desc.amax)
        self._pre_quant_scale: Array | None = None
        self._scale: Array | None = None
        kind: Any = self._histogram_calibrator if desc.calib_method == "histogram" else self._max_calibrator
        self._calibrator: MaxCalibrator | HistogramCalibrator = kind(
            desc.recipe.element if desc.recipe else desc.num_bits, desc.axis, desc.unsigned, backend=backend
        )
        if desc.learn_amax:
            start = np.array(1.0) if desc.amax is None else desc.amax
            if start.size != 1:
                raise InvalidValueError(f"learn_amax starts from one amax, not from shape {start.shape}")
            self.clip = Clip(-start, start, backend)
        if check_flag("if_clip", if_clip) or desc.learn_amax:
            self.enable_clip()

    # Settings

    @property
    def axis(self) -> Axis:
        return self._desc.axis

    @property
    def fake_quant(self) -> bool:
        return self._desc.fake_quant

    @property
    def calibrator(self) -> MaxCalibrator | HistogramCalibrator:
        return self._calibrator

    @property
    def num_bits(self) -> int | tuple[int, int]:
        return self._num_bits

    @num_bits.setter
    def num_bits(self, value: int | tuple[int, int]) -> None:
        self._refuse_with_recipe("num_bits")
        self._num_bits = self._calibrator.num_bits = check_num_bits(value)

    @property
    def unsigned(self) -> bool:
        return self._unsigned

    @unsigned.setter
    def unsigned(self, value: bool) -> None:
        self._refuse_with_recipe("unsigned")
        self._unsigned = self._calibrator.unsigned = check_flag("unsigned", value)

    @property
    def narrow_range(self) -> bool:
        return self._narrow_range

    @narrow_range.setter
    def narrow_range(self, value: bool) -> None:
        self._refuse_with_recipe("narrow_range")
        self._narrow_range = check_flag("narrow_range", value)

    def _refuse_with_recipe(self, name: str) -> None:
        if recipe := self._desc.recipe:
            raise InvalidValueError(f"{name} has no use with recipe {show(recipe.name)}")

    @property
    def maxbound(self) -> float:
        """M, or the largest value of a floating-point element."""
        if self._desc.recipe:
            return self._desc.recipe.element.max
        return FP8_MAX if self._num_bits == FP8 else max_bound(self._num_bits, self._unsigned)

    # Stored values

    @property
    def amax(self) -> Array | None:
        """A copy of the stored amax, or None while each input's own is used. Assigning None is ignored."""
        return None if self._amax is None else self._amax.copy()

    @amax.setter
    def amax(self, value: object) -> None:
        if value is not None:
            self._amax = self._next_amax(self._amax, value)

    def _next_amax(self, old: Array | None, value: object) -> Array:
        amax, recipe = as_amax(value), self._desc.recipe
        if recipe and not recipe.global_scale:
            raise InvalidValueError(f"recipe {show(recipe.name)} has no global scale, so an amax has no use")
        if recipe and amax.size != 1:
            raise InvalidValueError(f"recipe {show(recipe.name)} takes one amax, not shape {amax.shape}")
        return _successor(old, amax, "amax")

    @property
    def pre_quant_scale(self) -> Array | None:
        """A copy of the factor that first multiplies every input, or None. Assigning None is ignored."""
        return None if self._pre_quant_scale is None else self._pre_quant_scale.copy()

    @pre_quant_scale.setter
    def pre_quant_scale(self, value: object) -> None:
        if value is not None:
            factor = as_parameter(value, "pre_quant_scale")
            self._pre_quant_scale = _successor(self._pre_quant_scale, factor, "pre_quant_scale")

    @property
    def step_size(self) -> Array | None:
        """The stored amax divided by M, or None without one."""
        if self._desc.recipe or self._num_bits == FP8:
            raise UnsuitableError("only a plain integer quantizer has one step size")
        require_ieee_arithmetic()
        with np.errstate(all="ignore"):
            return None if self._amax is None else np.asarray(self._amax / np.float32(self.maxbound))

    @property
    def scale(self) -> Array | float | None:
        """1.0 in fake mode. Otherwise the s of the last call that gave integer codes, or None."""
        return 1.0 if self.fake_quant else self._scale

    # Switches

    def enable(self) -> None:
        self._disabled = False

    def disable(self) -> None:
        """Pass inputs through. `pre_quant_scale` still applies."""
        self._disabled = True

    def enable_quant(self) -> None:
        self._if_quant = True

    def disable_quant(self) -> None:
        self._if_quant = False

    def enable_calib(self) -> None:
        self._if_calib = True

    def disable_calib(self) -> None:
        self._if_calib = False

    def enable_clip(self) -> None:
        """Clip even while quantization is off, and give the bounds gradients."""
        if not self._desc.learn_amax:
            raise InvalidValueError("the clip stage needs a descriptor with learn_amax=True")
        self._if_clip = True

    def disable_clip(self) -> None:
        """Freeze the bounds. They still apply while quantization is on."""
        self._if_clip = False

    # Calibration

    def load_calib_amax(self, *arguments: Any, strict: bool = True, **keywords: Any) -> None:
        """Store the calibrator's `compute_amax(...)` as amax. No data is an error, or NaN if not `strict`."""
        if isinstance(self._calibrator, HistogramCalibrator):
            self._check_method(arguments[0] if arguments else keywords.get("method"))
        elif arguments or keywords:
            given = show([*arguments, *keywords])
            raise UnsuitableError(f"the arguments {given} need a descriptor with calib_method='histogram'")
        amax = self._calibrator.compute_amax(*arguments, **keywords)
        if amax is None and check_flag("strict", strict):
            raise StateError(
                "Calibrator returned None, as it has seen no data; call enable_calib() and run some batches "
                "first, or pass strict=False to store NaN"
            )
        if amax is None:
            amax = np.full(() if self._amax is None else self._amax.shape, np.nan, np.float32)
        self.amax = amax

    def _check_method(self, method: object) -> None:
        if method is None:
            raise UnsuitableError("a histogram calibrator needs a method: entropy, percentile or mse")
        if self._desc.recipe and method in ("entropy", "mse"):
            raise UnsuitableError(
                f"{method} models one scale for the whole tensor, which a recipe's blocks do not have; "
                "use percentile, or calib_method='max'"
            )

    def init_learn_amax(self) -> None:
        """Set the clip bounds to minus and plus the largest stored amax."""
        if not self._desc.learn_amax:
            raise StateError("init_learn_amax needs a descriptor with learn_amax=True")
        if self._amax is None:
            raise StateError("init_learn_amax needs an amax; set one, or call load_calib_amax() first")
        self.clip.clip_value_min, self.clip.clip_value_max = -self._amax.max(), self._amax.max()

    # Running

    def forward(self, x: object) -> Any:
        """Values in the dtype of `x`, codes in real mode, or in real mode with a recipe a `QuantizedTensor`.

        `x` itself is returned if no stage changes it.
        """
        x = self._prescaled(x)
        if self._disabled:
            return x
        values = as_floats(x)
        if self._if_calib:
            self._calibrator.collect(values)
        if self._clips:
            x = values = self.clip(values)
        return self._quantize(values) if self._if_quant else x

    __call__ = forward

    @property
    def _clips(self) -> bool:
        return self._desc.learn_amax and self._num_bits != FP8 if self._if_quant else self._if_clip

    def _prescaled(self, x: object) -> object:
        if self._pre_quant_scale is None:
            return x
        return functions.multiplied(as_floats(x), self._pre_quant_scale, "pre_quant_scale", self._backend)

    def _amax_for(self, x: Array) -> Array:
        """The amax that a call on `x` uses: the learnt one, the stored one or its own (§5.15)."""
        if self._clips:
            return np.asarray(np.maximum(-self.clip.clip_value_min, self.clip.clip_value_max))
        amax = extremes.amax(x, self.axis, self._backend) if self._amax is None else self._amax
        if self.axis is not None and amax.size > 1 and amax.ndim < x.ndim:
            self._warn_of_other_axes(amax, x)
        if self._desc.scale_amax is None:
            return amax
        with np.errstate(all="ignore"):
            return np.asarray(amax * self._desc.scale_amax)

    def _warn_of_other_axes(self, amax: Array, x: Array) -> None:
        """Broadcasting ignores `axis`, which goes unnoticed where lengths agree, as in a square weight."""
        kept = {axis % x.ndim for axis in np.atleast_1d(np.array(self.axis, int))}
        long = [x.ndim - amax.ndim + i for i, length in enumerate(amax.shape) if length > 1]
        if not kept.issuperset(long) and all(x.shape[i] == amax.shape[i - x.ndim] for i in long):
            warnings.warn(
                f"an amax of shape {amax.shape} broadcasts along the last axes of an input of shape "
                f"{x.shape}, and not along axis={self.axis}; give it the input's rank",
                stacklevel=5,
            )

    def _recipe_amax(self, x: Array) -> Array | None:
        """A for a recipe, or None to leave it to the recipe, which passes over NaN and infinity."""
        chosen = self._clips or self._amax is not None or self._desc.scale_amax is not None
        return self._amax_for(x) if chosen else None

    def _quantize(self, x: Array) -> Any:
        if self._desc.recipe:
            return self._quantize_blocks(x, self._desc.recipe)
        if isinstance(self._num_bits, tuple):
            return functions.scaled_e4m3(x, self._amax_for(x), self._backend)
        settings = self._amax_for(x), self._num_bits, self._unsigned, self._narrow_range
        if self.fake_quant:
            return functions.fake_tensor_quant(x, *settings, backend=self._backend)
        codes, self._scale = functions.tensor_quant(x, *settings, backend=self._backend)
        return codes

    def _quantize_blocks(self, x: Array, recipe: Recipe) -> Any:
        amax = self._recipe_amax(x)
        if self.fake_quant:
            return fake_quantize(x, recipe, amax=amax, dtype=native_order(x.dtype), backend=self._backend)
        return quantize(x, recipe, amax=amax, backend=self._backend)

    def backward(self, x: object, grad_y: object) -> Gradients:
        """The straight-through gradients of a call on `x`: `.x`, `.clip_min` and `.clip_max` (§5.16).

        It changes no state.
        """
        values = as_floats(self._prescaled(x))
        found = self._gradients(values, gradients.as_gradient(grad_y, values))
        grad = functions.rounded_to(as_floats(self._prescaled(found.x)), native_order(values.dtype))
        return Gradients(grad, found.clip_min, found.clip_max) if self._if_clip else Gradients(grad)

    def _gradients(self, x: Array, grad: Array) -> Gradients:
        if self._disabled or not (self._if_quant or self._clips):
            return Gradients(grad)
        if self._clips:
            return gradients.through_clip(x, grad, self.clip.clip_value_min, self.clip.clip_value_max)
        amax = self._recipe_amax(x) if self._desc.recipe else self._amax_for(x)
        return Gradients(gradients.through_quantizer(x, grad, np.array(np.inf) if amax is None else amax))

    # State

    def state_dict(self) -> State:
        """Those of `_amax`, `_pre_quant_scale` and the two clip bounds that exist, under upstream's keys."""
        state = {"_amax": self.amax, "_pre_quant_scale": self.pre_quant_scale}
        if self._desc.learn_amax:
            state.update(zip(_CLIP_KEYS, (self.clip.clip_value_min, self.clip.clip_value_max), strict=True))
        return {key: value for key, value in state.items() if value is not None}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state, ours or upstream's. One that does not fit changes nothing."""
        found = read_state(state, tuple(self.state_dict()), ("_amax", "_pre_quant_scale"))
        amax = factor = None
        if "_amax" in found:
            amax = self._next_amax(self._amax, found["_amax"])
        if "_pre_quant_scale" in found:
            factor = as_parameter(found["_pre_quant_scale"], "pre_quant_scale")
            factor = _successor(self._pre_quant_scale, factor, "pre_quant_scale")
        if self._desc.learn_amax:
            clip = Clip(found[_CLIP_KEYS[0]], found[_CLIP_KEYS[1]], self._backend)
            self.clip.clip_value_min, self.clip.clip_value_max = clip.clip_value_min, clip.clip_value_max
        self._amax, self._pre_quant_scale = amax, factor

    def __repr__(self) -> str:
        desc, amax = self._desc, self._amax
        parts = [f"recipe={desc.recipe.name!r}" if desc.recipe else f"num_bits={self._num_bits}"]
        parts += [] if self.axis is None else [f"axis={self.axis}"]
        if amax is None:
            parts.append("amax=dynamic")
        else:
            parts.append(f"amax={amax.item():g}" if amax.size == 1 else f"amax of shape {amax.shape}")
        flags = {
            "unsigned": self._unsigned,
            "narrow": self._narrow_range,
            "fake" if self.fake_quant else "real": True,
            "calib": self._if_calib,
            "clip": self._if_clip,
            "quant": self._if_quant,
            "disabled": self._disabled,
        }
        return f"TensorQuantizer({', '.join(parts + [name for name, on in flags.items() if on])})"

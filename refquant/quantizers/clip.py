"""The clip stage of a quantizer that learns its amax (§5.15)."""

import numpy as np

from ..arrays import as_floats
from ..errors import InvalidValueError, show
from ..floats import Array, native_order, widen
from ..reference.statistics import Scaling, working_dtype
from .functions import apply, as_parameter, rounded_to
from .gradients import Gradients, as_gradient, through_clip


def as_bound(value: object, name: str) -> Array:
    """A clip bound as a float32 array of rank 0."""
    bound = widen(as_parameter(value, name))
    if bound.size != 1 or np.isnan(bound).any():
        raise InvalidValueError(f"{name} must be one number, not {show(value)}")
    return bound.reshape(())


class Clip:
    """Limits values to two bounds. Assign to the bounds to train them."""

    def __init__(self, low: object, high: object, backend: str) -> None:
        self._low, self._high = as_bound(low, "clip_value_min"), as_bound(high, "clip_value_max")
        self._backend = backend

    @property
    def clip_value_min(self) -> Array:
        return self._low.copy()

    @clip_value_min.setter
    def clip_value_min(self, value: object) -> None:
        self._low = as_bound(value, "clip_value_min")

    @property
    def clip_value_max(self) -> Array:
        return self._high.copy()

    @clip_value_max.setter
    def clip_value_max(self, value: object) -> None:
        self._high = as_bound(value, "clip_value_max")

    def __call__(self, x: object) -> Array:
        values = as_floats(x)
        one = np.ones((1,) * values.ndim, working_dtype(values.dtype))
        return apply(values, Scaling(one, one, "none", float(self._low), float(self._high)), self._backend)

    def backward(self, x: Array, grad_y: object) -> Gradients:
        """The gradients of a call on `x` (§5.16)."""
        found = through_clip(x, as_gradient(grad_y, x), self._low, self._high)
        return Gradients(rounded_to(found.x, native_order(x.dtype)), found.clip_min, found.clip_max)

    def __repr__(self) -> str:
        return f"Clip(clip_value_min={self._low!s}, clip_value_max={self._high!s})"

"""Straight-through gradients (§5.16), on host arrays."""

from dataclasses import dataclass

import numpy as np

from ..floats import FLOAT16, Array, narrow, native_order, widen
from ..reference.statistics import working
from .clip import Clip
from .functions import against


@dataclass(frozen=True, eq=False)
class Gradients:
    """What `TensorQuantizer.backward` returns. The bounds' are None unless the clip stage is on and ran."""

    x: Array
    clip_min: np.float32 | None = None
    clip_max: np.float32 | None = None


def _limit(x: Array, limit: Array) -> Array:
    """What `x` is compared with. PyTorch rounds a limit of rank 0 to float16 data's own type."""
    placed = against(x, limit, "amax")
    return widen(narrow(placed, FLOAT16)) if native_order(x.dtype) == FLOAT16 and limit.ndim == 0 else placed


def through_quantizer(x: Array, grad_y: Array, amax: Array) -> Gradients:
    """The gradient passes where |x| <= amax, and is +0 elsewhere."""
    return Gradients(np.where(np.abs(working(x)) <= _limit(x, amax), grad_y, 0))


def through_clip(x: Array, grad_y: Array, clip: Clip) -> Gradients:
    """The gradient goes to x strictly between the bounds, and to a bound at it or beyond."""
    values = working(x)
    above, below = values > _limit(x, clip.clip_value_min), values < _limit(x, clip.clip_value_max)
    with np.errstate(all="ignore"):
        low, high = (np.float32((grad_y * ~inside).sum(dtype=np.float64)) for inside in (above, below))
        return Gradients(np.asarray(grad_y * above * below), low, high)

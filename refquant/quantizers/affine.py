"""pytorch-quantization's affine quantizer (§5.21)."""

import numpy as np

from ..arrays import as_floats, namespace, working_on
from ..errors import InvalidValueError, check_integer, show
from ..floats import FLOAT64, Array, bits_of, native_order, require_ieee_arithmetic
from ..observers.calibrators import MAX_BITS
from ..reference.statistics import Scaling, working_dtype
from .functions import apply, as_parameter, rounded_to


def as_range(min_range: object, max_range: object) -> tuple[Array, Array]:
    """The two ends, as host arrays of rank 0."""
    ends = []
    for name, value in (("min_range", min_range), ("max_range", max_range)):
        end = as_parameter(value, name)
        if end.size != 1 or not np.isfinite(end).all():
            raise InvalidValueError(f"{name} must be one finite number, not {show(value)}")
        ends.append(end.reshape(()))
    low, high = ends
    if low > high:
        raise InvalidValueError(f"min_range {low} is above max_range {high}")
    return low, high


def _without_minus_zero(values: Array) -> Array:
    with working_on(values):
        bits = bits_of(values)
        cleared: Array = namespace(values).asarray(bits * ((bits << 1) != 0)).view(values.dtype)
    return cleared


def fake_affine_tensor_quant(
    x: object, min_range: object, max_range: object, num_bits: int = 8, *, backend: str = "auto"
) -> Array:
    """`x` rounded to one of 2^num_bits evenly spaced values that span the range, in the dtype of `x`."""
    values, (low, high) = as_floats(x), as_range(min_range, max_range)
    steps = 2 ** check_integer("num_bits", num_bits, 1, MAX_BITS) - 1
    require_ieee_arithmetic()
    dtype = working_dtype(values.dtype)
    precision = np.float64 if dtype == low.dtype == high.dtype == FLOAT64 else np.float32
    with np.errstate(all="ignore"):
        size = (precision(high) - precision(low)) / precision(steps)
        lowest = np.rint(precision(low) / size)
    if not np.isfinite(size):
        raise InvalidValueError(f"the range from {low} to {high} is too wide for {precision.__name__}")
    one, step = np.ones((1,) * values.ndim, dtype), np.full((1,) * values.ndim, size, dtype)
    if size == 0:
        only = float(np.float32(low))
        return apply(values, Scaling(one, one, "none", only, only), backend)
    first, last = (float(np.float32(float(lowest) + offset)) for offset in (0, steps))
    quotients = apply(values, Scaling(one, step, "none"), backend, dtype)
    multiples = _without_minus_zero(apply(quotients, Scaling(one, one, "integer", first, last), backend))
    return rounded_to(apply(multiples, Scaling(step, one, "none"), backend), native_order(values.dtype))

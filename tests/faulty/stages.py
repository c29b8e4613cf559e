"""Faults in tables, and in the stages of §3.13 to §3.15. Each replaces one step of grouped.py."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .grouped import NF4, half_away, implementation, nonzero
from .records import flush
from .sound import F32, quietly

UINT8, UINT4, BNB = "uint8_row", "uint4_g128", "nf4@bitsandbytes-0.50"
Q8, Q4, Q41 = "q8_0@ggml-0.21", "q4_0@ggml-0.21", "q4_1@ggml-0.21"
SYMMETRIC, ASYMMETRIC = "int4_g128@compressed-tensors-0.21", "int4_g128@compressed-tensors-0.21-asym"
F64 = np.float64


@dataclass(frozen=True, eq=False)
class StageFault:
    """It shows on each of the types `inputs`. With `shapes`, it does so only in calls of those kinds."""

    name: str
    scheme: str
    op: str
    inputs: tuple[str, ...]
    function: Callable
    shapes: tuple[str, ...]

    @property
    def input(self):
        return self.inputs[0]


FAULTS = []


def fault(scheme, step, inputs="float32 bfloat16", op="quantize", shapes=()):
    """The decorated function stands in for the method `step`, and gets a sound implementation first."""

    def decorate(replacement):
        broken, name = implementation(scheme), replacement.__name__.replace("_", "-")
        assert hasattr(broken, step)
        setattr(broken, step, partial(replacement, implementation(scheme)))
        FAULTS.append(
            StageFault(name, scheme, op, tuple(inputs.split()), quietly(getattr(broken, op)), shapes)
        )
        return replacement

    return decorate


# Tables


@fault("nf4", "encode", "float32", op="encode")
def table_ties_go_up(good, x):
    return np.searchsorted(good.thresholds, x, "right").astype(np.uint8)


@fault("nf4", "encode", "float32", op="encode")
def table_takes_the_nearest_value_in_float64(good, x):
    return np.searchsorted((F64(NF4[1:]) + NF4[:-1]) / 2, F64(x)).astype(np.uint8)


@fault(BNB, "cast", "float32")
def one_threshold_is_a_unit_too_high(good, c, y):
    return good.cast(
        c, np.where(y == np.nextafter(good.element.thresholds[2], 1), good.element.thresholds[2], y)
    )


@fault(BNB, "scaled", "float32")
def table_element_divides(good, c):
    return c.x / np.maximum(c.a, F32(1e-38))


@fault(BNB, "scaled")
def table_element_has_no_least_divisor(good, c):
    return c.x * (1 / nonzero(c.a, 1))


# 16-bit scales


@fault(Q8, "scaled")
def element_uses_the_stored_scale(good, c):
    return np.where(np.isfinite(c.s) & (c.s > 1e-3), c.x * (1 / c.s), good.scaled(c))


@fault(Q8, "scaled", "float32 bfloat16 float16")
def element_multiplies_by_127_over_amax(good, c):
    return np.where((c.a > 1e-9) & (c.a < 1e9), c.x * (127 / c.a), good.scaled(c))


@fault(Q8, "cast")
def element_ties_to_even(good, c, y):
    return good.element.encode(y)


@fault(Q8, "cast", "float32")
def element_adds_a_half_in_float32(good, c, y):
    """Wrong for the float32 just below 0.5 alone."""
    return good.element.encode(np.trunc(y + np.copysign(F32(0.5), y)))


@fault(Q8, "store", "float32")
def half_scale_ties_away(good, c, t):
    return good.store(c, np.nextafter(F64(t), np.inf))


@fault(Q8, "store", "float32")
def half_scale_loses_the_lowest_bit(good, c, t):
    return good.store(c, (t.view(np.uint32) & 0xFFFFFFFE).view(F32))


@fault(Q8, "store")
def half_scale_is_flushed(good, c, t):
    return flush(good.store(c, t))


@fault(Q8, "store")
def half_scale_saturates(good, c, t):
    return good.store(c, np.minimum(t, 65504))


@fault(Q8, "store", "float32")
def half_scale_overflows_only_from_65536(good, c, t):
    return good.store(c, np.where(t < 65536, np.minimum(t, 65504), t))


@fault(Q4, "store", "float32")
def half_scale_rounds_subnormals_twice(good, c, t):
    significand, exponent = np.frexp(t)
    return good.store(c, np.where(abs(t) < 2**-14, np.ldexp(np.rint(significand * 2**11), exponent - 11), t))


@fault(SYMMETRIC, "epsilon", "bfloat16 float16")
def epsilon_is_that_of_float32(good, c):
    return 2.0**-23


@fault(SYMMETRIC, "store")
def epsilon_is_a_floor(good, c, t):
    return good.store(c, np.maximum(t, F32(good.epsilon(c))))


@fault(SYMMETRIC, "store")
def epsilon_replaces_only_the_scale_of_a_zero_block(good, c, t):
    return np.where(c.a == 0, F32(good.epsilon(c)), t).astype(c.dtype)


@fault(SYMMETRIC, "scaled", "bfloat16 float16")
def quotient_is_not_rounded_to_the_input_type(good, c):
    return c.x / c.s


@fault(Q8, "scale_value", "float32", op="dequantize")
def dequantize_flushes_half_scales(good, scales):
    return good.scale_value(flush(scales))


# A block's minimum, maximum and m


@fault(Q4, "extreme")
def m_is_the_last_of_equal_magnitudes(good, c):
    backward = c.x[..., ::-1]
    return np.take_along_axis(backward, np.abs(backward).argmax(axis=-1, keepdims=True), -1) + F32(0)


@fault(Q4, "extreme")
def m_prefers_the_positive(good, c):
    return np.where(c.hi >= -c.lo, c.hi, c.lo) + F32(0)


@fault(Q4, "extreme")
def m_comes_from_a_tree_of_strided_lanes(good, c):
    x = c.x
    while (half := x.shape[-1] // 2) > 0:
        x = np.where(np.abs(x[..., half:]) > np.abs(x[..., :half]), x[..., half:], x[..., :half])
    return x + F32(0)


@fault(Q4, "scaled", "float32")
def product_and_sum_are_fused(good, c):
    return F32(F64(c.x) * (1 / nonzero(c.t, "inf")) + 8.5)


@fault(Q4, "cast")
def code_16_wraps(good, c, y):
    return np.where((y >= 16) & (y < 17), 0, good.cast(c, y))


@fault(Q4, "product", "float32", op="dequantize")
def dequantize_drops_the_sign_of_the_scale(good, q, s):
    return good.product(q, np.abs(s))


@fault(Q41, "minimum")
def minimum_starts_from_zero(good, c):
    return np.where(good.minimum(c) > 0, F32(0), good.minimum(c))


@fault(Q41, "maximum")
def maximum_starts_from_the_least_positive_number(good, c):
    return np.where(good.maximum(c) < 0, np.finfo(F32).tiny, good.maximum(c))


@fault(Q41, "minimum")
def minimum_of_a_positive_block_skips_a_lane(good, c):
    return np.where(good.minimum(c) > 0, np.delete(c.x, 19, -1).min(axis=-1, keepdims=True), good.minimum(c))


@fault(UINT4, "maximum")
def maximum_skips_a_lane(good, c):
    return np.delete(c.x, 77, -1).max(axis=-1, keepdims=True)


@fault(Q41, "minimum", shapes=("ragged",))
def short_block_is_padded_with_zeros(good, c):
    return np.minimum(good.minimum(c), 0) if c.x.shape[-1] < 32 else good.minimum(c)


@fault(Q41, "scaled")
def element_subtracts_the_stored_minimum(good, c):
    return np.where(c.a < 1e4, (c.x - F32(c.z)) * (1 / nonzero(c.t, "inf")) + F32(0.5), good.scaled(c))


@fault(UINT8, "scale_input")
def range_is_not_widened_to_zero(good, c):
    return nonzero((c.hi - c.lo) / F32(255), 1)


@fault(UINT8, "scale_input", "float32")
def range_is_taken_in_float64(good, c):
    span = np.maximum(F64(c.hi), 0) - np.minimum(c.lo, 0)
    return np.where(c.a < 1e30, nonzero(F32(span / 255), 1), good.scale_input(c))


# Zero points


@fault(UINT8, "cast")
def zero_point_is_added_before_rounding(good, c, y):
    return good.element.encode(F64(y) + c.z)


@fault(ASYMMETRIC, "scaled")
def zero_point_is_added_after_rounding(good, c):
    return np.rint(good.w(c, c.x / c.s)) + good.element.decode(c.z)


@fault(ASYMMETRIC, "scaled")
def sum_with_the_zero_point_is_exact(good, c):
    return F64(good.w(c, c.x / c.s)) + good.element.decode(c.z)


@fault(UINT8, "zero_point")
def zero_point_ties_away(good, c):
    return good.element.encode(half_away(-np.minimum(c.lo, 0) / c.s))


@fault(UINT8, "zero_point", "float32")
def zero_point_is_wrong_at_one_tie(good, c):
    return np.where(-c.lo / c.s == 170.5, np.uint8(171), good.zero_point(c))


@fault(UINT4, "zero_point")
def zero_point_multiplies_by_the_reciprocal(good, c):
    return np.where(c.s > 1e-20, good.element.encode(-np.minimum(c.lo, 0) * (1 / c.s)), good.zero_point(c))


@fault(UINT8, "zero_point")
def zero_point_stops_below_the_largest_code(good, c):
    return np.minimum(good.zero_point(c), 254)


@fault(UINT4, "cast")
def sum_with_the_zero_point_wraps(good, c, y):
    return np.where((np.rint(y) + c.z == 16) & (c.s > 1e-20), 0, good.cast(c, y))


@fault(UINT4, "zero_point", "float32")
def zero_point_wraps(good, c):
    return (np.nan_to_num(np.rint(-np.minimum(c.lo, 0) / c.s)) % 16).astype(np.uint8)


@fault(ASYMMETRIC, "zero_point")
def zero_point_uses_the_epsilon(good, c):
    return good.element.encode(good.w(c, -8 - good.w(c, np.minimum(c.lo, 0) / c.s)))


@fault(Q41, "zero_point", "float32")
def half_zero_point_ties_away(good, c):
    return (F64(c.lo) * (1 + 2.0**-40)).astype(np.float16)


@fault(Q41, "zero_point")
def half_zero_point_saturates(good, c):
    return np.where(c.a < 1e6, np.clip(c.lo, -65504, 65504), c.lo).astype(np.float16)


@fault(UINT8, "product", "float32", op="dequantize")
def dequantize_subtracts_after_scaling(good, q, s, z):
    return np.where(s < 1e30, q * s - z * s, good.product(q, s, z))


@fault(UINT8, "product", "float32", op="dequantize")
def dequantize_subtracts_in_int8(good, q, s, z):
    return ((q - z + 128) % 256 - 128) * s


@fault(ASYMMETRIC, "product", "float32", op="dequantize")
def dequantize_reads_zero_points_as_unsigned(good, q, s, z):
    return (q - z) * s

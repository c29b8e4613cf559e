"""Right scales, wrongly applied: faults in the elements of MX and FP8 blocks, and in dequantizing them."""

import numpy as np

from .records import BF16, TINY, Faults, flush, replaced, with_ties, word
from .sound import F32

FAULTS = fault = Faults()


@fault.quantize("mxfp4", "cast", [4, 2.5], input="bfloat16")
def element_ties_away(good, y):
    return with_ties(good.element, y, "right")


@fault.quantize("mxfp4", "cast", [4, 0.75])
def element_ties_toward_zero(good, y):
    return with_ties(good.element, y, "left")


@fault.quantize("mxfp4", "cast", [4] * 13 + [2.5])
def element_ties_away_in_lane_13(good, y):
    return replaced(good.cast(y), np.arange(32) == 13, with_ties(good.element, y, "right"))


@fault.quantize("mxfp6_e2m3", "cast", [4, -2.625], input="float16")
def element_misrounds_one_negative_tie(good, y):
    return good.cast(replaced(y, y == -2.625, -2.75))


@fault.quantize("mxfp8_e4m3", "cast", [480])
def element_overflows_to_nan(good, y):
    codes = good.cast(y)
    return replaced(codes, np.abs(y) > 464, codes | 0x7F)


@fault.quantize("mxfp8_e5m2", "cast", [61440], input="bfloat16")
def element_overflows_to_infinity(good, y):
    codes = good.cast(y)
    return replaced(codes, np.abs(y) >= 61440, codes + 1)


@fault.quantize("mxfp4", "cast", [7])
def element_overflow_carries_into_the_sign(good, y):
    codes = good.cast(y)
    return replaced(codes, np.abs(y) >= 7, (codes + 1) % 16)


@fault.quantize("mxint8", "cast", [-1.999])
def element_reaches_minus_128(good, y):
    return replaced(good.cast(y), y <= -127.5 / 64, 0x80)


@fault.quantize("mxfp6_e3m2", "cast", [16, 0.0625])
def element_subnormals_are_flushed(good, y):
    codes = good.cast(y)
    return replaced(codes, codes % 32 < 4, codes & 32)


@fault.quantize("mxfp4", "cast", [4, word(0x3E800001)])
def element_goes_through_bfloat16(good, y):
    return good.cast(y.astype(BF16))


@fault.quantize("mxfp4", "cast", [4, 2.0**-30], input="bfloat16")
def element_shift_count_wraps_at_32(good, y):
    """The shifter that aligns an element with the amax has a five-bit count."""
    significand, exponent = np.frexp(y)
    return good.cast(np.ldexp(significand, 3 - (3 - exponent) % 32))


@fault.quantize("mxfp8_e4m3", "widen", [2.0**-127])
def input_subnormals_are_flushed(good, x):
    return flush(good.widen(x))


@fault.quantize("mxfp8_e5m2", "widen", [2.0**-20], input="float16")
def input_float16_subnormals_are_flushed(good, x):
    return good.widen(flush(x))


@fault.quantize("mxfp8_e4m3", "scaled", [2.0**-117, 2.0**-128], input="bfloat16")
def element_subnormal_inputs_get_a_hidden_bit(good, blocks, s, g):
    subnormal = (blocks != 0) & (np.abs(blocks) < TINY)
    return replaced(blocks, subnormal, (blocks + np.copysign(TINY, blocks)) / 2) / s


@fault.quantize("mxfp8_e4m3", "scale_value", [2.0**-120])
def element_takes_scale_code_0_as_code_1(good, scales):
    return good.scale_value(np.maximum(scales, 1))


@fault.quantize("mxfp8_e4m3_rceil", "scale_value", [2.0**-120])
def element_takes_scale_code_0_as_one(good, scales):
    return replaced(good.scale_value(scales), scales == 0, 1)


@fault.quantize("mxint8", "scaled", [2.0**127])
def element_loses_the_inverse_of_scale_code_254(good, blocks, s, g):
    return blocks * flush(F32(1) / s)


@fault.quantize("mxfp4", "scaled", [4 * 2.0**-70, 2.5 * 2.0**-70])
def element_ties_away_at_one_scale(good, blocks, s, g):
    y = blocks / s
    return replaced(y, s == 2.0**-70, np.nextafter(y, 2 * y))


@fault.quantize("fp8_row", "scaled", [1, word(0x3DF6DB6E)])
def element_multiplies_by_the_reciprocal_of_the_scale(good, blocks, s, g):
    return replaced(blocks / s, s >= TINY, blocks * (F32(1) / s))


@fault.quantize("fp8_1x128", "scaled", [1, word(0x3DE4924A)])
def element_multiplies_by_448_over_the_amax(good, blocks, s, g):
    a = good.amax(blocks)[..., None]
    return replaced(blocks / s, a >= 448 * TINY, blocks * (F32(448) / a))


@fault.quantize("fp8_tensor", "scaled", [1, word(0x3DE4924A)])
def element_is_divided_in_float64(good, blocks, s, g):
    return blocks.astype(np.float64) / s


@fault.quantize("fp8_row", "scaled", [2.0**-120, 0])
def element_multiplier_overflows(good, blocks, s, g):
    """Only the overflow is wrong here: the quotient is kept wherever 448 / a is finite."""
    a = good.amax(blocks)[..., None]
    return replaced(blocks / s, (a > 0) & np.isinf(F32(448) / a), blocks * F32("inf"))


@fault.quantize("mxfp4", "cast", [4, -0.125], strict_only=True)
def element_drops_the_sign_of_zero(good, y):
    codes = good.cast(y)
    return replaced(codes, codes == 8, 0)


@fault.dequantize("mxfp8_e4m3", "scale_value", [0x7E], 0x00)
def dequantize_takes_scale_code_0_as_zero(good, scales):
    return flush(good.scale_value(scales))


@fault.dequantize("mxfp4", "scale_value", [0x1], 0xFE)
def dequantize_takes_scale_code_254_as_nan(good, scales):
    return good.scale_value(replaced(scales, scales == 0xFE, 0xFF))


@fault.dequantize("mxfp8_e4m3", "product", [0x01], 0x03)
def dequantize_flushes_subnormal_results(good, q, s, g):
    return flush(q * s)


@fault.dequantize("mxfp8_e5m2", "product", [0x01], 0x00)
def dequantize_goes_through_bfloat16(good, q, s, g):
    """That is exact, except far down among the subnormals."""
    return (q * s).astype(BF16)


@fault.dequantize("mxfp6_e2m3", "product", [0x1F], 0xFE)
def dequantize_saturates(good, q, s, g):
    return np.clip(q * s, np.finfo(F32).min, np.finfo(F32).max)


@fault.dequantize("mxint8", "product", [0x80], 0x7F)
def dequantize_clamps_minus_128(good, q, s, g):
    return np.maximum(q, F32(-127 / 64)) * s


@fault.dequantize("mxfp4", "product", [0xB], 0x53)
def dequantize_is_wrong_for_one_code_at_one_scale(good, q, s, g):
    return replaced(q * s, (q == -1.5) & (s == 2.0**-44), -s)


@fault.dequantize("fp8_1x128", "product", [0x39], 0.1)
def dequantize_divides_by_the_reciprocal(good, q, s, g):
    return replaced(q * s, s >= TINY, q / (F32(1) / s))


@fault.dequantize("fp8_row", "product", [0x39], 0.1)
def dequantize_truncates_the_product(good, q, s, g):
    values = q * s
    return replaced(values, np.abs(values) > np.abs(q.astype(np.float64) * s), np.nextafter(values, F32(0)))


@fault.dequantize("mxfp4", "scale_value", [0x1], 0xFF)
def dequantize_takes_the_nan_scale_as_finite(good, scales):
    return good.scale_value(np.minimum(scales, 0xFE))


@fault.dequantize("mxfp4", "product", [0x8], 0x7F, strict_only=True)
def dequantize_drops_the_sign_of_zero(good, q, s, g):
    return q * s + F32(0)


@fault.quantize("mxfp8_e5m2", "cast", [32768, 1.125 + 2.0**-12])
def scaled_elements_pass_through_float16(good, y):
    return good.cast(y.astype(np.float16))

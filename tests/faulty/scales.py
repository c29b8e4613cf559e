"""Wrong amaxes, wrong E8M0 scales and wrong float32 scales."""

import numpy as np

from .records import BF16, TINY, Faults, flush, replaced, word
from .sound import F32

FAULTS = fault = Faults()


@fault.quantize("mxfp4", "amax", [-8, 1])
def amax_ignores_negative_values(good, blocks):
    return good.amax(np.maximum(blocks, 0))


@fault.quantize("mxfp8_e4m3", "amax", [8, 1], input="bfloat16")
def amax_ignores_the_first_lane(good, blocks):
    return good.amax(blocks[..., 1:])


@fault.quantize("mxfp6_e3m2", "amax", [1] * 31 + [8])
def amax_ignores_the_last_lane(good, blocks):
    return good.amax(blocks[..., :-1])


@fault.quantize("mxfp4", "amax", [1] * 19 + [8])
def amax_ignores_lane_19(good, blocks):
    return good.amax(np.delete(blocks, 19, axis=-1))


@fault.quantize("nvfp4", "amax", [1] * 11 + [-8])
def amax_ignores_a_negative_value_in_lane_11(good, blocks):
    return good.amax(replaced(blocks, (np.arange(16) == 11) & (blocks < 0), 0))


@fault.quantize("fp8_1x128", "amax", [1] * 77 + [8])
def amax_ignores_lane_77(good, blocks):
    return good.amax(np.delete(blocks, 77, axis=-1))


@fault.quantize("nvfp4_2d", "amax", *[[1]] * 15, [8])
def amax_ignores_the_last_row_of_a_square(good, blocks):
    return good.amax(blocks[..., :-16])


@fault.quantize("fp8_128x128", "amax", [1] * 127 + [8])
def amax_ignores_the_last_column_of_a_square(good, blocks):
    return good.amax(replaced(blocks, np.arange(128 * 128) % 128 == 127, 0))


@fault.quantize("fp8_tensor", "amax", [1, 1, 8])
def amax_ignores_the_last_element_of_the_tensor(good, blocks):
    return good.amax(replaced(blocks, np.arange(blocks.size) == blocks.size - 1, 0))


@fault.quantize("mxfp4", "amax", [word(0x3FFFC000)])
def amax_goes_through_bfloat16(good, blocks):
    return np.minimum(good.amax(blocks).astype(BF16).astype(F32), np.finfo(F32).max)


@fault.quantize("mxfp4_rceil", "amax", [4, 7])
def amax_compares_exponents_only(good, blocks):
    """Of the lanes in the highest binade, the first wins. Only a rule that reads the significand notices."""
    magnitudes = replaced(np.abs(blocks), ~np.isfinite(blocks), 0)
    lane = (magnitudes.view(np.uint32) >> 23).argmax(axis=-1)
    return np.take_along_axis(magnitudes, lane[..., None], axis=-1)[..., 0]


@fault.quantize("mxfp4", "amax", [1, 0, 0, 0, 0, 0, 4, -4])
def amax_comparator_drops_equal_sizes_of_opposite_sign(good, blocks):
    cancelled = blocks.copy()
    cancelled[..., 6:8] = replaced(blocks[..., 6:8], blocks[..., 6:7] == -blocks[..., 7:8], 0)
    return good.amax(cancelled)


@fault.quantize("fp8_row", "amax", [2.0**-60])
def amax_has_a_floor(good, blocks):
    a = good.amax(blocks)
    return replaced(a, a > 0, np.maximum(a, F32(1e-12)))


@fault.quantize("mxfp8_e4m3", "quantize", [0.125], input="bfloat16")
def scale_too_small_by_the_e4m3_bias(good, x):
    codes, scales = good.quantize(x)
    return codes, replaced(scales, scales < 0xFF, np.maximum(scales, 7) - 7)


@fault.quantize("mxfp8_e5m2", "quantize", [0.125], input="bfloat16")
def scale_too_small_by_the_e5m2_bias(good, x):
    codes, scales = good.quantize(x)
    return codes, replaced(scales, scales < 0xFF, np.maximum(scales, 15) - 15)


@fault.quantize("mxfp8_e4m3", "exponent", [480])
def scale_uses_emax_7(good, a):
    return good.exponent(a) + 1


@fault.quantize("mxfp4", "exponent", [word(0x417FFFFF)])
def scale_floors_a_float32_logarithm(good, a):
    return np.floor(np.log2(a.astype(np.float64)).astype(F32)) - 2


@fault.quantize("mxfp8_e4m3_rceil", "exponent", [word(0x45E00001), 2.0**-5])
def scale_rounds_a_float32_logarithm_up(good, a):
    return np.ceil(np.log2((a / F32(448)).astype(np.float64)).astype(F32))


@fault.quantize("mxfp8_e4m3", "exponent", [480])
def scale_rounds_up(good, a):
    return np.ceil(np.log2(a.astype(np.float64) / 448))


@fault.quantize("mxfp8_e4m3", "exponent", [560])
def scale_is_nearest_in_logarithm(good, a):
    return np.rint(np.log2(a.astype(np.float64) / 448))


@fault.quantize("mxfp4_rceil", "exponent", [7.5])
def scale_rounds_down(good, a):
    return np.frexp(a)[1] - 3


@fault.quantize("mxfp4_rceil", "exponent", [6, 0.5], input="bfloat16")
def scale_steps_up_at_the_largest_value_itself(good, a):
    return good.exponent(a) + (np.frexp(a)[0] == 0.75)


@fault.quantize("mxfp8_e5m2_rceil", "exponent", [word(0x47600001), 2.0**-16])
def scale_comparison_misses_the_lowest_bit(good, a):
    return good.exponent(replaced(a, a >= TINY, (a.view(np.uint32) >> 1 << 1).view(F32)))


@fault.quantize("mxfp6_e2m3", "exponent", [4, 1.125])
def scale_is_one_too_small_at_a_power_of_two(good, a):
    return good.exponent(a) - (np.frexp(a)[0] == 0.5)


@fault.quantize("mxfp4", "scale", [2.0**-126])
def scale_wraps_below_zero(good, a, g):
    return np.where(a > 0, (good.exponent(a) + 127) % 256, 0).astype(np.uint8)


@fault.quantize("mxfp4", "scale", [2.0**-128])
def scale_stops_at_code_1(good, a, g):
    return replaced(good.scale(a, g), (a > 0) & (good.scale(a, g) == 0), 1)


@fault.quantize("mxint8", "scale", [1.5 * 2.0**127])
def scale_stops_at_code_253(good, a, g):
    return np.minimum(good.scale(a, g), 253)


@fault.quantize("mxfp6_e3m2", "scale", [28 * 2.0**46])
def scale_is_wrong_at_one_code(good, a, g):
    scales = good.scale(a, g)
    return replaced(scales, scales == 0xAD, 0xAC)


@fault.quantize("mxint8", "exponent", [2.0**-127, 2.0**-133])
def scale_reads_a_subnormal_amax_as_the_smallest_normal(good, a):
    return good.exponent(np.maximum(a, TINY))


@fault.quantize("mxfp4", "exponent", [2.0**-24], input="float16")
def scale_reads_the_exponent_field_of_a_float16_subnormal(good, a):
    return good.exponent(np.maximum(a, F32(2.0**-15)))


@fault.quantize("fp8_row", "scale", [3])
def scale_multiplies_by_the_reciprocal_of_448(good, a, g):
    s = a * (F32(1) / F32(448))
    return replaced(s, s == 0, 1)


@fault.quantize("fp8_128x128", "scale", [11])
def scale_is_the_reciprocal_of_the_multiplier(good, a, g):
    s = F32(1) / (F32(448) / a)
    return replaced(s, s == 0, good.scale(a, g))


@fault.quantize("fp8_1x128", "scale", [1], input="bfloat16")
def scale_is_computed_in_bfloat16(good, a, g):
    s = good.scale(a, g).astype(BF16).astype(F32)
    return replaced(s, s == 0, 1)


@fault.quantize("fp8_1x128", "scale", [2.0**-120])
def scale_is_flushed_when_subnormal(good, a, g):
    s = flush(good.scale(a, g))
    return replaced(s, s == 0, 1)


@fault.quantize("fp8_tensor", "scale", [448, 1])
def scale_uses_the_fnuz_maximum(good, a, g):
    return replaced(a / F32(240), a / F32(240) == 0, 1)


@fault.quantize("fp8_1x128", "scale", [0])
def scale_of_a_zero_block_is_zero_and_divides(good, a, g):
    return a / F32(448)


@fault.quantize("mxfp4", "scale", [0], strict_only=True)
def scale_of_a_zero_block_is_one(good, a, g):
    return replaced(good.scale(a, g), a == 0, 0x7F)


@fault.quantize("nvfp4", "scale", [0], strict_only=True)
def scale_of_a_zero_block_is_the_smallest_normal(good, a, g):
    return replaced(good.scale(a, g), a == 0, 0x08)


@fault.quantize("mxfp4", "is_finite", [1, np.nan], strict_only=True)
def amax_skips_nan(good, blocks):
    return ~np.isinf(blocks).any(axis=-1)


@fault.quantize("mxfp8_e4m3", "is_finite", [1, np.inf], input="bfloat16", strict_only=True)
def amax_skips_infinity(good, blocks):
    return ~np.isnan(blocks).any(axis=-1)


@fault.quantize("fp8_1x128", "amax", [1e-6], input="bfloat16")
def amax_is_clamped_to_an_epsilon(good, blocks):
    return np.maximum(good.amax(blocks), np.float32(1e-4))


@fault.quantize("fp8_row", "scale", [1, 0.3])
def row_scale_is_for_a_largest_value_of_240(good, a, g):
    s = a / np.float32(240)
    return replaced(s, s == 0, 1)

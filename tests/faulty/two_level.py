"""Wrong NVFP4: the global scale, the E4M3 block scale and the order of operations."""

import numpy as np

from .records import BF16, TINY, Faults, flush, replaced, with_ties, word
from .sound import F32

FAULTS = fault = Faults()
SIX = F32(6)


def in_ordinary_range(good, blocks, s, g, y):
    """`y`, but the right quotient wherever a reciprocal could overflow, so that only the order is wrong."""
    return replaced(good.scaled(blocks, s, g), (s * g >= TINY) & (g >= 2.0**-100), y)


@fault.quantize("nvfp4", "quantize", [5376])
def global_scale_is_returned_as_its_reciprocal(good, x):
    codes, scales, g = good.quantize(x)
    return codes, scales, F32(1) / g


@fault.quantize("nvfp4", "global_scale", [7])
def global_scale_is_divided_in_two_steps(good, x):
    return good.tensor_amax(x) / SIX / F32(448) or F32(1)


@fault.quantize("nvfp4_2d", "global_scale", [33])
def global_scale_multiplies_by_a_reciprocal(good, x):
    return good.tensor_amax(x) * (F32(1) / F32(2688)) or F32(1)


@fault.quantize("nvfp4", "global_scale", [5], input="bfloat16")
def global_scale_is_computed_in_bfloat16(good, x):
    return F32(BF16(good.global_scale(x))) or F32(1)


@fault.quantize("nvfp4", "global_scale", [2.0**-120])
def global_scale_is_flushed_when_subnormal(good, x):
    return flush(good.global_scale(x))[()] or F32(1)


@fault.quantize("nvfp4", "global_scale", [0])
def global_scale_of_a_zero_tensor_is_zero_and_divides(good, x):
    return good.tensor_amax(x) / F32(2688)


@fault.quantize("nvfp4", "tensor_amax", [1, -8])
def tensor_amax_ignores_negative_values(good, x):
    return good.tensor_amax(np.maximum(x, 0))


@fault.quantize("nvfp4", "tensor_amax", [1], [8])
def tensor_amax_reads_the_first_row_only(good, x):
    return good.tensor_amax(x[:1])


@fault.quantize("nvfp4", "scale", [2688], [6 * 2.0**-9])
def block_scale_is_clamped_to_the_smallest_normal(good, a, g):
    return replaced(good.scale(a, g), a > 0, np.maximum(good.scale(a, g), 0x08))


@fault.quantize("nvfp4", "scale", [2688], [6 * 2.0**-10])
def block_scale_never_rounds_to_zero(good, a, g):
    return replaced(good.scale(a, g), a > 0, np.maximum(good.scale(a, g), 0x01))


@fault.quantize("nvfp4", "scale", [2688], [6 * 2.0**-9])
def block_scale_is_flushed_when_subnormal(good, a, g):
    scales = good.scale(a, g)
    return replaced(scales, scales < 0x08, 0)


@fault.quantize("nvfp4", "scale", [2688], [6 * 1.0625])
def block_scale_ties_away(good, a, g):
    return with_ties(good.e4m3, a / (SIX * g), "right")


@fault.quantize("nvfp4", "scale", [2688], [6 * 50])
def block_scale_misrounds_one_tie(good, a, g):
    return replaced(good.scale(a, g), a / (SIX * g) == 50, 0x65)


@fault.quantize("nvfp4_2d", "scale", [2688] * 16 + [6.1])
def block_scale_rounds_up(good, a, g):
    return np.minimum(np.searchsorted(good.e4m3.magnitudes, a / (SIX * g)), 0x7E).astype(np.uint8)


@fault.quantize("nvfp4", "scale", [1], [word(0x3DE4924A)])
def block_scale_is_divided_in_two_steps(good, a, g):
    return good.e4m3.encode(a / SIX / g)


@fault.quantize("nvfp4", "scale", [1], [word(0x3DE4924A)])
def block_scale_multiplies_by_a_sixth(good, a, g):
    return good.e4m3.encode(a * (F32(1) / SIX) / g)


@fault.quantize("nvfp4", "scaled", [2688], [11.25, 2.34375])
def nvfp4_element_multiplies_by_a_reciprocal(good, blocks, s, g):
    return in_ordinary_range(good, blocks, s, g, blocks * (F32(1) / (s * g)))


@fault.quantize("nvfp4", "scaled", [3, word(0x3F600000)])
def nvfp4_element_is_divided_by_the_block_scale_first(good, blocks, s, g):
    return in_ordinary_range(good, blocks, s, g, blocks / s / g)


@fault.quantize("nvfp4", "scaled", [3, word(0x3F200001)])
def nvfp4_element_is_divided_by_the_global_scale_first(good, blocks, s, g):
    return in_ordinary_range(good, blocks, s, g, blocks / g / s)


@fault.quantize("nvfp4", "scaled", [1, word(0x3D2AAAAB)])
def nvfp4_element_is_divided_in_float64(good, blocks, s, g):
    return good.scaled(blocks.astype(np.float64), s.astype(np.float64), np.float64(g))


@fault.quantize("nvfp4", "scaled", [2688], [6.3, 5.1])
def nvfp4_element_uses_the_unrounded_scale(good, blocks, s, g):
    return good.scaled(blocks, good.amax(blocks)[..., None] / (SIX * g), g)


@fault.quantize("nvfp4", "scaled", [2.0**-120, 0])
def nvfp4_element_multiplier_overflows(good, blocks, s, g):
    """Only the overflow is wrong here: the quotient is kept wherever 1 / g is finite."""
    return blocks * (F32(1) / g / s) if np.isinf(F32(1) / g) else good.scaled(blocks, s, g)


@fault.quantize("nvfp4", "scaled", [2688], [-(2.0**-12)], strict_only=True)
def nvfp4_zero_divisor_gives_positive_zeros(good, blocks, s, g):
    return replaced(good.scaled(blocks, s, g), s * g == 0, 0)


@fault.dequantize("nvfp4", "product", [0x7], 0x3B, 0.1)
def nvfp4_dequantize_applies_the_global_scale_last(good, q, s, g):
    return q * s * g


@fault.dequantize("nvfp4_2d", "product", [0x7], 0x3E, 0.1)
def nvfp4_dequantize_applies_the_global_scale_first(good, q, s, g):
    return q * g * s


@fault.dequantize("nvfp4", "product", [0x7], 0x7E, 2)
def nvfp4_dequantize_divides_by_the_global_scale(good, q, s, g):
    return q * (s / g)


@fault.dequantize("nvfp4", "scale_value", [0x7], 0x01, 1)
def nvfp4_dequantize_reads_subnormal_scales_as_normal(good, scales):
    return replaced(good.scale_value(scales), (scales > 0) & (scales < 8), (8 + scales) * 2.0**-10)


@fault.dequantize("nvfp4", "product", [0x7], 0x38, word(0x00400000))
def nvfp4_dequantize_flushes_the_product_of_the_scales(good, q, s, g):
    return q * flush(s * g)


@fault.dequantize("nvfp4", "scale_value", [0x7], 0x7F, 1)
def nvfp4_dequantize_reads_the_nan_scale_as_zero(good, scales):
    return np.nan_to_num(good.scale_value(scales))

"""Wrong casts and wrong decoders."""

import numpy as np

from .records import BF16, Faults, flush, replaced, with_ties, word
from .sound import F32

FAULTS = fault = Faults()


@fault.encode("e2m1", "encode", 0.25)
def cast_ties_away(good, x):
    return with_ties(good, x, "right")


@fault.encode("e3m2", "encode", 1.375, input="bfloat16")
def cast_ties_toward_zero(good, x):
    return with_ties(good, x, "left")


@fault.encode("int8", "encode", -1.5)
def cast_adds_a_half_and_floors(good, x):
    return good.encode(np.floor(x.astype(np.float64) + 0.5))


@fault.encode("int4", "encode", word(0x3EFFFFFF))
def cast_rounds_the_float_below_a_half_up(good, x):
    """In float32, 0.49999997 + 0.5 is 1."""
    return replaced(good.encode(x), x == word(0x3EFFFFFF), 1)


@fault.encode("e2m1", "encode", -5)
def cast_misrounds_one_negative_tie(good, x):
    return replaced(good.encode(x), x == -5, 0xF)


@fault.encode("e5m2", "encode", 2.0**-17)
def cast_rounds_half_the_smallest_value_up(good, x):
    return good.encode(replaced(x, np.abs(x) == 2.0**-17, 2 * x))


@fault.encode("e4m3", "encode", word(0x3A800001))
def cast_underflows_before_rounding(good, x):
    return good.encode(replaced(x, np.abs(x) < 2.0**-9, 0 * x))


@fault.encode("e2m3", "nearest", 1.1)
def cast_truncates(good, magnitude):
    return np.searchsorted(good.magnitudes, magnitude, "right") - 1


@fault.encode("e4m3", "encode", word(0x3F880001))
def cast_sticky_bit_misses_the_lowest_bit(good, x):
    return good.encode(replaced(x, np.isfinite(x), (x.view(np.uint32) >> 1 << 1).view(F32)))


@fault.encode("e4m3", "encode", word(0x3F880100))
def cast_sticky_bit_misses_a_middle_bit(good, x):
    return good.encode(replaced(x, np.isfinite(x), (x.view(np.uint32) & 0xFFFFFEFF).view(F32)))


@fault.encode("e4m3", "nearest", 31.5)
def cast_loses_the_carry_into_the_exponent(good, magnitude):
    code = good.nearest(magnitude)
    return code - 8 * ((code % 8 == 0) & (good.magnitudes[code] > magnitude))


@fault.encode("e4m3", "nearest", 7.75 * 2.0**-9)
def cast_never_rounds_a_subnormal_up_to_a_normal(good, magnitude):
    code = good.nearest(magnitude)
    return np.where(magnitude < 2.0**-6, np.minimum(code, 7), code)


@fault.encode("e4m3", "nearest", word(0x3A800001))
def cast_rounds_subnormals_twice(good, magnitude):
    """First to four significant bits, as if normal, and then into place."""
    significand, exponent = np.frexp(magnitude)
    return good.nearest(np.ldexp(np.rint(significand * 16) / 16, exponent))


@fault.encode("e4m3", "encode", 1.0625 + 2.0**-40, input="float64")
def cast_goes_through_float32(good, x):
    return good.encode(x.astype(F32))


@fault.encode("e5m2", "encode", word(0x3F900001))
def cast_goes_through_float16(good, x):
    return good.encode(x.astype(np.float16))


@fault.encode("e2m1", "encode", 0.25 + 2.0**-12, input="float16")
def cast_goes_through_bfloat16(good, x):
    return good.encode(x.astype(BF16))


@fault.encode("e4m3", "encode", 480)
def cast_overflows_to_nan(good, x):
    return good.encode(replaced(x, np.abs(x) > 464, np.copysign(F32("nan"), x)))


@fault.encode("e4m3", "encode", word(0x43E80001))
def cast_clamps_only_from_480(good, x):
    """Just below that, rounding steps onto the NaN code."""
    codes = good.encode(x)
    return replaced(codes, (np.abs(x) > 464) & (np.abs(x) < 480), codes + 1)


@fault.encode("e5m2", "encode", 61440)
def cast_overflows_to_infinity(good, x):
    codes = good.encode(x)
    return replaced(codes, np.abs(x) >= 61440, codes + 1)


@fault.encode("int8", "encode", 127.5)
def cast_clamps_before_rounding_and_wraps(good, x):
    return replaced(good.encode(x), (x >= 127.5) & (x < 128), 0x80)


@fault.encode("int8", "encode", 2.0**31)
def cast_goes_through_int32(good, x):
    """x86 gives the most negative integer for whatever does not fit."""
    return replaced(good.encode(x), x >= 2.0**31, 0x80)


@fault.encode("int4", "encode", -8)
def cast_is_symmetric(good, x):
    return good.encode(np.maximum(x, -7))


@fault.encode("int8_q6", "encode", -2)
def cast_is_not_symmetric(good, x):
    return replaced(good.encode(x), x <= -127.5 / 64, 0x80)


@fault.encode("e4m3fnuz", "encode", -(2.0**-12))
def cast_makes_a_negative_zero_that_is_nan(good, x):
    codes = good.encode(x)
    return replaced(codes, (codes == 0) & (x < 0), 0x80)


@fault.encode("e5m2fnuz", "encode", 1)
def cast_uses_the_ieee_bias(good, x):
    return good.encode(x / 2)


@fault.encode("e4m3", "encode", np.nan)
def cast_saturates_nan(good, x):
    return good.encode(np.fmin(x, 448))


@fault.encode("e5m2", "encode", word(0x7F800001))
def cast_loses_a_nan_with_a_low_payload(good, x):
    """It looks only at the upper half of the word, where such a NaN is an infinity."""
    upper = (x.view(np.uint32) & 0xFFFF0000).view(F32)
    return good.encode(replaced(x, np.isinf(upper), upper))


@fault.encode("e5m2", "encode", 2.0**-16, input="float16")
def cast_flushes_float16_subnormals(good, x):
    return good.encode(flush(x))


@fault.encode("e8m0", "encode", word(0x00700000))
def cast_flushes_float32_subnormals(good, x):
    return good.encode(flush(x))


@fault.encode("e2m3", "nearest", 0.125)
def cast_flushes_subnormal_results(good, magnitude):
    code = good.nearest(magnitude)
    return np.where(code < 8, 0, code)


@fault.encode("e8m0", "nearest", 1.45)
def cast_rounds_the_logarithm(good, magnitude):
    return np.searchsorted(good.magnitudes[:-1] * np.sqrt(2), magnitude)


@fault.encode("e8m0", "encode", -1)
def cast_ignores_the_sign(good, x):
    return good.encode(np.abs(x))


@fault.encode("e2m1", "signed", -0.125, strict_only=True)
def cast_drops_the_sign_of_zero(good, code, negative):
    return good.signed(code, negative & (code > 0))


@fault.encode("e4m3", "encode", -0.0, strict_only=True)
def cast_takes_the_sign_from_a_comparison(good, x):
    return replaced(good.encode(x), x == 0, 0)


@fault.encode("e5m2", "encode", np.nan, strict_only=True)
def cast_uses_another_nan_code(good, x):
    return replaced(good.encode(x), np.isnan(x), 0x7F)


@fault.decode("e4m3", "decode", 0x7F)
def decode_reads_nan_as_480(good, codes):
    values = good.decode(codes)
    return replaced(values, np.isnan(values), np.copysign(F32(480), values))


@fault.decode("e4m3fnuz", "decode", 0x80)
def decode_reads_nan_as_negative_zero(good, codes):
    return replaced(good.decode(codes), codes == 0x80, -0.0)


@fault.decode("e5m2", "decode", 0xFD)
def decode_reads_one_nan_as_infinity(good, codes):
    return replaced(good.decode(codes), codes == 0xFD, -np.inf)


@fault.decode("e8m0", "decode", 0x00)
def decode_shifts_e8m0_into_the_exponent(good, codes):
    return (codes.astype(np.uint32) << 23).view(F32)


@fault.decode("e8m0", "decode", 0xFF)
def decode_reads_the_nan_scale_as_infinity(good, codes):
    return replaced(good.decode(codes), codes == 0xFF, np.inf)


@fault.decode("e2m1", "decode", 0x1)
def decode_gives_subnormals_a_hidden_bit(good, codes):
    values = good.decode(codes)
    return replaced(values, codes % 8 == 1, 1.5 * values)


@fault.decode("e3m2", "decode", 0x2B)
def decode_has_one_wrong_table_entry(good, codes):
    return good.decode(replaced(codes, codes == 0x2B, 0x2A))


@fault.decode("int4", "decode", 0x8)
def decode_does_not_extend_the_sign(good, codes):
    return codes.astype(F32)


@fault.decode("e2m1", "decode", 0x8, strict_only=True)
def decode_drops_the_sign_of_zero(good, codes):
    return good.decode(codes) + F32(0)

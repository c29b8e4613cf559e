"""A fourth implementation, written from chapters 1 to 3 of the spec alone, for `mutate` to break.

It has the entry points and stages of `units`. A cast looks its input up among the format's values and takes
the nearer neighbour. The bodies are straight-line code, so that no mutant can hang.
"""

import numpy as np

# Formats (chapter 1).


def magnitude_of(codes, mantissa_bits, bias):
    """The float64 values of magnitude codes, as if none were special."""
    codes = codes.astype(np.int32)
    exponent = codes >> mantissa_bits
    fraction = (codes - (exponent << mantissa_bits)) / 2**mantissa_bits
    return np.where(exponent > 0, np.ldexp(1 + fraction, exponent - bias), np.ldexp(fraction, 1 - bias))


def with_sign(magnitude, negative):
    return np.copysign(magnitude.astype(np.float32), np.where(negative, np.float32(-1), np.float32(1)))


def decode_e4m3(codes):
    unsigned = codes & 0x7F
    magnitude = np.where(unsigned == 0x7F, np.nan, magnitude_of(unsigned, 3, 7))
    return with_sign(magnitude, codes >= 0x80)


def decode_e5m2(codes):
    unsigned = codes & 0x7F
    special = np.where(unsigned == 0x7C, np.inf, np.nan)
    magnitude = np.where(unsigned < 0x7C, magnitude_of(unsigned, 2, 15), special)
    return with_sign(magnitude, codes >= 0x80)


def decode_e2m1(codes):
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    return with_sign(magnitudes[codes & 0x7], codes >= 0x8)


def decode_e8m0(codes):
    powers = np.ldexp(1.0, codes.astype(np.int32) - 127)
    return np.where(codes == 0xFF, np.nan, powers).astype(np.float32)


# Casts (chapter 2): ties to even, saturating.


def format_values(count, mantissa_bits, bias):
    """The first `count` values of a format, from zero upward."""
    binade, step = np.divmod(np.arange(count), 1 << mantissa_bits)
    significand = np.where(binade == 0, step, step + (1 << mantissa_bits))
    return significand * 2.0 ** (np.maximum(binade, 1) - bias - mantissa_bits)


def nearest_code(x, values):
    """The index of the value nearest to |x|, among ascending values that start at zero."""
    magnitude = np.abs(x).astype(np.float64)
    below = np.searchsorted(values[1:-1], magnitude, side="right")
    low, high = values[below], values[below + 1]
    discarded = (magnitude - low) / (high - low)
    up = (discarded > 0.5) | ((discarded == 0.5) & (below % 2 == 1))
    return (below + up).astype(np.uint8)


def encode_e4m3(x):
    values = format_values(0x7F, 3, 7)
    unsigned = np.where(np.isnan(x), 0x7F, nearest_code(x, values))
    return (unsigned | np.signbit(x) << 7).astype(np.uint8)


def encode_e5m2(x):
    values = format_values(0x7C, 2, 15)
    unsigned = np.where(np.isnan(x), 0x7E, nearest_code(x, values))
    return (unsigned | np.signbit(x) << 7).astype(np.uint8)


def encode_e2m1(x):
    values = format_values(0x8, 1, 1)
    return (nearest_code(x, values) | np.signbit(x) << 3).astype(np.uint8)


# Scales (chapter 3).


def nvfp4_global(x):
    amax = np.where(np.isfinite(x), np.abs(x), 0).max()
    g = amax / np.float32(6 * 448)
    return np.float32(np.where(g == 0, 1, g))


def amax_of(blocks):
    """Each block's largest magnitude, which is finite only if the whole block is."""
    return np.abs(blocks).max(axis=2)


def e8m0_scales(exponent, amax):
    exponent = np.where(amax > 0, np.clip(exponent, -127, 127), -127)
    return np.where(np.isfinite(amax), exponent + 127, 0xFF).astype(np.uint8)


def scales_rounded_down(amax, emax):
    _, exponent = np.frexp(amax)
    return e8m0_scales(exponent - 1 - emax, amax)


def mxfp4_scales(blocks):
    return scales_rounded_down(amax_of(blocks), 2)


def mxfp8_scales(blocks):
    return scales_rounded_down(amax_of(blocks), 8)


def mxfp8_rceil_scales(blocks):
    amax = amax_of(blocks)
    significand, exponent = np.frexp(amax)
    top_significand, top_exponent = np.frexp(448.0)
    return e8m0_scales(exponent - top_exponent + (significand > top_significand), amax)


def fp8_scales(blocks):
    amax = amax_of(blocks)
    scales = amax / np.float32(448)
    scales = np.where(scales == 0, np.float32(1), scales)
    return np.where(np.isfinite(amax), scales, np.float32(np.nan))


def nvfp4_scales(blocks, g):
    amax = amax_of(blocks)
    scales = encode_e4m3(amax / (np.float32(6) * g))
    return np.where(np.isfinite(amax), scales, 0x7F).astype(np.uint8)


# Elements.


def scaled(blocks, divisors):
    """The quotients to cast: signed zeros under a zero divisor, and +0 under a NaN."""
    divisors = divisors[:, :, None]
    quotients = np.where(divisors == 0, np.copysign(np.float32(0), blocks), blocks / divisors)
    return np.where(np.isnan(divisors), np.float32(0), quotients)


def nvfp4_codes(blocks, scales, g):
    return encode_e2m1(scaled(blocks, decode_e4m3(scales) * g))


def rescaled(codes, factors):
    values = decode_e2m1(codes) * factors[:, :, None]
    return np.where(np.isnan(values), np.float32(np.nan), values)


def nvfp4_values(codes, scales, g):
    return rescaled(codes, decode_e4m3(scales) * g)


# Recipes.


def split(tensor, size):
    rows, columns = tensor.shape
    return tensor.reshape(rows, columns // size, size)


def join(blocks):
    rows, count, size = blocks.shape
    return blocks.reshape(rows, count * size)


def quantize_mxfp4(x):
    blocks = split(x, 32)
    scales = mxfp4_scales(blocks)
    return join(encode_e2m1(scaled(blocks, decode_e8m0(scales)))), scales


def quantize_mxfp8_e4m3(x):
    blocks = split(x, 32)
    scales = mxfp8_scales(blocks)
    return join(encode_e4m3(scaled(blocks, decode_e8m0(scales)))), scales


def quantize_mxfp8_e4m3_rceil(x):
    blocks = split(x, 32)
    scales = mxfp8_rceil_scales(blocks)
    return join(encode_e4m3(scaled(blocks, decode_e8m0(scales)))), scales


def quantize_fp8_1x128(x):
    blocks = split(x, 128)
    scales = fp8_scales(blocks)
    return join(encode_e4m3(scaled(blocks, scales))), scales


def quantize_nvfp4(x):
    g = nvfp4_global(x)
    blocks = split(x, 16)
    scales = nvfp4_scales(blocks, g)
    return join(nvfp4_codes(blocks, scales, g)), scales, g


def dequantize_mxfp4(codes, scales):
    return join(rescaled(split(codes, 32), decode_e8m0(scales)))


def dequantize_nvfp4(codes, scales, g):
    return join(nvfp4_values(split(codes, 16), scales, g))


UNITS = {
    ("e4m3", "encode"): encode_e4m3,
    ("e5m2", "encode"): encode_e5m2,
    ("e2m1", "encode"): encode_e2m1,
    ("e4m3", "decode"): decode_e4m3,
    ("e5m2", "decode"): decode_e5m2,
    ("mxfp4", "quantize"): quantize_mxfp4,
    ("mxfp8_e4m3", "quantize"): quantize_mxfp8_e4m3,
    ("mxfp8_e4m3_rceil", "quantize"): quantize_mxfp8_e4m3_rceil,
    ("fp8_1x128", "quantize"): quantize_fp8_1x128,
    ("nvfp4", "quantize"): quantize_nvfp4,
    ("mxfp4", "dequantize"): dequantize_mxfp4,
    ("nvfp4", "dequantize"): dequantize_nvfp4,
}
STAGES = {
    "global": (nvfp4_global,),
    "scale": (
        amax_of,
        e8m0_scales,
        scales_rounded_down,
        mxfp4_scales,
        mxfp8_scales,
        mxfp8_rceil_scales,
        fp8_scales,
        nvfp4_scales,
    ),
    "element": (format_values, nearest_code, encode_e4m3, encode_e5m2, encode_e2m1, scaled, nvfp4_codes),
    "decode": (
        magnitude_of,
        with_sign,
        decode_e4m3,
        decode_e5m2,
        decode_e2m1,
        decode_e8m0,
        rescaled,
        nvfp4_values,
    ),
    "layout": (
        split,
        join,
        quantize_mxfp4,
        quantize_mxfp8_e4m3,
        quantize_mxfp8_e4m3_rceil,
        quantize_fp8_1x128,
        quantize_nvfp4,
        dequantize_mxfp4,
        dequantize_nvfp4,
    ),
}

"""A fifth implementation of the units, in the style of a SIMD kernel.

FP8 casts add a magic number per binade, FP4 casts count comparators, and decoding goes through float16.
Maxima and E8M0 scales are integer operations on float32 bits, with one block to a row.
"""

import numpy as np


def float_bits(x):
    return np.asarray(x, np.float32).view(np.uint32)


def bits_float(word):
    return np.asarray(word, np.uint32).view(np.float32)


# Elements.


def round_magnitude(magnitude, mantissa_bits, min_exponent):
    """The magnitude code of finite float32 bits. The adder rounds: the magic number's ulp is one step."""
    exponent = np.maximum(magnitude >> 23, min_exponent)
    magic = (exponent + 23 - mantissa_bits) << 23
    total = bits_float(magnitude) + bits_float(magic)
    steps = float_bits(total) - magic
    return ((exponent - min_exponent) << mantissa_bits) + steps


def encode_e4m3(x):
    word = float_bits(x)
    sign = (word >> 24) & 0x80
    magnitude = word & 0x7FFFFFFF
    clamped = np.minimum(magnitude, 0x43E00000)
    code = round_magnitude(clamped, 3, 121)
    code = np.where(magnitude > 0x7F800000, 0x7F, code)
    return (sign | code).astype(np.uint8)


def encode_e5m2(x):
    word = float_bits(x)
    sign = (word >> 24) & 0x80
    magnitude = word & 0x7FFFFFFF
    clamped = np.minimum(magnitude, 0x47600000)
    code = round_magnitude(clamped, 2, 113)
    code = np.where(magnitude > 0x7F800000, 0x7E, code)
    return (sign | code).astype(np.uint8)


def encode_e2m1(x):
    """Seven comparators give a thermometer code. A tie passes only those that lead to an even code."""
    sign = (float_bits(x) >> 28) & 0x8
    magnitude = np.abs(x)
    above0 = magnitude > 0.25
    above1 = magnitude >= 0.75
    above2 = magnitude > 1.25
    above3 = magnitude >= 1.75
    above4 = magnitude > 2.5
    above5 = magnitude >= 3.5
    above6 = magnitude > 5.0
    bit2 = above3.astype(np.uint32)
    bit1 = ((above1 ^ above3) | above5).astype(np.uint32)
    bit0 = (above0 ^ above1 ^ above2 ^ above3 ^ above4 ^ above5 ^ above6).astype(np.uint32)
    return (sign | (bit2 << 2) | (bit1 << 1) | bit0).astype(np.uint8)


def mx_quotients(lanes, scales):
    """A power of two has an exact reciprocal, and a finite block's scale leaves it a normal number."""
    reciprocal = bits_float((0xFE - scales.astype(np.uint32)) << 23)
    return lanes * reciprocal[:, None]


def fp8_quotients(lanes, scales):
    return lanes / scales[:, None]


def nvfp4_quotients(lanes, scales, g):
    divisor = (decode_e4m3(scales) * g)[:, None]
    signed_zero = bits_float(float_bits(lanes) & 0x80000000)
    return np.where(divisor == 0, signed_zero, lanes / divisor)


def clear_poisoned(codes, amax):
    enable = np.where(amax < 0x7F800000, 0xFF, 0x00).astype(np.uint8)
    return codes & enable[:, None]


# Decoding.


def widen_half(half):
    return half.astype(np.uint16).view(np.float16).astype(np.float32)


def decode_e4m3(codes):
    byte = codes.astype(np.uint32)
    sign = (byte & 0x80) << 24
    field = byte & 0x7F
    value = widen_half(field << 7) * np.float32(256)
    word = np.where(field == 0x7F, 0x7FC00000, float_bits(value))
    return bits_float(sign | word)


def decode_e5m2(codes):
    byte = codes.astype(np.uint32)
    sign = (byte & 0x80) << 24
    field = byte & 0x7F
    value = widen_half(field << 8)
    word = np.where(field > 0x7C, 0x7FC00000, float_bits(value))
    return bits_float(sign | word)


def decode_e2m1(codes):
    nibble = codes.astype(np.uint32)
    half = ((nibble & 0x8) << 12) | ((nibble & 0x7) << 9)
    return widen_half(half) * np.float32(16384)


def decode_e8m0(scales):
    byte = scales.astype(np.uint32)
    word = np.maximum(byte << 23, 0x00400000)
    return bits_float(np.where(byte == 0xFF, 0x7FC00000, word))


def canonical_nan(values):
    word = float_bits(values)
    is_nan = (word & 0x7FFFFFFF) > 0x7F800000
    return bits_float(np.where(is_nan, 0x7FC00000, word))


def mxfp4_values(lanes, scales):
    factor = decode_e8m0(scales)
    return canonical_nan(decode_e2m1(lanes) * factor[:, None])


def nvfp4_values(lanes, scales, g):
    factor = decode_e4m3(scales)
    return canonical_nan(decode_e2m1(lanes) * (factor[:, None] * g))


# Scales.


def amax_bits(lanes):
    """Magnitudes order as integers, and a NaN or an infinity beats every finite lane."""
    magnitude = float_bits(lanes) & 0x7FFFFFFF
    pairs = np.maximum(magnitude[:, 0::2], magnitude[:, 1::2])
    return pairs.max(axis=1)


def e8m0_floor(amax, emax):
    exponent = (amax >> 23).astype(np.int32)
    biased = np.maximum(exponent - emax, 0)
    return np.where(exponent == 0xFF, 0xFF, biased).astype(np.uint8)


def mxfp4_scales(amax):
    return e8m0_floor(amax, 2)


def mxfp8_scales(amax):
    return e8m0_floor(amax, 8)


def mxfp8_rceil_scales(amax):
    """The addend carries into the exponent exactly where the significand is above 1.75."""
    exponent = ((amax + 0x001FFFFF) >> 23).astype(np.int32)
    biased = np.maximum(exponent - 8, 0)
    return np.where(amax >= 0x7F800000, 0xFF, biased).astype(np.uint8)


def fp8_scales(amax):
    word = float_bits(bits_float(amax) / np.float32(448))
    word = np.where(word == 0, 0x3F800000, word)
    return bits_float(np.where(amax >= 0x7F800000, 0x7FC00000, word))


def nvfp4_scales(amax, g):
    target = bits_float(amax) / (np.float32(6) * g)
    return np.where(amax >= 0x7F800000, 0x7F, encode_e4m3(target)).astype(np.uint8)


# The global scale.


def nvfp4_global(x):
    magnitude = float_bits(x) & 0x7FFFFFFF
    finite = np.where(magnitude < 0x7F800000, magnitude, 0)
    amax = bits_float(finite.max(axis=1)).max()
    g = amax / (np.float32(6) * np.float32(448))
    return g if g > 0 else np.float32(1)


# Layout.


def load_blocks(tensor, width):
    return tensor.reshape(tensor.size // width, width)


def load_scales(scales):
    return scales.reshape(scales.size)


def store_rows(flat, rows):
    return flat.reshape(rows, flat.size // rows)


def quantize_mxfp4(x):
    lanes = load_blocks(x, 32)
    amax = amax_bits(lanes)
    scales = mxfp4_scales(amax)
    codes = clear_poisoned(encode_e2m1(mx_quotients(lanes, scales)), amax)
    return store_rows(codes, len(x)), store_rows(scales, len(x))


def quantize_mxfp8_e4m3(x):
    lanes = load_blocks(x, 32)
    amax = amax_bits(lanes)
    scales = mxfp8_scales(amax)
    codes = clear_poisoned(encode_e4m3(mx_quotients(lanes, scales)), amax)
    return store_rows(codes, len(x)), store_rows(scales, len(x))


def quantize_mxfp8_e4m3_rceil(x):
    lanes = load_blocks(x, 32)
    amax = amax_bits(lanes)
    scales = mxfp8_rceil_scales(amax)
    codes = clear_poisoned(encode_e4m3(mx_quotients(lanes, scales)), amax)
    return store_rows(codes, len(x)), store_rows(scales, len(x))


def quantize_fp8_1x128(x):
    lanes = load_blocks(x, 128)
    amax = amax_bits(lanes)
    scales = fp8_scales(amax)
    codes = clear_poisoned(encode_e4m3(fp8_quotients(lanes, scales)), amax)
    return store_rows(codes, len(x)), store_rows(scales, len(x))


def quantize_nvfp4(x):
    g = nvfp4_global(x)
    lanes = load_blocks(x, 16)
    amax = amax_bits(lanes)
    scales = nvfp4_scales(amax, g)
    codes = clear_poisoned(encode_e2m1(nvfp4_quotients(lanes, scales, g)), amax)
    return store_rows(codes, len(x)), store_rows(scales, len(x)), g


def dequantize_mxfp4(codes, scales):
    values = mxfp4_values(load_blocks(codes, 32), load_scales(scales))
    return store_rows(values, len(codes))


def dequantize_nvfp4(codes, scales, g):
    values = nvfp4_values(load_blocks(codes, 16), load_scales(scales), g)
    return store_rows(values, len(codes))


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
        amax_bits,
        e8m0_floor,
        mxfp4_scales,
        mxfp8_scales,
        mxfp8_rceil_scales,
        fp8_scales,
        nvfp4_scales,
    ),
    "element": (
        float_bits,
        bits_float,
        round_magnitude,
        encode_e4m3,
        encode_e5m2,
        encode_e2m1,
        mx_quotients,
        fp8_quotients,
        nvfp4_quotients,
        clear_poisoned,
    ),
    "decode": (
        widen_half,
        decode_e4m3,
        decode_e5m2,
        decode_e2m1,
        decode_e8m0,
        canonical_nan,
        mxfp4_values,
        nvfp4_values,
    ),
    "layout": (
        load_blocks,
        load_scales,
        store_rows,
        quantize_mxfp4,
        quantize_mxfp8_e4m3,
        quantize_mxfp8_e4m3_rceil,
        quantize_fp8_1x128,
        quantize_nvfp4,
        dequantize_mxfp4,
        dequantize_nvfp4,
    ),
}

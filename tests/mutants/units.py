"""Kernels written from chapters 1 to 3 of the spec alone, for `mutate` to break.

`UNITS` names the entry points and `STAGES` gives each function's stage. The bodies are straight-line
code, so that no mutant can hang. Masks and codes are written in hexadecimal, which is how `mutate` knows
them. Call the units through `mutate.correct`, which silences numpy's floating-point warnings.
"""

import numpy as np

# The tensor's amax and the global scale.


def tensor_amax(x):
    magnitude = x.view(np.uint32) & 0x7FFFFFFF
    finite = np.where(magnitude >> 23 < 0xFF, magnitude, 0)
    row_amax = finite.max(axis=1, initial=0)
    return row_amax.max(axis=0, initial=0).view(np.float32)


def global_scale(amax):
    g = amax / (6.0 * 448.0)
    return np.float32(np.where(g == 0.0, 1.0, g))


# Block scales. A block's amax travels as its bits, where a NaN sorts above infinity.


def block_amax(blocks):
    magnitude = blocks.view(np.uint32) & 0x7FFFFFFF
    pairs = np.maximum(magnitude[:, 0::2], magnitude[:, 1::2])
    return pairs.max(axis=1)


def floor_scale(amax, emax):
    field = amax.astype(np.int64) >> 23
    exponent = field - 127 - emax
    clamped = np.minimum(np.maximum(exponent, -127), 127)
    return np.where(field == 0xFF, 0xFF, clamped + 127).astype(np.uint8)


def mxfp4_scale(amax):
    return floor_scale(amax, 2)


def mxfp8_scale(amax):
    return floor_scale(amax, 8)


def rceil_scale(amax):
    field = amax.astype(np.int64) >> 23
    above = (amax & 0x7FFFFF) > 3 << 21
    code = np.minimum(np.maximum(field - 8 + above, 0), 0xFE)
    return np.where(amax >= 0x7F800000, 0xFF, code).astype(np.uint8)


def float_scale(amax):
    scale = amax.view(np.float32) / 448.0
    bits = np.where(scale == 0.0, 1.0, scale).view(np.uint32)
    return np.where(amax >> 23 == 0xFF, 0x7FC00000, bits).view(np.float32)


def round_scale(t):
    bits = t.view(np.uint32).astype(np.int64)
    odd = (bits >> 20) & 0x1
    normal = ((bits + 0x7FFFF + odd) >> 20) - (120 << 3)
    # Adding 2^14 leaves a last place of 2^-9, so the adder does the rounding.
    subnormal = (t + 16384.0).view(np.uint32) & 0xF
    code = np.where(bits >> 23 < 121, subnormal, normal)
    return np.minimum(code, 0x7E)


def nvfp4_scale(amax, g):
    t = amax.view(np.float32) / (6.0 * g)
    return np.where(amax >= 0x7F800000, 0x7F, round_scale(t)).astype(np.uint8)


# Elements. Reading a scale back belongs here: a fault in it leaves the stored scale right.


def round_magnitude(bits, mantissa_bits, bias):
    field = (bits >> 23) & 0xFF
    fraction = bits & 0x7FFFFF
    significand = np.where(field > 0, fraction | 0x800000, fraction)
    exponent = np.maximum(field, 1) - 127 + bias
    underflow = np.maximum(1 - exponent, 0)
    shift = np.minimum(23 - mantissa_bits + underflow, 25)
    kept = significand >> shift
    guard = (significand >> (shift - 1)) & 0x1
    round_bit = (significand >> (shift - 2)) & 0x1
    sticky = (significand & ((1 << (shift - 2)) - 1)) != 0
    up = guard & (round_bit | sticky | (kept & 0x1))
    return (np.maximum(exponent - 1, 0) << mantissa_bits) + kept + up


def encode_e4m3(x):
    bits = x.view(np.uint32).astype(np.int64)
    sign = (bits >> 24) & 0x80
    magnitude = np.minimum(round_magnitude(bits, 3, 7), 0x7E)
    is_nan = (bits & 0x7FFFFFFF) > 0x7F800000
    return (sign | np.where(is_nan, 0x7F, magnitude)).astype(np.uint8)


def encode_e5m2(x):
    bits = x.view(np.uint32).astype(np.int64)
    sign = (bits >> 31) << 7
    rounded = round_magnitude(bits, 2, 15)
    magnitude = np.where(rounded >= 0x7C, 0x7B, rounded)
    is_nan = (bits & 0x7FFFFFFF) > 0x7F800000
    return (sign | np.where(is_nan, 0x7E, magnitude)).astype(np.uint8)


def encode_e2m1(x):
    bits = x.view(np.uint32)
    sign = (bits >> 28) & 0x8
    magnitude = (bits & 0x7FFFFFFF).view(np.float32)
    code = np.where(magnitude > 0.25, 1, 0)
    code = np.where(magnitude >= 0.75, 2, code)
    code = np.where(magnitude > 1.25, 3, code)
    code = np.where(magnitude >= 1.75, 4, code)
    code = np.where(magnitude > 2.5, 5, code)
    code = np.where(magnitude >= 3.5, 6, code)
    code = np.where(magnitude > 5.0, 7, code)
    return (sign | code).astype(np.uint8)


def mx_elements(blocks, scales, encode):
    code = scales[:, None].astype(np.uint32)
    divisor = np.where(code > 0, code << 23, 0x400000).view(np.float32)
    return np.where(code == 0xFF, 0, encode(blocks / divisor))


def fp8_elements(blocks, scales):
    divisor = scales[:, None]
    is_nan = divisor.view(np.uint32) > 0x7F800000
    return np.where(is_nan, 0, encode_e4m3(blocks / divisor))


def nvfp4_divisor(code):
    normal = ((code + (120 << 3)) << 20).view(np.float32)
    return np.where(code >> 3 == 0, code.astype(np.float32) / 512.0, normal)


def nvfp4_elements(blocks, scales, g):
    code = scales[:, None].astype(np.uint32)
    scale = nvfp4_divisor(code)
    quotient = blocks / (scale * g)
    zero = (blocks.view(np.uint32) & 0x80000000).view(np.float32)
    scaled = np.where(scale * g == 0.0, zero, quotient)
    return np.where(code == 0x7F, 0, encode_e2m1(scaled))


# Codes to values.


def decode_e4m3(codes):
    code = codes.astype(np.uint32)
    sign = (code & 0x80) << 24
    field = (code >> 3) & 0xF
    mantissa = code & 0x7
    normal = ((field + 127 - 7) << 23) | (mantissa << 20)
    subnormal = (mantissa.astype(np.float32) / 512.0).view(np.uint32)
    magnitude = np.where(field == 0, subnormal, normal)
    return (sign | np.where((code & 0x7F) == 0x7F, 0x7FC00000, magnitude)).view(np.float32)


def decode_e5m2(codes):
    code = codes.astype(np.uint32)
    sign = (code >> 7) << 31
    field = (code >> 2) & 0x1F
    mantissa = code & 0x3
    normal = ((field + 127 - 15) << 23) | (mantissa << 21)
    subnormal = np.array([0x0, 0x37800000, 0x38000000, 0x38400000], np.uint32)[mantissa]
    special = np.where(mantissa != 0, 0x7FC00000, 0x7F800000).astype(np.uint32)
    magnitude = np.where(field > 0, normal, subnormal)
    return (sign | np.where(field == 0x1F, special, magnitude)).view(np.float32)


def decode_e2m1(codes):
    table = np.array([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0], np.float32)
    magnitude = table[codes & 0x7]
    return np.where(codes >> 3 != 0, -magnitude, magnitude)


def decode_e8m0(codes):
    code = codes.astype(np.uint32)
    bits = np.where(code == 0, 0x400000, code << 23)
    return np.where(code == 0xFF, 0x7FC00000, bits).view(np.float32)


def canonical_nan(values):
    bits = values.view(np.uint32)
    return np.where((bits & 0x7FFFFFFF) > 0x7F800000, 0x7FC00000, bits).view(np.float32)


def mxfp4_values(codes, scales):
    return canonical_nan(decode_e2m1(codes) * decode_e8m0(scales))


def nvfp4_values(codes, scales, g):
    return canonical_nan(decode_e2m1(codes) * (decode_e4m3(scales) * np.float32(g)))


# Layout. A block has 2^log_size elements, and the stages above see one block in each row.


def load_blocks(x, log_size):
    block = np.arange(x.size >> log_size)[:, None]
    lane = np.arange(1 << log_size)
    return x.reshape(-1)[(block << log_size) + lane]


def store_blocks(blocks, shape, log_size):
    index = np.arange(blocks.size)
    block = index >> log_size
    lane = index & ((1 << log_size) - 1)
    return blocks[block, lane].reshape(shape)


def store_scales(scales, shape, log_size):
    rows, columns = shape
    per_row = columns >> log_size
    row = np.arange(rows)[:, None]
    block = np.arange(per_row)
    return scales[row * per_row + block]


def load_scales(scales, shape, log_size):
    rows, columns = shape
    row = np.arange(rows)[:, None]
    block = np.arange(columns) >> log_size
    return scales[row, block].reshape(-1, 1 << log_size)


def quantize_mxfp4(x):
    blocks = load_blocks(x, 5)
    scales = mxfp4_scale(block_amax(blocks))
    codes = mx_elements(blocks, scales, encode_e2m1)
    return store_blocks(codes, x.shape, 5), store_scales(scales, x.shape, 5)


def quantize_mxfp8_e4m3(x):
    blocks = load_blocks(x, 5)
    scales = mxfp8_scale(block_amax(blocks))
    codes = mx_elements(blocks, scales, encode_e4m3)
    return store_blocks(codes, x.shape, 5), store_scales(scales, x.shape, 5)


def quantize_mxfp8_e4m3_rceil(x):
    blocks = load_blocks(x, 5)
    scales = rceil_scale(block_amax(blocks))
    codes = mx_elements(blocks, scales, encode_e4m3)
    return store_blocks(codes, x.shape, 5), store_scales(scales, x.shape, 5)


def quantize_fp8_1x128(x):
    blocks = load_blocks(x, 7)
    scales = float_scale(block_amax(blocks))
    codes = fp8_elements(blocks, scales)
    return store_blocks(codes, x.shape, 7), store_scales(scales, x.shape, 7)


def quantize_nvfp4(x):
    g = global_scale(tensor_amax(x))
    blocks = load_blocks(x, 4)
    scales = nvfp4_scale(block_amax(blocks), g)
    codes = nvfp4_elements(blocks, scales, g)
    return store_blocks(codes, x.shape, 4), store_scales(scales, x.shape, 4), g


def dequantize_mxfp4(codes, scales):
    values = mxfp4_values(load_blocks(codes, 5), load_scales(scales, codes.shape, 5))
    return store_blocks(values, codes.shape, 5)


def dequantize_nvfp4(codes, scales, g):
    values = nvfp4_values(load_blocks(codes, 4), load_scales(scales, codes.shape, 4), g)
    return store_blocks(values, codes.shape, 4)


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
    "global": (tensor_amax, global_scale),
    "scale": (
        block_amax,
        floor_scale,
        mxfp4_scale,
        mxfp8_scale,
        rceil_scale,
        float_scale,
        round_scale,
        nvfp4_scale,
    ),
    "element": (
        round_magnitude,
        encode_e4m3,
        encode_e5m2,
        encode_e2m1,
        mx_elements,
        fp8_elements,
        nvfp4_divisor,
        nvfp4_elements,
    ),
    "decode": (decode_e4m3, decode_e5m2, decode_e2m1, decode_e8m0, canonical_nan, mxfp4_values, nvfp4_values),
    "layout": (
        load_blocks,
        store_blocks,
        store_scales,
        load_scales,
        quantize_mxfp4,
        quantize_mxfp8_e4m3,
        quantize_mxfp8_e4m3_rceil,
        quantize_fp8_1x128,
        quantize_nvfp4,
        dequantize_mxfp4,
        dequantize_nvfp4,
    ),
}

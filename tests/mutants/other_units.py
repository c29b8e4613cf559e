"""A second set of kernels written from chapters 1 to 3 of the spec alone, for `mutate` to break.

The calling conventions, `UNITS` and `STAGES` are as in `units`.
"""

import numpy as np

# Casts.


def to_e4m3(x):
    sign = (x.view(np.uint32) >> 24) & 0x80
    clamped = np.minimum(np.abs(x), np.float32(448.0))
    bits = clamped.view(np.uint32)
    # The last place of 2^14 is the subnormal step, so the addition does the rounding.
    denormal = (clamped + np.float32(16384.0)).view(np.uint32) - 0x46800000
    odd = (bits >> 20) & 1
    normal = (bits - (120 << 23) + 0x7FFFF + odd) >> 20
    code = np.where(clamped < 0.015625, denormal, normal)
    code = np.where(np.isnan(x), 0x7F, code)
    return (code | sign).astype(np.uint8)


def to_e5m2(x):
    clamped = np.minimum(np.abs(x), np.float32(57344.0))
    _, exponent = np.frexp(np.maximum(clamped, np.float32(2.0**-14)))
    steps = np.rint(np.ldexp(clamped, 3 - exponent)).astype(np.int32)
    code = ((exponent + 13) << 2) + steps
    code = np.where(np.isnan(x), 0x7E, code)
    return (code + np.signbit(x) * 0x80).astype(np.uint8)


def to_e2m1(x):
    size = np.abs(x)
    code = (size > 0.25).astype(np.uint8)
    code = code + (size >= 0.75) + (size > 1.25) + (size >= 1.75)
    code = code + (size > 2.5) + (size >= 3.5) + (size > 5.0)
    return code | (np.signbit(x).astype(np.uint8) << 3)


# Decoding.


def from_e4m3(codes):
    wide = codes.astype(np.uint32)
    size = ((wide & 0x7F) << 20).view(np.float32) * np.float32(2.0**120)
    bits = np.where((wide & 0x7F) == 0x7F, 0x7FC00000, size.view(np.uint32))
    return (bits | ((wide & 0x80) << 24)).view(np.float32)


def from_e5m2(codes):
    value = (codes.astype(np.uint16) << 8).view(np.float16).astype(np.float32)
    nan = np.where(codes >= 0x80, np.uint32(0xFFC00000), np.uint32(0x7FC00000))
    return np.where((codes & 0x7F) > 0x7C, nan.view(np.float32), value)


def from_e2m1(codes):
    table = np.array([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0], np.float32)
    size = table[codes & 0x7]
    return np.where((codes & 0x8) != 0, -size, size)


def from_e8m0(scales):
    bits = np.maximum(scales.astype(np.uint32) << 23, 0x400000)
    return np.where(scales == 0xFF, np.float32(np.nan), bits.view(np.float32))


def rescale(codes, factor):
    value = from_e2m1(codes) * factor
    return np.where(np.isnan(value), 0x7FC00000, value.view(np.uint32)).view(np.float32)


def two_level_factor(scales, g):
    return from_e4m3(scales) * g


# Scales.


def tensor_scale(x):
    size = np.abs(x)
    amax = np.where(size < np.inf, size, np.float32(0.0)).max(axis=1).max()
    g = amax / (np.float32(6.0) * np.float32(448.0))
    return np.float32(np.where(g > 0, g, 1.0))


def tile_amax(tiles):
    # As integers, NaNs sort above infinity and infinity above the finite values.
    bits = (tiles.view(np.int32) & 0x7FFFFFFF).max(axis=2)
    return bits.view(np.float32), bits < 0x7F800000


def shared_exponent(amax, finite, emax):
    biased = (amax.view(np.int32) >> 23) - emax
    return np.where(finite, np.clip(biased, 0, 254), 0xFF).astype(np.uint8)


def e2m1_exponent(amax, finite):
    return shared_exponent(amax, finite, 2)


def e4m3_exponent(amax, finite):
    return shared_exponent(amax, finite, 8)


def e4m3_exponent_up(amax, finite):
    fraction, exponent = np.frexp(amax)
    exponent = exponent - 9 + (fraction > 0.875)
    exponent = np.where(amax == 0, -127, np.clip(exponent, -127, 127))
    return np.where(finite, exponent + 127, 0xFF).astype(np.uint8)


def float32_scale(amax, finite):
    scale = amax / np.float32(448.0)
    scale = np.where(scale == 0, np.float32(1.0), scale)
    return np.where(finite, scale, np.float32(np.nan))


def e4m3_scale(amax, finite, g):
    wanted = amax / (np.float32(6.0) * g)
    wanted = np.minimum(wanted, np.float32(448.0))
    _, exponent = np.frexp(np.maximum(wanted, np.float32(0.015625)))
    code = ((exponent + 5) << 3) + np.rint(np.ldexp(wanted, 4 - exponent)).astype(np.int32)
    return np.where(finite, code, 0x7F).astype(np.uint8)


# Elements.


def shift_down(tiles, scales):
    return np.ldexp(tiles, 127 - scales.astype(np.int32))


def divide(tiles, scales):
    return tiles / scales


def divide_two_level(tiles, scales, g):
    factor = (scales.astype(np.uint32) << 20).view(np.float32) * np.float32(2.0**120) * g
    return np.where(factor > 0, tiles / factor, np.copysign(np.float32(0.0), tiles))


def mask_codes(codes, finite):
    return np.where(finite, codes, 0x00)


# Entry points.


def tile(x, size):
    return np.ascontiguousarray(x).reshape(x.shape[0], -1, size)


def mxfp4_quantize(x):
    tiles = tile(x, 32)
    amax, finite = tile_amax(tiles)
    scales = e2m1_exponent(amax, finite)
    codes = to_e2m1(shift_down(tiles, scales[:, :, None]))
    return mask_codes(codes, finite[:, :, None]).reshape(x.shape), scales


def mxfp8_quantize(x):
    tiles = tile(x, 32)
    amax, finite = tile_amax(tiles)
    scales = e4m3_exponent(amax, finite)
    codes = to_e4m3(shift_down(tiles, scales[:, :, None]))
    return mask_codes(codes, finite[:, :, None]).reshape(x.shape), scales


def mxfp8_rceil_quantize(x):
    tiles = tile(x, 32)
    amax, finite = tile_amax(tiles)
    scales = e4m3_exponent_up(amax, finite)
    codes = to_e4m3(shift_down(tiles, scales[:, :, None]))
    return mask_codes(codes, finite[:, :, None]).reshape(x.shape), scales


def fp8_quantize(x):
    tiles = tile(x, 128)
    amax, finite = tile_amax(tiles)
    scales = float32_scale(amax, finite)
    codes = to_e4m3(divide(tiles, scales[:, :, None]))
    return mask_codes(codes, finite[:, :, None]).reshape(x.shape), scales


def nvfp4_quantize(x):
    g = tensor_scale(x)
    tiles = tile(x, 16)
    amax, finite = tile_amax(tiles)
    scales = e4m3_scale(amax, finite, g)
    codes = to_e2m1(divide_two_level(tiles, scales[:, :, None], g))
    return mask_codes(codes, finite[:, :, None]).reshape(x.shape), scales, g


def mxfp4_dequantize(codes, scales):
    block = np.arange(codes.shape[1]) >> 5
    return rescale(codes, from_e8m0(scales)[:, block])


def nvfp4_dequantize(codes, scales, g):
    block = np.arange(codes.shape[1]) >> 4
    return rescale(codes, two_level_factor(scales, g)[:, block])


UNITS = {
    ("e4m3", "encode"): to_e4m3,
    ("e5m2", "encode"): to_e5m2,
    ("e2m1", "encode"): to_e2m1,
    ("e4m3", "decode"): from_e4m3,
    ("e5m2", "decode"): from_e5m2,
    ("mxfp4", "quantize"): mxfp4_quantize,
    ("mxfp8_e4m3", "quantize"): mxfp8_quantize,
    ("mxfp8_e4m3_rceil", "quantize"): mxfp8_rceil_quantize,
    ("fp8_1x128", "quantize"): fp8_quantize,
    ("nvfp4", "quantize"): nvfp4_quantize,
    ("mxfp4", "dequantize"): mxfp4_dequantize,
    ("nvfp4", "dequantize"): nvfp4_dequantize,
}
STAGES = {
    "global": (tensor_scale,),
    "scale": (
        tile_amax,
        shared_exponent,
        e2m1_exponent,
        e4m3_exponent,
        e4m3_exponent_up,
        float32_scale,
        e4m3_scale,
    ),
    "element": (to_e4m3, to_e5m2, to_e2m1, shift_down, divide, divide_two_level, mask_codes),
    "decode": (from_e4m3, from_e5m2, from_e2m1, from_e8m0, rescale, two_level_factor),
    "layout": (
        tile,
        mxfp4_quantize,
        mxfp8_quantize,
        mxfp8_rceil_quantize,
        fp8_quantize,
        nvfp4_quantize,
        mxfp4_dequantize,
        nvfp4_dequantize,
    ),
}

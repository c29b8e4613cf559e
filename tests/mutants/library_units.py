"""Units for the recipes of §3.13 to §3.18, in the style of the libraries that they come from.

They have zero points, 16-bit scales, a table, a search, a g for each row and a Hadamard transform. A block is
a row of a matrix.
"""

import math

import ml_dtypes
import numpy as np

F = np.float32
LARGEST = np.finfo(np.float32).max
NF4 = np.float32(
    [
        -1.0,
        -0.6961928009986877,
        -0.5250730514526367,
        -0.39491748809814453,
        -0.28444138169288635,
        -0.18477343022823334,
        -0.09105003625154495,
        0.0,
        0.07958029955625534,
        0.16093020141124725,
        0.24611230194568634,
        0.33791524171829224,
        0.44070982933044434,
        0.5626170039176941,
        0.7229568362236023,
        1.0,
    ]
)
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


# Layout.


def split(x, size):
    return x.reshape(-1, size)


def joined(values, like):
    return values.reshape(len(like), -1)


def is_finite(blocks):
    return np.isfinite(blocks).all(axis=1)[:, None]


def cleared(codes, blocks):
    return np.where(is_finite(blocks), codes, 0).astype(np.uint8)


def marked(scales, blocks):
    return np.where(is_finite(blocks), scales, scales.dtype.type(np.nan))


def canonical(values):
    return np.where(np.isnan(values), F(np.nan), values)


# Statistics and scales.


def largest_size(blocks):
    return np.abs(blocks).max(axis=1)[:, None]


def extreme(blocks):
    """The first element of the largest magnitude."""
    best = np.zeros(len(blocks), F)
    for column in blocks.T:
        best = np.where(np.abs(column) > np.abs(best), column, best)
    return best[:, None]


def ends(blocks):
    """The minimum and the maximum, by integer keys that put -0 below +0."""
    words = blocks.view(np.int32)
    keys = words ^ ((words >> 31) & 0x7FFFFFFF)
    both = np.stack([keys.min(axis=1), keys.max(axis=1)])
    low, high = (both ^ ((both >> 31) & 0x7FFFFFFF)).view(F)
    return low[:, None], high[:, None]


def ends_with_zero(blocks):
    low = np.minimum(blocks.min(axis=1), F(0))
    high = np.maximum(blocks.max(axis=1), F(0))
    return low[:, None] + F(0), high[:, None] + F(0)


def q8_0_step(blocks):
    return largest_size(blocks) / F(127)


def q4_0_step(blocks):
    return extreme(blocks) / F(-8)


def q4_1_step(low, high):
    return (high - low) / F(15)


def span_scale(low, high):
    return np.minimum((high - low) / F(15), LARGEST)


def or_one(scales):
    return np.where(scales == 0, F(1), scales)


def or_epsilon(scales):
    return np.where(scales == 0, F(2.0**-23), scales)


def row_bound(rows):
    return np.maximum(largest_size(rows), F(1e-10))


def e4m3(t):
    rounded = np.minimum(np.nan_to_num(t), F(448)).astype(ml_dtypes.float8_e4m3fn)
    return rounded.view(np.uint8), rounded.astype(F)


def sixth_scales(blocks, g):
    return e4m3(largest_size(blocks) * (g * (F(1) / F(6))))


# Zero points.


def unsigned_zero_point(low, scales):
    return np.clip(np.rint(F(0) - low / scales), 0, 15)


def signed_zero_point(low, high):
    step = (high - low) / F(15)
    return np.clip(np.rint(np.nan_to_num(F(-8) - low / step)), -8, 7)


# Elements.


def inverse(step):
    return np.where(step != 0, F(1) / step, F(0))


def int8_away(y):
    y = np.nan_to_num(y)
    whole = np.trunc(y)
    rounded = whole + np.sign(y) * (np.abs(y - whole) >= 0.5)
    return np.clip(rounded, -128, 127).astype(np.int32) & 0xFF


def q4_0_codes(blocks, step):
    return np.clip(np.trunc(np.nan_to_num(blocks * inverse(step) + F(8.5))), 0, 15)


def q4_1_codes(blocks, low, step):
    return np.clip(np.trunc(np.nan_to_num((blocks - low) * inverse(step) + F(0.5))), 0, 15)


def shifted_after(blocks, scales, zero_points):
    return np.clip(np.rint(blocks / scales) + zero_points, 0, 15)


def shifted_before(blocks, scales, zero_points):
    return nibble(np.clip(np.rint(blocks / scales + zero_points), -8, 7))


def nibble(numbers):
    return np.nan_to_num(numbers).astype(np.int32) & 0xF


def encode_nf4(x):
    middles = (NF4[:-1] + NF4[1:]) / F(2)
    return (x[..., None] > middles).sum(-1).astype(np.uint8)


def nf4_codes(blocks, amax):
    return encode_nf4(blocks * (F(1) / np.maximum(amax, F(1e-38))))


def e2m1_codes(blocks, scales, g):
    y = blocks * np.minimum(F(1) / (scales * (F(1) / g)), LARGEST)
    sizes = np.minimum(np.abs(np.nan_to_num(y)), F(6)).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return (sizes | (y < 0) << 3).astype(np.uint8) & 0xF


# The search.


def block_error(blocks, codes, scales, amax):
    terms = np.abs(E2M1[codes] * scales * amax / F(1536) - blocks)
    total = np.zeros(len(blocks), F)
    for lane in np.arange(16):
        total = total + terms[:, lane]
    return total[:, None]


def four_or_six(blocks, g, amax):
    to_six = largest_size(blocks) / F(6) * g
    first, first_value = e4m3(to_six)
    second, second_value = e4m3(to_six * F(1.5))
    first_codes, second_codes = e2m1_codes(blocks, first_value, g), e2m1_codes(blocks, second_value, g)
    first_error = block_error(blocks, first_codes, first_value, amax)
    takes_second = block_error(blocks, second_codes, second_value, amax) < first_error
    return np.where(takes_second, second_codes, first_codes), np.where(takes_second, second, first)


# A and g.


def finite_sizes(x):
    return np.where(np.isfinite(x), np.abs(x), F(0))


def tensor_amax(x):
    return finite_sizes(x).max()


def row_amax(x):
    return finite_sizes(x).max(axis=1)[:, None]


def encoding_scale(amax, top):
    return np.minimum(top / np.where(amax == 0, top, amax), LARGEST)


# The transform.


def hadamard(x):
    signs = 1 - 2 * ((0xD7E8 >> np.arange(16)) & 1)
    index = np.arange(16)
    matrix = signs[:, None] * (1 - 2 * (np.bitwise_count(index[:, None] & index).astype(np.int64) & 1))
    runs = x.reshape(-1, 16)
    return np.where(is_finite(runs), exact_product(finite_only(runs), matrix / 4), F(np.nan)).reshape(x.shape)


def finite_only(runs):
    return np.where(np.isfinite(runs), runs, 0).astype(np.float64)


def sticky_sum(terms):
    """The sum in float64, with its last bit set if it is inexact, so that it may be rounded again."""
    total = math.fsum(terms)
    rest = math.fsum([*terms, -total])
    moves = rest != 0 and total / math.ulp(total) % 2 == 0
    return math.nextafter(total, math.copysign(math.inf, rest)) if moves else total


def exact_product(runs, matrix):
    terms = (runs[:, None, :] * matrix.T).reshape(-1, len(matrix))
    return np.array([sticky_sum(row) for row in terms.tolist()]).astype(F).reshape(runs.shape) + F(0)


# Decoding.


def decode_nf4(codes):
    return NF4[codes]


def q4_0_values(codes, scales):
    return (codes.astype(F) - F(8)) * scales.astype(F)


def q4_1_values(codes, scales, minima):
    return codes.astype(F) * scales.astype(F) + minima.astype(F)


def shifted_values(codes, scales, zero_points):
    return (codes.astype(F) - zero_points.astype(F)) * scales


# The units.


def quantize_q8_0(x):
    blocks = split(x, 32)
    step = q8_0_step(blocks)
    codes = int8_away(blocks * inverse(step))
    return joined(cleared(codes, blocks), x), joined(marked(step.astype(np.float16), blocks), x)


def quantize_q4_0(x):
    blocks = split(x, 32)
    step = q4_0_step(blocks)
    codes = q4_0_codes(blocks, step)
    return joined(cleared(codes, blocks), x), joined(marked(step.astype(np.float16), blocks), x)


def quantize_q4_1(x):
    blocks = split(x, 32)
    low, high = ends(blocks)
    step = q4_1_step(low, high)
    codes, minima = q4_1_codes(blocks, low, step), np.where(is_finite(blocks), low, F(0)).astype(np.float16)
    scales = marked(step.astype(np.float16), blocks)
    return joined(cleared(codes, blocks), x), joined(scales, x), joined(minima, x)


def quantize_uint4(x):
    blocks = split(x, 128)
    low, high = ends_with_zero(blocks)
    scales = or_one(span_scale(low, high))
    zero_points = unsigned_zero_point(low, scales)
    codes = cleared(shifted_after(blocks, scales, zero_points), blocks)
    return joined(codes, x), joined(marked(scales, blocks), x), joined(cleared(zero_points, blocks), x)


def quantize_int4(x):
    blocks = split(x, 128)
    low, high = ends_with_zero(blocks)
    scales, zero_points = or_epsilon(span_scale(low, high)), signed_zero_point(low, high)
    codes = cleared(shifted_before(blocks, scales, zero_points), blocks)
    stored = cleared(nibble(zero_points), blocks)
    return joined(codes, x), joined(marked(scales, blocks), x), joined(stored, x)


def quantize_int8_rows(x):
    bound = row_bound(x)
    return cleared(int8_away(x * (F(127) / bound)), x), marked(bound / F(127), x)


def quantize_nf4(x):
    blocks = split(x, 64)
    amax = largest_size(blocks)
    return joined(cleared(nf4_codes(blocks, amax), blocks), x), joined(marked(amax, blocks), x)


def stored_nvfp4(codes, scales, blocks, x):
    return joined(cleared(codes, blocks), x), joined(np.where(is_finite(blocks), scales, np.uint8(0x7F)), x)


def quantize_four_over_six(x):
    blocks, amax = split(x, 16), tensor_amax(x)
    g = encoding_scale(amax, F(1536))
    return *stored_nvfp4(*four_or_six(blocks, g, amax), blocks, x), g


def quantize_by_rows(x):
    blocks, g = split(x, 16), encoding_scale(row_amax(x), F(2688))
    own = np.repeat(g, len(blocks) // len(x))[:, None]
    scales, values = sixth_scales(blocks, own)
    return *stored_nvfp4(e2m1_codes(blocks, values, own), scales, blocks, x), g


def quantize_transformed(x):
    rotated = hadamard(x)
    blocks, g = split(rotated, 16), encoding_scale(tensor_amax(rotated), F(2688))
    scales, values = sixth_scales(blocks, g)
    return *stored_nvfp4(e2m1_codes(blocks, values, g), scales, blocks, x), g


def dequantize_q4_0(codes, scales):
    return canonical(joined(q4_0_values(split(codes, 32), split(scales, 1)), codes))


def dequantize_q4_1(codes, scales, minima):
    return canonical(joined(q4_1_values(split(codes, 32), split(scales, 1), split(minima, 1)), codes))


def dequantize_uint4(codes, scales, zero_points):
    return canonical(
        joined(shifted_values(split(codes, 128), split(scales, 1), split(zero_points, 1)), codes)
    )


UNITS = {
    ("nf4", "encode"): encode_nf4,
    ("nf4", "decode"): decode_nf4,
    ("q8_0@ggml-0.21", "quantize"): quantize_q8_0,
    ("q4_0@ggml-0.21", "quantize"): quantize_q4_0,
    ("q4_1@ggml-0.21", "quantize"): quantize_q4_1,
    ("uint4_g128", "quantize"): quantize_uint4,
    ("int4_g128@compressed-tensors-0.21-asym", "quantize"): quantize_int4,
    ("int8_row@vllm-0.35", "quantize"): quantize_int8_rows,
    ("nf4@bitsandbytes-0.50", "quantize"): quantize_nf4,
    ("nvfp4@te-2.20-4over6", "quantize"): quantize_four_over_six,
    ("nvfp4@te-2.20-row", "quantize"): quantize_by_rows,
    ("nvfp4@te-2.20-rht", "quantize"): quantize_transformed,
    ("q4_0@ggml-0.21", "dequantize"): dequantize_q4_0,
    ("q4_1@ggml-0.21", "dequantize"): dequantize_q4_1,
    ("uint4_g128", "dequantize"): dequantize_uint4,
}
_STAGES = {
    "transform": "hadamard finite_only sticky_sum exact_product",
    "tensor": "finite_sizes tensor_amax row_amax encoding_scale",
    "scale": "largest_size extreme ends ends_with_zero q8_0_step q4_0_step q4_1_step span_scale or_one "
    "or_epsilon row_bound e4m3 sixth_scales",
    "choice": "block_error four_or_six",
    "zero point": "unsigned_zero_point signed_zero_point",
    "element": "inverse int8_away q4_0_codes q4_1_codes shifted_after shifted_before nibble encode_nf4 "
    "nf4_codes e2m1_codes",
    "decode": "decode_nf4 q4_0_values q4_1_values shifted_values",
    "layout": "split joined is_finite cleared marked canonical stored_nvfp4",
}
STAGES = {stage: tuple(globals()[name] for name in names.split()) for stage, names in _STAGES.items()}
STAGES["layout"] += tuple(unit for (scheme, _), unit in UNITS.items() if scheme != "nf4")

"""Right arithmetic in the wrong place: lanes, order, latency and indices."""

import numpy as np

from .records import Faults, replaced, with_ties

FAULTS = fault = Faults()


def late(array):
    """Everything one step later along the first axis, behind a register that resets to zero."""
    return np.concatenate([np.zeros_like(array[:1]), array[:-1]])


def late_by_a_block(blocks):
    return late(blocks.reshape(-1, blocks.shape[-1])).reshape(blocks.shape)


@fault.quantize("mxfp4", "cast", [4], input="bfloat16")
def lanes_are_reversed(good, y):
    return good.cast(y)[..., ::-1]


@fault.quantize("nvfp4", "cast", [0.5, 6])
def nibbles_are_swapped(good, y):
    return good.cast(y)[..., np.arange(16) ^ 1]


@fault.quantize("mxfp4", "cast", [4, 1])
def halves_of_the_block_are_interleaved(good, y):
    return good.cast(y)[..., np.arange(32).reshape(2, 16).T.ravel()]


@fault.quantize("mxfp6_e2m3", "cast", [4] * 22 + [1])
def two_lanes_are_swapped(good, y):
    return good.cast(y)[..., [*range(21), 22, 21, *range(23, 32)]]


@fault.quantize("mxfp8_e4m3", "cast", [256] * 26 + [1.125])
def one_bit_of_one_lane_is_stuck(good, y):
    codes = good.cast(y)
    return replaced(codes, np.arange(32) == 26, codes & 0xFE)


@fault.quantize("nvfp4_2d", "cast", [0, 6])
def square_blocks_are_transposed(good, y):
    return good.cast(y)[..., np.arange(256).reshape(16, 16).T.ravel()]


@fault.quantize("mxfp4", "widen", [4, 1], [2])
def input_is_read_with_the_wrong_strides(good, x):
    return good.widen(x).ravel(order="F").reshape(x.shape)


@fault.quantize("mxfp4", "quantize", [4], [1], input="bfloat16")
def output_is_one_vector_late(good, x):
    codes, scales = good.quantize(x)
    return good.join(late_by_a_block(good.split(codes)), x.shape), late(scales.ravel()).reshape(scales.shape)


@fault.quantize("mxfp8_e4m3", "quantize", [4], [1])
def scale_is_one_vector_late(good, x):
    codes, scales = good.quantize(x)
    return codes, late(scales.ravel()).reshape(scales.shape)


@fault.quantize("mxfp4", "amax", [64], [1])
def amax_is_not_cleared_between_blocks(good, blocks):
    return np.maximum(good.amax(blocks), good.amax(late_by_a_block(blocks)))


@fault.quantize("mxfp4", "amax", *[[1]] * 256, [64])
def block_index_wraps_at_256(good, blocks):
    a = good.amax(blocks)
    return a.ravel()[np.arange(a.size) % 256].reshape(a.shape)


@fault.quantize("mxint8", "cast", [1])
def last_block_is_never_written(good, y):
    codes = good.cast(y)
    codes[-1, -1] = 0
    return codes


@fault.encode("e4m3", "encode", 1, 2)
def cast_is_one_vector_late(good, x):
    return late(good.encode(x))


@fault.dequantize("nvfp4", "product", [0x1, 0x7], 0x38, 1)
def dequantize_swaps_nibbles(good, q, s, g):
    return good.product(q[..., np.arange(16) ^ 1], s, g)


@fault.dequantize("mxfp6_e3m2", "product", [0x2C] * 10, 0x7F)
def dequantize_loses_the_sign_of_lane_9(good, q, s, g):
    return replaced(q, np.arange(32) == 9, np.abs(q)) * s


@fault.encode("e4m3", "encode", 1.0625)
def cast_ties_away_in_the_tail_of_a_loop(good, x):
    return replaced(good.encode(x), np.arange(len(x)) >= len(x) // 8 * 8, with_ties(good, x, "right"))


@fault.quantize("fp8_row", "amax", [1] * 1024 + [2])
def amax_of_a_row_stops_after_one_tile(good, blocks):
    return good.amax(blocks[..., :1024])


@fault.quantize("mxfp4", "amax", [1] * 512 + [64])
def column_index_wraps_at_16_blocks(good, blocks):
    return good.amax(blocks)[:, np.arange(blocks.shape[1]) % 16]

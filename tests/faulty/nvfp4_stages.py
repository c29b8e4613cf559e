"""Faults in a search, a g for each row and a transform (§3.16 to §3.18). They join those of stages.py."""

import numpy as np

from .grouped import BF16, Engine
from .sound import F32
from .stages import F64, fault

ROWS, ROTATED, SEARCH = "nvfp4@te-2.20-row", "nvfp4@te-2.20-rht", "nvfp4@te-2.20-4over6"

# A search


@fault(SEARCH, "second_wins")
def second_candidate_wins_equal_errors(good, first, second):
    return np.where(first > 0, second <= first, False)


@fault(SEARCH, "second_wins")
def second_candidate_never_wins(good, first, second):
    return np.zeros(first.shape, bool)


@fault(SEARCH, "second_wins")
def second_candidate_needs_a_margin(good, first, second):
    return second < first * F32(1 - 2.0**-22)


@fault(SEARCH, "total", "float32 bfloat16 float16")
def errors_are_added_backward(good, terms):
    return good.total(terms[..., ::-1])


@fault(SEARCH, "total", "float32 bfloat16 float16")
def errors_are_added_in_float64(good, terms):
    return F32(good.total(F64(terms)))


@fault(SEARCH, "total")
def errors_are_added_in_two_halves(good, terms):
    return good.total(terms[..., :8]) + good.total(terms[..., 8:])


@fault(SEARCH, "total")
def last_two_errors_change_places(good, terms):
    return good.total(terms[..., [*range(14), 15, 14]])


@fault(SEARCH, "total")
def error_skips_a_lane(good, terms):
    return good.total(np.delete(terms, 11, -1))


@fault(SEARCH, "terms")
def error_is_squared(good, c, q):
    return good.terms(c, q) ** 2


@fault(SEARCH, "terms")
def error_divides_by_g(good, c, q):
    return np.where((c.A > 1e-9) & (c.A < 1e9), np.abs((q * c.s) / c.g - c.x), good.terms(c, q))


@fault(SEARCH, "candidates")
def second_candidate_divides_by_four(good, c):
    return good.candidates(c)[0], np.where(c.a > 1e-20, (c.a / F32(4)) * c.g, good.candidates(c)[1])


# A global scale for each row


@fault(ROWS, "tensor_amax")
def all_rows_share_one_amax(good, sizes):
    return np.full((len(sizes), 1), sizes.max())


@fault(ROWS, "tensor_amax")
def row_amax_is_not_reset(good, sizes):
    return np.maximum.accumulate(good.tensor_amax(sizes))


@fault(ROWS, "tensor_amax", shapes=("large",))
def row_amax_wraps_after_256_long_rows(good, sizes):
    return good.tensor_amax(sizes)[np.arange(len(sizes)) % (256 if sizes.shape[1] > 16 else 2**30)]


@fault(ROWS, "tensor_amax", shapes=("large",))
def row_amax_of_many_rows_misses_the_last_block(good, sizes):
    return good.tensor_amax(sizes[:, :-16] if min(sizes.shape) > 64 else sizes)


@fault(ROWS, "product", "float32", op="dequantize")
def dequantize_takes_the_first_rows_g(good, q, s, g):
    return good.product(q, s, g[:1])


# A transform


@fault(ROTATED, "matrix")
def one_sign_of_the_matrix_is_wrong(good):
    return good.matrix() * np.where(np.arange(256).reshape(16, 16) == 151, -1, 1)


@fault(ROTATED, "matrix")
def signs_come_after_the_matrix(good):
    return good.matrix().T


@fault(ROTATED, "sums")
def sums_are_butterflies_in_float32(good, runs):
    x = runs * F32(good.matrix()[:, 0] / 4)
    for stage in range(4):
        pairs = x.reshape(-1, 2, 2**stage)
        x = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], axis=1)
    sizes = np.abs(runs).max(axis=1, keepdims=True)
    return np.where((sizes > 1e-9) & (sizes < 1e9), x.reshape(runs.shape) + F32(0), good.sums(runs))


@fault(ROTATED, "sums", "float32")
def sums_are_taken_in_float64(good, runs):
    return F32(F64(runs) @ good.matrix() / 4 + 0.0)


@fault(ROTATED, "sums")
def runs_of_two_elements_skip_the_transform(good, runs):
    return np.where(
        ((runs != 0).sum(axis=1, keepdims=True) == 2) & (np.abs(runs).max() > 1), runs, good.sums(runs)
    )


@fault(ROTATED, "sums")
def sums_overflow_before_the_division(good, runs):
    return np.where(np.isinf(good.sums(runs) * 4), np.inf, good.sums(runs))


@fault(ROTATED, "w", "bfloat16 float16")
def transform_is_not_rounded_to_the_input_type(good, c, u):
    return u


@fault(ROTATED, "w", "bfloat16")
def transform_ties_away(good, c, u):
    return good.w(c, (u.view(np.uint32) | (u != 0)).view(F32).astype(BF16))


@fault(ROTATED, "prepare")
def amax_is_taken_before_the_transform(good, c, x):
    Engine.prepare(good, c, x)
    return good.transform(c, x)

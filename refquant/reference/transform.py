"""The Hadamard transform that may come before block scaling (§3.18)."""

import math
from functools import lru_cache

import numpy as np

from ..floats import NAN, Array, DType, narrow, widen


@lru_cache(maxsize=64)
def hadamard(signs: str) -> Array:
    """s[i] * H[i][j], as float64."""
    index = np.arange(len(signs))
    odd = (np.bitwise_count(index[:, None] & index) + np.array([[sign == "-"] for sign in signs])) % 2
    matrix: Array = 1.0 - 2.0 * odd
    matrix.flags.writeable = False
    return matrix


def _sum_to_odd(terms: list[float]) -> float:
    """The exact sum, rounded to odd in float64. That rounds to the same float32 as the sum does."""
    nearest = math.fsum(terms)
    rest = math.fsum([*terms, -nearest])
    is_odd = np.float64(nearest).view(np.int64) & 1
    return nearest if is_odd or not rest else math.nextafter(nearest, math.copysign(math.inf, rest))


def transform(x: Array, signs: str, dtype: DType) -> Array:
    """float32 `x`, whose rows `signs` divides, after the transform. `dtype` is the input's, for w."""
    size, matrix = len(signs), hadamard(signs)
    runs = x.reshape(-1, size)
    finite = np.isfinite(runs).all(axis=1, keepdims=True)
    runs = np.where(finite, runs, 0).astype(np.float64)
    sums = runs @ matrix

    # float64 adds a run exactly, in any order, if its 24-bit elements lie this close.
    sizes = np.abs(runs)
    wide = sizes.max(axis=1) * size > sizes.min(axis=1, initial=np.inf, where=sizes > 0) * 2**28
    for row in np.flatnonzero(wide):
        sums[row] = [_sum_to_odd(terms) for terms in (runs[row] * matrix.T).tolist()]

    halvings, odd = divmod(size.bit_length() - 1, 2)
    with np.errstate(all="ignore"):
        rounded = widen((sums + 0.0) / 2**halvings) * np.float32(math.sqrt(0.5) if odd else 1)
    return widen(narrow(np.where(finite, rounded, NAN), dtype)).reshape(x.shape)

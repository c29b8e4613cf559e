"""A swizzle whose tiles are laid out in another order."""

import itertools

import numpy as np

from ...floats import Array

# The parts of a place in the padded matrix, as the matrix has them and as the tiles do (§4.2).
_PARTS = ("r / 128", "r / 32 % 4", "r % 32", "c / 4", "c % 4")
_INTERLEAVED = ("r / 128", "r / 4 % 32", "r % 4", "c / 4", "c % 4")
_RIGHT = (0, 3, 2, 1, 4)


def other_tiling(matrices: Array, actual: Array) -> str | None:
    """In words, the order of the axes that gives these bytes from all the matrices, if there is one."""
    count, rows, columns = matrices.shape
    padded = np.pad(matrices, ((0, 0), (0, -rows % 128), (0, -columns % 4)))
    orders = sorted(itertools.permutations(range(5)), key=lambda axes: sum(map(int.__ne__, axes, _RIGHT)))
    for axes, (names, split) in itertools.product(orders, ((_PARTS, (4, 32)), (_INTERLEAVED, (32, 4)))):
        parts = padded.reshape(count, -1, *split, padded.shape[2] // 4, 4)
        moved = parts.transpose(0, *(axis + 1 for axis in axes))
        if np.array_equal(moved[0].ravel(), actual[0]) and np.array_equal(moved.reshape(count, -1), actual):
            found, right = (
                ", ".join(words[axis] for axis in order if parts.shape[axis + 1] > 1)
                for words, order in ((names, axes), (_PARTS, _RIGHT))
            )
            return f"the byte of row r and column c is placed by ({found}), outermost first, not by ({right})"
    return None

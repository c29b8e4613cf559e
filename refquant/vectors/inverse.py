"""Inputs for a recipe with a transform, worked back from the x' that they are to give (§3.18)."""

import math

import numpy as np

from ..floats import Array
from .patterns import Patterns
from .signature import Signature


def untransformed(signature: Signature, patterns: Array) -> Array:
    """The inputs whose transform comes nearest to these vectors. Runs of zeros or specials are kept."""
    grid, signs = Patterns(signature.float_dtype), signature.recipe.transform or "+"
    runs = patterns.reshape(-1, len(signs))
    largest = (runs & grid.mask).max(axis=1, keepdims=True)
    usable = (largest > 0) & (largest < grid.infinity)
    x = grid.values(np.where(usable, runs, 0)).astype(np.float64)
    for stage in range(len(signs).bit_length() - 1):  # butterflies, whose order is the same on every machine
        pairs = x.reshape(-1, 2, 2**stage)
        x = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], axis=1).reshape(runs.shape)
    x *= [(-1 if sign == "-" else 1) / math.sqrt(len(signs)) for sign in signs]
    return np.where(usable, grid.nearest_signed(x), runs).reshape(patterns.shape)

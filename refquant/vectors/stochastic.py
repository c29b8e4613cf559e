"""The operand `random` of stochastic rounding (§2.7), at and beside each element's threshold."""

from collections.abc import Iterator

import numpy as np

from ..floats import Array
from ..formats import Format
from ..reference.casts import Noise, round_magnitude
from .draws import Draws
from .patterns import first_reaching


def random_operands(y: Array, fmt: Format, width: int, draws: Draws) -> Iterator[Array]:
    """For each y: the last r that rounds down, the first that rounds up, and 0, the largest or any."""
    y, largest = np.where(np.isnan(y), np.zeros_like(y), y), 2**width - 1
    above = round_magnitude(y, fmt, "toward_zero") + 1
    threshold = first_reaching(
        lambda r: round_magnitude(y, fmt, "stochastic", Noise(r, width)), above, 0, largest
    )
    yield np.maximum(threshold - 1, 0)
    yield np.minimum(threshold, largest)
    yield np.choose(draws.below(4, *y.shape), [0, largest, *[draws.below(largest + 1, *y.shape)] * 2])

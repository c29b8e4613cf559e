"""Inputs that test a transform itself (§3.18). The builders get the boundaries of what comes after it."""

import math
from collections.abc import Iterator

import numpy as np

from ...floats import Array
from ..block_cases import Blocks
from ..cases import Cases, probed_lanes
from .framing import rough_sizes, shuffled

# Binades below a sum's leading bit: beside float32's half unit, and past float64's.
_DEPTHS = np.array([24, 24, 25, 25, 26, 31, 40, 54, 70, 1000])


def _before(b: Blocks, sizes: Array) -> Array:
    """The input that, alone in a run, gives an x' of each magnitude."""
    return b.grid.nearest(b.grid.values(sizes).astype(np.float64) * math.sqrt(b.plan.signature.run_length))


def _in_one_run(b: Blocks, terms: Array) -> Array:
    """Vectors of zeros, but for a row of signed terms in random lanes of one run."""
    length = b.plan.signature.run_length
    run = np.pad(terms[:, :length], [(0, 0), (0, max(length - terms.shape[1], 0))])
    rows = np.zeros((len(terms), b.lanes // length, length), np.int64)
    rows[np.arange(len(terms)), b.plan.draws.below(rows.shape[1], len(terms))] = shuffled(b, run)
    return rows.reshape(len(terms), -1)


def impulses(b: Blocks) -> Iterator[Cases]:
    """One element in each lane and sign, which gives a row of the matrix. Then two, and a full run."""
    grid, lanes = b.grid, probed_lanes(b.plan.signature).repeat(2)
    lanes = b.some(lanes, 16, 2**20) if b.plan.smoke else lanes
    size = _before(b, b.bounds.ordinary_amax)[0] | np.arange(len(lanes)) % 2 * grid.sign
    yield b.cases(b.place(np.zeros((len(lanes), b.lanes), np.int64), size, lanes), "transform", "lane")
    count = b.limit(8, 512)
    yield b.cases(_in_one_run(b, rough_sizes(b, 2 * count).reshape(-1, 2) | b.signs(count, 2)), "transform")
    yield b.cases(b.under(np.maximum(rough_sizes(b, count) - grid.normal, 0)), "transform")


def cancellations(b: Blocks) -> Iterator[Cases]:
    """Two equal magnitudes, which cancel in half of the sums, alone and beside far smaller ones."""
    grid, count = b.grid, b.limit(12, 1024)
    large = rough_sizes(b, count)[:, None]
    depths = b.plan.draws.below(48, count, 1) + b.plan.draws.below(4, count, 3)
    small = grid.nearest(np.ldexp(grid.values(rough_sizes(b, 3 * count)).reshape(count, 3), -depths))
    small *= b.plan.draws.below(3, count, 3) > 0
    terms = np.concatenate([large, large, small], axis=1) | b.signs(count, 5)
    yield b.cases(_in_one_run(b, terms), "transform", "cancellation")


def sums(b: Blocks) -> Iterator[Cases]:
    """Sums on a tie of the input's type, or a tiny term off it, whose rounding decides the scale."""
    grid, draws, count = b.grid, b.plan.draws, b.limit(24, 4096)
    steps = np.append(b.bounds.scale_steps, b.bounds.ordinary_amax)
    middle = int(np.searchsorted(steps[:-1], steps[-1]))
    lead = np.maximum(_before(b, draws.choose(steps[max(middle - 24, 0) : middle + 24], count)) - 1, 0)[
        :, None
    ]
    power = grid.values(lead & -grid.normal).astype(np.float64)
    half = np.ldexp(power, -grid.precision - 1 - (draws.below(4, count, 1) == 0))
    rest = grid.nearest(np.concatenate([half, np.ldexp(power, -draws.choose(_DEPTHS, count, 3))], axis=1))
    rest[:, 2:] *= draws.below(2, count, 2)
    terms = np.concatenate([lead, rest], axis=1) | b.signs(count, 5)
    yield b.cases(_in_one_run(b, terms), "transform", "sticky", "scale-step")


def extremes(b: Blocks) -> Iterator[Cases]:
    """Sums that overflow, or that would before the division; and subnormal sums, which round."""
    grid, count = b.grid, b.limit(6, 128)
    huge = grid.top - b.plan.draws.below(3 * grid.normal, count, 1).repeat(b.lanes, 1)
    huge *= b.plan.draws.below(b.lanes, count, b.lanes) <= b.plan.draws.below(b.lanes, count, 1)
    tiny = b.plan.draws.below(2 << b.plan.draws.below(grid.precision, count, 1), count, b.lanes)
    for sizes in (huge, tiny):
        yield b.cases(sizes | b.signs(count, b.lanes), "transform")

"""The first question, for a tile: do the codes follow from the original under some scales?"""

import numpy as np

from ....floats import Array
from ....layout import pack_bits
from .fitting import MOST_RESCALED, SIGMA, Fit
from .tiles import Tile, energy, median, quantile

# No tuning moves most of its energy by more than this many standard deviations of its own noise.
_FAR = 4
# Pruning leaves a stretch of zeros by chance less often than e to minus this.
_CHANCE = 25
_RUN = 16


def _bit_counts(codes: Array, bits: int) -> Array:
    """For each bit of a stored byte, the part of the bytes that have it set."""
    data = pack_bits(codes, bits) if bits == 4 and codes.shape[1] % 2 == 0 else codes
    counts = np.bincount(data.reshape(-1), minlength=256) / data.size
    found: Array = counts @ (np.arange(256)[:, None] >> np.arange(8) & 1)
    return found


def lost_bits(tile: Tile) -> str | None:
    """What every stored code lacks, although the recipe's codes for the original have it often."""
    if tile.x.size < 256 or tile.zero.all():
        return None
    some = slice(None, None, len(tile.y) // 8 or 1)
    parts = _bit_counts(tile.stored.codes[some], tile.element.bits)
    if (
        np.minimum(parts, 1 - parts).min() > 1e-9
        and min(tile.y[some].max(), -tile.y[some].min()) > tile.step[some].max()
    ):
        return None  # a few rows already have it all
    signs = [[np.count_nonzero(side & ~tile.zero) for side in (v < 0, v > 0)] for v in (tile.y, tile.rounded)]
    if not min(signs[0]) and min(signs[1]) > max(32, sum(signs[1]) / 5):
        sizes = np.corrcoef(np.abs(tile.x).reshape(-1), np.abs(tile.y).reshape(-1))[0, 1]
        return "the signs are lost" if sizes > 0.8 else "every value has the same sign"
    stored, made = (_bit_counts(side.codes, tile.element.bits) for side in (tile.stored, tile.made))
    stuck = np.flatnonzero((np.minimum(stored, 1 - stored) < 1e-9) & (np.abs(made - 0.5) < 0.3))
    if stuck.size and np.count_nonzero(~tile.zero) > tile.x.size / 4:
        return f"bits that are the same in every byte of codes: {', '.join(map(str, stuck))}"
    return None


def is_a_rounding(tile: Tile) -> bool:
    """Whether each code is the nearest under its stored scale, which leaves no doubt that it was made for it.

    A halved scale gives that too if all its codes are at the ends, so clipping counts only short of a half.
    """
    y, x = tile.y[0], tile.x[0]
    if ((np.abs(y - x) > tile.step[0]) & (np.abs(y) > np.abs(x))).any():
        return False  # mostly, one row tells
    far = np.abs(tile.y - tile.x) > np.float32(2 / 3) * tile.step  # the wider of a code's two gaps is 4/3
    if (far & ~(tile.clipped & (np.abs(tile.y) > np.float32(0.55) * np.abs(tile.x)))).any():
        return False
    return not ((tile.by_row(~tile.zero) == 0) & ~tile.kept).any()  # any scale that is large enough gives 0


def _runs(values: Array) -> Array:
    return values.reshape(-1)[: values.size // _RUN * _RUN].reshape(-1, _RUN)


def _stretches(flags: Array) -> tuple[Array, Array]:
    """Where each stretch of set flags starts and stops."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _scattered(lines: Array) -> bool:
    """Whether these rows or columns are in several stretches, none of which has most of them."""
    starts, stops = _stretches(lines)
    return bool(len(starts) > 2 and 2 * (stops - starts).max() <= lines.sum())


def _pruned_lines(tile: Tile) -> Array:
    """Scattered whole rows and columns of zeros, unless their scales are still those of weights."""
    rows, columns = (np.asarray(tile.zero.all(axis)) for axis in (1, 0))
    columns &= len(rows) >= 8 and _scattered(columns)
    if rows.all():
        return np.zeros(tile.x.shape, bool)
    lines: Array = (rows[:, None] & _scattered(rows)) | columns
    if len(tile.row_starts) == len(rows):
        ratio = np.abs(tile.stored.scales / tile.made.scales)
        lines &= ~tile.spread((tile.by_row(~tile.zero) == 0) & (ratio > 0.7) & (ratio < 1.4))
    return lines


def zeroed(tile: Tile, expected: Array) -> str | None:
    """A stretch of zeros that is too long for the rate at which weights of that size were pruned."""
    empty = np.asarray(_runs(tile.zero).all(axis=1))
    if not empty.any():
        return None
    # Lost bytes are all alike. Weights that were multiplied by 0 keep their signs, but no tool prunes all.
    empty &= (np.ptp(_runs(tile.stored.codes), axis=1) == 0) | tile.zero.all()
    sizes = np.abs(tile.x)
    large = np.minimum(np.abs(expected), MOST_RESCALED * sizes) > 2 * tile.step
    large &= (
        (sizes >= quantile(sizes[~tile.zero], 0.1))
        & (np.abs(tile.rounded) > sizes / 2)
        & ~_pruned_lines(tile)
    )
    counts, lost = (_runs(flags).sum(axis=1) for flags in (large, large & tile.zero))
    rate = (lost[~empty].sum() + 1) / (counts[~empty].sum() + 2)
    starts, stops = _stretches(empty)
    totals = np.cumsum(np.append(0, counts))
    # Pruning may favour some columns or rows, so a weight never counts for more than two bits.
    found = (totals[stops] - totals[starts]) * -np.log(max(rate, 0.25)) > _CHANCE
    return "a stretch of it is zeros" if found.any() else None


def _row_noise(fit: Fit) -> Array:
    """Each row's own, within limits. For a row that does not follow from the original, that of the others."""
    factors, level = np.abs(fit.rows.values), np.abs(fit.expected).mean(axis=1)
    noise, good = fit.row_noise(), fit.good_rows
    usual = np.maximum(quantile((noise / factors)[good]) * factors, quantile((noise / level)[good]) * level)
    return np.where(good, np.clip(noise, usual / 2, 3 * usual), usual)[:, None] + np.float32(1e-17)


def has_far_values(fit: Fit) -> bool:
    """Whether values far beyond the noise of their row and column hold most of the error."""
    tile, noise = fit.tile, _row_noise(fit)
    errors = np.minimum(np.abs(fit.residual), np.abs(tile.y - tile.x))  # a few rows may mislead the fit
    if tile.intact.mean() >= 0.5:
        changed, margin = errors * tile.spread(~tile.intact), tile.step
    else:  # tuning spreads an outlier's rounding error over its row
        rounding = np.minimum(np.abs(tile.y - fit.expected), tile.step / 2).max(axis=1, keepdims=True)
        changed, margin = errors, np.maximum(tile.step, 2 * rounding * (rounding > _FAR * quantile(rounding)))
    if not fit.good_columns.all():  # one that was pruned before the tuning holds nothing but noise
        stored, expected = (np.einsum("ij,ij->j", values, values) for values in (tile.y, fit.expected))
        changed = changed * (fit.good_columns | (16 * stored > expected))

    def are_most(allowed: Array) -> bool:
        return 2 * energy(changed * (changed > _FAR * allowed + margin)) > energy(changed)

    if not are_most(noise):
        return False
    counted = fit.used & fit.good_rows[:, None] & ~tile.zero
    columns = SIGMA * median(np.where(counted, errors / noise, np.float32("nan")), 0)
    columns = np.where(fit.good_columns, np.fmax(columns, 1), 1)
    return are_most(np.maximum(noise * columns, fit.relative_noise(fit.residual) * np.abs(fit.expected)))

"""The second question: are the stored scales and zero points those that the codes imply?"""

from dataclasses import dataclass, field

import numpy as np

from ....floats import Array
from ...layouts import Packed
from ..candidates import TOLERANCE
from .codes import lost_bits
from .fitting import MOST_RESCALED, Factors, Fit, left_by_rescaling
from .tiles import Tile, energy, median, quantile

_FEW_ROWS = 16


def _centred(tile: Tile, values: Array) -> Array:
    widths = np.diff(tile.column_starts, append=values.shape[1])
    centred: Array = values - tile.spread((tile.by_row(values) / widths).astype(np.float32))
    return centred


def follows_in_blocks(tile: Tile) -> bool:
    """Whether in most blocks the codes rise and fall with the original, whatever they are decoded to."""
    if tile.x.size < 12 * tile.kept.size:
        return False
    x, levels = _centred(tile, tile.x), _centred(tile, np.nan_to_num(tile.levels(tile.stored)))
    weights = np.sqrt(np.abs(x))
    agreement = tile.by_row(np.copysign(weights, x) * np.sign(levels)) / tile.by_row(weights)
    if tile.signed:
        agreement = np.abs(agreement)
    return quantile(agreement, 0.5) > 0.6 and tile.kept.size >= 4


def _refitted(fit: Fit) -> Array:
    """`expected`, with the columns' factors fitted beside an offset for each block. Offsets mislead `Fit`."""
    tile = fit.tile
    x, y, n = np.copysign(fit.expected, tile.x) * fit.used, tile.y * fit.used, tile.by_row(fit.used)
    for _ in range(4):
        error = y - x
        error -= tile.spread((tile.by_row(error) / np.maximum(n, 1)).astype(np.float32))
        change = np.einsum("ij,ij->j", x, error) / np.einsum("ij,ij->j", x, x)
        x *= np.maximum(1 + np.nan_to_num(change, posinf=0, neginf=0), 0.5)  # no rescaling changes a sign
    refitted: Array = x
    return refitted


def _offsets_explain(fit: Fit, x: Array) -> bool:
    tile = fit.tile
    e = tile.y * fit.used - x
    pivoted = x - tile.spread(tile.stored.base / np.float32(tile.unit)) * fit.used
    n, sx, se, xx, ee, pe, pp = map(tile.by_block, (fit.used, x, e, x * x, e * e, pivoted * e, pivoted**2))
    scaled, shifted = ee - np.nan_to_num(pe * pe / pp), ee - np.nan_to_num(se * se / n)
    # What an offset leaves must be little beside the weights or the steps, or the codes are not just moved.
    little = np.maximum(0.2 * (xx - sx * sx / n), tile.by_block(np.square(tile.step * fit.used)) / 6)
    fitted = (n >= 8) & (shifted < little)
    gain, left = (ee - shifted)[fitted].sum(), np.where(fitted, shifted, ee).sum()
    return bool(gain > max(left, fit.rounding) and scaled.sum() > 1.1 * left)


def wrong_zero_points(fit: Fit) -> bool:
    """Whether an offset for each block removes most of the error, and more than any scale does."""
    n, sums = map(fit.tile.by_block, (fit.used, fit.residual))
    if 2 * (sums * sums / np.maximum(n, 1)).sum() <= energy(fit.residual):
        return False
    if _offsets_explain(fit, fit.expected * fit.used):
        return True
    # A lost bit moves most codes of a block alike, and is the surer cause.
    return not lost_bits(fit.tile) and _offsets_explain(fit, _refitted(fit))


def _suspect_rows(fit: Fit) -> Array:
    """The rows whose factor is far from the rest's, if they are a minority that holds the error. Else all."""
    factors = fit.rows.values / np.float32(quantile(fit.rows.values) or 1)
    far: Array = np.abs(factors - 1) > 0.2
    effect = energy(fit.expected[far] * (1 - 1 / factors[far, None]))
    return far if 0 < far.mean() < 0.5 and effect > energy(fit.residual) else np.ones_like(far)


def wrong_blocks(fit: Fit) -> bool:
    """Whether another scale for each block removes most of the error that rescaled columns leave.

    If it removes little more than a factor for each row does, that is for `RowFactors` to judge.
    """
    tile = fit.tile
    if tile.kept.shape[1] == 1 and len(tile.row_starts) == len(tile.x) and fit.good_rows.all():
        return False  # the blocks are the rows
    base = tile.spread(tile.stored.base / np.float32(tile.unit)) if tile.stored.base.any() else np.float32(0)
    used = fit.used & _suspect_rows(fit)[:, None]
    x, y = (fit.expected - base) * used, (tile.y - base) * used
    n, xx, xy, yy = map(tile.by_block, (used & ~tile.zero, x * x, x * y, y * y))
    follows = (n >= 4) & (xy * xy > 0.7 * xx * yy) & ((xy > 0) | tile.signed)
    ratio = np.where(follows, xy / xx, 1)
    # In the units of the smaller scale, so that one enormous block does not count as noise.
    shrink = np.minimum(1 / np.abs(ratio), 1)
    gain = (np.square(ratio - 1) * xx).sum()
    left = (yy - 2 * ratio * xy + ratio * ratio * xx) * shrink**2
    if 4 * gain <= left.sum():
        return False
    rows = np.diff(tile.row_starts, append=len(x))
    ratios, shrinks, noise = (
        tile.spread(np.repeat(table, rows, 0).astype(np.float32))
        for table in (ratio, shrink, left / np.maximum(n - 1, 1))
    )
    rounding, proportion = (
        np.square(tile.step * used * shrinks) * fit.variance,
        fit.relative_noise(y / ratios - x),
    )
    # What a scale for each block would gain by chance.
    variance = np.maximum(np.maximum(rounding, noise), np.square(proportion * fit.expected))
    chance = np.where(follows, tile.by_block(x * x * variance) / xx, 0)
    if gain < 4 * chance.sum() + 16 * chance.max():
        return False
    middle = quantile(fit.rows.values) if fit.has_rescaled_columns else 1
    by_rows = energy(fit.expected * fit.used * (1 - middle / fit.rows.values[:, None]))
    return bool(gain + by_rows > max(left.sum(), rounding.sum()) and 3 * gain > rounding.sum())


def restoring_helps(tile: Tile) -> bool:
    """Whether the recipe's scales remove most of the error, beside what clipping accounts for."""
    counted = ~tile.clipped
    return 3 * energy((tile.restored - tile.x) * counted) < energy((tile.y - tile.x) * counted)


def suit_the_recipes_scales(fit: Fit) -> bool:
    """Whether the codes come nearer to the original under the recipe's scales than any rescaling brings them.

    It fits no scale, so it also holds where an outlier leaves a block too few codes for `wrong_blocks`.
    """
    tile = fit.tile
    if not restoring_helps(tile):
        return False
    x, rescaled = tile.x * fit.used, fit.residual / fit.columns.values / fit.rows.values[:, None]
    if 2 * energy(tile.restored * fit.used - x) > energy(rescaled):
        return False
    # The fit may have failed, so plain least squares must agree.
    restored, stored = (left_by_rescaling(x, y * fit.used, (1, 0) * 6) for y in (tile.restored, tile.y))
    return bool(1.25 * restored + x.size * TOLERANCE**2 < stored)


def were_not_rounded_anew(tile: Tile) -> bool:
    """Whether far fewer codes differ from the recipe's than rounding for the stored scales would change.

    Rescaling changes scales without their codes too, but only by a factor for each row or column of blocks.
    """
    changed = np.count_nonzero(tile.stored.codes != tile.made.codes)
    if 4 * changed > tile.x.size or min(tile.kept.shape) < 2:
        return False
    logs = np.log(np.abs(tile.stored.scales / tile.made.scales))
    logs[~np.isfinite(logs)] = np.nan
    for axis in (1, 0, 1):
        logs -= np.expand_dims(median(logs, axis), axis)
    if not (moves := np.nan_to_num(np.abs(logs) - TOLERANCE).clip(0)).any():
        return False
    expected = np.minimum(tile.spread(moves) * np.abs(tile.y) / tile.step, 1)[_inner(tile)].sum()
    return bool(expected > 4 * changed + 16)


def _inner(tile: Tile) -> Array:
    """The recipe's codes that are neither 0 nor their block's largest, which many scales give alike."""
    sizes = np.abs(tile.levels(tile.made))
    largest = tile.spread(np.maximum.reduceat(sizes, tile.column_starts, 1))
    inner: Array = (sizes > 0) & (sizes < largest) & ~tile.clipped
    return inner


def exact_factors(tile: Tile) -> tuple[Factors, bool] | None:
    """If the blocks with other scales than the recipe's kept its codes: the factor of each row's scales.

    The flag says whether some row has more than one. A tool that chooses another scale rounds anew for it.
    """
    if tile.kept.mean() < 0.9:
        return None
    ratios = tile.stored.scales / tile.made.scales
    usable = np.isfinite(ratios) & (tile.by_row(tile.rounded != 0) > 0)
    other = usable & (np.abs(ratios - 1) > TOLERANCE)
    # A few blocks may keep their codes by chance, but not under a scale that is far off.
    least = 1 if (other & tile.kept & (np.abs(ratios - 1) > 0.2)).any() else 8
    if np.count_nonzero(other & tile.kept) < max(0.98 * np.count_nonzero(other), least):
        return None
    usable &= tile.kept & (tile.by_row(_inner(tile)) >= 3)
    if not (usable & other).any():
        return None
    rows = median(np.where(usable, ratios, np.float32("nan")), 1)
    uneven = (usable & (np.abs(ratios - rows[:, None]) > 2 * TOLERANCE * np.abs(rows[:, None]))).any()
    return Factors(np.nan_to_num(rows, nan=1), np.where(np.isnan(rows), np.inf, TOLERANCE)), bool(uneven)


def jumps_between_blocks(factors: Factors, blocks: Array) -> bool:
    """Whether factors are level inside two blocks and jump between them. A tool's know nothing of blocks."""
    known = factors.tolerance < 0.5
    logs, tolerance = np.log(np.abs(factors.values[known])), factors.tolerance[known]
    starts = np.flatnonzero(np.diff(blocks[known])) + 1
    if not starts.size or 4 * starts.size > logs.size:
        return False
    jumps, parts = np.abs(np.diff(logs)), np.split(logs, starts)
    levels = [np.median(part) for part in parts if len(part) >= _FEW_ROWS]
    if levels and np.ptp(levels) > np.log(MOST_RESCALED):
        return True
    least = max(4 * quantile(np.delete(jumps, starts - 1), 0.75), quantile(tolerance), TOLERANCE)
    for number in np.flatnonzero(jumps[starts - 1] > least):
        before, after = parts[number], parts[number + 1]
        spread = max(quantile(np.abs(part - np.median(part)), 0.75) for part in (before, after))
        if min(len(before), len(after)) >= 4 and abs(np.median(before) - np.median(after)) > max(
            least, 6 * spread
        ):
            return True
    return False


def column_effect(fit: Fit) -> float:
    """The energy that the columns' factors account for."""
    factors = fit.columns.values
    return energy(fit.expected * (1 - 1 / factors) * fit.used) if (factors != 1).any() else 0.0


def _are_powers_of_two(logs: Array, tolerance: Array) -> Array:
    powers = np.round(logs / np.log(2))
    found: Array = (np.abs(logs - powers * np.log(2)) <= tolerance) & (powers != 0)
    return found


@dataclass
class RowFactors:
    """The factor of each row of a matrix, from its tiles. Rescaling may have given it, or a wrong scale."""

    packed: Packed
    parts: list[Array] = field(default_factory=list)
    noise: float = 0.0  # the energy that no factor accounts for
    exact: bool = False  # the factors are those of scales whose codes are the recipe's
    rescaled_columns: bool = False
    saturated: bool = False  # under a global scale, many blocks have the largest scale

    def add(self, tile: Tile, factors: Factors, weights: Array, noise: float) -> None:
        """weights: the energy of each row without its factor."""
        scales = np.abs(tile.stored.scales[:, 0])
        columns = factors.values, factors.tolerance, weights * tile.unit**2, tile.kept.all(axis=1), scales
        self.parts.append(np.array([*columns, tile.row_blocks], np.float64))
        self.noise += noise * tile.unit**2
        if self.packed.global_scale is not None and (narrow := self.packed.recipe.narrow_scale):
            self.saturated |= bool(np.mean(tile.stored.scales >= narrow.max) > 0.05)

    def _are_one_factor(self, logs: Array, tolerance: Array) -> bool:
        """Scales that saturate do not get all of a factor, so it may then vary by a tenth."""
        middle = np.median(logs)
        if self.saturated and len(logs) >= _FEW_ROWS:
            tolerance = np.maximum(tolerance, abs(middle) / 10)
        return bool(np.mean(np.abs(logs - middle) <= tolerance) >= 0.9)

    @staticmethod
    def _are_independent(implied: Array, stored: Array) -> bool:
        """A rescaled row's scale still grows with the row. One from elsewhere does not."""
        a, b = (values - values.mean() for values in (np.log(implied), np.log(stored)))
        if len(a) < _FEW_ROWS or a.std() < 0.02:
            return False
        slope = a @ b / (a @ a)
        error = np.sqrt(np.square(b - slope * a).mean() / (a @ a))
        return bool(slope < 0.4 and slope < 0.1 + 3 * error and 1 - slope > 5 * error)

    def are_wrong(self) -> bool | None:
        """None if rows have factors of their own, which rescaling and wrong scales give alike."""
        table = np.concatenate(self.parts, axis=1)
        values, tolerance, weights, kept, scales, blocks = table[:, (table[1] < 0.5) & (table[0] != 0)]
        if not values.size or (self.packed.shape[-1] < 16 and not self.exact):
            return bool(self.exact and (table[0] == 0).any())
        logs, tolerance = np.log(np.abs(values)), np.maximum(tolerance, TOLERANCE)
        if abs(np.median(logs)) > np.log(MOST_RESCALED) or (self.exact and (table[0] <= 0).any()):
            return True
        if np.ptp(logs) > 2 * np.log(MOST_RESCALED):
            return True
        logs -= np.median(logs) if self.rescaled_columns else 0
        off = np.abs(logs) > tolerance
        if not off.any() or not (self.exact or weights @ np.square(np.expm1(logs)) > self.noise):
            return False
        if jumps_between_blocks(Factors(values, tolerance), blocks):
            return True
        any_factor = self.packed.scales.is_float or self.packed.recipe.has_row_global
        effect = np.square(logs) * off
        order = np.argsort(logs)
        typical = logs[order][np.searchsorted(np.cumsum(effect[order]), effect.sum() / 2)]
        common = effect @ (np.abs(logs - typical) <= tolerance) >= 0.9 * effect.sum()
        # A doubled scale may saturate, and a factor is seldom a power of two by chance.
        powers = bool(effect @ _are_powers_of_two(logs, tolerance) >= 0.6 * effect.sum())
        if self._are_one_factor(logs, tolerance) and off.mean() > 0.5:
            return any_factor or self.packed.global_scale is not None or powers
        if len(logs) < _FEW_ROWS and not self.packed.recipe.has_row_global:
            return None if self.exact else False  # so few factors may fall in any pattern
        if len(np.unique(blocks)) < len(blocks):
            return False  # a scale cannot tell the rows of its block apart
        anew = kept[~off].sum() > 0.9 * max((~off).sum(), 4) and kept[off].mean() < 0.5
        if anew and not self.packed.recipe.has_row_global:
            return False  # these rows were rounded anew, where the others have the recipe's codes
        if (common or off.mean() <= 0.6) and powers:
            return True
        if not any_factor:
            return False
        if common and (off.mean() <= 0.6 or np.median(np.abs(logs[off]) / tolerance[off]) > 4):
            return True
        if self.packed.block[-1] < self.packed.shape[-1] and not self.packed.recipe.has_row_global:
            # Wrong scales would not all be off by the same factor along a row, but rounded ones nearly are.
            return None if (np.frexp(scales)[0] == 0.5).all() else False
        if (
            off.mean() <= 0.6
            and np.median(np.abs(logs[off]) / tolerance[off]) > 3
            and not self.rescaled_columns
        ):
            return True
        implied, usable = scales / np.abs(values), scales > 0
        groups = [usable, usable & off] if off.mean() <= 0.6 else [usable]
        return any(self._are_independent(implied[rows], scales[rows]) for rows in groups) or None

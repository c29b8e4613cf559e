"""A tensor whose codes say nothing about the weights in their places.

So it is after a rotation, which is sound. Damage must show in another way: the codes are the original's from
elsewhere, or the scales are still the original's.
"""

import math
from collections.abc import Iterable

import numpy as np

from ....floats import Array, bits_of, widen
from ...statistics import transformed
from ..reading import Reading
from .fitting import Signs
from .tiles import TILE, Tile, energy, median, quantile

_PROBES = 16
_LENGTH = 512


def _find_lines(stored: Array, own: Array, originals: Iterable[Array], least: float) -> Array | None:
    """A few rows of stored signs, paired with the original's rows that have them, if most are found.

    They must agree with those to `least`, and far better than with `own`, the rows in their places.
    """
    probes = np.unique(np.linspace(0, len(stored) - 1, _PROBES).astype(int))
    signs = stored[probes, :_LENGTH]
    counts = np.abs(signs).sum(axis=1)
    best, places, seen = np.zeros(len(probes)), np.zeros(len(probes), int), 0
    for rows in originals:
        votes = signs @ np.sign(rows[:, :_LENGTH]).T
        places = np.where(votes.max(axis=1) > best, votes.argmax(axis=1) + seen, places)
        best, seen = np.maximum(best, votes.max(axis=1)), seen + len(rows)
    found = (best > least * counts) & (best > 4.5 * np.sqrt(counts))
    if len(np.unique(places[found])) < max(0.7 * np.count_nonzero(counts), 2):
        return None
    in_place = (signs * np.sign(own[probes, :_LENGTH])).sum(axis=1)
    if (best - in_place)[found].sum() < 0.2 * counts[found].sum():
        return None
    return np.array([probes[found], places[found]])


def other_rows(reading: Reading, tile: Tile, least: float) -> str | None:
    """Whether the stored rows have the signs of rows elsewhere in the original."""
    columns = tile.region[-1]
    chunks = reading.source.tensor.chunks((*(1,) * (len(tile.region) - 1), columns.stop), TILE)
    rows = (x[..., columns] for region, x in chunks if region[-1].start == 0)
    originals = (widen(transformed(x, reading.transform)).reshape(-1, x.shape[-1]) for x in rows)
    pairs = _find_lines(np.sign(tile.y) * ~tile.zero, tile.x, map(np.nan_to_num, originals), least)
    return None if pairs is None else "the codes are those of other rows"


def moved(reading: Reading, tile: Tile) -> str | None:
    """Where the stored signs are found in the original, if elsewhere."""
    stored = np.sign(tile.y) * ~tile.zero
    if (pairs := _find_lines(stored.T, tile.x.T, [tile.x.T], 0.7)) is not None:
        swapped = tile.element.bits == 4 and (pairs[0] ^ 1 == pairs[1]).all()
        return "nibbles are swapped" if swapped else "the codes are those of other columns"
    if rows := other_rows(reading, tile, 0.7):
        return rows
    for turned in (stored.reshape(stored.shape[::-1]).T, stored.T.reshape(stored.shape)):
        if (turned * np.sign(tile.x)).sum() > 0.7 * max(np.abs(stored).sum(), 64):
            return "the codes are transposed"
    return None


def _scales_are_the_maxima(tile: Tile) -> bool:
    """Whether each scale is the original's amax over Q, to more bits than a 16-bit amax shares by chance."""
    amax = np.maximum.reduceat(
        np.maximum.reduceat(np.abs(tile.original), tile.column_starts, 1), tile.row_starts
    )
    scales = tile.stored.scales[tile.row_starts]
    same = np.abs(scales * tile.element.max / amax - 1) < 2.0**-22
    return bool(
        same.all() and np.any(bits_of(scales) & 0xFFFF) and (same.size > 2 or np.any(bits_of(amax) & 0xFFFF))
    )


def _blocks_keep_their_norms(tile: Tile) -> bool:
    """In units of their scales, as after a rotation in short runs. Other codes have norms of their own."""
    squares = np.square(tile.stored.scales[tile.row_starts], dtype=np.float64)
    logs = np.log([tile.by_block(np.square(values)) / squares for values in (tile.x, tile.y)])
    logs = logs[:, np.isfinite(logs).all(axis=0)]
    return bool(logs.shape[1] >= 12 and np.corrcoef(logs)[0, 1] > 0.7)


def _scales_follow_the_maxima(tile: Tile) -> bool:
    """A rotation may keep the norm of a block, a row or a column, but not how far its maximum stands out."""
    logs = [
        np.log(np.abs(table[tile.row_starts], dtype=np.float64))
        for table in (tile.stored.scales, tile.made.scales)
    ]
    logs.append(np.log(tile.by_block(np.square(tile.x))))
    known = np.isfinite(sum(logs))
    # A rescaled column sets the scales of its blocks.
    offsets = median(np.where(known, logs[0] - logs[1], np.nan), 0)
    known &= np.abs(offsets - quantile(offsets)) < 0.3
    if np.count_nonzero(known) < 12:
        return False
    tables = np.where(known, logs, 0)
    # A rotation from the left keeps what stands out in a column, however few blocks a row has.
    for axis in (0, 1) if min(known.shape) >= 4 else (0,) if len(known) >= 4 else ():
        tables -= known * tables.sum(axis + 1, keepdims=True) / np.maximum(known.sum(axis, keepdims=True), 1)
    stored, made, norms = (table[known] - table[known].mean() for table in tables)
    stored, made = (values - norms * (values @ norms) / (norms @ norms) for values in (stored, made))
    correlation = stored @ made / np.sqrt((stored @ stored) * (made @ made))
    return bool(
        made.std() > 0.01
        and correlation > 0.45
        and np.arctanh(min(correlation, 1)) * np.sqrt(len(made) - 4) > 6
    )


def has_the_same_norm(tile: Tile) -> bool:
    """As nearly as rounding allows, which may shift a sum by a step's part in it."""
    return abs(energy(tile.y) / tile.x.size - 1) < 0.05 + math.sqrt(energy(tile.step) / tile.x.size)


def _keeps_norms(tile: Tile) -> bool:
    """Whether it could be a rotation of the original: from the right, from the left, or from both sides."""
    noise = energy(tile.step) / 12 / tile.x.size
    for axis in (0, 1):
        ratios = np.square(tile.y).sum(axis) / np.square(tile.x).sum(axis)
        if quantile(np.abs(ratios - 1), 0.75) < 3 * np.sqrt(noise / tile.x.shape[axis]) + 2 * noise:
            return True
    return bool(abs(energy(tile.y) / tile.x.size - 1) < 2 * noise + 6 * (noise / tile.x.size) ** 0.5)


def _blocks_are_off_centre(tile: Tile) -> bool:
    """Far more than the original's, and than chance leaves them. Only a zero point can do that."""
    if tile.x.size < 2**12 or not tile.stored.shift.any():
        return False
    widths = np.diff(tile.column_starts, append=tile.x.shape[1])
    stored, original = (
        np.nanmean(tile.by_row(values) ** 2 / tile.by_row(np.square(values)) / widths)
        for values in (tile.y, tile.x)
    )
    return bool(stored > 2.5 * max(original, np.mean(1 / widths)))


def unrelated_damage(reading: Reading, tile: Tile, signs: Signs) -> str | None:
    """What shows that a tile which does not follow from the original was not rotated."""
    if signs.overall < -0.5:
        return "the signs are the opposite of the original's"
    if place := moved(reading, tile):
        return place
    same = np.abs(tile.stored.scales / tile.made.scales - 1)[tile.row_starts] < 2.0**-20
    # Scales of a few bits may agree by chance. Many different floats do not.
    many = (
        reading.packed.scales.is_float
        and same.mean() > 0.25
        and len(np.unique(tile.made.scales[tile.row_starts][same])) > 11
    )
    few = same.mean() > 0.99 and not _keeps_norms(tile)
    rotated = _blocks_keep_their_norms(tile)
    if many or few or _scales_are_the_maxima(tile) or (not rotated and _scales_follow_the_maxima(tile)):
        return "the codes do not belong to the scales, which are the original's"
    if not rotated and _blocks_are_off_centre(tile):
        return "the values are neither the original's nor like a rotation's"
    return None

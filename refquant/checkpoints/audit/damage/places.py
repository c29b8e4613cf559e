"""Codes in the wrong places, or with the wrong signs. None of these tests needs a fit, or many rows."""

import numpy as np

from .tiles import Tile, energy

# Tools pack codes in runs of 8 or 32, each tool in its own order.
_RUNS = (8, 32)


def _order(tile: Tile, run: int) -> list[int] | None:
    y, x = (np.sign(values).reshape(-1, run) for values in (tile.y * ~tile.zero, tile.x))
    counts = np.abs(y).sum(axis=0)
    agreement = y.T @ x / counts[:, None]
    order, (second, best) = agreement.argmax(axis=1).tolist(), np.sort(agreement).T[-2:]
    # A second place agrees too if columns are alike, or if a rotation mixes them.
    clear = (best > np.maximum(0.6, 4 / np.sqrt(counts))) & (second < best / 2)
    return order if clear.all() and order != sorted(order) == list(range(run)) else None


def reordered(tile: Tile) -> str | None:
    """The order of the codes in each run, if it is the same in all and is not the original's.

    All runs vote together, so it shows even if few codes are not zero, or if most stay in their places.
    """
    for run in _RUNS:
        if tile.x.shape[1] % run == 0 and (order := _order(tile, run)):
            if tile.element.bits == 4 and order == [place ^ 1 for place in range(run)]:
                return "nibbles are swapped"
            return f"the codes are those of other columns: each {run} are in the order {order}"
    return None


def are_shuffled(tile: Tile) -> bool:
    """Whether it has every code exactly as often as the recipe gives it, though many are elsewhere."""
    stored, made = tile.stored.codes, tile.made.codes
    if np.count_nonzero((stored != made) & ~tile.zero) < 12:
        return False
    return np.array_equal(np.bincount(stored.reshape(-1)), np.bincount(made.reshape(-1)))


def oppose_the_original(tile: Tile) -> bool:
    """Whether most values have the recipe's size, and large ones with the wrong sign hold much of the error.

    Only a rotation or strong tuning gives a large weight the other sign, and either changes most sizes.
    """
    errors = tile.y - tile.x
    if 3 * energy(errors * (tile.x * tile.y < 0)) < energy(errors):
        return False  # as below, but sooner
    same = np.abs(np.abs(tile.y) - np.abs(tile.rounded)) < tile.step / 4
    agree = int(np.count_nonzero(same & ~tile.zero))
    if 2 * agree < max(int(np.count_nonzero(~tile.zero)), 16):
        return False
    typical = np.sqrt(np.square(tile.x).mean(axis=1, keepdims=True))
    far = (tile.x * tile.y < 0) & (np.minimum(np.abs(tile.x), np.abs(tile.y)) > typical / 2)
    far &= np.abs(errors) > 2.5 * tile.step
    if 3 * energy(errors * far) < energy(errors) or np.count_nonzero(far) < 3:
        return False
    # A coarse format has so few sizes that many agree by chance.
    by_chance = np.abs(np.abs(tile.y) - np.abs(np.roll(tile.rounded, 1))) < tile.step / 4
    chance = np.count_nonzero(by_chance & ~tile.zero)
    return bool(agree > chance + 3 * np.sqrt(chance + 1) or tile.intact.mean() >= 0.5)

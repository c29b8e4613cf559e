"""The bit patterns of an input type, as int64. Without their sign they order like the values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..floats import FLOAT64, FLOAT_TYPES, Array, DType, bits_of, narrow, widen
from ..formats import Cast, Format
from ..reference.casts import encode, round_magnitude


@dataclass(frozen=True)
class Patterns:
    dtype: DType

    @property
    def precision(self) -> int:
        """The number of mantissa bits."""
        return FLOAT_TYPES[self.dtype.type.__name__][0]

    @property
    def mask(self) -> int:
        """All bits but the sign."""
        return (1 << (8 * self.dtype.itemsize - 1)) - 1

    @property
    def sign(self) -> int:
        """For float64 this is int64's own sign bit."""
        return ~self.mask if self.dtype == FLOAT64 else self.mask + 1

    @property
    def normal(self) -> int:
        """The smallest normal number, and the distance from any normal number to its double."""
        return 1 << self.precision

    @property
    def infinity(self) -> int:
        return self.mask + 1 - self.normal

    @property
    def top(self) -> int:
        """The largest finite number."""
        return self.infinity - 1

    def specials(self) -> Array:
        """Infinity, then a quiet NaN, the signalling NaN beside infinity and the last NaN, in both signs."""
        return self.signed(self.infinity + np.array([0, self.normal // 2, 1, self.normal - 1]))

    def signed(self, magnitudes: Array) -> Array:
        """Each pattern followed by its negative."""
        return np.stack([magnitudes, magnitudes | self.sign], axis=-1).ravel()

    def ordinals(self, patterns: Array) -> Array:
        """Signed patterns as integers in the order of their values, with +0 at 0 and -0 at -1."""
        sizes = patterns.astype(np.int64) & self.mask
        return np.where(patterns & self.sign, ~sizes, sizes)

    def of_ordinals(self, ordinals: Array) -> Array:
        return np.where(ordinals < 0, ~ordinals | self.sign, ordinals)

    def stored(self, patterns: Array) -> Array:
        return patterns.astype(f"u{self.dtype.itemsize}", copy=False)

    def typed(self, patterns: object) -> Array:
        """The numbers in their own type."""
        return self.stored(np.atleast_1d(np.asarray(patterns))).view(self.dtype)

    def values(self, patterns: object) -> Array:
        """The numbers exactly, as float32 or float64."""
        floats = self.typed(patterns)
        return floats if self.dtype == FLOAT64 else widen(floats)

    def nearest(self, values: object) -> Array:
        """The pattern of a finite number near each magnitude."""
        sizes = np.abs(np.atleast_1d(np.asarray(values, np.float64)))
        rounded = sizes if self.dtype == FLOAT64 else narrow(widen(sizes), self.dtype)
        near: Array = np.minimum(bits_of(rounded).astype(np.int64), self.top)
        return near

    def nearest_signed(self, values: Array) -> Array:
        """The pattern of a finite number near each value."""
        near: Array = self.nearest(values) | np.signbit(values) * self.sign
        return near

    def binades(self) -> Array:
        """Every power of two."""
        subnormal = 1 << np.arange(self.precision, dtype=np.int64)
        return np.concatenate([subnormal, np.arange(self.normal, self.infinity, self.normal)])

    def beside(self, patterns: Array, *offsets: int) -> Array:
        """The finite magnitudes at these distances from each pattern, along a new last axis."""
        near: Array = np.clip(patterns[..., None] + np.array(offsets), 0, self.top)
        return near

    def sticky(self, boundaries: Array) -> Array:
        """Each boundary's round number with one bit added or taken away, along a new last axis."""
        bits = 1 << np.arange(1, self.precision, dtype=np.int64)
        return self.beside(boundaries & ~1, *bits, *-bits)


def first_reaching(
    rank: Callable[[Array], Array], targets: Array, low: int | Array, high: int | Array
) -> Array:
    """For each target, the least pattern from `low` to `high` whose rank reaches it, or `high` + 1."""
    below, above = np.broadcast_arrays(np.full(targets.shape, low - 1), np.asarray(high, np.int64) + 1)
    while (unsettled := above - below > 1).any():
        middle = np.maximum(below + (above - below) // 2, low)
        reached = rank(middle) >= targets
        above = np.where(unsettled & reached, middle, above)
        below = np.where(unsettled & ~reached, middle, below)
    return above


def cast_rank(y: Array, cast: Cast) -> Array:
    """The rounded magnitude code of `y` with no upper limit (§2.2), so that overflow is a boundary too.

    In a table it is the number of codes from that of zero.
    """
    y = np.where(np.isnan(y), np.zeros_like(y), y)
    if cast.format.table:
        distance: Array = np.abs(encode(y, cast).astype(np.int64) - encode(np.zeros(1, y.dtype), cast))
        return distance
    return round_magnitude(y, cast.format, cast.rounding)


def cast_targets(cast: Cast) -> Array:
    """Every magnitude code that a cast can step up to, and the first two that overflow."""
    fmt = cast.format
    return np.arange(int(fmt.has_zero), max(fmt.max_code, fmt.max_negative_magnitude) + 3)


def magnitudes(fmt: Format, beyond: int = 0) -> Array:
    """A format's magnitudes in rising order, and `beyond` more past the largest."""
    if fmt.table:
        sizes = np.union1d(np.abs(fmt.table), [0])
        return np.append(sizes, sizes[-1] * (1 + np.arange(1, beyond + 1) / 4))
    return np.array([fmt.magnitude(code) for code in range(fmt.max_code + 1 + beyond)])


def thin(count: int, limit: int) -> Array:
    """At most `limit` indices spread over `count`, with both ends. A fixed stride would favour one sign."""
    if count <= limit:
        return np.arange(count)
    edges = np.arange(limit + 1) * count // limit
    picks: Array = edges[:-1] + (np.arange(limit) * 0x9E3779B1 >> 16) % np.diff(edges)
    picks[-1] = count - 1
    return picks

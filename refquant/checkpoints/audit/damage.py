"""Telling damage from honest differences, by the rule in docs/checkpoints.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...floats import Array, bits_of, widen
from ...layout import unpack_bits
from ...reference.casts import code_values
from ...reference.trace import Trace
from ...tiling import Region
from ..chunked import Piece
from .candidates import Candidate
from .reading import Reading

# Another order of operations, even in bfloat16, moves a quotient by less than this part of itself.
TOLERANCE = 2.0**-7
# Stray codes, or scales, are damage if they are no more than one in this many. Tuning moves far more.
RARE = 1000
# That is judged only if the recipe is near: no more than one in this many of the other codes differ.
NEAR = 200
# Runs of this many elements are overwritten if their RMS error is this many times the recipe's.
RUN = 32
OVERWRITTEN = 4
# The recipe must reproduce half of the runs, or one in this many if the error is beyond WRONG_CODES too.
INTACT = 10
# Beyond these relative errors, scales do not belong to the recipe's codes, or codes to its scales. The second
# is well above what pruning half of the weights costs, which keeps their scales.
WRONG_SCALES = 0.2
WRONG_CODES = 0.7
# A clipped outlier is stored as more than this part of the largest value, however its block rounds.
CLIPPED = 0.7

_NUDGES = (np.float32(1 - TOLERANCE), np.float32(1 + TOLERANCE))


def count_unusable(reading: Reading, region: Region, x: Array, piece: Piece) -> tuple[int, int]:
    """The NaN, infinite or negative scales, and the codes that are not finite, where the original is."""
    source, recipe = reading.source, reading.packed.recipe
    scale = Trace(recipe, g=np.float32(1), scale=piece.scales)["S"]
    bad_scales = ~np.isfinite(scale) | (scale < 0)
    if bad_scales.any():
        bad_scales &= np.isfinite(source.block_amax(region, x))
    special = ~np.isfinite(code_values(recipe.element))
    codes = 0
    if special.any():
        bad_codes = special[unpack_bits(piece.data, recipe.element.bits, x.shape[-1])]
        codes = int(np.count_nonzero(np.isfinite(widen(x[bad_codes]))))
    return int(np.count_nonzero(bad_scales[source.first_seen(region)])), codes


def _between(value: Array, bounds: list[Array]) -> Array:
    inside: Array = (np.minimum(*bounds) <= value) & (value <= np.maximum(*bounds))
    return inside


def _stray_codes(run: Callable[..., Trace], x: Array, codes: Array, scale: Array, keeps_sign: bool) -> Array:
    """Those of the differing codes that no rounding of x, under the stored scale, would give."""
    table = code_values(run().scheme.element)
    value = table[codes]
    bounds = [table[run(x=x * nudge, S=scale)["codes"]] for nudge in _NUDGES]
    wrong_zero = (value == 0) & (x != 0) & (np.signbit(value) != np.signbit(x)) & keeps_sign
    strays: Array = (~_between(value, bounds) | wrong_zero) & np.isfinite(x)
    return strays


def _clipped(x: Array, values: Array) -> Array:
    """Where an outlier was cut back to about the largest stored value of its sign, as calibration does."""
    above = (values > CLIPPED * values.max(initial=0)) & (values < x)
    below = (values < CLIPPED * values.min(initial=0)) & (values > x)
    clipped: Array = above | below
    return clipped


def _any_in_run(flags: Array) -> Array:
    found: Array = np.logical_or.reduceat(flags.reshape(-1), np.arange(0, flags.size, RUN))
    return found


def _run_noise(x: Array, values: Array, clipped: Array) -> Array:
    squares = np.square(np.subtract(values, x, dtype=np.float64)).reshape(-1)
    squares[~np.isfinite(squares) | clipped.reshape(-1)] = 0
    noise: Array = np.add.reduceat(squares, np.arange(0, squares.size, RUN))
    return noise


@dataclass
class Differences:
    """What sets a stored tensor apart from the nearest recipe's."""

    reading: Reading
    nearest: Candidate
    stray_codes: int = 0
    stray_scales: int = 0
    runs: int = 0  # those that the recipe does not make all zero
    intact_runs: int = 0
    stored_noise: float = 0.0  # in the runs that differ
    recipe_noise: float = 0.0
    signal: float = 0.0
    all_zero: bool = True

    def _add_strays(self, region: Region, x: Array, stored: Piece, made: Piece, clipped: Array) -> None:
        source, job = self.reading.source, self.nearest.job
        run, element = partial(source.trace, job), job.recipe.element
        codes = unpack_bits(stored.data, element.bits, x.shape[-1])
        where = np.nonzero(codes != unpack_bits(made.data, element.bits, x.shape[-1]))
        blocks = tuple(
            (i + s.start) // b - s.start // b for i, s, b in zip(where, region, job.block, strict=True)
        )
        scale = run(scale=stored.scales)["S"]
        keeps_sign = element.has_negative_zero and bool((codes == element.sign_bit).any())
        strays = _stray_codes(run, x[where], codes[where], scale[blocks], keeps_sign)
        self.stray_codes += int(np.count_nonzero(strays & ~clipped[where]))

        # A block that was rounded anew for another scale is a choice. One that kept its codes was hit later.
        a = source.block_amax(region, x)
        stray = (bits_of(stored.scales) != bits_of(made.scales)) & (a > 0) & np.isfinite(a)
        stray[blocks] = False
        stray &= ~_between(scale, [run(a=a * nudge)["S"] for nudge in _NUDGES])
        self.stray_scales += int(np.count_nonzero(stray[source.first_seen(region)]))

    def add(self, region: Region, original: Array) -> None:
        reading, source, job = self.reading, self.reading.source, self.nearest.job
        stored, made = reading.repaired(reading.stored(region)), source.quantize(job, region, original)
        x = widen(original)
        # Both are decoded alike, so that only codes and scales set them apart.
        stored = stored._replace(global_scale=made.global_scale, amax=made.amax)
        theirs, ours = (
            source.values(source.as_tensor(job.recipe, region, piece)) for piece in (stored, made)
        )
        clipped = _clipped(x, theirs)
        self._add_strays(region, x, stored, made, clipped)
        differing, occupied = _any_in_run(bits_of(theirs) != bits_of(ours)), _any_in_run(ours != 0)
        self.runs += int(np.count_nonzero(occupied))
        self.intact_runs += int(np.count_nonzero(occupied & ~differing))
        self.signal += float(np.square(x[np.isfinite(x)], dtype=np.float64).sum())
        self.all_zero &= not theirs.any()
        self.stored_noise += float(_run_noise(x, theirs, clipped)[differing].sum())
        self.recipe_noise += float(_run_noise(x, ours, clipped)[differing].sum())

    def _has_isolated_strays(self) -> bool:
        size = self.reading.source.tensor.size
        rare_codes = self.stray_codes <= max(size // RARE, 2)
        rare_scales = self.stray_scales <= max(self.reading.packed.scales.size // RARE, 1)
        near = self.nearest.codes - self.stray_codes <= size // NEAR
        return self.stray_codes + self.stray_scales > 0 and rare_codes and rare_scales and near

    def _error_is_above(self, relative: float, times_the_recipes: float) -> bool:
        return self.stored_noise > max(relative**2 * self.signal, times_the_recipes**2 * self.recipe_noise)

    def _is_partly_overwritten(self) -> bool:
        if 2 * self.intact_runs >= max(self.runs, 1):
            return self._error_is_above(0, OVERWRITTEN)
        return INTACT * self.intact_runs > self.runs and self._error_is_above(WRONG_CODES, 2)

    def verdict(self) -> str | None:
        packed, nearest = self.reading.packed, self.nearest
        if self._has_isolated_strays():
            return "isolated values that no rounding gives"
        if self.all_zero and self.runs:
            return "it decodes to nothing but zeros"
        if self._is_partly_overwritten():
            return "part of it is overwritten"
        same_codes = nearest.codes <= self.reading.source.tensor.size // NEAR
        # Rescaling whole rows, as AWQ does, keeps the codes if the scales are floats.
        if same_codes and not packed.scales.is_float and self._error_is_above(WRONG_SCALES, 2):
            return "the scales do not belong to the codes: they may be swizzled, or have another bias"
        if nearest.scales <= packed.scales.size // NEAR and self._error_is_above(WRONG_CODES, 2):
            return "the codes do not belong to the scales: they may be overwritten, or in another order"
        return None


def find_damage(reading: Reading, nearest: Candidate) -> str | None:
    """What is wrong with a tensor that `nearest` does not reproduce, or None if it is just different."""
    differences = Differences(reading, nearest)
    for region, x in reading.source.chunks(reading.source.limit // 8 or 1):  # its temporaries are wide
        differences.add(region, x)
    return differences.verdict()

"""Telling damage from honest differences, by the rule in docs/audit.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...floats import Array, bits_of, widen
from ...layout import unpack_bits
from ...quantized import Job
from ...recipes import Recipe
from ...recipes.checks import STATISTICS
from ...recipes.expressions import functions, names_in, parse
from ...reference.casts import code_values
from ...reference.trace import Trace
from ...tiling import Region
from ..chunked import Piece, statistics_of, takes_zero_points
from ..statistics import transformed
from .candidates import NEAR, TOLERANCE, Candidate, differing, is_usable_global
from .reading import Reading

# Stray codes, scales or zero points are damage if they are no more than one in this many, and the recipe is
# otherwise near. Tuning moves far more.
RARE = 1000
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


def count_unusable(reading: Reading, region: Region, x: Array, piece: Piece) -> dict[str, int]:
    """How many stored values of each kind no recipe would give to an original that is finite there."""
    source, recipe, valid = reading.source, reading.packed.recipe, reading.in_range(piece)
    run = Trace(recipe, g=np.float32(1), scale=valid.scales, zero_point=valid.zero_points)

    def count_blocks(bad: Array) -> int:
        if bad.any():
            bad = bad & np.isfinite(source.block_amax(region, x, reading.transform))
        return int(np.count_nonzero(bad[source.first_seen(region)]))

    def count_out_of_range(stored: Array, masked: Array) -> int:
        return int(np.count_nonzero(differing(stored, masked)[source.first_seen(region)]))

    if recipe.has_signed_scales:
        counts = {"NaN or infinite scales": count_blocks(~np.isfinite(run["S"]))}
    else:
        counts = {"NaN, infinite or negative scales": count_blocks(~np.isfinite(run["S"]) | (run["S"] < 0))}
    counts["scales outside their format"] = count_out_of_range(piece.scales, valid.scales)
    if piece.zero_points is not None and valid.zero_points is not None:
        counts["NaN or infinite zero points"] = count_blocks(~np.isfinite(run["z"]))
        counts["zero points outside their format"] = count_out_of_range(piece.zero_points, valid.zero_points)
    if recipe.has_row_global and region[-1].start == 0:
        bad_rows = ~is_usable_global(piece.global_scale)
        counts["global scales that are not finite and positive"] = int(np.count_nonzero(bad_rows))
    special = ~np.isfinite(code_values(recipe.element))
    if special.any():
        bad_codes = special[unpack_bits(piece.data, recipe.element.bits, x.shape[-1])]
        inputs = transformed(x, reading.transform)[bad_codes] if bad_codes.any() else x[bad_codes]
        counts["NaN or infinite codes"] = int(np.count_nonzero(np.isfinite(widen(inputs))))
    return counts


def _between(value: Array, bounds: list[Array]) -> Array:
    inside: Array = (np.minimum(*bounds) <= value) & (value <= np.maximum(*bounds))
    return inside


def _zero_has_sign_of_x(recipe: Recipe) -> bool:
    """Whether the recipe only multiplies x by something positive, and has both zeros."""
    has_sum = functions(parse(recipe.element_input)) & {"+", "-"}
    uses_signs = names_in(recipe.element_input) & {"lo", "hi", "m", "L"} or recipe.has_signed_scales
    return recipe.element.has_negative_zero and not (has_sum or uses_signs or recipe.zero_point)


def _stray_codes(run: Callable[..., Trace], x: Array, a: Array, codes: Array, keeps_sign: bool) -> Array:
    """Those of the differing codes that no rounding of x would give, under the stages that `run` has."""
    recipe = run().scheme
    table, names = code_values(recipe.element), names_in(recipe.element_input)
    value, moved = table[codes], [x * nudge for nudge in _NUDGES]
    if names & {"lo", "hi", "m"} or (recipe.zero_point_format and "z" in names):
        # x is measured from a point in its block, whose own rounding counts too.
        moved = [x + (nudge - 1) * (np.abs(x) + a) for nudge in _NUDGES]
    bounds = [table[run(x=near)["codes"]] for near in moved]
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
    stray_zero_points: int = 0
    runs: int = 0  # those that the recipe does not make all zero
    intact_runs: int = 0
    stored_noise: float = 0.0  # in the runs that differ
    recipe_noise: float = 0.0
    signal: float = 0.0
    all_zero: bool = True

    def _add_stray_codes(
        self, region: Region, x: Array, stored: Piece, made: Piece, blocks: Trace, clipped: Array
    ) -> Array:
        """Returns which blocks kept the recipe's codes."""
        source, recipe = self.reading.source, self.nearest.job.recipe
        codes = unpack_bits(stored.data, recipe.element.bits, x.shape[-1])
        where = np.nonzero(codes != unpack_bits(made.data, recipe.element.bits, x.shape[-1]))
        index = tuple(
            (i + s.start) // b - s.start // b for i, s, b in zip(where, region, source.block, strict=True)
        )

        def each(values: Any) -> Any:
            """A value of the tensor, of each row or of each block, for each code that differs."""
            return np.broadcast_to(values, stored.scales.shape)[index] if np.ndim(values) else values

        known = {name: each(blocks[name]) for name in (*statistics_of(recipe), "A", "g")}
        run = partial(source.trace, Job(recipe, source.block, known.pop("A"), known.pop("g")), **known)
        run = partial(run, scale=each(stored.scales), zero_point=each(stored.zero_points))
        names, rescaled = names_in(recipe.element_input), each(differing(stored.scales, made.scales))
        if "t" in names:  # as in §3.11, it stands for a scale that is not the recipe's
            run = partial(run, t=np.where(rescaled, run()["S"], each(blocks["t"])))
        keeps_sign = _zero_has_sign_of_x(recipe) and bool((codes == recipe.element.sign_bit).any())
        strays = _stray_codes(run, x[where], known["a"], codes[where], keeps_sign) & ~clipped[where]
        if names & set(STATISTICS):  # the recipe cannot say how to round for another scale or zero point
            strays &= ~rescaled
            if made.zero_points is not None and stored.zero_points is not None:
                strays &= ~each(differing(stored.zero_points, made.zero_points))
        self.stray_codes += int(np.count_nonzero(strays))
        kept = np.ones(stored.scales.shape, bool)
        kept[index] = False
        return kept

    def _add_stray_blocks(
        self, region: Region, stored: Piece, made: Piece, blocks: Trace, kept: Array
    ) -> None:
        """A block rounded anew for another scale is a choice. One that kept its codes was hit later."""
        source, recipe = self.reading.source, self.nearest.job.recipe
        run = partial(source.trace, Job(recipe, source.block, blocks["A"], blocks["g"]))
        theirs, counted = run(scale=stored.scales, zero_point=stored.zero_points), source.first_seen(region)
        choice = blocks["choice"] if recipe.error else None
        nudged = [
            run(choice=choice, **{name: blocks[name] * nudge for name in statistics_of(recipe)})
            for nudge in _NUDGES
        ]
        kept = kept & np.isfinite(blocks["a"])
        stray = kept & (blocks["a"] > 0) & differing(stored.scales, made.scales)
        stray &= ~_between(theirs["S"], [near["S"] for near in nudged])
        self.stray_scales += int(np.count_nonzero(stray[counted]))
        if made.zero_points is not None and stored.zero_points is not None:
            stray = kept & differing(stored.zero_points, made.zero_points)
            if recipe.zero_point_format:
                stray &= ~_between(theirs["z"], [near["z"] for near in nudged])
            elif not takes_zero_points(recipe):  # another order of operations may round it the other way
                stray &= abs(stored.zero_points.astype(int) - made.zero_points) > 1
            self.stray_zero_points += int(np.count_nonzero(stray[counted]))

    def add(self, region: Region, original: Array) -> None:
        reading, source = self.reading, self.reading.source
        stored = reading.repaired(reading.stored(region))
        job = self.nearest.job_for(stored)
        made, blocks = source.quantize(job, region, original), source.block_trace(job, region, original)
        x = widen(transformed(original, job.recipe.transform))
        # Both are decoded alike, so that only codes, scales and zero points set them apart.
        stored = stored._replace(global_scale=made.global_scale, amax=made.amax)
        theirs, ours = (
            source.values(source.as_tensor(job.recipe, region, piece)) for piece in (stored, made)
        )
        clipped = _clipped(x, theirs)
        kept = self._add_stray_codes(region, x, stored, made, blocks, clipped)
        self._add_stray_blocks(region, stored, made, blocks, kept)
        changed, occupied = _any_in_run(bits_of(theirs) != bits_of(ours)), _any_in_run(ours != 0)
        self.runs += int(np.count_nonzero(occupied))
        self.intact_runs += int(np.count_nonzero(occupied & ~changed))
        self.signal += float(np.square(x[np.isfinite(x)], dtype=np.float64).sum())
        self.all_zero &= not theirs.any()
        self.stored_noise += float(_run_noise(x, theirs, clipped)[changed].sum())
        self.recipe_noise += float(_run_noise(x, ours, clipped)[changed].sum())

    def _has_isolated_strays(self) -> bool:
        size = self.reading.source.tensor.size
        rare_codes = self.stray_codes <= max(size // RARE, 2)
        in_blocks = self.stray_scales, self.stray_zero_points
        rare_blocks = max(in_blocks) <= max(self.reading.packed.scales.size // RARE, 1)
        near = self.nearest.codes - self.stray_codes <= size // NEAR
        return self.stray_codes + sum(in_blocks) > 0 and rare_codes and rare_blocks and near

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
        if self.stray_zero_points and not nearest.codes + nearest.scales and self._error_is_above(0, 2):
            return "the zero points do not belong to the codes"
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

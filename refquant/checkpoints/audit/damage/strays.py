"""A few wrong codes, scales or zero points in a tensor that a recipe otherwise reproduces."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ....floats import Array, widen
from ....layout import unpack_bits
from ....quantized import Job
from ....recipes import Recipe
from ....recipes.checks import STATISTICS
from ....recipes.expressions import functions, names_in, parse
from ....reference.casts import code_values
from ....reference.trace import Trace
from ....tiling import Region
from ...chunked import Piece, statistics_of, takes_zero_points
from ...statistics import transformed
from ..candidates import NEAR, TOLERANCE, Candidate, differing
from ..reading import Reading
from .fitting import CLIPPED

# Strays are isolated if they are no more than one in this many. Tuning moves far more.
RARE = 1000
# Fewer weights than this do not show that the rest were left as they were.
_FEW = 8

_NUDGES = (np.float32(1 - TOLERANCE), np.float32(1 + TOLERANCE))


def _between(value: Array, bounds: list[Array]) -> Array:
    inside: Array = (np.minimum(*bounds) <= value) & (value <= np.maximum(*bounds))
    return inside


def _zero_has_sign_of_x(recipe: Recipe) -> bool:
    """Whether the recipe only multiplies x by something positive, and has both zeros."""
    has_sum = functions(parse(recipe.element_input)) & {"+", "-"}
    uses_signs = names_in(recipe.element_input) & {"lo", "hi", "m", "L"} or recipe.has_signed_scales
    return recipe.element.has_negative_zero and not (has_sum or uses_signs or recipe.zero_point)


def _stray_codes(
    run: Callable[..., Trace], x: Array, a: Array, codes: Array, keeps_sign: bool, by_amax: bool = False
) -> Array:
    """Those of the differing codes that no rounding of x would give, under the stages that `run` has."""
    recipe = run().scheme
    table, names = code_values(recipe.element), names_in(recipe.element_input)
    value, moved = table[codes], [x * nudge for nudge in _NUDGES]
    if by_amax or names & {"lo", "hi", "m"} or (recipe.zero_point_format and "z" in names):
        # x is measured from a point in its block, whose own rounding counts too.
        moved = [x + (nudge - 1) * (np.abs(x) + a) for nudge in _NUDGES]
    bounds = [table[run(x=near)["codes"]] for near in moved]
    wrong_zero = (value == 0) & (x != 0) & (np.signbit(value) != np.signbit(x)) & keeps_sign
    strays: Array = (~_between(value, bounds) | wrong_zero) & np.isfinite(x)
    return strays


def _clipped(x: Array, values: Array, axis: int | None) -> Array:
    """Where an outlier was cut back to about the largest stored value of its sign, as calibration does."""
    above = (values > CLIPPED * values.max(axis, initial=0, keepdims=True)) & (values < x)
    below = (values < CLIPPED * values.min(axis, initial=0, keepdims=True)) & (values > x)
    clipped: Array = above | below
    return clipped


@dataclass
class _Strays:
    """The stored values that no order of operations would give."""

    reading: Reading
    nearest: Candidate
    stray_columns: Counter[int] = field(default_factory=Counter)  # the codes, by their column
    changed_columns: Counter[int] = field(default_factory=Counter)  # all that differ from the recipe's
    stray_scales: int = 0
    stray_zero_points: int = 0
    rounded_anew: int = 0  # blocks with another scale and other codes
    weights: int = 0  # those of the original that are not 0

    def _add_stray_codes(
        self, region: Region, x: Array, stored: Piece, made: Piece, blocks: Trace, values: Array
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
        clipped = _clipped(x, values, -1 if self.nearest.codes > 1 else None)  # by rows, or as a whole
        strays = _stray_codes(run, x[where], known["a"], codes[where], keeps_sign) & ~clipped[where]
        if names & set(STATISTICS):  # the recipe cannot say how to round for another scale or zero point
            strays &= ~rescaled
            if made.zero_points is not None and stored.zero_points is not None:
                strays &= ~each(differing(stored.zero_points, made.zero_points))
        # Pruning takes the smallest weights.
        zero = values == 0
        strays &= ~zero[where] | (
            np.abs(x[where]) > np.abs(x[~zero]).min(initial=0 if zero.all() else np.inf)
        )
        if self.nearest.codes > 2:  # the faintest tuning moves small weights by much of their own size
            strays &= _stray_codes(run, x[where], known["a"], codes[where], keeps_sign=False, by_amax=True)
        columns = where[-1] + region[-1].start
        self.stray_columns.update(columns[strays].tolist())
        self.changed_columns.update(columns.tolist())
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
        self.rounded_anew += int(np.count_nonzero((~kept & differing(stored.scales, made.scales))[counted]))
        if made.zero_points is not None and stored.zero_points is not None:
            stray = kept & differing(stored.zero_points, made.zero_points)
            if recipe.zero_point_format:
                stray &= ~_between(theirs["z"], [near["z"] for near in nudged])
            elif not takes_zero_points(recipe):  # another order of operations may round it the other way
                stray &= abs(stored.zero_points.astype(int) - made.zero_points) > 1
            self.stray_zero_points += int(np.count_nonzero(stray[counted]))

    def add(self, region: Region, original: Array) -> None:
        reading, source = self.reading, self.reading.source
        self.weights += int(np.count_nonzero(original)) if self.weights < _FEW else 0
        stored = reading.repaired(reading.stored(region))
        job = self.nearest.job_for(stored)
        made = source.quantize(job, region, original)
        pairs = (made.data, stored.data), (made.scales, stored.scales), (made.zero_points, stored.zero_points)
        if not any(a is not None and b is not None and differing(a, b).any() for a, b in pairs):
            return
        x, blocks = (
            widen(transformed(original, job.recipe.transform)),
            source.block_trace(job, region, original),
        )
        stored = stored._replace(global_scale=made.global_scale, amax=made.amax)
        values = source.values(source.as_tensor(job.recipe, region, stored))
        kept = self._add_stray_codes(region, x, stored, made, blocks, values)
        self._add_stray_blocks(region, stored, made, blocks, kept)


def has_isolated_strays(reading: Reading, nearest: Candidate) -> bool:
    """Whether the tensor is the recipe's but for a few values that no rounding gives."""
    size, blocks = reading.source.tensor.size, reading.packed.scales.size
    most_codes, most_blocks = max(size // RARE, 2), max(blocks // RARE, 1)
    if nearest.codes > size // NEAR + most_codes:
        return False
    found = _Strays(reading, nearest)
    for region, x in reading.source.chunks(reading.source.limit // 8 or 1):  # its temporaries are wide
        found.add(region, x)
    codes, in_blocks = found.stray_columns.total(), (found.stray_scales, found.stray_zero_points)
    if codes > most_codes or max(in_blocks) > most_blocks or nearest.codes - codes > size // NEAR:
        return False
    if 0 < found.weights < min(_FEW, size):
        return False
    # A column in which several codes differ may have been rescaled, and with it the scales of its blocks.
    several = 2 + 8 * (nearest.codes - codes) // reading.packed.shape[-1]
    alone = sum(n for column, n in found.stray_columns.items() if found.changed_columns[column] < several)
    if 2 * alone < codes:
        return False
    return alone + found.stray_zero_points > 0 or found.stray_scales > found.rounded_anew

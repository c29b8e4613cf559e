"""Where a scheme's results change. They are found by bisection on the reference, so any scheme has them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ..floats import FLOAT16, FLOAT32, INFINITY, Array, DType, bits_of
from ..formats import Cast
from ..recipes import Recipe
from ..reference.blocks import Steps
from ..reference.casts import decode, encode
from ..reference.trace import Trace
from .draws import Draws
from .frames import Frames
from .patterns import Patterns, cast_rank, cast_targets, first_reaching

_FLOAT16_RANGE = bits_of(np.array([2.0**-26, 2.0**16], np.float32))


def cast_boundaries(cast: Cast, grid: Patterns, sign: int = 0) -> Array:
    """The first magnitude of each rounded code, for inputs of this sign."""
    found = first_reaching(lambda p: cast_rank(grid.values(p | sign), cast), cast_targets(cast), 0, grid.top)
    return np.unique(found[found <= grid.top])


def odd_part(value: float) -> int:
    """`value` without its factors of two."""
    numerator = value.as_integer_ratio()[0]
    return numerator // (numerator & -numerator)


@dataclass(frozen=True)
class Boundaries:
    """A recipe for elements up to the pattern `ceiling`, which is also A unless `amax` is given."""

    recipe: Recipe
    grid: Patterns
    ceiling: int
    amax: int | None = None

    @cached_property
    def _tensor(self) -> Trace:
        amax = self.grid.typed(self.ceiling if self.amax is None else self.amax)
        return Trace(self.recipe, amax, x=self.grid.values(bits_of(amax)))

    def trace(self, **given: Any) -> Trace:
        """The trace in this tensor, from the stages `given` on."""
        return Trace(self.recipe, self._tensor.input, A=self._tensor["A"], g=self._tensor["g"], **given)

    def at(self, amax: Array) -> Trace:
        """The trace of the blocks from -amax to amax, under a search's first candidate."""
        a = self.grid.values(amax)
        return self.trace(a=a, lo=-a, hi=a, m=-a, choice=np.uint8(0))

    def frames(self, ends: Array, candidate: int = 0) -> Frames:
        """The blocks that lie between each two signed patterns, under one candidate of a search."""
        return Frames(self.grid, ends, self.trace(x=self.grid.values(ends), choice=np.uint8(candidate)))

    def scales(self, amax: Array) -> Array:
        """The bits of the scale for each amax pattern."""
        return bits_of(self.at(amax)["scale"]).astype(np.int64)

    def scale_values(self, amax: Array) -> Array:
        """S for each amax pattern."""
        return np.asarray(self.at(amax)["S"])

    def _size_of_t(self, amax: Array) -> Array:
        return bits_of(np.abs(self.at(amax)["t"]))

    @cached_property
    def steps(self) -> Steps:
        return self._tensor.steps

    @cached_property
    def scale_steps(self) -> Array:
        """The first amax of each scale. Of scales that are floats, those that are powers of two."""
        cast = self.recipe.scale_cast
        if cast is None:
            powers = np.concatenate([1 << np.arange(23), np.arange(2**23, INFINITY, 2**23)])
            if self.recipe.scale_dtype(self.grid.dtype) == FLOAT16:  # past its range, all are alike
                powers = powers[(powers >= _FLOAT16_RANGE[0]) & (powers <= _FLOAT16_RANGE[1])]
            rank = self.scales if self.recipe.format_version == 1 else self._size_of_t
            found = first_reaching(rank, powers, 1, self.ceiling)
        else:
            found = first_reaching(
                lambda p: cast_rank(self.at(p)["t"], cast), cast_targets(cast), 1, self.ceiling
            )
        # A stand-in for a zero scale breaks the order at the low end, so that step is found apart.
        lowest = self.scales(np.array([1]))
        first = first_reaching(lambda p: self.scales(p) != lowest, np.array([1]), 1, self.ceiling)
        found = np.union1d(found, first)
        return found[(found > 1) & (found <= self.ceiling)]

    @cached_property
    def tops(self) -> Array:
        """The last amax of each scale, which leaves the elements the most room."""
        if self.recipe.scale_cast is None:
            return np.union1d(self.scale_steps, [self.ceiling])
        return np.union1d(self.scale_steps - 1, [self.ceiling])

    @cached_property
    def ordinary_amax(self) -> Array:
        """One of `tops` that gives a scale of about 1, in an array."""
        usual = self.grid.nearest(self.recipe.element.max)[0]
        return self.tops[[min(int(np.searchsorted(self.tops, usual)), len(self.tops) - 1)]]

    def element_steps(self, amax: Array, sign: int = 0) -> Array:
        """For each amax, the first magnitude of each element code; above the amax if it has none."""
        cast, scale = self.recipe.element_cast, self.scale_values(amax)[:, None]
        return first_reaching(
            lambda p: cast_rank(self.steps.element_input(self.grid.values(p | sign), scale), cast),
            cast_targets(cast),
            0,
            amax[:, None],
        )

    def code_values(self, amax: Array) -> Array:
        """For each amax, the magnitude that each element code stands for."""
        fmt = self.recipe.element
        codes = np.arange(fmt.max_code + 1, dtype=np.uint8)
        values = self.steps.values(codes, self.scale_values(amax)[:, None])
        return self.grid.nearest(np.where(np.isnan(values), 0, values))


# The parts of one tensor share their bisections.
find_boundaries = lru_cache(maxsize=8)(Boundaries)


def _unit_amax(recipe: Recipe, grid: Patterns) -> int:
    """The pattern of an A that gives g = 1, or comes nearest."""

    def g(patterns: Array) -> Array:
        found = Steps(recipe, grid.dtype, amax=grid.values(patterns)).g
        return np.broadcast_to(found, patterns.shape)

    usual = grid.nearest(recipe.element.max * (recipe.narrow_scale.max if recipe.narrow_scale else 1))
    if abs(g(usual)[0] - 1) < 2**-6:
        return int(usual[0])
    ends = grid.nearest([2.0**-14, 2.0**60])
    direction = 1 if g(ends)[0] <= g(ends)[1] else -1
    return int(first_reaching(lambda p: direction * g(p), np.array([direction]), ends[0], ends[1] - 1)[0])


def tensor_amaxes(recipe: Recipe, grid: Patterns, smoke: bool) -> dict[str, int]:
    """The pattern of A in each tensor that a recipe with a global scale is tried in, by name."""
    unit = _unit_amax(recipe, grid)
    value = float(grid.values(unit)[0])
    # Real arithmetic has exact ties where A shares factors with the largest scale and element.
    shared = odd_part(recipe.narrow_scale.max if recipe.narrow_scale else 1.0)
    awkward = [value * k / 2**14 for k in (3, 5, 7, 11)] + [shared * k / 16 for k in (5, 11, 13, 17, 19, 31)]
    rough = grid.nearest(2.0**-6) + Draws("tensor amax").below(12 * grid.normal, 4)
    tiny = [1, grid.normal, *grid.nearest([2.0**-120, 1.3 * 2.0**-112, 1.7 * 2.0**-100])]
    groups: dict[str, Iterable[int]] = {
        "power": grid.nearest([value / 2**12, value * 8]),
        "awkward": [*grid.nearest(awkward), *rough, *grid.nearest([1, 5, 2.0**-5])],
        "tiny": np.unique([pattern for pattern in tiny if pattern]),
        "huge": np.unique([grid.top, *grid.nearest(1.1 * 2.0**110)]),
    }
    if smoke:
        groups = {"awkward": grid.nearest(awkward)[[0, 5]], "tiny": [grid.normal], "huge": [grid.top]}
    named = {f"{kind}{i}": max(int(p), 1) for kind, group in groups.items() for i, p in enumerate(group)}
    return {"unit": unit} | named


def scale_ends(recipe: Recipe, dtype: DType = FLOAT32) -> tuple[np.float32, np.float32]:
    """The largest S that counts as the scale's floor (code 00, or subnormal), and the largest S of all."""
    cast = recipe.scale_cast
    if cast is None:
        stored = Patterns(recipe.scale_dtype(dtype))
        floor, ceiling = stored.values([stored.normal - 1, stored.top])
        return floor, ceiling
    normal = encode(np.array([2.0**cast.format.emin]), cast)
    floor = decode(normal - cast.format.has_zero, cast.format)[0]
    return floor, np.float32(cast.format.max)

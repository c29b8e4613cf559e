"""The recipes that could have made a stored tensor, each with the global scale that it would have used."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ...diagnosis.naming import known_recipes
from ...floats import FLOAT32
from ...quantized import Job
from ...recipes import Recipe
from ...reference.blocks import Steps
from ...tiling import Shape, place_block
from ..chunked import Chunked
from ..layouts import Packed

# A reciprocal, or the reciprocal of one, lies this close to the exact value.
_RECIPROCAL = 2.0**-22


class Origin(enum.IntEnum):
    """Where the stored global scale comes from, the best explanation first."""

    AMAX = 0  # the amax of this tensor or of those fused with it; also where there is no global scale
    GIVEN = 1  # unknown, and the codes were made with it
    WRONG = 2  # unknown, and the codes were made with the one that this tensor's amax gives


@dataclass
class Candidate:
    """A recipe under test, and how much of the stored tensor it has failed to reproduce so far."""

    job: Job
    origin: Origin = Origin.AMAX
    notes: tuple[str, ...] = ()
    codes: int = 0
    scales: int = 0
    first: Shape | None = None  # the index of the first code that differs

    @property
    def differences(self) -> int:
        return self.codes + self.scales + (self.origin is Origin.WRONG)


def fits(recipe: Recipe, packed: Packed) -> bool:
    """Whether a recipe gives arrays of the stored formats and shapes."""
    stored, shape = packed.recipe, packed.shape
    if recipe == stored:  # it may have been given another axis or block
        return True
    if (recipe.element, recipe.narrow_scale) != (stored.element, stored.scale_format):
        return False
    if len(recipe.block) > len(shape):
        return False
    block = place_block(recipe.block, shape)
    return list(map(min, block, shape)) == list(map(min, packed.block, shape))


def recipes_to_try(packed: Packed, layout: str, asked: Recipe | None) -> list[Recipe]:
    """The recipe asked for, then the file's own, then the catalog with the layout's library first."""
    named = [asked] if asked else []
    named += [packed.recipe] if layout == "refquant" else []
    return known_recipes(lambda recipe: fits(recipe, packed), named, layout)


@lru_cache(maxsize=256)
def _divides(recipe: Recipe) -> bool:
    """Whether a larger g decodes to a smaller value."""
    if not recipe.global_scale:
        return False
    one = np.ones(1, np.float32)
    small, large = (
        Steps(recipe, FLOAT32, g).value(recipe.decode, q=one, S=one) for g in (one[0], 2 * one[0])
    )
    return bool(large[0] < small[0])


@dataclass(frozen=True)
class Globals:
    """The stored global scale, and the tensors that may explain it."""

    packed: Packed
    source: Chunked
    fused: Sequence[Chunked]  # the neighbours that store the same global scale
    inverted: bool

    @property
    def stored(self) -> np.float32:
        return np.float32(1) if self.packed.global_scale is None else self.packed.global_scale

    def _amaxes(self) -> Iterator[tuple[np.float32, tuple[str, ...]]]:
        yield self.source.amax, ()
        if self.fused:
            largest = max(self.fused, key=lambda other: other.amax)
            if largest.amax > self.source.amax:
                yield largest.amax, (f"global scale shared with {largest.tensor.name}",)
        if self.packed.amax is not None and 0 <= self.packed.amax < np.inf:
            yield self.packed.amax, (f"global scale from a given amax, {self.packed.amax}",)

    def is_reciprocal(self, recipe: Recipe) -> bool:
        """Whether the file holds 1 / g, for the recipe's own g."""
        return (_divides(recipe) != _divides(self.packed.recipe)) != self.inverted

    def stored_for(self, recipe: Recipe) -> np.float32:
        """The stored global scale in the recipe's sense."""
        return 1 / self.stored if self.is_reciprocal(recipe) else self.stored

    def candidates(self, recipes: Sequence[Recipe]) -> list[Candidate]:
        """The neighbours are read only if the tensor's own amax explains nothing."""
        alone = replace(self, fused=())
        found = [candidate for recipe in recipes for candidate in alone._candidates(recipe)]
        if not self.fused or any(candidate.origin is Origin.AMAX for candidate in found):
            return found
        return [candidate for recipe in recipes for candidate in self._candidates(recipe)]

    def _candidates(self, recipe: Recipe) -> list[Candidate]:
        block = self.packed.block
        if not recipe.global_scale:
            return [Candidate(Job(recipe, block), Origin.AMAX if self.stored == 1 else Origin.WRONG)]
        g, reciprocal = self.stored_for(recipe), self.is_reciprocal(recipe)
        form: tuple[str, ...] = ()
        if reciprocal and not self.inverted:
            form = ("global scale stored as the reciprocal of the recipe's",)
        for amax, notes in self._amaxes():
            job = Job(recipe, block, amax)
            own = float(self.source.trace(job)["g"])
            if abs(own - float(g)) <= (own * _RECIPROCAL if reciprocal else 0):
                return [Candidate(job, Origin.AMAX, form + notes)]
        found = [Candidate(Job(recipe, block, amax), Origin.WRONG) for amax, _ in self._amaxes()]
        if 0 < g < np.inf and self.packed.global_scale is not None:
            notes = (*form, "global scale taken as stored: the recipe does not get it from the amax")
            found.append(Candidate(Job(recipe, block, None, g), Origin.GIVEN, notes))
        return found

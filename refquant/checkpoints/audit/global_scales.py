"""Where a stored global scale comes from, for a tensor or for each row, and what is wrong with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...quantized import Job
from ...recipes import Recipe
from ...recipes.expressions import names_in
from ..chunked import Chunked
from ..layouts import Packed
from .candidates import TOLERANCE, Candidate, Origin, divides

# A reciprocal, or the reciprocal of one, lies this close to the exact value.
_RECIPROCAL = 2.0**-22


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

    def _amaxes(self, signs: str | None) -> Iterator[tuple[np.float32, tuple[str, ...]]]:
        yield self.source.amax(signs), ()
        divided = (f for f in self.fused if f.tensor.shape and f.tensor.shape[-1] % len(signs or "+") == 0)
        largest = max(divided, key=lambda other: other.amax(signs), default=self.source)
        if largest.amax(signs) > self.source.amax(signs):
            yield largest.amax(signs), (f"global scale shared with {largest.tensor.name}",)
        if self.packed.amax is not None and 0 <= self.packed.amax < np.inf:
            yield self.packed.amax, (f"global scale from a given amax, {self.packed.amax}",)

    def _is_reciprocal(self, recipe: Recipe) -> bool:
        """Whether the file holds 1 / g, for the recipe's own g."""
        return (divides(recipe) != divides(self.packed.recipe)) != self.inverted

    def _stored_for(self, recipe: Recipe) -> np.float32:
        """The stored global scale in the recipe's sense."""
        return 1 / self.stored if self._is_reciprocal(recipe) else self.stored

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
        g, reciprocal = self._stored_for(recipe), self._is_reciprocal(recipe)
        form: tuple[str, ...] = ()
        if reciprocal and not self.inverted:
            form = ("global scale stored as the reciprocal of the recipe's",)
        found = []
        for amax, notes in self._amaxes(recipe.transform):
            job = Job(recipe, block, amax)
            own = float(self.source.trace(job)["g"])
            if abs(own - float(g)) <= (own * _RECIPROCAL if reciprocal else 0):
                return [Candidate(job, Origin.AMAX, form + notes)]
            found.append(Candidate(job, Origin.WRONG))
        if 0 < g < np.inf and self.packed.global_scale is not None:
            notes = (*form, "global scale taken as stored: the recipe does not get it from the amax")
            found.append(Candidate(Job(recipe, block, None, g), Origin.GIVEN, notes))
        return found

    def _amax_fault(self, best: Candidate) -> str | None:
        """A stored A matters where decoding uses it."""
        stored, amax = self.packed.amax, best.job.amax
        if stored is None or amax is None or "A" not in names_in(self.packed.recipe.decode):
            return None
        if abs(float(stored) - float(amax)) <= float(amax) * TOLERANCE:
            return None
        if self.source.trace(Job(self.packed.recipe, self.packed.block, stored))["g"] == self.stored:
            return None  # several values of A give one g
        return f"the amax is {stored:.6g}, but the codes were made with {amax:.6g}"

    def fault(self, best: Candidate | None) -> str | None:
        """What is wrong with the global scale, given the nearest candidate."""
        if not 0 < self.stored < np.inf:
            return f"the global scale is {self.stored}"
        if best is None or not best.is_near(self.source.tensor.size):
            return None
        if best.origin is not Origin.WRONG:
            return self._amax_fault(best)
        recipe = best.job.recipe
        g = float(self.source.trace(best.job)["g"]) if recipe.global_scale else 1.0
        if abs(float(self._stored_for(recipe)) / g - 1) <= TOLERANCE:
            return None
        found = "missing" if self.packed.global_scale is None else f"{self.stored:.6g}"
        wanted = 1 / g if self._is_reciprocal(recipe) else g
        return f"the global scale is {found}, but the codes were made with {wanted:.6g}"


@dataclass(frozen=True)
class RowGlobals:
    """As `Globals`, where each row has its own (§3.17). They are read and compared a region at a time."""

    packed: Packed
    source: Chunked

    def candidates(self, recipes: Sequence[Recipe]) -> list[Candidate]:
        """Each recipe with the rows' own A, and with the file's A or, if it has none, its g."""
        given = "from a given amax" if self.packed.row_amax else "taken as stored"
        origins = ((Origin.AMAX, ()), (Origin.GIVEN, (f"global scales {given}",)))
        return [Candidate(Job(r, self.packed.block), *origin) for r in recipes for origin in origins]

    def fault(self, best: Candidate | None) -> str | None:
        """What is wrong with the global scales, given the nearest candidate."""
        if best is None or best.first_far_row is None or not best.is_near(self.source.tensor.size):
            return None
        return (
            f"rows whose codes were made with another global scale or amax: {best.far_rows}, "
            f"the first at {list(best.first_far_row[:-1])}"
        )

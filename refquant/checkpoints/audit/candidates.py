"""The recipes that could have made a stored tensor, and the count of what each fails to reproduce."""

import enum
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ...diagnosis.naming import known_recipes
from ...errors import InvalidValueError
from ...floats import FLOAT32, Array, DType, bits_of, widen
from ...layout import unpack_bits
from ...quantized import Job, place_blocks
from ...recipes import Recipe
from ...recipes.expressions import names_in
from ...reference.blocks import Steps
from ...tiling import Region, Shape, place_block
from ..chunked import Chunked, Piece
from ..layouts import OWN_LAYOUT, Packed
from .variants import float_scaled_variants

# Another order of operations, even in bfloat16, moves a quotient by less than this part of itself.
TOLERANCE = 2.0**-7
# A recipe is near a stored tensor if no more than one in this many of the codes differ.
NEAR = 200


class Origin(enum.IntEnum):
    """Where the stored global scale comes from, the best explanation first."""

    AMAX = 0  # the amax of this tensor or of those fused with it; also where there is no global scale
    GIVEN = 1  # unknown, and the codes were made with it
    WRONG = 2  # unknown, and the codes were made with the one that this tensor's amax gives


def differing(ours: Array, theirs: Array) -> Array:
    """Where two arrays of codes, or of floats of any width, have other bits."""
    if ours.dtype != theirs.dtype:
        ours, theirs = widen(ours), widen(theirs)
    found: Array = bits_of(ours) != bits_of(theirs)
    return found


def is_usable_global(g: Array) -> Array:
    usable: Array = (g > 0) & (g < np.inf)
    return usable


@dataclass
class Candidate:
    """A recipe under test, and how much of the stored tensor it has failed to reproduce so far."""

    job: Job
    origin: Origin = Origin.AMAX
    notes: tuple[str, ...] = ()
    codes: int = 0
    scales: int = 0
    zero_points: int = 0
    first: Shape | None = None  # the index of the first code that differs
    # Where each row has a g of its own: the rows with another g or A, and those beyond TOLERANCE.
    rows: int = 0
    far_rows: int = 0
    first_far_row: Shape | None = None

    @property
    def differences(self) -> int:
        return self.codes + self.scales + self.zero_points + self.rows + (self.origin is Origin.WRONG)

    def is_near(self, size: int) -> bool:
        """Whether it nearly reproduces a tensor of this many elements, whatever the global scale."""
        return self.codes + self.scales + self.zero_points <= size // NEAR

    def job_for(self, stored: Piece) -> Job:
        """The job for a region, with any A or g that the candidate takes from the file's rows."""
        if not self.job.recipe.has_row_global or self.origin is Origin.AMAX:
            return self.job
        if stored.amax is not None:
            return replace(self.job, amax=np.where(is_usable_global(stored.amax), stored.amax, np.float32(0)))
        g = stored.global_scale
        return replace(self.job, global_scale=np.where(is_usable_global(g), g, np.float32(1)))

    def compare(self, source: Chunked, region: Region, x: Array, stored: Piece) -> None:
        """Count what differs in one more region."""
        made = source.quantize(self.job_for(stored), region, x)
        blocks = source.first_seen(region)
        self.scales += int(np.count_nonzero(differing(made.scales, stored.scales)[blocks]))
        if made.zero_points is not None and stored.zero_points is not None:
            self.zero_points += int(np.count_nonzero(differing(made.zero_points, stored.zero_points)[blocks]))
        if self.job.recipe.has_row_global and region[-1].start == 0:
            self._compare_rows(region, made, stored)
        changed = made.data ^ stored.data
        if changed.any():
            codes = unpack_bits(changed, self.job.recipe.element.bits, x.shape[-1])
            self.codes += int(np.count_nonzero(codes))
            self.first = self.first or _first(codes, region)

    def _compare_rows(self, region: Region, made: Piece, stored: Piece) -> None:
        pairs = [(made.global_scale, stored.global_scale)]
        if stored.amax is not None and "A" in names_in(self.job.recipe.decode):
            pairs.append((made.amax, stored.amax))
        self.rows += int(np.count_nonzero(np.any([differing(*pair) for pair in pairs], axis=0)))
        far = ~np.all([abs(theirs - ours) <= ours * TOLERANCE for ours, theirs in pairs], axis=0)
        self.far_rows += int(np.count_nonzero(far))
        self.first_far_row = self.first_far_row or _first(far, region)


def _first(flags: Array, region: Region) -> Shape | None:
    """The index in the tensor of the first of a region's flags that is set."""
    if not flags.any():
        return None
    index = np.unravel_index(np.argmax(flags != 0), flags.shape)
    return tuple(int(i) + span.start for i, span in zip(index, region, strict=True))


@lru_cache(maxsize=4096)  # the search for a cause asks about the same few hundred for each tensor
def divides(recipe: Recipe) -> bool:
    """Whether a larger g decodes to a smaller magnitude."""
    if not recipe.global_scale:
        return False
    one = np.ones(1, np.float32)
    symbols = {"q": one * np.float32(1.1), "S": one, "z": 0 * one}  # no offset in a decode cancels this q
    small, large = (Steps(recipe, FLOAT32, g).value(recipe.decode, **symbols) for g in (one[0], 2 * one[0]))
    return bool(abs(large[0]) < abs(small[0]))


def _has_stored_formats(recipe: Recipe, packed: Packed, layout: str, dtype: DType) -> bool:
    stored = packed.recipe
    if (recipe.element, recipe.narrow_scale) != (stored.element, stored.narrow_scale):
        return False
    if recipe.has_row_global != stored.has_row_global:
        return False
    if recipe.has_row_global and divides(recipe) != divides(stored):
        return False
    # Not `==` on the types themselves, as numpy takes None for float64.
    zero_points = recipe.zero_point_dtype(dtype).name if recipe.zero_point else None
    if zero_points != (packed.zero_points.dtype.name if packed.zero_points else None):
        return False
    ours, theirs = recipe.scale_dtype(dtype), packed.scales.dtype
    # Another tool may store float scales wider or narrower than it computed them.
    return ours == theirs or (layout != OWN_LAYOUT and max(ours.itemsize, theirs.itemsize) > 2)


def gives_arrays(recipe: Recipe, packed: Packed, layout: str, dtype: DType) -> bool:
    """Whether a recipe, given the stored block, makes such arrays from an original of type `dtype`."""
    if recipe != packed.recipe and not _has_stored_formats(recipe, packed, layout, dtype):
        return False
    try:
        place_blocks(recipe, packed.shape, block=packed.block)
    except InvalidValueError:  # such as a row that its transform does not divide
        return False
    return True


def _has_stored_block(recipe: Recipe, packed: Packed) -> bool:
    shape = packed.shape
    if recipe == packed.recipe:  # it may have been given another axis or block
        return True
    if len(recipe.block) > len(shape):
        return False
    # Stacked experts are each a tensor of their own.
    blocks = [recipe.block, (-1, -1)] if not recipe.block and len(shape) > 2 else [recipe.block]
    stored = list(map(min, packed.block, shape))
    return any(list(map(min, place_block(block, shape), shape)) == stored for block in blocks)


def _stated_block(packed: Packed) -> Shape:
    """The stored block as a recipe would state it."""
    block, shape = packed.block[-2:], packed.shape[-2:]
    if block == shape:
        return ()
    if block[:-1] == (1,):
        return (-1,) if block[-1] == shape[-1] else block[-1:]
    return block


def recipes_to_try(packed: Packed, layout: str, dtype: DType, asked: Recipe | None) -> list[Recipe]:
    """The recipe asked for, then the file's own, then the catalog with the layout's library first."""
    named = [asked] if asked else []
    named += [packed.recipe] if layout == OWN_LAYOUT else []

    def fits(recipe: Recipe) -> bool:
        return gives_arrays(recipe, packed, layout, dtype) and _has_stored_block(recipe, packed)

    found = known_recipes(fits, named, layout)
    if layout != OWN_LAYOUT and packed.scales.is_float and all(r.scale_format != "input" for r in found):
        found += filter(fits, float_scaled_variants(packed.recipe.element, _stated_block(packed)))
    return found

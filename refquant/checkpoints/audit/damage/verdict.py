"""Asking the two questions of every tile of a tensor that no recipe reproduces."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from ..candidates import Candidate, Origin
from ..reading import Reading
from .codes import has_far_values, is_a_rounding, lost_bits, zeroed
from .fitting import Factors, Fit, Signs
from .places import are_shuffled, oppose_the_original, reordered
from .scale_faults import name_scale_fault, narrowed_type
from .scales import (
    RowFactors,
    column_effect,
    exact_factors,
    follows_in_blocks,
    jumps_between_blocks,
    restoring_helps,
    suit_the_recipes_scales,
    were_not_rounded_anew,
    wrong_blocks,
    wrong_zero_points,
)
from .strays import RARE, has_isolated_strays
from .tiles import Tile, energy, quantile, tiles
from .unrelated import has_the_same_norm, moved, other_rows, unrelated_damage

WRONG_SCALES = "the scales do not belong to the codes"
_WRONG_BLOCKS = "the scales or the zero points do not belong to the codes"
_WRONG_CODES = "part of it does not follow from the original under any scales"
_RESCALED = "columns are rescaled"
OWN_FACTORS = "each row has a factor of its own: it was rescaled, or its scale is wrong"
# A tile whose error has no more than this many times the energy of the recipe's is not fitted.
_AS_GOOD = 2
_FEW_SCALES = 8


@dataclass(frozen=True)
class Conclusion:
    """`damage` is None for a tensor that is sound, as far as can be told."""

    damage: str | None = None
    notes: tuple[str, ...] = ()
    in_scales: bool = False  # the codes follow from the original, but under other scales than those stored
    fitted: bool = False  # it rests on a fit, and so gives way to a recipe that reproduces every bit


@dataclass
class _Inquiry:
    reading: Reading
    nearest: Candidate
    close: int = 0  # tiles that follow the original closely
    unrelated: int = 0
    sought: bool = False  # a tile's rows were sought elsewhere, which reads the whole original
    doubled: bool = False  # some tile has twice the recipe's error, and not through pruning
    restorable: bool = True  # in each such tile, the codes follow closely under the recipe's scales
    notes: dict[str, None] = field(default_factory=dict)

    def _is_as_good(self, tile: Tile) -> bool:
        # A small fault would hardly show in the error of a tile that the recipe mostly reproduces.
        counted = tile.spread(~tile.intact) if tile.intact.mean() >= 0.5 else True
        least = energy((tile.rounded - tile.x) * counted)
        if self.nearest.origin is not Origin.AMAX:  # under a wrong g, the recipe errs as well
            least = min(least, energy(tile.step * counted) / 12)
        return energy((tile.y - tile.x) * counted) <= _AS_GOOD * least

    def _fitted_damage(self, tile: Tile, rows: RowFactors) -> str | None:
        signs = Signs.of(tile)
        if (
            not signs.telling
            and tile.y.any()
            and energy(tile.y - tile.x) > tile.x.size
            and has_the_same_norm(tile)
        ):
            return None  # rotated, though its signs cannot show that
        if signs.overall < 0.8 and (order := reordered(tile)):
            return order
        if signs.overall < 0.8 and signs.related and signs.telling and not self.sought:
            # Where some rows are alike, as in two attention heads, moved ones seem to be in place.
            self.sought = True
            if elsewhere := other_rows(self.reading, tile, 0.9):
                return elsewhere
        fit = Fit(tile, signs)
        if stretch := zeroed(tile, fit.expected):
            if self._is_all(tile) and tile.zero.all():
                return "it decodes to nothing but zeros"
            return (None if signs.related else moved(self.reading, tile)) or stretch  # zeros may have moved
        if tile.element.is_integer and fit.has_evidence and wrong_zero_points(fit):
            if self.reading.packed.zero_points is None:
                return "the codes have an offset"
            scaled = abs(quantile(fit.rows.values) - 1) > 0.1
            return _WRONG_BLOCKS if scaled else "the zero points do not belong to the codes"
        if not signs.related and follows_in_blocks(tile):
            return WRONG_SCALES if self.reading.packed.zero_points is None else _WRONG_BLOCKS
        if lost := lost_bits(tile):
            return lost
        if not signs.related:
            self.unrelated += 1
            return unrelated_damage(self.reading, tile, signs) if self.unrelated == 1 else None
        if fit.has_evidence and (wrong_blocks(fit) or suit_the_recipes_scales(fit)):
            return WRONG_SCALES
        if fit.has_evidence and has_far_values(fit):
            return _WRONG_CODES
        noise = max(energy(fit.residual), fit.rounding)
        if column_effect(fit) > noise:
            if jumps_between_blocks(fit.columns, tile.column_blocks):
                return WRONG_SCALES
            self.notes[_RESCALED] = None
        if fit.has_rescaled_columns:
            rows.rescaled_columns = True
            if not 0.85 < (factor := quantile(fit.rows.values)) < 1.15 and not any(
                span.start for span in tile.region
            ):
                self.notes[
                    f"most values are about {factor:.2g} times the original's: rescaled, or wrongly scaled"
                ] = None
        self.close += signs.telling and signs.overall > 0.9
        counted = fit.expected * fit.used
        rows.add(tile, fit.rows, np.einsum("ij,ij->i", counted, counted) / np.square(fit.rows.values), noise)
        return None

    def _doubled_damage(self, tile: Tile) -> str | None:
        """What the recipe's own codes show, in a tile with twice their error that a fit lets pass."""
        least, error = energy(tile.rounded - tile.x), energy((tile.y - tile.x) * ~tile.zero)
        if error <= 3 * least:
            return None
        if were_not_rounded_anew(tile):
            return WRONG_SCALES
        if are_shuffled(tile):
            return "the codes are the right ones in another order"
        if oppose_the_original(tile):
            return _WRONG_CODES
        if self.restorable:
            self.restorable = energy(tile.restored - tile.x) < 4 * least and restoring_helps(tile)
        self.doubled |= error > 4 * least or self.restorable
        return None

    def _is_all(self, tile: Tile) -> bool:
        return tile.x.size == self.reading.source.tensor.size

    def ask(self, tile: Tile, rows: RowFactors) -> Conclusion | None:
        """The verdict, if this tile shows damage. What it says of its rows goes to `rows`."""
        weights = np.einsum("ij,ij->i", tile.x, tile.x)
        if exact := exact_factors(tile):
            factors, uneven = exact
            rows.exact = True
            rows.add(tile, factors, weights, 0)
            if uneven:
                return Conclusion(WRONG_SCALES, in_scales=True)
            if tile.kept.all():
                return None
        if self._is_as_good(tile) or is_a_rounding(tile):
            self.close += bool(weights.any())
            rows.add(tile, Factors(np.ones(len(weights)), np.where(weights > 0, 0, np.inf)), weights, 0)
        elif damage := self._fitted_damage(tile, RowFactors(rows.packed) if exact else rows):
            if damage == WRONG_SCALES and not tile.signed and oppose_the_original(tile):
                damage = _WRONG_CODES  # no scale gives a code the other sign
            return Conclusion(damage, in_scales=damage in (WRONG_SCALES, _WRONG_BLOCKS), fitted=True)
        elif damage := self._doubled_damage(tile):
            return Conclusion(damage, in_scales=damage == WRONG_SCALES, fitted=True)
        if self.close and self.unrelated:
            return Conclusion(_WRONG_CODES, fitted=True)
        return None

    def verdict(self) -> Conclusion:
        for _, matrix in itertools.groupby(tiles(self.reading, self.nearest), lambda tile: tile.matrix):
            strips: dict[int, RowFactors] = {}
            for tile in matrix:
                if found := self.ask(
                    tile, strips.setdefault(tile.region[-1].start, RowFactors(self.reading.packed))
                ):
                    return found
            for rows in (rows for rows in strips.values() if rows.parts):
                if wrong := rows.are_wrong():
                    return Conclusion(WRONG_SCALES, in_scales=True, fitted=not rows.exact)
                if wrong is None:
                    self.notes[OWN_FACTORS] = None
        return Conclusion(notes=tuple(self.notes), in_scales=OWN_FACTORS in self.notes, fitted=True)

    @property
    def has_unexplained_error(self) -> bool:
        """Where most codes are near zero, the fit can hide wrong scales. A model of them may still hold."""
        return self.doubled and self.nearest.scales > 0 and not (self.unrelated or _RESCALED in self.notes)


def _may_be_a_choice(reading: Reading, nearest: Candidate) -> bool:
    """Whether what looks like strays may be all that tuning or clipping changed, as there are so few."""
    if nearest.codes and reading.source.tensor.size < RARE:
        return all((np.abs(t.y - t.x) <= 1.5 * t.step).all() for t in tiles(reading, nearest))
    clipped = ((t.zero | t.clipped).all() and is_a_rounding(t) for t in tiles(reading, nearest))
    return reading.packed.scales.size < _FEW_SCALES and all(clipped)


def find_damage(reading: Reading, nearest: Candidate) -> Conclusion:
    """What is wrong with a tensor that `nearest` does not reproduce, if anything."""
    inquiry = _Inquiry(reading, nearest)
    if has_isolated_strays(reading, nearest) and not _may_be_a_choice(reading, nearest):
        # One of very few scales is not isolated, but may well have a cause.
        in_scales = nearest.scales > 0 and reading.packed.scales.size < _FEW_SCALES
        found = Conclusion("isolated values that no rounding gives", in_scales=in_scales)
    else:
        found = inquiry.verdict()
    if found.in_scales or (not found.damage and inquiry.has_unexplained_error):
        restorable = inquiry.doubled and inquiry.restorable
        cause = name_scale_fault(
            reading.packed,
            tiles(reading, nearest),
            known_wrong=bool(found.damage),
            in_part=found.in_scales or restorable,
            restorable=restorable,
        )
        return Conclusion(cause, in_scales=True, fitted=found.fitted) if cause else found
    only_scales = nearest.scales and not nearest.codes and reading.packed.scales.is_float
    if only_scales and not found.damage and (narrow := narrowed_type(tiles(reading, nearest))):
        return Conclusion(notes=(f"the scales were rounded to {narrow} after the codes were made",))
    return found

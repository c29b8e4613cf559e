"""Stored values that no recipe gives to a finite original."""

import numpy as np

from ....floats import Array, widen
from ....layout import unpack_bits
from ....reference.casts import code_values
from ....reference.trace import Trace
from ....tiling import Region
from ...chunked import Piece
from ...statistics import transformed
from ..candidates import differing, is_usable_global
from ..reading import Reading


def _may_use_signs(reading: Reading, region: Region, x: Array, piece: Piece, negative: Array) -> bool:
    """Whether negative scales are a tool's choice, as AutoRound's, to give an amax the lowest integer code.

    Their blocks then decode to the original's signs. After a rotation, about half of the scales are negative.
    """
    source, recipe = reading.source, reading.packed.recipe
    if not negative.any() or not recipe.element.is_integer or recipe.zero_point:
        return False
    piece = piece._replace(scales=np.where(negative, piece.scales, 0))
    y = source.values(source.as_tensor(recipe, region, piece))
    votes = np.nan_to_num(y * widen(transformed(x, reading.transform)), copy=False)
    agreement = votes.sum(dtype=np.float64) / np.abs(votes).sum(dtype=np.float64)
    return not agreement < (-0.9 if 0.25 < negative.mean() < 0.75 else 0.5)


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

    if recipe.has_signed_scales or _may_use_signs(reading, region, x, valid, run["S"] < 0):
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

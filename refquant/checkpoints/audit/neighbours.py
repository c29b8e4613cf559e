"""Scales that are another tensor's, which only the whole checkpoint can show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...floats import Array, bits_of
from ...tiling import regions
from ..layouts import Packed
from .findings import DAMAGED, Finding


def _same_scales(ours: Packed, theirs: Packed) -> bool:
    a, b = ours.scales, theirs.scales
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return all(a.read(region).tobytes() == b.read(region).tobytes() for region in regions(a.shape))


def _first_scales(packed: Packed) -> Array:
    return packed.scales.read(next(regions(packed.scales.shape, limit=2**12)))


def with_neighbours(findings: Sequence[Finding], packed: Mapping[str, Packed]) -> Iterator[Finding]:
    """The findings. A tensor is damaged if it has a sound one's scales, and its codes imply others."""
    owners: dict[int, str] = {}
    if any(finding.other_scales for finding in findings):
        sound = (f.name for f in findings if f.name in packed and f.verdict != DAMAGED and not f.other_scales)
        owners = {hash(_first_scales(packed[n]).tobytes()): n for n in sound if packed[n].scales.size}
    for finding in findings:
        if finding.other_scales and finding.scales:
            first = _first_scales(packed[finding.name])
            owner = owners.get(hash(first.tobytes()))
            # A few values may agree by chance, so they only explain damage that is known.
            telling = finding.verdict == DAMAGED or len(np.unique(bits_of(first))) >= 8
            if owner and telling and _same_scales(packed[finding.name], packed[owner]):
                notes = finding.notes if finding.verdict == DAMAGED else ()
                finding = replace(
                    finding, verdict=DAMAGED, notes=(*notes, f"the scales are those of {owner}")
                )
        yield finding

"""Auditing arrays that may mean several things, as padded scales may be swizzled or not."""

from dataclasses import replace

import numpy as np

from ...reference.casts import code_values
from ..chunked import Chunked
from ..layouts.views import PaddedScales
from ..progress import Advance, ignore
from .comparing import PackedTask, audit_packed
from .findings import DAMAGED, MATCH, Finding
from .reading import Reading


def _error(task: PackedTask) -> tuple[int, float]:
    """On a sample, the values that decode to NaN or infinity, and the error of the others."""
    found = []
    for tensor in task.originals:
        reading = Reading(task.packed, Chunked(tensor, task.packed.block, "numpy", task.chunk))
        for region, x in reading.source.sample:
            error = reading.error(region, x, reading.stored(region))
            found.append((x.size - error.count, error.relative))
    return min(found, default=(0, 0.0))


def _with_padding(finding: Finding, task: PackedTask) -> Finding:
    scales, fmt = task.packed.scales, task.packed.recipe.narrow_scale
    if not isinstance(scales, PaddedScales) or fmt is None:
        return finding
    order = f"swizzled for {scales.layout.name}" if scales.swizzled else "padded or flat, and not swizzled"
    notes = (*finding.notes, f"scales are {order}")
    if count := scales.count_in_padding(np.isnan(code_values(fmt))):
        return replace(finding, verdict=DAMAGED, notes=(f"NaN scales in the padding: {count}", *notes))
    return replace(finding, notes=notes)


def _is_nearer(ours: Finding, theirs: Finding) -> bool:
    return ours.codes is not None and (theirs.codes is None or ours.codes < theirs.codes)


def audit_stored(task: PackedTask, advance: Advance) -> Finding:
    """The audit of the meaning that comes nearest to the original."""
    if task.others:
        task = min((task, *task.others), key=_error)
    if (
        (same := task.packed.twin)
        and task.asked
        and task.asked.element == same.recipe.element != task.packed.recipe.element
    ):
        task = replace(task, packed=same)  # signed and unsigned codes are the same bits in the file
    finding = audit_packed(task, advance)
    if finding.verdict != MATCH and task.packed.twin:
        twin = replace(task, packed=task.packed.twin)
        if _error(twin) == _error(task):  # the sample shows whether it has the same values
            other = audit_packed(twin, ignore)
            # Damage shows best beside the nearest recipe, which may be the twin's.
            shows_damage = other.verdict == DAMAGED != finding.verdict and _is_nearer(other, finding)
            finding = other if other.verdict == MATCH or shows_damage else finding
    if task.packed.turned:
        note = "blocks run down the columns, so shapes and indices are those of the transposed original"
        finding = replace(finding, notes=(*finding.notes, note))
    return _with_padding(finding, task)

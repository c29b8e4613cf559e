"""The task of `audit` for a tensor that is not quantized."""

from dataclasses import dataclass

import numpy as np

from ...files import LazyTensor
from ..layouts import NO_SCALES
from ..measure import Error, measure
from ..progress import Advance
from .findings import CHANGED, COPIED, DAMAGED, Finding


@dataclass(frozen=True)
class PlainTask:
    name: str
    stored: LazyTensor
    original: LazyTensor
    chunk: int


def audit_plain(task: PlainTask, advance: Advance) -> Finding:
    original, stored = task.original, task.stored
    same_type = original.dtype == stored.dtype
    same, error, lost = same_type, Error(), 0
    for region, x in original.chunks(limit=task.chunk):
        y = stored.read(region)
        equal = same_type and x.tobytes() == y.tobytes()
        same &= equal
        if original.is_float and y.dtype.kind != "c":
            before, after = (values.reshape(-1).astype(np.float64) for values in (x, y))
            error += measure(before, after)
            lost += 0 if equal else int(np.count_nonzero(np.isfinite(before) & ~np.isfinite(after)))
        advance(x.nbytes)
    faults = [f"NaN or infinite values: {lost}"] if lost else []
    # A plain cast errs by less than the value itself, so these were scaled first.
    if stored.dtype.name.startswith("float8") and error.relative > 1:
        faults.append(NO_SCALES)
    notes = [] if same_type else [f"{original.dtype} became {stored.dtype}"]
    verdict = DAMAGED if faults else COPIED if same else CHANGED
    return Finding(task.name, verdict, shape=stored.shape, error=error, notes=(*faults, *notes))

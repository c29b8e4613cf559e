"""What the vectors that no hypothesis explains have in common."""

from collections.abc import Iterator

import numpy as np

from ..compare.report import as_hex
from ..compare.verdicts import in_step_order
from ..floats import Array, Arrays
from ..formats import Format
from ..reference.casts import round_magnitude
from ..reference.trace import Trace
from ..vectors.signature import Field
from ..vectors.tags import tag_names
from .models import Sample

_FEW = 3


def _few(patterns: Array, field: Field) -> str | None:
    """The distinct patterns in words, if there are only a few."""
    found = np.unique(patterns).tolist()
    if np.isnan(field.values(patterns)).all():
        return "NaN"
    return " or ".join(as_hex(field, p) for p in found) if len(found) <= _FEW else None


def _about_elements(y: Array, fmt: Format) -> Iterator[str]:
    """What the numbers that reach the cast share."""
    size = np.abs(y)
    if np.isnan(y).all():
        yield "a NaN reaches the cast"
        return
    if not (size <= fmt.max).any():
        yield f"only beyond {fmt.max:g}: no saturation, or another overflow rule"
    elif (round_magnitude(y, fmt, "ties_away") != round_magnitude(y, fmt, "ties_zero")).all():
        yield "only at exact ties"
    elif not fmt.is_integer and (size < 2.0**fmt.emin).all():
        yield f"only below the smallest normal, {2.0**fmt.emin:g}"
    low, high = size.min(), size.max()
    if np.isfinite(y).all() and high <= 2 * float(low):
        yield f"only at size {low!s}" if low == high else f"only at sizes from {low!s} to {high!s}"
    if np.signbit(y).all():
        yield "only for negative values"


def _about_distance(actual: Array, predicted: Array, field: Field) -> Iterator[str]:
    """Whether the results are only just off, which points at rounding."""
    steps = np.unique(actual.astype(np.int64) - predicted.astype(np.int64)).tolist()
    unit = "one code" if isinstance(field.kind, Format) else "one ulp"
    if steps in ([1], [-1], [-1, 1]) and np.isfinite(field.values(np.append(actual, predicted))).all():
        yield f"each is {unit} off"


def symptoms(sample: Sample, run: Trace, predicted: Arrays, rows: Array) -> Iterator[str]:
    """Plain facts about the differences in `rows`, given the trace and results of the best model."""
    signature = sample.signature
    differs = {name: lanes & rows[:, None] for name, lanes in sample.differences(predicted)[0].items()}
    same_values = not any(lanes.any() for lanes in differs.values())
    if same_values:
        differs = {name: (predicted[name] != got) & rows[:, None] for name, got in sample.actual.items()}
    name = next(name for name in in_step_order(differs) if differs[name].any())
    field, lanes = signature.fields[name], differs[name]

    what = "the global scale differs" if name == "global" else f"the {name} differ"
    if same_values:
        what += " in bits, not in value"
    if name == "codes" and "scales" in differs:
        what += " under the right scale"
    yield what
    yield from _about_distance(sample.actual[name][lanes], predicted[name][lanes], field)
    if got := _few(sample.actual[name][lanes], field):
        yield f"the target gives {got}"
    if wanted := _few(predicted[name][lanes], field):
        yield f"it should give {wanted}"
    where = np.flatnonzero(lanes.any(axis=0))
    if len(where) <= _FEW < min(field.lanes, lanes.sum()):
        yield f"only in lane {' and '.join(map(str, where))}"
    for earlier in ("scales", "codes"):
        if earlier in signature.fields and in_step_order([name, earlier])[0] != name:
            patterns = np.broadcast_to((sample.data | predicted)[earlier], lanes.shape)[lanes]
            if shown := _few(patterns, signature.fields[earlier]):
                yield f"only at {earlier[:-1]} {shown}"
    if name == "codes" and "y" in run:
        yield from _about_elements(run["y"][lanes], signature.cast.format)
    if shared := tag_names(int(np.bitwise_and.reduce(sample.tags[rows]))):
        yield f"all are tagged {', '.join(shared)}"

"""What was measured about the results that no cause explains."""

from collections.abc import Iterator

import numpy as np

from ..compare.report import as_hex
from ..floats import Array, bits_of, widen
from ..formats import Format
from ..vectors.signature import Field
from .conditions import cast_of, common_conditions
from .faults.measuring import lookup, number
from .sample import Stage

_FEW = 3


def _few(patterns: Array, field: Field) -> str | None:
    """The distinct patterns in words, if there are only a few."""
    found = np.unique(patterns).tolist()
    if field.kind is not None and np.isnan(field.values(patterns)).all():
        return "NaN"
    return " or ".join(as_hex(field, p) for p in found) if len(found) <= _FEW else None


def _dependence(stage: Stage, wrong: Array) -> Iterator[str]:
    """Whether a result follows from the one number that should decide it, and if so a few of its values."""
    run, cast, signature = stage.reference[0], cast_of(stage), stage.sample.batch.signature
    if signature.cast.format.table and stage.field.name == "codes" and "z" not in run:
        cast = "y", signature.cast.format
    if cast:
        keys = bits_of(widen(run[cast[0]]))
        name = (
            "the unrounded scale"
            if cast[0] == "t"
            else "the input"
            if signature.is_cast
            else "the scaled element"
        )
    elif "codes" in run.given and signature.is_cast:
        keys, name = bits_of(run["values"]), "the code's value"
    else:
        return
    usable = np.broadcast_to(stage.sample.facts["usable"][:, None], wrong.shape)
    if lookup(keys[usable], stage.actual[usable]) is None:
        yield f"the same value of {name} gives several results, so they depend on something else too"
        return
    sizes = np.abs(keys[wrong].view(np.float32))
    order = np.argsort(np.abs(np.log2(sizes)), kind="stable")
    picks = order[np.sort(np.unique(stage.actual[wrong][order], return_index=True)[1])[:_FEW]]
    field, given, due = stage.field, stage.actual[wrong], stage.reference[1][wrong]
    numbers = keys[wrong].view(np.float32)
    cases = (
        f"{number(numbers[i])} gives {as_hex(field, given[i])}, not {as_hex(field, due[i])}" for i in picks
    )
    # Where no wrong value comes up twice, any results would be a function of it.
    is_tested = len(np.unique(keys[wrong])) < wrong.sum()
    claim = f"in these vectors the result follows from {name} alone, as in" if is_tested else f"by {name}"
    yield f"{claim}: {', and '.join(cases)}"


def takes_a_candidate(stage: Stage) -> Array:
    """Where the target's scale is that of some candidate of a search (§3.16), or is not judged."""
    run = stage.reference[0]
    each = (run.candidate(n)["scale"] for n in range(len(run.scheme.candidates) if run.scheme.error else 0))
    found = np.zeros(stage.actual.shape, bool)
    for scales in each:
        found |= ~stage.differ(bits_of(scales), stage.actual)
    return found


def symptoms(stage: Stage, predicted: Array, wrong: Array) -> Iterator[str]:
    """Plain facts about the lanes in which the target differs from the best model."""
    field, given, due = stage.field, stage.actual[wrong], predicted[wrong]
    steps = np.unique(given.astype(np.int64) - due.astype(np.int64)).tolist()
    if field.kind is not None:
        ours, theirs = field.values(due), field.values(given)
        if ((ours == theirs) | (np.isnan(ours) & np.isnan(theirs))).all():
            yield "they differ in bits, not in value"
        elif steps in ([1], [-1], [-1, 1]) and np.isfinite([ours, theirs]).all():
            yield f"each is {'one code' if isinstance(field.kind, Format) else 'one ulp'} off"
    if field.name == "scales" and stage.hooked and takes_a_candidate(stage)[wrong].all():
        yield "each is the scale of another candidate of the search"
    if got := _few(given, field):
        yield f"the target gives {got}"
    if wanted := _few(due, field):
        yield f"it should give {wanted}"
    yield from (f"only {condition.words}" for condition in common_conditions(stage, wrong)[:_FEW])
    yield from _dependence(stage, wrong)

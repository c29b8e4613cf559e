"""One fault that gives all of a target's answers, in every stage at once."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from ..floats import Array
from ..vectors.patterns import thin
from .naming import nearest
from .sample import Fault, Sample, Stage, extents_of_amax, fields_of, run_model, shared_amax
from .search import Cause

LEAST_FAILING = 8
_OF_A = ("transform", "global_block")
_SCREENED = 2**10  # elements


def _moves_amax(sample: Sample, fault: Fault) -> bool:
    """Whether a target that derives g has another A under this fault."""
    scheme = sample.batch.signature.scheme
    moved = any(fault.changes.get(name, own) != own for name, own in vars(scheme).items() if name in _OF_A)
    return "A" in sample.given and sample.batch.signature.stacks and (moved or fault.stage in ("raw", "x"))


def _under_its_amax(sample: Sample, fault: Fault) -> Sample:
    """A sample of whole calls, with the A that each vector has under a fault."""
    run = run_model(sample, [fault])
    amax = shared_amax(run["x"], extents_of_amax(sample.facts, run.scheme.has_row_global))
    return dataclasses.replace(sample, given=sample.given | {"A": amax})


def _screens(sample: Sample, whole_calls: bool) -> Iterator[Array]:
    """The rows of a few failing vectors, and then of more."""
    facts = sample.facts
    failing = np.flatnonzero(facts["failing"] & facts["usable"])
    if whole_calls:
        shortest = failing[np.argsort(facts["count"][failing], kind="stable")[:32]]
        yield np.flatnonzero(np.isin(facts["call"], facts["call"][shortest]))
        return
    count = max(_SCREENED // sample.batch.signature.lanes, 8)
    yield failing[thin(len(failing), count)]
    yield np.union1d(failing[thin(len(failing), 16 * count)], thin(len(sample), 16 * count))


def gives_all(sample: Sample, fault: Fault) -> bool:
    """Whether the reference with this fault gives every answer. A few vectors rule out nearly all."""
    moves = _moves_amax(sample, fault)
    try:
        for rows in (*_screens(sample, moves), None):
            some = sample if rows is None else sample.take(rows)
            some = _under_its_amax(some, fault) if moves else some
            for stage in (Stage(some, each) for each in fields_of(some)):
                if stage.differ(stage.predict([fault])[1], stage.actual).any():
                    return False
    except ValueError:  # no scheme has these changes, or it cannot take these vectors
        return False
    return True


def one_cause(sample: Sample, faults: Iterable[Fault]) -> Cause | None:
    """The simplest of these faults that gives every answer, if enough are wrong to tell."""
    if (sample.facts["failing"] & sample.facts["usable"]).sum() < LEAST_FAILING:
        return None
    best = nearest(
        (fault for fault in faults if gives_all(sample, fault)), lambda fault: round(fault.cost, 3)
    )
    others = dict.fromkeys(fault.words for fault in best[1:] if fault.words != best[0].words)
    return Cause(best[0], alike=tuple(others)) if best else None

"""Naming the likely cause of a failure, by finding a model that gives the target's own wrong answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..compare.tally import Tally
from ..compare.verdicts import Answer
from ..floats import Array, Arrays
from ..recipes import Recipe
from ..reference.trace import Trace
from ..vectors.batch import Batch
from ..vectors.tags import tag_mask
from .arithmetic_faults import element_faults, scale_faults
from .models import Model, Sample, take_sample
from .naming import nearest, other_schemes
from .smallest import describe_case, smallest_case
from .symptoms import symptoms
from .wiring_faults import wiring_faults

MAX_CAUSES = 4
# A cause must mend at least this share of what is left, and break at most this share of what it mends.
_SHARE = 1 / 20


@dataclass(frozen=True)
class _Fit:
    """A model beside the target: the rows in which it has other values, and those with other bits."""

    words: str
    model: Model
    run: Trace
    results: Arrays
    values: Array
    bits: Array


def _fit(words: str, model: Model, sample: Sample) -> _Fit:
    run, results = model.run(sample)
    lanes, bits = sample.differences(results)
    return _Fit(
        words, model, run, results, np.any([wrong.any(axis=1) for wrong in lanes.values()], axis=0), bits
    )


def _hypotheses(current: _Fit, sample: Sample) -> Iterator[tuple[str, Model]]:
    """The current model with one more change. Before any change, the catalog too."""
    model, stages = current.model, current.run
    for words, other in other_schemes(
        model.scheme, sample.signature.op.scheme_fields, listed=not current.words
    ):
        yield words, Model(other, model.hooks)
    faults = [*element_faults(sample, stages), *wiring_faults(sample, current.results)]
    if isinstance(model.scheme, Recipe):
        faults += scale_faults(model.scheme, sample, stages, current.results)
    for words, stage, hook in faults:
        if stage in stages or stage == "results":
            yield words, Model(model.scheme, (*model.hooks, (stage, hook)))


def _distance(fit: _Fit, current: _Fit, sample: Sample) -> tuple[int, int, int] | None:
    """Less where a hypothesis explains more. None if it explains too little or contradicts too much."""
    by_value = (current.values & sample.failing).any()
    before, after = (current.values, fit.values) if by_value else (current.bits, fit.bits)
    left = before & sample.failing
    mended, broken = left & ~after, after & ~before
    # Implementations guard the ends of the range in their own ways, which says nothing about the middle.
    ordinary = sample.tags & tag_mask("range-end") == 0
    if (mended & ordinary).sum() > (mended & ~ordinary).sum():
        broken &= ordinary
    gain, loss = int(mended.sum()), int(broken.sum())
    if gain < max(left.sum() * _SHARE, 1) or loss > gain * _SHARE:
        return None
    return loss - gain, int(fit.values.sum()), int(fit.bits.sum())


def _place(sample: Sample, rows: Array) -> str:
    """The one scale at which a cause shows, if it shows at one only."""
    scales = np.unique(sample.data["scales"][rows]).tolist() if "scales" in sample.data else []
    return f", which shows only at scale {scales[0]:02X}" if len(scales) == 1 < rows.sum() else ""


def _best_fits(current: _Fit, sample: Sample) -> list[_Fit]:
    """The hypotheses that explain most, if any explains enough."""
    fits = (_fit(words, model, sample) for words, model in _hypotheses(current, sample))
    return nearest(fits, lambda fit: _distance(fit, current, sample))


def _causes(sample: Sample, strict: bool) -> Iterator[str]:
    """Add the hypothesis that explains most, again and again. Then describe what is left."""

    def unexplained(fit: _Fit) -> Array:
        rows: Array = sample.failing & (fit.bits if strict else fit.values)
        return rows

    current, total = _fit("", Model(sample.signature.scheme), sample), int(sample.failing.sum())
    left = unexplained(current)
    steps: list[tuple[list[str], Array]] = []  # each cause's equally good wordings, and what it mends
    while left.any() and len(steps) < MAX_CAUSES and (best := _best_fits(current, sample)):
        if unexplained(best[0]).any():
            # Where a library's recipe is only part of the answer, prefer a fault that does as well.
            best.sort(key=lambda fit: not fit.model.hooks)
        mended = left & (current.values & ~best[0].values | current.bits & ~best[0].bits)
        steps.append((list(dict.fromkeys(fit.words for fit in best)), mended))
        current = best[0]
        left &= unexplained(current)

    # Causes that leave most failures unexplained may only resemble the true one.
    doubt = "perhaps " if 2 * left.sum() > total else ""
    for number, ((first, *others), mended) in enumerate(steps):
        share = f"explains {mended.sum()} of the {total} failing vectors examined"
        yield f"{'and ' if number else ''}{doubt}{first}{_place(sample, mended)} ({share})"
        yield from (f"or, equally well: {words}" for words in others[:2] if words not in first)
    if left.any():
        which = f"the other {left.sum()}" if steps else f"the {total} failing vectors examined"
        facts = symptoms(sample, current.run, current.results, left)
        yield f"no single cause fits {which}: {'; '.join(facts)}"


def _outside_the_sample(tally: Tally) -> Iterator[str]:
    unknown = [mask[found.failing] for found in tally.evidence for mask in found.unknown.values()]
    if any(mask.any() for mask in unknown):
        yield "some outputs hold x or z digits: look for an undriven signal, a missing reset or a short wait"
    spoiled = [found.batch.tagged(*tally.signature.op.open_tags)[found.failing] for found in tally.evidence]
    if any(mask.any() for mask in spoiled):
        yield "blocks with a NaN or an infinity do not follow §3.3, which no standard requires"


def diagnose(tally: Tally, *, fed_global: bool = True, ask: Callable[[Batch], Answer] | None = None) -> None:
    """Add the likely causes of a tally's failures, and the smallest failing case, to its `diagnosis`.

    fed_global: the target was handed each vector's g. ask: puts one more batch to the target.
    """
    if not any(found.failing.any() for found in tally.evidence):
        return
    sample = take_sample(tally.evidence, fed_global)
    if sample.failing.any():
        with np.errstate(all="ignore"):
            tally.diagnosis += _causes(sample, tally.strict)
    tally.diagnosis += _outside_the_sample(tally)
    tally.diagnosis.append(f"smallest failing case: {describe_case(*smallest_case(tally, ask))}")

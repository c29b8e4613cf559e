"""A sample of what a target did, and models of implementations that might have done it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..compare.tally import Evidence
from ..compare.verdicts import in_step_order
from ..floats import Array, bits_of
from ..formats import Cast
from ..recipes import Recipe
from ..reference.trace import Hook, Trace, trace
from ..vectors.batch import solve
from ..vectors.patterns import thin
from ..vectors.signature import Signature

SAMPLE_ELEMENTS = 2**16  # of failing vectors, and as many of passing ones
MAX_DELAY = 4

Results: TypeAlias = dict[str, Array]  # bit patterns by field
# A fault in words, the stage that it alters, and how. The stage "results" comes after the trace's own.
Fault: TypeAlias = tuple[str, str, Hook]


@dataclass(frozen=True)
class Sample:
    """Vectors in rows, each with its own g, so that one evaluation covers many batches.

    data: operands and expected results. amax: each row's A, or None if the target was handed g.
    delayed: for a delay in vectors, the results expected that much earlier.
    """

    signature: Signature
    data: dict[str, Array]
    actual: dict[str, Array]
    amax: Array | None
    delayed: dict[int, dict[str, Array]]
    failing: Array
    tags: Array

    def values(self, name: str) -> Array:
        return self.signature.fields[name].values(self.data[name])

    def differences(self, results: dict[str, Array]) -> tuple[dict[str, Array], Array]:
        """The lanes of each field in which `results` have another value than the target's, and the rows in
        which they have other bits."""
        lanes, rows = {}, np.zeros(len(self.failing), bool)
        for name, actual in self.actual.items():
            field = self.signature.fields[name]
            ours, theirs = field.values(results[name]), field.values(actual)
            lanes[name] = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
            rows |= (results[name] != actual).any(axis=1)
        return lanes, rows


def _usable(found: Evidence) -> Array:
    """The rows that a model can be held to: known digits, and no block whose result is left open."""
    usable = ~found.batch.tagged(*found.batch.signature.op.open_tags)
    for mask in found.unknown.values():
        usable &= ~mask.any(axis=1)
    return usable


def _delayed(pairs: Sequence[tuple[Evidence, Array]], delay: int) -> dict[str, Array] | None:
    """The results expected `delay` vectors before these rows, if most of some field's answers fit them.

    What came before a batch is not known, so there any answer fits.
    """
    inside = np.concatenate([(rows >= delay) & (rows - delay < len(found.batch)) for found, rows in pairs])
    results, likely = {}, False
    for name in (field.name for field in pairs[0][0].batch.signature.results):
        actual = np.concatenate([found.actual[name][rows] for found, rows in pairs])
        earlier = np.concatenate(
            [found.batch.data[name].take(rows - delay, axis=0, mode="clip") for found, rows in pairs]
        )
        # Neighbouring vectors are often alike, so a few fit any delay by chance.
        likely |= bool(2 * (earlier == actual).all(axis=1)[inside].sum() > inside.sum())
        results[name] = np.where(inside[:, None], earlier, actual)
    return results if likely else None


def take_sample(evidence: Sequence[Evidence], fed_global: bool) -> Sample:
    """Failing and passing vectors, spread evenly over the evidence."""
    signature = evidence[0].batch.signature
    room, failed = SAMPLE_ELEMENTS // signature.lanes, sum(bool(found.failing.any()) for found in evidence)
    chosen = []
    for found in evidence:
        bad, good = (np.flatnonzero(_usable(found) & mask) for mask in (found.failing, ~found.failing))
        picked = (
            bad[thin(len(bad), max(room // failed, 2))],
            good[thin(len(good), max(room // len(evidence), 1))],
        )
        chosen.append(np.concatenate(picked))

    pairs = list(zip(evidence, chosen, strict=True))
    extras = [field.name for field in signature.extras]
    batches = [found.batch.take(rows) for found, rows in pairs]
    results = [
        name
        for name in in_step_order(signature.fields)
        if name not in extras and all(name in found.actual for found in evidence)
    ]
    fields = [field.name for field in (*signature.operands, *signature.results)]
    derived = not fed_global and all(batch.amax is not None for batch in batches)
    # A delay spoils nearly every vector. It is no explanation for a few.
    widespread = sum(found.failing.sum() for found in evidence) > 100
    delays = [delay for delay in range(-MAX_DELAY, MAX_DELAY + 1) if delay and widespread]
    return Sample(
        signature,
        data={name: np.concatenate([batch.data[name] for batch in batches]) for name in fields},
        actual={
            name: np.concatenate([found.actual[name][rows] for found, rows in pairs]) for name in results
        },
        amax=np.concatenate([np.full((len(batch), 1), batch.amax) for batch in batches]) if derived else None,
        delayed={delay: earlier for delay in delays if (earlier := _delayed(pairs, delay))},
        failing=np.concatenate([found.failing[rows] for found, rows in pairs]),
        tags=np.concatenate([batch.tags for batch in batches]),
    )


def on_result(name: str, change: Callable[[Array], Array]) -> Hook:
    """A hook for the stage "results" that changes one field's patterns."""
    return lambda results, _: results | {name: change(results[name])}


@dataclass(frozen=True)
class Model:
    """A scheme, with hooks that alter stages of its trace."""

    scheme: Cast | Recipe
    hooks: tuple[tuple[str, Hook], ...] = ()

    def run(self, sample: Sample) -> tuple[Trace, Results]:
        """The trace of the sample's operands, which is empty if the op has no stages, and the results."""
        signature, op = sample.signature, sample.signature.op
        operands = {field.name: sample.data[field.name] for field in signature.operands}
        typed = {name: signature.fields[name].typed(patterns) for name, patterns in operands.items()}
        if modelled := op.model(signature, self.scheme, typed, sample.amax, self.hooks):
            run, results = modelled[0], {name: bits_of(array) for name, array in modelled[1].items()}
        else:
            other = dataclasses.replace(signature, scheme=self.scheme)
            run, results = trace(self.scheme), sample.data if other == signature else solve(other, operands)
        for stage, hook in self.hooks:
            results = hook(results, run) if stage == "results" else results
        return run, results

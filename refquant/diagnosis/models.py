"""A sample of what a target did, and models of implementations that might have done it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..compare.tally import Evidence
from ..floats import Array, Arrays, bits_of, widen
from ..formats import Cast
from ..recipes import Recipe
from ..reference.trace import Hook, Trace
from ..vectors.batch import STAGES, Batch, solve
from ..vectors.patterns import thin

SAMPLE_ELEMENTS = 2**16  # of failing vectors, and as many of passing ones
MAX_DELAY = 4

# A fault in words, the stage that it alters, and how. The stage "results" comes after the trace's own.
Fault: TypeAlias = tuple[str, str, Hook]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Batch):
    """Vectors from many batches, each with its own g, so that one evaluation covers them all.

    amaxes: each row's A, or None if the target was handed g.
    delayed: for a delay in vectors, the results expected that much earlier.
    """

    actual: Arrays
    amaxes: Array | None
    delayed: dict[int, Arrays]
    failing: Array

    def values(self, name: str) -> Array:
        return self.signature.fields[name].values(self.data[name])

    def differences(self, results: Arrays) -> tuple[Arrays, Array]:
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


def _delayed(pairs: Sequence[tuple[Evidence, Array]], delay: int) -> Arrays | None:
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
    batches = [found.batch.take(rows) for found, rows in pairs]
    fields = [field.name for field in (*signature.operands, *signature.results)]
    results = [name for name in fields if all(name in found.actual for found in evidence)]
    derived = not fed_global and all(batch.amax is not None for batch in batches)
    # A delay spoils nearly every vector. It is no explanation for a few.
    widespread = sum(found.failing.sum() for found in evidence) > 100
    delays = [delay for delay in range(-MAX_DELAY, MAX_DELAY + 1) if delay and widespread]
    return Sample(
        signature,
        "sample",
        np.concatenate([batch.numbers for batch in batches]),
        data={name: np.concatenate([batch.data[name] for batch in batches]) for name in fields},
        actual={
            name: np.concatenate([found.actual[name][rows] for found, rows in pairs]) for name in results
        },
        amaxes=np.concatenate([np.full((len(batch), 1), batch.amax) for batch in batches])
        if derived
        else None,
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

    def run(self, sample: Sample) -> tuple[Trace, Arrays]:
        """The trace of the sample's operands, which is empty if the op has no stages, and the results."""
        signature, run = sample.signature, Trace(self.scheme)
        if signature.op.traced:
            derives = sample.amaxes is not None and getattr(self.scheme, "global_scale", None)
            # A cast with another format must answer a NaN too.
            scheme = self.scheme
            scheme = (
                dataclasses.replace(scheme, nan="zero")
                if isinstance(scheme, Cast) and scheme.refuses_nan
                else scheme
            )
            run = sample.trace(scheme, self.hooks, **({"A": sample.amaxes, "g": None} if derives else {}))
            found = {name: np.asarray(run[STAGES.get(name, name)]) for name in sample.actual}
            results = {k: bits_of(widen(v) if v.itemsize == 8 else v) for k, v in found.items()}
        elif self.scheme == signature.scheme:
            results = sample.data
        else:
            results = solve(dataclasses.replace(signature, scheme=self.scheme), sample.data)
        for stage, hook in self.hooks:
            results = hook(results, run) if stage == "results" else results
        return run, results

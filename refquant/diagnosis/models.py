"""A sample of what a target did, and models of implementations that might have done it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..compare.tally import Evidence
from ..floats import Array, bits_of, widen
from ..formats import Cast
from ..recipes import Recipe
from ..reference import casts
from ..reference.blocks import Steps, magnitudes
from ..vectors.patterns import thin
from ..vectors.signature import Subject

SAMPLE_ELEMENTS = 2**16  # of failing vectors, and as many of passing ones
MAX_DELAY = 4
# A wrong result early in this order explains wrong ones after it.
STEP_ORDER = ("global", "scales", "codes", "values")

State: TypeAlias = dict[str, Any]
# Takes the value of one step, and the steps before it by name. Returns the value to go on with.
Hook: TypeAlias = Callable[[Any, State], Any]
# A fault in words, the step that it alters, and how.
Slip: TypeAlias = tuple[str, str, Hook]


@dataclass(frozen=True)
class Sample:
    """Vectors in rows, each with its own g, so that one evaluation covers many batches.

    data: operands and expected results. amax: each row's A, or None if the target was handed g.
    delayed: for a delay in vectors, the results expected that much earlier.
    """

    subject: Subject
    data: dict[str, Array]
    actual: dict[str, Array]
    amax: Array | None
    delayed: dict[int, dict[str, Array]]
    failing: Array
    tags: Array

    def values(self, name: str) -> Array:
        return self.subject.fields[name].values(self.data[name])

    def differences(self, results: dict[str, Array]) -> tuple[dict[str, Array], Array]:
        """The lanes of each field in which `results` have another value than the target's, and the rows in
        which they have other bits."""
        lanes, rows = {}, np.zeros(len(self.failing), bool)
        for name, actual in self.actual.items():
            field = self.subject.fields[name]
            ours, theirs = field.values(results[name]), field.values(actual)
            lanes[name] = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
            rows |= (results[name] != actual).any(axis=1)
        return lanes, rows


def _usable(found: Evidence) -> Array:
    """The rows that a model can be held to: known digits, and no block whose result is left open."""
    usable = np.ones(len(found.batch), bool)
    if found.batch.subject.op == "quantize":
        usable &= ~found.batch.tagged("nan", "infinity")
    for mask in found.unknown.values():
        usable &= ~mask.any(axis=1)
    return usable


def _delayed(pairs: Sequence[tuple[Evidence, Array]], delay: int) -> dict[str, Array] | None:
    """The results expected `delay` vectors before these rows, if most of some field's answers fit them.

    What came before a batch is not known, so there any answer fits.
    """
    inside = np.concatenate([(rows >= delay) & (rows - delay < len(found.batch)) for found, rows in pairs])
    results, likely = {}, False
    for name in (field.name for field in pairs[0][0].batch.subject.results):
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
    subject = evidence[0].batch.subject
    room, failed = SAMPLE_ELEMENTS // subject.lanes, sum(bool(found.failing.any()) for found in evidence)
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
    results = [name for name in STEP_ORDER if all(name in found.actual for found in evidence)]
    fields = [field.name for field in (*subject.operands, *subject.results)]
    derived = not fed_global and all(batch.amax is not None for batch in batches)
    # A delay spoils nearly every vector. It is no explanation for a few.
    widespread = sum(found.failing.sum() for found in evidence) > 100
    delays = [delay for delay in range(-MAX_DELAY, MAX_DELAY + 1) if delay and widespread]
    return Sample(
        subject,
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
    """A hook for the step "results" that changes one field's patterns."""
    return lambda results, _: results | {name: change(results[name])}


@dataclass(frozen=True)
class Model:
    """A scheme, with hooks that alter the steps g, x, a, scales, S, elements, y, codes and results."""

    scheme: Cast | Recipe
    hooks: tuple[tuple[str, Hook], ...] = ()

    def trace(self, sample: Sample) -> State:
        """Every step for the sample's operands. "results" has the patterns of each field."""
        state: State = {}

        def step(name: str, value: Any) -> Any:
            for at, hook in self.hooks:
                value = hook(value, state) if at == name else value
            state[name] = value
            return value

        with np.errstate(all="ignore"):
            results = self._cast(sample, step) if isinstance(self.scheme, Cast) else self._block(sample, step)
            step("results", {name: bits_of(array) for name, array in results.items()})
        return state

    def _cast(self, sample: Sample, step: Callable[[str, Any], Any]) -> dict[str, Array]:
        assert isinstance(self.scheme, Cast)
        if sample.subject.op == "decode":
            return {"values": casts.decode(step("codes", sample.data["codes"]), self.scheme.format)}
        cast = dataclasses.replace(self.scheme, nan="zero") if self.scheme.refuses_nan else self.scheme
        y = step("y", step("x", sample.values("input")))
        return {"codes": step("codes", casts.encode(y, cast))}

    def _recast(self, y: Array) -> Array:
        """The codes of scaled elements that a hook has altered."""
        assert isinstance(self.scheme, Recipe)
        plain = self.scheme.replace(
            global_scale=None, amax_from_global=None, scale_input="a", element_input="x / S", decode="q * S"
        )
        return Steps(plain).codes(y, np.ones(1, y.dtype))

    def _block(self, sample: Sample, step: Callable[[str, Any], Any]) -> dict[str, Array]:
        assert isinstance(self.scheme, Recipe)
        recipe, dtype, g = self.scheme, sample.subject.float_dtype, None
        if sample.subject.has_global:
            derived = sample.amax is not None and recipe.global_scale
            g = step("g", Steps(recipe, dtype, amax=sample.amax).g if derived else sample.values("global"))
        steps = step("steps", Steps(recipe, dtype, g, sample.amax))
        if sample.subject.op == "dequantize":
            stored = sample.data["scales"]
            scale = step("S", steps.scale_values(stored if recipe.scale_format else stored.view(np.float32)))
            return {"values": steps.values(step("codes", sample.data["codes"]), scale, dtype)}
        x = step("x", widen(sample.values("input")))
        a = step("a", magnitudes(x).max(axis=1, keepdims=True).view(np.float32))
        scales = step("scales", steps.scales(a))
        scale = step("S", steps.scale_values(scales))
        x = step("elements", x)
        y = steps.element_input(x, scale)
        altered = step("y", y)
        codes = steps.codes(x, scale) if altered is y else self._recast(altered)
        results = {"codes": step("codes", codes), "scales": scales}
        return results if g is None else results | {"global": np.broadcast_to(g, a.shape).astype(np.float32)}

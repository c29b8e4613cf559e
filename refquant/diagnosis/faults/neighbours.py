"""Faults in which a part of a vector comes from another vector of its call."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...floats import FLOAT32, Array, Arrays, widen
from ...reference.blocks import magnitudes
from ...reference.trace import Trace
from ..sample import RESULT, Fault, Trait
from .measuring import Measurements, spans

# Gives, from a vector's facts, the place in its call of the other one.
Other = Callable[[Arrays], Array]


def _column(f: Arrays) -> Array:
    return np.asarray(f["index"] % f["across"])


def _in_its_row(step: int, f: Arrays) -> Array:
    return np.asarray(f["index"] - _column(f) + (_column(f) + step) % f["across"])


_BESIDE: dict[str, Other] = {
    "the block before": lambda f: (f["index"] - 1) % f["count"],
    "the block after": lambda f: (f["index"] + 1) % f["count"],
}
_OTHERS: dict[str, Other] = _BESIDE | {
    "the block before, around the row": partial(_in_its_row, -1),
    "the block after, around the row": partial(_in_its_row, 1),
    "the call's first block": lambda f: 0 * f["index"],
    "the block as far from the call's other end": lambda f: f["count"] - 1 - f["index"],
    "the block as far from the row's other end": lambda f: f["index"] + f["across"] - 1 - 2 * _column(f),
    "the row as far from the call's other end": lambda f: (
        f["count"] - f["across"] - f["index"] + 2 * _column(f)
    ),
    "the row's first block": lambda f: f["index"] - _column(f),
    "the first row's block": _column,
}


def _of(table: Array, other: Other, run: Trace) -> Array:
    """The other vector's entry in a field of the whole sample."""
    facts = run.given["facts"]
    return np.asarray(table[facts["row"] - facts["index"] + other(facts)])


def _fault(
    words: str, cost: float, stage: str, hook: Callable[[Array, Trace], Array], family: str = ""
) -> Fault:
    return Fault(words, cost, stage, hook, family=family or words, traits=Trait.MECHANISM | Trait.NOT_ALONE)


def lane_sets(count: int) -> Iterator[tuple[str, Array]]:
    """The halves of a block that one bit of a lane's number picks out."""
    lanes = np.arange(count)
    for bit in range(count.bit_length() - 1) if count.bit_count() == 1 else ():
        for value in (0, 1):
            chosen = lanes >> bit & 1 == value
            if bit == 0:
                yield f"{'odd' if value else 'even'} lanes", chosen
            elif 2 << bit == count:
                yield f"lanes {spans(lanes[chosen])}", chosen
            else:
                yield f"the lanes whose number has bit {bit} at {value}", chosen


def mixed_maxima(seen: Measurements) -> Iterator[Fault]:
    """An amax that reads half of its lanes from another block."""
    sample = seen.stage.sample
    if "a" not in seen.stage.hooked or not sample.batch.signature.stacks or seen.run.scheme.transform:
        return
    field = sample.batch.signature.fields["input"]

    def amax(other: Other, lanes: Array, _: Array, run: Trace) -> Array:
        x = np.where(lanes, widen(field.typed(_of(sample.everything["input"], other, run))), run["x"])
        return np.asarray(magnitudes(x).max(axis=1, keepdims=True).view(FLOAT32))

    for extra, (name, other) in enumerate(_OTHERS.items()):
        for words, lanes in lane_sets(field.lanes):
            yield _fault(
                f"amax reads {words} from {name}", 2.2 + extra / 100, "a", partial(amax, other, lanes)
            )


def borrowed_scales(seen: Measurements) -> Iterator[Fault]:
    """The first or the last lanes of a block under the scale of the block beside it."""
    sample, lanes = seen.stage.sample, np.arange(seen.field.lanes)
    if "S" not in seen.stage.hooked or "scales" not in sample.everything or len(lanes) < 2:
        return
    if "errors" in seen.run:  # a search would try its candidates under those scales
        return
    field, wrong = sample.batch.signature.fields["scales"], np.flatnonzero(seen.wrong.any(axis=0))

    def scales(other: Other, chosen: Array, own: Array, run: Trace) -> Array:
        theirs = run.steps.scale_values(field.typed(_of(sample.everything["scales"], other, run)))
        return np.where(chosen, theirs, own)

    clamped: list[tuple[str, Other]] = [
        ("the block before", lambda f: np.maximum(f["index"] - 1, 0)),
        ("the block after", lambda f: np.minimum(f["index"] + 1, f["count"] - 1)),
    ]
    for name, other in [*list(_OTHERS.items())[:4], *clamped]:
        chosen = lanes <= wrong[-1] if "before" in name else lanes >= wrong[0]
        if not chosen.all():
            subject = (
                f"lanes {spans(lanes[chosen])} meet" if chosen.sum() > 1 else f"lane {chosen.argmax()} meets"
            )
            yield _fault(f"{subject} the scale of {name}", 2, "S", partial(scales, other, chosen), name)


def _delayed(table: Array, delay: int, own: Array, run: Trace) -> Array:
    """The entry of an earlier vector. Where there is none in the call, `own` stands in."""
    facts = run.given["facts"]
    inside = (facts["index"] >= delay) & (facts["index"] - delay < facts["count"])
    return np.where(inside[:, None], table[facts["row"] - delay * inside], own)


def _late_bits(table: Array, delay: int, mask: Array, resets: bool, patterns: Array, run: Trace) -> Array:
    return np.asarray(patterns & ~mask | _delayed(table, delay, patterns * (not resets), run) & mask)


def delays(seen: Measurements) -> Iterator[Fault]:
    """A g, a sign, or some lanes of a result or of the input, that are out of step with the rest."""
    sample, field = seen.stage.sample, seen.field
    if field.kind is None or field.per == "tensor" or field.name not in sample.everything:
        return
    signature, wrong = sample.batch.signature, seen.wrong.any(axis=0)
    parts = (
        {f"the sign of the {field.name} is": np.array(seen.sign_bit, field.storage)} if seen.sign_bit else {}
    )
    if not wrong.all():
        lanes = next((words for words, each in lane_sets(field.lanes) if (each == wrong).all()), None)
        lanes = lanes or f"lane{'s' * int(wrong.sum() > 1)} {spans(np.flatnonzero(wrong))}"
        parts[f"in {lanes}, the {field.name} are"] = (wrong * (2**field.bits - 1)).astype(field.storage)
    index, count = (sample.facts[name][seen.wrong.any(axis=1)] for name in ("index", "count"))
    for delay in (1, -1, 2, -2):
        if 2 * ((index >= delay) & (index - delay < count)).sum() <= len(index):
            continue  # at the ends of a call there is no such vector, so those show no delay
        how = f"{'one vector' if abs(delay) == 1 else '2 vectors'} {'late' if delay > 0 else 'early'}"
        for subject, mask in parts.items():
            for resets in (True, False):
                hook = partial(_late_bits, sample.everything[field.name], delay, mask, resets)
                yield _fault(f"{subject} {how}", 1.8, RESULT, hook, f"{mask.ndim} {how}")
        if signature.has_global and "A" not in sample.given:
            g = partial(_delayed, sample.everything["global"].view(FLOAT32), delay)
            yield _fault(f"g is {how}", 1.6, "g", g)
            yield _fault(f"g is {how}", 1.61, "g", partial(lambda late, own, run: late(0 * own, run), g))
        for words, lanes_ in lane_sets(field.lanes) if "input" in sample.everything else ():
            x = partial(
                _late_lanes, signature.fields["input"].typed(sample.everything["input"]), delay, lanes_
            )
            yield from [_fault(f"{words} of the input are {how}", 2.2, "x", x)] * (abs(delay) == 1)


def _late_lanes(table: Array, delay: int, lanes: Array, x: Array, run: Trace) -> Array:
    return np.where(lanes, widen(_delayed(table, delay, np.zeros(x.shape, table.dtype), run)), x)


MEASURED = (mixed_maxima, borrowed_scales, delays)

"""What a target answered, as one table of vectors, and one stage of it under a model."""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..compare.tally import Evidence
from ..compare.verdicts import Rules, in_step_order
from ..floats import Array, Arrays, bits_of, widen
from ..formats import Cast, Format
from ..recipes import Recipe
from ..reference.blocks import magnitudes, row_amax
from ..reference.flags import block_flags, cast_flags, scaled_values
from ..reference.trace import Hook, Trace
from ..vectors.batch import STAGES, Batch, solve
from ..vectors.patterns import thin
from ..vectors.signature import Field

RESULT = "result"  # in place of a stage: the hook alters the patterns of the field under study


class Trait(enum.Flag):
    """What the search and the report must know about a fault."""

    NONE = 0
    MECHANISM = enum.auto()  # it looks like many others in a narrow range of sizes, so is not claimed for one
    LITERAL = enum.auto()  # it states what the target gives, and guesses at no mechanism
    TELLING = enum.auto()  # it says something even where it gives only one or two sizes
    SWEEPING = enum.auto()  # it speaks of every result, so a later cause is an exception to it
    PLIANT = enum.auto()  # it is one of thousands: it must give many sizes, and only literal causes follow it
    OTHER_FORMAT = enum.auto()
    OTHER_SPECIALS = enum.auto()  # the other format has other codes for NaN or infinity
    NOT_ALONE = enum.auto()  # a vector's results depend on other vectors


@dataclass(frozen=True, eq=False)
class Fault:
    """A hypothesis: some fields of the scheme changed, or a hook on one stage of the trace.

    cost: 1 for a well-known mistake, and more for each number that had to be measured.
    """

    words: str
    cost: float
    stage: str = ""
    hook: Hook | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    family: str = ""  # the same for all that one measurement can give; by default the words
    traits: Trait = Trait.NONE
    as_changes: dict[str, Any] = field(default_factory=dict)  # fields that may do what the hook does


@dataclass(frozen=True, eq=False)
class Calls:
    """The input of each `extent` as a float32 matrix, for a target that derives g from it."""

    inputs: list[Array]


@dataclass(frozen=True, eq=False)
class Sample:
    """Vectors from many calls, each with its own g. `facts` and `given` have an entry for each vector.

    facts: `call`, `index`, `count` and `across`, its place in a call; its place as a `vector` of the run, and
    its `row` in `everything`; whether it is `failing`, `usable` by a model, `special` in that no standard
    fixes its results, and `asked` for by the diagnosis; `open <field>`, whether the run accepts what it has
    there as an open choice; `amax of <neighbours>`; and the `extent` that shares its g: its call, or its row.
    given: stages of the trace that are known, such as A where the target derived g from it.
    everything: the operands and the right results of all the vectors, of which these may be a few.
    carried: the faults of earlier stages, which every model of these vectors has.
    """

    batch: Batch
    actual: Arrays
    facts: Arrays
    given: Arrays
    rules: Rules
    everything: Arrays
    calls: Calls | None = None
    carried: tuple[Fault, ...] = ()

    def __len__(self) -> int:
        return len(self.batch)

    def using(self, usable: Array) -> "Sample":
        return dataclasses.replace(self, facts=self.facts | {"usable": usable})

    def take(self, rows: Array) -> "Sample":
        actual, facts, given = (
            {k: v[rows] for k, v in arrays.items()} for arrays in (self.actual, self.facts, self.given)
        )
        return dataclasses.replace(self, batch=self.batch.take(rows), actual=actual, facts=facts, given=given)


def fields_of(sample: Sample) -> list[Field]:
    """Those that the target gave, in the order that they are worked out."""
    return [sample.batch.signature.fields[name] for name in in_step_order(sample.actual)]


def plain_name(field: Field) -> str:
    return "global scale" if field.name == "global" else field.name.replace("_", " ")


def _facts(found: Evidence, rules: Rules, call: int, start: int, across: int, asked: bool) -> Arrays:
    signature = found.batch.signature
    count, unknown = len(found.batch), [mask.any(axis=1) for mask in found.unknown.values()]
    known, special = (
        ~(found.waived | np.any(unknown, axis=0)),
        found.batch.tagged(*signature.op.open_tags),
    )
    facts: dict[str, Any] = {
        "call": call,
        "index": start + np.arange(count),
        "vector": found.vector + np.arange(count),
        "across": across,
        "asked": asked,
    }
    facts |= {"failing": found.failing, "usable": known & ~special, "special": known & special}
    opens = {}
    for name, actual in found.actual.items():
        left_open = partial(
            signature.op.left_open, found.batch, signature.fields[name], actual, rules.standard
        )
        is_open = left_open().reshape(count, -1) if "open" in rules.accept else np.zeros((count, 1), bool)
        opens[f"open {name}"] = is_open
    return {name: np.broadcast_to(value, count) for name, value in facts.items()} | opens


def _neighbours(batch: Batch, facts: Arrays) -> Arrays:
    """For each block, magnitudes from other blocks of its call, under the words for them."""
    sizes, index = magnitudes(widen(batch.typed("input"))), facts["index"]
    amax, first, last = sizes.max(axis=1), index == 0, index == facts["count"] - 1

    def running(starts: Array) -> Array:
        return np.maximum.accumulate(np.cumsum(starts) << 32 | amax).astype(np.uint32)

    def among(group: Array) -> Array:
        keys = np.unique(facts["call"].astype(np.int64) << 32 | group, return_inverse=True)[1]
        largest = np.zeros(len(keys), np.uint32)
        np.maximum.at(largest, keys, amax)
        return np.asarray(largest[keys])

    r, c = np.divmod(index, facts["across"])
    larger = {"its whole row": r, "its whole column": c, "the whole call": 0 * r}
    for n in (2, 4, 8):
        larger[f"a group of {n} blocks"] = index // n
        larger[f"a group of {n} blocks in its row"] = r * facts["across"] + c // n
    larger["a group of 2 blocks in its column"] = r // 2 * facts["across"] + c
    return {words: among(group) for words, group in larger.items()} | {
        "the block before": np.roll(amax, 1) * ~first,
        "the block after": np.roll(amax, -1) * ~last,
        "the element before the block": np.roll(sizes[:, -1], 1) * ~first,
        "the element after the block": np.roll(sizes[:, 0], -1) * ~last,
        "every earlier block": running(first),
        "every earlier block of its row": running(index % facts["across"] == 0),
    }


def _matrices(batch: Batch, across: int) -> list[Array]:
    """What each A of a call is taken over, after any transform: its matrix, or each row (§3.17)."""
    width = batch.signature.shape[-1]
    blocks = batch.trace()["x"].reshape(len(batch) // across, across, -1, width)
    matrix = blocks.swapaxes(1, 2).reshape(-1, across * width)
    return list(matrix[:, None]) if batch.signature.has_row_global else [matrix]


def _across(batch: Batch, across: Callable[[int], int] | None) -> int:
    """The vectors in a row of a call. Where each row has a g, a row ends where that changes."""
    if across is None or not batch.signature.has_row_global:
        return across(len(batch)) if across else 1
    shared = np.concatenate(
        [batch.data[f.name] for f in batch.signature.operands if f.per == "tensor"], axis=1
    )
    return math.gcd(
        across(len(batch)), *(np.flatnonzero((shared[1:] != shared[:-1]).any(axis=1)) + 1).tolist()
    )


def extents_of_amax(facts: Arrays, by_row: bool) -> Array:
    """For each vector, the number of its call, or of its row among those of all the calls."""
    rows = facts["index"] // facts["across"] * by_row
    return np.asarray(np.unique(facts["call"].astype(np.int64) << 32 | rows, return_inverse=True)[1])


def shared_amax(x: Array, extents: Array) -> Array:
    """The A of each vector, as a column."""
    largest = np.zeros(len(extents), np.uint32)
    np.maximum.at(largest, extents, bits_of(row_amax(x))[:, 0])
    return np.asarray(largest[extents, None].view(np.float32))


def _derived_amax(found: Evidence, across: int) -> Array:
    """The A that a target must derive for each vector."""
    batch = found.batch
    if (
        batch.signature.has_row_global
        and batch.signature.stacks
        and (batch.amax is None or across < len(batch))
    ):
        return shared_amax(batch.trace()["x"], np.arange(len(batch)) // across)
    if batch.amax is None:
        return np.asarray(batch.trace()["a"].max(axis=1, keepdims=True))
    return np.full((len(batch), 1), batch.amax, np.float32)


def take_sample(
    evidence: Sequence[Evidence],
    asked: Sequence[Evidence],
    rules: Rules,
    fed_global: bool,
    across: Callable[[int], int] | None,
) -> Sample:
    """All of the evidence. Without `across`, vectors that follow each other in the run count as one call."""
    everything, parts, call, start, due = [*evidence, *asked], [], -1, 0, -1
    widths = [_across(found.batch, across) for found in everything]
    for number, found in enumerate(everything):
        if across or found.vector != due or number >= len(evidence):
            call, start = call + 1, 0
        parts.append(_facts(found, rules, call, start, widths[number], number >= len(evidence)))
        start, due = start + len(found.batch), found.vector + len(found.batch)
    facts = {
        name: np.concatenate([part[name] for part in parts])
        for name in parts[0]
        if all(name in part for part in parts)
    }
    facts["count"] = np.bincount(facts["call"])[facts["call"]]
    facts["row"] = np.arange(len(facts["call"]))
    facts["extent"] = extents_of_amax(facts, everything[0].batch.signature.has_row_global)
    names = [name for name in everything[0].actual if all(name in found.actual for found in everything)]
    actual = {name: np.concatenate([found.actual[name] for found in everything]) for name in names}
    batch, given, calls = Batch.join([found.batch for found in everything]), {}, None
    if "input" in batch.data and not batch.signature.is_cast and batch.signature.run_length == 1:
        facts |= {f"amax of {words}": sizes for words, sizes in _neighbours(batch, facts).items()}
    if batch.signature.has_global and not fed_global and "input" in batch.data:
        given["A"] = np.concatenate(list(map(_derived_amax, everything, widths)))
        if across and batch.signature.stacks:
            calls = Calls([m for f, n in zip(everything, widths, strict=True) for m in _matrices(f.batch, n)])
    return Sample(batch, actual, facts, given, rules, batch.data, calls)


def canonical(patterns: Array, field: Field) -> Array:
    """One pattern for each value: a zero without its sign, and the same for every NaN."""
    if field.kind is None:
        return patterns
    if isinstance(field.kind, Format):
        values = field.values(np.arange(2**field.bits))
        table = np.where(np.isnan(values), np.isnan(values).argmax(), np.arange(len(values)) * (values != 0))
        return np.asarray(table.astype(np.uint8).take(patterns))
    values = field.values(patterns)
    one: Array = np.where(np.isnan(values), ~patterns.dtype.type(0), patterns * (values != 0))
    return one


def run_model(sample: Sample, faults: Sequence[Fault]) -> Trace:
    """The trace of the sample's operands under these faults. Nothing is in it if the op has no stages."""
    signature, faults = sample.batch.signature, (*sample.carried, *faults)
    changes = {name: value for fault in faults for name, value in fault.changes.items()}
    scheme = dataclasses.replace(signature.scheme, **changes) if changes else signature.scheme
    if isinstance(scheme, Cast) and scheme.refuses_nan:  # a model must answer whatever it is given
        scheme = dataclasses.replace(scheme, nan="zero")
    if not signature.op.traced:
        return Trace(scheme, facts=sample.facts)
    given: dict[str, Any] = (
        {"g": None} if "A" in sample.given and isinstance(scheme, Recipe) and scheme.global_scale else {}
    )
    hooks = [(fault.stage, fault.hook) for fault in faults if fault.hook]
    if isinstance(scheme, Recipe) and not scheme.marks_not_finite:
        hooks.append(("t", lambda t, _: np.where(np.isnan(t), t.dtype.type(0), t)))
    return sample.batch.trace(scheme, hooks, facts=sample.facts, **given | sample.given)


def _patterns(sample: Sample, field: Field, run: Trace) -> Array:
    signature, expected = sample.batch.signature, sample.batch.data[field.name]
    if not signature.op.traced:
        same = run.scheme == signature.scheme or not signature.op.scheme_fields
        return (
            expected
            if same
            else solve(dataclasses.replace(signature, scheme=run.scheme), sample.batch.data)[field.name]
        )
    if field.kind is None:
        if signature.is_cast:
            return cast_flags(run.input if not run.hooks else run["y"], run.scheme, signature.tininess)
        return block_flags(run, signature.tininess)
    if field.name == "choice" and not run.scheme.error:
        return np.zeros_like(expected)
    value = np.asarray(run[STAGES.get(field.name, field.name)])
    if field.name == "scaled" and sample.batch.signature.is_extended:
        value = np.where(np.isnan(value), value, scaled_values(run))
    return np.broadcast_to(bits_of(widen(value) if value.itemsize == 8 else value), expected.shape)


@dataclass(frozen=True, eq=False)
class Stage:
    """One field of a sample. `hooked` are the stages of the trace at which a fault may be looked for.

    source: the vectors that these few stand for, from which a fault with many numbers is measured.
    """

    sample: Sample
    field: Field
    hooked: tuple[str, ...] = ()
    source: "Stage | None" = None

    def take(self, rows: Array, for_all: bool = False) -> "Stage":
        return Stage(
            self.sample.take(rows), self.field, self.hooked, self.source or self if for_all else None
        )

    def some(self, wrong: Array, elements: int, others: int) -> Array:
        """Evenly spread rows with about that many elements: those with a `wrong` lane, and the others."""
        lanes, bad = self.sample.batch.signature.lanes, wrong.any(axis=1)
        picks = [(np.flatnonzero(bad), elements), (np.flatnonzero(~bad), others)]
        return np.sort(np.concatenate([rows[thin(len(rows), max(size // lanes, 8))] for rows, size in picks]))

    @property
    def actual(self) -> Array:
        return self.sample.actual[self.field.name]

    def predict(self, faults: Sequence[Fault] = ()) -> tuple[Trace, Array]:
        """The trace under these faults, and the patterns of the field."""
        if faults and all(fault.stage == RESULT for fault in faults):
            run, patterns = self.reference
        else:
            run = run_model(self.sample, faults)
            patterns = _patterns(self.sample, self.field, run)
        for fault in faults:
            if fault.stage == RESULT and fault.hook:
                altered = np.broadcast_to(fault.hook(patterns, run), patterns.shape).astype(patterns.dtype)
                patterns = altered & patterns.dtype.type(2**self.field.bits - 1)
        return run, patterns

    @cached_property
    def reference(self) -> tuple[Trace, Array]:
        return self.predict()

    @cached_property
    def _counted(self) -> Array:
        facts = self.sample.facts
        counted: Array = facts["usable"][:, None] & ~facts[f"open {self.field.name}"]
        return counted

    def differ(self, one: Array, other: Array) -> Array:
        """Where two sets of patterns differ in a way that the run's rules count."""
        differs: Array = (one != other) & self._counted
        if "same-value" in self.sample.rules.accept and differs.any():
            differs[differs] = canonical(one[differs], self.field) != canonical(other[differs], self.field)
        return differs

    @cached_property
    def wrong(self) -> Array:
        """Where the target differs from the reference."""
        wrong = self.differ(self.reference[1], self.actual)
        return wrong & self.sample.facts["failing"][:, None] if self.sample.rules.ulps else wrong

"""Recovering the accumulator of a black box: ask, fit a record, and ask again until fresh vectors agree."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ..accumulators import Accumulator
from ..accumulators.inputs import TF32
from ..arrays import as_float_dtype
from ..compare.report import shown
from ..compare.verdicts import TargetFailure
from ..diagnosis.products import fitting
from ..diagnosis.products.fitting import Observed
from ..errors import InvalidTypeError, RefquantError, check_integer, show
from ..floats import Array, require_ieee_arithmetic
from ..vectors.batch import Batch
from ..vectors.operations import make_signature
from ..vectors.patterns import thin
from ..vectors.products import stimulus
from ..vectors.products.signature import DotSignature
from ..vectors.stream import Part
from .calling import Convention
from .gemm import CALL_ROWS
from .matrices import expected_bits, make_call
from .targets import CallableTarget, ProgramTarget, Target, check_timeout
from .workers import Worker

_Result = TypeVar("_Result")
_LENGTHS = (64, 512)
_ROUNDS = 6
_OF_LENGTH = ("step", "promote", "reorder")  # all that a longer K can add


class ProbeError(RefquantError):
    """The function did not answer, answered differently twice, or is no unit of spec chapter 7."""


@dataclass(frozen=True)
class _ThreadTarget(CallableTarget):
    """A function of this process. Python cannot stop one that hangs, so that is left behind in its thread."""

    def call(self, worker: Worker, function: Callable[..., _Result], *arguments: object) -> _Result:
        outcome: Future[_Result] = Future()

        def work() -> None:
            try:
                outcome.set_result(function(*arguments))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            return outcome.result(self.timeout)
        except TimeoutError:
            raise TargetFailure(f"hung: timed out after {self.timeout:g} s", fatal=True) from None


@dataclass
class _Prober:
    target: Target
    worker: Worker
    pools: list[Observed] = field(default_factory=list)
    seeds: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    confirmed: int = 0  # the fresh vectors that have agreed since the record last changed

    def _answers(self, batches: list[Batch]) -> Array:
        found = []
        for answer in self.target.answers(batches, self.worker):
            if isinstance(answer, TargetFailure):
                raise TargetFailure(f"{answer.message} (with K = {batches[0].signature.lanes})")
            if answer[1]:
                raise TargetFailure("gave a result with an x or z digit")
            found.append(answer[0]["values"][:, 0])
        return np.concatenate(found)

    def _check_repeats(self, last: int = 0) -> None:
        """Ask the latest batches again: so many of them, or all."""
        batches = self.asked[-last:]
        again, result = self._answers(batches), batches[0].signature.results[0]
        answers = self.answered[-len(again) :]
        if len(changed := np.flatnonzero(again != answers)):
            first, second = (shown(result, int(x[changed[0]])) for x in (answers, again))
            raise ProbeError(
                f"{self.target.label} answered differently twice: {first} and then {second} for the same "
                f"call, in {len(changed)} of {len(answers)} dot products. No record describes that"
            )

    def _ask(self, signature: DotSignature, batches: list[Batch]) -> Observed:
        self.asked, self.answered = batches, self._answers(batches)
        return Observed(signature, Batch.join(batches).data, self.answered)

    def _fresh(self, aimed: DotSignature, names: Collection[str] = (), smoke: bool = True) -> list[Batch]:
        """New vectors of these parts, or of all."""
        makers, seed = stimulus.directed() | {"random": aimed.op.random}, next(self.seeds)
        parts = (Part(aimed, name, smoke, seed, makers[name]) for name in names or makers)
        return [self.target.prepared(batch) for part in parts for batch in part.batches()]

    def _telling(self, aimed: DotSignature, pool: Observed) -> list[Batch]:
        """Among many vectors, those that tell the unit from others which give every answer so far too."""
        many, fits = self._fresh(aimed, smoke=False), fitting.fits_all([pool])
        joined = Batch.join(many)
        own, chosen = Observed(aimed, joined.data, joined.data["values"][:, 0]), np.zeros(len(joined), bool)
        for rival in filter(fits, fitting.neighbours(aimed.unit, aimed)):
            if not chosen.any() or not own.take(np.flatnonzero(chosen)).misses(rival).any():
                rows = np.flatnonzero(own.misses(rival))
                chosen[rows[thin(len(rows), 32)]] = True
        masks = np.split(chosen, np.cumsum(list(map(len, many)))[:-1])
        return [
            self.target.prepared(batch.take(mask))
            for batch, mask in zip(many, masks, strict=True)
            if mask.any()
        ]

    def _outside(self, unit: Accumulator, pool: Observed, misses: Array) -> ProbeError:
        row, result = int(misses.argmax()), pool.signature.results[0]
        got, due = (shown(result, int(x[row])) for x in (pool.answers, pool.predict(unit)))
        fields = ", ".join(f"{k} = {v}" for k, v in unit.to_dict().items() if k in fitting.FITTED)
        return ProbeError(
            f"{self.target.label} is outside the family of spec chapter 7: no record that was tried "
            f"gives all its answers. The nearest ({fields}) differs on {misses.sum()} of {len(pool)} dot "
            f"products with K = {pool.signature.lanes}; for one it gives {due}, and the function {got}"
        )

    def _refit(self, unit: Accumulator, pool: Observed, is_longer: bool) -> tuple[Accumulator, Array]:
        # With a longer K the promotion is the likeliest news. Another step may fit a little better by chance.
        fields, signature = fitting.fields_of(unit), pool.signature
        lengths = fitting.other_values("promote", fields, signature)
        promoted = filter(None, (fitting.as_unit(fields | {"promote": n}, signature) for n in lengths))
        starts = [unit, *(promoted if is_longer else fitting.listed_rows(signature))]
        spare = starts
        for names in [_OF_LENGTH] * is_longer + [fitting.FITTED] * (1 + is_longer):
            unit, misses = fitting.Search(pool, names, effort=2e7).run(starts)
            if not misses.any():
                break
            # What a search of lengths alone has changed may be a poor fit, so try without it too.
            starts, spare = ([unit], starts) if names == _OF_LENGTH else (spare, spare)
        return unit, misses

    def settle(self, signature: DotSignature, unit: Accumulator) -> Accumulator:
        """A record that gives every answer so far, and then those to fresh vectors of this length."""
        is_longer = bool(self.pools)
        names = ("unit-steps", "unit-cancelling", "unit-zeros", "random") * is_longer
        aimed = dataclasses.replace(signature, accumulator=unit)
        pool = self._ask(aimed, self._fresh(aimed, names))
        self._check_repeats(last=5)
        for _ in range(_ROUNDS):
            if pool.misses(unit).any():
                self.confirmed = 0
                unit, misses = self._refit(unit, pool, is_longer)
                if misses.any():
                    break
                unit = fitting.simplest(unit, fitting.PLAIN, signature, fitting.fits_all([*self.pools, pool]))
            elif is_longer:
                break
            aimed, before = dataclasses.replace(signature, accumulator=unit), len(pool)
            more = self._fresh(aimed, names) + ([] if is_longer else self._telling(aimed, pool))
            pool = pool.joined(self._ask(aimed, more))
            if not pool.misses(unit).any():
                self.confirmed += len(pool) - before
                break
        self.pools.append(pool)
        for each in self.pools[::-1]:
            self._require(unit, each)
        return unit

    def _require(self, unit: Accumulator, pool: Observed) -> None:
        if (misses := pool.misses(unit)).any():
            self._check_repeats()
            raise self._outside(unit, pool, misses)

    def confirm(self, signature: DotSignature, unit: Accumulator) -> None:
        """Hard random vectors that had no part in the search."""
        aimed = dataclasses.replace(signature, accumulator=unit)
        self._require(unit, pool := self._ask(aimed, self._fresh(aimed, ["random"], smoke=False)))
        self.confirmed += len(pool)
        if not isinstance(self.target, ProgramTarget):
            self._check_whole(aimed)

    def _check_whole(self, aimed: DotSignature) -> None:
        """The vectors have shown only the diagonals of the results."""
        call = make_call(aimed, (CALL_ROWS, CALL_ROWS, aimed.lanes))
        actual, again = (self.target.call(self.worker, self.target.multiply, call) for _ in range(2))
        if (actual != again).any():
            raise ProbeError(f"{self.target.label} answered differently twice. No record describes that")
        if len(places := np.argwhere(actual != expected_bits(call))):
            raise ProbeError(
                f"{self.target.label} is outside the family of spec chapter 7: a record gives the diagonals "
                f"of its results, but not {len(places)} of the {actual.size} entries of one result, such as "
                f"{tuple(places[0].tolist())}. Entry (i, j) must be row i of a by row j of b, plus c[i, j]"
            )

    def notes(self, unit: Accumulator) -> Iterator[str]:
        """What the answers show, and what they leave open."""
        fits, signature = fitting.fits_all(self.pools), self.pools[-1].signature
        yield f"Measured on {signature.name} with K up to {signature.lanes}"
        yield f"confirmed on {self.confirmed} fresh dot products"
        if names := list(dict.fromkeys(row.name for row in fitting.listed_rows(signature) if fits(row))):
            yield f"the same bits as {', '.join(names)}"
        for name in (name for name in ("bits", "floor") if getattr(unit, name) is not None):
            low, high = fitting.fitting_range(unit, name, signature, fits)
            if low != high:
                yield f"any {name} from {low} to {high} fits"
        if unit.promote == signature.lanes:
            yield f"any promote from {unit.promote} on fits"


def _signatures(scheme: object, k: int | None, **options: Any) -> list[DotSignature]:
    def signature(lanes: int | None) -> DotSignature:
        found = make_signature(scheme, op="matmul", accumulator="exact", lanes=lanes, **options)  # type: ignore[arg-type]
        assert isinstance(found, DotSignature)
        return found

    if k is not None:
        return [signature(check_integer("k", k, 1, 4096))]
    recipes = filter(None, (side.recipe for side in signature(None).sides))
    whole = math.lcm(*(max(recipe.block[-1], 1) for recipe in recipes if recipe.block))
    return [signature(lanes) for lanes in dict.fromkeys(-(-n // whole) * whole for n in _LENGTHS)]


def probe_target(target: Target, scheme: object, k: int | None = None, **options: Any) -> Accumulator:
    """`options` are those of `make_signature`."""
    require_ieee_arithmetic()
    signatures = _signatures(scheme, k, **options)
    try:
        with closing(Worker()) as worker:
            if not isinstance(target, ProgramTarget):
                first, convention = target.call(worker, target.find_convention, signatures[0])
                target = dataclasses.replace(target, convention=convention)
                assert isinstance(first, DotSignature)
                signatures = [dataclasses.replace(first, lanes=each.lanes) for each in signatures]
            prober, unit = _Prober(target, worker), Accumulator("measured")
            for signature in signatures:
                unit = prober.settle(signature, unit)
            prober.confirm(signatures[0], unit)
    except TargetFailure as failure:
        raise ProbeError(f"{target.label} {failure.message}") from None
    sides = signatures[0].sides
    inputs = [TF32 if unit.truncates_to_tf32 and s.element == "float32" else s.element for s in sides]
    takes: dict[str, list[Any]] = {
        "inputs": inputs,
        "scales": [side.input.scales for side in sides],
        "outputs": [signatures[0].unit_output],
    }
    fields = {name: tuple(dict.fromkeys(items)) for name, items in takes.items()}
    return unit.replace(name="probed", description="; ".join(prober.notes(unit)), evidence="probe", **fields)


def probe(
    f: Callable[..., Any],
    scheme: object,
    *,
    second: object = None,
    dtype: object = np.float32,
    k: int | None = None,
    arrays: str = "auto",
    timeout: float | None = 30,
) -> Accumulator:
    """The `Accumulator` that gives the bits of `f(a, b, c)`, for a [M, K], b [N, K] and c [M, N] of `dtype`.

    `scheme` is that of a, and of b unless `second` is given: a recipe, a format, "float16", "bfloat16" or
    "float32". M and N are 16. K is 64 and then 512, or `k` alone. A field that no answer depends on has its
    default, and the record's `description` says what was confirmed. `ProbeError` is raised if `f` is outside
    the family, raises, answers differently twice, or takes over `timeout` seconds for a call. `f` runs in
    another thread, unless `timeout` is None.
    """
    if not callable(f):
        raise InvalidTypeError(f"f must be callable, not {show(f)}")
    kind, seconds = (CallableTarget, 0.0) if timeout is None else (_ThreadTarget, check_timeout(timeout))
    target = kind("the function", seconds, f, convention=Convention(arrays))
    return probe_target(target, scheme, k, second=second, output=as_float_dtype(dtype).name)

"""Finding the causes of one stage's wrong results on half of the vectors, and confirming them on the rest."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..floats import Array, bits_of
from ..vectors.draws import Draws
from .conditions import ORDINARY, Condition, fit_conditions, holds, lie_apart
from .faults import hypotheses, slips
from .naming import nearest
from .sample import RESULT, Fault, Stage, Trait

MAX_CAUSES = 3
_SCREENED, _SEARCHED = 2**12, 2**15  # elements, of wrong vectors and of right ones
_FINALISTS = 8
_REFITS = 5
_PLENTY = 256  # wrong vectors in one half, from which on the other half will suggest nothing new
_TABLE = 5  # from this cost on, a fault is a table of results, which any mechanism goes before


@dataclass(frozen=True, eq=False)
class Cause:
    """A fault, where its conditions hold. Those `alike` are as simple and give the same results."""

    fault: Fault
    conditions: tuple[Condition, ...] = ()
    alike: tuple[str, ...] = ()

    @property
    def cost(self) -> float:
        # In a narrow range many mechanisms give the same results, so a plain description goes first there.
        narrowed = bool(self.conditions) and self.fault.stage != RESULT
        return self.fault.cost + sum(condition.cost for condition in self.conditions) + 0.6 * narrowed

    @property
    def family(self) -> str:
        return self.fault.family or self.fault.words

    @property
    def words(self) -> str:
        words = ", or, which these vectors cannot tell from it, ".join([self.fault.words, *self.alike[:1]])
        return words + (
            f", but only {' and '.join(c.words for c in self.conditions)}" if self.conditions else ""
        )


_Finalists = Callable[[Sequence[Cause], Array], list[Fault]]


def _cost(causes: Sequence[Cause]) -> float:
    """One fault is likelier than several."""
    return sum(cause.cost for cause in causes) + 1.5 * (len(causes) - 1)


def _everywhere(causes: Sequence[Cause]) -> list[Fault]:
    return [cause.fault for cause in causes if not cause.conditions]


@lru_cache(maxsize=6)
def _patterns(stage: Stage, *faults: Fault) -> Array:
    return stage.predict(faults)[1]


def predict(stage: Stage, causes: Sequence[Cause]) -> Array:
    """What a target with all these causes gives."""
    base = _everywhere(causes)
    patterns = plain = _patterns(stage, *base) if base else stage.reference[1]
    for cause in causes:
        if cause.conditions:
            altered = _patterns(stage, *base, cause.fault)
            patterns = np.where(holds(cause.conditions, stage) & (altered != plain), altered, patterns)
    return patterns


def _tried(stage: Stage, faults: Sequence[Fault]) -> Array | None:
    try:
        return stage.predict(faults)[1]
    except ValueError:  # two changes that no one scheme can have
        return None


def _finalists(stage: Stage, causes: Sequence[Cause], wrong: Array, faults: Sequence[Fault]) -> list[Fault]:
    """Those that mend most on a few vectors, and those that do so with the least harm."""
    rows = stage.some(wrong, _SCREENED, _SCREENED // 4)
    few, base, scores = stage.take(rows), _everywhere(causes), []
    for fault in faults:
        if (patterns := _tried(few, [*base, fault])) is not None:
            still = few.differ(patterns, few.actual)
            if mended := int((wrong[rows] & ~still).sum()):
                scores.append((-mended, int(still.sum()), fault.cost, fault))
    tables, scores = [s for s in scores if s[2] >= _TABLE], [s for s in scores if s[2] < _TABLE]
    by_gain, by_rest = sorted(scores, key=lambda s: (s[0], s[2], s[1])), sorted(scores, key=lambda s: s[1:3])
    return list(dict.fromkeys(s[-1] for s in (*by_rest[:_FINALISTS], *by_gain[:_FINALISTS], *tables)))


def _gives_little(stage: Stage, fault: Fault, mended: Array) -> bool:
    """Whether a fault only gives one or two sizes, as by saturating, which any number of others would too."""
    if stage.field.kind is None or fault.traits & (Trait.LITERAL | Trait.TELLING):
        return False
    return len(np.unique(np.abs(stage.field.values(stage.actual[mended])))) <= 2


def _options(
    stage: Stage, causes: Sequence[Cause], faults: Sequence[Fault], loose: bool
) -> Iterator[tuple[Cause, Array]]:
    """Each fault as a further cause, with what it leaves. Only a `loose` one may be wrong where it acts."""
    base, current = _everywhere(causes), predict(stage, causes)
    plain, wrong = (
        stage.predict(base)[1] if len(base) < len(causes) else current,
        stage.differ(current, stage.actual),
    )
    earlier = stage.differ(current, stage.reference[1])
    least = wrong.sum()
    for fault in faults:
        if (patterns := _tried(stage, [*base, fault])) is None:
            continue
        acts, off = stage.differ(patterns, plain), stage.differ(patterns, stage.actual)
        mended, spoiled = acts & wrong & ~off, acts & off
        if not mended.any() or wrong.sum() - mended.sum() > least:
            continue
        # No unit has another format in part, and other specials fit too much to be one cause of several.
        if Trait.OTHER_FORMAT in fault.traits and (
            spoiled.any() or (Trait.OTHER_SPECIALS in fault.traits and off.any())
        ):
            continue
        # Changes to the bits of a result could be piled up to fit anything.
        if loose and 0 < spoiled.sum() < mended.sum() * (1 / 4 if fault.stage == RESULT else 2):
            yield Cause(fault), np.where(acts, off, wrong)
        conditions = fit_conditions(stage, mended, spoiled, Trait.MECHANISM not in fault.traits)
        # Where an earlier cause is wrong, what the target gives may be stated, but no mechanism guessed.
        patches = conditions and (mended & earlier).any() and Trait.LITERAL not in fault.traits
        if (
            (conditions or Trait.PLIANT in fault.traits)
            and fault.cost >= 1.5
            and _gives_little(stage, fault, mended)
        ):
            continue
        doubtful = Trait.PLIANT in fault.traits or (causes and Trait.MECHANISM in fault.traits)
        if conditions and doubtful and mended.any(axis=1).sum() < 16:
            continue  # some condition fits any few results
        if conditions and Trait.PLIANT in fault.traits and any(c.one_value for c in conditions):
            continue  # a datapath has no slip for one scale alone
        if conditions is not None and not patches:
            left = wrong & ~(mended & holds(conditions, stage))
            least = min(least, left.sum())
            yield Cause(fault, conditions), left


def _greedy(stage: Stage, finalists: _Finalists, loose: bool, tables: bool) -> tuple[list[Cause], bool]:
    """Add the cause that leaves least, again and again. Also tells whether nothing is left."""
    causes: list[Cause] = []
    wrong = stage.wrong
    while wrong.any() and len(causes) < MAX_CAUSES:
        faults = [fault for fault in finalists(causes, wrong) if tables or fault.cost < _TABLE]
        if any(Trait.PLIANT in cause.fault.traits for cause in causes):
            faults = [fault for fault in faults if Trait.LITERAL in fault.traits]
        options = _options(stage, causes, faults, loose and not causes)
        best = nearest(options, lambda option: (int(option[1].sum()), round(option[0].cost, 3)))
        if not best:
            break
        first, left = best[0]
        alike = [
            c.fault.words
            for c, rest in best
            if c.family.partition(":")[0] != first.family.partition(":")[0] or c.fault.stage != RESULT
            if c.family != first.family and not c.conditions and (rest == left).all()
        ]
        causes.append(Cause(first.fault, first.conditions, tuple(w for w in alike if w != first.fault.words)))
        before, wrong = wrong.sum(), stage.differ(predict(stage, causes), stage.actual)
        if not loose and 8 * wrong.sum() > 7 * before:
            break  # the best mends so little that two more will not mend the rest
    return causes, not wrong.any()


def _stands_alone(stage: Stage, cause: Cause) -> bool:
    """Whether a cause that leaves some results wrong may be printed.

    Nearly any fault fits a part of another's results. So it must give most, and the rest must lie elsewhere.
    """
    shows, left = acts(stage, [cause], cause), stage.differ(predict(stage, [cause]), stage.actual)
    share = shows.any(axis=1).sum() / stage.wrong.any(axis=1).sum()
    measured = any(c.cost > 0.6 and c.name != ORDINARY for c in cause.conditions)
    if measured:
        share = shows.sum() / stage.wrong.sum()
    if cause.fault.cost > 3 or share < (0.95 if measured else 2 / 3) or not left.any():
        return False
    return not (left & holds(cause.conditions, stage)).any() or lie_apart(stage, left, shows)


def _search(stage: Stage, only: Collection[str] | None = None) -> tuple[list[Cause], bool]:
    """The simplest causes of all that is wrong. Failing that, a plain one that gives most of it."""
    known: dict[tuple[str, ...], list[Fault]] = {}

    def finalists(causes: Sequence[Cause], wrong: Array) -> list[Fault]:
        if (key := tuple(cause.words for cause in causes)) not in known:
            used = {cause.family for cause in causes}
            faults = hypotheses(stage, _everywhere(causes), wrong, only)
            known[key] = _finalists(
                stage, causes, wrong, [f for f in faults if (f.family or f.words) not in used]
            )
        return known[key]

    def after_a_slip(causes: Sequence[Cause], wrong: Array) -> list[Fault]:
        return finalists(causes, wrong) if causes else slips(stage, only)

    attempts = []
    for source, loose, tables in (
        (finalists, False, False),
        (after_a_slip, False, False),
        (finalists, True, False),
        (finalists, False, True),
    ):
        attempts.append(_greedy(stage, source, loose, tables))
        causes, whole = attempts[-1]
        if whole and _cost(causes) < _TABLE:
            break
    if whole_ones := [causes for causes, whole in attempts if whole]:
        return min(whole_ones, key=_cost), True
    return [cause for cause in attempts[0][0] if _stands_alone(stage, cause)][:1], False


def acts(stage: Stage, causes: Sequence[Cause], cause: Cause) -> Array:
    """Where one of the causes changes a result."""
    return stage.differ(
        predict(stage, causes), predict(stage, [other for other in causes if other is not cause])
    )


def _fitted(stage: Stage, only: Collection[str] | None = None) -> tuple[list[Cause], bool]:
    """`_search` for many vectors: on a few, and again with those that its causes get wrong."""
    rows = stage.some(stage.wrong, _SEARCHED, _SEARCHED)
    for _ in range(_REFITS):
        causes, whole = _search(stage.take(rows, for_all=True), only)
        left = stage.differ(predict(stage, causes), stage.actual)
        if not whole:
            left &= np.any([acts(stage, causes, cause) for cause in causes], axis=0)
        if not left.any():
            return causes, whole
        rows = np.union1d(rows, stage.some(left, _SEARCHED // 2, 0))
    return [], False


def _halves(stage: Stage, live: bool) -> Array:
    """Which vectors are in the first half. Like ones with wrong results go to each half in turn.

    Equal vectors stay together, unless they are single elements that a live target was asked about again.
    """
    signature, bad = stage.sample.batch.signature, stage.wrong.any(axis=1)
    if stage.field.per == "tensor" and "A" in stage.sample.given:
        table, sizes = bits_of(stage.sample.given["A"]), stage.sample.given["A"][bad]
    else:
        columns = [stage.sample.batch.data[field.name] for field in signature.operands]
        table, sizes = np.concatenate(columns, axis=1), np.abs(signature.operands[0].values(columns[0][bad]))
    keys = (table.astype(np.uint64) * Draws("halves").words(table.shape[1])).sum(axis=1)
    if live and (signature.is_flat or stage.field.per == "tensor") and len(np.unique(keys[bad])) < 8:
        keys = np.arange(len(keys), dtype=np.uint64)
    first: Array = (keys * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(63) == 0
    distinct, where, back = np.unique(keys[bad], return_index=True, return_inverse=True)
    turn = np.empty(len(distinct), bool)
    turn[np.argsort(sizes[where].max(axis=1), kind="stable")] = np.arange(len(distinct)) % 2 == 0
    first[bad] = turn[back]
    return first


def _confirmed(causes: Sequence[Cause], rest: Stage) -> Iterator[str]:
    """The families of the causes that show in vectors which did not suggest them, and are right there."""
    off = rest.differ(predict(rest, causes), rest.actual)
    for cause in causes:
        shows = acts(rest, causes, cause)
        # A measured boundary may be a little off. Measured again on all the vectors, it must be exact.
        if (shows & ~off).any() and 20 * (shows & off).sum() <= shows.sum():
            yield cause.family


def find_causes(stage: Stage, live: bool) -> list[Cause]:
    """Causes that were found on some vectors, held on others, and are contradicted by none."""
    operands = stage.sample.batch.signature.operands
    if len(operands) == 1 and operands[0].bits <= 8 and stage.sample.batch.signature.is_flat:
        return _search(stage)[0]  # every input was tried, so there are no others
    if stage.field.kind is not None and len(np.unique(stage.reference[1])) < 4:
        return []  # among results so alike, nearly any fault would fit
    first, families, causes = _halves(stage, live), set[str](), list[Cause]()
    for half in (first, ~first):
        found_on, rest = stage.take(np.flatnonzero(half)), stage.take(np.flatnonzero(~half))
        if not found_on.wrong.any():
            continue
        found, _ = _fitted(found_on)
        if not found and found_on.wrong.any(axis=1).sum() > _PLENTY:
            break
        if more := set(_confirmed(found, rest)) - families:
            families |= more
            causes, whole = _fitted(stage, families)
            if whole:
                break
    return causes

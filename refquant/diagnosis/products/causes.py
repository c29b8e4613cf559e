"""The diagnosis of a dot product. A cause is found on two vectors in three, and must give the third too."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...accumulators import Accumulator
from ...compare.report import shown
from ...compare.tally import Tally
from ...compare.verdicts import Verdict, ordinals
from ...floats import Array, bits_of
from ...reference.flags import FLAG_NAMES
from ...reference.matmul import as_results
from ...reference.units import is_live
from ...vectors.batch import Batch
from ...vectors.patterns import thin
from ...vectors.products import results
from ...vectors.products.signature import DotSignature
from ...vectors.tags import TAGS, tag_names
from . import fitting, wiring
from .fitting import Observed
from .wiring import Miswiring
from .words import differences

_LEAST = 3  # failing vectors that a cause must give, among those that were not used to find it


@dataclass(frozen=True, eq=False)
class Findings:
    """The evidence in one piece, and in order. usable: its result is known, and is not waived."""

    batch: Batch
    ids: list[str]
    actual: dict[str, Array]
    failing: Array
    usable: Array
    verdicts: Array

    @classmethod
    def of(cls, tally: Tally) -> "Findings":
        parts, name = tally.evidence, tally.signature.results[0].name
        actual = {key: np.concatenate([part.actual[key][:, 0] for part in parts]) for key in parts[0].actual}
        known = [~p.waived & ~p.unknown.get(name, np.zeros((len(p.batch), 1), bool))[:, 0] for p in parts]
        batch, usable = Batch.join([part.batch for part in parts]), np.concatenate(known)
        usable &= batch.data["special"][:, 0] == 0 if "special" in batch.data else True
        ids = [part.batch.id(row) for part in parts for row in range(len(part.batch))]
        failing, verdicts = (
            np.concatenate([getattr(p, key) for p in parts]) for key in ("failing", "verdicts")
        )
        return cls(batch, ids, actual, failing, usable, verdicts)


@dataclass(frozen=True)
class Model:
    """A unit, and what is wrong with its operands."""

    unit: Accumulator
    fault: Miswiring | None = None

    def seen(self, pool: Observed) -> Observed:
        if self.fault is None:
            return pool
        return dataclasses.replace(pool, operands=self.fault(pool.operands), make_unit=self.fault.make_unit)


def _lag(findings: Findings, whole: Observed, due: Array) -> tuple[str, Array] | None:
    """The right results in other places, with the vectors that have one."""
    for lag in (n for size in range(1, min(33, len(due) // 4)) for n in (size, -size)):
        compared = findings.usable & np.roll(findings.usable, lag)
        compared[np.s_[:lag] if lag > 0 else np.s_[lag:]] = False
        if (compared & findings.failing).sum() >= 16 and not whole.differs(np.roll(due, lag))[compared].any():
            return (
                f"results are {abs(lag)} vector{'s' * (abs(lag) > 1)} {'late' if lag > 0 else 'early'}",
                compared,
            )
    return None


def _other_words(due: Array, signature: DotSignature) -> Iterator[tuple[str, Array]]:
    """What may befall the right result on its way out."""
    field = signature.results[0]
    if signature.sum_bits:
        size = 1 << field.bits
        signed = np.array([n - (n >> field.bits - 1) * size for n in due.tolist()], object)
        others = {
            "the sum is doubled": signed * 2,
            "the sum is halved": signed >> 1,
            "the sum is negated": -signed,
        }
        for width in range(field.bits - 1, 1, -1):
            half = 1 << width - 1
            others[f"the sum wraps at {width} bits"] = (signed + half) % (2 * half) - half
            others[f"the sum has {width} bits, and its sign is not extended"] = signed % (2 * half)
        yield from ((words, (sums % size).astype(field.storage)) for words, sums in others.items())
    for bit in range(field.bits):
        mask = np.array(1 << bit, field.storage)
        yield f"bit {bit} of the result is stuck at 0", due ^ due & mask
        yield f"bit {bit} of the result is stuck at 1", due | mask


def _of_the_word(findings: Findings, whole: Observed, due: Array) -> tuple[str, Array] | None:
    """The one change to the right results that gives every answer, if there is just one."""
    wrong = findings.usable & whole.differs(due)
    others = _other_words(due, whole.signature) if wrong.sum() >= 3 * _LEAST else ()
    found = [words for words, other in others if not whole.differs(other)[findings.usable].any()]
    return (found[0], wrong) if len(found) == 1 else None


def _near(pool: Observed, predicted: Array) -> Array:
    """Where an answer is the predicted one, or next to it."""
    if pool.signature.sum_bits:
        return ~pool.differs(predicted)
    near: Array = ~pool.differs(predicted) | (np.abs(ordinals(predicted) - ordinals(pool.answers)) <= 1)
    return near


def _miswirings(pool: Observed, wrong: Array) -> Iterator[Miswiring]:
    signature = pool.signature
    rates = wiring.rates_alone(signature, pool.operands, wrong)
    lanes = np.flatnonzero(rates > 2 * np.quantile(rates, 0.1))
    # A lane may be missing from those, as a product that is alone need not show its fault.
    stride = np.gcd.reduce(np.diff(lanes)) if len(lanes) > 2 else 0
    filled = [np.arange(lanes[0], lanes[-1] + 1, stride)] if stride else []
    for some in [lanes, *filled, *wiring.likeliest_lanes(signature, pool.operands, wrong)[:, None]]:
        yield from wiring.of_lanes(signature, some) if 0 < len(some) < signature.lanes else ()
    yield from wiring.of_all_lanes(signature)
    yield from wiring.of_lanes(signature, np.arange(signature.lanes))
    for count in range(1, min(signature.lanes, 9)):  # for vectors in which no product is alone
        yield next(wiring.of_lanes(signature, np.arange(signature.lanes)[-count:]))


def _best_miswiring(pool: Observed, wrong: Array) -> Miswiring | None:
    """The one that gives most of a sample's answers, if it gives more than no fault does."""
    rows = [np.flatnonzero(mask) for mask in (wrong, ~wrong)]
    size = max(2**14 // pool.signature.lanes, 32)
    some = pool.take(np.concatenate([each[thin(len(each), size)] for each in rows]))
    best, least = None, int(some.differs(some.predict()).sum())
    for fault in _miswirings(pool, wrong):
        seen = Model(pool.signature.unit, fault).seen(some)
        if (misses := int(seen.differs(seen.predict()).sum())) < least:
            best, least = fault, misses
        if not least:
            break
    return best


def _models(pool: Observed, of_length: bool) -> Iterator[Model]:
    """Those worth confirming, from the vectors that are there to find one. Exact ones come first.

    of_length: shorter products have passed, so only a promotion can be the cause.
    """
    signature, unit = pool.signature, pool.signature.unit
    if of_length:
        found, misses = fitting.Search(pool, ("promote",), effort=2e6, thorough=False).run([unit])
        yield from [Model(found)] * (not misses.any())
        return
    fault = _best_miswiring(pool, pool.differs(pool.predict()))
    wired = [] if fault is None else [Model(unit, fault)]
    if wired and not (seen := wired[0].seen(pool)).differs(seen.predict()).any():
        yield wired.pop()
    for each in [None, *(model.fault for model in wired)] if not signature.sum_bits else ():
        search = fitting.Search(Model(unit, each).seen(pool), effort=3e6, thorough=False)
        found, misses = search.run([unit, *fitting.neighbours(unit, signature)])
        if not misses.any():
            found = _least_changed(found, search.pool)
            # The record may have no place for the fault, as one with no window has none for another cut.
            yield Model(found, each if pool.misses(found).any() else None)
    yield from wired


def _least_changed(unit: Accumulator, pool: Observed) -> Accumulator:
    """Each field as it is due if the answers allow; a window or a floor that nothing reaches is none."""
    signature, fits = pool.signature, fitting.fits_all([pool])
    due = fitting.fields_of(signature.unit)
    found = fitting.fields_of(unit := fitting.simplest(unit, due, signature, fits))
    without = {name: None for name in ("bits", "floor") if found[name] != due[name]}
    return fitting.simplest(unit, found | without, signature, fits)


def _unit_in_words(unit: Accumulator, pool: Observed) -> str:
    """How a unit that gives every answer differs. Where the answers leave a number open, it is a range."""
    signature, fits = pool.signature, fitting.fits_all([pool])
    found, due = fitting.fields_of(unit), fitting.fields_of(signature.unit)
    for name in ("bits", "floor", "keep", "step", "promote"):
        if found[name] not in (None, due[name]):
            low, high = fitting.fitting_range(unit, name, signature, fits)
            endless = name in ("step", "promote") and high >= signature.lanes
            found[name] = f"{low} or more" if endless else low if low == high else f"{low} to {high}"
    return differences(found, due, signature.unit_output)


def _rival(unit: Accumulator, pool: Observed) -> Accumulator | None:
    """A unit that differs from the expected one in one field, which is not `unit`'s, and fits as well."""
    signature, fits = pool.signature, fitting.fits_all([pool])
    due, found = fitting.fields_of(signature.unit), fitting.fields_of(unit)
    changed = [name for name in due if due[name] != found[name]]
    for name in fitting.FITTED:
        for value in (
            fitting.other_values(name, due, signature) if [name] != changed or name == "rounding" else ()
        ):
            other = fitting.as_unit(due | {name: value}, signature)
            if other and other != unit and fits(other) and not fitting.alike(unit, other, signature):
                return other
    return None


@dataclass
class DotDiagnosis:
    """of_length: the vectors are entries of one call, and shorter ones have passed."""

    tally: Tally
    of_length: bool = False
    lines: list[str] = dataclasses.field(default_factory=list)
    is_misplaced: bool = False

    def __post_init__(self) -> None:
        signature, self.findings = self.tally.signature, Findings.of(self.tally)
        assert isinstance(signature, DotSignature)
        self.signature, self.left = signature, self.findings.failing.copy()
        self.name = signature.results[0].name
        self.rows = np.flatnonzero(self.findings.usable)
        self.pool = Observed(signature, self.findings.batch.data, self.findings.actual[self.name], True).take(
            self.rows
        )

    def _add(self, words: str, rows: Array) -> None:
        explained = np.zeros(len(self.left), bool)
        explained[rows] = True
        count, total = int((explained & self.left).sum()), int(self.findings.failing.sum())
        self.left &= ~explained
        if count:
            self.lines.append(f"{words} (explains {count} of the {total} failing vectors examined)")

    def _confirm(self, model: Model, pool: Observed, fresh: Array) -> bool:
        """Name the model if it gives the answers. A miswiring may leave some of them one place off."""
        signature, seen = self.signature, model.seen(pool)
        due, predicted = pool.predict(), seen.predict(model.unit)
        misses, wrong = pool.differs(predicted), pool.differs(due)
        if (wrong & ~misses & fresh).sum() < _LEAST:
            return False
        if misses.any():
            acts = dataclasses.replace(pool, answers=due).differs(predicted)
            # Many faults give a zero, an infinity or a NaN, so those alone show none beside another.
            telling = True if signature.sum_bits else is_live(signature.results[0].values(pool.answers))
            if (
                model.unit != signature.unit
                or (wrong & ~misses & fresh & telling).sum() < _LEAST
                or not _near(pool, predicted)[acts].all()
                or misses[acts].mean() > 0.1
            ):
                return False
        words = [model.fault.words] if model.fault else []
        if model.unit != signature.unit:
            unit = _least_changed(model.unit, seen)
            if rival := _rival(unit, seen):
                both = (_unit_in_words(each, seen) for each in (unit, rival))
                self.lines.append("these vectors cannot tell two causes apart: {}; or {}".format(*both))
                return False
            words.append(_unit_in_words(unit, seen))
            self.tally.follows = None if model.fault else unit.replace(name=f"{signature.unit.name}+measured")
        self._add("; ".join(filter(None, words)), self.rows[wrong & ~misses])
        if model.fault is None:
            fits = fitting.fits_all([pool])
            if names := list(dict.fromkeys(row.name for row in fitting.listed_rows(signature) if fits(row))):
                self.lines.append(
                    f"every result examined is that of the accumulator {' and of '.join(names)}"
                )
        return True

    def _of_results(self) -> None:
        whole = dataclasses.replace(self.pool, answers=self.findings.actual[self.name])
        due = self.findings.batch.data[self.name][:, 0]
        late = _lag(self.findings, whole, due)
        if found := late or _of_the_word(self.findings, whole, due):
            self._add(*found)
            self.is_misplaced = late is not None
            return
        # With the signs of zeros and the bits of NaNs, if they count and a record has them; else without.
        strict = self.tally.rules.fails(Verdict.SAME_VALUE)
        for by_value in (False, True) if strict else (True,):
            pool = dataclasses.replace(self.pool, by_value=by_value)
            wrong = pool.differs(pool.predict())
            if not by_value and _has_odd_nans(pool):
                continue
            fresh = np.zeros(len(pool), bool)
            for rows in (np.flatnonzero(wrong), np.flatnonzero(~wrong)):
                fresh[rows[1::3]] = True
            models = _models(pool.take(np.flatnonzero(~fresh)), self.of_length)
            if (wrong & fresh).sum() >= _LEAST and any(self._confirm(model, pool, fresh) for model in models):
                return
            if (wrong == self.pool.differs(pool.predict())).all():
                return

    def _measure(self) -> Iterator[str]:
        """What is known of the failing vectors that have no cause."""
        findings, signature, field = self.findings, self.signature, self.signature.results[0]
        due, actual = findings.batch.data[self.name][:, 0], findings.actual[self.name]
        wrong = self.left & findings.usable & dataclasses.replace(self.pool, answers=actual).differs(due)
        if wrong.any():
            words = f"cause not found for {wrong.sum()} vectors whose result is wrong"
            if not signature.sum_bits:
                batch = findings.batch.take(wrong)
                holds = (
                    b
                    for b in range(60, 3, -1)
                    if results.within_bound(signature, batch.data, actual[wrong, None], b).all()
                )
                bound = next(holds, None)
                words += f"; all are within --bound {bound}" if bound else ""
                distance = np.abs(ordinals(due[wrong]) - ordinals(actual[wrong])).max()
                words += f", and within {distance} ulps" * bool(bound and distance < 1000)
            shared = set(tag_names(int(np.bitwise_and.reduce(findings.batch.tags[wrong]))))
            tags = " and ".join(tag for tag in TAGS if tag in shared and wrong.sum() > 2)
            yield words + f"; all have the tag {tags}" * bool(tags)
            rates = wiring.rates_alone(signature, self.pool.operands, wrong[self.rows])
            if (
                0 < len(lanes := np.flatnonzero(rates > 0)) <= min(16, signature.lanes // 2)
                and rates[lanes].min() > 0.2
            ):
                yield f"a product that is alone fails in {wiring.listed(lanes, 'lane')}, and in no other"
        if same := int((self.left & findings.usable & ~wrong & (due != actual)).sum()):
            yield f"{same} vectors differ only in the sign of a zero or the bits of a NaN"
        for name in (name for name in findings.actual if name != field.name):
            given, right = findings.actual[name], findings.batch.data[name][:, 0]
            yield from _of_bits(
                name, given[(due == actual) | ~findings.usable], right[(due == actual) | ~findings.usable]
            )

    def smallest(self, fails_alone: Callable[[Batch], bool] | None) -> str | None:
        """The wrong vector with the fewest terms."""
        findings, signature = self.findings, self.signature
        due, actual = findings.batch.data[self.name][:, 0], findings.actual[self.name]
        rows = np.flatnonzero(findings.failing & findings.usable & (due != actual))
        products = results.real_products(signature, findings.batch.take(rows).data)
        size = (products != 0).sum(axis=1) + 4 * ~np.isfinite(products).all(axis=1)
        size += signature.lanes * 2 * (findings.verdicts[rows] != Verdict.WRONG)
        for at in np.argsort(size, kind="stable")[:8]:
            one = findings.batch.take(rows[at : at + 1])
            if fails_alone is None or fails_alone(one):
                live = np.flatnonzero(products[at] != 0)
                terms = [f"product {lane} is {float(products[at, lane]).hex()}" for lane in live[:6]]
                terms = terms + ["..."] * (len(live) > 6) or ["every product is 0"]
                if signature.has_addend:
                    terms.append(f"c is {shown(signature.fields['addend'], int(one.data['addend'][0, 0]))}")
                expected, got = (shown(signature.results[0], int(x[rows[at]])) for x in (due, actual))
                text = re.sub(r"\.?0*p", "p", ", ".join(terms))
                return f"smallest case: [{findings.ids[rows[at]]}] {text}: expected {expected}, actual {got}"
        return None

    def study(self) -> list[str]:
        if (self.pool.predict() != self.findings.batch.data[self.name][self.rows, 0]).any():
            self.lines.append("no cause is sought, as the set's results are not what its manifest describes")
        elif self.findings.failing[self.rows].any():
            self._of_results()
        return self.lines if self.is_misplaced else [*self.lines, *self._measure()]


def _has_odd_nans(pool: Observed) -> bool:
    """Whether its NaNs have several patterns, or one that no record gives."""
    field = pool.signature.results[0]
    if field.kind is None:
        return False
    nans = set(pool.answers[np.isnan(field.values(pool.answers))].tolist())
    known = (as_results(np.full(1, np.nan), pool.signature.output_dtype, nan) for nan in ("ones", "quiet"))
    return bool(nans) and not any(nans == set(bits_of(each).tolist()) for each in known)


def _of_bits(name: str, given: Array, due: Array) -> Iterator[str]:
    """Flags, or the bit `special`, in the vectors whose result is right."""
    for bit, flag in FLAG_NAMES.items() if name == "flags" else ((1, name),):
        missing, spurious = (int(np.count_nonzero(x & ~y & bit)) for x, y in ((due, given), (given, due)))
        if missing or spurious:
            of = np.count_nonzero(due & bit)
            yield f"{flag} is missing in {missing} of {of} vectors, and set without cause in {spurious}"


def dot_lines(tally: Tally, fails_alone: Callable[[Batch], bool] | None, alone: bool) -> Iterator[str]:
    """fails_alone: asks a live target about one vector. alone: the vectors are not of one call."""
    with np.errstate(all="ignore"):
        diagnosis = DotDiagnosis(tally, of_length=not alone)
        lines = diagnosis.study()
        smallest = diagnosis.smallest(fails_alone) if alone and not diagnosis.is_misplaced else None
    yield from lines
    yield from filter(None, [smallest])

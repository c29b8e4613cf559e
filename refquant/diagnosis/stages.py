"""Splitting a target by stage: is g right, is the scale right given g, and are the codes right under both?"""

import contextlib
import dataclasses
from dataclasses import dataclass, field

import numpy as np

from ..compare.verdicts import in_step_order
from ..floats import Array, bits_of
from ..formats import Cast
from ..recipes import Recipe
from ..recipes.checks import STATISTICS
from ..recipes.expressions import names_in
from ..vectors.batch import STAGES
from ..vectors.signature import Field
from .faults.measuring import commonest
from .places.alignment import Misplacement, align
from .sample import RESULT, Fault, Sample, Stage, Trait, fields_of, plain_name
from .search import Cause, acts, find_causes, predict
from .symptoms import symptoms, takes_a_candidate

# The stages of the trace at which a fault can alter each field, unless the target gave them. A fault in the
# input is looked for only where elements show it, since a scale cannot tell it from one in amax.
_TO_THE_SCALE = (*STATISTICS, "errors", "choice", "t", "scale")
_HOOKED = {
    "global": ("A", "g"),
    "amax": ("a",),
    "minimum": ("lo",),
    "maximum": ("hi",),
    "extreme": ("m",),
    "choice": ("errors", "choice"),
    "scales": ("A", "g", *_TO_THE_SCALE),
    "zero_points": ("lo", "hi", "m", "zero_point"),
    "scaled": ("x", "g", "S", "z", "y"),
    "codes": ("x", "g", "S", "z", "y", "codes"),
    "values": ("x", "A", "g", *_TO_THE_SCALE, "S", "zero_point", "z", "y", "codes", "values"),
}
_GIVEN_BY = {
    "global": ("A", "g"),
    "scales": ("a", "errors", "choice", "t", "scale"),
    "zero_points": ("zero_point",),
}
_OUTWEIGHS = 8  # a stage with so many times an earlier one's wrong vectors has a fault of its own


@dataclass
class Diagnosis:
    """explained: for each cause in words, the vectors of the sample whose wrong results it gives.

    stages: each field that is wrong, with its causes. notes: what was measured, and is no cause.
    """

    sample: Sample
    explained: dict[str, Array] = field(default_factory=dict)
    stages: list[tuple[Stage, list[Cause]]] = field(default_factory=list)
    misplaced: list[Misplacement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    follows: Cast | Recipe | None = None
    whole: bool = True

    def add(self, words: str, rows: Array) -> None:
        self.explained[words] = rows | self.explained.get(words, False)

    @property
    def causes(self) -> list[Cause]:
        return [cause for _, found in self.stages for cause in found]

    @property
    def by_itself(self) -> bool:
        """Whether the causes say that a vector fails whatever the others are."""
        traits = (cause.fault.traits for cause in self.causes)
        return self.whole and bool(self.explained) and not any(Trait.NOT_ALONE in each for each in traits)

    def lines(self) -> list[str]:
        failing = self.sample.facts["failing"] & ~self.sample.facts["asked"]
        counts = {words: int((rows & failing).sum()) for words, rows in self.explained.items()}
        ending = f"of the {failing.sum()} failing vectors examined)"
        return [
            f"{words} (explains {count} {ending}" for words, count in counts.items() if count
        ] + self.notes


def unseen(sample: Sample, field: Field) -> list[str]:
    """What a field shares with the scale or with g, and the target does not show."""
    signature = sample.batch.signature
    if signature.is_cast or "input" not in sample.batch.data or not signature.op.traced:
        return []
    recipe = signature.recipe
    of_elements = recipe.element_input if field.per == "element" else None
    own = {"scales": recipe.error, "zero_points": recipe.zero_point}.get(field.name, of_elements)
    names = names_in(own) if own else frozenset()
    shared = names & ({"A"} & {*sample.given} | (set() if field.name == "scales" else {"t", *STATISTICS}))
    return sorted(shared) + ["the transform"] * bool(recipe.transform)


def with_hooks(sample: Sample, field: Field) -> Stage:
    """A field, with the stages at which a fault can alter it."""
    hooked = _HOOKED.get(field.name, ()) if sample.batch.signature.op.traced else ()
    if "input" not in sample.batch.data:
        hooked = tuple(stage for stage in hooked if stage in ("g", "S", "z", "codes", "values"))
    if field.name in ("scales", "zero_points"):  # what the elements met is no part of what is stored
        given = {name: value for name, value in sample.given.items() if name != STAGES[field.name]}
        sample = dataclasses.replace(sample, given=given)
    return Stage(sample, field, hooked)


def _upstream(stage: Stage, answered: Sample) -> tuple[Stage, dict[str, str]]:
    """The stage under the g and the scale that the target used: its own, the right one, or its own moved.

    Also says which that is, for each of the two that is wrong, if the results can tell.
    """
    used, fields = dict[str, str](), stage.sample.batch.signature.fields
    order = in_step_order([*answered.actual, stage.field.name])
    earlier = order[: order.index(stage.field.name)] if stage.sample.batch.signature.op.traced else []
    for name in (name for name in _GIVEN_BY if name in earlier and STAGES[name] not in stage.sample.given):
        own, right = answered.actual[name], Stage(stage.sample, fields[name]).reference[1]
        differs = (own != right) & stage.sample.facts["usable"][:, None]
        options = {"own": own, "right": right} if differs.any() else {"own": own}
        if differs.any() and name == "scales" and fields[name].bits == 8:
            offset = commonest((right.astype(int) - own)[differs])[0]
            moved = (own.astype(int) + offset).clip(0, 254).astype(np.uint8)
            options[f"{offset:+d}"] = np.where(own == 255, own, moved)
        stages, hooked = {}, tuple(hook for hook in stage.hooked if hook not in _GIVEN_BY[name])
        for which, patterns in options.items():
            given = stage.sample.given | {STAGES[name]: fields[name].typed(np.ascontiguousarray(patterns))}
            if name == "scales" and fields[name].bits == 32 and "t" in unseen(stage.sample, stage.field):
                t = Stage(stage.sample, fields[name]).reference[0]["t"]  # a float32 scale shows it
                given["t"] = np.where(patterns == right, t, given["scale"])
            stages[which] = Stage(dataclasses.replace(stage.sample, given=given), stage.field, hooked)
        counts = {which: int(each.wrong.sum()) for which, each in stages.items()}
        best = min(counts, key=counts.__getitem__)
        best = best if 2 * counts[best] < counts["own"] else "own"  # a scrambled cast fits none of them
        stage = stages[best]
        if best != "own" or counts.get("right", 0) > counts["own"]:
            used[name] = best
    return stage, used


def _with_earlier_causes(stage: Stage, diagnosis: Diagnosis) -> tuple[Stage, str]:
    """The stage under the faults of earlier ones, if they reach it by what the target does not show.

    If that may be so, but is not known, it also gives what they share, in words. Where they are wrong in few
    vectors, it leaves those out instead.
    """
    shared = [
        name for name in unseen(stage.sample, stage.field) if name not in stage.sample.given or name == "A"
    ]
    if not shared or not diagnosis.stages or not stage.wrong.any():
        return stage, ""
    known = diagnosis.whole and not any(c.conditions or c.fault.stage == RESULT for c in diagnosis.causes)
    faults: list[Fault] = [cause.fault for cause in diagnosis.causes if not cause.conditions]
    carried = tuple(f for f in faults if f.stage == "A" or f.stage not in (RESULT, *stage.sample.given))
    other = dataclasses.replace(stage, sample=dataclasses.replace(stage.sample, carried=carried))
    with contextlib.suppress(ValueError):  # two changes that no one scheme can have
        if carried and other.wrong.sum() < stage.wrong.sum():
            mended, stage = (stage.wrong & ~other.wrong).any(axis=1), other
            for words in [*diagnosis.explained] if len(diagnosis.explained) == 1 else ():
                diagnosis.add(words, np.asarray(mended))
    if known or not stage.wrong.any():
        return stage, ""
    earlier = np.any([each.wrong.any(axis=1) for each, _ in diagnosis.stages], axis=0)
    if (stage.wrong.any(axis=1) & ~earlier).sum() > _OUTWEIGHS * earlier.sum():
        return dataclasses.replace(
            stage, sample=stage.sample.using(stage.sample.facts["usable"] & ~earlier)
        ), ""
    return stage, " and ".join(shared)


def _without_the_unreachable(stage: Stage, answered: Sample) -> tuple[Stage, int]:
    """Leave out the vectors that go wrong where a wrong g or scale takes a stage beyond what right ones can.

    No unit needs to handle those numbers, so they show no second fault. Also gives how many they are.
    """
    (run, _), sample, right = stage.reference, stage.sample, answered.batch
    earlier = [
        name for name in ("global", "scales") if name in answered.actual and STAGES[name] in sample.given
    ]
    if not earlier or not stage.wrong.any():
        return stage, 0
    moved = np.any([bits_of(sample.given[STAGES[n]]) != right.data[n] for n in earlier], axis=0)[:, 0]
    factor = (1 if run["g"] is None else run["g"]) * (1 if stage.field.name == "scales" else run["S"])
    factor = np.abs(factor) if sample.batch.signature.recipe.has_signed_scales else factor
    beyond = ~((factor > 0) & (factor < np.inf))
    if "y" in run and stage.field.per == "element":
        beyond = beyond | ~(np.abs(run["y"]) < 2.0 ** (np.frexp(sample.batch.signature.cast.format.max)[1]))
    rows = moved & (beyond & stage.wrong).any(axis=1)
    kept = dataclasses.replace(stage, sample=sample.using(sample.facts["usable"] & ~rows))
    return kept, int((rows & ~sample.facts["asked"]).sum())


def _study(diagnosis: Diagnosis, stage: Stage, live: bool, under: str) -> None:
    """Find the causes of one field's wrong results, and measure what they leave."""
    facts, searched, causes = stage.sample.facts, stage, []
    if stage.field.per == "tensor":  # one vector stands for all that share its g
        usable = np.flatnonzero(facts["usable"])
        searched = stage.take(usable[np.unique(facts["extent"][usable], return_index=True)[1]])
    if not stage.sample.batch.signature.draws_its_own or stage.field.per != "element":
        causes = find_causes(searched, live)
    predicted = predict(stage, causes)
    left = stage.differ(predicted, stage.actual) & (stage.wrong if stage.sample.rules.ulps else True)
    for number, cause in enumerate(causes):
        so_far, before = (predict(stage, causes[:count]) for count in (number + 1, number))
        overridden = (stage.differ(so_far, before) & stage.differ(so_far, predicted)).any()
        sweeping = Trait.SWEEPING in cause.fault.traits and not cause.conditions
        overridden |= sweeping and cause is not causes[-1]
        diagnosis.add(
            cause.words + ", except as below" * bool(overridden),
            np.asarray((acts(stage, causes, cause) & ~left).any(axis=1)),
        )
    diagnosis.stages.append((stage, causes))
    if left.any():
        count, diagnosis.whole = int((left.any(axis=1) & ~facts["asked"]).sum()), False
        what = plain_name(stage.field)
        which = f"{count} {'more ' * bool(causes)}vectors" if count else "some further vectors"
        measured = "".join(f"; {fact}" for fact in symptoms(stage, predicted, left))
        diagnosis.notes.append(f"cause not found for the {what} of {which}{under}{measured}")


def _how_used(which: str) -> str:
    if which in ("own", "right"):
        return "and the elements are scaled by that scale" if which == "own" else "in the stored scale only"
    used = f"the elements are scaled by that code {which[0]} {which[1:]}"
    return f"in the stored code only, and its clamp moved with it: {used}"


def _misplaced(diagnosis: Diagnosis) -> tuple[Sample, list[str]]:
    """The sample with all in its place, and the words for a stored scale that alone is misplaced."""
    fields, results = fields_of(diagnosis.sample), diagnosis.sample.batch.signature.results
    sample, moved = align(diagnosis.sample, fields)
    together = len(moved) == len(fields) and len({(m.words, m.read) for m, _ in moved}) == 1
    for each, rows in moved:
        name = "output" if together and each.field in results and not each.read else plain_name(each.field)
        what = (
            f"the elements meet {name}" if each.read and each.field in results else name + " read" * each.read
        )
        what = {"both": "elements read and written", "amax": "amax is taken from the input"}.get(
            each.way, what
        )
        diagnosis.add(f"{what} {each.words}", rows)
        diagnosis.misplaced.append(each)
    alone = [(m.field.name, m.read) for m in diagnosis.misplaced] == [("scales", False)]
    return sample, list(diagnosis.explained) if alone else []


def subject(field: Field) -> str:
    name = plain_name(field)
    return "g is" if field.name == "global" else f"the {name} {'are' if name.endswith('s') else 'is'}"


def _verdict(diagnosis: Diagnosis, stage: Stage, under: str, unreachable: int) -> str:
    """Whether one field is right, for the line `by stage:`."""
    what = subject(stage.field)
    if stage.field.name == "scales" and stage.hooked and stage.sample.batch.signature.recipe.error:
        if not stage.wrong.any():
            what = "the scales and the choice among them are"
        elif takes_a_candidate(stage).all():
            what = "each scale is that of a candidate, but the choice is"
    under += f" {'and' if under else 'under'} the cause above" * bool(stage.sample.carried)
    placed = " once in place" * any(m.field == stage.field or m.read for m in diagnosis.misplaced)
    aside = f", leaving out {unreachable} vectors in which that takes a number out of range"
    return f"{what} {'wrong' if stage.wrong.any() else 'right'}{under}{placed}{aside * bool(unreachable)}"


def _say_how_used(diagnosis: Diagnosis, sample: Sample, words: str, which: str) -> None:
    """Add to the scale's one cause which scale the elements met."""
    rows = diagnosis.explained.pop(words)
    if diagnosis.whole and which not in ("own", "right"):  # where the clamp hides it in the scale
        differs = (sample.actual["codes"] != sample.batch.data["codes"]).any(axis=1)
        rows = rows | sample.facts["usable"] & differs
    diagnosis.add(f"{words}, {_how_used(which)}", rows)


def split_by_stage(diagnosis: Diagnosis, live: bool) -> None:
    """Add the misplacements, the causes of each stage that is wrong, and a line on which stages are."""
    answered, verdicts = diagnosis.sample, []
    sample, of_the_scale = _misplaced(diagnosis)
    upstream = answered if of_the_scale else sample  # a misplaced scale may be the one that the elements met
    for each in fields_of(answered):
        stage, used = _upstream(with_hooks(sample, each), upstream)
        stage, shared = _with_earlier_causes(stage, diagnosis)
        stage, unreachable = _without_the_unreachable(stage, answered)
        own = [
            {"global": "g"}.get(name, name.replace("_", " "))
            for name, which in used.items()
            if which == "own"
        ]
        under = f" under the target's own {' and '.join(own)}" * bool(own)
        verdicts.append(_verdict(diagnosis, stage, under, unreachable))
        if shared:
            verdicts[-1] += f", which may follow from that, as they too depend on {shared}"
            count = (stage.wrong.any(axis=1) & ~stage.sample.facts["asked"]).sum()
            words = f"cause not found for the {plain_name(each)} of {count or 'some further'} vectors"
            diagnosis.notes.append(f"{words}; none was looked for, since an earlier stage is wrong")
            diagnosis.whole = False
        elif stage.wrong.any():
            known = len(diagnosis.explained)
            _study(diagnosis, stage, live, under)
            of_the_scale += list(diagnosis.explained)[known:] if each.name == "scales" else []
        elif (
            each.name == "codes" and "scales" in used and len(of_the_scale) == 1 and not stage.sample.carried
        ):
            _say_how_used(diagnosis, sample, of_the_scale[0], used["scales"])
    if len(verdicts) > 1:
        diagnosis.notes.append(f"by stage: {'; '.join(verdicts)}")

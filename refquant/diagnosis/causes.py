"""The diagnosis: align the results, split them by stage, measure the faulty one, and print what is confirmed."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..compare.tally import Tally
from ..compare.verdicts import TargetFailure, in_step_order
from ..floats import Array
from ..formats import Cast
from ..recipes import Recipe
from ..recipes.recipe import FIELDS
from ..vectors.batch import STAGES
from ..vectors.signature import Field
from .alignment import Misplacement, align
from .measuring import commonest
from .naming import other_schemes
from .probes import LiveTarget, ask_again
from .sample import Fault, Sample, Stage, take_sample
from .search import Cause, acts, find_causes, predict
from .smallest import smallest_case
from .symptoms import symptoms

# The stages of the trace at which a fault can alter each field, once the fields before it are taken as given.
_HOOKED = {
    "global": ("A", "g"),
    "amax": ("x", "a"),
    "scales": ("x", "g", "a", "t", "scale"),
    "scaled": ("x", "g", "S", "y"),
    "codes": ("x", "g", "S", "y", "codes"),
    "values": ("x", "g", "a", "t", "scale", "S", "y", "codes", "values"),
}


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

    def lines(self) -> list[str]:
        failing = self.sample.facts["failing"] & ~self.sample.facts["asked"]
        counts = {words: int((rows & failing).sum()) for words, rows in self.explained.items()}
        ending = f"of the {failing.sum()} failing vectors examined)"
        return [
            f"{words} (explains {count} {ending}" for words, count in counts.items() if count
        ] + self.notes


def _fields(sample: Sample) -> list[Field]:
    return [sample.batch.signature.fields[name] for name in in_step_order(sample.actual)]


def _gives_all(sample: Sample, changes: dict[str, object]) -> bool:
    """Whether the scheme with these changes gives every answer. A few vectors rule out nearly all."""
    fault = Fault("", 0, changes=changes)
    for some in (sample.take(np.flatnonzero(sample.facts["failing"])[::64]), sample):
        for stage in (Stage(some, each) for each in _fields(some)):
            if stage.differ(stage.predict([fault])[1], stage.actual).any():
                return False
    return True


def _listed_recipe(diagnosis: Diagnosis, live: LiveTarget | None) -> bool:
    """Name a recipe of the catalog, if the target passes it."""
    sample, signature = diagnosis.sample, diagnosis.sample.batch.signature
    failing = sample.facts["failing"]
    if not signature.op.traced or (failing & ~sample.facts["usable"]).any() or failing.sum() < 8:
        return False
    for words, other in other_schemes(signature.scheme, signature.op.scheme_fields, listed=True):
        if not words.startswith("matches"):
            break
        if _gives_all(sample, {name: getattr(other, name) for name in FIELDS}) and (
            live is None or live.follows(other)
        ):
            # Without a run on that recipe's own vectors, the claim is for this set alone.
            diagnosis.add(
                words
                if live
                else words.replace("matches", "on every vector of this set, gives the results of", 1),
                failing,
            )
            diagnosis.follows = other
            return True
    return False


def _upstream(stage: Stage, answered: Sample) -> tuple[Stage, dict[str, str]]:
    """The stage under whichever g and scale the target used: those it gave, the right ones, or its own moved back.

    Also says, for each of the two that is wrong, which one that is.
    """
    used, fields = dict[str, str](), stage.sample.batch.signature.fields
    earlier = in_step_order([*answered.actual, stage.field.name])
    for name in ("global", "scales"):
        if (
            name not in answered.actual
            or earlier.index(name) >= earlier.index(stage.field.name)
            or stage.field.name == "amax"
        ):
            continue
        own, right = answered.actual[name], Stage(stage.sample, fields[name]).reference[1]
        options = {"own": own} if (own == right).all() else {"own": own, "right": right}
        if len(options) > 1 and own.dtype == np.uint8:
            offset = commonest((right.astype(int) - own)[own != right])[0]
            options[f"{offset:+d}"] = np.where(
                own == 255, own, (own.astype(int) + offset).clip(0, 254)
            ).astype(np.uint8)
        stages = {}
        for which, patterns in options.items():
            given = stage.sample.given | {STAGES[name]: fields[name].typed(np.ascontiguousarray(patterns))}
            hooked = tuple(hook for hook in stage.hooked if hook != STAGES[name])
            stages[which] = Stage(dataclasses.replace(stage.sample, given=given), stage.field, hooked)
        best = min(stages, key=lambda which: int(stages[which].wrong.sum()))
        stage, used = stages[best], used | ({name: best} if len(options) > 1 else {})
    return stage, used


def _study(diagnosis: Diagnosis, stage: Stage, live: bool, under: str) -> None:
    """Find the causes of one field's wrong results, and measure what they leave."""
    rows, causes = np.arange(len(stage.sample)), []
    if stage.field.per == "tensor":  # one vector stands for its call
        usable = np.flatnonzero(stage.sample.facts["usable"])
        rows = usable[np.unique(stage.sample.facts["call"][usable], return_index=True)[1]]
    if not stage.sample.batch.signature.draws_its_own or stage.field.per != "element":
        causes = find_causes(stage.take(rows) if len(rows) < len(stage.sample) else stage, live)
    predicted = predict(stage, causes)
    left = stage.differ(predicted, stage.actual) & (stage.wrong if stage.sample.rules.ulps else True)
    for cause in causes:
        diagnosis.add(cause.words, np.asarray((acts(stage, causes, cause) & ~left).any(axis=1)))
    diagnosis.stages.append((stage, causes))
    if left.any():
        count, diagnosis.whole = int((left.any(axis=1) & ~stage.sample.facts["asked"]).sum()), False
        what = "global scale" if stage.field.name == "global" else stage.field.name
        facts = "".join(f"; {fact}" for fact in symptoms(stage, predicted, left))
        diagnosis.notes.append(
            f"cause not found for the {what} of {count} {'more ' * bool(causes)}vectors{under}{facts}"
        )


def _how_used(which: str) -> str:
    if which in ("own", "right"):
        return "and the elements are scaled by that scale" if which == "own" else "in the stored scale only"
    return f"in the stored code only, and its clamp moved with it: the elements are scaled by that code {which[0]} {which[1:]}"


def _by_stage(diagnosis: Diagnosis, live: bool) -> None:
    answered, fields = diagnosis.sample, _fields(diagnosis.sample)
    sample, moved = align(answered, fields)
    results = answered.batch.signature.results
    together = len(moved) == len(fields) and len({m.words for m, _ in moved}) == 1
    scale_words, verdicts = [], []
    for misplacement, rows in moved:
        name = misplacement.field.name
        words = f"{'output' if together and misplacement.field in results else name}{' read' * (name not in answered.actual)} {misplacement.words}"
        diagnosis.add(words, rows)
        diagnosis.misplaced.append(misplacement)
        scale_words += [words] * (name == "scales" and name in answered.actual and not together)
    for each in fields:
        # A misplaced scale may be the very one that the elements met.
        as_given = answered if scale_words and len(moved) == 1 else sample
        hooked = _HOOKED.get(each.name, ()) if sample.batch.signature.op.traced else ()
        if each.name == "values" and "input" not in sample.batch.data:
            hooked = tuple(stage for stage in hooked if stage in ("g", "S", "codes", "values"))
        stage, used = (
            _upstream(Stage(sample, each, hooked), as_given)
            if hooked or each.kind is None
            else (Stage(sample, each), {})
        )
        if scale_words and len(moved) == 1 and used.get("scales") == "own":
            followed = moved[0][0].sources(answered, np.arange(len(sample)))[1] & sample.facts["usable"]
            stage = dataclasses.replace(
                stage, sample=dataclasses.replace(stage.sample, facts=sample.facts | {"usable": followed})
            )
        own = [{"global": "g", "scales": "scales"}[name] for name, which in used.items() if which == "own"]
        under = f" under the target's own {' and '.join(own)}" * bool(own)
        what = (
            "g is"
            if each.name == "global"
            else f"the {each.name} {'is' if each.name in ('amax', 'scaled') else 'are'}"
        )
        placed = " once in place" * any(m.field == each for m, _ in moved)
        verdicts.append(f"{what} {'wrong' if stage.wrong.any() else 'right'}{under}{placed}")
        if each.name == "codes" and "scales" in used and not stage.wrong.any():
            suffix = f", {_how_used(used['scales'])}"
            diagnosis.explained = {
                words + suffix * (words in scale_words): rows for words, rows in diagnosis.explained.items()
            }
        if stage.wrong.any():
            known = set(diagnosis.explained)
            _study(diagnosis, stage, live, under)
            scale_words += [
                words for words in diagnosis.explained if words not in known and each.name == "scales"
            ]
    if len(verdicts) > 1:
        diagnosis.notes.append(f"by stage: {'; '.join(verdicts)}")


def _as_a_scheme(diagnosis: Diagnosis, live: LiveTarget | None) -> Cast | Recipe | None:
    """The scheme that has all the causes, if they are changes to one and it gives every answer."""
    sample, scheme = diagnosis.sample, diagnosis.sample.batch.signature.scheme
    causes = [cause for _, found in diagnosis.stages for cause in found]
    changes = {name: value for cause in causes for name, value in cause.fault.changes.items()}
    if (
        not changes
        or (sample.facts["failing"] & ~sample.facts["usable"]).any()
        or not _gives_all(sample, changes)
    ):
        return None
    if isinstance(scheme, Recipe):
        changes |= {
            "name": f"{scheme.name}+measured",
            "description": "",
            "library": "",
            "version": "",
            "evidence": "",
            "deviations": (),
        }
    found = dataclasses.replace(scheme, **changes)
    return found if live is None or live.follows(found) else None


def _not_finite(diagnosis: Diagnosis) -> None:
    """Blocks with a NaN or an infinity, which no model is held to."""
    sample, signature = diagnosis.sample, diagnosis.sample.batch.signature
    special = sample.batch.tagged(*signature.op.open_tags)
    if not (failing := special & sample.facts["failing"]).any() or diagnosis.misplaced:
        return
    name = "scales" if "scales" in sample.actual else signature.results[0].name
    finite = failing & ~np.isnan(signature.fields[name].values(sample.actual[name])).all(axis=1)
    kinds = [
        words
        for tag, words in (("nan", "a NaN"), ("infinity", "an infinity"))
        if (finite & sample.batch.tagged(tag) & (sample.batch.tagged("nan") == (tag == "nan"))).any()
    ]
    if finite.any() and sample.rules.standard == "mx-1.1":
        diagnosis.add(
            f"a block with {' or '.join(kinds)} does not get the NaN scale that MX 1.1 requires", finite
        )
    elif finite.any():
        diagnosis.notes.append(
            f"{finite.sum()} blocks with {' or '.join(kinds)} do not get the NaN scale of §3.3, which MX 1.0 leaves open"
        )
    if (others := failing & ~finite).any():
        diagnosis.notes.append(
            f"in {others.sum()} blocks that are not finite, the scale is NaN and only the codes under it, or its bits, differ from §3.3; the standard leaves those open"
        )


def study(
    tally: Tally, fed_global: bool, live: LiveTarget | None, across: Callable[[int], int] | None
) -> Diagnosis:
    """The diagnosis of a tally that has failing evidence."""
    asked = list(ask_again(tally, live)) if live and not tally.signature.op.matrices else []
    with np.errstate(all="ignore"):
        diagnosis = Diagnosis(take_sample(tally.evidence, asked, tally.rules, fed_global, across))
        facts = diagnosis.sample.facts
        if (facts["failing"] & facts["usable"]).any() and not _listed_recipe(diagnosis, live):
            _by_stage(diagnosis, live is not None)
            diagnosis.follows = _as_a_scheme(diagnosis, live)
        _not_finite(diagnosis)
    if any(mask[found.failing].any() for found in tally.evidence for mask in found.unknown.values()):
        diagnosis.notes.append(
            "some outputs hold x or z digits: look for an undriven signal, a missing reset or a short wait"
        )
    return diagnosis


def _lines(
    tally: Tally, fed_global: bool, live: LiveTarget | None, across: Callable[[int], int] | None
) -> Iterator[str]:
    diagnosis = study(tally, fed_global, live, across)
    tally.follows = diagnosis.follows
    yield from diagnosis.lines()
    if live or not diagnosis.misplaced:
        yield smallest_case(tally, live, diagnosis.whole and bool(diagnosis.explained))


def diagnose(
    tally: Tally,
    *,
    fed_global: bool = True,
    live: LiveTarget | None = None,
    across: Callable[[int], int] | None = None,
    context: str = "",
) -> None:
    """Add the confirmed causes of a tally's failures, what was measured, and the smallest case, to its `diagnosis`.

    fed_global: the target was handed each vector's g. across: the blocks in a row of a call of so many, if
    each batch was a call. context: the one call that the tally is of, in words.
    """
    if not any(found.failing.any() for found in tally.evidence):
        return
    try:
        for line in _lines(tally, fed_global, live, across):
            if not ((context and "failing case" in line) or (context and "failing vector," in line)):
                tally.diagnosis.append(f"{context}: {line}" if context else line)
    except TargetFailure as failure:
        tally.diagnosis.append(f"the diagnosis was cut short, as the target {failure.message}")
    except Exception as error:  # the verdict stands without it
        tally.diagnosis.append(
            f"the diagnosis failed, which is a bug in refquant: {type(error).__name__}: {error}"
        )

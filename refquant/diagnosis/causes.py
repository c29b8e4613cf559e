"""The diagnosis of a tally: the causes that are confirmed, what was measured, and the smallest case."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from ..compare.tally import Tally
from ..compare.verdicts import TargetFailure
from ..formats import Cast
from ..recipes import Recipe
from ..recipes.recipe import FIELDS
from ..vectors.batch import Batch
from ..vectors.signature import Signature
from .faults import unmeasured
from .naming import other_schemes
from .places.tiles import other_tiling
from .probes import LiveTarget, ask_again
from .products.causes import dot_lines
from .sample import Fault, Sample, Stage, fields_of, plain_name, take_sample
from .smallest import smallest_case
from .stages import Diagnosis, split_by_stage, subject, unseen, with_hooks
from .together import LEAST_FAILING, gives_all, one_cause
from .transforms import early_faults


def _stores_alike(signature: Signature, other: Cast | Recipe) -> bool:
    """Whether another recipe's scales have the same type."""
    dtype = signature.float_dtype
    return isinstance(other, Recipe) and other.scale_dtype(dtype) == signature.recipe.scale_dtype(dtype)


def _listed_recipe(diagnosis: Diagnosis, live: LiveTarget | None) -> bool:
    """Name a recipe of the catalog, if the target passes it, and has its signs of zero too."""
    sample, signature = diagnosis.sample, diagnosis.sample.batch.signature
    failing = sample.facts["failing"]
    if not signature.op.traced or (failing & ~sample.facts["usable"]).any() or failing.sum() < LEAST_FAILING:
        return False
    accept = tuple(kind for kind in sample.rules.accept if kind != "same-value")
    exactly = dataclasses.replace(sample, rules=dataclasses.replace(sample.rules, accept=accept))
    for words, other in other_schemes(signature.scheme, signature.op.scheme_fields, listed=True):
        if not words.startswith("matches"):
            break
        as_fault = Fault("", 0, changes={name: getattr(other, name) for name in FIELDS})
        if (
            _stores_alike(signature, other)
            and gives_all(exactly, as_fault)
            and (not live or live.follows(other))
        ):
            # Without a run on that recipe's own vectors, the claim is for this set alone.
            claim = "matches" if live else "on every vector of this set, gives the results of"
            diagnosis.add(words.replace("matches", claim, 1), failing)
            diagnosis.follows = other
            return True
    return False


def _from_one_cause(sample: Sample, faults: Iterable[Fault]) -> Diagnosis | None:
    """The diagnosis, if one of these faults gives the wrong results of all the stages."""
    if (cause := one_cause(sample, faults)) is None:
        return None
    diagnosis, stages = Diagnosis(sample), [Stage(sample, field) for field in fields_of(sample)]
    diagnosis.add(cause.words, np.any([stage.wrong.any(axis=1) for stage in stages], axis=0))
    diagnosis.stages.append((stages[-1], [cause]))
    if len(stages) > 1:
        verdicts = (f"{subject(stage.field)} {'wrong' if stage.wrong.any() else 'right'}" for stage in stages)
        diagnosis.notes.append(f"by stage: {'; '.join(verdicts)}; that one cause gives all of it")
    return diagnosis


def _fixed_faults(sample: Sample) -> Iterable[Fault]:
    results = [field for field in fields_of(sample) if field in sample.batch.signature.results]
    faults = (fault for field in results for fault in unmeasured(with_hooks(sample, field)))
    return {(fault.words, fault.cost): fault for fault in faults}.values()


def _unsplit(sample: Sample) -> Diagnosis:
    """Which fields are wrong, and no more."""
    wrong = [plain_name(field) for field in fields_of(sample) if Stage(sample, field).wrong.any()]
    words = f"cause not found for the {' and '.join(wrong)}; few are tried where a vector has several blocks"
    return Diagnosis(sample, notes=[words], whole=False)


def _with_causes(sample: Sample, live: bool) -> Diagnosis:
    """Stage by stage, unless the stages share what no field shows, and one fault in that gives them all."""
    signature, fields = sample.batch.signature, fields_of(sample)
    quantizes = not signature.is_cast and "input" in sample.batch.data and signature.op.traced
    quantizes = quantizes and not signature.draws_its_own
    if quantizes and (found := _from_one_cause(sample, early_faults(sample))):
        return found
    if signature.blocks > 1:
        found = None if signature.draws_its_own else _from_one_cause(sample, _fixed_faults(sample))
        return found or _unsplit(sample)
    split_by_stage(diagnosis := Diagnosis(sample), live)
    is_settled = diagnosis.misplaced or (diagnosis.whole and len(diagnosis.explained) < 2)
    coupled = quantizes and (signature.recipe.error or any(unseen(sample, field) for field in fields))
    if coupled and len(fields) > 1 and not is_settled:
        return _from_one_cause(sample, _fixed_faults(sample)) or diagnosis
    return diagnosis


def _as_a_scheme(diagnosis: Diagnosis, live: LiveTarget | None) -> Cast | Recipe | None:
    """The scheme that has all the causes, if they are changes to one and it gives every answer."""
    sample, scheme = diagnosis.sample, diagnosis.sample.batch.signature.scheme
    causes = diagnosis.causes
    changes = {n: v for cause in causes for n, v in (cause.fault.changes or cause.fault.as_changes).items()}
    if not changes or (sample.facts["failing"] & ~sample.facts["usable"]).any():
        return None
    if not gives_all(sample, Fault("", 0, changes=changes)):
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


def _not_finite(diagnosis: Diagnosis, live: bool) -> None:
    """Blocks with a NaN or an infinity. They get causes if two give them all, and nothing else is wrong."""
    sample, signature = diagnosis.sample, diagnosis.sample.batch.signature
    if not (failing := sample.facts["special"] & sample.facts["failing"]).any() or diagnosis.misplaced:
        return
    is_alone = not diagnosis.stages and not diagnosis.explained and signature.blocks == 1
    if is_alone and sample.rules.standard != "mx-1.1":
        apart = Diagnosis(sample.using(sample.facts["usable"] | sample.facts["special"]))
        split_by_stage(apart, live)
        if apart.whole and 0 < len(apart.explained) <= 2:
            diagnosis.explained, diagnosis.stages = apart.explained, apart.stages
            return
    name = "scales" if "scales" in sample.actual else signature.results[0].name
    finite = failing & ~np.isnan(signature.fields[name].values(sample.actual[name])).all(axis=1)
    nan = sample.batch.tagged("nan")
    kinds = " or ".join(
        words for words, rows in (("a NaN", nan), ("an infinity", ~nan)) if (finite & rows).any()
    )
    if finite.any() and sample.rules.standard == "mx-1.1":
        diagnosis.add(f"a block with {kinds} does not get the NaN scale that MX 1.1 requires", finite)
    elif count := (finite & ~sample.facts["asked"]).sum():
        words = "do not get the NaN scale of §3.3, which MX 1.0 leaves open"
        diagnosis.notes.append(f"{count} blocks with {kinds} {words}")
    if others := (failing & ~finite & ~sample.facts["asked"]).sum():
        words = "get a NaN scale, but differ from §3.3 in bits that the standard leaves open"
        diagnosis.notes.append(f"{others} blocks that are not finite {words}")


def _moved_bytes(diagnosis: Diagnosis) -> None:
    """For a matrix whose bytes are only moved. Its padding is where no vector has anything but 0."""
    sample, signature = diagnosis.sample, diagnosis.sample.batch.signature
    [field] = fields_of(sample)
    actual, due = sample.actual[field.name], sample.batch.data[field.name]
    wrong, padding = actual != due, ~due.any(axis=0)
    judged = padding & ~signature.op.unjudged(signature).get(field.name, np.False_)
    if not wrong[:, ~padding].any() and len(held := np.unique(actual[:, judged])) == 1:
        diagnosis.add(f"the padding is {held[0]:02X}, not 00", wrong.any(axis=1))
        return
    matrices = sample.batch.data["scales"].reshape(-1, *signature.shape)
    if signature.layout is None and (words := other_tiling(matrices, actual)):
        diagnosis.add(words, wrong.any(axis=1))
        return
    moved = (np.sort(actual, axis=1) == np.sort(due, axis=1)).all()
    what = "the right bytes lie in another order" if moved else "bytes differ"
    what = what if wrong[:, ~padding].any() else "only the padding differs"
    diagnosis.notes.append(f"cause not found: {what}, from offset {wrong.any(axis=0).argmax()} on")
    diagnosis.whole = False


def _unknown_digits(tally: Tally) -> Iterator[str]:
    if any(mask[found.failing].any() for found in tally.evidence for mask in found.unknown.values()):
        yield "some outputs hold x or z digits: look for an undriven signal, a missing reset or a short wait"


def study(
    tally: Tally, fed_global: bool, live: LiveTarget | None, across: Callable[[int], int] | None
) -> Diagnosis:
    """The diagnosis of a tally that has failing evidence."""
    derives_g = tally.signature.has_global and not fed_global
    asked = list(ask_again(tally, live, derives_g)) if live and not tally.signature.op.matrices else []
    with np.errstate(all="ignore"):
        diagnosis = Diagnosis(take_sample(tally.evidence, asked, tally.rules, fed_global, across))
        facts = diagnosis.sample.facts
        if tally.signature.op.matrices:
            _moved_bytes(diagnosis)
        elif (facts["failing"] & facts["usable"] & ~facts["asked"]).any() and not _listed_recipe(
            diagnosis, live
        ):
            diagnosis = _with_causes(diagnosis.sample, live is not None)
            diagnosis.follows = _as_a_scheme(diagnosis, live)
        _not_finite(diagnosis, live is not None)
    diagnosis.notes += _unknown_digits(tally)
    return diagnosis


def _fails_alone(live: LiveTarget, tally: Tally, one: Batch) -> bool:
    found = live.ask(one, tally)
    return found is not None and bool(found.failing.any())


def _lines(
    tally: Tally, fed_global: bool, live: LiveTarget | None, across: Callable[[int], int] | None, alone: bool
) -> Iterator[str]:
    if tally.signature.op.multiplies:
        yield from dot_lines(tally, partial(_fails_alone, live, tally) if live else None, alone)
        yield from _unknown_digits(tally)
        return
    diagnosis = study(tally, fed_global, live, across)
    tally.follows = diagnosis.follows
    yield from diagnosis.lines()
    if alone and (live or not diagnosis.misplaced):
        yield smallest_case(tally, live, diagnosis.by_itself)


def diagnose(
    tally: Tally,
    *,
    fed_global: bool = True,
    live: LiveTarget | None = None,
    across: Callable[[int], int] | None = None,
    context: str = "",
) -> None:
    """Fill in the `diagnosis` of a tally that has failures.

    fed_global: the target was handed each vector's g. across: the blocks in a row of a call of so many, if
    each batch was a call. context: the one call that the tally is of, in words.
    """
    if not any(found.failing.any() for found in tally.evidence):
        return
    try:
        for line in _lines(tally, fed_global, live, across, alone=not context):
            tally.diagnosis.append(f"{context}: {line}" if context else line)
    except TargetFailure as failure:
        tally.diagnosis.append(f"the diagnosis was cut short, as the target {failure.message}")
    except Exception as error:  # the verdict stands without it
        tally.diagnosis.append(
            f"the diagnosis failed, which is a bug in refquant: {type(error).__name__}: {error}"
        )

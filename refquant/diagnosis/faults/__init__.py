"""Every fault that may be tried on a stage."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence

from ...floats import Array
from ...formats import FORMATS, Format
from ...recipes import Recipe
from ..naming import other_schemes
from ..sample import RESULT, Fault, Stage, Trait
from ..variations import EXPRESSION_WORDS, describe
from . import (
    applied,
    arithmetic,
    assembly,
    casts,
    decoding,
    lookups,
    maxima,
    neighbours,
    patterns,
    scales,
    slipped,
)
from .measuring import Measurements

# The stage of the trace at which each field of a scheme acts.
_ACTS_AT = {
    "global_scale": "g",
    "scale_input": "t",
    "scale_rounding": "t",
    "zero_scale": "t",
    "scale_format": "scale",
    "error": "errors",
    "zero_point": "zero_point",
    "decode": "values",
}
_MEASURED = [
    measure
    for kind in (casts, lookups, assembly, scales, maxima, neighbours, decoding, applied, slipped, patterns)
    for measure in kind.MEASURED
]
# What all the faults of one measurement share.
_TRAITS: dict[object, Trait] = {
    patterns.constants: Trait.LITERAL | Trait.SWEEPING,
    patterns.tables: Trait.LITERAL,
    patterns.bits: Trait.TELLING,
    patterns.offsets: Trait.SWEEPING,
    casts.ranges: Trait.LITERAL,
    assembly.formulas: Trait.SWEEPING,
    maxima.block_maxima: Trait.TELLING,
    applied.unusual_divisors: Trait.TELLING,
    slipped.slipped_exponents: Trait.TELLING,
}


def _changed_schemes(stage: Stage) -> Iterator[Fault]:
    signature = stage.sample.batch.signature
    anywhere = not signature.op.traced
    fields = tuple(
        f for f in signature.op.scheme_fields if anywhere or _ACTS_AT.get(f, "codes") in stage.hooked
    )
    if "scales" in signature.fields:  # the field has the type that it has
        fields = tuple(field for field in fields if field != "scale_format")
    for words, other in other_schemes(signature.scheme, fields, listed=False):
        changes = {
            field: value
            for field in (each.name for each in dataclasses.fields(other))
            if (value := getattr(other, field)) != getattr(signature.scheme, field)
        }
        own, fmt = signature.cast.format, changes.get("format") or changes.get("element")
        traits = Trait.MECHANISM if changes.keys() & EXPRESSION_WORDS else Trait.NONE
        derived = fmt is not None and fmt not in FORMATS.values()
        traits |= Trait.OTHER_FORMAT if fmt else Trait.NONE
        traits |= Trait.OTHER_SPECIALS if fmt and derived and fmt.specials != own.specials else Trait.NONE
        if Trait.OTHER_SPECIALS in traits and own.bits < 8:
            continue  # no such format exists, so a plain limit says it better
        if isinstance(other, Recipe) and derived and other.element.bias != own.bias:
            words += ", or the scale is off by a factor of 2 where it is applied"
        # Of two expressions that fit, the shorter goes first, and another format goes after a plain slip.
        length = sum(
            30 if isinstance(value, Format) else len(str(value)) * (" " in str(value))
            for value in changes.values()
        )
        if fmt is None and words not in map(describe, changes, changes.values()):
            length = len(words) // 16  # a mistake with a name goes before a formula
        rare = bool(fmt and Trait.OTHER_SPECIALS in traits and fmt.specials == "ieee")
        yield Fault(words, 1 + length / 200 + 0.3 * rare, changes=changes, traits=traits)


def hypotheses(
    stage: Stage, base: Sequence[Fault], wrong: Array, only: Collection[str] | None
) -> list[Fault]:
    """The known faults, and those measured from where a target with the faults `base` is still `wrong`.

    only: the families to keep.
    """
    seen = Measurements(stage, *stage.predict(base), wrong)
    return _wanted(seen, _known(stage), _MEASURED, only)


def _known(stage: Stage) -> list[Fault]:
    faults = list(_changed_schemes(stage))
    for fault in arithmetic.known_faults(stage):
        traits = Trait.NONE if fault.stage in ("codes", "scale") else Trait.MECHANISM
        faults.append(dataclasses.replace(fault, traits=traits))
    return faults


def unmeasured(stage: Stage) -> list[Fault]:
    """The faults that have no numbers to fit."""
    seen = Measurements(stage, *stage.reference, stage.wrong)
    if stage.sample.batch.signature.blocks > 1:  # a hook takes each vector for one block
        return list(_changed_schemes(stage))
    faults = _wanted(seen, _known(stage), [maxima.block_statistics] * bool(stage.wrong.any()), None)
    return [fault for fault in faults if fault.cost < 2]


def slips(stage: Stage, only: Collection[str] | None) -> list[Fault]:
    """The slips in a usual design that come nearest to the target's answers."""
    return _wanted(Measurements(stage, *stage.reference, stage.wrong), [], slipped.SLIPPED, only)


def _wanted(
    seen: Measurements,
    faults: list[Fault],
    measures: Sequence[Callable[[Measurements], Iterator[Fault]]],
    only: Collection[str] | None,
) -> list[Fault]:
    for measure in measures:
        if only is None or any(family.partition(":")[0] == measure.__name__ for family in only):
            for fault in measure(seen):
                traits = fault.traits | _TRAITS.get(measure, Trait.NONE)
                faults.append(
                    dataclasses.replace(fault, family=f"{measure.__name__}:{fault.family}", traits=traits)
                )
    wanted = (fault for fault in faults if only is None or (fault.family or fault.words) in only)
    found = [fault for fault in wanted if fault.changes or fault.stage in (RESULT, *seen.stage.hooked)]
    if getattr(seen.run.scheme, "transform", None):  # a fault in the input comes before it
        return [dataclasses.replace(fault, stage="raw") if fault.stage == "x" else fault for fault in found]
    return found

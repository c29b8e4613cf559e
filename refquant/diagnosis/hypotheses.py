"""Every fault that may be tried on a stage."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from ..floats import Array
from . import arithmetic_faults, cast_faults, pattern_faults, scale_faults
from .measuring import Measurements
from .naming import other_schemes
from .sample import RESULT, Fault, Stage

# The stage of the trace at which each field of a scheme acts.
_ACTS_AT = {
    "global_scale": "g",
    "scale_input": "t",
    "scale_rounding": "t",
    "zero_scale": "t",
    "decode": "values",
}
_MEASURED = (*cast_faults.MEASURED, *scale_faults.MEASURED, *pattern_faults.MEASURED)


def _changed_schemes(stage: Stage) -> Iterator[Fault]:
    signature = stage.sample.batch.signature
    anywhere = not signature.op.traced
    fields = tuple(
        f for f in signature.op.scheme_fields if anywhere or _ACTS_AT.get(f, "codes") in stage.hooked
    )
    for words, other in other_schemes(signature.scheme, fields, listed=False):
        changes = {
            field: value
            for field in fields
            if (value := getattr(other, field)) != getattr(signature.scheme, field)
        }
        yield Fault(
            words,
            1
            + sum(len(value) for value in changes.values() if isinstance(value, str) and " " in value) / 200,
            changes=changes,
        )


def hypotheses(
    stage: Stage, base: Sequence[Fault], wrong: Array, only: Collection[str] | None
) -> list[Fault]:
    """The known faults, and those measured from where a target with the faults `base` is still `wrong`.

    only: the families to keep.
    """
    seen = Measurements(stage, *stage.predict(base), wrong)
    faults = [*_changed_schemes(stage), *arithmetic_faults.known_faults(stage)]
    for measure in _MEASURED:
        if only is None or any(family.partition(":")[0] == measure.__name__ for family in only):
            for fault in measure(seen):
                faults.append(dataclasses.replace(fault, family=f"{measure.__name__}:{fault.family}"))
    wanted = (fault for fault in faults if only is None or (fault.family or fault.words) in only)
    return [fault for fault in wanted if fault.changes or fault.stage in (RESULT, *stage.hooked)]

"""What `conform` makes of a mutant. docs/conformance.md defines the outcomes."""

from dataclasses import dataclass

import refquant as rq

OUTCOMES = ("named", "named in part", "not named", "missed")


@dataclass(frozen=True)
class Score:
    """`strictly`: it fails only under `strict`."""

    outcome: str
    strictly: bool
    causes: list
    notes: list


def diagnosis_of(function, scheme, **options):
    """The lines under "Diagnosis:", or None for a pass."""
    try:
        rq.assert_conforms(function, scheme, **options)
    except AssertionError as error:
        return [
            line.strip() for line in str(error).partition("Diagnosis:\n")[2].split("\n\n")[0].splitlines()
        ]
    return None


def score(mutant, level="standard"):
    for strict in (False, True):
        lines = diagnosis_of(mutant.function, mutant.scheme, op=mutant.op, strict=strict, level=level)
        if lines is not None:
            causes = [line for line in lines if "(explains" in line]
            notes = [line for line in lines if "cause not found" in line or "the diagnosis" in line]
            return Score(OUTCOMES[bool(notes) if causes else 2], strict, causes, notes)
    return Score("missed", False, [], [])

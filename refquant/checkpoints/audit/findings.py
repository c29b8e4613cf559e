"""What an audit says about one tensor. docs/audit.md explains the verdicts."""

from dataclasses import dataclass, field

from ...tiling import Shape
from ..measure import Error

MATCH = "match"
NO_MATCH = "no recipe matches"
DAMAGED = "damaged"
DIFFERS = "differs"  # from the recipe that was asked for
MISCONFIGURED = "misconfigured"  # the configuration tells a loader something else
UNCHECKED = "unchecked"
COPIED = "copied"
CHANGED = "changed"
MISSING = "missing"


@dataclass(frozen=True)
class Finding:
    """The audit of one tensor. `layout` is None for one that is not quantized."""

    name: str
    verdict: str
    layout: str | None = None
    shape: Shape | None = None
    recipes: tuple[str, ...] = ()  # those that match, or the nearest; several are tied
    codes: int | None = None  # how many differ from theirs
    scales: int | None = None
    first: Shape | None = None
    error: Error = field(default_factory=Error)
    notes: tuple[str, ...] = ()
    zero_points: int | None = None  # how many differ, if it has any
    rows: int | None = None  # how many have another g or A, if each has its own
    transform: str | None = None  # the error is against the original after this
    other_scales: bool = False  # its codes follow from the original under other scales than the stored ones

"""Coverage: which of the situations that a signature can meet its vectors have reached.

Bins are filled from the vectors' own operands and results, never from their tags. A bin that the input type
cannot reach is left out.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..floats import Array, DType, bits_of
from ..formats import Format
from ..reference.casts import code_values
from ..reference.trace import Trace
from .batch import Batch
from .cases import probed_lanes
from .frames import values_and_ties
from .patterns import Patterns, magnitudes
from .signature import Signature

_LISTED_HOLES = 16


@dataclass
class BinGroup:
    """Bins of one kind. `reach` gives the keys that a batch reaches, and `label` names one."""

    keys: Array
    reach: Callable[[Batch], Array]
    label: Callable[[int], str] = "{:02X}".format

    def __post_init__(self) -> None:
        self.holes = self.keys = np.unique(self.keys)

    def add(self, batch: Batch) -> None:
        if len(self.holes):
            self.holes = self.holes[~np.isin(self.holes, self.reach(batch))]


def named_bins(tests: dict[str, Callable[[Batch], Array]]) -> BinGroup:
    """A bin for each condition, which some vector or lane must meet."""
    return BinGroup(
        np.arange(len(tests)),
        lambda batch: np.flatnonzero([test(batch).any() for test in tests.values()]),
        list(tests).__getitem__,
    )


def lane_bins(signature: Signature, test: Callable[[Batch], Array], *diagonal: int) -> BinGroup:
    """A bin for each probed lane, in which some vector must meet the test."""
    return BinGroup(
        probed_lanes(signature, *diagonal), lambda batch: np.flatnonzero(test(batch).any(axis=0)), str
    )


def input_sizes(batch: Batch) -> Array:
    """The input's patterns without their signs."""
    return batch.data["input"] & Patterns(batch.signature.float_dtype).mask


def input_class_bins(signature: Signature, grid: Patterns) -> BinGroup:
    """A bin for each sign of zero, a subnormal, the largest number, infinity and NaN."""
    kinds = {"zero": (0, 0), "subnormal": (1, grid.normal - 1), "largest": (grid.top, grid.top)}
    if not signature.refuses_not_finite:
        kinds["infinity"] = (grid.infinity, grid.infinity)
    if not signature.refuses_not_finite and not signature.cast.refuses_nan:
        kinds["NaN"] = (grid.infinity + 1, grid.mask)

    def within(low: int, high: int) -> Callable[[Batch], Array]:
        return lambda batch: (batch.data["input"] >= low) & (batch.data["input"] <= high)

    signs = {"+": 0, "-": grid.mask + 1}
    return named_bins(
        {s + kind: within(a | bit, b | bit) for kind, (a, b) in kinds.items() for s, bit in signs.items()}
    )


def tie_bins(fmt: Format, reachable: Array, scaled: Callable[[Batch], Array]) -> BinGroup:
    """The midpoints of the format, in both signs, as far as they are among the `reachable` values."""
    middles = (magnitudes(fmt) + magnitudes(fmt, 1)[1:]) / 2
    middles = values_and_ties(fmt)[1] if fmt.table else np.concatenate([middles, -middles])
    keys = bits_of(middles[np.isin(middles, reachable)].astype(reachable.dtype))
    return BinGroup(
        keys,
        lambda batch: bits_of(scaled(batch)),
        lambda key: str(keys.dtype.type(key).view(reachable.dtype)),
    )


def code_bins(signature: Signature) -> dict[str, BinGroup]:
    """Every code of every narrow operand, but for negative scales that the recipe never gives."""
    groups = {}
    for field in signature.operands:
        if isinstance(field.kind, Format):
            values = code_values(field.kind)
            plain = np.isfinite(values) & ~np.signbit(values)
            usable = np.append(np.flatnonzero(plain), field.kind.nan_code or 0)
            if signature.is_extended and field.name in (
                "zero_points",
                *["scales"] * signature.recipe.has_signed_scales,
            ):
                usable = np.flatnonzero(np.isfinite(values))
            keys = np.arange(len(values)) if field.per == "element" else usable
            name = field.name.removesuffix("s").replace("zero_", "zero ").replace("_", "'s ")
            groups[name] = BinGroup(keys, column_of(field.name))
    return groups


def end_bins(stage: str, fmt: Format | DType, probes: Iterable[Trace]) -> BinGroup:
    """Where a stage lies against the range of the type that it goes into, as far as `probes` get there."""
    if isinstance(fmt, Format):
        least, most = magnitudes(fmt)[[int(fmt.has_zero), -1]].tolist()
        normal = least if fmt.table else 2.0**fmt.emin
    else:
        least, normal, most = Patterns(fmt).values([1, Patterns(fmt).normal, Patterns(fmt).top]).tolist()
    names = ("zero", "below the smallest", "subnormal", "in range", "beyond the largest", "infinite")
    below_normal = np.nextafter(max(least, min(normal, most)), 0)
    edges = [0, np.nextafter(least, 0), below_normal, most, np.finfo(float).max]

    def classes(run: Trace) -> Array:
        with np.errstate(invalid="ignore"):
            sizes = np.abs(np.asarray(run[stage]).astype(np.float64))
        return np.flatnonzero(np.bincount(np.searchsorted(edges, sizes[~np.isnan(sizes)])))

    reachable = np.concatenate([classes(run) for run in probes])
    return BinGroup(reachable, lambda batch: classes(batch.trace()), names.__getitem__)


def column_of(name: str) -> Callable[[Batch], Array]:
    return lambda batch: batch.data[name]


class Coverage:
    """The bins of a signature, and those that the batches added so far have left as holes."""

    def __init__(self, signature: Signature) -> None:
        groups = signature.op.coverage(signature.nearest)
        self.groups = {name: group for name, group in groups.items() if len(group.keys)}

    def add(self, batch: Batch) -> None:
        for group in self.groups.values():
            group.add(batch)

    @property
    def bins(self) -> int:
        return sum(len(group.keys) for group in self.groups.values())

    @property
    def holes(self) -> int:
        return sum(len(group.holes) for group in self.groups.values())

    def to_dict(self) -> dict[str, Any]:
        """For each kind of bin: how many there are, how many were reached, and the first holes."""
        return {
            name: {
                "bins": len(group.keys),
                "reached": len(group.keys) - len(group.holes),
                "holes": [group.label(key) for key in group.holes[:_LISTED_HOLES].tolist()],
            }
            for name, group in self.groups.items()
        }

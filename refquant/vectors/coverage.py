"""Coverage: which of the situations that a subject can meet its vectors have reached.

Bins are filled from the vectors' own operands and results, never from their tags. A bin that the input type
cannot reach is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..floats import Array, bits_of, widen
from ..formats import Format
from ..reference.casts import code_values, encode
from .batch import Batch
from .boundaries import Landmarks, landmarks, scale_ends, tensor_amaxes
from .cases import MAXIMUM_DIAGONAL, probed_lanes
from .operations.encode import boundaries
from .patterns import Patterns
from .signature import Subject

_LISTED_HOLES = 16


@dataclass
class Group:
    """Bins of one kind. `reach` gives the keys that a batch reaches, and `label` names one."""

    keys: Array
    reach: Callable[[Batch], Array]
    label: Callable[[int], str] = "{:02X}".format

    def __post_init__(self) -> None:
        self.holes = self.keys = np.unique(self.keys)

    def add(self, batch: Batch) -> None:
        if len(self.holes):
            self.holes = self.holes[~np.isin(self.holes, self.reach(batch))]


def _named(tests: dict[str, Callable[[Batch], Array]]) -> Group:
    """A bin for each condition, which some vector or lane must meet."""
    return Group(
        np.arange(len(tests)),
        lambda batch: np.flatnonzero([test(batch).any() for test in tests.values()]),
        list(tests).__getitem__,
    )


def _by_lane(subject: Subject, test: Callable[[Batch], Array], *diagonal: int) -> Group:
    return Group(probed_lanes(subject, *diagonal), lambda batch: np.flatnonzero(test(batch).any(axis=0)), str)


def _sizes(batch: Batch) -> Array:
    return batch.data["input"] & Patterns(batch.subject.float_dtype).mask


def _input_classes(subject: Subject, grid: Patterns) -> Group:
    kinds = {"zero": (0, 0), "subnormal": (1, grid.normal - 1), "largest": (grid.top, grid.top)}
    kinds["infinity"] = (grid.infinity, grid.infinity)
    if not subject.cast.refuses_nan:
        kinds["NaN"] = (grid.infinity + 1, grid.mask)

    def within(low: int, high: int) -> Callable[[Batch], Array]:
        return lambda batch: (batch.data["input"] >= low) & (batch.data["input"] <= high)

    signs = {"+": 0, "-": grid.mask + 1}
    return _named(
        {s + kind: within(a | bit, b | bit) for kind, (a, b) in kinds.items() for s, bit in signs.items()}
    )


def _ties(fmt: Format, reachable: Array, scaled: Callable[[Batch], Array]) -> Group:
    """The midpoints of the format, in both signs, as far as they are among the `reachable` values."""
    middles = np.array([(fmt.magnitude(c) + fmt.magnitude(c + 1)) / 2 for c in range(fmt.max_code + 1)])
    middles = np.concatenate([middles, -middles])
    keys = bits_of(middles[np.isin(middles, reachable)].astype(reachable.dtype))
    return Group(
        keys,
        lambda batch: bits_of(scaled(batch)),
        lambda key: str(keys.dtype.type(key).view(reachable.dtype)),
    )


def _encode_groups(subject: Subject) -> dict[str, Group]:
    grid, cast = Patterns(subject.float_dtype), subject.cast
    edges = np.concatenate(
        [grid.beside(boundaries(cast, grid, s), -1, 0).ravel() | s for s in (0, grid.sign)]
    )
    inputs = np.concatenate(
        [edges, grid.signed(np.array([0, grid.top])), grid.specials()[: 4 - 2 * cast.refuses_nan]]
    )
    steps = [cast.format.magnitude(code) for code in range(cast.format.max_code + 2)]
    middles = grid.signed(grid.nearest((np.array(steps[1:]) + steps[:-1]) / 2))
    return {
        "code": Group(encode(grid.values(inputs), cast), lambda batch: batch.data["codes"]),
        "tie": _ties(cast.format, grid.values(middles), lambda batch: grid.values(batch.data["input"])),
        "input beside a step": Group(grid.stored(edges), lambda batch: batch.data["input"]),
        "input class": _input_classes(subject, grid),
        "infinity in lane": _by_lane(subject, lambda batch: _sizes(batch) == grid.infinity),
    }


def _scaled(batch: Batch) -> Array:
    steps = batch.steps()
    return steps.element_input(widen(batch.typed("input")), steps.scale_values(batch.typed("scales")))


def _sole_maximum(batch: Batch) -> Array:
    sizes = _sizes(batch)
    largest = sizes == sizes.max(axis=1, keepdims=True)
    finite = sizes < Patterns(batch.subject.float_dtype).infinity
    sole: Array = largest & finite & (largest.sum(axis=1, keepdims=True) == 1)
    return sole


def _scale_groups(subject: Subject, marks: Landmarks) -> dict[str, Group]:
    ends = np.union1d(marks.tops, [0, 1])
    if subject.recipe.scale_format is None:
        floor, _ = scale_ends(subject.recipe)

        def kind(scales: Array) -> Array:
            return np.where(np.isnan(scales), 2, scales > floor)

        keys = np.append(kind(marks.scale_values(ends)), 2)
        names = ["subnormal", "normal", "NaN"]
        return {"scale": Group(keys, lambda batch: kind(batch.typed("scales")), names.__getitem__)}

    def amaxes(batch: Batch) -> Array:
        in_tensor = batch.amax is None or batch.amax == marks.steps.amax
        return _sizes(batch).max(axis=1) if in_tensor else np.empty(0, np.int64)

    scales = marks.scales(np.append(ends, marks.grid.infinity))
    return {
        "scale": Group(scales, lambda batch: batch.data["scales"]),
        "amax beside a scale step": Group(marks.grid.beside(marks.scale_steps, -1, 0), amaxes),
    }


def _quantize_groups(subject: Subject) -> dict[str, Group]:
    grid, recipe = Patterns(subject.float_dtype), subject.recipe
    ceiling = tensor_amaxes(recipe, grid, True)["unit"] if subject.has_global else grid.top
    marks = landmarks(recipe, grid, ceiling)
    # What can be reached is judged at one ordinary scale.
    amax = marks.ordinary_amax
    sides = [grid.beside(marks.element_steps(amax, s), -2, -1, 0, 1).ravel() for s in (0, grid.sign)]
    sizes = np.concatenate([*sides, marks.code_values(amax)[0], [0]])
    x, scale = grid.values(grid.signed(sizes[sizes <= amax[0]])), marks.scale_values(amax)
    groups = {}
    if subject.lanes > 1:  # an element alone is its own amax
        groups["code"] = Group(marks.steps.codes(x, scale), _column("codes"))
        groups["tie"] = _ties(recipe.element, marks.steps.element_input(x, scale), _scaled)
    if subject.stacks or not subject.has_global:  # a block alone has a = A
        groups |= _scale_groups(subject, marks)
    return groups | {
        "input class": _input_classes(subject, grid),
        "zero block": _named({"zero block": lambda batch: _sizes(batch).max(axis=1) == 0}),
        "maximum in lane": _by_lane(subject, _sole_maximum, MAXIMUM_DIAGONAL),
        "special in lane": _by_lane(subject, lambda batch: _sizes(batch) >= grid.infinity),
    }


def _stored_groups(subject: Subject) -> dict[str, Group]:
    """Every code of every narrow operand, but for negative scales."""
    groups = {}
    for field in subject.operands:
        if isinstance(field.kind, Format):
            values = code_values(field.kind)
            plain = np.isfinite(values) & ~np.signbit(values)
            usable = np.append(np.flatnonzero(plain), field.kind.nan_code or 0)
            keys = np.arange(len(values)) if field.name.endswith("codes") else usable
            groups[field.name.removesuffix("s").replace("_", "'s ")] = Group(keys, _column(field.name))
    return groups


def _column(name: str) -> Callable[[Batch], Array]:
    return lambda batch: batch.data[name]


class Coverage:
    def __init__(self, subject: Subject) -> None:
        make = {"encode": _encode_groups, "quantize": _quantize_groups}.get(subject.op, _stored_groups)
        self.groups = {name: group for name, group in make(subject).items() if len(group.keys)}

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

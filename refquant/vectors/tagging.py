"""The tags that follow from a vector's operands, however it was made."""

import numpy as np

from ..floats import Array
from ..reference.blocks import Steps
from .boundaries import scale_ends
from .patterns import Patterns
from .signature import Subject
from .tags import tag_where

# Between these, no product or quotient of a sensible recipe leaves the normal range of float32.
_ORDINARY = np.float32(2.0**-90), np.float32(2.0**90)


def _extreme(sizes: Array) -> Array:
    return (sizes != 0) & ((sizes < _ORDINARY[0]) | (sizes > _ORDINARY[1]))  # type: ignore[no-any-return]


def _encode(subject: Subject, patterns: Array) -> dict[str, Array]:
    grid, fmt = Patterns(subject.float_dtype), subject.cast.format
    sizes = patterns & grid.mask
    values, finite, zero = grid.values(sizes), sizes < grid.infinity, sizes == 0
    lanes = {
        "nan": sizes > grid.infinity,
        "infinity": sizes == grid.infinity,
        "zero": zero,
        "subnormal": (sizes < grid.normal) & ~zero,
        "overflow": (values > fmt.max) & finite,
        "underflow": (values < (fmt.magnitude(1) if fmt.is_integer else 2.0**fmt.emin)) & ~zero,
    }
    return {name: holds.any(axis=1) for name, holds in lanes.items()}


def _quantize(subject: Subject, patterns: Array, amax: np.float32 | None) -> dict[str, Array]:
    grid, recipe = Patterns(subject.float_dtype), subject.recipe
    sizes = np.ascontiguousarray(patterns.T) & grid.mask  # numpy reduces across rows much faster
    largest = sizes.max(axis=0)
    a, finite = grid.values(largest), largest < grid.infinity
    steps = Steps(recipe, grid.dtype, amax=a if amax is None else amax)
    scale, (floor, ceiling) = steps.scale_values(steps.scales(a)), scale_ends(recipe)
    subnormal = (sizes - 1 < grid.normal - 1).any(axis=0)  # zero wraps around
    low = (scale <= floor) & (largest > 0)
    extreme = low | _extreme(a) | (largest == 0) | _extreme(np.asarray(amax or 0))
    return {
        "nan": largest > grid.infinity,
        "infinity": largest == grid.infinity,
        "zero-block": largest == 0,
        "subnormal": subnormal,
        "scale-floor": low,
        "scale-ceiling": (scale >= ceiling) | (largest == grid.top),
        "overflow": finite & (np.abs(steps.element_input(a, scale)) > recipe.element.max),
        "range-end": finite & (extreme | (subnormal & (subject.dtype != "float16"))),
    }


def _stored(subject: Subject, operands: dict[str, Array]) -> dict[str, Array]:
    """For the ops that take codes."""
    values = {name: np.abs(subject.fields[name].values(array)) for name, array in operands.items()}
    count = len(next(iter(values.values())))
    found = {name: np.zeros(count, bool) for name in ("nan", "infinity", "range-end")}
    for name, sizes in values.items():
        found["nan"] |= np.isnan(sizes).any(axis=1)
        found["infinity"] |= np.isinf(sizes).any(axis=1)
        if not name.endswith("codes"):
            found["range-end"] |= _extreme(sizes[:, 0])
    if subject.op == "dequantize":
        floor, ceiling = scale_ends(subject.recipe)
        found["scale-floor"] = values["scales"][:, 0] <= floor
        found["scale-ceiling"] = values["scales"][:, 0] >= ceiling
    return found


def measured_tags(subject: Subject, operands: dict[str, Array], amax: np.float32 | None) -> Array:
    """A mask for each vector. `amax` is the A of their tensor."""
    with np.errstate(all="ignore"):
        if subject.op == "encode":
            return tag_where(_encode(subject, operands["input"]))
        if subject.op == "quantize":
            return tag_where(_quantize(subject, operands["input"], amax))
        return tag_where(_stored(subject, operands))

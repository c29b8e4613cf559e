"""Tags say which faults a vector catches. A vector's tags are a bit mask, in the order of TAGS."""

import numpy as np

from ..floats import Array, Arrays

# Golden sets store these bits, so new tags go at the end.
TAGS = {
    "code": "a code that is never produced, or has the wrong value",
    "tie": "ties that go the wrong way; a rounding boundary that is one input off",
    "sticky": "low bits lost before rounding; rounding twice",
    "binade": "a lost carry into the exponent; an inexact log2",
    "overflow": "no saturation, or the wrong result beyond the largest value",
    "underflow": "subnormal codes flushed, or rounded at the wrong bit",
    "subnormal": "subnormal inputs flushed, or read as normal",
    "zero": "the sign of zero dropped or invented",
    "nan": "a NaN that is lost, or taken for a number",
    "infinity": "an infinity that is lost, or taken for a number",
    "lane": "a lane that is ignored, swapped or unlike the others",
    "scale-step": "another scale rule; a scale that steps one input early or late",
    "scale-floor": "a smallest or subnormal scale that wraps, is clamped up or is taken for zero",
    "scale-ceiling": "a largest scale that wraps or overflows",
    "zero-block": "0 / 0, or a stand-in scale that overflows",
    "order": "another order of operations; a reciprocal in place of a division",
    "global": "a global scale that is ignored, inverted or computed otherwise",
    "range-end": "an intermediate that overflows or underflows float32",
    "cancellation": "an accumulator that is too narrow, or rounds along the way",
    "random": "whatever nobody thought of",
    "sweep": "any fault at all, among the inputs swept",
    "real": "faults that matter on a user's own tensors",
    "window": "a window of another width; terms that are rounded, or aligned to another exponent",
    "floor": "a window that follows the terms further down, or less far",
    "step": "steps of another length; products that are added in another order",
    "min-max": "a minimum or a maximum that is missed, widened to zero, or has the wrong sign",
    "zero-point": "a zero point that is rounded or limited otherwise, or added at another step",
    "search": "a candidate that never wins; equal errors; errors that are added in another order",
    "transform": "a wrong sign or lane in the transform; sums that round along the way",
    "row": "one global scale for all rows, or that of another row",
}
_IN_STREAM_1 = list(TAGS).index("window")
_IN_FORMAT_1 = list(TAGS).index("min-max")
_BITS = {name: 1 << position for position, name in enumerate(TAGS)}


def listed_tags(own: tuple[str, ...], stream: object, format_version: int = 1) -> dict[str, str]:
    """The tags that a set lists. Earlier files keep their bytes, so they lack the later tags."""
    count = None if format_version > 1 else _IN_FORMAT_1 if own and stream != 1 else _IN_STREAM_1
    return dict(list(TAGS.items())[:count])


def tag_mask(*names: str) -> np.uint32:
    """The mask with these tags set."""
    return np.uint32(sum(_BITS[name] for name in set(names)))


def tag_names(mask: int) -> tuple[str, ...]:
    return tuple(name for name, bit in _BITS.items() if mask & bit)


def tag_where(conditions: Arrays) -> Array:
    """For each vector, the mask of the tags whose condition holds."""
    masks: Array = sum(holds * tag_mask(name) for name, holds in conditions.items())  # type: ignore[assignment]
    return masks


# Between these, no product or quotient of a sensible recipe leaves the normal range of float32.
_ORDINARY = np.float32(2.0**-90), np.float32(2.0**90)


def near_range_end(sizes: Array) -> Array:
    """Where a magnitude is small or large enough for the tag range-end."""
    return (sizes != 0) & ((sizes < _ORDINARY[0]) | (sizes > _ORDINARY[1]))  # type: ignore[no-any-return]

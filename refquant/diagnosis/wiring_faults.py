"""Faults of wiring, where the right results come out late, in other lanes or in another form."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..floats import FLOAT32, Array, Arrays, bits_of
from ..formats import Format
from ..reference.trace import Trace
from .models import Fault, Sample, on_result

_FEW = 8


def _replaced(fields: Arrays, results: Arrays, _: Trace) -> Arrays:
    return results | fields


def _delays(sample: Sample) -> Iterator[Fault]:
    for delay, earlier in sample.delayed.items():
        count = "one vector" if abs(delay) == 1 else f"{abs(delay)} vectors"
        words = f"{count} {'late' if delay > 0 else 'early'}"
        yield f"output {words}", "results", partial(_replaced, earlier)
        for name in earlier if len(earlier) > 1 else ():
            yield f"{name} {words}", "results", partial(_replaced, {name: earlier[name]})


def _lane_orders(sample: Sample) -> Iterator[Fault]:
    field, shape = sample.signature.results[0], sample.signature.shape
    lanes = np.arange(field.lanes)
    orders = {
        "lanes reversed": lanes[::-1],
        "lanes rotated up by one": np.roll(lanes, 1),
        "lanes rotated down by one": np.roll(lanes, -1),
    }
    if field.lanes % 2 == 0:
        orders["neighbouring lanes swapped, as by the other nibble order"] = lanes ^ 1
        orders["lane j is paired with lane j + half"] = lanes.reshape(2, -1).T.ravel()
    if len(shape) == 2:
        orders["each block is transposed"] = lanes.reshape(shape).T.ravel()
    for words, order in orders.items() if field.lanes > 1 else ():
        yield words, "results", on_result(field.name, partial(np.take, indices=order, axis=1))


def _stuck(mask: Array, level: int, patterns: Array) -> Array:
    stuck: Array = patterns | mask if level else patterns & ~mask
    return stuck


def _stuck_bits(sample: Sample, predicted: Arrays) -> Iterator[Fault]:
    for field in sample.signature.results:
        mask = np.bitwise_or.reduce(sample.actual[field.name] ^ predicted[field.name], axis=0)
        bit, lanes = int(np.bitwise_or.reduce(mask)), np.flatnonzero(mask)
        # A few floats that differ in the same bit are more likely special cases than a wire.
        if bit.bit_count() == 1 and (isinstance(field.kind, Format) or sample.failing.sum() > _FEW):
            place = f" in lane {lanes[0]}" if len(lanes) == 1 < field.lanes else ""
            for level in (0, 1):
                words = f"bit {bit.bit_length() - 1} of the {field.name} is stuck at {level}{place}"
                yield words, "results", on_result(field.name, partial(_stuck, mask, level))


def stored_reciprocal(predicted: Array, actual: Array) -> Array:
    """The bits of 1 / `predicted`, or the target's if close: Q / a may be two ulps from 1 / (a / Q)."""
    inverse = bits_of(1 / predicted.view(FLOAT32))
    return np.where(np.abs(inverse.astype(np.int64) - actual) <= 2, actual, inverse)


def wiring_faults(sample: Sample, predicted: Arrays) -> Iterator[Fault]:
    """A fault's place is read from where `predicted` is off."""
    yield from _delays(sample)
    yield from _lane_orders(sample)
    yield from _stuck_bits(sample, predicted)
    if "global" in sample.actual:
        stored = {"global": stored_reciprocal(predicted["global"], sample.actual["global"])}
        yield "the global scale is stored as its reciprocal", "results", partial(_replaced, stored)

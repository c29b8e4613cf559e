"""The same elements in other company, where a kernel may take another path.

A loop's tail, a row longer than one tile and a NaN in the next block are no part of any one vector.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..compare.answers import TargetFailure
from ..compare.report import lane_difference
from ..compare.tally import Tally
from ..floats import Array, bits_of
from ..vectors.batch import Batch, solve
from ..vectors.patterns import thin
from ..vectors.signature import MAX_LANES, Subject
from .calling import answer

_SHORT_CALLS = (1, 2, 3, 7, 7, 7, 15, 31, 63)
_BLOCKS = 4
_STRETCH = 23  # 192 lanes become 4416, which is past 4096 and no multiple of 128


def _solved(subject: Subject, like: Batch, operands: dict[str, Array]) -> Batch:
    count = len(operands[subject.operands[0].name])
    return Batch(subject, like.name, np.arange(count), np.zeros(count, np.uint32), solve(subject, operands))


def _short_calls(batch: Batch) -> Iterator[Batch]:
    rows = np.resize(thin(len(batch), sum(_SHORT_CALLS)), sum(_SHORT_CALLS))
    return map(batch.take, np.split(rows, np.cumsum(_SHORT_CALLS[:-1])))


def _stretched(batch: Batch) -> Batch:
    """Each element many times over, for a block that has no fixed length."""
    subject = dataclasses.replace(batch.subject, lanes=batch.subject.lanes * _STRETCH)
    operands = {
        field.name: batch.data[field.name].repeat(_STRETCH if field.lanes > 1 else 1, axis=1)
        for field in subject.operands
    }
    return _solved(subject, batch, operands)


def _between_nans(batch: Batch) -> Batch:
    """Each block, and after it a copy that holds a NaN."""
    blocks = batch.typed("input").repeat(2, axis=0)
    blocks[1::2, 0] = np.nan
    return _solved(batch.subject, batch, {"input": bits_of(blocks)})


def _fault(batch: Batch, outputs: dict[str, Array]) -> str | None:
    """The first wrong result in words, if there is one."""
    tally = Tally(batch.subject, strict=False, limit=1)
    tally.add(batch, outputs)
    return lane_difference(batch.subject, tally.mismatches[0]) if tally.failures() else None


def _other_calls(function: Callable[..., Any], batch: Batch) -> Iterator[tuple[str, Batch, dict[str, Array]]]:
    """Each context in words, with its batch and the function's answer."""
    subject = batch.subject
    if subject.op in ("encode", "decode"):
        for short in _short_calls(batch):
            yield f"in an array of length {len(short)}", short, answer(function, short)
        return
    few, block = batch.take(thin(len(batch), _BLOCKS)), subject.recipe.block
    if (not block or -1 in block) and subject.lanes * _STRETCH <= MAX_LANES:
        long = _stretched(few)
        yield f"in a block of {long.subject.lanes} elements", long, answer(function, long)
    # With a global scale, a NaN may fairly spoil the whole tensor.
    if subject.op == "quantize" and subject.stacks and not subject.has_global:
        spoiled = _between_nans(few)
        # If it refuses NaN, the vectors with that tag say so, and can be waived.
        with contextlib.suppress(TargetFailure):
            yield "when another block holds a NaN", spoiled, answer(function, spoiled)


def answer_in_every_context(function: Callable[..., Any], batch: Batch) -> dict[str, Array]:
    """`answer`, which for the first batch of a directed part must also hold in other calls."""
    outputs = answer(function, batch)
    if batch.numbers[0] != 0 or batch.tagged("sweep", "random").any():
        return outputs
    # Where the answer is wrong already, the diagnosis has more to say.
    if _fault(batch, outputs) is None:
        for context, other, given in _other_calls(function, batch):
            if fault := _fault(other, given):
                raise TargetFailure(f"is right at first, but wrong {context}: {fault}")
    return outputs

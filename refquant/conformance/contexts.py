"""Repeat passing inputs in short arrays, in long rows and beside a NaN, where kernels take other paths."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..compare.report import lane_difference
from ..compare.tally import Tally
from ..compare.verdicts import TargetFailure
from ..floats import Arrays
from ..vectors.batch import Batch
from ..vectors.patterns import thin
from ..vectors.signature import MAX_LANES
from .calling import answer

_SHORT_CALLS = (1, 2, 3, 7, 7, 7, 15, 31, 63)
_BLOCKS = 4
_STRETCH = 23  # 192 lanes become 4416, which is past 4096 and no multiple of 128


def _short_calls(batch: Batch) -> Iterator[Batch]:
    rows = np.resize(thin(len(batch), sum(_SHORT_CALLS)), sum(_SHORT_CALLS))
    return map(batch.take, np.split(rows, np.cumsum(_SHORT_CALLS[:-1])))


def _stretched(batch: Batch) -> Batch:
    """Each element many times over, for a block that has no fixed length."""
    signature = dataclasses.replace(batch.signature, lanes=batch.signature.lanes * _STRETCH)
    operands = {
        field.name: batch.data[field.name].repeat(_STRETCH if field.lanes > 1 else 1, axis=1)
        for field in signature.operands
    }
    return batch.with_operands(operands, signature)


def _fault(batch: Batch, outputs: Arrays) -> str | None:
    """The first wrong result in words, if there is one."""
    tally = Tally(batch.signature, strict=False, limit=1)
    tally.add(batch, outputs)
    return lane_difference(batch.signature, tally.mismatches[0]) if tally.failures() else None


def _other_calls(function: Callable[..., Any], batch: Batch) -> Iterator[tuple[str, Batch, Arrays]]:
    """Each context in words, with its batch and the function's answer."""
    signature = batch.signature
    if signature.is_cast:
        for short in _short_calls(batch):
            yield f"in an array of length {len(short)}", short, answer(function, short)
        return
    few, block = batch.take(thin(len(batch), _BLOCKS)), signature.recipe.block
    if (not block or -1 in block) and signature.lanes * _STRETCH <= MAX_LANES:
        long = _stretched(few)
        yield f"in a block of {long.signature.lanes} elements", long, answer(function, long)
    for words, other in signature.op.contexts(few):
        # If it refuses such input, the vectors that hold it say so, and can be waived.
        with contextlib.suppress(TargetFailure):
            yield words, other, answer(function, other)


def answer_in_every_context(function: Callable[..., Any], batch: Batch) -> Arrays:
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

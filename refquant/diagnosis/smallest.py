"""The smallest case that still fails."""

from collections.abc import Callable

import numpy as np

from ..compare.report import shown
from ..compare.tally import Evidence, Tally
from ..compare.verdicts import Answer, TargetFailure, in_step_order, judge
from ..floats import INFINITY, Array
from ..reference.blocks import magnitudes
from ..vectors.batch import Batch
from ..vectors.signature import Field

_SHOWN_LANES = 4


def _simplest(found: Evidence) -> tuple[tuple[int, ...], int]:
    """The failing vector that is easiest to read, and its rank: ordinary, of few digits, and near 1."""
    batch, rows = found.batch, np.flatnonzero(found.failing)
    operand = batch.signature.operands[0]
    sizes = magnitudes(operand.values(batch.data[operand.name][rows])).max(axis=1).astype(np.int64)
    keys = (
        -found.verdicts[rows].astype(np.int64),
        (sizes >= INFINITY).astype(np.int64),
        batch.tagged("global", "range-end")[rows].astype(np.int64),
        np.bitwise_count(sizes & 0x7FFFFF) // 4,
        np.abs(sizes - 0x3F800000),
    )
    best = np.lexsort(keys[::-1])[0]
    return tuple(int(key[best]) for key in keys), int(rows[best])


def _first_difference(found: Evidence, row: int) -> tuple[str, int]:
    """The earliest field, and the lane, that gave a failing vector its verdict."""
    one = slice(row, row + 1)
    actual, unknown = ({k: v[one] for k, v in arrays.items()} for arrays in (found.actual, found.unknown))
    lanes = judge(found.batch.take(one), actual, unknown).lanes
    name = next(n for n in in_step_order(lanes) if lanes[n].max() == found.verdicts[row])
    return name, int(lanes[name][0].argmax())


def _in_lane(field: Field, lane: int, pattern: int) -> str:
    return f"lane {lane} = {shown(field, pattern)}" if field.lanes > 1 else shown(field, pattern)


def _describe_block(field: Field, patterns: Array, chief: set[int]) -> str:
    """A block's elements that are not 0 if they are few, or else those in the `chief` lanes."""
    lanes, rest = np.flatnonzero(patterns).tolist(), ", the rest 0"
    if not lanes:
        return "all 0"
    if len(lanes) > _SHOWN_LANES:
        lanes, rest = sorted(chief), " and others"
    return ", ".join(_in_lane(field, k, int(patterns[k])) for k in lanes) + rest


def describe_case(found: Evidence, row: int) -> str:
    """The operands of a failing vector that matter, and its first wrong result."""
    batch, (name, lane) = found.batch, _first_difference(found, row)
    signature, given = batch.signature, []
    for operand in signature.operands:
        patterns = batch.data[operand.name][row]
        if operand.per == "element" and (top := signature.op.leading_lane(batch, row)) is not None:
            words = _describe_block(operand, patterns, {lane, top})
        else:
            words = _in_lane(operand, lane, int(patterns[lane if operand.lanes > 1 else 0]))
        given.append(f"{operand.name} {words}")
    field = signature.fields[name]
    hidden = name in found.unknown and found.unknown[name][row, lane]
    expected = shown(field, int(batch.data[name][row, lane]))
    actual = shown(field, None if hidden else int(found.actual[name][row, lane]))
    place = f"{name} lane {lane}" if field.lanes > 1 else name
    return f"{'; '.join(given)}: {place} should be {expected}, not {actual}"


def smallest_case(tally: Tally, ask: Callable[[Batch], Answer] | None) -> tuple[Evidence, int]:
    """The simplest failing row. If the target can be asked again, the lanes that do not matter are zeroed."""
    ranked = [(*_simplest(found), found) for found in tally.evidence if found.failing.any()]
    _, row, found = min(ranked, key=lambda entry: entry[0])
    if ask is not None:
        for batch in tally.signature.op.simpler(found.batch, row, _first_difference(found, row)[1]):
            answer, trial = ask(batch), Tally(tally.signature, tally.strict)
            if isinstance(answer, TargetFailure):
                if answer.fatal:
                    break
            elif trial.add(batch, *answer)[-1] == found.verdicts[row]:
                return trial.evidence[0], len(batch) - 1
    return found, row

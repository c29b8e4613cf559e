"""The smallest case that still fails."""

import itertools

import numpy as np

from ..compare.report import shown
from ..compare.tally import Evidence, Tally
from ..compare.verdicts import Rules, in_step_order, judge
from ..errors import printable
from ..floats import INFINITY, Array, widen
from ..reference.blocks import magnitudes
from ..vectors.signature import Field
from .probes import LiveTarget

_SHOWN_LANES = 4
_TRIES = 4


def _simplest(found: Evidence) -> tuple[tuple[int, ...], int]:
    """The failing vector that is easiest to read, and its rank: ordinary, of few digits, and near 1."""
    batch, rows = found.batch, np.flatnonzero(found.failing)
    operand = batch.signature.operands[0]
    sizes = magnitudes(widen(operand.values(batch.data[operand.name][rows]))).max(axis=1).astype(np.int64)
    keys = (
        -found.verdicts[rows].astype(np.int64),
        (sizes >= INFINITY).astype(np.int64),
        batch.tagged("global", "range-end")[rows].astype(np.int64),
        np.bitwise_count(sizes & 0x7FFFFF) // 4,
        np.abs(sizes - 0x3F800000),
    )
    best = np.lexsort(keys[::-1])[0]
    return tuple(int(key[best]) for key in keys), int(rows[best])


def _first_difference(found: Evidence, row: int, rules: Rules) -> tuple[str, int]:
    """The earliest field, and the lane, that gave a failing vector its verdict."""
    one = slice(row, row + 1)
    actual, unknown = ({k: v[one] for k, v in arrays.items()} for arrays in (found.actual, found.unknown))
    lanes = judge(found.batch.take(one), actual, unknown, rules).lanes
    name = next(n for n in in_step_order(lanes) if found.verdicts[row] in lanes[n])
    return name, int((lanes[name][0] == found.verdicts[row]).argmax())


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


def describe_case(found: Evidence, row: int, rules: Rules) -> str:
    """The operands of a failing vector that matter, and its first wrong result."""
    batch, (name, lane) = found.batch, _first_difference(found, row, rules)
    signature, given = batch.signature, []
    for operand in signature.operands:
        patterns = batch.data[operand.name][row]
        if signature.results[0].per == "vector":
            words = f"of {found.batch.id(row)}"
        elif operand.name == "input" and (top := signature.op.leading_lane(batch, row)) is not None:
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


def find_smallest(tally: Tally, live: LiveTarget | None) -> tuple[Evidence, int, bool]:
    """The simplest failing row, and whether a live target fails it in a call that holds nothing else but A.

    The lanes that do not matter are then zeros. If none fails alone, it is the last row of a short call.
    """
    ranked = sorted(
        ((*_simplest(found), found) for found in tally.evidence if found.failing.any()),
        key=lambda entry: entry[0],
    )
    for _, row, found in ranked[:_TRIES] if live else ():
        simpler = tally.signature.op.simpler(found.batch, row, _first_difference(found, row, tally.rules)[1])
        for batch in itertools.chain(simpler, [found.batch.take(slice(row, row + 1))]):
            if (
                live
                and (again := live.ask(batch, tally))
                and again.failing[-1]
                and again.verdicts[-1] == found.verdicts[row]
            ):
                return again, len(batch) - 1, True
    return ranked[0][2], ranked[0][1], False


def smallest_case(tally: Tally, live: LiveTarget | None, explained: bool) -> str:
    """A line on the smallest failing case. `explained`: the causes say that a vector fails by itself."""
    found, row, alone = find_smallest(tally, live)
    case = describe_case(found, row, tally.rules)
    if alone and row:
        holder = f"a block that holds only the tensor's amax, {found.batch.amax!s}"
        return f"smallest failing case, after {holder}: {case}"
    if alone or (explained and not live):
        return f"smallest failing case: {case}"
    where = f"vector {printable(found.batch.id(row))}"
    if live:
        return f"none of the vectors that were tried alone fails, though {where} does among others: {case}"
    return f"simplest failing vector, {printable(found.batch.id(row))}, which was not run alone: {case}"

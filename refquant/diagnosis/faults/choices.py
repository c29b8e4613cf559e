"""Faults in a search for the scale (§3.16): how the errors are added up, and which one wins."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...floats import Array
from ...reference.blocks import first_least
from ...reference.casts import decode
from ...reference.trace import Trace
from ..sample import Fault
from .neighbours import lane_sets

# Takes the terms of each block along the last axis, and gives one number for them.
Sum = Callable[[Array], Array]

_TELLING = 4  # wrong vectors. Fewer fit one of the many orders of a sum by chance


def _terms(run: Trace) -> Array:
    text = run.scheme.error
    q = decode(run["codes"], run.scheme.element)
    return np.asarray(run.steps.value(text, x=run["x"], q=q, S=run["S"], **run.known(text)))


def _errors(total: Sum, _: Array, run: Trace) -> Array:
    each = (run.candidate(number) for number in range(len(run.scheme.candidates)))
    return np.stack([total(_terms(one))[:, None] for one in each])


def _in_order(terms: Array) -> Array:
    return np.asarray(np.add.accumulate(terms, axis=-1)[..., -1])


def _in_pairs(terms: Array) -> Array:
    return terms[..., 0] if terms.shape[-1] == 1 else _in_pairs(terms[..., ::2] + terms[..., 1::2])


def _by_halves(terms: Array) -> Array:
    return terms[..., 0] if terms.shape[-1] == 1 else _by_halves(np.add(*np.split(terms, 2, axis=-1)))


def _in_parts(count: int, interleaved: bool, join: Sum, terms: Array) -> Array:
    if interleaved:
        return join(_in_order(terms.reshape(len(terms), -1, count).swapaxes(1, 2)))
    return join(_in_order(terms.reshape(len(terms), count, -1)))


def _orders(lanes: int) -> Iterator[tuple[str, Sum]]:
    yield "from the last lane to the first", lambda terms: _in_order(terms[:, ::-1])
    joins: dict[str, Sum] = {"in order": _in_order}
    if lanes.bit_count() == 1:
        joins |= {"in neighbouring pairs": _in_pairs, "by halves": _by_halves}
        yield "as a tree of neighbouring pairs", _in_pairs
        yield "as a tree that joins the two halves first", _by_halves
    for count in (n for n in (2, 4, 8, 16) if lanes % n == 0 and n < lanes):
        for how, join in list(joins.items())[: 3 if count > 2 else 1]:
            yield f"as {count} interleaved sums, joined {how}", partial(_in_parts, count, True, join)
            yield f"as {count} runs of lanes, joined {how}", partial(_in_parts, count, False, join)


def _of_lanes(kept: Array, terms: Array) -> Array:
    return _in_order(terms[:, kept])


def search_faults(lanes: int, wrong: int) -> Iterator[Fault]:
    """Those that no recipe can express. The others are among the variations. `wrong` counts vectors."""
    words = "the search takes the largest error"
    yield Fault(words, 1.1, "choice", lambda _, run: first_least(-run["errors"]))
    yield Fault(f"{words}, and the last among equals", 1.15, "choice", partial(_last, -1))
    words = "among equal errors the search takes the last candidate, not the first"
    yield Fault(words, 1.2, "choice", partial(_last, 1))
    sums: list[tuple[str, float, Sum]] = [
        ("the search goes by the largest error of an element, not by the sum", 1.2, partial(np.max, axis=-1)),
        ("the search adds the errors in float64", 1.2, lambda terms: _in_order(terms.astype(np.float64))),
    ]
    words = "the search adds the errors in float64, and rounds each sum to float32"
    sums.append((words, 1.25, lambda terms: _in_order(terms.astype(np.float64)).astype(np.float32)))
    for extra, (words, total) in enumerate(_orders(lanes) if wrong >= _TELLING else ()):
        sums.append((f"the search adds the errors in another order: {words}", 1.3 + extra / 100, total))
    each = np.arange(lanes)
    ignored = [(f"lane {lane}", each == lane) for lane in (each if lanes <= 32 else each[[0, -1]])]
    ignored += [*lane_sets(lanes), *((f"every lane but lane {lane}", each != lane) for lane in each[[0, -1]])]
    for words, chosen in ignored if lanes > 1 else ():
        sums.append((f"the search's error ignores {words}", 1.5, partial(_of_lanes, ~chosen)))
    yield from (Fault(words, cost, "errors", partial(_errors, total)) for words, cost, total in sums)


def _last(sign: int, _: Array, run: Trace) -> Array:
    return np.asarray(len(run["errors"]) - 1 - first_least(sign * run["errors"][::-1]), np.uint8)

"""Faults in what reaches a dot unit: lanes, scales and addends that are lost, moved or misread."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...floats import Array, Arrays
from ...reference.units import Unit
from ...vectors.products import results
from ...vectors.products.sides import Side, truncated
from ...vectors.products.signature import DotSignature
from . import datapath


@dataclass(frozen=True)
class Miswiring:
    """`edit` gives the fields that the unit gets otherwise. `make_unit` is for a fault inside it."""

    words: str
    edit: Callable[[Arrays], Arrays] = lambda data: {}
    make_unit: Callable[..., Unit] = Unit

    def __call__(self, operands: Arrays) -> Arrays:
        return operands | self.edit(operands)


def listed(numbers: Array, noun: str) -> str:
    """Such as "lane 3", "lanes 16 to 31" or "lanes 1, 5 and 9"."""
    items = numbers.tolist()
    if len(items) == 1:
        return f"{noun} {items[0]}"
    if len(items) > 2 and items[-1] - items[0] == len(items) - 1:
        return f"{noun}s {items[0]} to {items[-1]}"
    if len(items) > 4 and len(strides := set(np.diff(items).tolist())) == 1:
        return f"{noun}s {items[0]} to {items[-1]} in steps of {strides.pop()}"
    return f"{noun}s {', '.join(map(str, items[:-1]))} and {items[-1]}"


def _in_lanes(side: Side, lanes: Array, change: Callable[[Array], Array], data: Arrays) -> Arrays:
    codes = data[side.codes].copy()
    codes[:, lanes] = change(codes[:, lanes])
    return {side.codes: codes}


def _by_value(side: Side, change: Callable[[Array], Array], codes: Array) -> Array:
    values = side.elements({side.codes: codes})
    return np.where(np.isfinite(values), truncated(change(values), side.element), codes)


def _left_out(signature: DotSignature, lanes: Array, data: Arrays) -> Arrays:
    return {k: v for side in signature.sides for k, v in _in_lanes(side, lanes, np.zeros_like, data).items()}


def _copied(sides: tuple[Side, ...], lane: int, source: int, data: Arrays) -> Arrays:
    order = np.where(np.arange(sides[0].lanes) == lane, source, np.arange(sides[0].lanes))
    return {side.codes: data[side.codes][:, order] for side in sides}


def of_lanes(signature: DotSignature, lanes: Array) -> Iterator[Miswiring]:
    """Faults that are confined to these lanes."""
    (a, b), names, many = signature.sides, listed(lanes, "lane"), len(lanes) > 1
    verb, whole = "are" if many else "is", len(lanes) == signature.lanes and many
    where = "" if whole else f" in {names}"
    yield Miswiring(f"{names} {verb} left out", partial(_left_out, signature, lanes))
    if not signature.sum_bits and not signature.has_epilogue:
        yield Miswiring(
            f"{names} {verb} left out of the sum of the products", make_unit=datapath.unsummed(lanes)
        )
    negated = partial(_in_lanes, a, lanes, partial(_by_value, a, np.negative))
    yield Miswiring("every product is subtracted" if whole else f"{names} {verb} subtracted", negated)
    for side in (a, b):
        for bit in range(side.fields[0].bits)[::-1]:
            mask = side.fields[0].storage.type(1 << bit)
            for state, change in ((0, partial(np.bitwise_and, ~mask)), (1, partial(np.bitwise_or, mask))):
                words = f"bit {bit} of {side.name}'s codes is stuck at {state}{where}"
                yield Miswiring(words, partial(_in_lanes, side, lanes, change))
    for lane in lanes.tolist() if not many else ():
        for source in dict.fromkeys([lane - 1, lane + 1, 0, lane ^ 16, lane ^ 8, lane ^ 4, lane ^ 2]):
            for sides, whose in (((a, b), "both elements"), ((a,), "a's element"), ((b,), "b's element")):
                if 0 <= source < signature.lanes and source != lane:
                    yield Miswiring(
                        f"lane {lane} takes {whose} from lane {source}", partial(_copied, sides, lane, source)
                    )
    if len(lanes) == 2:
        yield Miswiring(f"{names} of one operand are swapped", partial(_in_lanes, a, lanes, np.fliplr))


def _columns(names: tuple[str, ...], order: Callable[[int], Array], data: Arrays) -> Arrays:
    return {name: data[name][:, order(data[name].shape[1])] for name in names}


def _constant(name: str, value: Array, data: Arrays) -> Arrays:
    return {name: np.full_like(data[name], value[0])}


def _flushed(sides: tuple[Side, ...], data: Arrays) -> Arrays:
    def flush(side: Side, x: Array) -> Array:
        return np.where(np.abs(x) < 2.0**side.normal_exponent, 0 * x, x)

    return {side.codes: _by_value(side, partial(flush, side), data[side.codes]) for side in sides}


def _of_scales(signature: DotSignature) -> Iterator[Miswiring]:
    scaled = [side for side in signature.sides if side.recipe]
    orders: dict[str, Callable[[int], Array]] = {
        "every block takes the scale of the first": lambda n: np.zeros(n, int),
        "every block takes the scale of the last": lambda n: np.full(n, n - 1),
        "the scales are in reverse order": lambda n: np.arange(n)[::-1],
        "each block takes the scale of the one before": lambda n: np.maximum(np.arange(n) - 1, 0),
    }
    for sides in dict.fromkeys([tuple(scaled), *((side,) for side in scaled)]):
        whose = "in both operands" if len(sides) == 2 else f"in {sides[0].name}" if sides else ""
        for words, order in orders.items() if any(side.blocks > 1 for side in sides) else ():
            yield Miswiring(f"{whose}, {words}", partial(_columns, tuple(s.scales for s in sides), order))
    for side in scaled:
        one = truncated(np.ones(1), side.scale_format or "float32")
        yield Miswiring(f"{side.name}'s scales are ignored", partial(_constant, side.scales, one))
        if side.g in signature.fields:
            one = truncated(np.ones(1), "float32")
            yield Miswiring(f"{side.name}'s global scale is ignored", partial(_constant, side.g, one))
    if (
        len(scaled) == 2
        and scaled[0].fields[1].kind == scaled[1].fields[1].kind
        and scaled[0].block == scaled[1].block
    ):
        yield Miswiring("a's scales are used for b too", lambda data: {"b_scales": data["a_scales"]})
        yield Miswiring("b's scales are used for a too", lambda data: {"a_scales": data["b_scales"]})


def of_all_lanes(signature: DotSignature) -> Iterator[Miswiring]:
    """Faults that no one lane shows."""
    if signature.has_addend:
        sign = signature.fields["addend"].storage.type(1 << signature.fields["addend"].bits - 1)
        yield Miswiring("the addend is left out", partial(_constant, "addend", np.zeros(1)))
        yield Miswiring("the addend is subtracted", lambda data: {"addend": data["addend"] ^ sign})
    yield Miswiring("subnormal elements are read as zero", partial(_flushed, signature.sides))
    for side in signature.sides:
        yield Miswiring(f"subnormal elements of {side.name} are read as zero", partial(_flushed, (side,)))
        for words, order in (
            ("are reversed", lambda n: np.arange(n)[::-1]),
            ("are swapped in pairs", _pairs),
        ):
            yield Miswiring(f"the lanes of {side.name} {words}", partial(_columns, (side.codes,), order))
    yield from _of_scales(signature)
    for words, make_unit in datapath.other_datapaths(signature):
        yield Miswiring(words, make_unit=make_unit)


def _pairs(count: int) -> Array:
    return (np.arange(count) ^ 1).clip(0, count - 1)


def rates_alone(signature: DotSignature, operands: Arrays, failing: Array) -> Array:
    """For each lane, the share of the vectors with their only product there that fail."""
    products = results.real_products(signature, operands)
    live = products != 0
    alone = (live.sum(axis=1) == 1) & np.isfinite(products).all(axis=1)
    lanes = live[alone].argmax(axis=1)
    tried, failed = (np.bincount(lanes, weights, signature.lanes) for weights in (None, failing[alone]))
    rates: Array = failed / np.maximum(tried, 1)
    return rates


def likeliest_lanes(signature: DotSignature, operands: Arrays, failing: Array) -> Array:
    """The three lanes that most often hold one of the few products of a failing vector."""
    live = results.real_products(signature, operands) != 0
    sparse = live.sum(axis=1) <= 4
    rates = live[sparse & failing].sum(axis=0) / (live[sparse].sum(axis=0) + 2)
    return np.argsort(-rates, kind="stable")[: min(np.count_nonzero(rates), 3)]

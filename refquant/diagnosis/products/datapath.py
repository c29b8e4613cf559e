"""Faults inside a dot unit that no record expresses. Each is the reference's `Unit` with one change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...floats import Array
from ...reference.units import NO_EXPONENT, Unit, exponent, is_live, round_at
from ...vectors.products.signature import DotSignature

_CUTS = {
    "toward_negative": "terms are cut toward minus infinity, as a shift in two's complement does",
    "ties_even": "terms are rounded ties_even into the window, not cut",
    "ties_away": "terms are rounded ties_away into the window, not cut",
    "sticky": "a term that loses bits gets a sticky bit in the window's last place",
}


@dataclass(frozen=True)
class _OtherCut(Unit):
    mode: str = "toward_zero"

    def cut(self, what: str, x: Array, place: Array, rounding: str = "toward_zero") -> Array:
        if what != "term":
            return super().cut(what, x, place, rounding)
        if self.mode != "sticky":
            return round_at(x, place, self.mode)
        steps = np.ldexp(x, -place)
        odd: Array = np.ldexp(np.where(steps % 1 == 0, steps, 2 * np.floor(steps / 2) + 1), place)
        return np.where(np.isfinite(x), odd, x)


class _WholeC(Unit):
    def cut(self, what: str, x: Array, place: Array, rounding: str = "toward_zero") -> Array:
        if what != "term":
            return super().cut(what, x, place, rounding)
        return np.concatenate([round_at(x[:-1], place, rounding), x[-1:]])


@dataclass(frozen=True)
class _ShortShift(Unit):
    width: int = 8

    def fused(self, products: Array, exponents: Array, c: Array) -> Array:
        own = np.concatenate([exponents, np.where(is_live(c), exponent(c, self.emin), NO_EXPONENT)[None]])
        top = np.maximum(own.max(axis=0), NO_EXPONENT if self.record.floor is None else self.record.floor)
        lost = np.where(own == NO_EXPONENT, 0, top - own >> self.width << self.width)
        return super().fused(np.ldexp(products, lost[:-1]), exponents + lost[:-1], np.ldexp(c, lost[-1]))


class _LastStepFirst(Unit):
    def chain(self, products: Array, exponents: Array, positions: Array, c: Array) -> Array:
        step = self.record.step or len(products)
        for start in range(0, len(products), step)[::-1]:
            k = np.s_[start : start + step]
            c = super().chain(products[k], exponents[k], positions[k], c)
        return c


class _FlushedResults(Unit):
    def finish(self, s: Array, addends: Array) -> Array:
        return Unit(replace(self.record, flush=True), self.output).finish(s, addends)


@dataclass(frozen=True)
class _OtherProducts(Unit):
    """`change` takes and gives the products and their exponents."""

    change: Callable[[Array, Array], tuple[Array, Array]] = lambda *both: both

    def dot(self, products: Array, exponents: Array, c: Array, start: int = 0) -> Array:
        return super().dot(*self.change(products, exponents), c, start)


def _renormalised(products: Array, exponents: Array) -> tuple[Array, Array]:
    return products, np.where(is_live(products), np.frexp(products)[1] - 1, NO_EXPONENT)


def _carried(products: Array, exponents: Array) -> tuple[Array, Array]:
    return products, np.maximum(exponents, _renormalised(products, exponents)[1])


def _scaled(power: int, products: Array, exponents: Array) -> tuple[Array, Array]:
    return np.ldexp(products, power), np.where(exponents == NO_EXPONENT, NO_EXPONENT, exponents + power)


def _unsummed(lanes: Array, products: Array, exponents: Array) -> tuple[Array, Array]:
    lost = np.isin(np.arange(len(products)), lanes).reshape(-1, 1, 1, 1) & np.isfinite(products)
    return np.where(lost, 0.0, products), exponents


def unsummed(lanes: Array) -> Callable[..., Unit]:
    """A unit whose adder lacks these lanes, though they still move its window and raise NaNs."""
    return partial(_OtherProducts, change=partial(_unsummed, lanes))


def other_datapaths(signature: DotSignature) -> Iterator[tuple[str, Callable[..., Unit]]]:
    if signature.sum_bits or (signature.has_epilogue and not signature.accumulator):
        return
    if signature.unit.kind == "fused" and signature.unit.bits:
        for mode, words in _CUTS.items():
            yield words, partial(_OtherCut, mode=mode)
        yield "c is not cut to the window", _WholeC
        words = "the window follows each product's own leading bit, not the sum of its factors' exponents"
        yield words, partial(_OtherProducts, change=_renormalised)
        if signature.unit.group == 1:
            words = "a product whose significand reaches 2 is renormalised before it is aligned"
            yield words, partial(_OtherProducts, change=_carried)
        for width in range(signature.unit.bits.bit_length(), 10):
            yield f"the alignment's shift count wraps at {width} bits", partial(_ShortShift, width=width)
    if (signature.unit.step or signature.lanes) < signature.lanes:
        yield "the steps are taken from the last to the first", _LastStepFirst
    yield "subnormal results are flushed to zero", _FlushedResults
    for power in (1, -1, 2, -2):
        yield (
            f"every product is multiplied by {2.0**power:g}",
            partial(_OtherProducts, change=partial(_scaled, power)),
        )

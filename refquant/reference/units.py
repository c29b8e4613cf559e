"""What a matrix unit does with its products (§7.2 and §7.4 to §7.8).

Values are float64, which holds every product exactly. Arrays have K first, and then a column for each result.
A sum that float64 cannot hold is rounded to odd. That keeps all that a later rounding to 24 bits can see.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..accumulators import Accumulator
from ..floats import FLOAT_TYPES, Array

# Stands for minus infinity. It is below every exponent, and every `floor`.
NO_EXPONENT = -700

# Told of each thing that a unit does, by name, with its arrays. Flags and `explain` are made from this.
Watcher: TypeAlias = Callable[[str, dict[str, Any]], None]

IEEE = Accumulator("ieee", overflow="ieee", zero="ieee")


def exponent(x: Array, emin: int) -> Array:
    """exp(x) of §7.2, with `emin` for zero."""
    found: Array = np.frexp(np.maximum(np.abs(x), 2.0**emin))[1] - 1
    return found


def is_live(x: Array) -> Array:
    live: Array = (x != 0) & np.isfinite(x)
    return live


def to_odd(nearest: Array, rest: Array) -> Array:
    """nearest + rest rounded to odd, where `nearest` is that sum rounded to nearest."""
    stays = (rest == 0) | (nearest.view(np.int64) & 1 == 1) | ~np.isfinite(nearest)
    return np.where(stays, nearest, np.nextafter(nearest, np.copysign(np.inf, rest)))


def total(terms: Array) -> Array:
    """The sum along the first axis, exact or rounded to odd. NaN and infinity follow §7.4."""
    sums: Array = terms.sum(axis=0)
    if len(terms) == 2:  # Knuth's two-sum
        second = sums - terms[0]
        return to_odd(sums, (terms[0] - (sums - second)) + (terms[1] - second))
    # No order of addition rounds multiples of this.
    scaled = np.ldexp(terms, 52 - np.frexp(np.abs(terms).sum(axis=0))[1])
    rounded = (scaled != np.trunc(scaled)).any(axis=0) & np.isfinite(sums)
    if rounded.any():
        columns = terms[:, rounded].T.tolist()
        nearest = list(map(math.fsum, columns))
        rest = [math.fsum([*column, -near]) for column, near in zip(columns, nearest, strict=True)]
        sums[rounded] = to_odd(np.array(nearest), np.array(rest))
    return sums


def round_at(x: Array, place: Array, rounding: str) -> Array:
    """x rounded to a multiple of 2**place."""
    steps = np.ldexp(x, -place)
    lower = np.trunc(steps)
    rest = np.abs(steps - lower)
    match rounding:
        case "ties_even":
            steps = np.rint(steps)
        case "ties_away":
            steps = lower + np.copysign(rest >= 0.5, x)
        case "ties_zero":
            steps = lower + np.copysign(rest > 0.5, x)
        case "toward_positive":
            steps = np.ceil(steps)
        case "toward_negative":
            steps = np.floor(steps)
        case _:
            steps = lower
    rounded: Array = np.ldexp(steps, place)
    return rounded


def reordered(count: int) -> Array:
    """The positions in the order of §7.8, step 1."""
    k = np.arange(count)
    return np.lexsort((k % 4 >= 2, k // 32))


@dataclass(frozen=True)
class Unit:
    """One row of an accumulator, with the name of its output type."""

    record: Accumulator
    output: str
    watcher: Watcher | None = None

    def tell(self, event: str, **facts: Any) -> None:
        if self.watcher is not None:
            self.watcher(event, facts)

    @property
    def emin(self) -> int:
        return 1 - FLOAT_TYPES[self.output][1]

    @property
    def keep(self) -> int:
        return min(FLOAT_TYPES[self.output][0], self.record.keep or 23)

    def cut(self, what: str, x: Array, place: Array, rounding: str = "toward_zero") -> Array:
        """chop or, toward negative, down (§7.2)."""
        kept = round_at(x, place, rounding)
        self.tell("cut", what=what, before=x, after=kept, place=place)
        return kept

    def add(self, terms: Array) -> Array:
        sums = total(terms)
        self.tell("add", terms=terms, sums=sums)
        return sums

    def finish(self, s: Array, addends: Array) -> Array:
        """§7.4."""
        record, limit = self.record, 2.0 ** (2 - self.emin)
        rounded = round_at(s, exponent(s, self.emin) - self.keep, record.rounding)
        overflows = np.isfinite(s) & (np.abs(rounded) >= limit)
        result = rounded
        if overflows.any():
            inward: dict[str, Any] = {"toward_zero": True, "toward_positive": s < 0, "toward_negative": s > 0}
            held = {"ieee": inward.get(record.rounding, False), "saturate": True}.get(record.overflow, False)
            size = np.where(held, limit - limit * 2.0 ** -(self.keep + 1), np.inf)
            result = np.where(overflows, np.copysign(size, s), rounded)
        if record.flush:
            result = np.where(np.abs(result) < 2.0**self.emin, np.copysign(0, result), result)
        if record.zero == "plus":
            result = result + 0.0
        elif record.zero == "exact":
            result = np.where(s == 0, 0.0, result)
        elif record.rounding == "toward_negative":
            result = np.where(
                s == 0, np.where((np.signbit(addends) | (addends != 0)).any(0), -0.0, 0), result
            )
        else:
            result = np.where(
                s == 0, np.where((np.signbit(addends) & (addends == 0)).all(0), -0.0, 0), result
            )
        self.tell("finish", unit=self, exact=s, result=result, overflows=overflows)
        return result

    def add_and_finish(self, *terms: Array) -> Array:
        addends = np.stack(terms)
        return self.finish(self.add(addends), addends)

    def fused(self, products: Array, exponents: Array, c: Array) -> Array:
        """§7.5. In a group, each live product has the group's exponent."""
        record, addends = self.record, np.concatenate([products, c[None]])
        terms = addends
        if record.group > 1:
            starts = np.arange(0, len(products), record.group)
            groups = np.add.reduceat(products, starts)
            self.tell("groups", products=products, starts=starts, sums=groups)
            terms = np.concatenate([groups, c[None]])
        if record.bits is not None:
            of_c = np.where(is_live(c), exponent(c, self.emin), NO_EXPONENT)
            largest = np.maximum(exponents.max(axis=0), of_c)
            top = largest if record.floor is None else np.maximum(largest, record.floor)
            self.tell("window", largest=largest, top=top)
            terms = self.cut("term", terms, top - record.bits)
        return self.finish(self.add(terms), addends)

    def late(self, products: Array, exponents: Array, c: Array) -> Array:
        """§7.6."""
        bits, addends = self.record.bits or 0, np.concatenate([products, c[None]])
        overflows = np.isfinite(products) & (np.abs(products) >= 2.0**128)
        self.tell("product overflow", overflows=overflows)
        terms = np.concatenate([np.where(overflows, np.copysign(np.inf, products), products), c[None]])
        special = self.add(np.where(np.isfinite(terms), 0.0, terms))
        products, c = np.where(special == 0, products, 0.0), np.where(special == 0, c, 0.0)

        lanes = [np.s_[lane :: self.record.lanes] for lane in range(min(self.record.lanes, len(products)))]
        sums = [self.cut("product", products[k], exponents[k].max(axis=0) - bits).sum(axis=0) for k in lanes]
        p = exponents.max(axis=0)
        s = self.cut("lane", np.stack(sums), p - bits, "toward_negative").sum(axis=0)
        top = np.maximum(p, exponent(c, -126))
        self.tell("window", largest=top, top=top)
        if self.record.lanes == 2:
            kept = np.where(exponent(c, -126) < top - bits - 1, 0.0, c)
            self.tell("cut", what="c", before=c, after=kept, place=top - bits - 1)
            c = kept
        t = self.cut("S", s, top - bits - 8, "toward_negative") + self.cut(
            "c", c, top - bits, "toward_negative"
        )
        t = self.cut("T", t, exponent(t, -126) - bits - 7, "toward_negative")
        return self.finish(np.where(special == 0, t, special), addends)

    def tree(self, products: Array, exponents: Array, c: Array) -> Array:
        """§7.7."""
        level = self.finish(products, products[None])
        while len(level) > 1:
            even = len(level) // 2 * 2
            level = np.concatenate([self.add_and_finish(level[0:even:2], level[1:even:2]), level[even:]])
        return self.add_and_finish(level[0], c)

    def chain(self, products: Array, exponents: Array, positions: Array, c: Array) -> Array:
        step = self.record.step or len(products)
        one_step = {"fused": self.fused, "late": self.late, "tree": self.tree}[self.record.kind]
        for start in range(0, len(products), step):
            k = np.s_[start : start + step]
            self.tell("step", positions=positions[k], products=products[k], exponents=exponents[k], c=c)
            c = one_step(products[k], exponents[k], c)
        return c

    def dot(self, products: Array, exponents: Array, c: Array, start: int = 0) -> Array:
        """§7.8, for at least one product. One that is not live has NO_EXPONENT."""
        positions, length = np.arange(len(products)), self.record.promote
        if self.record.reorder:
            positions = reordered(len(products))
            products, exponents = products[positions], exponents[positions]
        if length is None:
            return self.chain(products, exponents, start + positions, c)
        for first in range(0, len(products), length):
            k = np.s_[first : first + length]
            partial = self.chain(products[k], exponents[k], start + positions[k], np.zeros_like(c))
            self.tell("promote", partial=partial, c=c)
            c = Unit(IEEE, self.output, self.watcher).add_and_finish(c, partial)
        return c

"""What the vectors of a dot product must give, and how near is near enough."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from ...accumulators import Accumulator
from ...accumulators.inputs import least_value
from ...floats import FLOAT_TYPES, Array, Arrays, bits_of, narrow, widen
from ...formats import Format
from ...multiply import plan_product
from ...product import Product
from ...reference import dot
from ...reference.flags import INVALID
from ...reference.matmul import as_results, element_values, products_of, seen_patterns, sums_of
from ...reference.product_flags import FlagWatcher, is_signalling
from ...reference.units import Unit, Watcher, exponent, to_odd
from .signature import EXACT, DotSignature


def addends(signature: DotSignature, data: Arrays) -> Array:
    """c for each vector, in its own type."""
    zeros = np.zeros(len(data["a_codes"]), signature.float_dtype)
    return data["addend"][:, 0].view(zeros.dtype) if signature.has_addend else zeros


def real_products(signature: DotSignature, data: Arrays) -> Array:
    """The real value of each product (§6.3), to the precision of float64."""
    with np.errstate(all="ignore"):
        a, b = (
            side.elements(data) * side.scale_values(data) * np.array(side.real_factors(data), float)[:, None]
            for side in signature.sides
        )
        products: Array = a * b
        return products


def _exact(signature: DotSignature, data: Arrays, unit: Unit) -> Array:
    """§6.4 for operands with a g or float32 scales, whose products float64 cannot hold."""
    a, b = signature.sides
    c = widen(addends(signature, data)).astype(np.float64)
    left, right = (side.elements(data) * side.scale_values(data) for side in (a, b))
    products = real_products(signature, data).T[..., None, None]
    nan = np.any([np.isnan(x) for side in (a, b) for x in (side.elements(data), side.scale_values(data))], 0)
    unit.tell("products", products=products, from_nan=nan.T[..., None, None])
    terms = np.concatenate([products[..., 0, 0], c[None]])
    special = unit.add(np.where(np.isfinite(terms), 0.0, terms))
    sums = dot.row_sums(*(np.where(special[:, None] == 0, x, 0.0) for x in (left, right)))
    parts = zip(
        sums, a.real_factors(data), b.real_factors(data), np.where(special == 0, c, 0).tolist(), strict=True
    )
    exact = [s * g * h + Fraction(extra) for s, g, h, extra in parts]
    nearest = list(map(float, exact))
    rest = [(x > near) - (x < near) for x, near in zip(exact, nearest, strict=True)]
    return unit.finish(np.where(special == 0, to_odd(np.array(nearest), np.array(rest)), special), terms)


@dataclass(frozen=True, eq=False)
class Solver:
    """Gives the results of some vectors under one unit after another. It keeps what units have in common."""

    signature: DotSignature
    data: Arrays
    make_unit: Callable[..., Unit] = Unit  # a diagnosis may try a faulty one
    products: dict[tuple[bool, ...], tuple[Array, Array]] = field(default_factory=dict)

    @cached_property
    def job(self) -> Product:
        a, b = (side.operand(self.data) for side in self.signature.sides)
        return plan_product(EXACT, a, b, addends(self.signature, self.data)[:, None, None])

    def _sums(self, unit: Accumulator, watcher: Watcher | None) -> Array:
        signature = self.signature
        if signature.accumulator is None and signature.has_epilogue and unit.arithmetic() | _FINISH == _EXACT:
            return _exact(signature, self.data, Unit(unit, signature.dtype, watcher))
        job, whole = replace(self.job, unit=unit), (slice(None),) * 3
        key = unit.flush, unit.widen, unit.group > 1, unit.truncates_to_tf32
        if key not in self.products or watcher:
            self.products[key] = products_of(job, whole, watcher)
        return sums_of(
            job, whole, *self.products[key], self.make_unit(unit, job.unit_output, watcher)
        ).reshape(-1)

    def values(self, unit: Accumulator | None = None, watcher: Watcher | None = None) -> Array:
        """The bits of each result, from the signature's own unit or another that takes its operands."""
        unit, signature = unit or self.signature.unit, self.signature
        with np.errstate(all="ignore"):
            found = as_results(self._sums(unit, watcher), signature.float_dtype, unit.nan)
        return bits_of(narrow(widen(found), signature.output_dtype) if signature.output else found)


def values(
    signature: DotSignature, data: Arrays, unit: Accumulator | None = None, watcher: Watcher | None = None
) -> Array:
    return Solver(signature, data).values(unit, watcher)


# A unit that differs from the exact one only in how it finishes still sees g and float32 scales exactly.
_FINISH = dict.fromkeys(("keep", "rounding", "overflow", "zero", "nan"))
_EXACT = Accumulator("exact").arithmetic() | _FINISH


def flags(signature: DotSignature, data: Arrays) -> Array:
    """§7.10."""
    watcher = FlagWatcher(len(data["a_codes"]), signature.tininess)
    values(signature, data, watcher=watcher)
    for side in signature.sides:
        seen = seen_patterns(data[side.codes], side.element, signature.unit)
        watcher.raise_flag(INVALID, is_signalling(seen, side.element).T)
    watcher.raise_flag(INVALID, is_signalling(bits_of(addends(signature, data)), signature.dtype))
    return watcher.flags


def integer_sums(signature: DotSignature, data: Arrays) -> tuple[list[int], Array]:
    """The sum of §7.11 with its sign, and whether it is special."""
    sides = []
    for side in signature.sides:
        assert isinstance(side.element, Format)
        sides.append(side.elements(data) / least_value(side.element))
    special = np.asarray(~np.isfinite(np.hstack(sides)).all(axis=1))
    return list(map(int, dot.row_sums(*(np.where(np.isfinite(x), x, 0.0) for x in sides)))), special


def expected(signature: DotSignature, data: Arrays) -> Arrays:
    """Every result's patterns, by name."""
    if signature.sum_bits is None:
        return {"values": values(signature, data)[:, None]}
    sums, special = integer_sums(signature, data)
    patterns = np.array([n % 2**signature.sum_bits for n in sums], signature.fields["sum"].storage)
    found = {"sum": patterns[:, None], "special": special[:, None].astype(np.uint8)}
    return {each.name: found[each.name] for each in signature.results}


def within_bound(signature: DotSignature, data: Arrays, actual: Array, bound: int) -> Array:
    """§7.12, for each vector."""
    name = signature.output_dtype.name
    (bits, emax), c = FLOAT_TYPES[name], element_values(bits_of(addends(signature, data)), signature.dtype)
    wanted, got = element_values(data["values"][:, 0], name), element_values(actual[:, 0], name)
    largest = np.maximum(np.abs(real_products(signature, data)).max(axis=1), np.abs(c))
    alike = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
    wanted, got = (x.clip(-(2.0 ** (emax + 1)), 2.0 ** (emax + 1)) for x in (wanted, got))
    with np.errstate(invalid="ignore"):
        allowed = np.ldexp(largest, -bound) + np.ldexp(1.0, exponent(wanted, 1 - emax) - bits)
        near: Array = alike | (np.isfinite(largest) & (np.abs(wanted - got) <= allowed))
    return near

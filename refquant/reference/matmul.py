"""From operands' bits to a unit's products, and from its sums to the results' bits (§7.3 and §7.9)."""

import numpy as np

from ..accumulators import Accumulator
from ..accumulators.inputs import Element, least_exponent
from ..floats import FLOAT_TYPES, Array, DType, bits_of, float_dtype, narrow, widen
from ..formats import Format
from ..product import Matrices, Product
from ..tiling import Region, regions
from .casts import decode
from .units import IEEE, NO_EXPONENT, Unit, Watcher, exponent, is_live

TF32_MASK = 0xFFFFE000
_PRODUCTS_AT_ONCE = 2**19


def element_values(patterns: Array, element: Element) -> Array:
    """Bit patterns as float64."""
    wide = decode(patterns, element) if isinstance(element, Format) else patterns.view(float_dtype(element))
    with np.errstate(invalid="ignore"):
        return widen(wide).astype(np.float64)


def seen_patterns(patterns: Array, element: Element, record: Accumulator) -> Array:
    """The bits that the unit reads (§7.1)."""
    return patterns & np.uint32(TF32_MASK) if element == "float32" and record.truncates_to_tf32 else patterns


def _flushed(x: Array, emin: int) -> Array:
    return np.where(np.abs(x) < 2.0**emin, 0.0, x)


def scaled_elements(
    operand: Matrices, matrices: Array, rows: slice, record: Accumulator
) -> tuple[Array, Array]:
    """Each element times its scale, and its part of a product's exponent, as [K, matrices, rows] (§7.3)."""
    element, scale_format = operand.input.element, operand.input.scale_format
    values = element_values(seen_patterns(operand.elements[matrices, rows], element, record), element)
    emin = -14 if record.widen and isinstance(element, Format) else least_exponent(element)
    if record.flush and not (isinstance(element, Format) and element.is_integer):
        values = _flushed(values, emin)
    exponents = exponent(values, emin) * (record.group == 1)
    if operand.scales is not None and scale_format is not None:
        scales = element_values(operand.scales[matrices, rows], scale_format)
        scales = scales[..., np.arange(values.shape[-1]) // operand.input.block]
        values, exponents = values * scales, exponents + exponent(scales, scale_format.emin)
    return np.moveaxis(values, -1, 0), np.moveaxis(exponents, -1, 0)


def _has_nan(operand: Matrices, matrices: Array, rows: slice, record: Accumulator) -> Array:
    """Where an element or its scale is NaN, as [K, matrices, rows]."""
    element, scale_format = operand.input.element, operand.input.scale_format
    nan = np.isnan(element_values(seen_patterns(operand.elements[matrices, rows], element, record), element))
    if operand.scales is not None and scale_format is not None:
        scales = element_values(operand.scales[matrices, rows], scale_format)
        nan |= np.isnan(scales)[..., np.arange(nan.shape[-1]) // operand.input.block]
    return np.moveaxis(nan, -1, 0)


def as_results(values: Array, dtype: DType, nan: str) -> Array:
    """float64 values that `dtype` holds, in that type, with the NaN of §7.4."""
    results = narrow(widen(values), dtype).copy()
    bits_of(results)[np.isnan(values)] |= (2 ** FLOAT_TYPES[dtype.name][0] - 1) * (nan == "ones")
    return results


def products_of(job: Product, where: Region, watcher: Watcher | None = None) -> tuple[Array, Array]:
    """The value and the exponent of each product of some results, with K as the first axis (§7.3)."""
    record, (items, rows, columns) = job.unit, where
    left, right = job.pairs[items].T
    a, of_a = scaled_elements(job.a, left, rows, record)
    b, of_b = scaled_elements(job.b, right, columns, record)
    products = np.multiply(a[..., None], b[..., None, :], order="C")
    if watcher:
        nan = (
            _has_nan(job.a, left, rows, record)[..., None]
            | _has_nan(job.b, right, columns, record)[..., None, :]
        )
        watcher("products", {"products": products, "from_nan": nan})
    exponents = np.add(of_a[..., None], of_b[..., None, :], order="C")
    exponents[~is_live(products)] = NO_EXPONENT
    return products, exponents


def sums_of(job: Product, where: Region, products: Array, exponents: Array, unit: Unit) -> Array:
    """Those results as float64 (§7.8 and §7.9)."""
    record, (items, rows, columns) = job.unit, where
    watcher, (left, right) = unit.watcher, job.pairs[items].T
    d = widen(job.addend[where]).astype(np.float64)
    if job.run is None:
        return unit.dot(products, exponents, _flushed(d, unit.emin) if record.flush else d)

    assert job.a.factors is not None and job.b.factors is not None
    factors = job.a.factors[left, rows][:, :, None], job.b.factors[right, columns][:, None]
    for number, start in enumerate(range(0, len(products), job.run)):
        k = np.s_[start : start + job.run]
        t = unit.dot(products[k], exponents[k], np.zeros_like(d), start)
        factor = (factors[0][..., number] * factors[1][..., number]).astype(np.float64)
        unit.tell("epilogue", t=t, factor=factor, d=d)
        d = Unit(IEEE, "float32", watcher).add_and_finish(t * factor, d)
    if job.addend.dtype.name == "float32":
        return d
    unit.tell("narrow", d=d)
    return Unit(IEEE, job.addend.dtype.name, watcher).finish(d, d[None])


def matmul(job: Product, watcher: Watcher | None = None) -> Array:
    """The results, shaped and typed as the addend. With a `watcher` they are all worked out at once."""
    results = np.empty(job.addend.shape, job.addend.dtype)
    limit = results.size if watcher else max(_PRODUCTS_AT_ONCE // job.a.elements.shape[-1], 1)
    side = max(int(limit**0.5), 1)
    with np.errstate(all="ignore"):
        for where in regions(results.shape, (1, side, side), limit):
            sums = sums_of(
                job, where, *products_of(job, where, watcher), Unit(job.unit, job.unit_output, watcher)
            )
            results[where] = as_results(sums, results.dtype, job.unit.nan)
    return results

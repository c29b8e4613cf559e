"""The exact dot product on the CPU: the Python half of exact.c.

numpy multiplies the terms in float64. C then proves each result's rounding from a bound on that product's
error, or adds its terms again in fixed point.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial

import numpy as np

from refquant.floats import Array, round_exact
from refquant.quantized import QuantizedTensor
from refquant.reference import dot
from refquant.tiling import regions

from ..kernels.productcheck import check_exact_dot
from ..kernels.render import source
from .library import Library, load, local_source
from .threads import share_out

_SIDE = 512
_TERMS_AT_ONCE = 2**20
_ROUND_ESTIMATE, _ADD_AGAIN = 1, 2
# Products of terms lie from 2**-568 to 2**512, and sums.h needs three limbs more.
_LIMBS = (568 + 512) // 32 + 3


@dataclass(frozen=True)
class _Rows:
    """An operand's terms as [rows, K], with the rq_measure of each row.

    stack, numbers: the terms and the rows' numbers, with the leading axes of the result.
    """

    terms: Array
    measures: Array
    stack: Array
    numbers: Array

    @classmethod
    def of(cls, library: Library, operand: dot.Operand, leading: tuple[int, ...]) -> "_Rows":
        shape = operand.terms.shape
        terms = np.require(operand.terms, np.float64, ("C", "A")).reshape(-1, shape[-1])
        measures = np.empty((len(terms), 2))
        share_out(
            lambda first, end: library.call("rq_measure_rows", terms, first, end, shape[-1], measures),
            len(terms),
            terms.size,
        )
        stack = np.broadcast_to(terms.reshape(shape), leading + shape[-2:])
        numbers = np.arange(len(terms), dtype=np.int64).reshape(shape[:-1])
        return cls(terms, measures, stack, np.broadcast_to(numbers, stack.shape[:-1]))


def _tile(
    library: Library, a: _Rows, b: _Rows, factor: Fraction, addend: Array, where: tuple[slice, ...]
) -> Array:
    of_a, of_b, length = where[:-1], (*where[:-2], where[-1]), a.terms.shape[-1]
    with np.errstate(all="ignore"):
        sums = np.ascontiguousarray(a.stack[of_a] @ b.stack[of_b].swapaxes(-1, -2))
    pairs = np.stack(np.broadcast_arrays(a.numbers[of_a], b.numbers[of_b][..., :1]), axis=-1)
    rows, columns = np.ascontiguousarray(pairs).reshape(-1, 2), sums.shape[-1]
    g = np.array([float(factor), Fraction(float(factor)) == factor])
    c = np.require(addend[where], np.float32, ("C", "A")).reshape(-1)
    results, left = np.empty(c.shape, np.float32), np.empty(c.shape, np.uint8)
    arguments = (columns, length, g, a.terms, a.measures, b.terms, b.measures, sums, c, results, left)
    counts = share_out(
        lambda *span: library.call("rq_settle_rows", rows, *span, *arguments), len(rows), 4 * c.size
    )

    # What is left lies next to a tie, under a factor that is no power of two.
    if any(counts):
        for at in np.flatnonzero(left == _ROUND_ESTIMATE):
            results[at] = round_exact(factor * Fraction(sums.flat[at]) + Fraction(float(c[at])))
        again = np.flatnonzero(left == _ADD_AGAIN)
        for part in (
            np.array_split(again, math.ceil(again.size * length / _TERMS_AT_ONCE)) if again.size else ()
        ):
            u, v = rows[part // columns].T
            operands = (
                dot.Operand(a.terms[u, None], factor),
                dot.Operand(b.terms[v + part % columns, None], Fraction(1)),
            )
            results[part] = dot.dot(*operands, c[part, None, None])[:, 0, 0]
    return results.reshape(sums.shape)


def multiply(library: Library, a: dot.Operand, b: dot.Operand, addend: Array) -> Array:
    factor = a.factor * b.factor
    if not (addend.size and a.terms.size and 2**-300 < factor < 2**300):  # float64 has room for these factors
        return dot.dot(a, b, addend)
    leading, results = addend.shape[:-2], np.empty(addend.shape, np.float32)
    left, right = _Rows.of(library, a, leading), _Rows.of(library, b, leading)
    for where in regions(addend.shape, (1,) * len(leading) + (_SIDE, _SIDE), _SIDE**2):
        results[where] = _tile(library, left, right, factor, addend, where)
    return results


@cache
def kernel() -> Library:
    text = f"#define RQ_LIMBS {_LIMBS}\n" + source("sums.h") + local_source("exact.c")
    return load(text, partial(check_exact_dot, multiply))


def exact_dot(a: QuantizedTensor, b: QuantizedTensor, addend: Array) -> Array:
    operands = dot.Operand.of(a), dot.Operand.of(b)
    if a.recipe.element.table or b.recipe.element.table:  # their terms have more digits than exact.c takes
        return dot.dot(*operands, addend)
    return multiply(kernel(), *operands, addend)

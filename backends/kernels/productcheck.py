"""The check of a freshly compiled matrix product against the reference, before its first use.

Like those of selfcheck.py, it takes a backend's function first and the kernel last. Rows have different
characters, so that a kernel with fast paths takes each of them, and leaves each, within one job.
"""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from refquant.accumulators import Input
from refquant.accumulators.inputs import Element
from refquant.floats import FLOAT_TYPES, Array, float_dtype
from refquant.formats import FORMATS, Format
from refquant.product import Matrices, Product
from refquant.reference import dot
from refquant.reference.casts import code_values
from refquant.reference.matmul import element_values, matmul

from .products import Form, element_bytes
from .selfcheck import Run, require_same, scramble

# Rows take these in turn. Ordinary values come often, since a fast path needs them in both operands.
_CHARACTERS = (
    *("near one", "spread", "full", "near one", "sparse", "tiny", "near one", "huge"),
    *("zero", "spread", "any bits", "alternating", "any finite", "cancelling"),
)


def _noise(shape: tuple[int, ...], seed: int) -> Array:
    noise: Array = scramble(math.prod(shape) + 977 * seed)[977 * seed :].reshape(shape).astype(np.int64)
    return noise


def _landmarks(element: Element) -> tuple[int, int, int, int]:
    """The sign bit, the largest finite code, the code nearest to 1, and the codes in a binade."""
    if isinstance(element, Format):
        one = int(np.abs(np.log2(code_values(element)[1 : element.max_code + 1])).argmin()) + 1
        return element.sign_bit, element.max_code, one, 2**element.mantissa_bits
    mantissa_bits, emax = FLOAT_TYPES[element]
    binade = 2**mantissa_bits
    return 2 ** (8 * element_bytes(element) - 1), (2 * emax + 1) * binade - 1, emax * binade, binade


def hard_patterns(element: Element, rows: int, length: int, seed: int) -> Array:
    """[rows, length] bit patterns. `seed` also says which character the first row has."""
    sign, largest, one, binade = _landmarks(element)
    noise, k = _noise((rows, length), seed), np.arange(length)
    draw, signs = noise >> 1, (noise & 1) * sign

    def around(binades: int) -> Array:
        codes: Array = np.clip(one + draw % (2 * binades * binade) - binades * binade, 0, largest)
        return codes

    sizes = {
        "near one": around(2) | signs,
        "spread": around(14) | signs,
        "full": np.full(noise.shape, min(one + binade - 1, largest)),  # the most that a sum can carry
        "sparse": np.where(draw % 11, 0, around(6)) | signs,
        "tiny": np.minimum(draw % (2 * binade) >> draw % 3 * 3, largest) | signs,
        "huge": np.maximum(largest - draw % (2 * binade), 0) | signs,
        "zero": np.full(noise.shape, sign * (seed & 1)),
        "any bits": np.where(draw % 61, around(2), np.minimum(largest + 1 + draw % 2, (sign or 256) - 1))
        | signs,
        "alternating": np.where(k % 8 == 7, around(30), around(1)[:, k // 8]) | k % 2 * sign,
        "cancelling": np.where(
            k | 2 == 2, min(one + 45 * binade, largest) | k // 2 * sign, around(2) | signs
        ),
        "any finite": draw % (largest + 1) | signs,
    }
    chosen = np.stack([sizes[_CHARACTERS[(row + seed) % len(_CHARACTERS)]][row] for row in range(rows)])
    if isinstance(element, Format):
        chosen = np.minimum(chosen, 2**element.bits - 1)
        if sign and not element.has_negative_zero:  # its code is a NaN or the lowest integer, so it is rare
            wild = (np.arange(rows)[:, None] + seed) % len(_CHARACTERS) == _CHARACTERS.index("any bits")
            chosen = np.where(wild & (draw % 61 == 0), sign, np.where(chosen == sign, 0, chosen))
    return chosen.astype(f"u{element_bytes(element)}")


def _mostly_ordinary(element: Element, rows: int, length: int, seed: int) -> Array:
    """Scales and factors: hard in one row of three, since each spoils many products."""
    _, largest, one, binade = _landmarks(element)
    ordinary = np.clip(one + _noise((rows, length), seed) % (6 * binade) - 3 * binade, 1, largest)
    hard = hard_patterns(element, rows, length, seed)
    return np.where(np.arange(rows)[:, None] % 3 == 2, hard, ordinary.astype(hard.dtype))


def _operand(given: Input, count: int, rows: int, length: int, run: int | None, seed: int) -> Matrices:
    elements = hard_patterns(given.element, count * rows, length, seed).reshape(count, rows, -1)
    scales = factors = None
    if given.scale_format:
        scales = _mostly_ordinary(given.scale_format, count * rows, -(-length // given.block), seed + 3)
        scales = scales.reshape(count, rows, -1)
    if run:
        factors = _mostly_ordinary("float32", count * rows, -(-length // run), seed + 5)
        factors = factors.view(np.float32).reshape(count, rows, -1)
    return Matrices(given, elements, scales, factors)


def hard_job(form: Form, shape: tuple[int, int, int], length: int, run: int, seed: int = 0) -> Product:
    """Results of `shape`, with K = `length`. `run` is used if there is an epilogue."""
    (count, m, n), cut = shape, run if form.epilogue else None
    a, b = _operand(form.a, count, m, length, cut, seed), _operand(form.b, count, n, length, cut, seed + 1)
    pairs = np.stack([np.arange(count), np.arange(count) * 5 // 4 % count], axis=-1).astype(np.int64)
    addend = hard_patterns(form.result, count * m * n, 1, seed + 2).reshape(shape)
    addend = np.where(_noise(shape, seed) % 3, addend, addend.dtype.type(0))
    return Product(form.unit, a, b, pairs, addend.view(float_dtype(form.result)), cut)


def hard_jobs(form: Form) -> Iterator[Product]:
    """Ragged matrices, over several steps and within one; then single dot products, many and few."""
    unit = form.unit
    step = min(unit.step or 32, 64)
    length = max(min(unit.promote or 0, 128) + step, 2 * step, 32) + 7
    run = unit.group * -(-length // (2 * unit.group))
    yield hard_job(form, (1, 14, 40), max(length, 135), run)
    yield hard_job(form, (1, 27, 27), min(step, 5), unit.group, 1)
    yield hard_job(form, (150, 1, 1), length, run, 2)
    yield hard_job(form, (1, 1, 3), length, run, 13)


def check_matmul(run: Run, form: Form, kernel: object) -> None:
    """`run(kernel, job)` gives what `Backend.matmul(job)` does."""
    for job in hard_jobs(form):
        require_same("products", run(kernel, job), matmul(job))


def check_exact_dot(run: Run, kernel: object) -> None:
    """`run(kernel, a, b, addend)` gives what the reference's `dot` does."""

    def terms(element: Element, seed: int) -> Array:
        return element_values(hard_patterns(element, 13, 12, seed), element)

    addend = hard_patterns("float32", 169, 1, 2).view(np.float32).reshape(13, 13)
    # Sums that float64 holds, and sums that it does not. Every third row is on a tie, or next to one.
    for element, far in (("float16", 1.0), ("bfloat16", 2.0**-70)):
        a, b = terms(element, 0), terms(FORMATS["e5m2"], 1)
        a[::3], b[::3] = np.r_[3, 3 * 2.0**-24, far, -far, far * (far < 1), [0] * 7], 1
        for factor in (Fraction(1, 4), Fraction(3, 4), Fraction(1, 3)):
            operands = dot.Operand(a, factor), dot.Operand(b, Fraction(1))
            for c in (addend, np.zeros_like(addend)):
                require_same("exact products", run(kernel, *operands, c), dot.dot(*operands, c))

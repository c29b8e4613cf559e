"""Products of tensors with zero points, tables, 16-bit scales and a g for each row (§6.3)."""

from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import assert_same_bits, bits

RNG = np.random.default_rng(0)
A, B = (RNG.standard_normal((rows, 160)).astype(np.float32) + 1 for rows in (3, 2))


def real_values(q, zero):
    scales = q.scales.astype(float).repeat(q.block[-1], -1)
    zeros = np.full(q.shape, zero) if q.zero_points is None else q.zero_points.repeat(q.block[-1], -1)
    rows = zip(rq.decode(q.codes, q.recipe.element).tolist(), zeros.tolist(), scales.tolist(), strict=True)
    return [[(Fraction(v) - z) * Fraction(s) for v, z, s in zip(*row, strict=False)] for row in rows]


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("recipe", "zero"),
    [("uint8_row", 0), ("uint4_g128", 0), ("q4_0@ggml-0.21", 8), ("q8_0@ggml-0.21", 0), ("nf4_g64", 0)],
)
def test_the_exact_dot_product(recipe, zero, backend):
    a, b = rq.quantize(A, recipe), rq.quantize(B, recipe)
    sums = [[sum(map(Fraction.__mul__, u, v)) for v in real_values(b, zero)] for u in real_values(a, zero)]
    expected = [[oracle.ieee.from_fraction(total) for total in row] for row in sums]
    assert bits(rq.exact_dot(a, b, backend=backend)).tolist() == expected


def test_a_unit_takes_each_row_under_its_own_g():
    a, b = rq.quantize(A * np.float32([[1], [37], [1e-3]]), "nvfp4@te-2.20-row"), rq.quantize(B, "nvfp4")
    rows = [
        rq.QuantizedTensor.from_codes(
            a.codes[[i]], a.scales[[i]], "nvfp4@te-2.20", global_scale=a.global_scale[i], amax=a.amax[i]
        )
        for i in range(3)
    ]
    assert_same_bits(rq.matmul(a, b, "b200"), np.concatenate([rq.matmul(row, b, "b200") for row in rows]))


def test_a_unit_takes_16_bit_scales_as_float32():
    a, b = rq.quantize(A.astype(np.float16), "fp8_row@compressed-tensors-0.21"), rq.quantize(B, "fp8_row")
    widened = rq.QuantizedTensor.from_codes(a.codes, a.scales, "fp8_row")
    assert_same_bits(rq.matmul(a, b, "h100"), rq.matmul(widened, b, "h100"))


@pytest.mark.parametrize(
    ("call", "recipe", "words"),
    [
        (rq.exact_dot, "q4_1@ggml-0.21", "no sum but q - z"),
        (rq.exact_dot, "nvfp4@te-2.20-row", "one for each row"),
        (lambda a, b: rq.matmul(a, b, "exact"), "q4_1@ggml-0.21", "no sum but q - z"),
        (lambda a, b: rq.matmul(a, b, "exact"), "q4_0@ggml-0.21", "no unit takes a zero point"),
        (lambda a, b: rq.matmul(a, b, "exact"), "nf4_g64", "no unit takes the values of a table"),
        (lambda a, b: list(rq.golden_vectors(a.recipe, op="dot")), "uint8_row", "has a zero point"),
    ],
)
def test_what_has_no_product_is_refused(call, recipe, words):
    with pytest.raises(rq.RefquantError, match=words):
        call(rq.quantize(A, recipe), rq.quantize(B, recipe))

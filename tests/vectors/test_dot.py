"""The exact dot product (§6.3 to §6.6) against fractions."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from refquant.compare.tally import Tally
from refquant.compare.verdicts import Rules
from refquant.reference import dot
from refquant.vectors.coverage import Coverage
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches
from tests import oracle
from tests.helpers import assert_same_bits, bits, f32
from tests.oracle.ieee import from_fraction
from tests.vectors.targets import stream

NAN = 0x7FC00000


def number(code, fmt):
    """A Fraction, or a float that is not finite."""
    value = float(f32(code if fmt is None else oracle.decode(code, fmt.name))[0])
    return Fraction(value) if math.isfinite(value) else value


def product(u, v):
    if isinstance(u, Fraction) and isinstance(v, Fraction):
        return u * v
    return math.prod(float((w > 0) - (w < 0)) if isinstance(w, Fraction) else w for w in (u, v))


def row_values(codes, scales, recipe, g):
    """§6.3, for one scale an element."""
    factor = Fraction(1 if g is None else float(g)) ** (-1 if "compressed" in recipe.name else 1)
    pairs = zip(codes.tolist(), bits(scales).tolist(), strict=True)
    return [
        product(product(number(c, recipe.element), number(s, recipe.scale_format)), factor) for c, s in pairs
    ]


def expected(u, v, addend=0):
    """§6.4 and §6.5."""
    terms = [*map(product, u, v), number(addend, None)]
    special = sum(term for term in terms if isinstance(term, float))
    if special:
        return NAN if math.isnan(special) else int(bits(np.float32(special)))
    return from_fraction(sum(terms))


def random_tensor(rng, name, shape, span):
    recipe = rq.get_recipe(name)
    finite = np.flatnonzero(np.isfinite(rq.decode(np.arange(2**recipe.element.bits), recipe.element)))
    blocks = (*shape[:-1], -(-shape[-1] // recipe.block[0]))
    if recipe.scale_format is None:
        scales = np.ldexp(rng.random(blocks), rng.integers(-span, span, blocks)).astype(np.float32)
    else:
        middle = recipe.scale_format.max_code // 2
        scales = rng.integers(max(middle - span, 0), min(middle + span, 2 * middle) + 1, blocks)
    g = np.float32(rng.random() + 0.01) if recipe.global_scale else None
    return rq.QuantizedTensor.from_codes(rng.choice(finite, shape), scales, recipe, global_scale=g)


def rows(q):
    scales = q.scales.repeat(q.block[-1], -1)[..., : q.shape[-1]]
    return [row_values(c, s, q.recipe, q.global_scale) for c, s in zip(q.codes, scales, strict=True)]


def mx(values, scale=0x7F, name="mxfp8_e5m2"):
    codes = rq.encode(np.array([values], np.float64), rq.get_recipe(name).element, saturate=False)
    return rq.QuantizedTensor.from_codes(codes, [[scale]], name)


@pytest.mark.parametrize("span", [2, 40, 127])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("mxfp8_e5m2", "mxfp8_e5m2"),
        ("mxfp4", "mxint8"),
        ("nvfp4", "nvfp4"),
        ("nvfp4@compressed-tensors-0.21", "mxfp6_e3m2"),
        ("fp8_1x128", "fp8_1x128"),
    ],
)
def test_it_equals_fractions(left, right, span):
    rng = np.random.default_rng(span)
    a, b = random_tensor(rng, left, (4, 150), span), random_tensor(rng, right, (3, 150), span)
    us, vs = rows(a), rows(b)
    plain = rq.exact_dot(a, b)
    assert bits(plain).tolist() == [[expected(u, v) for v in vs] for u in us]
    # This addend leaves only what the first rounding dropped.
    wanted = [[expected(u, v, int(bits(-plain[i, j]))) for j, v in enumerate(vs)] for i, u in enumerate(us)]
    assert bits(rq.exact_dot(a, b, -plain)).tolist() == wanted


def test_blocks_with_scales_far_apart_cancel_exactly():
    codes = np.zeros((1, 96), np.uint8)
    codes[0, ::32] = 0x7B, 0x01, 0xFB
    a = rq.QuantizedTensor.from_codes(codes, [[0xFE, 0x00, 0xFE]], "mxfp8_e5m2")
    b = rq.QuantizedTensor.from_codes(codes & 0x7F, [[0xFE, 0xFE, 0xFE]], "mxfp8_e5m2")
    assert_same_bits(rq.exact_dot(a, b), f32(0x2F800000)[None])


@pytest.mark.parametrize(
    ("u", "v", "scale", "addend", "result"),
    [
        ([57344, 2**-16, -57344], [57344, 2**-16, 57344], 0x7F, 0, 0x2F800000),  # the example of §6.4
        ([1], [1], 0x7F, 2.0**24, 0x4B800000),  # a tie goes to even
        ([1, 2**-16], [1, 2**-16], 0x7F, 2.0**24, 0x4B800001),  # float64 would drop what breaks the tie
        ([-0.0], [1], 0x7F, -0.0, 0),
        ([-1], [1], 0x00, 0, 0x80000000),
        ([1], [1], 0xFE, 0, 0x7F800000),
        ([np.inf, 1], [-1, 1], 0x7F, 0, 0xFF800000),
        ([np.inf], [0], 0x7F, 0, NAN),
        ([np.inf, np.inf], [1, -1], 0x7F, 0, NAN),
        ([np.inf], [np.inf], 0x7F, -np.inf, NAN),
        ([1], [1], 0xFE, -np.inf, 0xFF800000),
        ([0], [0], 0xFF, 0, NAN),
        ([1], [1], 0x7F, -np.nan, NAN),
    ],
)
def test_edges(u, v, scale, addend, result):
    """§6.4 and §6.5, by hand."""
    assert bits(rq.exact_dot(mx(u, scale), mx(v, scale), addend)).tolist() == [[result]]


def test_leading_axes_broadcast_and_blocks_may_lie_any_way(monkeypatch):
    monkeypatch.setattr(dot, "_RESULTS_AT_ONCE", 700)
    x = np.random.default_rng(0).integers(-4, 5, (2, 1, 3, 40)).astype(np.float32)
    y = np.random.default_rng(1).integers(-4, 5, (5, 33, 40)).astype(np.float32)
    result = rq.exact_dot(rq.quantize(x, "mxint8"), rq.quantize(y, "mxint8", axis=-2), np.arange(33.0))
    assert_same_bits(result, (x @ y.swapaxes(1, 2) + np.arange(33)).astype(np.float32))
    empty = rq.quantize(np.zeros((2, 0), np.float32), "nvfp4")
    assert_same_bits(rq.exact_dot(empty, empty, 3), np.full((2, 2), 3, np.float32))


@pytest.mark.parametrize(("left", "right"), [("mxfp8_e5m2", None), ("nvfp4", None), ("mxfp4", "fp8_row")])
@pytest.mark.sample(short=1)
def test_dot_vectors_equal_fractions(left, right):
    signature = make_signature(left, op="dot", second=right)
    for batch in batches(signature, "smoke"):
        for row in range(len(batch)):
            sides = []
            for prefix, recipe in (("a_", signature.recipe), ("b_", signature.second)):
                g = batch.typed(f"{prefix}global")[row, 0] if recipe.global_scale else None
                scales = batch.data[f"{prefix}scales"][row].repeat(signature.lanes)
                sides.append(row_values(batch.data[f"{prefix}codes"][row], scales, recipe, g))
            assert batch.data["values"][row, 0] == expected(*sides, int(batch.data["addend"][row, 0]))


@pytest.mark.parametrize("scheme", ["mxfp8_e5m2", "nvfp4_2d"])
@pytest.mark.sample(short=1)
def test_dot_vectors_have_no_holes(scheme):
    coverage = Coverage(make_signature(scheme, op="dot"))
    for batch in stream(scheme, "dot"):
        coverage.add(batch)
    assert coverage.bins and not coverage.holes


@pytest.mark.parametrize(("scheme", "accumulator"), [("mxfp8_e5m2", np.float64), ("mxfp8_e4m3", np.float32)])
def test_cancellation_catches_a_narrow_accumulator(scheme, accumulator):
    tally, recipe = Tally(make_signature(scheme, op="dot"), Rules(ulps=1000)), rq.get_recipe(scheme)
    for batch in stream(scheme, "dot"):
        with np.errstate(all="ignore"):
            u, v = (
                rq.decode(batch.data[f"{side}_codes"], recipe.element).astype(accumulator) for side in "ab"
            )
            scale = math.prod(rq.decode(batch.data[f"{side}_scales"], "e8m0").astype(float) for side in "ab")
            total = np.cumsum(u * v, axis=1)[:, -1:] * scale + batch.typed("addend")
            tally.add(batch, {"values": total.astype(np.float32)})
    assert tally.by_tag["cancellation"]["wrong"] > 50
    assert tally.by_tag["code"]["wrong"] == 0


def test_bad_operands_are_refused():
    q = mx([1, 2])
    dividing = rq.QuantizedTensor.from_codes(
        [[1, 2]], [[0x7F]], rq.get_recipe("mxfp4").replace(decode="q / S")
    )
    nan_g = dataclasses.replace(rq.quantize([[1.0, 2.0]], "nvfp4"), global_scale=np.nan)
    stacks = [rq.quantize(np.ones((n, 1, 2), np.float32), "mxfp4") for n in (2, 3)]
    for arguments, message in [
        ((np.ones((1, 2)), q), "a must be a QuantizedTensor"),
        ((q, mx([1, 2, 3])), r"\(1, 2\) and \(1, 3\)"),
        ((rq.quantize([1.0, 2.0], "mxfp4"), q), r"not \(2,\)"),
        (stacks, r"\(3, 1, 2\)"),
        ((q, q, [1.0, 2.0]), r"addend has shape \(2,\)"),
        ((q, q, "1"), "addend"),
        ((q, dividing), "q / S"),
        ((q, nan_g), "nan"),
    ]:
        with pytest.raises(rq.RefquantError, match=message):
            rq.exact_dot(*arguments)

"""The compiled exact dot product against the reference: §6.3, §6.4, §6.5."""

from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from refquant import ops, registry
from refquant.backend import Backend
from refquant.errors import BackendError
from refquant.recipes.catalog import catalog
from refquant.reference import dot
from refquant_backends.native import exact, threads
from tests.helpers import assert_same_bits
from tests.native.forms import ODD_FORMATS, pick

pytestmark = pytest.mark.skipif(bool(registry.why_unavailable("native")), reason="needs a C compiler")

RECIPES = [
    # Rows have any length here, and a zero point that is added to the product has no exact product.
    *(r for r in catalog().values() if not (r.transform or r.has_row_global or r.zero_point_format)),
    *(rq.Recipe("odd", element=fmt, block=8, scale_format=None, scale_input="a / Q") for fmt in ODD_FORMATS),
]


def random_tensor(rng, shape):
    """Any recipe and block; quantized values, or codes and scales drawn freely."""
    recipe = pick(rng, *RECIPES)
    block = pick(rng, None, None, (1, 5), (3, 7), (4, 1), (-1, -1))
    g = pick(rng, 1, 0.75, 3, 2.0**-100, 1e30, rng.random() + 0.01) if recipe.global_scale else None
    spread = pick(rng, 0, 3, 40)
    x = np.ldexp(
        rng.standard_normal(shape), rng.integers(-spread, spread + 1, shape) + pick(rng, 0, 0, -70, 60)
    )
    x *= rng.random(shape) < pick(rng, 1, 1, 0.05)
    q = rq.quantize(x.astype(np.float32), recipe, block=block, global_scale=g, backend="numpy")
    codes, scales = q.codes, q.scales.copy()
    if rng.random() < 0.4:
        drawn = rng.integers(0, 2**recipe.element.bits, shape, np.uint8)
        codes = np.where(rng.random(shape) < pick(rng, 0.01, 1), drawn, codes)
    if rng.random() < 0.3:
        bits = recipe.narrow_scale.bits if recipe.narrow_scale else 8 * scales.itemsize
        scales = rng.integers(0, 2**bits, scales.shape, f"u{scales.itemsize}").view(scales.dtype)
    if rng.random() < 0.2 and not recipe.scale_format:
        scales[...] = pick(rng, 1, 1.5, 2.0**-149)
    data = rq.pack(codes, recipe.element)
    return rq.QuantizedTensor(**vars(q) | {"data": data, "scales": scales})


def compare_random_products(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        left, right = pick(rng, ((9,), (14,)), ((2, 1, 5), (3, 6)), ((40, 1), (40, 1)), ((1,), (2, 33)))
        length = int(rng.integers(1, pick(rng, 5, 40, 300)))
        a, b = random_tensor(rng, (*left, length)), random_tensor(rng, (*right, length))
        plain = rq.exact_dot(a, b, backend="numpy")
        assert_same_bits(rq.exact_dot(a, b, backend="native"), plain)
        any_bits = rng.integers(0, 2**32, plain.shape[-1], np.uint32).view(np.float32)
        with np.errstate(all="ignore"):
            addend = pick(rng, -plain, plain * np.float32(2**24), any_bits, np.float32([-np.inf]), -0.0)
        assert_same_bits(*(rq.exact_dot(a, b, addend, backend=name) for name in ("native", "numpy")))


@pytest.mark.parametrize("first", range(0, 1000, 100))
@pytest.mark.matrix(short=lambda first: first == 0)
def test_any_recipe_block_and_addend_in_tiles_on_threads(first, monkeypatch):
    monkeypatch.setenv("REFQUANT_THREADS", "3")
    monkeypatch.setattr(threads, "_ELEMENTS_PER_THREAD", 1)
    monkeypatch.setattr(exact, "_SIDE", 8)
    compare_random_products(range(first, first + 100))


@pytest.mark.parametrize("factor", [1, Fraction(3, 4), Fraction(1, 3), Fraction(1, 2**301), 0], ids=str)
@pytest.mark.parametrize("far", [0, 2.0**20, 2.0**200])
def test_ties_and_their_neighbours_under_a_factor(factor, far):
    """3 * (1 + 2^-24) is on a tie under 1/3. `far` cancels, but takes the sum beyond float64."""
    nudges = [0, 2.0**-40, -(2.0**-40), 2.0**-200, -(2.0**-200)]
    rows = [[far, size, size * k * 2.0**-24, t, -far] for size in (1, 3, -3) for k in (1, 3) for t in nudges]
    a, b = dot.Operand(np.array(rows), Fraction(factor)), dot.Operand(np.ones((2, 5)), Fraction(1))
    addend = np.broadcast_to(np.float32([0, 2.0**-149]), (len(rows), 2))
    assert_same_bits(exact.multiply(exact.kernel(), a, b, addend), dot.dot(a, b, addend))


def test_a_product_of_two_terms_of_32_bits():
    term = 255.0 * (2**24 - 1)
    a = dot.Operand(np.array([[term, 1, -term]]), Fraction(1))
    b, addend = dot.Operand(np.array([[term, 1, term - 2]]), Fraction(1)), np.zeros((1, 1), np.float32)
    assert exact.multiply(exact.kernel(), a, b, addend)[0, 0] == np.float32(2 * term + 1)


@pytest.mark.parametrize("shapes", [((0, 32), (3, 32)), ((2, 0), (3, 0))])
def test_empty_operands(shapes):
    a, b = (rq.quantize(np.ones(shape, np.float32), "mxfp4") for shape in shapes)
    assert_same_bits(*(rq.exact_dot(a, b, 2.5, backend=name) for name in ("native", "numpy")))


@pytest.mark.parametrize("base", [Backend, object])
def test_a_backend_without_the_method_gets_the_reference(base, monkeypatch):
    plug_in = type("PlugIn", (base,), {})()
    monkeypatch.setattr(registry, "get_backend", lambda name: plug_in)
    q = rq.quantize(np.ones((2, 32), np.float32), "mxfp4")
    assert ops.exact_dot(q, q, backend="plug-in").tolist() == [[32, 32]] * 2


def test_auto_is_compiled_for_large_products_only(monkeypatch):
    def refuse():
        raise BackendError("no kernel")

    monkeypatch.setattr(exact, "kernel", refuse)
    small, large = (rq.quantize(np.ones((n, n), np.float32), "mxfp4", backend="numpy") for n in (32, 128))
    assert rq.exact_dot(small, small)[0, 0] == 32
    with pytest.warns(UserWarning, match="no kernel"):
        assert rq.exact_dot(large, large)[0, 0] == 128

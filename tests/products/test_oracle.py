"""`matmul` against the oracle of tests/oracle/matrix_units.py, and that oracle against what else is known."""

import random
from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from refquant.accumulators import accumulators
from tests.helpers import bits
from tests.oracle import FORMATS, MODES, ieee
from tests.oracle import matrix_units as oracle
from tests.oracle.matrix_units import Operand
from tests.products import cases, stimulus
from tests.products.stimulus import RECIPES, Layout

TYPE_NAMES = {np.dtype(dtype): fmt for fmt, dtype in stimulus.DTYPES.items()}
ONE, INFINITY, LARGEST = 0x3F800000, 0x7F800000, 0x7F7FFFFF


def each(case, function):
    """function(a's row, b's row, c) throughout the result."""
    return [
        [function(a, b, c) for b, c in zip(case.b.rows, row, strict=True)]
        for a, row in zip(case.a.rows, case.c, strict=True)
    ]


def assert_agrees(case):
    addend = case.addend
    got = rq.matmul(
        case.a.tensor, case.b.tensor, case.unit, addend=addend, dtype=addend.dtype, backend="numpy"
    )
    expected = each(case, lambda a, b, c: oracle.dot(case.record, a, b, c, case.output).bits)
    assert bits(got).tolist() == expected, case


def floats(*values):
    """A float32 operand. An int is a bit pattern."""
    return Operand("float32", [x if isinstance(x, int) else int(bits(np.float32(x))) for x in values])


def recorded_row(x, i):
    if isinstance(x, np.ndarray):
        return Operand(TYPE_NAMES[x.dtype], bits(x[i, 0]).tolist())
    element, scale_format = x.recipe.element.name, x.recipe.scale_format.name
    return Operand(element, x.codes[i, 0].tolist(), scale_format, x.scales[i, 0].tolist(), x.block[-1])


def test_the_oracle_gives_the_recorded_bits():
    """§7.1, §7.3, §7.5, §7.6, §7.7, §7.8."""
    rng = random.Random(1)
    for key, arrays in cases.groups().items():
        left, right, name, options = cases.arguments(key, arrays)
        rows = [stimulus.record_of(row) for row in rq.get_accumulator(name).table]
        output = np.dtype(options["dtype"]).name
        for i in rng.sample(range(len(arrays["d"])), 12):
            a, b = recorded_row(left, i), recorded_row(right, i)
            d = oracle.dot(oracle.row_for(rows, a, b, output), a, b, int(arrays["c"][i]), output)
            assert d.bits == arrays["d"][i], (key, i)


@pytest.mark.parametrize(("kind", "count"), [("fused", 350), ("late", 200), ("tree", 100)])
@pytest.mark.long
def test_random_records(kind, count):
    """§7.1, §7.2, §7.3, §7.4, §7.5, §7.6, §7.7, §7.8, §7.9."""
    rng = random.Random(kind)
    for _ in range(count):
        assert_agrees(stimulus.random_case(rng, kind=kind))


@pytest.mark.parametrize("element", [*stimulus.OUTPUTS, *FORMATS])
def test_every_element_type(element):
    """§7.2: each has its own emin, with `widen` and without."""
    rng, fmt = random.Random(element), FORMATS.get(element, element)
    layout = Layout(fmt) if fmt in stimulus.DTYPES else Layout(fmt, FORMATS["e8m0"], (1, 48))
    for _ in range(10):
        assert_agrees(stimulus.random_case(rng, [layout, layout], shape=(3, 3, rng.randint(1, 6))))


@pytest.mark.parametrize("name", RECIPES)
def test_recipes(name):
    """§7.3, §7.9: narrow scales go into the unit, and float32 scales and G come after it."""
    rng = random.Random(name)
    for other in (name, name, *rng.sample(list(RECIPES), 3)):
        layouts = [RECIPES[name], RECIPES[other]]
        assert_agrees(stimulus.random_case(rng, layouts, shape=(2, 2, rng.randint(2, 50))))


@pytest.mark.parametrize("shape", [(2, 2, 128), (2, 2, 129), (2, 2, 300), (1, 129, 3)], ids=str)
def test_blocks_of_1x128_by_128x128(shape):
    """§7.9: each run has its own factors, and the last one may be short."""
    layouts = [RECIPES["fp8_1x128"], RECIPES["fp8_128x128"]]
    assert_agrees(stimulus.random_case(random.Random(sum(shape)), layouts, shape=shape))


@pytest.mark.parametrize("name", accumulators())
def test_every_row_of_the_catalog(name):
    """§7.1: the first row that takes the operands is used, and one that lists tf32 clears low bits."""
    rng, unit = random.Random(name), accumulators()[name]
    for row in unit.table:
        for k in (3, (row.step or 8) + 1, (row.promote or row.step or 8) + rng.randint(2, 20)):
            assert_agrees(stimulus.case_for_row(rng, unit, row, shape=(2, 2, k)))


@pytest.mark.parametrize(
    ("record", "a", "c", "expected"),
    [
        ({"kind": "late", "step": 1024, "bits": 1}, [-3 / 2048] * 201, 1.0, 420 / 1024),
        ({"kind": "late", "step": 2, "bits": 24}, [2.0**127, -(2.0**126)], 0.0, np.inf),
        ({"flush": True, "zero": "ieee", "rounding": "toward_negative"}, [-0.0], -0.0, 0.0),
        ({"flush": True, "promote": 1}, [0.0], 2.0**-149, 0.0),
    ],
    ids=["§7.6 cuts S", "§7.6 at 2^128", "§7.3 flushes -0", "§7.3 flushes c under promote"],
)
def test_corners_that_random_operands_miss(record, a, c, expected):
    """Each element of b is 2."""
    left, right = np.float32([a]), np.full((1, len(a)), 2, np.float32)
    got = rq.matmul(left, right, rq.Accumulator("corner", **record), addend=np.float32(c), backend="numpy")
    d = oracle.dot(record, floats(*a), floats(*[2.0] * len(a)), *floats(c).words)
    assert [d.bits] == bits(got)[0].tolist() == floats(expected).words


def test_a_group_that_cancels_is_live():
    """§7.5: its scales still set E, and so the addend is cut away."""
    record, a, b = {"bits": 4, "group": 2}, [0x2, 0xA], [0x2, 0x2]
    left, right = (np.uint8([x]).view(stimulus.DTYPES[stimulus.E2M1]) for x in (a, b))
    got = rq.matmul(left, right, rq.Accumulator("group", **record), addend=np.float32(2**-5), backend="numpy")
    d = oracle.dot(record, Operand("e2m1", a), Operand("e2m1", b), ieee.from_fraction(2**-5))
    assert d.bits == bits(got).item() == 0


def test_the_exact_dot_product():
    """§6.3, §6.4, §6.5."""
    rng = random.Random(2)
    for _ in range(40):
        layouts = rng.choices(list(RECIPES.values()), k=2)
        case = stimulus.nasty_case(rng, None, {}, layouts, "float32", (2, 2, rng.randint(1, 40)))
        got = rq.exact_dot(case.a.tensor, case.b.tensor, case.addend)
        assert bits(got).tolist() == each(case, lambda a, b, c: oracle.exact_dot(a, b, c).bits), case


@pytest.mark.parametrize("rounding", MODES)
@pytest.mark.parametrize("output", stimulus.OUTPUTS)
def test_the_exact_dot_product_is_one_sum_and_one_finish(output, rounding):
    """§6.4, §7.4."""
    rng, record = random.Random(output + rounding), {"rounding": rounding, "overflow": "ieee", "nan": "quiet"}
    for _ in range(4):
        layouts = [Layout(rng.choice(stimulus.OUTPUTS)) for _ in "ab"]
        case = stimulus.nasty_case(rng, None, record, layouts, output, (2, 2, 5))
        exact = each(case, lambda a, b, c: oracle.exact_dot(a, b, c, output, rounding=rounding))
        assert exact == each(case, lambda a, b, c: oracle.dot(record, a, b, c, output))


def test_the_example_of_the_spec():
    """§7.8."""
    record = {"step": 16, "bits": 25, "rounding": "toward_zero"}
    a = Operand("float16", [0x3C00, 0xBC00, 0x0001])
    assert oracle.dot(record, a, Operand("float16", [0x3C00, 0x3C00, 0x3800])) == (0x33000000, 0)
    assert oracle.dot(record, a, Operand("float16", [0x3C00, 0x3C00, 0x3400])) == (0, oracle.INEXACT)


@pytest.mark.parametrize(
    ("record", "a", "b", "expected"),
    [
        ({}, [0x7FC00000], [1.0], (0x7FFFFFFF, 0x00)),
        ({}, [0x7F800001], [1.0], (0x7FFFFFFF, 0x10)),
        ({"inputs": ["tf32"]}, [0x7F800001], [1.0], (INFINITY, 0x00)),
        ({"nan": "quiet"}, [INFINITY], [0.0], (0x7FC00000, 0x10)),
        ({}, [INFINITY, INFINITY], [1.0, -1.0], (0x7FFFFFFF, 0x10)),
        ({}, [INFINITY, INFINITY, 0x7FC00000], [1.0, -1.0, 1.0], (0x7FFFFFFF, 0x00)),
        ({"overflow": "saturate", "keep": 1}, [LARGEST], [1.0], (0x7F400000, 0x05)),
        ({"kind": "late", "step": 2, "bits": 24}, [LARGEST, LARGEST], [2.0, -2.0], (0x7FFFFFFF, 0x15)),
        ({}, [2.0**-126], [0.5], (0x00400000, 0x00)),
        ({"flush": True}, [2.0**-126], [-0.5], (0x80000000, 0x03)),
        ({"flush": True}, [0x00400000], [1.0], (0, 0x00)),
        ({"bits": 1, "floor": 0}, [2.0**-126], [0.5], (0, 0x01)),
    ],
)
def test_the_oracles_flags(record, a, b, expected):
    """Worked out from the table of flags, with no use of the product."""
    assert oracle.dot(record, floats(*a), floats(*b)) == expected


@pytest.mark.parametrize(("below", "after"), [(2.0**-24, 0x03), (2.0**-25, 0x01)])
def test_the_oracles_tininess(below, after):
    """Both sums round up to the least normal value, but 24 bits hold the first exactly."""
    a, b = floats(2.0**-126, 2.0**-126), floats(1.0, -below)
    assert oracle.dot({}, a, b) == (0x00800000, 0x03)
    assert oracle.dot({}, a, b, tininess="after") == (0x00800000, after)


def test_the_oracles_integer_sum():
    """The spec's 32 lanes of e4m3, and a width that must hold a power of two with either sign."""
    total = oracle.integer_sum(Operand("e4m3", [0x7E] * 32), Operand("e4m3", [0xFE] * 32))
    assert total == (-32 * 448**2 * 2**18, 42, False)
    assert total.bits == 2**42 + total.value
    assert oracle.integer_sum(Operand("int8", [0x80]), Operand("int8", [0x80])) == (2**14, 16, False)
    assert oracle.integer_sum(Operand("e5m2", [0x7C]), Operand("e2m1", [0])).special


def test_the_oracles_bound():
    """L is 1024 * 3 here, so 10 bits allow 3 and one ulp."""
    a, b = floats(1024.0, -1024.0, 4.0)._replace(G=Fraction(3)), floats(1.0, 1.0, 1.0)
    expected, edge = ieee.from_fraction(12), ieee.from_fraction(15) + 1
    assert oracle.accepts(10, edge, expected, a, b)
    assert not oracle.accepts(10, edge + 1, expected, a, b)
    assert oracle.accepts(10, 0xFFC00001, 0x7FC00000, a, b)
    assert not oracle.accepts(10, 0x7FC00000, expected, a, b)
    assert oracle.accepts(30, INFINITY, LARGEST, floats(LARGEST), floats(ONE))
    assert not oracle.accepts(0, LARGEST, INFINITY, floats(INFINITY), floats(ONE))

"""The catalog's recipes and users' own, against the oracle (§3.10, §3.11, §3.13 to §3.18)."""

import random

import numpy as np
import pytest

import refquant as rq
from refquant.reference.casts import Noise
from refquant.reference.trace import Trace
from refquant.tiling import PIECE
from tests import oracle
from tests.helpers import BF16, assert_same_bits, f32
from tests.reference import any_recipe, exact, stimulus
from tests.reference.any_recipe import DTYPES, catalog_entries, catalog_fields, check, check_hard_case
from tests.reference.random_recipes import random_recipe

NEWER = [name for name in catalog_entries() if rq.get_recipe(name).format_version == 2]
# Under blocks of one element, these scales show x itself.
SHOWS_X = {"name": "example", "element": "e4m3", "block": 1, "scale_format": "float32", "scale_input": "lo"}


def changed(name, **fields):
    return catalog_fields(name) | fields | {"name": "example"}


@pytest.fixture
def rng(request):
    return np.random.default_rng(list(request.node.name.encode()))


@pytest.mark.parametrize("rounds", [1, 2])
@pytest.mark.parametrize("name", NEWER)
@pytest.mark.matrix(short=lambda rounds: rounds == 1)
def test_the_recipes_that_need_version_2(name, rounds, rng):
    assert sum(check_hard_case(catalog_fields(name), dtype, rng) for dtype in DTYPES * rounds)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [name for name in catalog_entries() if name not in (*NEWER, *oracle.RECIPES)]
)
def test_the_other_variants(name, rng):
    assert sum(check_hard_case(catalog_fields(name), dtype, rng) for dtype in DTYPES)


@pytest.mark.parametrize("first", range(0, 600, 20))
@pytest.mark.matrix(short=lambda first: first < 100)
def test_random_recipes(first, monkeypatch):
    """For every third one, fake_quantize works in slabs of a few elements."""
    compared = 0
    for seed in range(first, first + 20):
        monkeypatch.setattr("refquant.backend._WHOLE", PIECE if seed % 3 else 0)
        monkeypatch.setattr("refquant.backend._SLAB", 12)
        compared += check_hard_case(random_recipe(seed), DTYPES[seed % 4], np.random.default_rng(seed)) > 0
    assert compared >= 15


def test_the_random_recipes_of_the_short_run_have_every_field():
    recipes = [random_recipe(seed) for seed in range(100)]
    notes = {"description", "library", "version", "evidence", "deviations"}
    assert set().union(*recipes) == rq.Recipe.__dataclass_fields__.keys() - notes
    assert {fields.get("rounding") for fields in recipes} >= {*oracle.ALL_MODES, "stochastic"}


@pytest.mark.parametrize("shape", [(0, 16), (3, 0), (2, 0, 16)], ids=str)
def test_empty_tensors(shape):
    """§3.2, §3.17: a row with no elements has A = 0."""
    for name in NEWER:
        assert check(np.zeros(shape, np.float32), catalog_fields(name)).scales.size == 0


@pytest.mark.parametrize(
    ("statistic", "expected"),
    [("lo", [-0.0, -0.0, -0.0, -2, -2, 1]), ("hi", [0, 0, -0.0, 2, 2, 3]), ("m", [0, 0, 0, 2, -2, 3])],
)
def test_statistics_order_the_zeros_and_take_the_first_largest(statistic, expected):
    """§3.13."""
    x = np.float32([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [2, -2], [-2, 2], [1, 3]])
    q = check(x, SHOWS_X | {"block": -1, "scale_input": statistic})
    assert_same_bits(q.scales.ravel(), np.float32(expected))


def test_the_first_element_of_a_square_block_is_in_row_major_order():
    """§3.13, whatever the order in memory."""
    x = np.asfortranarray(np.float32([[1, -5, 0], [5, 1, -0.0]]))
    assert check(x, SHOWS_X | {"block": [2, 2], "scale_input": "m"}).scales.tolist() == [[-5, 0]]


def test_a_16_bit_scale_ties_to_even_and_overflows():
    """§3.14."""
    q = check(np.float32([2049, 2051, 65519.99, 65520, -(2.0**-25)]), SHOWS_X | {"scale_format": "float16"})
    assert_same_bits(q.scales, np.float16([2048, 2052, 65504, np.inf, -0.0]))


def test_supplied_scales_and_zero_points_are_rounded_to_float32_first():
    """§3.14, §3.15: that makes a tie of the number given."""
    fields = changed("q4_1@ggml-0.21", element_input="(x - z) / S")
    given = np.array([1 + 2.0**-11 + 2.0**-40])
    q = rq.quantize(np.float32([3]), rq.Recipe.from_dict(fields), scales=given, zero_points=given)
    assert (exact.words(q.scales), exact.words(q.zero_points)) == ((0x3C00,), (0x3C00,))


@pytest.mark.parametrize(
    "x", [np.float32([1, np.nan]), np.array([1e39, 1]), np.float32([3e38, 3e38])], ids=str
)
def test_a_scale_format_without_nan_refuses_what_is_or_becomes_not_finite(x):
    """§3.14."""
    assert check(x, changed("sbfp12_16@dmx-0.1.11", transform="++")) is None


@pytest.mark.parametrize("rounding", [*oracle.ALL_MODES, "stochastic"])
@pytest.mark.parametrize("element", ["int2", "uint4", "int8_q6", "huge_integer", "tiny_integer"])
@pytest.mark.matrix(short=lambda element: element == "int2")
def test_y_is_rounded_without_limit_before_z_is_added(element, rounding, rng):
    """§3.15: quarter steps, out to where no z brings y back. The scales make y infinite in the last block."""
    fmt = stimulus.ALL_FORMATS[element]
    fields = changed(
        "uint8_row", element=stimulus.fields_of(element), rounding=rounding, element_input="x / S"
    )
    ends = np.concatenate([np.arange(-6, 7) / 4 + centre for centre in (0, 2**fmt.bits - 1, 1 - 2**fmt.bits)])
    x = np.tile(stimulus.finite(stimulus.narrow(ends * 2.0**-fmt.bias, np.float32)), (4, 1))
    options = (
        {"random_bits": rng.integers(0, 4, x.shape), "random_width": 2} if rounding == "stochastic" else {}
    )
    zero_points = np.uint8([[1], [2 ** (fmt.bits - 1)], [fmt.largest_code], [1]])
    assert check(x, fields, scales=np.float32([[1], [1], [1], [0]]), zero_points=zero_points, **options)


def test_in_a_float_format_the_sum_with_z_decides_the_sign_of_zero():
    """§3.15: every y is below zero, but only the last y + z is."""
    fields = changed("uint8_row", element="e2m1", zero_sign="below_zero")
    q = check(np.float32([-0.875, -1, -1.125]), fields, scales=np.float32([1]), zero_points=np.uint8([2]))
    assert q.codes.tolist() == [0, 0, 8]


@pytest.mark.parametrize(
    ("error", "scale"),
    [
        ("1 / S", 4),
        ("max(2 / S, 1)", 2),  # 2, 1, 1
        ("inf", 1),
        ("(S - 1) / (S - 1) / S", 1),  # NaN, 0.5, 0.25
        ("(S - 2) / (S - 2) * S", 1),  # 1, NaN, 4
        ("(S - 2) / (S - 2) * -S", 4),  # -1, NaN, -4
    ],
)
def test_the_first_least_error_wins_and_a_nan_neither_wins_nor_loses(error, scale):
    """§3.16, with errors that depend on the candidate alone."""
    fields = SHOWS_X | {"scale_input": ["1", "2", "4"], "error": f"0 * q * x + {error}"}
    assert check(np.float32([1]), fields).scales.tolist() == [scale]


def test_errors_are_added_in_order_in_float32():
    """§3.16: after 2^24, each error of 1 or 0.5 is lost, and the candidates tie. Before it, they count."""
    fields = SHOWS_X | {"block": -1, "scale_input": ["1", "2"], "error": "0 * q + max(x, 1 / S)"}
    x = np.float32([[2**24, *[0] * 32], [*[0] * 32, 2**24]])
    assert check(x, fields).scales.ravel().tolist() == [1, 2]


def test_the_last_of_128_candidates_can_win():
    """§3.16."""
    fields = SHOWS_X | {"scale_input": [str(k) for k in range(1, 129)], "error": "0 * q + abs(S - x)"}
    assert check(np.float32([128, 1, 77]), fields).scales.tolist() == [128, 1, 77]
    with pytest.raises(rq.RefquantError, match="scale_input has 129"):
        rq.Recipe.from_dict(fields | {"scale_input": ["a"] * 129})


def test_a_searched_block_has_at_most_65536_elements():
    """§3.16."""
    with pytest.raises(rq.RefquantError, match="at most 65536 elements"):
        rq.quantize(np.zeros(2**16 + 1, np.float32), "nvfp4@te-2.20-4over6", block=-1)


def test_each_row_is_as_a_whole_tensor(rng):
    """§3.17."""
    x = stimulus.noise((2, 2, 19), np.float32, rng)
    x[0, 1], x[1, 0, 3] = 0, np.inf
    q = check(x, catalog_fields("nvfp4@te-2.20-row"))
    for row in np.ndindex(2, 2):
        alone = rq.quantize(x[row], "nvfp4@te-2.20", backend="numpy")
        for name in ("codes", "scales", "amax", "global_scale"):
            assert exact.words(getattr(q, name)[row]) == exact.words(getattr(alone, name))


def runs_that_cancel(size, dtype, rng):
    """Runs in which large elements cancel in half the sums, and small ones decide a tie in others."""
    binades = stimulus.exponents(np.float32 if dtype == np.float64 else dtype)
    runs = np.zeros((6, size))
    for run, gap in zip(runs, [24, 24, 25, 30, 54, 100], strict=True):
        top = rng.choice(binades[len(binades) // 2 :])
        terms = np.ldexp(rng.choice([-1.0, 1.0], 4), [top, top - 24, top - 24 - gap, top])
        run[rng.permutation(size)[:4]] = terms[:size]
    return stimulus.narrow(runs[: 6 if size < 64 else 3], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [2**k for k in range(1, 9)])
@pytest.mark.matrix(short=lambda size, dtype: size <= 8 or (size <= 32 and dtype == np.float32))
def test_a_transform_is_exact_and_rounded_once(size, dtype, rng):
    """§3.18, on runs that float64 cannot add exactly, that overflow, and whose sums are subnormal or zero."""
    signs = "".join(rng.choice(["+", "-"], size))
    rows = [stimulus.hard_row(size, dtype, rng, 0) for _ in range(10 if size < 64 else 1)]
    wide = np.ldexp(rng.uniform(-2, 2, size), rng.integers(-149, 120, size))
    least = np.ldexp(
        rng.integers(-2, 3, size), stimulus.exponents(np.float32 if dtype == np.float64 else dtype)[0]
    )
    x = np.vstack(
        [runs_that_cancel(size, dtype, rng), *rows, stimulus.finite(stimulus.narrow([wide, least], dtype))]
    )
    assert check(x, SHOWS_X | {"transform": signs})


def test_a_transform_does_not_round_twice():
    """§3.18: the first sum is 2^-60 above a float32 tie, and on the tie in float64."""
    q = check(np.float32([2, 2.0**-23, 2.0**-59, 0]), SHOWS_X | {"transform": "++++"})
    assert exact.words(q.scales)[0] == 0x3F800001


def test_a_run_that_is_not_finite_spoils_all_its_blocks_and_no_others():
    """§3.18. A sum that is exactly zero is +0, and one that underflows keeps its sign."""
    x = f32(0x7F800000, 0, 0, 0, *[0x80000000] * 4, 0x80000001, 0, 0, 0)
    q = check(x, SHOWS_X | {"transform": "++++"})
    assert exact.words(q.scales) == (*[0x7FC00000] * 4, *[0] * 4, *[0x80000000] * 4)


def large_tensor(shape, dtype, rng):
    """Its two largest magnitudes have opposite signs, and lie in the first piece and in the last."""
    x = rng.integers(-200, 300, shape) / 16
    x.flat[[5, -7]] = rng.permutation([-40, 40])
    return x.astype(dtype)


def assert_as_one_pass(x, fields, block, options):
    recipe = rq.Recipe.from_dict(fields)
    q = rq.quantize(x, recipe, block=block, backend="numpy", **options)
    noise = Noise(options["random_bits"], options["random_width"]) if "random_bits" in options else None
    given = {name: getattr(q, name) for name in options.keys() & {"scales", "zero_points"}}
    given |= {
        stage: getattr(q, name) for stage, name in (("A", "amax"), ("g", "global_scale")) if name in options
    }
    run = Trace(recipe, x, block=q.block, noise=noise, **given)
    stages = {"scales": "scale", "zero_points": "zero_point", "codes": "codes", "global_scale": "g"}
    for name, stage in stages.items():
        assert (getattr(q, name) is None) == (run[stage] is None)
        if run[stage] is not None:
            assert_same_bits(getattr(q, name), run[stage])
    assert_same_bits(rq.dequantize(q, backend="numpy"), run["values"])


@pytest.mark.parametrize("first", range(0, 96, 8))
@pytest.mark.matrix(short=lambda first: first == 0)
def test_pieces_give_the_bits_of_one_pass(first):
    """Blocks larger than a piece, and small ones that line up with no piece and no run of a transform."""
    for seed in range(first, first + 8):
        fields, rng = random_recipe(seed), np.random.default_rng(seed)
        cuts = [((2, PIECE + 48), -1), ((PIECE + 4112,), PIECE + 7), ((3, 24016), 7), ((1500, 48), 5)]
        cuts += [((1500, 48), "tensor"), ((2, 35008), (2, 35001))] * (fields.get("global_block") != "row")
        shape, block = random.Random(seed).choice(cuts[2:4] if "error" in fields else [*cuts[:2], *cuts])
        x = large_tensor(shape, DTYPES[seed % 4], rng)
        if seed % 3 == 0 and rq.Recipe.from_dict(fields).marks_not_finite:
            x.flat[-9] = np.nan
        options = any_recipe.supplied(fields, x, {"block": block}, rng)
        assert_as_one_pass(x, fields, block, options)


@pytest.mark.parametrize("statistic", ["lo", "hi", "m"])
def test_the_statistics_of_a_block_of_several_pieces(statistic):
    """§3.13: the first and the last piece disagree on the sign of a zero, and of the largest magnitude."""
    x = np.zeros((4, 2 * PIECE + 3), BF16)
    x[1] = -0.0
    x[:, [1, -1]] = [[0, -0.0], [-0.0, 0], [3, -3], [-3, 3]]
    expected = {"lo": [-0.0, -0.0, -3, -3], "hi": [0, 0, 3, 3], "m": [0, 0, 3, -3]}[statistic]
    recipe = rq.Recipe.from_dict(SHOWS_X | {"block": -1, "scale_input": statistic})
    assert_same_bits(rq.quantize(x, recipe, backend="numpy").scales.ravel(), np.float32(expected))


def test_slabs_give_each_element_its_own_random_bits(rng, monkeypatch):
    """§2.7."""
    monkeypatch.setattr("refquant.backend._WHOLE", 0)
    monkeypatch.setattr("refquant.backend._SLAB", 16)
    x = stimulus.noise((3, 20), np.float32, rng)
    fields = changed("nvfp4", rounding="stochastic")
    assert check(x, fields, random_bits=rng.integers(0, 256, x.shape), random_width=8)

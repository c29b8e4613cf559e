"""quantize and dequantize against the oracle, in every plain recipe (§3.1 to §3.9)."""

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import BF16, INPUT_DTYPES, assert_same_bits, f32, few_kernels
from tests.reference import exact, stimulus
from tests.reference.exact import check

pytestmark = pytest.mark.matrix(short=few_kernels)

MX = [name for name in oracle.RECIPES if name.startswith("mx")]
FP8 = [name for name in oracle.RECIPES if name.startswith("fp8")]
KINDS = ["mxfp4", "nvfp4", "fp8_1x128"]
every_dtype = pytest.mark.parametrize("dtype", INPUT_DTYPES, ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(6)


@every_dtype
@pytest.mark.parametrize("recipe", [*MX, "fp8_row", "fp8_1x128"])
@pytest.mark.sample(long=12)
def test_ties_under_an_amax_in_every_binade(recipe, dtype, backend, rng):
    """§3.1, §3.5, §3.6, §3.8, subnormals included. Rows are short, so that the oracle can do many."""
    check(stimulus.aimed_blocks(recipe, stimulus.amaxes(recipe, dtype, rng), 6, rng), recipe, backend)


@pytest.mark.parametrize("recipe", MX)
def test_every_significand_at_which_a_scale_rule_could_step(recipe, backend):
    """§3.5, §3.6, around both clamps, the smallest normal and 1."""
    largest = float(oracle.FORMATS[oracle.RECIPES[recipe].element].largest)
    powers = np.array([-149, -143, *range(-130, -109), -1, 0, 1, 112, 119, 125, 126, 127, 128])
    edges = stimulus.narrow(np.ldexp([[1], [2 * np.frexp(largest)[0]]], powers).ravel(), np.float32)
    check(stimulus.finite(stimulus.with_neighbours(edges))[:, None], recipe, backend)


@every_dtype
def test_nvfp4_ties_under_every_kind_of_global_scale(dtype, backend, rng):
    """§3.7, and §3.4 where g, the scale or their product is 0."""
    for amax in stimulus.tensor_amaxes(dtype):
        check(stimulus.nvfp4_tensor(amax, dtype, rng, lanes=6), "nvfp4", backend)


@pytest.mark.parametrize("amax", [2688, 7.3])
def test_nvfp4_every_scale_tie_and_every_element_tie_at_every_scale(amax, backend):
    """§3.7."""
    g = float(np.float32(amax) / np.float32(2688))
    scales, ties = stimulus.grid(oracle.FORMATS["e4m3"])[:253], stimulus.grid(oracle.FORMATS["e2m1"])[1:15:2]
    check(stimulus.with_neighbours(np.float32(6 * g * scales[1:]))[:-1, None], "nvfp4", backend, amax=amax)
    near = stimulus.with_neighbours(np.float32(g * scales[2::2, None] * ties)).reshape(126, 7, 3)
    x = np.concatenate(
        [np.tile(np.float32(6 * g * scales[2::2, None]), (3, 1)), np.vstack(near.T.mT)], axis=1
    )
    check(x, "nvfp4", backend, amax=amax)


@every_dtype
@pytest.mark.parametrize("recipe", ["nvfp4_2d", "fp8_tensor", "fp8_128x128"])
def test_square_and_whole_tensor_blocks_over_the_exponent_range(recipe, dtype, backend, rng):
    """§3.7, §3.8."""
    amaxes = stimulus.amaxes(recipe, dtype, rng)
    for amax in [*amaxes[:22:2], *amaxes[22::20], amaxes[-1]]:
        x = stimulus.aimed_blocks(recipe, np.array([amax]), 36, rng)
        check(x.reshape(18, 2), recipe, backend)


@every_dtype
@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_noise_in_whole_and_short_blocks(recipe, dtype, backend, rng):
    """§3.2."""
    shapes = {"nvfp4_2d": [(17, 35)], "fp8_128x128": [(129, 3), (2, 131)], "fp8_1x128": [(2, 261)]}
    for shape in shapes.get(recipe, [(3, 67)]):
        check(stimulus.noise(shape, dtype, rng), recipe, backend)


def test_four_blocks_of_128_by_128(backend, rng):
    """§3.8, with each block's amax in the corner where the four meet."""
    x = stimulus.noise((130, 129), np.float32, rng)
    x[127:129, 127:129] = [[1e4, -2e4], [3e4, -5e4]]
    check(x, "fp8_128x128", backend)


@every_dtype
@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_random_bit_patterns(recipe, dtype, backend, rng):
    """§3.1, §3.3."""
    x = stimulus.random_words(rng, (20, 5), dtype)
    check(x, recipe, backend)
    check(stimulus.finite(x), recipe, backend)


@pytest.mark.parametrize(("recipe", "lanes"), [("mxfp4", 32), ("nvfp4", 16), ("fp8_row", 37)])
def test_the_amax_a_nan_and_an_infinity_in_every_lane(recipe, lanes, backend):
    """§3.3."""
    for value in (-100, np.nan, -np.inf):
        check(np.where(np.eye(lanes), np.float32(value), np.float32(0.7)), recipe, backend)


@every_dtype
@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_blocks_that_are_not_finite(recipe, dtype, backend, rng):
    """§3.3. The tensor's amax lies in such a block."""
    length = abs((oracle.RECIPES[recipe].block or (8,))[-1])
    for special in (np.nan, -np.nan, np.inf, -np.inf):
        x = stimulus.noise((2, length + 2), dtype, rng)
        x[0, :2] = special, 30000
        q = check(x, recipe, backend)
        assert exact.words(q.scales)[0] in (0xFF, 0x7F, 0x7FC00000)
        assert q.codes[0, 1] == 0
    check(np.full((2, 3), np.nan, dtype), recipe, backend)


@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_zero_blocks(recipe, backend):
    """§3.4."""
    x = f32(0, 0x80000000, 0, 0).reshape(2, 2)
    q = check(x, recipe, backend)
    assert (q.scales == (1 if recipe in FP8 else 0)).all()
    x[1] = 3, -1
    check(x, recipe, backend)


@pytest.mark.parametrize("recipe", oracle.RECIPES)
@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_float64_is_rounded_to_float32_first(recipe, backend, rng):
    """§3.1: the second element becomes a tie, the third -0, and the next row's first infinite."""
    x = np.array([[6, 1.25 + 2.0**-40, -1e-60, 16 - 2.0**-40], [1e39, 1, 2, 3], *rng.standard_normal((3, 4))])
    check(x[:1, :3], recipe, backend)
    check(x[:1], recipe, backend)
    check(x, recipe, backend)


@pytest.mark.parametrize("axis", [0, 1, -2, 2])
@pytest.mark.parametrize("recipe", ["mxfp6_e2m3", "nvfp4", "fp8_row"])
def test_any_axis(recipe, axis, backend, rng):
    """§3.2."""
    shape = [2, 3, 3]
    shape[axis] = 35
    check(stimulus.noise(tuple(shape), np.float32, rng), recipe, backend, axis=axis)


@pytest.mark.parametrize(
    "block", [(1,), (5,), (-1,), (2, 3), (-1, 4), (3, -1), (2, 2, 2), (-1, 1, 9)], ids=str
)
@pytest.mark.parametrize("recipe", KINDS)
def test_any_block_shape(recipe, block, backend, rng):
    """§3.2."""
    x = stimulus.noise((3, 5, 7), np.float32, rng)
    x[1, 2, 3] = np.inf
    check(x, recipe, backend, block=block)


@pytest.mark.parametrize("recipe", ["nvfp4_2d", "fp8_tensor"])
def test_leading_axes_and_strides(recipe, backend, rng):
    """§3.2: a square block does not span a leading axis, and the whole-tensor block does."""
    x = stimulus.noise((18, 6, 2), np.float32, rng)
    check(x.T[:, ::-2], recipe, backend)


@pytest.mark.parametrize("shape", [(0, 40), (3, 0), (0, 0), (2, 0, 5)], ids=str)
@pytest.mark.parametrize("recipe", ["mxfp4", "nvfp4_2d", "fp8_row", "fp8_tensor"])
def test_an_empty_axis_has_no_scales(recipe, shape, backend):
    """§3.2."""
    assert check(np.zeros(shape, np.float32), recipe, backend).scales.size == 0


def wide_ranging(recipe, rng):
    """Ties, and an element so much smaller than its amax that the float32 quotient is 0."""
    x = stimulus.aimed_blocks(recipe, np.float32([2.0**60, 3.3 * 2.0**60, 1.9 * 2.0**58]), 16, rng)
    return np.vstack([x, np.resize(np.float32([2.0**60, 2.0**-140, -(2.0**-140), 2.0**-80]), 16)])


@pytest.mark.parametrize("rounding", oracle.MODES[1:])
@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_rounding_changes_the_elements_only(recipe, rounding, rng):
    check(wide_ranging(recipe, rng), recipe, "numpy", rounding=rounding)


@pytest.mark.parametrize(
    ("recipe", "rounding"), [("mxfp4", "toward_positive"), ("nvfp4", "ties_away"), ("fp8_row", "toward_zero")]
)
@pytest.mark.matrix(short=lambda backend, recipe: backend == "numpy" or recipe == "nvfp4")
def test_rounding_on_every_backend(recipe, rounding, backend, rng):
    check(wide_ranging(recipe, rng), recipe, backend, rounding=rounding)


@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_stochastic_elements(recipe, rng):
    """§2.7. Each element has its own r, wherever its block lies."""
    x = stimulus.noise((18, 5), np.float32, rng)
    options = {"rounding": "stochastic", "random_bits": rng.integers(0, 256, x.shape), "random_width": 8}
    check(x, recipe, "numpy", **options)
    if recipe in KINDS:
        check(x, recipe, "numpy", axis=0, **options)


def stored_tensors(recipe, rng):
    """Codes that quantizing never gives too: all of them under extreme scales, and some under every scale."""
    kind = oracle.RECIPES[recipe]
    count = 2 ** oracle.FORMATS[kind.element].bits
    if kind.scale_format == "float32":
        scales = f32(0, 1, 0x7FC00000, 0x7F7FFFFF, 0x00012345, 0x3F800000, *rng.integers(0, 0x7F800000, 200))
        scales = np.append(scales, np.float32(np.ldexp(rng.uniform(1, 2, 50), np.arange(-35, 15))))
    elif kind.scale_format == "e8m0":
        scales = np.uint8([0, 1, 0xFF, 0xFE, 0x66, 0x7F, *range(256)])
    else:
        scales = np.uint8([0, 1, 0x7F, 0x7E, 0x07, 0x3B, *range(128)])
    for g in [1, 0.1, 3e-42, 1e35] if kind.rule == "nvfp4" else [None]:
        yield np.tile(np.arange(count, dtype=np.uint8), (6, 1)), scales[:6, None], g
        yield rng.integers(0, count, (len(scales), 4), np.uint8), scales[:, None], g


def check_dequantize(recipe, dtype, backend, rng):
    for codes, scales, g in stored_tensors(recipe, rng):
        q = rq.QuantizedTensor.from_codes(codes, scales, recipe, block=(1, -1), global_scale=g)
        expected = exact.dequantize(codes, scales, recipe, g, block=(1, -1), dtype=dtype)
        assert_same_bits(rq.dequantize(q, dtype=dtype, backend=backend), expected)


@pytest.mark.parametrize("dtype", [*INPUT_DTYPES, np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_dequantize_to_every_dtype(recipe, dtype, rng):
    """§3.9: overflow, subnormal results, the one NaN, and narrowing last."""
    check_dequantize(recipe, dtype, "numpy", rng)


@every_dtype
@pytest.mark.parametrize("recipe", ["mxfp8_e5m2", "nvfp4", "fp8_row"])
def test_dequantize_on_every_backend(recipe, dtype, backend, rng):
    check_dequantize(recipe, dtype, backend, rng)


def test_narrowing_rounds_the_float32_product_and_not_the_exact_one(backend):
    """§3.9: 1.5 * S lies just below a bfloat16 midpoint, and the float32 product lies on it."""
    scale = f32(0x3F2F5555)
    assert 1.5 * float(scale[0]) < 1 + 7 * 2.0**-8
    q = rq.QuantizedTensor.from_codes(np.uint8([0x3C]), scale, "fp8_row")
    assert exact.words(rq.dequantize(q, backend=backend)) == (0x3F838000,)
    assert exact.words(rq.dequantize(q, dtype=BF16, backend=backend)) == (0x3F84,)


@pytest.mark.parametrize("recipe", ["mxfp8_e5m2", "nvfp4", "fp8_row"])
def test_fake_quantize_is_both_steps(recipe, backend, rng):
    x = stimulus.noise((3, 40), np.float32, rng)
    codes, scales, g, _ = exact.quantize(x, recipe)
    expected = exact.dequantize(codes, scales, recipe, g, dtype=BF16)
    assert_same_bits(rq.fake_quantize(x, recipe, dtype=BF16, backend=backend), expected)

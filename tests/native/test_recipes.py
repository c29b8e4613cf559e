"""Tables, statistics, zero points, a search, rows and a transform, against the reference."""

import dataclasses
import math
import shutil

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.errors import BackendError
from refquant.floats import FLOAT32
from refquant.formats import DETERMINISTIC_ROUNDINGS, P3109_NAMES
from refquant.quantized import MAX_SEARCHED_BLOCK, Job
from refquant.reference import tensors
from refquant_backends.native import NativeBackend, compiler, geometry, kernels, threads
from tests.helpers import BF16, INPUT_DTYPES, assert_same_bits, assert_same_tensor

from .recipes import hard_values, pick, random_recipe

pytestmark = pytest.mark.skipif(bool(registry.why_unavailable("native")), reason="needs a C compiler")

SEARCHED = rq.Recipe(
    "searched",
    element="int4",
    block=32,
    scale_format="input",
    zero_scale="epsilon",
    scale_input=["m / -8", "(hi - lo) / 15", "m / -7.5"],
    zero_point="L - lo / S",
    adds_zero_point=True,
    element_input="w(x / t)",
    error="square((q - z) * S - x)",
    decode="(q - z) * S",
)
ROTATED = rq.Recipe(
    "rotated",
    element="nf4",
    block=32,
    scale_format="e4m3",
    global_scale="448 / A",
    global_block="row",
    scale_input=["m * g", "a * g * 0.9"],
    element_input="x * g / S",
    error="abs(q * S / g - x)",
    decode="q * S / g",
    transform="+--+-+++",
)


def in_any_view(rng, x):
    match rng.integers(8):
        case 0:
            return np.asfortranarray(x)
        case 1:
            return x[..., ::-1].repeat(2, 0)[::2][..., ::-1]
        case 2 if x.dtype != BF16:
            return x.astype(x.dtype.newbyteorder())
        case 3:
            return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
        case 4:
            return np.broadcast_to(x[:1], x.shape)
    return x


def random_job(rng, recipe, dtype):
    """An input, and a job that may supply any of A, g, the scales and the zero points."""
    run = len(recipe.transform or "+")
    columns = -(-pick(rng, [1, 3, 31, 96, 256, 1025, 2048, 4608, 9000]) // run) * run
    rows = [pick(rng, [1, 2, 3, 17] if columns < 300 else [1, 2, 3]) for _ in range(rng.integers(3))]
    x = hard_values(rng, (*rows, columns), dtype)
    x.flat[rng.integers(x.size)] = pick(rng, [1, 1, np.nan, -np.inf])
    block = [1 if recipe.has_row_global else pick(rng, [1, 1, 2, 16]) for _ in rows]
    block.append(pick(rng, [1, 3, 12, 16, 32, 64, 128, 384, 517, 5000, columns]))
    if recipe.error and math.prod(map(min, block, x.shape)) > MAX_SEARCHED_BLOCK:
        block[0] = 1
    job = Job(recipe, tuple(block))
    if rng.random() < 0.4:
        other = tensors.quantize(hard_values(rng, x.shape, dtype), job)
        names = [pick(rng, ["amax", "global_scale"]), "scales", "zero_points"]
        job = dataclasses.replace(job, **{name: getattr(other, name) for name in names if rng.random() < 0.5})
    return in_any_view(rng, x), job


def compare_jobs(recipe, dtype, count, seed=0):
    rng, native, dtype = np.random.default_rng(seed), NativeBackend(), np.dtype(dtype)
    for _ in range(count):
        x, job = random_job(rng, recipe, dtype)
        expected = tensors.quantize(x, job)
        assert_same_tensor(native.quantize(x, job), expected)
        assert_same_bits(native.dequantize(expected, dtype), tensors.dequantize(expected, dtype))


@pytest.fixture
def small_shares(monkeypatch):
    """Threads, and blocks that they have to share, at the size of a test."""
    monkeypatch.setenv("REFQUANT_THREADS", "3")
    monkeypatch.setattr(threads, "_ELEMENTS_PER_THREAD", 1)
    monkeypatch.setattr(geometry, "_LARGE_BLOCK", 4000)
    monkeypatch.setattr(geometry, "_plan", geometry._plan.__wrapped__)


@pytest.mark.parametrize(
    ("recipe", "dtype"), [(SEARCHED, np.float32), (ROTATED, BF16)], ids=["zero points", "rows"]
)
@pytest.mark.sample(short=1)
def test_any_shape_stride_block_and_supplied_value(recipe, dtype, small_shares):
    compare_jobs(recipe, dtype, 70)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_users_recipes(seed, small_shares):
    compare_jobs(random_recipe(seed), [*INPUT_DTYPES, np.float64][seed % 4], 20, seed)


@pytest.mark.parametrize("shape", [(1, 32), (1, 9000), (5, 16), (5, 3000)])
def test_m_is_the_first_of_two_opposite_extremes(shape, small_shares):
    """§3.13. The scale is m / -8."""
    rng = np.random.default_rng(0)
    for sign in (1, -1) * 4:
        x = np.zeros(shape, np.float32)
        first, second = np.sort(rng.choice(x.size, 2, replace=False))
        x.flat[first], x.flat[second] = 8 * sign, -8 * sign
        q = rq.quantize(x, "q4_0@ggml-0.21", block=shape, backend="native")
        assert q.scales.tolist() == [[-sign]]


@pytest.mark.long
@pytest.mark.parametrize("block", [(1, 16), (1, 7), (4, 16), (1, 128), (3, 517), (1, 9000), (4, 9000)])
def test_a_blocks_error_is_added_in_order(block, small_shares):
    """§3.16. The second scale wins if the sum of x is negative. A huge term absorbs earlier ones."""
    recipe = rq.get_recipe("int8_row").replace(name="summed", scale_input=["1", "2"], error="x * S + q * 0")
    rng, (height, width) = np.random.default_rng(0), block
    blocks = rng.standard_normal((3, 8, height * width)).astype(np.float32)
    for terms in blocks.reshape(24, -1):
        terms[rng.choice(terms.size, 2, replace=False)] = 2.0**60, -(2.0**60)
    x = blocks.reshape(3, 8, height, width).transpose(0, 2, 1, 3).reshape(3 * height, 8 * width)
    expected = np.where(np.add.accumulate(blocks, axis=-1)[..., -1] < 0, np.float32(2), np.float32(1))
    assert_same_bits(rq.quantize(x, recipe, block=block, backend="native").scales, expected)


def test_empty_tensors_have_rows_and_zero_points():
    for recipe, dtype in ((SEARCHED, FLOAT32), (ROTATED, BF16)):
        for shape in ((0, 32), (3, 0)):
            x = np.empty(shape, dtype)
            q = rq.quantize(x, recipe, backend="native")
            assert_same_tensor(q, rq.quantize(x, recipe, backend="numpy"))
            assert rq.dequantize(q, dtype=dtype, backend="native").shape == shape


def transform_inputs(rng, size, dtype):
    """Batches whose exponents span each width around what float32 and float64 can add, and cancel."""
    spans = np.r_[0:34, 60, 250][:, None]
    tops = rng.choice([0, 0, 127, -118], spans.shape)
    exponents = tops - spans * (rng.random((len(spans), 256)) < 0.5 / math.sqrt(size))
    significands = pick(rng, [rng.uniform(1, 1.99, exponents.shape), 2 - 2.0 ** -rng.integers(5, 8, 256)])
    signs = rng.choice([-1, 1], exponents.shape, p=pick(rng, [[0.5, 0.5], [0, 1]]))
    return np.ldexp(significands * signs, exponents).astype(np.float32).astype(dtype)


@pytest.mark.parametrize(("size", "dtype"), [(16, FLOAT32), (2, BF16), (16, BF16), (256, FLOAT32)])
@pytest.mark.matrix(short=lambda size, dtype: (size, dtype) == (16, FLOAT32))
def test_the_transform_is_exact(size, dtype):
    """§3.18. In blocks of one, with m as the scale, the scales are x' itself."""
    rng = np.random.default_rng(size)
    signs = "+" * (size - 1) + "-"
    recipe = rq.get_recipe("int8_row").replace(name="shown", scale_input="m", block=1, transform=signs)
    for _ in range(6):
        x = transform_inputs(rng, size, dtype)
        assert_same_tensor(rq.quantize(x, recipe, backend="native"), rq.quantize(x, recipe, backend="numpy"))


@pytest.mark.parametrize("count", [16, 256])
@pytest.mark.matrix(short=lambda count: count == 16)
def test_a_float64_is_compared_with_a_threshold_exactly(count):
    """§2.8: a threshold has the lower code, and the next float64 the higher."""
    table = np.r_[-3e-44, -3e-45, 3e-45, 1e-44, np.linspace(0.1, 7, count - 4) ** 3]
    fmt = rq.Format.from_table("cubes", table if count == 16 else np.sort(np.r_[-table[4::2], table[:130]]))
    at, codes = np.array(fmt.thresholds), np.arange(count - 1, dtype=np.uint8)
    for x, expected in (
        (np.nextafter(at, -np.inf), codes),
        (at, codes),
        (np.nextafter(at, np.inf), codes + 1),
    ):
        assert_same_bits(rq.encode(x, fmt, backend="native"), expected)


@pytest.mark.long
def test_p3109_and_unsigned_formats_in_every_mode():
    """Before its first use each kernel must also pass on every bfloat16 and its neighbours."""
    x = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    names = [*P3109_NAMES[3::21], "uint4", "binary8p1ue", "binary5p3se", "e4m3"]
    for name, rounding in zip(names, [*DETERMINISTIC_ROUNDINGS, *["to_odd"] * 3], strict=True):
        options = {"rounding": rounding, "saturate": False, "nan": "zero"}
        codes = rq.encode(x, name, backend="numpy", **options)
        assert_same_bits(rq.encode(x, name, backend="native", **options), codes)
    for name in ("binary8p1ue", "binary5p3se"):
        codes = np.arange(2 ** rq.get_format(name).bits)
        assert_same_bits(rq.decode(codes, name, backend="native"), rq.decode(codes, name, backend="numpy"))


@pytest.mark.long
def test_a_kernel_that_fuses_a_product_and_a_sum_is_refused(monkeypatch):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    monkeypatch.setenv("CC", "gcc -ffp-contract=fast")
    found, recipe = compiler.find_compiler(), rq.get_recipe("q4_0@ggml-0.21")
    if "__FP_FAST_FMAF" not in found.macros:
        pytest.skip("needs a CPU that can fuse them")
    kernels.quantizer.__wrapped__(recipe, FLOAT32)  # our own flag comes later, and wins
    fusing = dataclasses.replace(found, command=(*found.command, "-ffp-contract=fast"))
    monkeypatch.setattr(compiler, "_probe", lambda setting: fusing)
    with pytest.raises(BackendError, match="other data than the reference"):
        kernels.quantizer.__wrapped__(recipe, FLOAT32)

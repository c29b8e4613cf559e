"""The kernels for dense tensors on the host shim: dequantize, fake_quantize, columns, and Blackwell's FP4."""

import numpy as np
import pytest

import refquant as rq
from refquant.errors import BackendError
from refquant.floats import narrow
from refquant.formats import FORMATS
from refquant_backends.cuda import geometry, sources
from refquant_backends.cuda.device import upload
from tests.cuda import cases, host
from tests.cuda.test_kernels import F16, F32, F64, USERS_RECIPE, kernels_run
from tests.cuda.test_planted import plant
from tests.cuda.test_recipes import Q4_0, RHT, ROW, SEARCH
from tests.helpers import BF16, assert_same_bits
from tests.native.recipes import hard_values
from tests.reference.stimulus import noise
from tools import gpu_check

MXFP4, MXFP6, MXFP8, NVFP4 = map(rq.get_recipe, ("mxfp4", "mxfp6_e3m2", "mxfp8_e4m3", "nvfp4"))
UINT4, E5M2 = rq.get_recipe("uint4_g128"), rq.get_recipe("mxfp8_e5m2").with_cast(saturate=False)
E3M1 = rq.Format("e3m1", exponent_bits=3, mantissa_bits=1, bias=9)
ONES = np.ones((32, 64), BF16)


def named(value):
    return getattr(value, "name", str(value))


def matrices(shape, dtype):
    """Ordinary values, and hard ones with a NaN and an infinity."""
    rng = np.random.default_rng(0)
    hard = hard_values(rng, shape, dtype)
    hard.flat[[5, -40]] = np.nan, -np.inf
    return narrow(rng.standard_normal(shape), dtype), hard


def last_kernel(cupy):
    return cupy.machine.launches[-1][0]


@pytest.mark.parametrize(
    ("recipe", "dtype", "shape", "block"),
    [
        (NVFP4, BF16, (3, 32, 40), (1, 16, 1)),
        (MXFP8, F32, (64, 3, 12), (32, 1, 1)),
        (MXFP6, F16, (96, 520), (32, 1)),
        (Q4_0, BF16, (32, 8), (32, 1)),
        (UINT4, F32, (16, 1028), (16, 1)),
    ],
    ids=named,
)
@pytest.mark.matrix(short=lambda recipe: recipe is NVFP4)
def test_blocks_along_columns(cupy, recipe, dtype, shape, block):
    """§3.2, §4.1."""
    for x in matrices(shape, dtype):
        cases.compare_quantize(x, upload(x), recipe, block=block)
        assert last_kernel(cupy) == "rq_quantize_columns"


@pytest.mark.parametrize(
    ("recipe", "dtype", "output", "block", "kernel"),
    [
        (NVFP4, BF16, BF16, 16, "runs"),
        (NVFP4, BF16, BF16, (16, 1), "columns"),
        (E5M2, F32, F16, 32, "runs"),
        (MXFP8, F16, F32, (32, 1), "columns"),
        (MXFP6, BF16, F64, 16, "runs"),
        (UINT4, BF16, BF16, (3, 64), "teams"),
        (SEARCH, BF16, BF16, 16, "runs"),
        (ROW, F32, BF16, 16, "runs"),
        (RHT, BF16, BF16, 16, "runs"),
    ],
    ids=named,
)
@pytest.mark.matrix(short=lambda recipe, kernel: recipe is NVFP4 and kernel == "runs")
def test_fake_quantize_in_one_kernel(cupy, recipe, dtype, output, block, kernel):
    """§3.9."""
    for x in matrices((32, 96), dtype):
        found = rq.fake_quantize(upload(x), recipe, dtype=output, block=block)
        assert last_kernel(cupy) == f"rq_fake_{kernel}"
        assert_same_bits(found.get(), rq.fake_quantize(x, recipe, dtype=output, block=block, backend="numpy"))


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        (MXFP4, BF16),
        (MXFP8, F16),
        (E5M2, BF16),
        (MXFP6, F32),
        (MXFP4.replace(name="5 bits", element=E3M1), F64),
        (rq.get_recipe("mxint8"), BF16),
    ],
    ids=named,
)
@pytest.mark.matrix(short=lambda recipe: recipe is MXFP4)
def test_every_code_under_every_scale(cupy, recipe, dtype):
    """§1.6, §3.9. Each code has a run of zeros to itself, as a NaN sends its whole run the plain way."""
    count = 2**recipe.element.bits
    codes = np.zeros((256, count, 16), np.uint8)
    codes[:, np.arange(count), np.arange(count) % 16] = np.arange(count)
    scales = np.arange(256, dtype=np.uint8)[:, None]
    q = rq.QuantizedTensor.from_codes(codes.reshape(256, -1), scales, recipe, block=-1)
    assert_same_bits(
        rq.dequantize(q, dtype=dtype, backend="cupy"), rq.dequantize(q, dtype=dtype, backend="numpy")
    )
    assert last_kernel(cupy) == "rq_dequantize_runs"


@pytest.mark.parametrize(
    "block", [(1, 1, 16), (1, 1, 48), (1, 7, 32), (2, -1, -1), (-1, -1, -1), (1, 5, 160)], ids=str
)
def test_dequantize_finds_each_runs_block(cupy, block):
    q = rq.quantize(noise((3, 35, 112), BF16, np.random.default_rng(0)), MXFP4, block=block, backend="numpy")
    assert_same_bits(
        rq.dequantize(q, dtype=BF16, backend="cupy"), rq.dequantize(q, dtype=BF16, backend="numpy")
    )
    assert last_kernel(cupy) == "rq_dequantize_runs"


def test_division_by_a_reciprocal_is_exact_up_to_its_limit(cupy):
    kernel = "RQ_KERNEL k(rq_u32 n, rq_u64 per_d, rq_u32 *out) { *out = rq_divide(n, per_d); }"
    divide, out = cupy.RawModule(sources.assemble("") + kernel).get_function("k"), cupy.zeros((), np.uint32)
    top = 2**32 - 2
    for d in (1, 2, 3, 7, 641, 65535, 65537, 2**31, 2**31 + 1, top):
        for n in (0, d - 1, d, top // d * d - 1, top // d * d, top):
            divide((1,), (1,), (np.uint32(n), geometry._reciprocal(d), out))
            assert int(out) == n // d


def test_a_tensor_with_too_many_runs_to_number_takes_the_general_kernels():
    for rows, fits in ((2**16 - 32, True), (2**16, False)):
        values = geometry.Arrangement.dense((rows, 2**20), BF16)
        assert (geometry.dense_fusion(values.merge((1, 32))) is not None) == fits
        assert (
            bool(list(geometry.fusions(values._replace(shape=(4 * rows, 2**20)).merge((32, 1)), 4))) == fits
        )


def test_indices_beyond_32_bits(cupy):
    tail = noise((16, 64), BF16, np.random.default_rng(0))

    def work(x):
        q = rq.quantize(x, NVFP4, axis=0, amax=3)
        return q.data[-16:], q.scales[-1:], rq.fake_quantize(x, NVFP4, amax=3, dtype=BF16)[-16:]

    work(upload(tail))  # the checks need every thread
    x = cupy.empty((2**27 + 16, 64), np.uint16).view(BF16)
    x.host[-16:], cupy.machine.ends_only = tail, 1
    for found, expected in zip(work(x), work(tail), strict=True):
        assert_same_bits(found.get(), expected)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((32, 64), {"amax": 3}, "fake_runs"),
        ((32, 64), {}, "reduce_spans fake_runs"),
        ((32, 40), {"amax": 3}, "reduce_strips scale_blocks code_chunks dequantize"),
        ((40, 64), {"amax": 3, "axis": 0}, "reduce_strips scale_blocks code_chunks dequantize"),
        ((32, 6), {"amax": 3, "axis": 0}, "reduce_strips scale_blocks code_chunks dequantize"),
    ],
    ids=str,
)
def test_which_kernels_fake_quantize(cupy, shape, options, expected):
    x = upload(np.ones(shape, BF16))
    found = kernels_run(cupy, lambda: rq.fake_quantize(x, NVFP4, dtype=BF16, **options))
    assert [name.removeprefix("rq_") for name in found] == expected.split()


def test_only_a_format_whose_fields_fit_is_decoded_by_shifting():
    shifted = {name for name, fmt in FORMATS.items() if sources.decodes_by_shifting(fmt)}
    assert {"e2m1", "e2m3", "e3m2", "e4m3", "e5m2"} <= shifted
    assert not shifted & {"int4", "int8", "nf4", "e8m0", "e4m3fnuz", "e5m2fnuz"}
    for change in ({"bias": -1}, {"specials": "fn"}, {"specials": "ieee"}):
        fields = {"exponent_bits": 3, "mantissa_bits": 1, "bias": 3} | change
        assert not sources.decodes_by_shifting(rq.Format("other", **fields))


def dequantize(recipe):
    return rq.dequantize(rq.quantize(ONES, recipe), dtype=BF16, backend="cupy")


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "work"),
    [
        ("rq_divide(row, per_height)", "(row / 4)", lambda: dequantize(MXFP4)),
        ("rq_divide(row, per_height)", "(per_height + 1 ? 0 : row)", lambda: dequantize(MXFP4)),
        ("!(carries & 0x80808080u)", "true", lambda: dequantize(MXFP8)),
        ("!rq_is_nan(products) &", "", lambda: rq.fake_quantize(upload(ONES), MXFP4, dtype=BF16)),
        ("c.coding[j].f);\n#if", "c.coding[0].f);\n#if", lambda: rq.quantize(upload(ONES), MXFP4, axis=0)),
        ("* (RQ_RUN - 1)", "* 0", lambda: rq.quantize(upload(ONES), NVFP4, axis=0)),
    ],
    ids=["rows", "tall blocks", "special codes", "NaN", "plain columns", "bands"],
)
def test_a_wrong_kernel_is_refused_before_first_use(cupy, old, new, work):
    plant(cupy, old, new, only_in=old)
    with pytest.raises(BackendError, match="will not be used"):
        work()


PAIR = "rq_encode(low, e2m1) | rq_encode(high, e2m1) << 4"
FAULTS = {
    "none": (PAIR, PAIR),
    "no compiler": ("#define RQ_FP4_PAIRS 1", "#error no such architecture"),
    "swapped": (PAIR, "rq_encode(high, e2m1) | rq_encode(low, e2m1) << 4"),
    "one tie": (PAIR, f"({PAIR}) + (low == 0x40A00000u)"),
    "subnormals": (PAIR, f"({PAIR}) & (low >> 23 == 256 && low << 9 ? 0xF0 : 0xFF)"),
    "its use": ("rq_fp4_pair(y[i], y[i + 1])", "rq_fp4_pair(y[i], y[i])"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.matrix(short=lambda fault: fault in ("none", "one tie"))
def test_blackwells_conversion_is_used_only_if_it_passes(cupy, fault):
    """§2.2. Its twin stands in for the instruction. The bits are right either way."""
    cupy.machine.capability, used = "100", []
    plant(cupy, *FAULTS[fault], only_in="#define RQ_FP4_PAIRS 1")
    for x in matrices((8, 64), BF16):
        cases.compare_quantize(x, upload(x), MXFP4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "launch", lambda kernel, *_: used.append(kernel.addresses[0]))
        rq.quantize(upload(x), MXFP4)
    portable = host.find_kernel(
        sources.fused_quantizer(MXFP4, BF16, "runs", 32), "rq_quantize_runs", host.STRICT
    )
    assert (used == [portable.addresses[0]]) == (fault != "none")


@pytest.mark.long
def test_gpu_check_reports_that_blackwells_conversion_is_not_in_use(cupy, capfd):
    cupy.machine.capability = "120"
    cases.compare_cast("e2m1", F32, 3)
    assert "rq_check_fp4" in {name for name, *_ in cupy.machine.launches}
    plant(cupy, *FAULTS["one tie"], only_in="#define RQ_FP4_PAIRS 1")
    assert gpu_check.main(["--quick", "--only", "fast-paths"]) == 1
    assert (
        "FAIL fast path fp4_pair is not in use: the GPU's conversion to FP4 differs" in capfd.readouterr().out
    )


@pytest.mark.long
def test_a_users_recipe_takes_each_kernel(cupy):
    x = matrices((32, 64), F16)[1]
    q, expected = cases.compare_quantize(x, upload(x), USERS_RECIPE, block=16)
    values = rq.dequantize(expected, dtype=F16, backend="numpy")
    assert_same_bits(rq.dequantize(q, dtype=F16).get(), values)
    assert_same_bits(rq.fake_quantize(upload(x), USERS_RECIPE, block=16, dtype=F16).get(), values)

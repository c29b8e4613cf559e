"""The kernels' own source, run on the host shim by the backend's own Python, against the reference."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import refquant as rq
from refquant.formats import FORMATS, Cast
from refquant.reference import statistics
from refquant.registry import get_backend
from refquant_backends.cuda import sources, sweeps
from refquant_backends.cuda.device import upload
from tests.cuda import cases, host
from tests.helpers import BF16, DATA, ROOT, assert_same_bits, f32
from tests.reference.stimulus import noise

F16, F32, F64 = map(np.dtype, (np.float16, np.float32, np.float64))
USERS_RECIPE = rq.get_recipe(DATA / "recipes" / "version1.toml")
INT3 = rq.Format("int3", exponent_bits=0, mantissa_bits=2, bias=0)


def kernels_run(cupy, work):
    """The kernels that `work` launches, once they have all had their check."""
    work()
    cupy.machine.launches.clear()
    work()
    return [name for name, *_ in cupy.machine.launches]


@pytest.mark.parametrize(
    "arguments",
    [
        "--scheme nvfp4 --scheme mxfp4 --scheme mxfp8_e4m3 --scheme fp8_128x128 --input bfloat16",
        "--scheme nvfp4_2d --scheme e2m1 --scheme e5m2 --input float16",
        "--scheme mxfp8_e5m2 --scheme nvfp4@te-2.20 --scheme e4m3 --input float32 --level smoke",
        "--scheme nvfp4 --scheme e2m1 --input bfloat16 --level smoke",
    ],
    ids=["bfloat16", "float16", "float32", "smoke"],
)
@pytest.mark.long
@pytest.mark.sample(long=2)
def test_the_conformance_suite(cupy, refquant, arguments):
    outcome = refquant("conform", "cupy", *arguments.split())
    assert (outcome.status, outcome.err) == (0, ""), outcome.out
    assert len(cupy.machine.launches) > 100


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        ("nvfp4", BF16),
        ("mxfp6_e3m2", F32),
        ("fp8_row", F64),
        (USERS_RECIPE, F16),
        (rq.get_recipe("mxfp4").replace(element=INT3), BF16),
    ],
    ids=["4 bits", "6 bits", "8 bits", "user's", "3 bits"],
)
@pytest.mark.matrix(short=lambda recipe: recipe == "nvfp4")
def test_any_shape_stride_and_block(cupy, recipe, dtype):
    """§3.2, §4.1. Outputs start as poison, so this also shows that padding is written."""
    cases.compare_recipe(recipe, dtype, 120)


@pytest.mark.parametrize(("fmt", "dtype"), [("e2m1", BF16), ("e4m3", F64), ("e5m2", F16)])
def test_casts_of_any_view(cupy, fmt, dtype):
    cases.compare_cast(fmt, dtype, 40)


@pytest.mark.parametrize("dtype", [BF16, F32, F64], ids=str)
@pytest.mark.matrix(short=lambda dtype: dtype == BF16)
def test_statistics_of_any_view(cupy, dtype):
    """§5.1, §5.2, §5.3."""
    cases.compare_statistics(dtype, 60)


@pytest.mark.parametrize("shape", [(3, 2**15 + 8), (3, 2**15 + 3), (2**16 + 5,)])
def test_spans_of_several_parts_with_the_extreme_anywhere(cupy, shape):
    for position in (0, 2**15 - 1, 2**15, -1):
        x = noise(shape, BF16, np.random.default_rng(0))
        x[..., position], x[..., 9] = -1e6, np.inf
        cases.compare_quantize(x, upload(x), "nvfp4")
        x[..., 9] = 0
        cases.compare_quantize(x, upload(x), "nvfp4", block=-1)
        keep = tuple(range(x.ndim - 1))
        assert_same_bits(get_backend("cupy").min_max(upload(x), keep), statistics.min_max(x, keep))


@pytest.mark.parametrize("block", [(128, 128), (1, 4096), (1024, 16)])
def test_a_maximum_in_any_warp_reaches_its_whole_team(cupy, block):
    cases.compare_moving_maximum("nvfp4", BF16, block)


@pytest.mark.parametrize("block", [16, 128, 8], ids=["runs", "teams", "general"])
def test_indices_beyond_32_bits(cupy, block):
    cases.compare_far_end("nvfp4" if block == 16 else "mxfp4", BF16, cupy, block=block)


def test_strides_beyond_32_bits(cupy):
    x = noise((2, 40), BF16, np.random.default_rng(0))
    array = cupy.empty((2, 2**32 + 8), np.uint16).view(BF16)[:, :40]
    array.host[...] = x
    cases.compare_quantize(x, array, "nvfp4", axis=0)


def test_subnormals_are_kept(cupy):
    """§3.1: CuPy's flush-to-zero would give code 00."""
    q = rq.quantize(upload(np.r_[f32(0x00400000), np.zeros(31, F32)]), "mxfp8_e4m3")
    assert (q.scales.get()[0], q.codes.get()[0]) == (0x00, 0x38)
    assert_same_bits(rq.dequantize(q)[:1].get(), f32(0x00400000))


@pytest.mark.long
def test_no_result_depends_on_the_bits_of_a_computed_nan(cupy):
    """A GPU's arithmetic gives 7FFFFFFF for every NaN, where a CPU's keeps a sign and a payload."""
    plain = "{ return rq_bits(rq_float(a) operator rq_float(b)); }"
    like_a_gpu = (
        "{ const float r = rq_float(a) operator rq_float(b); return r == r ? rq_bits(r) : RQ_MAGNITUDE; }"
    )
    assert plain in sources.decoder(FORMATS["e4m3"])
    cupy.machine.edit = lambda text: text.replace(plain, like_a_gpu)
    cases.compare_recipe("nvfp4@compressed-tensors-0.21", F32, 4)


@pytest.mark.parametrize(
    ("recipe", "options", "expected"),
    [
        ("mxfp4", {}, ["rq_quantize_runs"]),
        ("nvfp4", {"amax": 3}, ["rq_quantize_runs"]),
        ("nvfp4", {}, ["rq_reduce_spans", "rq_quantize_runs"]),
        ("nvfp4_2d", {"global_scale": 2}, ["rq_quantize_teams"]),
        ("fp8_128x128", {}, ["rq_quantize_teams"]),
        ("fp8_row", {}, ["rq_quantize_teams"]),
        ("fp8_tensor", {}, ["rq_reduce_spans", "rq_scale_blocks", "rq_code_chunks"]),
        ("mxfp4", {"axis": 0}, ["rq_reduce_strips", "rq_scale_blocks", "rq_code_chunks"]),  # 130 rows
    ],
)
def test_a_dense_tensor_takes_one_pass_where_its_blocks_allow(cupy, recipe, options, expected):
    x = upload(np.ones((130, 256), BF16))
    assert kernels_run(cupy, lambda: rq.quantize(x, recipe, **options)) == expected


@pytest.mark.parametrize("name", sweeps.SWEEPS)
@pytest.mark.matrix(short=lambda name: name == "e4m3")
def test_fast_paths_give_the_plain_bits(cupy, name):
    """On every input. Most twins are the plain cast with its own constants, so a share of them will do."""
    cupy.machine.flags = host.FAST
    tried, wrong = sweeps.sweep(name, {"e4m3": 7, "e5m2": 7, "fp4_pair": 101, "narrow": 101}.get(name, 1))
    assert tried >= 2**16 and wrong == 0


def test_fast_paths_follow_structure_and_not_names():
    e4m3, nvfp4 = FORMATS["e4m3"], rq.get_recipe("nvfp4")
    renamed = rq.Format("mine", exponent_bits=4, mantissa_bits=3, bias=7, specials="fn")
    impostor = rq.Format("e4m3", exponent_bits=4, mantissa_bits=3, bias=8, specials="fn")
    assert sources.fast_encoder(Cast(renamed)) == "RQ_E4M3"
    assert sources.fast_encoder(Cast(FORMATS["e2m1"], saturate=False)) == "RQ_E2M1"
    for cast in (Cast(impostor), Cast(e4m3, "ties_away"), Cast(e4m3, saturate=False)):
        assert sources.fast_encoder(cast) == "RQ_PLAIN"
    assert sources.fast_encoder(Cast(e4m3), "below_zero") == "RQ_PLAIN"

    assert sources.uses_reciprocal(nvfp4.replace(name="other"), BF16)
    assert not sources.uses_reciprocal(nvfp4, F32)
    tiny = rq.Format("tiny", exponent_bits=4, mantissa_bits=3, bias=40)
    for change in (
        {"element_input": "x / S / g"},
        {"element_input": "w(x / (S * g))"},
        {"rounding": "toward_positive"},
        {"zero_sign": "below_zero"},
        {"element": tiny},
    ):
        assert not sources.uses_reciprocal(nvfp4.replace(**change), BF16)


@pytest.mark.long
def test_under_address_sanitizer(cupy):
    library = subprocess.run(
        ["g++", "-print-file-name=libasan.so"], capture_output=True, text=True
    ).stdout.strip()
    if not Path(library).is_absolute():
        pytest.skip("g++ has no AddressSanitizer")
    script = """
import numpy as np
import refquant as rq
from refquant_backends.cuda.device import upload
from tests.cuda import cases, host, standin
from tests.helpers import BF16

machine = standin.install().machine
machine.flags = host.SANITIZED
cases.compare_recipe("nvfp4", BF16, 50)
rq.quantize(upload(np.ones((48, 24), BF16)), "nvfp4", axis=0)
cases.compare_cast("e2m1", BF16, 15)
cases.compare_statistics(BF16, 15)
later = rq.get_recipe("nvfp4@te-2.20-row").replace(
    scale_input=["m * g / 6", "hi * g"], error="abs(q * S - x * g)", transform="+-+-"
)
cases.compare_any_recipe(later, BF16, 10)
print(len({name for name, *_ in machine.launches}), "kernels ran cleanly", flush=True)

machine = standin.install().machine
machine.flags = host.SANITIZED
machine.edit = lambda text: text.replace("if (i < count) rq_set(run", "if (i <= count) rq_set(run")
cases.compare_cast("e2m1", BF16, 15)
"""
    environment = os.environ | {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "17 kernels ran cleanly\n", done.stderr
    assert "heap-buffer-overflow" in done.stderr  # the planted read past the end, which changes no result

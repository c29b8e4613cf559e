"""The kernels for §3.13 to §3.18 and for the later casts, on the host shim, against the reference."""

import numpy as np
import pytest

import refquant as rq
from refquant.arrays import on_device
from refquant.errors import BackendError
from refquant.floats import narrow
from refquant.options import check_job
from refquant_backends.cuda import sources
from refquant_backends.cuda.device import upload
from tests.cuda import cases
from tests.cuda.test_kernels import F16, F32, F64, kernels_run
from tests.cuda.test_planted import plant
from tests.helpers import BF16, assert_same_bits
from tests.native.recipes import hard_values, random_recipe
from tests.recipes import test_recorded

Q4_0, UINT8, ROW = map(rq.get_recipe, ("q4_0@ggml-0.21", "uint8_tensor", "nvfp4@te-2.20-row"))
SEARCH, RHT = rq.get_recipe("nvfp4@te-2.20-4over6"), rq.get_recipe("nvfp4@te-2.20-rht")
SBFP = rq.get_recipe("sbfp12_16@dmx-0.1.11")
LATER = [name for name in test_recorded.NAMES if rq.get_recipe(name).format_version > 1]


def compare(host, recipe, **options):
    return cases.compare_job(host, upload(host), check_job(host.shape, recipe, **options))


@pytest.mark.long
@pytest.mark.parametrize("name", LATER)
def test_recorded_bits(cupy, name):
    test_recorded.test_recorded_bits(name, "cupy")
    assert cupy.machine.launches


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        (Q4_0, BF16),
        (UINT8, F64),
        (SEARCH, BF16),
        (ROW, BF16),
        (random_recipe(3), F16),
    ],
    ids=lambda value: value.name,
)
@pytest.mark.matrix(short=lambda recipe: recipe is UINT8)
def test_any_view_block_and_supplied_values(cupy, recipe, dtype):
    """§3.11, §3.15, §3.17."""
    cases.compare_any_recipe(recipe, dtype, 20)


@pytest.mark.parametrize(
    ("fmt", "rounding", "dtype"), [("nf4", "ties_even", F64), ("binary8p3se", "to_odd", BF16)]
)
@pytest.mark.matrix(short=lambda fmt: fmt == "nf4")
def test_casts(cupy, fmt, rounding, dtype):
    """§1.8, §2.8."""
    cases.compare_cast(fmt, dtype, 15, rounding=rounding)


@pytest.mark.parametrize("block", [(1, 32), (1, 2048), (2, 96), (4, 1), (3, 7), (-1, -1)], ids=str)
@pytest.mark.matrix(short=lambda block: block in ((1, 32), (2, 96), (3, 7)))
def test_m_is_the_first_of_equal_sizes(cupy, block):
    """§3.13, in one thread, across a warp, across warps and across thread blocks."""
    rng = np.random.default_rng(0)
    for values in ([1, 1, 1, 1, -4, 4], [1] * 300 + [-4, 4], [-3], [0.0, -0.0]):
        x = rng.choice(values, (9, 2048)).astype(BF16)
        for each in (x, -x):
            compare(each, Q4_0, block=block)


@pytest.mark.parametrize("block", [(1, 1, 32), (1, 1, 40), (1, 4, 16), (2, 3, 5)], ids=str)
@pytest.mark.matrix(short=lambda block: block == (2, 3, 5))
def test_errors_are_added_in_order(cupy, block):
    """§3.16. Terms of both signs and unlike sizes leave a sum that is mostly what its order has lost."""
    recipe = rq.get_recipe("int8_tensor").replace(scale_input=["a / 127", "a / 90"], error="x * 0x1p20 + q")
    x = np.random.default_rng(0).choice([-64, -1, 1, 64], (6, 13, 96)).astype(F32)
    scales = compare(x, recipe, block=block).scales
    assert 0.05 < (scales == np.float32(64) / 90).mean() < 0.95


@pytest.mark.long
@pytest.mark.parametrize("block", [16, 24])
def test_the_first_least_of_many_candidates_wins_and_a_nan_does_not(cupy, block):
    """§3.16. A candidate of 0 has the error NaN, and each of the others comes twice."""
    others = [f"a / {n % 17 + 110}" if n % 5 else "0" for n in range(34)]
    candidates = ["flush(a / 127, 0.015)", *others]
    recipe = rq.get_recipe("int8_tensor").replace(scale_input=candidates, error="abs(q - x / S) * (S / S)")
    scales = compare(np.random.default_rng(0).standard_normal((5, 96), F32), recipe, block=block).scales
    assert 0 < (scales == 0).sum() < scales.size


@pytest.mark.parametrize(("size", "dtype"), [(2, F64), (16, BF16), (256, F32)], ids=str)
@pytest.mark.matrix(short=lambda size: size == 16)
def test_a_transform_of_any_view(cupy, size, dtype):
    """§3.18. A float32 scale for each element shows every bit of it."""
    rng = np.random.default_rng(size)
    signs = "".join(rng.choice(list("+-"), size))
    recipe = rq.get_recipe("int8_tensor").replace(block=1, scale_input="m", transform=signs)
    for rows in (1, 2, 3) * 3:
        host = hard_values(rng, (rows, 3 * size), dtype)
        cases.compare_job(host, cases.lay_out(rng, host), check_job(host.shape, recipe))


@pytest.mark.parametrize("shape", [(0, 32), (3, 0)], ids=str)
def test_empty_tensors(cupy, shape):
    for recipe in (UINT8, ROW, RHT):
        compare(np.zeros(shape, BF16), recipe)


@pytest.mark.long
def test_everything_stays_on_the_device(cupy):
    x = upload(narrow(np.random.default_rng(0).standard_normal((6, 64)), BF16))

    def work():
        for recipe in (Q4_0, UINT8, SEARCH, ROW, RHT):
            q = rq.quantize(x, recipe)
            parts = q.data, q.scales, q.zero_points, q.global_scale, q.amax, rq.dequantize(q, dtype=BF16)
            assert all(part is None or on_device(part) for part in parts)
        assert on_device(rq.quantize(x, ROW, amax=np.arange(6.0)).global_scale)

    work()
    cupy.machine.downloads = 0
    work()
    assert cupy.machine.downloads == 0


@pytest.mark.long
def test_only_the_extremes_come_back_to_show_that_a_tensor_is_finite(cupy, monkeypatch):
    """§3.14."""
    x = np.full((4, 32), 60000, F16)
    x[2, 5] = -np.inf
    for bad, recipe in ((x, SBFP), (x[:2], SBFP.replace(transform="++"))):
        with pytest.raises(rq.RefquantError, match="has no NaN to mark its block"):
            rq.quantize(upload(bad), recipe)
    expected = rq.fake_quantize(x[:2], SBFP, backend="numpy")
    monkeypatch.delattr("refquant.ops.check_finite")
    assert_same_bits(rq.fake_quantize(upload(x[:2]), SBFP).get(), expected)


def test_zero_points_on_another_device(cupy):
    with cupy.cuda.Device(1):
        zero_points = upload(np.zeros(1, np.uint8))
    for function in (rq.quantize, rq.fake_quantize):
        with pytest.raises(rq.RefquantError, match="different GPUs, 0 and 1"):
            function(upload(np.ones(8, F32)), UINT8, zero_points=zero_points)


@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "options", "expected"),
    [
        (Q4_0, {}, "quantize_runs"),
        (Q4_0, {"block": -1}, "quantize_teams"),
        (Q4_0, {"axis": 0}, "reduce_strips find_firsts scale_blocks code_chunks"),
        (UINT8, {}, "reduce_spans scale_blocks code_chunks"),
        (SEARCH, {"amax": 3}, "quantize_runs"),
        (SEARCH, {"amax": 3, "block": 64}, "reduce_strips search_blocks scale_blocks code_chunks"),
        (ROW, {}, "reduce_strips quantize_runs"),
        (RHT, {}, "transform_chunks reduce_spans quantize_runs"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_which_kernels_run(cupy, recipe, options, expected):
    x = upload(np.ones((130, 256), BF16))
    found = kernels_run(cupy, lambda: rq.quantize(x, recipe, **options))
    assert [name.removeprefix("rq_") for name in found] == expected.split()


def test_no_fast_path_is_taken_where_it_is_not_proven():
    plain = rq.get_recipe("fp8_tensor").replace(element="e2m1")
    for proven in ("x / S", "x * (Q / a)", "w(x * (Q - 2) / t)"):
        assert sources.element_encoder(plain.replace(element_input=proven), BF16) == "RQ_E2M1"
    texts = (
        "x / S + 0.5",
        "(x - lo) / S",
        "-x / S",
        "x / S * L",
        "x / S * 0",
        "x * inf / S",
        "x / S * w(1e5)",
    )
    for change in (
        *({"element_input": text} for text in texts),
        {"scale_input": "m / Q"},
        {"zero_point": "1", "adds_zero_point": True, "decode": "(q - z) * S"},
        {"rounding": "to_odd"},
        {"element": "nf4"},
    ):
        assert sources.element_encoder(plain.replace(**change), F16) == "RQ_PLAIN"
        assert not sources.uses_reciprocal(plain.replace(**change), F16)


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "recipe", "block"),
    [
        ("~member << 1", "(member + 1) << 1", Q4_0, 64),
        ("~position << 1", "(position + 1) << 1", Q4_0, 5),
        ("(block) / row_blocks", "0", ROW, 16),
        ("(rq_u8)~standing", "0", SEARCH, 5),
        ("other - sums[i]", "sums[i] - other", RHT, 16),
    ],
    ids=["team", "firsts", "rows", "search", "transform"],
)
def test_a_wrong_kernel_is_refused_before_first_use(cupy, old, new, recipe, block):
    plant(cupy, old, new, only_in=old)
    with pytest.raises(BackendError, match="will not be used"):
        rq.quantize(upload(np.ones((4, 64), BF16)), recipe, block=block)

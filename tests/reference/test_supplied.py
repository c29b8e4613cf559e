"""An amax, a global scale or block scales from the caller, against the oracle (§3.11)."""

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import INPUT_DTYPES, f32, few_kernels
from tests.reference import exact, stimulus
from tests.reference.exact import check

pytestmark = pytest.mark.matrix(short=few_kernels)

FLT_MAX = float(np.finfo(np.float32).max)


def tensor(dtype=np.float32):
    x = stimulus.noise((18, 19), dtype, np.random.default_rng(7))
    x[17, 18], x[0, :2] = np.nan, [0.0, -0.0]
    return x


@pytest.mark.parametrize("amax", [0, 1e-45, 1e-41, 0.1, 1000, 1e30, FLT_MAX])
@pytest.mark.parametrize("recipe", ["nvfp4", "nvfp4_2d"])
def test_amax(recipe, amax, backend):
    """0.1 is not a float32, and most of these are smaller than some element."""
    check(tensor(), recipe, backend, amax=amax)


@pytest.mark.parametrize("dtype", INPUT_DTYPES, ids=str)
@pytest.mark.parametrize("g", [1e-45, 1e-39, 0.1, 1, 1e35])
def test_global_scale(g, dtype, backend):
    check(tensor(dtype), "nvfp4", backend, global_scale=g)
    check(tensor(dtype), "nvfp4_2d", backend, global_scale=g)


def test_the_largest_global_scale_keeps_the_largest_value_finite():
    x, g = np.float32([FLT_MAX, -1e38]), exact.word(FLT_MAX / 2688)
    for word in range(g - 2, g + 3):
        top = oracle.multiply(exact.word(6), oracle.multiply(exact.word(448), word))
        assert (top < 0x7F800000) == (word <= g)
        if word <= g:
            check(x, "nvfp4", "numpy", global_scale=f32(word)[0])
        else:
            with pytest.raises(rq.RefquantError):
                rq.quantize(x, "nvfp4", global_scale=f32(word)[0])


@pytest.mark.parametrize("recipe", oracle.RECIPES)
def test_scales(recipe, backend):
    """Zero, NaN, far too small, far too large, and about right. §3.3 still holds, and §3.4 for a zero."""
    x = tensor()[-4:, :]
    choices = {
        "e8m0": np.uint8([0x00, 0xFF, 0xFE, 0x7C, 0x83]),
        "e4m3": np.uint8([0x00, 0x7F, 0x01, 0x7E, 0x3B]),
        "float32": np.float32([0, np.nan, 1e-44, FLT_MAX, 0.1]),
    }[oracle.RECIPES[recipe].scale_format]
    for data in (x, x[:-1]):
        shape = exact.quantize(data, recipe)[1].shape
        for turn in range(len(choices)):
            check(data, recipe, backend, scales=np.resize(np.roll(choices, turn), shape))


def test_scales_together_with_a_global_scale_or_an_amax(backend):
    scales = np.random.default_rng(8).integers(0, 128, (18, 2), np.uint8)
    check(tensor(), "nvfp4", backend, scales=scales, global_scale=0.3)
    check(tensor(), "nvfp4", backend, scales=scales, amax=77)
    check(tensor().T, "nvfp4", backend, scales=scales.T, amax=77, axis=0)


def test_float64_scales_are_rounded_first(backend):
    q = rq.quantize(np.float32([[1]]), "fp8_row", scales=np.array([[0.1]]), backend=backend)
    assert exact.words(q.scales) == (0x3DCCCCCD,)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        *[("nvfp4", {"amax": amax}) for amax in (-1, np.inf, np.nan, 1e39)],
        *[("nvfp4", {"global_scale": g}) for g in (0, -1, np.inf, np.nan, 1e-50, 1e36)],
        *[("nvfp4", {"scales": np.uint8([code])}) for code in (0x80, 0xB8, 0xFF)],
        *[("fp8_row", {"scales": f32(word)}) for word in (0x80000000, 0xBF800000, 0x7F800000, 0xFFC00000)],
        ("fp8_row", {"scales": np.array([1e39])}),
    ],
    ids=str,
)
def test_values_outside_the_clause_are_refused(recipe, options):
    with pytest.raises(rq.RefquantError):
        rq.quantize(np.float32([1, 2]), recipe, **options)

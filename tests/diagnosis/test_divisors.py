"""Faults in what the elements are divided by, and the recipes that are written for them."""

import numpy as np
import pytest

import refquant as rq
from tests.diagnosis.test_causes import causes, nvfp4_with
from tests.faulty.sound import quietly
from tests.mutants import units


def test_an_epsilon_on_amax(monkeypatch):
    right = units.float_scale

    def scale(amax):
        return right((amax.view(np.float32) + np.float32(1e-8)).view(np.uint32))

    monkeypatch.setattr(units, "float_scale", scale)
    [cause] = causes(quietly(units.quantize_fp8_1x128), "fp8_1x128", level="smoke")
    assert cause.startswith("1e-8 is added to amax")


def test_an_inverted_test_for_a_zero_scale():
    unit = nvfp4_with(scaled=lambda b, s, g: np.where((s * g == 0) & (b != 0), b / (s * g), b * 0))
    assert causes(unit, "nvfp4", level="smoke") == ["the test for a zero scale is inverted"]


def test_codes_under_a_nan_scale(monkeypatch):
    monkeypatch.setattr(units, "fp8_elements", lambda blocks, s: units.encode_e4m3(blocks / s[:, None]))
    [cause] = causes(quietly(units.quantize_fp8_1x128), "fp8_1x128", level="smoke", strict=True)
    assert cause == "under a NaN scale the codes are not cleared: the elements are divided by that NaN"


@pytest.mark.parametrize(
    "changes",
    [
        {"global_scale": "nonzero(A / 448, 1)"},
        {"scale_input": "max(a / (Q * g), 0x1p-9)"},
        {"scale_input": "max(a / (Q * g), 0x1p-6)"},
        {"scale_input": "max(a / (Q * g), 0x1p-4)"},
    ],
    ids=str,
)
@pytest.mark.long
@pytest.mark.sample(long=2)
def test_the_recipe_of_a_changed_nvfp4_is_written(refquant, tmp_path, changes):
    (tmp_path / "kernel.py").write_text(
        "import refquant as rq\n"
        "def quantize(x):\n"
        f"    q = rq.quantize(x, rq.get_recipe('nvfp4').replace(**{changes}), backend='numpy')\n"
        "    return q.codes, q.scales, q.global_scale\n"
    )
    options = "--scheme", "nvfp4", "--level", "smoke", "--write-recipe", tmp_path / "mine.toml"
    refquant("conform", f"{tmp_path / 'kernel.py'}:quantize", *options)
    x = (np.geomspace(1e-9, 100, 256, dtype=np.float32)).reshape(16, 16)
    written, meant = (
        rq.quantize(x, recipe, backend="numpy")
        for recipe in (str(tmp_path / "mine.toml"), rq.get_recipe("nvfp4").replace(**changes))
    )
    assert (written.scales == meant.scales).all() and written.global_scale == meant.global_scale


def test_an_overflowed_reciprocal_is_no_stuck_bit():
    def q8_0(x):
        blocks = x.reshape(len(x), -1, 32)
        t = np.abs(blocks).max(axis=2, keepdims=True) / np.float32(127)
        y = (blocks * np.where(t == 0, 0, 1 / t)).astype(np.float64)
        codes = np.where(np.isfinite(y), np.trunc(y + np.copysign(0.5, y)).clip(-128, 127), 0)
        return codes.astype(np.int8).reshape(x.shape), t[..., 0].astype(np.float16)

    assert causes(quietly(q8_0), "q8_0@ggml-0.21") == [
        "a scaled element that overflows to infinity gets the code 0"
    ]


@pytest.mark.long
def test_a_tensor_with_one_scale_has_no_other_place_for_it():
    def unlimited(x):
        q = rq.quantize(x, "uint8_tensor", backend="numpy")
        return q.codes, np.where(q.scales > 1e30, np.float32(np.inf), q.scales), q.zero_points

    with pytest.raises(AssertionError, match="by stage: the scales are wrong"):
        rq.assert_conforms(unlimited, "uint8_tensor", level="smoke")

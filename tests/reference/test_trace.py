"""The trace: each stage has the specification's value, and altering one alters those after it."""

import numpy as np
import pytest

import refquant as rq
from refquant.formats import Cast
from refquant.reference.trace import RECIPE_STAGES, Trace
from tests.helpers import assert_same_bits

F32 = np.float32
NVFP4 = rq.get_recipe("nvfp4")
X = F32([[5376, 0], [22.5, -4.6875]])


def test_every_stage_of_nvfp4():
    """By hand from §3.7: g = 5376 / 2688, t = a / (6 g), and y = x / (S g), where 1.25 is a tie."""
    expected = {
        "x": X,
        "A": F32(5376),
        "g": F32(2),
        "a": F32([[5376], [22.5]]),
        "t": F32([[448], [1.875]]),
        "scale": np.uint8([[0x7E], [0x3F]]),
        "S": F32([[448], [1.875]]),
        "y": F32([[6, 0], [6, -1.25]]),
        "codes": np.uint8([[7, 0], [7, 0xA]]),
        "values": F32([[5376, 0], [22.5, -3.75]]),
    }
    assert list(expected) == [stage for stage in RECIPE_STAGES if stage in expected]
    run = Trace(NVFP4, X)
    for stage, value in expected.items():
        assert_same_bits(run[stage], value)


@pytest.mark.parametrize(
    ("stage", "change", "scale", "codes"),
    [
        ("x", np.abs, 0x3F, [7, 2]),
        ("A", lambda amax: 2 * amax, 0x37, [7, 0xA]),
        ("g", lambda g: g / 2, 0x47, [7, 0xA]),
        ("a", lambda a: 2 * a, 0x47, [5, 9]),
        ("t", lambda t: t / 2, 0x37, [7, 0xC]),
        ("scale", lambda scale: scale + 1, 0x40, [7, 0xA]),
        ("S", lambda scale: 4 * scale, 0x3F, [3, 9]),
        ("y", np.negative, 0x3F, [0xF, 2]),
        ("codes", lambda codes: codes | 1, 0x3F, [7, 0xB]),
    ],
)
def test_a_hook_alters_its_stage_and_what_follows(stage, change, scale, codes):
    run = Trace(NVFP4, X, hooks=[(stage, lambda value, _: change(value))])
    assert (run["scale"][1, 0], run["codes"][1].tolist()) == (scale, codes)


def test_the_stages_of_a_transform_a_search_and_a_zero_point():
    """By hand from §3.13, §3.15, §3.16 and §3.18. S = 4 gives 0, 8, 4 and -4, which are off by 4 in all."""
    recipe = rq.get_recipe("uint4_g128").replace(
        transform="++++", scale_input=["4", "(hi - lo) / 11"], error="abs((q - z) * S - x)"
    )
    expected = {
        "raw": F32([[4, 2, 3, -8]]),
        "x": F32([[0.5, 6.5, 5.5, -4.5]]),
        "lo": F32([[-4.5]]),
        "hi": F32([[6.5]]),
        "m": F32([[6.5]]),
        "errors": F32([[[4]], [[2]]]),
        "choice": np.uint8([[1]]),
        "t": F32([[1]]),
        "zero_point": np.uint8([[4]]),
        "z": F32([[4]]),
        "codes": np.uint8([[4, 10, 10, 0]]),
    }
    run = Trace(recipe, expected["raw"])
    for stage, value in expected.items():
        assert_same_bits(run[stage], value)


def test_only_the_stages_that_are_needed_are_worked_out():
    run = Trace(NVFP4, codes=np.uint8([[7, 0xA]]), scale=np.uint8([[0x3F]]), g=F32(2))
    assert run["values"].tolist() == [[22.5, -3.75]]
    assert not {"x", "a", "t", "y"} & run.keys()


def test_a_cast_rounds_float64_once():
    run = Trace(Cast(rq.get_format("e2m1")), np.array([1.25 + 2.0**-40]))
    assert (run["codes"].tolist(), run["values"].tolist()) == ([3], [1.5])

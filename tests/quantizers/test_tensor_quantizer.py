"""§5.15."""

import pickle

import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16, assert_same_bits, assert_same_tensor
from tests.observers.support import assert_same_state, floats, normal, through_savez


def quantizer(num_bits=8, **settings):
    return rq.TensorQuantizer(rq.QuantDescriptor(num_bits, **settings))


def calibrated(target, *batches, **how):
    target.enable_calib()
    for batch in batches:
        target(batch)
    target.disable_calib()
    target.load_calib_amax(**how)
    return target


def test_b3_real_mode_follows_narrow_range():
    real = quantizer(amax=1.0, fake_quant=False)
    assert real.scale is None and quantizer().scale == 1.0
    assert real(floats(-2)).tolist() == [-128]
    real.narrow_range = True
    assert real.narrow_range and real(floats(-2)).tolist() == [-127] and real.scale == 127


def test_b4_a_negative_axis_counts_from_the_end():
    real = quantizer(axis=-1, fake_quant=False)
    assert real(floats([1, 127], [-0.25, 3])).tolist() == [[127, 127], [-32, 3]]
    assert real.scale.tolist() == [[127, 1]]
    with pytest.raises(rq.RefquantError, match="axis 2 is out of range"):
        quantizer(axis=2)(floats([1]))


def test_b6_a_loaded_amax_is_not_shared():
    target = calibrated(quantizer(axis=0), floats(1, 2))
    target.calibrator.collect(floats(5, 5))
    assert target.amax.tolist() == [1, 2]
    target.amax = [7, 7]
    assert target.calibrator.compute_amax().tolist() == [5, 5]


def test_calibration_quantizes_too_and_stops_when_off():
    target = quantizer()
    target.enable_calib()
    assert target(floats(127, 0.6)).tolist() == [127, 1]
    target.disable()
    target(floats(500))
    target.enable(), target.disable_calib()
    target(floats(500))
    assert target.calibrator.compute_amax() == 127


def test_loading_without_data_or_with_the_wrong_method():
    target = quantizer()
    target.load_calib_amax(strict=False)
    assert np.isnan(target.amax) and np.isnan(target(floats(1))).all()
    with pytest.raises(rq.RefquantError, match="calib_method='histogram'"):
        target.load_calib_amax("entropy")
    with pytest.raises(rq.RefquantError, match="needs a method"):
        quantizer(calib_method="histogram").load_calib_amax()


def test_setters_reach_the_calibrator():
    x, changed = normal(0, 5000), quantizer(calib_method="histogram")
    changed.num_bits = 4
    amaxes = [calibrated(q, x, method="mse").amax for q in (changed, quantizer(4, calib_method="histogram"))]
    assert amaxes[0] == amaxes[1] < 0.8 * np.abs(x).max()


def test_stored_arrays_keep_their_first_shape_and_dtype():
    target = quantizer()
    target.amax = 3
    target.amax = np.float64(0.1)
    target.amax = None
    target.pre_quant_scale = np.array([1, 2], BF16)
    for name in ("amax", "pre_quant_scale"):
        with pytest.raises(rq.RefquantError, match="cannot change"):
            setattr(target, name, floats(1, 2, 3))
    assert_same_state(target.state_dict(), {"_amax": np.float32(0.1), "_pre_quant_scale": floats(1, 2)})


def test_pre_quant_scale_comes_before_calibration_and_into_the_gradient():
    target = quantizer()
    target.pre_quant_scale = [127, 0.5]
    x = np.array([1, 5], np.float16)
    assert calibrated(target, x).amax == 127
    assert_same_bits(target(x), np.array([127, 2], np.float16))
    assert_same_bits(target.backward(floats(2, 5), floats(3, 3)).x, floats(0, 1.5))


@pytest.mark.parametrize(
    "settings", [{}, {"axis": 1}, {"num_bits": (4, 3)}, {"recipe": "nvfp4"}, {"learn_amax": True}]
)
@pytest.mark.parametrize("shape", [(0, 16), (16, 0), (2, 16)])
def test_empty_and_all_zero_batches(settings, shape):
    x, target = np.zeros(shape, np.float32), quantizer(**settings)
    target.enable_calib()
    assert_same_bits(target(x), x)
    assert target.backward(x, x + 1).x.sum() == x.size


def test_fp8():
    """§5.14: 17 is a tie and goes to 16. Real mode, the sign options and the clip have no effect."""
    x, wanted = floats(17, -1000, -1e-8, np.nan), floats(16, -448, 0, np.nan)
    target = quantizer((4, 3), amax=448.0, fake_quant=False, unsigned=True, learn_amax=True)
    target.clip.clip_value_max = 1
    assert_same_bits(target(x), wanted)
    assert target.maxbound == 448
    with pytest.raises(rq.RefquantError, match="step size"):
        _ = target.step_size


def test_the_clip_switches():
    x, grad, target = floats(-9, 0.6, 200), floats(1, 2, 4), quantizer(learn_amax=True, scale_amax=0.1)
    assert (target.clip.clip_value_min, target.clip.clip_value_max) == (-1, 1)
    target.clip.clip_value_min, target.clip.clip_value_max = -2, 127
    found = target.backward(x, grad)
    assert (found.x.tolist(), found.clip_min, found.clip_max) == ([0, 2, 0], 1, 4)
    target.disable_clip()
    assert target(x).tolist() == [-2, 1, 127]
    found = target.backward(x, grad)
    assert (found.x.tolist(), found.clip_min, found.clip_max) == ([0, 2, 0], None, None)
    target.disable_quant()
    assert target(x) is x and target.backward(x, grad).x.tolist() == [1, 2, 4]
    target.enable_clip()
    assert_same_bits(target(x), floats(-2, 0.6, 127))


def test_an_amax_is_learned_by_gradient_descent():
    """§5.16. Targets are the data limited to ±1.5, so both bounds must end there, from either side."""
    x = normal(0, 4000)
    for start in (0.3, 3.0):
        target = quantizer(amax=start, learn_amax=True)
        for _ in range(300):
            found = target.backward(x, 2 * (target(x) - np.clip(x, -1.5, 1.5)) / x.size)
            target.clip.clip_value_min -= 3 * found.clip_min
            target.clip.clip_value_max -= 3 * found.clip_max
        assert abs(target.clip.clip_value_max - 1.5) < 0.02 and abs(target.clip.clip_value_min + 1.5) < 0.02


def test_the_straight_through_mask():
    """§5.16. In float16 a rank-0 amax of 0.9999 rounds to 1."""
    x, grad = floats(1, -1, 1.5, np.nan), floats(-2, -2, -2, -2)
    assert_same_bits(quantizer(amax=1.0).backward(x, grad).x, floats(-2, -2, 0, 0))
    one = np.ones(1, np.float16)
    assert [quantizer(amax=amax).backward(one, one).x[0] for amax in (0.9999, [0.9999])] == [1, 0]
    assert_same_bits(quantizer().backward(np.float32(3), 2).x, np.float32(2))


def test_backward_changes_no_state():
    target = quantizer(fake_quant=False)
    target.enable_calib()
    target.backward(floats(1), floats(1))
    assert target.calibrator.compute_amax() is None and target.scale is None
    with pytest.raises(rq.RefquantError, match="grad_y has shape"):
        target.backward(floats(1), floats(1, 2))


def test_a_recipe_takes_the_calibrated_amax():
    """With A = 2688, g is 1, and this is the example of §3.7."""
    x = np.zeros((1, 16), np.float32)
    x[0, :3] = 11.25, 2.34375, -0.25
    fake, real = (calibrated(quantizer(recipe="nvfp4", fake_quant=f), floats(2688)) for f in (True, False))
    assert_same_bits(fake(x)[0, :3], floats(11.25, 1.875, -0.0))
    assert fake(x.astype(BF16)).dtype == BF16 and fake.maxbound == 6
    q = real(x)
    assert (q.amax, q.global_scale, q.scales.tolist(), q.codes[0, :3].tolist()) == (
        2688,
        1,
        [[0x3F]],
        [7, 2, 8],
    )
    assert fake.backward(floats(3000, 5), floats(1, 1)).x.tolist() == [0, 1]


@pytest.mark.parametrize("recipe", ["nvfp4", "mxfp4", "fp8_row"])
def test_an_uncalibrated_recipe_is_quantize(recipe):
    x = normal(0, 3, 64)
    x[0, 0] = np.inf
    assert_same_tensor(quantizer(recipe=recipe, fake_quant=False)(x), rq.quantize(x, recipe))
    assert quantizer(recipe=recipe).backward(x, np.ones_like(x)).x.all()


def test_a_recipe_with_scale_amax_learn_amax_and_a_percentile():
    x = floats(1, -8)
    assert quantizer(recipe="nvfp4", fake_quant=False, scale_amax=0.5)(x).amax == 4
    assert quantizer(recipe="nvfp4", fake_quant=False, learn_amax=True, amax=3.0)(x).amax == 3
    target = quantizer(recipe="nvfp4", calib_method="histogram")
    assert calibrated(target, x, method="percentile", percentile=50).amax == 1


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda: rq.TensorQuantizer("nvfp4"), "QuantDescriptor"),
        (lambda: rq.TensorQuantizer(if_clip=True), "learn_amax=True"),
        (lambda: quantizer().enable_clip(), "learn_amax=True"),
        (lambda: quantizer(amax=1.0).init_learn_amax(), "learn_amax=True"),
        (lambda: quantizer(learn_amax=True).init_learn_amax(), "needs an amax"),
        (lambda: quantizer(learn_amax=True, amax=[1.0, 2.0]), "one amax"),
        (lambda: setattr(quantizer(learn_amax=True).clip, "clip_value_max", np.nan), "one number"),
        (lambda: setattr(quantizer(), "amax", -1), "negative"),
        (lambda: setattr(quantizer(), "num_bits", "8"), "integer"),
        (lambda: quantizer(amax=[1.0, 2.0])(floats(1, 2, 3)), "does not broadcast"),
        (lambda: setattr(quantizer(recipe="nvfp4"), "num_bits", 4), "no use"),
        (lambda: quantizer(recipe="nvfp4", amax=[1.0, 2.0]), "one amax"),
        (lambda: calibrated(quantizer(recipe="mxfp4"), floats(1)), "no global scale"),
        (
            lambda: quantizer(recipe="nvfp4", calib_method="histogram").load_calib_amax("mse"),
            "use percentile",
        ),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(rq.RefquantError, match=message):
        misuse()


FULL_STATE = {
    "_amax": np.float32(2),
    "_pre_quant_scale": floats(1, 3),
    "clip.clip_value_min": np.float32(-4),
    "clip.clip_value_max": np.float32(127),
}


def test_a_state_has_upstreams_keys():
    assert quantizer().state_dict() == {}
    target = quantizer(learn_amax=True)
    target.load_state_dict(through_savez(FULL_STATE))
    assert_same_state(target.state_dict(), FULL_STATE)
    assert pickle.loads(pickle.dumps(target))(floats(-9, 1.2)).tolist() == [-4, 4]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"_amax": None}, "lacks _amax"),
        ({"_scale": 1.0}, "unexpected"),
        ({"version": 2}, "version 2"),
        ({"_amax": floats(1, 2)}, "cannot change"),
        ({"_pre_quant_scale": floats()}, "empty"),
        ({"clip.clip_value_max": floats(1, 2)}, "one number"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    target = quantizer(learn_amax=True, amax=1.0)
    before = target.state_dict()
    with pytest.raises(rq.RefquantError, match=message):
        target.load_state_dict(
            {key: value for key, value in (FULL_STATE | change).items() if value is not None}
        )
    assert_same_state(target.state_dict(), before)


def test_repr():
    assert (
        repr(quantizer(4, amax=0.5, unsigned=True))
        == "TensorQuantizer(num_bits=4, amax=0.5, unsigned, fake, quant)"
    )


@pytest.mark.filterwarnings("error")
def test_an_amax_that_broadcasts_along_another_axis_is_warned_of():
    x, amax = np.full((2, 2), 200, np.float32), [127.0, 254.0]
    with pytest.warns(UserWarning, match=r"shape \(2,\) broadcasts .* not along axis=0"):
        assert quantizer(axis=0, amax=amax)(x).tolist() == [[127, 200]] * 2
    for axis in (None, 1, -1, (0, 1)):
        assert quantizer(axis=axis, amax=amax)(x).tolist() == [[127, 200]] * 2

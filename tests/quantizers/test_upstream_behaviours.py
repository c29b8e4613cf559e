"""The 14 behaviours that pytorch-quantization's TestTensorQuantizer names, each with its values checked."""

import numpy as np
import pytest

import refquant as rq
from refquant import QuantDescriptor, TensorQuantizer
from tests.helpers import assert_same_bits
from tests.observers.support import floats, normal, through_savez, uniform


def codes(x, amax, bound=127):
    return np.rint(np.clip(x * (np.float32(bound) / amax), -bound, bound))


def values(x, amax, bound=127):
    return codes(x, amax, bound) / (np.float32(bound) / amax)


def test_simple_run():
    x = normal(0, 3, 7)
    assert_same_bits(TensorQuantizer()(x), values(x, np.abs(x).max()))
    assert_same_bits(TensorQuantizer()(x), rq.fake_tensor_quant(x, np.abs(x).max()))


def test_simple_run_no_fake():
    x, quantizer = normal(1, 3, 7), TensorQuantizer(QuantDescriptor(fake_quant=False))
    amax = np.abs(x).max()
    for found, scale in ((quantizer(x), quantizer.scale), rq.tensor_quant(x, amax)):
        assert_same_bits(found, codes(x, amax))
        assert_same_bits(scale, np.float32(127) / amax)


def test_per_tensor_scale():
    x = uniform(2, 1023)
    assert_same_bits(TensorQuantizer(QuantDescriptor(fake_quant=False))(x), codes(x, x.max()))


def test_per_channel_scale():
    x = uniform(3, 15, 15, 64, 128) * np.arange(1, 16, dtype=np.float32).reshape(15, 1, 1, 1)
    quantizer = TensorQuantizer(QuantDescriptor(axis=0, fake_quant=False, scale_amax=0.7))
    assert_same_bits(quantizer(x), codes(x, x.max((1, 2, 3), keepdims=True) * np.float32(0.7)))


def test_learn_amax():
    x, quantizer = normal(4, 1023), TensorQuantizer(QuantDescriptor(amax=0.5, learn_amax=True))
    assert hasattr(quantizer, "clip") and not hasattr(TensorQuantizer(), "clip")
    assert_same_bits(quantizer(x), values(x, np.float32(0.5)))


def test_clip_mode():
    x = normal(5, 1023)
    quantizer = TensorQuantizer(QuantDescriptor(amax=0.5, learn_amax=True), if_quant=False, if_clip=True)
    assert_same_bits(quantizer(x), np.clip(x, -0.5, 0.5))


def test_scale_amax():
    x, quantizer = uniform(6, 1023), TensorQuantizer(QuantDescriptor(amax=0.5, scale_amax=0.9))
    for _ in range(2):
        assert_same_bits(quantizer(x), values(x, np.float32(0.45)))
    assert quantizer.amax == 0.5


def test_disable():
    x, quantizer = normal(7, 3, 7), TensorQuantizer(disabled=True)
    assert quantizer(x) is x
    quantizer.enable()
    assert_same_bits(quantizer(x), values(x, np.abs(x).max()))
    quantizer.disable()
    assert quantizer(x) is x


def test_state_loading():
    quantizer = TensorQuantizer(QuantDescriptor(amax=[3.142, 2.718]))
    for target in (quantizer, TensorQuantizer(), TensorQuantizer(QuantDescriptor(amax=[1.0, 1.0]))):
        target.load_state_dict(through_savez(quantizer.state_dict()))
        assert_same_bits(target.amax, floats(3.142, 2.718))


def test_properties():
    quantizer = TensorQuantizer(QuantDescriptor(amax=3.14))
    quantizer.amax = 0.577
    assert_same_bits(quantizer.amax, np.float32(0.577))
    assert_same_bits(quantizer.step_size, np.float32(0.577) / np.float32(127))
    dynamic = TensorQuantizer()
    assert dynamic.amax is None and dynamic.step_size is None
    dynamic.amax = np.array([3.142, 2.718])
    assert_same_bits(dynamic.amax, np.array([3.142, 2.718]))


def test_init_calib():
    x = uniform(8, 127, 63, 7, 7)
    quantizer = TensorQuantizer(QuantDescriptor(axis=(0, 1)), if_calib=True, if_quant=False)
    assert quantizer(x) is x
    quantizer.load_calib_amax()
    assert_same_bits(quantizer.amax, x.max((2, 3), keepdims=True))


def test_max_calib():
    batches = [normal(9, 3, 63, 7), normal(10, 3, 63, 7)]
    per_row = TensorQuantizer(QuantDescriptor(axis=0), if_calib=True)
    learner = TensorQuantizer(QuantDescriptor(learn_amax=True), if_calib=True)
    for quantizer in (per_row, learner):
        with pytest.raises(RuntimeError, match="Calibrator returned None"):
            quantizer.load_calib_amax()
        for batch in batches:
            quantizer(batch)
        quantizer.load_calib_amax()
    assert_same_bits(per_row.amax, np.abs(batches).max((0, 2, 3)).reshape(3, 1, 1))
    learner.init_learn_amax()
    assert_same_bits(learner.clip.clip_value_min, -np.abs(batches).max())
    assert_same_bits(learner.clip.clip_value_max, np.abs(batches).max())


def test_entropy_and_percentile_calib():
    """Bins are 1 wide. 20,000 samples fill the first 200 evenly, and one lies far out at 2048."""
    batches = [floats(2048), np.arange(200, dtype=np.float32).repeat(100) + np.float32(0.5)]
    quantizer = TensorQuantizer(QuantDescriptor(calib_method="histogram"), if_calib=True, if_quant=False)
    # Keeping everything reproduces these flat counts exactly, so its divergence is 0.
    for arguments, wanted in (
        ({"method": "entropy"}, 2048),
        ({"method": "percentile", "percentile": 99.99}, 199),
    ):
        quantizer.calibrator.reset()
        for batch in batches:
            quantizer(batch)
        quantizer.load_calib_amax(**arguments)
        assert quantizer.amax == quantizer.calibrator.compute_amax(**arguments) == wanted


def test_setters():
    x, quantizer = uniform(11, 99), TensorQuantizer()
    quantizer.num_bits = 7
    assert (quantizer.num_bits, quantizer.maxbound) == (7, 63)
    assert_same_bits(quantizer(x), values(x, x.max(), 63))
    quantizer.unsigned = True
    assert (quantizer.unsigned, quantizer.maxbound) == (True, 127)
    assert_same_bits(quantizer(x), values(x, x.max()))

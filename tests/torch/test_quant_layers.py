"""The calibrators on tensors, the layers with quantizers, and `calibrate_weights` (§5.8 to §5.12)."""

import io

import pytest
import torch
from torch import nn

import refquant as rq
import refquant.torch as rqt


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(rqt.QuantConv2d(2, 3, 3, padding=1), nn.Flatten(), rqt.QuantLinear(48, 2))


def test_calibrators_take_integers_and_give_tensors():
    largest, histogram = rqt.MaxCalibrator(axis=0), rqt.HistogramCalibrator(num_bins=4)
    assert largest.compute_amax() is histogram.compute_amax("mse") is histogram._calib_hist is None
    for each in (largest, histogram):
        each.collect(torch.tensor([[1, -3], [5, -8]]))
    assert torch.equal(largest.compute_amax(), torch.tensor([[3.0], [8.0]]))
    assert torch.equal(histogram.compute_amax("percentile", percentile=75), torch.tensor(4.0))
    assert histogram._calib_hist.tolist() == [1, 1, 1, 1]
    assert histogram._calib_bin_edges.tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("kind", [rqt.MaxCalibrator, rqt.HistogramCalibrator])
def test_a_calibrators_state_loads_under_torchs_defaults(kind):
    used, fresh, file = kind(), kind(), io.BytesIO()
    used.collect(torch.tensor([0.3, -7]))
    torch.save(used.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert repr(fresh) == repr(used) != repr(kind())
    with pytest.raises(rq.RefquantError, match="complex64"):
        used.collect(torch.tensor([1j]))


def test_layers_quantize_inputs_as_a_whole_and_weights_by_channel(model):
    def quantized(x, others=()):
        return rqt.fake_tensor_quant(x, x.abs().amax(others, keepdim=True))

    conv, _, linear = model
    x = torch.randn(2, 2, 4, 4)
    hidden = nn.functional.conv2d(quantized(x), quantized(conv.weight, (1, 2, 3)), conv.bias, padding=1)
    wanted = nn.functional.linear(quantized(hidden.flatten(1)), quantized(linear.weight, 1), linear.bias)
    assert torch.equal(model(x), wanted)
    assert torch.equal(*(torch.autograd.grad(y.sum(), conv.weight)[0] for y in (model(x), wanted)))


def test_a_layers_descriptors(monkeypatch):
    monkeypatch.setattr(rqt.QuantLinear, "default_quant_desc_input", None)
    rqt.QuantLinear.set_default_quant_desc_input(rqt.QuantDescriptor(5, amax=1))
    layer = rqt.QuantLinear(2, 2, False, quant_desc_weight=rqt.QuantDescriptor(4, amax=1))
    assert (layer.input_quantizer.num_bits, layer.weight_quantizer.num_bits) == (5, 4)
    assert list(layer.state_dict()) == ["weight", "_input_quantizer._amax", "_weight_quantizer._amax"]
    assert rqt.QuantConv2d(1, 1, 1).input_quantizer.num_bits == 8
    for desc in (8, rqt.QuantDescriptor(fake_quant=False)):
        with pytest.raises(rq.RefquantError, match="quant_desc_input"):
            rqt.QuantLinear(2, 2, quant_desc_input=desc)


@pytest.mark.parametrize("method", ["percentile", "mse", "entropy"])
@pytest.mark.parametrize("perchannel", [True, False])
def test_each_channel_is_calibrated_alone(model, method, perchannel):
    conv = model[0]
    conv.weight_quantizer.num_bits = 3
    rqt.calibrate_weights(model, method, perchannel, 80, 200)
    assert conv.weight_quantizer.amax.shape == ((3, 1, 1, 1) if perchannel else ())
    parts = conv.weight if perchannel else [conv.weight]
    for part, amax in zip(parts, conv.weight_quantizer.amax.flatten(), strict=True):
        calibrator = rq.HistogramCalibrator(3, num_bins=200)
        calibrator.collect(part)
        assert amax.item() == calibrator.compute_amax(method, percentile=80)


def test_transposed_convolutions_and_recipes():
    transposed = nn.ConvTranspose1d(2, 3, 2)
    transposed.weight_quantizer = rqt.TensorQuantizer()
    nvfp4, mxfp4 = (
        rqt.QuantLinear(32, 2, quant_desc_weight=rqt.QuantDescriptor(recipe=name))
        for name in ("nvfp4", "mxfp4")
    )
    nvfp4.weight_quantizer.pre_quant_scale = 2
    rqt.calibrate_weights(nn.ModuleList([transposed, nvfp4, mxfp4]), "max")
    assert torch.equal(transposed.weight_quantizer.amax, transposed.weight.abs().amax((0, 2), keepdim=True))
    assert torch.equal(nvfp4.weight_quantizer.amax, 2 * nvfp4.weight.abs().max())
    assert mxfp4.weight_quantizer.amax is None
    with pytest.raises(rq.RefquantError, match="mse models one scale"):
        rqt.calibrate_weights(nvfp4, "mse")


@pytest.mark.parametrize(
    ("method", "cause"), [("max", "2: .* a NaN"), ("mse", "2: .* a NaN"), ("kl", "unknown method 'kl'")]
)
def test_an_error_names_the_layer_and_changes_none(model, method, cause):
    model[2].weight.data[1, 1] = torch.nan
    with pytest.raises(rq.RefquantError, match=cause):
        rqt.calibrate_weights(model, method)
    assert model[0].weight_quantizer.amax is None


def test_a_shared_quantizer_covers_every_weight_or_is_left_alone():
    layers = nn.Sequential(rqt.QuantLinear(1, 2), rqt.QuantLinear(1, 2), rqt.QuantLinear(1, 3))
    shared = layers[1]._weight_quantizer = layers[2]._weight_quantizer = layers[0].weight_quantizer
    layers[0].weight.data, layers[1].weight.data = torch.tensor([[[8.0], [1]], [[2], [-4]]])
    with pytest.raises(rq.RefquantError, match=r"^2: amax has shape \(2, 1\)"):
        rqt.calibrate_weights(layers, "max")
    assert shared.amax is None
    rqt.calibrate_weights(layers[:2], "max")
    assert shared.amax.tolist() == [[8], [4]]


def test_a_model_without_quantizers_is_refused():
    with pytest.raises(rq.RefquantError, match="no module of this Linear"):
        rqt.calibrate_weights(nn.Linear(2, 2))

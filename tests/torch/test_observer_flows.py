"""torch.ao's eager, FX and QAT flows give the same model with our observers as with its own."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao
from torch.ao.quantization import quantize_fx as fx

import refquant as rq
import refquant.torch as rqt
from tests.helpers import assert_same_bits
from tests.observers.support import normal

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

BATCHES = [torch.tensor(normal(seed, 64, 3, 12, 12) * (1 + seed)) for seed in range(3)]
SYMMETRIC = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric}
PER_CHANNEL = {"dtype": torch.qint8, "qscheme": torch.per_channel_symmetric}
NARROW = {"quant_min": 0, "quant_max": 127}


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.Hardswish(), nn.Flatten(), nn.Linear(400, 50)
    return nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub())


def calibrated(model):
    for x in BATCHES:
        model(x)
    return model


def trained(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for x in BATCHES:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return model.eval()


def eager(qconfig):
    model = network().eval()
    model.qconfig = qconfig
    return ao.convert(calibrated(ao.prepare(model)))


def eager_qat(qconfig):
    model = network()
    model.qconfig = qconfig
    return ao.convert(trained(ao.prepare_qat(model)))


def traced(qconfig):
    mapping = ao.QConfigMapping().set_global(qconfig)
    return fx.convert_fx(calibrated(fx.prepare_fx(network().eval(), mapping, (BATCHES[0],))))


def traced_qat(qconfig):
    mapping = ao.QConfigMapping().set_global(qconfig)
    return fx.convert_fx(trained(fx.prepare_qat_fx(network(), mapping, (BATCHES[0],))))


def assert_same_model(ours, theirs):
    kinds = [type(module) for module in ours.modules()][1:]
    assert kinds == [type(module) for module in theirs.modules()][1:]
    assert any("quantized" in kind.__module__ for kind in kinds)
    assert_same_bits(ours(BATCHES[1]).detach().numpy(), theirs(BATCHES[1]).detach().numpy())


@pytest.mark.parametrize("flow", [eager, traced])
@pytest.mark.parametrize(
    "activation, weight, settings",
    [
        ("MinMaxObserver", "MinMaxObserver", SYMMETRIC),
        ("MovingAverageMinMaxObserver", "MovingAveragePerChannelMinMaxObserver", PER_CHANNEL),
        ("HistogramObserver", "PerChannelMinMaxObserver", PER_CHANNEL),
    ],
)
def test_calibration(flow, activation, weight, settings):
    ours, theirs = (
        ao.QConfig(getattr(each, activation).with_args(**NARROW), getattr(each, weight).with_args(**settings))
        for each in (rqt, ao)
    )
    assert_same_model(flow(ours), flow(theirs))


def test_a_per_channel_qscheme_is_enough_and_names_serve_for_torchs_objects():
    weight = rqt.MinMaxObserver.with_args(dtype="qint8", qscheme="per_channel_symmetric")
    theirs = ao.QConfig(ao.MinMaxObserver, ao.default_per_channel_weight_observer)
    assert_same_model(
        traced(ao.QConfig(rqt.MinMaxObserver.with_args(dtype="quint8"), weight)), traced(theirs)
    )


@pytest.mark.parametrize("flow", [eager_qat, traced_qat])
@pytest.mark.parametrize("quantizer", [ao.FakeQuantize, ao.FusedMovingAvgObsFakeQuantize])
def test_training(flow, quantizer):
    ours, theirs = (
        ao.QConfig(
            quantizer.with_args(observer=each.MovingAverageMinMaxObserver, **NARROW),
            quantizer.with_args(
                observer=each.MovingAveragePerChannelMinMaxObserver,
                quant_min=-128,
                quant_max=127,
                **PER_CHANNEL,
            ),
        )
        for each in (rqt, ao)
    )
    assert_same_model(flow(ours), flow(theirs))


def dynamic(qconfig):
    return ao.quantize_dynamic(network().eval(), {nn.Linear: qconfig})


def test_dynamic_quantization():
    activation = ao.default_dynamic_quant_observer
    ours, theirs = (ao.QConfig(activation, each.MinMaxObserver.with_args(**SYMMETRIC)) for each in (rqt, ao))
    assert_same_model(dynamic(ours), dynamic(theirs))


@pytest.mark.parametrize("flow", [eager, traced, eager_qat, traced_qat])
@pytest.mark.parametrize(
    "observer",
    [
        rq.MinMaxObserver,
        rq.HistogramObserver.with_args(dtype=torch.quint8),
        ao.FakeQuantize.with_args(observer=rq.MovingAverageMinMaxObserver),
    ],
)
def test_a_core_observer_is_refused(flow, observer):
    with pytest.raises(rq.RefquantError, match=r"use an observer of refquant\.torch"):
        flow(ao.QConfig(observer, ao.default_weight_observer))


@pytest.mark.parametrize(
    "observer", [partial(rq.MinMaxObserver, "quint8"), lambda: rq.MinMaxObserver("quint8")]
)
def test_fx_refuses_one_that_a_function_makes(observer):
    with pytest.raises(rq.RefquantError, match=r"use an observer of refquant\.torch"):
        traced(ao.QConfig(observer, ao.default_weight_observer))


@pytest.mark.parametrize(
    "dtype", ["e4m3", rq.get_format("int4"), "XP[8,0](CSN)", torch.float8_e5m2], ids=repr
)
@pytest.mark.parametrize("role", ["activation", "weight"])
def test_fx_refuses_a_dtype_for_which_it_has_no_layers(dtype, role):
    observer = rqt.MinMaxObserver.with_args(dtype=dtype)
    for flow, given in [
        (traced, observer),
        (traced, lambda: observer()),
        (traced_qat, ao.FakeQuantize.with_args(observer=observer)),
    ]:
        with pytest.raises(rq.RefquantError, match="FX would leave its layer in floating point"):
            flow(ao.default_qconfig._replace(**{role: given}))


def test_the_eager_flow_observes_for_a_float_format_but_does_not_convert():
    """`convert` would take the format's scale for that of quint8."""
    model = network().eval()
    model[4].qconfig = ao.QConfig(rqt.MinMaxObserver.with_args(dtype="e4m3"), ao.default_weight_observer)
    prepared = calibrated(ao.prepare(model))
    amax = max(model(x).abs().max() for x in BATCHES)
    assert prepared[4].activation_post_process.calculate_qparams()[0] == amax / 448
    with pytest.raises(rq.RefquantError, match="dtype 'e4m3', so convert cannot"):
        ao.convert(prepared)

"""`TensorQuantizer` as a Module: its numbers, its training and its state (§5.15, §5.16)."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import refquant as rq
import refquant.torch as rqt
from refquant.torch.tensors import to_array
from tests.helpers import assert_same_bits

X = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
SETTINGS = [
    {},
    {"axis": 0, "scale_amax": 0.7},
    {"axis": (0, 1), "num_bits": 3},
    {"num_bits": (4, 3)},
    {"fake_quant": False},
    {"learn_amax": True},
    {"recipe": "nvfp4"},
]


def quantizer(**settings):
    return rqt.TensorQuantizer(rqt.QuantDescriptor(**settings))


def calibrated(target, x, *arguments):
    target.enable_calib()
    target(x)
    target.disable_calib()
    target.load_calib_amax(*arguments)
    return target


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_and_gradients_are_the_cores(settings, dtype):
    desc, x, grad = rqt.QuantDescriptor(**settings), X.to(dtype, copy=True), X.flip(0).to(dtype)
    module, core = rqt.TensorQuantizer(desc), rq.TensorQuantizer(desc)
    for each in (module, core):
        each.pre_quant_scale = torch.linspace(0.5, 1.5, 32)
        calibrated(each, x / 2)
    y = module(x.requires_grad_())
    y.backward(grad)
    wanted = core.backward(x, grad)
    assert_same_bits(to_array(y), core(x))
    assert_same_bits(to_array(x.grad), wanted.x)
    assert 0 < x.grad.count_nonzero() < x.numel() or settings.get("axis") == (0, 1)
    if desc.learn_amax:
        assert [bound.grad.item() for bound in module.parameters()] == [wanted.clip_min, wanted.clip_max]
    if not desc.fake_quant:
        assert_same_bits(to_array(module.scale), core.scale)


def test_a_gradient_is_that_of_the_call_whatever_changes_later():
    target, x = quantizer(amax=1), torch.tensor([0.5, 2], requires_grad=True)
    y = target(x)
    target.amax.fill_(4)
    target.disable()
    y.sum().backward()
    assert x.grad.tolist() == [1, 0] and target(x) is x
    target.enable()
    assert target(torch.tensor(9.0)) == 4


def test_a_learnt_amax_trains_until_it_is_frozen():
    target = quantizer(learn_amax=True)
    optimizer = torch.optim.SGD(target.parameters(), lr=3)
    calibrated(target, X / 8).init_learn_amax()
    assert target.clip.clip_value_max == X.abs().max() / 8 == -target.clip.clip_value_min
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(target(X), X.clamp(-1, 1)).backward()
        optimizer.step()
    assert [round(bound.item(), 2) for bound in target.parameters()] == [-1, 1]
    target.disable_clip()
    assert not target(X).requires_grad
    target.enable_clip()
    assert target(X).requires_grad


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_state_loads_into_a_fresh_model_and_survives_copies(settings):
    model, fresh = (torch.nn.Sequential(quantizer(**settings)) for _ in range(2))
    model[0].pre_quant_scale = torch.linspace(0.5, 1.5, 32)
    calibrated(model[0], X / 3)
    if "learn_amax" in settings:
        model[0].init_learn_amax()
    wanted = model(X)
    assert not torch.equal(fresh(X), wanted)
    fresh.load_state_dict(saved(model.state_dict()))
    copies = [
        fresh,
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        saved(model, weights_only=False),
    ]
    copies += [copy.deepcopy(model).half(), copy.deepcopy(model).to("cpu", torch.bfloat16).double()]
    calibrated(model[0], X * 9)
    for each in copies:
        assert_same_bits(to_array(each(X)), to_array(wanted))
        assert {value.dtype for value in each.state_dict().values()} == {torch.float32}
    assert torch.equal(copies[1][0].calibrator.compute_amax(), fresh[0].amax)


def test_upstreams_keys_load_in_any_float_type_and_are_not_shared():
    state = {
        "_amax": torch.tensor([[2.0], [3.0]]).half(),
        "_pre_quant_scale": torch.tensor([4.0]),
        "clip.clip_value_min": torch.tensor([-5.0]),
        "clip.clip_value_max": torch.tensor(6.0),
    }
    target = quantizer(amax=1, learn_amax=True)
    target.load_state_dict(state)
    state["_pre_quant_scale"].zero_()
    assert list(target.state_dict()) == list(state) and target.amax.dtype == torch.float32
    assert [each.tolist() for each in target.state_dict().values()] == [[[2], [3]], [4], -5, 6]


def test_the_first_stored_version_loads_and_a_later_one_is_refused():
    with np.load(Path(__file__).parents[1] / "data/observers/version1/quantizer.npz") as file:
        state = {key: torch.from_numpy(value) for key, value in file.items()}
    target = quantizer(learn_amax="clip.clip_value_min" in state)
    target.load_state_dict(state)
    later = target.state_dict()
    assert later.keys() == state.keys() and all(torch.equal(later[key], state[key]) for key in state)
    later._metadata[""]["version"] = 2
    with pytest.raises(rq.RefquantError, match="has version 2"):
        target.load_state_dict(later)


def test_a_state_that_does_not_fit_is_named_and_changes_nothing():
    model = torch.nn.ModuleDict({"first": quantizer(amax=2)})
    with pytest.raises(rq.RefquantError, match="state of first does not fit: amax must not be negative"):
        model.load_state_dict(
            {"first._amax": torch.tensor(-1.0), "first._pre_quant_scale": torch.tensor(3.0)}
        )
    with pytest.raises(RuntimeError, match=r'Missing key.*"first._amax"'):
        model.load_state_dict({})
    assert (model["first"].amax, model["first"].pre_quant_scale) == (2, None)


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_on_the_meta_device_prints_and_loads(assign):
    target = quantizer(amax=2).to("meta")
    assert target.amax.is_meta and "num_bits=8" in repr(target)
    with pytest.raises(rq.RefquantError, match="_amax is on the device meta"):
        target(X)
    target = target if assign else target.to_empty(device="cpu")
    target.load_state_dict({"_amax": torch.tensor(127.0)}, assign=assign)
    assert torch.equal(target(X), X.round()) and "amax=127" in repr(target)


def test_calibrating_in_inference_mode_does_not_bar_later_changes():
    with torch.inference_mode():
        target = calibrated(quantizer(), torch.tensor([-254.0]))
    assert target.amax.mul_(2) == 508 and target.step_size == 4


def test_a_quantizer_that_was_never_calibrated_is_named():
    target = quantizer(name="layer3")
    with pytest.raises(rq.RefquantError, match="'layer3': Calibrator returned None"):
        target.load_calib_amax()
    assert torch.equal(target(X), rqt.fake_tensor_quant(X, X.abs().max()))
    target.load_calib_amax(strict=False)
    with pytest.raises(rq.RefquantError, match="'layer3' has NaN for an amax: it was never calibrated"):
        target(X)
    target.disable_quant()
    assert calibrated(target, X).amax == X.abs().max()


def test_settings_and_the_calibrator_can_be_replaced():
    target = quantizer(amax=3)
    target.num_bits, target.unsigned = 2, True
    assert target(torch.tensor([0.4, 1.6, 9])).tolist() == [0, 2, 3]
    assert isinstance(target._calibrator, rqt.MaxCalibrator)
    target._calibrator = rqt.HistogramCalibrator(num_bins=4)
    assert calibrated(target, torch.tensor([0.1, 0.3, 0.6, 1]), "percentile").amax == 0.75


def test_an_assignment_to_upstreams_names_counts_or_raises():
    target = quantizer(amax=3)
    target._num_bits, target._narrow_range = 3, True
    assert target(torch.tensor([-9, 1.6])).tolist() == [-3, 2]
    target._num_bits, target._unsigned = 2, True
    assert target(torch.tensor([0.4, 1.6, 9])).tolist() == [0, 2, 3]
    for name in ("axis", "fake_quant", "learn_amax", "scale_amax"):
        for attribute in (name, f"_{name}"):
            with pytest.raises(rq.RefquantError, match=f"{name} cannot be changed"):
                setattr(target, attribute, 0)
            assert getattr(target, attribute) == getattr(rqt.QuantDescriptor(), name)


def test_real_mode_with_a_recipe_is_refused():
    with pytest.raises(rq.RefquantError, match="'mxfp4' needs fake_quant=True"):
        quantizer(recipe="mxfp4", fake_quant=False)


def results(call, module, x):
    """The output, and the gradients of the input and of any bounds."""
    y, wanted = call(x), [x, *(bound for bound in module.parameters() if bound.requires_grad)]
    return y, *torch.autograd.grad(y, wanted, X.flip(0).to(x.dtype), allow_unused=True)


def assert_compiles_alike(compiled, module, x):
    for found, wanted in zip(results(compiled, module, x), results(module, module, x), strict=True):
        assert (found is None) == (wanted is None)
        if wanted is not None:
            assert_same_bits(to_array(found), to_array(wanted))


@pytest.mark.parametrize(
    "settings", [SETTINGS[2], {"recipe": "nvfp4"}, {"num_bits": (4, 3), "learn_amax": True}], ids=str
)
def test_a_whole_graph_has_the_same_bits(settings):
    torch.compiler.reset()
    module, x = quantizer(**settings), X.bfloat16().T.contiguous().T.requires_grad_()
    module.pre_quant_scale = torch.linspace(0.5, 1.5, 32)
    assert_compiles_alike(torch.compile(module, fullgraph=True, backend="aot_eager"), module, x)


def test_a_compiled_quantizer_follows_its_state_and_settings():
    torch.compiler.reset()
    module, x = quantizer(amax=1, learn_amax=True), X.clone().requires_grad_()
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    for change in (
        lambda: None,
        lambda: (setattr(module, "amax", 0.5), module.init_learn_amax()),
        lambda: setattr(module, "num_bits", 3),
        lambda: setattr(module, "num_bits", 2),
        module.disable_clip,
        module.disable_quant,
    ):
        change()
        assert_compiles_alike(compiled, module, x)


def test_an_exported_quantizer_quantizes_new_input():
    module = quantizer(axis=0)
    assert torch.equal(torch.export.export(module, (X,)).module()(X * 3), module(X * 3))


def test_calibration_inside_a_compiled_function_is_the_cores():
    def step(target):
        target(X)
        target.load_calib_amax("percentile", percentile=90)
        target.amax = target.amax / 3
        return target.step_size, target.calibrator.compute_amax("percentile")

    torch.compiler.reset()
    first, second = (quantizer(calib_method="histogram") for _ in range(2))
    first.enable_calib(), second.enable_calib()
    assert torch.compile(step, backend="eager")(first) == step(second)

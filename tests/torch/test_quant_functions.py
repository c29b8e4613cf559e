"""pytorch-quantization's functions and `Clip` on tensors (§5.13, §5.14, §5.16, §5.21)."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import refquant as rq
import refquant.torch as rqt
from refquant.torch.tensors import to_array
from tests.helpers import assert_same_bits
from tests.observers.test_recorded import cases

FUNCTIONS = {
    "tensor_quant": lambda x: rqt.tensor_quant(x, 1)[0],
    "fake_tensor_quant": lambda x: rqt.fake_tensor_quant(x, 1),
    "fake_affine_tensor_quant": lambda x: rqt.fake_affine_tensor_quant(x, -1, 1),
    "scaled_e4m3": lambda x: rqt.scaled_e4m3(x, 1),
    "TensorQuantizer": lambda x: rqt.TensorQuantizer(rqt.QuantDescriptor(amax=1))(x),
    "Clip": lambda x: rqt.Clip(-1.01, 1.01)(x),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def run(function, case):
    x = torch.tensor(case.inputs["x"], requires_grad=True)
    y = function(x)
    y.backward(torch.tensor(case.inputs["grad_y"]))
    return {"y": to_array(y), "grad_x": to_array(x.grad)}


@cases("tensor_quant")
def test_recorded_codes(case):
    amax = torch.tensor(case.inputs["amax"])
    scale = rqt.tensor_quant(torch.tensor(case.inputs["x"]), amax, **case.params)[1]
    case.check(run(lambda x: rqt.tensor_quant(x, amax, **case.params)[0], case) | {"scale": scale.numpy()})


@cases("fake_tensor_quant")
def test_recorded_values(case):
    case.check(
        run(lambda x: rqt.fake_tensor_quant(x, torch.tensor(case.inputs["amax"]), **case.params), case)
    )


@cases("scaled_e4m3")
def test_recorded_fp8(case):
    case.check(run(lambda x: rqt.scaled_e4m3(x, torch.tensor(case.inputs["amax"])), case))


@each_function
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_the_dtype_stays_and_gradients_stop_beyond_amax(function, dtype):
    x = torch.tensor([[-1.5, 1, 0.3], [-1, 2, 0]], dtype=dtype, requires_grad=True)
    y = function(x.T)
    assert (y.dtype, y.shape) == (dtype, (3, 2))
    y.mul_(3).sum().backward()  # a layer that works in place may follow
    assert x.grad.tolist() == [[0, 3, 3], [3, 0, 3]]


@each_function
def test_scalars_and_empty_tensors(function):
    scalar, empty = torch.tensor(0.5, requires_grad=True), torch.empty(0, 3, requires_grad=True)
    for x in (scalar, empty):
        assert function(x).shape == x.shape
        function(x).sum().backward()
    assert (scalar.grad, empty.grad.shape) == (1, (0, 3))


@each_function
@pytest.mark.parametrize(
    ("x", "cause"), [(torch.ones(2, dtype=torch.int8), "torch.int8"), (torch.ones(2, device="meta"), "meta")]
)
def test_other_dtypes_and_devices_are_refused(function, x, cause):
    with pytest.raises(rq.RefquantError, match=cause):
        function(x)


def test_fp8_without_an_amax_is_the_cast():
    x = torch.linspace(-440, 440, 999) * torch.logspace(-6, 0, 999)
    x = x[x.abs() > 2**-24]
    assert_same_bits(rqt.scaled_e4m3(x).numpy(), x.to(torch.float8_e4m3fn).float().numpy())
    with pytest.raises(rq.RefquantError, match=r"not \(5, 2\)"):
        rqt.scaled_e4m3(x, None, 5, 2)


def test_the_affine_range_need_not_be_symmetric():
    x = torch.tensor([-9, -0.75, 0.25, 0.3], requires_grad=True)
    y = rqt.fake_affine_tensor_quant(x, torch.tensor(-1.25), torch.tensor(0.25), 2)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([-1, -1, 0, 0.5], [0, 1, 1, 0])


def test_only_a_learnt_bound_trains_and_is_saved():
    clip, x = (
        rqt.Clip(torch.tensor(-1.0), 2, learn_max=True),
        torch.tensor([-3.0, 0, 2, 5], requires_grad=True),
    )
    y = clip(x)
    y.backward(torch.tensor([1.0, 2, 4, 8]))
    assert (y.tolist(), x.grad.tolist()) == ([-1, 0, 2, 2], [0, 2, 0, 0])
    assert (clip.clip_value_min.grad, clip.clip_value_max.grad) == (None, 12)
    assert list(clip.state_dict()) == ["clip_value_max"]
    with pytest.raises(rq.RefquantError, match="clip_value_min must be scalar"):
        rqt.Clip(torch.tensor(0.0), 1, learn_min=True)


def test_a_fixed_bound_survives_the_meta_device():
    clip = rqt.Clip(-1, 0, learn_max=True).to("meta").to_empty(device="cpu")
    clip.load_state_dict({"clip_value_max": torch.tensor(2.0)})
    assert clip(torch.tensor([-3.0, 0.5, 3])).tolist() == [-1, 0.5, 2]


@each_function
def test_a_second_derivative_is_refused_and_not_taken_for_zero(function):
    x = torch.tensor([0.5, 3], requires_grad=True)
    y = function(x)
    (first,) = torch.autograd.grad((y * y + x * x).sum(), x, create_graph=True)
    assert first.tolist() == [2 * y[0] + 1, 6]
    with pytest.raises(rq.RefquantError, match="no second derivatives"):
        torch.autograd.grad(first.sum(), x)


@each_function
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_trace_is_refused_as_it_would_hold_one_result(function):
    for trace in (torch.jit.trace, lambda traced, x: make_fx(traced)(x)):
        with pytest.raises(rq.RefquantError, match="cannot be traced"):
            trace(function, torch.ones(2))


def test_torch_compile_leaves_the_core_alone():
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    def model(x):
        return torch.cos(rqt.scaled_e4m3(quantizer(torch.sin(x)), 0.9))

    quantizer = rqt.TensorQuantizer(rqt.QuantDescriptor(4, axis=0))
    x = torch.linspace(-2, 2, 12).reshape(3, 4).requires_grad_()
    compiled, eager = torch.compile(model, backend=backend)(x), model(x)
    assert graphs == [[torch.sin, torch.ops.refquant.tensor_quantizer.default], [torch.cos]]
    assert torch.equal(compiled, eager)
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (compiled, eager)))

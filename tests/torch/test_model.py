"""quantize_model: each layer computes on the reference's values, and what cannot is refused by name."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

import refquant as rq
from refquant import RefquantError
from refquant.torch import calibrate, quantize_model
from tests.torch.reference import fake, no_compiler, normal, same  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_compiler")

X = normal(2, 5, 32)
W4A4 = {"weights": "nvfp4", "activations": "nvfp4"}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(32, 48), nn.ReLU(inplace=True), nn.Linear(48, 32))


def linear(layer, x, weights="nvfp4", activations="nvfp4", **options):
    rows = fake(x.flatten(0, -2), activations, **options).view(x.shape)
    return functional.linear(rows, fake(layer.weight, weights), layer.bias)


@pytest.mark.parametrize(
    ("weights", "activations"),
    [
        ("nvfp4", "nvfp4"),
        ("uint4_g128", None),
        (None, "fp8_row"),
        ("nvfp4_2d",) * 2,
        ("nvfp4@te-2.20-rht",) * 2,
    ],
)
def test_a_bare_linear(weights, activations):
    layer = nn.Linear(32, 24)
    assert quantize_model(layer, weights=weights, activations=activations) is layer
    same(layer(X), linear(layer, X, weights, activations))
    assert (layer(input=X[0, 0]).shape, layer(X[:0]).shape) == ((24,), (0, 5, 24))
    assert isinstance(layer, nn.Linear) and repr(weights or activations) in repr(layer)


def test_transformers_conv1d_is_a_linear_with_its_weight_transposed():
    layer = type("Conv1D", (nn.Module,), {"__module__": "transformers.pytorch_utils"})()
    layer.nx, layer.weight, layer.bias = 32, nn.Parameter(normal(32, 24)), nn.Parameter(normal(24))
    expected = functional.linear(fake(X, "nvfp4"), fake(layer.weight.T, "nvfp4"), layer.bias)
    same(quantize_model(layer, **W4A4)(X), expected)


def convolved(layer, x, weight, **options):
    return torch.func.functional_call(layer, {"weight": weight}, x, options)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_convolutions_blocks_run_along_each_groups_input_channels(transposed, rank, groups):
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    layer = kind(
        40, 6, 2, stride=2, padding=1, groups=groups, padding_mode="zeros" if transposed else "reflect"
    )
    x, options = normal(2, 40, *[3] * rank), {"output_size": [5] * rank} if transposed else {}

    def by_groups(tensor, axis, count):
        return torch.cat([fake(part, "mxfp4", axis=axis) for part in tensor.chunk(count, axis)], axis)

    weight = by_groups(layer.weight, 0, groups) if transposed else by_groups(layer.weight, 1, 1)
    expected = [convolved(layer, by_groups(x, 1, groups)[n], weight, **options) for n in (slice(None), 0)]
    quantize_model(layer, weights="mxfp4", activations="mxfp4")
    same(layer(x, **options), expected[0])
    same(layer(x[0], **options), expected[1])
    assert layer(x, **options).is_contiguous()


@pytest.mark.parametrize("recipe", ["int8_row", "fp8_tensor", "nvfp4_2d"])
def test_a_convolutions_rows_are_output_channels_and_samples(recipe):
    layer, x = nn.Conv2d(20, 20, 2), normal(2, 20, 3, 3)
    if recipe == "nvfp4_2d":
        weight = fake(layer.weight, recipe, block=(16, 16, 1, 1))
        pixels = fake(x.permute(0, 2, 3, 1).reshape(-1, 20), recipe).view(2, 3, 3, 20).permute(0, 3, 1, 2)
    else:
        weight, pixels = (fake(t.flatten(1), recipe).view(t.shape) for t in (layer.weight, x))
    expected = convolved(layer, pixels.contiguous(), weight)
    same(quantize_model(layer, weights=recipe, activations=recipe)(x), expected)


@pytest.mark.parametrize("options", [{"batch_first": True}, {"kdim": 16, "vdim": 16, "add_bias_kv": True}])
def test_attention_has_four_quantized_projections(options):
    """The expected value is torch's own attention on quantized operands, up to the order of its sums."""
    layer = nn.MultiheadAttention(32, 4, **options).eval()
    nn.init.normal_(layer.in_proj_bias)
    key, plain = normal(2, 5, layer.kdim, seed=1), copy.deepcopy(layer)
    mask = torch.zeros((2, 5) if layer.batch_first else (5, 2), dtype=torch.bool)
    mask[0, -1] = True
    with torch.no_grad():
        packed = plain.in_proj_weight
        separate = plain.q_proj_weight, plain.k_proj_weight, plain.v_proj_weight
        for weight in separate if packed is None else packed.chunk(3):
            weight.copy_(fake(weight, "nvfp4"))
        plain.out_proj.weight.copy_(torch.eye(32))
        mixed, attention = plain(fake(X, "nvfp4"), *[fake(key, "nvfp4")] * 2, key_padding_mask=mask)
        found = quantize_model(layer, **W4A4)(X, key, key, key_padding_mask=mask)
    torch.testing.assert_close(found, (linear(layer.out_proj, mixed), attention))


@pytest.mark.parametrize("exclude", [(), nn.MultiheadAttention])
def test_a_transformers_fast_path_does_not_bypass_the_layers(exclude):
    block = nn.TransformerEncoderLayer(32, 2, 32, dropout=0, batch_first=True)
    model = quantize_model(nn.TransformerEncoder(block, 1), weights="mxfp4", exclude=exclude)
    mask = torch.arange(5) >= torch.tensor([[5], [3]])
    expected = model(X, src_key_padding_mask=mask)  # there is no fast path in training
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(X, src_key_padding_mask=mask), expected)
        assert (block(X, src_key_padding_mask=mask) - expected).abs().max() > 0.01


def test_parameters_ties_sharing_hooks_and_keys_stay():
    shared, seen = nn.Linear(32, 32), []
    model = nn.Sequential(nn.Embedding(9, 32), shared, shared, nn.Linear(32, 9, bias=False))
    model[3].weight = model[0].weight
    shared.register_forward_hook(lambda *_: seen.append(1))
    parameters, state, tokens = (
        list(model.parameters()),
        copy.deepcopy(model.state_dict()),
        torch.arange(9)[None],
    )
    quantize_model(model, **W4A4, exclude="0*")
    same(model(tokens), linear(model[3], linear(shared, linear(shared, model[0](tokens)))))
    assert len(seen) == 2 and list(map(id, model.parameters())) == list(map(id, parameters))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_a_changed_weight_counts_at_once():
    layer = quantize_model(nn.Linear(32, 8), **W4A4).eval()
    layer(X)
    layer.weight.data.mul_(1.3)
    same(layer(X), linear(layer, X))


class Initialised(nn.Linear):
    def reset_parameters(self):
        nn.init.orthogonal_(self.weight)
        nn.init.ones_(self.bias)


def test_subclasses_copy_and_pickle():
    model = quantize_model(nn.Sequential(Initialised(32, 8)), **W4A4, static=True)
    calibrate(model, [X / 2])
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert isinstance(other[0], Initialised) and other[0].weight is not model[0].weight
        same(other(X), linear(model[0], X, amax=X.abs().max() / 2))


def test_a_parametrized_or_pruned_weight_is_quantized_last():
    normed, pruned = parametrizations.weight_norm(nn.Linear(32, 8)), nn.Linear(32, 8)
    prune.l1_unstructured(pruned, "weight", 0.5)
    quantize_model(nn.ModuleList([normed, pruned]), **W4A4)
    same(pruned(X), linear(pruned, X))
    expected = linear(normed, X)
    same(copy.deepcopy(normed)(X), expected)
    same(parametrize.remove_parametrizations(normed, "weight")(X), expected)


@pytest.mark.parametrize("exclude", ["b", ["b.0"], ("*.0",), ["alias"], nn.Sequential])
def test_exclude(exclude):
    inner = nn.Linear(32, 8)
    model = nn.ModuleDict({"a": nn.Linear(32, 8), "b": nn.Sequential(inner), "alias": inner})
    quantize_model(model, **W4A4, exclude=exclude)
    same(model.a(X), linear(model.a, X))
    same(model.b(X), linear(inner, X, None, None))
    quantize_model(model, weights="mxfp4", exclude=model.a)
    same(model.b(X), linear(inner, X, "mxfp4", None))


@pytest.mark.parametrize("options", [{}, {"accumulator": "b200"}, {"static": True}])
def test_one_training_step_lowers_the_loss(options):
    model = quantize_model(mlp(), **W4A4, **options)
    if "static" in options:
        calibrate(model, [X])
    before = functional.mse_loss(model(X), X)
    before.backward()
    assert all(parameter.grad.abs().max() > 0 for parameter in model.parameters())
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert functional.mse_loss(model(X), X) < 0.95 * before


@pytest.mark.parametrize("accumulator", [None, "b200"])
def test_gradients_are_those_of_the_quantized_operands(accumulator):
    layer, x = (
        quantize_model(nn.Linear(32, 8), **W4A4, accumulator=accumulator),
        X[0].clone().requires_grad_(),
    )
    upstream = torch.eye(5, 8)  # each sum then has one term
    layer(x).backward(upstream)
    assert torch.equal(x.grad, upstream @ fake(layer.weight, "nvfp4"))
    assert torch.equal(layer.weight.grad, upstream.T @ fake(x, "nvfp4"))
    assert torch.equal(layer.bias.grad, upstream.sum(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("weights", "activations", "unit"),
    [
        ("nvfp4", "nvfp4", "b200"),
        ("fp8_row", "fp8_row", "h100"),
        ("uint4_g128", None, "a100"),
        (None, None, "a100"),
    ],
)
def test_an_accumulator_gives_the_bits_of_matmul(weights, activations, unit, dtype):
    layer, x = nn.Linear(32, 8, dtype=dtype), X.to(dtype).flatten(0, 1)
    operand = rq.quantize if activations else fake
    expected = rq.matmul(
        operand(x, activations), operand(layer.weight, weights), unit, addend=layer.bias.float()
    )
    quantize_model(layer, weights=weights, activations=activations, accumulator=unit)
    for recording in (True, False):
        with torch.set_grad_enabled(recording):
            same(layer(X.to(dtype)), torch.from_numpy(expected).to(dtype).view(2, 5, 8))


def test_autocast():
    layer, on_unit = quantize_model(nn.Linear(32, 8), **W4A4), nn.Linear(32, 8, bias=False)
    with torch.autocast("cpu", torch.bfloat16):
        same(layer(X), linear(layer, X))
        result = quantize_model(on_unit, accumulator="h100")(X[0])
    same(result, torch.from_numpy(rq.matmul(X[0].bfloat16(), on_unit.weight.bfloat16(), "h100")).bfloat16())
    result.sum().backward()
    assert on_unit.weight.grad.dtype == torch.float32


def test_a_model_compiles_whole_and_follows_its_calibration():
    model = nn.Sequential(nn.Conv1d(5, 4, 1), nn.Linear(32, 16), nn.Linear(16, 8))
    quantize_model(model[:2], weights="mxfp4", activations="fp8_tensor", static=True)
    quantize_model(model[2], **W4A4, accumulator="b200", static=True)
    torch.compiler.reset()
    function = torch.compile(model, fullgraph=True, backend="aot_eager")
    for batch in (X, X / 4):
        calibrate(function, [batch])
        results = [run(X) for run in (function, model)]
        same(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), model.parameters()) for y in results))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "recipe", ["nvfp4", "nvfp4@compressed-tensors-0.21", "nvfp4@te-2.20-rht", "fp8_tensor", "uint8_tensor"]
)
def test_static_scales_are_those_of_all_the_batches_together(recipe, dtype):
    layer, x = nn.Linear(32, 8, dtype=dtype), X.to(dtype)
    quantize_model(layer, weights=recipe, activations=recipe, static=True)
    calibrate(layer, iter([x[0], (x[1, :2],), {"input": x[1, 2:]}, [x[:0]]]))
    q = rq.quantize(x.flatten(0, 1), recipe)
    fixed = {"amax": q.amax} if q.recipe.block else {"scales": q.scales, "zero_points": q.zero_points}
    same(layer(3 * x), linear(layer, 3 * x, recipe, recipe, **fixed))


def test_calibration_sees_the_float_model_in_eval_mode():
    model = quantize_model(
        nn.Sequential(nn.Linear(32, 16), nn.Dropout(), nn.Linear(16, 8)), **W4A4, static=True
    )
    model[0].eval()
    hidden, state = linear(model[0], X, None, None), calibrate(model, [X]).state_dict()
    assert (state["2.quantizer.input_min"], state["2.quantizer.input_max"]) == (hidden.min(), hidden.max())
    assert [module.training for module in model] == [False, True, True]


def test_calibration_gives_modes_back_through_train():
    class Merging(nn.Sequential):
        """As a LoRA layer does, it changes more than the flag."""

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    shared = nn.Dropout()
    model = nn.Sequential(Merging(nn.Linear(32, 32), shared), Merging(shared), Merging().eval())
    shared.eval()
    calibrate(quantize_model(model, **W4A4, static=True), [X])
    assert [part.merged for part in model] == [False, False, True]
    assert [part.training for part in (*model, shared)] == [True, True, False, False]


@pytest.mark.parametrize("outlier", [10, 3e4, 3.4e38])
@pytest.mark.parametrize(("percentile", "count"), [(0, 1), (50, 1600), (99, 3168), (100, 3200)])
def test_a_percentile_is_rounded_up_to_bfloat16_however_large_an_outlier(outlier, percentile, count):
    x = torch.linspace(-0.3, 1, 3200)
    x[-1] = outlier
    exact = x.abs().sort().values[count - 1]
    cut = exact.bfloat16()
    cut = cut if cut.float() >= exact else cut.nextafter(cut.new_tensor(torch.inf))
    layer = quantize_model(nn.Linear(32, 8), activations="uint8_tensor", static=True)
    state = calibrate(layer, x.view(2, 50, 32).unbind(), percentile=percentile).state_dict()
    same(state["quantizer.input_min"], x.min().maximum(-cut.float()))
    same(state["quantizer.input_max"], x.max().minimum(cut.float()))


def test_the_state_loads_into_a_fresh_model_and_survives_a_cast():
    plain, file = mlp(), io.BytesIO()
    model, fresh = (quantize_model(mlp(), **W4A4, static=True) for _ in range(2))
    model.load_state_dict(plain.state_dict())
    with pytest.raises(
        RefquantError, match=r"layer '0' \(Linear\) has static scales and was never calibrated"
    ):
        model(X)
    torch.save(calibrate(model, [X]).state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    same(fresh(2 * X), model(2 * X))
    same(fresh.bfloat16().state_dict()["0.quantizer.input_max"], X.max())
    with pytest.raises(RuntimeError, match=r"Unexpected key.*0\.quantizer\.input_min"):
        quantize_model(plain, **W4A4).load_state_dict(model.state_dict())


def stored(low=-1.5, high=0.5):
    """Version 1 of the state."""
    ends = {"quantizer.input_min": low, "quantizer.input_max": high}
    return {"weight": torch.eye(32)} | {
        key: torch.tensor(end) for key, end in ends.items() if end is not None
    }


def test_a_range_reads_as_its_keys_and_an_assignment_is_not_ignored():
    layer = calibrate(quantize_model(nn.Linear(32, 8), **W4A4, static=True), [X])
    assert (layer.quantizer.input_min, layer.quantizer.input_max) == (X.min(), X.max())
    with pytest.raises(RefquantError, match=r"input_max of the model .* load_state_dict"):
        layer.quantizer.input_max = 1.0
    with pytest.raises(RefquantError, match="input_min"):
        torch.func.functional_call(layer, layer.state_dict(), X)


def test_a_stored_range_opens_and_a_bad_one_changes_nothing():
    layer = quantize_model(nn.Linear(32, 32, bias=False), activations="nvfp4", static=True)
    layer.load_state_dict(stored())
    later = layer.state_dict()
    later._metadata["quantizer"]["version"] = 2
    for state, cause in (
        (stored(high=None), "one of them is missing"),
        (stored(low=1.0), "1.0 to 0.5 is no finite range"),
        (stored(high=torch.nan), "no finite range"),
        (stored(high=[1.0, 2.0]), "must be one number"),
        (later, "version 2"),
    ):
        with pytest.raises(RuntimeError, match=rf"quantizer\.input_max: .*{cause}"):
            layer.load_state_dict(state)
    assert torch.equal(layer(X), fake(X, "nvfp4", amax=1.5))


@pytest.mark.parametrize(
    ("batches", "cause"),
    [
        ([], "batches is empty"),
        (X, "not a Tensor"),
        ([2 * X, X / 0], r"input of layer '0' \(Linear\) holds a NaN or an infinity"),
        ([2 * X, X[..., :3]], r"layer '0' \(Linear\) takes rows of 32"),
    ],
)
def test_a_calibration_that_fails_changes_nothing(batches, cause):
    model = calibrate(quantize_model(mlp(), **W4A4, static=True), [X])
    expected = model(2 * X)
    with pytest.raises(RefquantError, match=cause):
        calibrate(model, batches)
    same(model(2 * X), expected)
    assert model.training


def test_calibration_names_what_it_could_not_do():
    with pytest.raises(RefquantError, match="pass static=True"):
        calibrate(quantize_model(mlp(), **W4A4), [X])
    model = nn.Linear(32, 8)
    model.spare = nn.Linear(32, 8)
    with pytest.warns(UserWarning, match="no batch reached.*'spare'"):
        calibrate(quantize_model(model, **W4A4, static=True), [X])
    with pytest.raises(RefquantError, match=r"'spare'.*never calibrated"):
        model.spare(X)
    for x, percentile in ((0 * X, None), (X.relu(), 25)):
        with pytest.warns(UserWarning, match="the range is zero.*'spare'"):
            calibrate(model.spare, [x], percentile=percentile)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.positions = nn.Parameter(torch.ones(2, 8, 8)), nn.Parameter(torch.ones(1, 8, 8))


class Bypassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.called, self.read = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.helper(x * self.called.weight)

    def helper(self, x):
        return [self.called(row) @ self.read.weight.T + self.read.bias for row in x]


def wrapped():
    layer = nn.Linear(8, 8)
    layer.forward = lambda x: x
    return layer


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Doubled(8, 8), "forward of its own"),
        (wrapped, "forward of its own"),
        (lambda: nn.LSTM(8, 8), r"'last\.weight_ih_l0' of shape \(32, 8\)"),
        (lambda: nn.Bilinear(8, 8, 1), r"'last\.weight'"),
        (Experts, r"'last\.up'"),
        (Bypassing, "takes the weight of 'read', and never calls"),
        (lambda: nn.LinearCrossEntropyLoss(8, 8), "takes the weight of 'linear'"),
        (lambda: nn.LazyLinear(8), "lazy"),
        (lambda: nn.Linear(8, 8, device="meta"), "device meta"),
        (lambda: nn.Conv1d(8, 8, 1, dtype=torch.complex64), "not torch.complex64"),
        (lambda: quantize_model(nn.Linear(8, 8), weights="mxfp4"), "quantized already"),
    ],
)
def test_what_is_not_supported_is_named_and_nothing_changes(make, cause):
    model = nn.ModuleDict({"first": parametrizations.spectral_norm(nn.Linear(32, 8)), "last": make()})
    before, state = repr(model), copy.deepcopy(model.first.state_dict())
    with pytest.raises(RefquantError, match=f"cannot quantize layer 'last' .*{cause}"):
        quantize_model(model, **W4A4)
    assert repr(model) == before
    torch.testing.assert_close(model.first.state_dict(), state, rtol=0, atol=0)
    quantize_model(model, **W4A4, exclude="last").eval()
    same(model.first(X), linear(model.first, X))


def test_a_parameter_or_a_bypassed_layer_can_be_excluded_alone():
    model = quantize_model(nn.Sequential(Experts(), Bypassing()), **W4A4, exclude=["0.up", "1.read"])
    same(model[1].called(X[..., :8]), linear(model[1].called, X[..., :8]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "nothing to do"),
        ({"weights": "nvfp5"}, "weights: unknown recipe 'nvfp5'"),
        (W4A4 | {"exclude": ["head.1"]}, "'head.1', which matches nothing; did you mean 'head'"),
        (W4A4 | {"exclude": "0"}, r"did you mean '\*\.0'"),
        (W4A4 | {"exclude": [nn.Conv3d]}, "matches nothing"),
        (W4A4 | {"exclude": [3]}, "exclude takes names"),
        (W4A4 | {"exclude": "head.weight"}, "name the layer itself"),
        (W4A4 | {"exclude": "*"}, "no Linear or convolution layer"),
        (W4A4 | {"accumulator": "h100"}, r"'head' \(Linear\): accumulator 'h100' does not take e2m1"),
        ({"accumulator": "v100"}, "does not take float32"),
        (W4A4 | {"accumulator": "b200", "exclude": "head"}, "accumulator has no use"),
        ({"weights": "nvfp4@te-2.20-rht", "activations": "nvfp4"}, "same transform"),
        ({"activations": "nvfp4@te-2.20-rht"}, "same transform"),
        (dict.fromkeys(W4A4, "nvfp4@te-2.20-rht"), "'head'.*do not divide a row of 8"),
        ({"weights": rq.get_recipe("mxfp4").with_cast("stochastic")}, "stochastic"),
        ({"weights": "nvfp4", "static": True}, "needs their recipe"),
        ({"activations": "mxfp4", "static": True}, "nothing to fix: recipe 'mxfp4'"),
    ],
)
def test_bad_options_change_nothing(options, cause):
    model = nn.ModuleDict({"body": nn.Sequential(nn.Conv1d(16, 8, 1)), "head": nn.Linear(8, 8)})
    before = repr(model)
    with pytest.raises(RefquantError, match=cause):
        quantize_model(model, **options)
    assert repr(model) == before


@pytest.mark.parametrize(
    "options",
    [
        {"activations": "uint8_tensor"},
        {"activations": "fp8_tensor", "weights": "fp8_row", "accumulator": "h100"},
    ],
)
def test_static_layers_take_an_empty_batch(options):
    """As an expert does to which no token was routed."""
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(32, 8))
    calibrate(quantize_model(model, static=True, **options), [torch.ones(1, 2, 32)])
    y = model(torch.ones(0, 2, 32))
    y.sum().backward()
    assert y.shape == (0, 2, 8) and not model[1].weight.grad.any()

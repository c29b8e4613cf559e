"""The functions on tensors give the reference's bits, eagerly and compiled, and have the right gradients."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import refquant as rq
import refquant.torch as rt
from refquant import RefquantError
from refquant.accumulators.catalog import accumulators
from refquant.recipes.catalog import catalog
from refquant.torch.calls import recipe_of, recipe_text, record_text, unit_of
from refquant_backends.native import NativeBackend
from tests.torch.reference import fake, no_compiler, normal, same  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_compiler")

X = normal(4, 64)
NOISE = torch.arange(256).reshape(4, 64)
OPTIONS = [
    ("nvfp4", {}),
    ("nvfp4", {"amax": 1.5}),
    ("nvfp4", {"amax": torch.tensor(1.5), "dtype": torch.bfloat16}),
    ("nvfp4", {"global_scale": np.float32(0.001), "dtype": "float16"}),
    ("nvfp4@te-2.20-row", {"amax": [[1.0], [2.0], [3.0], [0.1]]}),
    ("nvfp4@te-2.20-rht", {"amax": 2}),
    ("mxfp4", {"axis": 0, "block": 2, "rounding": "toward_zero"}),
    ("mxfp4", {"scales": torch.full((4, 2), 125, dtype=torch.uint8).view(torch.float8_e8m0fnu)}),
    ("mxfp4", {"rounding": "stochastic", "random_bits": NOISE, "random_width": 8}),
    ("fp8_row", {"block": "tensor"}),
    ("fp8_row", {"block": (2, 8)}),
    ("uint8_tensor", {"scales": [[0.01]], "zero_points": [[100]]}),
    (rq.get_recipe("mxfp4").replace(element="e3m2"), {}),
]


def compiled(function, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend)


def gradient(function, x, upstream=None):
    x = x.clone().requires_grad_()
    result = function(x)
    result.backward(torch.ones_like(result) if upstream is None else upstream)
    return x.grad


@pytest.mark.parametrize(("recipe", "options"), OPTIONS)
def test_every_option_reaches_the_core(recipe, options):
    same(rt.fake_quantize(X, recipe, **options), fake(X, recipe, **options))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("shape", [(3, 40), (0, 40)])
def test_the_result_has_the_inputs_dtype(dtype, shape):
    x = normal(*shape[::-1], dtype=dtype).T
    same(rt.fake_quantize(x, "nvfp4"), fake(x, "nvfp4"))
    assert gradient(lambda x: rt.fake_quantize(x, "nvfp4", amax=1, dtype="float32"), x).dtype == dtype


def test_even_a_small_cpu_tensor_goes_to_native(monkeypatch):
    monkeypatch.undo()
    calls, fused = [], NativeBackend.fake_quantize
    monkeypatch.setattr(NativeBackend, "fake_quantize", lambda *given: calls.append(1) or fused(*given))
    same(rt.fake_quantize(X, "nvfp4"), fake(X, "nvfp4"))
    assert len(calls) == 1


def test_autocast_changes_no_bit():
    with torch.autocast("cpu", torch.bfloat16):
        same(rt.fake_quantize(X, "nvfp4"), fake(X, "nvfp4"))


def test_records_survive_as_text():
    assert all(recipe_of(recipe_text(recipe)) == recipe for recipe in catalog().values())
    assert all(unit_of(record_text(unit)) == unit for unit in accumulators().values())


def test_a_scale_that_follows_x_stops_no_gradient():
    x, upstream = torch.tensor([7.9, -7.9, 0.1, 0.0]), torch.tensor([1.0, 2, 3, 4])
    assert rt.fake_quantize(x, "mxfp4").tolist() == [6, -6, 0, 0]
    same(gradient(lambda x: rt.fake_quantize(x, "mxfp4"), x, upstream), upstream)


@pytest.mark.parametrize(
    ("recipe", "options", "x", "passes"),
    [
        ("nvfp4", {"amax": 2}, [2, -2, 2.001, -3, 1e-9], [1, 1, 0, 0, 1]),
        ("nvfp4@te-2.20-row", {"amax": [[1], [2]]}, [[1, 1.5], [1.5, 3]], [[1, 0], [1, 0]]),
        ("nvfp4", {"global_scale": 1, "block": 1}, [7 * 448, -7.1 * 448, 1e-9], [1, 0, 1]),
        ("mxfp4", {"scales": [127, 128], "block": 2}, [7, -7.1, 14], [1, 0, 1]),
        ("mxfp4", {"scales": [[127], [128]], "block": 2, "axis": 0}, [[7], [8], [8]], [[1], [0], [1]]),
        ("fp8_tensor", {"scales": [0.5]}, [232, 233, -233], [1, 0, 0]),
        ("q4_0@ggml-0.21", {"scales": [-1.0]}, [8.5, 8.6, -7.5, -7.6], [1, 0, 1, 0]),
    ],
)
def test_what_a_given_value_clips_gets_no_gradient(recipe, options, x, passes):
    x = torch.tensor(x, dtype=torch.float32)
    assert gradient(lambda x: rt.fake_quantize(x, recipe, **options), x).tolist() == passes


def test_the_gradient_under_a_given_scale_is_that_of_torchs_fake_quantize():
    def ours(x):
        return rt.fake_quantize(x, "uint8_tensor", scales=[[2.0**-7]], zero_points=[[100]])

    expected = gradient(lambda x: torch.fake_quantize_per_tensor_affine(x, 2.0**-7, 100, 0, 255), X)
    assert 0 < expected.mean() < 1
    same(gradient(ours, X), expected)


def test_the_gradient_goes_back_through_a_transform():
    """Under +-, the run a, b becomes (a - b, a + b) / sqrt(2) (§3.18)."""
    recipe, x = rq.get_recipe("nvfp4").replace(transform="+-"), torch.tensor([3.0, 1.0])
    for options, expected in (({}, [11, 9]), ({"amax": 2}, [1, -1])):
        found = gradient(lambda x: rt.fake_quantize(x, recipe, **options), x, torch.tensor([1.0, 10]))  # noqa: B023
        same(found, (torch.tensor(expected, dtype=torch.float64) / 2**0.5).float())


def test_a_given_amax_is_a_constant():
    assert gradient(lambda x: rt.fake_quantize(x, "nvfp4", amax=x.abs().max()), X).eq(1).all()


def test_opcheck():
    x, ops, amax = normal(32, 2).T.requires_grad_(), torch.ops.refquant, torch.tensor(1.5)
    arguments = (x, "nvfp4", torch.float32, -1, None, amax, None, None, None, None, None, None, "auto")
    assert set(torch.library.opcheck(ops.fake_quantize, arguments).values()) == {"SUCCESS"}
    x, unit, checks = x.detach(), record_text(rq.get_accumulator("b200")), ("test_schema", "test_faketensor")
    for op, arguments in (
        (ops.clipped, (x, "fp8_row", -1, None, None, None, torch.ones(2, 1), None, "auto")),
        (ops.linear, (x, x, None, unit, "nvfp4", "nvfp4", amax)),
    ):
        assert set(torch.library.opcheck(op, arguments, test_utils=checks).values()) == {"SUCCESS"}


def test_every_option_compiles_into_one_graph():
    def each(x):
        return [rt.fake_quantize(x, recipe, **options) for recipe, options in OPTIONS]

    def total(x, function):
        return sum(result.float() * 2.0**-n for n, result in enumerate(function(x)))

    function = compiled(each)
    for result, (recipe, options) in zip(function(X.clone().requires_grad_()), OPTIONS, strict=True):
        same(result, fake(X, recipe, **options))
    torch.testing.assert_close(
        gradient(lambda x: total(x, function), X), gradient(lambda x: total(x, each), X)
    )


def test_inductor_under_autocast():
    """The graph has no kernel of inductor's own to compile, but goes through its checks of strides."""
    with torch.autocast("cpu", torch.bfloat16):
        result = compiled(lambda x: rt.fake_quantize(x, "nvfp4", axis=0), "inductor")(X.T)
    same(result, fake(X.T, "nvfp4", axis=0))


def test_a_graph_tells_recipes_of_one_name_apart():
    function = compiled(lambda x, a, b: (rt.fake_quantize(x, a), rt.fake_quantize(x, b)))
    base = rq.get_recipe("mxfp4")
    for block in (2, 4, 8):  # each dies in turn, and the next may get its address
        other = base.replace(block=block)
        for result, recipe in zip(function(X, base, other), (base, other), strict=True):
            same(result, fake(X, recipe))
        del other, recipe


def test_a_graph_follows_a_recipes_file_and_a_changing_amax_and_shape(tmp_path):
    function, path = (
        compiled(lambda x, recipe, amax: rt.fake_quantize(x, recipe, amax=amax)),
        tmp_path / "a.toml",
    )
    for block, amax in ((2, 0.1), (4, 0.7), (8, 1.3)):
        path.write_text(f"base = 'nvfp4'\nblock = {block}")
        x = normal(block, 16)
        same(function(x, path, amax), fake(x, path, amax=amax))


def test_quantize_gives_tensors_and_dequantize_takes_them():
    for recipe in ("nvfp4", "uint4_g128", "nvfp4@te-2.20-row", "int4_g128@compressed-tensors-0.21"):
        x = X.bfloat16()
        q, expected = rt.quantize(x, recipe, block=8).to("cpu"), rq.quantize(x, recipe, block=8)
        for name in ("data", "codes", "scales", "global_scale", "amax", "zero_points"):
            if getattr(expected, name) is None:
                assert getattr(q, name) is None
            else:
                same(getattr(q, name), getattr(expected, name))
        for given in (q, expected):
            same(rt.dequantize(given, dtype=torch.bfloat16), fake(x, recipe, block=8))


def test_compiling_does_not_trace_the_cores_numpy():
    def function(x):
        q = rt.quantize(x, "nvfp4")
        return rt.dequantize(q), rt.matmul(q, q, "b200"), q.codes

    torch.compiler.reset()
    for result, expected in zip(torch.compile(function, backend="aot_eager")(X), function(X), strict=True):
        same(result, expected)


def test_matmul_has_the_units_bits():
    a, b = torch.tensor([[1, -1, 2.0**-13]]).half(), torch.tensor([[1, 1, 2.0**-12]]).half()
    assert [rt.matmul(a, b, unit).item() for unit in ("h100", "a100")] == [2.0**-25, 0]
    q, core, addend = rt.quantize(X, "nvfp4"), rq.quantize(X, "nvfp4"), normal(4, dtype=torch.bfloat16)
    options = {"addend": addend, "dtype": torch.bfloat16}
    same(rt.matmul(q, q, "b200", **options), rq.matmul(core, core, "b200", **options))


def test_matmul_has_the_gradient_of_the_product():
    whole = [normal(*shape).mul(4).round() for shape in ((2, 3, 8), (5, 8), (5,))]
    ours, theirs = ([x.clone().requires_grad_() for x in whole] for _ in range(2))
    rt.matmul(*ours[:2], "h100", addend=ours[2]).relu_().sum().backward()
    (theirs[0] @ theirs[1].T + theirs[2]).relu().sum().backward()
    assert all(torch.equal(x.grad, y.grad) for x, y in zip(ours, theirs, strict=True))
    q = rt.quantize(whole[1], "mxfp4")
    assert torch.equal(gradient(lambda x: rt.matmul(x, q, "exact"), whole[0])[0, 0], rt.dequantize(q).sum(0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: rt.fake_quantize(X.int(), "nvfp4"), "not torch.int32"),
        (lambda: rt.fake_quantize(X.to("meta"), "nvfp4"), "device meta"),
        (lambda: rt.fake_quantize(X.numpy(), "nvfp4"), "x must be a tensor"),
        (lambda: rt.fake_quantize(X, "nvfp5"), "unknown recipe 'nvfp5'; did you mean nvfp4"),
        (lambda: rt.fake_quantize(X, None), "a recipe is a name"),
        (lambda: rt.fake_quantize(X, "nvfp4", dtype=torch.int8), "dtype must be float32"),
        (lambda: rt.fake_quantize(X, "nvfp4", amax="1"), "amax must be numbers"),
        (lambda: rt.fake_quantize(X, "nvfp4", amax=-1), "amax must be finite"),
        (lambda: rt.fake_quantize(X, "nvfp4", amax=torch.ones((), device="meta")), "amax is on the device"),
        (lambda: rt.fake_quantize(X, "nvfp4", axis=2), "axis 2 is out of range"),
        (lambda: rt.fake_quantize(X, "nvfp4", block=1.5), "block must be"),
        (lambda: rt.fake_quantize(X, "nvfp4", rounding=1), "rounding must be a name"),
        (lambda: rt.fake_quantize(X, "nvfp4", backend="native"), "'native' is not available"),
        (lambda: rt.quantize(X.to_sparse(), "nvfp4"), "dense"),
        (lambda: rt.dequantize(X), "q must be a QuantizedTensor"),
        (lambda: rt.dequantize(rt.quantize(X, "nvfp4").to("meta")), "device meta"),
        (lambda: rt.matmul(X, [[1.0]], "h100"), "b, if it is no tensor, must be a QuantizedTensor"),
        (lambda: rt.matmul(X, X, "v100"), "does not take float32"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(RefquantError, match=cause):
        call()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused_as_it_would_give_zeros():
    x, layer = torch.ones(2, 32), rt.quantize_model(torch.nn.Linear(32, 2), accumulator="exact")
    for call in (lambda x: rt.fake_quantize(x, "nvfp4"), lambda x: rt.matmul(x, x, "exact"), layer):
        with torch.no_grad(), forward_ad.dual_level(), pytest.raises(rq.RefquantError, match="forward-mode"):
            call(forward_ad.make_dual(x, x))

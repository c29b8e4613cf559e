import json
import random

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import refquant as rq
from refquant.recipes import catalog
from tests.checkpoints.support import MIXES
from tests.files.support import is_readable, mutate_json, safetensors_bytes, split_safetensors
from tests.helpers import BF16, DATA, assert_same_bits, assert_same_tensor, f32, rewrite

X = np.random.default_rng(0).standard_normal((3, 19, 37)).astype(np.float32)
SAMPLE = DATA / "files" / "format-1.safetensors"
SAMPLE_2 = DATA / "files" / "format-2.safetensors"
E1M1 = rq.Format("e1m1 \u2603", exponent_bits=1, mantissa_bits=1, bias=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "q.safetensors"


def assert_round_trip(path, tensors):
    rq.save(path, tensors)
    loaded = rq.load(path)
    assert list(loaded) == list(tensors)
    for name, value in tensors.items():
        if isinstance(value, rq.QuantizedTensor):
            assert loaded[name].recipe == value.recipe
            assert_same_tensor(loaded[name], value)
        else:
            assert_same_bits(loaded[name], value.astype(value.dtype.newbyteorder("=")))


def test_every_recipe_axis_and_block(path):
    recipes = catalog() | MIXES
    tensors = {name: rq.quantize(X[..., :32] if r.transform else X, r) for name, r in recipes.items()}
    tensors["given rows"] = rq.quantize(X, "nvfp4@te-2.20-row", global_scale=np.abs(X[..., :1]) + 1)
    tensors["no columns"] = rq.quantize(X[..., :0], MIXES["rows"])
    tensors["axis"] = rq.quantize(X, "nvfp4", axis=0)
    tensors["block"] = rq.quantize(X, "mxfp6_e2m3", block=(2, -1, 5), rounding="toward_zero")
    tensors["given"] = rq.quantize(X, "nvfp4@te-2.20", global_scale=3.0)
    tensors["own format"] = rq.quantize(X, rq.get_recipe("mxfp4").replace(name="mine", element=E1M1))
    tensors["empty"] = rq.quantize(X[:, :0], "nvfp4")
    assert_round_trip(path, tensors)


@pytest.mark.parametrize("dtype", [BF16, "f2", "f4", "f8"])
def test_scales_and_zero_points_keep_the_inputs_type(path, dtype):
    """§3.14. A caller may give each of the two another type."""
    q = rq.quantize(X[0].astype(dtype), MIXES["minimum"])
    mixed = rq.QuantizedTensor.from_codes(q.codes, q.scales, q.recipe, zero_points=q.zero_points.astype("f2"))
    assert_round_trip(path, {"q": q, "mixed": mixed})
    assert_same_bits(load_file(path)["q.zero_points"], q.zero_points)


def test_any_names(path):
    q = rq.quantize(X[0], "nvfp4")
    names = [
        "w",
        "w.scales",
        "w.scales_",
        "w.amax",
        "",
        "__metadata__",
        "__metadata___",
        "\ud800",
        "?",
        '"\n\0/',
    ]
    assert_round_trip(path, dict.fromkeys(names, q))
    assert_round_trip(path, {name: q if name == "w" else X[0, 0] + n for n, name in enumerate(names)})
    assert len(load_file(path)) == len(names) + 3


def test_any_arrays(path):
    arrays = {"turned": X.T, "strided": X[::2, ::-3], "big-endian": X.astype(">f8"), "scalar": np.array(3)}
    arrays |= {
        "empty": X[:0],
        "bf16": X.astype(BF16),
        "flags": X > 0,
        "spread": np.broadcast_to(X[0, 0], (4, 37)),
    }
    q = rq.quantize(X[0], "mxfp4")
    arrays["q"] = rq.QuantizedTensor(**vars(q) | {"data": np.asfortranarray(q.data)})
    assert_round_trip(path, arrays | {"fp8": X.astype(ml_dtypes.float8_e5m2)})
    assert_round_trip(path, {})


def test_the_safetensors_library_opens_our_file(path):
    q = rq.quantize(X, "nvfp4")
    rq.save(path, {"w": q, "turned": X.T, "odd": np.arange(3, dtype=np.uint8)}, metadata={"format": "pt"})
    arrays = load_file(path)
    assert arrays.keys() == {"w", "w.scales", "w.global_scale", "w.amax", "turned", "odd"}
    assert_same_bits(arrays["w"], q.data)
    assert_same_bits(arrays["w.scales"], q.scales)
    assert_same_bits(arrays["w.global_scale"], q.global_scale)
    assert_same_bits(arrays["turned"], X.T)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    record = json.loads(metadata["refquant"])
    assert (metadata["format"], record["format_version"]) == ("pt", 1)
    assert record["recipes"][0]["scale_input"] == "a / (Q * g)"


def test_a_file_of_format_1_opens():
    """The tensor is the example of §3.7."""
    loaded = rq.load(SAMPLE)
    q = loaded["w"]
    assert (q.recipe.name, q.shape, q.global_scale, q.amax) == ("nvfp4", (2, 16), 1, 2688)
    assert q.scales.tolist() == [[0x7E], [0x3F]]
    assert q.codes[1, :4].tolist() == [7, 2, 8, 0]
    assert_same_bits(rq.dequantize(q)[1, :3], f32(0x41340000, 0x3FF00000, 0x80000000))
    assert loaded["w.scales"].tolist() == [1, 2]
    assert loaded["__metadata__"].tolist() == 7


def test_a_file_of_format_2_opens():
    """The tensors are the examples of §3.13, §3.15 and §3.18, and others as simple."""
    loaded = rq.load(SAMPLE_2)
    q = loaded["zero point"]
    assert (q.codes.tolist(), q.scales.tolist(), q.zero_points.tolist()) == ([0, 3, 255], [1], [3])
    assert loaded["float16"].codes.tolist() == [0xA, 0, 0xF]
    assert_same_bits(loaded["float16"].scales, np.float16([0.5]))
    assert_same_bits(loaded["input"].zero_points, np.ones(1, BF16))
    assert rq.dequantize(loaded["input"]).tolist() == [1, 4, 16]
    assert_same_bits(loaded["rows"].global_scale, np.float32([[1], [2]]))
    assert_same_bits(loaded["rows"].amax, np.float32([[2688], [5376]]))
    q = loaded["table"]
    assert (q.recipe.element.table, q.recipe.transform) == ((-1, 0, 0.5, 1), "+-")
    assert_same_bits(rq.dequantize(q), f32(0x3FB504F3, 0x403504F3))


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_2])
def test_a_sample_is_written_again_byte_for_byte(path, sample):
    with safe_open(sample, "numpy") as file:
        metadata = {key: text for key, text in file.metadata().items() if key != "refquant"}
    rq.save(path, rq.load(sample), metadata=metadata)
    assert path.read_bytes() == sample.read_bytes()


@pytest.mark.parametrize(
    ("recipe", "version"), [("int4_g32", 1), ("uint4_g128", 2), ("int8_row@vllm-0.35", 2)]
)
def test_a_file_has_the_earliest_version_that_can_hold_it(path, recipe, version):
    rq.save(path, {"old": rq.quantize(X, "nvfp4"), "w": rq.quantize(X, recipe)})
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["refquant"])["format_version"] == version


def with_record(change, sample=SAMPLE):
    header, data = split_safetensors(sample.read_bytes())
    header["__metadata__"]["refquant"] = json.dumps(change(json.loads(header["__metadata__"]["refquant"])))
    return safetensors_bytes(header, data)


def test_a_newer_format_is_refused(path):
    path.write_bytes(with_record(lambda record: record | {"format_version": 3}))
    with pytest.raises(rq.RefquantError, match="version 3, and this refquant reads format_version 1 and 2"):
        rq.load(path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "zero point",
            lambda t, r: t["arrays"].pop("zero_points"),
            "needs the arrays data, scales, zero_points",
        ),
        ("float16", lambda t, r: r.update(scale_format="bfloat16"), "scales must be bfloat16 .* not float16"),
        ("input", lambda t, r: r.pop("zero_point_format"), "zero_points must be uint8 .* not bfloat16"),
        ("rows", lambda t, r: r.pop("global_block"), r"global_scale must be float32 of shape \(\)"),
        ("rows", lambda t, r: t.update(block=[2, 16]), "needs a block that lies along one row"),
        ("table", lambda t, r: r.update(transform="++++"), "do not divide a row of 2"),
        ("table", lambda t, r: r["element"]["table"].reverse(), "element: .*table"),
    ],
)
def test_a_record_that_contradicts_its_arrays(path, name, change, message):
    def changed(record):
        tensor = record["tensors"][name]
        change(tensor, record["recipes"][tensor["recipe"]])
        return record

    path.write_bytes(with_record(changed, SAMPLE_2))
    with pytest.raises(rq.RefquantError, match=f"q.safetensors: .*'{name}': .*{message}"):
        rq.load(path)


def test_a_zero_point_outside_its_format(path):
    q = rq.quantize(X, "uint4_g128")
    q.zero_points[1, 2] = 16
    rq.save(path, {"w": q})
    with pytest.raises(rq.RefquantError, match=r"tensor 'w': zero_points of uint4 .*16"):
        rq.load(path)


@pytest.mark.parametrize(("sample", "count"), [(SAMPLE, 1000), (SAMPLE_2, 300)])
def test_any_metadata_gives_a_result_or_our_error(path, sample, count):
    rng, outcomes = random.Random(6), set()
    for _ in range(count):
        rewrite(path, with_record(lambda record: mutate_json(record, rng), sample))
        outcomes.add(is_readable(path))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        ([X], {}, "must map names to tensors"),
        ({1: X}, {}, "name must be text, not 1"),
        ({"o": np.array([None])}, {}, "'o' is object"),
        ({"t": "text"}, {}, "safetensors cannot hold"),
        ({"x": X}, {"metadata": {"n": 1}}, "not 'n' to 1"),
        ({"x": X}, {"metadata": {"refquant": ""}}, "reserved"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, tensors, options, message):
    path.write_text("mine")
    with pytest.raises(rq.RefquantError, match=message):
        rq.save(path, tensors, **options)
    assert [file.read_text() for file in path.parent.iterdir()] == ["mine"]

import json
import random

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import refquant as rq
from refquant.recipes import catalog
from tests.files.support import is_readable, mutate_json, safetensors_bytes, split_safetensors
from tests.helpers import BF16, DATA, assert_same_bits, assert_same_tensor, f32, rewrite

X = np.random.default_rng(0).standard_normal((3, 19, 37)).astype(np.float32)
SAMPLE = DATA / "files" / "format-1.safetensors"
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
    tensors = {name: rq.quantize(X, name) for name in catalog()}
    tensors["axis"] = rq.quantize(X, "nvfp4", axis=0)
    tensors["block"] = rq.quantize(X, "mxfp6_e2m3", block=(2, -1, 5), rounding="toward_zero")
    tensors["given"] = rq.quantize(X, "nvfp4@te-2.20", global_scale=3.0)
    tensors["own format"] = rq.quantize(X, rq.get_recipe("mxfp4").replace(name="mine", element=E1M1))
    tensors["empty"] = rq.quantize(X[:, :0], "nvfp4")
    assert_round_trip(path, tensors)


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


def with_record(change):
    header, data = split_safetensors(SAMPLE.read_bytes())
    header["__metadata__"]["refquant"] = json.dumps(change(json.loads(header["__metadata__"]["refquant"])))
    return safetensors_bytes(header, data)


def test_a_newer_format_is_refused(path):
    path.write_bytes(with_record(lambda record: record | {"format_version": 2}))
    with pytest.raises(rq.RefquantError, match="format_version 2, and this refquant reads format_version 1"):
        rq.load(path)


def test_any_metadata_gives_a_result_or_our_error(path):
    rng, outcomes = random.Random(6), set()
    for _ in range(1000):
        rewrite(path, with_record(lambda record: mutate_json(record, rng)))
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

"""safetensors, .npy, .npz and raw binary."""

import io
import os
import pickle
import random
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

from refquant import RefquantError
from refquant.files import open_tensors
from tests.files.support import (
    is_readable,
    mutate_bytes,
    mutate_json,
    only,
    safetensors_bytes,
    split_safetensors,
)
from tests.helpers import BF16, assert_same_bits, bits, rewrite

X = np.random.default_rng(0).standard_normal((5, 6, 7)).astype(np.float32)
ONE = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


def npy_bytes(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def npz_bytes(writer=np.savez, **arrays):
    file = io.BytesIO()
    writer(file, **arrays)
    return file.getvalue()


def test_every_type_that_the_safetensors_library_writes(tmp_path):
    types = ["f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "c8", BF16]
    arrays = {str(np.dtype(t)): np.abs(X * 9).astype(t) for t in [*types, ml_dtypes.float8_e4m3fn]}
    arrays |= {"scalar": np.array(2, np.float32), "empty": np.zeros((0, 3), np.float16)}
    save_file(arrays, tmp_path / "no suffix", {"k": "v"})
    tensors = open_tensors(tmp_path / "no suffix")
    assert tensors.keys() == arrays.keys()
    assert tensors.shards[0].metadata == {"k": "v"}
    for name, array in arrays.items():
        assert_same_bits(pickle.loads(pickle.dumps(tensors[name])).read(), array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f2", ">f8"])
@pytest.mark.parametrize("kind", ["npy1", "npy2", "npy3", "npz", "compressed"])
def test_any_order_gives_the_same_chunks(tmp_path, order, dtype, kind):
    array, expected = X.astype(dtype, order=order), X.astype(dtype[1:])
    if kind.startswith("npy"):
        content = npy_bytes(array, version=(int(kind[3]), 0))
    else:
        content = npz_bytes(np.savez if kind == "npz" else np.savez_compressed, x=array)
    (tmp_path / "x.dat").write_bytes(content)
    tensor = open_tensors(tmp_path / "x.dat")["x"]
    assert_same_bits(tensor.read(), expected)
    assert_same_bits(tensor.transposed().read(), expected.swapaxes(1, 2))
    for block, limit in ((None, 5), (None, 100), ((2, 4, 3), 30)):
        seen = np.zeros(X.shape, int)
        for region, values in tensor.chunks(block, limit):
            assert_same_bits(values, expected[region])
            assert values.size <= limit
            seen[region] += 1
        assert (seen == 1).all()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_raw_elements_need_their_type(tmp_path, name):
    array = X.astype(getattr(ml_dtypes, name))
    np.save(tmp_path / "void.npy", array)
    np.save(tmp_path / "bits.npy", bits(array))
    for options in ({}, {"dtype": "float32"}):
        with pytest.raises(RefquantError, match=r"raw \d-byte values.*--dtype"):
            only(tmp_path / "void.npy", **options)
    assert_same_bits(only(tmp_path / "void.npy", dtype=name), array)
    assert_same_bits(only(tmp_path / "bits.npy", dtype=name), array)


def test_raw_binary(tmp_path):
    X.tofile(tmp_path / "x.bin")
    X.astype(">f4").tofile(tmp_path / "big")
    assert_same_bits(only(tmp_path / "x.bin", dtype="FP32", shape="(5, 6, 7)"), X)
    assert_same_bits(only(tmp_path / "big", dtype=">float32", shape="5x-1x7"), X)
    for name in ("zip.bin", "digits"):
        (tmp_path / name).write_bytes(b"PK\x03\x04" if name == "zip.bin" else b"1 2\n")
    assert only(tmp_path / "zip.bin", dtype="uint8", shape=[4]).tolist() == [80, 75, 3, 4]
    with pytest.raises(RefquantError, match="could be text or raw binary"):
        only(tmp_path / "digits", dtype="float16", shape="2")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x.bin", {}, "pass --dtype and --shape"),
        ("x.bin", {"dtype": "float32"}, "pass --dtype and --shape"),
        ("x.bin", {"dtype": "float32", "shape": "5,6"}, "840 bytes are not float32 of --shape"),
        ("x.bin", {"dtype": "flaot32", "shape": "210"}, "did you mean float32"),
        ("x.bin", {"dtype": "float32", "shape": "-1,-1"}, "at most one -1"),
        ("x.bin", {"dtype": "float32", "shape": "2.5"}, "not '2.5'"),
        ("x.npy", {"dtype": "float16"}, "does not convert"),
        ("x.npy", {"shape": "210"}, "states the shape"),
        ("absent.npy", {}, "No such file"),
    ],
)
def test_wrong_options(tmp_path, name, options, message):
    X.tofile(tmp_path / "x.bin")
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(RefquantError, match=message):
        open_tensors(tmp_path / name, **options)


def torch_archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return file.getvalue()


BAD_FILES = {
    "truncated: its header claims": ("safetensors", save({"x": X})[:-1]),
    "too few for safetensors": ("safetensors", b""),
    "header claims 1152921504606846976 bytes": ("safetensors", (2**60).to_bytes(8, "little") + b"{}"),
    "1 bytes after its last tensor": ("safetensors", save({"x": X}) + b"\0"),
    "overlaps": ("safetensors", safetensors_bytes({"a": ONE, "b": ONE}, bytes(4))),
    "has a gap": ("safetensors", safetensors_bytes({"a": ONE | {"data_offsets": [4, 8]}}, bytes(8))),
    "but has data_offsets": ("safetensors", safetensors_bytes({"a": ONE | {"shape": [2]}}, bytes(4))),
    "unknown dtype 'F31'": ("safetensors", safetensors_bytes({"a": ONE | {"dtype": "F31"}}, bytes(4))),
    "33 axes": ("safetensors", safetensors_bytes({"a": ONE | {"shape": [1] * 33}}, bytes(4))),
    "past the limit": (
        "safetensors",
        safetensors_bytes({"a": ONE | {"shape": [0, 2**62], "data_offsets": [0, 0]}}),
    ),
    "occurs twice": ("safetensors", safetensors_bytes(b'{"a":1,"a":2}')),
    "nested too deeply": ("safetensors", safetensors_bytes(b'{"a":' + b"[" * 10**6)),
    "must map text to text": ("safetensors", safetensors_bytes({"__metadata__": {"a": 1}})),
    "Git LFS pointer": ("safetensors", b"version https://git-lfs.github.com/spec/v1\n"),
    "it is truncated: its header claims": ("npy", npy_bytes(X)[:-1]),
    "save several arrays as .npz": ("npy", npy_bytes(X) * 2),
    "object array": ("npy", npy_bytes(np.array([{}, 1], object))),
    "not plain numbers": ("npy", npy_bytes(np.zeros(2, "f4,f4"))),
    "array 'o': it is an object array": ("npz", npz_bytes(o=np.array([None]))),
    "truncated or damaged": ("npz", npz_bytes(x=X)[:-30]),
    "pickled PyTorch": ("bin", torch_archive()),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_on_opening(tmp_path, message):
    suffix, content = BAD_FILES[message]
    (tmp_path / f"bad.{suffix}").write_bytes(content)
    with pytest.raises(RefquantError) as caught:
        open_tensors(tmp_path / f"bad.{suffix}")
    assert message in str(caught.value)
    assert f"bad.{suffix}" in str(caught.value)


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(RefquantError, match="not a regular file"):
        open_tensors(tmp_path / "pipe")


def test_damage_that_shows_only_on_reading(tmp_path):
    np.save(tmp_path / "x.npy", X)
    tensor = open_tensors(tmp_path / "x.npy")["x"]
    os.truncate(tmp_path / "x.npy", 500)
    with pytest.raises(RefquantError, match="changed while it was being read"):
        tensor.read()
    content = bytearray(npz_bytes(x=np.zeros(10**4)))
    content[9000] ^= 1
    (tmp_path / "x.npz").write_bytes(content)
    with pytest.raises(RefquantError, match="CRC"):
        only(tmp_path / "x.npz")


def test_selecting_tensors(tmp_path):
    names = ["l.10.w", "l.2.w", "l.2.b", "a[0]", "a0"]
    save_file(dict.fromkeys(names, X) | {"ids": np.arange(3)}, tmp_path / "m.safetensors")
    tensors = open_tensors(tmp_path / "m.safetensors")

    def chosen(patterns):
        return [tensor.name for tensor in tensors.select(patterns)]

    assert chosen(None) == ["a0", "a[0]", "l.2.b", "l.2.w", "l.10.w"]
    assert chosen(["*.w", "l.2.*"]) == ["l.2.b", "l.2.w", "l.10.w"]
    assert chosen("a[0]") == ["a[0]"]
    with pytest.raises(RefquantError, match="matches 'nothing'"):
        chosen(["*.w", "nothing"])
    with pytest.raises(RefquantError, match="'ids' is int64"):
        chosen("ids")


SAMPLES = {
    "safetensors": save({"x": X[0, 0], "y": np.arange(3), "z": X[:0]}, {"k": "v"}),
    "npy": npy_bytes(np.asfortranarray(X[0, :2])),
    "npz": npz_bytes(x=X[0, 0], y=np.arange(2)),
    "compressed.npz": npz_bytes(np.savez_compressed, x=X[0, 0]),
    "bin": X[0, 0].tobytes(),
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_any_bytes_give_a_result_or_our_error(tmp_path, suffix):
    rng, path = random.Random(3), tmp_path / f"x.{suffix}"
    outcomes = set()
    for _ in range(800):
        rewrite(path, mutate_bytes(SAMPLES[suffix], rng))
        shape = "".join(rng.choices(["7", "-1", "0", ",", "x", "9" * 19], k=rng.randint(0, 3)))
        outcomes.add(is_readable(path, **({"dtype": "float32", "shape": shape} if suffix == "bin" else {})))
    assert outcomes == {True, False}


def test_any_safetensors_header_gives_a_result_or_our_error(tmp_path):
    rng, path = random.Random(4), tmp_path / "x.safetensors"
    header, data = split_safetensors(SAMPLES["safetensors"])
    outcomes = set()
    for _ in range(800):
        rewrite(path, safetensors_bytes(mutate_json(header, rng), data))
        outcomes.add(is_readable(path))
    assert outcomes == {True, False}


def test_a_float32_file_does_not_wait_for_ml_dtypes(tmp_path):
    save_file({"x": X}, tmp_path / "x.safetensors")
    code = "import sys, refquant; refquant.load(sys.argv[1]); sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "x.safetensors"]).returncode == 0

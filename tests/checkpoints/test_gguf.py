"""GGUF files, which the gguf package writes and decodes here."""

import sys

import pytest

import refquant as rq
from refquant.checkpoints.quantize.job import quantize_checkpoint
from refquant.checkpoints.quantize.options import QuantizeOptions
from refquant.files import open_tensors
from tests.checkpoints.support import weights
from tests.helpers import assert_same_bits

gguf = pytest.importorskip("gguf")

RECIPES = {
    "Q4_0": "q4_0@ggml-0.21",
    "Q4_1": "q4_1@ggml-0.21",
    "Q8_0": "q8_0@ggml-0.21",
    "MXFP4": "mxfp4@gguf-0.19",
}
X = weights((2, 3, 224))


def encoded(kind):
    return gguf.quantize(X.astype("f4"), gguf.GGMLQuantizationType[kind])


def write(path, tensors, **options):
    """`tensors` maps each name to a type and its bytes."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, (kind, data) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_each_type_matches_its_recipe(audit, tmp_path):
    kinds = (*RECIPES, "Q5_0", "F16")
    original = write(tmp_path / "a.gguf", dict.fromkeys(kinds, ("BF16", encoded("BF16"))))
    quantized = write(tmp_path / "b.gguf", {kind: (kind, encoded(kind)) for kind in kinds})
    found = {f.name: f for f in audit(quantized, original, backend="numpy").findings}
    for kind, recipe in RECIPES.items():
        assert (found[kind].layout, found[kind].verdict) == ("gguf", "match") and recipe in found[
            kind
        ].recipes
        errors = gguf.dequantize(encoded(kind), gguf.GGMLQuantizationType[kind]).astype("f8") - X.astype("f8")
        assert found[kind].error.noise == pytest.approx((errors**2).sum(), rel=1e-12)
    assert found["Q5_0"].verdict == "unchecked" and "Q5_0" in found["Q5_0"].notes[0]
    assert found["F16"].layout is None


def test_a_flipped_nibble(audit, tmp_path):
    """§4.5: the high nibble of a block's byte j is its code j + 16."""
    data = encoded("Q4_0")
    data[1, 2, 3 * 18 + 2 + 5] ^= 0x80
    (found,) = audit(write(tmp_path / "b.gguf", {"w": ("Q4_0", data)}), {"w": X}, backend="numpy").findings
    assert (found.verdict, found.codes, found.first) == ("damaged", 1, (1, 2, 3 * 32 + 5 + 16))


def test_quantize_takes_only_a_file_of_plain_types(tmp_path):
    settings = QuantizeOptions(rq.get_recipe("mxfp4"), backend="numpy")
    source = write(tmp_path / "a.gguf", {"w": ("BF16", encoded("BF16"))})
    assert_same_bits(rq.load(source)["w"], X)
    quantize_checkpoint(open_tensors(source), tmp_path / "out", settings)
    assert_same_bits(rq.load(tmp_path / "out")["w"].data, rq.quantize(X, "mxfp4", backend="numpy").data)
    source = write(tmp_path / "b.gguf", {"w": ("F32", X.astype("f4")), "q": ("Q8_0", encoded("Q8_0"))})
    with pytest.raises(rq.RefquantError, match="quantized already: 'q' is Q8_0"):
        quantize_checkpoint(open_tensors(source), tmp_path / "again", settings)


def test_files_that_cannot_be_read(tmp_path, monkeypatch):
    path = write(tmp_path / "a.gguf", {"w": ("Q8_0", encoded("Q8_0"))})
    for length in (8, 20, 40, 80, 110, 1000):
        (cut := tmp_path / f"{length}.gguf").write_bytes(path.read_bytes()[:length])
        with pytest.raises(rq.RefquantError, match="truncated"):
            open_tensors(cut)
    big = write(tmp_path / "b.gguf", {"w": ("F32", X.astype("f4"))}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(rq.RefquantError, match="big-endian"):
        open_tensors(big)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(rq.RefquantError, match="pip install gguf"):
        open_tensors(path)

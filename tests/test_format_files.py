"""A TOML file of a Format's fields will do wherever a format is named (§1.7)."""

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from tests.helpers import assert_same_bits, bits

TEXT = 'exponent_bits = 4\nmantissa_bits = 3\nbias = 7\nspecials = "ieee"\n'
PEER = ml_dtypes.float8_e4m3  # the same format: E4M3 with infinities
X = np.float32([0.3, -1.0625, 2.0**-9, 100, 240])
RECORD = rq.Format("ieee8", exponent_bits=4, mantissa_bits=3, bias=7, specials="ieee")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ieee8.toml").write_text(TEXT)
    return tmp_path / "ieee8.toml"


@pytest.mark.parametrize("kind", [str, lambda path: path], ids=["text", "path"])
def test_the_functions(path, kind):
    name, codes = kind(path), bits(X.astype(PEER))
    assert rq.get_format(name) == RECORD == rq.get_recipe("mxfp4").replace(element=name).element
    assert_same_bits(rq.encode(X, name), codes)
    assert_same_bits(rq.decode(codes, name), X.astype(PEER).astype(np.float32))
    assert_same_bits(rq.unpack(rq.pack(codes, name), name), codes)
    assert list(rq.golden_vectors(name, count=50)) == list(rq.golden_vectors(RECORD, count=50))


@pytest.mark.parametrize("kind", [str, lambda path: path], ids=["text", "path"])
def test_the_observers(path, kind):
    assert rq.AmaxHistory(kind(path)).fp8_format == RECORD
    by_file, by_record = (
        rq.MinMaxObserver(dtype=f, qscheme="per_tensor_symmetric") for f in (kind(path), RECORD)
    )
    by_file(X), by_record(X)
    assert by_file.calculate_qparams()[0] == by_record.calculate_qparams()[0] == 1
    by_file, by_record = (rq.HistogramCalibrator(num_bits=f) for f in (kind(path), RECORD))
    by_file.collect(X), by_record.collect(X)
    assert by_file.compute_amax("mse") == by_record.compute_amax("mse")


@pytest.mark.long
def test_the_commands(refquant, path, tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert "240" in refquant("formats", path).out
    assert "78" in refquant("explain", path, 1000, "--no-saturate").out
    assert refquant("calibrate", tmp_path / "x.npy", "--format", path).status == 0
    assert refquant("conform", "numpy", "--scheme", path, "--level", "smoke").status == 0


def test_a_set_needs_the_file_no_more(refquant, path, tmp_path):
    """Nor is it taken for the built-in format of the same name."""
    named, out = path.rename(tmp_path / "e4m3.toml"), tmp_path / "set"
    assert refquant("vectors", named, "--no-saturate", "--level", "smoke", "--out", out).status == 0
    named.unlink()
    x = np.uint32([int(word, 16) for word in (out / "input.hex").read_text().split()]).view(np.float32)
    with np.errstate(all="ignore"):
        (tmp_path / "dump").write_text("\n".join(f"{code:02x}" for code in bits(x.astype(PEER))))
    assert refquant("verify", out, "--codes", tmp_path / "dump").status == 0


def test_a_recipe_finds_its_formats_beside_it_and_stores_them(path, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text('base = "nvfp4"\nelement = "ieee8.toml"\nscale_format = "ieee8.toml"\n')
    rq.save(tmp_path / "q.safetensors", {"x": rq.quantize(X, recipe, backend="numpy")})
    path.unlink()
    stored = rq.load(tmp_path / "q.safetensors")["x"].recipe
    assert stored.element == stored.scale_format == RECORD
    with pytest.raises(rq.RefquantError, match=r"mine\.toml: cannot read .*ieee8\.toml"):
        rq.get_recipe(recipe)


def test_a_recipes_file_is_no_format_nor_the_reverse(path):
    with pytest.raises(rq.RefquantError, match="is a format, not a recipe"):
        rq.quantize(X, path)
    path.write_text('base = "mxfp4"\n')
    with pytest.raises(rq.RefquantError, match="is a recipe, not a format"):
        rq.encode(X, path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("bias = 7\n", ""), "needs the field 'bias'"),
        (TEXT.replace("mantissa", "mantisa"), "did you mean mantissa_bits"),
        (TEXT.replace("= 3", "= 10"), "not 10"),
        (TEXT.replace("= 3", '= "3"'), "'3'"),
        (TEXT + "format_version = 3\n", "format_version 3"),
        ("exponent_bits: 4", "not valid TOML"),
    ],
)
def test_a_bad_file_is_named(refquant, path, text, message):
    path.write_text(text)
    for done in (refquant("formats", path), refquant("vectors", path, "--out", "-")):
        assert done.status == 2 and "ieee8.toml: " in done.err and message in done.err

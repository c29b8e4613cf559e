"""Functions whose codes or scales lie in a named layout (§4.3 to §4.9), written here from the formulas."""

import numpy as np
import pytest

import refquant as rq
from tests.conformance.support import report, right
from tests.helpers import DATA

pytestmark = pytest.mark.usefixtures("no_diagnosis")

QUICK = {"shapes": ["none"]}


def ggml(codes):
    halves = codes.reshape(*codes.shape[:-1], -1, 2, 16)
    return (halves[..., 0, :] | halves[..., 1, :] << 4).reshape(*codes.shape[:-1], -1)


def from_ggml(data):
    runs = data.reshape(*data.shape[:-1], -1, 16)
    return np.concatenate([runs & 15, runs >> 4], axis=-1).reshape(*data.shape[:-1], -1)


def bitsandbytes(codes):
    return (codes[..., ::2] << 4 | codes[..., 1::2]).reshape(-1, 1)


def aiter_offsets(rows, columns):
    r, c = np.ogrid[:rows, :columns]
    tile = r // 32 * -(-columns // 8) + c // 8
    return 256 * tile + 64 * (c % 4) + 4 * (r % 16) + 2 * (c % 8 // 4) + r % 32 // 16


def aiter(scales, multiple=256):
    shape = [n + -n % unit for n, unit in zip(scales.shape, (multiple, 8), strict=True)]
    data = np.full(shape, 0xFF, np.uint8)
    data.ravel()[aiter_offsets(*scales.shape)] = scales
    return data


def row_words(scales, fill=0):
    padded = np.pad(scales, ((0, 0), (0, -scales.shape[1] % 4)), constant_values=fill)
    return np.ascontiguousarray(padded).view("<i4")


def deepgemm(scales, fill=0):
    """A view of R x ceil(C / 4) words, whose columns are a multiple of 16 bytes apart."""
    words, rows = row_words(scales, fill), len(scales)
    view = np.full((words.shape[1], rows + -rows % 4), -1, np.int32).T[:rows]
    view[:] = words
    return view


@pytest.mark.parametrize(
    ("layout", "function", "passes"),
    [
        ("aiter", aiter, True),
        ("aiter", lambda s: aiter(s, 32), False),
        ("aiter", lambda s: aiter(s[::-1] if len(s) > 1024 else s), False),
        ("deepgemm", deepgemm, True),
        ("deepgemm", lambda s: deepgemm(s, 0x7F), False),
        ("deepgemm", lambda s: np.ascontiguousarray(deepgemm(s)), False),
        ("deepgemm", lambda s: np.asfortranarray(row_words(s)), False),
        ("deepgemm-rows", lambda s: row_words(s, 0x7F), True),
        ("deepgemm-rows", lambda s: row_words(s).byteswap(), False),
        ("deepgemm-rows", deepgemm, False),
        ("cublas", aiter, False),
    ],
)
def test_a_swizzle(layout, function, passes):
    assert (not report(function, "mxfp4", op="swizzle", layout=layout, strict=True)) == passes


def test_words_are_judged_by_the_strides_that_they_had_before_a_copy():
    """As when torch brings a tensor from a GPU, which closes the gaps between its columns."""

    class Tensor:
        def __init__(self, words):
            self.dtype, self.words = words.dtype, words

        def stride(self):
            return tuple(step // 4 for step in self.words.strides)

        def __array__(self, *_, **__):
            return self.words.copy("F")

    assert not report(lambda s: Tensor(deepgemm(s)), "mxfp4", op="swizzle", layout="deepgemm")
    assert report(lambda s: Tensor(deepgemm(s).copy("F")), "mxfp4", op="swizzle", layout="deepgemm")


def test_a_large_tile_is_tried_several_times_each_way():
    def tiles(scales, axes):
        padded = np.pad(scales, [(0, -n % unit) for n, unit in zip(scales.shape, (1024, 4), strict=True)])
        return padded.reshape(-1, 1024, padded.shape[1] // 4, 4).transpose(axes).ravel()

    options = {
        "op": "swizzle",
        "layout": rq.Layout("tall", holds="scales", order=["r/1024", "c/4", "r%1024", "c%4"]),
    }
    assert not report(lambda scales: tiles(scales, (0, 2, 1, 3)), "mxfp4", **options)
    assert report(lambda scales: tiles(scales, (2, 0, 1, 3)), "mxfp4", **options)


def quantizer(of_codes, of_scales, scheme="mxfp4"):
    def quantize(x):
        codes, scales, *rest = right(scheme, "quantize")(x)
        return of_codes(codes), of_scales(scales), *rest

    return quantize


@pytest.mark.parametrize(
    ("layout", "of_codes", "of_scales"),
    [(["ggml", "aiter"], ggml, aiter), (["deepgemm", "bitsandbytes"], bitsandbytes, deepgemm)],
)
@pytest.mark.matrix(short=lambda layout: layout[0] == "deepgemm")
def test_a_quantizer_in_every_shape(layout, of_codes, of_scales):
    function = quantizer(of_codes, of_scales)
    assert not report(function, "mxfp4", layout=layout, shapes=["ragged", "strided"])
    assert report(function, "mxfp4", layout=layout[0], **QUICK)
    assert report(function, "mxfp4", layout=layout[1], **QUICK)


@pytest.mark.parametrize(
    ("layout", "of_codes", "of_scales", "words"),
    [
        ("ggml", bitsandbytes, np.asarray, " wrong"),
        ("ggml", np.asarray, np.asarray, "packed codes take"),
        ("aiter", np.asarray, np.asarray, "swizzled scales take"),
        ("deepgemm", np.asarray, lambda s: deepgemm(s, 1), "as layout deepgemm requires"),
        ("deepgemm", np.asarray, row_words, "with strides"),
    ],
)
def test_results_must_be_in_the_layout_that_was_named(layout, of_codes, of_scales, words):
    assert words in report(quantizer(of_codes, of_scales), "mxfp4", layout=layout, **QUICK)


def test_a_function_is_given_its_layouts():
    def dequantize(data, scales):
        codes = from_ggml(data)
        return right("mxfp4", "dequantize")(codes, scales[aiter_offsets(len(codes), codes.shape[1] // 32)])

    assert not report(dequantize, "mxfp4", op="dequantize", layout=("ggml", "aiter"), **QUICK)
    assert report(dequantize, "mxfp4", op="dequantize", layout=("onnx", "aiter"), **QUICK)


@pytest.mark.parametrize("shapes", ["none", "ragged,strided"])
@pytest.mark.matrix(short=lambda shapes: shapes == "none")
@pytest.mark.wide
def test_a_cast_is_called_with_whole_runs(shapes):
    options = {"layout": "ggml", "shapes": [shapes]}
    assert not report(lambda x: ggml(right("e2m1", "encode")(x)), "e2m1", **options)
    assert not report(lambda data: right("e2m1", "decode")(from_ggml(data)), "e2m1", op="decode", **options)


@pytest.mark.parametrize(
    ("scheme", "options", "words"),
    [
        ("nvfp4", {"layout": "ggml"}, "runs of 32, which do not divide a row of 16"),
        ("mxfp6_e2m3", {"layout": "ggml"}, "codes of 4 bits, not 6"),
        ("mxfp8_e4m3", {"layout": "ggml"}, "a layout of codes has no use"),
        ("fp8_row", {"layout": "aiter"}, "a layout of scales has no use"),
        ("mxfp4", {"layout": "aiter", "op": "fake_quantize"}, "a layout of scales has no use"),
        ("mxfp4", {"layout": "aiter", "op": "matmul"}, "a layout of scales has no use"),
        ("mxfp4", {"layout": "ggml", "op": "matmul"}, "a layout of codes has no use"),
        ("mxfp4", {"layout": ["aiter", "cublas"]}, "at most one layout"),
        ("mxfp4", {"layout": ["aiter", "ggml"], "op": "swizzle"}, "'ggml' holds codes"),
    ],
)
def test_a_layout_that_has_no_use_is_refused(scheme, options, words):
    with pytest.raises(ValueError, match=words):
        report(np.asarray, scheme, **options)


def test_the_command(refquant, tmp_path):
    (tmp_path / "unit.py").write_text(
        "import numpy as np\n"
        "def pairs(s):\n"
        "    s = np.pad(s, ((0, 0), (0, s.shape[1] % 2)))\n"
        "    s = np.pad(s, ((0, -len(s) % 4), (0, 0)), constant_values=9)\n"
        "    return s.reshape(len(s), -1, 2)[..., ::-1].transpose(1, 0, 2)\n"
    )
    options = ("--scheme", "mxfp4", "--level", "smoke", "--layout", DATA / "layouts" / "version1.toml")
    done = refquant("conform", f"{tmp_path / 'unit.py'}:pairs", "--op", "swizzle", *options)
    assert done.status == 0 and "in layout pairs" in done.out
    done = refquant("conform", "numpy", *options)
    assert done.status == 2 and "only a function takes --layout" in done.err

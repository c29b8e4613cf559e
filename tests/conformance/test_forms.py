"""Kernels as they are written: packed, swizzled, in floats, in torch, or handed g (§4.1, §4.2).

`make peers` runs such forms with the real torch.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import refquant as rq
from refquant.errors import InvalidValueError
from tests.conformance.support import TYPES, report, right, whole_blocks
from tests.faulty.sound import implementation, quietly, value_table

pytestmark = pytest.mark.usefixtures("no_diagnosis")

QUICK = {"shapes": ["none"]}


def packed(codes, bits=4):
    planes = (codes[..., None] >> np.arange(bits, dtype=np.uint8) & 1).reshape(*codes.shape[:-1], -1)
    return np.packbits(planes, axis=-1, bitorder="little")


def unpacked(data):
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)


def offsets(rows, columns):
    r, c = np.ogrid[:rows, :columns]
    return 512 * (r // 128 * -(-columns // 4) + c // 4) + 16 * (r % 32) + 4 * (r % 128 // 32) + c % 4


def swizzled(scales, padding=0):
    rows, columns = scales.shape
    flat = np.full((rows + -rows % 128) * (columns + -columns % 4), padding, scales.dtype)
    flat[offsets(rows, columns)] = scales
    return flat


def as_values(name):
    return value_table(name).__getitem__


def reworked(scheme, codes=np.asarray, scales=np.asarray):
    def quantize(x):
        result = right(scheme, "quantize")(x)
        return codes(result[0]), scales(result[1]), *result[2:]

    return quantize


FORMS = {
    "uint8 nibbles": ("mxfp4", packed, np.asarray),
    "int8 nibbles, swizzled": ("nvfp4", lambda codes: packed(codes).view(np.int8), swizzled),
    "packed FP6": ("mxfp6_e2m3", lambda codes: packed(codes, 6), np.asarray),
    "swizzled, as a matrix": ("mxfp8_e4m3", np.asarray, lambda s: swizzled(s).reshape(-1, 16)),
    "floats": ("nvfp4_2d", as_values("e2m1"), as_values("e4m3")),
    "swizzled floats": ("mxfp4", as_values("e2m1"), lambda s: swizzled(as_values("e8m0")(s))),
    "bfloat16 values": ("mxint8", lambda c: as_values("int8_q6")(c).astype(TYPES["bfloat16"]), np.asarray),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shapes", ["none", "ragged"])
@pytest.mark.matrix(short=lambda shapes: shapes == "none")
def test_a_form_is_recognised(form, shapes):
    assert not report(reworked(*FORMS[form]), FORMS[form][0], strict=True, shapes=["none", shapes])


@pytest.mark.parametrize(
    ("codes", "scales", "words"),
    [
        (lambda c: packed(c) >> 4 | packed(c) << 4, np.asarray, " wrong"),
        (np.asarray, lambda s: swizzled(s, padding=1), "padding is not all zero"),
        (np.asarray, lambda s: swizzled(s[::-1]), " wrong"),
        (lambda c: as_values("e2m1")(c) + (c == 6) / 2**10, np.asarray, "4.0009765625 among the codes"),
        (lambda c: as_values("e2m1")(c).astype(float) + (c == 6) / 2**40, np.asarray, "not a value of e2m1"),
        (lambda c: np.where(c == 7, 8, as_values("e2m1")(c)), np.asarray, "8.0 among the codes"),
        (lambda c: np.where(c == 0, np.nan, as_values("e2m1")(c)), np.asarray, "nan among the codes"),
        (np.asarray, lambda s: as_values("e8m0")(s) * np.where(s == 127, 1.25, 1), "1.25 among the scales"),
    ],
)
def test_a_fault_in_a_form_is_not_hidden(codes, scales, words):
    assert words in report(reworked("mxfp4", codes, scales), "mxfp4", **QUICK)


@pytest.mark.long
def test_packed_casts_get_whole_bytes():
    def encode(x):
        assert len(x) % 2 == 0
        return packed(right("e2m1", "encode")(x))

    assert not report(encode, "e2m1", strict=True, shapes=["none", "ragged"])


def test_flags_give_a_function_packed_codes_and_swizzled_scales():
    def dequantize(data, tiles, g):
        codes = unpacked(data)
        return right("nvfp4", "dequantize")(codes, tiles[offsets(len(codes), -(-codes.shape[1] // 16))], g)

    options = {"op": "dequantize", "shapes": ["none", "strided"]}
    assert not report(dequantize, "nvfp4", packed=True, swizzled=True, strict=True, **options)
    assert report(dequantize, "nvfp4", packed=True, **options)
    assert report(dequantize, "nvfp4", swizzled=True, **options)


@pytest.mark.parametrize(
    ("scheme", "flag"), [("mxfp8_e4m3", "packed"), ("fp8_row", "swizzled"), ("mxfp4", "pass_global_scale")]
)
def test_a_flag_without_a_use_is_refused(scheme, flag):
    with pytest.raises(InvalidValueError, match="has no use with"):
        report(right(scheme, "quantize"), scheme, **{flag: True})


def given_g(change=lambda unit: None):
    def quantize(x, g):
        unit = implementation("nvfp4")
        unit.global_scale = lambda x: np.float32(g)
        change(unit)
        return quietly(unit.quantize)(x)[:2]

    return quantize


def test_a_function_that_is_handed_g_meets_both_ends_of_the_scale():
    def overflow(unit):
        scale = unit.scale
        unit.scale = lambda a, g: np.where(a / (6 * g) > 480, 0x7F, scale(a, g))

    options = {"pass_global_scale": True, **QUICK}
    assert not report(given_g(), "nvfp4", strict=True, **options)
    assert "actual 7F" in report(given_g(overflow), "nvfp4", **options)
    assert not report(given_g(overflow), "nvfp4", stream=1, **options)
    assert report(lambda x, g: right("nvfp4", "quantize")(x)[:2], "nvfp4", **options)


@pytest.mark.parametrize("scheme", ["nvfp4@te-2.20", "nvfp4@torchao-0.18"])
@pytest.mark.matrix(short=lambda scheme: "te-" in scheme)
def test_a_function_is_handed_no_g_that_a_caller_may_not_give(scheme):
    """§3.11"""

    def quantize(x, g):
        q = rq.quantize(x, scheme, global_scale=g, backend="numpy")
        return q.codes, q.scales

    assert not report(quantize, scheme, pass_global_scale=True, strict=True, **QUICK)
    assert "too small for a caller to give" in report(lambda x, g: None, scheme, pass_global_scale=True)


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4", "fp8_row"])
@pytest.mark.matrix(short=lambda scheme: scheme == "mxfp4")
def test_fake_quantize_may_return_the_inputs_type_or_float32(scheme):
    options = {"op": "fake_quantize", "dtype": "float16", **QUICK}
    assert not report(right(scheme, "fake_quantize", "float16"), scheme, **options)
    assert not report(right(scheme, "fake_quantize", "float32"), scheme, **options)
    assert " wrong" in report(lambda x: x, scheme, **options)


@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (swizzled, True),
        (lambda scales: swizzled(scales).reshape(-1, 32, 4, 4), True),
        (lambda scales: swizzled(scales, padding=0x7F), False),
        (lambda scales: swizzled(scales)[: scales.size], False),
        (lambda scales: swizzled(scales, padding=int(scales.shape[1] % 4 and len(scales) % 128 == 0)), False),
        (lambda scales: swizzled(scales[::-1] if scales.shape[1] > 1024 else scales), False),
    ],
)
def test_swizzle_is_judged_with_its_padding(function, passes):
    assert (not report(function, "nvfp4", op="swizzle")) == passes


def legal(scheme):
    """Right, with other choices wherever a standard leaves one."""

    def quantize(x):
        codes, scales, *rest = right(scheme, "quantize")(np.where(np.isfinite(x), x, 1).astype(x.dtype))
        unit = implementation(scheme)
        zero = ~unit.split(whole_blocks(x != 0, scheme)).any(axis=-1)
        return np.where(codes == unit.element.sign_bit, 0, codes), np.where(zero, 1, scales), *rest

    return quantize


@pytest.mark.parametrize("scheme", ["mxfp4", "fp8_128x128", "fp8_row"])
@pytest.mark.long
@pytest.mark.sample(long=1)
def test_legal_differences_pass_on_every_shape(scheme):
    assert not report(legal(scheme), scheme, shapes=["ragged", "strided"])


def test_accept_and_standard_choose_what_fails():
    function = legal("mxfp4")
    assert "pass --accept same-value --accept open" in report(function, "mxfp4", strict=True)
    assert report(function, "mxfp4", accept=["open"]) and report(function, "mxfp4", accept="same-value")
    assert not report(function, "mxfp4", accept=["open", "same-value"], strict=True, **QUICK)
    assert " wrong" in report(function, "mxfp4", standard="mx-1.1")
    assert not report(right("mxfp4", "quantize"), "mxfp4", standard="mx-1.1", **QUICK)


def test_mx_1_1_holds_in_large_calls_too():
    def quantize(x):
        return (legal("mxfp4") if x.shape == (128, 128) else right("mxfp4", "quantize"))(x)

    assert "in a call of shape 128 x 128" in report(quantize, "mxfp4", standard="mx-1.1")


class Tensor:
    """As much of a torch tensor as the suite uses. It is no numpy array."""

    __module__ = "torch"
    is_cuda = False

    def __init__(self, array, name=None):
        self.array, self.dtype = array, f"torch.{name or array.dtype.name}"

    def detach(self):
        return self

    cpu = resolve_neg = detach

    def view(self, dtype):
        return Tensor(self.array.view(dtype))

    def as_strided(self, shape, strides, offset):
        size = self.array.itemsize
        return Tensor(
            np.ndarray(shape, self.array.dtype, self.array, offset * size, [n * size for n in strides])
        )

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.fixture
def torch(monkeypatch):
    types = TYPES | {name: np.dtype(name) for name in ("uint8", "int16")}
    cuda = SimpleNamespace(is_available=lambda: False)
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(Tensor=Tensor, from_numpy=Tensor, cuda=cuda, **types)
    )


def test_a_function_that_takes_only_torch_gets_it(torch):
    dense = set()

    def quantize(x):
        dense.add(x.array.flags.c_contiguous)
        codes, scales = right("mxfp4", "quantize")(x.array)
        return Tensor(packed(codes), "float4_e2m1fn_x2"), Tensor(scales)

    assert not report(quantize, "mxfp4", dtype="bfloat16", strict=True, shapes=["none", "strided"])
    assert dense == {True, False}
    assert "has no attribute 'array'" in report(quantize, "mxfp4", arrays="numpy")


def test_a_torch_functions_own_error_is_the_one_reported(torch):
    assert "IndexError" in report(lambda x: x.array[10**6], "mxfp4")


def test_torch_that_is_absent_is_bad_usage(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InvalidValueError, match="cannot make the tensors for --arrays torch"):
        report(right("mxfp4", "quantize"), "mxfp4", arrays="torch")

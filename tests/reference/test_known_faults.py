"""Mistakes that quantization libraries and kernels have made, each with an input that shows it."""

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from tests.helpers import BF16, f32
from tests.reference.exact import words

COMPILED = [
    name for name in registry.backend_names() if name != "numpy" and not registry.why_unavailable(name)
]


@pytest.fixture
def encode(backend):
    def run(x, fmt, **options):
        return rq.encode(x, fmt, backend=backend, **options).ravel().tolist()

    return run


@pytest.fixture
def decode(backend):
    return lambda codes, fmt: words(rq.decode(np.uint8(codes), fmt, backend=backend))


@pytest.fixture
def quantize(backend):
    """Quantize rows that are padded with zeros to one block each. Gives the tensor and its values."""

    def run(recipe, *rows, dtype=np.float32, **options):
        x = np.zeros((len(rows), 16 if recipe == "nvfp4" else 32), dtype)
        for target, row in zip(x, rows, strict=True):
            target[: len(row)] = row
        q = rq.quantize(x, recipe, backend=backend, **options)
        return q, rq.dequantize(q, backend=backend)

    return run


def first_lanes(q):
    """The scale and the first code of each block."""
    return list(zip(q.scales[:, 0].tolist(), q.codes[:, 0].tolist(), strict=True))


def test_midpoints_do_not_all_go_the_same_way(encode, quantize):
    """§2.2."""
    x = f32(0x3E800000, 0x3F400000, 0x3FA00000, 0x3FE00000, 0x40200000, 0x40600000, 0x40A00000)
    assert encode(x, "e2m1") == [0, 2, 2, 4, 4, 6, 6]
    assert quantize("mxfp4", [4, 0.75, 1.75, 3.5])[0].codes[0, 1:4].tolist() == [2, 4, 6]


def test_the_lowest_bit_breaks_a_tie_and_a_carry_reaches_the_exponent(encode):
    """§2.2."""
    assert encode(f32(0x3F880001, 0x3A800001, 0x41FC0000), "e4m3") == [0x39, 0x01, 0x60]
    assert encode(f32(0x3E800001), "e2m1") == [1]


def test_nothing_is_narrowed_on_the_way(encode, quantize):
    """§2.1, §3.5. As a bfloat16 this amax would be 2."""
    assert encode(np.uint64([0x3FF1000000001000]).view(np.float64), "e4m3") == [0x39]
    assert first_lanes(quantize("mxfp4", f32(0x3FFFC000))[0]) == [(0x7D, 7)]


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_saturation_is_the_default_and_can_be_turned_off(encode):
    """§2.3."""
    x, y = f32(0x43E80000, 0x43E80001, 0x43F00000), f32(0x47700000)
    assert encode(x, "e4m3") + encode(y, "e5m2") == [0x7E, 0x7E, 0x7E, 0x7B]
    assert encode(x, "e4m3", saturate=False) + encode(y, "e5m2", saturate=False) == [0x7E, 0x7F, 0x7F, 0x7C]


def test_the_whole_band_above_the_largest_value_overflows(encode):
    """§2.3: every float32 in [480, 496) and in [61440, 65536)."""
    for fmt, low, high, code in [
        ("e4m3", 0x43F00000, 0x43F80000, 0x7F),
        ("e5m2", 0x47700000, 0x47800000, 0x7C),
    ]:
        assert set(encode(np.arange(low, high, dtype=np.uint32).view(np.float32), fmt, saturate=False)) == {
            code
        }


def test_a_nan_code_does_not_decode_as_a_number(decode):
    """§1.2."""
    assert decode([0x7F], "e4m3") == decode([0x80], "e4m3fnuz") == (0x7FC00000,)


def test_the_amax_does_not_skip_a_nan(quantize):
    """§3.3."""
    q, values = quantize("mxfp4", f32(0x3F800000, 0x7FC00000))
    assert q.scales.tolist() == [[0xFF]]
    assert words(values) == (0x7FC00000,) * 32


def test_zero_keeps_its_sign_except_where_that_code_is_nan(encode):
    """§2.4."""
    assert encode(f32(0x80000000, 0xBE000000), "e2m1") == [8, 8]
    assert encode(f32(0xB9800000), "e4m3fnuz") == [0]


def test_e8m0_is_not_decoded_by_a_shift(decode):
    """§1.4."""
    assert decode([0x00, 0xFE, 0xFF], "e8m0") == (0x00400000, 0x7F000000, 0x7FC00000)


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_scale_code_0_divides_by_its_true_value(quantize):
    """§3.5."""
    assert first_lanes(quantize("mxfp8_e4m3", f32(0x03800000))[0]) == [(0x00, 0x70)]
    assert first_lanes(quantize("mxfp8_e4m3_rceil", f32(0x03800000))[0]) == [(0x00, 0x70)]
    assert first_lanes(quantize("mxfp4", f32(0x00800000))[0]) == [(0x00, 0x4)]


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_the_subnormal_inverse_of_the_largest_scale_is_not_lost(quantize):
    """§3.5: dividing by scale FE multiplies by 00400000. An infinity does not get that scale (§3.3)."""
    assert first_lanes(quantize("mxint8", f32(0x7F000000))[0]) == [(0xFE, 0x40)]
    assert first_lanes(quantize("mxfp8_e4m3", f32(0x7F000000), scales=np.uint8([[0xFE]]))[0]) == [
        (0xFE, 0x38)
    ]
    assert first_lanes(quantize("mxfp8_e4m3", [1, np.inf])[0]) == [(0xFF, 0x00)]


def test_the_scale_does_not_come_from_a_rounded_logarithm(quantize):
    """§3.5, §3.6."""
    q, values = quantize("mxfp4", f32(0x417FFFFF))
    assert (first_lanes(q), values[0, 0]) == ([(0x80, 7)], 12)
    assert first_lanes(quantize("mxfp8_e4m3_rceil", f32(0x45E00001))[0]) == [(0x84, 0x76)]


def test_each_scale_rule_has_its_own_name(quantize):
    """§3.5, §3.6. The nearest power of two would give scale 7F for both 480 and 560."""
    rows = [448], [480], [560]
    assert first_lanes(quantize("mxfp8_e4m3", *rows)[0]) == [(0x7F, 0x7E), (0x7F, 0x7E), (0x80, 0x79)]
    assert first_lanes(quantize("mxfp8_e4m3_rceil", *rows)[0]) == [(0x7F, 0x7E), (0x80, 0x77), (0x80, 0x79)]


def test_a_tensor_of_zeros_makes_no_nan(quantize):
    """§3.4."""
    q, values = quantize("nvfp4", [0], [0])
    assert (q.global_scale, words(q.scales), words(q.codes), words(values)) == (
        1,
        (0, 0),
        (0,) * 32,
        (0,) * 32,
    )


def test_a_subnormal_block_scale_is_not_clamped_or_lost(quantize):
    """§3.7."""
    q, values = quantize("nvfp4", f32(0x45280000), f32(0x3C400000))
    assert (q.global_scale, first_lanes(q)) == (1, [(0x7E, 7), (0x01, 7)])
    assert words(values[:, 0]) == (0x45280000, 0x3C400000)


def test_a_tiny_amax_does_not_overflow_a_multiplier(quantize):
    """§3.7, §3.8."""
    assert words(quantize("fp8_tensor", [2.0**-120, 0])[0].codes) == (0x7E,) + (0,) * 31
    assert words(quantize("nvfp4", [2.0**-120, 0])[0].codes) == (7,) + (0,) * 15


def test_a_reciprocal_does_not_move_a_tie(quantize):
    """§3.1, §3.7."""
    q, _ = quantize("nvfp4", f32(0x41340000, 0x40160000), global_scale=1)
    assert (q.scales[0, 0], q.codes[0, :2].tolist()) == (0x3F, [7, 2])


def test_the_first_element_is_in_the_low_nibble(encode, quantize):
    """§4.1."""
    assert rq.pack(np.uint8(encode(np.float32([0.5, 6]), "e2m1")), "e2m1").tolist() == [0x71]
    assert quantize("mxfp4", [0.5, 6])[0].data[0, 0] == 0x71


def test_swizzle_padding_is_written():
    """§4.2. numpy reuses small buffers, so one that was left unwritten would show these 7F bytes."""
    scales = np.uint8([[1], [2]])
    used = [np.full(512, 0x7F, np.uint8) for _ in range(16)]
    del used
    assert rq.swizzle(scales).tolist() == [1] + [0] * 15 + [2] + [0] * 495


def test_the_global_scale_multiplies_and_is_not_its_reciprocal(quantize):
    """§3.7, §3.9. Taken the other way round, it would give 1344."""
    q, values = quantize("nvfp4", f32(0x45A80000))
    assert (q.global_scale, first_lanes(q), values[0, 0]) == (2, [(0x7E, 7)], 5376)


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_the_global_scale_is_not_computed_in_the_inputs_type(quantize):
    """§3.1. In bfloat16, 2688 / 5 is 540 rather than 537.6; in float16, 2688 / 2^-5 overflows."""
    for dtype, amax in [(BF16, 5), (np.float16, 2.0**-5)]:
        assert quantize("nvfp4", [amax], dtype=dtype)[0].global_scale == np.float32(amax) / np.float32(2688)


def test_subnormals_are_not_flushed(quantize):
    """§3.1."""
    q, values = quantize("mxfp8_e4m3", f32(0x00400000))
    assert (first_lanes(q), words(values)[0]) == ([(0x00, 0x38)], 0x00400000)


def test_strides_are_not_ignored(encode):
    assert encode(np.float32([[0.5, 1], [2, 6]]).T, "e2m1") == [1, 4, 2, 7]


@pytest.mark.parametrize("compiled", COMPILED)
@pytest.mark.long
def test_indices_do_not_wrap_at_32_bits(compiled):
    """The input's pages are never written, so it takes no memory. The output takes 1 GiB."""
    x = np.zeros(2**31 + 32, np.uint16)
    x[-32:] = words(np.array(4, BF16))[0]
    q = rq.quantize(x.view(BF16), "mxfp4", backend=compiled)
    assert (q.scales[2**26 :].tolist(), q.data[2**30 :].tolist()) == ([0x7F], [0x66] * 16)
    assert q.scales[: 2**26].max() == q.data[: 2**30].max() == 0

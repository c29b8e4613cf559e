"""The built-in layouts, and records in general, against the closed formulas of the oracle."""

import numpy as np
import pytest

import refquant as rq
from refquant.layout import layouts
from refquant.layout.swizzling import open_places
from tests import oracle
from tests.helpers import assert_same_bits
from tests.oracle.layout import CODE_LAYOUTS, SCALE_LAYOUTS, offset_by_digits

SHAPES = [(1, 1), (3, 4), (31, 3), (33, 9), (128, 4), (256, 8), (257, 17), (4, 41)]


def scales_of(shape):
    """None is zero, so padding cannot pass for one."""
    return np.random.default_rng(15).integers(1, 256, shape, np.uint8)


def test_every_layout_has_a_twin_and_names_its_evidence():
    assert set(layouts()) == {*CODE_LAYOUTS, *SCALE_LAYOUTS}
    assert all(layout.evidence and layout.description for layout in layouts().values())


@pytest.mark.parametrize("name", CODE_LAYOUTS)
@pytest.mark.parametrize("shape", [(32,), (1, 96), (2, 3, 64)], ids=str)
def test_codes(name, shape):
    """§4.1, §4.5, §4.6."""
    codes = np.random.default_rng(16).integers(0, 16, shape, np.uint8)
    rows = [list(CODE_LAYOUTS[name](row)) for row in codes.reshape(-1, shape[-1]).tolist()]
    data = np.uint8(rows).reshape(*shape[:-1], -1)
    for order in "CF":
        assert_same_bits(rq.pack(np.asarray(codes, order=order), "e2m1", layout=name), data)
        assert_same_bits(rq.unpack(np.asarray(data, order=order), "int4", layout=name), codes)
    assert_same_bits(rq.unpack(data, "e2m1", count=32, layout=name), codes[..., :32])


@pytest.mark.parametrize("name", SCALE_LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scales(name, shape):
    """§4.2, §4.4, §4.7, §4.8."""
    scales = scales_of(shape)
    due = SCALE_LAYOUTS[name](scales.tolist())
    assert_same_bits(rq.swizzle(scales, layout=name), np.uint8([byte or 0 for byte in due]))
    assert open_places(rq.get_layout(name), shape).tolist() == [byte is None for byte in due]
    littered = np.uint8([0xEE if byte is None else byte for byte in due])
    back = rq.unswizzle(littered, shape, layout=name)
    assert_same_bits(back, scales)
    assert not np.shares_memory(back, littered)


@pytest.mark.parametrize("name", layouts())
@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (0, 0)], ids=str)
def test_empty_arrays(name, shape):
    empty = np.zeros(shape, np.uint8)
    if name in CODE_LAYOUTS:
        assert rq.unpack(rq.pack(empty, "e2m1", layout=name), "e2m1", layout=name).shape == shape
    else:
        assert rq.unswizzle(rq.swizzle(empty, layout=name), shape, layout=name).shape == shape


def test_the_examples_of_the_specification():
    """§4.5, §4.6, §4.7, §4.8."""
    assert rq.pack([1] * 16 + [7] * 16, "e2m1", layout="ggml").tobytes() == b"\x71" * 16
    assert rq.pack([1, 7], "e2m1", layout="bitsandbytes").tobytes() == b"\x17"
    assert rq.swizzle([[1], [2]], layout="aiter").tolist() == [1, 0, 0, 0, 2] + [0] * 2043
    words = rq.swizzle([[1, 2, 3, 4, 5]], layout="deepgemm").view("<u4")
    assert words.tolist() == [0x04030201, 0, 0, 0, 5, 0, 0, 0]


def random_digits(letter, rng):
    """The digits of one axis, the highest last."""
    digits, step = [], 1
    for radix in rng.integers(2, 5, rng.integers(4)).tolist():
        digits.append((letter, step, radix, bool(rng.integers(2))))
        step *= radix
    return [*digits, (letter, step, None, False)]


def spelled(order):
    return [
        f"{b - 1}-{x}/{a}%{b}" if down else f"{x}/{a}%{b}" if b else f"{x}/{a}" for x, a, b, down in order
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_digits(seed):
    """§4.3."""
    rng = np.random.default_rng(seed)
    of_r, of_c = random_digits("r", rng), random_digits("c", rng)
    order = [(of_r + of_c)[i] for i in rng.permutation(len(of_r + of_c))]
    tile = [digits[-1][1] * int(rng.integers(1, 3)) for digits in (of_r, of_c)]
    layout = rq.Layout("any", holds="scales", order=spelled(order), pad_to=tile)
    scales = scales_of(rng.integers(1, 70, 2))
    down, across = (n + -n % unit for n, unit in zip(scales.shape, tile, strict=True))
    due = np.zeros(down * across, np.uint8)
    for (r, c), byte in np.ndenumerate(scales):
        due[offset_by_digits(order, r, c, down, across)] = byte
    assert_same_bits(rq.swizzle(scales, layout=layout), due)
    assert_same_bits(rq.unswizzle(due, scales.shape, layout=layout), scales)

    order = [of_c[-1], *(of_c[i] for i in rng.permutation(len(of_c) - 1))]
    layout, count = rq.Layout("any", holds="codes", order=spelled(order)), 3 * of_c[-1][1]
    codes = rng.integers(0, 64, count, np.uint8)
    moved = sorted(range(count), key=lambda c: offset_by_digits(order, 0, c, 1, count))
    due = np.frombuffer(oracle.pack(codes[moved].tolist(), 6), np.uint8)
    assert_same_bits(rq.pack(codes, "e2m3", layout=layout), due)
    assert_same_bits(rq.unpack(due, "e2m3", count=count, layout=layout), codes)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (5, 3), (6, 9), (8, 8)], ids=str)
def test_words_are_read_as_they_lie_in_memory(shape):
    """§4.9."""
    scales, across = scales_of(shape), -(-shape[1] // 4)
    memory = np.uint8([0xEE if b is None else b for b in SCALE_LAYOUTS["deepgemm"](scales.tolist())]).view(
        "<i4"
    )
    view = memory.reshape(across, -1).T[: shape[0]]
    for words in (memory, memory.astype(">u4"), memory.reshape(across, -1), view):
        assert_same_bits(rq.unswizzle(words, shape, layout="deepgemm"), scales)


@pytest.mark.parametrize(
    "words",
    [
        np.zeros((6, 3), np.int32),
        np.zeros((6, 3), np.int32, order="F"),
        np.zeros(25, np.int32),
        np.zeros(24, np.int32)[::-1],
        np.broadcast_to(np.int32(0), (6, 3)),
    ],
)
def test_words_that_do_not_cover_the_matrix_are_refused(words):
    """§4.9."""
    with pytest.raises(ValueError, match="lie in 24 words"):
        rq.unswizzle(words, (6, 9), layout="deepgemm")

"""Codes packed into bytes along the last axis (§4.1), in the order of a layout (§4.3)."""

import math
from functools import cache

import numpy as np

from ..arrays import as_bytes, as_codes, namespace, working_on
from ..errors import InvalidValueError, check_integer
from ..floats import Array
from ..formats import FormatLike, get_format
from .catalog import PACKING, LayoutLike, code_layout
from .digits import dense, from_memory_order, to_memory_order
from .record import Layout


def packed_length(count: int, bits: int) -> int:
    """The bytes in a row of `count` codes."""
    return (count * bits + 7) // 8


@cache
def _overlaps(bits: int) -> list[tuple[slice, slice, int]]:
    """Each set of codes that lies alike in a set of bytes, and how far left of its byte a code starts."""
    codes = 8 // math.gcd(bits, 8)  # the pattern repeats after this many
    size = codes * bits // 8
    return [
        (slice(code, None, codes), slice(byte, None, size), code * bits - 8 * byte)
        for code in range(codes)
        for byte in range(code * bits // 8, packed_length(code + 1, bits))
    ]


def _shifted(part: Array, left: int) -> Array:
    if left == 0:
        return part
    return part << left if left > 0 else part >> -left


def pack_bits(codes: Array, bits: int) -> Array:
    """The packed bytes (§4.1) of uint8 codes that are known to fit."""
    shape = (*codes.shape[:-1], packed_length(codes.shape[-1], bits))
    with working_on(codes):
        data: Array = namespace(codes).zeros(shape, np.uint8)
        for lanes, places, shift in _overlaps(bits):
            part = codes[..., lanes]
            target = data[..., places][..., : part.shape[-1]]
            target |= _shifted(part, shift)
    return data


def unpack_bits(data: Array, bits: int, count: int) -> Array:
    """The first `count` codes of each row."""
    with working_on(data):
        codes: Array = namespace(data).zeros((*data.shape[:-1], count), np.uint8)
        for lanes, places, shift in _overlaps(bits):
            target = codes[..., lanes]
            part = data[..., places][..., : target.shape[-1]]
            target |= _shifted(part, -shift)
        codes &= 2**bits - 1
    return codes


def _bytes_of(region: tuple[slice, ...], bits: int) -> tuple[tuple[slice, ...], int]:
    """The bytes that hold a region of codes, and how many codes in them come before it."""
    start, stop = region[-1].start, region[-1].stop
    return (*region[:-1], slice(start // 8 * bits, packed_length(stop, bits))), start % 8


def pack_region(data: Array, region: tuple[slice, ...], codes: Array, bits: int) -> None:
    """Store the codes of one region of a tensor. Their bits in `data` must be zero beforehand."""
    index, before = _bytes_of(region, bits)
    if before:
        codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(before, 0)])
    data[index] |= pack_bits(codes, bits)


def unpack_region(data: Array, region: tuple[slice, ...], bits: int) -> Array:
    """The codes of one region of a tensor."""
    index, before = _bytes_of(region, bits)
    return unpack_bits(data[index], bits, before + region[-1].stop - region[-1].start)[..., before:]


def _with_rows(array: Array, name: str) -> Array:
    if array.ndim == 0:
        raise InvalidValueError(f"{name} must have at least one axis, not be the scalar {array}")
    return array


def _rows(array: Array) -> tuple[int, int]:
    return math.prod(array.shape[:-1]), array.shape[-1]


def pack_rows(codes: Array, bits: int, layout: Layout) -> Array:
    """`pack_bits`, with the codes of each row in a layout's order (§4.3)."""
    layout.check_row(codes.shape[-1], bits)
    if len(layout.order) > 1:
        with working_on(codes):
            codes = to_memory_order(codes.reshape(_rows(codes)), layout).reshape(codes.shape)
    return pack_bits(codes, bits)


def unpack_rows(data: Array, bits: int, count: int, layout: Layout) -> Array:
    """The first `count` codes of each row that `pack_rows` packed."""
    layout.check_row(count, bits)
    codes = unpack_bits(data, bits, count)
    if len(layout.order) > 1:
        with working_on(codes):
            codes = dense(from_memory_order(codes, layout, _rows(codes))).reshape(codes.shape)
    return codes


def pack(codes: object, fmt: FormatLike, *, layout: LayoutLike = PACKING) -> Array:
    """Pack codes along the last axis, each row in whole bytes; by default the first code lowest (§4.1)."""
    fmt = get_format(fmt)
    return pack_rows(_with_rows(as_codes(codes, fmt), "codes"), fmt.bits, code_layout(layout))


def unpack(data: object, fmt: FormatLike, *, count: int | None = None, layout: LayoutLike = PACKING) -> Array:
    """The inverse of `pack`. `count` is the number of codes in a row; by default, as many as fit."""
    bits, found = get_format(fmt).bits, code_layout(layout)
    packed = _with_rows(as_bytes(data, 8, "data"), "data")
    room = packed.shape[-1] * 8 // bits
    return unpack_rows(packed, bits, room if count is None else check_integer("count", count, 0, room), found)

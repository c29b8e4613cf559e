"""Where codes and scales lie in memory: packing and the scale swizzle (spec chapter 4)."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from .arrays import as_array, as_bytes, as_codes, namespace, working_on
from .errors import InvalidTypeError, InvalidValueError, check_integer, show
from .floats import Array
from .formats import FormatLike, get_format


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


def pack(codes: object, fmt: FormatLike) -> Array:
    """Pack codes along the last axis: first code in the lowest bits, rows padded to whole bytes (§4.1)."""
    fmt = get_format(fmt)
    return pack_bits(_with_rows(as_codes(codes, fmt), "codes"), fmt.bits)


def unpack(data: object, fmt: FormatLike, *, count: int | None = None) -> Array:
    """The inverse of `pack`. `count` is the number of codes in a row; by default, as many as fit."""
    bits = get_format(fmt).bits
    packed = _with_rows(as_bytes(data, 8, "data"), "data")
    room = packed.shape[-1] * 8 // bits
    return unpack_bits(packed, bits, room if count is None else check_integer("count", count, 0, room))


def _scale_bytes(scales: object, name: str) -> Array:
    array = as_array(scales, name)
    if array.dtype.name.startswith("float8"):
        return array.view(np.uint8)
    return as_bytes(array, 8, name)


def swizzled_shape(shape: Sequence[int]) -> tuple[int, int]:
    """A matrix's shape once it is padded to whole tiles."""
    return shape[0] + -shape[0] % 128, shape[1] + -shape[1] % 4


def swizzle(scales: object) -> Array:
    """A matrix of one-byte scales as the flat, zero-padded 128 x 4 tiles that tensor cores read (§4.2)."""
    matrix = _scale_bytes(scales, "scales")
    if matrix.ndim != 2:
        raise InvalidValueError(f"scales must be a matrix, not of shape {matrix.shape}")
    rows, columns = matrix.shape
    down, across = -(-rows // 128), -(-columns // 4)
    with working_on(matrix):
        padded: Array = namespace(matrix).zeros((down * 128, across * 4), np.uint8)
        padded[:rows, :columns] = matrix
        return padded.reshape(down, 4, 32, across, 4).transpose(0, 3, 2, 1, 4).reshape(-1)


def unswizzle(data: object, shape: Sequence[int]) -> Array:
    """The inverse of `swizzle`, for a matrix of the given shape."""
    if not isinstance(shape, Sequence) or len(shape) != 2:
        raise InvalidTypeError(f"shape must be (rows, columns), not {show(shape)}")
    rows, columns = (check_integer("each extent of shape", extent, 0) for extent in shape)
    down, across = -(-rows // 128), -(-columns // 4)
    tiles = _scale_bytes(data, "data")
    if tiles.size != down * across * 512:
        raise InvalidValueError(
            f"{rows} x {columns} swizzled scales take {down * across * 512} bytes, not {tiles.size}"
        )
    with working_on(tiles):
        padded = tiles.reshape(down, across, 32, 4, 4).transpose(0, 3, 2, 1, 4)
        return padded.reshape(down * 128, across * 4)[:rows, :columns].copy()

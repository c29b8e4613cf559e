"""A matrix of one-byte scales in a layout's order, with its padding (§4.2, §4.3)."""

import math
from collections.abc import Sequence

import numpy as np

from ..arrays import as_array, as_bytes, common_device, namespace, to_device, to_host, working_on
from ..errors import InvalidTypeError, InvalidValueError, check_integer, show
from ..floats import Array
from .catalog import SWIZZLE, LayoutLike, scale_layout
from .digits import from_memory_order, to_memory_order
from .record import Layout


def _scale_bytes(array: Array, name: str) -> Array:
    if array.dtype.name.startswith("float8"):
        return array.view(np.uint8)
    return as_bytes(array, 8, name)


def swizzle(scales: object, *, layout: LayoutLike = SWIZZLE) -> Array:
    """A matrix of one-byte scales as flat bytes, padded with zeros; by default in 128 x 4 tiles (§4.2)."""
    found, matrix = scale_layout(layout), _scale_bytes(as_array(scales, "scales"), "scales")
    if matrix.ndim != 2:
        raise InvalidValueError(f"scales must be a matrix, not of shape {matrix.shape}")
    with working_on(matrix):
        padded: Array = namespace(matrix).zeros(found.padded_shape(matrix.shape), np.uint8)
        padded[: matrix.shape[0], : matrix.shape[1]] = matrix
        return to_memory_order(padded, found)


def unswizzle(data: object, shape: Sequence[int], *, layout: LayoutLike = SWIZZLE) -> Array:
    """The inverse of `swizzle`, for a matrix of the given shape. `data` may be the layout's words (§4.9)."""
    if not isinstance(shape, Sequence) or len(shape) != 2:
        raise InvalidTypeError(f"shape must be (rows, columns), not {show(shape)}")
    rows, columns = (check_integer("each extent of shape", extent, 0) for extent in shape)
    found, array = scale_layout(layout), as_array(data, "data")
    if is_words(array, found) and hasattr(data, "dtype"):
        memory = bytes_of_words(to_host(array), array.strides, found, (rows, columns))
        array = to_device(memory, common_device(array))
    tiles, padded = _scale_bytes(array, "data"), found.padded_shape((rows, columns))
    if tiles.size != math.prod(padded):
        raise InvalidValueError(
            f"{rows} x {columns} swizzled scales take {math.prod(padded)} bytes, not {tiles.size}"
        )
    with working_on(tiles):
        return from_memory_order(tiles, found, padded)[:rows, :columns].copy()


def open_places(layout: Layout, shape: Sequence[int]) -> Array:
    """Which bytes of a swizzled matrix may hold anything (§4.4)."""
    marks = np.zeros(layout.padded_shape(shape), bool)
    marks[shape[0] :] = "rows" in layout.open_padding
    marks[:, shape[1] :] |= "columns" in layout.open_padding
    return to_memory_order(marks, layout)


def is_words(array: Array, layout: Layout) -> bool:
    """Whether each integer of `array` holds several scales."""
    return array.dtype.kind in "iu" and array.itemsize == layout.word > 1


def bytes_of_words(words: Array, strides: Sequence[int], layout: Layout, shape: Sequence[int]) -> Array:
    """The memory under a numpy array of words, if it had these strides. Its gaps come as zeros (§4.9)."""
    total = math.prod(layout.padded_shape(shape)) // layout.word
    needed = ~open_places(layout, shape).reshape(total, layout.word).all(axis=1)
    places = np.zeros((), np.int64)
    for extent, stride in zip(words.shape, strides, strict=True):
        places = np.add.outer(places, np.arange(extent) * (stride // layout.word))
    inside = ((places >= 0) & (places < total)).all()
    if not inside or (np.bincount(places.ravel(), minlength=total)[needed] != 1).any():
        steps = tuple(stride // layout.word for stride in strides)
        raise InvalidValueError(
            f"{shape[0]} x {shape[1]} scales in layout {show(layout.name)} lie in {total} words, "
            f"which an array of shape {words.shape} with strides {steps} does not match"
        )
    memory = np.zeros(total, f"<u{layout.word}")
    memory[places] = words.astype(memory.dtype)
    return memory.view(np.uint8)

"""What a function returns, in any of the forms that kernels use, as bit patterns."""

import math
import sys
from typing import Any

import numpy as np

from ..arrays import as_array, as_codes, to_host
from ..compare.verdicts import TargetFailure
from ..errors import RefquantError
from ..floats import Array, DType, bits_of, float_name, narrow, widen
from ..formats import Cast, Format
from ..layout import SWIZZLE, Layout, get_layout, packed_length, swizzle, unswizzle
from ..layout.swizzling import bytes_of_words, is_words, open_places
from ..reference.casts import code_values, encode
from ..tiling import Shape, without_ones
from ..vectors.signature import Field


def host_array(value: Any, name: str) -> Array:
    """Any array or list as numpy's. torch's pairs of FP4 codes come as bytes."""
    if type(value).__module__.partition(".")[0] == "torch":
        value = value.detach().cpu()
        if "float4" in str(value.dtype):
            value = value.view(sys.modules["torch"].uint8)
    try:
        array: Array = to_host(as_array(value, name))
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong dtype or code: {error}") from None
    return array


def packed_shape(array: Array, field: Field, shape: Shape) -> Shape | None:
    """The shape that `array` would have as the bytes of packed codes (§4.1), if its type allows that."""
    if not isinstance(field.kind, Format) or field.per != "element" or array.dtype not in (np.uint8, np.int8):
        return None
    return (*shape[:-1], packed_length(shape[-1], field.bits))


def is_packed(array: Array, field: Field, shape: Shape) -> bool:
    """Whether `array` has the shape of packed codes, and not that of plain ones."""
    return shape != array.shape == packed_shape(array, field, shape)


def is_swizzled(array: Array, field: Field, shape: Shape) -> bool:
    """Whether `array` has the size of swizzled scales (§4.2), and not that of plain ones."""
    if not field.holds_scales or len(shape) != 2:
        return False
    return math.prod(shape) != array.size == math.prod(get_layout(SWIZZLE).padded_shape(shape))


def as_packed(array: Array, field: Field, shape: Shape) -> Array:
    """The bytes of codes that must be packed. Libraries give them in many shapes."""
    wanted = packed_shape(array, field, shape)
    if wanted is None or array.size != math.prod(wanted):
        size, found = (
            math.prod(shape[:-1]) * packed_length(shape[-1], field.bits),
            f"{array.shape} {array.dtype}",
        )
        raise TargetFailure(
            f"returned a wrong shape or dtype: {shape} packed codes take {size} bytes, not {found}"
        )
    return array.reshape(wanted)


def without_words(value: Any, array: Array, layout: Layout, shape: Shape) -> Array:
    """`array`, the host's copy of `value`, as bytes if it is a layout's words (§4.9)."""
    if not is_words(array, layout) or not hasattr(value, "dtype"):
        return array
    # A copy from a device loses the gaps between its columns.
    is_torch = callable(getattr(value, "stride", None))
    strides = (
        [n * layout.word for n in value.stride()] if is_torch else getattr(value, "strides", array.strides)
    )
    try:
        return bytes_of_words(array, strides, layout, shape)
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong shape: {error}") from None


def _codes_of_values(array: Array, fmt: Format) -> tuple[Array, Array]:
    """The code of each value, and where there is none."""
    table, values = code_values(fmt), widen(array)
    order = np.argsort(bits_of(table), kind="stable").astype(np.uint8)
    codes = order.take(np.searchsorted(bits_of(table)[order], bits_of(values)), mode="clip")
    if not fmt.has_negative_zero:
        codes[values == 0] = encode(np.zeros(1, np.float32), Cast(fmt))[0]
    if fmt.nan_code is not None:
        codes = np.where(np.isnan(values), fmt.nan_code | np.signbit(values) * np.uint8(fmt.sign_bit), codes)
    return codes, (table[codes] != array) & ~(np.isnan(table[codes]) & np.isnan(values))


def _codes(array: Array, name: str, fmt: Format) -> Array:
    if array.itemsize == 1 and fmt.bits == 8 and (array.dtype == np.int8 or fmt.name == "byte"):
        return array.view(np.uint8)
    if fmt.is_integer and fmt.signed and array.dtype.kind == "i":
        # An integer format's code is its number in two's complement (§1.5).
        negative = (array < 0) & (array >= -fmt.sign_bit)
        array = np.where(negative, array.astype(np.int64) + 2**fmt.bits, array)
    try:
        return as_codes(array, fmt, name)
    except RefquantError as error:
        raise TargetFailure(f"returned a wrong dtype or code: {error}") from None


def _floats(array: Array, name: str, dtype: DType, untyped: bool) -> Array:
    """`untyped` numbers are Python's own, which can only be float64. They must fit `dtype` exactly."""
    if untyped and array.dtype == np.float64:
        narrowed = array.astype(dtype)
        if np.array_equal(narrowed.astype(np.float64), array, equal_nan=True):
            return narrowed
    if array.dtype != dtype:
        raise TargetFailure(f"returned a wrong dtype: {name} must be {dtype}, not {array.dtype}")
    return array


def _narrowed(array: Array, dtype: DType) -> tuple[Array, Array]:
    """The 16 bits of each wider float, and where it is no value of that type."""
    narrowed = narrow(widen(array), dtype)
    return bits_of(narrowed), (widen(narrowed) != array) & ~np.isnan(array)


def _check_shape(field: Field, found: Shape, wanted: Shape) -> None:
    if field.per == "vector":
        fits = math.prod(found) == math.prod(wanted)
    elif field.per == "block" or math.prod(wanted) == 1:
        fits = without_ones(found) == without_ones(wanted)
    else:
        fits = found == wanted
    if not fits:
        hint = "; codes come first" if field.name == "codes" and math.prod(found) < math.prod(wanted) else ""
        raise TargetFailure(f"returned a wrong shape: {field.name} must be {wanted}, not {found}{hint}")


def _unswizzled(array: Array, shape: Shape, layout: Layout) -> Array:
    """Scales of any type, which must have zeros for any padding that is not open."""
    size = math.prod(layout.padded_shape(shape))
    if array.size != size:
        wanted = f"{shape} swizzled scales take {size} elements"
        raise TargetFailure(f"returned a wrong shape: {wanted}, not {array.shape}")
    planes = np.ascontiguousarray(array).view(np.uint8).reshape(size, array.itemsize).T
    matrices = [unswizzle(plane, shape, layout=layout) for plane in planes]
    again = np.stack([swizzle(matrix, layout=layout) for matrix in matrices])
    if ((again != planes) & ~open_places(layout, shape)).any():
        rule = "§4.2" if layout == get_layout(SWIZZLE) else f"layout {layout.name}"
        raise TargetFailure(f"returned swizzled scales whose padding is not all zero, as {rule} requires")
    return np.stack(matrices, axis=-1).view(array.dtype)[..., 0]


def in_shape(
    array: Array, field: Field, shape: Shape, packed: bool, swizzled: Layout | None
) -> tuple[Array, bool]:
    """One result in `shape`, but that its codes may still be packed, and whether they are."""
    if is_packed(array, field, shape) or (packed and array.shape == packed_shape(array, field, shape)):
        return array, True
    if swizzled and field.holds_scales:
        array = _unswizzled(array, shape, swizzled)
    _check_shape(field, array.shape, shape)
    return array.reshape(shape), False


def as_patterns(array: Array, field: Field, untyped: bool) -> tuple[Array, Array | None]:
    """The bits of a result. If codes or 16-bit scales came as their values, also where none has the value."""
    kind = field.storage if field.kind is None else field.kind
    with np.errstate(all="ignore"):
        if not isinstance(kind, Format):
            if field.per == "block" and field.bits == 16 and array.dtype in (np.float32, np.float64):
                return _narrowed(array, kind)
            if field.per == "block" and field.bits == 16 and array.dtype == np.uint16:
                return array, None
            return bits_of(_floats(array, field.name, kind, untyped)), None
        if float_name(array.dtype):
            return _codes_of_values(array, kind)
        return _codes(array, field.name, kind), None

"""From the arrays of a layout to what they may mean: formats, a shape and blocks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InvalidValueError
from ...files import LazyTensor
from ...files.dtypes import PACKED_BITS
from ...floats import FLOAT32, DType
from ...formats import Format, find_format, get_format
from ...layout import get_layout, packed_length
from ...quantized import as_scalar
from ...recipes import Recipe, get_recipe
from ...tiling import Shape, place_block, scale_shape, without_ones
from .table import CheckpointLayout
from .views import (
    INT4_SIGN,
    NIBBLES,
    BlockCodes,
    BlockField,
    PaddedScales,
    Part,
    PowerScales,
    WordCodes,
    WordZeroPoints,
)

_BYTES = np.dtype(np.uint8)
# The blocks that a shape of scales may stand for, the likeliest first.
_BLOCKS: dict[str | None, tuple[Shape, ...]] = {
    "e4m3": ((16,), (32,)),
    "e8m0": ((32,), (16,), (128,), (128, 128), (32, 32)),
    None: ((), (-1,), (128, 128), (128,), (64,), (32,), (64, 64), (32, 32), (-1, -1)),
}
# The layouts in memory that one-byte scales may have been saved in, with their likeliest block.
_SWIZZLES = {"e4m3": ("cublas",), "e8m0": ("cublas", "aiter")}


@dataclass(frozen=True)
class Packed:
    """A quantized tensor in a checkpoint, with its arrays in the shapes of a `QuantizedTensor`'s."""

    recipe: Recipe  # in our own layout the one that made it; in others, only how a loader decodes it
    shape: Shape
    block: Shape
    data: Part
    scales: Part
    global_scale: np.float32 | None = None
    amax: np.float32 | None = None
    zero_points: Part | None = None
    row_global_scale: LazyTensor | None = None  # these two replace the numbers, if each row has its own
    row_amax: LazyTensor | None = None
    turned: bool = False  # it stands for the original with its last two axes exchanged
    twin: "Packed | None" = None  # the same values in other formats, which other recipes give


def type_name(codes: LazyTensor) -> str:
    """numpy's name for the type, or the header's for one that numpy cannot hold packed."""
    return codes.packed_as[0] if codes.packed_as else codes.dtype.name


def is_gguf_blocks(tensor: LazyTensor) -> bool:
    return tensor.packed_as is not None and tensor.packed_as[0] not in PACKED_BITS


def read_scalar(tensor: LazyTensor | None) -> np.float32 | None:
    if tensor is not None and (tensor.size != 1 or not tensor.is_float):
        raise InvalidValueError(f"its global scale is {tensor.dtype} of shape {tensor.shape}, not one float")
    return None if tensor is None else as_scalar(tensor.read(), "the global scale")


def _as_stored(element: Format, block: Shape, scale: Format | None, decode: str) -> Recipe:
    return Recipe(
        "as stored",
        element=element,
        block=block,
        scale_format=scale,
        scale_input="a / Q",
        global_scale="A" if "g" in decode else None,
        zero_point="0" if "z" in decode else None,
        adds_zero_point="z" in decode,
        decode=decode,
    )


def _formats(layout: CheckpointLayout, codes: LazyTensor, scales: LazyTensor) -> tuple[Format, Format | None]:
    kind = type_name(codes)
    named = "e2m1" if kind == "F4" else layout.elements.get(kind, kind if kind.startswith("float8") else "")
    element = find_format(named) if named else None
    scale = get_format("e8m0") if type_name(scales) == "uint8" else find_format(type_name(scales))
    if element and element.signed:
        if scale and scale.name in _BLOCKS and not element.is_integer:
            return element, scale
        if scales.is_float and (element.bits == 8 or element.is_integer):
            return element, None
    raise InvalidValueError(f"{kind} elements with {type_name(scales)} scales are not a known layout")


def _code_bytes(layout: CheckpointLayout, codes: LazyTensor) -> LazyTensor:
    """The codes as rows of bytes."""
    shape = codes.packed_as[1] if codes.packed_as else codes.shape
    if not shape or codes.axes:
        raise InvalidValueError("its arrays are not row-major matrices")
    if codes.packed_as and shape[-1] % 2:
        raise InvalidValueError(f"its rows of {shape[-1]} F4 codes do not end on a byte")
    if codes.swapped:
        raise InvalidValueError("its codes are in the other byte order")
    length = shape[-1] // 2 if codes.packed_as else shape[-1] * codes.dtype.itemsize
    shape = (*shape[:-2], shape[-2] * length) if layout.runs else (*shape[:-1], length)
    return replace(codes, shape=shape, dtype=_BYTES, packed_as=None)


def _block(shape: Shape, scales: Shape, fmt: Format | None, *, exact: bool) -> Shape | None:
    for block in _BLOCKS[fmt.name if fmt else None]:
        if len(block) <= len(shape):
            wanted = scale_shape(shape, placed := place_block(block, shape))
            if wanted == scales if exact else without_ones(wanted) == without_ones(scales):
                return placed
    return None


def _padded(shape: Shape, scales: LazyTensor, fmt: Format | None) -> Iterator[tuple[Shape, Part]]:
    """Scales that lack the plain shape may be padded, and swizzled too. The original will tell which."""
    if fmt is None or len(shape) < 2:
        return
    block = place_block(_BLOCKS[fmt.name][0], shape)
    plain, flat = scale_shape(shape, block), replace(scales, shape=(scales.size,))
    if without_ones(plain) == without_ones(scales.shape) or not scales.size:
        return
    for layout in map(get_layout, _SWIZZLES[fmt.name]):
        if scales.size == math.prod((*plain[:-2], *layout.padded_shape(plain[-2:]))):
            for swizzled in (True, False):
                yield block, PaddedScales(flat, plain, layout, swizzled)


def _with_twin(packed: Packed) -> Packed:
    """DeepSeek's E8M0 scales are often stored as floats."""
    if not isinstance(packed.scales, LazyTensor) or not packed.scales.is_float:
        return packed
    recipe = packed.recipe.replace(scale_format=get_format("e8m0"))
    twin = replace(packed, recipe=recipe, scales=PowerScales(packed.scales, packed.scales.shape))
    return replace(packed, twin=twin)


def _stated_shape(stated: LazyTensor | None, words: Shape) -> Shape:
    if stated is None or stated.shape != (len(words),) or stated.dtype.kind not in "iu":
        raise InvalidValueError("it has no weight_shape to say how wide its codes are")
    shape = tuple(stated.read().tolist())
    if len(shape) < 2 or min(shape) < 1 or (*shape[:-1], -(-shape[-1] // NIBBLES)) != words:
        raise InvalidValueError(f"words of shape {words} are not the 4-bit codes of a {shape} tensor")
    return shape


def _integers(arrays: Mapping[str, LazyTensor], data: LazyTensor, element: Format) -> Packed:
    """Integers in words. With zero points, signed and unsigned codes are stored alike."""
    if "order" in arrays:
        raise InvalidValueError("its columns are grouped by weight_g_idx, and not in their order")
    scales, points = arrays["scales"], arrays.get("zero_points")
    shape = _stated_shape(arrays.get("shape"), arrays["codes"].shape)
    groups = scales.shape[-1] if scales.shape[:-1] == shape[:-1] else 0
    if not groups or shape[-1] % groups:
        raise InvalidValueError(f"scales of shape {scales.shape} fit no groups of a {shape} tensor")
    words: tuple[DType, Shape] = np.dtype(np.int32), (*shape[:-2], -(-shape[-2] // NIBBLES), groups)
    if points and (points.dtype, points.shape) != words:
        raise InvalidValueError(f"its zero points are {points.dtype} {points.shape}, not int32 {words[1]}")
    block = place_block((shape[-1] // groups,), shape)

    def read_as(fmt: Format) -> Packed:
        flip = INT4_SIGN * fmt.signed
        codes = WordCodes(data, (*shape[:-1], packed_length(shape[-1], 4)), flip, shape[-1])
        zero_points = WordZeroPoints(points, scales.shape, flip) if points else None
        recipe = _as_stored(fmt, block, None, "(q - z) * S" if points else "q * S")
        return Packed(recipe, shape, block, codes, scales, zero_points=zero_points)

    return replace(read_as(element), twin=read_as(get_format("uint4")) if points else None)


def _interleaved(layout: CheckpointLayout, stored: LazyTensor) -> Packed:
    """Blocks that each hold a scale, any zero point, and then the codes."""
    assert stored.packed_as is not None
    kind, shape = stored.packed_as
    if kind not in layout.interleaved:
        raise InvalidValueError(f"its type is {kind}, and only {', '.join(layout.interleaved)} are decoded")
    recipe, order = get_recipe(layout.interleaved[kind]["recipe"]), layout.interleaved[kind]["order"]
    block, bits = place_block(recipe.block, shape), recipe.element.bits
    blocks, number = scale_shape(shape, block), recipe.scale_dtype(FLOAT32)
    start = number.itemsize * (2 if recipe.zero_point else 1)
    stored = replace(stored, shape=(*blocks, start + packed_length(block[-1], bits)))
    codes = BlockCodes(stored, (*shape[:-1], packed_length(shape[-1], bits)), start, bits, get_layout(order))
    points = BlockField(stored, blocks, number.itemsize, number) if recipe.zero_point else None
    return Packed(recipe, shape, block, codes, BlockField(stored, blocks, 0, number), zero_points=points)


def interpret(layout: CheckpointLayout, arrays: Mapping[str, LazyTensor]) -> list[Packed]:
    """What the arrays may stand for, the likeliest first. Exact shapes come before squeezed ones."""
    arrays = {part: tensor.anchored() for part, tensor in arrays.items()}
    if layout.interleaved:
        return [_interleaved(layout, arrays["codes"])]
    element, scale_format = _formats(layout, arrays["codes"], arrays["scales"])
    data, scales = _code_bytes(layout, arrays["codes"]), arrays["scales"]
    if scales.axes:
        raise InvalidValueError("its arrays are not row-major matrices")
    if element.is_integer:
        return [_integers(arrays, data, element)]
    scales = replace(scales, dtype=_BYTES) if scale_format else scales
    g = read_scalar(arrays.get("global_scale"))
    decode = "q * S" if g is None else "q * (S / g)" if layout.global_divides else "q * (S * g)"

    def shape_of(codes: LazyTensor) -> Shape:
        return (*codes.shape[:-1], codes.shape[-1] * 8 // element.bits)

    def packed(codes: LazyTensor, block: Shape, view: Part) -> Packed:
        recipe = _as_stored(element, block, scale_format, decode)
        return Packed(recipe, shape_of(codes), block, codes, view, g, turned=codes is not data)

    ways = [(data, scales)]
    if layout.may_be_turned and len(data.shape) > 1 and scales.size > 1:
        ways.append(
            (data.transposed(), scales.transposed() if len(scales.shape) == len(data.shape) else scales)
        )
    found: list[Packed] = []
    for exact in (True, False):
        for codes, view in () if found else ways:
            shape = shape_of(codes)
            if (exact or not view.axes) and (block := _block(shape, view.shape, scale_format, exact=exact)):
                found.append(_with_twin(packed(codes, block, replace(view, shape=scale_shape(shape, block)))))
    found += [packed(data, *padded) for padded in _padded(shape_of(data), scales, scale_format)]
    if not found:
        raise InvalidValueError(
            f"scales of shape {scales.shape} fit no known block of a {shape_of(data)} tensor"
        )
    return found

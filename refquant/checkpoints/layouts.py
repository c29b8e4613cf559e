"""How each tool lays a quantized tensor out in a checkpoint. docs/checkpoints.md has the table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InvalidValueError
from ..files import LazyTensor, Tensors
from ..files.stored import LazyQuantized, read_contents
from ..formats import Format, find_format, get_format
from ..quantized import as_scalar
from ..recipes import Recipe
from ..tiling import Shape, place_block, scale_shape

OWN_LAYOUT = "refquant"
NO_SCALES = "its scales are missing"

_BYTES = np.dtype(np.uint8)
# The blocks that a shape of scales may stand for, the likeliest first.
_BLOCKS: dict[str | None, tuple[Shape, ...]] = {
    "e4m3": ((16,), (32,)),
    "e8m0": ((32,), (16,), (128,), (128, 128)),
    None: ((), (-1,), (128, 128), (128,), (64,), (32,)),
}


@dataclass(frozen=True)
class Packed:
    """A quantized tensor in a checkpoint, with its arrays in the shapes of a `QuantizedTensor`'s."""

    recipe: Recipe  # in our own layout the one that made it; in others, only how a loader decodes it
    shape: Shape
    block: Shape
    data: LazyTensor
    scales: LazyTensor
    global_scale: np.float32 | None = None
    amax: np.float32 | None = None
    zero_points: LazyTensor | None = None
    row_global_scale: LazyTensor | None = None  # these two replace the numbers, if each row has its own
    row_amax: LazyTensor | None = None


@dataclass(frozen=True)
class Found:
    """What a checkpoint holds for the original tensor `name`. `packed` is None if there is a `problem`."""

    name: str
    layout: str
    parts: tuple[LazyTensor, ...]
    packed: Packed | None = None
    problem: str = ""
    damaged: bool = False


def _scalar(tensor: LazyTensor | None) -> np.float32 | None:
    if tensor is not None and (tensor.size != 1 or not tensor.is_float):
        raise InvalidValueError(f"its global scale is {tensor.dtype} of shape {tensor.shape}, not one float")
    return None if tensor is None else as_scalar(tensor.read(), "the global scale")


def own_layout(name: str, stored: LazyQuantized) -> Found:
    about, parts = stored.description, {part: tensor.anchored() for part, tensor in stored.parts.items()}
    g, amax = parts.get("global_scale"), parts.get("amax")
    arrays = parts["data"], parts["scales"]
    packed = Packed(about.recipe, about.shape, about.block, *arrays, zero_points=parts.get("zero_points"))
    if about.recipe.has_row_global:
        packed = replace(packed, row_global_scale=g, row_amax=amax)
    else:
        packed = replace(packed, global_scale=_scalar(g), amax=_scalar(amax))
    return Found(name, OWN_LAYOUT, tuple(stored.parts.values()), packed)


def _formats(data: LazyTensor, scales: LazyTensor) -> tuple[Format, Format | None]:
    element = get_format("e2m1") if data.dtype == _BYTES else find_format(data.dtype.name)
    scale = get_format("e8m0") if scales.dtype == _BYTES else find_format(scales.dtype.name)
    if element and element.signed and not element.is_integer:
        if scale and scale.name in _BLOCKS:
            return element, scale
        if scales.is_float and element.bits == 8:
            return element, None
    raise InvalidValueError(f"{data.dtype} elements with {scales.dtype} scales are not a known layout")


def _block(shape: Shape, scales: Shape, fmt: Format | None) -> Shape:
    def squeezed(extents: Shape) -> list[int]:
        return [n for n in extents if n != 1]

    for block in _BLOCKS[fmt.name if fmt else None]:
        placed = place_block(block, shape) if len(block) <= len(shape) else None
        if placed and squeezed(scale_shape(shape, placed)) == squeezed(scales):
            return placed
    raise InvalidValueError(f"scales of shape {scales} fit no known block of a {shape} tensor")


def _packed(data: LazyTensor, scales: LazyTensor, g: LazyTensor | None, decode: str) -> Packed:
    element, scale_format = _formats(data, scales)
    if not data.shape or data.axes or scales.axes:
        raise InvalidValueError("its arrays are not row-major matrices")
    shape = (*data.shape[:-1], data.shape[-1] * 8 // element.bits)
    block = _block(shape, scales.shape, scale_format)
    recipe = Recipe(
        "as stored",
        element=element,
        block=block,
        scale_format=scale_format,
        scale_input="a / Q",
        global_scale=None if g is None else "A",
        decode="q * S" if g is None else decode,
    )
    scales = replace(scales, shape=scale_shape(shape, block), dtype=_BYTES if scale_format else scales.dtype)
    return Packed(recipe, shape, block, replace(data, dtype=_BYTES).anchored(), scales.anchored(), _scalar(g))


def _found(
    name: str, layout: str, data: LazyTensor, scales: LazyTensor | None, g: LazyTensor | None
) -> Found:
    parts = tuple(part for part in (data, scales, g) if part is not None)
    if scales is None:
        return Found(name, layout, parts, problem=NO_SCALES, damaged=True)
    decode = "q * (S / g)" if layout == "compressed-tensors" else "q * (S * g)"
    try:
        return Found(name, layout, parts, _packed(data, scales, g, decode))
    except InvalidValueError as error:
        return Found(name, layout, parts, problem=str(error))


def find_foreign(tensors: Mapping[str, LazyTensor]) -> Iterator[Found]:
    """The quantized tensors that other tools wrote, known by their names and types."""
    for key, data in tensors.items():
        if data.is_float:
            continue
        if key.endswith("_blocks") and data.dtype == _BYTES and len(data.shape) > 1 and data.shape[-1] == 16:
            name = key.removesuffix("_blocks")
            rows = replace(data, shape=(*data.shape[:-2], data.shape[-2] * 16))
            yield _found(name, "gpt-oss", rows, tensors.get(f"{name}_scales"), None)
            continue
        name = key.removesuffix("_packed")
        scales = tensors.get(f"{name}_scale") or tensors.get(f"{name}_scale_inv")
        divisor, multiplier = tensors.get(f"{name}_global_scale"), tensors.get(f"{name}_scale_2")
        if divisor or (name != key and (scales or name.endswith("weight"))):
            yield _found(name, "compressed-tensors", data, scales, divisor)
        elif multiplier or (scales and data.dtype == _BYTES):
            yield _found(name, "modelopt", data, scales, multiplier)
        elif scales:  # both tools store 8-bit elements alike
            yield _found(name, "fp8", data, scales, None)


def quantized_keys(tensors: Tensors) -> set[str]:
    """The arrays that are codes or scales of a quantized tensor, in any layout, and so are not data."""
    keys = {part.name for found in find_foreign(tensors) for part in found.parts}
    for shard in read_contents(tensors):
        own = (content for content in shard.values() if isinstance(content, LazyQuantized))
        keys.update(part.name for content in own for part in content.parts.values())
    return keys


def select_data(tensors: Tensors, patterns: Sequence[str] | None) -> list[LazyTensor]:
    """`Tensors.select`, but with no pattern it leaves out the scales of quantized tensors."""
    scales = set() if patterns else quantized_keys(tensors)
    if data := [tensor for tensor in tensors.select(patterns) if tensor.name not in scales]:
        return data
    raise InvalidValueError(f"{tensors.path} holds only quantized tensors; give the original instead")

"""Finding the quantized tensors of a checkpoint, by the names and types of its arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...errors import InvalidValueError
from ...files import LazyTensor, Tensors
from ...files.stored import LazyQuantized, read_contents
from .packed import Packed, interpret, is_gguf_blocks, read_scalar, type_name
from .table import CheckpointLayout, checkpoint_layouts

OWN_LAYOUT = "refquant"
NO_SCALES = "its scales are missing"

# The scales of activations and of the KV cache, which no layout of a weight lists.
_SCALED = ("input", "activation", "pre_quant", ".output", ".q", ".k", ".v", ".kv", ".prob")
_OTHER_SCALES = tuple(f"{scaled}_{part}" for scaled in _SCALED for part in ("scale", "global_scale"))
_OTHER_ZERO_POINTS = tuple(f"{scaled}_zero_point" for scaled in _SCALED)


@dataclass(frozen=True)
class Found:
    """What a checkpoint holds for the original tensor `name`. It has no `meanings` if it has a `problem`."""

    name: str
    layout: str
    parts: tuple[LazyTensor, ...]
    meanings: tuple[Packed, ...] = ()  # several, if only the original can tell which is meant
    problem: str = ""
    damaged: bool = False
    either_way_round: bool = False


def own_layout(name: str, stored: LazyQuantized) -> Found:
    about, parts = stored.description, {part: tensor.anchored() for part, tensor in stored.parts.items()}
    g, amax = parts.get("global_scale"), parts.get("amax")
    arrays = parts["data"], parts["scales"]
    packed = Packed(about.recipe, about.shape, about.block, *arrays, zero_points=parts.get("zero_points"))
    if about.recipe.has_row_global:
        packed = replace(packed, row_global_scale=g, row_amax=amax)
    else:
        packed = replace(packed, global_scale=read_scalar(g), amax=read_scalar(amax))
    return Found(name, OWN_LAYOUT, tuple(stored.parts.values()), (packed,))


def _takes(layout: CheckpointLayout, key: str, codes: LazyTensor) -> bool:
    if layout.interleaved:
        return is_gguf_blocks(codes)
    if not key.endswith(layout.keys["codes"]) or (layout.only and type_name(codes) not in layout.only):
        return False
    return not layout.runs or (
        codes.dtype == "u1" and len(codes.shape) > 1 and codes.shape[-1] == layout.runs
    )


def _claims(
    tensors: Mapping[str, LazyTensor],
) -> Iterator[tuple[str, CheckpointLayout, dict[str, LazyTensor]]]:
    """For each array of codes: the tensor's name, the first layout that fits, and the arrays that it has."""
    for key, codes in tensors.items():
        for layout in () if codes.is_float else checkpoint_layouts():
            if _takes(layout, key, codes):
                name = key.removesuffix(layout.keys["codes"]) + layout.original
                arrays = {part: tensors[k] for part, k in layout.keys_for(name).items() if k in tensors}
                if not layout.known_by or arrays.keys() & layout.known_by:
                    yield name, layout, arrays
                    break


def find_foreign(tensors: Mapping[str, LazyTensor]) -> Iterator[Found]:
    """The quantized tensors that are in other tools' layouts."""
    for name, layout, arrays in _claims(tensors):
        found = Found(name, layout.name, tuple(arrays.values()), either_way_round=layout.either_way_round)
        if "scales" in layout.keys and "scales" not in arrays:
            yield replace(found, problem=NO_SCALES, damaged=True)
            continue
        try:
            found = replace(found, meanings=tuple(interpret(layout, arrays)))
        except InvalidValueError as error:
            found = replace(found, problem=str(error))
        yield found


def weight_keys(tensors: Tensors) -> set[str]:
    """The arrays that are codes or scales of a quantized tensor, in any layout.

    A name such as `weight_scale` says so alone, since its codes may be in a shard that was not given.
    """
    keys = {array.name for *_, arrays in _claims(tensors) for array in arrays.values()}
    endings = {key for layout in checkpoint_layouts() for key in layout.keys_for("weight").values()}
    scales = tuple(key for key in endings if key.startswith("weight_"))
    keys.update(key for key in tensors if key.endswith(scales))
    for shard in read_contents(tensors):
        own = (content for content in shard.values() if isinstance(content, LazyQuantized))
        keys.update(part.name for content in own for part in content.parts.values())
    return keys


def is_activation_scale(name: str) -> bool:
    return name.endswith(_OTHER_SCALES)


def quantized_keys(tensors: Tensors) -> set[str]:
    """The arrays that are codes or scales, of weights or of activations, and so are not data."""
    return weight_keys(tensors) | {key for key in tensors if key.endswith(_OTHER_SCALES + _OTHER_ZERO_POINTS)}


def select_data(tensors: Tensors, patterns: Sequence[str] | None) -> list[LazyTensor]:
    """`Tensors.select`, but with no pattern it leaves out the scales of quantized tensors."""
    scales = set() if patterns else quantized_keys(tensors)
    if data := [tensor for tensor in tensors.select(patterns) if tensor.name not in scales]:
        return data
    raise InvalidValueError(f"{tensors.path} holds only quantized tensors; give the original instead")

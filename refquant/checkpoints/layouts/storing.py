"""Storing a recipe's codes and scales in a layout that servers load."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import InvalidValueError, show
from ...files.dtypes import named_dtype
from ...files.safetensors import Slot
from ...floats import FLOAT32, Array, DType, widen
from ...ops import dequantize, quantize
from ...recipes import Recipe
from ...reference.casts import code_values
from ...tiling import Region, Shape, blocks_of, place_block, scale_shape
from ..chunked import Piece, packed_region
from .table import CheckpointLayout, ServedScheme, checkpoint_layouts
from .views import INT4_SIGN, NIBBLES

SERVED_LAYOUT = "compressed-tensors"


@dataclass(frozen=True)
class Storage:
    """How the tensors of one recipe are stored."""

    recipe: Recipe
    layout: CheckpointLayout
    scheme: ServedScheme
    inverts: bool = False  # the recipe's g multiplies, and the layout's divides

    @property
    def rows(self) -> int:
        """A region must start at a multiple of this many rows."""
        return NIBBLES if self.recipe.zero_point else 1

    def _type(self, part: str) -> DType:
        return named_dtype(self.scheme.types[part])

    def weights(self) -> dict[str, Any]:
        """What config.json says about the weights."""
        groups = {} if self.scheme.block else {"group_size": self.recipe.block[0]}
        return self.scheme.weights | groups | {"symmetric": not self.recipe.zero_point, "dynamic": False}

    def slots(self, shape: Shape, dtype: DType) -> dict[str, Slot]:
        """The arrays of a matrix, by their parts in the layout."""
        recipe, (rows, columns), codes = self.recipe, shape, self._type("codes")
        if columns % (group := self.weights().get("group_size", 1)):
            raise InvalidValueError(f"{SERVED_LAYOUT} needs whole groups of {group}, and a row has {columns}")
        blocks = scale_shape(shape, place_block(recipe.block, shape))
        floats = FLOAT32 if recipe.narrow_scale else recipe.scale_dtype(dtype)
        slots = {
            "codes": Slot(codes, (rows, columns * recipe.element.bits // (8 * codes.itemsize))),
            "scales": Slot(self._type("scales") if "scales" in self.scheme.types else floats, blocks),
        }
        if "global_scale" in self.scheme.types:
            slots["global_scale"] = Slot(self._type("global_scale"), (1,))
        if recipe.zero_point:
            slots["zero_points"] = Slot(codes, (-(-rows // NIBBLES), blocks[1]))
        if "shape" in self.layout.keys:
            slots["shape"] = Slot(np.dtype(np.int64), (2,))
        return slots

    def divisor(self, g: Any) -> np.float32:
        """The stored global scale, for the recipe's own g or None."""
        with np.errstate(all="ignore"):
            return np.float32(1 if g is None else np.float32(1) / g if self.inverts else g)

    def arrays(self, shape: Shape, region: Region, piece: Piece) -> Iterator[tuple[str, Region, Array]]:
        """Each part that a quantized region of a matrix adds to, where, and the values."""
        recipe, blocks = self.recipe, blocks_of(region, place_block(self.recipe.block, shape))
        flip = INT4_SIGN * (recipe.element.is_integer and recipe.element.signed)
        codes, (rows, columns) = self._type("codes"), packed_region(region, recipe.element.bits)
        data = np.ascontiguousarray(piece.data ^ np.uint8(flip * 0x11) if flip else piece.data)
        words = slice(columns.start // codes.itemsize, columns.stop // codes.itemsize)
        yield "codes", (rows, words), data.view("<i4" if codes.itemsize == 4 else codes)
        if "scales" in self.scheme.types:
            yield "scales", blocks, piece.scales.view(self._type("scales"))
        else:
            yield "scales", blocks, _scale_values(recipe, piece.scales)
        if piece.zero_points is not None:
            points = np.pad(
                piece.zero_points ^ np.uint8(flip), ((0, -len(piece.zero_points) % NIBBLES), (0, 0))
            )
            shifted = points.reshape(-1, NIBBLES, points.shape[1]).astype(np.uint32)
            shifted <<= 4 * np.arange(NIBBLES, dtype=np.uint32)[:, None]
            place = blocks_of(blocks, (NIBBLES, 1))
            yield "zero_points", place, np.bitwise_or.reduce(shifted, axis=1).view(codes)
        if "global_scale" in self.scheme.types:
            if not 0 < (g := self.divisor(piece.global_scale)) < np.inf:
                raise InvalidValueError(f"its global scale would be {g}, which a loader cannot divide by")
            yield "global_scale", (slice(0, 1),), np.array([g])
        if "shape" in self.layout.keys:
            yield "shape", (slice(0, 2),), np.array(shape)


def _scale_values(recipe: Recipe, scales: Array) -> Array:
    return code_values(recipe.narrow_scale)[scales] if recipe.narrow_scale else scales


def _holds(scheme: ServedScheme, recipe: Recipe) -> bool:
    scale, block = recipe.narrow_scale.name if recipe.narrow_scale else "float", list(recipe.block)
    grouped = len(block) == 1 and block[0] % NIBBLES == 0
    fits = block == scheme.block if scheme.block else grouped
    return fits and recipe.element.name in scheme.elements and scale in scheme.scale_formats


def _decodes_alike(storage: Storage) -> bool:
    """Whether a loader's (q - z) * S / g gives the recipe's values on a probe, to within a few roundings."""
    recipe = storage.recipe
    if recipe.element.is_integer and not recipe.element.signed and not recipe.zero_point:
        return False  # a loader would subtract 8
    x = np.linspace(-0.37, 0.91, 64, dtype=np.float32) * np.array([[1], [-0.3]], np.float32)
    q, table = quantize(x, recipe, block=16, backend="numpy"), code_values(recipe.element)
    z = 0 if q.zero_points is None else table[q.zero_points].repeat(16, -1)
    scales = widen(_scale_values(recipe, q.scales)).repeat(16, -1)
    with np.errstate(all="ignore"):
        loaded = (table[q.codes] - z) * (scales / storage.divisor(q.global_scale))
        return bool(np.allclose(loaded, dequantize(q, backend="numpy"), rtol=2.0**-20, atol=0))


def find_storage(recipe: Recipe) -> Storage:
    """How compressed-tensors holds a recipe's tensors, or an error that says why it cannot."""

    def refusal(reason: str) -> InvalidValueError:
        return InvalidValueError(f"{SERVED_LAYOUT} cannot hold recipe {show(recipe.name)}: {reason}")

    listed = [Storage(recipe, layout, scheme) for layout in checkpoint_layouts() for scheme in layout.schemes]
    storage = next((storage for storage in listed if _holds(storage.scheme, recipe)), None)
    if storage is None:
        scale = recipe.narrow_scale.name if recipe.narrow_scale else "float"
        block = "x".join(map(str, recipe.block)).replace("-1", "a row") or "the whole tensor"
        titles = ", ".join(option.scheme.title for option in listed)
        raise refusal(
            f"it has {recipe.element.name} codes with {scale} scales, in blocks of {block}; choose "
            f"{titles}, or a variant with the same formats and blocks"
        )
    if recipe.transform:
        raise refusal("a loader would not undo its transform")
    if recipe.has_row_global:
        raise refusal("it has a global scale for each row")
    if recipe.global_scale and "global_scale" not in storage.scheme.types:
        raise refusal(f"{storage.scheme.title} has no global scale")
    if recipe.zero_point and (recipe.zero_point_format or "zero_points" not in storage.layout.keys):
        raise refusal("only INT4 has zero points, and they are integers")
    for option in (storage, replace(storage, inverts=True)):
        if _decodes_alike(option):
            return option
    raise refusal(f"a loader would not decode it as {recipe.decode}")

"""TensorRT's dynamic quantize layer (§5.17), after its documentation: a recipe, and TensorRT's rules."""

import warnings
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..arrays import as_array, as_floats, to_host, working_on
from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_integer, show
from ..floats import Array, widen
from ..formats import FORMATS
from ..observers import extremes
from ..ops import quantize
from ..quantized import QuantizedTensor, as_scalar
from ..recipes import Recipe, plain_recipes
from ..registry import check_backend
from ..tiling import Shape, check_block

_ELEMENTS = {"fp4": FORMATS["e2m1"], "fp8": FORMATS["e4m3"], "int8": FORMATS["int8"]}
_BASES = {"fp8": "nvfp4", "e8m0": "mxfp4_rceil", "float": "fp8_1x128"}


@lru_cache(maxsize=64)
def _recipe(to_type: str, scale_type: str, block: Shape) -> Recipe:
    recipe = plain_recipes()[_BASES[scale_type]].replace(
        name=f"dynamic_{to_type}_{scale_type}",
        description=f"DynamicQuantize to {to_type} with {scale_type} scales",
        element=_ELEMENTS[to_type],
        block=block,
    )
    for plain in plain_recipes().values():  # NVFP4 and MXFP8 keep their own names
        if recipe.replace(name=plain.name, description=plain.description) == plain:
            return plain
    return recipe


def _check_double_quant_scale(value: object, scale_type: str) -> np.float32:
    if scale_type != "fp8":
        raise InvalidValueError(f"double_quant_scale goes with fp8 scales only, not with {scale_type} scales")
    shape = as_array(value, "double_quant_scale").shape
    if shape not in ((), (1,)):
        raise InvalidValueError(f"double_quant_scale must be a scalar, not an array of shape {shape}")
    scale = as_scalar(value, "double_quant_scale")
    if not 0 < scale < np.inf:
        raise InvalidValueError(
            f"double_quant_scale must be positive and finite in float32, not {show(value)}"
        )
    return scale


class DynamicQuantize:
    """Quantizes by blocks, with a scale for each block that is computed from the input.

    `to_type` is "fp4", "fp8" or "int8", and `scale_type` is "fp8", "e8m0" or "float". A block is `block_size`
    elements along `axis`, unless `block_shape` gives an extent for every axis, with -1 for a whole one.
    """

    def __init__(
        self,
        to_type: str = "fp4",
        scale_type: str = "fp8",
        axis: int = -1,
        block_size: int = 16,
        block_shape: Sequence[int] | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        self.to_type, self.scale_type = to_type, scale_type
        self.axis, self.block_size, self.block_shape = axis, block_size, block_shape
        self._backend = check_backend(backend)

    @property
    def to_type(self) -> str:
        return self._to_type

    @to_type.setter
    def to_type(self, value: str) -> None:
        self._to_type = check_choice("to_type", value, _ELEMENTS)

    @property
    def scale_type(self) -> str:
        return self._scale_type

    @scale_type.setter
    def scale_type(self, value: str) -> None:
        self._scale_type = check_choice("scale_type", value, _BASES)

    @property
    def axis(self) -> int:
        return self._axis

    @axis.setter
    def axis(self, value: int) -> None:
        self._axis = check_integer("axis", value)

    @property
    def block_size(self) -> int:
        return self._block_size

    @block_size.setter
    def block_size(self, value: int) -> None:
        size = check_integer("block_size", value)
        if size not in (16, 32):
            raise InvalidValueError(f"block_size must be 16 or 32, not {size}; block_shape allows others")
        self._block_size = size

    @property
    def block_shape(self) -> Shape | None:
        return self._block_shape

    @block_shape.setter
    def block_shape(self, value: Sequence[int] | None) -> None:
        if value is not None and (isinstance(value, str | bytes) or not isinstance(value, Sequence)):
            raise InvalidTypeError(f"block_shape must be a sequence of extents or None, not {show(value)}")
        self._block_shape = check_block(value) if value else None

    def _block(self, shape: Shape) -> tuple[Shape, int]:
        """The recipe's block and the axis that places it, if TensorRT allows them for `shape`."""
        if not shape:
            raise InvalidValueError("the input must have at least one axis, but it is a scalar")
        if block := self._block_shape:
            if len(block) != len(shape):
                raise InvalidValueError(
                    f"block_shape {block} must have the rank of the input's shape {shape}"
                )
            if any(extent != -1 and n % extent for extent, n in zip(block, shape, strict=True)):
                raise InvalidValueError(f"block_shape {block} does not divide the input's shape {shape}")
            return block, -1
        rank, axis, size = len(shape), self._axis, self._block_size
        if not -rank <= axis < rank or axis % rank < rank - 2:
            raise InvalidValueError(f"axis must be one of the last two axes of shape {shape}, not {axis}")
        if shape[axis] % size:
            raise InvalidValueError(f"block_size {size} does not divide axis {axis}, of length {shape[axis]}")
        return (size,), axis

    def __call__(self, x: object, double_quant_scale: object = None) -> QuantizedTensor:
        """Codes and scales. `double_quant_scale` is the d that fp8 scales are relative to, or else 1."""
        values = as_floats(x)
        block, axis = self._block(values.shape)
        scale = np.float32(1) if self._scale_type == "fp8" else None
        if double_quant_scale is not None:
            scale = _check_double_quant_scale(double_quant_scale, self._scale_type)
        recipe = _recipe(self._to_type, self._scale_type, block)
        q = quantize(values, recipe, axis=axis, global_scale=scale, backend=self._backend)
        if scale is not None and double_quant_scale is None and (lost := self._zeroed_blocks(values, q)):
            warnings.warn(
                f"{lost} of {q.scales.size} blocks became zero, as they are too small for an fp8 scale; "
                f"pass a double_quant_scale such as amax / {int(recipe.element.max) * 448}",
                stacklevel=2,
            )
        return q

    def _zeroed_blocks(self, x: Array, q: QuantizedTensor) -> int:
        zero = to_host(q.scales) == 0
        if not zero.any():
            return 0
        # Each axis splits into the block's index and the index within it, which never needs a copy.
        split = [n for pair in zip(zero.shape, q.block, strict=True) for n in pair]
        with working_on(x):
            blocks = x.reshape(split)
        amax = extremes.amax(blocks, tuple(range(0, len(split), 2)), self._backend)
        return int(np.count_nonzero(zero & (widen(amax).reshape(zero.shape) > 0)))

    def __repr__(self) -> str:
        block = f"axis={self._axis}, block_size={self._block_size}"
        if self._block_shape:
            block = f"block_shape={self._block_shape}"
        return f"DynamicQuantize(to_type={self._to_type!r}, scale_type={self._scale_type!r}, {block})"

"""The records that go into and come out of block quantization."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import as_array, as_codes, as_floats, common_device, on_device, to_host
from .errors import InvalidTypeError, InvalidValueError, check_integer, show
from .floats import Array, DType, require_ieee_arithmetic, widen
from .layout import pack, packed_length, unpack_bits
from .recipes import Recipe, get_recipe
from .recipes.catalog import RecipeLike
from .tiling import Shape, check_block, place_block, scale_shape


def scale_dtype(recipe: Recipe) -> DType:
    """uint8 for scale codes, or float32."""
    return np.dtype(np.float32 if recipe.scale_format is None else np.uint8)


def packed_shape(shape: Shape, recipe: Recipe) -> Shape:
    """The shape of a tensor's packed codes (§4.1)."""
    return (*shape[:-1], packed_length(shape[-1], recipe.element.bits))


def as_scales(scales: object, recipe: Recipe) -> Array:
    """A caller's block scales as an array of `scale_dtype`."""
    if recipe.scale_format is not None:
        return as_codes(scales, recipe.scale_format, "scales")
    values = as_floats(scales, "scales")
    return values if values.dtype == np.float32 else widen(to_host(values))


def as_scalar(value: object, name: str) -> np.float32:
    """A caller's A or g, rounded to float32 on the host."""
    array = to_host(as_array(value, name))
    if array.size != 1:
        raise InvalidValueError(f"{name} must be one number, not an array of shape {array.shape}")
    if array.dtype.kind in "iu":
        array = array.astype(np.float64)
    try:
        return np.float32(widen(as_floats(array.reshape(1)))[0])
    except InvalidTypeError:
        raise InvalidTypeError(f"{name} must be a number, not {show(value)}") from None


def _is_device_scalar(value: Any) -> bool:
    """Whether a kernel can read this A or g where it lies."""
    return on_device(value) and value.shape == () and value.dtype == np.float32 and value.data.ptr % 4 == 0


def as_amax(value: object) -> np.float32:
    """A caller's A as a float32, if it is finite and not negative (§3.11)."""
    amax = as_scalar(value, "amax")
    if not 0 <= amax < np.inf:
        raise InvalidValueError(f"amax must be finite in float32 and not negative, not {show(value)}")
    return abs(amax)


def as_global_scale(value: object) -> np.float32:
    """A caller's g."""
    g = as_scalar(value, "global_scale")
    if not 0 < g < np.inf:
        raise InvalidValueError(f"global_scale must be finite and positive in float32, not {show(value)}")
    return g


@dataclass(frozen=True)
class Job:
    """What a backend is asked to quantize with. Every field has been checked already."""

    recipe: Recipe
    block: Shape  # a positive extent for every axis of the input
    amax: np.float32 | None = None
    global_scale: np.float32 | None = None
    scales: Array | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantizedTensor:
    """A tensor as codes and scales. Its arrays are numpy's, or CuPy's if it lies on a GPU.

    data: the codes, packed along the last axis (§4.1).
    scales: uint8 codes or float32, one for each block.
    global_scale: the recipe's own g as a float32, or None.
    amax: the A that g came from, or None. Where a GPU measured it, A and g are 0-d arrays there.
    block: the extent of a block along every axis.
    """

    recipe: Recipe
    shape: Shape
    block: Shape
    data: Array
    scales: Array
    global_scale: Any = None
    amax: Any = None

    def __post_init__(self) -> None:
        # Compiled backends trust these shapes with raw pointers.
        if not isinstance(self.recipe, Recipe):
            raise InvalidTypeError(f"recipe must be a Recipe, not {show(self.recipe)}")
        fields = vars(self)
        for name, least in (("shape", 0), ("block", 1)):
            if not isinstance(fields[name], tuple | list):
                raise InvalidTypeError(f"{name} must have an extent for each axis, not {show(fields[name])}")
            fields[name] = tuple(
                check_integer(f"each extent of {name}", n, least, 2**62) for n in fields[name]
            )
        if not self.shape or len(self.block) != len(self.shape):
            raise InvalidValueError(f"block {self.block} does not have the axes of shape {self.shape}")
        self._check("data", np.dtype(np.uint8), packed_shape(self.shape, self.recipe))
        self._check("scales", scale_dtype(self.recipe), scale_shape(self.shape, self.block))
        if self.recipe.global_scale and self.global_scale is None:
            raise InvalidValueError(f"recipe {show(self.recipe.name)} needs a global_scale")
        for name in ("global_scale", "amax"):
            value = fields[name]
            if value is not None and not self.recipe.global_scale:
                raise InvalidValueError(
                    f"recipe {show(self.recipe.name)} has no use for {name}={show(value)}"
                )
            if value is not None and type(value) is not np.float32 and not _is_device_scalar(value):
                fields[name] = as_scalar(value, name)
        if type(self.data) is not np.ndarray or type(self.scales) is not np.ndarray:
            common_device(self.data, self.scales, self.global_scale, self.amax)

    def _check(self, name: str, dtype: DType, shape: Shape) -> None:
        array = getattr(self, name)
        if not (isinstance(array, np.ndarray) or on_device(array)) or array.dtype != dtype:
            found = getattr(array, "dtype", type(array).__name__)
            raise InvalidTypeError(f"{name} must be an array of {dtype}, not {found}")
        if array.shape != shape:
            raise InvalidValueError(
                f"{name} has shape {array.shape}, but a {self.shape} tensor in blocks of {self.block} "
                f"needs {shape}"
            )

    @classmethod
    def from_codes(
        cls,
        codes: object,
        scales: object,
        recipe: RecipeLike,
        *,
        axis: int = -1,
        block: object = None,
        global_scale: object = None,
        amax: object = None,
    ) -> "QuantizedTensor":
        """A tensor from unpacked codes and scales that were made elsewhere."""
        require_ieee_arithmetic()
        recipe = get_recipe(recipe)
        codes = as_codes(codes, recipe.element)
        return cls(
            recipe=recipe,
            shape=codes.shape,
            block=place_block(recipe.block if block is None else check_block(block), codes.shape, axis),
            data=pack(codes, recipe.element),
            scales=as_scales(scales, recipe),
            global_scale=None if global_scale is None else as_global_scale(global_scale),
            amax=None if amax is None else as_amax(amax),
        )

    @property
    def codes(self) -> Array:
        """One uint8 code for each element. Each access unpacks them anew."""
        return unpack_bits(self.data, self.recipe.element.bits, self.shape[-1])

    @property
    def nbytes(self) -> int:
        """The size of the codes, the scales and g."""
        return int(self.data.nbytes + self.scales.nbytes) + 4 * (self.global_scale is not None)

    def to_host(self) -> "QuantizedTensor":
        """This tensor with numpy arrays."""
        if not any(map(on_device, vars(self).values())):
            return self
        return QuantizedTensor(**{name: to_host(value) for name, value in vars(self).items()})

    def __repr__(self) -> str:
        g = "" if self.global_scale is None else f", global_scale={self.global_scale}"
        return f"QuantizedTensor({self.recipe.name!r}, shape={self.shape}, block={self.block}{g})"

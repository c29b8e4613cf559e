"""The records that go into and come out of block quantization."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import as_array, as_codes, as_floats, common_device, on_device, to_host
from .errors import InvalidTypeError, InvalidValueError, check_integer, show
from .floats import FLOAT32, Array, DType, float_name, narrow, require_ieee_arithmetic, widen
from .formats import Format
from .layout import pack, packed_length, unpack_bits
from .recipes import Recipe, get_recipe
from .recipes.catalog import RecipeLike
from .tiling import Region, Shape, blocks_of, check_block, place_block, scale_shape

# A search adds up a block's errors in order, so the block is held whole (§3.16).
MAX_SEARCHED_BLOCK = 2**16


def packed_shape(shape: Shape, recipe: Recipe) -> Shape:
    """The shape of a tensor's packed codes (§4.1)."""
    return (*shape[:-1], packed_length(shape[-1], recipe.element.bits))


def place_blocks(recipe: Recipe, shape: Shape, axis: object = -1, block: object = None) -> Shape:
    """The extent of a block along every axis of a tensor, if the recipe can take such a tensor."""
    placed = place_block(recipe.block if block is None else check_block(block), shape, axis)
    if (recipe.transform or recipe.has_row_global) and operator.index(axis) not in (-1, len(shape) - 1):  # type: ignore[arg-type]
        field = "transform" if recipe.transform else "global_block"
        raise InvalidValueError(
            f"the {field} of recipe {show(recipe.name)} runs along the last axis, "
            f"so axis={axis} cannot be used; transpose the tensor first"
        )
    check_blocks(recipe, shape, placed)
    if recipe.error and (size := math.prod(map(min, placed, shape))) > MAX_SEARCHED_BLOCK:
        raise InvalidValueError(
            f"recipe {show(recipe.name)} has an error to search by, "
            f"so a block has at most {MAX_SEARCHED_BLOCK} elements, not {size}"
        )
    return placed


def check_blocks(recipe: Recipe, shape: Shape, block: Shape) -> None:
    """Refuse a placed block, or a row, that the recipe's g or transform cannot have."""
    if recipe.has_row_global and any(min(pair) > 1 for pair in zip(block[:-1], shape, strict=False)):
        raise InvalidValueError(f"global_block='row' needs a block that lies along one row, not {block}")
    if recipe.transform and shape[-1] % len(recipe.transform):
        raise InvalidValueError(
            f"the transform of recipe {show(recipe.name)} takes runs of {len(recipe.transform)}, "
            f"which do not divide a row of {shape[-1]}"
        )


def _as_stored(
    given: object, name: str, fmt: Format | None, kind: Callable[[DType], DType], dtype: DType | None
) -> Array:
    if fmt is not None:
        return as_codes(given, fmt, name)
    values = as_floats(given, name)
    wanted = kind(values.dtype if dtype is None else dtype)
    if values.dtype == wanted:
        return values
    return widen(to_host(values)) if wanted == FLOAT32 else narrow(widen(to_host(values)), wanted)


def as_scales(scales: object, recipe: Recipe, dtype: DType | None = None) -> Array:
    """A caller's block scales as they are stored. `dtype` is the input's, or else their own."""
    return _as_stored(scales, "scales", recipe.narrow_scale, recipe.scale_dtype, dtype)


def as_zero_points(zero_points: object, recipe: Recipe, dtype: DType | None = None) -> Array:
    """A caller's zero points, as `as_scales` takes scales."""
    if not recipe.zero_point:
        raise InvalidValueError(
            f"zero_points have no use, as recipe {show(recipe.name)} has no zero_point; "
            "uint8_tensor is one that has"
        )
    fmt = None if recipe.zero_point_format else recipe.element
    try:
        return _as_stored(zero_points, "zero_points", fmt, recipe.zero_point_dtype, dtype)
    except InvalidValueError as error:
        if fmt is None or not (fmt.is_integer and fmt.signed):
            raise
        top = 2**fmt.bits - 1
        raise InvalidValueError(f"{error}; they are codes, so give a signed z as z & {top}") from None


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


def _input_type(stored: object) -> DType:
    """The input's type, as far as scales or zero points that are stored in it tell."""
    dtype = getattr(stored, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and float_name(dtype) else FLOAT32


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


def as_rows(value: object, name: str, shape: Shape) -> Array:
    """A caller's A or g for each row of a tensor, or one for all, as float32 on the host (§3.17)."""
    array, rows = to_host(as_array(value, name)), (*shape[:-1], 1)
    if array.size == 1:
        return np.full(rows, as_scalar(value, name))
    if array.shape not in (rows, rows[:-1]):
        raise InvalidValueError(
            f"{name} must be one number, or one for each row, of shape {rows}, not {array.shape}"
        )
    return widen(as_floats(array.astype(np.float64) if array.dtype.kind in "iu" else array, name)).reshape(
        rows
    )


def as_global(value: object, name: str, recipe: Recipe, shape: Shape) -> Any:
    """A caller's `amax` or `global_scale` for a tensor of this shape, if it meets §3.11."""
    check = as_amax if name == "amax" else as_global_scale
    if value is None or not recipe.has_row_global:
        return None if value is None else check(value)
    rows = as_rows(value, name, shape)
    for end in (rows.min(), rows.max()) if rows.size else ():
        check(float(end))
    return np.abs(rows)


def of_rows(value: Any, region: Region) -> Any:
    """The part of an A or a g that a region needs: its rows' own, or the tensor's."""
    return value[region[:-1]] if getattr(value, "ndim", 0) else value


@dataclass(frozen=True)
class Job:
    """What a backend is asked to quantize with. Every field has been checked already."""

    recipe: Recipe
    block: Shape  # a positive extent for every axis of the input
    amax: Any = None  # a float32, or under `has_row_global` a numpy array of shape [..., 1]
    global_scale: Any = None  # likewise
    scales: Array | None = None
    zero_points: Array | None = None

    def within(self, region: Region) -> "Job":
        """The job for a region of the input. Any A or g that it has still holds for the whole."""
        here = blocks_of(region, self.block)
        supplied = (None if array is None else array[here] for array in (self.scales, self.zero_points))
        return Job(
            self.recipe, self.block, of_rows(self.amax, region), of_rows(self.global_scale, region), *supplied
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantizedTensor:
    """A tensor as codes and scales. Its arrays are numpy's, or CuPy's if it lies on a GPU.

    data: the codes, packed along the last axis (§4.1).
    scales: uint8 codes or floats, one for each block.
    zero_points: one for each block, encoded like the codes unless the recipe says otherwise; or None.
    global_scale: the recipe's own g as a float32, or None.
    amax: the A that g came from, or None. Where a GPU measured it, A and g are 0-d arrays there.
    Where the recipe has them for each row, both are arrays of shape [..., 1].
    block: the extent of a block along every axis.
    """

    recipe: Recipe
    shape: Shape
    block: Shape
    data: Array
    scales: Array
    global_scale: Any = None
    amax: Any = None
    zero_points: Array | None = None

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
        check_blocks(self.recipe, self.shape, self.block)
        blocks = scale_shape(self.shape, self.block)
        self._check("scales", self.recipe.scale_dtype(_input_type(self.scales)), blocks)
        if self.zero_points is not None and not self.recipe.zero_point:
            raise InvalidValueError(f"recipe {show(self.recipe.name)} has no use for zero_points")
        if self.recipe.zero_point:
            if self.zero_points is None:
                raise InvalidValueError(f"recipe {show(self.recipe.name)} needs zero_points")
            self._check("zero_points", self.recipe.zero_point_dtype(_input_type(self.zero_points)), blocks)
        if self.recipe.global_scale and self.global_scale is None:
            raise InvalidValueError(f"recipe {show(self.recipe.name)} needs a global_scale")
        for name in ("global_scale", "amax"):
            value = fields[name]
            if value is not None and not self.recipe.global_scale:
                raise InvalidValueError(
                    f"recipe {show(self.recipe.name)} has no use for {name}={show(value)}"
                )
            if value is not None and self.recipe.has_row_global:
                if not on_device(value):
                    fields[name] = as_rows(value, name, self.shape)
                self._check(name, FLOAT32, (*self.shape[:-1], 1))
            elif value is not None and type(value) is not np.float32 and not _is_device_scalar(value):
                fields[name] = as_scalar(value, name)
        if (
            type(self.data) is not np.ndarray
            or type(self.scales) is not np.ndarray
            or on_device(self.zero_points)
        ):
            common_device(self.data, self.scales, self.zero_points, self.global_scale, self.amax)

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
    def _unchecked(cls, fields: dict[str, Any]) -> "QuantizedTensor":
        """For our own backends, which allocate each array by its shape. Every field must be there."""
        q = object.__new__(cls)
        vars(q).update(fields)
        return q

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
        zero_points: object = None,
    ) -> "QuantizedTensor":
        """A tensor from unpacked codes and scales that were made elsewhere."""
        require_ieee_arithmetic()
        recipe = get_recipe(recipe)
        codes = as_codes(codes, recipe.element)
        return cls(
            recipe=recipe,
            shape=codes.shape,
            block=place_blocks(recipe, codes.shape, axis, block),
            data=pack(codes, recipe.element),
            scales=as_scales(scales, recipe),
            zero_points=None if zero_points is None else as_zero_points(zero_points, recipe),
            global_scale=as_global(global_scale, "global_scale", recipe, codes.shape),
            amax=as_global(amax, "amax", recipe, codes.shape),
        )

    @property
    def codes(self) -> Array:
        """One uint8 code for each element. Each access unpacks them anew."""
        return unpack_bits(self.data, self.recipe.element.bits, self.shape[-1])

    @property
    def nbytes(self) -> int:
        """The size of the codes, the scales, the zero points and g."""
        arrays = (self.data, self.scales, self.zero_points, self.global_scale)
        return sum(int(array.nbytes) for array in arrays if array is not None)

    def to_host(self) -> "QuantizedTensor":
        """This tensor with numpy arrays."""
        if not any(map(on_device, vars(self).values())):
            return self
        return QuantizedTensor(**{name: to_host(value) for name, value in vars(self).items()})

    def __repr__(self) -> str:
        g = (
            ""
            if self.global_scale is None or self.recipe.has_row_global
            else f", global_scale={self.global_scale}"
        )
        return f"QuantizedTensor({self.recipe.name!r}, shape={self.shape}, block={self.block}{g})"

"""The public `matmul`: from what callers pass to a `Product` for a backend."""

import dataclasses
import math
import numbers
from contextlib import nullcontext

import numpy as np

from .accumulators import OUTPUTS, Accumulator, AccumulatorLike, Input, get_accumulator
from .accumulators.inputs import Element
from .arrays import (
    as_array,
    as_codes,
    as_float_dtype,
    as_floats,
    common_device,
    to_device,
    to_host,
    using_device,
)
from .errors import InvalidTypeError, InvalidValueError, show
from .floats import (
    Array,
    DType,
    bits_of,
    float_name,
    native_order,
    require_ieee_arithmetic,
    round_exact,
    widen,
)
from .formats import OTHER_ML_DTYPES, find_format
from .ops import product_shape
from .product import Matrices, Product
from .quantized import QuantizedTensor
from .reference.blocks import spread
from .reference.dot import tensor_factor, zero_of
from .reference.matmul import as_results
from .reference.units import IEEE, Unit
from .registry import check_backend, dispatch

# numpy takes about as long for this many products as to quantize one element.
_PRODUCTS_AN_ELEMENT = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Multiplicand:
    """An operand as it was given, with a row of scales for each row of elements.

    factors: those of §7.9, one for `length` elements along K; None if it needs no epilogue.
    """

    input: Input
    elements: Array
    scales: Array | None = None
    factors: Array | None = None
    length: int | None = None

    def stacked(self, run: int | None) -> Matrices:
        """With one leading axis, and a factor for each run."""
        factors, length = None, self.elements.shape[-1]
        if run is not None:
            given = (
                np.ones((*self.elements.shape[:-1], 1), np.float32) if self.factors is None else self.factors
            )
            factors = given[..., np.arange(0, length, run) // (self.length or length)]
        arrays = [None if x is None else x.reshape(-1, *x.shape[-2:]) for x in (self.scales, factors)]
        return Matrices(self.input, self.elements.reshape(-1, *self.elements.shape[-2:]), *arrays)


def element_of(dtype: DType) -> Element | None:
    """The format of an array's elements, if a unit can take them."""
    if float_name(dtype) in OUTPUTS:
        return float_name(dtype)
    return None if dtype.kind in "iub" else find_format(dtype.name) or OTHER_ML_DTYPES.get(dtype.name)


def _from_array(array: Array, name: str) -> Multiplicand:
    element = element_of(array.dtype)
    if element is None:
        raise InvalidTypeError(
            f"{name} must be a QuantizedTensor, or an array of float32, float16, bfloat16 or a small float "
            f"of ml_dtypes, not {array.dtype}"
        )
    patterns = bits_of(to_host(array))
    patterns = patterns.astype(native_order(patterns.dtype), copy=False)
    return Multiplicand(
        Input(element), patterns if isinstance(element, str) else as_codes(patterns, element, name)
    )


def _from_quantized(q: QuantizedTensor, name: str) -> Multiplicand:
    recipe, block, length = q.recipe, q.block[-1], q.shape[-1]
    if block == 1 and max(q.block) > 1 and (length > 1 or len(recipe.block) == 1):
        raise InvalidValueError(
            f"the blocks of {name} are {q.block}, and do not run along K, its last axis; "
            "transpose the tensor first, and then quantize it"
        )
    if recipe.element.table or zero_of(recipe):
        has = "the values of a table" if recipe.element.table else "a zero point"
        raise InvalidValueError(
            f"{name} is {show(recipe.name)}, and no unit takes {has}; dequantize it, or use exact_dot"
        )
    shape = (*q.shape[:-1], q.scales.shape[-1])
    scales = np.broadcast_to(spread(q.scales, (*q.block[:-1], 1), shape), shape)
    codes = q.data if recipe.element.bits == 8 else q.codes
    rows = np.ndindex(q.shape[:-1]) if recipe.has_row_global else [None]
    exact = [tensor_factor(q, row) for row in rows]
    g = np.array([round_exact(factor) for factor in exact], np.float32)
    g = g.reshape(*q.shape[:-1], 1) if recipe.has_row_global else g[0]
    if recipe.narrow_scale is None:
        with np.errstate(all="ignore"):
            return Multiplicand(
                Input(recipe.element), codes, None, widen(scales) * g, block if block < length else None
            )
    factors = np.full((*q.shape[:-1], 1), g) if recipe.global_scale or exact != [1] else None
    scales = as_codes(scales, recipe.narrow_scale, f"{name}'s scales")
    return Multiplicand(Input(recipe.element, recipe.narrow_scale, block), codes, scales, factors)


def as_operand(x: QuantizedTensor | Array, name: str) -> Multiplicand:
    return _from_quantized(x.to_host(), name) if isinstance(x, QuantizedTensor) else _from_array(x, name)


def _addend(addend: object, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Python's own numbers have no type, so they are rounded to `dtype`."""
    given = 0.0 if addend is None else addend
    array = to_host(as_floats(given, "addend"))
    if not isinstance(given, np.generic) and isinstance(given, numbers.Real | list | tuple):
        values = array.astype(np.float64).reshape(-1)
        with np.errstate(all="ignore"):
            rounded = Unit(IEEE, dtype.name).finish(values, values[None])
        array = as_results(rounded, dtype, "quiet").reshape(array.shape)
    if float_name(array.dtype) != dtype.name:
        raise InvalidTypeError(f"addend must have the result's type, {dtype}, not {array.dtype}")
    try:
        return np.broadcast_to(array.astype(dtype, copy=False), shape)
    except ValueError:
        raise InvalidValueError(f"addend has shape {array.shape}, but the result has {shape}") from None


def choose_row(
    unit: Accumulator, a: Multiplicand, b: Multiplicand, output: str
) -> tuple[Accumulator, int | None]:
    """The unit's row for these operands, and the length of a run of the epilogue if there is one (§7.9)."""
    if a.factors is None and b.factors is None:
        return unit.row_for(a.input, b.input, output), None
    row, lengths = unit.row_for(a.input, b.input, "float32"), sorted(filter(None, (a.length, b.length)))
    if lengths and (lengths[-1] % lengths[0] or lengths[0] % row.group):
        raise InvalidValueError(
            f"float32 scales change after {' and '.join(map(str, lengths))} elements along K; the shorter "
            f"block must divide the longer{f', and hold whole groups of {row.group}' * (row.group > 1)}"
        )
    return row, lengths[0] if lengths else max(a.elements.shape[-1], 1)


def plan_product(unit: Accumulator, a: Multiplicand, b: Multiplicand, addend: Array) -> Product:
    """The job for operands that are not empty, and an addend of the result's shape and type."""
    row, run = choose_row(unit, a, b, addend.dtype.name)
    stacks = [np.arange(math.prod(x.elements.shape[:-2])).reshape(x.elements.shape[:-2]) for x in (a, b)]
    pairs = np.stack(np.broadcast_arrays(*stacks), axis=-1).reshape(-1, 2).astype(np.int64)
    return Product(row, a.stacked(run), b.stacked(run), pairs, addend.reshape(-1, *addend.shape[-2:]), run)


def matmul(
    a: object,
    b: object,
    unit: AccumulatorLike,
    *,
    addend: object = None,
    dtype: object = np.float32,
    backend: str = "auto",
) -> Array:
    """[..., M, N] from [..., M, K] and [..., N, K], with the bits that a matrix unit gives (spec chapter 7).

    An operand is a `QuantizedTensor`, or an array of float32, float16, bfloat16 or a small float of
    ml_dtypes. `unit` is an `Accumulator`, its name or its file. `addend` has the type `dtype`, broadcasts to
    the result, and is the first c. Where the operands have a g or float32 scales, the unit works in float32,
    and the addend joins in the epilogue (§7.9).
    """
    record, out = get_accumulator(unit), as_float_dtype(dtype)
    if out.name not in OUTPUTS:
        raise InvalidTypeError(f"dtype must be float32, bfloat16 or float16, not {show(dtype)}")
    require_ieee_arithmetic()
    given = [x if isinstance(x, QuantizedTensor) else as_array(x, n) for x, n in ((a, "a"), (b, "b"))]
    shape = product_shape(given[0].shape, given[1].shape)
    device = common_device(*(x.data if isinstance(x, QuantizedTensor) else x for x in given))
    left, right, c = as_operand(given[0], "a"), as_operand(given[1], "b"), _addend(addend, out, shape)
    size = c.size * given[0].shape[-1]
    if size:
        job = plan_product(record, left, right, c)
        with using_device(device) if device is not None else nullcontext():
            d = dispatch(
                backend,
                lambda on: on.matmul(job),
                size=size // _PRODUCTS_AN_ELEMENT,
                device=device is not None,
            )
    else:
        choose_row(record, left, right, out.name)
        check_backend(backend)
        d = c.copy()
    return to_device(d.reshape(shape), device)

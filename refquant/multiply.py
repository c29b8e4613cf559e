"""The public `matmul`: from what callers pass to a `Product` for a backend."""

import dataclasses
import math
import numbers
from contextlib import nullcontext
from fractions import Fraction

import numpy as np

from .accumulators import OUTPUTS, Accumulator, AccumulatorLike, Input, get_accumulator
from .accumulators.inputs import Element
from .arrays import (
    as_array,
    as_codes,
    as_float_dtype,
    as_floats,
    common_device,
    namespace,
    on_device,
    plain_integers,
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
from .registry import check_backend, device_backend, dispatch

# numpy takes about as long for this many products as to quantize one element.
_PRODUCTS_AN_ELEMENT = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Multiplicand:
    """An operand as it was given, with a row of scales for each row of elements.

    factors: those of §7.9, one for `length` elements along K; None if it needs no epilogue.
    tensor: in place of `factors`, the operand itself if it lies on a GPU, where only a kernel may multiply.
    """

    input: Input
    elements: Array
    scales: Array | None = None
    factors: Array | None = None
    length: int | None = None
    tensor: QuantizedTensor | None = None

    @property
    def needs_epilogue(self) -> bool:
        return self.factors is not None or self.tensor is not None

    def stacked(self, run: int | None) -> Matrices:
        """With one leading axis, and a factor for each run."""
        factors, length = None, self.elements.shape[-1]
        if run is not None and self.tensor is None:
            given = (
                np.ones((*self.elements.shape[:-1], 1), np.float32) if self.factors is None else self.factors
            )
            factors = given[..., np.arange(0, length, run) // (self.length or length)]
        scales, factors = (None if x is None else _stack(x) for x in (self.scales, factors))
        return Matrices(self.input, _stack(self.elements), scales, factors, self.tensor)


def _stack(x: Array) -> Array:
    return x.reshape(-1, *x.shape[-2:])


def _patterns(x: Array) -> Array:
    """The bits of `x` in native byte order, where it lies. CuPy may flush floats, so it gets only these."""
    bits = bits_of(x)
    found: Array = plain_integers(bits) if on_device(x) else bits.astype(native_order(bits.dtype), copy=False)
    return found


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
    patterns = _patterns(array)
    return Multiplicand(
        Input(element), patterns if isinstance(element, str) else as_codes(patterns, element, name)
    )


def scales_by_row(q: QuantizedTensor) -> Array:
    """The bits of the scales, with a row of them for each row of elements."""
    shape = (*q.shape[:-1], q.scales.shape[-1])
    repeated = spread(_patterns(q.scales), (*q.block[:-1], 1), shape)
    scales: Array = namespace(repeated).broadcast_to(repeated, shape)
    return scales


def tensor_factors(q: QuantizedTensor) -> list[Fraction]:
    """G (§6.3), or that of each row. Of a tensor on a GPU, only g and A come to the host."""
    if on_device(q.global_scale) or on_device(q.amax):
        q = dataclasses.replace(q, global_scale=to_host(q.global_scale), amax=to_host(q.amax))
    rows = np.ndindex(q.shape[:-1]) if q.recipe.has_row_global else [None]
    return [tensor_factor(q, row) for row in rows]


def _factors(q: QuantizedTensor, exact: list[Fraction]) -> Array:
    """Step 1 of §7.9, on the host."""
    g = np.array([round_exact(factor) for factor in exact], np.float32)
    g = g.reshape(*q.shape[:-1], 1) if q.recipe.has_row_global else g[0]
    if q.recipe.narrow_scale:
        return np.full((*q.shape[:-1], 1), g)
    with np.errstate(all="ignore"):
        factors: Array = widen(scales_by_row(q).view(native_order(q.scales.dtype))) * g
        return factors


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
    codes = q.data if recipe.element.bits == 8 else q.codes
    fmt, on_gpu, factors, tensor = recipe.narrow_scale, on_device(q.data), None, None
    exact = [] if on_gpu and recipe.has_row_global else tensor_factors(q)  # the kernel checks those rows
    if fmt is None or recipe.global_scale or exact != [1]:
        factors, tensor = (None, q) if on_gpu else (_factors(q, exact), None)
    if fmt is None:
        run = block if block < length else None
        return Multiplicand(Input(recipe.element), codes, None, factors, run, tensor)
    scales = as_codes(scales_by_row(q), fmt, f"{name}'s scales")
    return Multiplicand(Input(recipe.element, fmt, block), codes, scales, factors, None, tensor)


def _operand(x: QuantizedTensor | Array, name: str, stays: bool) -> Multiplicand:
    """It is moved to the host, unless what lies on a GPU `stays` there."""
    if isinstance(x, QuantizedTensor):
        return _from_quantized(x if stays and on_device(x.data) else x.to_host(), name)
    return _from_array(x if stays else to_host(x), name)


def _addend(addend: object, dtype: DType, shape: tuple[int, ...], device: int | None) -> Array:
    """On the host, unless it lies on `device`. Python's own numbers have no type, and take `dtype`."""
    given = 0.0 if addend is None else addend
    array = as_floats(given, "addend")
    array = array if common_device(array) == device else to_host(array)
    if not isinstance(given, np.generic) and isinstance(given, numbers.Real | list | tuple):
        values = array.astype(np.float64).reshape(-1)
        with np.errstate(all="ignore"):
            rounded = Unit(IEEE, dtype.name).finish(values, values[None])
        array = as_results(rounded, dtype, "quiet").reshape(array.shape)
    if float_name(array.dtype) != dtype.name:
        raise InvalidTypeError(f"addend must have the result's type, {dtype}, not {array.dtype}")
    try:
        return namespace(array).broadcast_to(_patterns(array).view(dtype), shape)  # type: ignore[no-any-return]
    except ValueError:
        raise InvalidValueError(f"addend has shape {array.shape}, but the result has {shape}") from None


def choose_row(
    unit: Accumulator, a: Multiplicand, b: Multiplicand, output: str
) -> tuple[Accumulator, int | None]:
    """The unit's row for these operands, and the length of a run of the epilogue if there is one (§7.9)."""
    if not (a.needs_epilogue or b.needs_epilogue):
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
    c = _stack(bits_of(addend)).view(addend.dtype) if on_device(addend) else _stack(addend)
    return Product(row, a.stacked(run), b.stacked(run), pairs, c, run)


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
    arrays = [x.data if isinstance(x, QuantizedTensor) else x for x in given]
    device = common_device(*arrays)
    stays = device is not None and any(device_backend(backend, x) for x in arrays)
    with using_device(device) if device is not None else nullcontext():
        left, right = _operand(given[0], "a", stays), _operand(given[1], "b", stays)
        c = _addend(addend, out, shape, device if stays else None)
        if size := c.size * given[0].shape[-1]:
            job = plan_product(record, left, right, c)
            d = dispatch(
                backend,
                lambda on: on.matmul(job),
                size=size // _PRODUCTS_AN_ELEMENT,
                device=device is not None,
            )
        else:
            for q in filter(None, (left.tensor, right.tensor)):
                tensor_factors(q)  # no kernel will check them
            choose_row(record, left, right, out.name)
            check_backend(backend)
            d = bits_of(c).copy().view(out)
        return d.reshape(shape) if on_device(d) else to_device(d.reshape(shape), device)

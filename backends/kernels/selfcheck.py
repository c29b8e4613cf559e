"""The check of a freshly compiled kernel against the reference, before its first use.

It is there to catch a compiler, an option or a device that changes the arithmetic, in a few milliseconds. The
conformance suite is the full test. Each check takes a backend's function `run` first and the compiled kernel
last, and calls run(kernel, host array, ...). The result may lie on a GPU.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from refquant.arrays import to_host
from refquant.backend import NumpyBackend
from refquant.errors import BackendError
from refquant.floats import FLOAT32, INFINITY, Array, DType, bits_of, narrow, widen
from refquant.formats import Cast, Format
from refquant.layout import pack_bits
from refquant.quantized import Job, QuantizedTensor
from refquant.recipes import Recipe
from refquant.reference import statistics, tensors
from refquant.reference.blocks import block_amax, magnitudes
from refquant.reference.casts import Noise, code_values
from refquant.reference.statistics import Bins, Scaling
from refquant.reference.transform import transform
from refquant.tiling import Shape, scale_shape

Run = Callable[..., Any]
Rounding = Literal["integer", "e4m3", "none"]


def require_same(what: str, actual: object, expected: object) -> None:
    """Refuse a kernel whose result differs from the reference's in any bit."""
    got, wanted = np.asarray(to_host(actual)), np.asarray(expected)
    if got.shape != wanted.shape or (expected is not None and got.tobytes() != wanted.tobytes()):
        raise BackendError(
            f"the compiled kernel gives other {what} than the reference, so it will not be used"
        )


def scramble(count: int) -> Array:
    """Well-mixed 32-bit integers that are the same under every numpy."""
    mixed = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    return mixed ^ (mixed >> 13)


def _cast_inputs(dtype: DType) -> Array:
    """Every 16-bit pattern. Wider types get every bfloat16, which includes the ties, and its neighbours."""
    patterns = np.arange(2**16, dtype=np.uint16)
    if dtype.itemsize == 2:
        return patterns.view(dtype)
    with np.errstate(invalid="ignore"):
        bits = bits_of((patterns.astype(np.uint32) << 16).view(FLOAT32).astype(dtype))
    return np.concatenate([bits - 1, bits, bits + 1]).view(dtype)


def check_encode(run: Run, cast: Cast, dtype: DType, kernel: object) -> None:
    x = _cast_inputs(dtype)
    if cast.format.table:
        near = bits_of(np.array(cast.format.thresholds, FLOAT32).astype(dtype))
        x = np.concatenate([x, np.concatenate([near - 1, near, near + 1]).view(dtype)])
    if cast.refuses_nan:
        x = x[~np.isnan(widen(x))]
    require_same("codes", run(kernel, x, cast), tensors.encode(x, cast))


def _noise(shape: Shape, width: int) -> Noise:
    """Random numbers in the narrowest type that holds them. A third are 0, and a third the greatest."""
    mixed = scramble(math.prod(shape)).reshape(shape)
    bits = np.choose(mixed % 3, [mixed >> (32 - width), np.uint32(0), np.uint32(2**width - 1)])
    return Noise(bits.astype(np.min_scalar_type(2**width - 1)), width)


def check_stochastic_encode(run: Run, cast: Cast, dtype: DType, kernel: object) -> None:
    x = _cast_inputs(dtype)
    x = x[~np.isnan(widen(x))] if cast.refuses_nan else x
    for start, width in enumerate((3, 13, 32)):
        noise = _noise(x[start::4].shape, width)
        require_same("codes", run(kernel, x[start::4], cast, noise), tensors.encode(x[start::4], cast, noise))


def check_decode(run: Run, fmt: Format, kernel: object) -> None:
    codes = (np.arange(1027) % 2**fmt.bits).astype(np.uint8)
    require_same("values", run(kernel, codes), code_values(fmt)[codes])


def _block_inputs(dtype: DType, columns: int = 160) -> Array:
    """Rows from subnormal to huge, with short significands (so many ties), zeros, an infinity and a NaN."""
    rows = 64
    noise = scramble(rows * columns).reshape(rows, columns)
    exponents = np.r_[0, 2, 5, 9, 14, 20, 250, 254, 40:240:25, 96:144].astype(np.int64)[:, None]
    fields = np.maximum(exponents - (noise & 7), 0).astype(np.uint32)
    kept = np.where(np.arange(rows)[:, None] % 2, 0x807FFFF8, 0x80780000).astype(np.uint32)
    x = ((noise & kept) | (fields << 23)).view(np.float32)
    x[20, :40], x[21, :40:3], x[22, 3], x[23, 150] = 0.0, -0.0, np.inf, np.nan
    return narrow(x, dtype)


def _recipe_inputs(recipe: Recipe, dtype: DType) -> Array:
    """More rows for what came after §3.10: of one sign, of few values, and of every size at once."""
    x = _block_inputs(dtype, 256 if len(recipe.transform or "") > 32 else 160)
    if recipe.format_version == 1:
        return x
    noise = scramble(16 * x.shape[1]).reshape(16, -1)
    steps = (noise % 33).astype(FLOAT32) - 16
    # Under a scale that is no power of two, these lie on ties that a fused product and sum would move.
    ties = steps * (1 + np.arange(1, 17, dtype=FLOAT32)[:, None] / 32)
    wide = (noise[:2] & 0xBFFFFFFF).view(FLOAT32)
    more = [ties, np.abs(widen(x[44:46])), -np.abs(widen(x[46:48])), wide]
    return np.concatenate([x, narrow(np.concatenate(more), dtype)])


def hard_cases(recipe: Recipe, dtype: DType) -> Iterator[tuple[Array, Job]]:
    """The input and jobs of `check_quantize`, for a kernel that takes only some blocks."""
    x = _recipe_inputs(recipe, dtype)
    return ((x, job) for job in _jobs(recipe, x.shape))


def _globals(recipe: Recipe, shape: Shape, value: float) -> Any:
    """An A or a g. Where each row has its own, they differ."""
    if not recipe.has_row_global:
        return np.float32(value)
    return (value * (1 + np.arange(shape[0]) / 64)).astype(FLOAT32)[:, None]


def _blocks(recipe: Recipe, *blocks: Shape) -> list[Shape]:
    return [(1, block[1]) if recipe.has_row_global else block for block in blocks]


def _jobs(recipe: Recipe, shape: Shape) -> Iterator[Job]:
    for block in _blocks(recipe, (1, 16), (1, 32), (16, 16), (32, 1), (3, 7), shape):
        job = Job(recipe, block)
        if recipe.global_scale and block[1] != 7:
            yield dataclasses.replace(job, amax=_globals(recipe, shape, 2688 if block == (1, 16) else 11.3))
        if recipe.global_scale and block == (1, 16):
            yield dataclasses.replace(job, global_scale=_globals(recipe, shape, 2.0**-130))
        if not recipe.global_scale or block[1] == 7:
            yield job


def _require_same_tensor(actual: QuantizedTensor, expected: QuantizedTensor) -> None:
    for field in ("amax", "global_scale", "scales", "zero_points", "data"):
        require_same(field, getattr(actual, field), getattr(expected, field))


def check_quantize(run: Run, recipe: Recipe, dtype: DType, kernel: object) -> None:
    x = _recipe_inputs(recipe, dtype)
    for job in _jobs(recipe, x.shape):
        _require_same_tensor(run(kernel, x, job).to_host(), tensors.quantize(x, job))


def check_every_job(run: Run, recipe: Recipe, dtype: DType, output: DType | None, kernel: object) -> None:
    """As `check_quantize`, and with the caller's scales. `run` also takes the noise of a stochastic recipe.

    With the type of an `output`, it is fake_quantize.
    """
    x, widths = _recipe_inputs(recipe, dtype), itertools.cycle((8, 32, 11))

    def check(part: Array, job: Job) -> QuantizedTensor:
        noise = _noise(part.shape, next(widths)) if recipe.rounding == "stochastic" else None
        actual, expected = run(kernel, part, job, noise), tensors.quantize(part, job, noise)
        if output is None:
            _require_same_tensor(actual, expected)
        else:
            require_same("values", actual, tensors.dequantize(expected, output))
        return expected

    for job in _jobs(recipe, x.shape):
        check(x, job)
    # Rows of moderate sizes, which are finite, as one block that is larger than any tile.
    finite = x[30:60].reshape(1, -1)
    q = check(finite, Job(recipe, finite.shape))
    check(finite[:, ::-1], Job(recipe, finite.shape, scales=q.scales, zero_points=q.zero_points))


def _stored(grid: Shape, fmt: Format | None, dtype: DType, step: int = 1) -> Array:
    """Scales or zero points: every code, or floats of every sign and exponent."""
    index: Array = np.arange(math.prod(grid), dtype=np.uint32).reshape(grid) * np.uint32(step)
    if fmt is not None:
        return np.asarray(index % 2**fmt.bits, np.uint8)
    bits = (index << 23) | (scramble(index.size).reshape(grid) >> 9)
    return (bits if dtype.itemsize == 4 else (bits >> 16).astype(np.uint16)).view(dtype)


def check_dequantize(
    run: Run, recipe: Recipe, dtype: DType, kernel: object, stored: tuple[DType, DType] = (FLOAT32, FLOAT32)
) -> None:
    """`stored` are the types of the scales and the zero points, where the recipe leaves them to the input."""
    shape, bits = (64, 256 if len(recipe.transform or "") > 32 else 160), recipe.element.bits
    data = pack_bits((scramble(math.prod(shape)) >> (32 - bits)).astype(np.uint8).reshape(shape), bits)
    for block, g in zip(_blocks(recipe, (1, 16), (1, 32), (3, 7)), (0.37, 2.0**-130, 1e30), strict=True):
        grid = scale_shape(shape, block)
        arrays = {"data": data, "scales": _stored(grid, recipe.narrow_scale, recipe.scale_dtype(stored[0]))}
        if recipe.zero_point:
            fmt = None if recipe.zero_point_format else recipe.element
            arrays["zero_points"] = _stored(grid, fmt, recipe.zero_point_dtype(stored[1]), 129)
        if recipe.global_scale:
            arrays["global_scale"] = _globals(recipe, shape, g)
        q = QuantizedTensor(recipe=recipe, shape=shape, block=block, **arrays)
        require_same("values", run(kernel, q, dtype), tensors.dequantize(q, dtype))


def transform_cases(signs: str, dtype: DType) -> tuple[Array, Array]:
    """Runs and their transforms, which are float32 for float64 input.

    They have like sizes, from subnormal to huge; sizes far apart, some of which cancel; a NaN; and zeros.
    """
    noise = scramble(8 * max(len(signs), 64)).reshape(8, -1)
    fields = np.array([0, 104, 120, 127, 247, 90, 90, 0], np.uint32)[:, None] + (noise >> 23 & 7)
    fields[5:7, ::2] += 42
    wide = ((noise & 0x807FFFFF) | (fields << 23)).view(FLOAT32)
    wide[5, 2::4], wide[6, 3], wide[7] = -wide[5, ::4], np.nan, -0.0
    x = narrow(wide, dtype).reshape(-1, len(signs))
    return x, narrow(transform(widen(x), signs, dtype), dtype if dtype.itemsize == 2 else FLOAT32)


def check_transform(run: Run, signs: str, dtype: DType, kernel: object) -> None:
    x, expected = transform_cases(signs, dtype)
    require_same("transformed values", run(kernel, x), expected)


def _statistics_inputs(dtype: DType) -> Array:
    """32 shuffled rows that cover the type's range in order. The last of each sign is not all finite."""
    index = np.arange(2**16, dtype=np.uint32).reshape(32, 2048)
    top = (index & 0xF800) | (index * 725 + (index >> 11 & 15) * 97) & 0x7FF
    bits: Array = top.astype(f"u{dtype.itemsize}") << (8 * dtype.itemsize - 16)
    if dtype.itemsize > 2:  # neighbours of the ties too, but zeros and infinities stay exact
        bits += index % 3 * (top & 15 != 0)
    return bits.view(dtype)


def check_amax(run: Run, dtype: DType, finite_only: bool, kernel: object) -> None:
    """`run` gives the bits of each block's largest magnitude, as a float32. A NaN counts as infinite."""
    x = _statistics_inputs(dtype)
    sizes = magnitudes(widen(x))
    counted = (sizes * (sizes < INFINITY) if finite_only else sizes).view(FLOAT32)
    for block in ((1, 2048), (32, 2048), (4, 1), (3, 7)):  # long spans of memory, then strips of columns
        found, expected = to_host(run(kernel, x, block)), block_amax(counted, block).view(np.uint32)
        require_same("maxima", np.minimum(found.ravel(), INFINITY), np.minimum(expected.ravel(), INFINITY))


def check_min_max(run: Run, dtype: DType, kernel: object) -> None:
    x = _statistics_inputs(dtype)
    # With NaNs, of one sign, and of both; dense and strided. Rows 0 and 16 have the two zeros in one column.
    whole = [(part, ()) for part in (x[14:18], x[:15], x[16:31], x[5::16], x[5::16].copy())]
    for part, keep in (*whole, (x, (0,)), (x[15::8], (1,)), (x[::16], (1,)), (x[16:31], (1,))):
        require_same("extremes", run(kernel, part, keep), statistics.min_max(part, keep))


def check_histogram(run: Run, dtype: DType, kernel: object) -> None:
    x = _statistics_inputs(dtype)
    # Two divisors are subnormal, and a GPU's shared memory does not hold 10,000 bins.
    for count, factor, divisor in ((300, 300, 11.3), (2048, 2048, 1e-38), (9, 1, 2**-132), (10**4, 10**4, 3)):
        bins = Bins(count, np.float32(factor), np.float32(divisor), skip_zeros=count == 9)
        require_same("counts", run(kernel, x, bins, np.float32(0)), statistics.histogram(x, bins))
    for origin, divisor in np.array([(-3.3, 11.3), (-1e-39, 1e-38)], np.float32):
        bins = Bins(300, np.float32(300), divisor)
        expected = NumpyBackend().shifted_histogram(x, bins, origin)
        require_same("counts", run(kernel, x, bins, origin), expected)


def check_scale(run: Run, dtype: DType, out: DType, rounding: Rounding, half: bool, kernel: object) -> None:
    x = _statistics_inputs(dtype).T.reshape(512, 128)  # each row now covers the whole range
    values = [1, 4, 127 / 3.3, 448 / 2.7, 0, 1e-40, 3e38, 66000, 0.37, 0.5, np.inf]
    for part, shape in ((x, (1, 128)), (x[::4], (128, 1))):
        factors = np.resize(values, shape).astype(statistics.working_dtype(dtype))
        scaling = Scaling(factors, factors, rounding, -128, 4095, half)
        expected = statistics.scale_round_clamp(part, scaling, out)
        require_same("values", run(kernel, part, scaling, out), expected)

"""Inputs aimed at boundaries. They are built from the oracle's tables, never from the product's."""

import dataclasses

import numpy as np

from tests import oracle

F32 = np.float32

# User-defined formats at the edges of §1.7.
OTHER_FORMATS = {
    "two_bit_float": oracle.Format(1, 0, 1),
    "two_bit_integer": oracle.Format(0, 1, 0),
    "unsigned_integer": oracle.Format(0, 8, 0, signed=False),
    "tiny_integer": oracle.Format(0, 4, 128, symmetric=True),
    "huge_integer": oracle.Format(0, 3, -124),
    "tiny_float": oracle.Format(1, 6, 128),
    "huge_float": oracle.Format(3, 2, -120),
    "no_mantissa_fn": oracle.Format(3, 0, 3, "fn"),
    "no_mantissa_fnuz": oracle.Format(3, 0, 3, "fnuz"),
    "no_normals": oracle.Format(1, 2, 1, "ieee"),
    "one_nan": oracle.Format(3, 1, 3, "ieee"),
    "unsigned_ieee": oracle.Format(3, 2, 3, "ieee", signed=False),
    "unsigned_fn": oracle.Format(4, 3, 7, "fn", signed=False),
    "widest_exponent": oracle.Format(8, 0, 128, signed=False),
    "small_scale": oracle.Format(3, 0, 2, "fn", signed=False, has_zero=False),
    "p3109_without_mantissa": oracle.Format(2, 0, 1, "p3109"),
    "unsigned_p3109": oracle.Format(3, 2, 2, "p3109", signed=False),
}
ALL_FORMATS = oracle.FORMATS | OTHER_FORMATS

# User-defined tables at the edges of §1.9.
OTHER_TABLES = {
    "table_without_zero": [0.1, 0.3, 0.7, 5.0],
    "table_with_negative_zero": [-3.0, -1.0, -0.0, 0.25, 0.5, 1.0, 2.0, 6.0],
    "table_with_a_threshold_at_zero": [-2.0, -0.3, 0.3, 2.0],
    "tiny_table": [k * 2.0**-149 for k in (-7, -2, 0, 1, 4, 5, 8, 11)],
    "huge_table": [-(2.0**126), 1e-30, 1.5 * 2.0**125, 2.0**126],
    "longest_table": [((k - 100) / 37) ** 3 for k in range(256)],
}


def fields_of(name):
    """A format as a recipe's file gives it: a name that is built in, or else its fields."""
    if name in OTHER_TABLES:
        return {"name": name, "table": OTHER_TABLES[name]}
    return {"name": name} | dataclasses.asdict(OTHER_FORMATS[name]) if name in OTHER_FORMATS else name


def narrow(x, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(dtype)


def unsigned(dtype):
    return np.dtype(f"u{np.dtype(dtype).itemsize}")


def with_neighbours(x):
    """Each magnitude with the one below and the one above it. A neighbour of 0 or infinity is a NaN."""
    words = x.view(unsigned(x.dtype))
    return np.stack([words - 1, words, words + 1], axis=-1).ravel().view(x.dtype)


def random_words(rng, shape, dtype):
    kind = unsigned(dtype)
    return rng.integers(0, np.iinfo(kind).max, shape, kind, endpoint=True).view(dtype)


def grid(fmt):
    """Every magnitude of a format and every midpoint, continuing past the largest, as float64."""
    if isinstance(fmt, oracle.Table):
        return np.unique(np.abs([*np.uint32(fmt.words).view(F32), *map(float, fmt.thresholds)], dtype=float))
    values = np.array([float(value) for value in fmt.ladder])
    return np.sort(np.concatenate([values, (values[:-1] + values[1:]) / 2]))


def cast_inputs(fmt, dtype, seed=0):
    """Values, midpoints and their neighbours, the ends of `dtype`, and some random numbers. NaN included."""
    rng = np.random.default_rng(seed)
    points = grid(fmt)
    between = np.interp(rng.uniform(0, len(points), 60), np.arange(len(points)), points)
    ends = [0, np.inf, points[0] / 2, 2.0**-149, 2.0**-126, 2.0**-14, 2.0**31, 2.0**32, 2.0**128, 1e-300]
    magnitudes = np.concatenate(
        [
            with_neighbours(narrow(np.concatenate([points, ends]), dtype)),
            narrow([*between, np.nan], dtype),
            random_words(rng, 40, dtype),
        ]
    )
    words = magnitudes.view(unsigned(dtype))
    sign = words.dtype.type(1 << (8 * words.itemsize - 1))
    return np.unique(np.concatenate([words, words ^ sign])).view(dtype)


def without_nan(x):
    return x[~np.isnan(narrow(x, np.float64))]


def finite(x):
    """x, with zeros for whatever is not finite."""
    return np.where(np.isfinite(narrow(x, np.float64)), x, x.dtype.type(0))


def exponents(dtype):
    """Every binade of `dtype`, subnormal ones included."""
    width, m = oracle.ieee.FIELDS[np.dtype(dtype).name]
    bias = 2 ** (width - 1) - 1
    return np.arange(1 - bias - m, bias + 1)


def amaxes(recipe, dtype, rng):
    """One in every binade, with significands at which some scale rule changes its answer."""
    element = oracle.FORMATS[oracle.RECIPES[recipe].element]
    top = 2 * np.frexp(float(element.largest))[0]
    powers = exponents(dtype)
    step = 2.0 ** -oracle.ieee.FIELDS[np.dtype(dtype).name][1]
    significands = rng.choice([1, 1 + step, top - step, top, top + step, 2 - step, 1.3], len(powers))
    return narrow(np.ldexp(significands, powers), dtype)


def aimed_blocks(recipe, amax, lanes, rng, global_scale=None):
    """A row for each amax. Its other elements lie on or beside the ties that the block's scale gives."""
    options = {} if global_scale is None else {"global_scale": int(F32(global_scale).view(np.uint32))}
    element = oracle.FORMATS[oracle.RECIPES[recipe].element]
    one = oracle.encode(oracle.ieee.ONE, element)
    rows = []
    for a in amax:
        word = int(narrow(a, F32).view(np.uint32))
        q = oracle.quantize([word], recipe, block=(1,), **options)
        (unit,) = oracle.dequantize([one], q.scales, recipe, block=(1,), global_scale=q.global_scale)
        ties = narrow(grid(element)[1::2] * float(np.uint32(unit).view(F32)), amax.dtype)
        near = np.abs(narrow(finite(with_neighbours(ties)), np.float64))
        row = rng.choice(np.append(near[near <= float(a)], 0), lanes)
        row[rng.integers(lanes)] = float(a)
        rows.append(row * rng.choice([-1, 1], lanes))
    return narrow(rows, amax.dtype)


def nvfp4_tensor(tensor_amax, dtype, rng, rows=40, lanes=16):
    """Block amaxes on and beside the ties of the scale, under the global scale that `tensor_amax` gives."""
    top = narrow([tensor_amax], dtype)
    g = narrow(top, F32)[0] / F32(2688) or F32(1)
    ties = narrow(grid(oracle.FORMATS["e4m3"])[1::2] * 6 * float(g), dtype)
    near = np.abs(narrow(finite(with_neighbours(ties)), np.float64))
    near = np.append(near[near <= float(top[0])], 0)
    amax = np.concatenate([top, narrow([*np.resize(near, 3), *rng.choice(near, rows - 4)], dtype)])
    return aimed_blocks("nvfp4", amax, lanes, rng, g)


def tensor_amaxes(dtype):
    """For NVFP4: ordinary ones, both ends of `dtype`, and those at which g is subnormal or 0."""
    low, *_, high = exponents(dtype)
    largest = with_neighbours(narrow([np.inf], dtype))[0]
    tiny = [np.ldexp(1.3, low + k) for k in (0, 9, 10, 11, 13, 20, 30)]
    return [2688, 5, 0.73, 1234.5, np.ldexp(1.1, high), float(largest), *tiny]


def noise(shape, dtype, rng):
    """Finite numbers whose size varies from row to row and from column to column."""
    spread = rng.integers(-5, 5, shape[-1]) + rng.integers(-6, 6, (*shape[:-1], 1))
    return narrow(np.ldexp(rng.standard_normal(shape), spread), dtype)


def hard_row(length, dtype, rng, level):
    """One of several kinds of row, most of them of about 2^level."""
    signs, top = rng.choice([-1.0, 1.0], length), with_neighbours(narrow([np.inf], dtype))[0]
    binades = exponents(F32 if dtype == np.float64 else dtype)
    match rng.integers(12):
        case 0:  # few significant bits, and so exact ties, and a largest magnitude with both signs
            row = np.ldexp(
                rng.integers(-16, 17, length).clip(-(k := rng.choice([6, 7, 8, 14, 15])), k), level
            )
        case 1:
            row = np.ldexp(rng.uniform(0.5, 2, length), level) * signs[0]
        case 2:
            row = np.full(length, np.ldexp(rng.standard_normal(), level))
        case 3:
            row = 0 * rng.choice([signs, signs, np.abs(signs), -np.abs(signs)])
        case 4:  # zeros of both signs are its least or its greatest
            row = np.where(
                rng.random(length) < 0.6, 0 * signs, np.ldexp(rng.random(length), level) * signs[0]
            )
        case 5:
            row = np.ldexp(rng.integers(-9, 10, length), binades[rng.choice([0, 0, 3, 10])])
        case 6:
            row = signs * min(float(top), 3.4028234e38) * rng.choice([1, 1, 0.75, 0.5, 0.01], length)
        case 7:
            row = np.ldexp(rng.uniform(1, 1.99, length) * signs, rng.choice(binades, length))
        case _:
            row = np.ldexp(rng.standard_normal(length), level + rng.integers(-3, 3))
    return narrow(row, dtype)


def hard_tensor(shape, dtype, rng):
    """Rows of many kinds. Some tensors hold a NaN or an infinity, or a float64 that becomes one."""
    level = int(
        rng.choice([0, 0, 0, -3, 4, -12, 9, *rng.choice(exponents(F32 if dtype == np.float64 else dtype), 2)])
    )
    x = np.array([hard_row(shape[-1], dtype, rng, level) for _ in np.ndindex(shape[:-1])]).reshape(shape)
    if rng.random() < 0.5:  # An extreme row would decide A, and every block that spans rows.
        x = np.where(np.abs(narrow(x, float)) > 2.0 ** (level + 6), narrow(0, dtype), x)
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        x.flat[rng.integers(x.size)] = narrow(rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1e39]), dtype)
    return x

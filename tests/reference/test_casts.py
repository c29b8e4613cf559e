"""encode and decode against the oracle (§1.1, §1.2, §1.4 to §1.9, §2.1 to §2.8)."""

import itertools

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import INPUT_DTYPES, assert_same_bits, f32
from tests.reference import exact
from tests.reference.stimulus import (
    ALL_FORMATS,
    OTHER_FORMATS,
    OTHER_TABLES,
    cast_inputs,
    fields_of,
    grid,
    narrow,
    without_nan,
)

WITHOUT_NAN = [name for name, fmt in ALL_FORMATS.items() if fmt.specials == "none"]
COMMON = ["e2m1", "e4m3", "e8m0"]
NANS = f32(0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF)


def check(x, name, backend, **options):
    if name in WITHOUT_NAN and options.get("nan", "error") == "error":
        x = without_nan(x)
    actual = rq.encode(x, exact.product_format(name), backend=backend, **options)
    exact.assert_same_codes(actual, exact.encode(x, ALL_FORMATS[name], **options), x, f"{x.dtype} {options}")


@pytest.mark.parametrize("name", ALL_FORMATS)
@pytest.mark.matrix(short=lambda backend, name: backend == "numpy" or name in COMMON)
def test_decode_every_code(name, backend):
    """§1.1, §1.2, §1.4, §1.5, §1.6, §1.7."""
    fmt = ALL_FORMATS[name]
    codes = np.arange(2**fmt.bits, dtype=np.uint8)
    assert_same_bits(rq.decode(codes, exact.product_format(name), backend=backend), exact.decode(codes, fmt))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ALL_FORMATS)
@pytest.mark.matrix(short=lambda name, dtype: dtype == np.float32 or name in COMMON)
def test_every_boundary_in_every_mode(name, dtype):
    """§2.1 to §2.6. A float64 neighbour of a midpoint would become a tie if it were narrowed first."""
    x = cast_inputs(ALL_FORMATS[name], dtype)
    policies = itertools.cycle(["zero", "max", "error"] if name in WITHOUT_NAN else ["error"])
    for rounding, saturate in itertools.product(oracle.ALL_MODES, [True, False]):
        check(x, name, "numpy", rounding=rounding, saturate=saturate, nan=next(policies))


@pytest.mark.parametrize("name", oracle.FORMATS)
@pytest.mark.matrix(short=lambda backend, name: backend == "numpy" or name in COMMON)
def test_default_cast_on_every_backend(name, backend):
    check(cast_inputs(ALL_FORMATS[name], np.float32, seed=1), name, backend)


@pytest.mark.parametrize(("number", "name"), list(enumerate(ALL_FORMATS)))
@pytest.mark.matrix(short=lambda backend, number: backend == "numpy" or number % 11 == 3)
@pytest.mark.sample(long=15)
def test_other_modes_and_inputs_on_every_backend(number, name, backend):
    """One combination a format, because a compiled backend builds a kernel for each."""
    x = cast_inputs(ALL_FORMATS[name], [*INPUT_DTYPES, np.float64][number % 4], seed=2)
    nan = ["zero", "max"][number % 2] if name in WITHOUT_NAN else "error"
    check(x, name, backend, rounding=oracle.ALL_MODES[number % 7], saturate=number % 5 in (0, 2), nan=nan)


@pytest.mark.parametrize("bits", range(3, 9))
@pytest.mark.matrix(short=lambda bits: bits == 3)
def test_p3109_in_the_modes_that_gfloat_lacks(bits):
    """§1.8, and negative input to its unsigned formats (§2.6). test_cast_peers.py has the other modes."""
    names = [name for name, fmt in oracle.P3109.items() if fmt.bits == bits]
    for number, name in enumerate(names):
        x = cast_inputs(oracle.P3109[name], np.float32)
        for rounding, saturate in [("to_odd", False), (["ties_zero", "to_odd"][number // 2 % 2], True)]:
            options = {"rounding": rounding, "saturate": saturate}
            actual = rq.encode(x, name, backend="numpy", **options)
            exact.assert_same_codes(actual, exact.encode(x, name, **options), x, f"{name} {options}")


@pytest.mark.parametrize("name", ["nf4", *OTHER_TABLES])
def test_tables(name):
    """§1.9, §2.8. A float64 beside a threshold would lie on it if it were narrowed first."""
    fmt, table = exact.product_format(name), oracle.get_format(fields_of(name))
    codes = np.arange(2**table.bits, dtype=np.uint8)
    assert_same_bits(rq.decode(codes, fmt, backend="numpy"), exact.decode(codes, table))
    for dtype, nan in zip([*INPUT_DTYPES, np.float64], ["zero", "max", "zero", "max"], strict=True):
        x = cast_inputs(table, dtype)
        actual = rq.encode(x, fmt, nan=nan, saturate=nan == "zero", backend="numpy")
        exact.assert_same_codes(actual, exact.encode(x, table, nan=nan), x)
    with pytest.raises(rq.RefquantError, match="NaN"):
        rq.encode(NANS, fmt, backend="numpy")
    for rounding in oracle.ALL_MODES[1:]:
        with pytest.raises(rq.RefquantError, match="no use with"):
            rq.encode(NANS[:0], fmt, rounding=rounding)


@pytest.mark.parametrize("name", WITHOUT_NAN)
def test_nan_policies(name):
    """§2.5."""
    fmt = exact.product_format(name)
    for rounding, saturate in itertools.product(oracle.ALL_MODES, [True, False]):
        for nan in ("zero", "max"):
            check(NANS, name, "numpy", rounding=rounding, saturate=saturate, nan=nan)
        with pytest.raises(rq.RefquantError, match="NaN"):
            rq.encode(NANS, fmt, rounding=rounding, saturate=saturate, backend="numpy")


def test_nan_is_an_error_by_default_on_every_backend(backend):
    """§2.5, with the NaN far from the start."""
    for nan in NANS:
        with pytest.raises(rq.RefquantError, match="NaN"):
            rq.encode(np.append(np.ones(1000, np.float32), nan), "e2m1", backend=backend)


@pytest.mark.parametrize("name", ALL_FORMATS)
def test_stochastic(name):
    """§2.7, with f + r / 2^n on 1 and as near to it on each side as the input type allows."""
    fmt, rng = ALL_FORMATS[name], np.random.default_rng(4)
    values = grid(fmt)[::2]
    for width, dtype, saturate in [(1, "f4", True), (7, "f4", False), (23, "f8", True), (32, "f8", False)]:
        code = np.append(rng.integers(0, len(values) - 1, 60), [0, *range(len(values) - 4, len(values) - 1)])
        r = np.append(rng.integers(0, 2**width, len(code) - 2), [0, 2**width - 1])
        edge = narrow(values[code] + (values[code + 1] - values[code]) * (1 - r / 2**width), dtype)
        with np.errstate(all="ignore"):
            x = np.concatenate([edge, np.nextafter(edge, 0), np.nextafter(edge, np.inf)])
        others = rng.choice(without_nan(cast_inputs(fmt, dtype)), 40)
        x = np.concatenate([x * rng.choice([-1, 1], len(x)).astype(dtype), others])
        r = np.concatenate([r, r, r, rng.integers(0, 2**width, len(others))])
        options = {"rounding": "stochastic", "saturate": saturate, "random_width": width}
        expected = [
            oracle.encode(word, fmt, dtype=x.dtype.name, random_bits=int(bits), **options)
            for word, bits in zip(exact.words(x), r, strict=True)
        ]
        actual = rq.encode(x, exact.product_format(name), random_bits=r, backend="numpy", **options)
        exact.assert_same_codes(actual, np.array(expected, np.uint8), x, options)


def test_stochastic_rounding_does_not_round_its_own_sum():
    """§2.7: f is 2^-32 - 2^-85, so f + r / 2^n is below 1 by less than a float64 can show."""
    x = np.array([np.nextafter(2.0**-33, 0), 2.0**-33])
    options = {"rounding": "stochastic", "random_bits": np.full(2, 2**32 - 1), "random_width": 32}
    assert rq.encode(x, "e2m1", backend="numpy", **options).tolist() == [0, 1]


@pytest.mark.parametrize("name", ALL_FORMATS)
def test_directed_casts_bracket_the_input(name):
    """§2.2, on more random numbers than the oracle has time for."""
    fmt, table = exact.product_format(name), ALL_FORMATS[name]
    rng = np.random.default_rng(5)
    points = grid(table)[: 2 * table.largest_code + 1]
    x = np.interp(rng.uniform(0, len(points) - 1, 20000), np.arange(len(points)), points)
    x = np.sort(x * rng.choice([-1, 1] if table.signed else [1], len(x)))
    values = exact.decode(np.arange(2**table.bits, dtype=np.uint8), table).astype(np.float64)
    down, near, up = (
        values[rq.encode(x, fmt, rounding=rounding, backend="numpy")]
        for rounding in ("toward_negative", "ties_even", "toward_positive")
    )
    finite = np.unique(values[np.isfinite(values)])
    assert (down == finite[np.searchsorted(finite, x, "right") - 1]).all()
    assert (up == finite[np.searchsorted(finite, x, "left")]).all()
    assert (np.abs(near - x) == np.minimum(x - down, up - x)).all()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tiny_float", {"bias": 129}),
        ("huge_float", {"bias": -121}),
        ("huge_integer", {"bias": -125}),
        ("unsigned_integer", {"signed": True}),
        ("small_scale", {"bias": 128}),
        ("small_scale", {"signed": True}),
        ("small_scale", {"mantissa_bits": 1}),
        ("small_scale", {"specials": "none"}),
    ],
    ids=str,
)
def test_a_format_just_outside_the_rules_is_refused(name, change):
    """§1.7."""
    fields = {field: getattr(OTHER_FORMATS[name], field) for field in oracle.Format.__dataclass_fields__}
    with pytest.raises(rq.RefquantError):
        rq.Format(name, **fields | change)

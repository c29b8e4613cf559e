"""Casts of every bfloat16 and float16 against ml_dtypes and gfloat, where they define the same thing."""

import itertools

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats

import refquant as rq
from tests import oracle
from tests.helpers import BF16, bits
from tests.reference.exact import assert_same_codes
from tests.reference.stimulus import cast_inputs, narrow, without_nan

ML_DTYPES = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}
GFLOAT = {
    "e2m1": formats.format_info_ocp_e2m1,
    "e2m3": formats.format_info_ocp_e2m3,
    "e3m2": formats.format_info_ocp_e3m2,
    "e4m3": formats.format_info_ocp_e4m3,
    "e5m2": formats.format_info_ocp_e5m2,
    "e8m0": formats.format_info_ocp_e8m0,
    "int8_q6": formats.format_info_ocp_int8,
}
GFLOAT_MODES = {
    "ties_even": gfloat.RoundMode.TiesToEven,
    "ties_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "toward_positive": gfloat.RoundMode.TowardPositive,
    "toward_negative": gfloat.RoundMode.TowardNegative,
}


@pytest.fixture(params=[BF16, np.dtype(np.float16)], ids=str)
def everything(request):
    return np.arange(2**16, dtype=np.uint16).view(request.param)


def check_ml_dtypes(x, name, backend):
    """ml_dtypes does not saturate, and its E8M0 ties go up."""
    x = without_nan(x) if oracle.FORMATS[name].specials == "none" else x
    rounding = "ties_away" if name == "e8m0" else "ties_even"
    actual = rq.encode(x, name, rounding=rounding, saturate=False, backend=backend)
    assert_same_codes(actual, bits(narrow(narrow(x, np.float32), ML_DTYPES[name])), x)


@pytest.mark.parametrize("name", ML_DTYPES)
def test_ml_dtypes(name, everything):
    """§2.2 to §2.6."""
    check_ml_dtypes(everything, name, "numpy")


@pytest.mark.parametrize("name", ["e2m1", "e4m3", "e8m0"])
@pytest.mark.matrix(short=lambda backend, name: backend == "numpy" or name == "e4m3")
def test_ml_dtypes_on_every_backend(name, everything, backend):
    check_ml_dtypes(everything, name, backend)


@pytest.mark.parametrize("name", ML_DTYPES)
def test_ml_dtypes_decodes_alike(name):
    """§1.1, §1.2, §1.4. The bits of a decoded NaN are our own choice."""
    codes = np.arange(2 ** oracle.FORMATS[name].bits, dtype=np.uint8)
    assert_same_numbers(rq.decode(codes, name, backend="numpy"), codes.view(ML_DTYPES[name]))


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("int2", -2, 1),
        ("int4", -8, 7),
        ("int8", -128, 127),
        ("uint2", 0, 3),
        ("uint4", 0, 15),
        ("uint8", 0, 255),
    ],
)
def test_integers_equal_numpy(name, low, high, everything):
    """§1.5. Neither library rounds to these."""
    x = without_nan(everything)
    expected = np.clip(np.rint(narrow(x, np.float64)), low, high).astype(int) % (high - low + 1)
    assert_same_codes(rq.encode(x, name, backend="numpy"), expected.astype(np.uint8), x)


@pytest.mark.parametrize("name", ["int2", "int4", "uint2", "uint4"])
def test_integers_equal_ml_dtypes(name, everything):
    """§1.5. ml_dtypes truncates, and does not saturate, so only numbers within the range are compared."""
    kind = getattr(ml_dtypes, name)
    info, wide = ml_dtypes.iinfo(kind), narrow(everything, np.float64)
    codes = np.arange(2**info.bits, dtype=np.uint8)
    assert_same_numbers(rq.decode(codes, name, backend="numpy"), codes.view(kind).astype(np.float32))
    x = everything[(wide >= info.min) & (wide <= info.max)]
    actual = rq.encode(x, name, rounding="toward_zero", backend="numpy")
    assert_same_codes(actual, bits(x.astype(np.float32).astype(kind)), x)


def assert_same_numbers(actual, expected):
    """The same bits, except that any NaN will do for another."""
    actual, expected = (np.where(np.isnan(v), np.nan, narrow(v, np.float64)) for v in (actual, expected))
    np.testing.assert_array_equal(bits(actual), bits(expected))


@pytest.mark.parametrize("rounding", GFLOAT_MODES)
@pytest.mark.parametrize("name", GFLOAT)
def test_gfloat(name, rounding, everything):
    """§2.2 to §2.4. gfloat gives values, and refuses to overflow a format with no special codes."""
    has_nan = oracle.FORMATS[name].specials != "none"
    x = everything if has_nan else without_nan(everything)
    wide = narrow(x, np.float64)
    if name == "e8m0":  # gfloat has no rule for what lies below the smallest value.
        x, wide = x[wide >= 2.0**-127], wide[wide >= 2.0**-127]
    if name == "int8_q6":  # gfloat's is not symmetric.
        x, wide = x[wide >= -127 / 64], wide[wide >= -127 / 64]
    for saturate in [True, False] if has_nan else [True]:
        with np.errstate(all="ignore"):
            expected = gfloat.round_ndarray(GFLOAT[name], wide, GFLOAT_MODES[rounding], saturate)
        codes = rq.encode(x, name, rounding=rounding, saturate=saturate, backend="numpy")
        assert_same_numbers(rq.decode(codes, name, backend="numpy"), expected)


def gfloat_to_odd(info, x, saturate):
    """gfloat has no round to odd. It is whichever of the two directed results has an odd code."""
    down, up = (
        gfloat.round_ndarray(info, x, GFLOAT_MODES[mode], saturate)
        for mode in ("toward_negative", "toward_positive")
    )
    inward, outward = np.where(x < 0, up, down), np.where(x < 0, down, up)
    return np.where(gfloat.encode_ndarray(info, inward) % 2 == 1, inward, outward)


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_gfloat_rounds_to_odd_alike(name, everything):
    """§2.2, §2.3: the code of Q is even in one of these, and odd in the other."""
    for saturate in (True, False):
        with np.errstate(all="ignore"):
            expected = gfloat_to_odd(GFLOAT[name], narrow(everything, np.float64), saturate)
        codes = rq.encode(everything, name, rounding="to_odd", saturate=saturate, backend="numpy")
        assert_same_numbers(rq.decode(codes, name, backend="numpy"), expected)


def gfloat_p3109(name):
    signedness = gfloat.Signedness.Signed if name[9] == "s" else gfloat.Signedness.Unsigned
    domain = gfloat.Domain.Extended if name[10] == "e" else gfloat.Domain.Finite
    return formats.format_info_p3109(int(name[6]), int(name[8]), signedness, domain)


@pytest.mark.parametrize("name", oracle.P3109)
@pytest.mark.matrix(short=lambda name: name.startswith(("binary3", "binary8p1", "binary8p4")))
def test_gfloat_p3109(name):
    """§1.2, §1.8, §2.2 to §2.5, §2.7: every code, and every boundary in every mode that both have."""
    info, rng = gfloat_p3109(name), np.random.default_rng(10)
    assert rq.get_format(info.name) == rq.get_format(name)
    codes = np.arange(2**info.k, dtype=np.uint8)
    values = np.array([gfloat.decode_float(info, code).fval for code in codes.tolist()])
    assert_same_numbers(rq.decode(codes, name, backend="numpy"), values)
    assert_same_numbers(np.uint32([oracle.decode(c, name) for c in codes.tolist()]).view(np.float32), values)

    x = cast_inputs(oracle.P3109[name], np.float64)
    x = x if info.is_signed else x[~(x < 0)]
    # 8 random bits are added exactly in gfloat's float64 only to a fraction of 45 bits or so.
    coarse, r = narrow(narrow(x, np.float32), np.float64), rng.integers(0, 256, x.shape)
    for rounding, saturate in itertools.product([*GFLOAT_MODES, "to_odd", "stochastic"], [True, False]):
        given, options = x, {}
        with np.errstate(all="ignore"):
            if rounding == "stochastic":
                given, options = coarse, {"random_bits": r, "random_width": 8}
                expected = gfloat.round_ndarray(
                    info, given, gfloat.RoundMode.StochasticFastest, saturate, r, 8
                )
            elif rounding == "to_odd":
                expected = gfloat_to_odd(info, x, saturate)
            else:
                expected = gfloat.round_ndarray(info, x, GFLOAT_MODES[rounding], saturate)
        actual = rq.encode(given, name, rounding=rounding, saturate=saturate, backend="numpy", **options)
        assert_same_numbers(values[actual], expected)  # No two codes have the same value.


def test_gfloat_has_no_rule_for_a_negative_number_in_an_unsigned_format():
    """§2.6 gives zero. gfloat gives a negative number, which is no value of the format."""
    x = np.array([-1.0, -np.inf])
    assert gfloat.round_ndarray(gfloat_p3109("binary8p4ue"), x, sat=True).tolist() == x.tolist()
    assert rq.encode(x, "binary8p4ue", backend="numpy").tolist() == [0, 0]

"""Casts of every bfloat16 and float16 against ml_dtypes and gfloat, where they define the same thing."""

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats

import refquant as rq
from tests import oracle
from tests.helpers import BF16, bits
from tests.reference.exact import assert_same_codes
from tests.reference.stimulus import narrow, without_nan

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


@pytest.mark.parametrize(("name", "low", "high"), [("int4", -8, 7), ("int8", -128, 127)])
def test_integers_equal_numpy(name, low, high, everything):
    """§1.5. Neither library rounds to these."""
    x = without_nan(everything)
    expected = np.clip(np.rint(narrow(x, np.float64)), low, high).astype(int) % (high - low + 1)
    assert_same_codes(rq.encode(x, name, backend="numpy"), expected.astype(np.uint8), x)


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

"""Testing the tester: `standard` catches every wrong implementation, and passes a correct independent one."""

import numpy as np
import pytest

import refquant as rq
from refquant.formats import NAMED_IN_FILES as FORMATS
from tests.faulty import FAULTS, STAGE_FAULTS, correct
from tests.faulty.sound import RECIPES
from tests.helpers import ROOT


def fails(fault, strict):
    """Whether `standard` fails the fault for its results, and not for raising."""
    try:
        rq.assert_conforms(fault.function, fault.scheme, op=fault.op, dtype=fault.input, strict=strict)
    except AssertionError as error:
        assert " raised " not in str(error)
        return True
    return False


@pytest.mark.matrix(short=lambda fault: fault.op != "quantize" or "element-ties" in fault.name)
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
@pytest.mark.sample(short=20)
def test_every_fault_is_caught_and_judged_fairly(fault, no_diagnosis):
    assert fails(fault, strict=False) != fault.strict_only
    assert not fault.strict_only or fails(fault, strict=True)


@pytest.mark.matrix(short=lambda scheme: scheme in ("e2m1", "e4m3", "e8m0", "int4", "mxfp4"))
@pytest.mark.parametrize("scheme", [*FORMATS, *RECIPES])
@pytest.mark.sample(short=1, long=5)
def test_a_correct_implementation_passes_strictly(scheme):
    for op in ("encode", "decode") if scheme in FORMATS else ("quantize", "dequantize"):
        rq.assert_conforms(correct(scheme, op), scheme, op=op, strict=True)


def test_the_manual_has_the_number_of_faults():
    manual = (ROOT / "docs" / "conformance.md").read_text("utf-8")
    assert f"holds {len(FAULTS) + len(STAGE_FAULTS)} wrong implementations" in manual


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4"])
@pytest.mark.parametrize("flip", [np.flipud, np.fliplr, lambda bad: np.ones_like(bad) & bad.any()])
def test_a_block_that_is_not_finite_must_not_spoil_others(scheme, flip):
    def quantize(x):
        codes, scales, *g = correct(scheme, "quantize")(x)
        bad = ~np.isfinite(x).reshape(*scales.shape, -1).all(axis=2)
        return np.where(flip(bad).repeat(x.shape[1] // scales.shape[1], axis=1), 0, codes), scales, *g

    with pytest.raises(AssertionError, match="wrong when other blocks hold a NaN or an infinity"):
        rq.assert_conforms(quantize, scheme, level="smoke")


@pytest.mark.long
def test_a_nan_may_spoil_the_global_scale():
    """No standard says what A is then."""

    def quantize(x):
        codes, scales, g = correct("nvfp4", "quantize")(x)
        return (codes, scales, g) if np.isfinite(x).all() else (0 * codes, scales | 0x7F, np.float32("nan"))

    rq.assert_conforms(quantize, "nvfp4", level="smoke")
    rq.assert_conforms(lambda x: quantize(x)[:2], "nvfp4", level="smoke")


def test_a_strict_run_sees_what_stands_in_for_an_infinity_in_the_tensors_amax():
    def quantize(x):
        q = rq.quantize(
            x, "nvfp4", amax=np.nan_to_num(np.abs(x), nan=0, posinf=2.0**-8).max(), backend="numpy"
        )
        return q.codes, q.scales

    options = {"level": "smoke", "shapes": ["none"]}
    rq.assert_conforms(quantize, "nvfp4", **options)
    with pytest.raises(AssertionError):
        rq.assert_conforms(quantize, "nvfp4", strict=True, **options)

"""The forms in which a correct function may return its results, and the advice for the others."""

import numpy as np
import pytest

import refquant as rq
from tests.faulty import correct


def reworked(scheme, op, change):
    return lambda *operands: change(correct(scheme, op)(*operands))


@pytest.mark.parametrize(
    ("scheme", "op", "change"),
    [
        ("mxfp4", "quantize", lambda r: (r[0], r[1][..., None])),
        ("mxfp4", "quantize", lambda r: [r[0].tolist(), r[1].astype(np.int64)]),
        ("fp8_row", "quantize", lambda r: (r[0], r[1][:, 0])),
        ("fp8_tensor", "quantize", lambda r: (r[0], r[1].item())),
        ("mxint8", "quantize", lambda r: (r[0].view(np.int8), r[1])),
        ("int4", "encode", lambda codes: (codes.astype(int) ^ 8) - 8),
        ("e5m2", "decode", lambda values: values.tolist()),
    ],
)
def test_natural_forms_pass(scheme, op, change):
    rq.assert_conforms(
        reworked(scheme, op, change), scheme, op=op, level="smoke", strict=True, shapes=["none"]
    )


@pytest.mark.parametrize(
    ("scheme", "op", "change", "words"),
    [
        ("mxfp4", "quantize", lambda r: (r[1], r[0]), "codes come first"),
        ("mxfp4", "quantize", lambda r: (r[0], r[1].astype(np.float32)), "not a value of e8m0"),
        ("mxfp4", "quantize", lambda r: (r[0], r[1].repeat(2, axis=1)), "wrong shape: scales"),
        ("int4", "encode", lambda codes: codes.astype(int) - 16, "from 0 to 15"),
        ("e2m1", "encode", lambda codes: (codes.astype(int) ^ 8) - 8, "from 0 to 15"),
        ("e2m1", "decode", lambda values: values.astype(np.float64), "must be float32, not float64"),
        ("e2m1", "decode", lambda values: [v + 2**-40 for v in values.tolist()], "must be float32"),
        ("e2m1", "decode", lambda values: values[99], ", at test_results.py line "),
    ],
)
def test_other_forms_fail_with_one_line_of_advice(scheme, op, change, words):
    with pytest.raises(AssertionError, match=words) as caught:
        rq.assert_conforms(reworked(scheme, op, change), scheme, op=op, level="smoke")
    assert str(caught.value).count("problem: the target") == 1

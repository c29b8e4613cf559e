"""The account of a counterexample to `decode` or `dequantize`."""

import numpy as np
import pytest

from refquant.explain.decoding import explain_decoding
from refquant.vectors.batch import Batch, solve
from refquant.vectors.operations import make_signature


def account(scheme, op, dtype, **operands):
    """Of lane 1, with white space folded."""
    signature = make_signature(scheme, op=op, dtype=dtype, lanes=2)
    given = {f.name: np.array([operands[f.name]], f"u{-(-f.bits // 8)}") for f in signature.operands}
    vector = Batch(signature, "found", np.arange(1), np.zeros(1, np.uint32), solve(signature, given))
    return [" ".join(line.split()) for line in explain_decoding("", vector.trace(), 1) if line]


def test_a_code_alone():
    assert account("e2m1", "decode", "float32", codes=[0, 13]) == [
        "Lane 1",
        "code D",
        "§1.6 decodes to -3 (C0400000)",
    ]


def test_each_operation_and_the_last_rounding():
    """1.5 * 1.125 * (1 + 2^-7) is 217.6875 / 128, and bfloat16 has steps of 1 / 128 there."""
    operands = {"codes": [0, 3], "scales": [0x39], "global": [0x3F810000]}
    assert account("nvfp4", "dequantize", "bfloat16", **operands) == [
        "Block",
        "scale 39",
        "§1.6 S 1.125 (3F900000)",
        "§3.11 g 1.0078125 (3F810000)",
        "Lane 1",
        "code 3",
        "§1.6 q 1.5 (3FC00000)",
        "§3.9 S * g = 1.1337890625 (3F912000)",
        "§3.9 q * (S * g) = 1.70068359375 (3FD9B000)",
        "§3.9 value 1.703125 (3FDA), as bfloat16",
    ]


@pytest.mark.parametrize(
    ("scale", "last"),
    [
        (0x3F000000, ["§3.9 (q - z) * S = -2.5 (C0200000)", "§3.9 value -2.5 (C0200000), as float32"]),
        (0xFFC00001, ["§3.9 (q - z) * S = nan", "§3.9 value nan (7FC00000), as float32"]),
    ],
)
def test_a_zero_point(scale, last):
    lines = account("uint4_g128", "dequantize", "float32", codes=[0, 2], scales=[scale], zero_points=[7])
    assert lines[3:5] == ["zero point 7", "§3.15 z 7 (40E00000)"]
    assert lines[-3:] == ["§3.9 q - z = -5 (C0A00000)", *last]

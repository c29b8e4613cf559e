"""Faults that show only at the ends of c's range, at great distances, or for odd values in one lane."""

from functools import cache

import numpy as np
import pytest

import refquant as rq
from refquant.vectors.batch import Batch
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches


@cache
def vectors(scheme="float16", unit="h100", level="smoke", **options):
    signature = make_signature(scheme, op="dot", accumulator=unit, **options)
    return Batch.join(list(batches(signature, level))).data


def is_caught(data, rows, a, b, c):
    """Whether H100 gives another result for one of these vectors, if it reads its operands so."""
    a, b = (x[rows, None].view(np.float16) for x in (a, b))
    found = rq.matmul(a, b, "h100", addend=c[rows, None].view(np.float32), backend="numpy")
    return (found.view(np.uint32)[:, 0] != data["values"][rows]).any()


@pytest.mark.parametrize(
    ("scheme", "unit"), [("float16", "h100"), ("e4m3", "ada"), ("e5m2", "h100_promote128")]
)
def test_a_subnormal_addend_gets_through_where_no_product_is_that_small(scheme, unit):
    data = vectors(scheme, unit)
    assert ((data["addend"] == 0x00400000) & (data["values"] == 0x00400000)).any()


@pytest.mark.parametrize("bit", range(10))
def test_a_test_for_nan_that_lacks_a_bit_is_caught(bit):
    data = vectors()
    a, b, c = data["a_codes"], data["b_codes"], data["addend"]
    for x, y in ((a, b), (b, a)):
        lone = x & 0x7FFF == 0x7C00 | 1 << bit
        assert is_caught(data, lone.any(axis=1), np.where(lone, x & 0xFC00, x), y, c)


def test_each_lane_of_each_operand_has_to_know_the_odd_values():
    data = vectors(level="standard", lanes=16)
    a, b, c = data["a_codes"], data["b_codes"], data["addend"]
    for x, y in ((a, b), (b, a)):
        size = x & 0x7FFF
        infinite = size == 0x7C00
        for odd in (size > 0x7C00, infinite, infinite & (y & 0x7FFF == 0), (size > 0) & (size < 0x400)):
            for lane in range(16):
                here = odd & (np.arange(16) == lane)
                assert is_caught(data, here.any(axis=1), np.where(here, np.uint16(0), x), y, c), lane


@pytest.mark.parametrize("width", [6, 7])
def test_each_lane_has_a_product_that_a_short_shift_count_brings_back(width):
    data = vectors()
    a, b = (data[name].astype(int) & 0x7FFF for name in ("a_codes", "b_codes"))
    of_c = (data["addend"].astype(int) >> 23 & 0xFF) - 127
    live, distances = (a > 0) & (b > 0), of_c - (np.maximum(a >> 10, 1) + np.maximum(b >> 10, 1) - 30)
    alone = (live.sum(axis=1, keepdims=True) == 1) & (of_c < 128) & (np.maximum(a, b) < 0x7C00)
    assert (live & alone & (distances >= 2**width) & (distances % 2**width < 20)).any(axis=0).all()


def test_each_lane_has_the_only_positive_zero():
    data = vectors("bfloat16", "cdna2", lanes=8)
    a, b = data["a_codes"], data["b_codes"]
    positive, zeros = (a ^ b) < 0x8000, ((a & 0x7FFF == 0) | (b & 0x7FFF == 0)).all(axis=1)
    rows = zeros & (positive.sum(axis=1) == 1) & (data["addend"][:, 0] == 0x80000000)
    assert positive[rows].any(axis=0).all()

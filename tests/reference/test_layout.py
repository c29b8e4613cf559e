"""Packing and the scale swizzle against the oracle (§4.1, §4.2)."""

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import assert_same_bits, few_kernels
from tests.reference import exact, stimulus


def packed(codes, bits):
    rows = [list(oracle.pack(row, bits)) for row in codes.reshape(-1, codes.shape[-1]).tolist()]
    return np.array(rows, np.uint8).reshape(*codes.shape[:-1], -1)


@pytest.mark.parametrize("bits", range(2, 9))
def test_rows_of_every_length_and_width(bits):
    """§4.1."""
    fmt = rq.Format("example", exponent_bits=0, mantissa_bits=bits - 1, bias=0)
    rng = np.random.default_rng(bits)
    for count in [*range(1, 18), 67]:
        codes = rng.integers(0, 2**bits, (2, 3, count), np.uint8)
        data = packed(codes, bits)
        assert_same_bits(rq.pack(codes, fmt), data)
        assert_same_bits(rq.unpack(data, fmt, count=count), codes)
        assert oracle.unpack(data[0, 0].tobytes(), bits, count) == codes[0, 0].tolist()


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("recipe", ["mxfp4", "mxfp6_e3m2", "mxint8", "nvfp4"])
@pytest.mark.matrix(short=few_kernels)
def test_quantized_data_is_packed_along_the_last_axis(recipe, axis, backend):
    """§4.1, whichever axis the blocks lie along."""
    x = stimulus.noise((33, 7) if axis == 0 else (3, 37), np.float32, np.random.default_rng(13))
    q = exact.check(x, recipe, backend, axis=axis)
    assert_same_bits(q.data, packed(q.codes, oracle.FORMATS[oracle.RECIPES[recipe].element].bits))


@pytest.mark.parametrize(
    "shape", [(1, 1), (31, 3), (33, 5), (128, 4), (129, 4), (127, 8), (300, 13)], ids=str
)
def test_swizzle(shape):
    """§4.2. No scale is zero, so padding cannot pass for one."""
    scales = np.random.default_rng(14).integers(1, 256, shape, np.uint8)
    data = np.frombuffer(oracle.swizzle(scales.tolist()), np.uint8)
    assert_same_bits(rq.swizzle(scales), data)
    assert_same_bits(rq.unswizzle(data, shape), scales)

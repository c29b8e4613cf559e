"""The oracle on numpy arrays, and the comparison of the product with it."""

from functools import cache

import numpy as np

import refquant as rq
from tests import oracle
from tests.helpers import assert_same_bits, bits
from tests.reference.stimulus import fields_of, unsigned

# Each backend is asked the same questions, and the oracle is slow.
_quantize, _dequantize = cache(oracle.quantize), cache(oracle.dequantize)


def product_format(name):
    """What to pass to refquant for a name in ALL_FORMATS or OTHER_TABLES."""
    fields = fields_of(name)
    return fields if isinstance(fields, str) else rq.Format.from_dict(fields)


def words(x):
    return tuple(bits(np.ascontiguousarray(x)).ravel().tolist())


def array(values, dtype, shape=-1):
    """The array whose elements have these bits."""
    return np.array(values, unsigned(dtype)).view(dtype).reshape(shape)


def word(value):
    """The bits of a number as a float32."""
    return None if value is None else words(np.float32(value))[0]


def encode(x, fmt, **options):
    dtype = x.dtype.name
    return array([oracle.encode(w, fmt, dtype=dtype, **options) for w in words(x)], np.uint8, x.shape)


def decode(codes, fmt):
    return array([oracle.decode(code, fmt) for code in words(codes)], np.float32, codes.shape)


def quantize(x, recipe, *, amax=None, global_scale=None, scales=None, random_bits=None, **options):
    """Codes, scales, g and A. `block` covers the trailing axes."""
    q = _quantize(
        words(x),
        recipe,
        shape=x.shape,
        dtype=x.dtype.name,
        amax=word(amax),
        global_scale=word(global_scale),
        scales=None if scales is None else words(scales),
        random_bits=None if random_bits is None else words(random_bits),
        **options,
    )
    scale_dtype = np.float32 if oracle.RECIPES[recipe].scale_format == "float32" else np.uint8
    g, top = (None if w is None else array([w], np.float32)[0] for w in (q.global_scale, q.amax))
    return array(q.codes, np.uint8, x.shape), array(q.scales, scale_dtype, q.scales_shape), g, top


def dequantize(codes, scales, recipe, global_scale=None, *, block=None, dtype=np.float32):
    values = _dequantize(
        words(codes),
        words(scales),
        recipe,
        shape=codes.shape,
        block=block,
        global_scale=word(global_scale),
        dtype=np.dtype(dtype).name,
    )
    return array(values, dtype, codes.shape)


def assert_same_codes(actual, expected, x, context=""):
    """Like assert_same_bits, but a failure names the inputs."""
    assert (actual.dtype, actual.shape) == (np.uint8, expected.shape)
    wrong = actual != expected
    cases = zip(words(x[wrong])[:5], actual[wrong], expected[wrong], strict=False)
    assert not wrong.any(), f"{context} " + "; ".join(f"{w:X} gave {a:02X}, not {e:02X}" for w, a, e in cases)


def check(x, recipe, backend, *, axis=-1, **options):
    """Quantize and dequantize x, hold every bit against the oracle, and return the product's tensor."""
    q = rq.quantize(x, recipe, backend=backend, axis=axis, **options)
    block = options.pop("block", None)
    if axis != -1:
        block = (*(block or oracle.RECIPES[recipe].block), *[1] * (x.ndim - 1 - axis % x.ndim))
    codes, scales, g, top = quantize(x, recipe, block=block, **options)
    assert (word(q.global_scale), word(q.amax)) == (word(g), word(top))
    assert_same_bits(q.scales, scales)
    assert_same_codes(q.codes, codes, x, recipe)
    assert_same_bits(rq.dequantize(q, backend=backend), dequantize(codes, scales, recipe, g, block=block))
    return q

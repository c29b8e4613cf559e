"""The quantizers of gguf, the Python package.

refquant conform with_gguf.py:q4_0 --scheme q4_0@ggml-0.21
"""

import gguf
import numpy as np

import refquant as rq


def _blocks(x, kind):
    """The bytes of each block, shaped rows x blocks x bytes."""
    with np.errstate(all="ignore"):
        return gguf.quantize(x, gguf.GGMLQuantizationType[kind]).reshape(len(x), x.shape[1] // 32, -1)


def _nibbles(data):
    return rq.unpack(data.reshape(len(data), -1), "uint4", layout="ggml")


def _half(blocks, start):
    return blocks[..., start : start + 2].view(np.float16)[..., 0]


def mxfp4(x):
    blocks = _blocks(x, "MXFP4")
    return _nibbles(blocks[..., 1:]), blocks[..., 0]


def q8_0(x):
    blocks = _blocks(x, "Q8_0")
    return blocks[..., 2:].reshape(x.shape), _half(blocks, 0)


def q4_0(x):
    blocks = _blocks(x, "Q4_0")
    return _nibbles(blocks[..., 2:]), _half(blocks, 0)


def q4_1(x):
    blocks = _blocks(x, "Q4_1")
    return _nibbles(blocks[..., 4:]), _half(blocks, 0), _half(blocks, 2)

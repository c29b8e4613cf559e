"""Making files, sound and unsound, without the code under test."""

import json
import random

import numpy as np

from refquant import RefquantError, load
from refquant.files import open_tensors

JUNK = [None, True, -1, 0, 1, 3, 2**70, -(2**70), 1.5, "", "x", "\ud800", "F32", [], [-1], [[]], [0, 0], {}]


def safetensors_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def split_safetensors(raw):
    length = int.from_bytes(raw[:8], "little")
    return json.loads(raw[8 : 8 + length]), raw[8 + length :]


def only(path, **options):
    """The one tensor of a file."""
    (tensor,) = open_tensors(path, **options).values()
    return tensor.read()


def mutate_bytes(raw, rng: random.Random, within=None):
    """`raw` with a few bytes changed, inserted or removed, or cut short."""
    data = bytearray(raw)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(within or len(data), len(data)) or 1)
        match rng.randrange(6):
            case 0:
                del data[at : at + rng.randint(1, 4)]
            case 1:
                data[at:at] = rng.randbytes(rng.randint(1, 3))
            case 2:
                del data[rng.randrange(len(data) + 1) :]
            case _:
                data[at : at + 1] = bytes([rng.choice([rng.randrange(256), *b"0189-,[(\0\xff"])])
    return bytes(data)


def mutate_json(value, rng: random.Random):
    """A copy of `value` with one node replaced by junk, or removed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.08:
        return rng.choice(JUNK)
    copy = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutate_json(value[key], rng)
    return copy


def is_readable(path, **options):
    """Whether a file gives a result. Any failure but a RefquantError fails the test."""
    try:
        for tensor in open_tensors(path, **options).values():
            values = tensor.read()
            assert isinstance(values, np.ndarray)
            assert (values.shape, values.dtype) == (tensor.shape, tensor.dtype)
        if not options:
            load(path)
    except RefquantError as error:
        assert "\n" not in str(error)
        return False
    return True

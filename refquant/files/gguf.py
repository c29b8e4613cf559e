"""Listing the tensors of a GGUF file, through the gguf package."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InvalidValueError, show
from .dtypes import SAFETENSORS_TYPES, check_shape, named_dtype
from .lazy import LazyTensor, Shard

GGUF_MAGICS = (b"GGUF\x02\0\0\0", b"GGUF\x03\0\0\0", b"GGUF\0\0\0\x03")


def _tensor(found: Any, path: Path) -> LazyTensor:
    """A tensor of quantized blocks is rows of bytes, and says its type and shape in `packed_as`."""
    kind, offset = found.tensor_type.name, int(found.data_offset)
    shape = check_shape(found.shape.tolist()[::-1], f"the shape of tensor {show(found.name)}")
    if kind in SAFETENSORS_TYPES:  # the plain types have the same names in both formats
        dtype = named_dtype(SAFETENSORS_TYPES[kind])
        return LazyTensor(found.name, shape, dtype, path, offset, sys.byteorder == "big")
    return LazyTensor(found.name, found.data.shape, np.dtype(np.uint8), path, offset, packed_as=(kind, shape))


def read_gguf(path: Path) -> Shard:
    try:
        from gguf import GGUFEndian, GGUFReader
    except ImportError:
        raise InvalidValueError("it is a GGUF file, which needs the extra gguf: pip install gguf") from None
    try:
        reader = GGUFReader(path)
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise InvalidValueError(
            f"it is truncated, or is not GGUF that the gguf package reads: {error}"
        ) from None
    if reader.endianess != GGUFEndian.LITTLE:
        raise InvalidValueError("it is big-endian GGUF; convert it with gguf-convert-endian")
    return Shard(path, tuple(_tensor(found, path) for found in reader.tensors))

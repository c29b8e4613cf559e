"""Reading the header of a safetensors file, and writing such a file region by region."""

import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..errors import InvalidTypeError, InvalidValueError, show
from ..floats import Array, DType
from ..records import parse_json
from ..tiling import Region, Shape
from .dtypes import PACKED_BITS, SAFETENSORS_TYPES, check_shape, named_dtype
from .lazy import LazyTensor, Shard, runs

MAX_HEADER_BYTES = 100_000_000  # the safetensors library's own limit
METADATA = "__metadata__"

_CODES = {name: code for code, name in SAFETENSORS_TYPES.items()}


def is_unicode(text: object) -> bool:
    """Whether `text` is a string that UTF-8 can hold. JSON escapes and file names can give others."""
    return isinstance(text, str) and text.encode(errors="replace").decode() == text


def check_metadata(metadata: object) -> dict[str, str]:
    """`metadata`, if it maps text to text."""
    if not isinstance(metadata, Mapping):
        raise InvalidTypeError(f"metadata must map text to text, not be {show(metadata)}")
    for key, value in metadata.items():
        if not is_unicode(key) or not is_unicode(value):
            raise InvalidTypeError(f"metadata must map text to text, not {show(key)} to {show(value)}")
    return dict(metadata)


def _tensor(name: str, entry: object, path: Path, start: int) -> LazyTensor:
    what = f"tensor {show(name)}"
    if not is_unicode(name):
        raise InvalidValueError(f"the name of {what} is not valid Unicode")
    if not isinstance(entry, dict) or not {"dtype", "shape", "data_offsets"} <= entry.keys():
        raise InvalidValueError(f"{what} needs a dtype, a shape and data_offsets, but is {show(entry)}")
    code, offsets = entry["dtype"], entry["data_offsets"]
    shape = check_shape(entry["shape"], f"the shape of {what}")
    if not isinstance(code, str) or not (code in SAFETENSORS_TYPES or code in PACKED_BITS):
        raise InvalidValueError(f"{what} has the unknown dtype {show(code)}")
    if not isinstance(offsets, list) or [type(n) for n in offsets] != [int, int] or offsets[0] < 0:
        raise InvalidValueError(f"{what} has data_offsets {show(offsets)}, not a start and an end")
    dtype = named_dtype(SAFETENSORS_TYPES.get(code, "uint8"))
    bits = PACKED_BITS.get(code, 8 * dtype.itemsize)
    length = offsets[1] - offsets[0]
    if math.prod(shape) * bits != 8 * length:
        raise InvalidValueError(f"{what} is {code} of shape {shape}, but has data_offsets {show(offsets)}")
    if code in PACKED_BITS:
        return LazyTensor(name, (length,), dtype, path, start + offsets[0], packed_as=(code, shape))
    return LazyTensor(name, shape, dtype, path, start + offsets[0], sys.byteorder == "big")


def _check_coverage(tensors: list[LazyTensor], position: int, size: int) -> None:
    for tensor in sorted(tensors, key=lambda t: (t.offset, t.nbytes)):
        if tensor.offset != position:
            fault = "overlaps the one before it" if tensor.offset < position else "has a gap before it"
            raise InvalidValueError(f"tensor {show(tensor.name)} {fault}")
        position += tensor.nbytes
    if position > size:
        raise InvalidValueError(
            f"the file is truncated: its header claims {position} bytes, and it has {size}"
        )
    if position < size:
        raise InvalidValueError(f"the file has {size - position} bytes after its last tensor")


def read_safetensors(path: Path) -> Shard:
    """The tensors of a file, once its header is known to describe the file exactly."""
    size = path.stat().st_size
    if size < 8:
        raise InvalidValueError(f"the file is truncated: it has {size} bytes, too few for safetensors")
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > size - 8:
            raise InvalidValueError(
                f"the file is truncated, or is not safetensors: its header claims {length} bytes, "
                f"and the file has {size}"
            )
        if length > MAX_HEADER_BYTES:
            raise InvalidValueError(f"its header has {length} bytes, and the limit is {MAX_HEADER_BYTES}")
        header = parse_json(file.read(length), "its header")
    metadata = header.pop(METADATA, None)
    tensors = [_tensor(name, entry, path, 8 + length) for name, entry in header.items()]
    _check_coverage(tensors, 8 + length, size)
    return Shard(path, tuple(tensors), {} if metadata is None else check_metadata(metadata))


class Slot(NamedTuple):
    """The type and shape of an array that is to be written."""

    dtype: DType
    shape: Shape
    packed_as: tuple[str, Shape] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _entry(key: str, slot: Slot, offset: int) -> dict[str, Any]:
    if slot.dtype.name not in _CODES:
        raise InvalidTypeError(f"tensor {show(key)} is {slot.dtype}, which safetensors cannot hold")
    code, shape = slot.packed_as or (_CODES[slot.dtype.name], slot.shape)
    return {"dtype": code, "shape": shape, "data_offsets": [offset, offset + slot.nbytes]}


class FilePlan:
    """Where everything will lie in a new file. The same arguments always give the same bytes."""

    def __init__(self, slots: Mapping[str, Slot], metadata: Mapping[str, str]) -> None:
        self.slots = dict(slots)
        self.offsets: dict[str, int] = {}
        self.data_bytes = 0
        # The format allows no padding, so only this order aligns every array.
        for key in sorted(slots, key=lambda key: -slots[key].dtype.itemsize):
            self.offsets[key] = self.data_bytes
            self.data_bytes += slots[key].nbytes
        entries = {key: _entry(key, slot, self.offsets[key]) for key, slot in slots.items()}
        header = {METADATA: dict(sorted(metadata.items()))} | entries
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > MAX_HEADER_BYTES:
            raise InvalidValueError(
                f"the header would have {len(text)} bytes; the limit is {MAX_HEADER_BYTES}"
            )
        self.header = len(text).to_bytes(8, "little") + text

    @property
    def file_bytes(self) -> int:
        return len(self.header) + self.data_bytes

    def write(self, file: BinaryIO, key: str, region: Region, values: Array) -> None:
        """Store one region of an array, in any order. The caller writes `header` first."""
        slot = self.slots[key]
        array = np.asarray(values, slot.dtype, order="C")
        if sys.byteorder == "big":
            array = array.byteswap()
        for offset, run in runs(slot.shape, region, array):
            file.seek(len(self.header) + self.offsets[key] + offset)
            file.write(run.data)

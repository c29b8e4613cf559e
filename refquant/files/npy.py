"""Reading the headers of .npy and .npz files. Nothing is ever unpickled.

numpy's own header reader is not used: it is private for version 3, and refuses the "<f1" that numpy itself
writes for ml_dtypes' float8_e5m2.
"""

import ast
import dataclasses
import re
import sys
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import DType
from .dtypes import check_shape
from .lazy import ZIP_ERRORS, LazyTensor, Shard

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_000  # numpy's own limit

_NUMBERS = re.compile(r"b1|[iu][1248]|f[248]|c8|c16")


def _header(file: IO[bytes]) -> dict[str, Any]:
    start = file.read(8)
    if len(start) < 8 or not start.startswith(MAGIC):
        raise InvalidValueError("it is truncated, or is not a .npy file")
    if start[6] not in (1, 2, 3):
        raise InvalidValueError(f"it is .npy version {start[6]}, and versions 1 to 3 can be read")
    length = int.from_bytes(file.read(2 if start[6] == 1 else 4), "little")
    if length > MAX_HEADER_BYTES:
        raise InvalidValueError(f"its header claims {length} bytes, and the limit is {MAX_HEADER_BYTES}")
    text = re.sub(r"(?<=[0-9])L\b", "", file.read(length).decode("latin-1"))  # Python 2 wrote 3L
    try:
        with warnings.catch_warnings(action="ignore"):
            header = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        header = None
    if not isinstance(header, dict) or header.keys() != {"descr", "fortran_order", "shape"}:
        raise InvalidValueError(f"its header is truncated or damaged: {show(text.strip())}")
    return header


def _element_type(descr: object, given: DType | None) -> DType:
    code = descr.lstrip("<>|=") if isinstance(descr, str) else ""
    if code.startswith("O"):
        raise InvalidValueError(
            "it is an object array, which only pickle can read; save it as numbers, as in x.astype('float32')"
        )
    if _NUMBERS.fullmatch(code):
        dtype = np.dtype(code)
        # Where there is no bfloat16 or FP8, their bits are commonly saved as unsigned integers.
        holds_bits = given is not None and dtype.kind == "u" and given.itemsize == dtype.itemsize
        return given if given is not None and holds_bits else dtype
    if code not in ("V1", "V2", "f1"):
        raise InvalidValueError(f"its elements are {show(descr)}, not plain numbers; save a numeric array")
    if given is None or given.itemsize != int(code[1]):
        example = "bfloat16" if code == "V2" else "float8_e4m3fn"
        raise InvalidValueError(
            f"its elements are raw {code[1]}-byte values ({descr}), which is how numpy saves types that it "
            f"does not know; name the type, as in --dtype {example}"
        )
    return given


def _tensor(file: IO[bytes], size: int, name: str, path: Path, dtype: DType | None) -> LazyTensor:
    header = _header(file)
    shape = check_shape(header["shape"], "its shape")
    tensor = LazyTensor(
        name,
        shape,
        _element_type(header["descr"], dtype),
        path,
        file.tell(),
        swapped=header["descr"].startswith(">" if sys.byteorder == "little" else "<"),
        axes=tuple(reversed(range(len(shape)))) if header["fortran_order"] else None,
    )
    end = tensor.offset + tensor.nbytes
    if end > size:
        raise InvalidValueError(f"it is truncated: its header claims {end} bytes, and it has {size}")
    if end < size:
        raise InvalidValueError(f"it has {size - end} bytes after its array; save several arrays as .npz")
    return tensor


def read_npy(path: Path, dtype: DType | None) -> Shard:
    """The one array of a .npy file, named after the file. `dtype` names the type of raw elements."""
    with path.open("rb") as file:
        return Shard(path, (_tensor(file, path.stat().st_size, path.stem, path, dtype),))


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path, dtype: DType | None) -> LazyTensor:
    name = info.filename.removesuffix(".npy")
    try:
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidValueError("it is compressed in a way that numpy does not write")
        if info.file_size > 1100 * path.stat().st_size:  # deflate cannot pass 1032 to 1
            raise InvalidValueError(f"it claims {info.file_size} bytes, more than the file can hold")
        with archive.open(info) as file:
            return dataclasses.replace(_tensor(file, info.file_size, name, path, dtype), member=info.filename)
    except InvalidValueError as error:
        raise InvalidValueError(f"array {show(name)}: {error}") from None


def read_npz(path: Path, dtype: DType | None) -> Shard:
    """The arrays of a .npz file, compressed or not."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith(".pkl") for name in archive.namelist()):
                raise InvalidValueError("it is a pickled PyTorch file, which is never read; save safetensors")
            members = [info for info in archive.infolist() if not info.filename.endswith("/")]
            return Shard(path, tuple(_member(archive, info, path, dtype) for info in members))
    except ZIP_ERRORS as error:
        raise InvalidValueError(f"it is truncated or damaged, or is not a .npz file: {error}") from None

"""The one reader of users' tensors: it tells what a path is, and opens it without loading it."""

import fnmatch
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import InvalidTypeError, InvalidValueError, show
from ..floats import DType
from ..records import naming
from ..tiling import Shape
from .dtypes import fit_shape, parse_dtype, parse_shape
from .folders import find_index, list_shards, read_index
from .gguf import GGUF_MAGICS, read_gguf
from .lazy import LazyTensor, Shard
from .npy import MAGIC, read_npy, read_npz
from .safetensors import read_safetensors
from .stamps import unchanged
from .text import is_text, read_text
from .words import WORD_SUFFIXES

_SUFFIXES = {
    ".safetensors": "safetensors",
    ".npy": "npy",
    ".npz": "npz",
    **dict.fromkeys((".txt", ".csv", ".tsv"), "text"),
    **dict.fromkeys((".bin", ".raw"), "raw"),
}
_UNREADABLE = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the file itself; fetch that with git lfs pull",
}


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A key that sorts layer 2 before layer 10."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(part), part) if i % 2 else (0, part) for i, part in enumerate(parts)], name


def match_names(names: Collection[str], patterns: Iterable[str], where: Path) -> list[str]:
    """The names that any pattern matches. A pattern that is itself a name stands for that name alone."""
    chosen: set[str] = set()
    for pattern in patterns:
        found = [pattern] if pattern in names else [n for n in names if fnmatch.fnmatchcase(n, pattern)]
        if not found:
            raise InvalidValueError(
                f"no tensor in {where} matches {show(pattern)}; it has {show(list(names))}"
            )
        chosen.update(found)
    return [name for name in names if name in chosen]


class Tensors(Mapping[str, LazyTensor]):
    """The tensors of a file or a model folder by name, in natural order however they are sharded."""

    def __init__(self, path: Path, shards: Sequence[Shard], folder: Path | None, index: Path | None) -> None:
        self.path, self.shards, self.folder, self.index = path, tuple(shards), folder, index
        found: dict[str, LazyTensor] = {}
        for tensor in (tensor for shard in shards for tensor in shard.tensors):
            if first := found.get(tensor.name):
                raise InvalidValueError(
                    f"tensor {show(tensor.name)} is both in {first.path} and in {tensor.path}; give one file"
                )
            found[tensor.name] = tensor
        self._tensors = {name: found[name] for name in sorted(found, key=natural_order)}

    def __getitem__(self, name: str) -> LazyTensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    @property
    def files(self) -> list[Path]:
        """Every file that is read, for `atomic.check_output`."""
        return [shard.path for shard in self.shards] + ([self.index] if self.index else [])

    def check_unchanged(self) -> None:
        """Refuse to go on if a file of tensors has changed since it was opened."""
        for shard in self.shards:
            if shard.stamp:
                shard.stamp.check(shard.path)

    def select(self, patterns: str | Sequence[str] | None = None) -> list[LazyTensor]:
        """The floating-point tensors that `--tensor` chooses, or all of them. There is at least one."""
        patterns = [patterns] if isinstance(patterns, str) else patterns
        matched = [self[name] for name in (match_names(self, patterns, self.path) if patterns else self)]
        if floats := [tensor for tensor in matched if tensor.is_float]:
            return floats
        found = f"{show(matched[0].name)} is {matched[0].dtype}" if matched else "it is empty"
        chosen = " that --tensor matches" if patterns else ""
        raise InvalidValueError(
            f"{self.path} has no float32, bfloat16, float16 or float64 tensor{chosen}: {found}"
        )


def _start(path: Path) -> bytes:
    path.stat()
    if not path.is_file():
        raise InvalidValueError("it is not a regular file; save it to one first")
    with path.open("rb") as file:
        start = file.read(4096)
    for mark, message in _UNREADABLE.items():
        if start.startswith(mark):
            raise InvalidValueError(message)
    return start


def _kind(path: Path, dtype: DType | None, shape: Shape | None) -> str:
    """What a file is: by its first bytes where they tell, else by its suffix, else by whether it is text."""
    start, size, named = _start(path), path.stat().st_size, _SUFFIXES.get(path.suffix.lower())
    fits = dtype is not None and shape is not None and fit_shape(shape, size // dtype.itemsize) is not None
    if start.startswith(MAGIC):
        return "npy"
    if start.startswith(GGUF_MAGICS):
        return "gguf"
    if named == "raw" and fits:
        return "raw"
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    if start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= size:
        return "safetensors"
    if named or not is_text(start):
        return named or "raw"
    if fits and path.suffix.lower() not in (".coe", *WORD_SUFFIXES):
        raise InvalidValueError("it could be text or raw binary; name it .txt or .bin to say which")
    return "text"


def _read_raw(path: Path, dtype: DType | None, big_endian: bool, shape: Shape | None) -> Shard:
    if dtype is None or shape is None:
        raise InvalidValueError(
            "it is not safetensors, .npy, .npz or text; to read it as raw binary, pass --dtype and --shape"
        )
    size = path.stat().st_size
    filled = fit_shape(shape, size // dtype.itemsize)
    if filled is None or size % dtype.itemsize:
        raise InvalidValueError(f"its {size} bytes are not {dtype} of --shape {show(shape)}")
    swapped = big_endian != (sys.byteorder == "big")
    return Shard(path, (LazyTensor(path.stem, filled, dtype, path, swapped=swapped),))


def _check_unused(tensors: Collection[LazyTensor], dtype: DType | None, shape: Shape | None) -> None:
    """A file that states its own types and shapes is never converted, so the options may only agree."""
    if dtype is not None and not any(tensor.dtype == dtype for tensor in tensors):
        found = ", ".join(sorted({str(tensor.dtype) for tensor in tensors})) or "nothing"
        raise InvalidValueError(f"it holds {found}, and --dtype {dtype} does not convert; leave it out")
    for tensor in tensors:
        if shape is not None and fit_shape(shape, tensor.size) != tensor.shape:
            raise InvalidValueError(f"it states the shape {tensor.shape}, so leave out --shape {show(shape)}")


def _read_file(path: Path, dtype: DType | None, big_endian: bool, shape: Shape | None) -> Shard:
    kind = _kind(path, dtype, shape)
    if kind == "raw":
        return _read_raw(path, dtype, big_endian, shape)
    if big_endian:
        raise InvalidValueError("a byte order in --dtype applies to raw binary only")
    if kind == "text":
        return read_text(path, dtype, shape)
    if kind == "safetensors":
        shard = read_safetensors(path)
    elif kind == "gguf":
        shard = read_gguf(path)
    else:
        shard = read_npy(path, dtype) if kind == "npy" else read_npz(path, dtype)
    _check_unused(shard.tensors, dtype, shape)
    return shard


def _is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json" and _kind(path, None, None) != "safetensors"


def _read_folder(path: Path) -> Tensors:
    with naming(path):
        folder, index = (path, find_index(path)) if path.is_dir() else (path.parent, path)
    places: dict[str, Path] = {}
    stamps = {}
    if index:
        with naming(index), unchanged(index) as stamps[index]:
            _start(index)
            places = read_index(index)
    with naming(path):
        files = sorted(set(places.values())) if index else list_shards(folder)
    shards = []
    for file in files:
        with naming(file), unchanged(file) as stamps[file]:
            _start(file)
            shards.append(read_safetensors(file).stamped(stamps[file]))
    for file, stamp in stamps.items():  # so there was one moment at which they all were as they are read
        stamp.check(file)
    tensors = Tensors(path, shards, folder, index)
    for name, file in places.items():
        if name not in tensors or tensors[name].path != file:
            raise InvalidValueError(f"{index} places tensor {show(name)} in {file.name}, which lacks it")
    return tensors


def as_path(path: object) -> Path:
    """A caller's path."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"path must be text or a Path, not {show(path)}")
    if "\0" in os.fsdecode(path):
        raise InvalidValueError(f"{show(path)} is not a valid path")
    return Path(os.fsdecode(path))


def open_tensors(
    path: str | os.PathLike[str], *, dtype: object = None, shape: str | Sequence[int] | None = None
) -> Tensors:
    """Open safetensors (a file, a model folder or its index), GGUF, .npy, .npz, raw binary or text.

    `dtype` and `shape` are the command line's: raw binary needs both, text takes either, and a .npy of raw
    elements needs `dtype`. The one tensor of a .npy, raw or text file is named after the file.
    """
    path = as_path(path)
    element, big_endian = (None, False) if dtype is None else parse_dtype(dtype)
    extents = None if shape is None else parse_shape(shape)
    with naming(path):
        if not path.is_dir() and not _is_index(path):
            with unchanged(path) as stamp:
                shard = _read_file(path, element, big_endian, extents)
            return Tensors(path, [shard.stamped(stamp)], None, None)
    tensors = _read_folder(path)
    with naming(path):
        _check_unused(list(tensors.values()), element, extents)
    return tensors

"""A tensor that stays in its file until a part of it is asked for."""

import dataclasses
import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InvalidValueError, show
from ..floats import Array, DType, float_name
from ..tiling import Region, Shape, regions
from .stamps import Stamp

# Elements in a chunk.
CHUNK = 2**22

# What zipfile and its decompressors raise for a damaged, encrypted or exotic archive.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, UnicodeError, OverflowError)


def whole(shape: Shape) -> Region:
    """The region that covers a tensor."""
    return tuple(slice(0, n) for n in shape)


def extents(region: Region) -> Shape:
    """The shape of a region."""
    return tuple(s.stop - s.start for s in region)


def runs(shape: Shape, region: Region, array: Array) -> Iterator[tuple[int, Array]]:
    """The offset of each run that `region` has in a row-major file, and its bytes in contiguous `array`."""
    if array.size == 0:
        return
    axis = max((i for i, n in enumerate(extents(region)) if n != shape[i]), default=0)
    strides = [array.itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape))]
    first = region[axis].start * strides[axis] if shape else 0
    steps = [range(s.start * n, s.stop * n, n) for s, n in zip(region[:axis], strides, strict=False)]
    rows = array.reshape(math.prod(map(len, steps)), -1).view(np.uint8)
    for offsets, row in zip(itertools.product(*steps), rows, strict=True):
        yield first + sum(offsets), row


@dataclass(frozen=True)
class LazyTensor:
    """A named tensor in a file. It can be pickled, and holds no open file.

    Whatever the file's order, what is read is a new, row-major array in this machine's byte order. Files are
    read and not mapped, since mapped pages would count as the process's memory. Reading fails if the file has
    changed since it was opened.
    """

    name: str
    shape: Shape
    dtype: DType
    path: Path
    offset: int = 0
    swapped: bool = False  # stored in the other byte order
    axes: Shape | None = None  # if the file holds another tensor, whose transpose(axes) is this one
    member: str | None = None  # within a zip archive
    packed_as: tuple[str, Shape] | None = None  # the header's type and shape, for bytes of F4, F6 or GGUF
    values: Array | None = field(default=None, repr=False, compare=False)  # text is parsed at once
    stamp: Stamp | None = field(default=None, repr=False, compare=False)  # when its header was read

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        """Whether it is float32, bfloat16, float16 or float64, and so can be quantized."""
        return float_name(self.dtype) is not None

    def anchored(self) -> "LazyTensor":
        """This tensor with an absolute path, for a process that works in another folder."""
        return dataclasses.replace(self, path=self.path.absolute())

    def transposed(self) -> "LazyTensor":
        """This tensor with its last two axes exchanged."""
        *rest, rows, columns = self.shape
        *others, down, across = self.axes or range(len(self.shape))
        return dataclasses.replace(self, shape=(*rest, columns, rows), axes=(*others, across, down))

    def read(self, region: Region | None = None) -> Array:
        """The whole tensor, or a region: for every axis a slice with a start and a stop within it."""
        with self.reading() as read:
            return read(whole(self.shape) if region is None else region)

    def chunks(self, block: Shape | None = None, limit: int = CHUNK) -> Iterator[tuple[Region, Array]]:
        """Each region and its values, in order. A region has at most `limit` elements, or is one block.

        `block` gives an extent for every axis (`tiling.place_block`); regions then hold whole blocks.
        """
        with self.reading() as read:
            for region in regions(self.shape, block, limit):
                yield region, read(region)

    @contextmanager
    def reading(self) -> Iterator[Callable[[Region], Array]]:
        """A function that reads regions, with the file kept open between them."""
        if self.values is not None:
            yield lambda region: self._read(None, region)
            return
        with ExitStack() as stack:
            with self._checked(None):
                raw = stack.enter_context(self.path.open("rb", buffering=-1 if self.member else 0))
            with self._checked(raw):
                file = raw if self.member is None else self._open_member(raw, self.member, stack)

            def read(region: Region) -> Array:
                with self._checked(raw):
                    return self._read(file, region)

            yield read

    def _open_member(self, raw: IO[bytes], member: str, stack: ExitStack) -> IO[bytes]:
        archive = stack.enter_context(zipfile.ZipFile(raw))
        file = stack.enter_context(archive.open(member))
        file.read(self.offset)  # from Python 3.12 on, seeking past the header would switch off the checksum
        return file

    @contextmanager
    def _checked(self, raw: IO[bytes] | None) -> Iterator[None]:
        """The stamp is compared after reading, since a write changes a file's times before its bytes."""
        try:
            try:
                yield
            except Exception:
                if self.stamp:
                    self.stamp.check(self.path)
                raise
            if self.stamp and raw:
                self.stamp.check(self.path, raw)
        except (OSError, *ZIP_ERRORS) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidValueError(f"cannot read {show(self.name)} from {self.path}: {cause}") from None

    def _read(self, file: Any, region: Region) -> Array:
        order = range(len(self.shape)) if self.axes is None else np.argsort(self.axes)
        shape, region = tuple(self.shape[i] for i in order), tuple(region[i] for i in order)
        if self.values is not None:
            array = np.array(self.values[region])
        else:
            array = np.empty(extents(region), self.dtype)
            for offset, run in runs(shape, region, array):
                file.seek(self.offset + offset)
                _fill(file, run.data)
        if self.swapped:
            width = self.dtype.itemsize // (2 if self.dtype.kind == "c" else 1)
            array.reshape(-1).view(f"u{width}").byteswap(inplace=True)
        return array if self.axes is None else array.transpose(self.axes).copy()


def _fill(file: Any, buffer: memoryview) -> None:
    while buffer:
        count = file.readinto(buffer[: 2**24])  # zipfile makes a copy of all that it is asked for
        if not count:
            raise EOFError("the file ends too early")
        buffer = buffer[count:]


@dataclass(frozen=True)
class Shard:
    """One file of tensors, in the file's own order, and its metadata."""

    path: Path
    tensors: tuple[LazyTensor, ...]
    metadata: dict[str, str] = field(default_factory=dict)
    stamp: Stamp | None = field(default=None, repr=False, compare=False)

    def stamped(self, stamp: Stamp) -> "Shard":
        """This shard, with tensors that can only be read while the file is in that state."""
        tensors = tuple(dataclasses.replace(tensor, stamp=stamp) for tensor in self.tensors)
        return dataclasses.replace(self, tensors=tensors, stamp=stamp)

"""From C text to functions that Python can call: compiled or cached, and checked before first use."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes import byref, c_char, c_int64, c_void_p
from functools import cache
from pathlib import Path

from refquant.errors import BackendError
from refquant.floats import Array
from refquant.version import __version__

from ..kernels.render import source
from . import cache as disk
from .compiler import Compiler, find_compiler
from .geometry import Geometry
from .threads import share_out


def _pointer(array: Array) -> object:
    try:
        return byref(c_char.from_buffer(array.data))  # half the time, but only for a writable C array
    except (TypeError, ValueError):
        return c_void_p(array.ctypes.data)


class Library:
    """Loaded C functions. Each returns an rq_i64, and takes pointers and rq_i64."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))

    def _bind(
        self, name: str, arguments: tuple[Array | int | None, ...]
    ) -> tuple[Callable[..., int], list[object]]:
        """The pointers are good for as long as the caller holds `arguments`."""
        function = getattr(self._library, name)
        function.restype = c_int64
        return function, [
            a if a is None else c_int64(a) if isinstance(a, int) else _pointer(a) for a in arguments
        ]

    def call(self, name: str, *arguments: Array | int | None) -> int:
        """Call a function once. An array is passed as its address, and None as a null pointer."""
        function, values = self._bind(name, arguments)
        return function(*values)

    def typed(self, name: str, *types: type) -> Callable[..., int]:
        """A function with these types of ctypes, for where the microseconds that `call` takes matter."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *types)((name, self._library))

    def run(self, name: str, geometry: Geometry, *arguments: Array | int | None) -> list[int]:
        """Call name(geometry, first, end, arguments...) on threads until all items are done."""
        function, values = self._bind(name, arguments)
        return share_out(
            lambda first, end: function(geometry.address, c_int64(first), c_int64(end), *values),
            geometry.items,
            geometry.elements,
        )


@cache
def local_source(name: str) -> str:
    """The text of a C file in this folder."""
    return Path(__file__).with_name(name).read_text("utf-8")


def _build_in(
    home: Path | None, compiler: Compiler, text: str, key: str, stack: ExitStack
) -> tuple[Library, Path]:
    path = stack.enter_context(disk.build_folder(home)) / f"{key}.so"
    compiler.build(text, path)
    return Library(path), path


def _build(compiler: Compiler, text: str, key: str, check: Callable[[Library], None]) -> Library:
    """Build in the cache, as /tmp may forbid running code; failing that, in a temporary folder.

    A full disk can show at any step, and as the compiler's failure, so every failure gets the second try.
    """
    with ExitStack() as stack:
        built = None
        if home := disk.folder():
            with suppress(OSError, BackendError):
                built = _build_in(home, compiler, text, key, stack)
        library, path = built or _build_in(None, compiler, text, key, stack)
        check(library)
        disk.keep(key, path)
    return library


# By key: a library, or why it could not be had, so that a failure is not compiled again on every call.
_loaded: dict[str, Library | str] = {}


def load(text: str, check: Callable[[Library], None], prelude: str = "", *, wide: bool = False) -> Library:
    """The library of `text`, compiled after arithmetic.h and walk.h. `check` refuses with a BackendError.

    wide: its loops pass arrays to and from the vectors of vectors.h, so they must be as wide as those.
    """
    compiler = find_compiler()
    if isinstance(compiler, str):
        raise BackendError(compiler)
    compiler = compiler.widened() if wide else compiler
    whole = "\n".join([prelude + source("arithmetic.h"), local_source("walk.h"), text])
    key = disk.digest(repr((__version__, compiler, whole)).encode())
    if key not in _loaded and (path := disk.find(key)):
        with suppress(OSError):
            _loaded[key] = Library(path)
    if key not in _loaded:
        try:
            _loaded[key] = _build(compiler, whole, key, check)
        except BackendError as error:
            _loaded[key] = str(error)
        except OSError as error:
            raise BackendError(f"cannot build a kernel: {error}") from None
    found = _loaded[key]
    if isinstance(found, str):
        raise BackendError(found)
    return found

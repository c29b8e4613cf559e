"""Finding backends, and choosing one for a job."""

import itertools
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache
from typing import TypeVar, cast

from .backend import Backend, NumpyBackend
from .errors import BackendError, check_choice
from .floats import require_ieee_arithmetic

ENTRY_POINT_GROUP = "refquant.backends"
BUILT_IN = ("numpy", "native", "cupy")

# From this many elements on, `auto` prefers `native`. Below it numpy takes about a millisecond, which is not
# worth a compilation.
LARGE = 2**16
# Smaller jobs go to `native` too, once there have been so many of one kind.
OFTEN = 100

_REFERENCE = NumpyBackend()
_Result = TypeVar("_Result")


@cache
def _factories() -> dict[str, Callable[[], Callable[[], Backend]]]:
    from importlib.metadata import entry_points  # slow to import, and small jobs never need it

    points = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
    return {point.name: point.load for point in points if point.name not in ("numpy", "auto")}


def backend_names() -> list[str]:
    """Every registered backend, available or not. The reference is first."""
    return ["numpy", *_factories()]


@cache
def _load(name: str) -> Backend | str:
    try:
        return _factories()[name]()()
    except Exception as error:  # a broken plug-in must not take the others with it
        return f"it failed to load: {type(error).__name__}: {error}"


def why_unavailable(name: str) -> str | None:
    """Why a backend cannot run here, or None if it can."""
    if name == "numpy":
        return None
    if name not in _factories():
        return "it is not installed"
    backend = _load(name)
    return backend if isinstance(backend, str) else backend.unavailable()


def get_backend(name: str) -> Backend:
    """The backend of this name, ready to run."""
    if isinstance(name, str) and name == "numpy":
        return _REFERENCE
    check_choice("backend", name, [*backend_names(), "auto"])
    if reason := why_unavailable(name):
        raise BackendError(f"backend {name!r} is not available: {reason}")
    backend = _load(name)
    assert not isinstance(backend, str)
    return backend


def check_backend(name: str) -> str:
    """`name`, if that backend can run. Failing now beats failing in the middle of the work."""
    if not isinstance(name, str) or name != "auto":
        get_backend(name)
    return name


@cache
def _cupy_backend(cupy: object) -> Backend:
    return get_backend("cupy")


def device_backend(name: str, x: object) -> Backend | None:
    """The backend that `dispatch` would take if `x` is a CuPy array, found more quickly; else None."""
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(x, cupy.ndarray) and type(name) is str and name in ("auto", "cupy"):
        return _cupy_backend(cupy)
    return None


@lru_cache(maxsize=256)
def _calls(kind: Hashable) -> Iterator[int]:
    return itertools.count()


def dispatch(
    name: str, work: Callable[[Backend], _Result], *, size: int, device: bool = False, kind: Hashable = None
) -> _Result:
    """Do `work` on the backend `name`, for `size` elements that lie on the host or on a `device`.

    A backend that is named runs or raises. Only `auto` falls back to the reference, and only on the host.
    Jobs of one `kind` need the same kernel.
    """
    require_ieee_arithmetic()
    if not isinstance(name, str) or name != "auto":
        return work(get_backend(name))
    if device:
        return work(get_backend("cupy"))
    worth_compiling = size >= LARGE or (kind is not None and next(_calls(kind)) >= OFTEN)
    if worth_compiling and why_unavailable("native") is None:
        try:
            return work(cast(Backend, _load("native")))
        except BackendError as error:
            if size >= LARGE:
                warnings.warn(f"using the numpy backend, as native failed: {error}", stacklevel=3)
            require_ieee_arithmetic()  # loading a kernel may have changed the mode
    return work(_REFERENCE)

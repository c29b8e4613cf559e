"""Finding CuPy and a GPU, and moving arrays there. CuPy itself only allocates and copies."""

import importlib
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from refquant.arrays import on_device
from refquant.errors import BackendError
from refquant.floats import FLOAT32, Array, DType, bits_of, native_order
from refquant.tiling import Shape

DeviceArray: TypeAlias = Any

ALIGNMENT = 16  # of the widest load
THREADS = 256  # as RQ_THREADS
_NEW_ALIGNMENT = 256  # of a new array, on which other libraries rely
_NO_DEVICE = 100  # cudaErrorNoDevice


def cupy() -> Any:
    return sys.modules.get("cupy") or importlib.import_module("cupy")


def first_line(error: BaseException) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip(" =")), type(error).__name__)


@cache
def _what_is_missing(cupy: Any) -> str | None:
    runtime = cupy.cuda.runtime
    if int(cupy.__version__.split(".")[0]) < 14:
        return f"CuPy {cupy.__version__} is too old; install the extra cuda12 or cuda13"
    try:
        if not runtime.driverGetVersion():
            return "there is no NVIDIA driver"
        if not runtime.getDeviceCount():
            return "there is no CUDA device"
    except runtime.CUDARuntimeError as error:
        return "there is no CUDA device" if error.status == _NO_DEVICE else f"CUDA failed: {error}"
    try:
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # its type depends on how CuPy looks for the library
        return f"NVIDIA's compiler NVRTC is missing; install the CUDA Toolkit ({first_line(error)})"
    return None


def why_unavailable() -> str | None:
    try:
        return _what_is_missing(cupy())
    except Exception as error:  # a CuPy built for another CUDA can fail in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "CuPy is not installed; install the extra cuda12 or cuda13"
        return f"CuPy failed to load: {first_line(error)}"


def describe() -> str:
    cuda = cupy().cuda
    current = cuda.Device()
    name = cuda.runtime.getDeviceProperties(current.id)["name"].decode()
    nvrtc = ".".join(map(str, cuda.nvrtc.getVersion()))
    return f"{name} (sm_{current.compute_capability}), CuPy {cupy().__version__}, NVRTC {nvrtc}"


def allocator(shape: Shape, dtype: DType) -> Callable[[], DeviceArray]:
    """What makes new arrays. A CuPy that does not know bfloat16 can still view integers as that."""
    ndarray = cupy().ndarray
    if dtype.isbuiltin != 1:
        try:
            ndarray((0,), dtype)
        except (TypeError, ValueError):
            return lambda: ndarray(shape, f"u{dtype.itemsize}").view(dtype)
    return partial(ndarray, shape, dtype)


def pair_allocator(shape: Shape) -> Callable[[], tuple[DeviceArray, DeviceArray]]:
    """What makes two new float32 arrays side by side, which takes less time than two allocations."""
    ndarray, alloc = cupy().ndarray, cupy().cuda.alloc
    size = math.prod(shape) * FLOAT32.itemsize
    apart = size + -size % _NEW_ALIGNMENT

    def allocate() -> tuple[DeviceArray, DeviceArray]:
        memory = alloc(apart + size)
        return ndarray(shape, FLOAT32, memory), ndarray(shape, FLOAT32, memory + apart)

    return allocate


def empty(shape: Shape, dtype: DType) -> DeviceArray:
    return allocator(shape, dtype)()


def require_native(dtype: DType) -> None:
    if not dtype.isnative:
        raise BackendError(f"an array on a GPU must be little-endian, not {dtype.str}")


def upload(x: Array) -> DeviceArray:
    """`x` on the device. A CuPy array is returned as it is, with any strides."""
    if not on_device(x):
        bits = np.asarray(bits_of(x), f"u{x.itemsize}", order="C")
        return cupy().asarray(bits).view(native_order(x.dtype))
    require_native(x.dtype)
    return x


def dense(x: Array, alignment: int) -> DeviceArray:
    """`x`, which has an axis, as a C array on the device whose address is a multiple of `alignment`."""
    array = upload(x)
    if array.flags.c_contiguous and array.data.ptr % alignment == 0:
        return array
    # Byte by byte, because CuPy's own copy of misaligned elements would fault.
    return array[..., None].view(np.uint8).copy().view(array.dtype).reshape(array.shape)

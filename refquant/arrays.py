"""Turning what callers pass into arrays, on the host or on a GPU, without copying them."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from .errors import BackendError, InvalidTypeError, InvalidValueError, show
from .floats import FLOAT32, FLOAT_TYPES, Array, DType, bits_of, float_dtype, float_name, native_order
from .formats import Format, find_format


def on_device(x: object) -> bool:
    """Whether `x` is a CuPy array."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def namespace(x: object) -> Any:
    """The module that `x` belongs to: cupy or numpy."""
    return sys.modules["cupy"] if on_device(x) else np


def is_misaligned(x: Any) -> bool:
    """Whether a CuPy array has elements on which CuPy's own kernels would fault."""
    return bool(math.gcd(x.data.ptr, *x.strides) % x.itemsize)


def to_host(x: Any) -> Any:
    """A numpy copy of a CuPy array; anything else as it is."""
    if not on_device(x):
        return x
    with working_on(x):
        if not x.flags.c_contiguous and is_misaligned(x):  # CuPy gathers a strided array with a kernel
            return x[..., None].view(np.uint8).get().view(x.dtype).reshape(x.shape)
        # It may also lack that kernel for a type of ml_dtypes.
        raw: Any = bits_of(x) if x.itemsize <= 8 else x
        return raw.get().view(x.dtype)


def plain_integers(x: Any) -> Any:
    """CuPy integers, copied if they are misaligned or byte-swapped, as CuPy's kernels ignore byte order."""
    if x.dtype.isnative and not is_misaligned(x):
        return x
    with working_on(x):
        in_bytes = x[..., None].view(np.uint8)[..., :: 1 if x.dtype.isnative else -1]
        return in_bytes.copy().view(native_order(x.dtype)).reshape(x.shape)


def to_device(x: Array, device: int | None) -> Array:
    """A numpy array on this GPU, or as it is for None."""
    if device is None:
        return x
    with using_device(device):
        moved: Array = sys.modules["cupy"].asarray(bits_of(x)).view(x.dtype)
        return moved


def common_device(*arrays: Any) -> int | None:
    """The number of the GPU on which the CuPy arrays among `arrays` lie, or None if there are none."""
    if (cupy := sys.modules.get("cupy")) is None:
        return None
    found: int | None = None
    for array in arrays:
        if array is not None and isinstance(array, cupy.ndarray):
            number = array.device.id
            if found is not None and found != number:
                both = " and ".join(map(str, sorted((found, number))))
                raise InvalidValueError(f"the arrays lie on different GPUs, {both}; move them to one")
            found = number
    return found


@cache  # never evicted: deleting CuPy's wrapper could destroy torch's stream
def _foreign_stream(cupy: Any, device: int, handle: int) -> Any:
    """A stream of the current device as CuPy's own. torch never destroys its streams."""
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def _torchs_stream(device: int) -> int | None:
    """The handle of torch's current stream, if torch has begun to use CUDA."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_stream(device).cuda_stream if torch and torch.cuda.is_initialized() else None


@contextmanager
def _callers_stream(cupy: Any, device: int) -> Iterator[None]:
    """Switch to torch's current stream, if the caller has chosen one, and else stay on CuPy's."""
    handle, own = _torchs_stream(device), cupy.cuda.get_current_stream()
    if handle in (None, 0, own.ptr):
        try:
            yield
        finally:
            if handle == 0 and own.ptr:  # torch must not reuse a tensor that CuPy's stream is still reading
                cupy.cuda.Stream(null=True).wait_event(own.record())
        return
    # Results are CuPy arrays, so both libraries may go on to use them. Each stream waits for the other.
    stream = _foreign_stream(cupy, device, handle)
    stream.wait_event(own.record())
    stream.use()  # leaving a `with` block would undo the caller's own use() as well
    try:
        yield
    finally:
        own.use()
        own.wait_event(stream.record())


class _CudaErrors(AbstractContextManager[None]):
    """Turns CuPy's errors into ours. A generator would cost a small call several times as much."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        cuda = sys.modules["cupy"].cuda
        if isinstance(error, cuda.memory.OutOfMemoryError):
            raise BackendError(f"the GPU is out of memory: {error}") from None
        if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            raise BackendError(f"CUDA failed: {error}") from None


_CUDA_ERRORS = _CudaErrors()


@contextmanager
def _switching(cupy: Any, device: int) -> Iterator[None]:
    with _CUDA_ERRORS, cupy.cuda.Device(device), _callers_stream(cupy, device):
        yield


def using_device(device: int | None) -> AbstractContextManager[None]:
    """Work on this GPU, or else the current one, and on the caller's stream. CuPy has been imported."""
    cupy = sys.modules["cupy"]
    try:
        current = cupy.cuda.runtime.getDevice()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BackendError(f"CUDA failed: {error}") from None
    if device is None or device == current:
        handle = _torchs_stream(current)
        if handle is None or handle == cupy.cuda.get_current_stream().ptr:
            return _CUDA_ERRORS  # there is nothing to switch
    return _switching(cupy, current if device is None else device)


_ON_HOST = nullcontext()


def working_on(x: Any) -> AbstractContextManager[None]:
    """The context for work on `x`: `using_device` for a CuPy array, and nothing for any other."""
    return using_device(x.device.id) if on_device(x) else _ON_HOST


class _CudaTensor:
    """A tensor for `cupy.from_dlpack`, which may name the per-thread default stream. torch refuses that.

    That stream waits for the legacy default stream by itself, so torch is given that in its place.
    """

    _LEGACY, _PER_THREAD = 1, 2  # as DLPack numbers them

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: object) -> Any:
        return self._tensor.__dlpack__(
            stream=self._LEGACY if stream == self._PER_THREAD else stream, **options
        )


def _from_torch(tensor: Any, torch: Any) -> Any:
    tensor, name, borrowed = tensor.detach().resolve_neg(), str(tensor.dtype).removeprefix("torch."), None
    if name.startswith(("bfloat16", "float8")):  # numpy has none of its own, so these cross as integers
        import ml_dtypes

        borrowed = getattr(ml_dtypes, name)
        tensor = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
    if tensor.is_cuda:
        try:
            import cupy
        except ImportError:
            raise BackendError("a CUDA tensor needs CuPy: install the extra cuda12 or cuda13") from None
        with torch.cuda.device(tensor.device):  # torch exports from its current device only
            array = cupy.from_dlpack(_CudaTensor(tensor))
    else:
        array = np.from_dlpack(tensor.cpu())  # .numpy() would bar the caller's tensor from being resized
    return array if borrowed is None else array.view(borrowed)


def as_array(x: object, name: str = "x") -> Array:
    """A numpy or CuPy array that shares the memory of `x` where it can. It must not be written to."""
    if type(x) is np.ndarray or on_device(x):
        return x  # type: ignore[return-value]
    if "numpy.ma" in sys.modules and isinstance(x, np.ma.MaskedArray):
        raise InvalidTypeError(f"{name} is a masked array; fill it first, as its mask would be ignored")
    torch = sys.modules.get("torch")
    try:
        array: Array = _from_torch(x, torch) if torch and isinstance(x, torch.Tensor) else np.asarray(x)
    except BackendError:
        raise
    except (ValueError, TypeError, RuntimeError, OverflowError, BufferError) as error:
        raise InvalidValueError(f"{name} cannot be read as an array ({error}): {show(x)}") from None
    return array


def as_floats(x: object, name: str = "x") -> Array:
    """`x` as an array of one of the four input types. Python's own numbers count as float64."""
    array = as_array(x, name)
    if (
        array is not x
        and isinstance(x, int | list | tuple | range)
        and (array.dtype.kind in "iu" or array.dtype == np.float64)
    ):
        array = array.astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            large = np.abs(array) >= 2**53
        if large.any() and any(isinstance(n, int | np.integer) for n in np.array(x, object)[large]):
            raise InvalidValueError(f"{name} holds an integer too large to be exact in float64: {show(x)}")
    if float_name(array.dtype):
        return array
    raise InvalidTypeError(f"{name} must be float32, bfloat16, float16 or float64, not {array.dtype}")


def as_unsigned(x: object, bits: int, name: str) -> Array:
    """`x` as an integer array whose values all fit in `bits` bits."""
    array = as_array(x, name)
    if array.size == 0 and isinstance(x, list | tuple):
        return array.astype(np.uint8)
    if array.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} must be integers, not {array.dtype}")
    array = plain_integers(array) if on_device(array) else array
    if array.size and (array.dtype.kind == "i" or array.itemsize * 8 > bits):
        with working_on(array):
            low = int(array.min()) if array.dtype.kind == "i" else 0
            high = int(array.max()) if array.itemsize * 8 > bits else 0
        if low < 0 or high >> bits:
            raise InvalidValueError(f"{name} must be from 0 to {2**bits - 1}, not {low if low < 0 else high}")
    return array


def as_bytes(x: object, bits: int, name: str) -> Array:
    """`x` as uint8, if its values are integers that fit in `bits` bits, which are at most 8."""
    array = as_unsigned(x, bits, name)
    if array.dtype == np.uint8:
        return array
    with working_on(array):
        return array.astype(np.uint8)


def as_codes(codes: object, fmt: Format, name: str = "codes") -> Array:
    """`codes` as uint8 codes of `fmt`. An array whose dtype is that very format is accepted too."""
    array = as_array(codes, name)
    if array.itemsize == 1 and array.dtype != np.uint8 and find_format(array.dtype.name) == fmt:
        codes = array.view(np.uint8)
    elif array.size:
        codes = array
    return as_bytes(codes, fmt.bits, f"{name} of {fmt.name}")


def as_float_dtype(dtype: object, name: str = "dtype") -> DType:
    """One of the four floating-point dtypes, given by name or as a numpy or torch type."""
    if dtype is np.float32:  # the default, which a small call should not have to look up
        return FLOAT32
    if isinstance(dtype, np.dtype) and dtype.isnative and (known := float_name(dtype)):  # str() is slow
        return float_dtype(known)
    key = str(dtype).removeprefix("torch.")
    if key not in FLOAT_TYPES and dtype is not None:
        try:
            resolved = np.dtype(dtype)  # type: ignore[call-overload]
            key = resolved.name if resolved.isnative else key
        except (TypeError, ValueError, SyntaxError):
            pass
    if key not in FLOAT_TYPES:
        raise InvalidTypeError(f"{name} must be float32, bfloat16, float16 or float64, not {show(dtype)}")
    return float_dtype(key)

"""From CUDA text to kernels: compiled by CuPy, and checked on each device before their first use."""

from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any, ParamSpec

from refquant.errors import BackendError

from . import device

THREADS = 256  # as RQ_THREADS
# CuPy adds -ftz=true after these, whatever they say, so the kernels' float32 arithmetic is inline PTX.
OPTIONS = ("--std=c++17", "--fmad=false")
_MAX_GRID = 2**31 - 1

_Arguments = ParamSpec("_Arguments")


class Module:
    """The kernels of one text, on the current device. CuPy caches what it compiles on disk."""

    def __init__(self, text: str) -> None:
        self._module = device.cupy().RawModule(code=text, options=OPTIONS)
        self._kernels: dict[str, Any] = {}

    def _kernel(self, name: str) -> Any:
        if name not in self._kernels:
            try:
                self._kernels[name] = self._module.get_function(name)
            except (device.cupy().cuda.compiler.CompileException, RuntimeError, OSError) as error:
                raise BackendError(f"cannot build the kernel {name}: {device.first_line(error)}") from None
        return self._kernels[name]

    def launch(self, name: str, threads: int, *arguments: object, group: int = THREADS) -> None:
        """Start at least `threads` threads on the current stream, in thread blocks of `group`.

        CuPy checks nothing: an array is passed as its address, None as a null pointer, and a numpy scalar or
        a numpy array of one record as its bytes.
        """
        grid = -(-threads // group)
        if grid > _MAX_GRID:
            raise BackendError(f"the tensor is too large: it needs {threads} GPU threads at once")
        if grid:
            self._kernel(name)((grid,), (group,), arguments)


Check = Callable[[Module], None]


def uploading(operation: Callable[..., Any]) -> Callable[..., Any]:
    """operation(module, x, ...) for an `x` on the host, which is where a check has it."""
    return lambda module, x, *rest: operation(module, device.upload(x), *rest)


@cache
def _loaded(cupy: Any, number: int) -> dict[str, Module]:
    """The modules that have passed their check on one device, by text."""
    return {}


def checked(build: Callable[_Arguments, tuple[str, Check]]) -> Callable[_Arguments, Module]:
    """Turn a function that gives a text and its check into one that gives the current device's module."""
    remembered: Callable[..., tuple[str, Check]] = lru_cache(maxsize=512)(build)

    @wraps(build)
    def load(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Module:
        cupy = device.cupy()
        text, check = remembered(*arguments, **options)
        loaded = _loaded(cupy, cupy.cuda.runtime.getDevice())
        if text not in loaded:
            module = Module(text)
            check(module)
            loaded[text] = module
        return loaded[text]

    return load

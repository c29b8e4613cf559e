"""From CUDA text to kernels: compiled by CuPy, and checked on each device before their first use."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial, wraps
from typing import Any, ParamSpec

import numpy as np

from refquant.arrays import to_host
from refquant.errors import BackendError

from . import device, sources
from .device import THREADS

# CuPy adds -ftz=true after these, whatever they say, so the kernels' float32 arithmetic is inline PTX.
OPTIONS = ("--std=c++17", "--fmad=false")
_MAX_GRID = 2**31 - 1
_BLACKWELL = 100  # the first compute capability that converts to FP4

_Arguments = ParamSpec("_Arguments")

# It takes a kernel's arguments as one tuple.
Launch = Callable[[tuple[object, ...]], None]


class Module:
    """The kernels of one text, on the current device. CuPy caches what it compiles on disk."""

    def __init__(self, text: str, options: tuple[str, ...] = OPTIONS) -> None:
        self._module = device.cupy().RawModule(code=text, options=options)
        self._kernels: dict[str, Any] = {}

    def _kernel(self, name: str) -> Any:
        if name not in self._kernels:
            try:
                # The RawKernel itself would look up this function, the current device's, at each launch.
                self._kernels[name] = self._module.get_function(name).kernel
            except (device.cupy().cuda.compiler.CompileException, RuntimeError, OSError) as error:
                raise BackendError(f"cannot build the kernel {name}: {device.first_line(error)}") from None
        return self._kernels[name]

    def prepare(self, name: str, threads: int, *, group: int = THREADS) -> Launch:
        """A start of at least `threads` threads in thread blocks of `group`, on the stream then current.

        CuPy checks nothing: an array is passed as its address, None as a null pointer, and a numpy scalar or
        a numpy array of one record as its bytes.
        """
        grid = -(-threads // group)
        if grid > _MAX_GRID:
            raise BackendError(f"the tensor is too large: it needs {threads} GPU threads at once")
        return partial(self._kernel(name), (grid,), (group,))

    def launch(self, name: str, threads: int, *arguments: object) -> None:
        if threads:
            self.prepare(name, threads)(arguments)


Check = Callable[[Module], None]


def uploading(operation: Callable[..., Any]) -> Callable[..., Any]:
    """operation(module, x, ...) for an `x` on the host, which is where a check has it."""
    return lambda module, x, *rest: operation(module, device.upload(x), *rest)


@cache
def _loaded(cupy: Any, number: int) -> dict[str, Module]:
    """The modules that have passed their check on one device, by text."""
    return {}


def blackwell_options(capability: int) -> tuple[str, ...]:
    """CuPy asks for the plain architecture after these. NVRTC keeps the `a`, or else the build fails."""
    return (*OPTIONS, f"-arch=sm_{capability}a")


def for_blackwell(text: str) -> Module | None:
    """The module with the instruction that converts to FP4, unchecked, if the current device has one."""
    capability = int(device.cupy().cuda.Device().compute_capability)
    if capability < _BLACKWELL:
        return None
    return Module(sources.with_fp4_pairs(text), blackwell_options(capability))


def check_fp4(module: Module) -> None:
    """Refuse a module of `for_blackwell` that cannot be built, or whose instruction gives other codes."""
    differences = device.cupy().zeros((), np.uint32)
    module.launch("rq_check_fp4", 2**16, differences)
    if count := to_host(differences):
        raise BackendError(f"the GPU's conversion to FP4 differs from the portable form on {count} inputs")


def _first_to_pass(text: str, check: Check) -> Module:
    """The portable form gives the same bits, so any trouble with Blackwell's costs only speed."""
    if sources.encodes_fp4(text) and (module := for_blackwell(text)):
        with suppress(BackendError):
            check_fp4(module)
            check(module)
            return module
    module = Module(text)
    check(module)
    return module


def checked(build: Callable[_Arguments, tuple[str, Check]]) -> Callable[_Arguments, Module]:
    """Turn a function that gives a text and its check into one that gives the current device's module."""
    remembered: Callable[..., tuple[str, Check]] = lru_cache(maxsize=512)(build)

    @wraps(build)
    def load(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Module:
        cupy = device.cupy()
        text, check = remembered(*arguments, **options)
        loaded = _loaded(cupy, cupy.cuda.runtime.getDevice())
        if text not in loaded:
            loaded[text] = _first_to_pass(text, check)
        return loaded[text]

    return load

"""A stand-in for the part of CuPy that refquant uses, which runs kernels on the host. For tests only.

It refuses what CuPy would let through: a kernel argument of the wrong type, and arithmetic on floats.
"""

import math
import operator
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.cuda import host
from tests.cuda import machine as model
from tests.cuda.machine import Machine, Memory, require


def _plain(value):
    require(not isinstance(value, np.ndarray), "CuPy does not mix its arrays with numpy's")
    return value.host if isinstance(value, Array) else value


def _operation(function, in_place=False):
    def method(self, *others):
        for array in (self, *others):
            if isinstance(array, Array):
                require(array.dtype.kind in "iub", f"CuPy's own {array.dtype} arithmetic may flush")
                require(array.host.flags.aligned, "CuPy's kernels fault on misaligned elements")
                array.touch(writes=in_place and array is self)
        result = function(self.host, *map(_plain, others))
        return self if in_place else self.holding(result)

    return method


class MemoryPointer:
    """The address of an array's first element."""

    def __init__(self, array):
        self._array, self.ptr = array, array.host.ctypes.data

    def __add__(self, offset):
        whole = self._array.memory.bytes
        return self._array._viewing(whole[self.ptr - whole.ctypes.data + offset :]).data

    def _bytes(self, size, writes):
        whole = self._array.memory.bytes
        start = self.ptr - whole.ctypes.data
        require(start + size <= whole.size, "a memcpy runs past the end of an array")
        self._array.touch(writes)
        return whole[start : start + size]

    def memset_async(self, value, size):
        target = self._bytes(size, writes=True)
        if value or size < model.LAZY:  # a larger array is new, and so reads as zeros
            target[:] = value

    def copy_from_device_async(self, src, size):
        require(isinstance(src, MemoryPointer), f"a memcpy takes a pointer, not {type(src).__name__}")
        self._bytes(size, writes=True)[:] = src._bytes(size, writes=False)
        self._array.machine.copies.append(size)


class Array:
    """cupy.ndarray. `host` is a numpy view of its memory."""

    machine: Machine

    def __init__(self, shape, dtype, memptr=None):
        dtype = np.dtype(dtype)
        if dtype.char not in "?bhilqBHILQefd" or not dtype.isnative:
            raise ValueError(f"CuPy may not know {dtype}")
        size = math.prod(np.atleast_1d(shape).tolist()) * dtype.itemsize
        memory = memptr._array.memory if memptr else Memory(self.machine, size)
        start = memptr.ptr - memory.bytes.ctypes.data if memptr else 0
        self._show(memory.bytes[start : start + size].view(dtype).reshape(shape), memory)

    def _show(self, view, memory):
        self.host, self.memory = view, memory
        for name in ("shape", "strides", "dtype", "itemsize", "size", "ndim", "nbytes"):
            setattr(self, name, getattr(view, name))

    @classmethod
    def holding(cls, values):
        array = cls(np.shape(values), values.dtype)
        array.touch(writes=True)
        array.host[...] = values
        return array

    def touch(self, writes=False):
        self.machine.touch(self.memory, writes)

    def _viewing(self, view):
        array = object.__new__(type(self))
        array._show(view, self.memory)
        return array

    @property
    def data(self):
        return MemoryPointer(self)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self.host.flags.c_contiguous)

    @property
    def device(self):
        return self.machine.Device(self.memory.device)

    def view(self, dtype=None):
        return self._viewing(self.host.view(dtype))

    def transpose(self, *axes):
        return self._viewing(self.host.transpose(*axes))

    def reshape(self, *shape):
        view = self.host.reshape(*shape)
        shared = np.may_share_memory(view, self.host) or not view.size
        return self._viewing(view) if shared else self.copy().reshape(*shape)

    def repeat(self, repeats, axis=None):
        return _operation(lambda values: values.repeat(repeats, axis))(self)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return self._viewing(self.host[index if ... in index else (*index, ...)])

    def __setitem__(self, index, value):
        _operation(np.copyto, in_place=True)(self[index], value)

    def _read(self):
        require(self.host.flags.aligned or self.flags.c_contiguous, "CuPy's copy faults on a misaligned view")
        self.touch()
        return self.host.copy()

    def copy(self):
        return self.holding(self._read().view(f"u{self.itemsize}")).view(self.dtype)

    def get(self):
        values = self._read()
        self.machine.downloads += 1
        model.catch_up(self.machine.finished, self.machine.clock(self.machine.current_stream()))
        return values

    def astype(self, dtype):
        return _operation(lambda values: values.astype(dtype))(self)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def __str__(self):
        return str(self.get())

    min, max, any = _operation(np.min), _operation(np.max), _operation(np.any)
    __eq__, __hash__ = _operation(operator.eq), None
    __xor__ = _operation(operator.xor)
    __lshift__, __rshift__ = _operation(operator.lshift), _operation(operator.rshift)
    __ior__, __iand__ = _operation(operator.ior, in_place=True), _operation(operator.iand, in_place=True)


class RawKernel:
    def __init__(self, machine, name, kernel):
        self.machine, self.name, self.code, self.device = machine, name, kernel, None

    @property
    def kernel(self):
        """The function of the current device, which no other may launch."""
        function = RawKernel(self.machine, self.name, self.code)
        function.device = self.machine.device
        return function

    def _pointer(self, value, kind, size, what):
        if value is None:
            return np.zeros(1, np.uintp)
        require(isinstance(value, Array), f"{what} must be a CuPy array, not {type(value).__name__}")
        if size:
            require(value.itemsize == size, f"{what} points to {size}-byte values, not to {value.dtype}")
            require(value.flags.c_contiguous, f"{what} has strides, which the kernel would ignore")
            require(value.data.ptr % size == 0, f"{what} is misaligned")
        value.touch(writes=kind == "P")
        return np.array([value.data.ptr], np.uintp)

    def _argument(self, position, value):
        parameter = self.code.parameters[position]
        kind, what = chr(parameter.kind), f"argument {position} of {self.name}"
        if kind in "pP":
            return self._pointer(value, kind, parameter.size, what)
        require(isinstance(value, int | float | np.generic | np.ndarray), f"{what} is not passed by value")
        passed = np.array(value)  # as in CuPy, Python's own numbers take 8 bytes
        matches = (passed.size, passed.dtype.kind, passed.itemsize) == (1, kind, parameter.size)
        require(matches, f"{what} is {kind}{parameter.size}, not {passed.dtype}")
        return passed

    def __call__(self, grid, block, args):
        require(all(type(part) is tuple for part in (grid, block, args)), "CuPy takes tuples only")
        require(self.device in (None, self.machine.device), f"{self.name} belongs to device {self.device}")
        (groups,), (threads,) = grid, block
        require(0 < groups < 2**31, f"a grid of {groups} thread blocks")
        require(0 < threads <= min(self.code.max_threads, 1024), f"{threads} threads in a thread block")
        require(len(args) == self.code.count, f"{self.name} takes {self.code.count} arguments")
        values = [self._argument(position, value) for position, value in enumerate(args)]
        require(sum(value.nbytes for value in values) <= 4096, "more than 4 KB of arguments")
        failure = host.launch(self.code, values, groups, threads, self.machine.ends_only)
        require(not failure, f"{self.name}: {failure}")
        arrays = [value for value in args if isinstance(value, Array)]
        require(all(array.memory.is_intact() for array in arrays), f"{self.name} wrote outside an array")
        self.machine.launches.append((self.name, *self.machine.current_stream()))


class RawModule:
    machine: Machine

    def __init__(self, code=None, *, path=None, options=()):
        """A file holds text here, where CuPy's holds machine code."""
        self.code = self.machine.edit(Path(path).read_text() if path else code)

    def get_function(self, name):
        return RawKernel(self.machine, name, host.find_kernel(self.code, name, self.machine.flags))


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    pass


def _runtime(machine):
    def count_devices():
        if not machine.driver or not machine.device_count:
            raise CUDARuntimeError(100 if machine.driver else 35)
        return machine.device_count

    return SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        driverGetVersion=lambda: machine.driver,
        getDevice=lambda: machine.device,
        getDeviceCount=count_devices,
        getDeviceProperties=lambda device: {"name": b"the host, standing in for a GPU"},
    )


def _array_functions(ndarray):
    def empty(shape, dtype):
        return ndarray(shape, dtype)

    def zeros(shape, dtype):
        array = ndarray(shape, dtype)
        array.touch(writes=True)
        if array.nbytes < model.LAZY:
            array.host[...] = 0
        return array

    def asarray(a):
        return a if isinstance(a, Array) else ndarray.holding(a.view(f"u{a.itemsize}")).view(a.dtype)

    def broadcast_to(array, shape):
        return array._viewing(np.broadcast_to(array.host, shape))

    def from_dlpack(array):
        assert array.__dlpack_device__() == (2, ndarray.machine.device)
        return array.__dlpack__(stream=ndarray.machine.current_stream()[1] or 1, max_version=(1, 0))

    return {function.__name__: function for function in (empty, zeros, asarray, broadcast_to, from_dlpack)}


def create():
    """A module like `cupy`, with a machine of its own as the attribute `machine`."""
    machine = Machine()

    def bound(base):
        return type(base.__name__, (base,), {"machine": machine})

    cupy, stream = ModuleType("cupy"), bound(model.Stream)
    cupy.machine, machine.Device = machine, bound(model.Device)
    cupy.__version__, cupy.ndarray, cupy.RawModule = "14.0.0", bound(Array), bound(RawModule)
    vars(cupy).update(_array_functions(cupy.ndarray))
    cupy.cuda = SimpleNamespace(
        Device=machine.Device,
        MemoryPointer=MemoryPointer,
        Stream=stream,
        alloc=lambda size: cupy.ndarray((size,), np.uint8).data,
        get_current_stream=lambda: machine.streams.get(machine.device) or stream(null=True),
        get_elapsed_time=model.get_elapsed_time,
        compiler=SimpleNamespace(CompileException=host.CompileError),
        driver=SimpleNamespace(CUDADriverError=CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=model.OutOfMemoryError),
        nvrtc=SimpleNamespace(getVersion=lambda: (0, 0)),
        runtime=_runtime(machine),
    )
    return cupy


def install():
    """Make `import cupy` give a new stand-in for the rest of this process."""
    sys.modules["cupy"] = create()
    return sys.modules["cupy"]


if __name__ == "__main__":  # the command line, on the stand-in
    from refquant import cli

    install()
    sys.exit(cli.run(sys.argv[1:]))

"""The stand-in's model of GPUs: devices, streams and memory. It is stricter than CUDA wherever that is cheap.

Work runs at once, but each stream keeps a vector clock, so that touching memory which another stream may
still be writing is always an error, and never a race. Every stream counts as non-blocking, but
for the per-thread default one, which waits for the legacy default one.
"""

import itertools
import mmap
import time

import numpy as np

from tests.cuda import host

_GUARD = 256  # bytes on either side of an allocation, which must stay as they are; also its alignment
PER_THREAD = 2  # the handle of the per-thread default stream
LAZY = 2**25  # from this size on, memory is only reserved: it reads as zeros, not poison


class Misuse(AssertionError):
    """Something that on a GPU would crash, race or silently give wrong bits."""


def require(condition, message):
    if not condition:
        raise Misuse(message)


class OutOfMemoryError(MemoryError):
    pass


class Machine:
    """The state of one stand-in. Tests set the first group of attributes and read the second."""

    def __init__(self):
        self.device_count, self.driver, self.memory_limit = 2, 13000, 2**40
        self.capability, self.flags = "90", host.STRICT
        self.edit = lambda text: text  # applied to CUDA text, to plant faults
        self.ends_only = 0  # if set, only so many thread blocks run at either end of a grid

        self.launches = []  # of (kernel name, device, stream handle)
        self.copies = []  # the bytes of each memcpy within a device
        self.downloads = 0

        self.device = 0
        self.streams = {}  # the current one, by device
        self.clocks = {}  # by (device, handle): how much of each stream's work precedes its next
        self.finished = {}  # the same for the host
        self.handles = itertools.count(0x1000, 0x10)
        self.poisons = itertools.cycle((0xA5, 0x5B, 0xFF))

    def clock(self, stream):
        return self.clocks.setdefault(stream, {})

    def current_stream(self):
        stream = self.streams.get(self.device)
        return self.device, stream.ptr if stream else 0

    def touch(self, memory, writes=False):
        """Note that work on the current stream uses `memory`."""
        require(memory.device == self.device, f"device {self.device} uses memory of device {memory.device}")
        stream = self.current_stream()
        clock = self.clock(stream)
        if stream[1] == PER_THREAD:
            catch_up(clock, self.clock((self.device, 0)))
        for writer, tick in memory.written.items():
            ordered = max(clock.get(writer, 0), self.finished.get(writer, 0)) >= tick
            require(ordered, f"stream {stream} uses memory that stream {writer} may still be writing")
        if writes:
            clock[stream] = clock.get(stream, 0) + 1
            memory.written = {stream: clock[stream]}


def catch_up(clock, other):
    for stream, tick in other.items():
        clock[stream] = max(clock.get(stream, 0), tick)


class Memory:
    """One allocation, poisoned. AddressSanitizer guards it better than we can, so there it gets no margin."""

    def __init__(self, machine, size):
        if size > machine.memory_limit:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes (allocated so far: 0 bytes).")
        self.device, self.written = machine.device, {}
        self.poison = next(machine.poisons)
        guard = 0 if machine.flags == host.SANITIZED else _GUARD
        if size >= LAZY:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
            whole = np.frombuffer(mmap.mmap(-1, size + 3 * guard, flags), np.uint8)
        else:
            whole = np.full(size + 3 * guard, self.poison, np.uint8)
        start = guard and guard + -whole.ctypes.data % guard
        self.bytes = whole[start : start + size]
        self.guards = whole[start - guard : start], whole[start + size : start + size + guard]
        for margin in self.guards:
            margin[:] = self.poison

    def is_intact(self):
        return all((margin == self.poison).all() for margin in self.guards)


class Device:
    machine: Machine

    def __init__(self, device=None):
        self.id = self.machine.device if device is None else device
        self._before = []

    @property
    def compute_capability(self):
        return self.machine.capability

    @property
    def mem_info(self):
        return self.machine.memory_limit, self.machine.memory_limit

    def __enter__(self):
        self._before.append(self.machine.device)
        self.machine.device = self.id
        return self

    def __exit__(self, *_):
        self.machine.device = self._before.pop()

    def synchronize(self):
        for stream, clock in self.machine.clocks.items():
            if stream[0] == self.id:
                catch_up(self.machine.finished, clock)


class Event:
    def __init__(self, clock):
        self.clock, self.time = dict(clock), time.perf_counter()


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event.time - start_event.time)


class Stream:
    machine: Machine

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else PER_THREAD if ptds else next(self.machine.handles)
        self.device_id = self.machine.device

    @classmethod
    def from_external(cls, obj):
        stream = cls()
        _version, stream.ptr = obj.__cuda_stream__()
        return stream

    @property
    def _clock(self):
        return self.machine.clock((self.device_id, self.ptr))

    def use(self):
        require(self.device_id == self.machine.device, "the stream belongs to another device")
        self.machine.streams[self.device_id] = self
        return self

    def __enter__(self):
        return self.use()

    def __exit__(self, *_):
        # CuPy goes back to the stream of the enclosing `with`, not to one that was chosen by use().
        del self.machine.streams[self.device_id]

    def record(self):
        return Event(self._clock)

    def wait_event(self, event):
        catch_up(self._clock, event.clock)

    def synchronize(self):
        catch_up(self.machine.finished, self._clock)

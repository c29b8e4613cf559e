"""The native backend, with its kernels compiled for aarch64 and run under qemu. Python stays on this CPU."""

import contextlib
import ctypes
import struct
import subprocess
from pathlib import Path

import numpy as np

from refquant_backends.native import kernels, library

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def _block(content):
    return struct.pack("<q", len(content)) + content


def _memory(argument):
    """The address and the bytes of all that an array spans, and its offset in them. A number has none."""
    if not isinstance(argument, np.ndarray) or not argument.size:
        return 0, b"", argument if isinstance(argument, int) else 0
    reaches = [(n - 1) * stride for n, stride in zip(argument.shape, argument.strides, strict=True)]
    offset = -sum(reach for reach in reaches if reach < 0)
    start = argument.ctypes.data - offset
    return start, ctypes.string_at(start, sum(map(abs, reaches)) + argument.itemsize), offset


class EmulatedLibrary:
    """`Library`, by way of emulated.c."""

    process = None

    def __init__(self, path):
        self.path = Path(self.folder, path.name)  # the cache moves the one that it built
        self.path.write_bytes(path.read_bytes())

    def call(self, name, *arguments):
        parts = [_memory(argument) for argument in arguments]
        request = [_block(bytes(self.path)), _block(name.encode()), struct.pack("<q", len(parts))]
        request += [_block(content) + struct.pack("<q", number) for _, content, number in parts]
        self.process.stdin.write(b"".join(request))
        self.process.stdin.flush()
        (result,) = struct.unpack("<q", self.process.stdout.read(8))
        for start, content, _ in parts:
            if (changed := self.process.stdout.read(len(content))) != content:
                ctypes.memmove(start, changed, len(changed))
        return result

    def run(self, name, geometry, *arguments):
        return [self.call(name, geometry.record, 0, geometry.items, *arguments)]


def _forget_kernels():
    for kind in (kernels.encoder, kernels.decoder, kernels.quantizer, kernels.dequantizer):
        kind.cache_clear()


@contextlib.contextmanager
def on_aarch64(folder, monkeypatch):
    """Within this, casts and recipes on `native` are emulated, and so are their checks before first use."""
    driver = folder / "driver"
    subprocess.run([COMPILER, "-o", driver, Path(__file__).with_suffix(".c"), "-ldl"], check=True)
    libc = subprocess.check_output([COMPILER, "-print-file-name=libc.so.6"], text=True).strip()
    command = [EMULATOR, "-L", Path(libc).resolve().parents[1], driver]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        monkeypatch.context() as patch,
    ):
        patch.setenv("CC", COMPILER)
        patch.setattr(library, "_loaded", {})
        patch.setattr(
            library, "Library", type("Emulated", (EmulatedLibrary,), {"process": process, "folder": folder})
        )
        _forget_kernels()
        try:
            yield
        finally:
            _forget_kernels()

"""Compiling CUDA text with g++ against shim.h, and calling its kernels."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.helpers import ROOT

HERE = Path(__file__).parent
CACHE = ROOT / ".pytest_cache" / "cuda"

_COMMON = ("g++", "-std=c++17", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-pipe")
STRICT = ("-Og", "-fsanitize=alignment")
SANITIZED = ("-Og", "-fsanitize=address")
FAST = ("-O3", "-march=native", "-fno-trapping-math")


class CompileError(Exception):
    pass


class Parameter(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("size", ctypes.c_int))


class Kernel(ctypes.Structure):
    """A shim_kernel."""

    _fields_ = (
        ("addresses", ctypes.c_void_p * 3),
        ("max_threads", ctypes.c_int),
        ("count", ctypes.c_int),
        ("parameters", Parameter * 32),
    )


def _run(*arguments, text):
    command = [*_COMMON, f"-I{HERE}", "-x", "c++", "-", *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise CompileError("\n".join(line for line in done.stderr.splitlines() if "error" in line))
    return done.stdout


def _library(text, flags, complete=lambda text: text):
    key = hashlib.sha256(repr((text, _COMMON, flags, (HERE / "shim.h").read_text())).encode()).hexdigest()
    CACHE.mkdir(parents=True, exist_ok=True)
    # Code for this very CPU is not kept, as the folder may outlive it.
    path = CACHE / f"{key[:32]}{os.getpid() if flags == FAST else ''}.so"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            _run(*flags, "-c", "-o", f"{folder}/new.o", text=complete(text))
            # Linked without the flags, so that the scheduler stands in for the sanitizer's own library.
            subprocess.run(["gcc", "-shared", "-o", f"{folder}/new.so", f"{folder}/new.o", "-lm"], check=True)
            Path(folder, "new.so").replace(path)
    return path


@cache
def _scheduler():
    path = _library((HERE / "scheduler.cpp").read_text(), ("-O2", "-fno-exceptions"))
    function = ctypes.PyDLL(path, ctypes.RTLD_GLOBAL).shim_launch  # its state is global, so keep the GIL
    function.restype = ctypes.c_char_p
    return function


def _with_exports(text):
    text = f'#include "shim.h"\n{text}\n'
    kernels = re.findall(r"__launch_bounds__\(([^,]*?)(?:, \d+)?\)\s*(\w+)\(", _run("-E", text=text))
    exports = [
        f'extern "C" {{ shim_kernel shim_{name} = shim_export<{name}>::describe({threads}); }}\n'
        for threads, name in kernels
    ]
    return "".join(["#define __launch_bounds__(...)\n", text, *exports])


@cache
def load(text, flags):
    _scheduler()
    path = _library(text, flags, _with_exports)
    library = ctypes.CDLL(path)
    if flags == FAST:
        path.unlink()
    return library


def find_kernel(text, name, flags):
    return Kernel.in_dll(load(text, flags), f"shim_{name}")


def launch(kernel, values, grid, threads, ends):
    """`values` are numpy arrays that hold each argument's bytes. Returns why the launch failed, or None."""
    addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    failure = _scheduler()(ctypes.byref(kernel), addresses, *map(ctypes.c_uint, (grid, threads, ends)))
    return failure and failure.decode()

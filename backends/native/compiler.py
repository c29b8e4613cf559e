"""Finding and running the system's C compiler."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from refquant.commands import split_command
from refquant.errors import BackendError

# These come after any flags in CC, so they win. Without -fno-trapping-math, gcc vectorises no loop that
# chooses between floating-point results; it changes no value.
# Either fast-math flag would also link in code that makes the whole process flush subnormals.
_EXACT = ("-fno-fast-math", "-fno-unsafe-math-optimizations", "-ffp-contract=off")
FLAGS = ("-std=c99", "-O3", "-fPIC", *_EXACT, "-fno-trapping-math")
_TUNINGS = (("-march=native",), ("-mcpu=native",), ())
_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Compiler:
    """`macros` is everything that it predefines, which identifies its version and this CPU's instructions."""

    command: tuple[str, ...]
    macros: str

    def describe(self) -> str:
        version = re.search(r'#define __VERSION__ "(.*)"', self.macros)
        return f"{self.command[0]} {version[1]}" if version else self.command[0]

    def widened(self) -> "Compiler":
        """One that vectorises loops for all of AVX-512's width, where by default it takes half."""
        wide = "__AVX512BW__" in self.macros and "__AVX512DQ__" in self.macros  # as vectors.h
        return Compiler((*self.command, "-mprefer-vector-width=512"), self.macros) if wide else self

    def build(self, source: str, library: Path) -> None:
        """Compile C text into a shared library."""
        file = library.with_suffix(".c")
        file.write_text(source, "utf-8")
        _run([*self.command, "-shared", "-o", str(library), str(file), "-lm"])


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, input="", capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except OSError as error:
        raise BackendError(
            f"cannot run the C compiler {command[0]!r} ({error.strerror}); install one, or name it in CC"
        ) from None
    except subprocess.TimeoutExpired:
        raise BackendError(f"the C compiler {command[0]!r} did not finish in {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise BackendError(f"the C compiler {command[0]!r} failed: {cause}")
    return done.stdout


@cache
def _probe(setting: str) -> Compiler | str:
    try:
        words = split_command(setting)
    except ValueError as error:
        return f"CC={setting!r} is not a command: {error}"
    reason = ""
    # Instructions that the user has chosen in CC are left as they are.
    for tuning in [()] if any(word.startswith(("-march=", "-mcpu=")) for word in words) else _TUNINGS:
        command = (*words, *FLAGS, *tuning)
        try:
            macros = _run([*command, "-dM", "-E", "-x", "c", "-"])
        except BackendError as error:
            reason = str(error)
        else:
            if "__GNUC__" not in macros:
                return f"{words[0]!r} is not a C compiler like gcc or clang; name one in CC"
            return Compiler(command, "\n".join(sorted(macros.splitlines())))
    return reason


def find_compiler() -> Compiler | str:
    """The compiler that CC names, else `cc`; or why there is none."""
    return _probe(os.environ.get("CC", "").strip() or "cc")

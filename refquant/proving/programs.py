"""Running Yosys and ABC, in a new folder that no earlier run has written to."""

import itertools
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InvalidValueError, show
from .circuit import Cone

_VERDICT = re.compile(r"^(UNSATISFIABLE|SATISFIABLE)\b", re.MULTILINE)
_INPUT_VALUE = re.compile(r"^pi0*(\d+)@0=([01])$", re.MULTILINE)


class NoAnswer(Exception):
    """A program ran out of time, failed, or gave an answer that cannot be used."""


class Programs:
    """`seconds` limits each run of the solver."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.seconds, self._numbers = folder, seconds, itertools.count()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock, self._stopped = threading.Lock(), False
        self._paths = {name: shutil.which(name) for name in ("yosys", "yosys-abc")}
        for name, path in self._paths.items():
            if path is None:
                raise InvalidValueError(
                    f"{name} is not on the PATH; install the package yosys, from Debian or conda-forge"
                )

    def new_folder(self) -> Path:
        (folder := self.folder / str(next(self._numbers))).mkdir()
        return folder

    def run(self, name: str, *arguments: str, folder: Path, seconds: float) -> tuple[int, str]:
        """A program's exit status and all its output."""
        command = [str(Path(self._paths[name] or name).absolute()), *arguments]
        with (folder / "log").open("wb") as log, self._lock:
            if self._stopped:
                raise NoAnswer("the run was stopped")
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            self._running.add(process)
        try:
            return process.wait(seconds), (folder / "log").read_text("utf-8", "replace")
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{name} timed out after {seconds:g} s") from None
        finally:
            process.kill()
            process.wait()
            with self._lock:
                self._running.remove(process)

    def stop(self) -> None:
        """End the programs that other threads wait for, and start no more."""
        with self._lock:
            self._stopped = True
            for process in self._running:
                process.kill()

    def solve(self, cone: Cone) -> dict[int, int] | None:
        """Values of the cone's inputs that make its goal true, or None if it is proved that none do.

        ABC exits with 0 whatever happens, so only exactly one printed verdict counts.
        """
        if not cone.inputs:
            return {} if cone.goal else None
        folder = self.new_folder()
        (folder / "goal.aig").write_bytes(cone.aiger())
        script = "read_aiger goal.aig; &get; &glucose; write_cex -n values"
        status, log = self.run("yosys-abc", "-s", "-q", script, folder=folder, seconds=self.seconds)
        (folder / "goal.aig").unlink()
        verdicts, last = _VERDICT.findall(log), log.strip().rpartition("\n")[2]
        if status or len(verdicts) != 1:
            what = f"failed with status {status}" if status else f"printed {len(verdicts) or 'no'} verdicts"
            raise NoAnswer(f"yosys-abc {what}" + f"; its last line is {show(last)}" * bool(last))
        if verdicts == ["UNSATISFIABLE"]:
            return None
        text = (folder / "values").read_text("ascii", "replace") if (folder / "values").exists() else ""
        bits = {int(number): int(bit) for number, bit in _INPUT_VALUE.findall(text)}
        values = {literal: bits.get(number, 0) for number, literal in enumerate(cone.inputs)}
        if not cone.is_forced_by(values):
            raise NoAnswer("yosys-abc gave a solution that is none")
        return values


@contextmanager
def programs(seconds: float) -> Iterator[Programs]:
    with tempfile.TemporaryDirectory(prefix="refquant-prove-") as folder:
        yield Programs(Path(folder), seconds)

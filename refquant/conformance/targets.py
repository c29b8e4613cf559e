"""The things that can be tested: a backend, a Python function, or a program."""

import importlib
import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from .. import registry
from ..commands import split_command
from ..compare.verdicts import Answer, TargetFailure
from ..errors import InvalidValueError, show, unknown_name
from ..floats import Array, Arrays
from ..golden.hex import WordError, format_lines, parse_lines
from ..options import check_global_scale
from ..recipes.recipe import name_before_cast
from ..vectors.batch import Batch, solve
from ..vectors.products.signature import DotSignature
from ..vectors.signature import Signature
from . import gemm
from .calling import Convention, answer, find_convention
from .grid import Grid
from .workers import Worker, run_program

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Target:
    """Something that answers batches. Apart from a `CallableTarget` it can be pickled."""

    label: str
    timeout: float

    convention: Convention = field(default=Convention(), kw_only=True)

    @property
    def is_fed_global(self) -> bool:
        """Whether it is handed g with each vector, as hardware is. Otherwise it derives g from the tensor."""
        return self.convention.pass_global_scale

    def can_run(self, batch: Batch) -> bool:
        """Whether it can be given the batch's g. A function is handed none that §3.11 bars a caller from."""
        if not self.convention.pass_global_scale:
            return self.is_fed_global or not batch.needs_global
        try:
            for g in np.unique(batch.typed("global")):
                check_global_scale(g, batch.signature.recipe)
        except InvalidValueError:
            return False
        return True

    def prepared(self, batch: Batch) -> Batch:
        """The batch with the results that this target owes."""
        if batch.signature.op.multiplies:
            return gemm.prepared(batch)
        return batch.under_its_global() if self.convention.pass_global_scale else batch

    @property
    def isolated(self) -> bool:
        """Whether its Python code runs in a worker process."""
        return False

    @property
    def files(self) -> list[Path]:
        """The user's files that it consists of, which a report must not replace."""
        return []

    def load(self) -> Callable[..., Any]:
        """The user's function or class."""
        raise NotImplementedError

    def function(self, signature: Signature) -> Callable[..., Any]:
        return self.load()

    def call(self, worker: Worker, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Call one of our functions in the process where this target runs."""
        return worker.call(self.timeout, function, *arguments) if self.isolated else function(*arguments)

    def answer(self, worker: Worker, batch: Batch, grid: Grid | None = None) -> Answer:
        try:
            return self.call(worker, self._outputs, batch, grid), {}
        except TargetFailure as failure:
            return failure

    def answers(self, batches: Sequence[Batch], worker: Worker) -> Iterator[Answer]:
        """An answer for each batch. They are all of one signature."""
        return (self.answer(worker, batch) for batch in batches)

    def _outputs(self, batch: Batch, grid: Grid | None) -> Arrays:
        if batch.signature.op.multiplies:
            return gemm.answer(self.function(batch.signature), batch, self.convention)
        return answer(self.function(batch.signature), batch, self.convention, grid)

    def multiply(self, call: gemm.GemmCall) -> Array:
        return gemm.multiply(self.function(call.signature), call, self.convention)

    def find_convention(self, signature: Signature) -> tuple[Signature, Convention]:
        if isinstance(signature, DotSignature):
            return gemm.find_convention(self.function(signature), signature, self.convention)
        return find_convention(self.function(signature), signature, self.convention)


@dataclass(frozen=True)
class CallableTarget(Target):
    """A function of this process."""

    callable: Callable[..., Any] = field(repr=False)

    def load(self) -> Callable[..., Any]:
        return self.callable


def _import_file(path: Path) -> ModuleType:
    # As when Python runs the file, its neighbours can be imported.
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location("refquant_target", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _import_function(place: str, name: str, folder: str) -> Callable[..., Any]:
    try:
        if place.endswith(".py"):
            found: Any = _import_file(Path(folder, place))
        else:
            sys.path.insert(0, folder)
            found = importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise InvalidValueError(f"cannot import {place}: {type(error).__name__}: {error}") from None
    for part in name.split("."):
        if not hasattr(found, part):
            known = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key))]
            raise InvalidValueError(f"{place}: {unknown_name('function', part, known)}")
        found = getattr(found, part)
    if not callable(found):
        raise InvalidValueError(f"{place}:{name} is {show(found)}, not a function")
    function: Callable[..., Any] = found
    return function


@dataclass(frozen=True)
class FunctionTarget(Target):
    """`name` in the file or module `place`, looked for from `folder`."""

    place: str
    name: str
    folder: str

    @property
    def isolated(self) -> bool:
        return True

    @property
    def files(self) -> list[Path]:
        return [Path(self.folder, self.place)]

    def load(self) -> Callable[..., Any]:
        return _import_function(self.place, self.name, self.folder)


@dataclass(frozen=True)
class BackendTarget(Target):
    """The backend named `label`, through the public functions."""

    @property
    def isolated(self) -> bool:
        return self.label not in registry.BUILT_IN

    def function(self, signature: Signature) -> Callable[..., Any]:
        return signature.op.on_backend(signature, self.label)

    def can_run(self, batch: Batch) -> bool:
        return True

    def _outputs(self, batch: Batch, grid: Grid | None) -> Arrays:
        if not batch.needs_global:
            return super()._outputs(batch, grid)
        operands = {f.name: batch.data[f.name] for f in batch.signature.op.arguments(batch.signature)}
        try:
            found = solve(batch.signature, operands, batch.amax, registry.get_backend(self.label))
        except Exception as error:
            message = f"raised {type(error).__name__} for a given amax: {str(error)[:300]}"
            raise TargetFailure(message) from None
        return {name: array for name, array in found.items() if name not in (*operands, "tensor_amax")}


def _unreadable(error: WordError, given: list[bytes], printed: list[bytes]) -> str:
    """The line at fault, and the input that it answers if the two can be paired."""
    row = error.index
    line = f"line {row + 1}, {show(printed[row].decode(errors='replace'))}"
    if len(printed) == len(given):
        line += f", for the input {show(given[row].decode())}"
    return f"printed something other than results: {line}: {error}"


@dataclass(frozen=True)
class ProgramTarget(Target):
    """A program that reads a line of operands for each vector, and prints a line of results."""

    arguments: tuple[str, ...]

    @property
    def is_fed_global(self) -> bool:
        return True

    def answer(self, worker: Worker, batch: Batch, grid: Grid | None = None) -> Answer:
        return next(self.answers([batch], worker))

    @property
    def files(self) -> list[Path]:
        return [Path(self.arguments[0])]

    def _run(self, batches: Sequence[Batch]) -> tuple[Arrays, Arrays]:
        signature, count = batches[0].signature, sum(map(len, batches))
        given = b"".join(format_lines(batch, signature.operands) for batch in batches)
        variables = {
            "REFQUANT_SCHEME": name_before_cast(signature.name).replace("\0", ""),
            "REFQUANT_OP": signature.op.name,
            "REFQUANT_INPUT": signature.dtype,
            "REFQUANT_LANES": str(signature.lanes),
        }
        limit = 2 * (len(given) + count * sum(f.digits + 8 for f in signature.results)) + 2**16
        printed = run_program(self.arguments, variables, given, limit, self.timeout)
        lines = [line for line in printed.splitlines() if line.strip()]
        try:
            results = (
                parse_lines(lines, signature.results, echoed=len(signature.operands)) if lines else ({}, {})
            )
        except WordError as error:
            raise TargetFailure(_unreadable(error, given.splitlines(), lines), fatal=True) from None
        if len(lines) != count:
            raise TargetFailure(f"printed {len(lines)} lines for {count} vectors", fatal=True)
        return results

    def answers(self, batches: Sequence[Batch], worker: Worker) -> Iterator[Answer]:
        try:
            results, unknown = self._run(batches)
        except TargetFailure as failure:
            yield from [failure] * len(batches)
            return
        start = 0
        for batch in batches:
            rows = slice(start, start + len(batch))
            start = rows.stop
            yield {k: v[rows] for k, v in results.items()}, {k: v[rows] for k, v in unknown.items()}


def _program(text: str, arguments: Sequence[str], timeout: float) -> ProgramTarget:
    try:
        words = split_command(text)
    except ValueError as error:
        raise InvalidValueError(f"target {show(text)} is not a command: {error}") from None
    name = words[0] if words else ""
    path = shutil.which(name) or shutil.which(os.path.join(".", name))  # noqa: PTH118 - Path drops the dot
    if path:
        return ProgramTarget(
            shlex.join([*words, *arguments]), timeout, (str(Path(path).absolute()), *words[1:], *arguments)
        )
    if name.endswith(".py"):
        raise InvalidValueError(f"name the function to test, as in {name}:function")
    if os.path.exists(name):  # noqa: PTH110
        raise InvalidValueError(f"target {show(name)} is not an executable file")
    hint = unknown_name("target", text, registry.backend_names())
    raise InvalidValueError(f"{hint} (a target is a backend, file.py:function, module:function or a program)")


def check_timeout(timeout: object) -> float:
    if not isinstance(timeout, int | float) or not 0 < timeout <= 10**6:
        raise InvalidValueError(
            f"the timeout must be above 0 and at most a million seconds, not {show(timeout)}"
        )
    return timeout


def find_target(text: str, arguments: Sequence[str] = (), timeout: float = 120) -> Target:
    """The target that a user's TARGET stands for. `arguments` are for a program."""
    check_timeout(timeout)
    function = re.fullmatch(r"(.+\.py|[\w.]+):([\w.]+)", text)
    if text not in registry.backend_names() and not function:
        return _program(text, arguments, timeout)
    if arguments:
        raise InvalidValueError(f"only a program takes arguments, but {text} was given {show(arguments[0])}")
    if function:
        return FunctionTarget(text, timeout, function[1], function[2], str(Path.cwd()))
    registry.get_backend(text)
    return BackendTarget(text, timeout)

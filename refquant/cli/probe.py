"""`refquant probe`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from ..conformance.calling import Convention
from ..conformance.probing import ProbeError, probe_target
from ..conformance.targets import BackendTarget, find_target
from ..errors import InvalidValueError, printable
from ..files.staging import check_output, staged_file
from .options import ArraysOption, ForceOption, OutputOption, ProgramArguments, SecondOption, option

_SCHEME = "What it multiplies: a recipe, a format, bfloat16, float32, or by default float16."


def command(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="file.py:function, module:function or a program.")
    ],
    arguments: ProgramArguments = None,
    scheme: Annotated[str, option("--scheme", "SCHEME", _SCHEME)] = "float16",
    second: SecondOption = None,
    output: OutputOption = None,
    k: Annotated[int | None, option("--k", "K", "Use this K alone, and not 64 and 512.")] = None,
    arrays: ArraysOption = "auto",
    timeout: Annotated[float, option("--timeout", "SECONDS", "For each call; default 30.")] = 30,
    out: Annotated[Path | None, option("--out", "FILE", "Save the accumulator as TOML too.")] = None,
    force: ForceOption = False,
) -> None:
    """Find the accumulator of a matrix product f(a, b, c), and print it."""
    found = find_target(target, arguments or (), timeout)
    if isinstance(found, BackendTarget):
        raise InvalidValueError(f"backend {target} computes whichever unit it is asked for; probe a function")
    if out is not None:
        check_output(out, force=force, inputs=found.files)
    try:
        found = dataclasses.replace(found, convention=Convention(arrays))
        unit = probe_target(found, scheme, k, second=second, output=output)
    except ProbeError as error:
        print(f"FAIL {printable(str(error))}")
        raise typer.Exit(1) from None
    text = (unit if out is None else unit.replace(name=out.stem or unit.name)).to_toml()
    try:
        if out is not None:
            with staged_file(out, force=force) as file:
                file.write(text.encode())
    finally:
        print(text, end="")

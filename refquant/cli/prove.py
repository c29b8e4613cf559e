"""`refquant prove`."""

from pathlib import Path
from typing import Annotated

import typer

from ..compare.verdicts import Rules
from ..errors import InvalidValueError, printable, show
from ..files.staging import check_output, staged_file
from ..files.verilog import check_verilog
from ..golden.manifest import read_manifest
from ..golden.reader import set_files
from ..proving.elaboration import Source
from ..proving.interface import Interface
from ..proving.proof import prove
from ..proving.report import as_text, vector_lines
from .console import progress
from .options import AcceptOption, ForceOption, StandardOption, flag, option

_PORT = "The unit's port for a hex file, as in input=in_data. By default i_input, o_codes and so on."
_ASSUME = "A condition in SystemVerilog on the operands (i_input and so on), for every `lane`."


def _pairs(name: str, words: list[str] | None, *, needs_value: bool = True) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words or ():
        key, _, value = word.partition("=")
        if not key or (needs_value and not value):
            raise InvalidValueError(f"{name} takes NAME=VALUE, not {show(word)}")
        if found.setdefault(key, value) != value:
            raise InvalidValueError(f"{name} gives {show(key)} two values")
    return found


def _number(text: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise InvalidValueError(f"--tie takes a number such as 1, 0x1f or 0b10, not {show(text)}") from None


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A golden set: it says what the unit does.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The unit's SystemVerilog.")],
    top: Annotated[str, option("--top", "MODULE", "The unit's module.")],
    port: Annotated[list[str] | None, option("--port", "FIELD=PORT", _PORT)] = None,
    latency: Annotated[int, option("--latency", "N", "Cycles from operands to results; by default 0.")] = 0,
    clock: Annotated[str | None, option("--clock", "PORT", "The clock of every register.")] = None,
    reset: Annotated[str | None, option("--reset", "PORT", "A reset that is active high.")] = None,
    reset_n: Annotated[str | None, option("--reset-n", "PORT", "A reset that is active low.")] = None,
    in_valid: Annotated[str | None, option("--in-valid", "PORT", "High when there are operands.")] = None,
    out_valid: Annotated[str | None, option("--out-valid", "PORT", "High when there are results.")] = None,
    tie: Annotated[list[str] | None, option("--tie", "PORT=N", "Hold an input. Others are free.")] = None,
    parameter: Annotated[list[str] | None, option("--parameter", "NAME=N", "Set a parameter.")] = None,
    define: Annotated[list[str] | None, option("--define", "NAME[=N]", "Define a macro.")] = None,
    include: Annotated[list[Path] | None, option("--include", "DIR", "Look here for included files.")] = None,
    slang: Annotated[bool, flag("--slang", "Read the files with Yosys's read_slang.")] = False,
    assume: Annotated[list[str] | None, option("--assume", "CONDITION", _ASSUME)] = None,
    accept: AcceptOption = None,
    standard: StandardOption = "mx-1.0",
    check: Annotated[list[str] | None, option("--check", "GLOB", "Try only these, as in codes:13.")] = None,
    timeout: Annotated[float, option("--timeout", "SECONDS", "For each run of the solver (60).")] = 60,
    jobs: Annotated[int | None, option("--jobs", "N", "Solvers at a time; by default one a core.")] = None,
    save: Annotated[Path | None, option("--save", "FILE", "Write the counterexamples' operands.")] = None,
    force: ForceOption = False,
) -> None:
    """Prove that RTL gives the reference's results for every input, with Yosys and ABC."""
    manifest, rules = read_manifest(folder), Rules(tuple(accept or ()), standard)
    macros = _pairs("--define", define, needs_value=False)
    source = Source(files, top, _pairs("--parameter", parameter), macros, include or (), slang)
    check_verilog(files, source.includes, ascii_only=not slang)
    ties = {name: _number(text) for name, text in _pairs("--tie", tie).items()}
    interface = Interface(_pairs("--port", port), latency, clock, reset, reset_n, in_valid, out_valid, ties)
    if save:
        check_output(save, force=force, inputs=[*files, *set_files(folder)])
    with progress("prove") as advance:
        proof = prove(
            manifest.signature,
            manifest.layout,
            source,
            interface,
            rules,
            assumptions=assume or (),
            only=check or (),
            seconds=timeout,
            jobs=jobs,
            progress=advance,
        )
    try:
        if save and (lines := vector_lines(proof)):
            with staged_file(save, force=force) as file:
                file.write(lines)
            print(
                printable(
                    f"Wrote {save}. Put its vectors in a golden set with: refquant vectors --add {save}"
                )
            )
    finally:
        print(as_text(proof), end="")
    if not proof.proved:
        raise typer.Exit(1)

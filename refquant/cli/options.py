"""Options that several commands share, and their report files. Use one as `dtype: DtypeOption = None`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.staging import check_distinct, check_output, staged_file


def option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


_DTYPE = "The element type of raw binary, of text (float32 by default) or of a .npy of raw elements."
_TENSOR = "Choose tensors by name, as in '*.mlp.*'. May be repeated."
_SATURATE = "Whether overflow gives the largest value."
INPUT_HELP = "float32, bfloat16 or float16 (dequantize: the output's); float64 for encode."
LEVEL_HELP = "smoke, standard (default) or exhaustive."

SchemeArgument = Annotated[str, typer.Argument(metavar="SCHEME", help="A format, a recipe or its file.")]
DtypeOption = Annotated[str | None, option("--dtype", "TYPE", _DTYPE)]
ShapeOption = Annotated[str | None, option("--shape", "N,M", "That of raw binary or text; one may be -1.")]
TensorOption = Annotated[list[str] | None, option("--tensor", "GLOB", _TENSOR)]
BackendOption = Annotated[str, option("--backend", "NAME", "auto, or one that `refquant backends` lists.")]
ForceOption = Annotated[bool, flag("--force", "Replace outputs that exist already.")]
SchedulerOption = Annotated[str | None, option("--scheduler", "ADDRESS", "Run on this Dask cluster.")]
JsonOption = Annotated[Path | None, option("--json", "FILE", "Write the report as JSON too.")]
JunitOption = Annotated[Path | None, option("--junit", "FILE", "Write the report as JUnit XML too.")]
PlotOption = Annotated[Path | None, option("--plot", "FILE", "Draw the error by layer.")]
RoundingOption = Annotated[str | None, option("--rounding", "MODE", "The rounding mode of the elements.")]
SaturateOption = Annotated[bool | None, flag("--saturate/--no-saturate", _SATURATE)]
NanOption = Annotated[str | None, option("--nan", "POLICY", "zero or max, for a format without NaN.")]


def check_reports(json: Path | None, junit: Path | None, *, force: bool, inputs: Sequence[Path]) -> None:
    """Refuse, before the run, reports that could not be written after it."""
    check_distinct(json, junit)
    for path in filter(None, (json, junit)):
        check_output(path, force=force, inputs=inputs)


def write_reports(text: str, files: Mapping[Path | None, Callable[[], str]], *, force: bool) -> None:
    """Write the files and print the text. Neither is lost if the other fails, as in a pipe to `head`."""
    try:
        for path, render in files.items():
            if path is not None:
                with staged_file(path, force=force) as file:
                    file.write(render().encode())
    finally:
        print(text, end="")

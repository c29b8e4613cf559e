"""Options that several commands share, and their report files. Use one as `dtype: DtypeOption = None`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


_DTYPE = "The element type of raw binary, of text (float32 by default) or of a .npy of raw elements."
_TENSOR = "Choose tensors by name, as in '*.mlp.*'. May be repeated."
_SATURATE = "Whether overflow gives the largest value."
INPUT_HELP = "float32, bfloat16 or float16 (dequantize: the output's); float64 for encode."
STREAM_HELP = "The version of the vectors: 1 or 2 (default)."
_ACCEPT = "Accept differences that are open, or same-value; may be repeated."
_WRITE_RECIPE = "Save the recipe, format or accumulator that the target follows, if there is one."
_ACCUMULATOR = "The matrix unit of a product: a name that `refquant accumulators` lists, or a file."
_BOUND = "Accept a product that is within 2^-BITS of its largest term."
_OUTPUT = "The type of a product's addend and result: float32 (default), bfloat16 or float16."
_DOT_OUTPUT = "A dot product's result: float32 (default), bfloat16, float16, or integer for the exact sum."
LEVEL_HELP = "smoke, standard (default) or exhaustive."

SchemeArgument = Annotated[str, typer.Argument(metavar="SCHEME", help="A format, a recipe or its file.")]
DtypeOption = Annotated[str | None, option("--dtype", "TYPE", _DTYPE)]
ShapeOption = Annotated[
    str | None, option("--shape", "N,M", "The shape of raw binary or text; one extent may be -1.")
]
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
RandomWidthOption = Annotated[int | None, option("--random-width", "N", "Random bits for each element.")]
AcceptOption = Annotated[list[str] | None, option("--accept", "KIND", _ACCEPT)]
StandardOption = Annotated[str, option("--standard", "NAME", "mx-1.0 (default) or mx-1.1.")]
WaiversOption = Annotated[Path | None, option("--waivers", "FILE", "Known differences, with reasons.")]
ArraysOption = Annotated[str, option("--arrays", "KIND", "auto (default), numpy, torch or torch-cuda.")]
ProgramArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGUMENT...]", help="The arguments of a program.")
]
AccumulatorOption = Annotated[str | None, option("--accumulator", "UNIT", _ACCUMULATOR)]
SecondOption = Annotated[
    str | None, option("--second", "SCHEME", "The scheme of a product's second operand.")
]
BoundOption = Annotated[int | None, option("--bound", "BITS", _BOUND)]
DotOutputOption = Annotated[str | None, option("--output", "TYPE", _DOT_OUTPUT)]
NoAddendOption = Annotated[bool, flag("--no-addend", "A dot product has no addend.")]
OutputOption = Annotated[str | None, option("--output", "TYPE", _OUTPUT)]
WriteRecipeOption = Annotated[Path | None, option("--write-recipe", "FILE", _WRITE_RECIPE)]

"""Options that several commands share. Use one as `dtype: DtypeOption = None`."""

from typing import Annotated

import typer

DtypeOption = Annotated[
    str | None,
    typer.Option(
        "--dtype",
        metavar="TYPE",
        help="The element type of raw binary, of text (float32 by default) or of a .npy of raw elements.",
    ),
]
ShapeOption = Annotated[
    str | None,
    typer.Option("--shape", metavar="N,M", help="The shape of raw binary or text; one extent may be -1."),
]
TensorOption = Annotated[
    list[str] | None,
    typer.Option(
        "--tensor", metavar="GLOB", help="Choose tensors by name, as in '*.mlp.*'. May be repeated."
    ),
]
BackendOption = Annotated[
    str, typer.Option("--backend", metavar="NAME", help="auto, or a name that `refquant backends` lists.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace outputs that exist already.")]
SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
]

"""`refquant quantize`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..checkpoints import reports
from ..checkpoints.layouts import OWN_LAYOUT
from ..checkpoints.plot import Point, plot_errors
from ..checkpoints.quantize.job import quantize_checkpoint
from ..checkpoints.quantize.options import QuantizeOptions
from ..errors import printable
from ..files import open_tensors
from ..files.plots import check_plot
from ..files.staging import check_distinct, check_output
from ..recipes import get_recipe
from .console import print_table, progress
from .options import (
    BackendOption,
    DtypeOption,
    ForceOption,
    PlotOption,
    SchedulerOption,
    ShapeOption,
    TensorOption,
)


def command(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="safetensors, a model folder, GGUF, .npy, .npz, raw or text."),
    ],
    recipe: Annotated[
        str, typer.Option(metavar="R", help="A name that `refquant recipes` lists, or a TOML file.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A .safetensors file, or for a folder, a folder.")
    ],
    layout: Annotated[
        str, typer.Option(metavar="NAME", help="refquant, or compressed-tensors for a folder to serve.")
    ] = OWN_LAYOUT,
    activations: Annotated[
        bool, typer.Option("--activations", help="Have the server quantize each module's input too.")
    ] = False,
    calibration: Annotated[
        Path | None, typer.Option(metavar="FILE", help="From `calibrate --out`, for nvfp4's activations.")
    ] = None,
    tensor: TensorOption = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Copy these tensors unchanged. May be repeated.")
    ] = None,
    dtype: DtypeOption = None,
    shape: ShapeOption = None,
    exact_error: Annotated[
        bool,
        typer.Option("--exact-error", help="Measure large tensors' error on every element, not a sample."),
    ] = False,
    plot: PlotOption = None,
    backend: BackendOption = "auto",
    scheduler: SchedulerOption = None,
    force: ForceOption = False,
) -> None:
    """Quantize a file or a model folder, and print each tensor's error.

    Floating-point tensors with two or more axes are quantized, or those that --tensor names. The rest are
    copied. With --layout compressed-tensors, the weights of Linear modules are, and transformers loads the
    folder. If a run on a folder is interrupted, the same command resumes it.
    """
    found = get_recipe(recipe)
    source = open_tensors(file, dtype=dtype, shape=shape)
    check_distinct(out, plot)
    if out.is_file():
        check_output(out, force=True, inputs=[Path(recipe)])
    if plot:
        check_plot(plot, force=force, inputs=source.files)
    settings = QuantizeOptions(found, tensor or (), exclude or (), backend, scheduler, exact_error, force)
    settings = replace(settings, layout=layout, activations=activations, calibration=calibration)
    with progress("Quantizing") as update:
        outcome = quantize_checkpoint(source, out, settings, update)
    if plot:
        transformed = found.transform is not None
        points = [Point(row.name, row.error.relative, transformed=transformed) for row in outcome.tensors]
        plot_errors(plot, points, f"{file.absolute().name} in {found.name}", force=force)
    rows = map(reports.quantize_row, outcome.tensors)
    print_table(reports.QUANTIZE_COLUMNS, rows, right=reports.NUMERIC_COLUMNS)
    for line in reports.quantize_summary(outcome, found, out):
        print(printable(line))
    for line in reports.quantize_warnings(outcome, found, out):
        warnings.warn(line, stacklevel=1)

"""`refquant audit`."""

from pathlib import Path
from typing import Annotated

import typer

from ..checkpoints import reports
from ..checkpoints.audit.findings import DAMAGED
from ..checkpoints.audit.job import AuditOptions, audit_checkpoint
from ..checkpoints.audit.loading.checks import CONFIGS
from ..checkpoints.plot import Point, plot_errors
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
from .reports import discard_old_reports


def command(
    original: Annotated[Path, typer.Argument(metavar="ORIGINAL", help="The weights before quantization.")],
    quantized: Annotated[
        Path,
        typer.Argument(
            metavar="QUANTIZED",
            help="From ModelOpt, compressed-tensors, DeepSeek, gpt-oss, GGUF or refquant.",
        ),
    ],
    recipe: Annotated[
        str | None,
        typer.Option(metavar="R", help="Fail unless this recipe reproduces every quantized tensor."),
    ] = None,
    tensor: TensorOption = None,
    dtype: DtypeOption = None,
    shape: ShapeOption = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the findings as JSON.")] = None,
    plot: PlotOption = None,
    backend: BackendOption = "auto",
    scheduler: SchedulerOption = None,
    force: ForceOption = False,
) -> None:
    """Say which recipe made each tensor of a quantized checkpoint, and find damage.

    Exits with 1 if a tensor is damaged, differs from --recipe, or is not what the folder's configuration
    says. --dtype and --shape describe ORIGINAL.
    """
    discard_old_reports(json, force=force)
    settings = AuditOptions(None if recipe is None else get_recipe(recipe), tensor or (), backend, scheduler)
    before, after = open_tensors(original, dtype=dtype, shape=shape), open_tensors(quantized)
    inputs = [*before.files, *after.files, *([Path(recipe)] if recipe else [])]
    inputs += [after.folder / name for name in CONFIGS] if after.folder else []
    check_distinct(json, plot)
    if json:
        check_output(json, force=force, inputs=inputs)
    if plot:
        check_plot(plot, force=force, inputs=inputs)
    with progress("Auditing") as update:
        audit = audit_checkpoint(before, after, settings, update)
    if json:
        reports.write_audit(json, audit, original, quantized, force=force)
    if plot:
        points = [
            Point(f.name, f.error.relative, f.verdict == DAMAGED, bool(f.transform))
            for f in audit.findings
            if f.layout
        ]
        title = f"{quantized.absolute().name} against {original.absolute().name}"
        plot_errors(plot, points, title, force=force)
    print_table(reports.AUDIT_COLUMNS, reports.audit_rows(audit), right=reports.NUMERIC_COLUMNS)
    for line in reports.audit_summary(audit):
        print(printable(line))
    if not audit.passed:
        raise typer.Exit(1)

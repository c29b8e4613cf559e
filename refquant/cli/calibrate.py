"""`refquant calibrate`: each calibration method's amax, and what it costs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..checkpoints.amaxes import write_amaxes
from ..checkpoints.layouts import select_data
from ..errors import InvalidValueError, check_choice, printable, show
from ..files import LazyTensor, open_tensors
from ..files.plots import check_plot, figure, plot_label
from ..files.staging import check_output
from ..floats import Array
from ..formats import get_format
from ..observers.calibrators import finite_amax
from ..observers.comparison import Comparison
from ..records import naming
from .console import print_table, progress
from .options import BackendOption, DtypeOption, ForceOption, ShapeOption, TensorOption

_HEADER = ("method", "amax", "scale", "clipped", "rms error", "SQNR dB")


def _each_chunk(label: str, tensors: Sequence[LazyTensor], use: Callable[[Array], None]) -> None:
    done, total = 0, sum(tensor.size for tensor in tensors)
    with progress(label) as report:
        for tensor in tensors:
            for _, chunk in tensor.chunks():
                with naming(f"{tensor.path}: tensor {show(tensor.name)}", keep_type=True):
                    use(chunk)
                done += chunk.size
                report(done, total)


def _draw(path: Path, force: bool, comparison: Comparison, title: str) -> None:
    hist, edges = comparison.histogram.hist, comparison.histogram.edges
    assert hist is not None and edges is not None
    counts = np.trim_zeros(hist, "b")
    with figure(path, force=force) as drawing:
        axes = drawing.subplots()
        axes.stairs(counts, edges[: len(counts) + 1].astype(float), baseline=0.5, fill=True, color="0.75")
        for index, choice in enumerate(comparison.choices):
            share, noise = choice.clipped / comparison.count, comparison.sqnr(choice)
            label = f"{choice.method}: {choice.amax:.4g}, clips {100 * share:.3g}%, SQNR {noise:.1f} dB"
            # Dashes of different lengths keep cuts visible where they coincide.
            axes.axvline(float(choice.amax), color=f"C{index}", dashes=(2 + 2 * (index % 4), 2), label=label)
        axes.set(yscale="log", xlabel="|x|", ylabel="values in the bin", title=title)
        axes.set_xlim(left=0)
        axes.set_ylim(bottom=0.5)
        drawing.legend(loc="outside lower center", ncols=2, frameon=False)


def _amax(batches: Sequence[LazyTensor], comparison: Comparison, method: str, backend: str) -> float:
    """One method's amax for the batches of one tensor."""
    label = printable(batches[0].name)
    if method == "max":  # which needs no histogram
        found = [0.0]
        _each_chunk(label, batches, lambda x: found.append(finite_amax(x, backend)))
        return max(found)
    _each_chunk(label, batches, comparison.survey)
    comparison.fix_grid()
    _each_chunk(label, batches, comparison.histogram.collect)
    comparison.choose()
    return next(float(choice.amax) for choice in comparison.choices if choice.method.startswith(method))


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Files of tensors, or model folders.")
    ],
    fmt: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="The format to calibrate for, such as e4m3.")
    ] = "int8",
    percentile: Annotated[
        list[float] | None,
        typer.Option(metavar="P", help="A percentile to try, instead of 99.99. May be repeated."),
    ] = None,
    bins: Annotated[int, typer.Option(metavar="N", min=2, max=2**16, help="Bins of the histogram.")] = 2048,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the histogram and the cuts: .png, .svg or .pdf.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each name's own amax as JSON, for `quantize`.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="M", help="For --out: max (default), percentile, entropy or mse.")
    ] = None,
    tensor: TensorOption = None,
    dtype: DtypeOption = None,
    shape: ShapeOption = None,
    backend: BackendOption = "auto",
    force: ForceOption = False,
) -> None:
    """Compare the calibration methods on your data.

    All the chosen tensors count as batches of one tensor. Each method's row has its amax, the scale that
    divides, the share of values beyond the amax, and the error of quantizing with that scale. With
    --out, only tensors of the same name are batches of one, and each name's amax is saved.
    """
    comparison = Comparison(get_format(fmt), bins, percentile or [99.99], backend)
    opened = [open_tensors(path, dtype=dtype, shape=shape) for path in files]
    tensors = [chosen for source in opened for chosen in select_data(source, tensor)]
    inputs = [file for source in opened for file in source.files]
    if out is None and method is not None:
        raise InvalidValueError("--method chooses what --out saves; without --out, every method is shown")
    if out is not None:
        method = method or "max"
        check_choice(
            "method", method, ("max", "percentile", "mse", *["entropy"] * comparison.format.is_integer)
        )
        if plot is not None or len(percentile or ()) > 1:
            raise InvalidValueError(
                "--out saves one amax for each name, so it takes no --plot and one --percentile"
            )
        check_output(out, force=force, inputs=inputs)
        batches = defaultdict(list)
        for chosen in tensors:
            batches[chosen.name].append(chosen)
        amaxes = {
            name: _amax(
                found, Comparison(comparison.format, bins, percentile or [99.99], backend), method, backend
            )
            for name, found in batches.items()
        }
        write_amaxes(out, amaxes, method, force=force)
        print_table(
            ("tensor", "amax"), [(name, str(np.float32(a))) for name, a in amaxes.items()], right=("amax",)
        )
        print(printable(f"Wrote {out}, by the method {method}."))
        return
    if plot is not None:
        check_plot(plot, force=force, inputs=inputs)

    _each_chunk("finding the range", tensors, comparison.survey)
    comparison.fix_grid()
    _each_chunk("counting", tensors, comparison.histogram.collect)
    comparison.choose()
    _each_chunk("measuring", tensors, comparison.measure)

    source = plot_label(tensors[0].name) if len(tensors) == 1 else f"{len(tensors)} tensors"
    title = f"{comparison.count:,} values of {source}, for {comparison.format.name}"
    if plot is not None:
        _draw(plot, force, comparison, title)
    rows = [
        (
            choice.method,
            str(choice.amax),
            str(choice.scale),
            f"{100 * choice.clipped / comparison.count:.3g}%",
            f"{comparison.rms_error(choice):.4g}",
            f"{comparison.sqnr(choice):.2f}",
        )
        for choice in comparison.choices
    ]
    print(title)
    print_table(_HEADER, rows, right=_HEADER[1:])

"""`refquant verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..compare.report import as_json, as_junit, as_text
from ..diagnosis.causes import diagnose
from ..golden.reader import set_files, verify_dumps
from .console import progress
from .inputs import ForceOption
from .reports import JsonOption, JunitOption, check_reports, write_reports


def _file(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text)


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A golden set from `refquant vectors`.")],
    codes: Annotated[Path | None, _file("--codes", "The dump of the codes.")] = None,
    scales: Annotated[Path | None, _file("--scales", "The dump of the scales.")] = None,
    values: Annotated[Path | None, _file("--values", "The dump of decode, dequantize or dot.")] = None,
    flags: Annotated[Path | None, _file("--flags", "The dump of the exception flags.")] = None,
    amax: Annotated[Path | None, _file("--amax", "The dump of each block's amax.")] = None,
    scaled: Annotated[Path | None, _file("--scaled", "The dump of the scaled values.")] = None,
    ulps: Annotated[int, typer.Option(metavar="N", help="The distance allowed in a dot product.")] = 0,
    limit: Annotated[int, typer.Option(metavar="N", help="List at most this many mismatches.")] = 20,
    json: JsonOption = None,
    junit: JunitOption = None,
    force: ForceOption = False,
) -> None:
    """Compare a simulator's dumps with a golden set."""
    given = {
        "codes": codes,
        "scales": scales,
        "values": values,
        "flags": flags,
        "amax": amax,
        "scaled": scaled,
    }
    dumps = {name: path for name, path in given.items() if path is not None}
    check_reports(json, junit, force=force, inputs=[*dumps.values(), *set_files(folder)])

    with progress("verify") as advance:
        tally = verify_dumps(folder, dumps, ulps=ulps, limit=limit, progress=advance)
    diagnose(tally)

    files = {json: lambda: as_json(tally), junit: lambda: as_junit([tally])}
    write_reports(as_text(tally), files, force=force)
    if not tally.passed:
        raise typer.Exit(1)

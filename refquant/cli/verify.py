"""refquant verify"""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InvalidValueError
from ..files.atomic import atomic_file, check_output
from ..vectors.reader import set_files, verify_dumps
from ..vectors.report import as_json, as_junit, as_text
from .console import progress
from .inputs import ForceOption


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
    json: Annotated[Path | None, _file("--json", "Write the report as JSON too.")] = None,
    junit: Annotated[Path | None, _file("--junit", "Write the report as JUnit XML too.")] = None,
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
    if json and junit and json.resolve() == junit.resolve():
        raise InvalidValueError(f"--json and --junit both name {json}")
    for report in filter(None, (json, junit)):
        check_output(report, force=force, inputs=[*dumps.values(), *set_files(folder)])

    with progress("verify") as advance:
        tally = verify_dumps(folder, dumps, ulps=ulps, limit=limit, progress=advance)

    for path, text in ((json, as_json(tally)), (junit, as_junit([tally]))):
        if path is not None:
            with atomic_file(path, force=force) as file:
                file.write(text.encode())
    print(as_text(tally), end="")
    if not tally.passed:
        raise typer.Exit(1)

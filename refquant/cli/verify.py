"""`refquant verify`."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from ..compare.report import as_json, as_junit, as_text
from ..diagnosis.causes import diagnose
from ..golden.reader import set_files, verify_dumps
from ..vectors.operations import output_names
from .console import progress
from .options import ForceOption, JsonOption, JunitOption, check_reports, option, write_reports


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A golden set from `refquant vectors`.")],
    ulps: Annotated[int, typer.Option(metavar="N", help="The distance allowed in a dot product.")] = 0,
    limit: Annotated[int, typer.Option(metavar="N", help="List at most this many mismatches.")] = 20,
    json: JsonOption = None,
    junit: JunitOption = None,
    force: ForceOption = False,
    **given: Path | None,
) -> None:
    """Compare a simulator's dumps with a golden set."""
    dumps = {name: path for name, path in given.items() if path is not None}
    check_reports(json, junit, force=force, inputs=[*dumps.values(), *set_files(folder)])

    with progress("verify") as advance:
        tally = verify_dumps(folder, dumps, ulps=ulps, limit=limit, progress=advance)
    diagnose(tally)

    files = {json: lambda: as_json(tally), junit: lambda: as_junit([tally])}
    write_reports(as_text(tally), files, force=force)
    if not tally.passed:
        raise typer.Exit(1)


def _dump_option(name: str) -> inspect.Parameter:
    kind = Annotated[Path | None, option(f"--{name}", "FILE", f"The dump to compare with {name}.hex.")]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


# typer reads a command's options from its signature. In place of **given, each op's outputs get one.
_fixed = list(inspect.signature(command).parameters.values())[:-1]
vars(command)["__signature__"] = inspect.Signature([*_fixed, *map(_dump_option, output_names())])

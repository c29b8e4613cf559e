"""`refquant verify`."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from ..compare.report import as_json, as_junit, as_text
from ..compare.verdicts import Rules
from ..compare.waivers import read_waivers, waiver_uses
from ..diagnosis.causes import diagnose
from ..golden.reader import dump_option, set_files, verify_dumps
from ..vectors.operations import output_names
from .console import progress
from .options import (
    AcceptOption,
    BoundOption,
    ForceOption,
    JsonOption,
    JunitOption,
    StandardOption,
    WaiversOption,
    WriteRecipeOption,
    option,
)
from .reports import check_reports, discard_old_reports, write_behaviour, write_reports


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A golden set from `refquant vectors`.")],
    accept: AcceptOption = None,
    standard: StandardOption = "mx-1.0",
    waivers: WaiversOption = None,
    ulps: Annotated[int, typer.Option(metavar="N", help="The distance allowed in a dot product.")] = 0,
    bound: BoundOption = None,
    limit: Annotated[int, typer.Option(metavar="N", help="List at most this many mismatches.")] = 20,
    json: JsonOption = None,
    junit: JunitOption = None,
    write_recipe: WriteRecipeOption = None,
    force: ForceOption = False,
    **given: Path | None,
) -> None:
    """Compare a simulator's dumps with a golden set."""
    discard_old_reports(json, junit, force=force)
    known = tuple(read_waivers(waivers)) if waivers else ()
    rules = Rules(tuple(accept or ()), standard, ulps, known, limit, bound)
    dumps = {name: path for name, path in given.items() if path is not None}
    inputs = [*filter(None, [waivers]), *dumps.values(), *set_files(folder)]
    check_reports(json, junit, write_recipe, force=force, inputs=inputs)

    with progress("verify") as advance:
        tally = verify_dumps(folder, dumps, rules, advance)
    diagnose(tally)

    uses = waiver_uses(rules.waivers, tally.waiver_counts)
    files = {json: lambda: as_json(tally, uses), junit: lambda: as_junit([tally])}
    write_reports(as_text(tally, uses), files, force=force)
    write_behaviour(write_recipe, [tally], force=force)
    if not tally.passed:
        raise typer.Exit(1)


def _dump_option(name: str) -> inspect.Parameter:
    kind = Annotated[Path | None, option(dump_option(name), "FILE", f"The dump to compare with {name}.hex.")]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


# typer reads a command's options from its signature. In place of **given, each op's outputs get one.
_fixed = list(inspect.signature(command).parameters.values())[:-1]
vars(command)["__signature__"] = inspect.Signature([*_fixed, *map(_dump_option, output_names())])

"""The --json and --junit options that `verify` and `conform` share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..files.atomic import atomic_file, check_distinct, check_output

JsonOption = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Write the report as JSON too.")
]
JunitOption = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Write the report as JUnit XML too.")
]


def check_reports(json: Path | None, junit: Path | None, *, force: bool, inputs: Sequence[Path]) -> None:
    """Refuse, before the run, reports that could not be written after it."""
    check_distinct(json, junit)
    for path in filter(None, (json, junit)):
        check_output(path, force=force, inputs=inputs)


def write_reports(reports: Mapping[Path | None, Callable[[], str]], *, force: bool) -> None:
    for path, render in reports.items():
        if path is not None:
            with atomic_file(path, force=force) as file:
                file.write(render().encode())

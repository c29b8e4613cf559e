"""What `vectors`, `verify` and `conform` share: their style of option, and --json and --junit."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.staging import check_distinct, check_output, staged_file

JsonOption = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Write the report as JSON too.")
]
JunitOption = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Write the report as JUnit XML too.")
]


def option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def check_reports(json: Path | None, junit: Path | None, *, force: bool, inputs: Sequence[Path]) -> None:
    """Refuse, before the run, reports that could not be written after it."""
    check_distinct(json, junit)
    for path in filter(None, (json, junit)):
        check_output(path, force=force, inputs=inputs)


def write_reports(text: str, files: Mapping[Path | None, Callable[[], str]], *, force: bool) -> None:
    """Write the files and print the text. Neither is lost if the other fails, as in a pipe to `head`."""
    try:
        for path, render in files.items():
            if path is not None:
                with staged_file(path, force=force) as file:
                    file.write(render().encode())
    finally:
        print(text, end="")

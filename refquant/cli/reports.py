"""The files that `verify`, `conform` and `audit` write beside their verdict."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..accumulators import Accumulator
from ..compare.tally import Tally
from ..errors import printable
from ..files.staging import check_distinct, check_output, staged_file
from ..formats import Cast
from ..recipes import Recipe
from ..records import as_toml
from ..vectors.products.signature import DotSignature
from ..vectors.signature import Signature

# How each of our reports begins.
_REPORT = re.compile(
    rb'\{\s+"format_version": \d+,\s+"(passed|refquant)"|<\?xml[^>]*>\s+<testsuites name="refquant"'
)


def discard_old_reports(*paths: Path | None, force: bool) -> None:
    """Delete the reports that this run is to replace, so that an error leaves no old verdict."""
    for path in paths:
        if force and path is not None and path.is_file():
            with path.open("rb") as file:
                ours = _REPORT.match(file.read(256))
            if ours:
                path.resolve().unlink()


def check_reports(*paths: Path | None, force: bool, inputs: Sequence[Path]) -> None:
    """Refuse, before the run, reports that could not be written after it."""
    check_distinct(*paths)
    for path in filter(None, paths):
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


def _own(signature: Signature) -> Cast | Recipe | Accumulator:
    return signature.unit if isinstance(signature, DotSignature) else signature.scheme


def write_behaviour(path: Path | None, tallies: Sequence[Tally], *, force: bool) -> None:
    """Save the scheme that the target follows, or say that none expresses what it does."""
    if path is None:
        return
    found = next((_own(tally.signature) if tally.passed else tally.follows for tally in tallies), None)
    if found is None:
        print(
            printable(f"No recipe or format was found for the target's answers, so {path} was not written.")
        )
        return
    if isinstance(found, Accumulator):
        with staged_file(path, force=force) as file:
            file.write(found.to_toml().encode())
        print(printable(f"Wrote what the target follows. Test it with: --accumulator {path}"))
        return
    fields = found.format.to_dict() if isinstance(found, Cast) else found.to_dict()
    with staged_file(path, force=force) as file:
        file.write(as_toml(fields).encode())
    flags = ""
    if isinstance(found, Cast):
        flags = f" --rounding {found.rounding}" + " --no-saturate" * (not found.saturate)
        flags += f" --nan {found.nan}" * (found.nan != "error")
    print(printable(f"Wrote what the target follows. Test it as: {path}{flags}"))

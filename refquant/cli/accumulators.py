"""`refquant accumulators`."""

from typing import Annotated

import typer

from ..accumulators import Accumulator, accumulators, get_accumulator
from ..accumulators.accumulator import DEFAULTS, EVIDENCE
from .console import print_table

_COLUMNS = ("kind", "step", "bits", "floor")


def _summary(row: Accumulator) -> list[object]:
    fields = row.arithmetic()
    columns = [fields.pop(name) for name in _COLUMNS]
    others = (k if v is True else f"{k}={v}" for k, v in fields.items() if v != DEFAULTS[k])
    takes = [row.what_it_takes(), ", ".join(row.outputs) or "any"]
    return [row.name, *takes, *("-" if v is None else v for v in columns), row.evidence, " ".join(others)]


def command(
    name: Annotated[str | None, typer.Argument(help="Print this unit, or check this TOML file.")] = None,
) -> None:
    """List the matrix units, or print one in full as a TOML file to start your own from."""
    if name is not None:
        print(get_accumulator(name).to_toml(), end="")
        return
    rows = [_summary(row) for unit in accumulators().values() for row in unit.table]
    print_table(("name", "inputs", "output", *_COLUMNS, "evidence", "other"), rows)
    print("\nEvidence:", *(f"  {key}: {text}" for key, text in EVIDENCE.items() if key != "probe"), sep="\n")

"""`refquant layouts`."""

from typing import Annotated

import typer

from ..layout import Layout, get_layout, layouts
from ..layout.record import EVIDENCE
from .console import print_table


def _summary(layout: Layout) -> list[object]:
    holds = f"{layout.bits}-bit codes" if layout.bits else layout.holds
    tile, left_open = " x ".join(map(str, layout.tile)), ", ".join(layout.open_padding) or "-"
    return [layout.name, holds, " ".join(layout.order), tile, left_open, layout.evidence]


def command(
    name: Annotated[str | None, typer.Argument(help="Print this layout, or check this TOML file.")] = None,
) -> None:
    """List the layouts of codes and scales, or print one as a TOML file to start your own from."""
    if name is not None:
        print(get_layout(name).to_toml(), end="")
        return
    columns = ("name", "holds", "order", "tile", "open padding", "evidence")
    print_table(columns, [_summary(layout) for layout in layouts().values()])
    print("\nEvidence:", *(f"  {key}: {text}" for key, text in EVIDENCE.items()), sep="\n")

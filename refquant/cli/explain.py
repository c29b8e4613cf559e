"""refquant explain"""

from typing import Annotated, Any

import typer

from ..errors import printable
from ..explain.narration import explain

# A negative value looks like an option that is not known.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}

_VALUE_HELP = (
    "Decimals, hex floats (0x1.8p3), nan, inf, or bit patterns (0x40000000). For a recipe, one block."
)


def _text(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def command(
    scheme: Annotated[str, typer.Argument(metavar="SCHEME", help="A format, a recipe or a recipe's file.")],
    values: Annotated[list[str], typer.Argument(metavar="VALUE...", help=_VALUE_HELP)],
    input_type: Annotated[
        str, _text("--input", "TYPE", "float32, bfloat16, float16 or float64.")
    ] = "float32",
    bits: Annotated[
        bool, typer.Option("--bits", help="Every VALUE is hex bits: one lane, or a line of input.hex.")
    ] = False,
    rounding: Annotated[str | None, _text("--rounding", "MODE", "The elements' rounding mode.")] = None,
    saturate: Annotated[
        bool | None,
        typer.Option("--saturate/--no-saturate", help="Whether overflow gives the largest value."),
    ] = None,
    nan: Annotated[str | None, _text("--nan", "POLICY", "zero or max, for a format without NaN.")] = None,
    amax: Annotated[
        str | None, _text("--amax", "VALUE", "The tensor's amax A; by default the block's.")
    ] = None,
    global_scale: Annotated[
        str | None, _text("--global-scale", "VALUE", "The global scale g itself.")
    ] = None,
) -> None:
    """Show every step from numbers to codes, with the clause that decides it."""
    lines = explain(
        scheme,
        values,
        dtype=input_type,
        bits=bits,
        rounding=rounding,
        saturate=saturate,
        nan=nan,
        amax=amax,
        global_scale=global_scale,
    )
    print("\n".join(map(printable, lines)))

"""`refquant explain`."""

from typing import Annotated, Any

import typer

from ..errors import printable
from ..explain.narration import explain
from .options import (
    NanOption,
    RoundingOption,
    SaturateOption,
    SchemeArgument,
    option,
)

# A negative value looks like an option that is not known.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}

_VALUE_HELP = (
    "Decimals, hex floats (0x1.8p3), nan, inf, or bit patterns (0x40000000). For a recipe, one block."
)


def command(
    scheme: SchemeArgument,
    values: Annotated[list[str], typer.Argument(metavar="VALUE...", help=_VALUE_HELP)],
    input_type: Annotated[
        str, option("--input", "TYPE", "float32, bfloat16, float16 or float64.")
    ] = "float32",
    bits: Annotated[
        bool, typer.Option("--bits", help="Every VALUE is hex bits: one lane, or a line of input.hex.")
    ] = False,
    rounding: RoundingOption = None,
    saturate: SaturateOption = None,
    nan: NanOption = None,
    amax: Annotated[
        str | None, option("--amax", "VALUE", "The tensor's amax A; by default the block's.")
    ] = None,
    global_scale: Annotated[
        str | None, option("--global-scale", "VALUE", "The global scale g itself.")
    ] = None,
) -> None:
    """Show every step from numbers to codes, with the clause that decides it."""
    cast: dict[str, Any] = {"rounding": rounding, "saturate": saturate, "nan": nan}
    lines = explain(scheme, values, dtype=input_type, bits=bits, amax=amax, global_scale=global_scale, **cast)
    print("\n".join(map(printable, lines)))

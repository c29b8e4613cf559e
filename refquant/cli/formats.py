"""`refquant formats`."""

from typing import Annotated

import typer

from ..errors import refuse_options
from ..formats import FORMATS, ML_DTYPES_NAMES, P3109_NAMES, Format, get_format
from ..reference.casts import code_value
from .console import print_table

_HEADER = (
    "name",
    "bits",
    "exponent",
    "mantissa",
    "bias",
    "smallest",
    "largest",
    "NaN",
    "infinity",
    "ml_dtypes",
)


def _summary(fmt: Format) -> list[object]:
    specials = ["-" if code is None else f"{code:02X}" for code in (fmt.nan_code, fmt.infinity_code)]
    alias = next((alias for alias, name in ML_DTYPES_NAMES.items() if name == fmt.name), "-")
    smallest = min((value for value in fmt.table if value > 0), default=fmt.magnitude(fmt.has_zero))
    limits = [f"{value:.9g}" for value in (smallest, fmt.max)]
    parts = ["-"] * 3 if fmt.table else [fmt.exponent_bits, fmt.mantissa_bits, fmt.bias]
    return [fmt.name, fmt.bits, *parts, *limits, *specials, alias]


def command(
    name: Annotated[str | None, typer.Argument(help="Print every code of this format.")] = None,
    p3109: Annotated[bool, typer.Option("--p3109", help="List the formats of P3109 instead.")] = False,
) -> None:
    """List the number formats, or the codes of one."""
    if name is None:
        formats = map(get_format, P3109_NAMES if p3109 else FORMATS)
        print_table(_HEADER, map(_summary, formats), right=_HEADER[1:-1])
        return
    refuse_options("with a format's name", {"--p3109": p3109})
    fmt = get_format(name)
    rows = ([f"{code:02X}", f"{code:0{fmt.bits}b}", code_value(code, fmt)] for code in range(2**fmt.bits))
    print_table(("code", "bits", "value"), rows)

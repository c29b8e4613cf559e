"""`refquant formats`."""

from typing import Annotated

import typer

from ..formats import FORMATS, ML_DTYPES_NAMES, Format, get_format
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
    limits = [f"{value:.9g}" for value in (fmt.magnitude(fmt.has_zero), fmt.max)]
    return [fmt.name, fmt.bits, fmt.exponent_bits, fmt.mantissa_bits, fmt.bias, *limits, *specials, alias]


def command(
    name: Annotated[str | None, typer.Argument(help="Print every code of this format.")] = None,
) -> None:
    """List the number formats, or the codes of one."""
    if name is None:
        print_table(_HEADER, map(_summary, FORMATS.values()), right=_HEADER[1:-1])
        return
    fmt = get_format(name)
    rows = ([f"{code:02X}", f"{code:0{fmt.bits}b}", code_value(code, fmt)] for code in range(2**fmt.bits))
    print_table(("code", "bits", "value"), rows)

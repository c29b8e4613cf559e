"""`refquant explain`."""

from typing import Annotated, Any

import typer

from ..errors import printable, refuse_options
from ..explain.narration import explain
from ..floats import FLOAT_TYPES
from .options import (
    AccumulatorOption,
    DotOutputOption,
    NanOption,
    NoAddendOption,
    RoundingOption,
    SaturateOption,
    SchemeArgument,
    SecondOption,
    option,
)

# A negative value looks like an option that is not known.
CONTEXT_SETTINGS = {"ignore_unknown_options": True}

_VALUE_HELP = (
    "Decimals, hex floats (0x1.8p3), nan, inf, or bit patterns (0x40000000). For a recipe, one block. "
    "For a dot product: a's values, the word `by`, and b's."
)


def _multiplies(scheme: str, op: str | None, accumulator: str | None) -> bool:
    """Whether a product is meant. Loading the operations takes longer than explaining a block."""
    if op is None and accumulator is None and scheme.lower() not in FLOAT_TYPES:
        return False
    from ..vectors.operations import choose_operation

    operation = choose_operation(scheme, op, accumulator)
    if not operation.multiplies and operation != choose_operation(scheme, None):
        raise operation.lacks("explanation")
    return operation.multiplies


def command(
    scheme: SchemeArgument,
    values: Annotated[list[str], typer.Argument(metavar="VALUE...", help=_VALUE_HELP)],
    input_type: Annotated[
        str, option("--input", "TYPE", "float32, bfloat16, float16 or float64.")
    ] = "float32",
    bits: Annotated[
        bool,
        typer.Option(
            "--bits",
            help="Every VALUE is hex bits: one lane, a line of input.hex, or a dot product's operands.",
        ),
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
    op: Annotated[str | None, option("--op", "OP", "dot, to explain a dot product.")] = None,
    accumulator: AccumulatorOption = None,
    second: SecondOption = None,
    output: DotOutputOption = None,
    addend: Annotated[str | None, option("--addend", "VALUE", "A dot product's c; by default 0.")] = None,
    no_addend: NoAddendOption = False,
    lanes: Annotated[int | None, option("--lanes", "N", "With --bits, if the words leave K open.")] = None,
) -> None:
    """Show every step from numbers to codes, or of a dot product, with the clause that decides it."""
    cast: dict[str, Any] = {"rounding": rounding, "saturate": saturate, "nan": nan}
    product: dict[str, Any] = {"accumulator": accumulator, "second": second, "output": output, "lanes": lanes}
    if _multiplies(scheme, op, accumulator):
        from ..explain.products import explain_dot

        unused = {"--input": input_type != "float32", "--amax": amax, "--global-scale": global_scale}
        refuse_options("with a dot product", unused)
        lines = explain_dot(scheme, values, bits=bits, c=addend, addend=not no_addend, **product, **cast)
    else:
        unused = {f"--{name}": value is not None for name, value in product.items()}
        refuse_options("without --op dot", unused | {"--addend": addend, "--no-addend": no_addend})
        lines = explain(
            scheme, values, dtype=input_type, bits=bits, amax=amax, global_scale=global_scale, **cast
        )
    print("\n".join(map(printable, lines)))

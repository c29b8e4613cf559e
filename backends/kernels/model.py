"""A cast or a recipe as one stand-alone C file, and its DPI-C imports.

A user's text appears in one place only: the scheme's name, escaped, in a comment.
"""

import re
from collections.abc import Mapping

from refquant.floats import Array, DType
from refquant.formats import Cast
from refquant.recipes import Recipe

from .render import render_decode, render_encode, render_input, render_output, render_recipe, source

_FLOAT_OPERATIONS = re.compile(r"(?:^RQ_OPERATION\(rq_(?:mul|div|add),.*\n){3}", re.MULTILINE)
_INTERFACE = re.compile(r"^/\* (.*) \*/\nRQ_EXPORT (\w+) (\w+)\(([\w, ]*)\)", re.MULTILINE)

_C_NOTES = """\
// Written by `refquant vectors --c-model`.
//
// It needs no other file or library, and compiles as C99 or as C++. The interface is at the end.
// Numbers in brackets are clauses of refquant's specification. To check a build:
//
//     cc -DRQ_MODEL_MAIN model.c -o model && ./model
"""
SV_NOTES = """\
// Written by `refquant vectors --c-model`.
//
// Include this inside a module, and give model.c to the simulator. Every number is a bit pattern.
"""
_MACROS = """\
#ifdef __cplusplus
#define RQ_EXPORT extern "C"
#else
#define RQ_EXPORT
#endif
#define RQ_ROWS(table) ((int)(sizeof(table) / sizeof((table)[0])))
"""
_MAIN = """\
#ifdef RQ_MODEL_MAIN
#include <stdio.h>

int main(void) {
  const int wrong = rq_model_self_test();
  if (wrong) printf("FAIL: %d results differ from the reference\\n", wrong);
  else printf("PASS: the model agrees with its reference vectors\\n");
  return wrong != 0;
}
#endif
"""


def _heading(scheme: Cast | Recipe, name: str, dtype: DType) -> str:
    is_cast = isinstance(scheme, Cast)
    choices = [scheme.rounding, "saturating" if scheme.saturate else "not saturating"]
    if isinstance(scheme, Cast) and scheme.format.nan_code is None:
        choices.append(f"nan={scheme.nan}")
    return (
        f"// A bit-exact model of the {'format' if is_cast else 'recipe'} {name}, "
        f"for {dtype.name} input ({', '.join(choices)}).\n"
    )


def _arithmetic() -> str:
    """arithmetic.h with integer operations, since the user's flags and process are not ours to choose."""
    before, after = _FLOAT_OPERATIONS.split(source("arithmetic.h"))
    return str(before + source("model_operations.h") + after)


def _steps(scheme: Cast | Recipe, dtype: DType) -> str:
    if isinstance(scheme, Recipe):
        return render_input(dtype) + render_output(dtype) + render_recipe(scheme, dtype)
    # Both define RQ_BITS, and alike, which C allows.
    return render_input(dtype, for_cast=scheme) + render_encode(scheme) + render_decode(scheme.format)


def c_table(name: str, rows: Array) -> str:
    lines = (f"  {{{','.join(map(hex, row))}}},\n" for row in rows.tolist())
    return f"static const rq_word rq_{name}_tests[][{rows.shape[1]}] = {{\n{''.join(lines)}}};\n"


def _imports(interface: str, word_bits: int) -> str:
    """A DPI-C import for each function of the interface that takes integers only."""
    word = "longint unsigned" if word_bits == 64 else "int unsigned"
    types = {"int": "int", "rq_u32": "int unsigned", "rq_word": word}
    text = ""
    for comment, result, name, parameters in _INTERFACE.findall(interface):
        pairs = [] if parameters == "void" else [part.split() for part in parameters.split(",")]
        inputs = ", ".join(f"input {types[kind]} {argument}" for kind, argument in pairs)
        text += f'\n// {comment}\nimport "DPI-C" function {types[result]} {name}({inputs});\n'
    return text


def c_file(heading: str, steps: list[str], word_bits: int, tables: list[str], interface: list[str]) -> str:
    """model.c from its parts. The interface must have rq_model_self_test."""
    parts = [
        heading + _C_NOTES,
        _arithmetic(),
        *steps,
        f"typedef rq_u{word_bits} rq_word;\n{_MACROS}",
        "/* ---- The self-test's vectors, computed by the reference ---- */\n",
        *tables,
        *interface,
        _MAIN,
    ]
    return "\n".join(parts)


def render_model(
    scheme: Cast | Recipe, name: str, dtype: DType, file: str, tests: Mapping[str, Array]
) -> dict[str, str]:
    """The texts of model.c and model.svh.

    name: the scheme's, as a C string. file: the interface. tests: its self-test's bit patterns, by op.
    """
    interface = source(file)
    heading, word_bits = _heading(scheme, name, dtype), max(8 * dtype.itemsize, 32)
    steps = ["/* ---- This scheme ---- */\n", _steps(scheme, dtype)]
    tables = [c_table(op, rows) for op, rows in tests.items()]
    return {
        "model.c": c_file(heading, steps, word_bits, tables, [interface]),
        "model.svh": heading + SV_NOTES + _imports(interface, word_bits),
    }

"""A cast or a recipe as one stand-alone C file, and its DPI-C imports.

A user's text appears in one place only: the scheme's name, escaped, in a comment.
"""

import re
from collections.abc import Mapping

from refquant.floats import Array, DType
from refquant.formats import Cast
from refquant.recipes import Recipe

from ..render import (
    is_simple,
    render_decode,
    render_encode,
    render_input,
    render_output,
    render_recipe,
    source,
)

_FLOAT_OPERATIONS = re.compile(r"(?:^RQ_OPERATION\(rq_(?:mul|div|add),.*\n){3}", re.MULTILINE)
_INTERFACE = re.compile(r"^/\* (.*) \*/\nRQ_EXPORT (\w+) (\w+)\((.*?)\) {", re.MULTILINE)
_PARAMETER = re.compile(r"(const )?(\w+) (\*?)(\w+)(\[\w*\])?")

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
_LANES = """
// The length of the arrays that hold a block. For longer blocks, define it before including this file.
`ifndef RQ_MODEL_LANES
`define RQ_MODEL_LANES {}
`endif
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


def header(name: str) -> str:
    """The text of a header in this folder."""
    return source(f"model/{name}")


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
    return str(before + header("model_operations.h") + after)


def _steps(scheme: Cast | Recipe, dtype: DType) -> str:
    if isinstance(scheme, Recipe):
        return render_input(dtype) + render_output(dtype) + render_recipe(scheme, dtype)
    # Both define RQ_BITS, and alike, which C allows.
    return render_input(dtype, for_cast=scheme) + render_encode(scheme) + render_decode(scheme.format)


def c_table(name: str, rows: Array) -> str:
    lines = (f"  {{{','.join(map(hex, row))}}},\n" for row in rows.tolist())
    return f"static const rq_word rq_{name}_tests[][{rows.shape[1]}] = {{\n{''.join(lines)}}};\n"


def _imports(interface: str, word_bits: int, run: int) -> str:
    """A DPI-C import for each function of the interface, but for those that read through a bare pointer.

    `run` is the size of the transform.
    """
    word = "longint unsigned" if word_bits == 64 else "int unsigned"
    types = {"void": "void", "int": "int", "rq_u32": "int unsigned", "rq_word": word}
    sizes = {"": "", "[]": "[`RQ_MODEL_LANES]", "[RQ_TRANSFORM]": f"[{run}]"}
    text = ""
    for comment, result, name, listed in _INTERFACE.findall(interface):
        parameters = _PARAMETER.findall(listed)
        if any(constant and pointer for constant, _, pointer, *_ in parameters):
            continue
        arguments = ", ".join(
            f"{'output' if (pointer or size) and not constant else 'input'} {types[kind]} {own}{sizes[size]}"
            for constant, kind, pointer, own, size in parameters
        )
        text += f'\n// {comment}\nimport "DPI-C" function {types[result]} {name}({arguments});\n'
    return text


def _recipe_files(recipe: Recipe) -> list[str]:
    """What follows the interface that all recipes share."""
    files = ["model_simple.h"] * is_simple(recipe) + ["model_transform.h"] * bool(recipe.transform)
    return [*files, "model_self_test.h"]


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
    scheme: Cast | Recipe, name: str, dtype: DType, file: str, tests: Mapping[str, Array], lanes: int
) -> dict[str, str]:
    """The texts of model.c and model.svh.

    name: the scheme's, as a C string. file: the interface. tests: its self-test's bit patterns, by op.
    lanes: the length of a block's arrays in SystemVerilog.
    """
    files, notes, run = [file], SV_NOTES, 0
    if isinstance(scheme, Recipe):
        files += _recipe_files(scheme)
        notes, run = notes + _LANES.format(lanes), len(scheme.transform or "")
    interface = "\n".join(map(header, files))
    heading, word_bits = _heading(scheme, name, dtype), max(8 * dtype.itemsize, 32)
    steps = ["/* ---- This scheme ---- */\n", _steps(scheme, dtype)]
    tables = [c_table(op, rows) for op, rows in tests.items()]
    return {
        "model.c": c_file(heading, steps, word_bits, tables, [interface]),
        "model.svh": heading + notes + _imports(interface, word_bits, run),
    }

"""The package `rq_dot`: the parameters of one dot product, and the functions that it needs."""

import textwrap
from pathlib import Path

from refquant.floats import FLOAT_TYPES

from .operands import bits_of, fraction_of, function, reader
from .sizes import Datapath

_OPENING = """\
// The arithmetic of this dot product. Most of its functions read only a part of a number.
/* verilator lint_off UNUSED */
package rq_dot;
"""


def _file(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sv").read_text("utf-8")


def _parameters(kind: str, **described: tuple[object, str]) -> str:
    """A line for each parameter, from its value and its meaning."""
    heads = (f"localparam {kind} {name} = {value};" for name, (value, _) in described.items())
    notes = (note for _, note in described.values())
    return "".join(f"{head:<44}  // {note}\n" for head, note in zip(heads, notes, strict=True))


def least_exponent_of(name: str) -> int:
    return 1 - FLOAT_TYPES[name][1]


def _numbers(path: Datapath) -> list[str]:
    widths = _parameters(
        "int",
        SIZE_BITS=(path.size_bits, "enough for every sum"),
        PLACE_BITS=(path.place_bits, "enough for a difference of exponents"),
        SCALES_DIGITS=(max(path.scales.digits, 1), "the width of a product of scales"),
    )
    places = _parameters(
        "place_t",
        NO_EXPONENT=(-path.reach, "stands for minus infinity"),
        ELEMENTS_PLACE=(path.elements.least, "the least place of a product of elements"),
        SUM_PLACE=(path.products.least, "the same with its scales"),
    )
    return [widths, _file("numbers"), places]


def _finish(path: Datapath, tininess: str) -> list[str]:
    unit, output = path.unit, path.model.form.unit_output
    fraction, emin = fraction_of(output), least_exponent_of(output)
    choices = f"{unit.rounding}, OVERFLOW_{unit.overflow}, ZERO_{unit.zero}".upper()
    rules = f"FRACTION, EMIN, {min(fraction, unit.keep or fraction)}, {choices}, 1'b{unit.flush:d}"
    return [
        _file("rounding"),
        _parameters("logic", TINY_AFTER=(f"1'b{tininess == 'after':d}", "tininess is judged after rounding"))
        + _parameters("place_t", FRACTION=(fraction, f"of {output}"), EMIN=(emin, f"of {output}"))
        + "localparam number_t ZERO_C = {PLUS_ZERO, 1'b0, EMIN - FRACTION, {SIZE_BITS{1'b0}}};\n",
        _file("finish"),
        function(
            "By this dot product's own rules.",
            "number_t finish(input number_t sum)",
            f"finish = finish_as(sum, {rules});",
        ),
    ]


def _operands(path: Datapath) -> list[str]:
    parts = ["// ---- The operands [6.3, 7.3] ----\n", *[_file("flush")] * path.unit.flush]
    for side in path.sides:
        parts += side.functions()
    if not path.model.sum_bits:
        parts += [reader("The value of the addend.", "addend", path.model.form.result)]
    if path.has_ratio or path.model.form.epilogue:
        parts += [_file("ratio")]
    if any(side.has_global for side in path.sides):
        parts += [reader("The value of g.", "from_global", "float32", signals=False)]
    return parts + [side.ratio_function() for side in path.sides if side.has_ratio]


def _sums(path: Datapath) -> list[str]:
    unit, parts = path.unit, []
    if path.has_blocks:
        block = _parameters(
            "int",
            BLOCK=(path.block, "the products that are added before their scales"),
            ELEMENTS_BITS=(path.elements_bits, "the width of their sum"),
        )
        parts += [block, _file("block_sum")]
    if path.addends:
        parts += [_parameters("int", ADDENDS=(path.addends, "of a sum in fixed point")), _file("sum")]
    if unit.bits:
        floor = "NO_EXPONENT" if unit.floor is None else unit.floor
        counts = {"LATE_LANES": (unit.lanes, "the record's lanes")} if unit.kind == "late" else {}
        least = {"FLOOR": (floor, "the least E")} if unit.kind == "fused" else {}
        step = _parameters("int", TERMS=(path.terms, "the terms of a step"), **counts) + _parameters(
            "place_t",
            WINDOW=(unit.bits, "the record's bits"),
            TERM_FRACTION=(path.term_fraction, "a term's exponent less its place [7.3]"),
            **least,
        )
        parts += [step, _file(unit.kind)]
    return parts


def _results(path: Datapath) -> list[str]:
    if bits := path.model.sum_bits:
        head = f"logic [{bits - 1}:0] sum_bits(input number_t sum)"
        lines = "total_t total;", "total = signed_size(sum);", f"sum_bits = {bits}'(total);"
        return [function("In two's complement [7.11].", head, *lines)]
    result = path.model.form.result
    bits, (fraction, bias) = bits_of(result), FLOAT_TYPES[result]
    infinity, exponent_bits = 2 ** (bits - 1) - 2**fraction, bits - 1 - fraction
    nan = 2 ** (bits - 1) - 1 if path.unit.nan == "ones" else infinity + 2 ** (fraction - 1)
    values = function(
        f"A finished result as a {result} [7.4].",
        f"logic [{bits - 1}:0] result_bits(input number_t d)",
        "place_t field;",
        f"field = d[{fraction}] ? place_of(d) + {fraction + bias} : 0;",
        f"result_bits = has(d, NAN)      ? {bits}'h{nan:x}",
        f"            : has(d, INFINITE) ? {{d[NEGATIVE], {bits - 1}'h{infinity:x}}}",
        f"            : {{d[NEGATIVE], field[{exponent_bits - 1}:0], d[{fraction - 1}:0]}};",
    )
    flags = "flag_bits = 8'(status_of(d) & FLAGS);"
    return [values, function("Its flags [7.10].", "logic [7:0] flag_bits(input number_t d)", flags)]


def package(path: Datapath, tininess: str) -> str:
    finish = [] if path.model.sum_bits else _finish(path, tininess)
    body = "\n".join([*_numbers(path), *finish, *_operands(path), *_sums(path), *_results(path)])
    return f"{_OPENING}\n{textwrap.indent(body, '  ')}\nendpackage\n/* verilator lint_on UNUSED */\n"

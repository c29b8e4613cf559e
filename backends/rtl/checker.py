"""The modules of checker.sv, which judge a unit's results as `refquant verify` does.

One comparison of a whole block with the model is too hard for a solver. So a quantizer's scale is checked
alone, and each lane under the unit's own scale. Together these checks pass exactly the model's results.
"""

import re
from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

from refquant.floats import DType
from refquant.formats import Format

from .blocks import value_module
from .casts import decode
from .floats import widen
from .stages import BlockUnit, bits_in
from .text import SvFile, SvModule, comment

_RULES = ("ACCEPT_OPEN", "ACCEPT_SAME_VALUE", "MX_1_1")
_OPEN, _SAME_VALUE, _MX_1_1 = (f"{name} != 0" for name in _RULES)
# For each statistic: how it bounds an element x, and what it is compared with.
_BOUNDS = {"amax": ("rq_abs(x)", "<=", "{}"), "minimum": ("rq_rank(x)", ">=", "rq_rank({})")}
_BOUNDS["maximum"] = "rq_rank(x)", "<=", "rq_rank({})"


class Result(NamedTuple):
    """A result's port. A `kind` of None is for bits that are no float and no code."""

    name: str
    bits: int
    lanes: int
    kind: Format | DType | None


class _ModuleWithRules(SvModule):
    def text(self) -> str:
        listed = ",\n".join(f"  parameter int {name} = 0" for name in _RULES)
        return super().text().replace(f"module {self.name} (", f"module {self.name} #(\n{listed}\n) (")


def _value(design: SvFile, result: Result, word: str) -> str:
    """One lane of a result as a float32."""
    if isinstance(result.kind, Format):
        return decode(design, result.name, result.kind, word).text
    assert result.kind is not None
    return widen(word, result.kind).text


def _add_same_value(checks: SvModule, result: Result, expected: str) -> str:
    """A word with a bit for each lane: whether its two patterns stand for the same value."""
    name, design = result.name, checks.design
    module = design.module(f"rq_same_{name}", f"Whether two {name} are equal, both zero or both NaN.")
    for side in ("actual", "expected"):
        module.wire(side, 32, _value(design, result, module.input(side, result.bits)))
    zeros, nans = "rq_is_zero(actual | expected)", "rq_is_nan(actual) && rq_is_nan(expected)"
    module.output("same", 1, f"actual == expected || {zeros} || ({nans})")
    checks.signals |= {"actual": f"o_{name}", "expected": expected}
    checks.instantiate(module, f"Which {name} have the model's value.", result.lanes, f"_{name}")
    return checks.signals["same"]


def _add_check(checks: SvModule, result: Result, expected: str, excuses: Sequence[str], about: str) -> None:
    """The output NAME_ok. A lane passes with the expected bits, or where one of `excuses` holds."""
    name = result.name

    def lane(word: str, bits: int = result.bits) -> str:
        return checks.design.lane(word, f"{name}_lane", bits, result.lanes)

    ways = [f"{lane(f'o_{name}')} == {lane(expected)}", *excuses]
    if result.kind is not None:
        ways.append(f"({_SAME_VALUE} && {lane(_add_same_value(checks, result, expected), 1)})")
    checks.outputs[f"{name}_ok"] = result.lanes
    loop = f"for (genvar {name}_lane = 0; {name}_lane < {result.lanes}; {name}_lane++) begin : g_{name}"
    checks.add(f"{loop}\n  assign {name}_ok[{name}_lane] =\n    " + " ||\n    ".join(ways) + ";\nend", about)


def _add_block(checks: SvModule, unit: BlockUnit) -> None:
    """The model's statistics, and the wires `finite`, `zero` and `bounded` about the block."""
    modules = checks.design.modules
    if unit.recipe.transform:
        checks.instantiate(modules["rq_transform"], "The block after the transform [3.18].")
        checks.signals["input"] = checks.signals["transformed"]
    checks.instantiate(modules["rq_statistics"], "The block's statistics [3.2].")
    lane = checks.design.module("rq_bounds", "One element beside its block's statistics.")
    lane.wire("x", 32, widen(lane.input("input", bits_in(unit.dtype)), unit.dtype).text)
    lane.output("finite_lanes", 1, "rq_is_finite(x)")
    lane.output("zero_lanes", 1, "rq_is_zero(x)")
    names = [name for name in _BOUNDS if f"o_{name}" in modules["rq_statistics"].outputs]
    for name in names:
        element, relation, bound = _BOUNDS[name]
        bound = bound.format(lane.input(name, 32))
        lane.output(f"within_{name}", 1, f"{element} {relation} {bound}")
        lane.output(f"at_{name}", 1, f"{element} == {bound}")
    checks.instantiate(lane, "Each element beside them.", unit.lanes)
    checks.wire("finite", 1, "&finite_lanes")
    checks.wire("zero", 1, "&zero_lanes")
    about = (
        "Each statistic bounds every element, and is that of one. This always holds. A solver that is handed "
        "these inequalities need not match the model's tree of comparisons with the unit's."
    )
    checks.wire("bounded", 1, " && ".join(f"(&within_{name}) && (|at_{name})" for name in names), about)


def _add_own(checks: SvModule, result: Result) -> None:
    """Give the lanes the unit's own scale or zero point, but for where it may differ from the model's."""
    entry, own = result.name.removesuffix("s"), f"o_{result.name}"
    may_differ = f"({_OPEN} && zero) || ({_SAME_VALUE} && rq_is_zero({_value(checks.design, result, own)}))"
    about = f"The lanes get the unit's own {entry.replace('_', ' ')}, unless it may differ from the model's."
    checks.signals[entry] = checks.wire(f"own_{entry}", result.bits, f"{may_differ} ? {entry} : {own}", about)


def _add_zero_block(checks: SvModule, unit: BlockUnit, scales: Result) -> str:
    """Whether the unit's scale is one that a block of zeros may have (§3.4)."""
    design, bits = checks.design, bits_in(unit.dtype)
    first = design.lane("code", "0", unit.recipe.element.bits, unit.lanes)
    checks.signals |= {"code": first, "scale": "o_scales", "zero_point": "zero_point"}
    module = value_module(design, unit, unit.dtype, "tensor_amax" in checks.signals)
    checks.instantiate(module, "What a code of the model decodes to under the unit's scale [3.9].")
    checks.wire("S", 32, _value(design, scales, "o_scales"))
    usable = f"rq_is_finite(S) && (!S[31] || rq_is_zero(S)) && {bits}'(value << 1) == {bits}'d0"
    about = "A block of zeros may have any finite scale that is not negative, and decodes it to zero [3.4]."
    return checks.wire("keeps_zero", 1, f"zero && {usable}", about)


def _add_quantizer(checks: SvModule, unit: BlockUnit, results: Mapping[str, Result]) -> None:
    modules, shared = checks.design.modules, [each for name, each in results.items() if name != "codes"]
    del modules["rq_model"]
    checks.instantiate(modules["rq_scale"], "The model's scale [3.10, steps 2 to 5].")
    for result in shared:
        _add_own(checks, result)
    checks.instantiate(modules["rq_lane"], "The model's code for each element under it.", unit.lanes)
    not_finite = f"({_OPEN} && !finite)"
    _add_check(checks, results["codes"], "code", [not_finite], "Each lane's check.")
    keeps_zero = _add_zero_block(checks, unit, results["scales"])
    open_scale = f"({_OPEN} && ({keeps_zero} || (!finite && !({_MX_1_1}))))"
    for result in shared:
        excuses = ["!bounded", open_scale if result.name == "scales" else not_finite]
        _add_check(checks, result, result.name.removesuffix("s"), excuses, "The block's check.")


def _add_comparison(checks: SvModule, results: Mapping[str, Result], excuses: Mapping[str, str]) -> None:
    checks.signals["input"] = "i_input"  # as it was before any transform
    checks.instantiate(checks.design.modules["rq_model"], "The model's results.", suffix="_expected")
    for name, result in results.items():
        excuse = [excuses[name]] if name in excuses else []
        _add_check(checks, result, f"{name}_expected", excuse, "Each lane's check.")


def _checks_module(design: SvFile, results: Mapping[str, Result], unit: BlockUnit | None) -> SvModule:
    about = "One vector's operands, a unit's results for it, and a bit for each check that these pass."
    checks, model = _ModuleWithRules(design, "rq_checks", about), design.modules["rq_model"]
    for port, width in model.inputs.items():
        checks.input(port.removeprefix("i_"), width)
    checks.inputs |= model.outputs
    if unit is None:  # where a dot product is special, any sum passes (§7.11)
        _add_comparison(checks, results, {"sum": "special_expected"} if "special" in results else {})
        return checks
    _add_block(checks, unit)
    if "scales" in results:
        _add_quantizer(checks, unit, results)
    else:
        _add_comparison(checks, results, {"values": f"({_OPEN} && !finite && !({_MX_1_1}))"})
    return checks


def assumption_lines(conditions: Sequence[str], lanes: int) -> str:
    """Statements that set `holds`, which has a bit for each of `lanes`. A condition may use `lane`."""
    every = "".join(f" &&\n      (|(\n        {text}\n      ))" for text in conditions)
    loop = f"  for (genvar lane = 0; lane < {lanes}; lane++) begin : g_holds\n"
    return f"{loop}    assign holds[lane] = 1'b1{every};\n  end\n"


def _timed_module(checks: SvModule, results: Sequence[Result], domain: Sequence[str], lanes: int) -> str:
    operands = {port: width for port, width in checks.inputs.items() if port.startswith("i_")}
    fields = {
        "ports": "".join(f"  input  wire [{bits - 1}:0] {port},\n" for port, bits in checks.inputs.items()),
        "last_lane": lanes - 1,
        "domain": assumption_lines(domain, lanes),
        "width": sum(operands.values()),
        "operands": ", ".join(operands),
        "earlier": ", ".join(f"earlier_{port}" for port in operands),
        "wires": "".join(f"  wire [{bits - 1}:0] earlier_{port};\n" for port, bits in operands.items())
        + "".join(f"  wire [{bits - 1}:0] {port};\n" for port, bits in checks.outputs.items()),
        "links": ",\n    ".join(
            f".{port}({'earlier_' * (port in operands)}{port})" for port in checks.inputs | checks.outputs
        ),
        "assertions": "".join(
            f"  for (genvar lane = 0; lane < {each.lanes}; lane++) begin : g_{each.name}\n"
            f'    `RQ_CHECK({each.name}_ok[lane], "{each.name}", o_{each.name}[{each.bits} * '
            f"{f'({each.lanes - 1} - lane)' if checks.design.reverse_lanes else 'lane'} +: {each.bits}], "
            f"{int(each.name != 'sum')})\n  end\n"
            for each in results
        ),
    }
    template = resources.files(__package__).joinpath("checker.sv").read_text(encoding="utf-8")
    return Template(template.replace("$", "$$").replace("@{", "${")).substitute(fields)


def checker_text(
    design: SvFile,
    results: Sequence[Result],
    unit: BlockUnit | None,
    domain: Sequence[str],
    lanes: int,
    title: str,
) -> str:
    """checker.sv, from the design of a model with these results, which it uses up.

    unit: that of a model which quantizes a block. domain: what the reference asks of the operands, as
    conditions for `assumption_lines`.
    """
    design.modules["rq_checks"] = checks = _checks_module(design, {each.name: each for each in results}, unit)
    # With other names than model.sv's, the two files can be read together, and each alone.
    text = re.sub(r"\brq_(?!checks\b)", "rqc_", design.text(""))
    notes = comment("Written by `refquant vectors --sv-model`. Instantiate or bind rq_checker, at the end.")
    return f"{title}{notes}{text}\n{_timed_module(checks, results, domain, lanes)}"

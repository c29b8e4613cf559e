"""The way from a stored code back to its value, in words (§1.6, §3.9)."""

import numpy as np

from ..floats import FLOAT32, Array
from ..formats import Cast, Format
from ..recipes.expressions import names_in, parse, unparse
from ..reference.blocks import evaluate
from ..reference.casts import decode
from ..reference.trace import Trace
from .blocks import operations_of, stored_text
from .casts import Line, code_text, with_bits
from .narration import Section, as_lines


def _code(code: Array, fmt: Format, name: str) -> list[Line]:
    clause = "§1.9" if fmt.table else "§1.6"
    return [Line("", "code", code_text(code[0], fmt)), Line(clause, name, with_bits(decode(code, fmt)))]


def _block(run: Trace) -> list[Line]:
    recipe, fmt = run.scheme, run.scheme.narrow_scale
    found = [
        Line("", "scale", stored_text(run["scale"].ravel(), fmt)),
        Line("§1.6" if fmt else "", "S", with_bits(run["S"].ravel())),
    ]
    if recipe.zero_point:
        stored = stored_text(run["zero_point"].ravel(), None if recipe.zero_point_format else recipe.element)
        found += [Line("", "zero point", stored), Line("§3.15", "z", with_bits(run["z"].ravel()))]
    used = sorted(names_in(recipe.decode) & {"g", "A"})
    return found + [Line("§3.11", name, with_bits(np.ravel(run.steps.symbols[name]))) for name in used]


def _element(run: Trace, lane: int) -> list[Line]:
    recipe, code, value = run.scheme, run["codes"][:, lane], run["values"][:, lane]
    known = run.steps.symbols | run.known(recipe.decode) | {"S": run["S"], "q": decode(code, recipe.element)}
    found = _code(code, recipe.element, "q")
    for call in operations_of(parse(recipe.decode)):
        with np.errstate(all="ignore"):
            result = np.ravel(evaluate(call, known, FLOAT32))
        # The bits of a NaN on the way are the processor's choice.
        found.append(
            Line("§3.9", "", f"{unparse(call)} = {'nan' if np.isnan(result[0]) else with_bits(result)}")
        )
    return [*found, Line("§3.9", "value", f"{with_bits(value)}, as {value.dtype.name}")]


def explain_decoding(heading: str, run: Trace, lane: int) -> list[str]:
    """The lines that explain one lane of a trace that starts from the codes of one vector."""
    sections: list[Section]
    if isinstance(run.scheme, Cast):
        sections = [(f"Lane {lane}", _code(run["codes"][:, lane], run.scheme.format, "decodes to"))]
    else:
        sections = [("Block", _block(run)), (f"Lane {lane}", _element(run, lane))]
    return as_lines(heading, sections)

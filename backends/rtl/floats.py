"""A recipe's expressions as calls of float32 functions (§3.1).

Each value carries a bound on its significant bits. Multipliers and dividers are only that wide, and a power
of two needs neither, which is what lets a SAT solver finish.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from refquant.floats import FLOAT32, FLOAT_TYPES, DType
from refquant.recipes.expressions import Call, Symbol, Tree, symbols
from refquant.reference.blocks import evaluate

from .text import SHARED, SvFile, number

FULL = 24


class SvFloat(NamedTuple):
    """A float32 in SystemVerilog. If it is finite, its ones lie within `precision` bits of each other."""

    text: str
    precision: int = FULL


def float_bits(value: Any, dtype: DType = FLOAT32) -> int:
    """The pattern of a number as a float32 or a float64."""
    return int(np.array(value, dtype).view(f"u{dtype.itemsize}"))


def precision_of(values: Any) -> int:
    """The most significant bits that any of these float32 numbers has."""
    numerators = (abs(u.as_integer_ratio()[0]) for u in np.ravel(values).tolist() if u and np.isfinite(u))
    return max(((n // (n & -n)).bit_length() for n in numerators), default=1)


def constant(value: Any) -> SvFloat:
    """The float32 nearest to a number."""
    return SvFloat(number(float_bits(value), 32), precision_of(np.float32(value)))


def widen(word: str, dtype: DType) -> SvFloat:
    """A float32, bfloat16 or float16 as a float32."""
    return SvFloat(
        word if dtype == FLOAT32 else f"rq_from_{dtype.name}({word})", FLOAT_TYPES[dtype.name][0] + 1
    )


def narrow(word: str, dtype: DType) -> str:
    """A float32 as a result of type `dtype` (§3.9)."""
    return f"rq_to_{dtype.name}({word})"


_UNPACK = """\
logic [11:0] eu, ev, exponent;
logic [23:0] su, sv;
logic [25:0] significand;
{eu, su} = rq_unpack(u[30:0]);
{ev, sv} = rq_unpack(v[30:0]);"""


def multiply(design: SvFile, u: SvFloat, v: SvFloat) -> SvFloat:
    u, v = (u, v) if u.precision >= v.precision else (v, u)
    if v.precision == 1:
        return SvFloat(f"rq_mul_power({u.text}, {v.text})", u.precision)
    name, total = f"rq_mul_{u.precision}x{v.precision}", u.precision + v.precision
    design.define(
        name,
        f"u * v, where u has at most {u.precision} significant bits and v at most {v.precision} [3.1].",
        32,
        {"u": 32, "v": 32},
        SHARED,
        "logic [47:0] product;",
        _UNPACK,
        f"product = ({{24'd0, su >> {FULL - u.precision}}} * {{24'd0, sv >> {FULL - v.precision}}})"
        f" << {2 * FULL - total};",
        "exponent = eu + ev - (product[47] ? 12'd126 : 12'd127);",
        "product = product[47] ? product : product << 1;",
        "significand = {product[47:23], product[22:0] != 23'd0};",
        f"{name} = rq_product(u, v, rq_round(u[31] ^ v[31], exponent, significand));",
    )
    return SvFloat(f"{name}({u.text}, {v.text})", min(total, FULL))


def _square(design: SvFile, u: SvFloat) -> SvFloat:
    """It has a function, so that u is written once however deeply squares nest."""
    name, product = f"rq_square_{u.precision}", multiply(design, *[u._replace(text="u")] * 2)
    about = f"u * u, where u has at most {u.precision} significant bits [3.10]."
    design.define(name, about, 32, {"u": 32}, f"{name} = {product.text};")
    return SvFloat(f"{name}({u.text})", product.precision)


def divide(design: SvFile, u: SvFloat, v: SvFloat) -> SvFloat:
    if (bits := v.precision) == 1:
        return SvFloat(f"rq_div_power({u.text}, {v.text})", u.precision)
    name, head = f"rq_div_{bits}", f"rest[24:{FULL - bits}]"
    design.define(
        name,
        f"u / v by long division, where v has at most {bits} significant bits [3.1].",
        32,
        {"u": 32, "v": 32},
        SHARED,
        f"integer i;\nlogic borrow;\nlogic [{bits}:0] difference;",
        "logic [24:0] rest;\nlogic [25:0] quotient;",
        _UNPACK,
        "rest = {1'b0, su};",
        "quotient = 26'd0;",
        "for (i = 0; i < 26; i = i + 1) begin",
        f"  {{borrow, difference}} = {{1'b0, {head}}} - {{2'd0, {bits}'(sv >> {FULL - bits})}};",
        "  quotient = {quotient[24:0], !borrow};",
        f"  {head} = borrow ? {head} : difference;",
        "  rest = rest << 1;",
        "end",
        "exponent = eu - ev + (quotient[25] ? 12'd127 : 12'd126);",
        "significand = (quotient[25] ? quotient : quotient << 1) | {25'd0, rest != 25'd0};",
        f"{name} = rq_quotient(u, v, rq_round(u[31] ^ v[31], exponent, significand));",
    )
    return SvFloat(f"{name}({u.text}, {v.text})")


def expression(
    design: SvFile, tree: Tree, symbol: Callable[[str], SvFloat], constants: Mapping[str, Any], dtype: DType
) -> SvFloat:
    """The value of a tree. `symbol` gives those that are not `constants`. `dtype` is the input's, for w."""
    if symbols(tree) <= constants.keys():
        with np.errstate(all="ignore"):
            return constant(evaluate(tree, dict(constants), dtype))
    if isinstance(tree, Symbol):
        return symbol(tree.name)
    assert isinstance(tree, Call)
    arguments = [expression(design, argument, symbol, constants, dtype) for argument in tree.arguments]
    u, v = arguments[0], arguments[-1]
    match tree.function:
        case "*":
            return multiply(design, u, v)
        case "square":
            return _square(design, u)
        case "/":
            return divide(design, u, v)
        case "+" | "-":
            return SvFloat(f"rq_{'add' if tree.function == '+' else 'sub'}({u.text}, {v.text})")
        case "w":
            rounded = u if dtype == FLOAT32 else widen(narrow(u.text, dtype), dtype)
            return SvFloat(rounded.text, min(u.precision, rounded.precision))
        case _:  # the rest choose among their arguments
            listed = ", ".join(argument.text for argument in arguments)
            return SvFloat(f"rq_{tree.function}({listed})", max(u.precision, v.precision))

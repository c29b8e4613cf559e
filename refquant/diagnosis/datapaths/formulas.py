"""Formulas over int64 and float64 arrays: reading, working out and writing them."""

import ast
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ...floats import FLOAT16, FLOAT32, Array

# A number, a name, or an operator or a function followed by its arguments.
Formula: TypeAlias = int | float | str | tuple[Any, ...]

_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
OPERATORS = tuple(sign for sign in _SIGNS.values() if sign not in COMPARISONS)


def whole(x: Any) -> Array:
    """As int64. A fraction is cut off."""
    return np.asarray(x).astype(np.int64, copy=False)


def _on_integers(function: Callable[[Array, Array], Array]) -> Callable[[Any, Any], Array]:
    return lambda u, v: function(whole(u), whole(v))


def _test(function: Callable[[Array, Array], Array]) -> Callable[[Any, Any], Array]:
    return lambda u, v: whole(function(u, v))


def _half_to_odd(x: Array) -> Array:
    near = np.asarray(x, FLOAT16)
    odd: Array = whole(near.view(np.uint16)) - (near > x) | (near != x)
    return odd


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.mod},
    "**": lambda u, v: np.power(np.asarray(u, np.float64), v),
    "<<": _on_integers(np.left_shift),
    ">>": _on_integers(np.right_shift),
    "&": _on_integers(np.bitwise_and),
    "|": _on_integers(np.bitwise_or),
    **{"<": _test(np.less), "<=": _test(np.less_equal), "==": _test(np.equal), "!=": _test(np.not_equal)},
    **{">": _test(np.greater), ">=": _test(np.greater_equal)},
    **{"min": np.minimum, "max": np.maximum, "where": np.where, "abs": np.abs},
    **{"rint": np.rint, "floor": np.floor, "ceil": np.ceil},
    "ldexp": lambda u, v: np.ldexp(np.asarray(u, np.float64), whole(v).clip(-4000, 4000).astype(np.int32)),
    "floor_log2": lambda x: np.where(x == 0, -200, whole(np.frexp(x)[1]) - 1),
    "int32": lambda x: whole(whole(x).astype(np.int32)),
    "bits_of": lambda x: whole(np.asarray(x, FLOAT32).view(np.uint32)),
    "half_bits": lambda x: whole(np.asarray(x, FLOAT16).view(np.uint16)),
    "half_bits_to_odd": _half_to_odd,
    "as_float": lambda x: whole(x).astype(np.uint32).view(FLOAT32).astype(np.float64),
    "as_half": lambda x: whole(x).astype(np.uint16).view(FLOAT16).astype(np.float64),
}


def _read(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Name(name):
            return name
        case ast.BinOp(left, op, right):
            return _SIGNS[type(op)], _read(left), _read(right)
        case ast.Compare(left, [test], [right]):
            return _SIGNS[type(test)], _read(left), _read(right)
        case ast.Call(ast.Name(name), arguments):
            return name, *map(_read, arguments)
    raise ValueError(f"not a formula: {ast.unparse(node)}")


def read(text: str) -> Formula:
    return _read(ast.parse(text.strip(), mode="eval").body)


@cache
def names_in(formula: Formula) -> frozenset[str]:
    if isinstance(formula, tuple):
        return frozenset[str]().union(*map(names_in, formula[1:]))
    return frozenset([formula] if isinstance(formula, str) else [])


def work_out(formula: Formula, known: Mapping[str, Any]) -> Any:
    """`known` has the value of each name, and the functions that depend on a format."""
    if isinstance(formula, tuple):
        function = _FUNCTIONS.get(formula[0]) or known[formula[0]]
        return function(*[work_out(argument, known) for argument in formula[1:]])
    return known[formula] if isinstance(formula, str) else formula


def _number(value: float, is_mask: bool) -> str:
    if isinstance(value, int):
        return f"0x{value:X}" if value > (9 if is_mask else 999) else str(value)
    return f"{value:.9g}"


def written(formula: Formula, numbers: Mapping[str, Any], parent: str = "") -> str:
    """With every bracket, and with the value of each name or sum that `numbers` settle."""
    is_sum = isinstance(formula, tuple) and formula[0] in ("+", "-") and parent not in ("", "+", "-")
    if names_in(formula) <= numbers.keys() and (is_sum or not isinstance(formula, tuple)):
        return _number(np.asarray(work_out(formula, numbers)).item(), parent in ("&", "|"))
    if not isinstance(formula, tuple):
        return str(formula)
    op, *arguments = formula
    if op.isidentifier():
        return f"{op}({', '.join(written(argument, numbers, 'call') for argument in arguments)})"
    left, right = (written(argument, numbers, op) for argument in arguments)
    if op in ("+", "-") and left[0] == "(" and arguments[0][0] in ("+", "-"):
        left = left[1:-1]
    return f"{left} {op} {right}" if parent in ("", "call") else f"({left} {op} {right})"

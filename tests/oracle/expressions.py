"""The expressions of §3.10, read by recursive descent and evaluated on the bits of float32 numbers."""

import re
from fractions import Fraction
from functools import cache

from .ieee import (
    FLT_MAX,
    INFINITY,
    NAN,
    ONE,
    SIGN,
    add,
    below,
    convert,
    divide,
    from_fraction,
    is_nan,
    is_zero,
    multiply,
    power_of_two,
    rank,
    subtract,
)

HEXADECIMAL = r"0x([0-9a-fA-F]*)\.?([0-9a-fA-F]*)p([-+]?\d+)"
TOKEN = re.compile(rf"{HEXADECIMAL}|[\d.]+(?:e[-+]?\d+)?|\w+|\S")
NAMED = {"inf": INFINITY, "FLT_MAX": FLT_MAX}
OPERATIONS = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "/": divide,
    "min": lambda u, v: NAN if is_nan(u) or is_nan(v) else min(u, v, key=rank),
    "max": lambda u, v: NAN if is_nan(u) or is_nan(v) else max(u, v, key=rank),
    "nonzero": lambda u, v: v if is_zero(u) else u,
    "flush": lambda u, v: 0 if below(u & ~SIGN, v) else u,
    "abs": lambda u: u & ~SIGN,
    "square": lambda u: multiply(u, u),
}


@cache
def parse(text):
    """A tree: a constant's bits, a symbol's name, or a tuple of an operation and its operands."""
    tokens = ["", *reversed([match[0] for match in TOKEN.finditer(text)])]
    tree = _sum(tokens)
    if tokens != [""]:
        raise ValueError(f"cannot read {text!r}")
    return tree


def evaluate(tree, symbols, dtype="float32"):
    """`symbols` maps names to bits, and `dtype` is the input's type."""
    if isinstance(tree, int):
        return tree
    if isinstance(tree, str):
        return symbols[tree]
    operands = [evaluate(operand, symbols, dtype) for operand in tree[1:]]
    return to_input_type(*operands, dtype) if tree[0] == "w" else OPERATIONS[tree[0]](*operands)


def to_input_type(word, dtype):
    """The function w."""
    return convert(convert(word, "float32", dtype), dtype, "float32")


def _sum(tokens):
    tree = _product(tokens)
    while tokens[-1] in ("+", "-"):
        tree = (tokens.pop(), tree, _product(tokens))
    return tree


def _product(tokens):
    tree = _factor(tokens)
    while tokens[-1] in ("*", "/"):
        tree = (tokens.pop(), tree, _factor(tokens))
    return tree


def _factor(tokens):
    token = tokens.pop()
    if token == "-":
        return ("*", ONE | SIGN, _factor(tokens))
    if token == "(":
        (tree,) = _operands(tokens)
        return tree
    if tokens[-1] == "(":
        tokens.pop()
        return (token, *_operands(tokens))
    if match := re.fullmatch(HEXADECIMAL, token):
        whole, fraction, exponent = match.groups()
        return from_fraction(int(whole + fraction, 16) * power_of_two(int(exponent) - 4 * len(fraction)))
    return NAMED.get(token, token) if token[0].isalpha() else from_fraction(Fraction(token))


def _operands(tokens):
    trees = [_sum(tokens)]
    while (token := tokens.pop()) == ",":
        trees.append(_sum(tokens))
    if token != ")":
        raise ValueError(f"expected a closing bracket, not {token!r}")
    return trees

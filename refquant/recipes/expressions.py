"""The expression grammar of §3.10, parsed into trees. No text of a recipe is ever executed.

sum     = product (("+" | "-") product)*
product = factor (("*" | "/") factor)*
factor  = number | name | "-" factor | function "(" sum ("," sum)* ")" | "(" sum ")"
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from ..errors import InvalidValueError, show, unknown_name
from ..floats import FLT_MAX, round_exact

MAX_TOKENS = 120

FUNCTIONS = {"min": 2, "max": 2, "nonzero": 2, "w": 1, "exact": 1, "abs": 1, "square": 1, "flush": 2}
_CONSTANTS = {"inf": math.inf, "FLT_MAX": FLT_MAX}
_HEX = r"0[xX][0-9a-fA-F]{1,16}(?:\.[0-9a-fA-F]{0,16})?[pP][-+]?\d{1,3}"
_DECIMAL = r"(?:\d{1,60}(?:\.\d{0,160})?|\.\d{1,160})(?:[eE][-+]?\d{1,3})?"
_TOKEN = re.compile(rf"{_HEX}|{_DECIMAL}|[A-Za-z_]\w*|\S", re.ASCII)


@dataclass(frozen=True)
class Constant:
    """A number that is exact in float32."""

    value: float


@dataclass(frozen=True)
class Symbol:
    name: str


@dataclass(frozen=True)
class Call:
    """`+`, `-`, `*`, `/` or one of FUNCTIONS."""

    function: str
    arguments: tuple["Tree", ...]


Tree: TypeAlias = Constant | Symbol | Call


def _number(token: str) -> Constant:
    if re.fullmatch(_HEX, token):
        digits, power = token[2:].lower().split("p")
        whole, _, part = digits.partition(".")
        exact = int(whole + part, 16) * Fraction(2) ** (int(power) - 4 * len(part))
    else:
        exact = Fraction(token)
    value = round_exact(exact)
    if value == math.inf or (exact and not value):
        raise InvalidValueError(f"{token} is outside the range of float32")
    return Constant(value)


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]
        if len(self.tokens) > MAX_TOKENS:
            raise InvalidValueError(f"it is longer than {MAX_TOKENS} tokens")

    def take(self, *wanted: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in wanted else None

    def unexpected(self, wanted: str) -> InvalidValueError:
        found = show(self.tokens[-1]) if self.tokens else "the end"
        return InvalidValueError(f"expected {wanted} but found {found}")

    def sum(self) -> Tree:
        tree = self.product()
        while operator := self.take("+", "-"):
            tree = Call(operator, (tree, self.product()))
        return tree

    def product(self) -> Tree:
        tree = self.factor()
        while operator := self.take("*", "/"):
            tree = Call(operator, (tree, self.factor()))
        return tree

    def closed(self, count: int) -> tuple[Tree, ...]:
        trees = []
        for end in "," * (count - 1) + ")":
            trees.append(self.sum())
            if not self.take(end):
                raise self.unexpected(f"an operator or '{end}'")
        return tuple(trees)

    def factor(self) -> Tree:
        if self.take("("):
            return self.closed(1)[0]
        if self.take("-"):
            inner = self.factor()
            return (
                Constant(-inner.value)
                if isinstance(inner, Constant) and inner.value
                else Call("*", (Constant(-1.0), inner))
            )
        token = self.tokens[-1] if self.tokens else ""
        if re.fullmatch(f"{_HEX}|{_DECIMAL}", token, re.ASCII):
            return _number(self.tokens.pop())
        if not token.isidentifier():
            raise self.unexpected("a number, a name or '('")
        self.tokens.pop()
        if self.take("("):
            if token not in FUNCTIONS:
                raise unknown_name("function", token, FUNCTIONS)
            return Call(token, self.closed(FUNCTIONS[token]))
        return Constant(_CONSTANTS[token]) if token in _CONSTANTS else Symbol(token)


@lru_cache(maxsize=1024)
def parse(text: str) -> Tree:
    """The tree of an expression."""
    parser = _Parser(text)
    tree = parser.sum()
    if parser.tokens:
        raise parser.unexpected("an operator")
    return tree


def walk(tree: Tree) -> Iterator[Tree]:
    """Every node of a tree, the root first."""
    yield tree
    if isinstance(tree, Call):
        for argument in tree.arguments:
            yield from walk(argument)


def symbols(tree: Tree) -> set[str]:
    return {node.name for node in walk(tree) if isinstance(node, Symbol)}


def functions(tree: Tree) -> set[str]:
    return {node.function for node in walk(tree) if isinstance(node, Call)}


def chain(tree: Tree, name: str) -> list[tuple[str, Tree | None]]:
    """What happens to the symbol `name`, in order: (operator, its right operand) or ("w", None).

    The operands do not depend on that symbol, so a kernel computes them once for a block.
    """
    match tree:
        case Symbol(found) if found == name:
            return []
        case Call("w", (inner,)):
            return [*chain(inner, name), ("w", None)]
        case Call("*" | "/" | "+" | "-" as operator, (left, right)) if name not in symbols(right):
            return [*chain(left, name), (operator, right)]
        case Call("*" | "+" as operator, (left, right)) if name not in symbols(left):
            return [*chain(right, name), (operator, left)]
    raise InvalidValueError(
        f"{name} must occur once, in no divisor, no subtracted term and no function but w"
    )


@lru_cache(maxsize=1024)
def names_in(text: str) -> frozenset[str]:
    """The symbols of an expression."""
    return frozenset(symbols(parse(text)))


def _signs(tree: Tree) -> set[int]:
    """The signs that a value can have, other than zero's."""
    match tree:
        case Constant(value):
            return {int(math.copysign(1, value))} if value else set()
        case Symbol(name):
            return {-1, 1} if name in ("lo", "hi", "m", "L") else {1}
        case Call("abs" | "square", _) | Call("-", (Symbol("hi"), Symbol("lo")) | (Symbol("Q"), Symbol("L"))):
            return {1}
    u, v = _signs(tree.arguments[0]), _signs(tree.arguments[-1])
    match tree.function:
        case "*" | "/":
            return {i * j for i in u for j in v or {1}}
        case "-":
            return u | {-j for j in v}
        case "min" | "max":
            outer = 1 if tree.function == "max" else -1
            return (u & v) | ((u | v) & {outer})
    return u | v


def may_be_negative(tree: Tree) -> bool:
    """False where the form of an expression in a block's statistics rules out a value below zero, or -0."""
    return -1 in _signs(tree) or any(isinstance(node, Constant) and node.value < 0 for node in walk(tree))


def exact_divisor(tree: Tree) -> Tree | None:
    """D, if the tree is exact(a / D)."""
    match tree:
        case Call("exact", (Call("/", (Symbol("a"), Constant() | Symbol("Q" | "P") as divisor)),)):
            return divisor
    return None


def unparse(tree: Tree) -> str:
    """Text that parses to `tree`, with every inner product in brackets."""
    if isinstance(tree, Symbol):
        return tree.name
    if isinstance(tree, Constant):
        if tree.value < 0:
            return f"-{unparse(Constant(-tree.value))}"
        named = [name for name, value in _CONSTANTS.items() if value == tree.value]
        if tree.value < 1 and math.frexp(tree.value)[0] == 0.5:
            return f"0x1p{math.frexp(tree.value)[1] - 1}"
        return named[0] if named else f"{tree.value:.9g}"
    if tree.function in FUNCTIONS:
        return f"{tree.function}({', '.join(map(unparse, tree.arguments))})"
    bare = [not isinstance(part, Call) or part.function in FUNCTIONS for part in tree.arguments]
    parts = [
        unparse(part) if plain else f"({unparse(part)})"
        for part, plain in zip(tree.arguments, bare, strict=True)
    ]
    return f" {tree.function} ".join(parts)

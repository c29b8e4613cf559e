"""The syntax tree that Yosys's own reader prints, and the range of values that an expression in it has.

A range follows from the widths of variables, the bounds of loops and the values of parameters.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ..errors import InvalidValueError

TEXT_DUMP = re.compile(r"^-- Verilog code after preprocessor --\n(.*?)-- END OF DUMP --\n", re.M | re.S)
TREE_DUMP = re.compile(r"^Dumping AST before simplification:\n(.*?)^--- END OF AST DUMP ---\n", re.M | re.S)

_LINE = re.compile(r"^( *)(?:AST_(\w+) <(.*?:\d+)[^:>]*>(?: str='\\?(.*?)'(?!\S))?|ATTR )(.*)", re.MULTILINE)
_HEADER = re.compile(r"^module [^\\]*\\([^\\\s]+).*\n+((?: +parameter .*\n)*)", re.MULTILINE)
_PARAMETER = re.compile(r"parameter \\(\S+) (?:(\d+)'s?(?=0))?(\d+)$", re.MULTILINE)  # that is not negative
_DECLARATIONS = ("WIRE", "MEMORY", "PARAMETER", "LOCALPARAM", "TYPEDEF")
_INTEGER = 31  # the bits of an integer that is not negative


@dataclass
class SyntaxNode:
    kind: str
    place: str
    name: str
    notes: str
    children: list["SyntaxNode"] = field(default_factory=list)

    @property
    def is_signal(self) -> bool:
        return self.kind in ("WIRE", "MEMORY")

    @property
    def is_signed(self) -> bool:
        return " signed" in self.notes

    def walk(self) -> Iterator["SyntaxNode"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children


def ranges(children: list[SyntaxNode]) -> list[SyntaxNode]:
    """Those among the children of a declaration or a select, the leftmost first."""
    groups = (child.children if child.kind == "MULTIRANGE" else [child] for child in children)
    return [node for group in groups for node in group if node.kind == "RANGE"]


class IndexSpan(NamedTuple):
    """The least and the greatest value of an expression, and the bits in which it is worked out."""

    low: int
    high: int
    bits: int = _INTEGER


class NotShown(Exception):
    """Nothing is known of some value or bound."""


# For each name: a loop's or a parameter's values, or a declaration with the names that it sees.
Names: TypeAlias = Mapping[str, "IndexSpan | tuple[SyntaxNode, Names]"]


def _parse(dump: str) -> SyntaxNode:
    """A module, without its attributes."""
    stack = [(-1, SyntaxNode("", "", "", ""))]
    for indent, *parts in _LINE.findall(dump):
        while stack[-1][0] >= len(indent):
            stack.pop()
        if (node := SyntaxNode(*parts)).kind:
            stack[-1][1].children.append(node)
        stack.append((len(indent), node))
    return stack[0][1].children[0]


def declaration(name: str, names: Names) -> tuple[SyntaxNode, Names]:
    if (found := names.get(name)) is None or isinstance(found, IndexSpan):
        raise NotShown
    return found


def _exact(node: SyntaxNode, names: Names) -> int:
    low, high, _ = span(node, names)
    if low != high:
        raise NotShown
    return low


def dimensions(declared: SyntaxNode, names: Names) -> Iterator[tuple[int, int]]:
    """Their left and right bounds, in the order of a select's indices."""
    if match := re.search(r" dimensions=(\S+)", declared.notes):
        yield from ((int(left), int(right)) for left, right in re.findall(r"(-?\d+):(-?\d+)", match[1]))
        return
    parts = declared.children
    if declared.kind == "MEMORY":  # its unpacked dimensions are its last child
        parts = [parts[-1], *parts[:-1]]
    for each in ranges(parts):
        yield _exact(each.children[0], names), _exact(each.children[-1], names)
    for child in declared.children:
        if child.kind == "WIRETYPE":
            typedef, seen = declaration(child.name, names)
            yield from dimensions(typedef.children[0], seen)


def _variable(node: SyntaxNode, names: Names) -> IndexSpan:
    if isinstance(known := names.get(node.name), IndexSpan) and not node.children:
        return known
    declared, seen = declaration(node.name, names)
    sizes = [abs(left - right) + 1 for left, right in dimensions(declared, seen)]
    if declared.kind == "LOCALPARAM" and not node.children:
        low, high, bits = span(declared.children[0], seen)
        return _fitted(low, high, sizes[0] - declared.is_signed if sizes else bits)
    if declared.kind != "WIRE" or len(sizes) > 1 or any(c.kind == "WIRETYPE" for c in declared.children):
        raise NotShown
    if node.children:
        ends = [_exact(end, names) for end in ranges(node.children)[0].children]
        sizes = [max(ends) - min(ends) + 1]
    elif declared.is_signed:
        raise NotShown
    return IndexSpan(0, 2 ** max(sizes, default=1) - 1, max(sizes, default=1))


def _fitted(low: int, high: int, bits: int) -> IndexSpan:
    """Nothing is known of a value that may wrap around."""
    if low < 0 or high >> bits:
        raise NotShown
    return IndexSpan(low, high, bits)


def span(node: SyntaxNode, names: Names) -> IndexSpan:
    if node.kind == "CONSTANT" and (match := re.search(r"bits='([01]+)'", node.notes)):
        return _fitted(int(match[1], 2), int(match[1], 2), len(match[1]) - node.is_signed)
    if node.kind == "IDENTIFIER":
        return _variable(node, names)
    spans = [span(child, names) for child in node.children]
    match node.kind, spans:
        case "SELFSZ" | "TO_UNSIGNED", [a]:
            return a
        case "FCALL", [a] if node.name == "$clog2":
            return IndexSpan(max(a.low - 1, 0).bit_length(), max(a.high - 1, 0).bit_length())
        case "SHIFT_LEFT", [a, b] if b.high < a.bits:
            return _fitted(a.low << b.low, a.high << b.high, a.bits)
        case "ADD", [a, b]:
            low, high = a.low + b.low, a.high + b.high
        case "SUB", [a, b]:
            low, high = a.low - b.high, a.high - b.low
        case "MUL", [a, b]:
            low, high = a.low * b.low, a.high * b.high
        case "DIV", [a, b] if b.low:
            low, high = a.low // b.high, a.high // b.low
        case "MOD", [a, b] if b.low:
            low, high = 0, min(a.high, b.high - 1)
        case _:
            raise NotShown
    return _fitted(low, high, max(a.bits, b.bits))


def _counter(loop: SyntaxNode, names: Names) -> IndexSpan:
    """The values that a `for` loop's variable takes."""
    (counter, first), test, (stepped, step) = (part.children for part in loop.children[:3])
    if len(test) != 2 or len(step.children) != 2:
        raise NotShown
    if any(each.name != counter.name or each.children for each in (test[0], stepped, step.children[0])):
        raise NotShown
    start, limit, stride = span(first, names), span(test[1], names), _exact(step.children[1], names)
    stride = stride if stride and start.low == start.high else 1
    match loop.children[1].kind, step.kind:
        case ("LT" | "LE") as relation, "ADD":
            low, high = start.low, limit.high - (relation == "LT")
            high -= (high - low) % stride
        case ("GT" | "GE") as relation, "SUB":
            low, high = limit.low + (relation == "GT"), start.high
            low += (high - low) % stride
        case _:
            raise NotShown
    return IndexSpan(low, max(low, high))


def _scoped(module: SyntaxNode, parameters: Names) -> Iterator[tuple[SyntaxNode, Names]]:
    """Every node with the names that it sees, but for those of functions that nothing calls."""
    called = {node.name.rpartition("::")[2] for node in module.walk() if node.kind in ("FCALL", "TCALL")}
    waiting: list[tuple[SyntaxNode, Names]] = [(module, {})]
    while waiting:
        node, names = waiting.pop()
        if node.kind in ("FUNCTION", "TASK") and node.name.rpartition("::")[2] not in called:
            continue
        yield node, names
        if declared := [child for child in node.children if child.kind in _DECLARATIONS]:
            names = inner = dict(names)
            inner |= {child.name: (child, inner) for child in declared}
            inner |= parameters if node is module else {}
        if node.kind in ("FOR", "GENFOR"):
            counter, outer = node.children[0].children[0].name, names
            names = inner = {name: known for name, known in outer.items() if name != counter}
            with suppress(NotShown):  # it is then unknown, but still no signal, since loops are unrolled
                inner[counter] = _counter(node, outer)
        waiting += [(child, names) for child in reversed(node.children)]


def used_modules(log: str, headers: str) -> Iterator[list[tuple[SyntaxNode, Names]]]:
    """The nodes of each module, once for each set of parameters that it is used with.

    log: that of `read_verilog -defer -dump_ast1`. headers: `dump -n` of the elaborated design.
    """
    trees = {tree.name.removeprefix("$abstract\\"): tree for tree in map(_parse, TREE_DUMP.findall(log))}
    used = _HEADER.findall(headers)
    if not used or any(name not in trees for name, _ in used):
        raise InvalidValueError("Yosys did not print the design's syntax tree")
    for name, lines in used:
        parameters = {}
        for key, bits, digits in _PARAMETER.findall(lines):
            value = int(digits, 2 if bits else 10)
            parameters[key] = IndexSpan(value, value, int(bits) - 1 if bits else _INTEGER)
        yield list(_scoped(trees[name], parameters))

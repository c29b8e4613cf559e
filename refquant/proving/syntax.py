"""The syntax tree that Yosys's own reader prints, and the range of values that an expression in it has.

A range follows from the widths of variables, the bounds of loops and the values of parameters.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ..errors import InvalidValueError

TEXT_DUMP = re.compile(r"^-- Verilog code after preprocessor --\n(.*?)-- END OF DUMP --\n", re.M | re.S)
TREE_DUMP = re.compile(r"^Dumping AST before simplification:\n(.*?)^--- END OF AST DUMP ---\n", re.M | re.S)

_LINE = re.compile(r"^( *)(?:AST_(\w+) <(.*?:\d+)[^:>]*>(?: str='\\?(.*?)'(?!\S))?|ATTR )(.*)", re.MULTILINE)
_HEADER = re.compile(r"^module [^\\]*\\([^\\\s]+).*\n+((?: +parameter .*\n)*)", re.MULTILINE)
_PARAMETER = re.compile(r"parameter \\(\S+) (?:(\d+)'s?(?=0))?(\d+)$", re.MULTILINE)  # that is not negative
_DECLARATIONS = ("WIRE", "MEMORY", "PARAMETER", "LOCALPARAM", "TYPEDEF", "FUNCTION")
_INTEGER = 31  # the bits of an integer that is not negative
ASSIGNMENTS = ("ASSIGN", "ASSIGN_EQ", "ASSIGN_LE")


@dataclass(eq=False)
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

    @property
    def short_name(self) -> str:
        """Without its package or block."""
        return re.split(r"::|\.", self.name)[-1]

    def walk(self) -> Iterator["SyntaxNode"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += node.children


_GENVAR = SyntaxNode("GENVAR", "", "", " signed")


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


class Wraps(NotShown):
    """A value is too large for the bits in which it is worked out."""


class Binding(NamedTuple):
    """What a name stands for. seen: the names at its declaration. values: a parameter's or a counter's."""

    declared: SyntaxNode
    seen: "Names"
    values: IndexSpan | None = None
    is_counter: bool = False


Names: TypeAlias = Mapping[str, Binding]
Nodes: TypeAlias = Sequence[tuple[SyntaxNode, Names]]


def shown(show_it: Callable[..., object], *arguments: object) -> bool:
    try:
        show_it(*arguments)
    except (NotShown, RecursionError):
        return False
    return True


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
    if (found := names.get(name)) is None or found.is_counter:
        raise NotShown
    return found.declared, found.seen


def unpacked_count(declared: SyntaxNode) -> int:
    """How many unpacked dimensions it has."""
    return len(ranges(declared.children[-1:])) if declared.kind == "MEMORY" else 0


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


def _selected_bits(index: SyntaxNode, names: Names) -> int:
    """The tree has `[i +: N]` as `[SELFSZ(i) + N - 1 : SELFSZ(i) + 0]`."""
    left, right = index.children[0], index.children[-1]
    if left is right:
        return 1
    if (left.kind, right.kind) == ("SUB", "ADD") and right.children[0].kind == "SELFSZ":
        return _exact(left.children[0].children[1], names)
    return abs(_exact(left, names) - _exact(right, names)) + 1


def _variable(node: SyntaxNode, names: Names) -> IndexSpan:
    if (known := names.get(node.name)) and known.values and not node.children:
        return known.values
    declared, seen = declaration(node.name, names)
    sizes = [abs(left - right) + 1 for left, right in dimensions(declared, seen)]
    if declared.kind == "LOCALPARAM" and not node.children:
        low, high, bits = span(declared.children[0], seen)
        return _fitted(low, high, sizes[0] - declared.is_signed if sizes else bits)
    if declared.kind != "WIRE" or len(sizes) > 1 or any(c.kind == "WIRETYPE" for c in declared.children):
        raise NotShown
    if node.children:
        sizes = [_selected_bits(ranges(node.children)[0], names)]
    elif declared.is_signed:
        raise NotShown
    return IndexSpan(0, 2 ** max(sizes, default=1) - 1, max(sizes, default=1))


def _signal_bits(node: SyntaxNode, names: Names) -> int:
    if not declaration(node.name, names)[0].is_signal:
        raise NotShown
    return _variable(node, names).bits


def _fitted(low: int, high: int, bits: int) -> IndexSpan:
    """Nothing is known of a value that may wrap around."""
    if low < 0 or high >> bits:
        raise NotShown if low < 0 else Wraps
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
        case "SHIFT_LEFT" | "SHIFT_SLEFT", [a, b]:
            return _fitted(a.low << min(b.low, a.bits), a.high << min(b.high, a.bits), a.bits)
        case "POW", [a, b] if a.low:
            return _fitted(a.low ** min(b.low, a.bits), a.high ** min(b.high, a.bits), a.bits)
        case "CONCAT", _ if all(child.kind == "IDENTIFIER" for child in node.children):
            bits = sum(_signal_bits(child, names) for child in node.children)
            return IndexSpan(0, 2**bits - 1, bits)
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


def _scoped(module: SyntaxNode, parameters: Mapping[str, IndexSpan]) -> Iterator[tuple[SyntaxNode, Names]]:
    """Every node with the names that it sees, but for those of functions that nothing calls."""
    called = {node.short_name for node in module.walk() if node.kind in ("FCALL", "TCALL")}
    waiting: list[tuple[SyntaxNode, Names]] = [(module, {})]
    while waiting:
        node, names = waiting.pop()
        if node.kind in ("FUNCTION", "TASK") and node.short_name not in called:
            continue
        yield node, names
        if declared := [child for child in node.children if child.kind in _DECLARATIONS]:
            names = inner = dict(names)
            values = parameters if node is module else {}
            inner |= {child.name: Binding(child, inner, values.get(child.name)) for child in declared}
        if node.kind in ("FOR", "GENFOR"):
            counter, outer = node.children[0].children[0].name, names
            variable = outer[counter].declared if node.kind == "FOR" and counter in outer else _GENVAR
            names = inner = {**outer, counter: Binding(variable, outer, is_counter=True)}
            with suppress(NotShown):  # it is then unknown, but still no signal, since loops are unrolled
                inner[counter] = inner[counter]._replace(values=_counter(node, outer))
        waiting += [(child, names) for child in reversed(node.children)]


def used_modules(log: str, headers: str) -> Iterator[Nodes]:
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

"""Constants that Yosys's own reader gives another width, sign or value than SystemVerilog does.

The counter of a loop is one, and so is every variable of a function whose arguments are all constant.
"""

import re
from collections.abc import Iterator

from ..errors import show
from .expressions import (
    COMPARISONS,
    GROWING,
    LOWERING,
    declared_bits,
    least_bits,
    leaves,
    may_be_negative,
    may_vary,
    names_a_block,
    operands,
    operators,
    sign,
    signals,
    targets,
)
from .syntax import ASSIGNMENTS, Names, Nodes, NotShown, SyntaxNode, Wraps, dimensions, shown, span

# '1, 'x and 'z, or a number with a base but no size whose top bit is 1.
_FILLS = re.compile(r"bits='(?:([1xz])|1\S+)'\(\d+\).* unsized")
_WRITE_A_SIZE = "Yosys's reader may not extend {} as it should here; give it a size, as in {{8{{1'b1}}}}"
_OWN_WIDTH = (
    "Yosys's reader works this constant out in its own width, and not in that of what it sets or meets; "
    "put it in a localparam of the right width first"
)


def _inputs(function: SyntaxNode) -> list[SyntaxNode]:
    return [child for child in function.children if child.kind == "WIRE" and " port=" in child.notes]


class _Folding:
    """What may be a constant in a module.

    fixed: inputs of functions that some call gives a constant. run: the nodes of functions that some call
    gives nothing else, which the reader works out with an interpreter of its own.
    """

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.fixed, self.run = nodes, set[SyntaxNode](), set[SyntaxNode]()
        functions = [(node, names) for node, names in nodes if node.kind in ("FUNCTION", "TASK")]
        self.calls = [
            (call, names, function)
            for call, names in nodes
            if call.kind in ("FCALL", "TCALL")
            for function, _ in functions
            if function.short_name == call.short_name
        ]
        before = -1
        while before < (before := len(self.fixed) + len(self.run)):
            for call, names, function in self.calls:
                given = zip(call.children, _inputs(function), strict=False)
                self.fixed.update(port for argument, port in given if self.is_constant(argument, names))
                if function.kind == "FUNCTION" and self.is_constant(call, names):
                    self.run.update(function.walk())

    def is_constant(self, expression: SyntaxNode, names: Names) -> bool:
        read = signals(expression, names)
        return all(each in self.fixed or each in self.run for each in read) and not names_a_block(
            expression, names
        )

    def fills(self, node: SyntaxNode, names: Names) -> Iterator[str]:
        """'1 becomes 1'b1 as soon as the reader works out an expression that holds it."""
        for child in node.children:
            if child.kind != "CONSTANT" or not (match := _FILLS.search(child.notes)):
                continue
            if node.kind in (*ASSIGNMENTS, "ARGUMENT", "CAST_SIZE", "COND", "CONDZ", "CONDX", "ENUM_ITEM"):
                folded = node in self.run
            elif node.kind in ("FCALL", "TCALL", "PARAMETER", "LOCALPARAM", "PARASET", "DEFPARAM"):
                folded = True
            else:
                folded = self.is_constant(node.children[0] if node.kind == "TERNARY" else node, names)
            if not match[1]:
                yield "Yosys's reader extends a number with no size by its top bit; give it a size"
            elif folded:
                yield _WRITE_A_SIZE.format(f"'{match[1]}")

    def cases(self, node: SyntaxNode, names: Names) -> Iterator[str]:
        """A case on a constant gets no wildcards, and in the interpreter only the constant's own width."""
        if node.kind != "CASE" or not self.is_constant(node.children[0], names):
            return
        if any(arm.kind in ("CONDZ", "CONDX") for arm in node.children):
            yield "Yosys's reader takes casez and casex on a constant for case; use `if`"
        if node in self.run and _may_be_cut(node.children[0], names, None):
            yield _OWN_WIDTH

    def selects(self, node: SyntaxNode, names: Names) -> Iterator[str]:
        """The interpreter knows no rising ranges, and leaves a select its variable's sign."""
        if node in self.run and node.kind == "IDENTIFIER" and node.children and node.name in names:
            declared, seen, _, is_counter = names[node.name]
            if declared.kind == "WIRE" and not is_counter and not shown(_show_plain, declared, seen):
                yield (
                    f"Yosys's reader may get this select of {show(node.name)} wrong in a function that is "
                    "called with constants only; select from an unsigned variable that is declared as [N:0]"
                )

    def _settings(self) -> Iterator[tuple[SyntaxNode, Names, int | None]]:
        """Each value that sets a port, a parameter, a counter or a cast, with any known width of that."""
        scopes = dict(self.nodes)
        for node, names in self.nodes:
            if node.kind in ("PARASET", "DEFPARAM", "ARGUMENT") and node.children:
                yield node.children[-1], names, None
            elif node.kind in ("FOR", "GENFOR"):
                yield node.children[0].children[1], names, 32
            elif node.kind == "CAST_SIZE":
                size, value = node.children
                yield value, names, span(size, names).high if shown(span, size, names) else None
        for call, names, function in self.calls:
            for argument, port in zip(call.children, _inputs(function), strict=False):
                known = shown(declared_bits, port, scopes[port])
                yield argument, names, declared_bits(port, scopes[port]) if known else None

    def cut_values(self) -> Iterator[tuple[SyntaxNode, str]]:
        """A constant is worked out in its own width, and not in that of what it sets."""
        for value, names, bits in self._settings():
            if self.is_constant(value, names) and _may_be_cut(value, names, bits):
                yield value, _OWN_WIDTH


def _show_plain(declared: SyntaxNode, names: Names) -> None:
    """A left bound that is not known, as in [W-1:0], is taken to be the greater."""
    if declared.is_signed or any(child.kind == "WIRETYPE" for child in declared.children):
        raise NotShown
    if shown(list, dimensions(declared, names)):
        if any(left < right for left, right in dimensions(declared, names)):
            raise NotShown
    elif any(span(child.children[-1], names).high for child in declared.children if child.kind == "RANGE"):
        raise NotShown


def _may_be_cut(value: SyntaxNode, names: Names, bits: int | None) -> bool:
    """bits: the width of what it sets, if that is known."""
    if value.kind == "NEG" and sign(value, names):  # minus a signed number that is not negative
        value = value.children[0] if shown(span, value.children[0], names) else value
    if not operators(value) & GROWING:
        return False
    try:
        span(value, names)
    except Wraps:
        return bits is None or least_bits(value, names) < bits
    except (NotShown, RecursionError):
        return least_bits(value, names) < min(bits or 32, 32)
    return False


def _sign_matters(sides: list[SyntaxNode], names: Names) -> bool:
    """Whether an expression, or a comparison of two, may change with the sign of a counter in it."""
    others = [leaf for leaf in leaves(*sides) if not (leaf.name in names and names[leaf.name].is_counter)]
    if any(sign(leaf, names) is False for leaf in others):
        return False
    negative = [leaf for leaf in others if may_be_negative(leaf, names)]
    if len(sides) == 1 and not operators(*sides) & LOWERING:
        return any(may_vary(leaf, names) for leaf in negative)
    subtracts = operators(*sides) & {"SUB", "NEG", "BIT_NOT", "BIT_XNOR"}
    return bool(negative or (subtracts and not all(shown(span, side, names) for side in sides)))


def _counter(loop: SyntaxNode, scopes: dict[SyntaxNode, Names]) -> Iterator[str]:
    """It gets the type of its first value and its step, and nothing else can change it."""
    start, _, step, body = loop.children
    name, inside = start.children[0].name, scopes[body]
    declared, seen, *_ = inside[name]
    counter = "the counter " + show(name.rpartition("\\")[2])
    nodes = [node for node in body.walk() if node in scopes]
    called = {node.short_name for node in nodes if node.kind in ("FCALL", "TCALL")}
    functions = (each for each in scopes if each.kind in ("FUNCTION", "TASK") and each.short_name in called)
    for node in [*nodes, *(node for function in functions for node in function.walk())]:
        written = node.kind in ASSIGNMENTS and any(each.name == name for each in targets(node))
        if written and (found := scopes[node].get(name)) and found.declared is declared:
            yield f"Yosys's reader ignores a write to {counter} within its loop; use a flag"
    if loop.kind == "FOR" and not (
        shown(declared_bits, declared, seen) and declared_bits(declared, seen) == 32
    ):
        yield f"Yosys's reader does not keep the width of {counter}; declare it as an integer"
    signs = {sign(leaf, inside) for leaf in leaves(step.children[1]) if leaf.name != name}
    first = sign(start.children[1], seen)
    if first is declared.is_signed and (not first or signs <= {True}):
        return
    within = {part for node in nodes for part in operands(node)}
    within.update(part for node in nodes if node.kind in COMPARISONS for part in node.children)
    groups = [node.children for node in nodes if node.kind in COMPARISONS]
    # The reader renames a genvar that the loop declares, and gives its name to a localparam.
    aliases = {name, *(each.name for each in body.children if [c.name for c in each.children] == [name])}
    for sides in groups + [[node] for node in nodes if operands(node) and node not in within]:
        if any(leaf.name in aliases for leaf in leaves(*sides)) and _sign_matters(sides, scopes[sides[0]]):
            yield (
                f"Yosys's reader gives {counter} the sign of its first value and step, and "
                "not its own; make all three signed"
            )


def misread_constants(nodes: Nodes) -> Iterator[tuple[SyntaxNode, str]]:
    """Each with the node that has it."""
    folding, scopes = _Folding(nodes), dict(nodes)
    yield from folding.cut_values()
    for node, names in nodes:
        found = [*folding.fills(node, names), *folding.cases(node, names), *folding.selects(node, names)]
        if node.kind in ("FOR", "GENFOR"):
            found += _counter(node, scopes)
        yield from ((node, text) for text in found)


def misread_parameters(code: str) -> Iterator[str]:
    """In the design's text, since the tree has only the values that the reader gave a package's."""
    if match := re.search(r"\b(?:parameter|localparam)\s+signed\s+(\w+)\s*=", code):
        yield f"Yosys's reader ignores that the parameter {show(match[1])} is signed; give it a range"
    if re.search(r"\benum\s*{[^}]*=\s*-", code):
        yield "Yosys's reader takes an enum with no type for unsigned, and one is negative; give it a type"
    for package in re.findall(r"\bpackage\b.*?\bendpackage\b", code, re.DOTALL):
        declarations = re.sub(r"\b(function|task)\b.*?\bend\1\b", " ", package, flags=re.DOTALL)
        if match := re.search(r"(?<!\w)'[1xXzZ]\b", declarations):
            yield "in a package, " + _WRITE_A_SIZE.format(match[0])
        for name in re.findall(r"(\w+)\s*\(", declarations):
            body = re.search(rf"\bfunction\b[^;]*\b{name}\s*[(;](.*?)\bendfunction\b", package, re.DOTALL)
            if body and re.search(r"\bcase[xz]\b|(?<!\w)'1\b|\w\s*\[[^:\]]*\]", body[1]):
                yield (
                    f"Yosys's reader may get casez, '1 or a select wrong in {show(name)}, which sets a "
                    "package's parameter; set that in a module"
                )

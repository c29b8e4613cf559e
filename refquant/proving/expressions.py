"""The widths and signs in an expression, by the rules of SystemVerilog (IEEE 1800, 11.6 and 11.8)."""

import math
import re
from collections.abc import Iterator

from .syntax import Names, NotShown, SyntaxNode, declaration, dimensions, ranges, shown, span, unpacked_count

# Operators whose results have more bits in a wider context, and those that bring such bits down.
GROWING = {"ADD", "SUB", "MUL", "NEG", "BIT_NOT", "BIT_XNOR", "SHIFT_LEFT", "SHIFT_SLEFT", "POW"}
LOWERING = {"SHIFT_RIGHT", "SHIFT_SRIGHT", "DIV", "MOD"}
COMPARISONS = {"LT", "LE", "GT", "GE", "EQ", "NE", "EQX", "NEX"}


def operands(node: SyntaxNode) -> list[SyntaxNode]:
    """The children that take their width and sign from its context."""
    if node.kind.startswith("SHIFT_") or node.kind == "POW":
        return node.children[:1]
    if node.kind == "TERNARY":
        return node.children[1:]
    passes_on = node.kind in GROWING | LOWERING | {"BIT_AND", "BIT_OR", "BIT_XOR", "POS"}
    return node.children if passes_on else []


def _parts(expression: SyntaxNode) -> Iterator[SyntaxNode]:
    waiting = [expression]
    while waiting:
        yield (node := waiting.pop())
        waiting += operands(node)


def operators(*expressions: SyntaxNode) -> set[str]:
    """Those that share the context."""
    return {node.kind for each in expressions for node in _parts(each) if operands(node)}


def leaves(*expressions: SyntaxNode) -> list[SyntaxNode]:
    """The values that are extended to the context's width."""
    return [node for each in expressions for node in _parts(each) if not operands(node)]


def targets(assignment: SyntaxNode) -> Iterator[SyntaxNode]:
    """The variables that it writes, with their selects."""
    waiting = assignment.children[:1]
    while waiting:
        if (node := waiting.pop()).kind == "IDENTIFIER":
            yield node
        else:
            waiting += node.children[node.kind == "PREFIX" :]


def signals(expression: SyntaxNode, names: Names) -> Iterator[SyntaxNode]:
    """The declarations of the variables and nets that it reads."""
    for node in expression.walk():
        found = names.get(node.name.partition(".")[0]) if node.kind == "IDENTIFIER" else None
        if found and found.declared.is_signal and not found.is_counter:
            yield found.declared


def names_a_block(expression: SyntaxNode, names: Names) -> bool:
    """Whether it has a name such as `g[0].sum`, which is not looked up, and is taken for a signal's."""
    return any(
        node.kind == "PREFIX" or ("." in node.name and node.name.partition(".")[0] not in names)
        for node in expression.walk()
    )


def may_vary(expression: SyntaxNode, names: Names) -> bool:
    return any(signals(expression, names)) or names_a_block(expression, names)


def named_type(declared: SyntaxNode, names: Names) -> SyntaxNode:
    """The declaration that its type's name leads to, or itself."""
    for child in declared.children:
        if child.kind == "WIRETYPE":
            typedef, seen = declaration(child.name, names)
            return named_type(typedef.children[0], seen)
    return declared


def declared_bits(declared: SyntaxNode, names: Names) -> int:
    """The width of a vector, or of an array's word."""
    if named_type(declared, names).kind in ("STRUCT", "UNION"):
        raise NotShown
    packed = list(dimensions(declared, names))[unpacked_count(declared) :]
    return math.prod(abs(left - right) + 1 for left, right in packed)


def _is_untyped(declared: SyntaxNode) -> bool:
    """A parameter that has the type of its value."""
    is_parameter = declared.kind in ("PARAMETER", "LOCALPARAM")
    return is_parameter and len(declared.children) == 1 and not declared.is_signed


def _is_system_call(node: SyntaxNode) -> bool:
    """Such as $clog2, which gives an integer."""
    return node.kind == "FCALL" and node.name.startswith("$")


def _leaf_sign(node: SyntaxNode, names: Names) -> bool | None:
    if node.kind in ("CAST_SIZE", "SELFSZ"):
        return sign(node.children[-1], names)
    if node.kind == "TO_SIGNED" or _is_system_call(node):
        return True
    if node.kind not in ("IDENTIFIER", "FCALL", "PREFIX"):
        return node.is_signed
    if node.kind == "PREFIX" or node.name not in names:
        return None
    declared, seen, *_ = names[node.name]
    if node.kind == "FCALL":
        declared = declared.children[0] if declared.kind == "FUNCTION" else declared
    elif len(ranges(node.children)) > unpacked_count(declared):
        return False
    if _is_untyped(declared):
        return sign(declared.children[0], seen)
    return named_type(declared, seen).is_signed if shown(named_type, declared, seen) else None


def sign(expression: SyntaxNode, names: Names) -> bool | None:
    """Whether it is signed, or None if that is not known."""
    signs = {_leaf_sign(leaf, names) for leaf in leaves(expression)}
    return False if False in signs else None if None in signs else True


def may_be_negative(leaf: SyntaxNode, names: Names) -> bool:
    return sign(leaf, names) is not False and not shown(span, leaf, names)


def _leaf_bits(node: SyntaxNode, names: Names) -> int:
    if node.kind == "CONSTANT" and (match := re.search(r"bits='(\S*)'", node.notes)):
        return len(match[1])
    if _is_system_call(node):
        return 32
    if node.kind == "CAST_SIZE" and shown(span, node.children[0], names):
        return span(node.children[0], names).low
    if node.kind != "IDENTIFIER" or node.children or node.name not in names:
        return 1
    declared, seen, values, _ = names[node.name]
    if declared.kind == "GENVAR":
        return 32
    if _is_untyped(declared):
        return min(least_bits(declared.children[0], seen), values.bits + 1 if values else 32)
    return declared_bits(declared, seen) if shown(declared_bits, declared, seen) else 1


def least_bits(expression: SyntaxNode, names: Names) -> int:
    """A width that it has at least, with no context."""
    return max(_leaf_bits(leaf, names) for leaf in leaves(expression))

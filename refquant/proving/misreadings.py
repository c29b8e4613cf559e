"""Constructs that Yosys's own reader takes without a word, and gives another meaning than SystemVerilog does.

A unit could be right only in that meaning, so each is refused. Yosys 0.23 or 0.69 has each of these faults.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

from ..errors import show
from .syntax import (
    TEXT_DUMP,
    Names,
    NotShown,
    SyntaxNode,
    declaration,
    dimensions,
    ranges,
    span,
    used_modules,
)

_MEMBERS = ("STRUCT_ITEM", "STRUCT", "UNION")
_ASSIGNMENTS = ("ASSIGN", "ASSIGN_EQ", "ASSIGN_LE")


def _shown(show_it: Callable[[], object]) -> bool:
    try:
        show_it()
    except (NotShown, RecursionError):
        return False
    return True


def _signals(expression: SyntaxNode, names: Names) -> Iterator[str]:
    """The variables and nets that it reads."""
    for node in expression.walk():
        if node.kind == "IDENTIFIER":
            name = node.name.partition(".")[0]
            if _shown(partial(declaration, name, names)) and declaration(name, names)[0].is_signal:
                yield name


def _show_in_range(select: SyntaxNode, names: Names, declared: SyntaxNode, seen: Names) -> None:
    """An index into the leftmost packed or unpacked dimension of a variable needs no showing."""
    is_member, all_bounds = declared.kind in _MEMBERS, dimensions(declared, seen)
    indices = ranges(select.children)
    unpacked = len(ranges(declared.children[-1:])) if declared.kind == "MEMORY" else 0
    if (unpacked, len(indices)) == (1, 2):
        return
    if is_member and [child.kind for child in declared.children] not in ([], ["RANGE"], ["MULTIRANGE"]):
        raise NotShown
    for position, index in enumerate(indices):
        if (bounds := next(all_bounds, None)) is None:
            raise NotShown
        if is_member and (bounds[1] != 0 or declared.is_signed):  # it mistakes their places or signs
            raise NotShown
        if is_member or position not in (0, unpacked):
            for low, high, _ in (span(end, names) for end in index.children):
                if low < min(bounds) or high > max(bounds):
                    raise NotShown


def _inner_select(
    select: SyntaxNode, names: Names, members: Sequence[tuple[SyntaxNode, Names]]
) -> Iterator[str]:
    """Its index becomes a place in the whole variable, so one that is out of range finds a neighbour."""
    # The struct's type is not looked up, so the select must fit every member of that name.
    candidates = [each for each in members if select.name.endswith(f".{each[0].name}")]

    def show_all() -> None:
        for declared, seen in candidates or [declaration(select.name, names)]:
            _show_in_range(select, names, declared, seen)

    if (candidates or len(ranges(select.children)) > 1) and not _shown(show_all):
        part = "a struct's member" if candidates else "an inner dimension of an array"
        yield (
            f"Yosys's reader may take the wrong bits of {show(select.name)}: this select within {part} "
            "cannot be shown to be in range and read rightly; select from a copy in a plain vector"
        )


def _write_downward(target: SyntaxNode, names: Names) -> Iterator[str]:
    """`v[i -: N] = ...` writes nothing if it starts below bit 0, where it should write the rest."""
    for node in target.walk():
        for index in ranges(node.children):
            low = index.children[-1]
            downward = low.kind == "SUB" and any(each.kind == "SELFSZ" for each in low.walk())
            if downward and any(_signals(low, names)) and not _shown(partial(span, low, names)):
                yield (
                    f"Yosys's reader drops a write to {show(node.name)} whose `-:` reaches below bit 0, "
                    "and this one may; write it with a shift and a mask"
                )


def _first_values(block: SyntaxNode, nodes: Sequence[tuple[SyntaxNode, Names]]) -> Iterator[str]:
    """`logic a = b;` copies b once, at time 0. The reader takes it for `wire a = b;`."""
    inside = {id(node) for node in block.walk()}
    writes = [(node, names) for node, names in nodes if id(node) in inside and node.kind in _ASSIGNMENTS]
    written = {node.children[0].name for node, _ in writes}
    for node, names in writes:
        for name in _signals(node.children[1], names):
            if name not in written:
                yield (
                    f"{show(node.children[0].name)} gets only its first value from {show(name)}, and Yosys's "
                    "reader would let it follow that for ever; use `assign`"
                )


def _misreadings(nodes: Sequence[tuple[SyntaxNode, Names]]) -> Iterator[str]:
    members = [(node, names) for node, names in nodes if node.kind in _MEMBERS and node.name]
    for node, names in nodes:
        found: list[str] = []
        if node.kind == "IDENTIFIER" and node.children:
            found += _inner_select(node, names, members)
        elif node.kind == "INITIAL":
            found += _first_values(node, nodes)
        elif node.kind in _ASSIGNMENTS:
            found += _write_downward(node.children[0], names)
        yield from (f"{node.place}: {text}" for text in found)


def _arrays_of_types(log: str) -> Iterator[str]:
    """`word_t [3:0] a` may become `word_t a`. In a package the tree has lost it, so the text is searched."""
    types = set(re.findall(r"AST_TYPEDEF <.*> str='\\(?:\w+::)?(\w+)'", log))
    code = re.sub(r'"(?:\\.|[^"\n])*"|/\*.*?\*/|//[^\n]*', " ", "".join(TEXT_DUMP.findall(log)), flags=re.S)
    for name in sorted(types):
        if match := re.search(rf"\b{name}\s*\[[^;]*?\]\s*(?=[A-Za-z_])", code):
            yield f"Yosys's reader may drop the dimension of {show(match[0].strip())}; use a plain vector"


def misreading(log: str, headers: str) -> str | None:
    """The first one, in words. The arguments are those of `used_modules`, with -ppdump as well."""
    in_trees = (text for nodes in used_modules(log, headers) for text in _misreadings(nodes))
    return next((f"{text}, or --slang" for text in chain(_arrays_of_types(log), in_trees)), None)

"""Constructs that Yosys's own reader takes without a word, and gives another meaning than SystemVerilog does.

A unit could be right only in that meaning, so each is refused. Yosys 0.23 or 0.69 has each of these faults.
Those of constants are in constants.py.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from ..errors import show
from .constants import misread_constants, misread_parameters
from .expressions import (
    GROWING,
    LOWERING,
    leaves,
    may_be_negative,
    may_vary,
    named_type,
    operators,
    sign,
    signals,
    targets,
)
from .syntax import (
    ASSIGNMENTS,
    TEXT_DUMP,
    Names,
    Nodes,
    NotShown,
    SyntaxNode,
    declaration,
    dimensions,
    ranges,
    shown,
    span,
    unpacked_count,
    used_modules,
)

_MEMBERS = ("STRUCT_ITEM", "STRUCT", "UNION")
_SIZES = ("$bits", "$size", "$left", "$right", "$high", "$low")
_INDEXED_ARRAY = re.compile(r"\$mem2reg_(?:rd|wr)\$.*?(\w+)\$[^$]*:\d+\$\d+_ADDR$")


def _show_in_range(select: SyntaxNode, names: Names, declared: SyntaxNode, seen: Names) -> None:
    """An index into the leftmost packed or unpacked dimension of a variable needs no showing."""
    is_member, all_bounds = declared.kind in _MEMBERS, dimensions(declared, seen)
    indices = ranges(select.children)
    unpacked = unpacked_count(declared)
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


def _inner_select(select: SyntaxNode, names: Names, members: Nodes) -> Iterator[str]:
    """Its index becomes a place in the whole variable, so one that is out of range finds a neighbour."""
    # The struct's type is not looked up, so the select must fit every member of that name.
    candidates = [each for each in members if select.name.endswith(f".{each[0].name}")]

    def show_all() -> None:
        for declared, seen in candidates or [declaration(select.name, names)]:
            _show_in_range(select, names, declared, seen)

    if (candidates or len(ranges(select.children)) > 1) and not shown(show_all):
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
            if downward and any(signals(low, names)) and not shown(span, low, names):
                yield (
                    f"Yosys's reader drops a write to {show(node.name)} whose `-:` reaches below bit 0, "
                    "and this one may; write it with a shift and a mask"
                )


def _first_values(block: SyntaxNode, nodes: Nodes) -> Iterator[str]:
    """`logic a = b;` copies b once, at time 0. The reader takes it for `wire a = b;`."""
    inside = {id(node) for node in block.walk()}
    writes = [(node, names) for node, names in nodes if id(node) in inside and node.kind in ASSIGNMENTS]
    written = {node.children[0].name for node, _ in writes}
    for node, names in writes:
        for name in (each.name for each in signals(node.children[1], names)):
            if name not in written:
                yield (
                    f"{show(node.children[0].name)} gets only its first value from {show(name)}, and Yosys's "
                    "reader would let it follow that for ever; use `assign`"
                )


def _show_word(select: SyntaxNode, names: Names) -> None:
    declared, seen = declaration(select.name, names)
    if declared.kind != "MEMORY":
        if named_type(declared, seen).kind == "MEMORY":
            raise NotShown
        return
    unpacked, indices = unpacked_count(declared), ranges(select.children)
    bounds = list(dimensions(declared, seen))
    if len(indices) > unpacked and any(right != 0 for _, right in bounds[unpacked:]):
        raise NotShown
    for index, ends in zip(indices[:unpacked], bounds, strict=False):
        least, most = sorted(ends)
        if (unpacked, least) == (1, 0):  # the words up to a power of two are there, as x
            most = 2 ** most.bit_length() - 1
        if any(low < least or high > most for low, high, _ in (span(end, names) for end in index.children)):
            raise NotShown


def _array_indices(modules: Sequence[Nodes], indexed: str) -> Iterator[str]:
    """The reader drops the high bits of an array's index, so that one out of range finds a word."""
    for wire in indexed.splitlines():
        name = match[1] if (match := _INDEXED_ARRAY.search(wire)) else wire
        selects = [
            (node, names)
            for node, names in chain(*modules)
            if node.kind == "IDENTIFIER" and node.children and node.short_name == name
        ]
        doubtful = [node for node, names in selects if not shown(_show_word, node, names)]
        if doubtful or not selects:
            yield "".join(f"{node.place}: " for node in doubtful[:1]) + (
                f"the unpacked array {show(name)} has an index that cannot be shown to be in range, which "
                "Yosys's reader would wrap around; index it with an unsigned variable of just enough bits "
                "and declare its words as [N:0]"
            )


def _write_at_index(assignment: SyntaxNode, names: Names) -> Iterator[str]:
    """For `v[i +: N] = e`, e is worked out as unsigned and as wide as v. In `{c, v[i]} = e`, v[i] is lost."""
    value = assignment.children[1]
    for target in targets(assignment):
        unpacked = unpacked_count(found.declared) if (found := names.get(target.name)) else 0
        indices = ranges(target.children)
        if len(indices) <= unpacked or not any(may_vary(index, names) for index in indices):
            continue
        used = operators(value)
        extends = any(" unsized" in leaf.notes and "bits='0'" not in leaf.notes for leaf in leaves(value))
        extends |= any(may_be_negative(leaf, names) for leaf in leaves(value))
        if (
            assignment.children[0].kind == "CONCAT"
            or (used & LOWERING and (extends or used & GROWING))
            or (extends and len(indices[-1].children) > 1)
        ):
            yield (
                f"Yosys's reader may get this write to {show(target.name)} wrong, whose index is not "
                "constant; write it alone, from an unsigned variable as wide as the select"
            )


def _side_effects(function: SyntaxNode, nodes: Nodes) -> Iterator[str]:
    """The reader passes no value into an `inout`, and runs a function under `?:` whatever the condition."""
    inside = set(function.walk())
    counting = {part for node in inside if node.kind == "FOR" for part in node.children}
    for node, names in (each for each in nodes if each[0] in inside):
        if node.kind == "WIRE" and " input output" in node.notes:
            yield f"Yosys's reader passes no value into the inout {show(node.name)}; use two arguments"
        if node.kind in ASSIGNMENTS and function.kind == "FUNCTION" and node not in counting:
            for name in (target.name for target in targets(node)):
                if name in names and names[name].declared not in inside:
                    yield (
                        f"Yosys's reader may let the function {show(function.name)} write {show(name)} "
                        "where it is not called; make it a task"
                    )


def _size_of_part(call: SyntaxNode) -> Iterator[str]:
    for part in call.children[:1]:
        if part.kind == "IDENTIFIER" and (part.children or "." in part.name):
            yield (
                f"Yosys's reader takes {call.name} of a select or a member, here {show(part.name)}, for that "
                "of the whole variable; use a number"
            )


def _cast(to: SyntaxNode, value: SyntaxNode, *, names: Names) -> Iterator[str]:
    if to.kind.startswith("REDUCE_"):
        yield "Yosys's reader takes `|8'(v)` for `(|8)'(v)`; put the cast in brackets"
    signed = named_type(to, names).is_signed if shown(named_type, to, names) else None
    if to.kind == "WIRE" and (signed is None or signed is not sign(value, names)):
        yield "Yosys's reader does not give a cast its type's sign; write int'(v) as $signed(32'(v))"


def _array_of_structs(array: SyntaxNode, names: Names) -> Iterator[str]:
    if not shown(named_type, array, names) or named_type(array, names).kind in _MEMBERS:
        yield f"Yosys's reader gives a struct in an array one bit; make the words of {show(array.name)} plain"


def _misreadings(nodes: Nodes) -> Iterator[tuple[SyntaxNode, str]]:
    members = [(node, names) for node, names in nodes if node.kind in _MEMBERS and node.name]
    for node, names in nodes:
        found: list[str] = []
        if node.kind == "IDENTIFIER" and node.children:
            found += _inner_select(node, names, members)
        elif node.kind == "INITIAL":
            found += _first_values(node, nodes)
        elif node.kind in ASSIGNMENTS:
            found += chain(_write_downward(node.children[0], names), _write_at_index(node, names))
        elif node.kind in ("FUNCTION", "TASK"):
            found += _side_effects(node, nodes)
        elif node.kind == "FCALL" and node.name in _SIZES:
            found += _size_of_part(node)
        elif node.kind == "CAST_SIZE":
            found += _cast(*node.children, names=names)
        elif node.kind == "MEMORY":
            found += _array_of_structs(node, names)
        yield from ((node, text) for text in found)


def _arrays_of_types(log: str, code: str) -> Iterator[str]:
    """`word_t [3:0] a` may become `word_t a`. In a package the tree has lost it, so the text is searched."""
    for name in sorted(set(re.findall(r"AST_TYPEDEF <.*> str='\\(?:\w+::)?(\w+)'", log))):
        if match := re.search(rf"\b{name}\s*\[[^;]*?\]\s*(?=[A-Za-z_])", code):
            yield f"Yosys's reader may drop the dimension of {show(match[0].strip())}; use a plain vector"


def _place(node: SyntaxNode) -> str:
    """Many nodes have no line, but then one of their children has."""
    return next((each.place for each in node.walk() if not each.place.endswith(":0")), node.place)


def misreading(log: str, headers: str, indexed: str) -> str | None:
    """The first one, in words.

    log, headers: those of `used_modules`, with -ppdump as well. indexed: the wires that hold arrays' indices.
    """
    modules = list(used_modules(log, headers))
    code = re.sub(r'"(?:\\.|[^"\n])*"|/\*.*?\*/|//[^\n]*', " ", "".join(TEXT_DUMP.findall(log)), flags=re.S)
    in_trees = (
        f"{_place(node)}: {text}"
        for nodes in modules
        for node, text in chain(_misreadings(nodes), misread_constants(nodes))
    )
    found = chain(
        _arrays_of_types(log, code), misread_parameters(code), _array_indices(modules, indexed), in_trees
    )
    return next((f"{text}, or --slang" for text in found), None)

"""Expressions that lie one step away from a given one."""

from collections.abc import Collection, Iterator

from ..recipes.expressions import Call, Constant, Symbol, Tree, parse, symbols


def times(u: Tree, v: Tree) -> Tree:
    return Call("*", (u, v))


def over(u: Tree, v: Tree) -> Tree:
    return Call("/", (u, v))


def _of_sums(tree: Tree) -> Iterator[Tree]:
    """A product that is multiplied out, another number added, or one that is not added and taken off."""
    match tree:
        case Call("*" | "/" as outer, (Call("+" | "-" as inner, (u, v)), factor)):
            yield Call(inner, (Call(outer, (u, factor)), Call(outer, (v, factor))))
        case Call("+" | "-" as function, (u, Constant(value))):
            for other in (value - 1, value + 1, value - 0.5, value + 0.5, 2 * value, value / 2, 0):
                yield Call(function, (u, Constant(other))) if other else u
    match tree:
        case Call("-", (Call("+", (u, v)), same)) if v == same:
            yield u


def rewrites(tree: Tree, divides: bool = False) -> Iterator[Tree]:
    """The trees that one fault gives: a reciprocal, another bracketing, or a step in the input's own type.

    divides: also a division in place of a reciprocal, and a step that is not in the input's type.
    """
    match tree:
        case Call("/", (u, v)):
            if divides and u == Constant(1) and isinstance(v, Call) and v.function == "/":
                yield over(*v.arguments[::-1])
            yield times(u, over(Constant(1), v))
            yield over(Constant(1), over(v, u))
            if isinstance(v, Call) and v.function == "*":
                for first, second in (v.arguments, v.arguments[::-1]):
                    yield over(over(u, first), second)
                    yield times(over(u, first), over(Constant(1), second))
                    yield over(times(u, over(Constant(1), first)), second)
        case Call("*", (u, Call("*", factors))):
            for first, second in (factors, factors[::-1]):
                yield times(times(u, first), second)
        case Call("*", (u, Call("/", (v, divisor)))) if divides:
            yield over(u, divisor) if v == Constant(1) else over(times(u, v), divisor)
        case Call("w", (inner,)) if divides:
            yield inner
        case Call("exact", (inner,)):
            yield inner
    if not isinstance(tree, Call):
        return
    yield from _of_sums(tree)
    if tree.function in "*/":
        yield Call("w", (tree,))
    for index, argument in enumerate(tree.arguments):
        for changed in rewrites(argument, divides):
            yield Call(tree.function, (*tree.arguments[:index], changed, *tree.arguments[index + 1 :]))


def replaced(tree: Tree, old: Tree, new: Tree) -> Tree:
    if tree == old:
        return new
    if not isinstance(tree, Call):
        return tree
    return Call(tree.function, tuple(replaced(argument, old, new) for argument in tree.arguments))


def without(tree: Tree, function: str) -> Tree:
    """With the first argument in place of each call of `function`."""
    if not isinstance(tree, Call):
        return tree
    arguments = tuple(without(argument, function) for argument in tree.arguments)
    return arguments[0] if tree.function == function else Call(tree.function, arguments)


def without_term(tree: Tree, name: str) -> Tree:
    """Without the addition of the symbol `name`, or a w that only rounded that sum."""
    match tree:
        case Call("+", (Symbol(found), u)) | Call("+", (u, Symbol(found))) if found == name:
            return u
        case Call(function, arguments):
            rest = tuple(without_term(argument, name) for argument in arguments)
            twice = function == "w" and isinstance(rest[0], Call) and rest[0].function == "w"
            return rest[0] if twice else Call(function, rest)
    return tree


def unguarded(tree: Tree) -> Tree:
    """Without §3.4's nonzero(d, inf), which hides a divisor's own structure."""
    if not isinstance(tree, Call):
        return tree
    if tree.function == "nonzero" and tree.arguments[1] == parse("inf"):
        return unguarded(tree.arguments[0])
    return Call(tree.function, tuple(map(unguarded, tree.arguments)))


def guarded(tree: Tree, names: Collection[str] = ("S",)) -> Tree:
    """With that guard on each divisor that has one of these symbols."""
    if not isinstance(tree, Call):
        return tree
    arguments = [guarded(argument, names) for argument in tree.arguments]
    if tree.function == "/" and symbols(arguments[1]) & {*names} and "x" not in symbols(arguments[1]):
        arguments[1] = Call("nonzero", (arguments[1], parse("inf")))
    return Call(tree.function, tuple(arguments))

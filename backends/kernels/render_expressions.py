"""A recipe's expressions as C, written from their parsed trees."""

from refquant.recipes import Recipe
from refquant.recipes.expressions import Call, Constant, Symbol, Tree, chain, parse, symbols

from .render_casts import word

_FUNCTIONS = {
    "*": "rq_mul",
    "/": "rq_div",
    "+": "rq_add",
    "-": "rq_sub",
    "min": "rq_signed_min",
    "max": "rq_signed_max",
    "nonzero": "rq_nonzero",
    "flush": "rq_flush_below",
    "abs": "rq_abs",
    "square": "rq_square",
    "w": "rq_w",
}
_OF_SIZES = _FUNCTIONS | {"min": "rq_min", "max": "rq_max"}
# The symbols that are the same for a whole block: the fields of scaling.h's rq_known.
KNOWN = ("a", "lo", "hi", "m", "g", "A", "t", "S", "z")


def keeps_sign_clear(tree: Tree, recipe: Recipe) -> bool:
    """Whether the form of an expression keeps its sign bit clear, but for a NaN."""
    match tree:
        case Constant(value):
            return value >= 0
        case Symbol("S" | "t"):
            return all(keeps_sign_clear(parse(text), recipe) for text in recipe.candidates)
        case Symbol("A"):
            return keeps_sign_clear(parse(recipe.amax_from_global or "g"), recipe)
        case Symbol(name):
            return name in ("a", "g", "Q", "P")
        case Call("abs" | "square", _):
            return True
    return tree.function != "-" and all(keeps_sign_clear(argument, recipe) for argument in tree.arguments)


def render_expression(tree: Tree, recipe: Recipe, factors: list[Tree] | None = None) -> str:
    """With `factors`, each part that varies by block but not by element joins them, and becomes `f[i]`."""
    if factors is not None and symbols(tree) & {*KNOWN} and not symbols(tree) & {"x", "q"}:
        factors += [tree] * (tree not in factors)
        return f"f[{factors.index(tree)}]"
    match tree:
        case Constant(value):
            return f"{word(value)}u /* {value:.9g} */"
        case Symbol("Q" | "P" | "L" as name):
            return render_expression(Constant(float(recipe.constants[name])), recipe)
        case Symbol(name):  # Recipe has checked that it is one of §3.10's
            return name
    names = _OF_SIZES if all(keeps_sign_clear(part, recipe) for part in tree.arguments) else _FUNCTIONS
    arguments = ", ".join(render_expression(part, recipe, factors) for part in tree.arguments)
    return f"{names[tree.function]}({arguments})"


def _is_scale(tree: Tree) -> bool:
    """Whether the tree is S, given that S is never 0."""
    return tree == Symbol("S") or (
        isinstance(tree, Call) and tree.function == "nonzero" and tree.arguments[0] == Symbol("S")
    )


def split_factors(recipe: Recipe, text: str, name: str) -> tuple[list[str], str]:
    """An expression in the element `name`, as C for each factor and C for the rest in terms of `f[i]`."""
    powers_of_two = recipe.narrow_scale is not None and not recipe.narrow_scale.has_zero
    factors: list[str] = []
    rest = name
    for operator, factor in chain(parse(text), name):
        if factor is None:
            rest = f"rq_w({rest})"
        elif not symbols(factor) & {*KNOWN}:
            rest = f"{_FUNCTIONS[operator]}({rest}, {render_expression(factor, recipe)})"
        else:
            by_inverse = operator == "/" and powers_of_two and _is_scale(factor)
            rest = f"{_FUNCTIONS['*' if by_inverse else operator]}({rest}, f[{len(factors)}])"
            factors.append("rq_inverse_of_power(S)" if by_inverse else render_expression(factor, recipe))
    return factors, rest

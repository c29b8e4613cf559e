"""The schemes that lie one change away from a given one, and each change in words."""

import contextlib
import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..errors import RefquantError
from ..formats import DETERMINISTIC_ROUNDINGS, FORMATS, SPECIALS, Cast, Format
from ..recipes import Recipe, catalog
from ..recipes.checks import ZERO_SIGNS
from ..recipes.expressions import Call, Constant, Symbol, Tree, parse, symbols, unparse

_ROUNDING = {
    "ties_even": "ties go to even",
    "ties_away": "ties go away from zero",
    "ties_zero": "ties go toward zero",
    "toward_zero": "values are truncated toward zero",
    "toward_positive": "values are rounded up",
    "toward_negative": "values are rounded down",
}
_ZERO_SIGN = {
    "keep": "the sign of zero is kept",
    "below_zero": "-0 loses its sign",
    "not_above_zero": "+0 is stored as -0",
    "positive": "there is no negative zero",
}
_SPECIALS = {
    "none": "no NaN",
    "fn": "NaN but no infinity",
    "ieee": "IEEE's infinity and NaN",
    "fnuz": "NaN in place of -0",
}
EXPRESSION_WORDS = {
    "global_scale": "the global scale is",
    "scale_input": "the scale comes from",
    "element_input": "elements are scaled as",
    "decode": "values are decoded as",
}


def describe(field: str, value: Any) -> str:
    """One field's new value in words."""
    match field:
        case "rounding":
            return _ROUNDING[value]
        case "scale_rounding":
            return f"in the scale, {_ROUNDING[value]}"
        case "saturate":
            return "overflow saturates" if value else "no saturation"
        case "zero_sign":
            return _ZERO_SIGN[value]
        case "zero_scale":
            return f"a zero scale becomes {value}" if value else "a zero scale stays zero"
        case "element" | "format":
            return f"the codes are {value.name}"
        case "nan":
            return f"a NaN becomes {'the largest value' if value == 'max' else 'zero'}"
    return f"{EXPRESSION_WORDS.get(field, field + ' is')} {value or 'absent'}"


def relatives(recipe: Recipe) -> list[Recipe]:
    """The catalog's other recipes with the same formats and block."""

    def family(one: Recipe) -> object:
        return one.element, one.scale_format, one.block

    return [other for other in catalog().values() if family(other) == family(recipe) and other != recipe]


def _times(u: Tree, v: Tree) -> Tree:
    return Call("*", (u, v))


def _over(u: Tree, v: Tree) -> Tree:
    return Call("/", (u, v))


def _rewrites(tree: Tree) -> Iterator[Tree]:
    """The trees that one fault gives: a reciprocal, another bracketing, or a step in the input's own type."""
    match tree:
        case Call("/", (u, v)):
            yield _times(u, _over(Constant(1), v))
            yield _over(Constant(1), _over(v, u))
            if isinstance(v, Call) and v.function == "*":
                for first, second in (v.arguments, v.arguments[::-1]):
                    yield _over(_over(u, first), second)
                    yield _times(_over(u, first), _over(Constant(1), second))
                    yield _over(_times(u, _over(Constant(1), first)), second)
        case Call("*", (u, Call("*", factors))):
            for first, second in (factors, factors[::-1]):
                yield _times(_times(u, first), second)
        case Call("exact", (inner,)):
            yield inner
    if not isinstance(tree, Call):
        return
    if tree.function in "*/":
        yield Call("w", (tree,))
    for index, argument in enumerate(tree.arguments):
        for changed in _rewrites(argument):
            yield Call(tree.function, (*tree.arguments[:index], changed, *tree.arguments[index + 1 :]))


def replaced(tree: Tree, old: Tree, new: Tree) -> Tree:
    if tree == old:
        return new
    if not isinstance(tree, Call):
        return tree
    return Call(tree.function, tuple(replaced(argument, old, new) for argument in tree.arguments))


def unguarded(tree: Tree) -> Tree:
    """Without §3.4's nonzero(d, inf), which hides a divisor's own structure."""
    if not isinstance(tree, Call):
        return tree
    if tree.function == "nonzero" and tree.arguments[1] == parse("inf"):
        return unguarded(tree.arguments[0])
    return Call(tree.function, tuple(map(unguarded, tree.arguments)))


def guarded(tree: Tree) -> Tree:
    if not isinstance(tree, Call):
        return tree
    arguments = [guarded(argument) for argument in tree.arguments]
    if tree.function == "/" and "S" in symbols(arguments[1]) and "x" not in symbols(arguments[1]):
        arguments[1] = Call("nonzero", (arguments[1], parse("inf")))
    return Call(tree.function, tuple(arguments))


def _expressions(recipe: Recipe, field: str) -> Iterator[Tree]:
    tree = parse(getattr(recipe, field))
    bare = unguarded(tree)
    yield from _rewrites(tree) if bare == tree else map(guarded, _rewrites(bare))
    if field == "element_input":  # a guard against dividing by a tiny or subnormal scale
        yield replaced(tree, Symbol("S"), parse("max(S, 0x1p-126)"))
    if field == "global_scale" and recipe.narrow_scale:  # 2688 as 6 and 448, one after the other
        factors = Constant(recipe.element.max), Constant(recipe.narrow_scale.max)
        whole = _over(Symbol("A"), Constant(recipe.element.max * recipe.narrow_scale.max))
        for first, second in (factors, factors[::-1]):
            yield replaced(tree, whole, _over(_over(Symbol("A"), first), second))
    if field == "scale_input" and recipe.narrow_scale and recipe.narrow_scale.has_zero:
        fmt = recipe.narrow_scale
        yield from (Call("max", (tree, Constant(fmt.magnitude(c)))) for c in (1, 1 << fmt.mantissa_bits))


def _formats(fmt: Format) -> Iterator[Format]:
    yield from (other for other in FORMATS.values() if other.bits == fmt.bits)
    for shift in (-1, 1):
        with contextlib.suppress(RefquantError):
            yield dataclasses.replace(
                fmt, name=f"{fmt.name} with bias {fmt.bias + shift}", bias=fmt.bias + shift
            )
    for specials in SPECIALS if not fmt.is_integer else ():
        with contextlib.suppress(RefquantError):
            if specials != fmt.specials:
                yield dataclasses.replace(
                    fmt, name=f"{fmt.name} with {_SPECIALS[specials]}", specials=specials
                )
    if fmt.is_integer and fmt.signed:
        reach = "with" if fmt.symmetric else "without"
        name = f"{fmt.name} {reach} its most negative code"
        yield dataclasses.replace(fmt, name=name, symmetric=not fmt.symmetric)


def _options(scheme: Cast | Recipe) -> Iterator[tuple[str, Any]]:
    yield from (("rounding", mode) for mode in DETERMINISTIC_ROUNDINGS)
    yield "saturate", not scheme.saturate
    if isinstance(scheme, Cast):
        yield from (("nan", policy) for policy in ("zero", "max"))
        yield from (("format", fmt) for fmt in _formats(scheme.format))
        return
    yield from (("scale_rounding", mode) for mode in DETERMINISTIC_ROUNDINGS)
    yield from (("zero_sign", rule) for rule in ZERO_SIGNS)
    yield from (("element", fmt) for fmt in _formats(scheme.element))
    for other in relatives(scheme):
        # Vectors without a g cannot try a recipe that needs one.
        fields = [field for field in EXPRESSION_WORDS if getattr(scheme, field)]
        yield from ((field, getattr(other, field)) for field in (*fields, "zero_scale"))
    for field in filter(lambda field: getattr(scheme, field), EXPRESSION_WORDS):
        yield from ((field, unparse(tree)) for tree in _expressions(scheme, field))


@lru_cache(maxsize=64)
def variations(scheme: Cast | Recipe, fields: tuple[str, ...]) -> list[tuple[str, Cast | Recipe]]:
    """Each valid scheme that differs in one of `fields`, with that difference in words."""
    found = []
    for field, value in dict.fromkeys(_options(scheme)):
        if field in fields and value != getattr(scheme, field):
            with contextlib.suppress(RefquantError):
                found.append((describe(field, value), dataclasses.replace(scheme, **{field: value})))
    return found

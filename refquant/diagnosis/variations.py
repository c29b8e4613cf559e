"""The schemes that lie one change away from a given one, and each change in words."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..errors import RefquantError
from ..formats import (
    DETERMINISTIC_ROUNDINGS,
    FORMATS,
    P3109_NAMES,
    SPECIALS,
    TABLE_ROUNDING,
    Cast,
    Format,
    get_format,
)
from ..recipes import Recipe, catalog
from ..recipes.checks import STATISTICS, ZERO_SIGNS
from ..recipes.expressions import Call, Constant, Symbol, Tree, names_in, parse, unparse, walk
from .rewrites import guarded, over, replaced, rewrites, unguarded, without, without_term

# A change in words, and the fields that it sets. It belongs to the first of them.
Change = tuple[str, dict[str, Any]]

_ROUNDING = {
    "ties_even": "ties go to even",
    "ties_away": "ties go away from zero",
    "ties_zero": "ties go toward zero",
    "toward_zero": "values are truncated toward zero",
    "toward_positive": "values are rounded up",
    "toward_negative": "values are rounded down",
    "to_odd": "values are rounded to odd",
    TABLE_ROUNDING: "ties go to the lower code",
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
    "p3109": "P3109's infinity and NaN",
}
EXPRESSION_WORDS = {
    "global_scale": "the global scale is",
    "scale_input": "the scale comes from",
    "zero_point": "the zero point comes from",
    "element_input": "elements are scaled as",
    "decode": "values are decoded as",
    "error": "the search's error is the sum of",
}
# What an element may be divided by.
DIVISORS = ("S", "t", *STATISTICS)
_MAX_VARIED = 4  # candidates of a search that are each changed, or left out


def _rounding(mode: str, was: str | None) -> str:
    """After a mode that is not to nearest, more than the ties has changed."""
    to_nearest = mode.startswith("ties_") and was is not None and not was.startswith("ties_")
    return "values are rounded to nearest and " * to_nearest + _ROUNDING[mode]


def describe(field: str, value: Any, was: Any = None) -> str:
    """One field's new value in words."""
    match field:
        case "rounding":
            return _rounding(value, was)
        case "scale_rounding":
            return f"in the scale, {_rounding(value, was)}"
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
        case "scale_format":
            kind = "the input's type" if value == "input" else getattr(value, "name", value or "float32")
            return f"the scale is kept in {kind}"
        case "scale_input" if isinstance(value, tuple):
            return f"the scale is the best of {' and '.join(value)}"
        case "error" if value is None:
            return "there is no search"
        case "adds_zero_point":
            return f"the zero point is {'added' if value else 'not added'} after rounding"
        case "global_block":
            return f"there is one g for {'each row' if value == 'row' else 'the whole tensor'}"
        case "transform":
            return f"a transform with the signs {value} comes first" if value else "there is no transform"
    return f"{EXPRESSION_WORDS.get(field, field + ' is')} {value or 'absent'}"


def relatives(recipe: Recipe) -> list[Recipe]:
    """The catalog's other recipes that store the same things, in the same blocks."""

    def family(one: Recipe) -> object:
        scale = None if one.scale_format == "input" else one.scale_format  # alike for a float32 input
        return one.element, scale, one.block, one.zero_point and (one.zero_point_format or "codes")

    return [other for other in catalog().values() if family(other) == family(recipe) and other != recipe]


def _rewritten(recipe: Recipe, field: str, tree: Tree) -> Iterator[Tree]:
    bare, divides = unguarded(tree), recipe.format_version > 1
    names = DIVISORS if field == "element_input" else ("S",)
    for changed in rewrites(bare, divides):
        if divides and re.search(r"\b1 / \(1 / ", unparse(changed)):
            continue  # nobody inverts twice
        yield changed if bare == tree else guarded(changed, names)
    if divides:
        yield without(tree, "w")


def _expressions(recipe: Recipe, field: str, text: str) -> Iterator[Tree]:
    tree = parse(text)
    yield from _rewritten(recipe, field, tree)
    if field == "element_input":  # a guard against dividing by a tiny or subnormal scale
        yield replaced(tree, Symbol("S"), parse("max(S, 0x1p-126)"))
    if field == "element_input" and "t" in names_in(text) and not recipe.error:
        # No target shows its t, so the elements' own may be worked out otherwise than the scale's.
        yield from _rewritten(recipe, field, replaced(tree, Symbol("t"), parse(recipe.candidates[0])))
    if field == "global_scale" and recipe.narrow_scale:  # 2688 as 6 and 448, one after the other
        factors = Constant(recipe.element.max), Constant(recipe.narrow_scale.max)
        whole = over(Symbol("A"), Constant(recipe.element.max * recipe.narrow_scale.max))
        for first, second in (factors, factors[::-1]):
            yield replaced(tree, whole, over(over(Symbol("A"), first), second))
    if field == "scale_input" and recipe.narrow_scale and recipe.narrow_scale.has_zero:
        fmt = recipe.narrow_scale
        yield from (Call("max", (tree, Constant(fmt.magnitude(c)))) for c in (1, 1 << fmt.mantissa_bits))


def _formats(fmt: Format) -> Iterator[Format]:
    listed = [*FORMATS.values(), *map(get_format, P3109_NAMES if fmt.name in P3109_NAMES else ())]
    yield from (other for other in listed if other.bits == fmt.bits)
    if fmt.table:
        return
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
    # Vectors without a g cannot try a recipe that needs one.
    fields = [field for field in EXPRESSION_WORDS if getattr(scheme, field)]
    for other in relatives(scheme):
        yield from ((field, getattr(other, field)) for field in (*fields, "zero_scale"))
    if isinstance(scheme.scale_format, str):
        yield "zero_scale", None if scheme.zero_scale else "epsilon"
        yield from (("scale_format", kind) for kind in (None, "float16", "bfloat16"))
    for field in fields:
        if isinstance(text := getattr(scheme, field), str):
            yield from ((field, unparse(tree)) for tree in _expressions(scheme, field, text))


def _substituted(recipe: Recipe, fields: tuple[str, ...], *pairs: tuple[str, str]) -> dict[str, Any]:
    """Those of these expressions that have the first of a pair, each with the second in its place."""

    def changed(text: str) -> str:
        tree = parse(text)
        for old, new in pairs:
            tree = replaced(tree, parse(old), parse(new))
        return text if tree == parse(text) else unparse(tree)

    own = {field: value for field in fields if (value := getattr(recipe, field))}
    found = {f: changed(v) if isinstance(v, str) else tuple(map(changed, v)) for f, v in own.items()}
    return {field: value for field, value in found.items() if value != own[field]}


def _of_the_statistics(recipe: Recipe) -> Iterator[Change]:
    fields = ("scale_input", "zero_point", "element_input", "error")
    ends = [("min(lo, 0)", "lo"), ("max(hi, 0)", "hi"), ("min(0, lo)", "lo"), ("max(0, hi)", "hi")]
    if bare := _substituted(recipe, fields, *ends):
        yield "the range leaves out zero: it runs from the block's minimum to its maximum", bare
        for name, pairs in (("minimum", ends[::2]), ("maximum", ends[1::2])):
            yield f"the range leaves out zero at its {name}", _substituted(recipe, fields, *pairs)
    else:
        stretched = _substituted(recipe, fields, *(pair[::-1] for pair in ends[:2]))
        yield "the range is stretched to take in zero", stretched
    yield "m loses its sign, so it is amax", _substituted(recipe, fields, ("m", "a"))


def _of_the_divisor(recipe: Recipe) -> Iterator[Change]:
    """What is stored in place of the number that it was rounded from, and the reverse."""
    for field, subject in (
        ("element_input", "elements are scaled by"),
        ("zero_point", "the zero point uses"),
    ):
        inner = [unparse(node) for node in walk(parse(recipe.candidates[0])) if isinstance(node, Call)]
        for unrounded in ("t", *(text for text in inner if "/" in text and names_in(text) & {*STATISTICS})):
            words = f"{subject} the stored scale S, in place of {unrounded}, which it is rounded from"
            yield words, _substituted(recipe, (field,), (unrounded, "S"))
        if isinstance(recipe.scale_format, str):
            words = f"{subject} t, the scale before it is rounded, in place of the stored S"
            yield words, _substituted(recipe, (field,), ("S", "t"))
    if not names_in(recipe.element_input) & {"S", "t"}:
        words = "elements are divided by the stored scale S, as x / nonzero(S, inf)"
        yield words, {"element_input": "x / nonzero(S, inf)"}


def _of_the_zero_point(recipe: Recipe) -> Iterator[Change]:
    if not recipe.zero_point:
        return
    tree = parse(recipe.element_input)
    if recipe.adds_zero_point:
        before = unparse(Call("+", (tree, Symbol("z"))))
        words = "the zero point is added before rounding, not after it"
        yield words, {"element_input": before, "adds_zero_point": False}
        yield "the zero point is not added to the codes", {"adds_zero_point": False}
    elif (bare := without_term(tree, "z")) != tree:
        words = "the zero point is added after rounding, not before it"
        yield words, {"element_input": unparse(bare), "adds_zero_point": True}
        yield "the zero point is not added to the codes", {"element_input": unparse(bare)}
    words = f"the elements meet the stored zero point z, not {recipe.zero_point}, which it is rounded from"
    yield words, _substituted(recipe, ("element_input",), (recipe.zero_point, "z"))
    if recipe.zero_point_format:
        words = "the elements meet the zero point before it is rounded, in place of the stored z"
        yield words, _substituted(recipe, ("element_input",), ("z", recipe.zero_point))


def _of_the_search(recipe: Recipe) -> Iterator[Change]:
    if not recipe.error:
        return
    listed, error = recipe.candidates, parse(recipe.error)
    yield (
        "among equal errors the search takes the last candidate, not the first",
        {"scale_input": listed[::-1]},
    )
    if isinstance(error, Call) and error.function in ("abs", "square"):
        other, words = ("square", "squares") if error.function == "abs" else ("abs", "does not square")
        yield f"the search {words} the errors", {"error": unparse(Call(other, error.arguments))}
        yield "the search adds the errors with their signs", {"error": unparse(error.arguments[0])}
    for number in range(len(listed)) if len(listed) <= _MAX_VARIED else (0, len(listed) - 1):
        before, text, after = listed[:number], listed[number], listed[number + 1 :]
        rest = {"scale_input": before + after} | ({"error": None} if len(listed) == 2 else {})
        yield f"the search never takes candidate {number}, {text}", rest
        if len(listed) > 2:
            yield f"the search always takes candidate {number}, {text}", {"scale_input": text, "error": None}
        for changed in map(unparse, _expressions(recipe, "scale_input", text)):
            words = f"candidate {number} of the search comes from {changed}"
            yield words, {"scale_input": (*before, changed, *after)}
    first = unparse(parse(listed[0]))  # the others are often made from it
    for changed in map(unparse, _expressions(recipe, "scale_input", first)):
        together = _substituted(recipe, ("scale_input",), (first, changed))
        yield f"the search's candidates have {changed} in place of {first}", together


def _changes(scheme: Cast | Recipe) -> Iterator[Change]:
    """Where two give one scheme, the first has the better words."""
    if isinstance(scheme, Recipe):
        for kind in (_of_the_statistics, _of_the_divisor, _of_the_zero_point, _of_the_search):
            yield from kind(scheme)
    for field, value in dict.fromkeys(_options(scheme)):
        if value != getattr(scheme, field):
            left_a_table = isinstance(value, Format) and scheme.rounding == TABLE_ROUNDING
            words = describe(field, value, getattr(scheme, field))
            yield words, {field: value} | ({"rounding": "ties_even"} if left_a_table else {})


@lru_cache(maxsize=64)
def variations(scheme: Cast | Recipe, fields: tuple[str, ...]) -> list[tuple[str, Cast | Recipe]]:
    """Each valid scheme with one change that belongs to one of `fields`, with that change in words."""
    found: dict[Cast | Recipe, str] = {}
    for words, changes in _changes(scheme):
        if changes and next(iter(changes)) in fields:
            with contextlib.suppress(RefquantError):
                found.setdefault(dataclasses.replace(scheme, **changes), words)
    return [(words, other) for other, words in found.items() if other != scheme]

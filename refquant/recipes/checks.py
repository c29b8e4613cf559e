"""What a recipe's fields may hold, alone and together (§3.10, and §3.13 to §3.18)."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..errors import InvalidTypeError, InvalidValueError, check_choice, show
from ..formats import DETERMINISTIC_ROUNDINGS, DIRECTED_ROUNDINGS
from ..records import naming
from ..tiling import WHOLE_TENSOR
from .expressions import Constant, Tree, chain, exact_divisor, functions, names_in, parse, symbols

if TYPE_CHECKING:
    from .recipe import Recipe

ZERO_SIGNS = ("keep", "below_zero", "not_above_zero", "positive")
EVIDENCE = ("run", "source", "docs")
WIDE_TYPES = ("float32", "float16", "bfloat16", "input")
MAX_CANDIDATES = 128
MAX_TRANSFORM = 256

# What is measured in a block.
STATISTICS = ("a", "lo", "hi", "m")
# The symbols that each expression may use, beside Q, P and L.
EXPRESSIONS = {
    "global_scale": ("A",),
    "amax_from_global": ("g",),
    "scale_input": (*STATISTICS, "g", "A"),
    "zero_point": (*STATISTICS, "t", "S", "g", "A"),
    "element_input": ("x", *STATISTICS, "t", "S", "z", "g", "A"),
    "error": ("x", "q", *STATISTICS, "t", "S", "z", "g", "A"),
    "decode": ("q", "S", "z", "g", "A"),
}
_OPTIONAL = ("global_scale", "amax_from_global", "zero_point", "error")
# The fields that describe a recipe and have no effect on its bits.
NOTES = ("name", "description", "library", "version", "evidence", "deviations")


def expressions_of(recipe: "Recipe") -> Iterator[tuple[str, str]]:
    """Each expression of a recipe, with its field."""
    for field in EXPRESSIONS:
        for text in recipe.candidates if field == "scale_input" else [getattr(recipe, field)]:
            if text is not None or field not in _OPTIONAL:
                yield field, text


def check_recipe(recipe: "Recipe") -> None:
    """Refuse a recipe whose fields are unusable, or contradict each other."""
    _check_notes(recipe)
    _check_casts(recipe)
    _check_zero_scale(recipe)
    _check_search(recipe)
    for field, text in expressions_of(recipe):
        if not isinstance(text, str):
            raise InvalidTypeError(f"{field} must be an expression, as text, not {show(text)}")
        with naming(f"{field} = {show(text)}"):
            _check_tree(recipe, field, parse(text))
    _check_global(recipe)
    _check_zero_point(recipe)
    _check_transform(recipe)


def _check_notes(recipe: "Recipe") -> None:
    if not isinstance(recipe.deviations, tuple):
        raise InvalidTypeError(f"deviations must be a list of texts, not {show(recipe.deviations)}")
    texts = [(field, getattr(recipe, field)) for field in NOTES if field != "deviations"]
    for field, text in texts + [("each of deviations", text) for text in recipe.deviations]:
        if not isinstance(text, str):
            raise InvalidTypeError(f"{field} must be text, not {show(text)}")
    if not recipe.name:
        raise InvalidValueError("name is empty")
    if recipe.evidence:
        check_choice("evidence", recipe.evidence, EVIDENCE)


def _check_casts(recipe: "Recipe") -> None:
    element, scale = recipe.element_cast.format, recipe.narrow_scale
    check_choice("scale_rounding", recipe.scale_rounding, DETERMINISTIC_ROUNDINGS)
    check_choice("zero_sign", recipe.zero_sign, ZERO_SIGNS)
    if not element.has_zero:
        raise InvalidValueError(f"element format {element.name} has no zero")
    if recipe.zero_sign != "keep" and not element.has_negative_zero:
        raise InvalidValueError(
            f"zero_sign={recipe.zero_sign!r} needs a negative zero; {element.name} has none"
        )
    if scale is None and recipe.scale_rounding != "ties_even":
        raise InvalidValueError(
            f"scale_rounding={recipe.scale_rounding!r} has no use "
            f"with {recipe.scale_format or 'float32'} scales"
        )
    if scale is not None and scale.table:
        raise InvalidValueError(f"scale_format {scale.name} is a table, which only element can be")


def _check_zero_scale(recipe: "Recipe") -> None:
    scale, value = recipe.narrow_scale, recipe.zero_scale
    if value is None or (scale is None and isinstance(value, str) and value == "epsilon"):
        return
    if scale is None or not scale.has_zero:
        hint = '; scales stored as floats take "epsilon"' * (scale is None)
        raise InvalidValueError(f"zero_scale={show(value)} needs a narrow scale_format with a zero{hint}")
    values = [scale.magnitude(code) for code in range(1, scale.max_code + 1)]
    if type(value) not in (int, float) or value not in values:
        raise InvalidValueError(f"zero_scale={show(value)} is not a positive {scale.name} value")


def _check_search(recipe: "Recipe") -> None:
    count = len(recipe.candidates)
    if not 1 <= count <= MAX_CANDIDATES:
        raise InvalidValueError(f"scale_input has {count} expressions, and may have 1 to {MAX_CANDIDATES}")
    if count > 1 and recipe.error is None:
        raise InvalidValueError(
            f"scale_input has {count} expressions, so error is needed to choose among them"
        )
    if count == 1 and recipe.error is not None:
        raise InvalidValueError("error has no use, as scale_input is not a list to choose from")
    if count > 1 and recipe.rounding == "stochastic":
        raise InvalidValueError(
            "rounding='stochastic' cannot go with an error, which needs each candidate's codes"
        )


def _check_symbols(recipe: "Recipe", field: str, names: set[str]) -> None:
    lacking = {} if recipe.global_scale else dict.fromkeys("gA", "; g and A need a global_scale")
    lacking |= {} if recipe.zero_point else {"z": "; z needs a zero_point"}
    allowed = [name for name in (*EXPRESSIONS[field], "Q", "P", "L") if name not in lacking]
    if stray := sorted(names - set(allowed)):
        raise InvalidValueError(f"{stray[0]} is not one of {', '.join(allowed)}{lacking.get(stray[0], '')}")
    if field == "element_input" and not names & {"S", "t", *STATISTICS}:
        raise InvalidValueError("it does not use the block's scale S, nor t or a statistic such as a")
    if field == "decode" and "S" not in names:
        raise InvalidValueError("it does not use the block's scale S")
    if field == "error" and not {"x", "q"} <= names:
        raise InvalidValueError("it must use both x and q")


def _check_tree(recipe: "Recipe", field: str, tree: Tree) -> None:
    _check_symbols(recipe, field, symbols(tree))
    if field in ("element_input", "decode"):
        chain(tree, EXPRESSIONS[field][0])
    # Decoding meets stored bits of either sign, and does not know the input's type.
    if field == "decode" and functions(tree) - {*"*/+-"}:
        raise InvalidValueError("it may only multiply and divide, add and subtract")
    if field == "amax_from_global" and functions(tree) - {*"*/"}:
        raise InvalidValueError("it may only multiply and divide")
    if "t" in symbols(tree) and any("exact" in functions(parse(text)) for text in recipe.candidates):
        raise InvalidValueError("t is no float32 where scale_input is exact, so it cannot be used")
    if "exact" in functions(tree):
        divisor = exact_divisor(tree) if field == "scale_input" else None
        if divisor is None or (isinstance(divisor, Constant) and not 0 < divisor.value < math.inf):
            raise InvalidValueError("exact is allowed only as exact(a / D), for Q, P or a positive number D")
        if recipe.narrow_scale is None or recipe.narrow_scale.has_zero:
            raise InvalidValueError("exact needs a scale_format of powers of two, like e8m0")
        if recipe.scale_rounding not in DIRECTED_ROUNDINGS:
            raise InvalidValueError("exact needs a scale_rounding of toward_zero or toward_positive")


def _check_global(recipe: "Recipe") -> None:
    uses_amax = "A" in recipe.quantizing_names | names_in(recipe.decode)
    if uses_amax and not recipe.amax_from_global:
        raise InvalidValueError("A is used outside global_scale, so amax_from_global is needed")
    if recipe.amax_from_global and not uses_amax:
        raise InvalidValueError("amax_from_global has no use, as only global_scale uses A")
    if check_choice("global_block", recipe.global_block, (WHOLE_TENSOR, "row")) == "row":
        if not recipe.global_scale:
            raise InvalidValueError("global_block='row' has no use without a global_scale")
        if len(recipe.block) != 1:
            raise InvalidValueError("global_block='row' needs a block that lies along one row")


def _check_zero_point(recipe: "Recipe") -> None:
    if recipe.zero_point is None:
        for field in ("zero_point_format", "adds_zero_point"):
            if getattr(recipe, field) not in (None, False):
                raise InvalidValueError(f"{field} has no use without a zero_point")
        return
    if recipe.zero_point_format is not None:
        check_choice("zero_point_format", recipe.zero_point_format, WIDE_TYPES)
    if "z" not in names_in(recipe.decode):
        raise InvalidValueError(f"there is a zero_point, but decode = {show(recipe.decode)} does not use z")
    if recipe.adds_zero_point and "z" in names_in(recipe.element_input):
        raise InvalidValueError("adds_zero_point would add z twice, as element_input uses it already")
    if recipe.adds_zero_point and recipe.zero_point_format is not None:
        raise InvalidValueError(
            "adds_zero_point needs z to be an element's code, so leave out zero_point_format"
        )


def _check_transform(recipe: "Recipe") -> None:
    signs = recipe.transform
    if signs is None:
        return
    if not isinstance(signs, str):
        raise InvalidTypeError(f"transform must be a text of the signs + and -, not {show(signs)}")
    if not 2 <= len(signs) <= MAX_TRANSFORM or len(signs).bit_count() != 1 or set(signs) - {*"+-"}:
        raise InvalidValueError(
            f"transform must be 2, 4, 8, ... or {MAX_TRANSFORM} signs, each + or -, not {show(signs)}"
        )

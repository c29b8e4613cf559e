"""Casts and recipes as C. Only numbers and fixed names are written: no text of a user's reaches a compiler.

Every value is a float32 bit pattern in an `rq_u32`. After `source("arithmetic.h")`, each function here adds:

render_input    rq_input, the raw type; rq_load(raw); rq_w(v), which rounds to that type
render_output   rq_output, the raw type; rq_store(v)
render_decode   RQ_BITS; rq_code_value(code)
render_encode   RQ_BITS; RQ_REFUSES_NAN; rq_code(x)
render_recipe   scaling.h, and all that follows. It needs `render_input` before it.

Macros that are 0 or 1: RQ_HAS_GLOBAL, RQ_ROW_GLOBAL, RQ_HAS_ZERO (a zero point), RQ_TABLE, RQ_SIMPLE, and
RQ_USES_LO, _HI and _M. Counts: RQ_BITS, RQ_CANDIDATES (1 without a search), RQ_TRANSFORM (0 without one),
RQ_FACTORS, RQ_ERROR_FACTORS and RQ_DECODE_FACTORS. Raw types: rq_stored_scale and rq_stored_zero.
The factors `f` are the parts of an element's expression that are the same for its whole block.

    rq_transform(x, to) for a run, or rq_transform_at(x, j) in integers only     if RQ_TRANSFORM
    g = rq_global(A), or A = rq_implied_amax(g)
    rq_known k = rq_begin(g, A);
    rq_observe(&k, x) for each element in order, or set k.a and whichever of k.lo, k.hi and k.m are used
    rq_find_scale(&k, candidate), or rq_give_scale(&k, scale)    sets k.t, k.scale and k.S
    rq_find_zero(&k), or rq_give_zero(&k, zero)                  sets k.zero and k.z, if RQ_HAS_ZERO
    rq_block_factors(&k, f);                     code = rq_element(x, f)
    rq_value_factors(scale, zero, g, A, f);      value = rq_value(code, f)

A search takes each candidate that far, and then `rq_error_factors(&k, e)`. From 0, its error is
`rq_add(error, rq_error(x, code, e))` for each element in order, and it wins if `rq_less(error, least)`.
`rq_error_of(x, rq_element_rounded(x, f), e)` is the same term, and mostly quicker.
So rq_add has to take any two numbers, and no product may be fused with it.

The parts of those steps: rq_scale_input(&k, candidate) is t, and rq_take_input(&k, t) goes on from it;
rq_mark(scale, a); rq_scale_value(scale); rq_zero_value(zero); rq_element_input(x, f) is y;
rq_element_code(y, f); rq_element_value(code) is q; and, unless RQ_TABLE, rq_element_cast(). The code is
`rq_encode(y, rq_element_cast())` unless the format is a table, or `adds_steps(recipe)`.

A recipe is RQ_SIMPLE if its scale needs only a, g and A, and its elements only the scale, g and A. It then
also has rq_scale(a, g, A), rq_factors(scale, g, A, f) and rq_decode_factors(scale, g, A, f).
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from refquant.floats import FLOAT_TYPES, DType, float_name
from refquant.formats import Cast, Format
from refquant.recipes import Recipe
from refquant.recipes.expressions import Symbol, Tree, exact_divisor, names_in, parse

from .render_casts import c_function, cast_lines, decode_lines, render_cast, render_format, word
from .render_expressions import KNOWN, keeps_sign_clear, render_expression, split_factors

__all__ = [
    "adds_steps",
    "is_simple",
    "render_decode",
    "render_encode",
    "render_expression",
    "render_format",
    "render_input",
    "render_output",
    "render_recipe",
    "render_transform",
    "source",
    "split_factors",
]


@cache
def source(name: str) -> str:
    """The text of a header in this folder."""
    return (Path(__file__).parent / name).read_text("utf-8")


def render_input(dtype: DType, *, for_cast: Cast | None = None) -> str:
    """How elements of `dtype` are read. A cast sees a float64 in full, and a recipe its nearest float32."""
    name = load = str(float_name(dtype))
    if for_cast and name == "float64":
        load = "float64_upward" if for_cast.format.table else "float64_to_odd"
    rounded = {"bfloat16": "rq_as_bfloat16(v)", "float16": "rq_from_float16(rq_to_float16(v))"}.get(name, "v")
    return (
        f"typedef rq_u{8 * dtype.itemsize} rq_input;\n"
        + c_function("rq_u32 rq_load(rq_input raw)", f"return rq_from_{load}(raw);")
        + c_function("rq_u32 rq_w(rq_u32 v)", f"return {rounded};")
    )


def render_output(dtype: DType) -> str:
    """How dequantized values are narrowed to `dtype`."""
    return f"typedef rq_u{8 * dtype.itemsize} rq_output;\n" + c_function(
        "rq_output rq_store(rq_u32 v)", f"return (rq_output)rq_to_{float_name(dtype)}(v);"
    )


def _defines(**macros: int) -> str:
    return "".join(f"#define RQ_{name} {value:d}\n" for name, value in macros.items())


def render_decode(fmt: Format) -> str:
    return _defines(BITS=fmt.bits) + c_function("rq_u32 rq_code_value(rq_u32 code)", *decode_lines(fmt))


def render_encode(cast: Cast) -> str:
    defines = _defines(BITS=cast.format.bits, REFUSES_NAN=cast.refuses_nan)
    return defines + c_function("rq_u32 rq_code(rq_u32 x)", *cast_lines(cast, "x"))


def _locals(*texts: str) -> list[str]:
    """A variable for each symbol of the block `k` that the expressions have."""
    used = [name for name in KNOWN if any(name in names_in(text) for text in texts)]
    return [f"const rq_u32 {name} = k->{name};" for name in used] + [
        ", ".join(f"(void){name}" for name in ("k", *used)) + ";"
    ]


def _assignments(factors: Iterable[str]) -> list[str]:
    return [f"f[{index}] = {factor};" for index, factor in enumerate(factors)]


def _to_float(value: str, dtype: DType) -> str:
    """A scale or a zero point, other than NaN, as a stored float (§3.14)."""
    return f"rq_limit({value})" if dtype.itemsize == 4 else f"rq_to_{float_name(dtype)}({value})"


def _exact_scale(recipe: Recipe, text: str) -> str | None:
    """The scale's code, if the candidate is exact(a / D)."""
    if (divisor := exact_divisor(parse(text))) is None:
        return None
    up = recipe.scale_rounding == "toward_positive"
    return f"rq_exact_scale(a, {render_expression(divisor, recipe)}, {up:d}, c.format)"


def _round_scale(recipe: Recipe, dtype: DType) -> list[str]:
    """Lines of C that return the stored scale of `t` (§3.10, steps 3 and 4)."""
    cast, stand_in = recipe.scale_cast, recipe.zero_scale
    is_size = keeps_sign_clear(Symbol("t"), recipe)
    t = "(rq_u32)rq_size(t)" if is_size else "t"
    if cast is None:
        lines = [f"const rq_u32 scale = {_to_float(t, dtype)};"]
        other = _to_float(f"{word(2.0 ** -FLOAT_TYPES[dtype.name][0])}u", dtype)
    else:
        lines = [f"const rq_cast c = {render_cast(cast)};", f"const rq_u32 scale = rq_encode({t}, c);"]
        other = f"rq_encode({word(stand_in)}u, c)" if isinstance(stand_in, int | float) else ""
    nonzero = "scale" if is_size else "rq_size(rq_scale_value(scale))"
    return [*lines, "return scale;" if stand_in is None else f"return {nonzero} ? scale : {other};"]


def _scale_inputs(recipe: Recipe) -> list[str]:
    """Lines of C that return t. An exact quotient is no float32, so the scale's value stands for it."""
    lines = _locals(*recipe.candidates)
    if recipe.scale_cast and any(_exact_scale(recipe, text) for text in recipe.candidates):
        lines.insert(0, f"const rq_cast c = {render_cast(recipe.scale_cast)};")
    lines.append("switch (candidate) {")
    for number, text in enumerate(recipe.candidates):
        exact = _exact_scale(recipe, text)
        t = (
            f"rq_scale_value({exact})"
            if exact
            else f"rq_nan_to_zero({render_expression(parse(text), recipe)})"
        )
        lines.append(f"  {f'case {number}' if number else 'default'}: return {t};")
    return [*lines, "}"]


def _render_globals(recipe: Recipe) -> list[str]:
    g, amax = (
        render_expression(parse(text), recipe) if text else "RQ_ONE"
        for text in (recipe.global_scale, recipe.amax_from_global)
    )
    return [
        c_function("rq_u32 rq_global(rq_u32 A)", "(void)A;", f"return rq_usable_or_one({g});"),
        c_function("rq_u32 rq_implied_amax(rq_u32 g)", "(void)g;", f"return {amax};"),
    ]


def _render_scales(recipe: Recipe, dtype: DType) -> list[str]:
    fmt = recipe.narrow_scale
    if fmt is None:
        value, mark = [f"return rq_from_{dtype.name}(code);"], f"rq_to_{dtype.name}(RQ_NAN)"
    else:
        value, mark = decode_lines(fmt), str(fmt.max_code if fmt.nan_code is None else fmt.nan_code)
    marked = "rq_scale_value(k->scale)"
    if not recipe.marks_not_finite:
        marked = f"rq_is_finite(k->a) ? {marked} : RQ_NAN"
    find = ["rq_take_input(k, rq_scale_input(k, candidate));"]
    if recipe.scale_cast and not recipe.error and (exact := _exact_scale(recipe, recipe.candidates[0])):
        cast = f"const rq_cast c = {render_cast(recipe.scale_cast)};"
        find = [cast, *_locals("a"), "(void)candidate;", f"rq_give_scale(k, {exact});"]
    return [
        f"typedef rq_u{8 * dtype.itemsize} rq_stored_scale;\n",
        c_function("rq_u32 rq_scale_value(rq_u32 code)", *value),
        c_function("rq_u32 rq_mark(rq_u32 scale, rq_u32 a)", f"return rq_is_finite(a) ? scale : {mark};"),
        c_function("rq_u32 rq_scale_input(const rq_known *k, int candidate)", *_scale_inputs(recipe)),
        c_function("rq_u32 rq_round_scale(rq_u32 t)", *_round_scale(recipe, dtype)),
        c_function(
            "void rq_give_scale(rq_known *k, rq_u32 scale)",
            "k->scale = rq_mark(scale, k->a);",
            f"k->t = k->S = {marked};",
        ),
        c_function(
            "void rq_take_input(rq_known *k, rq_u32 t)", "rq_give_scale(k, rq_round_scale(t));", "k->t = t;"
        ),
        c_function("void rq_find_scale(rq_known *k, int candidate)", *find),
    ]


def _render_zero_points(recipe: Recipe, dtype: DType) -> list[str]:
    """§3.15. Without a zero point, `zero` and z are 0."""
    value, stored, find = ["return code;"], ["return u;"], ["rq_give_zero(k, 0);"]
    if recipe.zero_point:
        value, stored = decode_lines(recipe.element), cast_lines(Cast(recipe.element), "u")
        u = f"rq_nan_to_zero({render_expression(parse(recipe.zero_point), recipe)})"
        find = [*_locals(recipe.zero_point), f"rq_give_zero(k, rq_round_zero(rq_is_nan(k->S) ? 0 : {u}));"]
    if recipe.zero_point_format:
        value, stored = [f"return rq_from_{dtype.name}(code);"], [f"return {_to_float('u', dtype)};"]
    return [
        f"typedef rq_u{8 * dtype.itemsize} rq_stored_zero;\n",
        c_function("rq_u32 rq_zero_value(rq_u32 code)", *value),
        c_function("rq_u32 rq_round_zero(rq_u32 u)", *stored),
        c_function(
            "void rq_give_zero(rq_known *k, rq_u32 zero)", "k->zero = zero;", "k->z = rq_zero_value(zero);"
        ),
        c_function("void rq_find_zero(rq_known *k)", *find),
    ]


def adds_steps(recipe: Recipe) -> bool:
    """Whether the zero point is added to whole steps. It is then the last factor, as an rq_i32."""
    return recipe.adds_zero_point and recipe.element.is_integer


def _render_elements(recipe: Recipe, stochastic: bool) -> list[str]:
    """A NaN scale makes the first factor NaN, and with it every element's y."""
    fmt, cast = recipe.element, recipe.element_cast
    factors, y = split_factors(recipe, recipe.element_input, "x")
    code = ["(void)f;", *cast_lines(cast, "y", recipe.zero_sign, nan_code=0)]
    if adds_steps(recipe):
        code = [
            f"const rq_cast c = {render_cast(cast, limit=2**fmt.bits)};",
            f"return rq_encode_from(y, (rq_i32)f[{len(factors)}], {-fmt.max_negative_magnitude}, c);",
        ]
        factors.append("(rq_u32)rq_steps_of(k->zero, rq_element_cast().format)")
    elif recipe.adds_zero_point:
        y = f"rq_add({y}, f[{len(factors)}])"
        factors.append("k->z")
    parts = [
        _defines(FACTORS=len(factors)),
        c_function(
            "void rq_block_factors(const rq_known *k, rq_u32 *f)",
            *_locals(recipe.element_input),
            *_assignments(factors),
            "f[0] = rq_is_nan(k->S) ? RQ_NAN : f[0];",
        ),
        c_function("rq_u32 rq_element_input(rq_u32 x, const rq_u32 *f)", f"return {y};"),
    ]
    if not fmt.table:
        line = f"const rq_cast c = {render_cast(cast, recipe.zero_sign, nan_code=0)};"
        parts.insert(0, c_function("rq_cast rq_element_cast(void)", line, "return c;"))
    if stochastic:
        return parts
    whole = "return rq_element_code(rq_element_input(x, f), f);"
    return [
        *parts,
        c_function("rq_u32 rq_element_code(rq_u32 y, const rq_u32 *f)", *code),
        c_function("rq_u32 rq_element(rq_u32 x, const rq_u32 *f)", whole),
    ]


def _render_values(recipe: Recipe) -> list[str]:
    factors, value = split_factors(recipe, recipe.decode, "q")
    q = "const rq_u32 q = rq_element_value(code);"
    parts = [
        _defines(DECODE_FACTORS=len(factors)),
        c_function("rq_u32 rq_element_value(rq_u32 code)", *decode_lines(recipe.element)),
        c_function(
            "void rq_value_factors(rq_u32 scale, rq_u32 zero, rq_u32 g, rq_u32 A, rq_u32 *f)",
            "const rq_u32 S = rq_scale_value(scale), z = rq_zero_value(zero);",
            "(void)z, (void)g, (void)A;",
            *_assignments(factors),
            "f[0] = rq_is_nan(S) ? RQ_NAN : f[0];",
        ),
        c_function("rq_u32 rq_value(rq_u32 code, const rq_u32 *f)", q, f"return {value};"),
    ]
    if not recipe.error:
        return parts
    rounded = "rq_rounded_value(rq_element_input(x, f), rq_element_cast())"
    if recipe.element.table or adds_steps(recipe):
        rounded = "rq_element_value(rq_element(x, f))"
    trees: list[Tree] = []
    term = render_expression(parse(recipe.error), recipe, trees)
    factors = [render_expression(tree, recipe) for tree in trees] or ["0"]
    return [
        *parts,
        _defines(ERROR_FACTORS=len(factors)),
        c_function(
            "void rq_error_factors(const rq_known *k, rq_u32 *f)",
            *_locals(recipe.error),
            *_assignments(factors),
        ),
        c_function("rq_u32 rq_error_of(rq_u32 x, rq_u32 q, const rq_u32 *f)", "(void)f;", f"return {term};"),
        c_function(
            "rq_u32 rq_error(rq_u32 x, rq_u32 code, const rq_u32 *e)",
            "return rq_error_of(x, rq_element_value(code), e);",
        ),
        c_function("rq_u32 rq_element_rounded(rq_u32 x, const rq_u32 *f)", f"return {rounded};"),
    ]


def _render_transform(signs: str) -> list[str]:
    minus = sum(1 << i for i, sign in enumerate(signs) if sign == "-")
    words = [f"0x{minus >> at & 0xFFFFFFFF:08X}u" for at in range(0, len(signs), 32)]
    chosen = "".join(f"i < {32 * n + 32} ? {text} : " for n, text in enumerate(words[:-1])) + words[-1]
    return [
        _defines(TRANSFORM_LOG=len(signs).bit_length() - 1),
        c_function("rq_u32 rq_transform_sign(int i)", f"return ({chosen}) >> (i & 31) << 31;"),
        source("transform.h"),
    ]


def render_transform(signs: str) -> str:
    """A recipe's transform without its other steps. It needs `render_input` before it."""
    return _defines(TRANSFORM=len(signs)) + "".join(_render_transform(signs))


_SIMPLE = (
    c_function(
        "rq_u32 rq_scale(rq_u32 a, rq_u32 g, rq_u32 A)",
        "rq_known k = rq_begin(g, A);",
        "k.a = a;",
        "rq_find_scale(&k, 0);",
        "return k.scale;",
    ),
    c_function(
        "void rq_factors(rq_u32 scale, rq_u32 g, rq_u32 A, rq_u32 *f)",
        "rq_known k = rq_begin(g, A);",
        "rq_give_scale(&k, scale);",
        "rq_block_factors(&k, f);",
    ),
    c_function(
        "void rq_decode_factors(rq_u32 scale, rq_u32 g, rq_u32 A, rq_u32 *f)",
        "rq_value_factors(scale, 0, g, A, f);",
    ),
)


def is_simple(recipe: Recipe) -> bool:
    """Whether a scale needs only a, g and A, and an element only the stored scale, g and A."""
    return (
        not (recipe.error or recipe.zero_point or recipe.quantizing_names & {"lo", "hi", "m", "t"})
        and "a" not in names_in(recipe.element_input)
        and recipe.marks_not_finite
    )


def render_recipe(recipe: Recipe, dtype: DType, zero_point_dtype: DType | None = None) -> str:
    """C functions for each step of a recipe (§3.10). The block's shape is not part of them.

    `dtype` is the input's. To dequantize, give the types of the stored scales and zero points.
    Stochastic rounding has no rendering, so such a recipe gets no rq_element. Its codes still dequantize.
    """
    stochastic = recipe.rounding == "stochastic"
    recipe = recipe.replace(rounding="toward_zero") if stochastic else recipe
    defines = _defines(
        BITS=recipe.element.bits,
        HAS_GLOBAL=recipe.global_scale is not None,
        ROW_GLOBAL=recipe.has_row_global,
        HAS_ZERO=recipe.zero_point is not None,
        TABLE=bool(recipe.element.table),
        SIMPLE=is_simple(recipe),
        CANDIDATES=len(recipe.candidates),
        TRANSFORM=len(recipe.transform or ""),
        **{f"USES_{name.upper()}": name in recipe.quantizing_names for name in ("lo", "hi", "m")},
    )
    return "".join(
        [
            source("scaling.h"),
            defines,
            *_render_globals(recipe),
            *_render_scales(recipe, recipe.scale_dtype(dtype)),
            *_render_zero_points(
                recipe, recipe.zero_point_dtype(dtype if zero_point_dtype is None else zero_point_dtype)
            ),
            *_render_elements(recipe, stochastic),
            *_render_values(recipe),
            *(_render_transform(recipe.transform) if recipe.transform else ()),
            *(_SIMPLE if is_simple(recipe) else ()),
        ]
    )

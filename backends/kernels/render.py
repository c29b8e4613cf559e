"""Casts and recipes as C. Only numbers and fixed names are written: no text of a user's reaches a compiler.

Every value is a float32 bit pattern in an `rq_u32`. After `source("arithmetic.h")`, each function here adds:

render_input    rq_input, the raw type; rq_load(raw); rq_w(v), which rounds to that type
render_output   rq_output, the raw type; rq_store(v)
render_decode   RQ_BITS; rq_code_value(code)
render_encode   RQ_BITS; RQ_REFUSES_NAN; rq_code(x)
render_recipe   RQ_BITS; RQ_HAS_GLOBAL; RQ_FACTORS; RQ_DECODE_FACTORS; rq_stored_scale, the raw type;
                rq_element_cast(); rq_global(A); rq_implied_amax(g); rq_scale(a, g, A); rq_mark(scale, a);
                rq_scale_value(scale); rq_factors(scale, g, A, f); rq_element_input(x, f); rq_element(x, f);
                rq_decode_factors(scale, g, A, f); rq_value(code, f)

The factors `f` are the parts of an element's expression that are the same for its whole block.
`render_recipe` needs `render_input` before it.
"""

import struct
from functools import cache
from pathlib import Path

from refquant.floats import INFINITY, DType, float_name
from refquant.formats import Cast, Format
from refquant.recipes import Recipe
from refquant.recipes.expressions import Call, Constant, Symbol, Tree, chain, exact_divisor, parse

_FUNCTIONS = {
    "*": "rq_mul",
    "/": "rq_div",
    "min": "rq_min",
    "max": "rq_max",
    "nonzero": "rq_nonzero",
    "w": "rq_w",
}
_KINDS = {"none": "RQ_NONE", "fn": "RQ_FN_NAN", "ieee": "RQ_IEEE", "fnuz": "RQ_FNUZ"}


@cache
def source(name: str) -> str:
    """The text of a header in this folder."""
    return Path(__file__).with_name(name).read_text("utf-8")


def _word(value: float) -> str:
    bits = INFINITY if value >= 2.0**128 else struct.unpack("<I", struct.pack("<f", value))[0]
    return f"0x{bits:08X}"


def render_format(fmt: Format) -> str:
    """An rq_format initialiser."""
    kind = "RQ_INTEGER" if fmt.is_integer else _KINDS[fmt.specials] if fmt.has_zero else "RQ_NO_ZERO"
    return f"{{{kind}, {fmt.bits}, {fmt.signed:d}, {fmt.mantissa_bits}, {fmt.emin}, {fmt.max_code}}}"


def _cast(cast: Cast, zero_sign: str = "keep", nan_code: int | None = None) -> str:
    """An rq_cast initialiser. `nan_code` replaces §2.5."""
    fmt = cast.format
    saturate = cast.saturate or fmt.nan_code is None
    ceiling = fmt.magnitude(fmt.max_code + (not saturate))
    negative_ceiling = fmt.magnitude(fmt.max_negative_magnitude + (not saturate)) if fmt.signed else 0
    nan_sign = 0
    if nan_code is None and fmt.nan_code is not None:
        nan_code, nan_sign = fmt.nan_code, fmt.sign_bit
    elif nan_code is None:
        nan_code = fmt.max_code if cast.nan == "max" else 0
    zero_sign = zero_sign if fmt.has_negative_zero else "positive"
    return (
        f"{{{render_format(fmt)}, RQ_{cast.rounding.upper()}, {saturate:d}, RQ_{zero_sign.upper()}, "
        f"{_word(ceiling)}, {_word(negative_ceiling)}, {nan_code}, {nan_sign}}}"
    )


def _function(signature: str, *lines: str) -> str:
    return "\n".join([f"RQ_FN {signature} {{", *(f"  {line}" for line in lines), "}\n"])


_ELEMENT = _function(
    "rq_u32 rq_element(rq_u32 x, const rq_u32 *f)",
    "return rq_encode(rq_element_input(x, f), rq_element_cast());",
)


def render_input(dtype: DType, *, for_cast: bool = False) -> str:
    """How elements of `dtype` are read. A cast sees a float64 in full, and a recipe its nearest float32."""
    name = float_name(dtype)
    load = "float64_to_odd" if for_cast and name == "float64" else name
    rounded = f"rq_from_{name}(rq_to_{name}(v))" if dtype.itemsize == 2 else "v"
    return (
        f"typedef rq_u{8 * dtype.itemsize} rq_input;\n"
        + _function("rq_u32 rq_load(rq_input raw)", f"return rq_from_{load}(raw);")
        + _function("rq_u32 rq_w(rq_u32 v)", f"return {rounded};")
    )


def render_output(dtype: DType) -> str:
    """How dequantized values are narrowed to `dtype`."""
    return f"typedef rq_u{8 * dtype.itemsize} rq_output;\n" + _function(
        "rq_output rq_store(rq_u32 v)", f"return (rq_output)rq_to_{float_name(dtype)}(v);"
    )


def render_decode(fmt: Format) -> str:
    return f"#define RQ_BITS {fmt.bits}\n" + _function(
        "rq_u32 rq_code_value(rq_u32 code)",
        f"const rq_format f = {render_format(fmt)};",
        "return rq_decode(code, f);",
    )


def render_encode(cast: Cast) -> str:
    defines = f"#define RQ_BITS {cast.format.bits}\n#define RQ_REFUSES_NAN {cast.refuses_nan:d}\n"
    return defines + _function(
        "rq_u32 rq_code(rq_u32 x)", f"const rq_cast c = {_cast(cast)};", "return rq_encode(x, c);"
    )


def render_expression(tree: Tree, recipe: Recipe) -> str:
    match tree:
        case Constant(value):
            return f"{_word(value)}u /* {value:.9g} */"
        case Symbol("Q"):
            return render_expression(Constant(recipe.element.max), recipe)
        case Symbol("P"):
            return render_expression(Constant(2.0**recipe.element.emax), recipe)
        case Symbol(name):  # Recipe has checked that it is one of §3.10's
            return name
    return f"{_FUNCTIONS[tree.function]}({', '.join(render_expression(a, recipe) for a in tree.arguments)})"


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
            continue
        by_inverse = operator == "/" and powers_of_two and _is_scale(factor)
        rest = f"{_FUNCTIONS['*' if by_inverse else operator]}({rest}, f[{len(factors)}])"
        factors.append("rq_inverse_of_power(S)" if by_inverse else render_expression(factor, recipe))
    return factors, rest


def _factor_function(name: str, factors: list[str]) -> str:
    """A NaN scale makes the first factor NaN, and with it every element's result."""
    return _function(
        f"void {name}(rq_u32 scale, rq_u32 g, rq_u32 A, rq_u32 *f)",
        "const rq_u32 S = rq_scale_value(scale);",
        "(void)g, (void)A;",
        *(f"f[{index}] = {factor};" for index, factor in enumerate(factors)),
        "f[0] = rq_is_nan(S) ? RQ_NAN : f[0];",
    )


def _scale_steps(recipe: Recipe) -> list[str]:
    """Lines of C that leave a block's stored scale in `scale` (§3.10, steps 2 to 4)."""
    tree, cast = parse(recipe.candidates[0]), recipe.scale_cast
    if cast is None:
        return [f"rq_u32 scale = rq_min(rq_nan_to_zero({render_expression(tree, recipe)}), RQ_MAX);"]
    lines = [f"const rq_cast c = {_cast(cast)};"]
    if divisor := exact_divisor(tree):
        up = cast.rounding == "toward_positive"
        return [
            *lines,
            f"rq_u32 scale = rq_exact_scale(a, {render_expression(divisor, recipe)}, {up:d}, c.format);",
        ]
    lines.append(
        f"rq_u32 scale = rq_encode((rq_u32)rq_size(rq_nan_to_zero({render_expression(tree, recipe)})), c);"
    )
    if isinstance(recipe.zero_scale, int | float):
        lines.append(f"scale = scale ? scale : rq_encode({_word(recipe.zero_scale)}u, c);")
    return lines


def _render_scales(recipe: Recipe) -> list[str]:
    def optional(text: str | None) -> str:
        return render_expression(parse(text), recipe) if text else "RQ_ONE"

    fmt = recipe.narrow_scale
    value = (
        [f"const rq_format f = {render_format(fmt)};", "return rq_decode(scale, f);"]
        if fmt
        else ["return scale;"]
    )
    nan = fmt.nan_code if fmt else "RQ_NAN"
    return [
        f"typedef {'rq_u8' if fmt else 'rq_u32'} rq_stored_scale;\n",
        _function(
            "rq_u32 rq_global(rq_u32 A)",
            "(void)A;",
            f"return rq_usable_or_one({optional(recipe.global_scale)});",
        ),
        _function(
            "rq_u32 rq_implied_amax(rq_u32 g)", "(void)g;", f"return {optional(recipe.amax_from_global)};"
        ),
        _function("rq_u32 rq_mark(rq_u32 scale, rq_u32 a)", f"return rq_is_finite(a) ? scale : {nan};"),
        _function(
            "rq_u32 rq_scale(rq_u32 a, rq_u32 g, rq_u32 A)",
            *_scale_steps(recipe),
            "(void)g, (void)A;",
            "return rq_mark(scale, a);",
        ),
        _function("rq_u32 rq_scale_value(rq_u32 scale)", *value),
    ]


def render_recipe(recipe: Recipe) -> str:
    """C functions for each step of a recipe (§3.10). The block's shape is not part of them.

    Stochastic rounding has no rendering, so such a recipe gets no rq_element. Its codes still dequantize.
    """
    stochastic = recipe.rounding == "stochastic"
    recipe = recipe.replace(rounding="toward_zero") if stochastic else recipe
    factors, scaled = split_factors(recipe, recipe.element_input, "x")
    decode_factors, value = split_factors(recipe, recipe.decode, "q")
    element = _cast(recipe.element_cast, recipe.zero_sign, nan_code=0)
    return "".join(
        [
            f"#define RQ_BITS {recipe.element.bits}\n",
            f"#define RQ_HAS_GLOBAL {recipe.global_scale is not None:d}\n",
            f"#define RQ_FACTORS {len(factors)}\n",
            f"#define RQ_DECODE_FACTORS {len(decode_factors)}\n",
            *_render_scales(recipe),
            _function("rq_cast rq_element_cast(void)", f"const rq_cast c = {element};", "return c;"),
            _factor_function("rq_factors", factors),
            _function("rq_u32 rq_element_input(rq_u32 x, const rq_u32 *f)", f"return {scaled};"),
            "" if stochastic else _ELEMENT,
            _factor_function("rq_decode_factors", decode_factors),
            _function(
                "rq_u32 rq_value(rq_u32 code, const rq_u32 *f)",
                "const rq_u32 q = rq_decode(code, rq_element_cast().format);",
                f"return {value};",
            ),
        ]
    )

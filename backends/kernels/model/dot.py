"""A dot product as one stand-alone C file, and its DPI-C imports.

The arithmetic is that of products.py. model_ratio.h adds G (§6.3), and model_dot.h the reading of a vector.
A user's text appears in one place only: the title, escaped, in a comment.

RQ_K, RQ_RUN                          the lanes, and those of a run of §7.9
RQ_A_SCALES, RQ_B_SCALES              how many scales the unit sees
RQ_A_FLOAT_BLOCK, RQ_B_FLOAT_BLOCK    the lanes to a float32 scale, or 0 without such scales
RQ_SUM_BITS, RQ_EXACT_FACTORS         which of model_dot.h's three results it is, if not a unit's
RQ_RATIO_FACTORS, RQ_RATIO_PLACE      room for both Gs, and the last place of a sum that they multiply
"""

from dataclasses import dataclass
from textwrap import fill

from refquant.floats import Array
from refquant.recipes import Recipe
from refquant.recipes.expressions import Symbol, parse
from refquant.reference.dot import factors_of

from ..products import Form, extent, render_macros, scaled_extent
from ..render import render_expression, source
from .schemes import SV_NOTES, c_file, c_table, header

_LAYOUT = """\
Each argument is a field of a vector, as on a line of its hex file with lane 0 in the lowest bits.
That holds even if the set was written with --reverse-lanes or --element-per-line."""


@dataclass(frozen=True)
class DotModel:
    """All that a model depends on.

    recipes, blocks: for a and b, the recipe if there is one, and the lanes that share a scale.
    widths: the bits of each operand's field, in order.
    exact_factors: G and float32 scales are taken exactly (§6.4), and not by an epilogue.
    """

    form: Form
    lanes: int
    recipes: tuple[Recipe | None, ...]
    blocks: tuple[int, ...]
    widths: dict[str, int]
    exact_factors: bool
    sum_bits: int | None

    @property
    def float_blocks(self) -> list[int]:
        pairs = zip(self.recipes, self.blocks, strict=True)
        return [block if recipe and recipe.narrow_scale is None else 0 for recipe, block in pairs]

    @property
    def has_ratios(self) -> bool:
        return self.exact_factors or self.form.epilogue

    @property
    def function(self) -> str:
        return "rq_model_sum" if self.sum_bits else "rq_model_dot"


def _words(bits: int) -> int:
    return -(-bits // 32)


def _ratio_steps(recipe: Recipe | None) -> list[str]:
    """A call for each factor of G."""
    if recipe is None:
        return []
    return [
        f"rq_ratio_{'times' if power > 0 else 'over'}(G, {render_expression(leaf, recipe)});"
        for leaf, power in factors_of(parse(recipe.decode))
        if leaf not in (Symbol("q"), Symbol("S"))
    ]


def _ratio(side: str, recipe: Recipe | None) -> str:
    lines = []
    if recipe and recipe.amax_from_global:
        lines += [
            f"const rq_u32 A = {render_expression(parse(recipe.amax_from_global), recipe)};",
            "(void)A;",
        ]
    lines += ["G->is_real &= g && g < RQ_INFINITY;", *_ratio_steps(recipe)]
    body = "".join(f"  {line}\n" for line in lines)
    return f"RQ_FN void rq_{side}_ratio(rq_ratio *G, rq_u32 g) {{\n{body}}}\n"


def _macros(model: DotModel) -> str:
    form, lanes = model.form, model.lanes
    macros: dict[str, object] = {"K": lanes, "RUN": min(lanes, *(n or lanes for n in model.float_blocks))}
    for side, seen, block in zip("AB", (form.a, form.b), model.float_blocks, strict=True):
        macros[f"{side}_SCALES"] = -(-lanes // seen.block) if seen.scale_format else 0
        macros[f"{side}_FLOAT_BLOCK"] = block
    macros |= {"SUM_BITS": model.sum_bits or 0, "EXACT_FACTORS": int(model.exact_factors)}
    limbs = _words(model.sum_bits or 0) + 1
    if model.has_ratios:
        # A float32 that multiplies or divides moves either end of a sum by at most this many places.
        step, products = -extent("float32").least, scaled_extent(form.a).times(scaled_extent(form.b))
        count = sum(len(_ratio_steps(recipe)) for recipe in model.recipes)
        reach = step * (count + sum(map(bool, model.float_blocks)))
        least = min(products.least - reach, -reach, -step - 3)
        top = max(products.top + reach, reach, step) + lanes.bit_length() + 1
        macros |= {"RATIO_FACTORS": max(count, 1), "RATIO_PLACE": f"({least})"}
        limbs = (top - least) // 32 + 3
    text = "".join(f"#define RQ_{name} {value}\n" for name, value in macros.items())
    return text + f"#if RQ_LIMBS < {limbs}\n#undef RQ_LIMBS\n#define RQ_LIMBS {limbs}\n#endif\n" * (limbs > 1)


def _purpose(model: DotModel) -> str:
    if model.sum_bits:
        return "Writes the integer sum (7.11), and returns the bit special: 1 if an element is not finite."
    return f"The dot product, as the bits of a {model.form.result}."


def _export(model: DotModel, packed: bool) -> str:
    """One function of the interface. On arrays, g and the addend are passed by value."""
    widths = model.widths

    def by_value(name: str) -> bool:
        return not packed and name.endswith(("global", "addend"))

    def word(name: str, absent: str) -> str:
        return absent if name not in widths else name if by_value(name) else f"*{name}"

    def operand(side: str) -> str:
        scales = f"{side}_scales" if f"{side}_scales" in widths else "0"
        return f"{side} = {{{side}_codes, {scales}, {word(f'{side}_global', 'RQ_ONE')}, {packed:d}}}"

    parameters = [f"rq_u32 {name}" if by_value(name) else f"const rq_u32 *{name}" for name in widths]
    parameters += ["rq_u32 *sum"] * bool(model.sum_bits)
    last = "sum" if model.sum_bits else word("addend", "0") + " & 0xFFFF" * (widths.get("addend") == 16)
    head = f"RQ_EXPORT {'int' if model.sum_bits else 'rq_u32'} {model.function}{'_arrays' * (not packed)}("
    return (
        head + "\n    " + ",\n    ".join(parameters) + ") {\n"
        f"  const rq_operand {operand('a')}, {operand('b')};\n"
        f"  return rq_compute(a, b, {last});\n}}\n"
    )


def _self_test(model: DotModel) -> str:
    """A row has the words of each operand, then those of the result, then special."""
    arguments, at = "", 0
    for width in model.widths.values():
        arguments, at = f"{arguments}row + {at}, ", at + _words(width)
    check = f"wrong += rq_model_dot({arguments.removesuffix(', ')}) != row[{at}];"
    if model.sum_bits:
        count = _words(model.sum_bits)
        check = (
            f"rq_u32 sum[{count}];\n"
            f"    int differs = rq_model_sum({arguments}sum) != (int)row[{at + count}];\n"
            f"    for (int word = 0; word < {count}; word++) differs |= sum[word] != row[{at} + word];\n"
            "    wrong += differs;"
        )
    return (
        "/* The number of results that differ from the reference's: 0 in a sound build. */\n"
        "RQ_EXPORT int rq_model_self_test(void) {\n  int wrong = 0;\n"
        "  for (int i = 0; i < RQ_ROWS(rq_dot_tests); i++) {\n    const rq_u32 *row = rq_dot_tests[i];\n"
        f"    {check}\n  }}\n  return wrong;\n}}\n"
    )


def _interface(model: DotModel) -> list[str]:
    words = f"{_LAYOUT} It is given as 32-bit words, the lowest first, as DPI-C passes a packed vector."
    notes = fill(words, 110, initial_indent=" * ", subsequent_indent=" * ", break_on_hyphens=False)
    return [
        f"/* ---- The interface. Every number is a bit pattern ----\n *\n{notes} */\n",
        f"/* {_purpose(model)} */\n{_export(model, True)}",
        f"/* The same, with a word of an array for each code and each scale. */\n{_export(model, False)}",
        _self_test(model),
    ]


def _imports(model: DotModel) -> str:
    ports = [f"input bit [{width - 1}:0] {name}" for name, width in model.widths.items()]
    ports += [f"output bit [{model.sum_bits - 1}:0] sum"] if model.sum_bits else []
    listed = ",\n    ".join(ports)
    return (
        "".join(f"// {line}\n" for line in _LAYOUT.splitlines()) + f"\n// {_purpose(model)}\n"
        f'import "DPI-C" function int{" unsigned" * (not model.sum_bits)} {model.function}(\n    {listed});\n'
        "\n// The number of results that differ from the reference's: 0 in a sound build.\n"
        'import "DPI-C" function int rq_model_self_test();\n'
    )


def render_dot_model(model: DotModel, title: str, file: str, tests: Array) -> dict[str, str]:
    """The texts of model.c and model.svh.

    title: a C string. file: the header that computes a result. tests: the self-test's rows of words.
    """
    heading = (
        f"// A bit-exact model of {title}, with {model.lanes} lanes.\n"
        "// It gives results only, and has no exception flags.\n"
    )
    parts = [
        "/* ---- This dot product ---- */\n",
        render_macros(model.form) + _macros(model),
        source("sums.h"),
        source("products.h"),
    ]
    if model.has_ratios:
        parts += [header("model_ratio.h"), *map(_ratio, "ab", model.recipes)]
    return {
        "model.c": c_file(heading, [*parts, header(file)], 32, [c_table("dot", tests)], _interface(model)),
        "model.svh": heading + SV_NOTES + _imports(model),
    }

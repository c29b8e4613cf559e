"""The CUDA text of each module, and the choice of its fast paths. Nothing here needs CuPy or a device."""

import dataclasses
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from refquant.floats import FLOAT16, FLOAT32, FLOAT64, DType
from refquant.formats import FORMATS, NEAREST_ROUNDINGS, Cast, Format
from refquant.recipes import Recipe
from refquant.recipes.expressions import chain, parse, symbols
from refquant.reference.blocks import evaluate

from ..kernels import render
from ..kernels.products import Form, render_product
from ..kernels.render_casts import c_function
from .geometry import DENSE_RUN, columns_a_thread, widest

_FAST_FORMATS = ("e2m1", "e4m3", "e5m2")
_READING = ("shortcuts.cuh", "inputs.cuh", "walk.cuh")


@cache
def _file(name: str) -> str:
    return (Path(__file__).parent / "source" / name).read_text("utf-8")


def assemble(rendered: str, *files: str, **defines: str | int) -> str:
    """The shared arithmetic, the C that was rendered for one job, some macros, and files of this folder."""
    macros = [f"#define {name} {value}" for name, value in defines.items()]
    return "\n".join([render.source("arithmetic.h"), rendered, *macros, *map(_file, ("runs.cuh", *files))])


def _input(dtype: DType, *, for_cast: Cast | None = None) -> str:
    return render.render_input(dtype, for_cast=for_cast) + f"#define RQ_FLOAT16 {dtype == FLOAT16:d}\n"


def fast_encoder(cast: Cast, zero_sign: str = "keep") -> str:
    """The fast path of shortcuts.cuh that computes this cast, or RQ_PLAIN. A format's name plays no part."""
    saturates = cast.saturate or cast.format.nan_code is None
    if cast.rounding == "ties_even" and saturates and zero_sign == "keep":
        for name in _FAST_FORMATS:
            if dataclasses.replace(cast.format, name=name) == FORMATS[name]:
                return f"RQ_{name.upper()}"
    return "RQ_PLAIN"


def _only_scales(recipe: Recipe, dtype: DType) -> bool:
    """Whether y is x under products and quotients alone, by factors that are expected to be above 0.

    A kernel tests those that vary by block. The constant ones are tested here.
    """
    steps = [step for step in chain(parse(recipe.element_input), "x") if step[0] != "w"]
    fixed = [tree for _, tree in steps if tree is not None and symbols(tree) <= recipe.constants.keys()]
    with np.errstate(all="ignore"):
        return (
            not (recipe.adds_zero_point or recipe.has_signed_scales)
            and all(operator in "*/" for operator, _ in steps)
            and all(0 < evaluate(tree, recipe.constants, dtype) < np.inf for tree in fixed)
        )


def element_encoder(recipe: Recipe, dtype: DType) -> str:
    """`fast_encoder` for a recipe's elements. The fast paths take no NaN, and one takes the sign from x."""
    return fast_encoder(recipe.element_cast, recipe.zero_sign) if _only_scales(recipe, dtype) else "RQ_PLAIN"


def uses_reciprocal(recipe: Recipe, dtype: DType) -> bool:
    """Whether y is one division of a 16-bit x, and every y up to 2^-30 has the zero code of its sign."""
    element = recipe.element
    return (
        dtype.itemsize == 2
        and _only_scales(recipe, dtype)
        and render.split_factors(recipe, recipe.element_input, "x")[1] == "rq_div(x, f[0])"
        and recipe.rounding in NEAREST_ROUNDINGS
        and recipe.zero_sign in ("keep", "positive")
        and element.magnitude(1) > 2.0**-29
    )


def _noise(cast: Cast) -> str:
    """What noise.cuh needs."""
    if cast.rounding != "stochastic":
        return "#define RQ_STOCHASTIC 0\n"
    return f"#define RQ_STOCHASTIC 1\n#define RQ_FORMAT {render.render_format(cast.format)}\n"


def _final_rounding(rounding: str) -> str:
    """The mode of the cast that follows the step of noise.cuh."""
    return "ties_even" if rounding == "stochastic" else rounding


def encoder(cast: Cast, dtype: DType) -> str:
    final = dataclasses.replace(cast, rounding=_final_rounding(cast.rounding))
    rendered = _input(dtype, for_cast=cast) + render.render_encode(final) + _noise(cast)
    return assemble(rendered, *_READING, "noise.cuh", "encode.cu", RQ_ENCODER=fast_encoder(cast))


def decoder(fmt: Format) -> str:
    return assemble(render.render_decode(fmt), "walk.cuh", "decode.cu")


def _quantizer(recipe: Recipe, dtype: DType, *files: str, rendered: str = "", **defines: int) -> str:
    final = recipe.with_cast(_final_rounding(recipe.rounding))
    return assemble(
        _input(dtype) + render.render_recipe(final, dtype) + rendered,
        *_READING,
        *("globals.cuh", "elements.cuh", *files),
        RQ_ENCODER=element_encoder(recipe, dtype),
        RQ_RECIPROCAL=int(uses_reciprocal(recipe, dtype)),
        **defines,
    )


def decodes_by_shifting(fmt: Format) -> bool:
    """Whether the fast path "shift" of values.cuh gives this format's values."""
    is_float = not fmt.table and fmt.has_zero and fmt.has_negative_zero and fmt.emin <= 1
    return is_float and (fmt.specials == "none" or (fmt.specials in ("fn", "ieee") and fmt.bits == 8))


def _values(recipe: Recipe, dtype: DType) -> str:
    """What values.cuh needs after the recipe's own functions."""
    _, value = render.split_factors(recipe, recipe.decode, "q")
    return (
        render.render_output(dtype)
        + c_function("rq_u32 rq_value_of(rq_u32 q, const rq_u32 *f)", f"return {value};")
        + f"#define RQ_SHIFTS {decodes_by_shifting(recipe.element):d}\n"
        + f"#define RQ_TO_FLOAT16 {dtype == FLOAT16:d}\n"
    )


def fused_quantizer(
    recipe: Recipe, dtype: DType, kernel: str, run: int, output: DType | None = None, given: bool = False
) -> str:
    """`kernel` is runs, teams or columns, and `given` says whether the caller gives A or g.

    With the type of an `output`, it is fake_quantize.
    """
    return _quantizer(
        recipe,
        dtype,
        *(() if output is None else ("values.cuh",)),
        *("fused.cuh", "columns.cu" if kernel == "columns" else "fused.cu"),
        rendered="" if output is None else _values(recipe, output),
        RQ_FAKE=int(output is not None),
        RQ_GIVEN=int(given),
        RQ_RUN=run,
        RQ_TEAMS=int(kernel == "teams"),
        RQ_WIDEST=widest(dtype.itemsize, output),
        RQ_ACROSS=columns_a_thread(recipe.element.bits),
    )


def needs_extremes(recipe: Recipe) -> bool:
    """Whether a block's amax is not all that the recipe measures."""
    return bool(recipe.quantizing_names & {"lo", "hi", "m"})


@lru_cache(maxsize=512)
def stored_factors(recipe: Recipe) -> int:
    """How many factors general.cu keeps in memory for each block."""
    factors, _ = render.split_factors(recipe, recipe.element_input, "x")
    return 0 if render.is_simple(recipe) else len(factors) + recipe.adds_zero_point


def general_quantizer(recipe: Recipe, dtype: DType) -> str:
    files, noise = ("measured.cuh", "search.cuh", "noise.cuh", "general.cu"), _noise(recipe.element_cast)
    return _quantizer(recipe, dtype, *files, rendered=noise, RQ_EXTREMES=int(needs_extremes(recipe)))


def transformed_dtype(dtype: DType) -> DType:
    """The type that holds x' (§3.18) exactly, and under which a recipe does what it does under `dtype`."""
    return dtype if dtype.itemsize == 2 else FLOAT32


def transformer(signs: str, dtype: DType) -> str:
    rendered = _input(dtype) + render.render_output(transformed_dtype(dtype)) + render.render_transform(signs)
    return assemble(rendered, *_READING, "transform.cu")


def dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType] = (FLOAT32, FLOAT32)) -> str:
    """`stored` are the types of the scales and the zero points, where the recipe leaves them to the input."""
    rendered = render.render_input(FLOAT32) + render.render_output(dtype)
    rendered += render.render_recipe(recipe, *stored)
    return assemble(rendered, "walk.cuh", "globals.cuh", "dequantize.cu")


def dense_dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType] = (FLOAT32, FLOAT32)) -> str:
    rendered = render.render_input(FLOAT32) + render.render_recipe(recipe, *stored) + _values(recipe, dtype)
    return assemble(rendered, "shortcuts.cuh", "globals.cuh", "values.cuh", "dense.cu", RQ_RUN=DENSE_RUN)


def encodes_fp4(text: str) -> bool:
    """Whether a module has a use for Blackwell's FP4 conversion."""
    return "#define RQ_ENCODER RQ_E2M1\n" in text


def with_fp4_pairs(text: str) -> str:
    """A module with that conversion in place of the portable form, and with the kernel that checks it."""
    return f"#define RQ_FP4_PAIRS 1\n{text}\n{_file('fp4.cu')}"


def multiplier(form: Form) -> str:
    """The namespace keeps the names of products.h apart from those of runs.cuh."""
    return assemble(f"namespace product {{\n{render_product(form)}}}\n", "matmul.cu")


def _statistic(dtype: DType, file: str, rendered: str = "", **defines: str | int) -> str:
    return assemble(_input(dtype) + rendered + render.source("statistics.h"), *_READING, file, **defines)


def reducer(reduction: str, dtype: DType) -> str:
    """`reduction` is amax, finite_amax or min_max."""
    key = f"rq_key{8 * dtype.itemsize}"
    return _statistic(dtype, "reduce.cu", RQ_REDUCTION=f"RQ_{reduction.upper()}", RQ_SIGNED_KEY=key)


def counter(dtype: DType) -> str:
    return _statistic(dtype, "histogram.cu")


def scaler(dtype: DType, output: DType, rounding: str, half_division: bool) -> str:
    return _statistic(
        dtype,
        "scale.cu",
        render.render_output(output),
        RQ_ROUNDING=f"RQ_ROUND_{rounding.upper()}",
        RQ_HALF_DIVISION=int(half_division),
        RQ_FLOAT64=int(dtype == FLOAT64),
    )

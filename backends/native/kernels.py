"""Which C text makes each kernel, and which check it has to pass."""

import dataclasses
from functools import lru_cache, partial

from refquant.floats import FLOAT32, FLOAT_TYPES, DType, float_name
from refquant.formats import Cast, Format
from refquant.recipes import Recipe

from ..kernels import selfcheck
from ..kernels.render import (
    adds_steps,
    render_decode,
    render_input,
    render_output,
    render_recipe,
    split_factors,
)
from ..kernels.render_casts import c_function, cast_lines, render_cast
from . import operations
from .library import Library, load, local_source

_QUANTIZING = ("blocks.h", "reader.h", "measure.h", "scales.h", "search.h", "elements.h", "quantize.c")


def _files(*names: str) -> str:
    return "".join(map(local_source, ("vectors.h", "lanes.h", *names)))


def _defines(**macros: object) -> str:
    return "".join(f"#define RQ_{name} {text}\n" for name, text in macros.items())


def _cast_text(cast: Cast) -> str:
    """What encode.c needs. Stochastic rounding is a step of its own, before a cast with ties to even."""
    stochastic = cast.rounding == "stochastic"
    cast = dataclasses.replace(cast, rounding="ties_even") if stochastic else cast
    text = _defines(REFUSES_NAN=int(cast.refuses_nan), STOCHASTIC=int(stochastic))
    if cast.format.table:
        return text + c_function("rq_u32 rq_code(rq_u32 x)", *cast_lines(cast, "x"))
    text += c_function("rq_cast rq_the_cast(void)", f"return (rq_cast){render_cast(cast)};")
    return text + "#define rq_code(x) rq_quick_code(x, rq_the_cast())\n"


@lru_cache(maxsize=512)
def encoder(cast: Cast, dtype: DType) -> Library:
    text = render_input(dtype, for_cast=cast) + _cast_text(cast) + _files("casts.h", "encode.c")
    check = selfcheck.check_stochastic_encode if cast.rounding == "stochastic" else selfcheck.check_encode
    return load(text, partial(check, operations.encode, cast, dtype), wide=True)


@lru_cache(maxsize=512)
def decoder(fmt: Format) -> Library:
    text = render_decode(fmt) + local_source("decode.c")
    return load(text, partial(selfcheck.check_decode, operations.decode, fmt), wide=True)


def _value_text(recipe: Recipe) -> str:
    """rq_value, from the code's own value q."""
    value = split_factors(recipe, recipe.decode, "q")[1]
    return c_function("rq_u32 rq_value_of(rq_u32 q, const rq_u32 *f)", f"return {value};")


def _recipe_text(recipe: Recipe, dtype: DType, output: DType | None) -> str:
    """What quantize.c needs. A short table's thresholds are padded to 15."""
    stochastic = recipe.rounding == "stochastic"
    recipe = recipe.replace(rounding="ties_even") if stochastic else recipe
    read = FLOAT32 if dtype.itemsize == 8 else dtype  # reader.h narrows float64
    text = (
        render_input(read)
        + render_output(FLOAT32 if output is None else output)
        + render_recipe(recipe, dtype)
    )
    text += _value_text(recipe)
    if 0 < len(recipe.element.table) <= 16:
        thresholds = [f"{value.hex()}f" for value in recipe.element.thresholds] + ["__builtin_inff()"] * 15
        text += _defines(THRESHOLDS=", ".join(thresholds[:15]))
    return text + _defines(
        SOURCE_BYTES=dtype.itemsize,
        INPUT_DIGITS=FLOAT_TYPES[read.name][0] + 1,
        TO_INPUT=f"rq_to_{float_name(read)}",
        EACH_CANDIDATE=" ".join(f"RQ_CANDIDATE({number})" for number in range(len(recipe.candidates))),
        PLAIN_CAST=int(not (recipe.element.table or adds_steps(recipe))),
        STOCHASTIC=int(stochastic),
        FAKE=int(output is not None),
    )


@lru_cache(maxsize=512)
def quantizer(recipe: Recipe, dtype: DType, output: DType | None = None) -> Library:
    """With the type of an `output`, the kernel is that of fake_quantize."""
    text = _recipe_text(recipe, dtype, output) + _files("casts.h", *_QUANTIZING)
    run = operations.quantize if output is None else partial(operations.fake_quantize, dtype=output)
    check = partial(selfcheck.check_every_job, run, recipe, dtype, output)
    return load(text, check, "#define RQ_COMPARES_FLOATS\n", wide=True)


@lru_cache(maxsize=512)
def dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType]) -> Library:
    """`stored` are the types of the scales and of the zero points."""
    steps = render_input(FLOAT32) + render_output(dtype) + render_recipe(recipe, *stored)
    text = steps + _value_text(recipe) + _files("blocks.h", "dequantize.c")
    check = partial(selfcheck.check_dequantize, operations.dequantize, recipe, dtype, stored=stored)
    return load(text, check, wide=True)

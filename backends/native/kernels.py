"""Which C text makes each kernel, and which check it has to pass."""

from functools import lru_cache, partial

from refquant.floats import FLOAT32, FLOAT_TYPES, DType, float_name
from refquant.formats import Cast, Format
from refquant.recipes import Recipe

from ..kernels import selfcheck
from ..kernels.render import render_decode, render_encode, render_input, render_output, render_recipe
from . import operations
from .library import Library, load, local_source


def _files(*names: str) -> str:
    return "".join(map(local_source, names))


@lru_cache(maxsize=512)
def encoder(cast: Cast, dtype: DType) -> Library:
    text = render_input(dtype, for_cast=cast) + render_encode(cast) + _files("lanes.h", "encode.c")
    return load(text, partial(selfcheck.check_encode, operations.encode, cast, dtype))


@lru_cache(maxsize=512)
def decoder(fmt: Format) -> Library:
    text = render_decode(fmt) + _files("decode.c")
    return load(text, partial(selfcheck.check_decode, operations.decode, fmt))


def _macros(recipe: Recipe, dtype: DType) -> str:
    """What quantize.c needs beside the rendered recipe. A short table's thresholds are padded to 15."""
    macros = {
        "INPUT_DIGITS": str(min(FLOAT_TYPES[dtype.name][0] + 1, 24)),
        "TO_INPUT": f"rq_to_{float_name(dtype)}",
        "EACH_CANDIDATE": " ".join(f"RQ_CANDIDATE({number})" for number in range(len(recipe.candidates))),
    }
    if 0 < len(recipe.element.table) <= 16:
        thresholds = [f"{value.hex()}f" for value in recipe.element.thresholds] + ["__builtin_inff()"] * 15
        macros["THRESHOLDS"] = ", ".join(thresholds[:15])
    return "".join(f"#define RQ_{name} {text}\n" for name, text in macros.items())


@lru_cache(maxsize=512)
def quantizer(recipe: Recipe, dtype: DType) -> Library:
    files = _files("lanes.h", "blocks.h", "reader.h", "measure.h", "scales.h", "search.h", "quantize.c")
    text = render_input(dtype) + render_recipe(recipe, dtype) + _macros(recipe, dtype) + files
    return load(
        text,
        partial(selfcheck.check_quantize, operations.quantize, recipe, dtype),
        "#define RQ_COMPARES_FLOATS\n",
    )


@lru_cache(maxsize=512)
def dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType]) -> Library:
    """`stored` are the types of the scales and of the zero points."""
    steps = render_input(FLOAT32) + render_output(dtype) + render_recipe(recipe, *stored)
    text = steps + _files("lanes.h", "blocks.h", "dequantize.c")
    return load(
        text, partial(selfcheck.check_dequantize, operations.dequantize, recipe, dtype, stored=stored)
    )

"""Which C text makes each kernel, and which check it has to pass."""

from functools import lru_cache

from refquant.floats import FLOAT32, DType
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
    def check(library: Library) -> None:
        selfcheck.check_encode(lambda x: operations.encode(library, x, cast), cast, dtype)

    return load(
        render_input(dtype, for_cast=True) + render_encode(cast) + _files("lanes.h", "encode.c"), check
    )


@lru_cache(maxsize=512)
def decoder(fmt: Format) -> Library:
    def check(library: Library) -> None:
        selfcheck.check_decode(lambda codes: operations.decode(library, codes), fmt)

    return load(render_decode(fmt) + _files("decode.c"), check)


@lru_cache(maxsize=512)
def quantizer(recipe: Recipe, dtype: DType) -> Library:
    def check(library: Library) -> None:
        selfcheck.check_quantize(lambda x, job: operations.quantize(library, x, job), recipe, dtype)

    steps = render_input(dtype) + render_recipe(recipe)
    return load(steps + _files("lanes.h", "blocks.h", "quantize.c"), check)


@lru_cache(maxsize=512)
def dequantizer(recipe: Recipe, dtype: DType) -> Library:
    def check(library: Library) -> None:
        selfcheck.check_dequantize(lambda q: operations.dequantize(library, q, dtype), recipe, dtype)

    steps = render_input(FLOAT32) + render_output(dtype) + render_recipe(recipe)
    return load(steps + _files("lanes.h", "blocks.h", "dequantize.c"), check)

"""The Python half of factors.cu: the factors of §7.9, for a quantized operand that lies on the device."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from refquant.arrays import to_host
from refquant.errors import BackendError, InvalidValueError
from refquant.floats import FLOAT32, NAN, Array, DType, narrow, native_order, round_exact, widen
from refquant.multiply import scales_by_row, tensor_factors
from refquant.quantized import QuantizedTensor
from refquant.recipes import Recipe
from refquant.recipes.expressions import Symbol, parse
from refquant.reference.dot import factors_of, tensor_factor

from ..kernels.productcheck import hard_patterns
from ..kernels.products import format_of
from ..kernels.render import source
from ..kernels.render_casts import c_function
from ..kernels.render_expressions import render_expression
from ..kernels.selfcheck import require_same
from . import device, sources
from .device import DeviceArray
from .module import Check, Module, checked


def factors_text(recipe: Recipe, dtype: DType) -> str:
    """The module for a recipe whose decode is a product, and float scales of this type."""
    steps = [
        f"rq_ratio_{'times' if power > 0 else 'over'}(&G, rq_plus_zero({render_expression(leaf, recipe)}));"
        for leaf, power in factors_of(parse(recipe.decode))
        if leaf not in (Symbol("q"), Symbol("S"))
    ]
    # The sum starts below the place of the ratio r, by 24 bits for each factor and 48 for the quotient.
    count = len(steps) + 2
    macros = {
        "RATIO_FACTORS": count,
        "RATIO_PLACE": f"(r->place - {24 * count})",
        "LIMBS": 48 * count // 32 + 2,
    }
    implied = render_expression(parse(recipe.amax_from_global or "g"), recipe)
    parts = [
        *(f"#define RQ_{name} {value}" for name, value in macros.items()),
        f"typedef rq_u{8 * dtype.itemsize} rq_float_scale;",
        source("sums.h"),
        source("model/model_ratio.h"),
        c_function("rq_u32 rq_plus_zero(rq_u32 x)", "return x == RQ_SIGN ? 0 : x;"),
        c_function(
            "rq_u32 rq_tensor_factor(rq_u32 g, const rq_u32 *A_at)",
            f"const rq_u32 A = A_at ? *A_at : {implied};",
            "rq_ratio G = rq_ratio_one();",
            "(void)A;",
            *steps,
            "return rq_ratio_nearest(&G);",
        ),
    ]
    return sources.assemble("\n".join(parts), "factors.cu", RQ_FLOAT_SCALE=format_of(dtype.name))


def _launch(
    module: Module,
    scales: Array | None,
    numbers: list[Array | None],
    shape: tuple[int, int],
    runs_a_block: int,
) -> tuple[DeviceArray, DeviceArray]:
    """Factors of the shape [runs, rows], and whether a G has no real value. `numbers` are g and A."""
    given = [None if x is None else device.dense(x, x.itemsize) for x in (scales, *numbers)]
    step = numbers[0] is not None and numbers[0].size > 1
    results = device.empty(shape, FLOAT32), device.cupy().zeros((), np.uint32)
    module.launch(
        "rq_factors", shape[1], *given, *map(np.int64, (step, *shape[::-1], runs_a_block)), *results
    )
    return results


def _bare(recipe: Recipe, g: object, amax: object) -> QuantizedTensor:
    """As much of a tensor as `tensor_factor` reads."""
    return QuantizedTensor._unchecked({"recipe": recipe, "global_scale": g, "amax": amax})


def _check(recipe: Recipe, dtype: DType, module: Module) -> None:
    rows = 70
    scales = hard_patterns(dtype.name, rows, 2, 0).view(dtype)
    g, amax = (np.abs(hard_patterns("float32", rows, 1, seed).view(np.float32)) for seed in (1, 4))
    g[::9], amax[::11] = -g[::9], -amax[::11]
    for given in (amax, None):
        exact, q = np.full((rows, 1), NAN), _bare(recipe, g, given)
        for row in range(rows):
            with suppress(InvalidValueError):
                exact[row] = round_exact(tensor_factor(q, (row,)))
        with np.errstate(all="ignore"):
            expected = narrow(widen(scales) * exact, FLOAT32).T[[0, 0, 1]]
        found, not_real = _launch(module, scales.T, [g, given], (3, rows), 2)
        require_same("factors", found, expected)
        require_same("factors", not_real, np.uint32(np.isnan(exact).any()))


@checked
def factor_module(recipe: Recipe, dtype: DType) -> tuple[str, Check]:
    one = np.ones((1, 1), np.float32)
    tensor_factor(_bare(recipe, one, one), (0,))  # refuses a recipe that has no G
    return factors_text(recipe, dtype), partial(_check, recipe, dtype)


def factors(q: QuantizedTensor, run: int) -> DeviceArray:
    """float32 [runs, every row of `q`]. With a g for each row, this waits to learn whether each is usable."""
    scales = None if q.recipe.narrow_scale else scales_by_row(q).transpose(-1, *range(len(q.shape) - 1))
    module = factor_module(q.recipe, FLOAT32 if scales is None else native_order(q.scales.dtype))
    numbers = [None if x is None else x[..., None] for x in (q.global_scale, q.amax)]
    shape = -(-q.shape[-1] // run), math.prod(q.shape[:-1])
    found, not_real = _launch(module, scales, numbers, shape, -(-q.block[-1] // run))
    if q.recipe.has_row_global and to_host(not_real):
        tensor_factors(q)  # names the cause
        raise BackendError("the GPU found a row's global scale unusable, and the reference does not")
    return found

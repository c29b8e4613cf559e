"""Stimulus for dequantize: every code under every scale."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...errors import InvalidValueError
from ...floats import FLOAT32, QUIET_NAN, Array, bits_of
from ...formats import Format
from ...options import check_global_scale
from ...recipes import Recipe
from ...reference.blocks import Steps
from ...reference.casts import code_values
from ..boundaries import tensor_amaxes
from ..cases import Cases, Maker, Plan
from ..draws import Draws
from ..patterns import Patterns
from ..signature import Subject

WIDE = Patterns(FLOAT32)


def finite_codes(fmt: Format) -> Array:
    return np.flatnonzero(np.isfinite(code_values(fmt)))


def finite_scales(recipe: Recipe) -> Array:
    """Every scale code that is finite and not negative; of float32 scales, a few in each binade."""
    if recipe.scale_format is not None:
        return np.arange(recipe.scale_format.max_code + 1)
    powers = WIDE.binades()
    rough = powers + Draws("float32 scales").below(np.minimum(powers, WIDE.normal), len(powers))
    return np.unique(np.concatenate([[0, WIDE.top], powers, rough]))


def nan_scale(recipe: Recipe) -> int:
    return QUIET_NAN if recipe.scale_format is None else recipe.scale_format.nan_code or 0


def global_scales(recipe: Recipe, smoke: bool) -> dict[str, int]:
    """The bits of each g that the recipe is tried with, by name. All meet §3.11."""
    found = {}
    for name, amax in tensor_amaxes(recipe, WIDE, smoke).items():
        g = Steps(recipe, amax=WIDE.values(amax)[0]).g
        try:
            found[name] = int(bits_of(np.asarray(check_global_scale(g, recipe))))
        except InvalidValueError:
            continue
    return found


def random_global(recipe: Recipe, draws: Draws) -> int | None:
    """The bits of a g of ordinary size, if the recipe has one."""
    if not recipe.global_scale:
        return None
    amax = WIDE.nearest(2.0**-10) + draws.below(24 * WIDE.normal, 1)
    return int(bits_of(np.asarray(Steps(recipe, amax=WIDE.values(amax)[0]).g)))


def stored(codes: Array, scales: Array, g: int | None, prefix: str = "") -> dict[str, Array]:
    """The operands for blocks with these codes and one scale each."""
    operands = {f"{prefix}codes": codes, f"{prefix}scales": scales.reshape(-1, 1)}
    return operands if g is None else operands | {f"{prefix}global": np.full((len(codes), 1), g)}


def _products(g: int | None, main: bool, plan: Plan) -> Iterator[Cases]:
    recipe = plan.subject.recipe
    tags = ("code",) if main else ("code", "global", "order")
    finite = finite_codes(recipe.element)
    special = np.setdiff1d(np.arange(2**recipe.element.bits), finite)
    scales = np.append(finite_scales(recipe), nan_scale(recipe))
    for codes, smoke, standard in ((finite, 128, 8192), (special, 4, 256)):
        rows = plan.rows(codes)
        pairs = np.arange(len(scales) * len(rows))
        pairs = plan.some(pairs, smoke, standard) if main else plan.some(pairs, smoke // 8, standard // 16)
        if len(pairs):
            yield Cases(stored(rows[pairs % len(rows)], scales[pairs // len(rows)], g), tags)


def _lanes(g: int | None, plan: Plan) -> Iterator[Cases]:
    """Every code in every lane."""
    recipe = plan.subject.recipe
    count, scales = 2**recipe.element.bits, finite_scales(recipe)
    codes = (plan.some(np.arange(count), 16, 2048)[:, None] + np.arange(plan.lanes)) % count
    yield Cases(stored(codes, np.full(len(codes), scales[len(scales) // 2]), g), ("lane", "code"))


def random_blocks(plan: Plan) -> Iterator[Cases]:
    recipe, draws, count = plan.subject.recipe, plan.draws, plan.limit(32, 2048)
    scales = draws.below(recipe.scale_format.max_code + 1 if recipe.scale_format else WIDE.infinity, count)
    codes = draws.choose(finite_codes(recipe.element), count, plan.lanes)
    yield Cases(stored(codes, scales, random_global(recipe, draws)), ("random",))


def dequantize_makers(subject: Subject, level: str) -> dict[str, Maker]:
    if not subject.has_global:
        return {"products": partial(_products, None, True), "lanes": partial(_lanes, None)}
    tried = global_scales(subject.recipe, level == "smoke") or {"unit": int(WIDE.nearest(1)[0])}
    makers: dict[str, Maker] = {
        f"products-{name}": partial(_products, g, name == "unit") for name, g in tried.items()
    }
    return makers | {"lanes": partial(_lanes, next(iter(tried.values())))}

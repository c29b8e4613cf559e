"""Recipes that the catalog lacks, but that checkpoints have: a listed one in FNUZ, or with another block."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ...formats import Format
from ...recipes import Recipe, catalog
from ...tiling import Shape

# What a block's amax becomes in E4M3FNUZ: its largest value, or half of E4M3's. The second also results from
# keeping the bits of an E4M3 checkpoint and doubling its scales.
_FNUZ_LIMITS = (240, 224)


def _in_fnuz(recipe: Recipe, element: Format) -> Iterator[Recipe]:
    for limit in _FNUZ_LIMITS:
        scale = re.sub(r"\b(Q|448)\b", str(limit), recipe.candidates[0])
        yield recipe.replace(name=f"{recipe.name}-fnuz{limit}", element=element, scale_input=scale)


@lru_cache(maxsize=256)
def float_scaled_variants(element: Format, block: Shape) -> tuple[Recipe, ...]:
    """Those for a tensor with these codes and float scales. `block` is as a recipe would state it."""
    listed = [recipe for recipe in catalog().values() if not recipe.narrow_scale]
    label = "x".join(map(str, block)).replace("-1", "row") or "tensor"
    # compressed-tensors computes a scale in the weight's type, and alike for every block.
    found = [
        recipe.replace(name=f"{recipe.name}-{label}", block=block)
        for recipe in listed
        if recipe.scale_format == "input" and recipe.block != block
    ]
    if element.name == "e4m3fnuz":
        return tuple(v for r in (*listed, *found) if r.element.name == "e4m3" for v in _in_fnuz(r, element))
    return tuple(recipe for recipe in found if recipe.element == element)

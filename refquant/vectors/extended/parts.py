"""The parts of the stream for a recipe that extends §3.10. Only the stages that it has get theirs."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import Array, Arrays
from ...reference.blocks import row_amax
from ...reference.trace import Trace
from ..block_cases import Blocks
from ..boundaries import find_boundaries, tensor_amaxes
from ..cases import Cases, Maker, PartPlan
from ..inverse import untransformed
from ..patterns import Patterns
from ..quantize_cases import Builder, directed_makers, make_in_tensor
from ..signature import Signature
from . import element_cases, scale_cases, search_cases, transform_cases
from .framing import blocks_with, ordinary_ends, picked, random_ends, room, rough_sizes, uses_range

_TELLING = 263
_AWKWARD = ("awkward0", "awkward1", "awkward5", "awkward10")  # tensors whose g is inexact, each in its way


def after_transform(signature: Signature) -> Signature:
    """One block of the same recipe, for input that has had the transform already."""
    if signature.run_length == 1:
        return signature
    matrix = signature.shape if signature.blocks == 1 else None
    recipe = signature.recipe.replace(transform=None)
    return dataclasses.replace(signature, scheme=recipe, lanes=signature.block[1], matrix=matrix)


def _before_transform(signature: Signature, blocks: Array) -> Array:
    """Vectors whose transform comes nearest to these blocks."""
    rows = np.resize(blocks, (-(-len(blocks) // signature.blocks), signature.lanes))
    return untransformed(signature, rows) if signature.run_length > 1 else rows


def _within_amax(signature: Signature, cases: Cases, rows: Array) -> Cases:
    """`rows` in place of the cases' own, but for any whose transform would raise A."""
    if cases.amax is not None and cases.holds_amax:
        grid = Patterns(signature.float_dtype)
        rows = rows[row_amax(Trace(signature.recipe, grid.typed(rows))["x"])[:, 0] <= grid.values(cases.amax)]
    return dataclasses.replace(cases, operands={"input": rows})


def _through_inverse(maker: Maker, plan: PartPlan) -> Iterator[Cases]:
    signature = plan.signature
    for cases in maker(dataclasses.replace(plan, signature=after_transform(signature))):
        if signature.run_length == 1:
            yield cases
        elif len(blocks := cases.operands["input"]):
            yield _within_amax(signature, cases, _before_transform(signature, blocks))


def with_transform(maker: Maker) -> Maker:
    """A maker of blocks, as one of the inputs that a recipe's transform, if it has one, turns into them."""
    return partial(_through_inverse, maker)


def _raw(build: Builder, ceiling: int, plan: PartPlan) -> Iterator[Cases]:
    signature = plan.signature
    bounds = find_boundaries(after_transform(signature).recipe, Patterns(signature.float_dtype), ceiling)
    for cases in build(Blocks(plan, bounds, (), True)):
        yield _within_amax(signature, cases, cases.operands["input"])


def _builders(signature: Signature, tensor: str) -> list[Builder]:
    """Those that take the place of the plain recipes' builders of the same name, and more."""
    recipe, main = signature.recipe, tensor in ("", "unit")
    ordinary = main or tensor in _AWKWARD
    wanted: dict[Builder, object] = {
        element_cases.ties: True,
        element_cases.sticky: main,
        element_cases.uniform: main,
        element_cases.orders: main or not recipe.narrow_scale,
        scale_cases.edges: main or (ordinary and (recipe.error or uses_range(recipe))),
        scale_cases.points: ordinary and recipe.zero_point,
        scale_cases.ranges: main,
        scale_cases.opposites: main and "m" in recipe.quantizing_names and signature.lanes > 1,
        search_cases.winners: ordinary and recipe.error,
        search_cases.contests: ordinary and recipe.error,
    }
    return [build for build, holds in wanted.items() if holds]


def extended_makers(signature: Signature, level: str) -> dict[str, Maker]:
    """The builders, each in every tensor that it suits."""
    grid, recipe, plain = Patterns(signature.float_dtype), signature.recipe, after_transform(signature)
    tensors = tensor_amaxes(recipe, grid, level == "smoke") if signature.has_global else {"": grid.top}
    makers = directed_makers(plain, level)
    for tensor, ceiling in tensors.items():
        for build in _builders(plain, tensor):
            makers[build.__name__ + (tensor and f"-{tensor}")] = partial(
                make_in_tensor, build, tensor, ceiling
            )
    if recipe.has_row_global:
        makers["rows"] = partial(make_in_tensor, scale_cases.rows, "", grid.top)
    makers = {name: with_transform(maker) for name, maker in makers.items()}
    if recipe.transform:
        tensor, ceiling = next(iter(tensors.items()))
        for build in (transform_cases.impulses, transform_cases.cancellations, transform_cases.sums):
            makers[build.__name__ + (tensor and f"-{tensor}")] = partial(_raw, build, ceiling)
        makers["extremes" + (tensor and "-huge")] = partial(_raw, transform_cases.extremes, grid.top)
    return makers


def extended_telling(plan: PartPlan) -> Iterator[Arrays]:
    """Blocks whose elements all lie just below a step of the code, at one, or on a value."""
    signature, grid = plan.signature, Patterns(plan.signature.float_dtype)
    plain, count = after_transform(signature), _TELLING * signature.blocks
    ceiling = tensor_amaxes(plain.recipe, grid, True)["unit"] if signature.has_global else grid.top
    b = Blocks(
        dataclasses.replace(plan, signature=plain), find_boundaries(plain.recipe, grid, ceiling), (), True
    )
    ends = ordinary_ends(b.bounds)[:1]
    if signature.has_closed_block:
        middle = int(np.searchsorted(b.bounds.tops, b.bounds.ordinary_amax[0]))
        sizes = np.append(b.bounds.tops[max(middle - 8, 0) : middle + 8], rough_sizes(b, 8))
        ends = np.concatenate(
            [ends, random_ends(b, np.append(sizes, [ceiling] * signature.has_global).astype(int))]
        )
    frames, which = b.bounds.frames(ends), plan.draws.below(len(ends), count)
    which[0] = len(ends) - 1  # with a global scale, the first block holds A
    targets = frames.step_targets
    for options in (frames.beside(targets, -1), frames.beside(targets, 0), frames.on_values):
        blocks = blocks_with(b, frames, picked(b, options[which], room(b)), which)
        yield {"input": grid.stored(_before_transform(signature, blocks))}

"""What dequantizing takes beyond codes, scales and one g: zero points, negative scales, a g for each row."""

from collections.abc import Iterator

import numpy as np

from ...floats import Array, Arrays
from ...formats import Format
from ..cases import Cases, Maker, PartPlan
from ..code_cases import WIDE, finite_codes, finite_scales, global_scales, random_global, stored
from ..patterns import Patterns
from ..signature import Signature


def _zero_points(plan: PartPlan, scales: Array) -> Array:
    """Any finite code; or floats of either sign, about as large as the products that they meet."""
    signature, draws = plan.signature, plan.draws
    kind = signature.fields["zero_points"].kind
    if isinstance(kind, Format):
        return draws.choose(finite_codes(kind), *scales.shape)
    assert kind is not None
    scale = signature.fields["scales"]
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(scale.values(scales.astype(scale.storage))).astype(np.float64)
    factors = (draws.below(2**24, *scales.shape) / 2**23 - 1) * signature.recipe.element.max
    return Patterns(kind).nearest_signed(sizes * factors)


def completed(plan: PartPlan, operands: Arrays) -> Arrays:
    """Operands with one scale that is not negative, with all else that the signature has."""
    signature, draws = plan.signature, plan.draws
    recipe, scales = signature.recipe, operands["scales"].astype(np.int64)
    if signature.blocks > 1:
        scales = np.concatenate([np.roll(scales, turn, axis=0) for turn in range(signature.blocks)], axis=1)
    if recipe.has_signed_scales:
        sign = (
            recipe.narrow_scale.sign_bit if recipe.narrow_scale else 1 << signature.fields["scales"].bits - 1
        )
        scales = scales | draws.below(2, *scales.shape) * sign * (scales != 0)
    points = {"zero_points": _zero_points(plan, scales)} if recipe.zero_point else {}
    return operands | {"scales": scales} | points


def _usual_scales(plan: PartPlan, count: int) -> Array:
    recipe = plan.signature.recipe
    if recipe.narrow_scale:
        return plan.draws.choose(finite_scales(recipe)[1:], count)
    grid = Patterns(recipe.scale_dtype(plan.signature.float_dtype))
    usual: Array = grid.nearest(2.0**-8) + plan.draws.below(10 * grid.normal, count)
    return usual


def _blocks(plan: PartPlan, scales: Array) -> Arrays:
    """Random codes under each scale."""
    recipe = plan.signature.recipe
    codes = plan.draws.choose(finite_codes(recipe.element), len(scales), plan.lanes)
    return completed(plan, stored(codes, scales, random_global(recipe, plan.draws)))


def _points(plan: PartPlan) -> Iterator[Cases]:
    """Every code with every zero point; of floats, the ends of their range, and sums that cancel."""
    field = plan.signature.fields["zero_points"]
    rows = plan.rows(finite_codes(plan.signature.recipe.element))
    if isinstance(field.kind, Format):
        points = finite_codes(field.kind)
    else:
        assert field.kind is not None
        grid = Patterns(field.kind)
        points = grid.signed(np.concatenate([[0, grid.top, grid.infinity], grid.binades()]))
    pairs = np.arange(len(points) * len(rows))
    pairs = plan.some(pairs, 32, 2**20) if plan.smoke else pairs[:: len(rows) if plan.lanes > 1024 else 1]
    operands = _blocks(plan, _usual_scales(plan, len(pairs))) | {"codes": rows[pairs % len(rows)]}
    operands["zero_points"] = points[pairs // len(rows), None].repeat(field.lanes, 1)
    yield Cases(operands, ("zero-point", "code"))
    if not isinstance(field.kind, Format):
        operands = _blocks(plan, _usual_scales(plan, plan.limit(8, 512)))
        typed = {name: array.astype(plan.signature.fields[name].storage) for name, array in operands.items()}
        q, scale = (plan.signature.fields[name].values(typed[name]) for name in ("codes", "scales"))
        with np.errstate(all="ignore"):
            opposite = Patterns(field.kind).nearest_signed(-q[:, : field.lanes] * scale)
        yield Cases(operands | {"zero_points": opposite}, ("zero-point", "cancellation"))


def _scales(plan: PartPlan) -> Iterator[Cases]:
    """Scales that only these recipes give: the infinity of a 16-bit type, and the negative of any other."""
    recipe, field = plan.signature.recipe, plan.signature.fields["scales"]
    scales = finite_scales(recipe, plan.signature.float_dtype)
    scales = scales if recipe.narrow_scale and not plan.smoke else plan.some(scales, 8, 1024)
    if field.bits == 16:
        scales = np.append(scales, scales[-1] + 1)
    sign = recipe.narrow_scale.sign_bit if recipe.narrow_scale else 1 << field.bits - 1
    scales = np.append(scales, scales | sign) if recipe.has_signed_scales else scales
    yield Cases(_blocks(plan, scales) | {"scales": scales[:, None].repeat(field.lanes, 1)}, ("code",))


def _rows(plan: PartPlan) -> Iterator[Cases]:
    """Rows of one to three blocks, each with a g far from its neighbours' (§3.17)."""
    tried = list(global_scales(plan.signature.recipe, plan.smoke).values()) or WIDE.nearest(1).tolist()
    usual = [random_global(plan.signature.recipe, plan.draws) for _ in range(plan.limit(4, 64))]
    for blocks, gs in ((1, tried), (1, usual), (3, usual)):
        operands = _blocks(plan, _usual_scales(plan, blocks * len(gs)))
        yield Cases(operands | {"global": np.repeat(np.array(gs), blocks)[:, None]}, ("row", "global"))


def stored_makers(signature: Signature) -> dict[str, Maker]:
    recipe = signature.recipe
    wanted = {_scales: signature.is_extended, _points: recipe.zero_point, _rows: recipe.has_row_global}
    return {make.__name__[1:]: make for make, holds in wanted.items() if holds}

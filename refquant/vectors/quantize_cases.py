"""The stimulus of quantize: one builder of blocks for each kind of fault, and the parts that they make."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..floats import Arrays, bits_of, narrow
from .block_cases import Blocks
from .boundaries import find_boundaries, odd_part, tensor_amaxes
from .cases import BATCH_ELEMENTS, MAXIMUM_DIAGONAL, Cases, Maker, PartPlan, probed_lanes
from .patterns import Patterns
from .signature import Signature


def _steps(b: Blocks) -> Iterator[Cases]:
    """amax at and beside each point where the scale steps, then one bit away from it."""
    grid, steps = b.grid, b.bounds.scale_steps
    near = grid.beside(steps, -2, -1, 0, 1).ravel()
    amax = grid.signed(near) if b.main else near | b.signs(len(near))
    yield b.cases(b.led_by(b.some(amax, 48, 8192 if b.bounds.recipe.narrow_scale else 2048)), "scale-step")
    sticky = b.some(grid.sticky(steps).ravel(), 8, 2048)
    yield b.cases(b.led_by(sticky | b.signs(len(sticky))), "scale-step", "sticky")


def _ties(b: Blocks) -> Iterator[Cases]:
    """Every code, and every tie with its neighbours, at each scale."""
    grid, middle = b.grid, b.bounds.ordinary_amax
    tops = b.some(b.bounds.tops, 6, 16384 if b.bounds.recipe.narrow_scale else 64)
    for amax, smoke in ((middle, 40), (tops, 24)):
        values = b.bounds.code_values(amax)
        elements = np.concatenate([b.near_ties(amax), values, values | grid.sign], axis=1)
        yield b.cases(b.some(b.holding(amax, elements), smoke, 16384), "tie", "code")


def _sticky(b: Blocks) -> Iterator[Cases]:
    """Elements one bit away from a tie."""
    amax = np.union1d(b.bounds.ordinary_amax, b.some(b.bounds.tops, 2, 6)[:6])
    elements = b.grid.sticky(b.bounds.element_steps(amax)).reshape(len(amax), -1)
    elements = np.concatenate([elements, elements | b.grid.sign], axis=1)
    yield b.cases(b.some(b.holding(amax, elements), 16, 2048), "sticky")


def _maxima(b: Blocks) -> Iterator[Cases]:
    """The maximum itself on a tie of the elements, or at the edge of a binade."""
    grid = b.grid
    ties = b.near_ties(b.bounds.ordinary_amax)[0]
    ties = ties[ties & ~grid.sign >= b.bounds.ordinary_amax[0] - grid.normal]
    yield b.cases(b.led_by(b.some(ties, 8, 512)), "tie")
    edges = b.some(grid.beside(grid.binades(), -1, 0, 1).ravel(), 8, 1024)
    yield b.cases(b.led_by(edges | b.signs(len(edges))), "binade")


def _orders(b: Blocks) -> Iterator[Cases]:
    """Ties under float32 scales with short odd significands, which are exact, and then under any."""
    grid, element = b.grid, b.plan.signature.cast.format
    short = grid.nearest(odd_part(element.max) * np.arange(3, 67, 2) / 16)
    rough = grid.nearest(2.0**-6) + b.plan.draws.below(12 * grid.normal, 32)
    for amax in (short, rough):
        amax = np.minimum(b.some(amax, 3, 2048), b.bounds.ceiling)
        yield b.cases(b.some(b.holding(amax, b.near_ties(amax)), 16, 2048), "tie", "order")


def _lanes(b: Blocks) -> Iterator[Cases]:
    """The maximum in each lane: far above the rest, alone, and just one step of the scale above the rest."""
    grid, top = b.grid, int(b.bounds.ordinary_amax[0])
    lanes = probed_lanes(b.plan.signature, MAXIMUM_DIAGONAL)
    lanes = b.some(lanes, 32, 2**20) if b.plan.smoke else lanes
    small = np.full(len(lanes), max(top - 3 * grid.normal, 0))
    yield b.cases(b.place(b.under(small), top | np.arange(len(lanes)) % 2 * grid.sign, lanes), "lane")
    if b.plan.smoke or len(lanes) < b.lanes:
        return
    step = min(top + 1, b.bounds.ceiling)
    steps = b.bounds.scale_steps[b.bounds.scale_steps <= step]
    step = int(steps[-1]) if len(steps) else step
    for sign in (0, grid.sign):
        yield b.cases(b.place(np.zeros((b.lanes, b.lanes), np.int64), top | sign, lanes), "lane")
        rest = (step - 1) | b.signs(b.lanes, b.lanes)
        yield b.cases(b.place(rest, step | sign, lanes), "lane", "scale-step")


def _twins(b: Blocks) -> Iterator[Cases]:
    """The maximum twice, with opposite signs, in each two lanes that a tree of comparators may pair."""
    top = int(b.bounds.ordinary_amax[0])
    distances = [2**k for k in range((b.lanes - 1).bit_length())]
    pairs = np.array([(lane, lane ^ d) for d in distances for lane in range(b.lanes) if lane ^ d < b.lanes])
    if len(pairs):
        pairs = b.some(pairs, 0, 256)
        rows = b.under(np.full(len(pairs), max(top - 3 * b.grid.normal, 0)))
        yield b.cases(b.place(b.place(rows, top, pairs[:, 0]), top | b.grid.sign, pairs[:, 1]), "lane")


def _uniform(b: Blocks) -> Iterator[Cases]:
    """Each tie in every lane, since lanes are separate hardware. Then blocks of one value or one sign."""
    grid, amax = b.grid, b.bounds.ordinary_amax
    ties = np.unique(b.near_ties(amax))
    ties = b.some(ties[ties & ~grid.sign <= amax[0]].repeat(2), 4, 2048)
    lanes = np.arange(len(ties)) % b.lanes
    yield b.cases(b.place(ties[:, None].repeat(b.lanes, 1), amax[0], lanes), "lane", "tie")
    same = b.some(grid.signed(b.bounds.tops), 2, 32)
    yield b.cases(same[:, None].repeat(b.lanes, 1), "lane")
    yield b.cases(b.led_by(same) & ~grid.sign | (same & grid.sign)[:, None], "lane")


def _zeros(b: Blocks) -> Iterator[Cases]:
    """Zero blocks, and zeros of both signs and values that round to zero among others."""
    grid = b.grid
    blocks = [np.zeros((1, b.lanes), np.int64), np.full((1, b.lanes), grid.sign), b.signs(1, b.lanes)]
    yield b.cases(np.concatenate(blocks), "zero")
    if b.bounds.ceiling:
        amax = np.concatenate([b.bounds.ordinary_amax.repeat(2), b.some(b.bounds.tops, 2, 32)])
        zeros = b.signs(len(amax), b.lanes)
        zeros[1] = zeros[0] ^ grid.sign
        yield b.cases(b.place(zeros.copy(), amax), "zero")
        yield b.cases(b.place(zeros | (amax >> 1)[:, None] * (zeros != 0), amax), "zero", "underflow")


def _ends(b: Blocks) -> Iterator[Cases]:
    """Both ends of the input's range, and elements at every distance below the maximum."""
    grid, ceiling = b.grid, b.bounds.ceiling
    first = b.bounds.scale_steps[:1]
    ends = np.array([1, grid.normal - 1, ceiling, 2, 3, grid.normal, max(ceiling - 1, 0), *first, *first - 1])
    ends = ends[: b.limit(16, 1024) + 1]
    yield b.cases(b.led_by(ends | b.signs(len(ends))))
    yield b.cases(b.led_by(b.some(grid.signed(grid.binades()[: grid.precision + 24]), 4, 128)))
    amax = np.union1d(b.some(b.bounds.tops, 2, 8), b.bounds.ordinary_amax)
    far = grid.signed(np.unique(grid.beside(grid.binades(), -1, 0)))
    yield b.cases(b.some(b.holding(amax, np.tile(far, (len(amax), 1))), 6, 512), "underflow")


def _specials(b: Blocks) -> Iterator[Cases]:
    """A NaN or an infinity in each lane, and in blocks that hold nothing else."""
    grid, specials = b.grid, b.grid.specials()
    lanes = probed_lanes(b.plan.signature)
    if b.plan.smoke or len(lanes) < b.lanes:
        lanes = b.some(lanes, 16, 2**20)
        values = np.resize(specials, len(lanes))
    else:
        lanes, values = lanes.repeat(len(specials)), np.tile(specials, len(lanes))
    yield b.cases(b.place(b.under(b.bounds.ordinary_amax.repeat(len(lanes))), values, lanes), "lane")
    few = specials[[2, 0, 1, 3, 4, 5, 6, 7]][: b.limit(3, 64)]
    yield b.cases(few[:, None].repeat(b.lanes, 1))
    yield b.cases(b.place(np.zeros((len(few), b.lanes), np.int64), few))
    yield b.cases(b.place(np.full((len(few), b.lanes), grid.infinity), few))


def _random(b: Blocks) -> Iterator[Cases]:
    """Bell-shaped blocks, then elements spread over many binades with random numbers of trailing zeros."""
    grid, draws, shape = b.grid, b.plan.draws, (b.limit(16, 2048), b.lanes)
    low, high = b.bounds.ceiling - 20 * grid.normal, b.bounds.ceiling
    if not b.plan.signature.has_global and len(steps := b.bounds.scale_steps):
        low, high = int(steps[0]) - 2 * grid.normal, min(int(steps[-1]) + 2 * grid.normal, high)
    amax = high - draws.below(high - max(low, 1) + 1, shape[0], 1)
    words = draws.words(*shape)
    quarters = words.view(np.uint16).astype(np.float32).reshape(*shape, 4)
    bell = (quarters[..., 0] + quarters[..., 1] + quarters[..., 2] + quarters[..., 3]) / 2**17 - 1  # exact
    yield b.cases(bits_of(narrow(bell * grid.values(amax), grid.dtype)), "random")
    zeros = np.maximum(draws.below(2 * grid.precision, shape[0], 1) - grid.precision, 0)
    span = grid.normal << draws.below(6, shape[0], 1)
    depth = (draws.words(*shape) >> np.uint64(1)).astype(np.int32) & (span - 1).astype(np.int32)
    sizes = np.maximum(amax.astype(np.int32) - depth, 0) & (-1 << zeros).astype(np.int32)
    yield b.cases(grid.stored(sizes) | (grid.stored(words) & 1) * grid.sign, "random")


def _beyond(amax: int, main: bool, plan: PartPlan) -> Iterator[Cases]:
    """Under the g of this A: blocks whose scale or elements overflow, and blocks whose scale underflows."""
    grid = Patterns(plan.signature.float_dtype)
    b = Blocks(plan, find_boundaries(plan.signature.recipe, grid, grid.top, amax), ("global",), main)
    steps, binades = b.bounds.scale_steps, grid.binades()
    over = grid.beside(steps[steps > amax][:8], -2, -1, 0, 1).ravel()
    under = np.append(grid.beside(steps[:1], -1, 0), b.some(binades[binades < steps.min(initial=0)], 16, 128))
    sizes = np.concatenate([over, b.some(binades[binades > amax], 16, 256), [grid.top, 1], under])
    yield b.cases(b.led_by(sizes | b.signs(len(sizes))))
    tops = np.unique(np.append(over[-1:], grid.top))  # ties under a scale that has saturated
    yield b.cases(b.some(b.holding(tops, b.near_ties(tops)), 8, 256), "tie")


def _pairs(start: int, stop: int, b: Blocks) -> Iterator[Cases]:
    """Each amax from `start` to `stop` with every element that is no larger, in both signs."""
    room, blocks = max(b.lanes - 1, 1), []
    for amax in range(start, stop):
        elements = b.grid.stored(b.grid.signed(np.arange(amax + 1)))
        rows = np.empty((-(-len(elements) // room), b.lanes), np.uint16)
        rows[:, -1] = amax | np.arange(len(rows)) % 2 * b.grid.sign
        rows[:, :room] = np.resize(elements, (len(rows), room))
        blocks.append(np.roll(rows, amax, axis=1))
    yield b.cases(np.concatenate(blocks), "sweep")


Builder = Callable[[Blocks], Iterator[Cases]]


def make_in_tensor(build: Builder, tensor: str, ceiling: int, plan: PartPlan) -> Iterator[Cases]:
    """A builder's cases in the tensor of this name, whose A is the pattern `ceiling`."""
    signature = plan.signature
    bounds = find_boundaries(signature.recipe, Patterns(signature.float_dtype), ceiling)
    main = tensor in ("", "unit")
    tags = () if main else ("global", "order") if tensor.startswith("awkward") else ("global",)
    return build(Blocks(plan, bounds, tags, main))


def _sweep_makers(grid: Patterns, unit: int) -> dict[str, Maker]:
    """With a global scale, A is the one that gives g = 1 or, if larger, the part's own largest amax."""
    makers: dict[str, Maker] = {}
    start = 0
    while start <= grid.top:
        stop = min(start + min(2 * BATCH_ELEMENTS // (start + 1), 512), grid.infinity)
        makers[f"sweep-{start:04X}"] = partial(
            make_in_tensor, partial(_pairs, start, stop), "", max(unit, stop - 1)
        )
        start = stop
    return makers


def directed_makers(signature: Signature, level: str) -> dict[str, Maker]:
    """The builders, each in every tensor that it suits."""
    grid, recipe = Patterns(signature.float_dtype), signature.recipe
    tensors = tensor_amaxes(recipe, grid, level == "smoke") if signature.has_global else {"": grid.top}
    makers: dict[str, Maker] = {}
    for tensor, ceiling in tensors.items():
        builders: list[Builder] = [_ties, _steps, _zeros, _ends]
        if tensor in ("", "unit"):
            builders += [_sticky, _maxima, _lanes, _uniform, _specials]
        if tensor in ("", "unit") and level != "smoke":
            builders.append(_twins)
        if recipe.narrow_scale is None:
            builders.append(_orders)
        for build in builders:
            name = build.__name__[1:] + (tensor and f"-{tensor}")
            makers[name] = partial(make_in_tensor, build, tensor, ceiling)
    if signature.has_global:
        makers["zero-tensor"] = partial(make_in_tensor, _zeros, "zero", 0)
    if level == "exhaustive" and signature.dtype != "float32":
        makers |= _sweep_makers(grid, tensors.get("unit", 0))
    return makers


def beyond_makers(signature: Signature, level: str) -> dict[str, Maker]:
    """A g that is given need not suit the block, so the scale's cast meets both of its ends."""
    grid, recipe = Patterns(signature.float_dtype), signature.recipe
    tensors = tensor_amaxes(recipe, grid, level == "smoke") if signature.has_global else {}
    return {f"beyond-{name}": partial(_beyond, amax, name == "unit") for name, amax in tensors.items()}


def random_cases(plan: PartPlan) -> Iterator[Cases]:
    """Random blocks, in a tensor with a random A of ordinary size if the recipe has a global scale."""
    grid = Patterns(plan.signature.float_dtype)
    if not plan.signature.has_global:
        return make_in_tensor(_random, "", grid.top, plan)
    ceiling = grid.nearest(2.0**-10) + plan.draws.below(24 * grid.normal, 1)
    return make_in_tensor(_random, "", int(ceiling[0]), plan)


def telling_blocks(plan: PartPlan) -> Iterator[Arrays]:
    """Blocks under many scales, with every element just below a step of the code; at one; on a value.

    Below an odd code and at an even one lie the ties. The second set has the first's opposite signs.
    """
    grid, recipe, count = Patterns(plan.signature.float_dtype), plan.signature.recipe, 263
    closed = plan.signature.has_closed_block
    ceiling = tensor_amaxes(recipe, grid, True)["unit"] if recipe.global_scale else grid.top
    b = Blocks(plan, find_boundaries(recipe, grid, ceiling), (), True)
    middle = int(np.searchsorted(b.bounds.tops, b.bounds.ordinary_amax[0]))
    tops = b.bounds.tops[max(middle - 8, 0) : middle + 8] if closed else b.bounds.ordinary_amax
    which, signs = plan.draws.below(len(tops), count), b.signs(count, plan.lanes)
    if recipe.global_scale and closed:  # the first block holds A
        tops, which[0] = np.append(tops, ceiling), len(tops)
    steps, amax = b.bounds.element_steps(tops)[:, : recipe.element.max_code], tops[which]
    values = b.bounds.code_values(tops)[:, 1:]
    for sizes, flip in ((steps[:, 2::2] - 1, 0), (steps[:, 1::2], grid.sign), (values, 0)):
        if sizes.size:
            picked = sizes[which[:, None], plan.draws.below(sizes.shape[1], count, plan.lanes)]
            rows = b.place(np.minimum(picked, amax[:, None]), amax) | (signs ^ flip)
            yield {"input": grid.stored(rows)}

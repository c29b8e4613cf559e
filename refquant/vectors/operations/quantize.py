"""Quantize: a block of numbers to its codes and scale (§3.10)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ... import ops
from ...backend import Backend
from ...floats import FLOAT32, Array, Arrays, bits_of, narrow
from ...quantized import Job
from ...recipes.expressions import parse, symbols
from ...recipes.recipe import FIELDS, NOTES
from ...reference.flags import element_flags
from ...reference.trace import Trace
from ..batch import Batch, solve
from ..block_cases import Blocks
from ..boundaries import Boundaries, find_boundaries, odd_part, scale_ends, tensor_amaxes
from ..cases import BATCH_ELEMENTS, MAXIMUM_DIAGONAL, Cases, Maker, PartPlan, probed_lanes
from ..coverage import BinGroup, end_bins, input_class_bins, input_sizes, lane_bins, named_bins, tie_bins
from ..operation import CText, Operation
from ..patterns import Patterns
from ..signature import Field, Signature, field_of, stored_fields, tensor_field
from ..tags import near_range_end


def _steps(b: Blocks) -> Iterator[Cases]:
    """amax at and beside each point where the scale steps, then one bit away from it."""
    grid, steps = b.grid, b.bounds.scale_steps
    near = grid.beside(steps, -2, -1, 0, 1).ravel()
    amax = grid.signed(near) if b.main else near | b.signs(len(near))
    yield b.cases(b.led_by(b.some(amax, 48, 8192 if b.bounds.recipe.scale_format else 2048)), "scale-step")
    sticky = b.some(grid.sticky(steps).ravel(), 8, 2048)
    yield b.cases(b.led_by(sticky | b.signs(len(sticky))), "scale-step", "sticky")


def _ties(b: Blocks) -> Iterator[Cases]:
    """Every code, and every tie with its neighbours, at each scale."""
    grid, middle = b.grid, b.bounds.ordinary_amax
    tops = b.some(b.bounds.tops, 6, 16384 if b.bounds.recipe.scale_format else 64)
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


_Builder = Callable[[Blocks], Iterator[Cases]]


def _make(build: _Builder, tensor: str, ceiling: int, plan: PartPlan) -> Iterator[Cases]:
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
        makers[f"sweep-{start:04X}"] = partial(_make, partial(_pairs, start, stop), "", max(unit, stop - 1))
        start = stop
    return makers


def _stage(batch: Batch, field: str, stage: str) -> Array:
    """A stage, from the batch's own field if it has that."""
    found: Array = batch.typed(field) if field in batch.data else batch.trace()[stage]
    return found


def _sole_maximum(batch: Batch) -> Array:
    sizes = input_sizes(batch)
    largest = sizes == sizes.max(axis=1, keepdims=True)
    finite = sizes < Patterns(batch.signature.float_dtype).infinity
    sole: Array = largest & finite & (largest.sum(axis=1, keepdims=True) == 1)
    return sole


def _scale_groups(signature: Signature, bounds: Boundaries) -> dict[str, BinGroup]:
    ends = np.union1d(bounds.tops, [0, 1])
    if signature.recipe.scale_format is None:
        floor, _ = scale_ends(signature.recipe)

        def kind(scales: Array) -> Array:
            return np.where(np.isnan(scales), 2, scales > floor)

        keys = np.append(kind(bounds.scale_values(ends)), 2)
        names = ["subnormal", "normal", "NaN"]
        return {
            "scale": BinGroup(keys, lambda batch: kind(_stage(batch, "scales", "scale")), names.__getitem__)
        }

    def amaxes(batch: Batch) -> Array:
        in_tensor = batch.amax is None or batch.amax == bounds.trace()["A"]
        return input_sizes(batch).max(axis=1) if in_tensor else np.empty(0, np.int64)

    scales = bounds.scales(np.append(ends, bounds.grid.infinity))
    return {
        "scale": BinGroup(scales, lambda batch: _stage(batch, "scales", "scale")),
        "amax beside a scale step": BinGroup(bounds.grid.beside(bounds.scale_steps, -1, 0), amaxes),
    }


class Quantize(Operation):
    name = "quantize"
    takes_recipe = rounds = on_backends = traced = explained = may_return_global = True
    random_parts = (2, 256)
    sampled_through = "quantize"
    open_tags = ("nan", "infinity")
    scheme_fields: ClassVar[tuple[str, ...]] = tuple(
        f for f in FIELDS if f not in (*NOTES, "decode", "amax_from_global")
    )
    c_text: ClassVar[CText | None] = CText(
        "model_recipe.h", ("tensor_amax", "global", "scales", "input", "codes")
    )

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        recipe, fields = signature.recipe, [field_of("input", signature.float_dtype, signature.lanes)]
        if recipe.global_scale:
            fields.append(tensor_field("global"))
        if any("A" in symbols(parse(text)) for text in (recipe.scale_input, recipe.element_input)):
            fields.append(tensor_field("tensor_amax"))
        return tuple(fields)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return stored_fields(signature.recipe, signature.lanes)[:2]

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        x = given["input"].view(signature.float_dtype)
        if self.is_a_tensor_each(signature, given, amax):
            each = [
                solve(signature, {k: v[[i]] for k, v in given.items()}, None, backend) for i in range(len(x))
            ]
            return {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        q = backend.quantize(x, Job(signature.recipe, (1, signature.lanes), amax)).to_host()
        shared = {"global": q.global_scale, "tensor_amax": q.amax}
        columns = {k: np.full((len(x), 1), v, np.float32) for k, v in shared.items() if k in signature.fields}
        return {"codes": q.codes, "scales": q.scales} | columns

    def is_a_tensor_each(self, signature: Signature, given: Arrays, amax: np.float32 | None) -> bool:
        """Whether each of several vectors has a g of its own."""
        return signature.has_global and amax is None and not signature.stacks and len(given["input"]) > 1

    def extras(self, signature: Signature) -> tuple[Field, ...]:
        lanes = signature.lanes
        return Field("flags", 8, lanes), field_of("amax", FLOAT32), field_of("scaled", FLOAT32, lanes)

    def expected_extras(self, batch: Batch) -> Arrays:
        run = batch.trace()
        flags = element_flags(run["y"], batch.signature.nearest.cast, batch.signature.tininess)
        return {"flags": flags, "amax": narrow(run["a"], FLOAT32), "scaled": narrow(run["y"], FLOAT32)}

    def left_open(self, batch: Batch, field: Field, actual: Array, standard: str) -> Array:
        """A block that is not finite, but for its scale in MX 1.1 (§3.3), and a zero block's scale (§3.4)."""
        a = batch.trace()["a"][:, 0]
        free: Array = ~np.isfinite(a) & (standard == "mx-1.0" or field.name != "scales")
        if field.name == "scales" or (field.name == "global" and not batch.amax):
            # Any finite scale decodes zero codes to zero. A NaN or an infinity does not.
            free |= (bits_of(a) == 0) & np.isfinite(field.values(actual))[:, 0]
        return free

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        grid, recipe = Patterns(signature.float_dtype), signature.recipe
        tensors = tensor_amaxes(recipe, grid, level == "smoke") if signature.has_global else {"": grid.top}
        makers: dict[str, Maker] = {}
        for tensor, ceiling in tensors.items():
            builders: list[_Builder] = [_ties, _steps, _zeros, _ends]
            if tensor in ("", "unit"):
                builders += [_sticky, _maxima, _lanes, _uniform, _specials]
            if tensor in ("", "unit") and level != "smoke":
                builders.append(_twins)
            if recipe.scale_format is None:
                builders.append(_orders)
            for build in builders:
                name = build.__name__[1:] + (tensor and f"-{tensor}")
                makers[name] = partial(_make, build, tensor, ceiling)
        if signature.has_global:
            makers["zero-tensor"] = partial(_make, _zeros, "zero", 0)
        if level == "exhaustive" and signature.dtype != "float32":
            makers |= _sweep_makers(grid, tensors.get("unit", 0))
        return makers

    def added_in_stream_2(self, signature: Signature, level: str) -> dict[str, Maker]:
        """A g that is given need not suit the block, so the scale's cast meets both of its ends."""
        grid, recipe = Patterns(signature.float_dtype), signature.recipe
        tensors = tensor_amaxes(recipe, grid, level == "smoke") if signature.has_global else {}
        return {f"beyond-{name}": partial(_beyond, amax, name == "unit") for name, amax in tensors.items()}

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        """Random blocks, in a tensor with a random A of ordinary size if the recipe has a global scale."""
        grid = Patterns(plan.signature.float_dtype)
        if not plan.signature.has_global:
            return _make(_random, "", grid.top, plan)
        ceiling = grid.nearest(2.0**-10) + plan.draws.below(24 * grid.normal, 1)
        return _make(_random, "", int(ceiling[0]), plan)

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        grid, recipe = Patterns(signature.float_dtype), signature.recipe
        sizes = np.ascontiguousarray(operands["input"].T) & grid.mask  # numpy reduces across rows much faster
        largest = sizes.max(axis=0)
        a, finite = grid.values(largest), largest < grid.infinity
        # Each block's largest element stands for the block.
        run = Trace(recipe, grid.typed(largest), a=a, A=a if amax is None else amax)
        floor, ceiling = scale_ends(recipe)
        subnormal = (sizes - 1 < grid.normal - 1).any(axis=0)  # zero wraps around
        low = (run["S"] <= floor) & (largest > 0)
        extreme = low | near_range_end(a) | (largest == 0) | near_range_end(np.asarray(amax or 0))
        return {
            "nan": largest > grid.infinity,
            "infinity": largest == grid.infinity,
            "zero-block": largest == 0,
            "subnormal": subnormal,
            "scale-floor": low,
            "scale-ceiling": (run["S"] >= ceiling) | (largest == grid.top),
            "overflow": finite & (np.abs(run["y"]) > recipe.element.max),
            "range-end": finite & (extreme | (subnormal & (signature.dtype != "float16"))),
        }

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        grid, recipe = Patterns(signature.float_dtype), signature.recipe
        ceiling = tensor_amaxes(recipe, grid, True)["unit"] if signature.has_global else grid.top
        bounds = find_boundaries(recipe, grid, ceiling)
        # What can be reached is judged at one ordinary scale.
        amax = bounds.ordinary_amax
        sides = [grid.beside(bounds.element_steps(amax, s), -2, -1, 0, 1).ravel() for s in (0, grid.sign)]
        sizes = np.concatenate([*sides, bounds.code_values(amax)[0], [0]])
        run = bounds.trace(x=grid.values(grid.signed(sizes[sizes <= amax[0]])), a=grid.values(amax))
        groups = {}
        if signature.lanes > 1:  # an element alone is its own amax
            groups["code"] = BinGroup(run["codes"], lambda batch: _stage(batch, "codes", "codes"))
            groups["tie"] = tie_bins(recipe.element, run["y"], lambda batch: batch.trace()["y"])
        if signature.stacks or not signature.has_global:  # a block alone has a = A
            groups |= _scale_groups(signature, bounds)
        stages = ["g"] * signature.has_global + ["a", "t", "S", "y"]
        groups |= {f"ends of {stage}": self.end_bins(signature, stage) for stage in stages}
        return groups | {
            "input class": input_class_bins(signature, grid),
            "zero block": named_bins({"zero block": lambda batch: input_sizes(batch).max(axis=1) == 0}),
            "maximum in lane": lane_bins(signature, _sole_maximum, MAXIMUM_DIAGONAL),
            "special in lane": lane_bins(signature, lambda batch: input_sizes(batch) >= grid.infinity),
        }

    def end_bins(self, signature: Signature, stage: str) -> BinGroup:
        """What can be reached is judged on blocks of the input's smallest and largest sizes, under each A."""
        grid, recipe = Patterns(signature.float_dtype), signature.recipe
        amaxes = tensor_amaxes(recipe, grid, False).values() if signature.has_global else [grid.top]
        sizes = np.array([0, 1, grid.normal, grid.top])
        x = grid.typed(np.stack([sizes, sizes.clip(0, 1)], axis=1)[:, : signature.lanes])
        runs = (Trace(recipe, x, output=signature.output_dtype, A=grid.values(amax)[0]) for amax in amaxes)
        scale = recipe.scale_format or FLOAT32
        kinds = {"t": scale, "S": scale, "y": recipe.element, "values": signature.output_dtype}
        return end_bins(stage, kinds.get(stage, FLOAT32), runs)

    def arguments(self, signature: Signature) -> tuple[Field, ...]:
        """A function derives g from the input."""
        return tuple(field for field in signature.operands if field.per != "tensor")

    def telling(self, plan: PartPlan) -> Iterator[Arrays]:
        """Blocks under many scales, with every element just below a step of the code; at one; on a value.

        Below an odd code and at an even one lie the ties. The second set has the first's opposite signs.
        """
        grid, recipe, count = Patterns(plan.signature.float_dtype), plan.signature.recipe, 263
        ceiling = tensor_amaxes(recipe, grid, True)["unit"] if recipe.global_scale else grid.top
        b = Blocks(plan, find_boundaries(recipe, grid, ceiling), (), True)
        middle = int(np.searchsorted(b.bounds.tops, b.bounds.ordinary_amax[0]))
        tops = (
            b.bounds.tops[max(middle - 8, 0) : middle + 8]
            if plan.signature.has_closed_block
            else b.bounds.ordinary_amax
        )
        which, signs = plan.draws.below(len(tops), count), b.signs(count, plan.lanes)
        steps, amax = b.bounds.element_steps(tops)[:, : recipe.element.max_code], tops[which]
        for sizes, flip in (
            (steps[:, 2::2] - 1, 0),
            (steps[:, 1::2], grid.sign),
            (b.bounds.code_values(tops)[:, 1:], 0),
        ):
            if sizes.size:
                picked = sizes[which[:, None], plan.draws.below(sizes.shape[1], count, plan.lanes)]
                rows = b.place(np.minimum(picked, amax[:, None]), amax) | (signs ^ flip)
                rows[0, -1] = (
                    ceiling if recipe.global_scale and plan.signature.has_closed_block else rows[0, -1]
                )
                yield {"input": grid.stored(rows)}

    def contexts(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        # With a global scale, a NaN may fairly spoil the whole tensor.
        if batch.signature.stacks and not batch.signature.has_global:
            operands = {
                field.name: batch.data[field.name].repeat(2, axis=0) for field in batch.signature.operands
            }
            yield "when each block comes twice", batch.with_operands(operands)
            operands["input"] = operands["input"].copy()
            operands["input"].view(batch.signature.float_dtype)[1::2, 0] = np.nan
            yield "when another block holds a NaN", batch.with_operands(operands)

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        def quantize(x: Array, *random: Array) -> tuple[Array, Array, Any]:
            q = ops.quantize(
                x, signature.recipe, backend=backend, **signature.random_options(*random)
            ).to_host()
            return q.codes, q.scales, q.global_scale

        return quantize

    def array_calls(self, signature: Signature, backend: str) -> dict[str, Callable[..., Any]]:
        return {"": partial(ops.quantize, recipe=signature.recipe, backend=backend)}

    def leading_lane(self, batch: Batch, row: int) -> int:
        return int(input_sizes(batch.take(slice(row, row + 1))).argmax())

    def simpler(self, batch: Batch, row: int, lane: int) -> Iterator[Batch]:
        """The block with ever more of its lanes kept: alone, then after a block that holds A, then under A."""
        signature, top = batch.signature, self.leading_lane(batch, row)
        one = {field.name: batch.data[field.name][[row]] for field in self.arguments(signature)}
        for kept in dict.fromkeys([(), (lane,), (top,), (lane, top), tuple(range(signature.lanes))]):
            block = one | {"input": np.where(np.isin(np.arange(signature.lanes), kept), one["input"], 0)}
            yield batch.with_operands(block)
            if batch.amax is not None and signature.stacks:
                pair = {name: np.concatenate([0 * array, array]) for name, array in block.items()}
                pair["input"].view(signature.float_dtype)[0, 0] = batch.amax
                yield batch.with_operands(pair)
            if batch.amax is not None:
                yield batch.with_operands(block, amax=batch.amax)


OPERATION = Quantize()

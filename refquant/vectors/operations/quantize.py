"""Quantize: a block of numbers to its codes and scale (§3.10)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from refquant_backends.rtl.models import quantize_model
from refquant_backends.rtl.text import SvModule

from ... import ops
from ...backend import Backend
from ...floats import FLOAT32, NAN, Array, Arrays, bits_of, narrow
from ...formats import FORMATS
from ...quantized import Job
from ...recipes.checks import NOTES
from ...recipes.recipe import FIELDS
from ...reference.flags import block_flags, scaled_values
from ...reference.trace import Trace
from ..batch import STAGES, Batch, solve
from ..boundaries import Boundaries, find_boundaries, scale_ends, tensor_amaxes
from ..cases import MAXIMUM_DIAGONAL, Cases, Maker, PartPlan
from ..coverage import BinGroup, end_bins, input_class_bins, input_sizes, lane_bins, named_bins, tie_bins
from ..draws import Draws
from ..extended.measures import extended_bins, extended_tags
from ..extended.parts import extended_makers, extended_telling, with_transform
from ..operation import CText, Operation
from ..patterns import Patterns
from ..quantize_cases import beyond_makers, directed_makers, random_cases, telling_blocks
from ..signature import Field, Signature, block_field, block_unit, field_of, stored_fields, tensor_field
from ..tags import near_range_end

_NO_EFFECT = (*NOTES, "decode", "amax_from_global")
_C_COLUMNS = ("tensor_amax", "global", "scales", "input", "codes")

_STATISTICS = ("minimum", "maximum", "extreme")
_BESIDE_SPECIALS = 30  # blocks, which a call lays out as 6 x 5


def _stage(batch: Batch, field: str, stage: str) -> Array:
    """A stage, from the batch's own field if it has that."""
    found: Array = batch.typed(field) if field in batch.data else batch.trace()[stage]
    return found


def _keeps_zero(batch: Batch, field: Field, actual: Array) -> Array:
    """Where a scale or a g is finite and not negative, and a scale decodes a zero block's codes to zero."""
    value = field.values(actual)
    usable: Array = np.isfinite(value) & (value >= 0)
    if field.name == "scales":  # S * g may overflow, and a recipe may divide by S
        points = batch.typed("zero_points") if "zero_points" in batch.data else None
        run = batch.trace(scale=field.typed(actual), codes=batch.data["codes"], zero_point=points)
        usable &= run["values"][:, :: batch.signature.block[1]] == 0
    return usable


def _in_unlike_rows(batch: Batch, operands: Arrays) -> Batch:
    """The blocks in rows of five, each row smaller than the others by its own power of two (§3.17)."""
    signature, grid = batch.signature, Patterns(batch.signature.float_dtype)
    shifts = np.array([0, 9, 3, 17, 1, 6]).repeat(5)[:, None]
    x = grid.stored(grid.nearest_signed(np.ldexp(grid.values(operands["input"]), -shifts)))
    amax = np.array([signature.amax_of(row) for row in x.reshape(6, 5, -1)]).repeat(5)[:, None]
    return batch.in_rows(operands | {"input": x}, amax)


def _sole_maximum(batch: Batch) -> Array:
    sizes = input_sizes(batch)
    largest = sizes == sizes.max(axis=1, keepdims=True)
    finite = sizes < Patterns(batch.signature.float_dtype).infinity
    sole: Array = largest & finite & (largest.sum(axis=1, keepdims=True) == 1)
    return sole


def _scale_groups(signature: Signature, bounds: Boundaries) -> dict[str, BinGroup]:
    ends = np.union1d(bounds.tops, [0, 1])
    if signature.recipe.narrow_scale is None:
        floor, _ = scale_ends(signature.recipe)

        def kind(scales: Array) -> Array:
            return np.where(np.isnan(scales), 2, scales > floor)

        keys = np.append(kind(bounds.scale_values(ends)), 2)
        names = ["subnormal", "normal", "NaN"]
        group = BinGroup(keys, lambda batch: kind(_stage(batch, "scales", "scale")), names.__getitem__)
        return {"scale": group}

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
    takes_recipe = rounds = on_backends = traced = may_return_global = True
    random_parts = (2, 256)
    sampled_through = "quantize"
    open_tags = ("nan", "infinity")
    scheme_fields: ClassVar[tuple[str, ...]] = tuple(f for f in FIELDS if f not in _NO_EFFECT)
    c_text: ClassVar[CText | None] = CText("model_recipe.h", _C_COLUMNS)

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        recipe, fields = signature.recipe, [field_of("input", signature.float_dtype, signature.lanes)]
        if recipe.global_scale:
            fields.append(tensor_field("global"))
        if self.uses_amax(signature):
            fields.append(tensor_field("tensor_amax"))
        return tuple(fields)

    def uses_amax(self, signature: Signature) -> bool:
        """Whether the results depend on the tensor's A, which g does not determine."""
        return "A" in signature.recipe.quantizing_names

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return stored_fields(signature)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        x = given["input"].view(signature.float_dtype)
        if self.is_a_tensor_each(signature, given, amax):
            rows = ({name: array[[i]] for name, array in given.items()} for i in range(len(x)))
            each = [solve(signature, row, None, backend) for row in rows]
            return {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        q = backend.quantize(x, self.job(signature, len(x), amax)).to_host()
        shared = {"global": q.global_scale, "tensor_amax": q.amax}
        columns = {k: np.full((len(x), 1), v, np.float32) for k, v in shared.items() if k in signature.fields}
        points = {} if q.zero_points is None else {"zero_points": q.zero_points}
        return {"codes": q.codes, "scales": q.scales} | points | columns

    def job(self, signature: Signature, count: int, amax: np.float32 | None) -> Job:
        """The job for `count` vectors, as the rows of a matrix."""
        if signature.is_extended and signature.has_global and amax is None and not signature.stacks:
            return Job(signature.recipe.replace(block=-1, global_block="row"), signature.block)  # in one pass
        each = signature.has_row_global and amax is not None
        return Job(signature.recipe, signature.block, np.full((count, 1), amax, np.float32) if each else amax)

    def is_a_tensor_each(self, signature: Signature, given: Arrays, amax: np.float32 | None) -> bool:
        """Whether each of several vectors has a g of its own, and is worked out alone."""
        alone = signature.has_global and amax is None and not signature.stacks
        return alone and not signature.is_extended and len(given["input"]) > 1

    def extras(self, signature: Signature) -> tuple[Field, ...]:
        recipe, lanes = signature.recipe, signature.lanes
        fields = [Field("flags", 8, lanes)]
        fields += [field_of("transformed", FLOAT32, lanes)] if recipe.transform else []
        measured = [name for name in _STATISTICS if STAGES[name] in recipe.quantizing_names]
        fields += [block_field(name, FLOAT32, signature) for name in ("amax", *measured)]
        fields += [block_field("choice", FORMATS["uint8"], signature)] if recipe.error else []
        return (*fields, field_of("scaled", FLOAT32, lanes))

    def expected_extras(self, batch: Batch) -> Arrays:
        signature = batch.signature
        run, fields = batch.trace(signature.nearest.scheme), signature.fields
        finite, floats = np.isfinite(run["a"]), {"amax": run["a"], "scaled": scaled_values(run)}
        floats |= {name: np.where(finite, run[STAGES[name]], NAN) for name in _STATISTICS if name in fields}
        floats |= {"transformed": run["x"]} if "transformed" in fields else {}
        found = {name: narrow(values, FLOAT32) for name, values in floats.items()}
        found |= {"choice": np.where(finite, run["choice"], np.uint8(0))} if "choice" in fields else {}
        return found | {"flags": block_flags(run, signature.tininess)}

    def left_open(self, batch: Batch, field: Field, actual: Array, standard: str) -> Array:
        """A block that is not finite, but for its scale in MX 1.1 (§3.3), and a zero block's scale (§3.4)."""
        a = batch.trace()["a"]
        free: Array = ~np.isfinite(a) & (standard == "mx-1.0" or field.name != "scales")
        if field.name == "scales" or (field.name == "global" and not batch.amax):
            free |= (bits_of(a) == 0) & _keeps_zero(batch, field, actual)
        if a.shape[1] == 1 or field.per == "tensor":
            return np.asarray(free.all(axis=1))
        return free.repeat(field.lanes // a.shape[1], axis=1)

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        return (extended_makers if signature.is_extended else directed_makers)(signature, level)

    def added_in_stream_2(self, signature: Signature, level: str) -> dict[str, Maker]:
        return {name: with_transform(maker) for name, maker in beyond_makers(signature, level).items()}

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        return iter(with_transform(random_cases)(plan))

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        if signature.is_extended:
            return extended_tags(signature, operands["input"], amax)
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
        grid = Patterns(signature.float_dtype)
        groups = extended_bins(signature) if signature.is_extended else self._aimed_bins(signature)
        stages = ["g"] * signature.has_global + ["a", "t", "S", "y"]
        groups |= {f"ends of {stage}": self.end_bins(signature, stage) for stage in stages}
        groups |= {
            "input class": input_class_bins(signature, grid),
            "zero block": named_bins({"zero block": lambda batch: input_sizes(batch).max(axis=1) == 0}),
            "maximum in lane": lane_bins(signature, _sole_maximum, MAXIMUM_DIAGONAL),
        }
        if not signature.refuses_not_finite:
            groups["special in lane"] = lane_bins(
                signature, lambda batch: input_sizes(batch) >= grid.infinity
            )
        return groups

    def _aimed_bins(self, signature: Signature) -> dict[str, BinGroup]:
        """The codes, ties and scales of a recipe whose blocks are known by their amax alone."""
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
        return groups

    def end_bins(self, signature: Signature, stage: str) -> BinGroup:
        """What can be reached is judged on blocks of the input's smallest and largest sizes, under each A."""
        grid, recipe = Patterns(signature.float_dtype), signature.recipe
        amaxes = tensor_amaxes(recipe, grid, False).values() if signature.has_global else [grid.top]
        sizes = np.array([0, 1, grid.normal, grid.top])
        x = grid.typed(np.stack([sizes, sizes.clip(0, 1)], axis=1)[:, : signature.lanes])
        if signature.run_length > 1:  # each size alone in a run
            x = grid.typed(np.pad(sizes[:, None], [(0, 0), (0, signature.run_length - 1)]))
        runs = (Trace(recipe, x, output=signature.output_dtype, A=grid.values(amax)[0]) for amax in amaxes)
        scale = recipe.narrow_scale or recipe.scale_dtype(grid.dtype)
        kinds = {"t": scale, "S": scale, "y": recipe.element, "values": signature.output_dtype}
        return end_bins(stage, kinds.get(stage, FLOAT32), runs)

    def arguments(self, signature: Signature) -> tuple[Field, ...]:
        """A function derives g from the input."""
        return tuple(field for field in signature.operands if field.per != "tensor")

    def telling(self, plan: PartPlan) -> Iterator[Arrays]:
        return extended_telling(plan) if plan.signature.is_extended else telling_blocks(plan)

    def contexts(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        signature, draws = batch.signature, Draws("specials")
        if not signature.stacks:
            return
        rows = np.arange(_BESIDE_SPECIALS) % len(batch)
        operands = {field.name: batch.data[field.name][rows] for field in self.arguments(signature)}
        yield "when its blocks come several times", batch.with_operands(operands)
        if signature.has_row_global and signature.shares_amax:
            yield "when its rows have very different A", _in_unlike_rows(batch, operands)
        if signature.refuses_not_finite:
            return
        # No symmetry of the grid takes the special blocks onto each other.
        special, x = np.array([1, 2, 7, 15, 28]), operands["input"].copy()
        x[special, draws.below(signature.lanes, 5)] = Patterns(signature.float_dtype).specials()[
            [2, 0, 2, 1, 2]
        ]
        yield "when other blocks hold a NaN or an infinity", batch.with_operands(operands | {"input": x})
        if signature.has_global and signature.dtype != "float16":
            # Whatever stands in for them in A shows only if it is larger than the other elements.
            grid = Patterns(signature.float_dtype)
            sizes, shift = x & grid.mask, 20 * grid.normal
            small = np.where((sizes > 60 * grid.normal) & (sizes < grid.infinity), x - shift, x)
            words = "when other blocks of a tensor of small values hold a NaN or an infinity"
            yield words, batch.with_operands(operands | {"input": small})

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        def quantize(x: Array, *random: Array) -> tuple[Any, ...]:
            options = signature.random_options(*random)
            q = ops.quantize(x, signature.recipe, backend=backend, **options).to_host()
            points = () if q.zero_points is None else (q.zero_points,)
            return q.codes, q.scales, *points, q.global_scale

        return quantize

    def array_calls(self, signature: Signature, backend: str) -> dict[str, Callable[..., Any]]:
        return {"": partial(ops.quantize, recipe=signature.recipe, backend=backend)}

    def leading_lane(self, batch: Batch, row: int) -> int:
        return int(input_sizes(batch.take(slice(row, row + 1))).argmax())

    def simpler(self, batch: Batch, row: int, lane: int) -> Iterator[Batch]:
        """The block with ever more lanes kept: alone, then after a block that holds A, then under A."""
        signature, top = batch.signature, self.leading_lane(batch, row)
        one = {field.name: batch.data[field.name][[row]] for field in self.arguments(signature)}
        for kept in dict.fromkeys([(), (lane,), (top,), (lane, top), tuple(range(signature.lanes))]):
            block = one | {"input": np.where(np.isin(np.arange(signature.lanes), kept), one["input"], 0)}
            yield batch.with_operands(block)
            if batch.amax is not None and signature.shares_amax and signature.run_length == 1:
                pair = {name: np.concatenate([0 * array, array]) for name, array in block.items()}
                pair["input"].view(signature.float_dtype)[0, 0] = batch.amax
                yield batch.with_operands(pair)
            if batch.amax is not None:
                yield batch.with_operands(block, amax=batch.amax)

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        quantize_model(top, block_unit(signature))


OPERATION = Quantize()

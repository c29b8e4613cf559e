"""The tags and coverage bins of a recipe that extends §3.10. Both are read from its trace."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ...floats import Array, Arrays, bits_of
from ...reference.blocks import row_amax
from ...reference.trace import Trace
from ..batch import Batch
from ..block_cases import Blocks
from ..boundaries import Boundaries, find_boundaries, scale_ends, tensor_amaxes
from ..cases import MAXIMUM_DIAGONAL, PartPlan
from ..coverage import BinGroup, input_sizes, lane_bins, named_bins, tie_bins
from ..draws import Draws
from ..frames import cast_input, values_and_ties
from ..patterns import Patterns
from ..signature import Signature
from ..tags import near_range_end
from . import search_cases
from .framing import ordinary_ends, uses_range
from .parts import after_transform
from .scale_cases import point_ends, unrounded_zero_point

_SCALE_KINDS = [sign + kind for sign in "+-" for kind in ("zero", "subnormal", "normal", "infinity")] + [
    "NaN"
]


def extended_tags(signature: Signature, patterns: Array, amax: np.float32 | None) -> Arrays:
    """`amax` is the A of the vectors' tensor, a column with that of each one's row, or None for their own."""
    grid, recipe = Patterns(signature.float_dtype), signature.recipe
    x = Trace(recipe, grid.typed(patterns))["x"]
    shared = row_amax(x) if amax is None else amax
    run = Trace(recipe, grid.typed(patterns), signature.block, x=x, A=shared)
    sizes, a, (floor, ceiling) = patterns & grid.mask, run["a"], scale_ends(recipe, grid.dtype)
    nan, finite = (sizes > grid.infinity).any(axis=1), np.isfinite(a).all(axis=1)
    subnormal = ((sizes > 0) & (sizes < grid.normal)).any(axis=1)
    # An epsilon may stand in for a scale that has underflowed.
    low = (
        (np.minimum(np.abs(run["S"]), np.abs(run["t"]) if recipe.zero_scale else np.inf) <= floor) & (a > 0)
    ).any(axis=1)
    high = (np.abs(run["S"]) >= ceiling) | (a == grid.values(grid.top))
    y = run["y"] + (run.for_elements(run["z"], "y") if recipe.adds_zero_point else 0)
    extreme = near_range_end(a) | (a == 0) | np.isinf(run["S"]) | near_range_end(np.asarray(shared))
    return {
        "nan": nan,
        "infinity": ~finite & ~nan,  # in the input, or from a sum of the transform
        "zero-block": (a == 0).any(axis=1),
        "subnormal": subnormal,
        "scale-floor": low & finite,
        "scale-ceiling": high.any(axis=1) & finite,
        "overflow": finite & ((y > recipe.element.max) | (y < recipe.element.min)).any(axis=1),
        "range-end": finite & (low | extreme.any(axis=1) | (subnormal & (signature.dtype != "float16"))),
    }


@lru_cache(maxsize=1)
def _trace(batch: Batch) -> Trace:
    """The groups of bins take turns with one batch."""
    return batch.trace()


def _stage(name: str) -> Callable[[Batch], Array]:
    return lambda batch: _trace(batch)[name]


def _element_bins(bounds: Boundaries) -> dict[str, BinGroup]:
    frames, element = bounds.frames(ordinary_ends(bounds)), bounds.recipe.element
    run = frames.holding(frames.beside(np.concatenate(values_and_ties(element)), -1, 0))
    ties = tie_bins(element, cast_input(run), lambda batch: cast_input(_trace(batch)))
    return {"code": BinGroup(run["codes"], _stage("codes")), "tie": ties}


def _scale_bins(signature: Signature, bounds: Boundaries) -> dict[str, BinGroup]:
    """Judged on blocks of one element, in either sign, among zeros."""
    grid, recipe = bounds.grid, bounds.recipe
    sizes = np.union1d(bounds.tops, [0, 1, *[grid.infinity] * recipe.marks_not_finite])
    x = np.pad(grid.signed(sizes)[:, None], [(0, 0), (0, min(signature.lanes - 1, 1))])
    if recipe.narrow_scale:
        return {"scale": BinGroup(bounds.trace(x=grid.values(x))["scale"], _stage("scale"))}
    floor = scale_ends(recipe, grid.dtype)[0]

    def kinds(scales: Array) -> Array:
        size = np.abs(scales)
        kind = (size > 0).astype(int) + (size > floor) + np.isinf(size) + 4 * np.signbit(scales)
        return np.where(np.isnan(scales), 8, kind)

    keys = kinds(bounds.trace(x=grid.values(x))["S"])
    return {"scale": BinGroup(keys, lambda batch: kinds(_trace(batch)["S"]), _SCALE_KINDS.__getitem__)}


def _point_bins(b: Blocks, exact: bool) -> dict[str, BinGroup]:
    """Its ties count only if a block's ends are `exact`, as they may not be after a transform."""
    run = b.bounds.frames(point_ends(b)).run
    ties = tie_bins(
        b.bounds.recipe.element, unrounded_zero_point(run), lambda batch: unrounded_zero_point(_trace(batch))
    )
    return {"zero point": BinGroup(run["zero_point"], _stage("zero_point"))} | (
        {"zero point's tie": ties} if exact else {}
    )


def _range_bins(signature: Signature) -> dict[str, BinGroup]:
    def sole(stage: str) -> Callable[[Batch], Array]:
        def test(batch: Batch) -> Array:
            run = _trace(batch)
            holds = (run["x"] == run.for_elements(run[stage], "x")).reshape(len(batch), signature.blocks, -1)
            return np.asarray(holds & (holds.sum(axis=2, keepdims=True) == 1)).reshape(len(batch), -1)

        return test

    def where(test: Callable[[Trace], Array]) -> Callable[[Batch], Array]:
        return lambda batch: test(_trace(batch)) & np.isfinite(_trace(batch)["a"])

    kinds = {
        "positive": where(lambda run: run["lo"] > 0),
        "negative": where(lambda run: run["hi"] < 0),
        "constant": where(lambda run: (run["lo"] == run["hi"]) & (run["a"] > 0)),
    }
    if signature.lanes > 1 and "m" in signature.recipe.quantizing_names:
        kinds["+m first"] = where(lambda run: (run["lo"] == -run["hi"]) & (run["m"] > 0))
        kinds["-m first"] = where(lambda run: (run["lo"] == -run["hi"]) & (run["m"] < 0))
    return {
        "range": named_bins(kinds),
        "lo in lane": lane_bins(signature, sole("lo"), MAXIMUM_DIAGONAL),
        "hi in lane": lane_bins(signature, sole("hi"), MAXIMUM_DIAGONAL),
    }


def _search_bins(b: Blocks) -> dict[str, BinGroup]:
    """Judged on a few blocks that are made like the stream's, from other random numbers."""

    def trace(cases: list[Array]) -> Trace:
        return b.bounds.trace(x=b.grid.values(np.concatenate(cases)))

    def calls(run: Trace) -> Array:
        return np.flatnonzero([found.any() for found in search_cases.close_calls(run)])

    winners = trace([cases.operands["input"] for cases in search_cases.winners(b)])
    contests = trace([cases.operands["input"] for cases in search_cases.contests(b)])
    names = ["equal errors", "the order of the sum decides"]
    return {
        "winner": BinGroup(winners["choice"], _stage("choice"), str),
        "close call": BinGroup(calls(contests), lambda batch: calls(_trace(batch)), names.__getitem__),
    }


def _transform_bins(signature: Signature) -> dict[str, BinGroup]:
    grid, length = Patterns(signature.float_dtype), signature.run_length

    def impulse(batch: Batch) -> Array:
        held = (input_sizes(batch) > 0) & (input_sizes(batch) < grid.infinity)
        return np.asarray(held & ((input_sizes(batch) > 0).sum(axis=1, keepdims=True) == 1))

    def spans(bits: int) -> Callable[[Batch], Array]:
        def test(batch: Batch) -> Array:
            sizes = np.abs(_trace(batch)["raw"]).reshape(-1, length)
            sizes = np.where(np.isfinite(sizes), sizes, 0).astype(np.float64)
            return np.asarray(
                sizes.max(axis=1) > sizes.min(axis=1, initial=np.inf, where=sizes > 0) * 2.0**bits
            )

        return test

    def cancels(batch: Batch) -> Array:
        x = bits_of(_trace(batch)["x"]).reshape(-1, length)
        return np.asarray((x == 0).any(axis=1) & (x != 0).any(axis=1))

    sums = {"cancels": cancels, "too wide for float32": spans(24)}
    sums |= {} if signature.dtype == "float16" else {"too wide for float64": spans(53)}
    return {"impulse in lane": lane_bins(signature, impulse), "sum": named_bins(sums)}


def extended_bins(signature: Signature) -> dict[str, BinGroup]:
    """What can be reached is judged at an ordinary scale, and under a g of 1."""
    grid, recipe, plain = Patterns(signature.float_dtype), signature.recipe, after_transform(signature)
    ceiling = tensor_amaxes(recipe, grid, True)["unit"] if signature.has_global else grid.top
    bounds = find_boundaries(plain.recipe, grid, ceiling)
    b = Blocks(PartPlan(plain, True, Draws("coverage")), bounds, (), True)
    groups: dict[str, BinGroup] = {}
    if signature.shares_amax or not signature.has_global:  # a block alone has a = A
        if plain.lanes > 1 + uses_range(recipe):
            groups |= _element_bins(bounds)
        groups |= _scale_bins(plain, bounds)
        if recipe.zero_point and not recipe.zero_point_format and plain.lanes > 1:
            groups |= _point_bins(b, exact=not recipe.transform)
        groups |= _search_bins(b) if recipe.error else {}
    groups |= _range_bins(signature) if recipe.quantizing_names & {"lo", "hi", "m"} else {}
    groups |= _transform_bins(signature) if recipe.transform else {}
    if recipe.has_row_global:
        groups["rows"] = named_bins(
            {"with different g": lambda batch: batch.data["global"] != batch.data["global"][0]}
        )
    return groups

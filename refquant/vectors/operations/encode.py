"""Encode: numbers to the codes of a format (spec chapter 2)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from refquant_backends.rtl.models import encode_model
from refquant_backends.rtl.text import SvModule

from ... import ops
from ...backend import Backend
from ...errors import InvalidValueError
from ...floats import Array, Arrays
from ...reference.casts import encode
from ...reference.flags import cast_flags
from ..batch import Batch
from ..boundaries import cast_boundaries
from ..cases import BATCH_ELEMENTS, Cases, Maker, PartPlan, probed_lanes
from ..coverage import BinGroup, input_class_bins, input_sizes, lane_bins, tie_bins
from ..frames import values_and_ties
from ..operation import CText, Operation
from ..patterns import Patterns, magnitudes, thin
from ..signature import DTYPES, Field, Signature, field_of


def _grid(plan: PartPlan) -> Patterns:
    return Patterns(plan.signature.float_dtype)


def _cases(plan: PartPlan, patterns: Array, *tags: str, smoke: int = 64) -> Iterator[Cases]:
    grid = _grid(plan)
    if plan.signature.cast.refuses_nan:
        patterns = patterns[patterns & grid.mask <= grid.infinity]
    if plan.smoke:
        patterns = patterns[thin(len(patterns), smoke)]
    yield Cases({"input": plan.rows(patterns)}, tags)


def _levels(plan: PartPlan, *offsets: float) -> Array:
    """Patterns that lie these fractions of a step above each value of the format."""
    fmt = plan.signature.cast.format
    values = np.append(fmt.table, magnitudes(fmt, 3)[-3:]) if fmt.table else magnitudes(fmt, 3)
    return np.unique(_grid(plan).nearest([values[:-1] + f * np.diff(values) for f in offsets]))


def _steps(plan: PartPlan) -> Array:
    """The first magnitude of each code. A table's negative side has steps of its own."""
    grid, cast = _grid(plan), plan.signature.cast
    steps = cast_boundaries(cast, grid)
    return np.union1d(steps, cast_boundaries(cast, grid, grid.sign)) if cast.format.table else steps


def _codes(plan: PartPlan) -> Iterator[Cases]:
    return _cases(plan, _grid(plan).signed(_levels(plan, 0)), "code", smoke=256)


def _near_ties(plan: PartPlan) -> Array:
    grid, cast = _grid(plan), plan.signature.cast
    sides = [grid.beside(cast_boundaries(cast, grid, s), -2, -1, 0, 1).ravel() | s for s in (0, grid.sign)]
    return np.concatenate(sides)


def _ties(plan: PartPlan) -> Iterator[Cases]:
    grid = _grid(plan)
    # Midpoints and exact values matter in every mode: a unit may be in another mode than it should.
    others = grid.signed(grid.beside(_levels(plan, 0, 0.5), -1, 0, 1).ravel())
    return _cases(plan, np.union1d(_near_ties(plan), others), "tie", smoke=256)


def _sticky(plan: PartPlan) -> Iterator[Cases]:
    grid = _grid(plan)
    return _cases(plan, grid.signed(np.unique(grid.sticky(_steps(plan)))), "sticky")


def _binades(plan: PartPlan) -> Iterator[Cases]:
    grid = _grid(plan)
    return _cases(plan, grid.signed(np.unique(grid.beside(grid.binades(), -1, 0, 1))), "binade")


def _specials(plan: PartPlan) -> Iterator[Cases]:
    grid = _grid(plan)
    last = cast_boundaries(plan.signature.cast, grid)[-3:]
    ends = np.union1d([0, 1, grid.normal - 1, grid.normal, grid.top], grid.beside(last, -1, 0))
    payloads = grid.infinity + (1 << np.arange(1, 1 if plan.smoke else grid.precision - 1))
    return _cases(plan, np.concatenate([grid.signed(ends), grid.specials(), grid.signed(payloads)]))


def _tininess(plan: PartPlan) -> Iterator[Cases]:
    """The last value and tie below the smallest normal value, were the exponent unbounded (§6.1)."""
    grid, fmt = _grid(plan), plan.signature.cast.format
    edges = grid.nearest(2.0**fmt.emin * (1 - np.array([2, 1]) / 2 ** (fmt.mantissa_bits + 2)))
    return _cases(plan, grid.signed(np.unique(grid.beside(edges, -1, 0, 1))))


def _lanes(plan: PartPlan) -> Iterator[Cases]:
    """Every boundary in all lanes at once, then each special alone in each lane."""
    grid = _grid(plan)
    ties = plan.some(_near_ties(plan), 16, 2048)
    yield Cases({"input": ties[:, None].repeat(plan.lanes, 1)}, ("lane", "tie"))
    specials = grid.specials()[: 2 if plan.signature.cast.refuses_nan else 4]
    lone = np.append(specials, [grid.sign, grid.top])
    pairs = np.array([(lane, value) for lane in probed_lanes(plan.signature) for value in lone])
    pairs = plan.some(pairs, 32, 2**16)
    rows = plan.draws.choose(_levels(plan, 0), len(pairs), plan.lanes)
    rows[np.arange(len(pairs)), pairs[:, 0]] = pairs[:, 1]
    yield Cases({"input": rows}, ("lane",))


def _halves(plan: PartPlan) -> Iterator[Cases]:
    """Every 16-bit input; for wider ones, every value of the top 16 bits, with random bits below."""
    patterns, rest = np.arange(2**16), 8 * plan.signature.float_dtype.itemsize - 16
    if not rest:
        return _cases(plan, patterns, "sweep")
    return _cases(plan, patterns << rest | plan.draws.below(2**rest, 2**16), "sticky")


def _sweep(start: int, stop: int, plan: PartPlan) -> Iterator[Cases]:
    return _cases(plan, np.arange(start, stop, dtype=np.uint32), "sweep")


class Encode(Operation):
    name = "encode"
    aliases = ("cast",)
    dtypes = (*DTYPES, "float64")
    rounds = on_backends = traced = True
    random_parts = (1, 0)
    sampled_through = "encode"
    scheme_fields = ("format", "rounding", "saturate", "nan")
    c_text = CText("model_cast.h", ("input", "codes"))

    def describe(self, signature: Signature) -> str:
        cast = signature.cast
        return f"encode from {signature.dtype} ({cast.rounding}, {'' if cast.saturate else 'not '}saturating)"

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("input", signature.float_dtype, signature.lanes),)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("codes", signature.cast.format, signature.lanes),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        return {"codes": backend.encode(given["input"].view(signature.float_dtype), signature.cast)}

    def extras(self, signature: Signature) -> tuple[Field, ...]:
        return (Field("flags", 8, signature.lanes),)

    def expected_extras(self, batch: Batch) -> Arrays:
        return {"flags": cast_flags(batch.typed("input"), batch.signature.cast, batch.signature.tininess)}

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        if level == "exhaustive":
            if signature.dtype == "float64":
                raise InvalidValueError("float64 has too many inputs for level exhaustive; use standard")
            total = 2 ** (8 * signature.float_dtype.itemsize)
            size = min(total, 4 * BATCH_ELEMENTS)
            return {f"sweep-{at:08X}": partial(_sweep, at, at + size) for at in range(0, total, size)}
        makers: dict[str, Maker] = {"codes": _codes, "ties": _ties, "sticky": _sticky}
        makers |= {"binades": _binades, "specials": _specials}
        if signature.lanes > 1:
            makers["lanes"] = _lanes
        return makers | ({} if level == "smoke" else {"halves": _halves})

    def added_in_stream_2(self, signature: Signature, level: str) -> dict[str, Maker]:
        has_binades = signature.cast.format.exponent_bits > 0
        return {"tininess": _tininess} if has_binades and level != "exhaustive" else {}

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        """Inputs around the format's range, with random numbers of trailing zeros so that some are ties."""
        grid, draws, count = _grid(plan), plan.draws, 2**14
        edges = _steps(plan)
        low = max(int(edges.min(initial=grid.top)) - 2 * grid.normal, 0)
        high = min(int(edges.max(initial=0)) + 2 * grid.normal, grid.top)
        zeros = np.maximum(draws.below(2 * grid.precision, count) - grid.precision, 0)
        patterns = (min(low, high) + draws.below(abs(high - low) + 1, count)) >> zeros << zeros
        return _cases(plan, patterns | draws.below(2, count) * grid.sign, "random")

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        grid, fmt = Patterns(signature.float_dtype), signature.cast.format
        sizes = operands["input"] & grid.mask
        values, finite, zero = grid.values(sizes), sizes < grid.infinity, sizes == 0
        lanes = {
            "nan": sizes > grid.infinity,
            "infinity": sizes == grid.infinity,
            "zero": zero,
            "subnormal": (sizes < grid.normal) & ~zero,
            "overflow": (values > fmt.max) & finite,
            "underflow": (values < (fmt.magnitude(1) if fmt.is_integer else 2.0**fmt.emin)) & ~zero,
        }
        if fmt.table:
            signed = grid.values(operands["input"])
            lanes |= {
                "overflow": ((signed > fmt.max) | (signed < fmt.min)) & finite,
                "underflow": zero & False,
            }
        return {name: holds.any(axis=1) for name, holds in lanes.items()}

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        grid, cast = Patterns(signature.float_dtype), signature.cast
        edges = np.concatenate(
            [grid.beside(cast_boundaries(cast, grid, s), -1, 0).ravel() | s for s in (0, grid.sign)]
        )
        inputs = np.concatenate(
            [edges, grid.signed(np.array([0, grid.top])), grid.specials()[: 4 - 2 * cast.refuses_nan]]
        )
        middles = grid.signed(grid.nearest(values_and_ties(cast.format)[1]))
        return {
            "code": BinGroup(encode(grid.values(inputs), cast), lambda batch: batch.data["codes"]),
            "tie": tie_bins(
                cast.format, grid.values(middles), lambda batch: grid.values(batch.data["input"])
            ),
            "input beside a step": BinGroup(grid.stored(edges), lambda batch: batch.data["input"]),
            "input class": input_class_bins(signature, grid),
            "infinity in lane": lane_bins(signature, lambda batch: input_sizes(batch) == grid.infinity),
        }

    def telling(self, plan: PartPlan) -> Iterator[Arrays]:
        """Inputs just below an odd code, and with the opposite signs at an even one: the ties lie there."""
        grid, cast = _grid(plan), plan.signature.cast
        if cast.format.table:  # at each threshold, and just above it
            at = grid.ordinals(grid.nearest_signed(np.array(cast.format.thresholds)))
            for ordinals in (at, at + 1):
                yield {"input": grid.stored(grid.of_ordinals(plan.draws.choose(ordinals, 263, plan.lanes)))}
            return
        steps = cast_boundaries(cast, grid)[: cast.format.max_code]
        signs = plan.draws.below(2, 263, plan.lanes) * grid.sign * cast.format.signed
        for sizes, flip in ((steps[2::2] - 1, 0), (steps[1::2], grid.sign * cast.format.signed)):
            if len(sizes):
                yield {"input": grid.stored(plan.draws.choose(sizes, *signs.shape) | (signs ^ flip))}

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        cast = signature.cast
        options: dict[str, Any] = {"rounding": cast.rounding, "saturate": cast.saturate, "nan": cast.nan}
        options["backend"] = backend
        return lambda x, *random: ops.encode(x, cast.format, **options, **signature.random_options(*random))

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        options = signature.lanes, signature.random_width, signature.tininess
        encode_model(top, signature.cast, signature.float_dtype, *options)


OPERATION = Encode()

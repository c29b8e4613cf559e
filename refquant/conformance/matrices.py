"""Whole matrix products, in the shapes on which a GEMM takes other paths. Every entry is compared."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..compare.report import lane_difference
from ..compare.tally import Tally
from ..compare.verdicts import Rules, TargetFailure
from ..diagnosis.causes import diagnose
from ..floats import Array, Arrays, bits_of, float_dtype, narrow, widen
from ..multiply import Multiplicand, plan_product
from ..reference.matmul import matmul
from ..reference.units import is_live
from ..vectors.batch import Batch, solve
from ..vectors.cases import PartPlan, measured_tags
from ..vectors.draws import Draws
from ..vectors.patterns import thin
from ..vectors.products.drafts import part_globals
from ..vectors.products.sides import Side, exponent_range, truncated
from ..vectors.products.signature import DotSignature
from ..vectors.stream import parts
from .calling import VIEWS
from .gemm import GemmCall, share_scales

# M, N and K. K is rounded up to whole blocks, unless the shape is ragged.
_AT_SMOKE = ((128, 128, 128), (384, 48, 64), (16, 4224, 64), (16, 16, 4224))
_SHAPES = {
    "large": (*_AT_SMOKE, (256, 256, 256), (4224, 16, 64), (128, 128, 1024), (512, 640, 32)),
    "ragged": ((1, 1, 1), (5, 7, 33), (1, 130, 200), (129, 1, 127), (131, 259, 65), (3, 2, 4099)),
    "strided": ((48, 80, 128),),
}
_HARD = (256, 256, 64)
_ELEMENTS_AT_ONCE = 2**18


def _ordinary(side: Side, rows: int, draws: Draws) -> Arrays:
    """Elements of a few binades below 1, none of them zero, so that a fault shows wherever it is."""

    def sizes(top: int, spread: int, columns: int) -> Array:
        fractions = 1 + draws.below(2**24, rows, columns) / 2**24
        found: Array = np.ldexp(fractions, top - draws.below(spread, rows, columns))
        return found

    low, high = exponent_range(side.element)
    top = min(high, 3) if side.recipe else min(max(low + 3, 0), high)
    signs = 1 - 2 * draws.below(2, rows, side.lanes)
    found = {side.codes: truncated(signs * sizes(top, min(top - low + 1, 7), side.lanes), side.element)}
    if side.recipe:
        found[side.scales] = truncated(sizes(-top, 3, side.blocks), side.scale_format or "float32")
    return found | share_scales(side, found, rows)


def make_call(signature: DotSignature, shape: tuple[int, int, int], view: str = "") -> GemmCall:
    signature, draws = dataclasses.replace(signature, lanes=shape[2]), Draws(f"matrices {shape}")
    g, rows = part_globals(PartPlan(signature, True, draws), rough=False), Arrays()
    for side, count in zip(signature.sides, shape, strict=False):
        rows |= _ordinary(side, count, draws)
        rows |= {side.g: np.full((count, 1), g[side.g] + 0x123457, np.uint32)} if side.g in g else {}
    c = (draws.below(2**25, *shape[:2]) - 2**24) / 2**22 * signature.has_addend
    return GemmCall(signature, rows, truncated(c + 0.0, signature.dtype), view)


def make_hard_call(signature: DotSignature, shape: tuple[int, int, int]) -> GemmCall:
    """Directed vectors as the rows, for the kernel of large products may treat their values otherwise."""
    call, count = make_call(signature, shape), shape[0]
    pieces = [Batch.join(found) for part in parts(call.signature, "smoke") if (found := list(part.batches()))]
    vectors = Batch.join([piece.take(thin(len(piece), -(-count // len(pieces)))) for piece in pieces])
    rows, index = dict(call.rows), np.arange(count)
    chosen = np.resize(thin(len(vectors), count), count)
    for side in call.signature.sides:
        rows |= {f.name: vectors.data[f.name][chosen] for f in side.fields if f.name != side.g}
        rows |= share_scales(side, rows, count)
    # Each vector has its own c on the diagonal.
    places = chosen[(2 * index[:, None] - index) % count]
    return GemmCall(
        call.signature, rows, vectors.data["addend"][places, 0] if signature.has_addend else call.c
    )


def _entries(call: GemmCall, flat: Array) -> Batch:
    """Entries of the result, by their flat index, as vectors."""
    signature, places = call.signature, np.unravel_index(flat, call.c.shape)
    operands = {
        f.name: call.rows[f.name][at]
        for side, at in zip(signature.sides, places, strict=True)
        for f in side.fields
    }
    operands |= {"addend": call.c[places][:, None]} if signature.has_addend else {}
    return Batch(
        signature, "entry", flat, measured_tags(signature, operands, None), solve(signature, operands)
    )


def expected_bits(call: GemmCall) -> Array:
    """The bits of the signature's unit, with the epilogue of §7.9 if there is one."""
    signature, operands = call.signature, []
    for side in signature.sides:
        stack = side.operand(call.rows)
        arrays = (None if x is None else x[:, 0] for x in (stack.elements, stack.scales, stack.factors))
        operands.append(Multiplicand(stack.input, *arrays, stack.length))  # type: ignore[arg-type, call-arg]
    d = matmul(plan_product(signature.unit, operands[0], operands[1], call.c.view(signature.float_dtype)))[0]
    return bits_of(narrow(widen(d), float_dtype(signature.output)) if signature.output else d)


def _span(indices: Array, length: int, noun: str) -> str:
    found = np.unique(indices)
    if len(found) == length:
        return f"every {noun}"
    return f"{noun} {found[0]}" if len(found) == 1 else f"{len(found)} {noun}s from {found[0]} to {found[-1]}"


@dataclass
class WholeProducts:
    """The further calls for a signature whose vectors have all passed. They end at the first failure."""

    signature: DotSignature
    rules: Rules
    problems: list[str] = field(default_factory=list)
    diagnosis: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)

    def _calls(self, kind: str, level: str) -> Iterator[tuple[GemmCall, str]]:
        """Each call, with what is special about it."""
        recipes = filter(None, (side.recipe for side in self.signature.sides))
        whole = 1 if kind == "ragged" else math.lcm(*(max(r.block[-1], 1) for r in recipes if r.block))
        for m, n, k in _AT_SMOKE if (kind, level) == ("large", "smoke") else _SHAPES[kind]:
            for view in VIEWS if kind == "strided" else [""]:
                yield make_call(self.signature, (m, n, -(-k // whole) * whole), view), view
        # A waiver names vectors, and cannot follow their values into other entries.
        if kind == "large" and not self.rules.waivers:
            m, n, k = _HARD
            yield make_hard_call(self.signature, (m, n, -(-k // whole) * whole)), "of hard values"

    def _failing(self, call: GemmCall, actual: Array) -> Array:
        """The flat index of each entry that fails."""
        signature, flat = call.signature, actual.reshape(-1, 1)
        suspects = np.arange(actual.size)
        if signature.accumulator or not signature.has_epilogue:
            suspects = np.flatnonzero(actual != expected_bits(call))
        bitwise = signature.accumulator and not self.rules.ulps and not self.rules.bound
        if bitwise and len(suspects) > 4096 and is_live(signature.results[0].values(flat[suspects])).all():
            return suspects  # only a zero or a NaN can be the same value in other bits
        failing, size = [suspects[:0]], max(_ELEMENTS_AT_ONCE // signature.lanes, 1)
        for some in (suspects[at : at + size] for at in range(0, len(suspects), size)):
            verdicts = Tally(signature, self.rules).add(_entries(call, some), {"values": flat[some]})
            failing.append(some[self.rules.failing[verdicts]])
        return np.concatenate(failing)

    def _report(self, call: GemmCall, actual: Array, failing: Array, context: str) -> None:
        size = max(4 * _ELEMENTS_AT_ONCE // call.signature.lanes // 2, 16)
        some = np.union1d(failing[thin(len(failing), size)], thin(actual.size, size))
        tally = Tally(call.signature, dataclasses.replace(self.rules, waivers=(), limit=1))
        tally.add(_entries(call, some), {"values": actual.reshape(-1, 1)[some]})
        rows, columns = np.unravel_index(failing, actual.shape)
        where = f"{_span(rows, actual.shape[0], 'row')} and {_span(columns, actual.shape[1], 'column')}"
        first = tally.mismatches[0]
        place = tuple(map(int, np.unravel_index(some[first.vector], actual.shape)))
        difference = lane_difference(call.signature, dataclasses.replace(first, operands={}, lane=None))
        self.problems.append(
            f"{context}, {len(failing)} of {actual.size} results fail, in {where}; at {place}, {difference}"
        )
        diagnose(tally, context=context)
        self.diagnosis += tally.diagnosis

    def run(self, ask: Callable[[GemmCall], Array], level: str, kinds: Sequence[str]) -> "WholeProducts":
        for kind in kinds:
            self.tried.append(kind)
            for call, special in self._calls(kind, level):
                context = "in a call with M, N, K = {}, {}, {}".format(*call.c.shape, call.signature.lanes)
                context += f", {special}" * bool(special)
                try:
                    actual = ask(call)
                except TargetFailure as failure:
                    self.problems.append(f"{context}, the target {failure.message}")
                    return self
                if len(failing := self._failing(call, actual)):
                    self._report(call, actual, failing, context)
                    return self
        return self

"""Stimulus for encode and decode, derived from the format."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...errors import InvalidValueError
from ...floats import Array
from ...formats import Cast
from ..cases import BATCH_ELEMENTS, Cases, Maker, Plan, probed_lanes
from ..patterns import Patterns, cast_rank, cast_targets, first_reaching, thin
from ..signature import Subject


def boundaries(cast: Cast, grid: Patterns, sign: int = 0) -> Array:
    """The first magnitude of each rounded code, for inputs of this sign."""
    found = first_reaching(lambda p: cast_rank(grid.values(p | sign), cast), cast_targets(cast), 0, grid.top)
    return np.unique(found[found <= grid.top])


def _grid(plan: Plan) -> Patterns:
    return Patterns(plan.subject.float_dtype)


def _cases(plan: Plan, patterns: Array, *tags: str, smoke: int = 64) -> Iterator[Cases]:
    grid = _grid(plan)
    if plan.subject.cast.refuses_nan:
        patterns = patterns[patterns & grid.mask <= grid.infinity]
    if plan.smoke:
        patterns = patterns[thin(len(patterns), smoke)]
    yield Cases({"input": plan.rows(patterns)}, tags)


def _levels(plan: Plan, *offsets: float) -> Array:
    """Patterns that lie these fractions of a step above each value of the format."""
    fmt = plan.subject.cast.format
    values = np.array([fmt.magnitude(code) for code in range(fmt.max_code + 4)])
    return np.unique(_grid(plan).nearest([values[:-1] + f * np.diff(values) for f in offsets]))


def _codes(plan: Plan) -> Iterator[Cases]:
    return _cases(plan, _grid(plan).signed(_levels(plan, 0)), "code", smoke=256)


def _near_ties(plan: Plan) -> Array:
    grid, cast = _grid(plan), plan.subject.cast
    sides = [grid.beside(boundaries(cast, grid, s), -2, -1, 0, 1).ravel() | s for s in (0, grid.sign)]
    return np.concatenate(sides)


def _ties(plan: Plan) -> Iterator[Cases]:
    grid = _grid(plan)
    # Midpoints and exact values matter in every mode: a unit may be in another mode than it should.
    others = grid.signed(grid.beside(_levels(plan, 0, 0.5), -1, 0, 1).ravel())
    return _cases(plan, np.union1d(_near_ties(plan), others), "tie", smoke=256)


def _sticky(plan: Plan) -> Iterator[Cases]:
    grid = _grid(plan)
    return _cases(plan, grid.signed(np.unique(grid.sticky(boundaries(plan.subject.cast, grid)))), "sticky")


def _binades(plan: Plan) -> Iterator[Cases]:
    grid = _grid(plan)
    return _cases(plan, grid.signed(np.unique(grid.beside(grid.binades(), -1, 0, 1))), "binade")


def _specials(plan: Plan) -> Iterator[Cases]:
    grid = _grid(plan)
    last = boundaries(plan.subject.cast, grid)[-3:]
    ends = np.union1d([0, 1, grid.normal - 1, grid.normal, grid.top], grid.beside(last, -1, 0))
    payloads = grid.infinity + (1 << np.arange(1, 1 if plan.smoke else grid.precision - 1))
    return _cases(plan, np.concatenate([grid.signed(ends), grid.specials(), grid.signed(payloads)]))


def _lanes(plan: Plan) -> Iterator[Cases]:
    """Every boundary in all lanes at once, then each special alone in each lane."""
    grid = _grid(plan)
    yield Cases(
        {"input": plan.some(_near_ties(plan), 16, 2048)[:, None].repeat(plan.lanes, 1)}, ("lane", "tie")
    )
    specials = grid.specials()[: 2 if plan.subject.cast.refuses_nan else 4]
    lone = np.append(specials, [grid.sign, grid.top])
    pairs = np.array([(lane, value) for lane in probed_lanes(plan.subject) for value in lone])
    pairs = plan.some(pairs, 32, 2**16)
    rows = plan.draws.choose(_levels(plan, 0), len(pairs), plan.lanes)
    rows[np.arange(len(pairs)), pairs[:, 0]] = pairs[:, 1]
    yield Cases({"input": rows}, ("lane",))


def _halves(plan: Plan) -> Iterator[Cases]:
    """Every 16-bit input; for wider ones, every value of the top 16 bits, with random bits below."""
    patterns, rest = np.arange(2**16), 8 * plan.subject.float_dtype.itemsize - 16
    if not rest:
        return _cases(plan, patterns, "sweep")
    return _cases(plan, patterns << rest | plan.draws.below(2**rest, 2**16), "sticky")


def random_inputs(plan: Plan) -> Iterator[Cases]:
    """Inputs around the format's range, with random numbers of trailing zeros so that some are ties."""
    grid, draws, count = _grid(plan), plan.draws, 2**14
    edges = boundaries(plan.subject.cast, grid)
    low = max(int(edges.min(initial=grid.top)) - 2 * grid.normal, 0)
    high = min(int(edges.max(initial=0)) + 2 * grid.normal, grid.top)
    zeros = np.maximum(draws.below(2 * grid.precision, count) - grid.precision, 0)
    patterns = (min(low, high) + draws.below(abs(high - low) + 1, count)) >> zeros << zeros
    return _cases(plan, patterns | draws.below(2, count) * grid.sign, "random")


def _sweep(start: int, stop: int, plan: Plan) -> Iterator[Cases]:
    return _cases(plan, np.arange(start, stop, dtype=np.uint32), "sweep")


def encode_makers(subject: Subject, level: str) -> dict[str, Maker]:
    if level == "exhaustive":
        if subject.dtype == "float64":
            raise InvalidValueError("float64 has too many inputs for level exhaustive; use standard")
        total = 2 ** (8 * subject.float_dtype.itemsize)
        size = min(total, 4 * BATCH_ELEMENTS)
        return {f"sweep-{at:08X}": partial(_sweep, at, at + size) for at in range(0, total, size)}
    makers: dict[str, Maker] = {"codes": _codes, "ties": _ties, "sticky": _sticky}
    makers |= {"binades": _binades, "specials": _specials}
    if subject.lanes > 1:
        makers["lanes"] = _lanes
    return makers | ({} if level == "smoke" else {"halves": _halves})


def _every_code(plan: Plan) -> Iterator[Cases]:
    """Every code in every lane."""
    count = 2**plan.subject.cast.format.bits
    yield Cases({"codes": (np.arange(count)[:, None] + np.arange(plan.lanes)) % count}, ("code",))


def random_codes(plan: Plan) -> Iterator[Cases]:
    codes = plan.draws.below(2**plan.subject.cast.format.bits, plan.limit(16, 1024), plan.lanes)
    yield Cases({"codes": codes}, ("random",))


def decode_makers(subject: Subject, level: str) -> dict[str, Maker]:
    return {"codes": _every_code}

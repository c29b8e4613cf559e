"""The stimulus of stream 1: exact dot products of one block by another. It must not change."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...floats import SIGN, Array, Arrays
from ...formats import Cast, Format
from ...recipes import Recipe
from ...reference.casts import code_values, encode
from ..batch import solve
from ..cases import Cases, Maker, PartPlan, probed_lanes
from ..code_cases import (
    WIDE,
    finite_codes,
    finite_scales,
    global_scales,
    nan_scale,
    random_global,
    stored,
)
from ..signature import Signature
from .drafts import dot_of


def _codes_of(values: object, fmt: Format) -> Array:
    return encode(np.atleast_1d(np.asarray(values, np.float64)), Cast(fmt, nan="zero")).astype(np.int64)


@dataclass(frozen=True)
class Factor:
    """Builds one of the two operands."""

    plan: PartPlan
    recipe: Recipe
    prefix: str
    g: int | None

    @property
    def fmt(self) -> Format:
        return self.recipe.element

    def codes(self, count: int) -> Array:
        return self.plan.draws.choose(finite_codes(self.fmt), count, self.plan.lanes)

    def filled(self, value: float, count: int) -> Array:
        return np.full((count, self.plan.lanes), _codes_of(value, self.fmt)[0])

    def negated(self, codes: Array) -> Array:
        return _codes_of(-code_values(self.fmt)[codes], self.fmt)

    def ordinary_scales(self, count: int) -> Array:
        values = WIDE.values(WIDE.nearest(2.0**-6) + self.plan.draws.below(12 * WIDE.normal, count))
        fmt = self.recipe.narrow_scale
        return WIDE.nearest(values) if fmt is None else _codes_of(values, fmt)

    def operands(self, codes: Array, scales: Array | None = None) -> Arrays:
        scales = self.ordinary_scales(len(codes)) if scales is None else scales
        return stored(codes, scales, self.g, self.prefix)


def _cases(operands: Arrays, *tags: str, addend: Array | int = 0) -> Cases:
    addends = np.broadcast_to(addend, len(operands["a_codes"])).reshape(-1, 1)
    return Cases(operands | {"addend": addends}, tags)


def _sums(plan: PartPlan, operands: Arrays) -> Array:
    """The bits of each result when the addend is zero."""
    fields = plan.signature.fields
    given = {name: array.astype(fields[name].storage) for name, array in _cases(operands).operands.items()}
    return solve(plan.signature, given)["values"][:, 0].astype(np.int64)


def _products(a: Factor, b: Factor) -> Iterator[Cases]:
    """One product alone: pairs of codes, then one in each lane. Then the largest sums, and zeros."""
    plan, left, right = a.plan, finite_codes(a.fmt), finite_codes(b.fmt)
    pairs = plan.some(np.arange(len(left) * len(right)), 48, 4096)
    lanes = plan.some(probed_lanes(plan.signature), 32, 2**20)
    largest = np.full(len(lanes), a.fmt.max_code), np.full(len(lanes), b.fmt.max_code)
    for tag, where, (u, v) in (
        ("code", pairs % plan.lanes, (left[pairs // len(right)], right[pairs % len(right)])),
        ("lane", lanes, largest),
    ):
        x, y, rows = a.filled(0, len(u)), b.codes(len(u)), np.arange(len(u))
        x[rows, where], y[rows, where] = u, v
        yield _cases(a.operands(x) | b.operands(y), tag)
    x = np.concatenate([a.filled(value, 1) for value in (a.fmt.max, -np.inf, -np.inf)])
    y = np.concatenate([b.filled(value, 1) for value in (b.fmt.max, b.fmt.max, -np.inf)])
    yield _cases(a.operands(x) | b.operands(y), "overflow")
    zeros = np.concatenate([a.filled(0.0, 2), a.filled(-0.0, 2)])
    yield _cases(a.operands(zeros) | b.operands(b.filled(1, 4)), "zero", addend=np.array([0, SIGN, 0, SIGN]))


def _cancelling(a: Factor, b: Factor, count: int) -> tuple[Array, Array]:
    """Codes whose products cancel in pairs, but for one small product in most vectors."""
    draws, lanes = a.plan.draws, a.plan.lanes
    x, y, half = a.codes(count), b.codes(count), lanes // 2
    x[::2, 0], y[::2, 0] = a.fmt.max_code, b.fmt.max_code
    x[:, half : 2 * half], y[:, half : 2 * half] = a.negated(x[:, :half]), y[:, :half]
    x[:, half - 1] = 0
    x[:, -1], y[:, -1] = draws.below(4, count), 1 + draws.below(min(3, b.fmt.max_code), count)
    order = np.argsort(draws.words(count, lanes), axis=1, kind="stable")
    return np.take_along_axis(x, order, 1), np.take_along_axis(y, order, 1)


def _cancellation(a: Factor, b: Factor) -> Iterator[Cases]:
    """Products that cancel each other, then an addend that cancels their sum but for its last bits."""
    plan, count = a.plan, a.plan.limit(32, 1024)
    x, y = _cancelling(a, b, count)
    yield _cases(a.operands(x) | b.operands(y), "cancellation")
    operands = a.operands(a.codes(count)) | b.operands(b.codes(count))
    sums = _sums(plan, operands)
    near = np.clip((sums & ~SIGN) + plan.draws.below(3, count) - 1, 0, WIDE.top)
    yield _cases(operands, "cancellation", addend=near | ~sums & SIGN)


def _ties(a: Factor, b: Factor) -> Iterator[Cases]:
    """An addend so large that the sum's last bit is half of its last place, with or without more below."""
    plan, count = a.plan, a.plan.limit(32, 1024)
    x, y = a.filled(0, count), b.filled(0, count)
    x[:, -1], y[:, -1] = np.arange(count) % 2, 1
    x[:, 0] = _codes_of(2.0**a.fmt.emax * (1 - 2 * plan.draws.below(2, count)), a.fmt)
    y[:, 0] = _codes_of(2.0**b.fmt.emax, b.fmt)
    operands = a.operands(x) | b.operands(y)
    binade = np.minimum(
        (_sums(plan, operands) & WIDE.infinity) + 24 * WIDE.normal, WIDE.infinity - WIDE.normal
    )
    addend = binade | plan.draws.below(4, count) | plan.draws.below(2, count) * SIGN
    yield _cases(operands, "tie", "sticky", addend=addend)


def _shuffled(plan: PartPlan, items: Array) -> Array:
    return items.take(np.argsort(plan.draws.words(len(items)), kind="stable"))


def _extremes(a: Factor, b: Factor) -> Iterator[Cases]:
    """Scales at both ends and far apart, so that results overflow, underflow or come back into range."""
    plan, count = a.plan, a.plan.limit(48, 2048)
    left, right = finite_scales(a.recipe), finite_scales(b.recipe)
    corners = min(count, 16)
    u, v = (np.roll(np.resize(_shuffled(plan, scales), count), corners) for scales in (left, right))
    u[:corners] = np.resize(left[[0, -1, -1, 0]], corners)
    v[:corners] = np.resize(right[[0, -1, 0, -1]], corners)
    x, y = _cancelling(a, b, count)
    x[: count // 2] = a.codes(count // 2)
    addend = plan.draws.below(WIDE.infinity, count) * (np.arange(count) % 3 == 2)
    yield _cases(a.operands(x, u) | b.operands(y, v), "range-end", addend=addend)


def _specials(a: Factor, b: Factor) -> Iterator[Cases]:
    """NaN scales, codes that are not finite, and addends that are not."""
    plan, specials = a.plan, WIDE.specials()[: a.plan.limit(8, 1024)]
    count = len(specials)
    yield _cases(a.operands(a.codes(count)) | b.operands(b.codes(count)), addend=specials)
    for one, other in ((a, b), (b, a)):
        yield _cases(
            one.operands(one.codes(1), np.array([nan_scale(one.recipe)])) | other.operands(other.codes(1))
        )
        odd = np.setdiff1d(np.arange(2**one.fmt.bits), finite_codes(one.fmt))
        if len(odd):
            count = plan.limit(16, 256)
            x, y, rows = one.codes(count), other.codes(count), np.arange(count)
            x[rows, rows % plan.lanes] = np.resize(odd, count)
            x[rows[::3], -1] = odd[0]
            y[::5] = 0
            yield _cases(one.operands(x) | other.operands(y), "lane")


def _random(a: Factor, b: Factor) -> Iterator[Cases]:
    draws, count = a.plan.draws, a.plan.limit(32, 2048)
    addend = WIDE.nearest(2.0**-10) + draws.below(30 * WIDE.normal, count) | draws.below(2, count) * SIGN
    yield _cases(a.operands(a.codes(count)) | b.operands(b.codes(count)), "random", addend=addend)


def _make(build: Callable[[Factor, Factor], Iterator[Cases]], rough: bool, plan: PartPlan) -> Iterator[Cases]:
    sides = []
    for prefix, recipe in ((f"{side.name}_", side.recipe) for side in dot_of(plan).sides):
        assert recipe is not None
        g = random_global(recipe, plan.draws)
        if g is not None and not rough:
            g = global_scales(recipe, True).get("unit", g)
        sides.append(Factor(plan, recipe, prefix, g))
    more = ("global",) if rough and any(side.g for side in sides) else ()
    return (dataclasses.replace(cases, tags=cases.tags + more) for cases in build(*sides))


def directed(signature: Signature) -> dict[str, Maker]:
    builders = (_products, _cancellation, _ties, _extremes, _specials)
    makers: dict[str, Maker] = {build.__name__[1:]: partial(_make, build, False) for build in builders}
    if any(name.endswith("global") for name in signature.fields):
        makers["cancellation-awkward"] = partial(_make, _cancellation, True)
    return makers


random = partial(_make, _random, True)
